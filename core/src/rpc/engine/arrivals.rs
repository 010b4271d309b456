//! Received messages, from their arrival to their delivery, which is in the same order.

use super::reassembly::CallLayout;
use super::{Delivery, Engine, READ, Slot};
use crate::counters::count;
use crate::invariant::Bounded;
use crate::rpc::binding::unsealed_call;
use crate::rpc::header::{Body, Carriage, ErrorReply, Header, ParseError, Prefix, VERSION};
use crate::rpc::message::{Direction, Procedure, identify};
use crate::rpc::{Channel, Span, Work};
use core::ops::DerefMut;

/// The most Write chunks in a call. An NFS server must accept one (RFC 8267, 6.4.2).
pub(super) const MAX_WRITE_CHUNKS: usize = 8;

/// The state of one receive buffer.
#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Receive {
    pub stage: Stage,
    /// The length of the message in it.
    pub len: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Hash)]
pub(super) enum Stage {
    /// The device owns the buffer.
    #[default]
    Posted,
    /// The message is not parsed yet, or waits for a buffer for its Read chunks.
    Unclassified,
    /// The message is to be discarded without an answer.
    Discard,
    /// A call that is to be answered with this RDMA_ERROR.
    InvalidCall(Prefix, ErrorReply),
    /// A reply or an RDMA_ERROR, for the requester.
    Reply,
    /// A call that is whole in its receive buffer, after the transport header.
    InlineCall { xid: u32, header_len: usize },
    /// A call whose Read chunks are being read into `buffer`. It counts its READs.
    Reading { buffer: Span, posted: u16, in_flight: u16 },
    /// A call that has been delivered. Its receive buffer is kept until the reply, because the
    /// header lists the chunks that the reply must fill.
    Serving { xid: u32, procedure: Option<Procedure> },
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    fn stage(&mut self, slot: usize) -> Option<Stage> {
        Some(self.slot(slot)?.receive.stage)
    }

    pub(super) fn set_stage(&mut self, slot: usize, stage: Stage) {
        if let Some(slot) = self.slot(slot) {
            slot.receive.stage = stage;
        }
    }

    /// The message in a receive buffer.
    pub(super) fn received(&mut self, slot: usize) -> Option<Span> {
        let len = self.slot(slot)?.receive.len;
        Some(Span { len, ..self.config.receive_buffer(slot) })
    }

    /// The receive buffer of the `nth` oldest arrival.
    fn arrival(&mut self, nth: usize) -> Option<usize> {
        if nth >= self.arrivals.len {
            return None;
        }
        Some(self.slot(self.arrivals.index(nth, &self.config))?.arrival.into())
    }

    /// The receive buffer that a completion names, if there is such a buffer.
    fn completed_receive(&mut self, slot: usize) -> Option<&mut Receive> {
        let slots = self.slots.get_mut(..self.config.slots())?;
        Some(&mut slots.get_mut(slot)?.receive)
    }

    /// Queues an arrival. Returns `None` if no such receive was posted.
    pub(super) fn on_receive_completed(&mut self, slot: usize, len: u32) -> Option<()> {
        let fits = len <= self.config.inline_size;
        let receive = self.completed_receive(slot).filter(|r| r.stage == Stage::Posted && fits)?;
        *receive = Receive { stage: Stage::Unclassified, len };
        self.slot(self.arrivals.tail(&self.config))?.arrival = slot as u16;
        self.arrivals.push();
        Some(())
    }

    /// Returns `None` if the call in `slot` has no READ in flight.
    pub(super) fn on_read_completed(&mut self, slot: usize) -> Option<()> {
        let Stage::Reading { in_flight, .. } = &mut self.completed_receive(slot)?.stage else {
            return None;
        };
        *in_flight = in_flight.checked_sub(1)?;
        Some(())
    }

    /// Classifies new arrivals and posts their READs, in order, until one has to wait.
    pub(super) fn prepare_arrivals(&mut self, channel: &mut impl Channel) {
        while self.prepare_next_arrival(channel).is_some() {}
    }

