//! The device's addresses, and the routes from them.
//!
//! Without `--bind` the device is at 127.0.0.1, which all of a user's processes share. If something
//! that does not share has that address, they take the next one. The last byte is the LID.

use crate::refusal::{Refusal, Result, invalid, require};
use crate::settings::SETTINGS;
use nfsrdma_abi::{ibv_ah_attr, ibv_gid, ibv_global_route};
use nfsrdma_core::Mtu;
use nfsrdma_core::wire::{Route, UDP_PORT};
use nfsrdma_soft::{Error, Options, Scoped, SoftDevice, link_of_scoped, path_to_scoped};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

/// The port that programs on loopback use if something has port 4791 of every address, as the
/// kernel's Soft-RoCE does.
const SPARE_PORT: u16 = 4792;
/// No device takes this address by itself, so its port is in use only if every address's is.
const UNUSED_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 255);
/// The length of the GID table of a device with few addresses.
const MIN_GID_TABLE: u32 = 4;
/// A flow label has 20 bits. Verbs does not refuse a value with more.
pub const FLOW_LABEL_MASK: u32 = 0xF_FFFF;

/// One of the device's addresses.
#[derive(Clone, Copy, PartialEq)]
pub struct Own {
    pub ip: IpAddr,
    pub interface: u32,
    /// Which of the program's devices has it. They are all one software device.
    pub device: u8,
}

impl Own {
    pub fn scoped(self) -> Scoped {
        Scoped::new(self.ip, self.interface)
    }

    /// Whether a packet from this address can get to `remote`.
    fn reaches(self, remote: Scoped) -> bool {
        self.ip.is_ipv4() == remote.address.is_ipv4()
            && (remote.address.is_loopback()
                || remote.address.is_multicast()
                || !self.ip.is_loopback())
            && (remote.zone == 0 || remote.zone == self.interface)
    }
}

#[derive(Clone, Copy)]
pub struct Address {
    /// There is at least one. They are never freed, as the device is not.
    pub all: &'static [Own],
    pub port: u16,
    pub mtu: Mtu,
    /// The devices whose ports are down, as a set of bits.
    pub down: u8,
}

pub fn loopbacks() -> impl Iterator<Item = IpAddr> {
    (1..=254).map(|last| Ipv4Addr::new(127, 0, 0, last).into())
}

pub fn gid(ip: IpAddr) -> ibv_gid {
    ibv_gid { raw: nfsrdma_core::wire::gid(ip) }
}

/// A locally administered GUID whose last four bytes are those of the device's first address.
pub fn guid(device: u8) -> [u8; 8] {
    let nth = SETTINGS.devices.partition_point(|other| *other < device);
    let first = SETTINGS.addresses.get(nth).map_or(Ipv4Addr::LOCALHOST.into(), |own| own.address);
    let [.., a, b, c, d] = nfsrdma_core::wire::gid(first);
    [2, b'n', b'f', b's', a, b, c, d]
}

pub fn address_in(gid: &ibv_gid) -> IpAddr {
    // SAFETY: both members of the union are 16 plain bytes.
    Ipv6Addr::from(unsafe { gid.raw }).to_canonical()
}

fn not_opened(error: Error) -> Refusal {
    let errno = if is_taken(&error) { libc::EADDRINUSE } else { libc::ENODEV };
    Refusal::Setup(errno, error.to_string())
}

fn is_taken(error: &Error) -> bool {
    matches!(error, Error::PortTaken(_) | Error::NotShared(..))
}

