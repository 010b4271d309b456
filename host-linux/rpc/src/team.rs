//! What the endpoints of one server's or proxy's threads share. A lone endpoint is a team of one.
//!
//! They touch it only when a connection begins or ends, and never for a message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The most threads of one server or proxy.
pub const MAX_THREADS: usize = 64;

/// For how long the chooser goes by its own count, which includes the requests that the threads have
/// yet to see.
const COUNT_LIFETIME: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Load {
    connections: AtomicUsize,
    is_gone: AtomicBool,
}

struct Shared {
    loads: Vec<Load>,
    connections: AtomicUsize,
    /// Those of them that have ended, or are about to, and so will soon make room.
    ending: AtomicUsize,
}

/// One thread's place in its team.
pub(crate) struct Member {
    shared: Arc<Shared>,
    nth: usize,
    /// Whether the thread has left the team when this is dropped.
    is_first: bool,
}

/// A connection's share of the limit, which it holds until this is dropped.
pub(crate) struct Seat {
    shared: Arc<Shared>,
    nth: usize,
    is_ending: bool,
}

impl Member {
    pub fn team_of(threads: usize) -> Vec<Self> {
        let shared = Arc::new(Shared {
            loads: (0..threads).map(|_| Load::default()).collect(),
            connections: AtomicUsize::new(0),
            ending: AtomicUsize::new(0),
        });
        (0..threads).map(|nth| Self { shared: shared.clone(), nth, is_first: true }).collect()
    }

    pub fn for_the_same_thread(&self) -> Self {
        Self { shared: self.shared.clone(), nth: self.nth, is_first: false }
    }

    /// The thread's number, from 0.
    pub fn number(&self) -> usize {
        self.nth
    }

    /// There is none if the team has `limit` connections.
    pub fn take_seat(&self, limit: usize) -> Option<Seat> {
        let one_more = |taken| (taken < limit).then_some(taken + 1);
        self.shared.connections.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        self.shared.loads[self.nth].connections.fetch_add(1, Relaxed);
        Some(Seat { shared: self.shared.clone(), nth: self.nth, is_ending: false })
    }

    pub fn is_full(&self, limit: usize) -> bool {
        self.shared.connections.load(Relaxed) >= limit
    }

    pub fn is_alone(&self) -> bool {
        self.shared.loads.len() == 1
    }

    /// How many of the team's connections will soon make room.
    pub fn ending(&self) -> usize {
        self.shared.ending.load(Relaxed)
    }

    pub fn chooser(&self) -> Chooser {
        Chooser { shared: self.shared.clone(), counts: Vec::new(), counted: None, latest: 0 }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.shared.loads[self.nth].is_gone.fetch_or(self.is_first, Relaxed);
    }
}

impl Seat {
    pub fn mark_ending(&mut self) {
        if !std::mem::replace(&mut self.is_ending, true) {
            self.shared.ending.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shared.loads[self.nth].connections.fetch_sub(1, Relaxed);
        self.shared.connections.fetch_sub(1, Relaxed);
        self.shared.ending.fetch_sub(self.is_ending.into(), Relaxed);
    }
}

/// Gives each new connection to the thread that has the fewest, and in turn among equals.
pub(crate) struct Chooser {
    shared: Arc<Shared>,
    counts: Vec<usize>,
    counted: Option<Instant>,
    latest: usize,
}

impl Chooser {
    /// A retransmitted request stays with its `earlier` thread, if that is still there.
    pub fn choose(&mut self, earlier: Option<usize>) -> usize {
        let loads = &self.shared.loads;
        let is_there = |nth: &usize| !loads[*nth].is_gone.load(Relaxed);
        if let Some(earlier) = earlier.filter(is_there) {
            return earlier;
        }
        if self.counted.is_none_or(|when| when.elapsed() > COUNT_LIFETIME) {
            self.counts = loads.iter().map(|load| load.connections.load(Relaxed)).collect();
            self.counted = Some(Instant::now());
        }
        let in_turn = (1..=loads.len()).map(|step| (self.latest + step) % loads.len());
        self.latest = in_turn.filter(is_there).min_by_key(|nth| self.counts[*nth]).unwrap_or(0);
        self.counts[self.latest] += 1;
        self.latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_whole_teams() {
        let team = Member::team_of(2);
        let mut seats: Vec<_> = [0, 1, 1].map(|nth| team[nth].take_seat(3).unwrap()).into();
        assert!(team.iter().all(|member| member.take_seat(3).is_none()));
        seats[2].mark_ending();
        seats[2].mark_ending();
        assert_eq!(team[0].ending(), 1);
        seats.pop();
        assert_eq!(team[0].ending(), 0);
        assert!(team[0].take_seat(3).is_some());
    }

    #[test]
    fn a_burst_evens_the_threads_out_and_avoids_one_that_is_gone() {
        let mut team = Member::team_of(3);
        let _seats = [1, 1, 2].map(|nth| team[nth].take_seat(9));
        let mut chooser = team[0].chooser();
        assert_eq!([None; 6].map(|earlier| chooser.choose(earlier)), [0, 2, 0, 1, 2, 0]);
        assert_eq!(chooser.choose(Some(2)), 2);
        team.pop();
        assert_eq!([Some(2), None, None].map(|earlier| chooser.choose(earlier)), [1, 0, 1]);
    }
}
