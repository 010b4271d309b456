//! One end of an RPC connection: random calls and replies, and the checks of what arrives.

use super::program::{self, CALLBACKS};
use crate::world::World;
use nfsrdma_core::Connection;
use nfsrdma_core::rpc::message::{Direction, identify};
use nfsrdma_core::rpc::{CallFailure, Channel, Event, SendError, Span};
use nfsrdma_sim::RpcEnd;
use std::collections::BTreeSet;
use std::ops::Range;

pub struct Party {
    pub rpc: RpcEnd,
    pub connection: Option<Connection>,
    /// Whether it may send.
    pub open: bool,
    /// Whether its connection has closed, or it has released the CM ID.
    pub closed: bool,
    /// The XIDs that it has yet to call.
    unsent: Range<u32>,
    outstanding: BTreeSet<u32>,
    seen: BTreeSet<u32>,
    unanswered: Vec<u32>,
    kept: Option<(Span, Vec<u8>)>,
}

impl Party {
    pub fn new(rpc: RpcEnd, unsent: Range<u32>) -> Self {
        let (outstanding, seen) = Default::default();
        Self {
            rpc,
            connection: None,
            open: false,
            closed: false,
            unsent,
            outstanding,
            seen,
            unanswered: Vec::new(),
            kept: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.unsent.is_empty() && self.outstanding.is_empty() && self.unanswered.is_empty()
    }

    fn was_sent(&self, result: Result<(), SendError>) -> bool {
        let lost = result == Err(SendError::ConnectionLost) && self.rpc.engine.is_lost();
        assert!(lost || matches!(result, Ok(()) | Err(SendError::Busy)), "{result:?}");
        result.is_ok()
    }

    /// Sends a message whole, in parts or in place.
    fn send(&mut self, world: &mut World, message: &[u8]) -> Result<(), SendError> {
        let is_call = identify(message).is_some_and(|(_, direction)| direction == Direction::Call);
        let (front, back) = message.split_at(world.random.usize(..message.len()));
        let way = world.random.u8(..4);
        let (engine, channel) = &mut self.rpc.split_checked(&mut world.net);
        match (way, is_call) {
            (0, true) => engine.call_vectored(channel, &[front, back]),
            (0, false) => engine.reply_vectored(channel, &[front, back]),
            (1, _) => {
                let span = engine.allocate(channel, message.len())?;
                let (_, bytes) = channel.borrow_spans(Span::default(), span).expect("it is lent");
                bytes.copy_from_slice(message);
                let sent = match is_call {
                    true => engine.call_in_place(channel, span),
                    false => engine.reply_in_place(channel, span),
                };
                sent.inspect_err(|_| engine.release(channel, span).expect("it is still lent"))
            }
            (_, true) => engine.call(channel, message),
            (_, false) => engine.reply(channel, message),
        }
    }

    /// Releases the message that it has kept, which must be unchanged. Returns whether it had one.
    fn release(&mut self, world: &mut World) -> bool {
        let Some((span, message)) = self.kept.take() else { return false };
        let (engine, channel) = &mut self.rpc.split_checked(&mut world.net);
        let (bytes, _) = channel.borrow_spans(span, Span::default()).expect("it is kept");
        assert!(bytes == message, "a kept message has changed");
        engine.release(channel, span).expect("it is kept");
        true
    }

    /// Makes the next call. Returns whether it was sent.
    pub fn call(&mut self, world: &mut World) -> bool {
        let Some(xid) = self.unsent.clone().next().filter(|_| self.open) else { return false };
        let result = self.send(world, &program::call(xid));
        self.was_sent(result) && self.outstanding.insert(xid) && self.unsent.next().is_some()
    }

    /// Answers any one of its calls. Returns whether the reply was sent.
    pub fn reply(&mut self, world: &mut World) -> bool {
        let Some(nth) = world.random.choice(0..self.unanswered.len()) else { return false };
        let result = self.send(world, &program::reply(self.unanswered[nth]));
        let sent = self.was_sent(result);
        if sent {
            self.unanswered.swap_remove(nth);
        }
        sent
    }

    /// Checks the next event, or else releases a kept message. Returns whether it did either.
    pub fn poll(&mut self, world: &mut World) -> bool {
        self.rpc.complete(&mut world.net);
        let check = |event: Event<'_>| match event {
            Event::Call(call) => {
                let xid = identify(call).expect("an RPC message").0;
                assert!(call == program::call(xid), "call {xid} is damaged");
                assert!(self.seen.insert(xid), "call {xid} was delivered twice");
                self.unanswered.push(xid);
                None
            }
            Event::Reply(reply) => {
                let xid = identify(reply).expect("an RPC message").0;
                assert!(reply == program::reply(xid), "reply {xid} is damaged");
                Some((xid, "replied"))
            }
            Event::Failed(xid, CallFailure::ConnectionLost) => Some((xid, "lost")),
            other => panic!("{other:?}"),
        };
        let Some(ended) = self.rpc.poll(&mut world.net, check) else { return self.release(world) };
        if self.kept.is_none()
            && world.random.bool()
            && let Some(span) = self.rpc.engine.keep()
        {
            let (_, mut channel) = self.rpc.split_checked(&mut world.net);
            let (bytes, _) = channel.borrow_spans(span, Span::default()).expect("it is kept");
            self.kept = Some((span, bytes.to_vec()));
        }
        if let Some((xid, how)) = ended {
            assert!(self.outstanding.remove(&xid), "call {xid} ended twice");
            world.totals.add(
                &format!("{}: {how}", if xid >= CALLBACKS { "callbacks" } else { "calls" }),
                1,
            );
        }
        true
    }

    /// Closes the engine, after which every call must have ended.
    pub fn finish(&mut self, world: &mut World) {
        self.rpc.engine.close();
        while self.poll(world) {}
        assert!(self.outstanding.is_empty(), "calls {:?} never ended", self.outstanding);
    }
}