/// Opens the device at the `--bind` addresses, or on loopback.
pub fn open(mut options: Options) -> Result<(SoftDevice, Address)> {
    let Some((first, others)) = SETTINGS.addresses.split_first() else {
        return open_on_loopback(options);
    };
    let mut all = Vec::new();
    for (nth, own) in SETTINGS.addresses.iter().enumerate() {
        let link = link_of_scoped(own.address, own.zone).map_err(not_opened)?;
        options.mtu = options.mtu.min(link.mtu);
        all.push(Own { ip: own.address, interface: link.index, device: SETTINGS.device_of(nth) });
    }
    options.address = first.address;
    options.zone = first.zone;
    options.more_addresses = others.into();
    let device = SoftDevice::open(&options).map_err(not_opened)?;
    Ok((device, Address { all: all.leak(), port: UDP_PORT, mtu: options.mtu, down: 0 }))
}

fn open_on_loopback(mut options: Options) -> Result<(SoftDevice, Address)> {
    let link = link_of_scoped(Ipv4Addr::LOCALHOST.into(), 0).map_err(|error| {
        let why = format!("loopback is unusable, so try `ip link set lo up` ({error})");
        Refusal::Setup(libc::ENODEV, why)
    })?;
    options.mtu = link.mtu;
    for port in [UDP_PORT, SPARE_PORT] {
        for ip in loopbacks() {
            options.address = ip;
            options.udp_port = port;
            match SoftDevice::open(&options) {
                Ok(device) => {
                    let all = vec![Own { ip, interface: link.index, device: 0 }].leak();
                    return Ok((device, Address { all, port, mtu: link.mtu, down: 0 }));
                }
                Err(error) if !is_taken(&error) => return Err(not_opened(error)),
                Err(_) if UdpSocket::bind((UNUSED_LOOPBACK, port)).is_err() => break,
                Err(_) => {}
            }
        }
    }
    Err(not_opened(Error::PortTaken((Ipv4Addr::LOCALHOST, UDP_PORT).into())))
}

impl Address {
    /// The addresses that the device has, unless something has taken its place on loopback. It does not open
    /// the device.
    pub fn expected() -> Self {
        let loopback = [Scoped::new(Ipv4Addr::LOCALHOST.into(), 0)];
        let named = if SETTINGS.addresses.is_empty() { &loopback } else { &SETTINGS.addresses[..] };
        let interface =
            |own: &Scoped| link_of_scoped(own.address, own.zone).map_or(0, |link| link.index);
        let all = Vec::from_iter(named.iter().enumerate().map(|(nth, own)| Own {
            ip: own.address,
            interface: interface(own),
            device: SETTINGS.device_of(nth),
        }));
        Self { all: all.leak(), port: UDP_PORT, mtu: Mtu::M1024, down: 0 }
    }

    /// The addresses of one of the program's devices.
    pub fn of(&self, device: u8) -> Self {
        let mut devices = self.all.chunk_by(|a, b| a.device == b.device);
        Self { all: devices.nth(device.into()).unwrap_or(self.all), ..*self }
    }

    /// The device that has `ip`, or that stands for it.
    pub fn device_at(&self, ip: IpAddr) -> u8 {
        self.all.iter().find(|own| own.ip == ip).map_or(0, |own| own.device)
    }

    pub fn is_up(&self, device: u8) -> bool {
        self.down >> device & 1 == 0
    }

    pub fn first(&self) -> Own {
        self.all[0]
    }

    /// Whether it has one address, on loopback. It then stands for every address of the machine.
    pub fn is_on_loopback(&self) -> bool {
        matches!(self.all, [only] if only.ip.is_loopback())
    }

    /// Programs that are given no GID index exchange LIDs, so on loopback those work too.
    pub fn lid(&self) -> u16 {
        (1..).zip(loopbacks()).find(|(_, ip)| *ip == self.first().ip).map_or(0, |(lid, _)| lid)
    }

    /// Entries 0 and 1 are both the first address, as scripts written for Soft-RoCE ask for entry 1.
    pub fn gid_at(&self, index: u32) -> Option<Own> {
        self.all.get(index.saturating_sub(1) as usize).copied()
    }

