//! The device, its memory and the network, with an address that is given or comes from DHCP.

use crate::machine::{self, Card, now, say};
use crate::{Failed, fail, job, mirror};
use core::net::Ipv4Addr;
use nfsrdma_core::storage::*;
use nfsrdma_core::{Device, DeviceConfig, DeviceStorage, Instant, Mtu};
use nfsrdma_smoltcp::{Network, buffer_len, timestamp};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::dhcpv4;
use smoltcp::wire::{EthernetAddress, Ipv4Cidr};
use static_cell::ConstStaticCell;

/// The largest path MTU that fits in a standard Ethernet frame.
pub const MTU: Mtu = Mtu::M1024;
const DHCP_PATIENCE: Instant = Instant::from_nanos(60_000_000_000);
/// The job and the RPC server use the same memory, one after the other.
const MEMORY: usize = if job::MEMORY > mirror::MEMORY { job::MEMORY } else { mirror::MEMORY };

pub struct Host {
    pub device: Device<Static>,
    pub memory: &'static mut [u8],
    network: Network<'static, Card>,
    dhcp: Option<SocketHandle>,
}

pub fn random() -> Result<u64, Failed> {
    machine::random().ok_or_else(|| fail("the processor has no RDRAND, and keys must be random"))
}

fn make_device() -> Result<Device<Static>, Failed> {
    let mut tables = DeviceStorage::<Static>::default();
    tables.pds = lend![PdSlot; 1];
    tables.keys = lend![KeySlot; job::DEPTH + 1];
    tables.cqs = lend![CqSlot<Static>; 1];
    tables.qps = lend![QpSlot<Static>; 1];
    tables.listeners = lend![ListenerSlot; 1];
    tables.connections = lend![ConnectionSlot; 4];
    let seed = u128::from(random()?) << 64 | u128::from(random()?);
    let mut config = DeviceConfig::new(seed.to_ne_bytes(), MTU);
    // No more is asked for at once than the card has receive buffers for.
    config.window_bytes = 128 << 10;
    Ok(Device::new(&config, tables))
}

impl Host {
    /// It hands out statics, so it can be called only once.
    pub fn start(address: Option<Ipv4Cidr>) -> Result<Self, Failed> {
        static BYTES: ConstStaticCell<[u8; MEMORY]> = ConstStaticCell::new([0; _]);
        let mut card = Card::start().ok_or_else(|| fail("there is no virtio-net device"))?;
        let mut config = Config::new(EthernetAddress(card.mac()).into());
        config.random_seed = random()?;
        let mut interface = Interface::new(config, &mut card, timestamp(now()));
        interface.update_ip_addrs(|all| all.extend(address.map(Into::into)));
        let mut sockets = SocketSet::new(&mut lend![SocketStorage<'static>; 1][..]);
        let dhcp = address.is_none().then(|| sockets.add(dhcpv4::Socket::new()));
        let network = Network::new(card, interface, sockets, lend![u8; buffer_len(MTU)]);
        let mut host = Self { device: make_device()?, memory: BYTES.take(), network, dhcp };
        while host.network.interface.ipv4_addr().is_none() {
            if now() >= DHCP_PATIENCE {
                return Err(fail("no DHCP server answers: add address=ADDRESS/BITS"));
            }
            host.wait(Some(DHCP_PATIENCE))?;
        }
        say(format_args!("address: {}", host.address()));
        Ok(host)
    }

    pub fn address(&self) -> Ipv4Addr {
        self.network.interface.ipv4_addr().unwrap_or(Ipv4Addr::UNSPECIFIED)
    }

    pub fn mac(&self) -> [u8; 6] {
        self.network.card.mac()
    }

    /// Sleeps until there is something to send or to receive, or `limit` comes, and then does that.
    pub fn wait(&mut self, limit: Option<Instant>) -> Result<(), Failed> {
        let deadlines = [self.network.deadline(now(), &mut self.device), limit];
        machine::sleep(&mut self.network.card, deadlines.into_iter().flatten().min());
        self.network.poll(now(), &mut self.device, self.memory)?;
        self.follow_dhcp();
        Ok(())
    }

    fn follow_dhcp(&mut self) {
        let Network { interface, sockets, .. } = &mut self.network;
        let Some(event) = self.dhcp.and_then(|dhcp| sockets.get_mut::<dhcpv4::Socket>(dhcp).poll())
        else {
            return;
        };
        interface.update_ip_addrs(|all| all.clear());
        interface.routes_mut().remove_default_ipv4_route();
        if let dhcpv4::Event::Configured(lease) = event {
            interface.update_ip_addrs(|all| all.extend([lease.address.into()]));
            lease
                .router
                .and_then(|router| interface.routes_mut().add_default_ipv4_route(router).ok());
        }
    }
}
