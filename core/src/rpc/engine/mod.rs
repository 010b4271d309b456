//! One end of an RPC-over-RDMA connection.
//!
//! Both roles are a requester and a responder, because callbacks run in the reverse direction
//! (RFC 8167). A receive buffer is reposted before the message that grants its credit is sent, so
//! every message from a correct peer finds a posted receive.

mod access;
mod arrivals;
mod calls;
mod chunks;
pub(crate) mod credits;
mod invariants;
mod lending;
mod outgoing;
mod reassembly;
mod reduction;
mod replies;
mod results;
mod types;
mod wait;

pub use types::{CallFailure, Counters, Direct, Event, SendError, Terms};
pub use wait::Wait;

use super::binding::Item;
use super::pool::Pool;
use super::{Channel, Config, PrivateData, Role, Span, Work};
use crate::bytes::ring_index;
use crate::error::require;
use crate::invariant::Bounded;
use crate::snapshot::Unhashed;
use crate::{Error, Remote};
use core::mem::take;
use core::ops::DerefMut;
use credits::Credits;

/// Storage for one credit: the state of a receive buffer, a send buffer and a call.
#[derive(Clone, Copy, Default, Hash)]
pub struct Slot {
    receive: arrivals::Receive,
    /// An entry of the arrival ring: the index of a receive buffer.
    arrival: u16,
    /// An entry of the outgoing ring.
    outgoing: outgoing::Outgoing,
    call: Option<calls::PendingCall>,
}

/// A queue whose entries are one field of consecutive slots.
#[derive(Clone, Copy, Default, Hash)]
struct Ring {
    head: usize,
    len: usize,
    /// How many entries from the head have had all their work requests posted.
    posted: usize,
}

impl Ring {
    /// The slot of the `nth` oldest entry.
    fn index(&self, nth: usize, config: &Config) -> usize {
        ring_index(self.head, nth, config.slots())
    }

    /// The slot for the next entry.
    fn tail(&self, config: &Config) -> usize {
        self.index(self.len, config)
    }

    fn push(&mut self) {
        self.len = self.len.plus(1);
    }

    fn mark_posted(&mut self) {
        self.posted = self.posted.plus(1);
    }

    /// Removes the oldest entry, which must have been posted.
    fn pop(&mut self, config: &Config) {
        self.head = self.index(1, config);
        self.len = self.len.minus(1);
        self.posted = self.posted.minus(1);
    }
}

// A work request's ID holds its kind in the high 16 bits, and for a receive or a READ its slot in
// the low 16. The engine never reads a completion's opcode, which a card leaves unset after a
// failure.
const RECEIVE: u32 = 1 << 16;
const SEND: u32 = 2 << 16;
const WRITE: u32 = 3 << 16;
const READ: u32 = 4 << 16;
const PROBE: u32 = 5 << 16;

/// The buffers that the last [`Event`] points into. The next call of the engine reclaims them.
#[derive(Clone, Copy, Default, Hash)]
struct Loan {
    receive: Option<usize>,
    inbound: Span,
    /// The message itself, which is in one of the two.
    message: Span,
}

/// An [`Event`], before it borrows its message from the arena.
enum Delivery {
    Call(Span),
    /// With the item that is missing from it, if that is in the caller's own memory.
    Reply(u32, Span, Option<Item>),
    Failed(u32, CallFailure),
}

