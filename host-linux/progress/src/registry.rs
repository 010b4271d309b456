//! Objects that C refers to by number, so that a stale handle is looked up and never dereferenced.

use crate::sync::{Arc, Mutex, MutexGuard, lock};
use std::collections::BTreeMap;

struct Entries<T> {
    open: BTreeMap<usize, Arc<T>>,
    next: usize,
}

/// Gives each object a number that is never reused. It is aligned like a pointer to a `u64`.
pub struct Registry<T>(Mutex<Entries<T>>);

/// Keeps every other thread from using a [`Registry`], as across a `fork`.
pub struct Frozen<'a, T>(MutexGuard<'a, Entries<T>>);

impl<T> Frozen<'_, T> {
    /// The objects, with their numbers.
    pub fn objects(&self) -> impl Iterator<Item = (usize, &Arc<T>)> {
        self.0.open.iter().map(|(number, object)| (*number, object))
    }

    /// Gives a number that is in use to another object. It returns the object that has no number now.
    pub fn replace(&mut self, number: usize, object: T) -> Arc<T> {
        match self.0.open.get_mut(&number) {
            Some(place) => std::mem::replace(place, Arc::new(object)),
            None => Arc::new(object),
        }
    }
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::new(Entries { open: BTreeMap::new(), next: 0x1000 }))
    }
}

impl<T> Registry<T> {
    /// Adds an object, and returns its number.
    pub fn insert(&self, object: T) -> usize {
        let entries = &mut *lock(&self.0);
        entries.next += size_of::<u64>();
        entries.open.insert(entries.next, Arc::new(object));
        entries.next
    }

    /// Looks an object up. The result stays valid even if the object is then removed.
    pub fn find(&self, number: usize) -> Option<Arc<T>> {
        lock(&self.0).open.get(&number).cloned()
    }

    /// Holds the lock until the result is dropped.
    pub fn freeze(&self) -> Frozen<'_, T> {
        Frozen(lock(&self.0))
    }

    /// Removes an object, so that later look-ups fail.
    pub fn remove(&self, number: usize) -> Option<Arc<T>> {
        lock(&self.0).open.remove(&number)
    }
}
