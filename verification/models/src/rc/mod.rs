//! An RC requester and responder, with a few requests that straddle the PSN wrap.

mod cases;
mod flow;
mod liveness;
mod node;

pub use cases::check;

use crate::explore::{System, Verdict, rule};
use cases::Case;
use flow::{Flow, MTU};
use nfsrdma_core::qp::WaitingFor;
use nfsrdma_core::wire::{Kind, Packet, Position};
use nfsrdma_core::{Completion, Sge, Srq, Status};
use node::{Datagram, Node};
use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Mutex};

const REQUESTER: usize = 0;
const RESPONDER: usize = 1;
/// Both `retry_count` and `rnr_retry`.
const RETRIES: u8 = 1;

/// Something that a case is meant to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Coverage {
    BatchSent,
    BatchReceived,
    ReadInParts,
    PartialDrain,
    Probe,
    /// A queue pair waits for its turn.
    Congestion,
    Cnp,
}

/// What happens to a node before its host transmits.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Input {
    /// It receives the `nth` packet of its inbox and those that follow it, in one call.
    Deliver {
        nth: usize,
        packets: usize,
    },
    /// It receives the `nth` packet with an ECN mark.
    DeliverMarked(usize),
    /// Its queue pair of the first flow is moved to the error state.
    Stop,
    /// Its clock jumps to its deadline.
    Timeout,
    PostReceive,
    /// Nothing: its host goes on with the output that it had left.
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    /// A node has an input, and its host then drains its output in batches.
    Drain(usize, Input),
    /// Likewise, but the host stops after calling `transmit` this many times.
    DrainPart(usize, Input, usize),
    /// Every packet in flight is lost, and from then on none is.
    Heal,
    /// After that, everything runs to its end.
    Finish,
}

/// The responder's receive buffers, one for each flow.
#[derive(Clone, Hash)]
struct ReceiveBuffers {
    ranges: Arc<[Range<usize>]>,
    srq: Option<Srq>,
    posted: Vec<bool>,
    posted_in_all: usize,
}

impl ReceiveBuffers {
    fn new(ranges: Arc<[Range<usize>]>, srq: Option<Srq>) -> Self {
        Self { posted: vec![false; ranges.len()], ranges, srq, posted_in_all: 0 }
    }
}

#[derive(Clone)]
struct Model {
    case: &'static Case,
    nodes: [Node; 2],
    flows: Vec<Flow>,
    buffers: ReceiveBuffers,
    /// The responder's memory from here on must stay 0.
    untouched: usize,
    /// How many more times a host may drain only part of its output.
    partial_drains: u8,
    /// Whether each node's host has output left to drain.
    undrained: [bool; 2],
    /// How many more packets may be marked.
    marks: u8,
    healed: bool,
    /// Shared by all the states of a case.
    covered: Arc<Mutex<BTreeSet<Coverage>>>,
}

impl Hash for Model {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.nodes, &self.flows, &self.buffers).hash(hasher);
        (self.partial_drains, self.undrained, self.marks, self.healed).hash(hasher);
        // The explorer leaves instants out. But a probe's timer races the ACK timer, so the time
        // that is left on each tells states apart.
        if self.case.tail_loss_probe {
            let Node { device, now, .. } = &self.nodes[REQUESTER];
            let wait = device.waiting_for(self.flows[0].qps[REQUESTER], *now).unwrap();
            let earliest = device.deadline().map(|deadline| deadline.since(*now));
            (earliest, wait.map(|wait| wait.next_retry)).hash(hasher);
        }
    }
}

impl Model {
    fn new(
        case: &'static Case,
        nodes: [Node; 2],
        flows: Vec<Flow>,
        buffers: ReceiveBuffers,
        untouched: usize,
    ) -> Self {
        Self {
            case,
            nodes,
            flows,
            buffers,
            untouched,
            partial_drains: case.partial_drains,
            undrained: [true, false],
            marks: case.marks,
            healed: false,
            covered: Arc::default(),
        }
    }

    fn note(&self, what: Coverage, reached: bool) {
        if reached {
            self.covered.lock().unwrap().insert(what);
        }
    }

    /// Whether any message is long enough to have several Middle packets.
    fn may_batch(&self) -> bool {
        self.case.covers.contains(&Coverage::BatchSent)
    }