/// One end of an RPC-over-RDMA connection. `T` owns or borrows its [`Config::slots`] slots.
///
/// # Driving it
///
/// 1. With the queue pair in INIT, call [`Self::start`], which posts the receives.
/// 2. Connect or accept with [`Config::private_data`], and give the peer's to [`Self::negotiate`].
/// 3. Pass every completion to [`Self::on_completion`].
/// 4. After completions, take [`Self::poll`] until it gives `None`, and retry what was
///    [`SendError::Busy`]. Not polling holds the peer back, and loses nothing.
/// 5. When [`Self::is_lost`], or to stop, disconnect and call [`Self::close`].
///
/// The engine has no clock. A peer that is up but never answers is for the caller to time out.
#[derive(Clone)]
#[cfg_attr(feature = "snapshot", derive(Hash))]
pub struct Engine<T> {
    config: Unhashed<Config>,
    slots: T,
    /// Its `credits` field is unused: [`Self::terms`] fills that in.
    terms: Terms,
    /// Buffers that the device writes: READ targets, Write chunks and Reply chunks.
    inbound: Pool,
    /// Buffers that the device reads: Read chunks and WRITE data.
    outbound: Pool,
    /// Received messages that are not yet delivered.
    arrivals: Ring,
    /// Messages whose SEND has not yet completed.
    outgoing: Ring,
    /// Requests in the send queue.
    in_flight: u16,
    /// How many of those are WRITEs of a reply's data.
    writes_in_flight: u16,
    /// Chunks that are exposed and not yet invalidated.
    exposures: u16,
    credits: Credits,
    loan: Loan,
    /// Whether a keepalive probe is in the send queue.
    probing: bool,
    lost: bool,
    /// Why the latest message was refused as busy, until something has changed.
    blocked: Unhashed<Option<Wait>>,
    /// Whether the channel has said that its queue pair is connected.
    connected: Unhashed<bool>,
    counters: Unhashed<Counters>,
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// An engine that has posted nothing yet.
    pub fn new(config: &Config, mut slots: T) -> Result<Self, Error> {
        config.check()?;
        require(slots.len() >= config.slots(), "slots", "fewer than the credits need")?;
        slots.fill(Slot::default());
        let mut engine = Self {
            config: Unhashed(*config),
            slots,
            terms: Terms {
                credits: 0,
                inline_send: 0,
                inline_receive: 0,
                remote_invalidation: false,
            },
            inbound: Pool::new(config.inbound_area()),
            outbound: Pool::new(config.outbound_area()),
            arrivals: Ring::default(),
            outgoing: Ring::default(),
            in_flight: 0,
            writes_in_flight: 0,
            exposures: 0,
            credits: Credits::NEW,
            loan: Loan::default(),
            probing: false,
            lost: false,
            blocked: Unhashed::default(),
            connected: Unhashed::default(),
            counters: Unhashed::default(),
        };
        engine.negotiate(&[]);
        Ok(engine)
    }

    /// Posts every receive. Call it once, before connecting or accepting.
    pub fn start(&mut self, channel: &mut impl Channel) -> Result<(), Error> {
        // An empty span at the arena's end tests its length without borrowing a byte.
        let end = Span { offset: self.config.arena_len() as u32, len: 0 };
        let long_enough = channel.borrow_spans(end, Span::default()).is_some();
        require(long_enough, "arena", "shorter than the limits need")?;
        (0..self.config.slots()).for_each(|slot| self.post_receive(channel, slot));
        self.check_invariants();
        require(!self.lost, "channel", "it refused a receive")
    }

    /// Sets the inline thresholds and remote invalidation from the peer's private data (RFC 8797).
    #[doc(alias = "inline threshold")]
    pub fn negotiate(&mut self, private_data: &[u8]) {
        let peer = PrivateData::find(private_data).unwrap_or_default();
        self.terms.inline_send = peer.receive_size.min(self.config.inline_size);
        self.terms.inline_receive = peer.send_size.min(self.config.inline_size);
        self.terms.remote_invalidation =
            peer.remote_invalidation && self.config.remote_invalidation;
    }

    /// Takes a completion: its ID, and the bytes received, or `None` if it failed. A failure loses
    /// the connection, and so does a completion that matches no request in flight.
    pub fn on_completion(&mut self, channel: &mut impl Channel, id: u32, length: Option<u32>) {
        *self.blocked = None;
        let retired = length.and_then(|length| self.retire(id, length));
        if self.or_lost(retired).is_some() {
            self.advance(channel);
        }
        self.check_invariants();
    }

    /// Accounts for a request that has succeeded. Returns `None` if it was not in flight.
    fn retire(&mut self, id: u32, length: u32) -> Option<()> {
        let (kind, slot) = (id & !0xFFFF, (id & 0xFFFF) as usize);
        match kind {
            RECEIVE => return self.on_receive_completed(slot, length),
            SEND => self.on_send_completed()?,
            WRITE => self.writes_in_flight = self.writes_in_flight.checked_sub(1)?,
            READ => self.on_read_completed(slot)?,
            PROBE if self.probing => self.probing = false,
            _ => return None,
        }
        self.in_flight = self.in_flight.minus(1);
        Some(())
    }

