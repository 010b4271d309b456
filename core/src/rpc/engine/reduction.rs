//! Splitting a reply between its SEND and the chunks that its call offered.

use super::arrivals::MAX_WRITE_CHUNKS;
use crate::bytes::{Writer, padded, padding};
use crate::invariant::Bounded;
use crate::rpc::Binding;
use crate::rpc::binding::{Item, find_result, write_reduced};
use crate::rpc::header::{Carriage, Chunk, Chunks, Prefix, Segment};
use crate::rpc::message::Procedure;

/// How a reply is reduced: which of its items go in Write chunks, and where the rest goes
/// (RFC 8166, 3.5.3).
pub(super) struct Reduction {
    /// What goes in each Write chunk, in the order of the Write list.
    items: [Option<Item>; MAX_WRITE_CHUNKS],
    /// The length of the reply without those items.
    reduced_len: usize,
    /// RDMA_MSG if the reduced reply goes inline, or RDMA_NOMSG if it goes in the Reply chunk.
    pub carriage: Carriage,
}

impl Reduction {
    /// Returns `None` if the reply does not fit the chunks that the call offered.
    pub fn new(
        binding: &dyn Binding,
        procedure: Option<Procedure>,
        chunks: Chunks<'_>,
        reply: &[u8],
        inline_threshold: usize,
    ) -> Option<Self> {
        let mut items = [None; MAX_WRITE_CHUNKS];
        let mut reduced_len = reply.len();
        let mut earliest = 0;
        // Write chunks pair with results in order, and an empty chunk leaves its result inline
        // (RFC 8267, 6.4.1).
        for ((nth, slot), chunk) in (0..MAX_WRITE_CHUNKS).zip(&mut items).zip(chunks.writes()) {
            let item = procedure.and_then(|procedure| find_result(binding, procedure, reply, nth));
            *slot = item.filter(|item| {
                chunk.segments().next().is_some()
                    && item.start >= earliest
                    && item.bytes(reply).is_some()
            });
            if let Some(item) = slot {
                (item.len as u64 <= chunk.bytes()).then_some(())?;
                reduced_len = reduced_len.minus(padded(item.len));
                earliest = item.end();
            }
        }
        let carriage = if reduced_len <= inline_threshold.checked_sub(chunks.reply_header_len())? {
            Carriage::Inline
        } else {
            chunks.reply().filter(|chunk| reduced_len as u64 <= chunk.bytes())?;
            Carriage::Chunk
        };
        Some(Self { items, reduced_len, carriage })
    }

    pub fn in_write_chunks(&self) -> usize {
        self.items.iter().flatten().map(|item| item.len).fold(0, usize::plus)
    }

    fn in_reply_chunk(&self) -> usize {
        if self.carriage == Carriage::Chunk { self.reduced_len } else { 0 }
    }

    /// The bytes that go by RDMA WRITE.
    pub fn write_data_len(&self) -> usize {
        self.in_write_chunks().plus(self.in_reply_chunk())
    }

    /// Writes the transport header to `send`, and returns its length. It returns every chunk of the
    /// call, with the lengths that are used (RFC 8166, 3.4.6 and 4.3.3).
    pub fn encode_header(
        &self,
        prefix: Prefix,
        chunks: Chunks<'_>,
        send: &mut [u8],
    ) -> Option<usize> {
        let writes = chunks
            .writes()
            .zip(&self.items)
            .map(|(chunk, item)| used_segments(chunk, item.map_or(0, |item| item.len)));
        let reply_chunk = chunks.reply().map(|chunk| used_segments(chunk, self.in_reply_chunk()));
        prefix.encode(self.carriage, [], writes, reply_chunk, send)
    }

    /// Writes what follows the header, and returns its length.
    pub fn encode_inline(&self, reply: &[u8], room: &mut [u8]) -> Option<usize> {
        let mut inline = Writer::new(room);
        if self.carriage == Carriage::Inline {
            write_reduced(reply, self.items.iter().flatten(), &mut inline)?;
        }
        Some(inline.len())
    }

    /// Writes the data of the Write chunks, without XDR padding (RFC 8166, 3.4.6.2), and then that
    /// of the Reply chunk.
    pub fn encode_write_data(&self, reply: &[u8], buffer: &mut [u8]) -> Option<()> {
        let mut out = Writer::new(buffer);
        self.items.iter().flatten().try_for_each(|item| out.push(item.bytes(reply)?))?;
        if self.carriage == Carriage::Chunk {
            write_reduced(reply, self.items.iter().flatten(), &mut out)?;
        }
        Some(())
    }

    /// Where in the reply its WRITE data starts, if that already is in one piece. It is for all that
    /// Linux asks for: one Write chunk, or a Reply chunk alone.
    pub fn contiguous_start(&self) -> Option<usize> {
        let mut items = self.items.iter().flatten();
        match (items.next(), items.next(), self.carriage) {
            (None, ..) => Some(0),
            (Some(only), None, Carriage::Inline) => Some(only.start),
            _ => None,
        }
    }

    /// Rearranges a reply so that it starts with what [`Self::encode_write_data`] would write.
    pub fn gather_write_data(&self, reply: &mut [u8]) -> Option<()> {
        let mut gathered = 0;
        let mut padding_removed = 0;
        for item in self.items.iter().flatten() {
            let start = item.start.checked_sub(padding_removed)?;
            let end = start.checked_add(item.len)?;
            rotate_left(reply.get_mut(gathered..end)?, start.checked_sub(gathered)?)?;
            rotate_left(reply.get_mut(end..)?, padding(item.len))?;
            gathered = gathered.plus(item.len);
            padding_removed = padding_removed.plus(padding(item.len));
        }
        Some(())
    }
}

/// The slice's own method can panic, which the C archive must not be able to.
fn rotate_left(bytes: &mut [u8], by: usize) -> Option<()> {
    let (front, back) = bytes.split_at_mut_checked(by)?;
    front.reverse();
    back.reverse();
    bytes.reverse();
    Some(())
}

/// A chunk's segments, each with the length that it holds when `len` bytes fill them in order.
fn used_segments(chunk: Chunk<'_>, len: usize) -> impl Iterator<Item = Segment> {
    chunk.segments().scan(len as u32, |left, segment| {
        let length = segment.length.min(*left);
        *left = left.minus(length);
        Some(Segment { length, ..segment })
    })
}
