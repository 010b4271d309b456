//! RC requests that have arrived after a gap, kept until the missing packet is retransmitted.
//!
//! To the responder, a kept packet is one that the network has delayed. So the buffer may lose any of
//! them, and all queue pairs share it: a packet has one slot, by its PSN, and takes it from any other.

use crate::bytes::{put, range, range_mut};
use crate::invariant::Bounded;
use crate::storage::Storage;
use crate::wire::{Header, MAX_PACKET, Packet};
use crate::{Psn, Qpn};
use core::mem::take;

/// A slot's queue pair number, PSN and packet length, in 24, 24 and 16 bits. It is 0 if the slot is free.
type Tag = [u8; 8];
const SLOT: usize = size_of::<Tag>() + MAX_PACKET;
/// It also bounds how far ahead of the expected PSN a forged packet could be planted.
const MOST_SLOTS: usize = 256;

/// The lent bytes hold all the tags, and then all the packets.
pub(crate) struct ReorderBuffer<S: Storage> {
    bytes: S::Slice<u8>,
    /// 0 or a power of two, so that consecutive PSNs have consecutive slots even where they wrap.
    slots: u16,
    used: u16,
}

snapshot!(ReorderBuffer<S> {
    state: slots, used;
    slices: bytes;
});

impl<S: Storage> Default for ReorderBuffer<S> {
    fn default() -> Self {
        Self { bytes: Default::default(), slots: 0, used: 0 }
    }
}

/// The high 48 bits of a tag.
fn name(qp: Qpn, psn: Psn) -> u64 {
    u64::from(qp.value()) << 24 | u64::from(psn.value())
}

impl<S: Storage> ReorderBuffer<S> {
    pub fn new(bytes: S::Slice<u8>) -> Self {
        let fitting = (bytes.len() / SLOT).min(MOST_SLOTS);
        let slots = fitting.checked_ilog2().map_or(0, |log2| 1u16.wrapping_shl(log2));
        let mut buffer = Self { bytes, slots, used: 0 };
        buffer.tags_mut().fill([0; 8]);
        buffer
    }

    #[inline]
    pub fn is_lent(&self) -> bool {
        S::CONGESTION_CONTROL && self.slots > 0
    }

    #[inline]
    pub fn has_packets(&self) -> bool {
        S::CONGESTION_CONTROL && self.used > 0
    }

    fn tags_mut(&mut self) -> &mut [Tag] {
        self.bytes.as_chunks_mut().0.get_mut(..self.slots.into()).unwrap_or_default()
    }

    /// Queue pair numbers are random, and so spread the queue pairs over the slots.
    fn slot(&self, qp: Qpn, psn: Psn) -> usize {
        (qp.value().wrapping_add(psn.value()) & u32::from(self.slots).wrapping_sub(1)) as usize
    }

    fn packet_start(&self, slot: usize) -> usize {
        usize::from(self.slots).times(size_of::<Tag>()).plus(slot.times(MAX_PACKET))
    }

    /// Keeps a packet that is `ahead` PSNs after the expected one, unless that is too far.
    pub fn keep(&mut self, header: &Header, payload: &[u8], ahead: u32) -> Option<()> {
        (ahead < self.slots.into() && payload.len() <= MAX_PACKET).then_some(())?;
        let slot = self.slot(header.destination, header.psn);
        let was_used = take(self.tags_mut().get_mut(slot)?) != [0; 8];
        self.used = self.used.minus(was_used.into());
        let start = self.packet_start(slot);
        let room = range_mut(&mut self.bytes, start, MAX_PACKET)?;
        let (payload_at, len) = header.write(payload.len(), room)?;
        put(room, payload_at, payload)?;
        let tag = name(header.destination, header.psn) << 16 | len as u64;
        *self.tags_mut().get_mut(slot)? = tag.to_ne_bytes();
        self.used = self.used.plus(1);
        Some(())
    }

    /// The slot and the length of this packet, if it is kept.
    pub fn find(&mut self, qp: Qpn, psn: Psn) -> Option<(usize, usize)> {
        let slot = self.slot(qp, psn);
        let tag = u64::from_ne_bytes(*self.tags_mut().get(slot)?);
        (tag != 0 && tag >> 16 == name(qp, psn)).then_some((slot, usize::from(tag as u16)))
    }

    /// As [`Self::find`], and it frees the slot.
    fn remove(&mut self, qp: Qpn, psn: Psn) -> Option<(usize, usize)> {
        let (slot, len) = self.find(qp, psn)?;
        *self.tags_mut().get_mut(slot)? = [0; 8];
        self.used = self.used.minus(1);
        Some((slot, len))
    }

