//! The bounded systems that are explored, and how each is set up.

use super::flow::{Flow, GUARD, MTU, Placed, Request, Request::*};
use super::node::Node;
use super::{Coverage, Coverage::*, Model, RESPONDER, RETRIES, ReceiveBuffers};
use crate::devices::{self, Heap, route};
use crate::explore::Run;
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage, State};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::Service;
use nfsrdma_core::*;
use std::sync::Arc;

/// The third packet has PSN 0.
const FIRST_PSN: Psn = Psn::new(0xFF_FFFE);

#[derive(Clone, Copy)]
pub struct Case {
    /// The requests of each connection. With several that have SENDs, the responder's queue pairs share an SRQ.
    pub flows: &'static [&'static [Request]],
    pub rd_atomic: u8,
    /// The limit of each window and of the READ budget, in packets. A path's window starts at the
    /// limit, and a queue pair's at a quarter of it, or at 4. A turn is a quarter of the path's.
    pub window: u32,
    /// How often in one run a host may stop transmitting while its device has more to send.
    pub partial_drains: u8,
    pub tail_loss_probe: bool,
    /// Whether the devices have path slots. The path's window multiplies the states, so the cases
    /// that are about a queue pair's own rules go without.
    pub shared: bool,
    /// Whether each flow has a DSCP of its own, and so a path of its own under the one READ budget.
    pub own_paths: bool,
    /// Whether the first flow's queue pair at either end may be moved to the error state.
    pub stops: bool,
    /// How many packets may arrive with an ECN mark.
    pub marks: u8,
    /// What the exploration must come across, or it would not show what the case is for.
    pub covers: &'static [Coverage],
}

const fn case(flows: &'static [&'static [Request]], rd_atomic: u8, window: u32) -> Case {
    Case {
        flows,
        rd_atomic,
        window,
        partial_drains: 0,
        tail_loss_probe: false,
        shared: false,
        own_paths: false,
        stops: false,
        marks: 0,
        covers: &[],
    }
}

const fn shared(flows: &'static [&'static [Request]], rd_atomic: u8, window: u32) -> Case {
    Case { shared: true, ..case(flows, rd_atomic, window) }
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    case(&[&[Add, Add, Add]], 1, 4),
    case(&[&[Add, Add, Add, Add]], 2, 4),
    case(&[&[Add, Add, Add, Add]], 4, 4),
    case(&[&[Send(1), Send(1), Send(1)]], 1, 2),
    case(&[&[Add, Send(1), Write(2)]], 1, 4),
    case(&[&[Read(2), Send(1), Add]], 2, 4),
    case(&[&[Write(2), Add, Write(2)]], 1, 2),
    case(&[&[Add, Overrun, Add]], 2, 4),
    case(&[&[Send(2)], &[Send(1)]], 1, 4),
    case(&[&[Write(5)]], 1, 64).covering(&[BatchSent, BatchReceived]),
    case(&[&[Send(4)]], 1, 64).covering(&[BatchSent, BatchReceived]),
    case(&[&[Read(5)]], 2, 4).covering(&[BatchSent, BatchReceived, ReadInParts]),
    case(&[&[Read(4), Add]], 2, 3).covering(&[ReadInParts]),
    case(&[&[Write(4)]], 1, 64).draining(1).covering(&[BatchSent, BatchReceived, PartialDrain]),
    case(&[&[Read(4)]], 1, 4).draining(1).covering(&[BatchSent, BatchReceived, PartialDrain]),
    case(&[&[Read(3)]], 2, 3).draining(2).covering(&[ReadInParts, PartialDrain]),
    case(&[&[Add, Send(1), Add]], 2, 4).draining(1).covering(&[PartialDrain]),
    case(&[&[Add, Write(2), Add]], 2, 4).probing().covering(&[Probe]),
    case(&[&[Write(1), Send(1), Read(2)]], 1, 4).probing().covering(&[Probe]),
    case(&[&[Write(1), Add, Write(1)]], 1, 4).probing().draining(1).covering(&[Probe, PartialDrain]),
    shared(&[&[Write(4)]], 1, 64).covering(&[BatchSent, BatchReceived]),
    shared(&[&[Read(5)]], 2, 8).covering(&[ReadInParts]),
    shared(&[&[Send(1), Add]], 1, 1).probing().covering(&[Probe]),
    shared(&[&[Write(2)], &[Write(2)]], 1, 2).covering(&[Congestion]),
    shared(&[&[Add], &[Add], &[Read(1)]], 1, 2).covering(&[Congestion]),
    shared(&[&[Write(2)], &[Add, Add]], 1, 2).stopping().covering(&[Congestion]),
    shared(&[&[Write(2)], &[Read(1)]], 1, 2).draining(1).covering(&[Congestion, PartialDrain]),
    shared(&[&[Write(1)], &[Read(1)]], 1, 1).marking(1).covering(&[Congestion, Cnp]),
    shared(&[&[Read(3)], &[Read(2)]], 2, 2).on_own_paths().stopping().covering(&[ReadInParts]),
];

