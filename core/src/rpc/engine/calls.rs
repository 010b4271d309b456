//! The requester: sending a call with the chunks that it needs, and receiving its reply.

use super::outgoing::Outgoing;
use super::reassembly::reassemble_reply;
use super::{CallFailure, Delivery, Engine, SendError, Slot};
use crate::bytes::{Writer, padded, put, range};
use crate::counters::count;
use crate::invariant::Bounded;
use crate::rpc::binding::{Item, find_result, unsealed_call, write_reduced};
use crate::rpc::header::*;
use crate::rpc::message::{Direction, MAX_REPLY_HEADER, Procedure, identify};
use crate::rpc::{Channel, Plan, Span};
use crate::{Access, Key};
use core::ops::DerefMut;

/// The length of a header with a Write chunk of one segment. One with a Reply chunk is shorter.
const HEADER_WITH_CHUNK: usize = MIN_LEN + 24;

/// The chunk that a call offers for its reply. Like Linux's client, it never offers both kinds.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum ResultChunk {
    None,
    /// A Write chunk of this many bytes, for a DDP-eligible result of this procedure.
    Write(u32, Procedure),
    /// A Reply chunk of this many bytes, for a Long Reply.
    Reply(u32),
}

/// A call that waits for its reply.
#[derive(Clone, Copy, Hash)]
pub(super) struct PendingCall {
    xid: u32,
    /// The Read chunk's data, in the outbound pool. It is empty if there is no Read chunk.
    pub read_chunk: Span,
    pub read_key: Option<Key>,
    pub result_chunk: ResultChunk,
    /// The memory, in the inbound pool, that holds `result_chunk` and then the whole reply.
    pub reply_buffer: Span,
    pub write_key: Option<Key>,
}