    /// Takes one step for the oldest arrival that still needs one. Returns `None` if there is none,
    /// or it has to wait for memory or for the send queue.
    fn prepare_next_arrival(&mut self, channel: &mut impl Channel) -> Option<()> {
        let slot = self.arrival(self.arrivals.posted)?;
        let received = self.received(slot)?;
        match self.stage(slot)? {
            Stage::Unclassified => {
                let message = self.bytes(channel, received)?;
                let stage = self.classify(message)?;
                self.set_stage(slot, stage);
            }
            Stage::Reading { buffer, posted, in_flight } if !self.lost => {
                let message = self.bytes(channel, received)?;
                let layout = self.parse_again(message)?;
                match layout.read(posted.into()) {
                    Some(_) if !self.can_post_send() => return None,
                    Some((offset, segment)) => {
                        let target = buffer.part(offset, segment.length as usize);
                        let target = self.expect(target, "a Read segment fits its buffer")?;
                        let (posted, in_flight) = (posted.plus(1), in_flight.plus(1));
                        self.set_stage(slot, Stage::Reading { buffer, posted, in_flight });
                        let read = Work::Read(target, segment.remote);
                        self.post_send(channel, READ | slot as u32, read);
                    }
                    None => self.arrivals.mark_posted(),
                }
            }
            _ => self.arrivals.mark_posted(),
        }
        Some(())
    }

