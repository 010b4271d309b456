//! Taking the kernel's events and completions.

use super::handover::INBOX_TOKEN;
use super::{CM_TOKEN, Event, Host, Token};
use crate::Error;
use crate::cm::CmEvent;
use crate::connection::{Connection, Stage};
use crate::error::system;
use nfsrdma_abi::*;
use nfsrdma_core::WorkKind;
use nfsrdma_core::cm::{End, RejectReason};
use rustix::event::{Timespec, epoll};
use std::mem::{MaybeUninit, take};
use std::time::{Duration, Instant};

/// The most descriptors that one drive reads.
const SOURCES: usize = 16;
/// The most events that it takes from each, so that one busy source cannot starve the others.
const EVENTS_PER_SOURCE: usize = 256;

impl Host {
    /// Takes what has happened, without waiting.
    pub fn drive(&mut self) -> Result<(), Error> {
        let mut ready = [MaybeUninit::<epoll::Event>::uninit(); SOURCES];
        let (ready, _) = epoll::wait(&self.epoll, &mut ready, Some(&Timespec::default()))
            .map_err(system("poll"))?;
        self.unread = ready.len() == SOURCES;
        for source in ready {
            match Token(source.data.u64() as usize) {
                CM_TOKEN => self.take_cm_events()?,
                INBOX_TOKEN => self.take_inbox(),
                adapter => self.take_completion_events(adapter),
            }
        }
        let now = Instant::now();
        if self.next_deadline.is_some_and(|deadline| deadline <= now) {
            self.expire(now);
        }
        if self.next_check.is_some_and(|check| check <= now) {
            self.check(now);
        }
        if self.next_listen_attempt().is_some_and(|attempt| attempt <= now) {
            self.listen_again(now);
        }
        Ok(())
    }

    /// Takes the next event.
    pub fn next_event(&mut self) -> Option<Event> {
        for (token, error) in take(&mut self.refusals) {
            self.fail(token, error);
        }
        self.events.pop_front()
    }

    /// How long the owner may sleep, unless the descriptor becomes readable. `None` is for ever.
    /// It is zero while events are unread, so edge-triggered polling works.
    pub fn timeout(&self) -> Option<Duration> {
        if self.unread || !self.events.is_empty() || !self.refusals.is_empty() {
            return Some(Duration::ZERO);
        }
        let timers = [self.next_check, self.next_deadline, self.next_listen_attempt()];
        let next = timers.into_iter().flatten().min();
        next.map(|next| next.saturating_duration_since(Instant::now()))
    }

    fn take_completion_events(&mut self, adapter: Token) {
        for _ in 0..EVENTS_PER_SOURCE {
            match self.adapters.get_mut(&adapter).map(|adapter| adapter.next()) {
                Some(Ok(Some(token))) => match self.take_completions(token, true) {
                    Ok(()) => self.on_failure(token),
                    Err(error) => self.fail(token, error),
                },
                // The read fails once the kernel has removed the card.
                Some(Err(_)) => self.remove_adapter(adapter),
                _ => return,
            }
        }
        self.unread = true;
    }

    fn take_completions(&mut self, token: Token, arm: bool) -> Result<(), Error> {
        let Some(Connection {
            queues: Some(queues), id: Some(id), watchdog, stage, failure, ..
        }) = self.connections.get_mut(&token)
        else {
            return Ok(());
        };
        if arm {
            queues.arm()?;
        }
        let mut received = false;
        queues.poll(|done| {
            watchdog.active = true;
            if done.kind == WorkKind::Receive {
                received = true;
            } else {
                debug_assert!(watchdog.sends > 0, "a send completes only after it was posted");
                watchdog.sends = watchdog.sends.saturating_sub(1);
                watchdog.stalled = 0;
            }
            match done.outcome {
                Ok(length) => self.events.push_back(Event::Completed(token, done.id, length)),
                Err(error) if failure.as_ref().is_none_or(Error::is_flush) => {
                    *failure = Some(error)
                }
                Err(_) => {}
            }
        })?;
        if received && *stage == Stage::Accepted {
            id.notify_established();
        }
        Ok(())
    }

    /// Reports a failed completion. A flush error does not name its cause, which may be reported
    /// just after it: the send that failed, a DREQ, or a port going down. So a flush waits one
    /// watchdog period for a better explanation.
    fn on_failure(&mut self, token: Token) {
        let grace = self.check_period();
        let Some(connection) = self.connections.get_mut(&token) else { return };
        match &connection.failure {
            Some(error) if error.is_flush() => {
                let end = Some(Instant::now() + grace);
                connection.deadline = connection.deadline.into_iter().chain(end).min();
                self.next_deadline = self.next_deadline.into_iter().chain(end).min();
            }
            Some(_) => self.report_failure(token),
            None => {}
        }
    }

