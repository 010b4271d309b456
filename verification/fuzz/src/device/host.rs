//! One device, and the model that says what it may do.

use crate::Reached;
use crate::input::Input;
use crate::shadow::{Shadow, overlap};
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage, State};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::Service;
use nfsrdma_core::*;
use nfsrdma_sim::{Heap, Network, NodeId};
use std::ops::Range;

pub const PORT: u16 = 1;
pub const QKEY: u32 = 7;
const AREA_LEN: usize = 2048;
const GAP: usize = 64;

/// What a region of memory is for. Regions lie in this order, with a gap around each.
#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    Open,
    Local,
    Windowed,
    /// Open until its key is invalidated.
    Revocable,
    ReadOnly,
    /// Open, but in another domain.
    Foreign,
}

impl Area {
    pub const ALL: [Self; 6] =
        [Self::Open, Self::Local, Self::Windowed, Self::Revocable, Self::ReadOnly, Self::Foreign];

    fn range(self) -> Range<usize> {
        let start = GAP + self as usize * (AREA_LEN + GAP);
        start..start + AREA_LEN
    }

    fn region(self) -> Region {
        let access = match self {
            Self::Open | Self::Revocable | Self::Foreign => Access::REMOTE | Access::LOCAL_WRITE,
            Self::Local => Access::LOCAL_WRITE,
            Self::Windowed => Access::LOCAL_WRITE | Access::BIND,
            Self::ReadOnly => Access::REMOTE_READ | Access::BIND,
        };
        let mut region = Region::new(self.range().start as u64, AREA_LEN as u64, access);
        region.invalidatable = self == Self::Revocable;
        region
    }
}

/// A request that has not completed.
struct Request {
    id: u64,
    /// `None` for a receive on the shared queue.
    qp: Option<Qp>,
    kind: WorkKind,
    /// What the device may write for it.
    writable: Vec<Range<usize>>,
}

pub struct Host {
    pub node: NodeId,
    pub qps: Vec<(Qp, Service)>,
    pub connections: Vec<Connection>,
    pub cq: Cq,
    pub srq: Srq,
    /// The window's latest key.
    pub window: Key,
    pds: [Pd; 2],
    keys: [Key; 6],
    listener: Listener,
    requests: Vec<Request>,
    posted: u64,
    /// What a peer may write.
    open: Vec<Range<usize>>,
    shadow: Shadow,
}

impl Host {
    pub fn new(net: &mut Network, input: &mut Input<'_>) -> Self {
        let mut limits = ObjectCounts::each(2);
        (limits.keys, limits.qps, limits.connections) = (7, 12, 4);
        let node = net.add_node_with(Area::Foreign.range().end + GAP, &limits, |config| {
            config.mtu = Mtu::M512;
            config.early_resend = input.one_in(2);
            config.offload = input.one_in(2);
            // With the smaller windows a READ is requested in parts, of two packets or of one.
            config.window_bytes = input.pick(&[1 << 20, 2048, 512]);
        });
        net[node].memory.fill(0x40 + input.byte() % 2);
        let shadow = Shadow::of(&net[node].memory);
        let device = &mut net[node].device;
        device.lend_reorder_buffer(vec![0; input.pick(&[0, 4]) * (wire::MAX_PACKET + 8)]);
        let pds = [(); 2].map(|()| device.create_pd().unwrap());
        let keys = Area::ALL.map(|area| {
            device.register(pds[usize::from(area == Area::Foreign)], area.region()).unwrap()
        });
        let kind = input.pick(&[WindowType::One, WindowType::Two]);
        Self {
            node,
            qps: Vec::new(),
            connections: Vec::new(),
            cq: device
                .create_cq(&mut Heap::allocate(input.pick(&[16, 2])), Overflow::Wait)
                .unwrap(),
            srq: device.create_srq(pds[0], &mut ReceiveStorage::allocate(4, 2)).unwrap(),
            window: device.create_window(pds[0], kind).unwrap(),
            pds,
            keys,
            listener: device.listen(PORT, 2).unwrap(),
            requests: Vec::new(),
            posted: 0,
            open: vec![Area::Open.range(), Area::Revocable.range()],
            shadow,
        }
    }

