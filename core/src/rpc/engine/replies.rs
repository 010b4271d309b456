//! The responder's half: answering a call, inline or through the chunks that it offered.

use super::arrivals::{MAX_WRITE_CHUNKS, Stage};
use super::outbox::Outgoing;
use super::{Engine, SendError, Slot, split};
use crate::Key;
use crate::bytes::{Writer, padded};
use crate::counters::count;
use crate::rpc::binding::{Item, find_result};
use crate::rpc::header::{Body, Carriage, Chunk, Chunks, ErrorReply, Header, Prefix, Segment};
use crate::rpc::message::{Direction, Procedure, identify};
use crate::rpc::{Binding, Channel, Span};
use core::ops::DerefMut;

/// How a reply is split up.
struct Reduction {
    /// What goes in each Write chunk, in the order of the Write list.
    items: [Option<Item>; MAX_WRITE_CHUNKS],
    /// The length of the rest.
    rest: usize,
    carriage: Carriage,
}

impl Reduction {
    /// Returns `None` if the reply does not fit the room that the call offered.
    fn new(
        (binding, procedure): (&dyn Binding, Option<Procedure>),
        chunks: Chunks<'_>,
        reply: &[u8],
        inline: usize,
    ) -> Option<Self> {
        let (mut items, mut rest, mut earliest) = ([None; MAX_WRITE_CHUNKS], reply.len(), 0);
        // Chunks pair with results in order. An empty chunk leaves its result inline (RFC 8267, 6.4.1).
        for ((nth, slot), chunk) in (0..MAX_WRITE_CHUNKS).zip(&mut items).zip(chunks.writes()) {
            let item = procedure.and_then(|procedure| find_result(binding, procedure, reply, nth));
            *slot = item.filter(|item| {
                chunk.segments().next().is_some()
                    && item.start >= earliest
                    && item.bytes(reply).is_some()
            });
            if let Some(item) = slot {
                (item.len as u64 <= chunk.bytes()).then_some(())?;
                (rest, earliest) = (rest.checked_sub(padded(item.len))?, item.end());
            }
        }
        let carriage = if rest <= inline.checked_sub(chunks.reply_header_len())? {
            Carriage::Inline
        } else {
            chunks.reply().filter(|chunk| rest as u64 <= chunk.bytes()).map(|_| Carriage::Chunk)?
        };
        Some(Self { items, rest, carriage })
    }

    fn placed(&self) -> usize {
        self.items.iter().flatten().fold(0, |sum, item| sum.saturating_add(item.len))
    }

    fn in_reply_chunk(&self) -> usize {
        if self.carriage == Carriage::Chunk { self.rest } else { 0 }
    }

    /// The bytes that go by WRITE.
    fn bulk(&self) -> usize {
        self.placed().saturating_add(self.in_reply_chunk())
    }

    /// Writes the message to `send`, and the data of its WRITEs to `bulk`. Returns its length.
    fn write(
        &self,
        prefix: Prefix,
        chunks: Chunks<'_>,
        reply: &[u8],
        send: &mut [u8],
        bulk: &mut [u8],
    ) -> Option<usize> {
        let writes = chunks
            .writes()
            .zip(&self.items)
            .map(|(chunk, item)| fill(chunk, item.map_or(0, |i| i.len)));
        let long = chunks.reply().map(|chunk| fill(chunk, self.in_reply_chunk()));
        let header_len = prefix.encode(self.carriage, [], writes, long, send)?;
        let (mut inline, mut bulk) = (Writer::new(send.get_mut(header_len..)?), Writer::new(bulk));
        self.items.iter().flatten().try_for_each(|item| bulk.push(item.bytes(reply)?))?;
        let rest = if self.carriage == Carriage::Inline { &mut inline } else { &mut bulk };
        write_without(reply, self.items.iter().flatten(), rest)?;
        header_len.checked_add(inline.len())
    }
}

/// Writes a message without some items and their padding. Their length words stay.
pub(super) fn write_without<'a>(
    message: &[u8],
    items: impl Iterator<Item = &'a Item>,
    out: &mut Writer<'_>,
) -> Option<()> {
    let mut at = 0;
    for item in items {
        out.push(message.get(at..item.start)?)?;
        at = item.end();
    }
    out.push(message.get(at..)?)
}

/// A chunk's segments with the lengths that `len` bytes fill, in order.
fn fill(chunk: Chunk<'_>, len: usize) -> impl Iterator<Item = Segment> {
    chunk.segments().scan(len as u32, |left, segment| {
        let length = segment.length.min(*left);
        *left = left.wrapping_sub(length);
        Some(Segment { length, ..segment })
    })
}

