//! The software device as a backend.

mod resources;

pub(super) use resources::EXTERNAL;

use super::{Backend, Cause, Channel, Engine, Event, Local, Opened, QpStatus, start_engine};
use crate::team::Member;
use crate::{ConnectionId, Denial, Dscp, Error, KernelError, Options};
use memmap2::MmapRaw;
use nfsrdma_core::cm::{ConnectionEvent, End, Info, Offer, State, Target};
use nfsrdma_core::qp::Failure;
use nfsrdma_core::rpc::{Config, Role};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::{Route, Service};
use nfsrdma_core::{
    Connection, Cq, DeviceCounters, Listener, ObjectCounts, Overflow, Qp, Status, Timeout,
};
use nfsrdma_soft::{ChooseThread, Heap, PortClaim, Scoped, SoftDevice, path_to_scoped};
use resources::{MAX_RD_ATOMIC, Slots};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The server's queue pair takes this from our REQ. Soft-RoCE treats 7 as unlimited, and would then
/// retransmit for ever to a client that has died.
const RETRY_COUNT: u8 = 6;

struct Soft {
    device: SoftDevice,
    options: Options,
    config: Config,
    cq: Cq,
    listener: Option<Listener>,
    /// The listener's port, in the first of a server's threads.
    claim: Option<PortClaim>,
    slots: Slots,
    /// Each connection's queue pair, and its index in `slots`.
    by_id: FxHashMap<ConnectionId, (Qp, usize)>,
    by_qp: FxHashMap<Qp, ConnectionId>,
    /// The connections that the owner has closed, and whose DREP has not come.
    closing: VecDeque<Connection>,
}

fn handle(id: ConnectionId) -> Connection {
    Connection::from_bits(id.0)
}

/// In RPC-over-RDMA only the server issues READs, so only the client needs responder resources.
fn offer(role: Role, private_data: &[u8]) -> Offer<'_> {
    let mut offer = Offer::default();
    offer.private_data = private_data;
    offer.responder_resources = if role == Role::Client { MAX_RD_ATOMIC } else { 0 };
    offer.initiator_depth = if role == Role::Client { 0 } else { MAX_RD_ATOMIC };
    offer
}

/// Sets the CM timeout and retries so that up to 16 REQs, at least 268 ms apart, span `total`.
fn set_connect_timeout(target: &mut Target, total: Duration) {
    let timeouts = (16..32).filter_map(Timeout::new);
    let enough = timeouts.clone().find(|timeout| timeout.duration() * 16 >= total);
    if let Some(timeout) = enough.or(timeouts.max()) {
        let tries = total.as_nanos().div_ceil(timeout.duration().as_nanos());
        target.cm_timeout = timeout;
        target.cm_retries = tries.clamp(1, 16) as u8 - 1;
    }
}

pub(super) fn open(
    local: Local,
    config: &Config,
    options: &Options,
    team: &[Member],
) -> Result<Vec<Opened>, Error> {
    let connections = options.max_connections;
    let mut settings = nfsrdma_soft::Options::new(local.address.address);
    settings.zone = local.address.zone;
    settings.offload = options.offload;
    settings.udp_port = local.udp_port;
    settings.pcap = options.pcap.clone();
    settings.busy_poll = options.busy_poll;
    settings.share = team.len() > 1 || options.share;
    settings.watcher = options.watcher.clone();
    settings.limits = ObjectCounts::each(1);
    settings.limits.pds = connections;
    settings.limits.qps = connections;
    // A connection has a key for its arena, and on a client two more for each call's chunks.
    let calls = if config.role == Role::Client { usize::from(config.credits) } else { 0 };
    settings.limits.keys = connections * (1 + 2 * calls);
    // CM IDs for the open connections, for as many that are closing, and for the backlog.
    settings.limits.connections = 2 * connections + options.backlog() as usize;
    let mut chooser = team[0].chooser();
    let spreads = team.len() > 1 && local.listen_port.is_some();
    let choose = spreads.then(|| Box::new(move |earlier| chooser.choose(earlier)) as ChooseThread);
    let devices = SoftDevice::open_for_threads(&settings, team.len(), choose)?;
    let mut claim = local.listen_port.map(|port| devices[0].claim_port(port)).transpose()?;
    devices.into_iter().map(|device| start(device, claim.take(), local, config, options)).collect()
}

