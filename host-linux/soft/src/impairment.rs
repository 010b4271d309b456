//! A packet I/O layer that drops, duplicates, reorders and delays packets, for tests.

use crate::packet_io::{Deliver, GsoBatch, PacketIo, Received, SendStats, split_gro};
use crate::send_queue::SendQueue;
use nfsrdma_core::wire::{Envelope, Route};
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

/// The longest extra delay of a reordered packet or a duplicate, in nanoseconds.
const JITTER: u64 = 500_000;
/// The most bytes held back in each direction. Beyond them packets are dropped, as by a full queue.
const MAX_HELD: usize = 64 << 20;
/// The memory that a held packet takes besides its bytes.
const OVERHEAD: usize = 128;

/// Faults for the packets that a device sends, and for those that it receives. Chances are from 0
/// to 1, for each packet. The default is a perfect link.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[doc(alias = "netem")]
pub struct Impairment {
    /// The chance that a packet is dropped.
    pub loss: f64,
    /// The chance that a copy follows it, up to 0.5 ms later.
    pub duplicate: f64,
    /// The chance that it is held back by up to 0.5 ms, so that later ones overtake it.
    pub reorder: f64,
    /// The time that every packet is held back.
    pub delay: Duration,
    /// With the same seed, the nth packet in each direction gets the same faults.
    pub seed: u64,
}

impl Impairment {
    /// Puts these faults on top of `inner`. For a perfect link it adds no layer.
    pub(crate) fn layer(&self, inner: Box<dyn PacketIo>) -> Box<dyn PacketIo> {
        if (Self { seed: 0, ..*self }) == Self::default() {
            return inner;
        }
        let mut random = fastrand::Rng::with_seed(self.seed);
        Box::new(Impaired {
            inner,
            incoming: Direction::new(*self, random.fork()),
            outgoing: Direction::new(*self, random.fork()),
            queue: SendQueue::new(),
            epoch: Instant::now(),
        })
    }
}

struct Impaired {
    inner: Box<dyn PacketIo>,
    incoming: Direction<Envelope>,
    /// Each packet has its route, and the IPv4 identification that its ICRC was computed for.
    outgoing: Direction<(Route, u16)>,
    /// Outgoing packets are batched again, since a fault can take one out of the middle of a batch.
    queue: SendQueue,
    epoch: Instant,
}

impl Impaired {
    /// Sends the packets from where they lie, or else queues them. The queue must be empty.
    fn send_intact(&mut self, buffer: &[u8], batch: &GsoBatch, stats: &mut SendStats) {
        if batch.len > 0 && self.inner.send(buffer, &[*batch], false, stats) == 0 {
            let packets = (0..).zip(batch.packets(buffer));
            packets.for_each(|(ident, packet)| self.enqueue((batch.route, ident), packet));
        }
    }

    fn enqueue(&mut self, header: (Route, u16), packet: &[u8]) {
        let queued = self.queue.push_copy(true, header, packet);
        assert!(queued, "the packets of one batch fit in an empty queue");
    }

    /// Sends what the queue has, and the held packets that are due, until `inner` is full.
    fn send_due(&mut self, now: Duration, stats: &mut SendStats) {
        loop {
            self.queue.flush(&mut *self.inner, stats, false);
            if self.queue.is_blocked() || self.outgoing.first_due(now).is_none() {
                return;
            }
            while let Some((header, packet)) = self.outgoing.first_due(now)
                && self.queue.push_copy(self.inner.supports_gso(), *header, packet)
            {
                self.outgoing.remove_first();
            }
        }
    }
}

impl PacketIo for Impaired {
    fn address(&self) -> SocketAddr {
        self.inner.address()
    }

    fn supports_gso(&self) -> bool {
        self.inner.supports_gso()
    }

    /// Its own queue was blocked before the caller's, so it is the first to become overdue.
    fn send(
        &mut self,
        buffer: &[u8],
        batches: &[GsoBatch],
        _: bool,
        stats: &mut SendStats,
    ) -> usize {
        let now = self.epoch.elapsed();
        self.send_due(now, stats);
        for (taken, batch) in batches.iter().enumerate() {
            if self.queue.is_blocked() {
                return taken;
            }
            // The packets before the first fault keep their positions, and so their ICRCs.
            let mut intact = GsoBatch { len: 0, ..*batch };
            let mut is_intact = true;
            for (ident, packet) in (0..).zip(batch.packets(buffer)) {
                let passes = self.outgoing.apply(now, (batch.route, ident), packet);
                if passes && is_intact {
                    intact.len += packet.len();
                    continue;
                }
                if std::mem::take(&mut is_intact) {
                    self.send_intact(buffer, &intact, stats);
                }
                if passes {
                    self.enqueue((batch.route, ident), packet);
                }
            }
            if is_intact {
                self.send_intact(buffer, &intact, stats);
            }
            self.queue.flush(&mut *self.inner, stats, false);
        }
        batches.len()
    }