    /// Ends a connection whose queue pair has failed, with the best explanation that there is.
    pub(super) fn report_failure(&mut self, token: Token) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        let Some(error) = connection.failure.take() else { return };
        let place = connection.id.as_ref().zip(self.adapters.get(&connection.adapter));
        let down = place.filter(|(id, device)| !device.is_up(id.port()));
        let error =
            down.map_or(error, |(id, device)| Error::PortDown(device.name.clone(), id.port()));
        self.fail(token, error);
    }

    fn take_cm_events(&mut self) -> Result<(), Error> {
        for _ in 0..EVENTS_PER_SOURCE {
            let Some(cm_event) = self.cm.next()? else { return Ok(()) };
            let token = cm_event.token;
            if let Err(error) = self.on_cm_event(cm_event) {
                self.fail(token, error);
            }
        }
        self.unread = true;
        Ok(())
    }

    fn on_cm_event(&mut self, cm_event: CmEvent) -> Result<(), Error> {
        let CmEvent { token, event, status, private_data, request } = cm_event;
        if let Some((id, read_depth)) = request {
            if let Some((id, depth, data)) = self.hand_over((id, read_depth, private_data)) {
                self.on_request(id, depth, data);
            }
            return Ok(());
        }
        if event == RDMA_CM_EVENT_DEVICE_REMOVAL {
            // The listener's token names no adapter, but the adapter's own event follows.
            self.remove_adapter(self.connections.get(&token).map_or(token, |known| known.adapter));
            // This is for a request whose device was never opened. Any other has just ended.
            self.closed(token, End::Local);
            return Ok(());
        }
        if event == RDMA_CM_EVENT_ADDR_CHANGE && token == CM_TOKEN {
            self.on_listener_moved();
            return Ok(());
        }
        let Some(connection) = self.connections.get_mut(&token) else { return Ok(()) };
        let Some(id) = &mut connection.id else { return Ok(()) };
        match event {
            RDMA_CM_EVENT_ADDR_RESOLVED => {
                let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
                id.resolve_route(connection.deadline.map_or(Duration::MAX, left))?;
            }
            RDMA_CM_EVENT_ADDR_ERROR if status == -libc::ETIMEDOUT => {
                id.resolve_address(connection.peer)?;
            }
            RDMA_CM_EVENT_ROUTE_RESOLVED => {
                connection.mtu = id.mtu();
                id.connect(&connection.params)?;
            }
            RDMA_CM_EVENT_ESTABLISHED => {
                if connection.stage == Stage::Connecting {
                    connection.private_data = private_data;
                }
                connection.stage = Stage::Established;
                connection.deadline.take_if(|_| connection.failure.is_none());
                self.events.push_back(Event::Established(token));
            }
            RDMA_CM_EVENT_REJECTED => {
                connection.private_data = private_data;
                self.closed(token, End::Rejected(RejectReason(status as u16)));
            }
            // The queue pair stays on the old port, where its packets no longer arrive. Ending it
            // lets the client reconnect at once, as Linux's does (`rpcrdma_cm_event_handler`).
            RDMA_CM_EVENT_ADDR_CHANGE => return Err(Error::AddressMoved),
            RDMA_CM_EVENT_DISCONNECTED => self.closed(token, End::PeerDisconnected),
            RDMA_CM_EVENT_ADDR_ERROR
            | RDMA_CM_EVENT_ROUTE_ERROR
            | RDMA_CM_EVENT_UNREACHABLE
            | RDMA_CM_EVENT_CONNECT_ERROR => {
                let cause = status.saturating_abs();
                if !matches!(cause, 0 | libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENODATA) {
                    return Err(Error::System("connect", std::io::Error::from_raw_os_error(cause)));
                }
                self.closed(token, End::NoAnswer);
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends a connection, once. Requests that had already succeeded are reported first.
    fn end(&mut self, token: Token, event: Event) {
        self.take_completions(token, false).ok();
        if let Some(connection) =
            self.connections.get_mut(&token).filter(|c| c.stage != Stage::Ended)
        {
            connection.release();
            self.events.push_back(event);
        }
    }

    pub(super) fn closed(&mut self, token: Token, end: End) {
        self.end(token, Event::Closed(token, end));
    }

    pub(super) fn fail(&mut self, token: Token, error: Error) {
        self.end(token, Event::Failed(token, error));
    }

    pub(super) fn select(&self, wanted: impl Fn(&Connection) -> bool) -> Vec<Token> {
        let found = self.connections.iter().filter(|(_, connection)| wanted(connection));
        found.map(|(token, _)| *token).collect()
    }
}
