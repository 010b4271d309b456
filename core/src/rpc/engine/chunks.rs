//! The requester's choice of chunks for a call.

use super::{Direct, Engine, SendError, Slot};
use crate::bytes::padded;
use crate::invariant::Bounded;
use crate::rpc::binding::{Item, unsealed_call};
use crate::rpc::header::{MIN_LEN, READ_ENTRY_LEN};
use crate::rpc::message::{MAX_REPLY_HEADER, Procedure};
use crate::rpc::{External, Plan};
use core::ops::DerefMut;

/// The length of a header with a Write chunk of one segment. One with a Reply chunk is shorter.
const HEADER_WITH_CHUNK: usize = MIN_LEN + 24;

/// The chunk that a call offers for its reply. Like Linux's client, it never offers both kinds.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum ResultChunk {
    None,
    /// A Write chunk of this many bytes, for a DDP-eligible result of this procedure.
    Write(u32, Procedure),
    /// Likewise, but in the caller's own memory.
    Direct(External, Procedure),
    /// A Reply chunk of this many bytes, for a Long Reply.
    Reply(u32),
}

/// The part of a call that travels in a Read chunk.
#[derive(Clone, Copy)]
pub(super) enum ReadChunk {
    None,
    /// These bytes of the message. Those of a Long Call start at 0.
    Item(Item),
    /// The caller's own memory, which belongs at this position.
    Direct(usize, External),
}

impl ReadChunk {
    /// The length of a call's transport header.
    pub fn header_len(self, result: ResultChunk) -> usize {
        let without_reads = match result {
            ResultChunk::None => MIN_LEN,
            ResultChunk::Write(..) | ResultChunk::Direct(..) => HEADER_WITH_CHUNK,
            ResultChunk::Reply(_) => HEADER_WITH_CHUNK - 4,
        };
        without_reads.plus(if let Self::None = self { 0 } else { READ_ENTRY_LEN })
    }
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// The chunk to offer for the reply, and the part of the call that goes in a Read chunk: its
    /// DDP-eligible argument if the rest then fits inline, or else all of it (RFC 8166, 3.5.3).
    pub(super) fn choose_chunks(
        &self,
        call: &[u8],
        direct: &Direct,
    ) -> Result<(ResultChunk, ReadChunk), SendError> {
        let threshold = self.terms.inline_send as usize;
        let fits = |header_len: usize, len: usize| header_len.plus(len) <= threshold;
        if self.is_server() {
            // Callbacks use no chunks (RFC 8167, 5.3).
            if *direct != Direct::default() {
                return Err(SendError::NotEligible);
            }
            let inline = fits(MIN_LEN, call.len()).then_some((ResultChunk::None, ReadChunk::None));
            return inline.ok_or(SendError::TooLarge);
        }
        let missing = direct.argument.map_or(0, |(_, memory)| padded(memory.len as usize));
        if call.len().saturating_add(missing) > self.config.max_message as usize {
            return Err(SendError::TooLarge);
        }
        let header = unsealed_call(call);
        let known = direct.argument.map_or(call.len(), |(position, _)| position);
        let plan = header.and_then(|header| {
            Some(self.config.binding.plan(header.procedure, call.get(header.len..known)?))
        });
        let plan = plan.unwrap_or(Plan::UNKNOWN);
        let procedure = header.map(|header| header.procedure);
        let result_chunk = match direct.result {
            Some(room) => {
                self.direct_chunk(&plan, procedure, room).ok_or(SendError::NotEligible)?
            }
            None => self.choose_result_chunk(&plan, procedure),
        };
        let header_len =
            if result_chunk == ResultChunk::None { MIN_LEN } else { HEADER_WITH_CHUNK };
        if direct.argument.is_none() && fits(header_len, call.len()) {
            return Ok((result_chunk, ReadChunk::None));
        }
        let header_len = header_len.plus(READ_ENTRY_LEN);
        let argument = plan
            .argument
            .zip(header)
            .and_then(|(offset, header)| Item::at(call, header.len.checked_add(offset)?));
        if let Some((position, memory)) = direct.argument {
            let is_it = |item: Item| item.start == position && item.len == memory.len as usize;
            let is_eligible = argument.is_some_and(is_it) && memory.len > 0;
            return (is_eligible && fits(header_len, call.len()))
                .then_some((result_chunk, ReadChunk::Direct(position, memory)))
                .ok_or(SendError::NotEligible);
        }
        let rest_fits = |item: &Item| {
            item.bytes(call).is_some() && fits(header_len, call.len().minus(padded(item.len)))
        };
        let item = argument.filter(rest_fits).unwrap_or(Item { start: 0, len: call.len() });
        if item.len > self.outbound.capacity() {
            return Err(SendError::TooLarge);
        }
        Ok((result_chunk, ReadChunk::Item(item)))
    }

    fn reply_fits_inline(&self, header_len: usize, len: u32) -> bool {
        (header_len as u32).saturating_add(len) <= self.terms.inline_receive
    }

    /// The most bytes of the plan's DDP-eligible result, if the reply fits inline without it.
    fn eligible_result(&self, plan: &Plan) -> Option<u32> {
        plan.result.filter(|len| {
            let reduced_len =
                plan.max_results.saturating_sub(*len).saturating_add(MAX_REPLY_HEADER);
            self.reply_fits_inline(HEADER_WITH_CHUNK, reduced_len)
        })
    }

    /// The chunk has no room for XDR padding, which a server must not write (RFC 8166, 3.4.6.2).
    fn direct_chunk(
        &self,
        plan: &Plan,
        procedure: Option<Procedure>,
        room: External,
    ) -> Option<ResultChunk> {
        let len = Some(self.eligible_result(plan)?.min(room.len)).filter(|len| *len > 0)?;
        Some(ResultChunk::Direct(External { len, ..room }, procedure?))
    }

    /// A reply that may exceed the inline threshold needs a chunk (RFC 8166, 4.3.3). The plan's
    /// sizes may be `u32::MAX`, for unknown, so sums of them saturate.
    fn choose_result_chunk(&self, plan: &Plan, procedure: Option<Procedure>) -> ResultChunk {
        let longest = match plan.max_results {
            u32::MAX => self.config.max_unknown_reply,
            known => known.saturating_add(MAX_REPLY_HEADER),
        };
        let longest = longest.min(self.config.max_message);
        if self.reply_fits_inline(MIN_LEN, longest) {
            return ResultChunk::None;
        }
        if let Some((result_len, procedure)) = self.eligible_result(plan).zip(procedure) {
            // RFC 8166, 3.4.6.2 forbids writing the XDR padding, but some servers do, so the chunk
            // includes it.
            let len = padded(result_len.min(longest) as usize) as u32;
            let chunk = ResultChunk::Write(len, procedure);
            if self.reply_buffer_len(chunk) <= self.inbound.capacity() {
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
    pub(super) fn write_chunk_margin(&self) -> usize {
        self.config.inline_size as usize
    }

    pub(super) fn reply_buffer_len(&self, chunk: ResultChunk) -> usize {
        match chunk {
            ResultChunk::None | ResultChunk::Direct(..) => 0,
            ResultChunk::Write(len, _) => self.write_chunk_margin().times(2).plus(len as usize),
            ResultChunk::Reply(len) => len as usize,
        }
    }
}
