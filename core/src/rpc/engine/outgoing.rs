//! Messages that are queued for sending. Each has a send buffer, and a reply may also have data to
//! WRITE into the requester's chunks.

use super::{Engine, SEND, SendError, Slot, WRITE, Wait};
use crate::Key;
use crate::invariant::Bounded;
use crate::rpc::header::{Body, Header, Segment};
use crate::rpc::{Channel, Span, Work};
use core::ops::DerefMut;

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Outgoing {
    /// The bytes in the send buffer.
    pub len: u32,
    /// In the outbound pool: the data for the segments that its header lists, in their order. It may
    /// be only a part of its buffer.
    pub write_data: Span,
    /// The peer's key that its SEND invalidates.
    pub invalidate: Option<Key>,
    pub writes_posted: u16,
    /// The bytes of `write_data` that those WRITEs cover.
    pub bytes_posted: u32,
}

impl Outgoing {
    /// A message that is wholly in its send buffer.
    pub fn inline(len: usize) -> Self {
        Self { len: len as u32, ..Self::default() }
    }

    /// Advances to the next WRITE that `message`, its send buffer, describes.
    fn next_write(&mut self, message: &[u8]) -> Option<Work> {
        let Body::Message(_, chunks) = Header::parse(message).ok()?.body else { return None };
        let Segment { remote, length } =
            chunks.write_segments().filter(|s| s.length > 0).nth(self.writes_posted.into())?;
        let source = self.write_data.part(self.bytes_posted as usize, length as usize)?;
        self.writes_posted = self.writes_posted.plus(1);
        self.bytes_posted = self.bytes_posted.plus(length);
        Some(Work::Write(source, remote))
    }
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// The buffer for the next message, cut to the inline threshold.
    pub(super) fn next_send_buffer(&mut self) -> Result<Span, SendError> {
        if self.lost {
            return Err(SendError::ConnectionLost);
        }
        if self.outgoing.len >= self.config.slots() {
            return Err(self.busy(Wait::SendBuffer));
        }
        let buffer = self.config.send_buffer(self.outgoing.tail(&self.config));
        Ok(Span { len: self.terms.inline_send, ..buffer })
    }

    /// Queues the message that is in [`Self::next_send_buffer`], and posts what it can.
    pub(super) fn send(&mut self, channel: &mut impl Channel, message: Outgoing) {
        let Some(slot) = self.slot(self.outgoing.tail(&self.config)) else { return };
        slot.outgoing = message;
        *self.blocked = None;
        self.outgoing.push();
        self.post_outgoing(channel);
    }

    pub(super) fn post_outgoing(&mut self, channel: &mut impl Channel) {
        while self.outgoing.posted < self.outgoing.len && self.can_post_send() {
            self.post_next_request(channel);
        }
    }

    /// Posts the next WRITE of the oldest message that is not yet posted, or else its SEND. The
    /// SEND goes last, because it tells the peer that the data is in place (RFC 8166, 3.5.2).
    /// `None` means that the connection is lost.
    fn post_next_request(&mut self, channel: &mut impl Channel) -> Option<()> {
        let index = self.outgoing.index(self.outgoing.posted, &self.config);
        let mut message = self.slot(index)?.outgoing;
        let buffer = Span { len: message.len, ..self.config.send_buffer(index) };
        if message.bytes_posted < message.write_data.len {
            let write = message.next_write(self.bytes(channel, buffer)?);
            let write = self.expect(write, "a reply's header lists all of its WRITE data")?;
            self.slot(index)?.outgoing = message;
            self.writes_in_flight = self.writes_in_flight.plus(1);
            self.post_send(channel, WRITE, write);
        } else {
            self.outgoing.mark_posted();
            self.post_send(channel, SEND, Work::Send(buffer, message.invalidate));
        }
        Some(())
    }

    /// Retires the oldest message. A send queue completes in order, so its WRITEs are done too.
    /// Returns `None` if no SEND is in flight.
    pub(super) fn on_send_completed(&mut self) -> Option<()> {
        if self.outgoing.posted == 0 {
            return None;
        }
        let write_data = self.slot(self.outgoing.head)?.outgoing.write_data;
        self.free_outbound(write_data);
        self.outgoing.pop(&self.config);
        Some(())
    }
}