    pub fn gid_index(&self, ip: IpAddr) -> u8 {
        let position = self
            .of(self.device_at(ip))
            .all
            .iter()
            .position(|own| own.ip == ip)
            .filter(|nth| *nth > 0);
        position.map_or(0, |nth| nth as u8 + 1)
    }

    pub fn gid_table_len(&self) -> u32 {
        MIN_GID_TABLE.max(self.all.len() as u32 + 1)
    }

    pub fn has(&self, wanted: Scoped) -> bool {
        self.all.iter().any(|own| own.scoped() == wanted)
    }

    /// Whether `wanted` stands for this device.
    pub fn answers_to(&self, wanted: Scoped) -> bool {
        let ip = wanted.address;
        let is_local = || !ip.is_multicast() && UdpSocket::bind(wanted.with_port(0)).is_ok();
        self.has(wanted) || self.is_on_loopback() && (ip.is_loopback() || is_local())
    }

    /// The route to `remote`, from `local` if that is an address of the device. Otherwise it is from
    /// the one that the kernel would choose, or else the first that can reach `remote`.
    pub fn route(&self, local: Option<Scoped>, remote: Scoped) -> Result<Route> {
        let named = self.all.iter().find(|own| Some(own.scoped()) == local);
        let able = self.all.iter().filter(|own| own.reaches(remote));
        let routed = || {
            let source = path_to_scoped(remote.address, None, remote.zone).ok()?.local;
            // Linux gives 127.0.0.1 as the source for all of loopback.
            let source = if self.has(remote) { remote.address } else { source };
            able.clone().find(|own| own.ip == source && self.is_up(own.device))
        };
        let own = match named {
            Some(named) => Some(named).filter(|own| own.reaches(remote)),
            None => (self.all.len() > 1)
                .then(routed)
                .flatten()
                .or_else(|| able.clone().min_by_key(|own| !self.is_up(own.device))),
        };
        let own = own.ok_or_else(|| {
            let why = format!(
                "the device is at {}, which cannot reach {remote}: start the program with \
                 `nfsrdma run --bind ADDR`, and the address that `ip route get {}` shows as src",
                named.unwrap_or(&self.all[0]).scoped(),
                remote.address
            );
            Refusal::Setup(libc::ENETUNREACH, why)
        })?;
        let mut route = Route::new(own.ip, remote.address);
        route.remote_port = self.port;
        // As on a card, a link-local GID is on the link of the source GID.
        if Scoped::needs_zone(own.ip) || Scoped::needs_zone(remote.address) {
            route.zone = own.interface;
        }
        Ok(route)
    }

    /// The address vector of a route.
    pub fn vector_of(&self, route: &Route) -> ibv_ah_attr {
        let Route { traffic_class, flow_label, hop_limit, .. } = *route;
        let (dgid, sgid_index) = (gid(route.remote), self.gid_index(route.local));
        let grh = ibv_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class };
        ibv_ah_attr { grh, is_global: 1, port_num: 1, ..Default::default() }
    }

    /// The route that an address vector names.
    pub fn vector(&self, attr: &ibv_ah_attr) -> Result<Route> {
        require(attr.port_num == 1, "ah_attr.port_num: only port 1 exists")?;
        if attr.is_global == 0 {
            let peer = (1..).zip(loopbacks()).find(|(lid, _)| *lid == attr.dlid && self.lid() != 0);
            let why = "ah_attr.is_global is 0, but RoCE needs a GID: give the program index 0";
            let peer = Scoped::new(peer.ok_or(invalid(why))?.1, 0);
            return self.route(Some(self.first().scoped()), peer);
        }
        let own = self.gid_at(attr.grh.sgid_index.into());
        let own = own.ok_or(invalid("ah_attr.grh.sgid_index: no such GID"))?;
        let remote = address_in(&attr.grh.dgid);
        require(!remote.is_unspecified(), "ah_attr.grh.dgid is zero")?;
        let mut route = self.route(Some(own.scoped()), Scoped::new(remote, 0))?;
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
