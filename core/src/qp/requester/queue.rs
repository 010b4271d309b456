//! The send queue: a ring of WQEs, each with its gather list or inline bytes.

use super::read_parts::PartSize;
use crate::bytes::{Writer, put, range, range_mut, ring_index};
use crate::error::require;
use crate::invariant::{Bounded, Expected};
use crate::storage::{Storage, capacity, share};
use crate::work::message_length;
use crate::{Error, Mtu, Operation, Payload, Resource, SendFlags, SendRequest, Sge, Status};

/// Room for one send WQE: a posted send request.
#[doc(alias = "WQE", alias = "send WQE")]
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct SendSlot {
    pub(super) id: u64,
    pub(super) operation: Operation,
    pub(super) flags: SendFlags,
    pub(super) status: Status,
    pub(super) length: u32,
    /// The sequence number of its first packet.
    pub(super) first: u64,
    pub(super) packets: u32,
    /// For a READ, the size of its parts. For any other WQE it is one packet.
    pub(super) part: PartSize,
    /// The length of its gather list, or `None` if its bytes are inline.
    num_sge: Option<u16>,
}

impl SendSlot {
    /// The sequence number after its last packet.
    pub(super) fn end(&self) -> u64 {
        self.first.plus(self.packets.into())
    }

    /// The end of the sequence numbers that the packet at `sequence` uses. That is one, except that a
    /// READ request uses those of all its responses (rxe: `update_wqe_psn`), up to the end of its part.
    ///
    /// The parts stay the same while any is unanswered, so a request that is retransmitted stays
    /// within the one that the responder has recorded.
    pub(super) fn packet_end(&self, sequence: u64) -> u64 {
        let last = sequence.minus(self.first) | self.part.mask();
        self.first.plus(last).plus(1).min(self.end())
    }

    /// The bytes of the message that come before packet `sequence`.
    pub(super) fn offset(&self, sequence: u64, mtu: Mtu) -> u32 {
        (sequence.minus(self.first) << mtu.log2()).min(self.length.into()) as u32
    }

    /// The bytes of the message in packets `from` up to `to`.
    pub(super) fn bytes(&self, from: u64, to: u64, mtu: Mtu) -> u32 {
        self.offset(to, mtu).minus(self.offset(from, mtu))
    }

    /// The bytes of the message in packet `sequence`.
    pub(super) fn packet_bytes(&self, sequence: u64, mtu: Mtu) -> u32 {
        self.bytes(sequence, sequence.plus(1), mtu)
    }
}

/// Where a WQE's bytes are.
pub(super) enum Data<'a> {
    Registered(&'a [Sge]),
    Inline(&'a [u8]),
}

pub(super) struct SendQueue<S: Storage> {
    pub slots: S::Slice<SendSlot>,
    pub sges: S::Slice<Sge>,
    pub inline: S::Slice<u8>,
    head: usize,
    len: usize,
}

snapshot!(SendQueue<S> {
    state: head, len;
    slices: slots, sges, inline;
});

impl<S: Storage> SendQueue<S> {
    pub fn new(slots: S::Slice<SendSlot>, sges: S::Slice<Sge>, inline: S::Slice<u8>) -> Self {
        Self { slots, sges, inline, head: 0, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    fn slot_index(&self, nth: usize) -> usize {
        ring_index(self.head, nth, capacity(&self.slots))
    }

    /// The WQE that is `nth` from the oldest.
    pub fn get(&self, nth: usize) -> Option<&SendSlot> {
        self.slots.get(self.slot_index(nth)).filter(|_| nth < self.len)
    }

    pub fn get_mut(&mut self, nth: usize) -> Option<&mut SendSlot> {
        self.get(nth)?;
        let index = self.slot_index(nth);
        self.slots.get_mut(index)
    }

    pub fn data(&self, nth: usize) -> Option<Data<'_>> {
        let slot = self.get(nth)?;
        let index = self.slot_index(nth);
        Some(match slot.num_sge {
            Some(num_sge) => {
                let start = index.times(share(&self.sges, &self.slots));
                Data::Registered(
                    range(&self.sges, start, num_sge.into()).expected("a WQE has its SGEs")?,
                )
            }
            None => {
                let start = index.times(share(&self.inline, &self.slots));
                Data::Inline(
                    range(&self.inline, start, slot.length as usize)
                        .expected("a WQE has its bytes")?,
                )
            }
        })
    }

    /// Adds a request whose packets start at `first`.
    pub fn push(
        &mut self,
        request: &SendRequest<'_>,
        first: u64,
        mtu: Mtu,
    ) -> Result<&mut SendSlot, Error> {
        let full = Error::Full(Resource::Send);
        if self.len >= capacity(&self.slots) {
            return Err(full);
        }
        let index = self.slot_index(self.len);
        let operation = request.operation;
        let (length, num_sge) = self.store(index, request)?;
        require(length == 8 || !operation.is_atomic(), "length", "an atomic's result is 8 bytes")?;
        let slot = self.slots.get_mut(index).ok_or(full)?;
        *slot = SendSlot {
            id: request.id,
            operation,
            flags: request.flags,
            status: Status::Success,
            length,
            first,
            packets: if operation.is_local() { 0 } else { mtu.packets(length) },
            part: PartSize::default(),
            num_sge,
        };
        self.len = self.len.plus(1);
        Ok(slot)
    }

    /// Copies a request's list or bytes to a free slot's share. Returns the lengths of the message
    /// and of the list.
    fn store(
        &mut self,
        index: usize,
        request: &SendRequest<'_>,
    ) -> Result<(u32, Option<u16>), Error> {
        match request.payload {
            _ if request.operation.is_local() || request.operation.has_empty_response() => {
                Ok((0, Some(0)))
            }
            Payload::Registered(sges) => {
                let most = share(&self.sges, &self.slots);
                require(sges.len() <= most, "sges", "more SGEs than the send queue takes")?;
                let length = message_length(sges.iter().map(|sge| sge.length as usize))?;
                put(&mut self.sges, index.times(most), sges)
                    .expected("each slot has room for its SGEs");
                Ok((length, Some(sges.len() as u16)))
            }
            Payload::Inline(buffers) => {
                require(!request.operation.is_rd_atomic(), "inline", "only for SEND and WRITE")?;
                let most = share(&self.inline, &self.slots);
                let room = range_mut(&mut self.inline, index.times(most), most);
                let mut out =
                    Writer::new(room.expected("each slot has its share").unwrap_or_default());
                let fits = buffers.iter().all(|bytes| out.push(*bytes).is_some());
                require(fits, "inline", "more bytes than the send queue takes inline")?;
                Ok((out.len() as u32, None))
            }
        }
    }

    /// Takes back the WQEs after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        debug_assert!(len <= self.len);
        self.len = len;
    }

    pub fn pop(&mut self) {
        self.head = self.slot_index(1);
        self.len = self.len.minus(1);
    }
}