    /// The layout of a call that [`Self::classify`] has accepted.
    fn parse_again<'a>(&mut self, message: &'a [u8]) -> Option<CallLayout<'a>> {
        self.expect(CallLayout::parse(message), "a received call does not change")
    }

    /// Decides what a message is (RFC 8166, 4.5). Returns `None` if it has to wait for memory.
    fn classify(&mut self, message: &[u8]) -> Option<Stage> {
        let server = self.is_server();
        let header = match Header::parse(message) {
            Ok(header) => header,
            Err(ParseError::Version(prefix)) if server => {
                let versions = ErrorReply::Version { low: VERSION, high: VERSION };
                return Some(Stage::InvalidCall(prefix, versions));
            }
            Err(ParseError::Malformed(prefix)) if server => {
                return Some(Stage::InvalidCall(prefix, ErrorReply::Chunk));
            }
            Err(ParseError::Unanswerable) => return Some(Stage::Discard),
            // A requester never sends RDMA_ERROR (RFC 8166, 4.2.4), so a client takes a header that
            // it cannot parse for a bad reply.
            Err(_) => return Some(Stage::Reply),
        };
        let (carriage, chunks) = match header.body {
            Body::Message(carriage, chunks) => (carriage, chunks),
            Body::Error(_) => return Some(Stage::Reply),
            // RFC 8166, 4.6.2.
            Body::Done => return Some(Stage::Discard),
        };
        // Each direction has its own XIDs and credits (RFC 8167, 2.4 and 4.1), so find the
        // direction first. A message with no inline RPC header belongs to the forward direction.
        let inline = message.get(header.len..).filter(|_| carriage == Carriage::Inline);
        let direction = inline.and_then(identify).map(|(_, direction)| direction);
        let is_call = direction.map_or(server, |direction| direction == Direction::Call);
        if !is_call {
            return Some(Stage::Reply);
        }
        if self.lost || self.config.credits_granted() == 0 {
            return Some(Stage::Discard);
        }
        let invalid = Stage::InvalidCall(header.prefix, ErrorReply::Chunk);
        let has_chunks =
            chunks.has_reads() || chunks.reply().is_some() || chunks.writes().next().is_some();
        // Chunks in a callback are optional, and are refused with ERR_CHUNK (RFC 8167, 5.3).
        if !server && has_chunks || chunks.writes().nth(MAX_WRITE_CHUNKS).is_some() {
            return Some(invalid);
        }
        if !chunks.has_reads() && carriage == Carriage::Inline {
            return Some(Stage::InlineCall { xid: header.prefix.xid, header_len: header.len });
        }
        let within_limits = |layout: &CallLayout<'_>| {
            layout.call_len <= self.config.max_message as usize
                && layout.buffer_len() <= self.inbound.capacity()
        };
        let Some(layout) = CallLayout::parse(message).filter(within_limits) else {
            return Some(invalid);
        };
        let buffer = self.inbound.allocate(layout.buffer_len())?;
        Some(Stage::Reading { buffer, posted: 0, in_flight: 0 })
    }

    /// Handles arrivals in order, up to the first that the caller has to see.
    pub(super) fn deliver(&mut self, channel: &mut impl Channel) -> Option<Delivery> {
        loop {
            let slot = self.arrival(0).filter(|_| self.arrivals.posted > 0)?;
            let delivery = match self.stage(slot)? {
                Stage::Reply => {
                    self.loan.receive = Some(slot);
                    self.on_reply(channel, slot)
                }
                // A call on a lost connection could not be answered, so it is dropped. Its buffers
                // stay allocated, because the device may still be running its READs.
                _ if self.lost => None,
                Stage::Discard => {
                    count(&mut self.counters.discarded, 1);
                    self.loan.receive = Some(slot);
                    None
                }
                Stage::InvalidCall(prefix, error) => {
                    self.send_error(channel, slot, prefix, error).ok()?;
                    None
                }
                Stage::InlineCall { xid, header_len } => {
                    let call = self.received(slot)?.after(header_len);
                    let call = self.expect(call, "a header is within its message")?;
                    self.serve(channel, slot, xid, call)
                }
                Stage::Reading { in_flight: 1.., .. } => return None,
                Stage::Reading { buffer, .. } => self.serve_reassembled(channel, slot, buffer),
                Stage::Posted | Stage::Unclassified | Stage::Serving { .. } => {
                    impossible!("a prepared arrival is classified and not yet delivered");
                    self.or_lost(None)
                }
            };
            // A call that `serve` found invalid stays at the head until its RDMA_ERROR is sent.
            if self.lost || !matches!(self.stage(slot)?, Stage::InvalidCall(..)) {
                self.arrivals.pop(&self.config);
            }
            if delivery.is_some() {
                return delivery;
            }
            self.advance(channel);
        }
    }

    /// Reassembles and delivers a call whose READs have all completed.
    fn serve_reassembled(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
        buffer: Span,
    ) -> Option<Delivery> {
        let received = self.received(slot)?;
        let (message, bytes) = self.borrow(channel, received, buffer)?;
        let layout = self.parse_again(message)?;
        count(&mut self.counters.long_calls, layout.is_long_call().into());
        count(&mut self.counters.read_chunks, layout.has_items().into());
        self.count_copy(layout.copied_len());
        let call = layout.reassemble(bytes).and_then(|()| buffer.part(0, layout.call_len));
        let call = self.expect(call, "a call fits the buffer that was allocated for it")?;
        let xid = layout.xid;
        let delivery = self.serve(channel, slot, xid, call);
        // If the connection was lost just now, the slot is still `Reading` and keeps its buffer.
        if !self.lost {
            self.loan.inbound = buffer;
        }
        delivery
    }

    /// Delivers a whole call, unless its XID differs from the transport header's (RFC 8166, 4.5.2).
    fn serve(
        &mut self,
        channel: &mut impl Channel,
        slot: usize,
        xid: u32,
        call: Span,
    ) -> Option<Delivery> {
        let bytes = self.bytes(channel, call)?;
        if identify(bytes) != Some((xid, Direction::Call)) {
            self.set_stage(slot, Stage::InvalidCall(Prefix::new(xid, 0), ErrorReply::Chunk));
            return None;
        }
        let procedure = unsealed_call(bytes).map(|header| header.procedure);
        self.set_stage(slot, Stage::Serving { xid, procedure });
        count(&mut self.counters.calls_received, 1);
        Some(Delivery::Call(call))
    }
}
