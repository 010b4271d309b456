//! The tables of listeners and CM IDs: the application's calls, timers and outgoing messages.

mod dispatch;

use super::id::{Outgoing, copy_private_data};
use super::{CmId, ConnectionEvent, Effect, End, LocalOptions, RejectReason, Side, State, Target};
use crate::invariant::Expected;
use crate::random::Random;
use crate::storage::Storage;
use crate::table::{Entry, Index, Queue, Slot, Table};
use crate::wire::cm::{IpHeader, Message};
use crate::wire::{Route, Service};
use crate::{Connection, Error, Instant, Listener, Qp, Resource};

/// The state of one listener.
#[derive(Clone, Hash)]
pub struct Port {
    number: u16,
    /// Whether it is of the UDP port space, and so takes lookups.
    is_udp: bool,
    backlog: u32,
}

impl Entry for Port {
    const RESOURCE: Resource = Resource::Listener;
}

pub(crate) struct Manager<S: Storage> {
    pub listeners: Table<S, Port>,
    pub connections: Table<S, CmId>,
    /// Answers to messages that match no CM ID. If one does not fit, the peer will retransmit.
    unmatched: heapless::Vec<dispatch::Unmatched, 8>,
    pub guid: u64,
}

snapshot!(Manager<S> {
    state: listeners, connections, unmatched, guid;
});

impl<S: Storage> Manager<S> {
    pub fn new(
        listeners: S::Slice<Slot<Port>>,
        connections: S::Slice<Slot<CmId>>,
        guid: u64,
    ) -> Self {
        Self {
            listeners: Table::new(listeners),
            connections: Table::new(connections),
            unmatched: heapless::Vec::new(),
            guid,
        }
    }

    pub fn listen(
        &mut self,
        random: &mut Random,
        (number, is_udp): (u16, bool),
        backlog: u32,
    ) -> Result<Listener, Error> {
        if self.listener(Some(number), is_udp).is_some() {
            return Err(Error::InUse(Resource::Listener));
        }
        Ok(Listener(self.listeners.insert(random, |_| Port { number, is_udp, backlog })?.0))
    }

    /// The listener on a port, and its backlog.
    fn listener(&self, number: Option<u16>, is_udp: bool) -> Option<(Listener, u32)> {
        let has_it =
            |port: &Port| Some(port.number) == number && (!S::EXTRAS || port.is_udp == is_udp);
        let (index, port) = self.listeners.iter().find(|(_, port)| has_it(port))?;
        Some((Listener(self.listeners.handle(index)), port.backlog))
    }

    /// The message for `outgoing`, if this kind of CM ID has one.
    fn message(cm_id: &CmId, outgoing: Outgoing) -> Option<(Route, Message)> {
        let is_lookup = S::EXTRAS && cm_id.service == Service::Ud;
        let message =
            if is_lookup { cm_id.lookup_message(outgoing)? } else { cm_id.message(outgoing) };
        Some((cm_id.target.route, message))
    }

    /// Stops listening, and rejects the requests that the application has not polled yet.
    pub fn unlisten(&mut self, now: Instant, listener: Listener) -> Result<(), Error> {
        self.listeners.remove(self.listeners.resolve(listener.0)?);
        let unreported =
            |c: &CmId| c.listener == Some(listener) && c.unreported.requested && !c.released;
        while let Some(index) = self.connections.position(unreported) {
            self.release(now, index);
        }
        Ok(())
    }

    /// Adds a CM ID. If the table is full, it replaces a released one that has nothing to send.
    fn insert(&mut self, random: &mut Random, mut cm_id: CmId) -> Result<Index, Error> {
        if self.connections.is_full()
            && let Some(in_time_wait) =
                self.connections.position(|c| c.released && c.outgoing.is_none())
        {
            self.connections.remove(in_time_wait);
        }
        cm_id.own.guid = self.guid;
        let inserted = self.connections.insert(random, |handle| {
            cm_id.own.id = handle.id;
            cm_id
        });
        inserted.map(|(_, index)| index)
    }

    pub fn connect(
        &mut self,
        now: Instant,
        random: &mut Random,
        (qp, service): (Option<Qp>, Service),
        (target, ip): (&Target, IpHeader),
        (own, options): (Side, LocalOptions),
    ) -> Result<Index, Error> {
        let mut cm_id = CmId::new(*target, ip, service, None, now);
        cm_id.qp = qp;
        cm_id.own = own;
        cm_id.set_options(options);
        cm_id.transaction = random.u64();
        if target.source_port == 0 {
            cm_id.target.source_port = random.u32() as u16 | 0xC000;
        }
        let index = self.insert(random, cm_id)?;
        self.schedule(now, index);
        Ok(index)
    }

    /// Finds a connection that the application has not released.
    pub fn resolve(&self, connection: Connection) -> Result<(Index, &CmId), Error> {
        let index = self.connections.resolve(connection.0)?;
        let cm_id = self.connections.get(index).filter(|cm_id| !cm_id.released);
        Ok((index, cm_id.ok_or(Error::Stale(Resource::Connection))?))
    }

    /// Finds a request that waits for the application's answer.
    pub fn request(&self, connection: Connection) -> Result<(Index, &CmId), Error> {
        match self.resolve(connection)? {
            found @ (_, CmId { state: State::Requested, .. }) => Ok(found),
            (_, cm_id) => Err(Error::ConnectionState(cm_id.state)),
        }
    }

