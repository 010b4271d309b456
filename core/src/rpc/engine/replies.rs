//! The responder: answering a call, inline or through the chunks that it offered.

use super::access::Source;
use super::arrivals::Stage;
use super::outgoing::Outgoing;
use super::reduction::Reduction;
use super::{Engine, SendError, Slot};
use crate::Key;
use crate::counters::count;
use crate::invariant::Bounded;
use crate::rpc::header::{Body, Carriage, Chunks, ErrorReply, Header, Prefix};
use crate::rpc::message::{Direction, Procedure, identify};
use crate::rpc::{Channel, Span};
use core::ops::DerefMut;

/// The key for a SEND with invalidate (RFC 8797), if all of a call's segments have the same one. Of
/// several, one may be the pad segment's, which Linux keeps for the life of the connection.
fn key_to_invalidate(chunks: Chunks<'_>) -> Option<Key> {
    let segments = chunks.reads().map(|read| read.segment).chain(chunks.write_segments());
    let mut keys = segments.map(|segment| segment.remote.key);
    let first = keys.next()?;
    keys.all(|key| key == first).then_some(first)
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// Sends a whole RPC reply, to the call that has its XID.
    pub fn reply(&mut self, channel: &mut impl Channel, reply: &[u8]) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_reply(channel, Source::Bytes(reply)))
    }

    /// Ends a call with ERR_CHUNK in place of a reply. Every call needs one or the other, or its
    /// credit never returns.
    #[doc(alias = "ERR_CHUNK", alias = "RDMA_ERROR")]
    pub fn refuse(&mut self, channel: &mut impl Channel, xid: u32) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_refusal(channel, xid))
    }

    pub(super) fn send_refusal(
        &mut self,
        channel: &mut impl Channel,
        xid: u32,
    ) -> Result<(), SendError> {
        let (slot, _) = self.find_served_call(xid)?;
        self.send_error(channel, slot, Prefix::new(xid, 0), ErrorReply::Chunk)
    }

    pub(super) fn send_reply(
        &mut self,
        channel: &mut impl Channel,
        reply: Source<'_>,
    ) -> Result<(), SendError> {
        let Some((xid, Direction::Reply)) = identify(self.source_bytes(channel, reply)?) else {
            return Err(SendError::NotRpc);
        };
        let send_buffer = self.next_send_buffer()?;
        let (slot, procedure) = self.find_served_call(xid)?;
        match self.encode_reply(channel, slot, procedure, reply, send_buffer) {
            Ok(message) => {
                self.take_over(reply, message.write_data);
                self.answer(channel, slot, message);
                Ok(())
            }
            // Tell the requester, whose call would otherwise never end (RFC 8267, 3.1).
            Err(SendError::TooLarge) => {
                self.send_error(channel, slot, Prefix::new(xid, 0), ErrorReply::Chunk)?;
                Err(SendError::TooLarge)
            }
            Err(error) => Err(error),
        }
    }

    fn find_served_call(&self, wanted: u32) -> Result<(usize, Option<Procedure>), SendError> {
        let stages = self.slots.iter().map(|slot| slot.receive.stage);
        let found = (0..self.config.slots()).zip(stages).find_map(|(slot, stage)| match stage {
            Stage::Serving { xid, procedure } if xid == wanted => Some((slot, procedure)),
            _ => None,
        });
        found.ok_or(SendError::UnknownXid)
    }

    /// The chunk lists of a call that is being served, and its XID.
    fn offered_chunks<'a>(&mut self, call: &'a [u8]) -> Result<(u32, Chunks<'a>), SendError> {
        let Ok(Header { prefix, body: Body::Message(_, chunks), .. }) = Header::parse(call) else {
            impossible!("a received call does not change");
            return self.or_lost(None).ok_or(SendError::ConnectionLost);
        };
        Ok((prefix.xid, chunks))
    }

    fn reduce(
        &mut self,
        channel: &mut impl Channel,
        received: Span,
        procedure: Option<Procedure>,
        source: Source<'_>,
    ) -> Result<Reduction, SendError> {
        let both = match source {
            Source::Bytes(reply) => self.bytes(channel, received).map(|call| (call, reply)),
            Source::InPlace(span) => {
                self.borrow(channel, received, span).map(|(call, reply)| (call, &*reply))
            }
        };
        let (call, reply) = both.ok_or(SendError::ConnectionLost)?;
        let (_, chunks) = self.offered_chunks(call)?;
        let within_limits = |reduction: &Reduction| {
            reply.len() <= self.config.max_message as usize
                && reduction.write_data_len() <= self.outbound.capacity()
        };
        let threshold = self.terms.inline_send as usize;
        Reduction::new(self.config.binding, procedure, chunks, reply, threshold)
            .filter(within_limits)
            .ok_or(SendError::TooLarge)
    }

    /// Puts a reply's WRITE data in one piece in the outbound pool, and returns where that is.
    fn place_write_data(
        &mut self,
        channel: &mut impl Channel,
        reduction: &Reduction,
        source: Source<'_>,
    ) -> Result<Span, SendError> {
        let (len, lost) = (reduction.write_data_len(), SendError::ConnectionLost);
        let why = "WRITE data fits its buffer";
        match (source, reduction.contiguous_start()) {
            (Source::InPlace(reply), Some(start)) => self.expect(reply.part(start, len), why),
            (Source::InPlace(reply), None) => {
                self.count_copy(len);
                let gathered =
                    reduction.gather_write_data(self.bytes_mut(channel, reply).ok_or(lost)?);
                self.expect(gathered.and_then(|()| reply.part(0, len)), why)
            }
            (Source::Bytes(reply), _) => {
                let buffer = self.allocate_outbound(len)?;
                self.count_copy(len);
                let written = self
                    .bytes_mut(channel, buffer)
                    .and_then(|bytes| self.expect(reduction.encode_write_data(reply, bytes), why));
                if written.is_none() {
                    self.free_outbound(buffer);
                }
                written.map(|()| buffer)
            }
        }
        .ok_or(lost)
    }

    /// Writes the reply to the call in `slot` into `send_buffer` and the outbound pool.
    fn encode_reply(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
        procedure: Option<Procedure>,
        source: Source<'_>,
        send_buffer: Span,
    ) -> Result<Outgoing, SendError> {
        let lost = SendError::ConnectionLost;
        let received = self.received(slot).ok_or(lost)?;
        let reduction = self.reduce(channel, received, procedure, source)?;

        let (call, send) = self.borrow(channel, received, send_buffer).ok_or(lost)?;
        let (xid, chunks) = self.offered_chunks(call)?;
        let invalidate = key_to_invalidate(chunks).filter(|_| self.terms.remote_invalidation);
        let prefix = Prefix::new(xid, self.config.credits_granted());
        let header_len = reduction.encode_header(prefix, chunks, send);
        let (reply, send) = self.borrow_source(channel, source, send_buffer).ok_or(lost)?;
        let inline_len =
            header_len.and_then(|len| reduction.encode_inline(reply, send.get_mut(len..)?));
        let lengths = self.expect(header_len.zip(inline_len), "a reduced reply fits inline");
        let (header_len, inline_len) = lengths.ok_or(lost)?;

        let write_data = self.place_write_data(channel, &reduction, source)?;
        self.count_copy(inline_len);
        count(&mut self.counters.write_chunks, (reduction.in_write_chunks() > 0).into());
        count(&mut self.counters.long_replies, (reduction.carriage == Carriage::Chunk).into());
        count(&mut self.counters.invalidations, invalidate.is_some().into());
        Ok(Outgoing { write_data, invalidate, ..Outgoing::inline(header_len.plus(inline_len)) })
    }

    /// Answers the call in `slot` with an RDMA_ERROR, which repeats the call's XID and version
    /// (RFC 8166, 4.5).
    pub(super) fn send_error(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
        call: Prefix,
        error: ErrorReply,
    ) -> Result<(), SendError> {
        let lost = SendError::ConnectionLost;
        let send_buffer = self.next_send_buffer()?;
        let prefix = Prefix { credits: self.config.credits_granted(), ..call };
        let len = prefix.encode_error(error, self.bytes_mut(channel, send_buffer).ok_or(lost)?);
        let len = self.expect(len, "an RDMA_ERROR fits inline").ok_or(lost)?;
        count(&mut self.counters.errors_sent, 1);
        self.answer(channel, slot, Outgoing::inline(len));
        Ok(())
    }

    /// Sends the answer to the call in `slot`. The answer returns the call's credit, so the receive
    /// buffer is reposted first (RFC 8166, 3.3.1).
    fn answer(&mut self, channel: &mut impl Channel, slot: usize, message: Outgoing) {
        self.post_receive(channel, slot);
        self.send(channel, message);
    }
}
