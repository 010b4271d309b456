//! The IP and UDP headers around a packet.

use super::route::{FLOW_LABEL_MASK, HOP_LIMIT};
use crate::DropReason;
use crate::bytes::{Writer, take};
use core::net::IpAddr;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most that [`Envelope::write`] puts before a packet: the IPv6 and UDP headers.
pub const MAX_IP_HEADERS: usize = 48;

/// The GID of an address: its IPv6 form, which for IPv4 is the mapped one.
// Only connection set-up calls it, and each inlined copy would cost firmware some flash.
#[inline(never)]
pub fn gid(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

const UDP: u8 = 17;
const UDP_LEN: usize = size_of::<UdpHeader>();
const DONT_FRAGMENT: u16 = 0x4000;
/// The ECN field of a traffic class (RFC 3168, section 5). With both bits set it is CE, the mark of
/// congestion.
pub(crate) const ECN_BITS: u8 = 0b11;
/// The ECN field of an ECN-capable packet.
pub(crate) const ECT_0: u8 = 0b10;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Ipv4Header {
    version_and_length: u8,
    tos: u8,
    length: U16,
    ident: U16,
    fragment: U16,
    ttl: u8,
    protocol: u8,
    checksum: U16,
    source: [u8; 4],
    destination: [u8; 4],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Ipv6Header {
    version_and_flow: U32,
    payload_length: U16,
    next_header: u8,
    hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct UdpHeader {
    source_port: U16,
    destination_port: U16,
    length: U16,
    checksum: U16,
}

/// The IPv4 identification field and Don't Fragment flag, both of which the ICRC covers.
#[doc(alias = "IP ID")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ident {
    /// The host wrote or saw the IP header.
    Known {
        /// The identification field.
        ident: u16,
        /// The Don't Fragment flag.
        dont_fragment: bool,
    },
    /// A UDP socket hid the header. Don't Fragment is taken to be set, and the field is solved for.
    Hidden {
        /// The likeliest value. A right guess saves time; a wrong one is harmless.
        guess: u16,
    },
}

impl Ident {
    /// That of a packet which we send. Don't Fragment is always set.
    pub(crate) const fn sent(ident: u16) -> Self {
        Self::Known { ident, dont_fragment: true }
    }

    /// The field, or the guess at it.
    pub(crate) fn value(self) -> u16 {
        let (Self::Known { ident, .. } | Self::Hidden { guess: ident }) = self;
        ident
    }

    pub(crate) fn dont_fragment(self) -> bool {
        !matches!(self, Self::Known { dont_fragment: false, .. })
    }

    /// Moves on by that many segments of a GSO send, and returns the new value.
    pub(crate) fn advance(&mut self, segments: u16) -> Self {
        let (Self::Known { ident, .. } | Self::Hidden { guess: ident }) = self;
        *ident = ident.wrapping_add(segments);
        *self
    }
}

/// The fields of the IP and UDP headers that matter to RoCE.
#[doc(alias = "IP header", alias = "UDP header")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Envelope {
    /// The sender's address.
    pub source: IpAddr,
    /// The sender's UDP port, which may be any.
    pub source_port: u16,
    /// The recipient's address.
    pub destination: IpAddr,
    /// The recipient's UDP port.
    pub destination_port: u16,
    /// Ignored for IPv6.
    pub ident: Ident,
    /// The IPv4 TOS or IPv6 traffic class. A host passes it in so that the device sees ECN marks.
    #[doc(alias = "DSCP", alias = "TOS", alias = "ECN")]
    pub traffic_class: u8,
    /// The IPv4 TTL or IPv6 hop limit.
    #[doc(alias = "TTL")]
    pub hop_limit: u8,
    /// The IPv6 flow label. It is 0 for IPv4.
    pub flow_label: u32,
    /// The link of IPv6 link-local addresses, as in [`super::Route::zone`].
    pub zone: u32,
}

impl Envelope {
    /// An envelope from one address and port to another, with traffic class 0 and hop limit 64.
    pub const fn new(source: (IpAddr, u16), destination: (IpAddr, u16), ident: Ident) -> Self {
        Self {
            source: source.0,
            source_port: source.1,
            destination: destination.0,
            destination_port: destination.1,
            ident,
            traffic_class: 0,
            hop_limit: HOP_LIMIT,
            flow_label: 0,
            zone: 0,
        }
    }

    /// Whether a switch or router has marked the packet with ECN's Congestion Experienced.
    pub(crate) fn is_marked(&self) -> bool {
        self.traffic_class & ECN_BITS == ECN_BITS
    }

    /// Splits an IP packet into its envelope and UDP payload, ignoring a link's trailing padding.
    /// Checksums are not checked, since the ICRC covers every field that is used.
    pub fn parse(mut packet: &[u8]) -> Result<(Self, &[u8]), DropReason> {
        let (mut envelope, len) = match packet.first().map(|byte| byte >> 4) {
            Some(4) => take(&mut packet).and_then(Ipv4Header::read),
            Some(6) => take(&mut packet).and_then(Ipv6Header::read),
            _ => None,
        }
        .ok_or(DropReason::BadIp)?;
        let mut datagram = packet.get(..len).ok_or(DropReason::BadIp)?;
        let udp = take::<UdpHeader>(&mut datagram)
            .filter(|udp| usize::from(udp.length.get()) == len)
            .ok_or(DropReason::BadIp)?;
        envelope.source_port = udp.source_port.get();
        envelope.destination_port = udp.destination_port.get();
        Ok((envelope, datagram))
    }

    /// The length of the IP and UDP headers: 28 or 48.
    pub const fn headers_len(&self) -> usize {
        if self.source.is_ipv4() { 28 } else { MAX_IP_HEADERS }
    }

    /// Writes the IP and UDP headers for a UDP payload of `payload_len` bytes, and returns their
    /// length. The UDP checksum is zero, as RoCEv2 has it for both families. Returns `None` if
    /// `buffer` is too small or the addresses are of two families.
    pub fn write(&self, payload_len: usize, buffer: &mut [u8]) -> Option<usize> {
        let mut out = Writer::new(buffer);
        self.write_headers(payload_len, false, &mut out)?;
        Some(out.len())
    }

    /// `masked` is for the ICRC, which reads the fields that routers change as all ones.
    #[inline]
    pub(super) fn write_headers(
        &self,
        payload_len: usize,
        masked: bool,
        out: &mut Writer<'_>,
    ) -> Option<()> {
        let length = u16::try_from(payload_len.checked_add(UDP_LEN)?).ok()?;
        let ones = if masked { u32::MAX } else { 0 };
        let class_and_flow =
            u32::from(self.traffic_class) << 20 | self.flow_label & FLOW_LABEL_MASK;
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                let mut header = Ipv4Header {
                    version_and_length: 0x45,
                    tos: self.traffic_class | ones as u8,
                    length: length.checked_add(size_of::<Ipv4Header>() as u16)?.into(),
                    ident: self.ident.value().into(),
                    fragment: if self.ident.dont_fragment() { DONT_FRAGMENT } else { 0 }.into(),
                    ttl: self.hop_limit | ones as u8,
                    protocol: UDP,
                    checksum: (ones as u16).into(),
                    source: source.octets(),
                    destination: destination.octets(),
                };
                if !masked {
                    header.checksum = checksum(header.as_bytes()).into();
                }
                out.push(&header)?;
            }
            (IpAddr::V6(source), IpAddr::V6(destination)) => out.push(&Ipv6Header {
                version_and_flow: (6 << 28 | class_and_flow | ones >> 4).into(),
                payload_length: length.into(),
                next_header: UDP,
                hop_limit: self.hop_limit | ones as u8,
                source: source.octets(),
                destination: destination.octets(),
            })?,
            _ => return None,
        }
        out.push(&UdpHeader {
            source_port: self.source_port.into(),
            destination_port: self.destination_port.into(),
            length: length.into(),
            checksum: (ones as u16).into(),
        })
    }

    /// The GRH, which takes the first 40 bytes of a UD receive: the IPv6 header, or 20 zeros and the
    /// IPv4 header, as in rxe's `execute`.
    pub(crate) fn global_route_header(&self, payload_len: usize) -> [u8; 40] {
        let mut headers = [0; MAX_IP_HEADERS];
        let start = MAX_IP_HEADERS.saturating_sub(self.headers_len());
        headers.get_mut(start..).and_then(|room| self.write(payload_len, room));
        headers.first_chunk().copied().unwrap_or([0; 40])
    }
}

