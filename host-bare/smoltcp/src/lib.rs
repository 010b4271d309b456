//! A software RDMA [`Device`] beside smoltcp, on one network card.
//!
//! RoCE cannot go through a UDP socket of smoltcp, because the ICRC covers the IP header exactly as it
//! is on the wire. So [`Network::poll`] takes the RoCE packets out of what the card receives, and gives
//! smoltcp the rest. To send one, it lets smoltcp choose the route and find the neighbour, and then
//! writes the IP and UDP headers itself. DHCP, ARP, IPv6 and the application's sockets work as before.
//!
//! Call [`Network::poll`] wherever you called `Interface::poll`, and [`Network::deadline`] in place of
//! `Interface::poll_at`.

#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, clippy::expect_used)]

mod incoming;
mod outgoing;

pub use smoltcp;

use core::net::IpAddr;
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_core::{Device, Error, Instant, Memory, Mtu, Storage, Transmit};
use smoltcp::iface::{Interface, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, RxToken};
use smoltcp::wire::IpAddress;

/// The most frames that one poll receives, and that it sends for RoCE, so that a flood in either
/// direction cannot starve the other, the timers or the application.
const BURST: usize = 16;
const MILLISECOND: u64 = 1_000_000;
/// How long a packet waits for its neighbour's address or for the card, while no other is sent.
const HOLD: u64 = 100 * MILLISECOND;
/// For how long after such a wait in vain the packets to that address do not wait.
const GIVEN_UP: u64 = 1000 * MILLISECOND;

/// The length of the buffer that [`Network::new`] needs for a device with this MTU.
pub const fn buffer_len(mtu: Mtu) -> usize {
    mtu.bytes() as usize + 36
}

/// RoCE packets that were not sent. The transport retransmits them, as after any loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drops {
    /// There was no route or no neighbour, or the card stayed busy.
    pub unsent: u32,
    /// They were longer than the card's MTU: lower [`nfsrdma_core::DeviceConfig::mtu`].
    pub too_long: u32,
}

/// A card, with smoltcp's interface and sockets on it.
pub struct Network<'a, C> {
    /// The network card.
    pub card: C,
    /// Its interface. RoCE packets are taken for every address that it has, on UDP port 4791.
    pub interface: Interface,
    /// The application's sockets, if it has any. RoCE needs none.
    pub sockets: SocketSet<'a>,
    buffer: &'a mut [u8],
    /// The packet in `buffer` that could not be sent yet, and when to drop it.
    held: Option<(Transmit, Instant)>,
    given_up: Option<(IpAddr, Instant)>,
    /// Whether the latest poll stopped with work left.
    has_more: bool,
    drops: Drops,
}

fn after(now: Instant, nanos: u64) -> Instant {
    Instant::from_nanos(now.as_nanos().saturating_add(nanos))
}

/// The same moment on smoltcp's clock.
pub fn timestamp(now: Instant) -> smoltcp::time::Instant {
    smoltcp::time::Instant::from_micros((now.as_nanos() / 1000).cast_signed())
}

fn address(address: IpAddr) -> Option<IpAddress> {
    match address {
        IpAddr::V4(v4) => Some(v4.into()),
        #[cfg(feature = "proto-ipv6")]
        IpAddr::V6(v6) => Some(v6.into()),
        #[cfg(not(feature = "proto-ipv6"))]
        IpAddr::V6(_) => None,
    }
}

/// The length of the link's header: Ethernet's, or none.
fn link_header(capabilities: &DeviceCapabilities) -> usize {
    capabilities.max_transmission_unit - capabilities.ip_mtu()
}

impl<'a, C: phy::Device> Network<'a, C> {
    /// `buffer` is for one outgoing packet, and has [`buffer_len`] bytes.
    pub fn new(
        card: C,
        interface: Interface,
        sockets: SocketSet<'a>,
        buffer: &'a mut [u8],
    ) -> Self {
        let (held, given_up, has_more, drops) = Default::default();
        Self { card, interface, sockets, buffer, held, given_up, has_more, drops }
    }

