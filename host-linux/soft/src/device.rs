//! The core's device, joined to packet I/O and a clock.

use crate::capture::Capture;
use crate::carrier::CarrierWatch;
use crate::crc::crc32;
use crate::fork::CloseOnFork;
use crate::icrc_watch::IcrcWatch;
use crate::packet_io::{PacketIo, SendStats};
use crate::send_queue::SendQueue;
use crate::share::{Membership, PortClaim, PortUse, Scope};
use crate::socket::Granted;
use crate::unplugged::Unplugged;
use crate::watch::{Watched, Watcher};
use crate::{Error, Heap, Options, Scoped, SocketCounters, sleep_on};
use nfsrdma_core::{Connection, Device, DeviceConfig, DeviceStorage, Instant, Memory, Obstacle};
use std::cell::LazyCell;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

/// How often one flush fills the send queue at most, so that a long transfer does not keep the
/// device from receiving its ACKs.
const MAX_FILLS: usize = 16;
/// Room for the 256 packets that the core can keep. Its pages are touched only after a loss.
const REORDER_BYTES: usize = 256 * (nfsrdma_core::wire::MAX_PACKET + 8);

/// A software RDMA device on a UDP socket. Its descriptor is readable when packets wait.
pub struct SoftDevice {
    /// It is dropped before the descriptors that it names.
    close_on_fork: Option<CloseOnFork>,
    core: Device<Heap>,
    io: Box<dyn PacketIo>,
    /// See [`Self::set_unplugged`].
    unplugged: Vec<IpAddr>,
    queue: SendQueue,
    stats: SendStats,
    /// The descriptors that `io` owns.
    pub(crate) descriptors: Vec<RawFd>,
    /// It is dropped after `io`, so that the slot is not given away while its socket is in use.
    membership: Option<Membership>,
    watched: Option<Watched>,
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
    /// Makes a device on `io`, which has what `granted` says.
    pub(crate) fn on(
        io: Box<dyn PacketIo>,
        granted: Granted,
        membership: Option<Membership>,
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
        config.source_ports = granted.source_ports;
        config.id_prefix = membership.as_ref().map(|membership| membership.slot);
        config.crc = &crc32;
        config.offload = io.supports_gso();
        // The send window must fit in the peer's buffer, which is assumed to be as large as ours.
        // The kernel's overhead for each packet takes up to half of that.
        config.window_bytes =
            config.window_bytes.min(u32::try_from(granted.receive_buffer / 2).unwrap_or(u32::MAX));
        config.long_window_bytes = config.window_bytes * 16;
        let mut core = Device::new(&config, DeviceStorage::allocate(&options.limits));
        core.lend_reorder_buffer(vec![0; REORDER_BYTES].into());
        Ok(Self {
            core,
            io,
            unplugged: Vec::new(),
            queue: SendQueue::new(),
            stats: SendStats::default(),
            descriptors: granted.descriptors,
            membership,
            watched: None,
            close_on_fork: None,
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

    pub(crate) fn membership(&self) -> Option<&Membership> {
        self.membership.as_ref()
    }

    pub(crate) fn watch(&mut self, watcher: Option<Arc<Watcher>>) {
        self.watched = watcher.map(Watched::new);
    }

    /// Whether it shares its UDP port: see [`Options::share`].
    pub fn is_shared(&self) -> bool {
        self.membership.is_some()
    }

    /// Has the requests for a port of the connection manager come to this device, and not to another
    /// that shares its address, until the claim is dropped. Call it before [`Device::listen`].
    #[doc(alias = "rdma_bind_addr")]
    pub fn claim_port(&self, port: u16) -> Result<PortClaim, Error> {
        let mut claim = PortClaim::default();
        let scope = Scope::from(Scoped::from(self.address()));
        for purpose in [PortUse::Bound, PortUse::Listening] {
            self.extend_claim(&mut claim, scope, port, purpose)?;
        }
        Ok(claim)
    }

    /// Adds `port` on the addresses of `scope` to a claim.
    #[doc(hidden)]
    pub fn extend_claim(
        &self,
        claim: &mut PortClaim,
        scope: Scope,
        port: u16,
        purpose: PortUse,
    ) -> Result<(), Error> {
        self.membership().map_or(Ok(()), |shared| shared.claim(claim, scope, port, purpose))
    }

    /// Whether a device that shares the address has claimed `port` on an address of `scope`. With
    /// `others_only`, this device's own claims do not count.
    #[doc(hidden)]
    pub fn is_claimed(&self, scope: Scope, port: u16, purpose: PortUse, others_only: bool) -> bool {
        self.membership().is_some_and(|shared| shared.is_claimed(scope, port, purpose, others_only))
    }

    /// Tells the watcher, if there is one, how to end `connection` should this process die. Call it
    /// after each change of the connection's state, and before [`Self::flush`].
    #[doc(hidden)]
    pub fn update_watcher(&mut self, connection: Connection) {
        if let Some(watched) = &mut self.watched {
            watched.update(connection, self.core.closing_packet(connection));
        }
    }

    /// Has the watcher act as if this process had ended, which it is about to.
    #[doc(hidden)]
    pub fn dismiss_watcher(&self) {
        self.watched.iter().for_each(|watched| watched.watcher.dismiss());
    }

    /// Closes the device's descriptors in every child that `fork` makes from now on, so that a child
    /// does not keep its ports and connections alive. The child can then no longer use the device.
    #[doc(hidden)]
    pub fn close_on_fork(&mut self) {
        self.close_on_fork = Some(CloseOnFork::new(self.all_descriptors()));
    }

    /// The descriptors that keep its ports and connections alive.
    #[doc(hidden)]
    pub fn all_descriptors(&self) -> Vec<RawFd> {
        let threads = self.membership.iter().flat_map(Membership::descriptors);
        let watcher = self.watched.iter().flat_map(|watched| watched.watcher.descriptors());
        self.descriptors.iter().copied().chain(threads).chain(watcher).collect()
    }

    /// Drops every packet from or to these addresses of its own, as if their links were down.
    #[doc(hidden)]
    pub fn set_unplugged(&mut self, addresses: Vec<IpAddr>) {
        self.unplugged = addresses;
    }

    /// Hands one batch of arrived packets to the device, without waiting.
    pub fn receive<M: Memory + ?Sized>(&mut self, memory: &mut M) -> Result<(), Error> {
        // An owner that polls mostly finds nothing, and then the clock is not read.
        let epoch = self.epoch;
        let now = LazyCell::new(|| since(epoch));
        let result = Unplugged(&mut *self.io, &self.unplugged).with(|io| {
            io.receive(self.receive_budget, &mut |envelope, packets, segment_size| {
                self.last_packet = Some(*now);
                let received =
                    self.core.receive_many(*now, memory, envelope, packets, segment_size);
                if let Err(reason) = received {
                    tracing::trace!(from = %envelope.source, "dropped a packet: {reason}");
                    if self.icrc.on_drop(*now, envelope, self.core.counters()) {
                        self.stats.obstacles.note(Some(envelope.source), Obstacle::BadIcrc);
                    }
                }
            })
        });
        let received = result.map_err(|error| Error::System("receive", error))?;
        self.more_to_receive = received.more;
        self.stats.counters.misaddressed += u64::from(received.misaddressed);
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
            Unplugged(&mut *self.io, &self.unplugged)
                .with(|io| self.queue.flush(io, &mut self.stats, self.more_to_send));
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
        loop {
            let start = self.queue.end();
            let Some((space, commit)) = self.queue.reserve(gso) else { return true };
            let written = self.core.transmit_many(now, memory, space, commit);
            if written.expect("the send queue offers space for the largest packet").is_none() {
                return false;
            }
            self.queue.separate_recipients(start);
        }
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
