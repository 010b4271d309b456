//! A link that misbehaves on purpose.

use nfsrdma_core::Instant;
use nfsrdma_core::wire::Envelope;
use std::collections::BTreeMap;
use std::time::Duration;

/// The most that a reordered packet or a duplicate comes late, in nanoseconds.
const JITTER: u64 = 500_000;
/// The most bytes held back in each direction. Beyond them packets are dropped, as by a full queue.
const MAX_HELD: usize = 64 << 20;
/// What a held packet costs besides its bytes.
const OVERHEAD: usize = 128;

/// Faults for the packets that a device sends, and for those that it receives. Chances are from 0
/// to 1, for each packet. The default is a perfect link.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Impairment {
    /// The chance that a packet is dropped.
    pub loss: f64,
    /// The chance that a copy follows it, up to 0.5 ms later.
    pub duplicate: f64,
    /// The chance that it is held back by up to 0.5 ms, so that later ones overtake it.
    pub reorder: f64,
    /// The time that every packet is held back.
    pub delay: Duration,
    /// With the same seed, the nth packet in each direction meets the same fate.
    pub seed: u64,
}

/// What becomes of one packet.
#[derive(Clone, Copy)]
pub(crate) struct Fate {
    /// It goes on at once.
    pub passes: bool,
    /// The nanoseconds after which it, or a copy, goes on.
    later: [Option<u64>; 2],
}

impl Fate {
    pub const PASS: Self = Self { passes: true, later: [None; 2] };
}

pub(crate) struct Lanes {
    pub inward: Lane,
    pub outward: Lane,
}

impl Lanes {
    /// `None` for a perfect link.
    pub fn new(faults: &Impairment) -> Option<Self> {
        let mut random = fastrand::Rng::with_seed(faults.seed);
        let mut lane = || Lane {
            faults: *faults,
            random: random.fork(),
            held: BTreeMap::new(),
            serial: 0,
            bytes: 0,
        };
        (Impairment { seed: 0, ..*faults } != Impairment::default())
            .then(|| Self { inward: lane(), outward: lane() })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.inward.deadline().into_iter().chain(self.outward.deadline()).min()
    }
}

/// One direction of the link.
pub(crate) struct Lane {
    faults: Impairment,
    random: fastrand::Rng,
    /// By the time of release, and then in the order that they came.
    held: BTreeMap<(Instant, u64), (Envelope, Vec<u8>)>,
    serial: u64,
    bytes: usize,
}

impl Lane {
    pub fn judge(&mut self) -> Fate {
        let Impairment { loss, duplicate, reorder, delay, .. } = self.faults;
        let delay = u64::try_from(delay.as_nanos()).unwrap_or(u64::MAX);
        if self.random.f64() < loss {
            return Fate { passes: false, later: [None; 2] };
        }
        let mut late = |chance| {
            (self.random.f64() < chance).then(|| delay.saturating_add(self.random.u64(1..=JITTER)))
        };
        let itself = late(reorder).or((delay > 0).then_some(delay));
        Fate { passes: itself.is_none(), later: [itself, late(duplicate)] }
    }

    pub fn hold(&mut self, fate: Fate, now: Instant, envelope: &Envelope, packet: &[u8]) {
        for wait in fate.later.into_iter().flatten() {
            if self.bytes < MAX_HELD {
                (self.serial, self.bytes) = (self.serial + 1, self.bytes + packet.len() + OVERHEAD);
                let due = Instant::from_nanos(now.as_nanos().saturating_add(wait));
                self.held.insert((due, self.serial), (*envelope, packet.to_vec()));
            }
        }
    }

    pub fn release(&mut self, now: Instant) -> Option<(Envelope, Vec<u8>)> {
        let due = self.held.first_entry().filter(|entry| entry.key().0 <= now)?.remove();
        self.bytes -= due.1.len() + OVERHEAD;
        Some(due)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.held.first_key_value().map(|((due, _), _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nfsrdma_core::wire::Ident;

    /// The numbers of 10,000 packets, 1 µs apart, in the order in which they come out, and when.
    fn carry(faults: Impairment) -> Vec<(u64, u64)> {
        let end = (std::net::Ipv4Addr::LOCALHOST.into(), 1);
        let envelope = Envelope::new(end, end, Ident::Hidden { guess: 0 });
        let (mut lane, mut out) = (Lanes::new(&faults).unwrap().inward, Vec::new());
        for tick in 0..20_000u64 {
            let now = Instant::from_nanos(tick * 1000);
            while let Some((_, packet)) = lane.release(now) {
                out.push((u64::from_ne_bytes(packet.try_into().unwrap()), tick));
            }
            if tick < 10_000 {
                let fate = lane.judge();
                out.extend(fate.passes.then_some((tick, tick)));
                lane.hold(fate, now, &envelope, &tick.to_ne_bytes());
            }
        }
        assert_eq!((lane.deadline(), lane.bytes), (None, 0));
        out
    }

    #[test]
    fn each_fault_has_its_own_effect_at_its_rate() {
        let none = Impairment::default();
        assert!(Lanes::new(&Impairment { seed: 7, ..none }).is_none());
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
    fn the_seed_decides_every_fate() {
        let faults = Impairment { loss: 0.1, reorder: 0.1, seed: 1, ..Impairment::default() };
        assert_eq!(carry(faults), carry(faults));
        assert_ne!(carry(faults), carry(Impairment { seed: 2, ..faults }));
    }
}