impl Case {
    const fn covering(self, covers: &'static [Coverage]) -> Self {
        Self { covers, ..self }
    }

    const fn draining(self, partial_drains: u8) -> Self {
        Self { partial_drains, ..self }
    }

    const fn probing(self) -> Self {
        Self { tail_loss_probe: true, ..self }
    }

    const fn on_own_paths(self) -> Self {
        Self { own_paths: true, ..self }
    }

    const fn stopping(self) -> Self {
        Self { stops: true, ..self }
    }

    const fn marking(self, marks: u8) -> Self {
        Self { marks, ..self }
    }

    fn name(&self) -> String {
        let flows = Vec::from_iter(self.flows.iter().map(|flow| format!("{flow:?}"))).join(" and ");
        let options = [
            (self.shared, ", shared budget"),
            (self.has_srq(), ", one SRQ"),
            (self.own_paths, ", a path each"),
            (self.stops, ", one may be stopped"),
            (self.marks > 0, ", ECN marks"),
            (self.tail_loss_probe, ", tail loss probes"),
        ];
        let options: String = options.iter().filter(|(on, _)| *on).map(|(_, text)| *text).collect();
        let Self { rd_atomic, window, partial_drains, .. } = self;
        let drains = match partial_drains {
            0 => String::new(),
            1 => ", output drained in part once".into(),
            most => format!(", output drained in part up to {most} times"),
        };
        format!("rc {flows}, max_rd_atomic {rd_atomic}, window {window}{options}{drains}")
    }

    fn has_srq(&self) -> bool {
        self.flows.len() > 1
            && self.flows.iter().copied().flatten().any(|request| request.is_send())
    }

    /// A node with a queue pair in INIT for each flow.
    fn node(&self, at: usize, memory: usize) -> (Node, Vec<Qp>, Option<Srq>) {
        let mut config = devices::config(at);
        config.early_resend = self.tail_loss_probe;
        config.window_bytes = self.window * MTU as u32;
        config.offload = true;
        let mut limits = ObjectCounts::each(1);
        limits.qps = self.flows.len();
        limits.listeners = 0;
        limits.connections = 0;
        let mut storage = DeviceStorage::allocate(&limits);
        if !self.shared {
            storage.lend_paths(Default::default());
        }
        let mut device = Device::new(&config, storage);
        let pd = device.create_pd().unwrap();
        let cq = device.create_cq(&mut Heap::allocate(1), Overflow::Wait).unwrap();
        let region = Region::new(0, (memory - GUARD) as u64, Access::all());
        let key = device.register(pd, region).unwrap();
        let mut qp_config = qp::Config::new(Service::Rc, pd, cq);
        qp_config.srq = (at == RESPONDER && self.has_srq()).then(|| {
            device.create_srq(pd, &mut ReceiveStorage::allocate(self.flows.len(), 1)).unwrap()
        });
        let qps = Vec::from_iter(self.flows.iter().map(|requests| {
            let mut capacity = Capacity::new(if at == RESPONDER { 0 } else { requests.len() }, 1);
            capacity.replay = self.rd_atomic;
            let qp = device.create_qp(&qp_config, &mut QpStorage::allocate(&capacity)).unwrap();
            device.modify_qp(qp, &Attributes::init(Access::REMOTE)).unwrap();
            qp
        }));
        let memory = vec![0; memory];
        let node = Node { at, device, memory, cq, key, now: Instant::ZERO, inbox: [].into() };
        (node, qps, qp_config.srq)
    }

