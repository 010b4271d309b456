//! First-in, first-out queues threaded through a table's slots. An object is in a queue at most
//! once, so a queue cannot overflow.
//!
//! Links belong to the slot and outlive its object: whoever pops an index must expect the slot to
//! be empty, or to hold a new object with nothing to do.

use super::{Entry, Index, Table};
use crate::storage::Storage;

#[derive(Clone, Copy)]
pub(crate) enum Queue {
    /// May have a packet to send.
    Ready,
    /// May have an event to report.
    Events,
    /// Waits on an object of another table: a queue pair waits for room in a completion queue, or a
    /// connection has an effect on its queue pair.
    Waiting,
}

/// One value for each queue.
#[derive(Clone, Default, Hash)]
pub(super) struct Each<T>([T; 3]);

impl<T> Each<T> {
    fn of(&mut self, queue: Queue) -> &mut T {
        let [ready, events, waiting] = &mut self.0;
        match queue {
            Queue::Ready => ready,
            Queue::Events => events,
            Queue::Waiting => waiting,
        }
    }
}

/// A queued slot's successor. The last links to itself.
pub(super) type Links = Each<Option<Index>>;
/// A queue's first and last slot.
pub(super) type Ends = Each<Option<(Index, Index)>>;

impl<S: Storage, T: Entry> Table<S, T> {
    /// Adds `index` at the back, unless it is queued already.
    pub fn enqueue(&mut self, queue: Queue, index: Index) {
        match self.slot_mut(index).map(|slot| slot.links.of(queue)) {
            Some(link @ None) => *link = Some(index),
            _ => return,
        }
        let (first, last) = self.queues.of(queue).unwrap_or((index, index));
        if let Some(slot) = self.slot_mut(last) {
            *slot.links.of(queue) = Some(index);
        }
        *self.queues.of(queue) = Some((first, index));
    }

    pub fn is_queued(&self, queue: Queue, index: Index) -> bool {
        self.slot(index).is_some_and(|slot| slot.links.clone().of(queue).is_some())
    }

    pub fn front(&mut self, queue: Queue) -> Option<Index> {
        self.queues.of(queue).map(|(first, _)| first)
    }

    pub fn back(&mut self, queue: Queue) -> Option<Index> {
        self.queues.of(queue).map(|(_, last)| last)
    }

    pub fn dequeue(&mut self, queue: Queue) -> Option<Index> {
        let (first, last) = self.queues.of(queue).take()?;
        let next = self.slot_mut(first)?.links.of(queue).take()?;
        *self.queues.of(queue) = (first != last).then_some((next, last));
        Some(first)
    }

    /// The next event of the objects in [`Queue::Events`], which `take` draws from each in turn.
    pub fn next_event<E>(
        &mut self,
        mut take: impl FnMut(crate::handle::Handle, &mut T) -> Option<E>,
    ) -> Option<E> {
        while let Some(index) = self.front(Queue::Events) {
            let handle = self.handle(index);
            if let Some(event) = self.get_mut(index).and_then(|value| take(handle, value)) {
                return Some(event);
            }
            self.dequeue(Queue::Events);
        }
        None
    }
}
