//! Messages on their way out. Each has a send buffer, and a reply also the data of its WRITEs.

use super::{Engine, SEND, SendError, Slot, WRITE};
use crate::Key;
use crate::rpc::header::{Body, Header, Segment};
use crate::rpc::{Channel, Span, Work};
use core::ops::DerefMut;

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Outgoing {
    /// The bytes in the send buffer.
    pub len: u32,
    /// The data for the segments that its header lists, back to back and in their order.
    pub bulk: Span,
    pub invalidate: Option<Key>,
    /// The WRITEs posted, and the bytes of `bulk` that they cover.
    pub writes: u16,
    pub written: u32,
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// The buffer for the next message, cut to what the peer can receive.
    pub(super) fn next_send_buffer(&self) -> Result<Span, SendError> {
        if self.lost {
            return Err(SendError::ConnectionLost);
        }
        if self.outbox.len >= self.config.slots() {
            return Err(SendError::Busy);
        }
        let buffer = self.config.send_buffer(self.outbox.place(self.outbox.len, &self.config));
        Ok(Span { len: self.terms.inline_send, ..buffer })
    }

    /// Sends the message that is in [`Self::next_send_buffer`].
    pub(super) fn send(&mut self, channel: &mut impl Channel, outgoing: Outgoing) {
        if let Some(slot) = self.slots.get_mut(self.outbox.place(self.outbox.len, &self.config)) {
            slot.outgoing = outgoing;
            self.outbox.len = self.outbox.len.wrapping_add(1);
        }
        self.post_outbox(channel);
    }

    pub(super) fn post_outbox(&mut self, channel: &mut impl Channel) {
        while self.outbox.posted < self.outbox.len && self.has_send_room() {
            let place = self.outbox.place(self.outbox.posted, &self.config);
            let Some(Slot { outgoing, .. }) = self.slots.get_mut(place) else { return };
            let message = Span { len: outgoing.len, ..self.config.send_buffer(place) };
            let (id, work) = match outgoing.next_write(message.of(channel.arena())) {
                Some(write) => (WRITE, write),
                None => {
                    self.outbox.posted = self.outbox.posted.wrapping_add(1);
                    (SEND, Work::Send(message, outgoing.invalidate))
                }
            };
            self.post(channel, id, work);
        }
    }

    /// Requests complete in order, so the oldest message and all its WRITEs are done.
    pub(super) fn on_sent(&mut self) {
        if let Some(slot) = self.slots.get(self.outbox.head).filter(|_| self.outbox.posted > 0) {
            self.outbound.free(slot.outgoing.bulk);
            self.outbox.pop(&self.config);
        }
    }
}

impl Outgoing {
    fn next_write(&mut self, message: &[u8]) -> Option<Work> {
        if self.written >= self.bulk.len {
            return None;
        }
        let Body::Message(_, chunks) = Header::parse(message).ok()?.body else { return None };
        let Segment { remote, length } =
            chunks.targets().filter(|s| s.length > 0).nth(self.writes.into())?;
        let source = self.bulk.part(self.written as usize, length as usize);
        (self.writes, self.written) =
            (self.writes.wrapping_add(1), self.written.saturating_add(length));
        Some(Work::Write(source, remote))
    }
}
