//! The core's device, joined to packet I/O and a clock.

use crate::capture::Capture;
use crate::carrier::CarrierWatch;
use crate::crc::crc32;
use crate::icrc_watch::IcrcWatch;
use crate::packet_io::{PacketIo, SendStats};
use crate::send_queue::SendQueue;
use crate::socket::{Granted, Socket};
use crate::{Error, Heap, Impairment, SocketCounters, sleep_on};
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_core::{
    Device, DeviceConfig, DeviceStorage, Instant, Memory, Mtu, ObjectCounts, Obstacle,
};
use std::cell::LazyCell;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

/// How often one flush fills the send queue at most, so that a long transfer does not keep the
/// device from receiving its ACKs.
const MAX_FILLS: usize = 16;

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
        }
    }
}

/// A software RDMA device on a UDP socket. Its descriptor is readable when packets wait.
pub struct SoftDevice {
    core: Device<Heap>,
    io: Box<dyn PacketIo>,
    queue: SendQueue,
    stats: SendStats,
    /// The descriptors of the source ports, which `io` owns.
    source_ports: Vec<RawFd>,
    icrc: IcrcWatch,
    carrier: CarrierWatch,
    /// How many slots the core visits for each obstacle.
    slots: usize,
    /// About the most bytes that one call of `receive` takes.
    receive_budget: usize,
    epoch: std::time::Instant,
    busy_poll: Duration,
    /// When a packet was last received or sent.
    last_packet: Option<Instant>,
    more_to_receive: bool,
    more_to_send: bool,
}

impl std::fmt::Debug for SoftDevice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SoftDevice")
            .field("core", &self.core)
            .field("counters", &self.stats.counters)
            .finish_non_exhaustive()
    }
}

impl SoftDevice {
    /// Binds the socket, and makes a device with a new random seed.
    pub fn open(options: &Options) -> Result<Self, Error> {
        let address =
            Error::require_zone(options.address.to_canonical(), options.zone, options.udp_port)?;
        let mut socket = Socket::bind(address, options.socket_buffer, options.offload)
            .map_err(|error| Error::binding(address, error))?;
        if options.spread_source_ports {
            socket.bind_source_ports(options.socket_buffer);
        }
        let granted = socket.granted();
        Self::on(Box::new(socket), granted, options)
    }

    /// Makes a device on `io`, which has what `granted` says.
    pub(crate) fn on(
        io: Box<dyn PacketIo>,
        granted: Granted,
        options: &Options,
    ) -> Result<Self, Error> {
        // The capture is the top layer, so that it shows what the core sent and received.
        let mut io = options.impairment.layer(io);
        if let Some(path) = &options.pcap {
            io = Box::new(Capture::create(path, io)?);
        }
        let mut seed = [0; 16];
        getrandom::fill(&mut seed)
            .map_err(|error| Error::System("get a random seed", error.into()))?;
        let mut config = DeviceConfig::new(seed, options.mtu);
        config.udp_port = io.address().port();
        config.first_source_port = granted.first_source_port;
        config.source_ports = granted.source_ports.len() as u16;
        config.crc = &crc32;
        config.offload = io.supports_gso();
        // The send window must fit in the peer's buffer, which is assumed to be as large as ours.
        // The kernel's overhead for each packet takes up to half of that.
        config.window_bytes =
            config.window_bytes.min(u32::try_from(granted.receive_buffer / 2).unwrap_or(u32::MAX));
        Ok(Self {
            core: Device::new(&config, DeviceStorage::allocate(&options.limits)),
            io,
            queue: SendQueue::new(),
            stats: SendStats::default(),
            source_ports: granted.source_ports,
            icrc: IcrcWatch::default(),
            carrier: CarrierWatch::default(),
            slots: options.limits.qps + options.limits.connections,
            // ACKs are sent between calls of `receive`, and must reopen the peer's window before it
            // has used all of it.
            receive_budget: config.window_bytes as usize / 4,
            epoch: std::time::Instant::now(),
            busy_poll: options.busy_poll,
            last_packet: None,
            more_to_receive: false,
            more_to_send: false,
        })
    }

    /// The protocol state.
    pub fn core(&self) -> &Device<Heap> {
        &self.core
    }

    /// The protocol state, for posting work and polling. Call [`Self::flush`] after changing it.
    pub fn core_mut(&mut self) -> &mut Device<Heap> {
        &mut self.core
    }

    /// The address and UDP port that it is bound to.
    pub fn address(&self) -> SocketAddr {
        self.io.address()
    }

    /// The device's clock.
    pub fn now(&self) -> Instant {
        since(self.epoch)
    }

    /// The socket's totals.
    pub fn counters(&self) -> SocketCounters {
        self.stats.counters
    }

    /// Why the kernel last refused to send a packet.
    pub fn last_send_error(&self) -> Option<&std::io::Error> {
        self.stats.last_error.as_ref()
    }

    /// The source address of the latest packet that failed its ICRC, which usually means that NAT
    /// has changed its addresses or ports. The core counts them as `DropReason::BadIcrc`.
    #[doc(alias = "NAT")]
    pub fn last_bad_icrc_source(&self) -> Option<IpAddr> {
        self.icrc.last_source
    }