/// The handle to invalidate, if all of a call's segments have the same one. With several, one may
/// be the pad segment that Linux keeps for the life of the connection.
fn sole_handle(chunks: Chunks<'_>) -> Option<Key> {
    let mut keys =
        chunks.reads().map(|read| read.segment).chain(chunks.targets()).map(|s| s.remote.key);
    let first = keys.next()?;
    keys.all(|key| key == first).then_some(first)
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// Sends a whole RPC reply, to the call that has its XID.
    pub fn reply(&mut self, channel: &mut impl Channel, reply: &[u8]) -> Result<(), SendError> {
        self.advance(channel);
        let Some((xid, Direction::Reply)) = identify(reply) else { return Err(SendError::NotRpc) };
        let buffer = self.next_send_buffer()?;
        let (slot, procedure) = self.serving(xid)?;
        let Some(outgoing) = self.compose(channel.arena(), slot, procedure, reply, buffer)? else {
            return self.refuse(channel, xid).and(Err(SendError::TooLarge));
        };
        self.repost(channel, slot);
        self.send(channel, outgoing);
        Ok(())
    }

    /// Ends a call with ERR_CHUNK in place of a reply. Every call needs one or the other, or its
    /// credit never returns.
    pub fn refuse(&mut self, channel: &mut impl Channel, xid: u32) -> Result<(), SendError> {
        self.advance(channel);
        let (slot, _) = self.serving(xid)?;
        self.send_error(channel, slot, Prefix::new(xid, 0), ErrorReply::Chunk)
    }

    fn serving(&self, xid: u32) -> Result<(usize, Option<Procedure>), SendError> {
        let found = (0..self.config.slots()).find_map(|slot| match self.stage(slot) {
            Stage::Serving(serving, procedure) if serving == xid => Some((slot, procedure)),
            _ => None,
        });
        found.ok_or(SendError::UnknownXid)
    }

    /// Lays a reply out in `buffer` and the outbound pool. Gives `None` if it can never fit.
    fn compose(
        &mut self,
        arena: &mut [u8],
        slot: usize,
        procedure: Option<Procedure>,
        reply: &[u8],
        buffer: Span,
    ) -> Result<Option<Outgoing>, SendError> {
        let everything =
            Span { offset: buffer.offset, len: (arena.len() as u32).saturating_sub(buffer.offset) };
        let (call, later) = split(arena, self.received(slot), everything);
        let Ok(Header { prefix, body: Body::Message(_, chunks), .. }) = Header::parse(call) else {
            return Ok(None);
        };
        let fits = |reduction: &Reduction| {
            reply.len() <= self.config.max_message as usize
                && reduction.bulk() <= self.outbound.capacity()
        };
        let reduction =
            Reduction::new((self.config.binding, procedure), chunks, reply, buffer.len as usize);
        let Some(reduction) = reduction.filter(fits) else { return Ok(None) };

        let bulk = self.outbound.allocate(reduction.bulk()).ok_or(SendError::Busy)?;
        let (send, pools) = later.split_at_mut_checked(buffer.len as usize).unwrap_or_default();
        let within = Span {
            offset: bulk.offset.wrapping_sub(buffer.offset).wrapping_sub(buffer.len),
            ..bulk
        };
        let prefix = Prefix::new(prefix.xid, self.config.asks_and_grants().1);
        let Some(len) = reduction.write(prefix, chunks, reply, send, within.of_mut(pools)) else {
            self.outbound.free(bulk);
            return Ok(None);
        };
        let invalidate = sole_handle(chunks).filter(|_| self.terms.remote_invalidation);
        count(&mut self.counters.write_chunks, (reduction.placed() > 0).into());
        count(&mut self.counters.long_replies, (reduction.carriage == Carriage::Chunk).into());
        count(&mut self.counters.invalidations, invalidate.is_some().into());
        Ok(Some(Outgoing { len: len as u32, bulk, invalidate, ..Outgoing::default() }))
    }

    /// Answers the call in `slot` with an error that has the call's XID and version.
    pub(super) fn send_error(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
        call: Prefix,
        error: ErrorReply,
    ) -> Result<(), SendError> {
        let buffer = self.next_send_buffer()?.of_mut(channel.arena());
        let prefix = Prefix { credits: self.config.asks_and_grants().1, ..call };
        let len = prefix.encode_error(error, buffer).ok_or(SendError::TooLarge)?;
        count(&mut self.counters.errors_sent, 1);
        self.repost(channel, slot);
        self.send(channel, Outgoing { len: len as u32, ..Outgoing::default() });
        Ok(())
    }
}