    /// Makes a queue pair in INIT, if there is room.
    pub fn add_qp(&mut self, net: &mut Network, service: Service, shared: bool) -> Option<Qp> {
        let mut config = qp::Config::new(service, self.pds[0], self.cq);
        config.srq = shared.then_some(self.srq);
        let mut capacity = Capacity::new(4, 4);
        (capacity.send_sges, capacity.receive_sges, capacity.inline, capacity.replay) =
            (2, 2, 8, 2);
        let device = &mut net[self.node].device;
        let qp = device.create_qp(&config, &mut QpStorage::allocate(&capacity)).ok()?;
        let mut init = Attributes::init(Access::REMOTE);
        if service == Service::Ud {
            (init.access, init.qkey) = (None, Some(QKEY));
        }
        device.modify_qp(qp, &init).unwrap();
        self.qps.push((qp, service));
        Some(qp)
    }

    pub fn pick_qp(&self, input: &mut Input<'_>) -> (Qp, Service) {
        *input.recent(&self.qps, 5).expect("every host starts with queue pairs")
    }

    /// An SGE: usually within the `usual` area, and otherwise any, or over an edge.
    pub fn sge(&self, input: &mut Input<'_>, usual: Area, length: u32) -> Sge {
        let area = if input.one_in(8) { input.pick(&Area::ALL) } else { usual };
        let (Range { start, end }, key) = (area.range(), self.keys[area as usize]);
        let key = if area == Area::Windowed && usual != area { self.window } else { key };
        let last = (end as u64).saturating_sub(length.into());
        let address = match input.below(32) {
            31 => input.long(),
            30 => last + input.pick(&[1, 8]),
            29 => start as u64 - input.pick(&[1, 8]),
            26..=28 => last,
            nth => (start + nth * 32) as u64,
        };
        Sge { address, length, key: if input.one_in(64) { Key(input.word()) } else { key } }
    }

    /// A remote address for a peer to act on.
    pub fn remote(&self, input: &mut Input<'_>, length: u32) -> Remote {
        let Sge { address, key, .. } = self.sge(input, Area::Open, length);
        Remote { address, key }
    }

    /// A key to invalidate.
    pub fn key_to_invalidate(&self, input: &mut Input<'_>) -> Key {
        let revocable = self.keys[Area::Revocable as usize];
        input.pick(&[revocable, revocable, self.window, self.keys[Area::Open as usize]])
    }

    /// What `sge` covers of the area that its key names, if that may be written.
    fn writable(&self, sge: &Sge) -> Option<Range<usize>> {
        let area = Area::ALL[..=Area::Revocable as usize]
            .iter()
            .find(|area| self.keys[**area as usize] == sge.key)?;
        Some(overlap(&area.range(), sge.address, sge.length.into()))
    }

    fn expect(&mut self, qp: Option<Qp>, kind: WorkKind, sges: &[Sge]) {
        let writable = sges.iter().filter_map(|sge| self.writable(sge)).collect();
        self.requests.push(Request { id: self.posted, qp, kind, writable });
        self.posted += 1;
    }