    fn connect(&self, node: &mut Node, nth: usize, qp: Qp, peer: Qp) {
        let mut rtr = Attributes::to(State::Rtr);
        let mut route = route(node.at);
        route.traffic_class = if self.own_paths { (nth as u8) << 2 } else { 0 };
        rtr.route = Some(route);
        rtr.peer = Some(peer.number());
        rtr.path_mtu = Some(Mtu::M256);
        rtr.receive_psn = Some(FIRST_PSN);
        rtr.max_dest_rd_atomic = Some(self.rd_atomic);
        rtr.min_rnr_timer = RnrTimer::new(1);
        let mut rts = Attributes::to(State::Rts);
        rts.send_psn = Some(FIRST_PSN);
        rts.max_rd_atomic = Some(self.rd_atomic);
        // 4.2 ms, in which there is time for one tail loss probe.
        rts.timeout = Timeout::new(10);
        rts.retry_count = Some(RETRIES);
        rts.rnr_retry = Some(RETRIES);
        [rtr, rts].iter().for_each(|step| node.device.modify_qp(qp, step).unwrap());
    }

    /// Memory has each flow's counter and requests, then the receive buffers, and then room for an
    /// overrunning WRITE, which must stay empty, as must the guard after it.
    fn model(&'static self) -> Model {
        let mut end = 0;
        let mut take = |len: usize| {
            end += len;
            end - len..end
        };
        let layout = Vec::from_iter(self.flows.iter().map(|requests| {
            let counter = take(8).start;
            let placed =
                requests.iter().map(|&request| Placed { request, range: take(request.len()) });
            (counter, Arc::from_iter(placed))
        }));
        let all = || self.flows.iter().copied().flatten();
        let longest = all().filter(|request| request.is_send()).map(|send| send.len()).max();
        let buffers = Arc::from_iter(self.flows.iter().map(|_| take(longest.unwrap_or(0))));
        let overrun = if all().any(|request| *request == Overrun) { Overrun.len() } else { 0 };
        let untouched = take(overrun + GUARD);

        let [(requester, ours, _), (responder, theirs, srq)] =
            [0, 1].map(|at| self.node(at, untouched.end));
        let mut nodes = [requester, responder];
        let flows = layout.into_iter().enumerate().map(|(nth, (counter, requests))| {
            let qps = [ours[nth], theirs[nth]];
            (0..2).for_each(|at| self.connect(&mut nodes[at], nth, qps[at], qps[1 - at]));
            let flow = Flow { qps, requests, counter, progress: Default::default() };
            flow.post(&mut nodes);
            flow
        });
        let flows = flows.collect();
        Model::new(self, nodes, flows, ReceiveBuffers::new(buffers, srq), untouched.start)
    }
}

pub fn check(run: &mut Run) {
    for case in CASES {
        let model = case.model();
        let covered = model.covered.clone();
        if run.check(&case.name(), model) {
            let covered = covered.lock().unwrap();
            let missed = case.covers.iter().find(|wanted| !covered.contains(wanted));
            missed.inspect(|missed| run.fail(&format!("it never comes across {missed:?}")));
        }
    }
}
