//! Remote atomics against a program's own threads, under loom.
//!
//! A peer that WRITEs and then changes a word with an atomic expects whoever sees the word to see
//! the data. Nothing but the atomic's ordering says so, since the program takes no lock of ours.

#![cfg(all(test, loom))]

use core::ptr;
use nfsrdma_core::{Memory, MemoryFault};
use nfsrdma_sync::atomic::{AtomicU64, Ordering::*};
use nfsrdma_sync::{Arc, UnsafeCell, explore, thread};

include!(concat!(env!("OUT_DIR"), "/pointers.rs"));

/// In these tests, a word's location is the address of one of loom's atomics.
mod atomic {
    pub use nfsrdma_sync::atomic::Ordering;

    pub struct AtomicU64;

    impl AtomicU64 {
        pub unsafe fn from_ptr<'a>(word: *mut super::AtomicU64) -> &'a super::AtomicU64 {
            // SAFETY: the caller vouches for it.
            unsafe { &*word }
        }
    }
}

/// Registered memory. Loom fails any access to `data` that is not ordered after the last write.
struct Region {
    data: UnsafeCell<u8>,
    word: AtomicU64,
}

// SAFETY: loom runs one thread at a time, and reports what would have been a race.
unsafe impl Sync for Region {}

fn location<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// A peer's way to take a word from `from` to `from + 1`. It returns the old value.
type Step = fn(word: u64, from: u64) -> u64;

const STEPS: [Step; 2] = [
    |word, _| Pointers.fetch_add(word, 1).unwrap(),
    |word, from| Pointers.compare_swap(word, from, from + 1).unwrap(),
];

fn each_atomic(property: &str, peer: fn(&Region, Step), program: fn(&Region)) {
    for (name, step) in ["fetch and add", "compare and swap"].into_iter().zip(STEPS) {
        explore(&format!("{property} [{name}, 2 threads]"), move || {
            let region = Arc::new(Region { data: UnsafeCell::new(0), word: AtomicU64::new(0) });
            let registered = region.clone();
            let device = thread::spawn(move || peer(&registered, step));
            program(&region);
            device.join().unwrap();
        });
    }
}

#[test]
fn loom_a_thread_that_sees_a_peers_atomic_sees_its_earlier_write() {
    each_atomic(
        "a thread that sees a peer's atomic sees its earlier WRITE",
        |region, step| {
            region.data.with_mut(|data| Pointers.write(location(data), &[7])).unwrap();
            step(location(&region.word), 0);
        },
        |region| {
            if region.word.load(Acquire) == 1 {
                // SAFETY: loom checks this.
                assert_eq!(region.data.with(|data| unsafe { *data }), 7);
            }
        },
    );
}

#[test]
fn loom_a_peer_whose_atomic_sees_a_store_reads_what_came_before() {
    each_atomic(
        "a peer whose atomic sees a thread's store READs what came before it",
        |region, step| {
            if step(location(&region.word), 1) == 1 {
                let mut out = [0];
                region.data.with(|data| Pointers.read(location(data), &mut out)).unwrap();
                assert_eq!(out, [7]);
            }
        },
        |region| {
            // SAFETY: loom checks this.
            region.data.with_mut(|data| unsafe { *data = 7 });
            region.word.store(1, Release);
        },
    );
}