fn start(
    mut device: SoftDevice,
    claim: Option<PortClaim>,
    local: Local,
    config: &Config,
    options: &Options,
) -> Result<Opened, Error> {
    let connections = options.max_connections;
    let entries = (connections * (config.slots() + usize::from(config.send_depth))).min(1 << 16);
    let core = device.core_mut();
    let cq = core.create_cq(&mut Heap::allocate(entries), Overflow::Wait)?;
    let listener =
        local.listen_port.map(|port| core.listen(port, options.backlog())).transpose()?;
    Ok(Opened {
        udp_address: device.address(),
        backend: Box::new(Soft {
            device,
            options: options.clone(),
            config: *config,
            cq,
            listener,
            claim,
            slots: Slots::default(),
            by_id: FxHashMap::default(),
            by_qp: FxHashMap::default(),
            closing: VecDeque::new(),
        }),
    })
}

impl Soft {
    fn info(&self, id: ConnectionId) -> Option<Info<'_>> {
        self.device.core().connection_info(handle(id)).ok()
    }

    /// The private data of the peer's REQ, REP or REJ.
    fn private_data(&self, id: ConnectionId) -> &[u8] {
        self.info(id).map_or(&[], |info| info.private_data)
    }

    /// Makes a queue pair and its engine, and has `join` connect or accept with that queue pair.
    fn establish(
        &mut self,
        peer_data: &[u8],
        join: impl FnOnce(&mut nfsrdma_core::Device<Heap>, Qp, &Offer<'_>) -> Result<Connection, Error>,
    ) -> Result<(ConnectionId, Engine), Error> {
        let device = self.device.core_mut();
        let (qp, slot) = self.slots.add(device, self.cq, &self.config)?;
        let channel = self.slots.channel(device, slot);
        let started = start_engine(&self.config, channel, peer_data);
        let own_data = self.config.private_data().encode();
        let mut offer = offer(self.config.role, &own_data);
        offer.traffic_class = self.options.dscp.map(Dscp::traffic_class);
        let joined = started.and_then(|engine| Ok((join(device, qp, &offer)?, engine)));
        let (handle, engine) = joined.inspect_err(|_| self.slots.remove(device, slot))?;
        self.device.update_watcher(handle);
        let id = ConnectionId(handle.to_bits());
        self.by_id.insert(id, (qp, slot));
        self.by_qp.insert(qp, id);
        Ok((id, engine))
    }

    fn on_cm_event(&mut self, handle: Connection, event: ConnectionEvent) -> Option<Event> {
        self.device.update_watcher(handle);
        let id = ConnectionId(handle.to_bits());
        match event {
            ConnectionEvent::Requested(_) => {
                let Info { target, service, .. } = self.info(id)?;
                let Route { local, remote, zone, .. } = target.route;
                let path = path_to_scoped(remote, Some(local), zone);
                let mtu = path.map_or(self.options.mtu, |path| path.mtu.min(self.options.mtu));
                let denial = match service {
                    Service::Rc => (mtu < target.mtu).then_some(Denial::Mtu),
                    _ => Some(Denial::NotAllowed),
                };
                let peer = Scoped::new(remote, zone).with_port(target.source_port);
                Some(Event::Request(id, peer, denial))
            }
            ConnectionEvent::Established => {
                Some(Event::Established(id, self.private_data(id).into()))
            }
            ConnectionEvent::Closed(_) if self.closing.contains(&handle) => {
                self.closing.retain(|closing| *closing != handle);
                self.device.core_mut().release(handle).ok();
                None
            }
            ConnectionEvent::Closed(end) => Some(Event::Ended(id, self.cause(id, end))),
            _ => None,
        }
    }

    fn cause(&self, id: ConnectionId, end: End) -> Cause {
        match self.info(id).and_then(|info| info.obstacle) {
            Some(obstacle) if end == End::NoAnswer => Cause::Obstacle(obstacle),
            _ => Cause::Cm(end, Denial::decode(self.private_data(id))),
        }
    }
}

impl AsFd for Soft {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

impl Backend for Soft {
    fn connect(&mut self, server: SocketAddr) -> Result<(ConnectionId, Engine), Error> {
        let local = Scoped::from(self.device.address());
        let remote = Scoped::from(server);
        let zone = if remote.zone == 0 { local.zone } else { remote.zone };
        let path = path_to_scoped(remote.address, Some(local.address), zone)?;
        let mut route = Route::new(path.local, remote.address);
        route.zone = zone;
        route.remote_port = self.options.udp_port;
        let mut target = Target::new(route, server.port(), path.mtu.min(self.options.mtu));
        target.ack_timeout = self.options.ack_timeout.unwrap_or(target.ack_timeout);
        target.retry_count = RETRY_COUNT;
        set_connect_timeout(&mut target, self.options.connect_timeout);
        self.establish(&[], |device, qp, offer| Ok(device.connect(qp, &target, offer)?))
    }