    /// Puts packets on the link. Returns whether there were any.
    fn send(&mut self, from: usize, packets: Vec<Datagram>) -> bool {
        let Some(first) = packets.first() else { return false };
        let header = Packet::parse(first).unwrap().header;
        let is_part = |flow: &Flow| {
            flow.requests.iter().any(|placed| {
                let start = header.remote.address as usize;
                start == placed.range.start && (header.length as usize) < placed.range.len()
            })
        };
        let is_read = header.opcode.kind() == Kind::ReadRequest;
        self.note(Coverage::ReadInParts, is_read && self.flows.iter().any(is_part));
        self.note(Coverage::Cnp, header.opcode.kind() == Kind::Congestion);
        self.note(Coverage::BatchSent, packets.len() > 1);
        self.nodes[1 - from].inbox.extend(packets);
        true
    }

    fn transmit_batch(&mut self, at: usize) -> Result<bool, &'static str> {
        let may_batch = self.may_batch();
        let node = &mut self.nodes[at];
        let packets =
            if may_batch { node.transmit_checked_batch()? } else { node.transmit_batch() };
        Ok(self.send(at, packets))
    }

    fn drain(&mut self, at: usize) -> Verdict {
        while self.transmit_batch(at)? {}
        self.undrained[at] = false;
        Ok(())
    }

    fn drain_part(&mut self, at: usize, packets: usize) {
        for _ in 0..packets {
            let packet = self.nodes[at].transmit_one();
            self.send(at, Vec::from_iter(packet));
        }
        // If nothing is left, this was a whole drain after all.
        let mut rest = self.nodes[at].clone();
        self.undrained[at] = rest.transmit_one().is_some();
        if self.undrained[at] {
            self.partial_drains -= 1;
            self.note(Coverage::PartialDrain, true);
        } else {
            self.nodes[at] = rest;
        }
    }

    fn apply(&mut self, at: usize, input: Input) -> Verdict {
        match input {
            Input::Deliver { nth, packets } => self.deliver(at, nth, packets)?,
            Input::DeliverMarked(nth) => {
                self.marks -= 1;
                self.nodes[at].receive_marked(nth);
            }
            Input::Stop => self.flows[0].stop(&mut self.nodes[at]),
            Input::Timeout => self.jump_to_deadline(at),
            Input::PostReceive => self.post_receive(self.free_buffer().unwrap()),
            Input::Resume => {}
        }
        Ok(())
    }

    fn inputs(&self, at: usize) -> Vec<Input> {
        let node = &self.nodes[at];
        let mut inputs = Vec::new();
        for (nth, packet) in node.inbox.iter().enumerate() {
            let joins = self.may_batch() && packet.len() > MTU;
            let most = if joins { node.joinable(nth).len() } else { 1 };
            inputs.extend((1..=most).map(|packets| Input::Deliver { nth, packets }));
            inputs.extend((self.marks > 0).then_some(Input::DeliverMarked(nth)));
        }
        inputs.extend((self.case.stops && !self.flows[0].is_stopped()).then_some(Input::Stop));
        inputs.extend(node.device.deadline().map(|_| Input::Timeout));
        inputs.extend(self.free_buffer().filter(|_| at == RESPONDER).map(|_| Input::PostReceive));
        inputs.extend(self.undrained[at].then_some(Input::Resume));
        inputs
    }

    fn deliver(&mut self, at: usize, nth: usize, packets: usize) -> Verdict {
        let datagrams = match packets {
            1 => Vec::from_iter(self.nodes[at].inbox.iter().nth(nth).cloned()),
            _ => self.nodes[at].joinable(nth),
        };
        let datagrams = &datagrams[..packets];
        let is_middle = |datagram: &&Datagram| {
            Packet::parse(datagram).unwrap().header.opcode.position() == Position::Middle
        };
        self.note(Coverage::BatchReceived, datagrams.iter().filter(is_middle).count() > 1);
        self.nodes[at].receive_checked(datagrams)
    }

    /// The next call to transmit then runs the node's earliest timer.
    fn jump_to_deadline(&mut self, at: usize) {
        let qp = self.flows[0].qps[at];
        let node = &mut self.nodes[at];
        let deadline = node.device.deadline().expect("the action is one of this state's");
        let next_retry = node.device.waiting_for(qp, node.now).unwrap().and_then(|w| w.next_retry);
        let is_probe = next_retry.is_some_and(|retry| deadline.since(node.now) < retry);
        node.now = deadline;
        self.note(Coverage::Probe, self.case.tail_loss_probe && is_probe);
    }

    /// A buffer that may be posted. One more is posted than there are SENDs, so that a SEND that
    /// was executed twice would find one.
    fn free_buffer(&self) -> Option<usize> {
        let sends: usize = self.flows.iter().map(Flow::sends).sum();
        let wanted = sends > 0 && self.buffers.posted_in_all <= sends;
        self.buffers.posted.iter().position(|posted| !posted).filter(|_| wanted)
    }

    fn post_receive(&mut self, nth: usize) {
        let Node { device, key, .. } = &mut self.nodes[RESPONDER];
        let range = &self.buffers.ranges[nth];
        let sge = [Sge { address: range.start as u64, length: range.len() as u32, key: *key }];
        match self.buffers.srq {
            Some(srq) => device.post_srq(srq, nth as u64, &sge).unwrap(),
            None => device.post_receive(self.flows[0].qps[RESPONDER], nth as u64, &sge).unwrap(),
        }
        self.buffers.posted[nth] = true;
        self.buffers.posted_in_all += 1;
    }

    /// Takes a node's next completion, with the index of its flow.
    fn poll(&mut self, at: usize) -> Option<(usize, Completion)> {
        let node = &mut self.nodes[at];
        let done = node.device.poll_cq(node.cq).unwrap()?;
        Some((self.flows.iter().position(|flow| flow.qps[at] == done.qp).unwrap(), done))
    }

    fn check_completions_and_memory(&mut self) -> Verdict {
        while let Some((flow, done)) = self.poll(RESPONDER) {
            let nth = done.id as usize;
            let was_posted = std::mem::replace(&mut self.buffers.posted[nth], false);
            rule(was_posted, "a receive completes once")?;
            let buffer = &mut self.nodes[RESPONDER].memory[self.buffers.ranges[nth].clone()];
            if done.status != Status::Flushed {
                self.flows[flow].on_message(&buffer[..done.length as usize])?;
            }
            buffer.fill(0);
        }
        while let Some((flow, done)) = self.poll(REQUESTER) {
            self.flows[flow].on_send_completion(&self.nodes, &done)?;
        }
        self.flows.iter().try_for_each(|flow| flow.check_memory(&self.nodes))?;
        let untouched = &self.nodes[RESPONDER].memory[self.untouched..];
        rule(untouched.iter().all(|byte| *byte == 0), "a refused WRITE changes no byte")
    }
}

