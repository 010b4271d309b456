//! Telling the core why packets are lost when the peer is not at fault, at a bounded cost.

use nfsrdma_core::{Instant, Obstacle};
use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;

/// The most peers whose obstacles wait to be reported. A further one is noted when it recurs.
const MAX_PENDING: usize = 1024;
/// The core visits every slot for each report. One round of reports visits about this many at most.
const MAX_VISITS: usize = 1 << 18;
/// The pause after a round, in nanoseconds for each slot that it visited. It is meant to be about
/// ten times the round's cost.
const PAUSE_PER_VISIT: u64 = 40;
/// The shortest pause, in nanoseconds.
const MIN_PAUSE: u64 = 1_000_000;

/// What a send's error says about this machine.
pub(crate) fn obstacle_for(error: &io::Error) -> Obstacle {
    use libc::{EADDRNOTAVAIL, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENODEV};
    match error.raw_os_error() {
        Some(ENETUNREACH | EHOSTUNREACH | ENETDOWN | EADDRNOTAVAIL | ENODEV) => Obstacle::NoRoute,
        Some(libc::EPERM | libc::EACCES) => Obstacle::Forbidden,
        Some(libc::EMSGSIZE) => Obstacle::TooLong,
        Some(libc::ENOBUFS | libc::ENOMEM | libc::EAGAIN) => Obstacle::SendBufferFull,
        _ => Obstacle::NotSent,
    }
}

/// The obstacles that the core has not been told of yet. The rate limit delays them, and does not
/// drop them, since the one that a last retry meets decides whom the failure blames.
#[derive(Default)]
pub(crate) struct Obstacles {
    /// The latest obstacle of each peer, where `None` stands for every peer.
    pending: VecDeque<(Option<IpAddr>, Obstacle)>,
    next_round: Instant,
}

impl Obstacles {
    pub fn note(&mut self, peer: Option<IpAddr>, obstacle: Obstacle) {
        if let Some((_, noted)) = self.pending.iter_mut().find(|(other, _)| *other == peer) {
            *noted = obstacle;
        } else if self.pending.len() < MAX_PENDING {
            self.pending.push_back((peer, obstacle));
        }
    }

    /// When to call [`Self::report`], if any obstacle is waiting.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.pending.is_empty()).then_some(self.next_round)
    }

    /// Passes the oldest obstacles to `report`, which visits `slots` slots, unless it is too soon.
    pub fn report(
        &mut self,
        now: Instant,
        slots: usize,
        mut report: impl FnMut(Option<IpAddr>, Obstacle),
    ) {
        if now < self.next_round {
            return;
        }
        let count = MAX_VISITS.div_ceil(slots.max(1)).min(self.pending.len());
        for (peer, obstacle) in self.pending.drain(..count) {
            report(peer, obstacle);
        }
        let visits = (count * slots).min(MAX_VISITS) as u64;
        self.next_round =
            Instant::from_nanos(now.as_nanos() + MIN_PAUSE.max(PAUSE_PER_VISIT * visits));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_reported_once_for_each_peer_in_rounds_of_bounded_cost() {
        let peer = |nth: u32| Some(IpAddr::from(nth.to_be_bytes()));
        let mut obstacles = Obstacles::default();
        for nth in (0..5000).chain(0..5000) {
            obstacles.note(peer(nth), Obstacle::Forbidden);
        }
        let mut reported = Vec::new();
        for _ in 0..MAX_PENDING / 4 {
            let now = obstacles.deadline().unwrap();
            obstacles.report(now, MAX_VISITS / 4, |peer, _| reported.push(peer));
            let soon = Instant::from_nanos(now.as_nanos() + MIN_PAUSE);
            obstacles.report(soon, 1, |_, _| panic!("it is too soon"));
        }
        assert_eq!(obstacles.deadline(), None);
        assert!(reported.into_iter().eq((0..MAX_PENDING as u32).map(peer)));
    }
}
