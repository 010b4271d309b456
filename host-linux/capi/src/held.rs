//! The messages and buffers that C holds, by their addresses, so that a stale pointer gets an error.

use crate::abi::nfsrdma_host_result::{NFSRDMA_HOST_ERR_IN_USE, NFSRDMA_HOST_ERR_STALE};
use crate::failure::{Failure, Result};
use crate::sanitizer;
use nfsrdma_rpc::{Bytes, MessageBuffer};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub enum Held {
    Message(#[allow(dead_code, reason = "it keeps the bytes where they are")] Bytes),
    Buffer(MessageBuffer),
}

/// No endpoint is locked while this is.
static HELD: Mutex<BTreeMap<usize, Held>> = Mutex::new(BTreeMap::new());

pub fn lock() -> MutexGuard<'static, BTreeMap<usize, Held>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with<T>(work: impl FnOnce(&mut BTreeMap<usize, Held>) -> T) -> T {
    let mut all = lock();
    sanitizer::locked(|| work(&mut all))
}

fn not_held() -> Failure {
    Failure::of(NFSRDMA_HOST_ERR_STALE, "that is not a buffer or message that you hold")
}

pub fn keep(message: Bytes) -> Result {
    with(|all| match all.entry(message.as_ptr().addr()) {
        Entry::Occupied(_) => Err(Failure::of(NFSRDMA_HOST_ERR_IN_USE, "it is kept already")),
        Entry::Vacant(place) => {
            place.insert(Held::Message(message));
            Ok(())
        }
    })
}

/// The buffer must not be empty. Its bytes do not move with it.
pub fn lend(mut buffer: MessageBuffer) -> *mut u8 {
    let start = buffer.as_mut_ptr();
    with(|all| all.insert(start.addr(), Held::Buffer(buffer)));
    start
}

pub fn take_buffer(address: usize) -> Result<MessageBuffer> {
    with(|all| match all.remove(&address) {
        Some(Held::Buffer(buffer)) => Ok(buffer),
        Some(message) => {
            all.insert(address, message);
            Err(Failure::invalid("buffer", "it is a kept message"))
        }
        None => Err(not_held()),
    })
}

pub fn release(address: usize) -> Result {
    with(|all| all.remove(&address).map(drop).ok_or_else(not_held))
}
