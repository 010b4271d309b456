//! Sending a RoCE packet along smoltcp's route.
//!
//! smoltcp does not tell which neighbour it would use. So it is given an empty datagram to the same
//! address. If it sends that, the frame's link header is kept and the rest is replaced. If it does not
//! know the neighbour, it sends an ARP request or a neighbour solicitation, which passes unchanged.

use crate::{address, incoming, link_header, timestamp};
use nfsrdma_core::wire::{Envelope, MAX_IP_HEADERS, UDP_PORT};
use smoltcp::iface::{Interface, SocketSet, SocketStorage};
use smoltcp::phy::{self, DeviceCapabilities, TxToken};
use smoltcp::socket::udp;
use smoltcp::time::Instant;
use smoltcp::wire::ETHERNET_HEADER_LEN;

/// The packet that replaces the empty datagram. It becomes `None` when it is sent.
pub type Substitute<'a> = Option<(&'a Envelope, &'a [u8])>;

struct Card<'a, 'p, C> {
    card: &'a mut C,
    packet: Substitute<'p>,
}

struct Token<'a, 'p, T> {
    token: T,
    packet: &'a mut Substitute<'p>,
    link_header: usize,
}

impl<T: TxToken> TxToken for Token<'_, '_, T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let mut room = [0; ETHERNET_HEADER_LEN + MAX_IP_HEADERS];
        let Some(start) = room.get_mut(..len).filter(|_| self.packet.is_some()) else {
            return self.token.consume(len, write);
        };
        let result = write(start);
        let is_ours = matches!(incoming::parse(start, self.link_header), Some((_, [])));
        let mut payload: &[u8] = &[];
        if let Some((envelope, ours)) = self.packet.take_if(|_| is_ours) {
            payload = ours;
            envelope.write(payload.len(), start.get_mut(self.link_header..).unwrap_or_default());
        }
        self.token.consume(len + payload.len(), |frame| {
            let (head, rest) = frame.split_at_mut(len);
            head.copy_from_slice(start);
            rest.copy_from_slice(payload);
        });
        result
    }
}

impl<'p, C: phy::Device> phy::Device for Card<'_, 'p, C> {
    type RxToken<'a>
        = C::RxToken<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Token<'a, 'p, C::TxToken<'a>>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        None
    }

    fn transmit(&mut self, now: Instant) -> Option<Self::TxToken<'_>> {
        let link_header = link_header(&self.card.capabilities());
        Some(Token { token: self.card.transmit(now)?, packet: &mut self.packet, link_header })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.card.capabilities()
    }
}

/// Lets each socket send one packet, and returns `packet` if it is still unsent. The application's
/// sockets go through here too, so that flash holds one copy of smoltcp's code for sending.
pub fn poll_egress<'p>(
    interface: &mut Interface,
    now: nfsrdma_core::Instant,
    card: &mut impl phy::Device,
    sockets: &mut SocketSet<'_>,
    packet: Substitute<'p>,
) -> Substitute<'p> {
    let mut card = Card { card, packet };
    interface.poll_egress(timestamp(now), &mut card, sockets);
    card.packet
}

/// Returns `None` if the packet could not be sent just now.
pub fn send(
    interface: &mut Interface,
    now: nfsrdma_core::Instant,
    card: &mut impl phy::Device,
    envelope: &Envelope,
    payload: &[u8],
) -> Option<()> {
    let (mut metadata, mut room) = ([udp::PacketMetadata::EMPTY], [0]);
    let mut socket = udp::Socket::new(
        udp::PacketBuffer::new(&mut [][..], &mut [][..]),
        udp::PacketBuffer::new(&mut metadata[..], &mut room[..]),
    );
    socket.bind((address(envelope.source)?, UDP_PORT)).ok()?;
    socket.send(0, (address(envelope.destination)?, UDP_PORT)).ok()?;
    let mut storage = [SocketStorage::EMPTY];
    let mut sockets = SocketSet::new(&mut storage[..]);
    sockets.add(socket);
    poll_egress(interface, now, card, &mut sockets, Some((envelope, payload)))
        .is_none()
        .then_some(())
}
