//! A requester and a responder, with a few requests that straddle the PSN wrap.

use crate::explore::{Run, System, Verdict, rule};
use crate::link::{Link, Weather, route};
use nfsrdma_core::qp::{Attributes, Capacity, Failure, State};
use nfsrdma_core::*;

/// The responder's region is a counter, then room for a WRITE and a receive. A guard follows.
const REGION: usize = 320;
const RECEIVE: usize = 312;
const MEMORY: usize = REGION + 8;
const TWO_PACKETS: u32 = 260;
const RETRIES: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Request {
    Add,
    Send,
    Write,
    Read,
    /// A WRITE whose second packet would leave the region.
    Overrun,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Link(Weather),
    PostReceive,
}

#[derive(Clone, Hash)]
struct Pair {
    link: Link,
    requests: &'static [Request],
    target: Key,
    /// Requests completed, and those of them that succeeded.
    completed: usize,
    succeeded: usize,
    receives_posted: usize,
    receives_completed: usize,
    delivered: usize,
}

impl Pair {
    fn new(requests: &'static [Request], depth: u8, window: u32) -> Self {
        let mut capacity = Capacity::new(requests.len(), 1);
        (capacity.replay, capacity.inline) = (depth, 1);
        let mut link = Link::new(&capacity, MEMORY, window);
        let numbers = link.0.each_ref().map(|node| node.qp.number());
        let [local, target] = [0, 1].map(|at| {
            let (mut rtr, mut rts, node) =
                (Attributes::to(State::Rtr), Attributes::to(State::Rts), &mut link.0[at]);
            (rtr.route, rtr.peer, rtr.path_mtu) =
                (Some(route(at)), Some(numbers[1 - at]), Some(Mtu::M256));
            (rtr.receive_psn, rts.send_psn) =
                (Some(Psn::new(0xFF_FFFE)), Some(Psn::new(0xFF_FFFE)));
            (rtr.max_dest_rd_atomic, rts.max_rd_atomic) = (Some(depth), Some(depth));
            (rtr.min_rnr_timer, rts.timeout) = (RnrTimer::new(1), Timeout::new(14));
            (rts.retry_count, rts.rnr_retry) = (Some(RETRIES), Some(RETRIES));
            [rtr, rts].iter().for_each(|step| node.device.modify_qp(node.qp, step).unwrap());
            node.device.register(node.pd, Region::new(0, REGION as u64, Access::all())).unwrap()
        });

        // What is written or read is 0xAB throughout, and each fetch-add has a word for its result.
        let ([requester, responder], remote) =
            (&mut link.0, |address| Remote { address, key: target });
        let (source, sink) =
            if requests.contains(&Request::Read) { (responder, 8) } else { (&mut *requester, 40) };
        source.memory[sink..][..TWO_PACKETS as usize].fill(0xAB);
        for (id, request) in (0..).zip(requests) {
            let (data, result) = (
                [Sge { address: 40, length: TWO_PACKETS, key: local }],
                [Sge { address: id * 8, length: 8, key: local }],
            );
            let number: [&[u8]; 1] = [&[id as u8]];
            let request = match request {
                Request::Add => {
                    SendRequest::new(id, Operation::FetchAdd { target: remote(0), add: 1 }, &result)
                }
                Request::Send => SendRequest::inline(id, Operation::Send, &number),
                Request::Write => SendRequest::new(id, Operation::Write(remote(8)), &data),
                Request::Read => SendRequest::new(id, Operation::Read(remote(8)), &data),
                Request::Overrun => SendRequest::new(id, Operation::Write(remote(62)), &data),
            };
            requester.device.post_send(requester.qp, &request).unwrap();
        }
        link.transmit();
        Self {
            link,
            requests,
            target,
            completed: 0,
            succeeded: 0,
            receives_posted: 0,
            receives_completed: 0,
            delivered: 0,
        }
    }

    /// How many of the first `end` requests are of this kind.
    fn count(&self, kind: Request, end: usize) -> usize {
        self.requests[..end].iter().filter(|request| **request == kind).count()
    }

    fn word(&self, node: usize, at: usize) -> usize {
        u64::from_ne_bytes(*self.link.0[node].memory[at..].first_chunk().unwrap()) as usize
    }

    fn holds_data(&self, node: usize, at: usize) -> bool {
        self.link.0[node].memory[at..][..TWO_PACKETS as usize].iter().all(|byte| *byte == 0xAB)
    }

