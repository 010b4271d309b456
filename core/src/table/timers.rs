//! One timer for each object, in a binary heap whose array is spread over the table's slots.

use super::{Entry, Index, Table};
use crate::Instant;
use crate::invariant::Bounded;
use crate::storage::Storage;

#[derive(Clone, Default, Hash)]
pub(super) struct Cell {
    /// Where in the heap this slot's own timer is, if it is running.
    place: Option<Index>,
    /// The heap's entry at the place that has this slot's index.
    deadline: Instant,
    owner: Index,
}

#[derive(Clone, Copy)]
struct Timer {
    deadline: Instant,
    owner: Index,
}

impl<S: Storage, T: Entry> Table<S, T> {
    pub fn next_deadline(&self) -> Option<Instant> {
        self.timer_at(0).map(|timer| timer.deadline)
    }

    pub fn has_timer(&self, owner: Index) -> bool {
        self.slot(owner).is_some_and(|slot| slot.timer.place.is_some())
    }

    /// Stops one timer that has expired, and returns its owner.
    pub fn expire(&mut self, now: Instant) -> Option<Index> {
        let owner = self.timer_at(0).filter(|timer| timer.deadline <= now)?.owner;
        self.set_timer(owner, None);
        Some(owner)
    }

    pub fn set_timer(&mut self, owner: Index, deadline: Option<Instant>) {
        debug_assert!(T::HAS_TIMER, "`remove` would leave this timer running");
        let place = self.slot(owner).and_then(|slot| slot.timer.place);
        if place.and_then(|place| self.slot(place)).map(|slot| slot.timer.deadline) != deadline {
            self.move_timer(owner, deadline);
        }
    }

    fn move_timer(&mut self, owner: Index, deadline: Option<Instant>) {
        let place = self.slot_mut(owner).and_then(|slot| slot.timer.place.take());
        let place = place.map(|place| place.position() as u32);
        match (place, deadline) {
            (Some(place), Some(deadline)) => self.sift(place, Timer { deadline, owner }),
            (None, Some(deadline)) => {
                let place = self.timers;
                self.timers = place.plus(1);
                self.sift(place, Timer { deadline, owner });
            }
            (Some(place), None) => {
                let last = self.timers.minus(1);
                let moved = self.timer_at(last).filter(|_| last != place);
                self.timers = last;
                if let Some(moved) = moved {
                    self.sift(place, moved);
                }
            }
            (None, None) => {}
        }
    }

    fn timer_at(&self, place: u32) -> Option<Timer> {
        let Cell { deadline, owner, .. } = self.slot(Index::new(place))?.timer;
        (place < self.timers).then_some(Timer { deadline, owner })
    }

    fn put_timer(&mut self, place: u32, timer: Timer) {
        if let Some(slot) = self.slot_mut(Index::new(place)) {
            slot.timer.deadline = timer.deadline;
            slot.timer.owner = timer.owner;
        }
        if let Some(slot) = self.slot_mut(timer.owner) {
            slot.timer.place = Some(Index::new(place));
        }
    }

    /// Moves the hole at `place` up or down to where `timer` belongs, and puts it there.
    fn sift(&mut self, mut place: u32, timer: Timer) {
        while let Some((next, other)) = self.misplaced_neighbour(place, timer.deadline) {
            self.put_timer(place, other);
            place = next;
        }
        self.put_timer(place, timer);
    }

    fn misplaced_neighbour(&self, place: u32, deadline: Instant) -> Option<(u32, Timer)> {
        let at = |place: u32| Some((place, self.timer_at(place)?));
        let parent = place.checked_sub(1).and_then(|before| at(before >> 1));
        if let Some(later) = parent.filter(|(_, parent)| parent.deadline > deadline) {
            return Some(later);
        }
        let left = at(place << 1 | 1)?;
        let right = at(left.0.plus(1)).filter(|right| right.1.deadline < left.1.deadline);
        Some(right.unwrap_or(left)).filter(|(_, child)| child.deadline < deadline)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use crate::random::Random;
    use crate::storage::Static;
    use crate::table::Slot;
    use std::vec;

    impl Entry for () {
        const RESOURCE: crate::Resource = crate::Resource::Qp;
    }

    #[test]
    fn the_heap_agrees_with_a_plain_list_of_deadlines() {
        let mut table = Table::<Static, ()>::new(vec![Slot::default(); 37].leak());
        let mut model = [None; 37];
        let mut random = Random::new([1; 16]);
        for _ in 0..20_000 {
            let owner = random.u32() % 37;
            let deadline = Some(Instant::from_nanos(random.u64() % 100));
            match random.u32() % 4 {
                0 => {
                    table.set_timer(Index::new(owner), None);
                    model[owner as usize] = None;
                }
                1 => {
                    let (now, first) = (Instant::from_nanos(30), table.next_deadline());
                    let expired = table.expire(now).map(|index| model[index.position()].take());
                    assert_eq!(expired.flatten(), first.filter(|first| *first <= now));
                }
                _ => {
                    table.set_timer(Index::new(owner), deadline);
                    model[owner as usize] = deadline;
                }
            }
            assert_eq!(table.next_deadline(), model.iter().flatten().min().copied());
        }
    }
}
