//! The engine's access to its slots, its pools and its arena, none of which can panic in a release
//! build. Where one of these methods returns `None`, it has marked the connection lost.

use super::{Engine, SendError, Slot};
use crate::counters::count;
use crate::invariant::Expected;
use crate::rpc::{Channel, Span};
use core::ops::DerefMut;

/// A message that is to be sent.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    /// It is in the caller's memory, and has to be copied.
    Bytes(&'a [u8]),
    /// It is in a buffer of the outbound pool, from which its chunks can go as they are.
    InPlace(Span),
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// For what a faulty host or channel can cause: loses the connection if `value` is `None`.
    pub(super) fn or_lost<V>(&mut self, value: Option<V>) -> Option<V> {
        if value.is_none() {
            self.lost = true;
        }
        value
    }

    /// For what only a bug in the engine can cause: `None` panics where invariants are checked, and
    /// loses the connection elsewhere. `why` names the invariant.
    #[cfg_attr(debug_assertions, track_caller)]
    pub(super) fn expect<V>(&mut self, value: Option<V>, why: &'static str) -> Option<V> {
        self.or_lost(value.expected(why))
    }

    /// The slot at an index that the engine has computed.
    pub(super) fn slot(&mut self, index: usize) -> Option<&mut Slot> {
        let slot = self.slots.get_mut(index).expected("a slot index is within the slots");
        if slot.is_none() {
            self.lost = true;
        }
        slot
    }

    pub(super) fn free_inbound(&mut self, buffer: Span) {
        let freed = self.inbound.free(buffer);
        self.expect(freed, "an inbound buffer is freed once");
    }

    pub(super) fn free_outbound(&mut self, buffer: Span) {
        let freed = self.outbound.free(buffer);
        self.expect(freed, "an outbound buffer is freed once");
    }

    /// Borrows two spans that the device does not own at this moment.
    pub(super) fn borrow<'a>(
        &mut self,
        channel: &'a mut impl Channel,
        read: Span,
        write: Span,
    ) -> Option<(&'a [u8], &'a mut [u8])> {
        debug_assert!(
            Span::can_borrow(read, write, self.config.arena_len()),
            "borrowed spans are disjoint and within the arena"
        );
        self.or_lost(channel.borrow_spans(read, write))
    }

    /// Borrows a message that is to be sent, and a span to write.
    pub(super) fn borrow_source<'a>(
        &mut self,
        channel: &'a mut impl Channel,
        source: Source<'a>,
        write: Span,
    ) -> Option<(&'a [u8], &'a mut [u8])> {
        match source {
            Source::Bytes(bytes) => Some((bytes, self.bytes_mut(channel, write)?)),
            Source::InPlace(span) => self.borrow(channel, span, write),
        }
    }

    pub(super) fn source_bytes<'a>(
        &mut self,
        channel: &'a mut impl Channel,
        source: Source<'a>,
    ) -> Result<&'a [u8], SendError> {
        let borrowed = self.borrow_source(channel, source, Span::default());
        Ok(borrowed.ok_or(SendError::ConnectionLost)?.0)
    }

    pub(super) fn count_copy(&mut self, len: usize) {
        count(&mut self.counters.bytes_copied, len);
    }

    pub(super) fn bytes<'a>(
        &mut self,
        channel: &'a mut impl Channel,
        span: Span,
    ) -> Option<&'a [u8]> {
        Some(self.borrow(channel, span, Span::default())?.0)
    }

    pub(super) fn bytes_mut<'a>(
        &mut self,
        channel: &'a mut impl Channel,
        span: Span,
    ) -> Option<&'a mut [u8]> {
        Some(self.borrow(channel, Span::default(), span)?.1)
    }
}
