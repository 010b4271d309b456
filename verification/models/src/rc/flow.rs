//! The requests on one connection: where their bytes are, and the rules for their completions.

use super::node::Node;
use super::{REQUESTER, RESPONDER, RETRIES};
use crate::explore::{Verdict, rule};
use nfsrdma_core::qp::{Attributes, Failure, State};
use nfsrdma_core::*;
use std::ops::Range;
use std::sync::Arc;

pub const MTU: usize = 256;
/// The bytes at the end of the responder's memory that its region leaves out.
pub const GUARD: usize = 8;

/// Each number is the message's length in packets.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Request {
    Add,
    Send(usize),
    Write(usize),
    Read(usize),
    /// A WRITE whose second packet would leave the region.
    Overrun,
}

impl Request {
    /// The last packet has 8 bytes.
    pub fn len(self) -> usize {
        let packets = match self {
            Self::Add => 1,
            Self::Overrun => 2,
            Self::Send(packets) | Self::Write(packets) | Self::Read(packets) => packets,
        };
        (packets - 1) * MTU + 8
    }

    pub fn is_send(self) -> bool {
        matches!(self, Self::Send(_))
    }
}

/// A request and its range of memory, which is the same on both nodes.
#[derive(Clone)]
pub struct Placed {
    pub request: Request,
    pub range: Range<usize>,
}

impl Placed {
    /// The message. Its bytes are never 0, and differ for each packet of each request.
    fn data(&self) -> impl Iterator<Item = u8> {
        let start = self.range.start;
        (0..self.range.len()).map(move |offset| (start / 8 + offset / MTU * 16) as u8 | 0x80)
    }

    fn is_in(&self, bytes: &[u8]) -> bool {
        bytes.iter().copied().eq(self.data())
    }

    /// Whether each of `bytes` is still 0, or is the message's.
    fn is_partly_in(&self, bytes: &[u8]) -> bool {
        bytes.iter().zip(self.data()).all(|(found, wanted)| *found == 0 || *found == wanted)
    }
}

#[derive(Clone)]
pub struct Flow {
    /// The requester's queue pair and the responder's.
    pub qps: [Qp; 2],
    pub requests: Arc<[Placed]>,
    /// The address of the word that its fetch-adds count in.
    pub counter: usize,
    pub progress: Progress,
}

#[derive(Clone, Default, Hash)]
pub struct Progress {
    /// Requests completed, and those of them that succeeded.
    completed: usize,
    succeeded: usize,
    /// SENDs that the responder has completed.
    delivered: usize,
    /// Whether either of its queue pairs has been moved to the error state.
    stopped: bool,
}

impl std::hash::Hash for Flow {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.progress.hash(hasher);
    }
}

fn word(node: &Node, at: usize) -> usize {
    u64::from_ne_bytes(*node.memory[at..].first_chunk().unwrap()) as usize
}

impl Flow {
    /// Puts each message at its source, and posts every request.
    pub fn post(&self, nodes: &mut [Node; 2]) {
        let [requester, responder] = nodes;
        let remote = |address: usize| Remote { address: address as u64, key: responder.key };
        let region_end = responder.memory.len() - GUARD;
        for (id, placed) in (0..).zip(self.requests.iter()) {
            let Range { start, end } = placed.range;
            let operation = match placed.request {
                Request::Add => Operation::FetchAdd { target: remote(self.counter), add: 1 },
                Request::Send(_) => Operation::Send,
                Request::Write(_) => Operation::Write(remote(start)),
                Request::Read(_) => Operation::Read(remote(start)),
                Request::Overrun => Operation::Write(remote(region_end - MTU - 4)),
            };
            let sge =
                [Sge { address: start as u64, length: (end - start) as u32, key: requester.key }];
            let request = SendRequest::new(id, operation, &sge);
            requester.device.post_send(self.qps[REQUESTER], &request).unwrap();
        }
        for placed in self.requests.iter().filter(|placed| placed.request != Request::Add) {
            let source = if let Request::Read(_) = placed.request { RESPONDER } else { REQUESTER };
            nodes[source].memory.splice(placed.range.clone(), placed.data());
        }
    }

