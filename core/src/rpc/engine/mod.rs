//! One end of an RPC-over-RDMA connection.
//!
//! Both roles are a requester and a responder, since callbacks run the other way. A receive buffer
//! is reposted before the message that lets the peer use it is sent, so no message ever finds the
//! peer without one.

mod arrivals;
mod calls;
pub(crate) mod credits;
mod outbox;
mod reassembly;
mod replies;
mod types;

pub use types::{CallFailure, Counters, Event, SendError, Terms};

use super::pool::Pool;
use super::{Channel, Config, PrivateData, Role, Span, Work};
use crate::bytes::ring_index;
use crate::error::require;
use crate::snapshot::Unhashed;
use crate::{Error, Remote};
use core::mem::take;
use core::ops::DerefMut;
use credits::Credits;

/// Room for one credit's state: a receive, a send and a call.
#[derive(Clone, Copy, Default, Hash)]
pub struct Slot {
    receive: arrivals::Receive,
    /// A cell of the ring of receives in the order of their arrival.
    arrival: u16,
    outgoing: outbox::Outgoing,
    call: Option<calls::Pending>,
}

/// A window into the slots, used as a ring.
#[derive(Clone, Copy, Default, Hash)]
struct Ring {
    head: usize,
    len: usize,
    /// How many entries from the head have had all their requests posted.
    posted: usize,
}

impl Ring {
    fn place(&self, nth: usize, config: &Config) -> usize {
        ring_index(self.head, nth, config.slots())
    }

    fn pop(&mut self, config: &Config) {
        let (len, posted) = (self.len.saturating_sub(1), self.posted.saturating_sub(1));
        *self = Self { head: self.place(1, config), len, posted };
    }
}

/// What a work request's ID says, in the bits above its slot. A failed completion's opcode cannot
/// be trusted on a card, so the engine never looks at one.
const RECEIVE: u32 = 1 << 16;
const SEND: u32 = 2 << 16;
const WRITE: u32 = 3 << 16;
const READ: u32 = 4 << 16;
const PROBE: u32 = 5 << 16;

/// What the last [`Event`] pointed into, to be taken back by the next call.
#[derive(Clone, Copy, Default, Hash)]
struct Loan {
    receive: Option<usize>,
    inbound: Span,
}

/// An [`Event`], before it borrows the arena.
enum Delivery {
    Call(Span),
    Reply(Span),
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
    /// All but the credits.
    terms: Terms,
    inbound: Pool,
    outbound: Pool,
    arrivals: Ring,
    outbox: Ring,
    /// Requests in the send queue.
    in_flight: u16,
    credits: Credits,
    loan: Loan,
    probing: bool,
    lost: bool,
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
            outbox: Ring::default(),
            in_flight: 0,
            credits: Credits::NEW,
            loan: Loan::default(),
            probing: false,
            lost: false,
            counters: Unhashed::default(),
        };
        engine.negotiate(&[]);
        Ok(engine)
    }

    /// Posts every receive. Call it once, before connecting or accepting.
    pub fn start(&mut self, channel: &mut impl Channel) -> Result<(), Error> {
        require(
            channel.arena().len() >= self.config.arena_len(),
            "arena",
            "shorter than the limits need",
        )?;
        (0..self.config.slots()).for_each(|slot| self.repost(channel, slot));
        require(!self.lost, "channel", "it refused a receive")
    }

    /// Settles the inline sizes and remote invalidation from the peer's private data.
    pub fn negotiate(&mut self, private_data: &[u8]) {
        let peer = PrivateData::find(private_data).unwrap_or_default();
        self.terms.inline_send = peer.receive_size.min(self.config.inline_size);
        self.terms.inline_receive = peer.send_size.min(self.config.inline_size);
        self.terms.remote_invalidation =
            peer.remote_invalidation && self.config.remote_invalidation;
    }

    /// Takes a completion: its ID, and the bytes received, or `None` if it failed.
    pub fn on_completion(&mut self, channel: &mut impl Channel, id: u32, length: Option<u32>) {
        let Some(length) = length else { return self.lost = true };
        let (kind, slot) = (id & !0xFFFF, (id & 0xFFFF) as usize);
        match kind {
            RECEIVE => self.on_receive(slot, length),
            SEND => self.on_sent(),
            READ => self.on_read(slot),
            PROBE => self.probing = false,
            _ => {}
        }
        self.in_flight = self.in_flight.saturating_sub((kind != RECEIVE).into());
        self.advance(channel);
    }

    /// Takes the next message or failure. A message stays valid until the engine is next called.
    pub fn poll<'a>(&mut self, channel: &'a mut impl Channel) -> Option<Event<'a>> {
        self.advance(channel);
        let delivery = self.deliver(channel).or_else(|| self.abandon_call(channel))?;
        Some(match delivery {
            Delivery::Call(span) => Event::Call(span.of(channel.arena())),
            Delivery::Reply(span) => Event::Reply(span.of(channel.arena())),
            Delivery::Failed(xid, failure) => Event::Failed(xid, failure),
        })
    }

    /// Checks that the peer's device is still there, with an empty WRITE that its program does not
    /// see. If it is not, the request fails and the connection is lost.
    pub fn probe(&mut self, channel: &mut impl Channel) {
        if !self.probing && self.has_send_room() {
            self.probing = true;
            self.post(channel, PROBE, Work::Write(Span::default(), Remote::default()));
        }
    }

    /// Takes the connection for lost. [`Self::poll`] then gives the replies that had arrived, and
    /// fails the other calls, which ends their exposures.
    pub fn close(&mut self) {
        self.lost = true;
    }

    /// Whether a request has failed, or [`Self::close`] was called.
    pub fn is_lost(&self) -> bool {
        self.lost
    }

    /// Whether every message that was accepted has been sent and acknowledged.
    pub fn is_flushed(&self) -> bool {
        self.outbox.len == 0
    }

    /// What the two ends have agreed.
    pub fn terms(&self) -> Terms {
        Terms { credits: self.credits.granted, ..self.terms }
    }

    /// The connection's totals.
    pub fn counters(&self) -> Counters {
        *self.counters
    }

    fn is_server(&self) -> bool {
        self.config.role == Role::Server
    }

    /// Takes back the last loan, and posts whatever can be.
    fn advance(&mut self, channel: &mut impl Channel) {
        let loan = take(&mut self.loan);
        self.inbound.free(loan.inbound);
        if let Some(slot) = loan.receive {
            self.repost(channel, slot);
        }
        self.post_outbox(channel);
        self.prepare_arrivals(channel);
    }

    fn has_send_room(&self) -> bool {
        !self.lost && self.in_flight < self.config.send_depth
    }

    fn post(&mut self, channel: &mut impl Channel, id: u32, work: Work) {
        self.in_flight = self.in_flight.saturating_add((!matches!(work, Work::Receive(_))).into());
        self.lost = self.lost || channel.post(id, work).is_err();
    }

    fn repost(&mut self, channel: &mut impl Channel, slot: usize) {
        self.set_stage(slot, arrivals::Stage::Posted);
        self.post(channel, RECEIVE | slot as u32, Work::Receive(self.config.receive_buffer(slot)));
    }
}

/// Borrows one span of the arena to read and a later one to write.
fn split(arena: &mut [u8], from: Span, to: Span) -> (&[u8], &mut [u8]) {
    let (before, after) = arena.split_at_mut_checked(to.offset as usize).unwrap_or_default();
    (from.of(before), Span { offset: 0, ..to }.of_mut(after))
}
