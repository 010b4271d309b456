//! A device's settings, and getting its sockets: shared ones, or its own.

use crate::share::{ChooseThread, MAX_QPS, Membership, NotJoined, Spreader};
use crate::socket::{Receiver, Socket};
use crate::watch::Watcher;
use crate::{Error, Impairment, Scoped, SoftDevice};
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_core::{Mtu, ObjectCounts};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How to open a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The local address. `0.0.0.0` takes every IPv4 address, and `::` those of both families.
    pub address: IpAddr,
    /// The index of the interface, if `address` is IPv6 link-local. Other addresses have no zone.
    #[doc(alias("scope_id", "ifindex"))]
    pub zone: u32,
    /// The UDP port. Only our own devices can reach another than 4791; 0 takes any that is free.
    pub udp_port: u16,
    /// Whether queue pairs are spread over up to 8 UDP source ports from 49,152 on, so that RSS,
    /// bonds and ECMP spread their traffic. Each port takes a descriptor. Without this, or if ports
    /// or descriptors are short, every packet leaves from `udp_port`. The default is true.
    #[doc(alias("RSS", "ECMP", "entropy"))]
    pub spread_source_ports: bool,
    /// The largest path MTU to allow. [`crate::path_to`] gives the largest for a peer.
    pub mtu: Mtu,
    /// The most objects of each kind.
    pub limits: ObjectCounts,
    /// The socket buffer size to ask for. The kernel caps it at `net.core.rmem_max` and `wmem_max`.
    pub socket_buffer: usize,
    /// Whether to use UDP segmentation and receive offload (GSO and GRO) where the kernel has them.
    #[doc(alias("gso", "gro"))]
    pub offload: bool,
    /// For how long after a packet [`SoftDevice::timeout`] is zero, so that the owner polls. That
    /// saves the latency of waking a thread, but occupies a core. The default is zero.
    pub busy_poll: Duration,
    /// A file to record every packet in.
    pub pcap: Option<PathBuf>,
    /// Faults to put on the link, for tests.
    pub impairment: Impairment,
    /// Whether to share the UDP port with this user's other processes and threads that set this too,
    /// up to [`crate::MAX_SHARERS`] devices. A listener then needs [`SoftDevice::claim_port`]. The
    /// default is false.
    ///
    /// It starts a thread, which holds the shared sockets. If the kernel lacks what sharing needs,
    /// `udp_port` is 0, or `limits` has more than 32,768 queue pairs, the port is not shared.
    pub share: bool,
    /// Further addresses of the device, none of which is a wildcard.
    #[doc(hidden)]
    pub more_addresses: Vec<Scoped>,
    /// The `nfsrdma` command, if a process of it is to tell the peers when this one dies.
    #[doc(hidden)]
    pub watcher: Option<PathBuf>,
}

impl Options {
    pub(crate) const SOCKET_BUFFER: usize = 4 << 20;

    /// Port 4791 of `address`, with room for 256 of each object.
    pub fn new(address: IpAddr) -> Self {
        Self {
            address,
            zone: 0,
            udp_port: UDP_PORT,
            spread_source_ports: true,
            mtu: Mtu::M4096,
            limits: ObjectCounts::each(256),
            socket_buffer: Self::SOCKET_BUFFER,
            offload: true,
            busy_poll: Duration::ZERO,
            pcap: None,
            impairment: Impairment::default(),
            share: false,
            more_addresses: Vec::new(),
            watcher: None,
        }
    }
}

impl SoftDevice {
    /// Binds the socket, and makes a device with a new random seed.
    pub fn open(options: &Options) -> Result<Self, Error> {
        let mut device = open_device(options, None)?;
        device.watch(start_watcher(&device, options));
        Ok(device)
    }

    /// Opens a device for each of `threads` threads, on one address and UDP port. The first gets the
    /// connection requests, and passes each to the device that `choose` names. Further captures have
    /// the thread's number after their name.
    ///
    /// It is for this project's other crates, and is not part of the stable interface.
    #[doc(hidden)]
    pub fn open_for_threads(
        options: &Options,
        threads: usize,
        choose: Option<ChooseThread>,
    ) -> Result<Vec<Self>, Error> {
        let mut options = options.clone();
        if choose.is_some() && options.udp_port == 0 {
            let any = Error::require_zone(options.address.to_canonical(), options.zone, 0)?;
            let free = UdpSocket::bind(any).and_then(|socket| socket.local_addr());
            options.udp_port = free.map_err(|error| Error::binding(any, error))?.port();
        }
        let mut devices = Vec::new();
        for nth in 1..threads {
            let pcap = options.pcap.as_ref().map(|path| {
                let mut numbered = path.clone().into_os_string();
                numbered.push(format!(".{nth}"));
                numbered.into()
            });
            let device = open_device(&Options { pcap, ..options.clone() }, None)?;
            if device.membership().is_none() && options.udp_port != 0 {
                let why = "several threads need to, which takes Linux 5.9, 300 descriptors for \
                           each process, and at most 32768 connections";
                return Err(Error::NotShared(device.address(), why.into()));
            }
            devices.push(device);
        }
        let others = devices.iter().filter_map(|device| Some(device.membership()?.slot));
        let spreader = choose.map(|choose| Spreader::new(others.collect(), choose));
        devices.insert(0, open_device(&options, spreader)?);
        let watcher = start_watcher(&devices[0], &options);
        for device in &mut devices {
            device.watch(watcher.clone());
        }
        Ok(devices)
    }
}

fn open_device(options: &Options, spreader: Option<Spreader>) -> Result<SoftDevice, Error> {
    let first = Scoped::new(options.address.to_canonical(), options.zone);
    let with_port = |own: &Scoped| Error::require_zone(own.address, own.zone, options.udp_port);
    let addresses = std::iter::once(&first).chain(&options.more_addresses).map(with_port);
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    let may_share = options.share && options.udp_port != 0 && options.limits.qps <= MAX_QPS;
    let membership = match may_share.then(|| Membership::join(&addresses)) {
        Some(Ok(membership)) => Some(membership),
        Some(Err(NotJoined::Failed(error))) => return Err(error),
        Some(Err(NotJoined::Unavailable(why))) => {
            tracing::debug!("the UDP port is not shared with other processes: {why}");
            None
        }
        None => None,
    };
    let mut socket = match &membership {
        Some(membership) => membership.open_socket(spreader, options).map_err(not_opened)?,
        None => bind_alone(&addresses, options)?,
    };
    if options.spread_source_ports {
        socket.bind_source_ports(&addresses[1..], options.socket_buffer);
    }
    let granted = socket.granted();
    SoftDevice::on(Box::new(socket), granted, membership, options)
}

fn not_opened(error: io::Error) -> Error {
    Error::System("open a UDP socket", error)
}

fn bind_alone(addresses: &[SocketAddr], options: &Options) -> Result<Socket, Error> {
    let bind = |address: &SocketAddr| {
        Receiver::bind(*address, options.socket_buffer, options.offload)
            .map_err(|error| Error::binding(*address, error))
    };
    let receivers = addresses.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
    Socket::new(receivers[0].sender.address, receivers, None, options.offload).map_err(not_opened)
}

/// The device works without a watcher, so a failure to start one is only logged.
fn start_watcher(device: &SoftDevice, options: &Options) -> Option<Arc<Watcher>> {
    let groups = device.membership().map(Membership::groups).unwrap_or_default();
    let started = Watcher::start(options.watcher.as_ref()?, &groups).inspect_err(|error| {
        tracing::warn!("peers will not be told if this process is killed: {error}");
    });
    started.ok().map(Arc::new)
}
