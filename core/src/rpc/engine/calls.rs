//! The requester: sending a call with the chunks that it needs.

use super::access::Source;
use super::chunks::{ReadChunk, ResultChunk};
use super::outgoing::Outgoing;
use super::{Direct, Engine, SendError, Slot, Wait};
use crate::bytes::{Writer, put, range};
use crate::counters::count;
use crate::invariant::Bounded;
use crate::rpc::binding::{Item, write_reduced};
use crate::rpc::header::{Carriage, Prefix, ReadSegment, Segment};
use crate::rpc::message::{Direction, identify};
use crate::rpc::{Channel, ChannelError, Span};
use crate::{Access, Key, Remote};
use core::ops::DerefMut;

/// A call that waits for its reply.
#[derive(Clone, Copy, Hash)]
pub(super) struct PendingCall {
    pub xid: u32,
    /// The Read chunk's data, in the outbound pool. It is empty if there is no Read chunk, or if
    /// that is the caller's own memory.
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
        self.call_direct(channel, call, &Direct::default())
    }

    /// As [`Self::call`], with bulk data in the caller's own memory, which is never copied. With
    /// [`Direct::argument`], `call` lacks that argument's bytes and padding. With
    /// [`Direct::result`], the event may be [`super::Event::DirectReply`].
    ///
    /// The peer can reach that memory and no other, each part through a key of its own, until
    /// [`Self::poll`] gives the call's event or until [`Self::revoke`]. After an error it cannot.
    #[doc(alias = "DDP", alias = "zero copy")]
    pub fn call_direct(
        &mut self,
        channel: &mut impl Channel,
        call: &[u8],
        direct: &Direct,
    ) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_call(channel, Source::Bytes(call), direct))
    }

    /// Ends the peer's access to the memory that [`Self::call_direct`] gave with this XID, at once.
    /// The call keeps its credit, and its event still follows. A peer that then uses the memory
    /// gets a remote access error, which loses the connection.
    pub fn revoke(&mut self, channel: &mut impl Channel, xid: u32) -> Result<(), SendError> {
        let slot = self.find_call(xid).and_then(|slot| self.slot(slot)?.call.as_mut());
        let call = slot.ok_or(SendError::UnknownXid)?;
        let read = call.read_key.take_if(|_| call.read_chunk.len == 0);
        let write = call.write_key.take_if(|_| call.reply_buffer.len == 0);
        self.invalidate(channel, read.into_iter().chain(write));
        self.check_invariants();
        Ok(())
    }

    /// Checks what does not depend on a call's chunks, and returns its send buffer.
    pub(super) fn admit_call(
        &mut self,
        channel: &mut impl Channel,
        xid: u32,
    ) -> Result<Span, SendError> {
        if self.config.credits_requested() == 0 {
            return Err(SendError::NoBackchannel);
        }
        if self.find_call(xid).is_some() {
            return Err(SendError::DuplicateXid);
        }
        let send_buffer = self.next_send_buffer()?;
        self.is_connected(channel).then_some(send_buffer).ok_or(SendError::NotConnected)
    }

    pub(super) fn require_credit(&mut self) -> Result<(), SendError> {
        if self.credits.allow_call(self.config.credits_requested()) {
            return Ok(());
        }
        Err(self.busy(Wait::Credit(self.credits.outstanding)))
    }

    pub(super) fn send_call(
        &mut self,
        channel: &mut impl Channel,
        source: Source<'_>,
        direct: &Direct,
    ) -> Result<(), SendError> {
        let Some((xid, Direction::Call)) = identify(self.source_bytes(channel, source)?) else {
            return Err(SendError::NotRpc);
        };
        let send_buffer = self.admit_call(channel, xid)?;
        let call = self.source_bytes(channel, source)?;
        let (result_chunk, read) = self.choose_chunks(call, direct)?;
        self.require_credit()?;
        let slot = self.slots.iter().position(|slot| slot.call.is_none());
        let slot = self.expect(slot, "every credit has a slot").ok_or(SendError::ConnectionLost)?;

        let reply_buffer = self.inbound.allocate(self.reply_buffer_len(result_chunk));
        let reply_buffer = reply_buffer.ok_or_else(|| self.busy(self.inbound_shortage()))?;
        let mut pending = PendingCall {
            xid,
            read_chunk: Span::default(),
            read_key: None,
            result_chunk,
            reply_buffer,
            write_key: None,
        };
        let encoded = self.encode_call(channel, &mut pending, source, read, send_buffer);
        let len = encoded.inspect_err(|_| {
            self.invalidate(channel, pending.keys());
            self.free_inbound(reply_buffer);
            if let Source::Bytes(_) = source {
                self.free_outbound(pending.read_chunk);
            }
        })?;
        self.take_over(source, pending.read_chunk);
        self.slot(slot).ok_or(SendError::ConnectionLost)?.call = Some(pending);
        self.credits.on_call();
        let is_long_call = matches!(read, ReadChunk::Item(Item { start: 0, .. }));
        count(&mut self.counters.calls_sent, 1);
        count(&mut self.counters.long_calls, is_long_call.into());
        count(&mut self.counters.read_chunks, (pending.read_key.is_some() && !is_long_call).into());
        self.send(channel, Outgoing::inline(len));
        Ok(())
    }

    pub(super) fn find_call(&self, xid: u32) -> Option<usize> {
        self.slots.iter().position(|slot| slot.call.as_ref().is_some_and(|call| call.xid == xid))
    }

    /// Fills and exposes the chunks, and writes the message to `send_buffer`. Returns its length.
    fn encode_call(
        &mut self,
        channel: &mut impl Channel,
        pending: &mut PendingCall,
        source: Source<'_>,
        read: ReadChunk,
        send_buffer: Span,
    ) -> Result<usize, SendError> {
        let lost = SendError::ConnectionLost;
        let item = if let ReadChunk::Item(item) = read { Some(item) } else { None };
        let is_long_call = item.is_some_and(|item| item.start == 0);
        // The chunk is filled, and the rest is copied out of its buffer, before it is exposed: the
        // requester must not touch memory that the responder can reach (RFC 8166, 4.4.1).
        if let Some(item) = item {
            self.fill_read_chunk(channel, pending, source, item)?;
        }
        let header_len = read.header_len(pending.result_chunk);
        let (call, send) = self.borrow_source(channel, source, send_buffer).ok_or(lost)?;
        let inline_len = send.get_mut(header_len..).map(Writer::new).and_then(|mut inline| {
            if !is_long_call {
                write_reduced(call, item.iter(), &mut inline)?;
            }
            Some(inline.len())
        });
        let inline_len = self.expect(inline_len, "a reduced call fits inline").ok_or(lost)?;
        self.count_copy(inline_len);

        let read = self.expose_read_chunk(channel, pending, read)?;
        let result = self.expose_result_chunk(channel, pending)?.map(|segment| [segment]);
        let is_reply_chunk = matches!(pending.result_chunk, ResultChunk::Reply(_));
        let (write, reply) = if is_reply_chunk { (None, result) } else { (result, None) };
        let carriage = if is_long_call { Carriage::Chunk } else { Carriage::Inline };
        let prefix = Prefix::new(pending.xid, self.config.credits_requested());
        let send = self.bytes_mut(channel, send_buffer).ok_or(lost)?;
        let encoded = prefix.encode(carriage, read, write, reply, send);
        self.expect(encoded.filter(|len| *len == header_len), "a header's length is foreseen")
            .map(|len| len.plus(inline_len))
            .ok_or(lost)
    }

    fn fill_read_chunk(
        &mut self,
        channel: &mut impl Channel,
        pending: &mut PendingCall,
        source: Source<'_>,
        Item { start, len }: Item,
    ) -> Result<(), SendError> {
        let filled = match source {
            Source::InPlace(call) => call.part(start, len).map(|chunk| pending.read_chunk = chunk),
            Source::Bytes(call) => {
                pending.read_chunk = self.allocate_outbound(len)?;
                self.count_copy(len);
                let chunk = self.bytes_mut(channel, pending.read_chunk);
                let chunk = chunk.ok_or(SendError::ConnectionLost)?;
                range(call, start, len).and_then(|data| put(chunk, 0, data))
            }
        };
        self.expect(filled, "a Read chunk is as long as its item").ok_or(SendError::ConnectionLost)
    }

    fn expose_read_chunk(
        &mut self,
        channel: &mut impl Channel,
        pending: &mut PendingCall,
        read: ReadChunk,
    ) -> Result<Option<ReadSegment>, SendError> {
        let access = Access::REMOTE_READ;
        let (position, length, exposed) = match read {
            ReadChunk::None => return Ok(None),
            ReadChunk::Item(item) => {
                (item.start, pending.read_chunk.len, channel.expose(pending.read_chunk, access))
            }
            ReadChunk::Direct(position, memory) => {
                (position, memory.len, channel.expose_external(memory, access))
            }
        };
        let remote = self.on_exposed(exposed)?;
        pending.read_key = Some(remote.key);
        Ok(Some(ReadSegment { position: position as u32, segment: Segment { remote, length } }))
    }

    fn expose_result_chunk(
        &mut self,
        channel: &mut impl Channel,
        pending: &mut PendingCall,
    ) -> Result<Option<Segment>, SendError> {
        let access = Access::REMOTE_WRITE;
        let (length, exposed) = match pending.result_chunk {
            ResultChunk::None => return Ok(None),
            ResultChunk::Write(len, _) => {
                let chunk = pending.reply_buffer.part(self.write_chunk_margin(), len as usize);
                let chunk = self.expect(chunk, "a Write chunk is within its reply buffer");
                (len, channel.expose(chunk.ok_or(SendError::ConnectionLost)?, access))
            }
            ResultChunk::Direct(memory, _) => (memory.len, channel.expose_external(memory, access)),
            ResultChunk::Reply(len) => (len, channel.expose(pending.reply_buffer, access)),
        };
        let remote = self.on_exposed(exposed)?;
        pending.write_key = Some(remote.key);
        Ok(Some(Segment { remote, length }))
    }

    /// A channel that has no key to give may have one when another call has ended.
    fn on_exposed(&mut self, exposed: Result<Remote, ChannelError>) -> Result<Remote, SendError> {
        let Ok(remote) = exposed else {
            let mut others = self.slots.iter().filter_map(|slot| slot.call.as_ref());
            let may_pass = others.any(|call| call.keys().next().is_some());
            return Err(if may_pass { self.busy(Wait::Key) } else { SendError::NoKey });
        };
        self.exposures = self.exposures.plus(1);
        Ok(remote)
    }

    pub(super) fn invalidate(
        &mut self,
        channel: &mut impl Channel,
        keys: impl Iterator<Item = Key>,
    ) {
        for key in keys {
            channel.conceal(key);
            self.exposures = self.exposures.minus(1);
        }
    }
}
