//! smoltcp on the board's Ethernet controller, with a fixed address.

use crate::board::{self, Ethernet, clock};
use core::net::Ipv4Addr;
use nfsrdma_core::{Instant, Mtu};
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::wire::{ETHERNET_HEADER_LEN, EthernetAddress, IpCidr};
use static_cell::ConstStaticCell;

pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 3);
/// The largest path MTU that fits in a standard Ethernet frame.
pub const MTU: Mtu = Mtu::M1024;

pub type Network = nfsrdma_smoltcp::Network<'static, Card>;
/// Room for one frame, without its checksum.
type Frame = [u8; ETHERNET_HEADER_LEN + 1500];

pub struct Card {
    ethernet: Ethernet,
    received: &'static mut Frame,
    outgoing: &'static mut Frame,
}

pub fn now() -> Instant {
    Instant::from_nanos(clock::nanos())
}

/// Starts the board. It hands out statics, so it can be called only once.
#[inline(never)]
pub fn start() -> Network {
    static FRAMES: ConstStaticCell<[Frame; 2]> = ConstStaticCell::new([[0; _]; _]);
    static PACKET: ConstStaticCell<[u8; nfsrdma_smoltcp::buffer_len(MTU)]> =
        ConstStaticCell::new([0; _]);

    let [received, outgoing] = FRAMES.take();
    let mut card = Card { ethernet: board::start(), received, outgoing };
    let config = Config::new(EthernetAddress(card.mac()).into());
    let mut interface = Interface::new(config, &mut card, nfsrdma_smoltcp::timestamp(now()));
    interface.update_ip_addrs(|addresses| _ = addresses.push(IpCidr::new(ADDRESS.into(), 24)));
    // The application's own sockets would go into this set.
    Network::new(card, interface, SocketSet::new(&mut [][..]), PACKET.take())
}

impl Card {
    pub fn mac(&self) -> [u8; 6] {
        self.ethernet.mac()
    }

    /// Whether a frame has come, or the clock has reached `deadline`.
    pub fn is_due(&self, deadline: Option<Instant>) -> bool {
        self.ethernet.has_frame() || deadline.is_some_and(|at| now() >= at)
    }

    /// Stops the processor until then.
    pub fn sleep(&self, deadline: Option<Instant>) {
        while !self.is_due(deadline) {
            board::wait(&self.ethernet);
        }
    }
}

pub struct Received<'a>(&'a [u8]);
pub struct Outgoing<'a>(&'a mut Ethernet, &'a mut Frame);

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(self.0)
    }
}

impl phy::TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        let frame = &mut self.1[..len];
        let result = write(frame);
        self.0.send(frame);
        result
    }
}

impl phy::Device for Card {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Outgoing<'a>;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Received<'_>, Outgoing<'_>)> {
        let len = self.ethernet.receive(self.received)?;
        Some((Received(&self.received[..len]), Outgoing(&mut self.ethernet, self.outgoing)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(&mut self.ethernet, self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = size_of::<Frame>();
        capabilities
    }
}
