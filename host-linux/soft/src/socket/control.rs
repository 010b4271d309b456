//! Control messages (cmsg): fields of a datagram's IP header, and its GSO or GRO segment size.

use super::options::{UDP_GRO, UDP_SEGMENT};
use crate::Scoped;
use libc::c_int;
use nfsrdma_core::wire::Envelope;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The kernel's `struct cmsghdr`: a length of pointer size, then the level and the type.
const WORD: usize = size_of::<usize>();
const HEADER: usize = WORD + 8;

/// Room for an `in6_pktinfo`, and for four messages that hold an int.
const CAPACITY: usize = (HEADER + 24) + 4 * (HEADER + 8);

/// Room for all of a datagram's messages, aligned for a `cmsghdr`.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Control {
    pub bytes: [u8; CAPACITY],
    pub len: usize,
}

impl Control {
    pub const EMPTY: Self = Self { bytes: [0; CAPACITY], len: 0 };

    #[inline(always)]
    fn push(&mut self, level: c_int, kind: c_int, parts: &[&[u8]]) {
        let len = HEADER + parts.iter().map(|part| part.len()).sum::<usize>();
        let header: [&[u8]; 3] = [&len.to_ne_bytes(), &level.to_ne_bytes(), &kind.to_ne_bytes()];
        for part in header.iter().chain(parts) {
            self.bytes[self.len..][..part.len()].copy_from_slice(part);
            self.len += part.len();
        }
        self.len = self.len.next_multiple_of(WORD);
    }

    pub fn push_segment_size(&mut self, size: u16) {
        self.push(libc::IPPROTO_UDP, UDP_SEGMENT, &[&size.to_ne_bytes()]);
    }

    /// Adds an `in_pktinfo` or `in6_pktinfo` whose interface is the zone, or with 0 is left to the
    /// routing table.
    pub fn push_source(&mut self, source: Scoped) {
        match source.address {
            IpAddr::V4(v4) => {
                self.push(libc::IPPROTO_IP, libc::IP_PKTINFO, &[&[0; 4], &v4.octets(), &[0; 4]])
            }
            IpAddr::V6(v6) => self.push(
                libc::IPPROTO_IPV6,
                libc::IPV6_PKTINFO,
                &[&v6.octets(), &source.zone.to_ne_bytes()],
            ),
        }
    }

    /// Puts what the messages say about a datagram into `envelope`. Returns the size of its
    /// segments, if it is a GRO batch.
    pub fn read(&self, envelope: &mut Envelope) -> Option<usize> {
        let mut segment = None;
        let mut rest = self.bytes.get(..self.len).unwrap_or_default();
        while let Some((level, kind, data)) = next(&mut rest) {
            let int = data.first_chunk().map_or(0, |bytes| u32::from_ne_bytes(*bytes));
            match (level, kind, data) {
                (libc::IPPROTO_IP, libc::IP_PKTINFO, &[.., a, b, c, d]) => {
                    envelope.destination = Ipv4Addr::new(a, b, c, d).into();
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, _) => {
                    if let Some(octets) = data.first_chunk::<16>() {
                        envelope.destination = Ipv6Addr::from(*octets).to_canonical();
                    }
                }
                (libc::IPPROTO_IP, libc::IP_TOS, &[tos]) => envelope.traffic_class = tos,
                (libc::IPPROTO_IPV6, libc::IPV6_TCLASS, _) => envelope.traffic_class = int as u8,
                (libc::IPPROTO_IP, libc::IP_TTL, _)
                | (libc::IPPROTO_IPV6, libc::IPV6_HOPLIMIT, _) => envelope.hop_limit = int as u8,
                (libc::IPPROTO_IPV6, libc::IPV6_FLOWINFO, _) => {
                    envelope.flow_label = u32::from_be(int) & libc::IPV6_FLOWINFO_FLOWLABEL as u32;
                }
                (libc::IPPROTO_UDP, UDP_GRO, _) => segment = Some(int as usize),
                _ => {}
            }
        }
        segment
    }
}

fn next<'a>(rest: &mut &'a [u8]) -> Option<(c_int, c_int, &'a [u8])> {
    let len = usize::from_ne_bytes(*rest.first_chunk()?);
    let int = |at: usize| Some(c_int::from_ne_bytes(*rest.get(at..)?.first_chunk()?));
    let message = (int(WORD)?, int(WORD + 4)?, rest.get(HEADER..len)?);
    *rest = rest.get(len.next_multiple_of(WORD)..).unwrap_or_default();
    Some(message)
}

/// A `recvmmsg` or `sendmmsg` entry that points to nothing yet.
pub(super) fn empty_header() -> libc::mmsghdr {
    // SAFETY: `mmsghdr` holds only integers and pointers, for which zero is a valid value.
    unsafe { std::mem::zeroed() }
}
