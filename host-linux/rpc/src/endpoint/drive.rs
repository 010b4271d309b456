//! Moving an endpoint's packets, completions and events along.

use super::{Endpoint, EndpointEvent};
use crate::Error;
use nfsrdma_core::qp::Failure;
use nfsrdma_core::{Completion, Event, Status};
use std::time::{Duration, Instant};

/// How long a dropped endpoint waits for its peers.
const FAREWELL: Duration = Duration::from_secs(1);

impl Endpoint {
    /// Takes the packets that have arrived and runs the timers, without waiting.
    pub fn drive(&mut self) -> Result<(), Error> {
        self.soft.receive(&mut self.links)?;
        self.keep_alive();
        self.collect();
        // If the owner is about to act, the ACKs can go along with what it sends.
        if self.events.is_empty() {
            self.flush();
        } else {
            self.dirty = true;
        }
        Ok(())
    }

    /// Sends what is waiting to be sent. [`Self::next_event`] does so too, when it runs out.
    pub fn flush(&mut self) {
        self.dirty = false;
        self.soft.flush(&mut self.links);
        self.collect();
    }

    /// Takes the next event.
    pub fn next_event(&mut self) -> Option<EndpointEvent> {
        loop {
            if self.events.is_empty() && self.dirty {
                self.flush();
            }
            let event = self.events.pop_front()?;
            let (EndpointEvent::Request(id)
            | EndpointEvent::Connected(id)
            | EndpointEvent::Ready(id)
            | EndpointEvent::Ended(id, _)) = event;
            // An event may have outlived its connection.
            if let Some(link) = self.links.get_mut(id) {
                link.ready &= !matches!(event, EndpointEvent::Ready(_));
                return Some(event);
            }
        }
    }

    /// How long the owner may sleep, unless the descriptor becomes readable. `None` is for ever.
    pub fn timeout(&self) -> Option<Duration> {
        if self.events.is_empty() { self.device_timeout() } else { Some(Duration::ZERO) }
    }

    /// Likewise, for an owner that leaves the events to another.
    pub(crate) fn device_timeout(&self) -> Option<Duration> {
        let keepalive =
            self.next_keepalive.map(|next| next.saturating_duration_since(Instant::now()));
        [self.dirty.then_some(Duration::ZERO), self.soft.timeout(), keepalive]
            .into_iter()
            .flatten()
            .min()
    }

    /// Sleeps until there is something to do, and for `limit` at most.
    pub fn wait(&self, limit: Option<Duration>) -> Result<(), Error> {
        Ok(self.soft.wait(self.timeout().into_iter().chain(limit).min())?)
    }

    /// Hands the device's events and completions to their connections.
    fn collect(&mut self) {
        // Completions first: a reply that arrived before a disconnection counts.
        while let Ok(Some(completion)) = self.soft.core_mut().poll_cq(self.cq) {
            self.on_completion(&completion);
        }
        while let Some(event) = self.soft.core_mut().poll_event() {
            if let Event::Connection(handle, event) = event {
                self.on_connection_event(handle, event);
            }
        }
    }

    fn on_completion(&mut self, completion: &Completion) {
        let link = self.by_qp.get(&completion.qp).and_then(|id| self.links.get_mut(*id));
        let Some((link, device)) = link.map(|link| (link, self.soft.core_mut())) else { return };
        let Some(queues) = &mut link.queues else { return };
        let (engine, mut channel) = queues.split(device);
        let length = (completion.status == Status::Success).then_some(completion.length);
        engine.on_completion(&mut channel, completion.id as u32, length);
        (link.active, self.dirty) = (true, true);
        if engine.is_lost() {
            // After a disconnection the connection manager has the better explanation.
            let failure = device.failure(completion.qp).ok().flatten().unwrap_or(Failure::Stopped);
            if failure != Failure::Disconnected {
                let (id, peer) = (link.id, link.peer);
                self.end(id, Error::Transport(peer, failure));
            }
        } else if !std::mem::replace(&mut link.ready, true) {
            self.events.push_back(EndpointEvent::Ready(link.id));
        }
    }

    /// Probes the peers that have been quiet for a whole period.
    fn keep_alive(&mut self) {
        let Some(period) = self.options.keepalive else { return };
        if self.next_keepalive.take_if(|next| *next <= Instant::now()).is_none() {
            return;
        }
        let device = self.soft.core_mut();
        for link in self.links.0.iter_mut().flatten() {
            self.next_keepalive = Some(Instant::now() + period);
            let established = |info: nfsrdma_core::cm::Info<'_>| {
                info.state == nfsrdma_core::cm::State::Established
            };
            let quiet = !std::mem::take(&mut link.active)
                && device.connection_info(link.id.handle).is_ok_and(established);
            if let Some(queues) = link.queues.as_mut().filter(|_| quiet) {
                let (engine, mut channel) = queues.split(device);
                engine.probe(&mut channel);
            }
        }
    }

    /// Drives the endpoint until `done`, or until `deadline`.
    fn linger(&mut self, deadline: Instant, done: impl Fn(&Self) -> bool) {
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
        let start = Instant::now();
        if let Some(listener) = self.listener.take() {
            self.soft.core_mut().unlisten(listener).ok();
        }
        // A reply that was accepted should reach its caller before the goodbye does.
        self.linger(start + FAREWELL / 2, |this| {
            this.by_handle.values().all(|id| this.is_flushed(*id))
        });
        for id in self.by_handle.values().copied().collect::<Vec<_>>() {
            self.close(id);
        }
        self.linger(start + FAREWELL, |this| this.closing.is_empty());
    }
}