    fn receive(&mut self, budget: usize, deliver: &mut Deliver<'_>) -> io::Result<Received> {
        let now = self.epoch.elapsed();
        while let Some((envelope, packet)) = self.incoming.first_due(now) {
            deliver(envelope, packet, packet.len().max(1));
            self.incoming.remove_first();
        }
        self.inner.receive(budget, &mut |first, packets, segment_size| {
            for (envelope, packet) in split_gro(first, packets, segment_size) {
                if self.incoming.apply(now, envelope, packet) {
                    deliver(&envelope, packet, segment_size);
                }
            }
        })
    }

    fn timeout(&self) -> Option<Duration> {
        let now = self.epoch.elapsed();
        let incoming = self.incoming.timeout(now);
        // While the queue is blocked, a held packet that is due cannot be sent any sooner.
        let outgoing = self.queue.retry_after().or(self.outgoing.timeout(now));
        [incoming, outgoing, self.inner.timeout()].into_iter().flatten().min()
    }

    fn has_unsent(&self) -> bool {
        self.queue.is_blocked() || !self.outgoing.held.is_empty() || self.inner.has_unsent()
    }
}

impl AsFd for Impaired {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

/// The faults of one direction, and the packets that they hold back, each with a header `H`. Times
/// count from the layer's epoch.
struct Direction<H> {
    faults: Impairment,
    random: fastrand::Rng,
    /// Ordered by the time at which they are due, and then by arrival.
    held: BTreeMap<(Duration, u64), (H, Vec<u8>)>,
    serial: u64,
    held_bytes: usize,
}

impl<H: Copy> Direction<H> {
    fn new(faults: Impairment, random: fastrand::Rng) -> Self {
        Self { faults, random, held: BTreeMap::new(), serial: 0, held_bytes: 0 }
    }

    /// Draws a packet's faults, and holds it or a duplicate back if they say so. Returns whether
    /// the caller is to pass the packet on now.
    fn apply(&mut self, now: Duration, header: H, packet: &[u8]) -> bool {
        let Impairment { loss, duplicate, reorder, delay, .. } = self.faults;
        if self.random.f64() < loss {
            return false;
        }
        let mut jittered = |chance| {
            let happens = self.random.f64() < chance;
            happens.then(|| delay.saturating_add(Duration::from_nanos(self.random.u64(1..=JITTER))))
        };
        let own_delay = jittered(reorder).or((!delay.is_zero()).then_some(delay));
        let duplicate_delay = jittered(duplicate);
        for delay in [own_delay, duplicate_delay].into_iter().flatten() {
            if self.held_bytes < MAX_HELD {
                self.serial += 1;
                self.held_bytes += packet.len() + OVERHEAD;
                self.held.insert((now.saturating_add(delay), self.serial), (header, packet.into()));
            }
        }
        own_delay.is_none()
    }

    fn first_due(&self, now: Duration) -> Option<&(H, Vec<u8>)> {
        let ((due, _), packet) = self.held.first_key_value()?;
        (*due <= now).then_some(packet)
    }

    fn remove_first(&mut self) {
        if let Some((_, (_, packet))) = self.held.pop_first() {
            self.held_bytes -= packet.len() + OVERHEAD;
        }
    }

    fn timeout(&self, now: Duration) -> Option<Duration> {
        self.held.first_key_value().map(|((due, _), _)| due.saturating_sub(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends 10,000 packets, one every microsecond. Gives the microseconds at which each was sent
    /// and arrived, in the order of arrival.
    fn carry(faults: Impairment) -> Vec<(u64, u64)> {
        let mut direction = Direction::new(faults, fastrand::Rng::with_seed(faults.seed));
        let mut arrivals = Vec::new();
        for tick in 0..20_000 {
            let now = Duration::from_micros(tick);
            while let Some((sent, _)) = direction.first_due(now) {
                arrivals.push((*sent, tick));
                direction.remove_first();
            }
            if tick < 10_000 && direction.apply(now, tick, &[0; 16]) {
                arrivals.push((tick, tick));
            }
        }
        assert_eq!((direction.timeout(Duration::ZERO), direction.held_bytes), (None, 0));
        arrivals
    }

    #[test]
    fn each_fault_has_its_own_effect_at_its_rate() {
        let none = Impairment::default();
        let lossy = carry(Impairment { loss: 0.1, ..none });
        assert!((8800..9200).contains(&lossy.len()) && lossy.is_sorted());
        assert!((10_800..11_200).contains(&carry(Impairment { duplicate: 0.1, ..none }).len()));
        let mixed = carry(Impairment { reorder: 0.1, ..none });
        let late = mixed.iter().filter(|(sent, arrived)| arrived > sent).count();
        assert!(mixed.len() == 10_000 && (800..1200).contains(&late) && !mixed.is_sorted());
        let delayed = carry(Impairment { delay: Duration::from_millis(3), ..none });
        assert!(delayed.into_iter().eq((0..10_000).map(|sent| (sent, sent + 3000))));
    }

    #[test]
    fn the_seed_decides_which_packets_get_faults() {
        let faults = Impairment { loss: 0.1, reorder: 0.1, seed: 1, ..Impairment::default() };
        assert_eq!(carry(faults), carry(faults));
        assert_ne!(carry(faults), carry(Impairment { seed: 2, ..faults }));
    }
}
