//! A switch port of limited speed, with a finite queue and ECN marking.

use crate::{NodeId, Sent};

/// The link of one node, which is slower than the others. All packets to that node share one queue,
/// and all packets from it share another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bottleneck {
    /// The node.
    pub node: NodeId,
    /// Its speed in each direction. It counts whole IP packets.
    pub bits_per_second: u64,
    /// A packet is dropped if it finds more than this many bytes queued, give or take a packet.
    pub queue_bytes: u64,
    /// An ECN-capable packet may be marked if it finds more than this many bytes queued. As with RED,
    /// the chance rises from 0 there to 1 at a full queue. `None` never marks.
    #[doc(alias = "ECN")]
    pub mark_above: Option<u64>,
}

impl Bottleneck {
    /// One that drops packets when its queue is full, and never marks them.
    pub const fn new(node: NodeId, bits_per_second: u64, queue_bytes: u64) -> Self {
        Self { node, bits_per_second, queue_bytes, mark_above: None }
    }

    /// Queues a packet in the direction that is busy until `free_at`, and may mark it. Returns when
    /// it has passed, or `None` if it is dropped.
    pub(crate) fn pass(
        &self,
        free_at: &mut u64,
        packet: &mut Sent,
        random: &mut fastrand::Rng,
    ) -> Option<u64> {
        /// The ECN field of a traffic class. Both bits are set in a marked packet.
        const ECN: u8 = 0b11;
        const BIT_NANOS_PER_BYTE: u128 = 8 * 1_000_000_000;
        let rate = u128::from(self.bits_per_second.max(1));
        let now = packet.time.as_nanos();
        let queued = (u128::from(free_at.saturating_sub(now)) * rate / BIT_NANOS_PER_BYTE) as u64;
        let bytes = (packet.bytes.len() + packet.envelope.headers_len()) as u64;
        // Real senders' timing varies. With none, those that send as each ACK comes would take every
        // place as it frees, and others never get one. So the last place is given by chance.
        if queued > self.queue_bytes + random.u64(..bytes) {
            return None;
        }
        if let Some(threshold) = self.mark_above.filter(|threshold| queued > *threshold)
            && packet.envelope.traffic_class & ECN != 0
            && random.u64(threshold..self.queue_bytes.max(queued)) < queued
        {
            packet.envelope.traffic_class |= ECN;
        }
        *free_at =
            now.max(*free_at) + (u128::from(bytes) * BIT_NANOS_PER_BYTE).div_ceil(rate) as u64;
        Some(*free_at)
    }
}
