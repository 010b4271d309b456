//! Rebuilding a call from its Read chunks (RFC 8166, 3.4.5 and 3.5.3).
//!
//! The base stream is the inline part, or the chunk at position zero. Every other chunk is an item
//! that was cut out of it. Items are read straight to their places; the base is then copied around
//! them, unless it is the whole call.

use crate::Remote;
use crate::bytes::{padded, put, range, range_mut};
use crate::rpc::Span;
use crate::rpc::binding::Item;
use crate::rpc::header::{Body, Carriage, Chunks, Header};

pub(super) struct Layout<'a> {
    pub xid: u32,
    pub call_len: usize,
    chunks: Chunks<'a>,
    /// The base stream, if it is inline.
    inline: Option<&'a [u8]>,
    base_len: usize,
}

/// The Read chunks, each as its position and length.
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

impl<'a> Layout<'a> {
    /// Returns `None` unless the chunks are aligned, in order, apart, and within the base stream.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let header = Header::parse(message).ok()?;
        let Body::Message(carriage, chunks) = header.body else { return None };
        let mut items = read_chunks(chunks);
        let inline = message.get(header.len..).filter(|_| carriage == Carriage::Inline);
        let base_len = match inline {
            Some(inline) => inline.len(),
            None => items.next().filter(|base| base.start == 0)?.len,
        };
        let (mut call_len, mut earliest) = (base_len, 4);
        for item in items {
            if item.start & 3 != 0 || !(earliest..=call_len).contains(&item.start) {
                return None;
            }
            (call_len, earliest) = (call_len.checked_add(padded(item.len))?, item.end());
        }
        Some(Self { xid: header.prefix.xid, call_len, chunks, inline, base_len })
    }

    pub fn is_long(&self) -> bool {
        self.inline.is_none()
    }

    pub fn has_items(&self) -> bool {
        self.chunks.reads().any(|read| read.position != 0)
    }

    /// Where a chunk at position zero is read to: in place, or else behind the call.
    fn base_offset(&self) -> usize {
        if self.has_items() { self.call_len } else { 0 }
    }

    /// The memory that rebuilding takes.
    pub fn room(&self) -> usize {
        if self.is_long() {
            self.base_offset().saturating_add(self.base_len)
        } else {
            self.call_len
        }
    }

    /// The `nth` READ that fills `buffer`.
    pub fn read(&self, buffer: Span, nth: usize) -> Option<(Span, Remote)> {
        let mut next = (None, 0);
        let placed = self.chunks.reads().map(|read| {
            let at = match next {
                (Some(position), at) if position == read.position => at,
                _ if read.position == 0 => self.base_offset(),
                _ => read.position as usize,
            };
            let len = read.segment.length as usize;
            next = (Some(read.position), at.saturating_add(len));
            (buffer.part(at, len), read.segment.remote)
        });
        placed.filter(|(target, _)| target.len > 0).nth(nth)
    }
}

/// Fills the gaps between the items in `room` with the base stream and with padding.
pub(super) fn weave(layout: &Layout<'_>, room: &mut [u8]) -> Option<()> {
    if layout.is_long() && !layout.has_items() {
        return Some(());
    }
    let (call, behind) = room.split_at_mut_checked(layout.call_len)?;
    let mut base = layout.inline.unwrap_or(behind);
    let mut at = 0;
    for item in read_chunks(layout.chunks).filter(|item| item.start != 0) {
        let (before, rest) = base.split_at_checked(item.start.checked_sub(at)?)?;
        put(call, at, before)?;
        range_mut(call, item.start, padded(item.len))?.get_mut(item.len..)?.fill(0);
        (base, at) = (rest, item.end());
    }
    put(call, at, range(base, 0, layout.call_len.checked_sub(at)?)?)
}
