//! Moving an endpoint's packets, completions and events along.

use super::{Endpoint, EndpointEvent};
use crate::backend::Notice;
use crate::{ConnectionId, Error};
use std::time::{Duration, Instant};

/// How long a dropped endpoint waits for its peers.
const FAREWELL: Duration = Duration::from_secs(1);

impl Endpoint {
    /// Takes the packets that have arrived and runs the timers, without waiting.
    ///
    /// When a listener's kernel device is removed, its connections end first. Once those events
    /// have been taken, this fails every time.
    pub fn drive(&mut self) -> Result<(), Error> {
        if let Some(error) = self.backend.gone().filter(|_| self.events.is_empty()) {
            return Err(error);
        }
        self.backend.receive()?;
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
        self.backend.flush();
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
            if let Some(link) = self.links.get_mut(&id) {
                link.ready &= !matches!(event, EndpointEvent::Ready(_));
                return Some(event);
            }
        }
    }

    /// How long the owner may sleep, unless the descriptor becomes readable. `None` is for ever.
    pub fn timeout(&self) -> Option<Duration> {
        let idle = self.events.is_empty() && self.backend.gone().is_none();
        if idle { self.device_timeout() } else { Some(Duration::ZERO) }
    }

    /// Likewise, for an owner that leaves the events to another.
    pub(crate) fn device_timeout(&self) -> Option<Duration> {
        let keepalive =
            self.next_keepalive.map(|next| next.saturating_duration_since(Instant::now()));
        [self.dirty.then_some(Duration::ZERO), self.backend.timeout(), keepalive]
            .into_iter()
            .flatten()
            .min()
    }

    /// Sleeps until there is something to do, and for `limit` at most.
    pub fn wait(&self, limit: Option<Duration>) -> Result<(), Error> {
        self.backend.wait(self.timeout().into_iter().chain(limit).min())
    }

    /// Hands the device's events and completions to their connections.
    fn collect(&mut self) {
        while let Some(notice) = self.backend.next() {
            match notice {
                Notice::Request(id, peer, unfit) => self.on_request(id, peer, unfit),
                Notice::Established(id) => self.on_established(id),
                Notice::Completed(id, work, length) => self.on_completion(id, work, length),
                Notice::Closed(id, end) => self.on_closed(id, end),
                Notice::Failed(id, cause) => {
                    if let Some(peer) = self.peer(id) {
                        self.end(id, Error::KernelTransport(peer, cause));
                    }
                }
            }
        }
    }

    fn on_completion(&mut self, id: ConnectionId, work: u32, length: Option<u32>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let Some((engine, mut channel)) = link.engine.as_mut().zip(self.backend.channel(id)) else {
            return;
        };
        engine.on_completion(&mut channel, work, length);
        (link.active, self.dirty) = (true, true);
        if engine.is_lost() {
            if let Some(error) = self.backend.failure(id, link.peer) {
                self.end(id, error);
            }
        } else if !std::mem::replace(&mut link.ready, true) {
            self.events.push_back(EndpointEvent::Ready(id));
        }
    }

    /// Probes the peers that have been quiet for a whole period.
    fn keep_alive(&mut self) {
        let Some(period) = self.options.keepalive else { return };
        if self.next_keepalive.take_if(|next| *next <= Instant::now()).is_none() {
            return;
        }
        for (&id, link) in &mut self.links {
            self.next_keepalive = Some(Instant::now() + period);
            let quiet = !std::mem::take(&mut link.active) && self.backend.is_established(id);
            let engine = link.engine.as_mut().filter(|_| quiet);
            if let Some((engine, mut channel)) = engine.zip(self.backend.channel(id)) {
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
        self.backend.unlisten();
        // A reply that was accepted should reach its caller before the goodbye does.
        self.linger(start + FAREWELL / 2, |this| this.links.keys().all(|id| this.is_flushed(*id)));
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            self.close(id);
        }
        self.linger(start + FAREWELL, |this| !this.backend.is_closing());
    }
}
