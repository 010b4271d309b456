//! Passing a packet on to another member's socket, inside a datagram to our own address.
//!
//! | Bytes | Field |
//! |---|---|
//! | 0 to 3 | `MARK`, which starts with an opcode that RoCE does not have |
//! | 4 to 7 | In the place of the BTH's queue pair number, one that the kernel steers to the target |
//! | 8 to 15 | SipHash of all that follows, with the group's secret as its key |
//! | 16 to 43 | The source address and port, traffic class, hop limit, flow label and zone |
//! | 44 on | The packet |

use crate::packet_io::GsoBatch;
use crate::socket::Sender;
use nfsrdma_core::wire::{Envelope, Ident, MAX_PACKET, Route, gid};
use siphasher::sip::SipHasher24;
use std::net::Ipv6Addr;

const MARK: [u8; 4] = *b"\xFFfwd";

/// What only a group's members know. Without it, any sender could claim any source address.
#[derive(Clone, Copy)]
pub(crate) struct Secret(pub [u8; 16]);

impl Secret {
    pub fn hash(&self, bytes: &[u8]) -> u64 {
        SipHasher24::new_with_key(&self.0).hash(bytes)
    }

    /// Sends `packet`, which came in `envelope`, to the socket of `slot`, or else to the common one.
    /// If that fails the packet is lost, and its sender retransmits it.
    pub fn forward(
        &self,
        sender: &mut Sender,
        slot: Option<u8>,
        envelope: &Envelope,
        packet: &[u8],
    ) {
        if packet.len() > MAX_PACKET || envelope.destination.is_multicast() {
            return;
        }
        let contents = [
            &gid(envelope.source)[..],
            &envelope.source_port.to_be_bytes(),
            &[envelope.traffic_class, envelope.hop_limit],
            &envelope.flow_label.to_be_bytes(),
            &envelope.zone.to_be_bytes(),
            packet,
        ]
        .concat();
        let qpn = slot.map_or([0; 4], |slot| [0, slot, 0xFF, 0xFF]);
        let datagram = [&MARK[..], &qpn, &self.hash(&contents).to_be_bytes(), &contents].concat();
        let mut route = Route::new(envelope.destination, envelope.destination);
        route.remote_port = envelope.destination_port;
        route.zone = envelope.zone;
        let len = datagram.len();
        sender.send(&datagram, &[GsoBatch { route, start: 0, len, segment_size: len }]).ok();
    }

    /// The packet in a datagram that a member has forwarded, with the envelope in which it first came.
    #[inline]
    pub fn unwrap<'a>(&self, outer: &Envelope, datagram: &'a [u8]) -> Option<(Envelope, &'a [u8])> {
        let (hash, contents) = datagram.strip_prefix(&MARK)?.get(4..)?.split_first_chunk()?;
        if u64::from_be_bytes(*hash) != self.hash(contents) {
            return None;
        }
        let (source, rest) = contents.split_first_chunk::<16>()?;
        let (&[high, low, traffic_class, hop_limit], rest) = rest.split_first_chunk()?;
        let (flow_label, rest) = rest.split_first_chunk()?;
        let (zone, packet) = rest.split_first_chunk()?;
        let source = (Ipv6Addr::from(*source).to_canonical(), u16::from_be_bytes([high, low]));
        let destination = (outer.destination, outer.destination_port);
        let mut envelope = Envelope::new(source, destination, Ident::Hidden { guess: 0 });
        envelope.traffic_class = traffic_class;
        envelope.hop_limit = hop_limit;
        envelope.flow_label = u32::from_be_bytes(*flow_label);
        envelope.zone = u32::from_be_bytes(*zone);
        Some((envelope, packet))
    }
}
