//! One stream of events, taken from the connections in round-robin order.

use super::{Connection, Host, Step};
use crate::abi::nfsrdma_host_event;
use crate::abi::nfsrdma_host_event_kind::*;
use crate::event::{Event, EventStorage, Unusable};
use crate::failure::{Failure, Result};
use nfsrdma_rpc::*;

impl Host {
    /// Takes the packets that have arrived, and runs the timers.
    pub fn drive(&mut self) -> Result {
        self.endpoint.drive()?;
        self.process_events();
        Ok(())
    }

    /// Drives the endpoint, and takes the next event. A device's error is returned only once the
    /// connections' last events have been taken.
    pub fn next_event(&mut self) -> Result<Option<nfsrdma_host_event>> {
        // The message may be in chunk memory, which the next one can then use.
        self.latest = EventStorage::default();
        let driven = self.drive();
        self.take_event().map_or(driven.map(|()| None), |event| Ok(Some(event)))
    }

    /// The latest event's message, which has to be at `address`.
    pub fn latest_message(&self, address: usize) -> Result<Bytes> {
        let message = self.latest.message().filter(|message| message.as_ptr().addr() == address);
        message.cloned().ok_or_else(|| Failure::invalid("message", "it is not the latest event's"))
    }

    /// Sends what has been posted, and notes which connections may now have an event for C.
    pub fn process_events(&mut self) {
        while let Some(event) = self.endpoint.next_event() {
            match event {
                EndpointEvent::Request(id) => self.on_step(id, Step::Requested),
                EndpointEvent::Connected(id) | EndpointEvent::Ready(id) => {
                    self.on_step(id, Step::Connected);
                }
                EndpointEvent::Ended(id, error) => self.on_ended(id, error),
                _ => {}
            }
        }
    }

    fn on_step(&mut self, id: ConnectionId, step: Step) {
        // This is how a server first hears of a client.
        if !self.connections.contains_key(&id) {
            self.add(id, None);
        }
        if let Some(connection) = self.mark_ready(id) {
            connection.step = step;
        }
    }

    fn on_ended(&mut self, id: ConnectionId, error: Error) {
        let is_known = self.connections.get(&id).is_some_and(|known| known.told != Step::New);
        if self.is_server() && !is_known {
            // The caller never heard of this client, so it gets no ENDED either.
            self.remove(id);
        } else if let Some(connection) = self.mark_ready(id) {
            connection.ended = Some(error);
        }
    }

    fn mark_ready(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(&id)?;
        if !connection.is_ready {
            connection.is_ready = true;
            self.ready.push_back(id);
        }
        Some(connection)
    }

    pub fn may_have_event(&self) -> bool {
        !self.ready.is_empty() || !self.inherited.is_empty()
    }

    fn take_event(&mut self) -> Option<nfsrdma_host_event> {
        if let Some((number, peer, event)) = self.inherited.pop_front() {
            return Some(self.latest.publish(number, peer, event));
        }
        while let Some(id) = self.ready.pop_front() {
            let event = self.event_of(id);
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.is_ready = event.is_some();
            let Some(event) = event else { continue };
            let event = self.latest.publish(connection.number, connection.peer, event);
            if event.kind == NFSRDMA_HOST_EVENT_ENDED {
                self.remove(id);
            } else {
                self.ready.push_back(id);
            }
            return Some(event);
        }
        None
    }

    /// A connection's next event: REQUEST and CONNECTED first, then its messages, then ENDED or
    /// WRITABLE.
    fn event_of(&mut self, id: ConnectionId) -> Option<Event> {
        let connection = self.connections.get_mut(&id)?;
        if connection.told < connection.step {
            connection.told = connection.step;
            let kind = match connection.step {
                Step::Requested => NFSRDMA_HOST_EVENT_REQUEST,
                _ => NFSRDMA_HOST_EVENT_CONNECTED,
            };
            return Some(Event::new(kind, None));
        }
        while let Some(message) = self.endpoint.take(id) {
            match Event::of(message) {
                Ok(event) if event.kind == NFSRDMA_HOST_EVENT_CALL => {
                    connection.unanswered.push(event.xid);
                    return Some(event);
                }
                // A call that is not outstanding has been cancelled.
                Ok(event) if remove(&mut connection.outstanding, event.xid) => return Some(event),
                Err(Unusable::BadCall(xid)) => {
                    let buffer = &mut [0; 32];
                    let reply = ReplyHeader::encode(xid, Err(Refusal::GarbageArguments), buffer);
                    self.endpoint.reply_or_queue(id, &[reply]).ok();
                }
                _ => {}
            }
        }
        if let Some(error) = connection.ended.take() {
            return Some(Event::new(NFSRDMA_HOST_EVENT_ENDED, Some(error.into())));
        }
        std::mem::take(&mut connection.blocked)
            .then(|| Event::new(NFSRDMA_HOST_EVENT_WRITABLE, None))
    }
}

/// Returns whether `xid` was there.
pub(super) fn remove(xids: &mut Vec<u32>, xid: u32) -> bool {
    xids.iter().position(|other| *other == xid).map(|nth| xids.swap_remove(nth)).is_some()
}
