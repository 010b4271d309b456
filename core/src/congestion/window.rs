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
    /// The limit on a short path.
    base: u32,
    /// Slow start lasts up to this size.
    threshold: u32,
    /// Slow start begins again at this size, at which the congestion is evidently over.
    ceiling: u32,
    /// Packets acknowledged since the window last grew.
    acknowledged: u32,
}

impl Window {
    pub fn new(limit: u32) -> Self {
        Self {
            size: INITIAL.min(limit),
            limit,
            base: limit,
            threshold: limit,
            ceiling: limit,
            acknowledged: 0,
        }
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// Makes the limit `extra` more than on a short path, but no more than `most`.
    pub fn extend_limit(&mut self, extra: u32, most: u32) {
        self.limit = self.base.saturating_add(extra).min(most);
        self.size = self.size.min(self.limit);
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

    /// A full queue drops several packets of a burst, so the loss of one alone may be no sign of
    /// congestion. It leaves half the limit at least. Returns whether it reduced the window.
    pub fn on_lone_loss(&mut self, mtu: Mtu) -> bool {
        let floor = self.base >> 1;
        let is_above = self.size > floor;
        if is_above {
            self.reduce_to((self.size >> 3).times(5).max(floor), mtu);
        }
        is_above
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
        *self = Self::new(self.base);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MTU: Mtu = Mtu::M1024;

    /// A window of `size` bytes just after a loss.
    fn reduced(size: u32) -> Window {
        let mut window = Window::new(1 << 20);
        window.size = size.max(4096) * 8 / 5;
        window.reduce_to(size, MTU);
        window
    }

    #[test]
    fn growth_after_a_loss_depends_on_the_size() {
        // The size, the packets that are acknowledged, and the size after that.
        let cases = [
            (0, 0, 16),
            (16, 1, 48),
            (64, 1, 128),
            (256, 1, 320),
            (512, 1, 544),
            (31 << 10, 32, 32 << 10),
            (32 << 10, 31, 32 << 10),
            (32 << 10, 32, 33 << 10),
            (32 << 10, 64, 33 << 10),
            (32 << 10, 65, 34 << 10),
        ];
        for (size, packets, expected) in cases {
            let mut together = reduced(size);
            let mut singly = together.clone();
            together.grow(packets, MTU);
            (0..packets).for_each(|_| singly.grow(1, MTU));
            assert_eq!([together.size(), singly.size()], [expected; 2], "{size} {packets}");
        }
    }

    #[test]
    fn slow_start_resumes_at_twice_the_size_of_the_last_loss_or_at_eight_packets() {
        for (at_loss, ceiling) in [(8 << 10, 16 << 10), (2 << 10, 8 << 10)] {
            let mut window = Window::new(1 << 20);
            window.size = at_loss;
            window.on_loss(MTU);
            window.grow((ceiling - window.size()) / 32, MTU);
            assert_eq!(window.size(), ceiling);
            window.grow(3, MTU);
            assert_eq!(window.size(), ceiling + 3072);
        }
    }

    #[test]
    fn a_restart_slow_starts_back_to_the_size_before_it() {
        let mut window = reduced(40 << 10);
        window.grow(40, MTU);
        window.restart();
        assert_eq!(window.size(), 16 << 10);
        window.grow(30, MTU);
        assert_eq!(window.size(), 41 << 10);
    }

    #[test]
    fn what_is_acknowledged_at_the_limit_is_not_saved_up() {
        let mut window = Window::new(64 << 10);
        window.grow(48, MTU);
        window.on_loss(MTU);
        window.grow(10_000, MTU);
        window.restart();
        window.grow(1, MTU);
        assert_eq!(window.size(), 17 << 10);
    }

    #[test]
    fn a_lone_loss_leaves_five_eighths_but_at_least_half_the_limit() {
        let mut window = Window::new(64 << 10);
        window.grow(48, MTU);
        let steps = [(); 3].map(|()| (window.on_lone_loss(MTU), window.size() >> 10));
        assert_eq!(steps, [(true, 40), (true, 32), (false, 32)]);
    }
}
