//! Received messages, from their arrival to their delivery, which is in the same order.

use super::reassembly::{self, Layout};
use super::{Delivery, Engine, READ, Slot};
use crate::counters::count;
use crate::rpc::binding::open_call;
use crate::rpc::header::{Body, Carriage, ErrorReply, Header, ParseError, Prefix, VERSION};
use crate::rpc::message::{Direction, Procedure, identify};
use crate::rpc::{Channel, Span, Work};
use core::ops::DerefMut;

/// The most Write chunks in a call. RFC 8267 asks for one.
pub(super) const MAX_WRITE_CHUNKS: usize = 8;

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Receive {
    stage: Stage,
    len: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub(super) enum Stage {
    #[default]
    Posted,
    /// Not looked at yet, or waiting for room for its Read chunks.
    Arrived,
    /// To be dropped.
    Useless,
    /// A call that is to get an error.
    Faulty(Prefix, ErrorReply),
    /// A reply or error for the requester.
    Answer,
    /// A call that is whole in its receive buffer, from this offset.
    Inline(u32, usize),
    /// A call whose Read chunks are being fetched.
    Fetching { buffer: Span, posted: u16, pending: u16 },
    /// A call that the caller has. Its buffer is kept for the chunks that the reply will fill.
    Serving(u32, Option<Procedure>),
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    pub(super) fn stage(&self, slot: usize) -> Stage {
        self.slots.get(slot).map(|slot| slot.receive.stage).unwrap_or_default()
    }

    pub(super) fn set_stage(&mut self, slot: usize, stage: Stage) {
        if let Some(slot) = self.slots.get_mut(slot) {
            slot.receive.stage = stage;
        }
    }

    /// The message in a receive buffer.
    pub(super) fn received(&self, slot: usize) -> Span {
        let len = self.slots.get(slot).map_or(0, |slot| slot.receive.len);
        Span { len, ..self.config.receive_buffer(slot) }
    }

    fn arrival(&self, nth: usize) -> Option<usize> {
        let cell = self.slots.get(self.arrivals.place(nth, &self.config))?;
        (nth < self.arrivals.len).then_some(cell.arrival.into())
    }

    pub(super) fn on_receive(&mut self, slot: usize, length: u32) {
        let receive = self.slots.get_mut(slot).map(|slot| &mut slot.receive);
        match receive.filter(|receive| receive.stage == Stage::Posted && slot < self.config.slots())
        {
            Some(receive) if length <= self.config.inline_size => {
                *receive = Receive { stage: Stage::Arrived, len: length };
            }
            _ => return self.lost = true,
        }
        if let Some(cell) = self.slots.get_mut(self.arrivals.place(self.arrivals.len, &self.config))
        {
            cell.arrival = slot as u16;
            self.arrivals.len = self.arrivals.len.wrapping_add(1);
        }
    }

    pub(super) fn on_read(&mut self, slot: usize) {
        if let Some(Stage::Fetching { pending, .. }) =
            self.slots.get_mut(slot).map(|s| &mut s.receive.stage)
        {
            *pending = pending.saturating_sub(1);
        }
    }

    /// Looks at new arrivals and posts their READs, in order, as far as memory and the queue allow.
    pub(super) fn prepare_arrivals(&mut self, channel: &mut impl Channel) {
        while let Some(slot) = self.arrival(self.arrivals.posted) {
            let message = self.received(slot).of(channel.arena());
            match self.stage(slot) {
                Stage::Arrived => match self.classify(message) {
                    Some(stage) => self.set_stage(slot, stage),
                    None => return,
                },
                Stage::Fetching { buffer, posted, pending } if !self.lost => {
                    match Layout::parse(message)
                        .and_then(|layout| layout.read(buffer, posted.into()))
                    {
                        Some(_) if !self.has_send_room() => return,
                        Some((target, remote)) => {
                            let (posted, pending) =
                                (posted.wrapping_add(1), pending.wrapping_add(1));
                            self.set_stage(slot, Stage::Fetching { buffer, posted, pending });
                            self.post(channel, READ | slot as u32, Work::Read(target, remote));
                        }
                        None => self.arrivals.posted = self.arrivals.posted.wrapping_add(1),
                    }
                }
                _ => self.arrivals.posted = self.arrivals.posted.wrapping_add(1),
            }
        }
    }

    /// Decides what a message is. Returns `None` if it has to wait for memory.
    fn classify(&mut self, message: &[u8]) -> Option<Stage> {
        let server = self.is_server();
        let header = match Header::parse(message) {
            Ok(header) => header,
            Err(ParseError::Version(prefix)) if server => {
                return Some(Stage::Faulty(
                    prefix,
                    ErrorReply::Version { low: VERSION, high: VERSION },
                ));
            }
            Err(ParseError::Malformed(prefix)) if server => {
                return Some(Stage::Faulty(prefix, ErrorReply::Chunk));
            }
            Err(ParseError::Unanswerable) => return Some(Stage::Useless),
            // A requester never sends an error.
            Err(_) => return Some(Stage::Answer),
        };
        let (carriage, chunks) = match header.body {
            Body::Message(carriage, chunks) => (carriage, chunks),
            Body::Error(_) => return Some(Stage::Answer),
            Body::Done => return Some(Stage::Useless),
        };
        // The two directions have separate XIDs and credits, so direction comes first (RFC 8167).
        let inline = message.get(header.len..).filter(|_| carriage == Carriage::Inline);
        let is_call = inline.and_then(identify).map_or(server, |(_, way)| way == Direction::Call);
        let faulty = Stage::Faulty(header.prefix, ErrorReply::Chunk);
        let offers_room = chunks.reply().is_some() || chunks.writes().next().is_some();
        Some(if !is_call {
            Stage::Answer
        } else if self.lost || self.config.asks_and_grants().1 == 0 {
            Stage::Useless
        } else if !server && (chunks.has_reads() || offers_room)
            || chunks.writes().nth(MAX_WRITE_CHUNKS).is_some()
        {
            faulty
        } else if !chunks.has_reads() && carriage == Carriage::Inline {
            Stage::Inline(header.prefix.xid, header.len)
        } else {
            let within = |layout: &Layout<'_>| {
                layout.call_len <= self.config.max_message as usize
                    && layout.room() <= self.inbound.capacity()
            };
            match Layout::parse(message).filter(within) {
                Some(layout) => Stage::Fetching {
                    buffer: self.inbound.allocate(layout.room())?,
                    posted: 0,
                    pending: 0,
                },
                None => faulty,
            }
        })
    }

    /// Deals with arrivals in order, up to the first that the caller has to see.
    pub(super) fn deliver(&mut self, channel: &mut impl Channel) -> Option<Delivery> {
        loop {
            let slot = self.arrival(0).filter(|_| self.arrivals.posted > 0)?;
            let delivery = match self.stage(slot) {
                Stage::Answer => {
                    self.loan.receive = Some(slot);
                    self.on_answer(channel, slot)
                }
                // Nobody could be answered any more.
                _ if self.lost => None,
                Stage::Faulty(prefix, error) => {
                    self.send_error(channel, slot, prefix, error).map(|()| None).ok()?
                }
                Stage::Inline(xid, start) => {
                    self.serve(channel, slot, xid, self.received(slot).after(start))
                }
                Stage::Fetching { pending: 1.., .. } => return None,
                Stage::Fetching { buffer, .. } => {
                    self.loan.inbound = buffer;
                    let (xid, call) = self.finish_fetch(channel, slot, buffer);
                    self.serve(channel, slot, xid, call)
                }
                _ => {
                    count(&mut self.counters.discarded, 1);
                    self.loan.receive = Some(slot);
                    None
                }
            };
            // A call that turned out to be faulty keeps its place until its error is sent.
            if self.lost || !matches!(self.stage(slot), Stage::Faulty(..)) {
                self.arrivals.pop(&self.config);
            }
            if delivery.is_some() {
                return delivery;
            }
            self.advance(channel);
        }
    }

    fn finish_fetch(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
        buffer: Span,
    ) -> (u32, Span) {
        let (message, room) = super::split(channel.arena(), self.received(slot), buffer);
        let Some(layout) = Layout::parse(message) else { return Default::default() };
        count(&mut self.counters.long_calls, layout.is_long().into());
        count(&mut self.counters.read_chunks, layout.has_items().into());
        let len = reassembly::weave(&layout, room).map_or(0, |()| layout.call_len);
        (layout.xid, buffer.part(0, len))
    }

    /// Hands a whole call over, if it is the call that its transport header said.
    fn serve(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
        xid: u32,
        call: Span,
    ) -> Option<Delivery> {
        let bytes = call.of(channel.arena());
        if identify(bytes) != Some((xid, Direction::Call)) {
            self.set_stage(slot, Stage::Faulty(Prefix::new(xid, 0), ErrorReply::Chunk));
            return None;
        }
        self.set_stage(slot, Stage::Serving(xid, open_call(bytes).map(|(procedure, _)| procedure)));
        count(&mut self.counters.calls_received, 1);
        Some(Delivery::Call(call))
    }
}