impl System for Model {
    type Action = Action;
    const PROPERTIES: &str = "Atomics and SENDs happen once; each request completes once, in order, with its own opcode and \
        a true status;\nno byte is stored in the wrong place; a batch has the effect of its packets; unfinished work has a \
        timer;\nthe shared windows neither leak nor deadlock;\nonce the link stops losing, a request with retries left succeeds. PSNs start at 0xFFFFFE; 1 retry of each kind:";

    fn actions(&self) -> Vec<Action> {
        if self.healed {
            return Vec::from_iter((!self.is_complete()).then_some(Action::Finish));
        }
        let mut actions = Vec::new();
        for at in [REQUESTER, RESPONDER] {
            for input in self.inputs(at) {
                actions.push(Action::Drain(at, input));
                if self.partial_drains > 0 {
                    // A timer runs only in a call to transmit.
                    let fewest = usize::from(matches!(input, Input::Timeout | Input::Resume));
                    actions.extend((fewest..=2).map(|calls| Action::DrainPart(at, input, calls)));
                }
            }
        }
        actions.extend(self.must_succeed().contains(&true).then_some(Action::Heal));
        actions
    }

    fn act(&mut self, action: Action) -> Verdict {
        match action {
            Action::Drain(at, input) => {
                self.apply(at, input)?;
                self.drain(at)?;
            }
            Action::DrainPart(at, input, calls) => {
                self.apply(at, input)?;
                self.drain_part(at, calls);
            }
            Action::Heal => return self.heal(),
            Action::Finish => return self.finish(),
        }
        self.check_completions_and_memory()?;
        let Node { device, now, .. } = &self.nodes[REQUESTER];
        let reason =
            |flow: &Flow| Some(device.waiting_for(flow.qps[REQUESTER], *now).ok()??.reason);
        let is_congested =
            self.flows.iter().any(|flow| reason(flow) == Some(WaitingFor::Congestion));
        self.note(Coverage::Congestion, is_congested);
        let will_act =
            self.undrained[REQUESTER] || self.nodes[REQUESTER].device.deadline().is_some();
        rule(will_act || self.is_complete(), "unfinished work has a timer")
    }

    fn succeeded(&self) -> bool {
        self.flows.iter().all(Flow::has_succeeded)
    }
}
