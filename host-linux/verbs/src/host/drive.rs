//! Taking the kernel's events and completions.

use super::{Event, Host, MANAGER, Token};
use crate::Error;
use crate::connection::{Connection, Stage};
use crate::error::system;
use crate::manager::Notice;
use nfsrdma_abi::*;
use nfsrdma_core::WorkKind;
use nfsrdma_core::cm::{End, RejectReason};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::io::Errno;
use std::mem::{MaybeUninit, take};
use std::time::{Duration, Instant};

/// The most descriptors in one drive, and the most events from each.
const SOURCES: usize = 16;
const TURN: usize = 256;

impl Host {
    /// Takes what has happened, without waiting.
    pub fn drive(&mut self) -> Result<(), Error> {
        let mut ready = [MaybeUninit::<epoll::Event>::uninit(); SOURCES];
        let (ready, _) = epoll::wait(&self.epoll, &mut ready, Some(&Timespec::default()))
            .map_err(system("poll"))?;
        self.unread = ready.len() == SOURCES;
        for source in ready {
            match Token(source.data.u64() as usize) {
                MANAGER => self.take_notices()?,
                adapter => self.take_wakeups(adapter),
            }
        }
        let now = Instant::now();
        if self.next_deadline.is_some_and(|deadline| deadline <= now) {
            self.expire(now);
        }
        if self.next_check.is_some_and(|check| check <= now) {
            self.check(now);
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

    /// Why it can serve no more, once its listener's device has been removed.
    pub fn gone(&self) -> Option<Error> {
        self.gone.clone().map(Error::Removed)
    }

    /// How long the owner may sleep, unless the descriptor becomes readable. `None` is for ever.
    /// It allows for edge-triggered polling.
    pub fn timeout(&self) -> Option<Duration> {
        if self.unread || !self.events.is_empty() || !self.refusals.is_empty() {
            return Some(Duration::ZERO);
        }
        let next = self.next_check.into_iter().chain(self.next_deadline).min();
        next.map(|next| next.saturating_duration_since(Instant::now()))
    }

    /// Sleeps until something happens or [`Self::timeout`] passes, and for `limit` at most.
    pub fn wait(&self, limit: Option<Duration>) -> Result<(), Error> {
        let limit = self.timeout().into_iter().chain(limit).min();
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        match poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], limit.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(system("wait for the device")(error)),
        }
    }

    fn take_wakeups(&mut self, adapter: Token) {
        for _ in 0..TURN {
            match self.adapters.get_mut(&adapter).map(|adapter| adapter.next()) {
                Some(Ok(Some(token))) => match self.take_completions(token, true) {
                    Ok(()) => self.on_failure(token),
                    Err(error) => self.fail(token, error),
                },
                // The kernel has cut a card's descriptors off.
                Some(Err(_)) => self.remove_adapter(adapter),
                _ => return,
            }
        }
        self.unread = true;
    }

    fn take_completions(&mut self, token: Token, arm: bool) -> Result<(), Error> {
        let Some(Connection { queues: Some(queues), id: Some(id), watch, stage, failure, .. }) =
            self.connections.get_mut(&token)
        else {
            return Ok(());
        };
        if arm {
            queues.arm()?;
        }
        let mut received = false;
        queues.poll(|done| {
            watch.active = true;
            if done.kind == WorkKind::Receive {
                received = true;
            } else {
                (watch.sends, watch.stalled) = (watch.sends.saturating_sub(1), 0);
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

    /// A flush says nothing of its cause, which may be just behind it: the send at fault, a
    /// disconnection, or a port that is going down. So that is given a moment to show.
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

    fn take_notices(&mut self) -> Result<(), Error> {
        for _ in 0..TURN {
            let Some(notice) = self.manager.next()? else { return Ok(()) };
            let token = notice.token;
            if let Err(error) = self.on_notice(notice) {
                self.fail(token, error);
            }
        }
        self.unread = true;
        Ok(())
    }

    fn on_notice(&mut self, notice: Notice) -> Result<(), Error> {
        let Notice { token, event, status, private_data, request } = notice;
        if let Some((id, read_depth)) = request {
            self.on_request(id, read_depth, private_data);
            return Ok(());
        }
        if event == RDMA_CM_EVENT_DEVICE_REMOVAL {
            // The listener's event is followed by its adapter's.
            self.remove_adapter(self.connections.get(&token).map_or(token, |known| known.adapter));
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
                id.connect(&connection.offer)?;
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
            RDMA_CM_EVENT_DISCONNECTED => self.closed(token, End::PeerDisconnected),
            RDMA_CM_EVENT_ADDR_ERROR
            | RDMA_CM_EVENT_ROUTE_ERROR
            | RDMA_CM_EVENT_UNREACHABLE
            | RDMA_CM_EVENT_CONNECT_ERROR => {
                let cause = status.wrapping_abs();
                if !matches!(cause, 0 | libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENODATA) {
                    return Err(Error::System("connect", std::io::Error::from_raw_os_error(cause)));
                }
                self.closed(token, End::NoAnswer);
            }
            _ => {}
        }
        Ok(())
    }

    /// Ends a connection, once. What had completed before counts, so that is reported first.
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
