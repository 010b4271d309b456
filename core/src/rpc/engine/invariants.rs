//! What holds of an engine whenever one of its public methods returns, whatever its peer, its
//! caller and its channel have done.

use super::arrivals::Stage;
use super::calls::PendingCall;
use super::chunks::ResultChunk;
use super::credits::Credits;
use super::{Engine, Ring, Slot};
use crate::invariant::Bounded;
use crate::rpc::Span;
use crate::rpc::pool::Pool;
use core::ops::DerefMut;

impl Credits {
    /// `requested` is the number of replies that have a receive.
    pub fn check_invariants(&self, requested: u32) {
        debug_assert!(self.granted > 0, "a requester always has a credit");
        debug_assert!(self.outstanding <= requested, "every call has a receive for its reply");
    }
}

impl Ring {
    fn check_invariants(&self, capacity: usize) {
        debug_assert!(self.head < capacity && self.len <= capacity, "a ring is within the slots");
        debug_assert!(self.posted <= self.len, "only a ring's entries are posted");
    }
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    pub(super) fn check_invariants(&self) {
        if cfg!(debug_assertions) {
            self.arrivals.check_invariants(self.config.slots());
            self.outgoing.check_invariants(self.config.slots());
            self.check_calls();
            self.check_receive_buffers();
            self.check_send_queue();
            self.check_chunk_buffers();
        }
    }

    fn slots_in_use(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().take(self.config.slots())
    }

    fn pending_calls(&self) -> impl Iterator<Item = &PendingCall> {
        self.slots_in_use().filter_map(|slot| slot.call.as_ref())
    }

    /// The slots that hold a ring's entries, oldest first.
    fn entries(&self, ring: Ring) -> impl Iterator<Item = &Slot> {
        (0..ring.len).filter_map(move |nth| self.slots.get(ring.index(nth, &self.config)))
    }

    /// Credits and exposures.
    fn check_calls(&self) {
        self.credits.check_invariants(self.config.credits_requested());
        let calls = self.pending_calls().count();
        debug_assert!(calls == self.credits.outstanding as usize, "each call holds one credit");

        let keys = self.pending_calls().flat_map(PendingCall::keys).count();
        debug_assert!(
            keys == usize::from(self.exposures),
            "every exposure belongs to an outstanding call, or has been invalidated"
        );
        debug_assert!(keys == 0 || !self.is_server(), "a server exposes no memory");
        for call in self.pending_calls() {
            // The key for the caller's own memory may have been revoked.
            let has_write_key = call.write_key.is_some()
                == (call.result_chunk != ResultChunk::None)
                || matches!(call.result_chunk, ResultChunk::Direct(..));
            debug_assert!(
                (call.read_key.is_some() || call.read_chunk.len == 0) && has_write_key,
                "a call has one key for each of its chunks"
            );
        }
    }

    /// A receive buffer is in exactly one place: posted, in the arrival ring, on loan to the
    /// caller, or held by a call that is being served.
    fn check_receive_buffers(&self) {
        // One bit for each of the 2048 slots that the limits allow.
        let mut queued = [0u64; 32];
        let bit = |slot: usize| 1u64.rotate_left(slot as u32);
        for (nth, entry) in self.entries(self.arrivals).enumerate() {
            let slot = usize::from(entry.arrival);
            debug_assert!(slot < self.config.slots(), "an arrival names a receive buffer");
            let stage = self.slots.get(slot).map(|slot| slot.receive.stage);
            let unclassified = stage == Some(Stage::Unclassified);
            debug_assert!(
                nth == self.arrivals.posted || unclassified == (nth > self.arrivals.posted),
                "arrivals are classified in order"
            );
            if let Some(word) = queued.get_mut(slot / 64) {
                debug_assert!(*word & bit(slot) == 0, "a receive buffer is queued only once");
                *word |= bit(slot);
            }
        }
        for (slot, Slot { receive, .. }) in self.slots_in_use().enumerate() {
            let places = [
                matches!(receive.stage, Stage::Posted | Stage::Serving { .. }),
                queued.get(slot / 64).is_some_and(|word| word & bit(slot) != 0),
                self.loan.receive == Some(slot),
            ];
            let places = places.into_iter().filter(|there| *there).count();
            // A lost connection drops the calls that were queued, and never reposts their buffers.
            debug_assert!(
                places == 1 || places == 0 && self.lost,
                "a receive buffer is in exactly one place"
            );
            debug_assert!(receive.len <= self.config.inline_size, "a message fits its buffer");
        }
    }

    fn check_send_queue(&self) {
        let reads = self.slots_in_use().map(|slot| match slot.receive.stage {
            Stage::Reading { in_flight, .. } => in_flight.into(),
            _ => 0,
        });
        let others = [self.outgoing.posted, self.writes_in_flight.into(), self.probing.into()];
        debug_assert!(
            reads.chain(others).fold(0, usize::plus) == self.in_flight.into(),
            "every request in the send queue is a known SEND, WRITE, READ or probe"
        );
        debug_assert!(self.in_flight <= self.config.send_depth, "the send queue never overflows");
        debug_assert!(
            self.outgoing.posted == self.outgoing.len || !self.can_post_send(),
            "a message waits only while the send queue is full"
        );
        for (nth, Slot { outgoing, .. }) in self.entries(self.outgoing).enumerate() {
            debug_assert!(
                nth >= self.outgoing.posted || outgoing.bytes_posted == outgoing.write_data.len,
                "a reply's SEND is posted after all of its WRITEs"
            );
        }
    }

    fn check_chunk_buffers(&self) {
        let read_targets = self.slots_in_use().filter_map(|slot| match slot.receive.stage {
            Stage::Reading { buffer, .. } => Some(buffer),
            _ => None,
        });
        let reply_buffers = self.pending_calls().map(|call| call.reply_buffer);
        check_owners(&self.inbound, read_targets.chain(reply_buffers).chain([self.loan.inbound]));

        let read_chunks = self.pending_calls().map(|call| call.read_chunk);
        let write_data = self.entries(self.outgoing).map(|slot| slot.outgoing.write_data);
        check_owners(&self.outbound, read_chunks.chain(write_data));
    }
}

/// Every allocated page of `pool` is lent to the caller, or belongs to exactly one of `buffers`.
fn check_owners(pool: &Pool, buffers: impl Iterator<Item = Span>) {
    let mut pool = pool.clone();
    for buffer in buffers {
        let freed = pool.free(buffer);
        debug_assert!(freed.is_some(), "a chunk buffer is allocated, and shares no page");
    }
    debug_assert!(pool.has_only_loans(), "every allocated chunk buffer has an owner");
}
