//! A server's connections, and the turns in which their calls are taken.

use super::Request;
use crate::progress::Driven;
use crate::*;
use nfsrdma_core::rpc::message::identify;
use nfsrdma_progress::{Device, DeviceFailed};
use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

pub(crate) struct Calls {
    endpoint: Endpoint,
    /// The connections that may have a call, in round-robin order.
    ready: VecDeque<ConnectionId>,
    /// Who waits for the next call.
    waker: Option<Waker>,
    /// Whether the one who waits also drives the endpoint, which saves waking a second thread.
    waiter_drives: bool,
    /// Whether the progress thread has met an error, and ended.
    has_failed: bool,
}

impl Calls {
    pub fn new(endpoint: Endpoint, waiter_drives: bool) -> Self {
        let endpoint = endpoint.accepting_all();
        Self { endpoint, ready: VecDeque::new(), waker: None, waiter_drives, has_failed: false }
    }

    /// Takes the next call, or else arranges for `waker` to be woken when there may be one.
    pub fn next(&mut self, waker: &Waker) -> Result<Option<(ConnectionId, Request)>, Error> {
        self.waker = None;
        if self.waiter_drives || self.has_failed {
            self.endpoint.drive()?;
        }
        self.take_events();
        let call = self.take_call();
        self.waker = call.is_none().then(|| waker.clone());
        Ok(call)
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    fn take_events(&mut self) {
        while let Some(event) = self.endpoint.next_event() {
            match event {
                EndpointEvent::Ended(id, error) => {
                    tracing::debug!("{error}");
                    self.endpoint.close(id);
                    self.ready.retain(|ready| *ready != id);
                }
                EndpointEvent::Ready(id) if !self.ready.contains(&id) => self.ready.push_back(id),
                _ => {}
            }
        }
    }

    /// Takes the next ready connection's call. A call with a malformed header gets GARBAGE_ARGS.
    fn take_call(&mut self) -> Option<(ConnectionId, Request)> {
        while let Some(id) = self.ready.pop_front() {
            let Some((message, peer)) = self.endpoint.take(id).zip(self.endpoint.peer(id)) else {
                continue;
            };
            self.ready.push_back(id);
            let OwnedMessage::Call(message) = message else { continue };
            if let Some(header) = CallHeader::parse(&message) {
                return Some((id, Request { peer, header, message }));
            }
            if let Some((xid, _)) = identify(&message) {
                let buffer = &mut [0; 32];
                let reply = ReplyHeader::encode(xid, Err(Refusal::GarbageArguments), buffer);
                self.endpoint.reply_or_queue(id, &[reply]).ok();
            }
        }
        None
    }
}

impl Device for Calls {
    fn receive(&mut self) -> Result<bool, DeviceFailed> {
        self.has_failed |= self.endpoint.drive().is_err();
        if self.has_failed { Err(DeviceFailed) } else { Ok(false) }
    }

    fn flush(&mut self) {
        self.endpoint.flush();
        self.take_events();
        if !self.ready.is_empty() || self.has_failed {
            self.wake();
        }
    }

    fn timeout(&self) -> Option<Duration> {
        self.endpoint.timeout()
    }

    fn relies_on_thread(&self) -> bool {
        !self.waiter_drives
    }

    fn on_panic(&mut self) {
        self.wake();
    }
}

impl Driven for Calls {
    fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}
