//! The requester's half: sending a call with the chunks that it needs, and making its reply whole.

use super::outbox::Outgoing;
use super::replies::write_without;
use super::{CallFailure, Delivery, Engine, SendError, Slot, split};
use crate::bytes::{Writer, padded, padding, put};
use crate::counters::count;
use crate::rpc::binding::{Item, find_result, open_call};
use crate::rpc::header::*;
use crate::rpc::message::{Direction, MAX_REPLY_HEADER, Procedure, identify};
use crate::rpc::{Channel, Plan, Span};
use crate::{Access, Key};
use core::ops::DerefMut;

/// The most that a call's header has besides a Read list: one chunk of one segment.
const HEADER_WITH_ROOM: usize = MIN_LEN + 24;

/// The room that a call offers for its reply. Like Linux, it never offers both kinds.
#[derive(Clone, Copy, PartialEq, Hash)]
enum Room {
    None,
    /// A Write chunk of this many bytes, for a result of this procedure.
    Write(u32, Procedure),
    /// A Reply chunk.
    Reply(u32),
}

/// A call that waits for its reply.
#[derive(Clone, Copy, Hash)]
pub(super) struct Pending {
    xid: u32,
    room: Room,
    /// The Read chunk's data, in the outbound pool.
    argument: Span,
    /// Where the reply is put together, in the inbound pool.
    landing: Span,
    keys: [Option<Key>; 2],
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// Sends a whole RPC call. From a server it is a callback, which must fit inline, as must its
    /// reply. Exactly one [`super::Event::Reply`] or [`super::Event::Failed`] follows.
    pub fn call(&mut self, channel: &mut impl Channel, call: &[u8]) -> Result<(), SendError> {
        self.advance(channel);
        let Some((xid, Direction::Call)) = identify(call) else { return Err(SendError::NotRpc) };
        let asks = self.config.asks_and_grants().0;
        if asks == 0 {
            return Err(SendError::NoBackchannel);
        }
        if self.pending(xid).is_some() {
            return Err(SendError::DuplicateXid);
        }
        let buffer = self.next_send_buffer()?;
        let (room, moved) = self.shape(call)?;
        if !self.credits.allow_call(asks) {
            return Err(SendError::Busy);
        }
        let landing = self.inbound.allocate(self.landing_len(room)).ok_or(SendError::Busy)?;
        let Some(argument) = self.outbound.allocate(moved.map_or(0, |item| item.len)) else {
            self.inbound.free(landing);
            return Err(SendError::Busy);
        };

        let mut pending = Pending { xid, room, argument, landing, keys: [None; 2] };
        let Some(len) = self.write_call(channel, &mut pending, call, moved, buffer) else {
            self.inbound.free(landing);
            self.withdraw(channel, &pending);
            self.lost = true;
            return Err(SendError::ConnectionLost);
        };
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.call.is_none()) {
            slot.call = Some(pending);
            self.credits.on_call();
        }
        count(&mut self.counters.calls_sent, 1);
        count(&mut self.counters.long_calls, moved.is_some_and(|item| item.start == 0).into());
        count(&mut self.counters.read_chunks, moved.is_some_and(|item| item.start != 0).into());
        self.send(channel, Outgoing { len: len as u32, ..Outgoing::default() });
        Ok(())
    }

    fn pending(&self, xid: u32) -> Option<usize> {
        self.slots.iter().position(|slot| slot.call.as_ref().is_some_and(|call| call.xid == xid))
    }

    /// The room to offer, and what of the call has to go in a Read chunk.
    fn shape(&self, call: &[u8]) -> Result<(Room, Option<Item>), SendError> {
        let inline = self.terms.inline_send as usize;
        let fits = |header: usize, len: usize| header.saturating_add(len) <= inline;
        if self.is_server() {
            return fits(MIN_LEN, call.len())
                .then_some((Room::None, None))
                .ok_or(SendError::TooLarge);
        }
        let open = open_call(call);
        let plan = open.and_then(|(procedure, start)| {
            Some(self.config.binding.plan(procedure, call.get(start..)?))
        });
        let plan = plan.unwrap_or(Plan::UNKNOWN);
        let room = self.room(&plan, open.map(|(procedure, _)| procedure));
        let header = if room == Room::None { MIN_LEN } else { HEADER_WITH_ROOM };
        let argument = plan
            .argument
            .zip(open)
            .and_then(|(at, (_, start))| Item::at(call, start.checked_add(at)?));
        let enough = |item: &Item| {
            let rest = call.len().saturating_sub(padded(item.len));
            item.bytes(call).is_some() && fits(header.saturating_add(READ_ENTRY_LEN), rest)
        };
        let whole = Item { start: 0, len: call.len() };
        let moved = (!fits(header, call.len())).then(|| argument.filter(enough).unwrap_or(whole));
        if call.len() > self.config.max_message as usize
            || moved.is_some_and(|i| i.len > self.outbound.capacity())
        {
            return Err(SendError::TooLarge);
        }
        Ok((room, moved))
    }

    fn room(&self, plan: &Plan, procedure: Option<Procedure>) -> Room {
        let longest =
            plan.max_results.saturating_add(MAX_REPLY_HEADER).min(self.config.max_message);
        let fits = |header: usize, len: u32| {
            (header as u32).saturating_add(len) <= self.terms.inline_receive
        };
        if fits(MIN_LEN, longest) {
            return Room::None;
        }
        if let Some((most, procedure)) = plan.result.zip(procedure) {
            let rest = plan.max_results.saturating_sub(most).saturating_add(MAX_REPLY_HEADER);
            // Padded, because some servers write the padding too.
            let room = Room::Write(padded(most.min(longest) as usize) as u32, procedure);
            if fits(HEADER_WITH_ROOM, rest) && self.landing_len(room) <= self.inbound.capacity() {
                return room;
            }
        }
        match longest.min(self.inbound.capacity() as u32) {
            0 => Room::None,
            len => Room::Reply(len),
        }
    }

    /// A Write chunk has an inline message's worth of margin on each side. The rest of the reply
    /// is copied there, so that the reply becomes whole and the data need not move.
    fn landing_len(&self, room: Room) -> usize {
        match room {
            Room::None => 0,
            Room::Write(len, _) => {
                (len as usize).saturating_add((self.config.inline_size as usize) << 1)
            }
            Room::Reply(len) => len as usize,
        }
    }

    /// Exposes the chunks, and writes the message to `buffer`. Returns its length.
    fn write_call(
        &self,
        channel: &mut impl Channel,
        pending: &mut Pending,
        call: &[u8],
        moved: Option<Item>,
        buffer: Span,
    ) -> Option<usize> {
        let [read_key, write_key] = &mut pending.keys;
        let mut expose = |span: Span, access, key: &mut Option<Key>| {
            let remote = channel.expose(span, access).ok()?;
            *key = Some(remote.key);
            Some(Segment { remote, length: span.len })
        };
        let (mut read, mut write, mut reply) = (None, None, None);
        if let Some(item) = moved {
            let segment = expose(pending.argument, Access::REMOTE_READ, read_key)?;
            read = Some(ReadSegment { position: item.start as u32, segment });
        }
        match pending.room {
            Room::None => {}
            Room::Write(len, _) => {
                let chunk = pending.landing.part(self.config.inline_size as usize, len as usize);
                write = Some([expose(chunk, Access::REMOTE_WRITE, write_key)?]);
            }
            Room::Reply(_) => {
                reply = Some([expose(pending.landing, Access::REMOTE_WRITE, write_key)?])
            }
        }

        let arena = channel.arena();
        if let Some(Item { start, len }) = moved {
            put(pending.argument.of_mut(arena), 0, crate::bytes::range(call, start, len)?)?;
        }
        let long = moved.is_some_and(|item| item.start == 0);
        let carriage = if long { Carriage::Chunk } else { Carriage::Inline };
        let send = buffer.of_mut(arena);
        let prefix = Prefix::new(pending.xid, self.config.asks_and_grants().0);
        let header_len = prefix.encode(carriage, read, write, reply, send)?;
        let mut inline = Writer::new(send.get_mut(header_len..)?);
        if !long {
            write_without(call, moved.iter(), &mut inline)?;
        }
        header_len.checked_add(inline.len())
    }

    /// Takes a call's memory back from the peer.
    fn withdraw(&mut self, channel: &mut impl Channel, pending: &Pending) {
        pending.keys.into_iter().flatten().for_each(|key| channel.conceal(key));
        self.outbound.free(pending.argument);
    }

    /// Ends the call in `slot`. Its landing is lent to the caller with the event that follows.
    fn end_call(&mut self, channel: &mut impl Channel, slot: usize) -> Option<Pending> {
        let pending = self.slots.get_mut(slot)?.call.take()?;
        self.withdraw(channel, &pending);
        self.credits.on_end();
        self.loan.inbound = pending.landing;
        Some(pending)
    }

    /// On a lost connection, fails one of the calls that are left.
    pub(super) fn abandon_call(&mut self, channel: &mut impl Channel) -> Option<Delivery> {
        let slot = self.lost.then(|| self.slots.iter().position(|slot| slot.call.is_some()))??;
        Some(Delivery::Failed(self.end_call(channel, slot)?.xid, CallFailure::ConnectionLost))
    }

    /// Handles the reply or error in a receive buffer.
    pub(super) fn on_answer(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
    ) -> Option<Delivery> {
        let received = self.received(slot);
        let (prefix, trusted) = match Header::parse(received.of(channel.arena())) {
            Ok(header) => (header.prefix, true),
            Err(ParseError::Version(prefix) | ParseError::Malformed(prefix)) => (prefix, false),
            Err(ParseError::Unanswerable) => return None,
        };
        // The keys go first, so that the peer cannot change the reply once it has been checked.
        let Some(pending) = self.pending(prefix.xid).and_then(|call| self.end_call(channel, call))
        else {
            count(&mut self.counters.discarded, 1);
            return None;
        };
        if trusted {
            self.credits.on_grant(prefix.credits);
        }
        let arena = channel.arena();
        let whole = self.assemble(arena, received, &pending).and_then(|reply| {
            let expected = identify(reply.of(arena)) == Some((prefix.xid, Direction::Reply));
            expected.then_some(reply).ok_or(CallFailure::BadReply)
        });
        Some(whole.map_or_else(|failure| Delivery::Failed(prefix.xid, failure), Delivery::Reply))
    }

    /// Makes a reply whole, and says where it is.
    fn assemble(
        &mut self,
        arena: &mut [u8],
        received: Span,
        pending: &Pending,
    ) -> Result<Span, CallFailure> {
        let bad = CallFailure::BadReply;
        let landing = if pending.room == Room::None {
            self.config.inbound_area().part(0, 0)
        } else {
            pending.landing
        };
        let (message, room) = split(arena, received, landing);
        let header = Header::parse(message).map_err(|_| bad)?;
        let (carriage, chunks) = match header.body {
            Body::Message(carriage, chunks) if !chunks.has_reads() => (carriage, chunks),
            Body::Error(error) => return Err(error.into()),
            _ => return Err(bad),
        };
        let placed = chunks.writes().fold(0, |sum: u64, chunk| sum.saturating_add(chunk.bytes()));
        match (carriage, pending.room, placed, chunks.reply().map_or(0, Chunk::bytes)) {
            (Carriage::Inline, _, 0, 0) => Ok(received.after(header.len)),
            (Carriage::Chunk, Room::Reply(most), 0, len) if len <= most.into() => {
                count(&mut self.counters.long_replies, 1);
                Ok(landing.part(0, len as usize))
            }
            (Carriage::Inline, Room::Write(most, procedure), placed, 0)
                if placed <= most.into() =>
            {
                let reduced = message.get(header.len..).ok_or(bad)?;
                let item = find_result(self.config.binding, procedure, reduced, 0)
                    .filter(|item| [item.len, padded(item.len)].contains(&(placed as usize)));
                let margin = self.config.inline_size as usize;
                let (start, len) =
                    item.and_then(|item| surround(room, margin, reduced, item)).ok_or(bad)?;
                count(&mut self.counters.write_chunks, 1);
                Ok(landing.part(start, len))
            }
            _ => Err(bad),
        }
    }
}

/// Copies a reduced reply around the item's data, which is at `margin` in `room`. Returns where
/// the whole reply starts, and its length.
fn surround(room: &mut [u8], margin: usize, reduced: &[u8], item: Item) -> Option<(usize, usize)> {
    let (head, tail) = reduced.split_at_checked(item.start)?;
    let start = margin.checked_sub(head.len())?;
    let mut out = Writer::new(room.get_mut(start..)?);
    out.push(head)?;
    out.reserve(item.len)?;
    out.zeros(padding(item.len))?;
    out.push(tail)?;
    Some((start, out.len()))
}