    pub fn accept(
        &mut self,
        now: Instant,
        index: Index,
        qp: Option<Qp>,
        (own, options): (Side, LocalOptions),
    ) {
        self.update(now, index, |cm_id| {
            cm_id.set_options(options);
            cm_id.accept(qp, own);
        });
    }

    pub fn reject(&mut self, now: Instant, index: Index, reason: RejectReason, data: &[u8]) {
        let data = copy_private_data(data);
        self.update(now, index, |cm_id| cm_id.reject(End::Local, reason, data));
    }

    pub fn establish(&mut self, now: Instant, index: Index) {
        self.update(now, index, CmId::establish);
    }

    pub fn answer(&mut self, now: Instant, index: Index, own: Side) {
        self.update(now, index, |cm_id| cm_id.answer(own));
    }

    pub fn skip_drep(&mut self, now: Instant, index: Index) {
        self.update(now, index, CmId::on_drep);
    }

    /// The REJ or DREQ that would end the connection, unless it has ended.
    pub fn closing_message(&self, connection: Connection) -> Option<(Route, Message)> {
        let mut cm_id = self.resolve(connection).ok()?.1.clone();
        let outgoing = match cm_id.state {
            State::Closed => return None,
            State::Disconnecting => Outgoing::Dreq,
            _ => {
                cm_id.disconnect(End::Local);
                cm_id.outgoing?
            }
        };
        Self::message(&cm_id, outgoing)
    }

    pub fn disconnect(&mut self, now: Instant, index: Index) {
        self.update(now, index, |cm_id| cm_id.disconnect(End::Local));
    }

    pub fn release(&mut self, now: Instant, index: Index) {
        self.update(now, index, CmId::release);
    }

    /// A packet has arrived on the connection's queue pair, which counts as the RTU.
    pub fn on_traffic(&mut self, now: Instant, index: Index) {
        self.update(now, index, CmId::on_rtu);
    }

    /// Changes a CM ID, and then brings its queues and its timer up to date.
    fn update(&mut self, now: Instant, index: Index, change: impl FnOnce(&mut CmId)) {
        if let Some(cm_id) = self.connections.get_mut(index) {
            change(cm_id);
        }
        self.schedule(now, index);
    }

    fn schedule(&mut self, now: Instant, index: Index) {
        // Were it missing, the application's handle would already give `Error::Stale`.
        let cm_id = self.connections.get_mut(index).expected("a CM ID that is changed exists");
        let Some(cm_id) = cm_id else { return };
        cm_id.enter_time_wait(now);
        if cfg!(debug_assertions) {
            cm_id.check_invariants();
        }
        let deadline = cm_id.deadline;
        let queues = [
            (Queue::Ready, cm_id.outgoing.is_some()),
            (Queue::Events, cm_id.has_event()),
            (Queue::Waiting, cm_id.effect.is_some()),
        ];
        for (queue, _) in queues.into_iter().filter(|(_, due)| *due) {
            self.connections.enqueue(queue, index);
        }
        self.connections.set_timer(index, deadline);
    }

    pub fn run_timers(&mut self, now: Instant) {
        while let Some(index) = self.connections.expire(now) {
            if self.connections.get(index).is_some_and(|c| c.released && c.state == State::Closed) {
                self.connections.remove(index);
            } else {
                self.update(now, index, |cm_id| cm_id.on_timer(now));
            }
        }
    }

    /// The next transition that a queue pair has to make, with the CM ID that asks for it.
    pub fn next_effect(&mut self) -> Option<(Index, Qp, Effect)> {
        loop {
            let index = self.connections.dequeue(Queue::Waiting)?;
            if let Some(cm_id) = self.connections.get_mut(index)
                && let Some((effect, qp)) = cm_id.effect.take().zip(cm_id.qp)
            {
                return Some((index, qp, effect));
            }
        }
    }

    /// Whether [`Self::next_message`] may find something.
    pub fn may_transmit(&mut self) -> bool {
        self.connections.front(Queue::Ready).is_some() || !self.unmatched.is_empty()
    }

    /// The queue pair of the CM ID whose message is next, if that message ends the connection.
    pub fn closing_qp(&mut self) -> Option<Qp> {
        let index = self.connections.front(Queue::Ready)?;
        let cm_id = self.connections.get(index)?;
        cm_id.qp.filter(|_| matches!(cm_id.state, State::Disconnecting | State::Closed))
    }

    pub fn next_message(&mut self, now: Instant) -> Option<(Route, Message)> {
        while let Some(index) = self.connections.dequeue(Queue::Ready) {
            if let Some(cm_id) = self.connections.get(index)
                && let Some(outgoing) = cm_id.outgoing
            {
                let due = Self::message(cm_id, outgoing);
                self.update(now, index, |cm_id| cm_id.on_sent(now));
                if due.is_some() {
                    return due;
                }
            }
        }
        self.unmatched.pop().map(|unmatched| unmatched.message::<S>(self.guid))
    }

    pub fn next_event(&mut self) -> Option<(Connection, ConnectionEvent)> {
        self.connections.next_event(|handle, cm_id| Some((Connection(handle), cm_id.take_event()?)))
    }
}