    /// How many of the first `end` requests are of this kind.
    fn count(&self, end: usize, kind: impl Fn(Request) -> bool) -> usize {
        self.requests[..end].iter().filter(|placed| kind(placed.request)).count()
    }

    pub fn sends(&self) -> usize {
        self.count(self.requests.len(), Request::is_send)
    }

    /// How many requests come before the first that the responder must refuse.
    fn valid(&self) -> usize {
        self.requests.iter().take_while(|placed| placed.request != Request::Overrun).count()
    }

    pub fn stop(&mut self, node: &mut Node) {
        node.device.modify_qp(self.qps[node.at], &Attributes::to(State::Error)).unwrap();
        self.progress.stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.progress.stopped
    }

    pub fn is_complete(&self) -> bool {
        self.progress.completed == self.requests.len()
    }

    pub fn has_succeeded(&self) -> bool {
        self.is_complete() && self.progress.succeeded == self.valid()
    }

    pub fn on_send_completion(&mut self, nodes: &[Node; 2], done: &Completion) -> Verdict {
        let [requester, responder] = nodes;
        let id = self.progress.completed;
        rule(done.id as usize == id && !self.is_complete(), "a request completes once, in order")?;
        let placed @ Placed { request, range } = &self.requests[id];
        let (kind, took_effect) = match request {
            Request::Add => {
                let earlier = self.count(id, |request| request == Request::Add);
                let counted = word(responder, self.counter) > earlier;
                (WorkKind::FetchAdd, counted && word(requester, range.start) == earlier)
            }
            Request::Send(_) => {
                (WorkKind::Send, self.progress.delivered > self.count(id, Request::is_send))
            }
            Request::Write(_) => (WorkKind::Write, placed.is_in(&responder.memory[range.clone()])),
            Request::Read(_) => (WorkKind::Read, placed.is_in(&requester.memory[range.clone()])),
            Request::Overrun => (WorkKind::Write, false),
        };
        rule(done.kind == kind, "a completion has its request's opcode")?;
        let is_true = match (done.status, requester.device.failure(done.qp).unwrap()) {
            (status, _) if self.progress.succeeded < id => status == Status::Flushed,
            (Status::Success, _) => took_effect,
            (Status::Flushed, Some(Failure::Stopped)) => self.progress.stopped,
            // This link can lose anything. The liveness check shows when it must not happen.
            (Status::RetryExceeded, _) => true,
            (Status::RnrRetryExceeded, Some(Failure::NoReceive { naks, .. })) => {
                request.is_send() && naks == RETRIES + 1
            }
            (status, _) => status == Status::RemoteAccess && *request == Request::Overrun,
        };
        self.progress.completed += 1;
        self.progress.succeeded += usize::from(done.status == Status::Success);
        rule(is_true, "a completion's status is true")
    }

    /// The responder has received `message`.
    pub fn on_message(&mut self, message: &[u8]) -> Verdict {
        let mut sends = self.requests.iter().filter(|placed| placed.request.is_send());
        let expected = sends.nth(self.progress.delivered);
        self.progress.delivered += 1;
        let is_next = expected.is_some_and(|placed| placed.is_in(message));
        rule(is_next, "a SEND is delivered once, whole and in order")
    }

    pub fn check_memory(&self, [requester, responder]: &[Node; 2]) -> Verdict {
        let adds = self.count(self.valid(), |request| request == Request::Add);
        rule(word(responder, self.counter) <= adds, "an atomic runs once")?;
        self.requests.iter().enumerate().try_for_each(|(id, placed)| {
            let remote = &responder.memory[placed.range.clone()];
            let is_right = match placed.request {
                Request::Write(_) if id < self.valid() => placed.is_partly_in(remote),
                Request::Read(_) => {
                    let local = &requester.memory[placed.range.clone()];
                    placed.is_in(remote) && placed.is_partly_in(local)
                }
                _ => remote.iter().all(|byte| *byte == 0),
            };
            rule(is_right, "no byte is stored that was not asked for, or in the wrong place")
        })
    }
}
