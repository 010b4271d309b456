//! Sends a shared client's calls in order, matches their replies, and runs their timeouts.

use super::pending::{Outgoing, Status};
use crate::progress::Driven;
use crate::*;
use nfsrdma_core::rpc::message::identify;
use nfsrdma_progress::{Device, DeviceFailed};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Calls are numbered in the order in which they are made. The low 32 bits are the XID.
type Number = u64;

struct Entry {
    number: Number,
    deadline: Option<Instant>,
    status: Arc<Status>,
}

pub(super) struct Dispatcher {
    endpoint: Endpoint,
    id: ConnectionId,
    next: Number,
    /// The calls that are queued or sent, by XID.
    calls: FxHashMap<u32, Entry>,
    queued: BTreeSet<Number>,
    deadlines: BTreeSet<(Instant, u32)>,
    /// Whether the first queued call has been refused as busy, and nothing has completed since.
    is_blocked: bool,
    ended: Option<Arc<Error>>,
}

impl Dispatcher {
    pub fn new(endpoint: Endpoint, id: ConnectionId) -> Self {
        Self {
            endpoint,
            id,
            next: RandomState::new().hash_one(id) >> 32,
            calls: FxHashMap::default(),
            queued: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            is_blocked: false,
            ended: None,
        }
    }

    /// The flush that follows sends it.
    pub fn submit(&mut self, status: Arc<Status>) {
        if let Some(cause) = &self.ended {
            return status.finish(Err(Error::Ended(cause.clone())));
        }
        // A call with no timeout may still be out when the XIDs wrap.
        while self.calls.contains_key(&(self.next as u32)) {
            self.next += 1;
        }
        let (number, deadline) = (self.next, Instant::now().checked_add(status.timeout));
        self.next += 1;
        self.queued.insert(number);
        self.deadlines.extend(deadline.map(|deadline| (deadline, number as u32)));
        self.calls.insert(number as u32, Entry { number, deadline, status });
    }

    fn finish(&mut self, xid: u32, outcome: Result<Reply, Error>) {
        let Some(Entry { number, deadline, status }) = self.calls.remove(&xid) else { return };
        // The next call may need less than this one did.
        self.is_blocked &= !self.queued.remove(&number);
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline, xid));
        }
        status.finish(outcome);
    }

    fn end(&mut self, cause: Error) {
        let cause = self.ended.get_or_insert(cause.into());
        for (_, entry) in self.calls.drain() {
            entry.status.finish(Err(Error::Ended(cause.clone())));
        }
        self.queued.clear();
        self.deadlines.clear();
    }

    fn take_replies(&mut self) {
        self.is_blocked = false;
        while let Some(message) = self.endpoint.take(self.id) {
            match message {
                OwnedMessage::Reply(reply) => {
                    let Some((xid, _)) = identify(reply.message()) else { continue };
                    let outcome = match ReplyHeader::parse(reply.message()) {
                        Some(header) => header.outcome.map(|()| reply).map_err(Error::from),
                        None => Err(CallFailure::BadReply.into()),
                    };
                    self.finish(xid, outcome);
                }
                // The end of the connection follows, with its cause.
                OwnedMessage::Failed(_, CallFailure::ConnectionLost) | OwnedMessage::Call(_) => {}
                OwnedMessage::Failed(xid, failure) => self.finish(xid, Err(failure.into())),
            }
        }
    }

    fn send_queued(&mut self) {
        while let Some(&number) = self.queued.first().filter(|_| !self.is_blocked) {
            let xid = number as u32;
            let send = |call: &mut Outgoing| send(&mut self.endpoint, self.id, xid, call);
            match self.calls[&xid].status.try_send(send) {
                Some(Ok(())) => _ = self.queued.pop_first(),
                Some(Err(SendError::Busy | SendError::ConnectionLost)) => self.is_blocked = true,
                Some(Err(error)) => self.finish(xid, Err(error.into())),
                None => self.finish(xid, Err(Error::Cancelled)),
            }
        }
    }

    fn expire(&mut self) {
        let now = Instant::now();
        while let Some(&(_, xid)) = self.deadlines.first().filter(|(when, _)| *when <= now) {
            let Entry { number, status, .. } = &self.calls[&xid];
            let error = match self.queued.contains(number) {
                true => Error::NotSent(status.timeout, self.endpoint.engine_waiting_for(self.id)),
                false => self.endpoint.no_reply(self.id, status.timeout),
            };
            self.finish(xid, Err(error));
        }
    }

    fn take_events(&mut self) {
        while let Some(event) = self.endpoint.next_event() {
            self.take_replies();
            if let EndpointEvent::Ended(_, cause) = event {
                self.end(cause);
            }
            self.send_queued();
        }
    }
}

fn send(
    endpoint: &mut Endpoint,
    id: ConnectionId,
    xid: u32,
    Outgoing { parts, own }: &mut Outgoing,
) -> Result<(), SendError> {
    let xid = xid.to_be_bytes();
    let mut all: Vec<&[u8]> = parts.iter().map(AsRef::as_ref).collect();
    all[0] = &all[0][xid.len()..];
    all.insert(0, &xid);
    match own {
        OwnBuffers { argument: None, result: None } => endpoint.call_vectored(id, &all),
        own => endpoint.call_direct(id, &all.concat(), own),
    }
}

impl Device for Dispatcher {
    fn receive(&mut self) -> Result<bool, DeviceFailed> {
        self.endpoint.drive().map(|()| false).map_err(|error| {
            self.end(error);
            DeviceFailed
        })
    }

    fn flush(&mut self) {
        self.send_queued();
        self.take_events();
        // A reply that has come is given even if its time is up.
        self.expire();
        self.send_queued();
        self.take_events();
    }

    fn timeout(&self) -> Option<Duration> {
        let deadline = self.deadlines.first();
        let left = deadline.map(|(when, _)| when.saturating_duration_since(Instant::now()));
        self.endpoint.timeout().into_iter().chain(left).min()
    }

    fn relies_on_thread(&self) -> bool {
        true
    }

    fn on_panic(&mut self) {
        self.end(CallFailure::ConnectionLost.into());
    }
}

impl Driven for Dispatcher {
    fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}
