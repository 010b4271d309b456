//! A client's and a server's engines, with calls and callbacks, on a reliable connection whose
//! deliveries and completions come in any order that a device could give them.

use crate::explore::{Run, System, Verdict, rule};
use nfsrdma_core::rpc::header::MIN_LEN;
use nfsrdma_core::rpc::message::{CallHeader, Direction, Procedure, ReplyHeader, identify};
use nfsrdma_core::rpc::*;
use nfsrdma_core::{Access, Key, Remote};
use std::collections::{BTreeSet, VecDeque};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Call(usize),
    Reply(usize, u32),
    Poll(usize),
    /// This side's oldest SEND reaches the peer.
    Deliver(usize),
    /// This side's oldest delivered SEND completes.
    Acknowledge(usize),
}

/// A queue pair's queues.
#[derive(Clone, Default)]
struct Queues {
    arena: Vec<u8>,
    receives: VecDeque<(u32, Span)>,
    sends: VecDeque<(u32, Vec<u8>)>,
    delivered: VecDeque<u32>,
    /// Messages that have arrived, and whose buffers are not yet back.
    held: Vec<(Span, Vec<u8>)>,
    /// Set when a reply is sent while its call's buffer is not yet back.
    granted_early: bool,
}

/// Old bytes in the arena mean nothing.
impl std::hash::Hash for Queues {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        (&self.receives, &self.sends, &self.delivered, &self.held, self.granted_early).hash(hasher);
    }
}

impl Channel for Queues {
    fn arena(&mut self) -> &mut [u8] {
        &mut self.arena
    }

    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError> {
        match work {
            Work::Receive(span) => {
                self.held.retain(|(buffer, _)| *buffer != span);
                self.receives.push_back((id, span));
            }
            Work::Send(span, _) => {
                let message = self.arena[span.offset as usize..][..span.len as usize].to_vec();
                // A card may send it, and the peer use the credit, before the engine goes on.
                if let Some((xid, Direction::Reply)) = identify(&message[MIN_LEN..]) {
                    self.granted_early |= self.held.iter().any(|(_, held)| {
                        identify(&held[MIN_LEN..]) == Some((xid, Direction::Call))
                    });
                }
                self.sends.push_back((id, message));
            }
            Work::Write(..) | Work::Read(..) => return Err(ChannelError),
        }
        Ok(())
    }

    fn expose(&mut self, _: Span, _: Access) -> Result<Remote, ChannelError> {
        Err(ChannelError)
    }

    fn conceal(&mut self, _: Key) {}
}

#[derive(Clone, Hash)]
struct Party {
    engine: Engine<Vec<Slot>>,
    queues: Queues,
    /// Both directions use the same XIDs, counting down to 1.
    unsent: u32,
    outstanding: BTreeSet<u32>,
    unanswered: BTreeSet<u32>,
}

#[derive(Clone, Hash)]
struct Connection([Party; 2]);

impl Connection {
    fn new(credits: u16, back_credits: u16, [calls, callbacks]: [u32; 2]) -> Self {
        Self([(Role::Client, calls), (Role::Server, callbacks)].map(|(role, unsent)| {
            let mut config = Config::new(role, &Nfs);
            (config.credits, config.back_credits, config.inline_size, config.chunk_memory) =
                (credits, back_credits, 1024, 0);
            let mut queues = Queues { arena: vec![0; config.arena_len()], ..Queues::default() };
            let mut engine = Engine::new(&config, vec![Slot::default(); config.slots()]).unwrap();
            engine.start(&mut queues).unwrap();
            Party {
                engine,
                queues,
                unsent,
                outstanding: BTreeSet::new(),
                unanswered: BTreeSet::new(),
            }
        }))
    }

