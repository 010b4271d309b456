//! The device's address, and the routes from it.
//!
//! Without `--bind` a process takes the first of 127.0.0.1 to 127.0.0.254 whose port 4791 is free,
//! and the last byte is its LID.

use crate::refusal::{Refusal, Result, invalid, require};
use crate::settings::SETTINGS;
use nfsrdma_abi::{ibv_ah_attr, ibv_gid};
use nfsrdma_core::Mtu;
use nfsrdma_core::wire::{Route, UDP_PORT};
use nfsrdma_soft::{Error, Options, Scoped, SoftDevice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

/// The port that programs on loopback use if something has port 4791 of every address, as the
/// kernel's Soft-RoCE does.
const SPARE_PORT: u16 = 4792;
/// Entries 0 and 1 are both the address, as scripts written for Soft-RoCE ask for entry 1.
pub const GIDS: u32 = 2;
pub const GID_TABLE: u32 = 4;
/// A flow label has 20 bits. Verbs does not refuse a value with more.
pub const FLOW_LABEL_MASK: u32 = 0xF_FFFF;

#[derive(Clone, Copy)]
pub struct Address {
    pub ip: IpAddr,
    port: u16,
    pub mtu: Mtu,
    pub interface: u32,
}

pub fn loopbacks() -> impl Iterator<Item = IpAddr> {
    (1..=254).map(|last| Ipv4Addr::new(127, 0, 0, last).into())
}

pub fn gid(ip: IpAddr) -> ibv_gid {
    ibv_gid { raw: nfsrdma_core::wire::gid(ip) }
}

/// Opens the device at the `--bind` address, or at the first free loopback address.
pub fn open(mut options: Options) -> Result<(SoftDevice, Address)> {
    let candidates: Vec<_> = match SETTINGS.address {
        Some(bound) => vec![(bound.address, UDP_PORT)],
        None => [UDP_PORT, SPARE_PORT]
            .map(|port| loopbacks().map(move |ip| (ip, port)))
            .into_iter()
            .flatten()
            .collect(),
    };
    let setup = |errno, error: Error| Refusal::Setup(errno, error.to_string());
    options.zone = SETTINGS.address.map_or(0, |bound| bound.zone);
    let link =
        nfsrdma_soft::link_of_scoped(candidates[0].0, options.zone).map_err(
            |error| match SETTINGS.address {
                Some(_) => setup(libc::ENODEV, error),
                None => {
                    let why = format!("loopback is unusable, so try `ip link set lo up` ({error})");
                    Refusal::Setup(libc::ENODEV, why)
                }
            },
        )?;
    options.mtu = link.mtu;
    for &(ip, port) in &candidates {
        options.address = ip;
        options.udp_port = port;
        match SoftDevice::open(&options) {
            Ok(device) => {
                return Ok((device, Address { ip, port, mtu: link.mtu, interface: link.index }));
            }
            Err(Error::PortTaken(_)) => {}
            Err(error) => return Err(setup(libc::ENODEV, error)),
        }
    }
    let first = Scoped::new(candidates[0].0, options.zone).with_port(UDP_PORT);
    Err(setup(libc::EADDRINUSE, Error::PortTaken(first)))
}

impl Address {
    /// Programs that are given no GID index exchange LIDs, so on loopback those work too.
    pub fn lid(&self) -> u16 {
        (1..).zip(loopbacks()).find(|(_, ip)| *ip == self.ip).map_or(0, |(lid, _)| lid)
    }

    pub fn scoped(&self) -> Scoped {
        self.on_link(self.ip)
    }

    /// `ip`, with the device's interface as its zone if it is link-local.
    pub fn on_link(&self, ip: IpAddr) -> Scoped {
        Scoped::new(ip, self.interface)
    }

    /// Whether `wanted` stands for this device. On loopback, any address of the machine does.
    pub fn answers_to(&self, wanted: Scoped) -> bool {
        let ip = wanted.address;
        let is_local = || !ip.is_multicast() && UdpSocket::bind(wanted.with_port(0)).is_ok();
        wanted == self.scoped() || self.ip.is_loopback() && (ip.is_loopback() || is_local())
    }

    /// The route to another program's device, or to this one. As on a card, a link-local GID is on
    /// the device's own link.
    pub fn route(&self, remote: IpAddr) -> Result<Route> {
        if self.ip.is_loopback() && !remote.is_loopback() || self.ip.is_ipv4() != remote.is_ipv4() {
            let why = format!(
                "the device is at {}, which cannot reach {remote}: start the program with \
                 `nfsrdma run --bind ADDR`, and the address that `ip route get {remote}` shows as src",
                self.scoped()
            );
            return Err(Refusal::Setup(libc::ENETUNREACH, why));
        }
        let mut route = Route::new(self.ip, remote);
        route.remote_port = self.port;
        if Scoped::needs_zone(self.ip) || Scoped::needs_zone(remote) {
            route.zone = self.interface;
        }
        Ok(route)
    }

    /// The route that an address vector names.
    pub fn vector(&self, attr: &ibv_ah_attr) -> Result<Route> {
        require(attr.port_num == 1, "ah_attr.port_num: only port 1 exists")?;
        if attr.is_global == 0 {
            let peer = (1..).zip(loopbacks()).find(|(lid, _)| *lid == attr.dlid && self.lid() != 0);
            let why = "ah_attr.is_global is 0, but RoCE needs a GID: give the program index 0";
            return self.route(peer.ok_or(invalid(why))?.1);
        }
        require(u32::from(attr.grh.sgid_index) < GIDS, "ah_attr.grh.sgid_index: no such GID")?;
        // SAFETY: both members of the union are 16 plain bytes.
        let remote = Ipv6Addr::from(unsafe { attr.grh.dgid.raw }).to_canonical();
        let unicast = !remote.is_unspecified() && !remote.is_multicast();
        require(unicast, "ah_attr.grh.dgid is zero or multicast")?;
        let mut route = self.route(remote)?;
        route.traffic_class = attr.grh.traffic_class;
        route.flow_label = attr.grh.flow_label & FLOW_LABEL_MASK;
        // Programs such as ibv_rc_pingpong pass 0 or 1, and still cross routers on Linux, because
        // `ib_resolve_unicast_gid_dmac` replaces the hop limit with that of the IP route.
        if attr.grh.hop_limit > 1 {
            route.hop_limit = attr.grh.hop_limit;
        }
        Ok(route)
    }
}

/// The address in a program's `sockaddr`, with its `sin6_scope_id`, and IPv4 in its own form.
pub fn canonical(address: SocketAddr) -> Scoped {
    Scoped::new(address.ip().to_canonical(), Scoped::from(address).zone)
}