    pub fn take(&mut self, qp: Qpn, psn: Psn) -> Option<Packet<'_>> {
        let (slot, len) = self.remove(qp, psn)?;
        Packet::parse(range(&self.bytes, self.packet_start(slot), len)?).ok()
    }

    /// The responder has passed the PSNs from `first` up to `end`. A copy that stayed here would be
    /// executed when the PSNs have wrapped.
    pub fn forget_range(&mut self, qp: Qpn, first: Psn, end: Psn) {
        let passed = u32::try_from(end.distance_from(first)).unwrap_or(u32::MAX);
        for nth in 0..passed.min(self.slots.into()) {
            self.remove(qp, first.plus(nth));
        }
    }

    pub fn has_any_of(&mut self, qp: Qpn) -> bool {
        self.has_packets() && self.tags_mut().iter().any(|tag| is_of(qp, tag))
    }

    /// The queue pair has been reset or destroyed.
    pub fn forget_all_of(&mut self, qp: Qpn) {
        if self.has_packets() {
            let own = self.tags_mut().iter_mut().filter(|tag| is_of(qp, tag));
            let freed = own.map(take).fold(0u16, |freed, _| freed.plus(1));
            self.used = self.used.minus(freed);
        }
    }
}

fn is_of(qp: Qpn, tag: &Tag) -> bool {
    *tag != [0; 8] && u64::from_ne_bytes(*tag) >> 40 == u64::from(qp.value())
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use crate::wire::Opcode;
    use std::{vec, vec::Vec};

    struct Heap;

    impl Storage for Heap {
        type Slice<T: 'static> = Vec<T>;
    }

    fn buffer(slots: usize) -> ReorderBuffer<Heap> {
        ReorderBuffer::new(vec![0xFF; slots * SLOT])
    }

    /// Keeps a SEND whose one byte is its PSN's lowest.
    fn keep(buffer: &mut ReorderBuffer<Heap>, qp: u32, psn: u32, ahead: u32) -> bool {
        let header = Header::new(Opcode::from_byte(4).unwrap(), Qpn::new(qp), Psn::new(psn));
        buffer.keep(&header, &[psn as u8], ahead).is_some()
    }

    fn taken(buffer: &mut ReorderBuffer<Heap>, qp: u32, psn: u32) -> Option<u8> {
        buffer.take(Qpn::new(qp), Psn::new(psn)).map(|packet| packet.payload[0])
    }

    #[test]
    fn a_packet_is_taken_once_and_only_by_its_own_queue_pair_and_psn() {
        let mut buffer = buffer(5);
        assert!(!keep(&mut buffer, 8, 10, 4) && !buffer.has_packets());
        assert!(keep(&mut buffer, 8, 10, 3) && buffer.has_packets());
        // These have the same slot.
        assert_eq!([taken(&mut buffer, 8, 14), taken(&mut buffer, 12, 10)], [None; 2]);
        assert_eq!([(); 2].map(|()| taken(&mut buffer, 8, 10)), [Some(10), None]);
        assert!(!buffer.has_packets());
    }

    #[test]
    fn a_packet_takes_its_slot_from_another() {
        let mut buffer = buffer(4);
        assert!(keep(&mut buffer, 8, 10, 1) && keep(&mut buffer, 9, 13, 1));
        assert_eq!([8, 9, 0].map(|qp| buffer.has_any_of(Qpn::new(qp))), [false, true, false]);
        assert_eq!([taken(&mut buffer, 8, 10), taken(&mut buffer, 9, 13)], [None, Some(13)]);
        assert!(!buffer.has_packets());
    }

    #[test]
    fn only_the_packets_that_were_passed_or_whose_queue_pair_has_gone_are_forgotten() {
        let mut buffer = buffer(8);
        let kept = [(8, 0xFF_FFFF), (8, 0), (8, 1), (8, 2), (12, 0)];
        assert!(kept.iter().all(|(qp, psn)| keep(&mut buffer, *qp, *psn, 1)));
        buffer.forget_range(Qpn::new(8), Psn::new(0xFF_FFFF), Psn::new(1));
        assert_eq!([0xFF_FFFF, 0, 1].map(|psn| taken(&mut buffer, 8, psn)), [None, None, Some(1)]);
        buffer.forget_all_of(Qpn::new(8));
        assert_eq!([taken(&mut buffer, 8, 2), taken(&mut buffer, 12, 0)], [None, Some(0)]);
        assert!(!buffer.has_packets());
    }
}
