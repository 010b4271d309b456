//! Chunk buffers that the caller holds: messages that it keeps, and those that it builds in place.

use super::access::Source;
use super::{Direct, Engine, SendError, Slot};
use crate::Error;
use crate::bytes::Writer;
use crate::rpc::message::{Direction, identify};
use crate::rpc::pool::Pool;
use crate::rpc::{Channel, Span};
use core::mem::take;
use core::ops::DerefMut;

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// Keeps the message that [`Self::poll`] has just given until [`Self::release`], and returns
    /// where it is. Neither the engine nor the device touches it meanwhile, so another thread may
    /// use it. Messages that need its chunk memory wait.
    ///
    /// It returns `None` for a message that came inline. Such a call stays where it is until it is
    /// answered, and such a reply has to be copied.
    pub fn keep(&mut self) -> Option<Span> {
        let message = take(&mut self.loan.message);
        self.inbound.lend(message)?;
        self.loan.inbound = Span::default();
        self.check_invariants();
        Some(message)
    }

    /// Lends `len` bytes of registered memory, in which to build a message for
    /// [`Self::call_in_place`] or [`Self::reply_in_place`]. They may hold an earlier message of this
    /// connection. Reach them through [`Channel::borrow_spans`], or from another thread.
    #[doc(alias = "zero copy")]
    pub fn allocate(&mut self, channel: &mut impl Channel, len: usize) -> Result<Span, SendError> {
        self.step(channel, |engine, _| engine.lend_outbound(len))
    }

    /// Gives back the buffer that holds `span`, which came from [`Self::keep`] or
    /// [`Self::allocate`]. Then poll, and retry what was [`SendError::Busy`].
    pub fn release(&mut self, channel: &mut impl Channel, span: Span) -> Result<(), Error> {
        let free = |pool: &mut Pool| pool.take_back(span).and_then(|()| pool.free(span));
        let freed = free(&mut self.inbound).or_else(|| free(&mut self.outbound));
        *self.blocked = None;
        self.step(channel, |_, _| freed)
            .ok_or(Error::Invalid { field: "buffer", reason: "the engine has not lent it" })
    }

    /// As [`Self::call`], for a message that lies anywhere in a buffer from [`Self::allocate`]. Its
    /// chunk is not copied. Success gives the whole buffer back, and an error leaves it lent.
    pub fn call_in_place(
        &mut self,
        channel: &mut impl Channel,
        call: Span,
    ) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_in_place(channel, Direction::Call, call))
    }

    /// As [`Self::reply`], in the way of [`Self::call_in_place`].
    pub fn reply_in_place(
        &mut self,
        channel: &mut impl Channel,
        reply: Span,
    ) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_in_place(channel, Direction::Reply, reply))
    }

    /// As [`Self::call`], for a message in several parts. They are copied once, to chunk memory, so
    /// that must have room for all of even a short message.
    #[doc(alias = "iovec", alias = "gather")]
    pub fn call_vectored(
        &mut self,
        channel: &mut impl Channel,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_parts(channel, Direction::Call, parts))
    }

    /// As [`Self::reply`], in the way of [`Self::call_vectored`].
    pub fn reply_vectored(
        &mut self,
        channel: &mut impl Channel,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<(), SendError> {
        self.step(channel, |engine, channel| engine.send_parts(channel, Direction::Reply, parts))
    }

    /// Whether the buffers that are lent still leave room for a longest message in each direction.
    /// While they do, no message waits for the caller to give one back.
    pub fn has_room_beside_loans(&self) -> bool {
        let longest = (self.config.max_message as usize)
            .saturating_add(self.write_chunk_margin().saturating_mul(2));
        let pools = [&self.inbound, &self.outbound];
        pools.iter().all(|pool| pool.room_beside_loans() >= longest.min(pool.capacity()))
    }

    pub(super) fn allocate_outbound(&mut self, len: usize) -> Result<Span, SendError> {
        self.outbound.allocate(len).ok_or_else(|| self.busy(self.outbound_shortage()))
    }

    fn lend_outbound(&mut self, len: usize) -> Result<Span, SendError> {
        // An empty span would name no buffer.
        let len = len.max(1);
        if self.lost {
            return Err(SendError::ConnectionLost);
        }
        if len > self.outbound.capacity() {
            return Err(SendError::TooLarge);
        }
        let buffer = self.allocate_outbound(len)?;
        let lent = self.outbound.lend(buffer).map(|()| buffer);
        self.expect(lent, "a new buffer is allocated").ok_or(SendError::ConnectionLost)
    }

    fn send_in_place(
        &mut self,
        channel: &mut impl Channel,
        direction: Direction,
        message: Span,
    ) -> Result<(), SendError> {
        match direction {
            _ if !self.outbound.is_lent(message) => Err(SendError::NotLent),
            Direction::Call => {
                self.send_call(channel, Source::InPlace(message), &Direct::default())
            }
            Direction::Reply => self.send_reply(channel, Source::InPlace(message)),
        }
    }

    /// Takes back the buffer of a message that has been accepted. It stays allocated only if the
    /// device needs some of it, which `needed` then names.
    pub(super) fn take_over(&mut self, source: Source<'_>, needed: Span) {
        let Source::InPlace(message) = source else { return };
        let taken = self.outbound.take_back(message);
        self.expect(taken, "only a lent buffer is sent in place");
        if needed.len == 0 {
            self.free_outbound(message);
        }
    }

    fn send_parts(
        &mut self,
        channel: &mut impl Channel,
        direction: Direction,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<(), SendError> {
        let parts = parts.iter().map(AsRef::as_ref);
        let len = parts.clone().map(<[u8]>::len).fold(0, usize::saturating_add);
        let mut start = [0; 8];
        start.iter_mut().zip(parts.clone().flatten()).for_each(|(to, from)| *to = *from);
        let identity = identify(&start).filter(|(_, found)| *found == direction && len >= 8);
        let (xid, _) = identity.ok_or(SendError::NotRpc)?;
        if len > self.outbound.capacity().min(self.config.max_message as usize) {
            if direction == Direction::Reply {
                self.send_refusal(channel, xid)?;
            }
            return Err(SendError::TooLarge);
        }
        // The usual reasons for waiting are found before anything is copied.
        match direction {
            Direction::Call => self.admit_call(channel, xid).and_then(|_| self.require_credit())?,
            Direction::Reply => _ = self.next_send_buffer()?,
        }
        let buffer = self.lend_outbound(len)?;
        let mut out = self.bytes_mut(channel, buffer).map(Writer::new);
        let gathered = parts.clone().try_for_each(|part| out.as_mut()?.push(part));
        self.count_copy(len);
        let gathered = self.or_lost(gathered).ok_or(SendError::ConnectionLost);
        gathered
            .and_then(|()| self.send_in_place(channel, direction, buffer))
            .inspect_err(|_| self.take_over(Source::InPlace(buffer), Span::default()))
    }
}
