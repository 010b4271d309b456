//! The requester: ending a call, with its reply or without.

use super::calls::PendingCall;
use super::chunks::ResultChunk;
use super::reassembly::reassemble_reply;
use super::{CallFailure, Delivery, Engine, Slot};
use crate::bytes::padded;
use crate::counters::count;
use crate::invariant::Bounded;
use crate::rpc::binding::{Item, find_result};
use crate::rpc::header::{Body, Carriage, Chunk, Header, ParseError};
use crate::rpc::message::{Direction, identify};
use crate::rpc::{Channel, Span};
use core::ops::DerefMut;

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// Ends the call in `slot`. Its reply buffer is lent to the caller with the event that follows.
    fn end_call(&mut self, channel: &mut impl Channel, slot: usize) -> Option<PendingCall> {
        let pending = self.slot(slot)?.call.take();
        let pending = self.expect(pending, "only an outstanding call ends")?;
        self.invalidate(channel, pending.keys());
        self.free_outbound(pending.read_chunk);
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
        let reply = self.locate_reply(channel, received, &pending).and_then(|(reply, placed)| {
            let bytes = self.bytes(channel, reply).ok_or(CallFailure::ConnectionLost)?;
            // The two XIDs must be the same (RFC 8166, 4.2.1).
            let is_ours = identify(bytes) == Some((xid, Direction::Reply));
            is_ours.then_some((reply, placed)).ok_or(CallFailure::BadReply)
        });
        Some(match reply {
            Ok((reply, placed)) => Delivery::Reply(xid, reply, placed),
            Err(failure) => Delivery::Failed(xid, failure),
        })
    }

    /// Checks a reply's chunks against those that its call offered, reassembles it if it used a
    /// Write chunk, and returns where the reply is, with the item that is in the caller's own
    /// memory if there is one.
    fn locate_reply(
        &mut self,
        channel: &mut impl Channel,
        received: Span,
        pending: &PendingCall,
    ) -> Result<(Span, Option<Item>), CallFailure> {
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
        let reduced = message.get(header.len..).ok_or(bad)?;
        let binding = self.config.binding;
        // The length that a server returns may include the XDR padding.
        let placed_item = |procedure, offered: u32| {
            let is_returned = |item: &Item| {
                [item.len, padded(item.len)].map(|len| len as u64).contains(&in_write_chunks)
            };
            let item = find_result(binding, procedure, reduced, 0).filter(is_returned);
            let fits = |item: &Item| {
                item.len <= offered as usize && in_write_chunks <= padded(offered as usize) as u64
            };
            item.filter(fits).ok_or(bad)
        };
        let mut placed = None;
        let reply = match (carriage, pending.result_chunk, in_write_chunks, in_reply_chunk) {
            (Carriage::Inline, _, 0, 0) => received.after(header.len),
            (Carriage::Chunk, ResultChunk::Reply(offered), 0, len) if len <= offered.into() => {
                count(&mut self.counters.long_replies, 1);
                pending.reply_buffer.part(0, len as usize)
            }
            (Carriage::Inline, ResultChunk::Write(offered, procedure), _, 0) => {
                let item = placed_item(procedure, offered)?;
                count(&mut self.counters.write_chunks, 1);
                self.count_copy(reduced.len());
                reassemble_reply(buffer, self.write_chunk_margin(), reduced, item)
                    .and_then(|(start, len)| pending.reply_buffer.part(start, len))
            }
            (Carriage::Inline, ResultChunk::Direct(offered, procedure), _, 0) => {
                placed = Some(placed_item(procedure, offered.len)?);
                count(&mut self.counters.write_chunks, 1);
                received.after(header.len)
            }
            _ => return Err(bad),
        };
        Ok((self.expect(reply, "a checked reply is within its buffer").ok_or(lost)?, placed))
    }
}