    /// Takes the next message or failure. A message stays valid until the engine is next called.
    /// Until then its memory is neither posted nor exposed. [`Self::keep`] makes it last longer.
    pub fn poll<'a>(&mut self, channel: &'a mut impl Channel) -> Option<Event<'a>> {
        let delivery = self.step(channel, |engine, channel| {
            engine.deliver(channel).or_else(|| engine.fail_next_call(channel))
        })?;
        *self.blocked = None;
        if let Delivery::Call(span) | Delivery::Reply(_, span, _) = delivery {
            self.loan.message = span;
        }
        Some(match delivery {
            Delivery::Call(span) => Event::Call(self.bytes(channel, span)?),
            Delivery::Reply(xid, span, placed) => match (self.bytes(channel, span), placed) {
                (Some(reply), None) => Event::Reply(reply),
                (Some(reduced), Some(Item { start, len })) => {
                    Event::DirectReply { reduced, position: start, len }
                }
                (None, _) => Event::Failed(xid, CallFailure::ConnectionLost),
            },
            Delivery::Failed(xid, failure) => Event::Failed(xid, failure),
        })
    }

    /// Checks that the peer's device is still there, with a zero-length WRITE that its program does
    /// not see. If it is not, the request fails and the connection is lost.
    #[doc(alias = "keepalive")]
    pub fn probe(&mut self, channel: &mut impl Channel) {
        if !self.probing && self.can_post_send() && self.is_connected(channel) {
            self.probing = true;
            self.post_send(channel, PROBE, Work::Write(Span::default(), Remote::default()));
        }
        self.check_invariants();
    }

    /// Marks the connection lost. [`Self::poll`] then gives the replies that had arrived, and fails
    /// the other calls, which invalidates their keys.
    pub fn close(&mut self) {
        self.lost = true;
    }

    /// Gives the slots back, for the engine of a later connection. First [`Self::close`] it, and poll
    /// it until that gives `None`, so that no key stays valid.
    pub fn into_slots(self) -> T {
        self.slots
    }

    /// Whether a request has failed, or [`Self::close`] was called.
    pub fn is_lost(&self) -> bool {
        self.lost
    }

    /// Whether every message that was accepted has been sent and acknowledged.
    pub fn is_flushed(&self) -> bool {
        self.outgoing.len == 0
    }

    /// The credits, inline thresholds and features that are in force.
    pub fn terms(&self) -> Terms {
        Terms { credits: self.credits.granted, ..self.terms }
    }

    /// The connection's totals.
    pub fn counters(&self) -> Counters {
        *self.counters
    }

    fn is_connected(&mut self, channel: &mut impl Channel) -> bool {
        *self.connected = *self.connected || !channel.is_connecting();
        *self.connected
    }

    fn is_server(&self) -> bool {
        self.config.role == Role::Server
    }

    /// Runs `operation` after [`Self::advance`], and checks the invariants however it ends.
    fn step<C: Channel, R>(
        &mut self,
        channel: &mut C,
        operation: impl FnOnce(&mut Self, &mut C) -> R,
    ) -> R {
        self.advance(channel);
        let result = operation(self, channel);
        self.check_invariants();
        result
    }

    /// Reclaims the last event's buffers, and posts whatever can be posted.
    fn advance(&mut self, channel: &mut impl Channel) {
        let loan = take(&mut self.loan);
        self.free_inbound(loan.inbound);
        if let Some(slot) = loan.receive {
            self.post_receive(channel, slot);
        }
        self.post_outgoing(channel);
        self.prepare_arrivals(channel);
    }

    fn can_post_send(&self) -> bool {
        !self.lost && self.in_flight < self.config.send_depth
    }

    /// Posts to the send queue. The caller has checked [`Self::can_post_send`].
    fn post_send(&mut self, channel: &mut impl Channel, id: u32, work: Work) {
        self.in_flight = self.in_flight.plus(1);
        self.or_lost(channel.post(id, work).ok());
    }

    fn post_receive(&mut self, channel: &mut impl Channel, slot: usize) {
        self.set_stage(slot, arrivals::Stage::Posted);
        if !self.lost {
            let receive = Work::Receive(self.config.receive_buffer(slot));
            self.or_lost(channel.post(RECEIVE | slot as u32, receive).ok());
        }
    }
}