    fn accept(&mut self, id: ConnectionId) -> Result<Engine, Error> {
        let peer_data = self.private_data(id).to_vec();
        let accepted = self.establish(&peer_data, |device, qp, offer| {
            Ok(device.accept(handle(id), qp, offer).map(|()| handle(id))?)
        });
        accepted.map(|(_, engine)| engine)
    }

    fn drop_request(&mut self, id: ConnectionId) -> bool {
        let dropped = self.device.core_mut().defer(handle(id)).is_ok();
        self.device.update_watcher(handle(id));
        dropped
    }

    fn disconnect(&mut self, id: ConnectionId, denial: Option<Denial>) {
        // Both calls fail only if there is nothing left for them to end.
        if let Some(denial) = denial {
            self.device.core_mut().reject(handle(id), &denial.encode()).ok();
        }
        self.device.core_mut().disconnect(handle(id)).ok();
    }

    fn close(&mut self, id: ConnectionId) {
        if let Some((qp, slot)) = self.by_id.remove(&id) {
            self.by_qp.remove(&qp);
            self.slots.remove(self.device.core_mut(), slot);
        }
        // A CM ID is kept until its DREP, so that `shut_down` knows what to wait for.
        let released = if self.info(id).is_some_and(|info| info.state == State::Disconnecting) {
            self.closing.push_back(handle(id));
            let too_many = self.closing.len() > self.options.max_connections;
            too_many.then(|| self.closing.pop_front()).flatten()
        } else {
            Some(handle(id))
        };
        if let Some(handle) = released {
            self.device.core_mut().release(handle).ok();
            self.device.update_watcher(handle);
        }
    }

    fn close_on_fork(&mut self) {
        self.device.close_on_fork();
    }

    fn descriptors(&self) -> Vec<RawFd> {
        self.device.all_descriptors()
    }

    fn shut_down(&mut self, deadline: Instant) {
        if let Some(listener) = self.listener.take() {
            self.claim = None;
            self.device.core_mut().unlisten(listener).ok();
        }
        loop {
            self.flush();
            while self.next_event().is_some() {}
            let left = deadline.saturating_duration_since(Instant::now());
            if self.closing.is_empty() || left.is_zero() {
                return;
            }
            if self.device.wait(Some(left)).is_err() || self.receive().is_err() {
                return;
            }
        }
    }

    fn channel(&mut self, id: ConnectionId) -> Option<Channel<'_>> {
        let (_, slot) = *self.by_id.get(&id)?;
        self.slots.channel(self.device.core_mut(), slot)
    }

    fn arena(&self, id: ConnectionId) -> Option<Arc<MmapRaw>> {
        self.slots.arena(self.by_id.get(&id)?.1).cloned()
    }

    fn query(&self, id: ConnectionId) -> QpStatus {
        let core = self.device.core();
        let qp = self.by_id.get(&id).map(|(qp, _)| *qp);
        let failure = qp.map(|qp| core.failure(qp).ok().flatten().unwrap_or(Failure::Stopped));
        QpStatus {
            path_mtu: self.info(id).map(|info| info.target.mtu),
            waiting_for: qp.and_then(|qp| core.waiting_for(qp, self.device.now()).ok()?),
            counters: qp.and_then(|qp| Some(core.qp_info(qp).ok()?.counters)),
            has_unacknowledged_sends: false,
            refuses_invalidation: false,
            failure: failure.filter(|failure| *failure != Failure::Disconnected),
        }
    }

    fn counters(&self) -> &DeviceCounters {
        self.device.core().counters()
    }

    fn name(&self) -> String {
        "soft".into()
    }

    fn listener_failure(&self) -> Option<KernelError> {
        None
    }

    fn receive(&mut self) -> Result<(), Error> {
        Ok(self.device.receive(&mut self.slots)?)
    }

    fn flush(&mut self) {
        self.device.flush(&mut self.slots);
    }

    fn next_event(&mut self) -> Option<Event> {
        loop {
            // Completions go first, so that a reply which arrived before a DREQ is delivered.
            let event = match self.device.core_mut().poll_cq(self.cq) {
                Ok(Some(completion)) => self.by_qp.get(&completion.qp).map(|id| {
                    let succeeded = completion.status == Status::Success;
                    Event::Completed(
                        *id,
                        completion.id as u32,
                        succeeded.then_some(completion.length),
                    )
                }),
                _ => match self.device.core_mut().poll_event()? {
                    nfsrdma_core::Event::Connection(handle, event) => {
                        self.on_cm_event(handle, event)
                    }
                    _ => None,
                },
            };
            if event.is_some() {
                return event;
            }
        }
    }

    fn timeout(&self) -> Option<Duration> {
        self.device.timeout()
    }
}