    /// Every socket of the device, for a forked child to close.
    #[doc(hidden)]
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        std::iter::once(self.as_fd().as_raw_fd()).chain(self.source_ports.iter().copied())
    }

    /// Hands one batch of arrived packets to the device, without waiting.
    pub fn receive<M: Memory + ?Sized>(&mut self, memory: &mut M) -> Result<(), Error> {
        // An owner that polls mostly finds nothing, and then the clock is not read.
        let epoch = self.epoch;
        let now = LazyCell::new(|| since(epoch));
        let result =
            self.io.receive(self.receive_budget, &mut |envelope, packets, segment_size| {
                self.last_packet = Some(*now);
                let received =
                    self.core.receive_many(*now, memory, envelope, packets, segment_size);
                if let Err(reason) = received {
                    tracing::trace!(from = %envelope.source, "dropped a packet: {reason}");
                    if self.icrc.on_drop(*now, envelope, self.core.counters()) {
                        self.stats.obstacles.note(Some(envelope.source), Obstacle::BadIcrc);
                    }
                }
            });
        let received = result.map_err(|error| Error::System("receive", error))?;
        self.more_to_receive = received.more;
        if received.dropped > 0 {
            self.stats.counters.receive_overflows += u64::from(received.dropped);
            self.stats.obstacles.note(None, Obstacle::ReceiveBufferFull);
        }
        Ok(())
    }

    /// Runs the timers and sends what the device has to send, up to about 1 MiB. Like
    /// [`Self::receive`], this can produce completions and events.
    pub fn flush<M: Memory + ?Sized>(&mut self, memory: &mut M) {
        // A timer that is about to fail some work must know of every obstacle by then.
        self.report_obstacles();
        self.more_to_send = true;
        let sends_before = self.stats.counters.sends;
        for _ in 0..MAX_FILLS {
            if !self.queue.is_blocked() {
                let resent_before = self.core.counters().packets_resent;
                self.more_to_send = self.fill_queue(memory);
                let resent = self.core.counters().packets_resent != resent_before;
                self.carrier.check(&self.queue, resent, &mut self.stats.obstacles);
            }
            self.queue.flush(&mut *self.io, &mut self.stats, self.more_to_send);
            if self.queue.is_blocked() || !self.more_to_send {
                break;
            }
        }
        self.report_obstacles();
        if !self.busy_poll.is_zero() && self.stats.counters.sends != sends_before {
            self.last_packet = Some(self.now());
        }
    }

    fn report_obstacles(&mut self) {
        if self.stats.obstacles.deadline().is_some() {
            let now = self.now();
            let report = |peer, obstacle| self.core.report_obstacle(peer, obstacle);
            self.stats.obstacles.report(now, self.slots, report);
        }
    }

    /// Has the core write packets into the send queue. Returns whether the core may have more.
    fn fill_queue<M: Memory + ?Sized>(&mut self, memory: &mut M) -> bool {
        let now = self.now();
        let gso = self.io.supports_gso();
        while let Some((space, commit)) = self.queue.reserve(gso) {
            let written = self.core.transmit_many(now, memory, space, commit);
            if written.expect("the send queue offers space for the largest packet").is_none() {
                return false;
            }
        }
        true
    }

    /// How long the owner may sleep after [`Self::flush`], unless the descriptor becomes readable.
    /// `None` is for ever. It is zero while packets may be unread, so edge-triggered polling works.
    pub fn timeout(&self) -> Option<Duration> {
        let recent = |time| !self.busy_poll.is_zero() && self.now().since(time) < self.busy_poll;
        if self.more_to_receive || self.last_packet.is_some_and(recent) {
            Some(Duration::ZERO)
        } else if self.queue.is_blocked() {
            self.queue.retry_after()
        } else if self.more_to_send {
            Some(Duration::ZERO)
        } else {
            let deadline = self.core.deadline().into_iter().chain(self.stats.obstacles.deadline());
            let timers = deadline.min().map(|deadline| deadline.since(self.now()));
            timers.into_iter().chain(self.io.timeout()).min()
        }
    }

    /// Whether packets that the device has sent are yet to reach the kernel.
    pub fn is_sending(&self) -> bool {
        self.more_to_send || self.queue.is_blocked() || self.io.has_unsent()
    }

    /// Sleeps until a packet arrives or [`Self::timeout`] passes, and for `limit` at most.
    pub fn wait(&self, limit: Option<Duration>) -> Result<(), Error> {
        match self.timeout().into_iter().chain(limit).min() {
            Some(Duration::ZERO) => Ok(()),
            timeout => sleep_on([self.as_fd().as_raw_fd()], timeout)
                .map(drop)
                .map_err(|error| Error::System("wait for packets", error)),
        }
    }
}

fn since(epoch: std::time::Instant) -> Instant {
    Instant::from_nanos(epoch.elapsed().as_nanos() as u64)
}

impl AsFd for SoftDevice {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.io.as_fd()
    }
}