    /// Does steps 1 and 2 of driving a [`Device`], and all that `Interface::poll` does. It fails only if
    /// the buffer is too short for the device's MTU.
    pub fn poll<S: Storage, M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        device: &mut Device<S>,
        memory: &mut M,
    ) -> Result<(), Error> {
        self.interface.poll_maintenance(timestamp(now));
        self.has_more = (0..BURST).all(|_| self.receive(now, device, memory));
        self.transmit(now, device, memory)
    }

    /// Sends what the device and the sockets have.
    #[inline(never)]
    fn transmit<S: Storage, M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        device: &mut Device<S>,
        memory: &mut M,
    ) -> Result<(), Error> {
        outgoing::poll_egress(&mut self.interface, now, &mut self.card, &mut self.sockets, None);
        for _ in 0..BURST {
            if self.held.is_none() {
                // Nothing is fragmented, so the IPv4 identification can always be 0.
                let Some(packet) = device.transmit(now, memory, self.buffer, |_, _| 0)? else {
                    return Ok(());
                };
                let peer = packet.envelope.destination;
                let is_given_up = self.given_up.is_some_and(|(who, end)| who == peer && now < end);
                self.held = Some((packet, if is_given_up { now } else { after(now, HOLD) }));
            }
            if !self.send_held(now) {
                return Ok(());
            }
        }
        self.has_more = true;
        Ok(())
    }

    /// When to poll again, if no frame comes before. It may be `now`, as it is once work has been posted.
    pub fn deadline<S: Storage>(
        &mut self,
        now: Instant,
        device: &mut Device<S>,
    ) -> Option<Instant> {
        let sockets = self.interface.poll_at(timestamp(now), &self.sockets);
        let nanos = |at: smoltcp::time::Instant| {
            at.total_micros().max(0).cast_unsigned().saturating_mul(1000)
        };
        let ours = match self.held {
            _ if self.has_more => Some(now),
            // The device's timers run only once this packet has gone. A card may not say when it is free.
            Some(_) => Some(after(now, MILLISECOND)),
            None if device.may_transmit() => Some(now),
            None => device.deadline(),
        };
        [ours, sockets.map(nanos).map(Instant::from_nanos)].into_iter().flatten().min()
    }

    /// The RoCE packets that were not sent. The device counts those that it drops on arrival.
    pub fn drops(&self) -> Drops {
        self.drops
    }

    /// Takes one frame, and returns whether there was any.
    // Inlined, this and `transmit` would share one large stack frame with the caller, and Thumb needs
    // longer instructions to reach the far end of such a frame.
    #[inline(never)]
    fn receive<S: Storage, M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        device: &mut Device<S>,
        memory: &mut M,
    ) -> bool {
        let capabilities = self.card.capabilities();
        let Some((token, answer)) = self.card.receive(timestamp(now)) else { return false };
        token.consume(|frame| match incoming::parse(frame, link_header(&capabilities)) {
            Some((envelope, datagram))
                if envelope.destination_port == UDP_PORT
                    && address(envelope.destination)
                        .is_some_and(|to| self.interface.has_ip_addr(to)) =>
            {
                device.receive(now, memory, &envelope, datagram).ok();
            }
            _ => {
                let card = &mut incoming::OneFrame { tokens: Some((frame, answer)), capabilities };
                self.interface.poll_ingress_single(timestamp(now), card, &mut self.sockets);
            }
        });
        true
    }

    /// Returns whether the packet is gone: sent, or dropped.
    fn send_held(&mut self, now: Instant) -> bool {
        let Some((Transmit { envelope, len, .. }, expires)) = self.held else { return true };
        let payload = self.buffer.get(..len).unwrap_or_default();
        if envelope.headers_len() + len > self.card.capabilities().ip_mtu() {
            self.drops.too_long = self.drops.too_long.wrapping_add(1);
        } else if outgoing::send(&mut self.interface, now, &mut self.card, &envelope, payload)
            .is_none()
        {
            if now < expires {
                return false;
            }
            self.drops.unsent = self.drops.unsent.wrapping_add(1);
            self.given_up = Some((envelope.destination, after(now, GIVEN_UP)));
        }
        self.held = None;
        true
    }
}

impl<C> core::fmt::Debug for Network<'_, C> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Network").field("drops", &self.drops).finish_non_exhaustive()
    }
}
