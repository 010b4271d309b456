//! The send window: how many packets may be unacknowledged.
//!
//! A UDP socket drops what it has no room for, and go-back-N retransmits a whole window for each
//! loss. So the window halves on a loss or a congestion notification, and grows as TCP's does, by
//! slow start and then by congestion avoidance. Soft-RoCE has no such rule.

use crate::invariant::Bounded;

const SMALLEST: u16 = 4;
/// Well inside the 2^23 PSNs that can be told apart.
const LARGEST: u32 = 1 << 14;
/// A count that no window reaches. An `Option` would take a queue pair over firmware's budget.
const SLOW_START: u16 = u16::MAX;

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Window {
    size: u16,
    limit: u16,
    /// In congestion avoidance, the packets acknowledged since the window last grew. It is `SLOW_START`
    /// in slow start, which lasts until the first loss.
    acknowledged: u16,
    /// The packets to be acknowledged before another congestion notification counts.
    ignore_congestion_for: u16,
}

impl Window {
    pub fn new(limit: u32) -> Self {
        let limit = limit.clamp(1, LARGEST) as u16;
        let size = (limit >> 2).max(SMALLEST).min(limit);
        Self { size, limit, acknowledged: SLOW_START, ignore_congestion_for: 0 }
    }

    pub fn size(&self) -> u32 {
        self.size.into()
    }

    pub fn limit(&self) -> u32 {
        self.limit.into()
    }

    pub fn raise_limit(&mut self, limit: u32) {
        self.limit = self.limit.max(limit.min(LARGEST) as u16);
    }

    /// Whether it has yet to grow back to half its limit after a loss.
    pub fn is_reduced(&self) -> bool {
        self.acknowledged != SLOW_START && self.size < self.limit >> 1
    }

    /// The result is the same whether packets are acknowledged together or one at a time.
    pub fn on_acknowledged(&mut self, packets: u32) {
        let packets = packets.min(LARGEST) as u16;
        self.ignore_congestion_for = self.ignore_congestion_for.saturating_sub(packets);
        let acknowledged = &mut self.acknowledged;
        if *acknowledged == SLOW_START {
            self.size = self.size.plus(packets).min(self.limit);
            return;
        }
        *acknowledged = acknowledged.plus(packets);
        while self.size < self.limit {
            let Some(beyond) = acknowledged.checked_sub(self.size) else { return };
            *acknowledged = beyond;
            self.size = self.size.plus(1);
        }
        *acknowledged = 0;
    }

    pub fn shrink(&mut self) {
        self.ignore_congestion_for = self.size;
        self.size = (self.size >> 1).max(SMALLEST).min(self.limit);
        self.acknowledged = 0;
    }

    /// Notifications come in bursts, so only one in each window's worth of packets counts.
    pub fn on_congestion(&mut self) {
        if self.ignore_congestion_for == 0 {
            self.shrink();
        }
    }
}
