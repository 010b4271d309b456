//! Reassembling a message whose data items travelled in chunks.
//!
//! The *reduced* message is what is left once those items are removed (RFC 8166, 3.4.1). RDMA
//! places each item where it belongs in the whole message, and the reduced message is then copied
//! around the items, so that bulk data is never moved.

use crate::bytes::{Writer, padded, padding, put, range, range_mut};
use crate::invariant::Bounded;
use crate::rpc::binding::Item;
use crate::rpc::header::{Body, Carriage, Chunks, Header, Segment};

/// Where the parts of a call with Read chunks go (RFC 8166, 3.4.5).
pub(super) struct CallLayout<'a> {
    pub xid: u32,
    pub call_len: usize,
    chunks: Chunks<'a>,
    /// The reduced call of an RDMA_MSG. That of an RDMA_NOMSG, a Long Call, is in the Position Zero
    /// Read chunk (RFC 8166, 3.5.3).
    inline: Option<&'a [u8]>,
    reduced_len: usize,
}

/// The Read chunks, each as its position and length. The peer chooses the lengths, so their sum
/// saturates, and is then over every limit.
fn read_chunks(chunks: Chunks<'_>) -> impl Iterator<Item = Item> {
    let mut reads = chunks.reads().peekable();
    core::iter::from_fn(move || {
        let first = reads.next()?;
        let mut len = first.segment.length as usize;
        while let Some(more) = reads.next_if(|read| read.position == first.position) {
            len = len.saturating_add(more.segment.length as usize);
        }
        Some(Item { start: first.position as usize, len })
    })
}

impl<'a> CallLayout<'a> {
    /// Returns `None` unless the chunks are aligned to four bytes, in order, disjoint, and
    /// positioned within the call.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let header = Header::parse(message).ok()?;
        let Body::Message(carriage, chunks) = header.body else { return None };
        let mut items = read_chunks(chunks);
        let inline = message.get(header.len..).filter(|_| carriage == Carriage::Inline);
        let reduced_len = match inline {
            Some(inline) => inline.len(),
            None => items.next().filter(|chunk| chunk.start == 0)?.len,
        };
        let mut call_len = reduced_len;
        let mut earliest = 4;
        for item in items {
            if item.start & 3 != 0 || !(earliest..=call_len).contains(&item.start) {
                return None;
            }
            call_len = call_len.checked_add(padded(item.len))?;
            earliest = item.end();
        }
        Some(Self { xid: header.prefix.xid, call_len, chunks, inline, reduced_len })
    }

    pub fn is_long_call(&self) -> bool {
        self.inline.is_none()
    }

    /// Whether it has a Read chunk other than the one at position zero.
    pub fn has_items(&self) -> bool {
        self.chunks.reads().any(|read| read.position != 0)
    }

    /// Where the Position Zero Read chunk is read to. If it is the whole call it goes in place.
    /// Otherwise it goes behind the call, to be copied around the items.
    fn position_zero_offset(&self) -> usize {
        if self.has_items() { self.call_len } else { 0 }
    }

    /// The length of the buffer that reassembly needs. It saturates as the chunks' lengths do.
    pub fn buffer_len(&self) -> usize {
        if self.is_long_call() {
            self.position_zero_offset().saturating_add(self.reduced_len)
        } else {
            self.call_len
        }
    }

    /// The `nth` segment that is not empty, and its offset in a buffer that has been allocated.
    pub fn read(&self, nth: usize) -> Option<(usize, Segment)> {
        let mut next = (None, 0);
        let placed = self.chunks.reads().map(|read| {
            let offset = match next {
                (Some(position), offset) if position == read.position => offset,
                _ if read.position == 0 => self.position_zero_offset(),
                _ => read.position as usize,
            };
            next = (Some(read.position), offset.plus(read.segment.length as usize));
            (offset, read.segment)
        });
        placed.filter(|(_, segment)| segment.length > 0).nth(nth)
    }

    /// The bytes that [`Self::reassemble`] copies.
    pub fn copied_len(&self) -> usize {
        if self.has_items() { self.reduced_len } else { 0 }
    }

    /// Once the READs have completed, fills the gaps in `buffer` with the reduced call and with the
    /// XDR padding that a chunk may leave out (RFC 8166, 3.4.5.2).
    pub fn reassemble(&self, buffer: &mut [u8]) -> Option<()> {
        if self.is_long_call() && !self.has_items() {
            return Some(());
        }
        let (call, behind) = buffer.split_at_mut_checked(self.call_len)?;
        let mut reduced = self.inline.unwrap_or(behind);
        let mut at = 0;
        for item in read_chunks(self.chunks).filter(|item| item.start != 0) {
            let (before, rest) = reduced.split_at_checked(item.start.checked_sub(at)?)?;
            put(call, at, before)?;
            range_mut(call, item.start, padded(item.len))?.get_mut(item.len..)?.fill(0);
            reduced = rest;
            at = item.end();
        }
        put(call, at, range(reduced, 0, self.call_len.checked_sub(at)?)?)
    }
}

/// Copies a reduced reply around the Write chunk's data, which is at `data_offset` in `buffer`, and
/// adds the XDR padding (RFC 8166, 3.4.6.1 and 3.4.6.2). Returns the whole reply's offset and
/// length.
pub(super) fn reassemble_reply(
    buffer: &mut [u8],
    data_offset: usize,
    reduced: &[u8],
    item: Item,
) -> Option<(usize, usize)> {
    let (head, tail) = reduced.split_at_checked(item.start)?;
    let start = data_offset.checked_sub(head.len())?;
    let mut out = Writer::new(buffer.get_mut(start..)?);
    out.push(head)?;
    out.reserve(item.len)?;
    out.zeros(padding(item.len))?;
    out.push(tail)?;
    Some((start, out.len()))
}