    /// Returns whether the action had any effect that the workload can see.
    fn attempt(&mut self, action: Action) -> Result<bool, &'static str> {
        let (Action::Call(at)
        | Action::Reply(at, _)
        | Action::Poll(at)
        | Action::Deliver(at)
        | Action::Acknowledge(at)) = action;
        let [party, peer] = self.0.get_disjoint_mut([at, 1 - at]).unwrap();
        let Party { engine, queues, unsent, outstanding, unanswered } = party;
        let went = |result| {
            rule(
                matches!(result, Ok(()) | Err(SendError::Busy)),
                "a message is sent or has to wait",
            )
            .map(|()| result.is_ok())
        };
        match action {
            Action::Call(_) => {
                let null = Procedure { program: Nfs::PROGRAM, version: 4, number: 0 };
                let sent = went(engine.call(queues, &CallHeader::encode(*unsent, null)))?
                    && outstanding.insert(*unsent);
                *unsent -= u32::from(sent);
                return Ok(sent);
            }
            Action::Reply(_, xid) => {
                return Ok(went(
                    engine.reply(queues, ReplyHeader::encode(xid, Ok(()), &mut [0; 32])),
                )? && unanswered.remove(&xid));
            }
            Action::Poll(_) => match engine.poll(queues) {
                None => return Ok(false),
                Some(Event::Call(call)) => rule(
                    identify(call).is_some_and(|(xid, _)| unanswered.insert(xid)),
                    "a call comes once",
                )?,
                Some(Event::Reply(reply)) => rule(
                    identify(reply).is_some_and(|(xid, _)| outstanding.remove(&xid)),
                    "a reply comes once",
                )?,
                Some(_) => return Err("no call fails"),
            },
            Action::Deliver(_) => {
                let (id, message) =
                    queues.sends.pop_front().expect("the action is one of this state's");
                let (receive, span) =
                    peer.queues.receives.pop_front().ok_or("every message finds a receive")?;
                peer.queues.arena[span.offset as usize..][..message.len()]
                    .copy_from_slice(&message);
                let len = message.len() as u32;
                peer.queues.held.push((span, message));
                peer.engine.on_completion(&mut peer.queues, receive, Some(len));
                queues.delivered.push_back(id);
            }
            Action::Acknowledge(_) => {
                let id = queues.delivered.pop_front().expect("the action is one of this state's");
                engine.on_completion(queues, id, Some(0));
            }
        }
        Ok(true)
    }
}

impl System for Connection {
    type Action = Action;
    const PROPERTIES: &str = "No call, reply or callback finds its peer without a receive; a receive is posted before its \
        credit is granted;\neach arrives once; unfinished work can always go on:";

    fn actions(&self) -> Vec<Action> {
        let of_party = |(at, party): (usize, &Party)| {
            let possible = [
                (true, Action::Poll(at)),
                (party.unsent > 0, Action::Call(at)),
                (!party.queues.sends.is_empty(), Action::Deliver(at)),
                (!party.queues.delivered.is_empty(), Action::Acknowledge(at)),
            ];
            let replies = party.unanswered.iter().map(|xid| Action::Reply(at, *xid));
            Vec::from_iter(
                possible
                    .into_iter()
                    .filter_map(|(can, action)| can.then_some(action))
                    .chain(replies),
            )
        };
        self.0.iter().enumerate().flat_map(of_party).collect()
    }

    fn act(&mut self, action: Action) -> Verdict {
        let moved = self.attempt(action)?;
        rule(
            !self.0.iter().any(|party| party.queues.granted_early),
            "a receive is posted before its credit is granted",
        )?;
        // A stuck state has a poll that does nothing, so it is enough to look after such actions.
        let can_go_on =
            || self.actions().into_iter().any(|action| self.clone().attempt(action) != Ok(false));
        rule(moved || self.succeeded() || can_go_on(), "unfinished work can go on")
    }

    fn succeeded(&self) -> bool {
        self.0.iter().all(|party| party.unsent == 0 && party.outstanding.is_empty())
    }
}

pub fn check(run: &mut Run) {
    for (credits, back_credits, work) in [(1, 1, [3, 2]), (2, 1, [4, 1]), (2, 2, [2, 3])] {
        let name = format!(
            "rpc with {credits} credits and {back_credits} back, {} calls and {} callbacks",
            work[0], work[1]
        );
        run.check(&name, Connection::new(credits, back_credits, work));
    }
}