impl PendingCall {
    pub fn keys(&self) -> impl Iterator<Item = Key> {
        self.read_key.into_iter().chain(self.write_key)
    }
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// Sends a whole RPC call. From a server it is a callback, which must fit inline, as must its
    /// reply. Exactly one [`super::Event::Reply`] or [`super::Event::Failed`] follows.
    pub fn call(&mut self, channel: &mut impl Channel, call: &[u8]) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_call(channel, call))
    }

    fn send_call(&mut self, channel: &mut impl Channel, call: &[u8]) -> Result<(), SendError> {
        let Some((xid, Direction::Call)) = identify(call) else { return Err(SendError::NotRpc) };
        let requested = self.config.credits_requested();
        if requested == 0 {
            return Err(SendError::NoBackchannel);
        }
        if self.find_call(xid).is_some() {
            return Err(SendError::DuplicateXid);
        }
        let send_buffer = self.next_send_buffer()?;
        let (result_chunk, read_item) = self.choose_chunks(call)?;
        if !self.credits.allow_call(requested) {
            return Err(SendError::Busy);
        }
        let slot = self.slots.iter().position(|slot| slot.call.is_none());
        let slot = self.expect(slot, "every credit has a slot").ok_or(SendError::ConnectionLost)?;

        let reply_buffer = self.inbound.allocate(self.reply_buffer_len(result_chunk));
        let reply_buffer = reply_buffer.ok_or(SendError::Busy)?;
        let Some(read_chunk) = self.outbound.allocate(read_item.map_or(0, |item| item.len)) else {
            self.free_inbound(reply_buffer);
            return Err(SendError::Busy);
        };
        let mut pending = PendingCall {
            xid,
            read_chunk,
            read_key: None,
            result_chunk,
            reply_buffer,
            write_key: None,
        };
        let Some(len) = self.encode_call(channel, &mut pending, call, read_item, send_buffer)
        else {
            self.release_chunks(channel, &pending);
            self.free_inbound(reply_buffer);
            return Err(SendError::ConnectionLost);
        };
        self.slot(slot).ok_or(SendError::ConnectionLost)?.call = Some(pending);
        self.credits.on_call();
        let position = read_item.map(|item| item.start);
        count(&mut self.counters.calls_sent, 1);
        count(&mut self.counters.long_calls, (position == Some(0)).into());
        count(&mut self.counters.read_chunks, matches!(position, Some(1..)).into());
        self.send(channel, Outgoing::inline(len));
        Ok(())
    }

    fn find_call(&self, xid: u32) -> Option<usize> {
        self.slots.iter().position(|slot| slot.call.as_ref().is_some_and(|call| call.xid == xid))
    }

    /// The chunk to offer for the reply, and the part of the call that goes in a Read chunk: its
    /// DDP-eligible argument if the rest then fits inline, or else all of it (RFC 8166, 3.5.3).
    fn choose_chunks(&self, call: &[u8]) -> Result<(ResultChunk, Option<Item>), SendError> {
        let threshold = self.terms.inline_send as usize;
        let fits = |header_len: usize, len: usize| header_len.plus(len) <= threshold;
        if self.is_server() {
            // Callbacks use no chunks (RFC 8167, 5.3).
            let inline = fits(MIN_LEN, call.len()).then_some((ResultChunk::None, None));
            return inline.ok_or(SendError::TooLarge);
        }
        if call.len() > self.config.max_message as usize {
            return Err(SendError::TooLarge);
        }
        let header = unsealed_call(call);
        let plan = header.and_then(|header| {
            Some(self.config.binding.plan(header.procedure, call.get(header.len..)?))
        });
        let plan = plan.unwrap_or(Plan::UNKNOWN);
        let result_chunk = self.choose_result_chunk(&plan, header.map(|header| header.procedure));
        let header_len =
            if result_chunk == ResultChunk::None { MIN_LEN } else { HEADER_WITH_CHUNK };
        if fits(header_len, call.len()) {
            return Ok((result_chunk, None));
        }
        let argument = plan
            .argument
            .zip(header)
            .and_then(|(offset, header)| Item::at(call, header.len.checked_add(offset)?));
        let rest_fits = |item: &Item| {
            item.bytes(call).is_some()
                && fits(header_len.plus(READ_ENTRY_LEN), call.len().minus(padded(item.len)))
        };
        let item = argument.filter(rest_fits).unwrap_or(Item { start: 0, len: call.len() });
        if item.len > self.outbound.capacity() {
            return Err(SendError::TooLarge);
        }
        Ok((result_chunk, Some(item)))
    }

    /// A reply that may exceed the inline threshold needs a chunk (RFC 8166, 4.3.3). The plan's
    /// sizes may be `u32::MAX`, for unknown, so sums of them saturate.
    fn choose_result_chunk(&self, plan: &Plan, procedure: Option<Procedure>) -> ResultChunk {
        let longest = match plan.max_results {
            u32::MAX => self.config.max_unknown_reply,
            known => known.saturating_add(MAX_REPLY_HEADER),
        };
        let longest = longest.min(self.config.max_message);
        let fits = |header_len: usize, len: u32| {
            (header_len as u32).saturating_add(len) <= self.terms.inline_receive
        };
        if fits(MIN_LEN, longest) {
            return ResultChunk::None;
        }
        if let Some((result_len, procedure)) = plan.result.zip(procedure) {
            let reduced_len =
                plan.max_results.saturating_sub(result_len).saturating_add(MAX_REPLY_HEADER);
            // RFC 8166, 3.4.6.2 forbids writing the XDR padding, but some servers do, so the chunk
            // includes it.
            let len = padded(result_len.min(longest) as usize) as u32;
            let chunk = ResultChunk::Write(len, procedure);
            if fits(HEADER_WITH_CHUNK, reduced_len)
                && self.reply_buffer_len(chunk) <= self.inbound.capacity()
            {
                return chunk;
            }
        }
        match longest.min(self.inbound.capacity() as u32) {
            0 => ResultChunk::None,
            len => ResultChunk::Reply(len),
        }
    }

    /// The margin on each side of a Write chunk in its reply buffer. The reduced reply is copied
    /// into the margins, so that the reply becomes contiguous and the chunk's data need not move.
    fn write_chunk_margin(&self) -> usize {
        self.config.inline_size as usize
    }

    fn reply_buffer_len(&self, chunk: ResultChunk) -> usize {
        match chunk {
            ResultChunk::None => 0,
            ResultChunk::Write(len, _) => self.write_chunk_margin().times(2).plus(len as usize),
            ResultChunk::Reply(len) => len as usize,
        }
    }

    /// Fills and exposes the chunks, and writes the message to `send_buffer`. Returns its length,
    /// or `None` if the connection is lost.
    fn encode_call(
        &mut self,
        channel: &mut impl Channel,
        pending: &mut PendingCall,
        call: &[u8],
        read_item: Option<Item>,
        send_buffer: Span,
    ) -> Option<usize> {
        let mut read = None;
        if let Some(Item { start, len }) = read_item {
            // Fill the chunk before exposing it: the requester must not touch memory that the
            // responder can reach (RFC 8166, 4.4.1).
            let chunk = self.bytes_mut(channel, pending.read_chunk)?;
            let copied = range(call, start, len).and_then(|data| put(chunk, 0, data));
            self.expect(copied, "a Read chunk is as long as its item")?;
            let segment = self.expose(channel, pending.read_chunk, Access::REMOTE_READ)?;
            pending.read_key = Some(segment.remote.key);
            read = Some(ReadSegment { position: start as u32, segment });
        }
        let (mut write, mut reply) = (None, None);
        match pending.result_chunk {
            ResultChunk::None => {}
            ResultChunk::Write(len, _) => {
                let chunk = pending.reply_buffer.part(self.write_chunk_margin(), len as usize);
                let chunk = self.expect(chunk, "a Write chunk is within its reply buffer")?;
                write = Some([self.expose(channel, chunk, Access::REMOTE_WRITE)?]);
            }
            ResultChunk::Reply(_) => {
                reply = Some([self.expose(channel, pending.reply_buffer, Access::REMOTE_WRITE)?]);
            }
        }
        pending.write_key = write.or(reply).map(|[segment]| segment.remote.key);

        let is_long_call = read_item.is_some_and(|item| item.start == 0);
        let carriage = if is_long_call { Carriage::Chunk } else { Carriage::Inline };
        let prefix = Prefix::new(pending.xid, self.config.credits_requested());
        let send = self.bytes_mut(channel, send_buffer)?;
        let len = prefix.encode(carriage, read, write, reply, send).and_then(|header_len| {
            let mut inline = Writer::new(send.get_mut(header_len..)?);
            if !is_long_call {
                write_reduced(call, read_item.iter(), &mut inline)?;
            }
            Some(header_len.plus(inline.len()))
        });
        self.expect(len, "a call's chunks were chosen so that the rest fits inline")
    }

    /// Lets the peer reach a chunk. If the channel refuses, the connection is lost.
    fn expose(
        &mut self,
        channel: &mut impl Channel,
        span: Span,
        access: Access,
    ) -> Option<Segment> {
        let remote = self.or_lost(channel.expose(span, access).ok())?;
        self.exposures = self.exposures.plus(1);
        Some(Segment { remote, length: span.len })
    }

    /// Invalidates a call's keys, and frees its Read chunk.
    fn release_chunks(&mut self, channel: &mut impl Channel, pending: &PendingCall) {
        for key in pending.keys() {
            channel.conceal(key);
            self.exposures = self.exposures.minus(1);
        }
        self.free_outbound(pending.read_chunk);
    }

    /// Ends the call in `slot`. Its reply buffer is lent to the caller with the event that follows.
    fn end_call(&mut self, channel: &mut impl Channel, slot: usize) -> Option<PendingCall> {
        let pending = self.slot(slot)?.call.take();
        let pending = self.expect(pending, "only an outstanding call ends")?;
        self.release_chunks(channel, &pending);
        self.credits.on_end();
        self.loan.inbound = pending.reply_buffer;
        Some(pending)
    }

    /// On a lost connection, fails one of the calls that are still outstanding.
    pub(super) fn fail_next_call(&mut self, channel: &mut impl Channel) -> Option<Delivery> {
        let slot = self.lost.then(|| self.slots.iter().position(|slot| slot.call.is_some()))??;
        Some(Delivery::Failed(self.end_call(channel, slot)?.xid, CallFailure::ConnectionLost))
    }

    /// Handles the reply or RDMA_ERROR in a receive buffer.
    pub(super) fn on_reply(&mut self, channel: &mut impl Channel, slot: usize) -> Option<Delivery> {
        let received = self.received(slot)?;
        let (xid, grant) = match Header::parse(self.bytes(channel, received)?) {
            Ok(header) => (header.prefix.xid, Some(header.prefix.credits)),
            // RFC 8166, 4.5 would discard these, but the call would then wait for ever. So it
            // fails, and only the grant is ignored.
            Err(ParseError::Version(prefix) | ParseError::Malformed(prefix)) => (prefix.xid, None),
            Err(ParseError::Unanswerable) => {
                impossible!("a header without an XID was discarded on arrival");
                return self.or_lost(None);
            }
        };
        let Some(call) = self.find_call(xid) else {
            count(&mut self.counters.discarded, 1);
            return None;
        };
        // Invalidate the keys before reading the reply, so that the peer cannot change it once it
        // has been checked (RFC 8166, 4.4.1).
        let pending = self.end_call(channel, call)?;
        if let Some(credits) = grant {
            self.credits.on_grant(credits);
        }
        let reply = self.locate_reply(channel, received, &pending).and_then(|reply| {
            let bytes = self.bytes(channel, reply).ok_or(CallFailure::ConnectionLost)?;
            // The two XIDs must be the same (RFC 8166, 4.2.1).
            let is_ours = identify(bytes) == Some((xid, Direction::Reply));
            is_ours.then_some(reply).ok_or(CallFailure::BadReply)
        });
        Some(match reply {
            Ok(reply) => Delivery::Reply(xid, reply),
            Err(failure) => Delivery::Failed(xid, failure),
        })
    }

    /// Checks a reply's chunks against those that its call offered, reassembles it if it used a
    /// Write chunk, and returns where the whole reply is.
    fn locate_reply(
        &mut self,
        channel: &mut impl Channel,
        received: Span,
        pending: &PendingCall,
    ) -> Result<Span, CallFailure> {
        let (bad, lost) = (CallFailure::BadReply, CallFailure::ConnectionLost);
        let (message, buffer) = self.borrow(channel, received, pending.reply_buffer).ok_or(lost)?;
        let header = Header::parse(message).map_err(|_| bad)?;
        let (carriage, chunks) = match header.body {
            // A reply's Read list must be empty (RFC 8166, 4.3.1).
            Body::Message(carriage, chunks) if !chunks.has_reads() => (carriage, chunks),
            Body::Error(error) => return Err(error.into()),
            _ => return Err(bad),
        };
        let in_write_chunks = chunks.writes().map(Chunk::bytes).fold(0, u64::plus);
        let in_reply_chunk = chunks.reply().map_or(0, Chunk::bytes);
        let reply = match (carriage, pending.result_chunk, in_write_chunks, in_reply_chunk) {
            (Carriage::Inline, _, 0, 0) => received.after(header.len),
            (Carriage::Chunk, ResultChunk::Reply(offered), 0, len) if len <= offered.into() => {
                count(&mut self.counters.long_replies, 1);
                pending.reply_buffer.part(0, len as usize)
            }
            (Carriage::Inline, ResultChunk::Write(offered, procedure), len, 0)
                if len <= offered.into() =>
            {
                let reduced = message.get(header.len..).ok_or(bad)?;
                let item = find_result(self.config.binding, procedure, reduced, 0)
                    .filter(|item| [item.len, padded(item.len)].contains(&(len as usize)))
                    .ok_or(bad)?;
                count(&mut self.counters.write_chunks, 1);
                reassemble_reply(buffer, self.write_chunk_margin(), reduced, item)
                    .and_then(|(start, len)| pending.reply_buffer.part(start, len))
            }
            _ => return Err(bad),
        };
        self.expect(reply, "a checked reply is within its buffer").ok_or(lost)
    }
}