/// An envelope that lacks its ports, and the length of the UDP datagram.
type Network = (Envelope, usize);

impl Ipv4Header {
    fn read(self) -> Option<Network> {
        let whole = self.fragment.get() & !DONT_FRAGMENT == 0;
        let ident = Ident::Known { ident: self.ident.get(), dont_fragment: self.fragment != 0 };
        let len = usize::from(self.length.get()).checked_sub(size_of::<Self>())?;
        let envelope = Envelope {
            traffic_class: self.tos,
            hop_limit: self.ttl,
            ..Envelope::new((self.source.into(), 0), (self.destination.into(), 0), ident)
        };
        (self.version_and_length == 0x45 && self.protocol == UDP && whole)
            .then_some((envelope, len))
    }
}

impl Ipv6Header {
    fn read(self) -> Option<Network> {
        let envelope = Envelope {
            traffic_class: (self.version_and_flow.get() >> 20) as u8,
            hop_limit: self.hop_limit,
            flow_label: self.version_and_flow.get() & FLOW_LABEL_MASK,
            ..Envelope::new((self.source.into(), 0), (self.destination.into(), 0), Ident::sent(0))
        };
        (self.next_header == UDP).then_some((envelope, self.payload_length.get().into()))
    }
}

/// The Internet checksum (RFC 1071) of an IPv4 header.
fn checksum(header: &[u8]) -> u16 {
    !header.as_chunks().0.iter().fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum.wrapping_add(carry.into())
    })
}