    pub fn post_send(&mut self, net: &mut Network, qp: Qp, mut request: SendRequest<'_>) {
        request.id = self.posted;
        if net[self.node].device.post_send(qp, &request).is_err() {
            return;
        }
        if let Operation::Bind(WindowBinding { window, region, address, length, access }) =
            request.operation
        {
            self.window = window;
            if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC) {
                self.open.extend(self.writable(&Sge {
                    address,
                    length: length as u32,
                    key: region,
                }));
            }
        }
        let kind = request.operation.kind();
        let fetches = matches!(kind, WorkKind::Read | WorkKind::CompareSwap | WorkKind::FetchAdd);
        match request.payload {
            Payload::Registered(sges) if fetches => self.expect(Some(qp), kind, sges),
            _ => self.expect(Some(qp), kind, &[]),
        }
    }

    /// Posts a receive to a queue pair, or else to the shared queue.
    pub fn post_receive(&mut self, net: &mut Network, qp: Option<Qp>, sges: &[Sge]) {
        let device = &mut net[self.node].device;
        let posted = match qp {
            Some(qp) => device.post_receive(qp, self.posted, sges),
            None => device.post_srq(self.srq, self.posted, sges),
        };
        if posted.is_ok() {
            self.expect(qp, WorkKind::Receive, sges);
        }
    }

    /// Checks what has changed in memory, and takes the completions and events.
    pub fn check(&mut self, net: &mut Network, reached: &mut Reached) {
        let writable = self.requests.iter().flat_map(|request| &request.writable);
        self.shadow.check(&net[self.node].memory, writable.chain(&self.open).cloned());
        while let Some(done) = net[self.node].device.poll_cq(self.cq).unwrap() {
            self.complete(&done, reached);
        }
        for event in net.events(self.node) {
            match event {
                Event::Connection(connection, cm::ConnectionEvent::Requested(_)) => {
                    self.connections.push(connection);
                }
                Event::Connection(_, cm::ConnectionEvent::Established) => reached.note("connected"),
                _ => {}
            }
        }
    }

    fn complete(&mut self, done: &Completion, reached: &mut Reached) {
        let at = self.requests.iter().position(|request| request.id == done.id);
        let at = at.unwrap_or_else(|| panic!("{done:?} ends no request"));
        let Request { qp, kind, .. } = self.requests.remove(at);
        assert!(qp.is_none_or(|qp| qp == done.qp), "{done:?} is for {qp:?}");
        if kind == WorkKind::Receive {
            assert!(matches!(done.kind, WorkKind::Receive | WorkKind::ReceiveWrite), "{done:?}");
        } else {
            assert_eq!(done.kind, kind);
            let earlier = |other: &Request| other.qp == qp && other.kind != WorkKind::Receive;
            assert!(!self.requests[..at].iter().any(earlier), "{done:?} is out of order");
        }
        if done.invalidated == Some(self.keys[Area::Revocable as usize]) {
            self.open.retain(|range| *range != Area::Revocable.range());
            reached.note("key invalidated");
        }
        reached.note(match (done.status, kind) {
            (Status::Success, WorkKind::Receive) if qp.is_none() => "shared receive",
            (Status::Success, WorkKind::Receive) => "receive",
            (Status::Success, WorkKind::Read) => "read",
            (Status::Success, WorkKind::CompareSwap | WorkKind::FetchAdd) => "atomic",
            (Status::Success, WorkKind::Bind) => "bind",
            (Status::Success, _) => "send",
            (Status::RemoteAccess, _) => "access refused",
            _ => "failure",
        });
    }

    /// Stops every queue pair, and destroys everything.
    pub fn close(&mut self, net: &mut Network, reached: &mut Reached) {
        for (qp, _) in &self.qps {
            net[self.node].device.modify_qp(*qp, &Attributes::to(State::Error)).unwrap();
        }
        self.check(net, reached);
        let left = self.requests.iter().find(|request| request.qp.is_some());
        assert_eq!(left.map(|request| (request.id, request.kind)), None, "it never completed");
        let device = &mut net[self.node].device;
        assert_eq!(device.srq_info(self.srq).unwrap().posted as usize, self.requests.len());

        device.unlisten(self.listener).unwrap();
        self.connections.drain(..).for_each(|connection| device.release(connection).unwrap());
        self.qps.drain(..).for_each(|(qp, _)| drop(device.destroy_qp(qp).unwrap()));
        device.destroy_srq(self.srq).unwrap();
        device.destroy_cq(self.cq).unwrap();
        // A bind that failed has left the window with an earlier low byte.
        let window = self.window.0 & !0xFF;
        assert!((0..=0xFF).any(|low| device.deregister(Key(window | low)).is_ok()));
        self.keys.into_iter().for_each(|key| device.deregister(key).unwrap());
        self.pds.into_iter().for_each(|pd| device.destroy_pd(pd).unwrap());
    }
}
