//! Driving an endpoint: packets, completions, events, keepalives and the shutdown.

use super::{Endpoint, EndpointEvent, Phase, Request};
use crate::backend::{Cause, Engine, Event};
use crate::error::system;
use crate::throttle::Topic;
use crate::{ConnectionId, Error};
use nfsrdma_core::qp::WaitingFor;
use nfsrdma_soft::Scoped;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

/// How long a dropped endpoint waits for room for its queued replies, if it has any.
const QUEUED_REPLY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long it then waits for its peers: up to half for ACKs, and the rest for DREPs.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

impl Endpoint {
    /// Takes the packets that have arrived and runs the timers, without waiting.
    ///
    /// When a listener's kernel device is removed, or it cannot listen again after its address has
    /// moved, its connections end first. Once those events have been taken, this fails every time.
    pub fn drive(&mut self) -> Result<(), Error> {
        if let Some(error) = self.backend.listener_failure().filter(|_| self.events.is_empty()) {
            return Err(error.into());
        }
        self.backend.receive()?;
        self.send_keepalives();
        self.dispatch_events();
        // With events to handle, the owner is about to send, so the ACKs wait to share its batch.
        if self.events.is_empty() {
            self.flush();
        } else {
            self.needs_flush = true;
        }
        Ok(())
    }

    /// Sends what is waiting to be sent. [`Self::next_event`] does so too, when it has no event left.
    pub fn flush(&mut self) {
        self.needs_flush = false;
        self.backend.flush();
        self.dispatch_events();
    }

    /// Takes the next event.
    pub fn next_event(&mut self) -> Option<EndpointEvent> {
        loop {
            if self.events.is_empty() && self.needs_flush {
                self.flush();
            }
            let event = self.events.pop_front()?;
            let (EndpointEvent::Request(id)
            | EndpointEvent::Connected(id)
            | EndpointEvent::Ready(id)
            | EndpointEvent::Ended(id, _)) = event;
            // The events of a connection that the owner has closed are skipped.
            if let Some(connection) = self.connections.get_mut(&id) {
                connection.ready_is_queued &= !matches!(event, EndpointEvent::Ready(_));
                return Some(event);
            }
        }
    }

    /// How long the owner may sleep, unless the descriptor becomes readable. `None` is for ever.
    pub fn timeout(&self) -> Option<Duration> {
        let idle = self.events.is_empty() && self.backend.listener_failure().is_none();
        if idle { self.device_timeout() } else { Some(Duration::ZERO) }
    }

    /// As [`Self::timeout`], for the progress thread, which leaves the events to the owner.
    pub(crate) fn device_timeout(&self) -> Option<Duration> {
        let timer = self.next_keepalive.into_iter().chain(self.next_retry).min();
        let timer = timer.map(|next| next.saturating_duration_since(Instant::now()));
        [self.needs_flush.then_some(Duration::ZERO), self.backend.timeout(), timer]
            .into_iter()
            .flatten()
            .min()
    }

    /// Sleeps until there is something to do, and for `limit` at most.
    pub fn wait(&self, limit: Option<Duration>) -> Result<(), Error> {
        match self.timeout().into_iter().chain(limit).min() {
            Some(Duration::ZERO) => Ok(()),
            timeout => nfsrdma_soft::sleep_on([self.as_fd().as_raw_fd()], timeout)
                .map(drop)
                .map_err(|error| system("wait for the device")(error)),
        }
    }

    /// Hands the backend's events to their connections.
    fn dispatch_events(&mut self) {
        self.retry_requests();
        while let Some(event) = self.backend.next_event() {
            match event {
                Event::Request(id, peer, denial) => {
                    let request = Request { id, peer, arrived: Instant::now(), has_waited: false };
                    self.on_request(request, denial);
                }
                Event::Established(id, private_data) => self.on_established(id, &private_data),
                Event::Completed(id, work, length) => self.on_completion(id, work, length),
                Event::Ended(id, cause) => self.end(id, cause),
            }
        }
    }

    fn on_completion(&mut self, id: ConnectionId, work: u32, length: Option<u32>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let Some(mut channel) = self.backend.channel(id) else { return };
        let Some(engine) = connection.reclaim(&mut channel) else { return };
        engine.on_completion(&mut channel, work, length);
        connection.send_queued(&mut channel);
        connection.active = true;
        self.needs_flush = true;
        if connection.engine.as_ref().is_some_and(Engine::is_lost) {
            if let Some(failure) = self.backend.query(id).failure {
                self.end(id, Cause::Qp(failure));
            }
        } else if !connection.ready_is_queued {
            connection.ready_is_queued = true;
            self.events.push_back(EndpointEvent::Ready(id));
        }
    }

    /// Sends a keepalive to each peer that has been quiet for a whole period, and logs the cause of
    /// such a silence if that is not the peer.
    fn send_keepalives(&mut self) {
        let Some(period) = self.options.keepalive else { return };
        if self.next_keepalive.take_if(|next| *next <= Instant::now()).is_none() {
            return;
        }
        for (&id, connection) in &mut self.connections {
            self.next_keepalive = Some(Instant::now() + period);
            let was_active = std::mem::take(&mut connection.active);
            if was_active || connection.phase != Phase::Established {
                continue;
            }
            if let Some(wait) = self.backend.query(id).waiting_for
                && (wait.obstacle.is_some() || wait.reason == WaitingFor::Congestion)
                && self.log.allows(Topic::Trouble)
            {
                tracing::warn!(peer = %Scoped::from(connection.peer), "a connection has {wait}");
            }
            if let Some(engine) = &mut connection.engine
                && let Some(mut channel) = self.backend.channel(id)
            {
                engine.probe(&mut channel);
            }
        }
    }

    /// Drives the endpoint, discarding its events, until `done` or until `deadline`.
    fn drive_until(&mut self, deadline: Instant, done: impl Fn(&Self) -> bool) {
        self.flush();
        while let Some(left) =
            deadline.checked_duration_since(Instant::now()).filter(|_| !done(self))
        {
            self.events.clear();
            if self.wait(Some(left)).and_then(|()| self.drive()).is_err() {
                return;
            }
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // A request that arrives from now on stays unaccepted, and is rejected with the closing.
        self.accepts_all = false;
        self.drive_until(Instant::now() + QUEUED_REPLY_TIMEOUT, |this| {
            this.connections.values().all(|connection| connection.queued_replies.is_empty())
        });
        // A DREQ flushes the peer's queue pair, so the replies must be acknowledged before it goes.
        let start = Instant::now();
        self.drive_until(start + SHUTDOWN_TIMEOUT / 2, |this| {
            this.connections.keys().all(|id| this.is_flushed(*id))
        });
        while let Some(request) = self.waiting_requests.pop_front() {
            self.end_request(request.id, None);
        }
        for id in self.connections.keys().copied().collect::<Vec<_>>() {
            self.close(id);
        }
        self.backend.shut_down(start + SHUTDOWN_TIMEOUT);
    }
}
