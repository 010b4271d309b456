//! A path's congestion window, in bytes.
//!
//! It works as TCP's does (RFC 5681), with two differences. It may be smaller than one packet, since
//! more senders may share a bottleneck than its queue holds packets. And a small window grows more
//! slowly, since go-back-N repeats all the packets after a lost one.

use crate::Mtu;
use crate::invariant::Bounded;

/// About the initial window of RFC 6928.
const INITIAL: u32 = 16 * 1024;
/// The smallest window is one packet in this many round trips, as a binary logarithm.
const SMALLEST_LOG2: u32 = 6;
/// A window of up to this many packets grows by this fraction of a packet for each that is
/// acknowledged. Then about one packet in twelve is a retransmission. It is a binary logarithm.
const SMALL_LOG2: u32 = 5;

#[derive(Clone, Hash)]
pub(super) struct Window {
    size: u32,
    limit: u32,
    /// Slow start lasts up to this size.
    threshold: u32,
    /// Slow start begins again at this size, at which the congestion is evidently over.
    ceiling: u32,
    /// Packets acknowledged since the window last grew.
    acknowledged: u32,
}

impl Window {
    pub fn new(limit: u32) -> Self {
        Self { size: INITIAL.min(limit), limit, threshold: limit, ceiling: limit, acknowledged: 0 }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// The result is the same whether packets are acknowledged together or one at a time.
    #[inline]
    pub fn grow(&mut self, packets: u32, mtu: Mtu) {
        self.acknowledged = self.acknowledged.plus(packets);
        while self.size < self.limit {
            let (needed, step) = self.next_step(mtu);
            let Some(beyond) = self.acknowledged.checked_sub(needed) else { return };
            self.acknowledged = beyond;
            self.size = self.size.saturating_add(step).min(self.limit);
        }
        self.acknowledged = 0;
    }

    /// How many packets must be acknowledged before it next grows, and by how many bytes.
    fn next_step(&self, mtu: Mtu) -> (u32, u32) {
        let packets = self.size >> mtu.log2();
        if !(self.threshold..self.ceiling).contains(&self.size) {
            (1, mtu.bytes())
        } else if packets >> SMALL_LOG2 > 0 {
            (packets, mtu.bytes())
        } else {
            // Below half a packet the growth is the same in each round trip, and not for each packet,
            // so that the slowest senders catch up.
            let per_round_trip =
                (mtu.bytes() << mtu.log2() >> SMALLEST_LOG2).checked_div(self.size);
            (1, per_round_trip.unwrap_or(0).min(self.size).max(mtu.bytes() >> SMALL_LOG2))
        }
    }

    /// A loss leaves five eighths of it, which is between Reno's half and CUBIC's 0.7.
    pub fn on_loss(&mut self, mtu: Mtu) {
        self.reduce_to((self.size >> 3).times(5), mtu);
    }

    /// An ECN mark comes while the queue is still short, so it takes off only a quarter (RFC 8511).
    pub fn on_mark(&mut self, mtu: Mtu) {
        self.reduce_to(self.size.minus(self.size >> 2), mtu);
    }

    /// Nothing has been answered for a whole ACK timeout.
    pub fn on_timeout(&mut self, mtu: Mtu) {
        self.on_loss(mtu);
        self.size = self.size.min(mtu.bytes());
    }

    fn reduce_to(&mut self, size: u32, mtu: Mtu) {
        self.ceiling = self.size.saturating_mul(2).max(mtu.bytes() << 3);
        self.size = size.max(mtu.bytes() >> SMALLEST_LOG2).min(self.limit);
        self.threshold = self.size;
        self.acknowledged = 0;
    }

    /// Goes back to the initial window at most, from where slow start regains the present size.
    pub fn restart(&mut self) {
        self.threshold = self.threshold.max(self.size);
        self.size = self.size.min(INITIAL);
    }

    /// Forgets all that it has learned about the path.
    pub fn reset(&mut self) {
        *self = Self::new(self.limit);
    }
}