    fn on_send(&mut self, done: Completion) -> Verdict {
        let (id, requester) = (self.completed, &self.link.0[0]);
        rule(
            done.id as usize == id && done.qp == requester.qp && id < self.requests.len(),
            "a request completes once, in order",
        )?;
        let (request, failed_before) = (self.requests[id], self.succeeded < id);
        let (kind, took_effect) = match request {
            Request::Add => (
                WorkKind::FetchAdd,
                self.word(0, id * 8) == self.count(request, id)
                    && self.word(1, 0) > self.count(request, id),
            ),
            Request::Send => (WorkKind::Send, self.delivered > self.count(request, id)),
            Request::Write => (WorkKind::Write, self.holds_data(1, 8)),
            Request::Read => (WorkKind::Read, self.holds_data(0, 40)),
            Request::Overrun => (WorkKind::Write, false),
        };
        rule(done.kind == kind, "a completion has its request's opcode")?;
        let is_true = match (done.status, requester.device.failure(requester.qp).unwrap()) {
            (status, _) if failed_before => status == Status::Flushed,
            (Status::Success, _) => took_effect,
            (Status::RetryExceeded, _) => true,
            (Status::RnrRetryExceeded, Some(Failure::NoReceive { naks, .. })) => {
                request == Request::Send && naks == RETRIES + 1
            }
            (status, _) => status == Status::RemoteAccess && request == Request::Overrun,
        };
        (self.completed, self.succeeded) =
            (id + 1, self.succeeded + usize::from(done.status == Status::Success));
        rule(is_true, "a completion's status is true")
    }

    fn on_receive(&mut self, done: Completion) -> Verdict {
        self.receives_completed += 1;
        if done.status == Status::Flushed {
            return Ok(());
        }
        let mut sends = (0..).zip(self.requests).filter(|(_, request)| **request == Request::Send);
        let expected = sends.nth(self.delivered).map(|(id, _)| id);
        self.delivered += 1;
        rule(expected == Some(self.link.0[1].memory[RECEIVE]), "a SEND is delivered once, in order")
    }
}

impl System for Pair {
    type Action = Action;
    const PROPERTIES: &str = "Atomics and SENDs happen once; each request completes once, in order, with its own opcode and \
        a true status;\nno write leaves its region; unfinished work has a timer. PSNs start at 0xFFFFFE; 1 retry of each kind:";

    fn actions(&self) -> Vec<Action> {
        // One receive more than there are SENDs, so that a repeated one would find room.
        let sends = self.count(Request::Send, self.requests.len());
        let may_post = sends > 0
            && self.receives_posted == self.receives_completed
            && self.receives_posted <= sends;
        self.link
            .weather()
            .map(Action::Link)
            .chain(may_post.then_some(Action::PostReceive))
            .collect()
    }

    fn act(&mut self, action: Action) -> Verdict {
        match action {
            Action::Link(weather) => self.link.apply(weather),
            Action::PostReceive => {
                let (responder, piece) = (
                    &mut self.link.0[1],
                    Sge { address: RECEIVE as u64, length: 1, key: self.target },
                );
                responder.device.post_receive(responder.qp, 0, &[piece]).unwrap();
                self.receives_posted += 1;
            }
        }
        self.link.transmit();
        for (at, check) in [(1, Self::on_receive as fn(&mut Self, _) -> _), (0, Self::on_send)] {
            let cq = self.link.0[at].cq;
            while let Some(done) = self.link.0[at].device.poll_cq(cq).unwrap() {
                check(self, done)?;
            }
        }

        let ([requester, responder], all) = (&self.link.0, self.requests.len());
        let good =
            self.requests.iter().position(|request| *request == Request::Overrun).unwrap_or(all);
        rule(self.word(1, 0) <= self.count(Request::Add, good), "an atomic runs once")?;
        let written = if self.count(Request::Write, good) + self.count(Request::Read, all) > 0 {
            TWO_PACKETS as usize
        } else {
            0
        };
        let mut untouched =
            responder.memory[8 + written..RECEIVE].iter().chain(&responder.memory[RECEIVE + 1..]);
        rule(untouched.all(|byte| *byte == 0), "nothing is written that was not allowed")?;
        rule(
            self.completed == all || requester.device.deadline().is_some(),
            "unfinished work has a timer",
        )
    }

    fn succeeded(&self) -> bool {
        self.succeeded
            == self.requests.iter().take_while(|request| **request != Request::Overrun).count()
            && self.completed == self.requests.len()
    }
}

pub fn check(run: &mut Run) {
    use Request::*;
    let cases: [(&[Request], u8, u32); 8] = [
        (&[Add, Add, Add], 1, 4),
        (&[Add, Add, Add, Add], 2, 4),
        (&[Add, Add, Add, Add], 4, 4),
        (&[Send, Send, Send], 1, 2),
        (&[Add, Send, Write], 1, 4),
        (&[Read, Send, Add], 2, 4),
        (&[Write, Add, Write], 1, 2),
        (&[Add, Overrun, Add], 2, 4),
    ];
    for (requests, depth, window) in cases {
        run.check(
            &format!("rc {requests:?}, max_rd_atomic {depth}, window {window}"),
            Pair::new(requests, depth, window),
        );
    }
}
