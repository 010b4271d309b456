//! The tables and queues that the device is lent. Their lengths are its limits.
//!
//! Each function hands out statics, so it can be called only once.

use crate::echo::{MESSAGES, READS};
use crate::lend::lend;
use nfsrdma_core::qp::QpStorage;
use nfsrdma_core::storage::*;
use nfsrdma_core::{DeviceStorage, ReceiveStorage, Sge};

pub fn tables() -> DeviceStorage<Minimal> {
    let mut storage = DeviceStorage::<Minimal>::default();
    storage.pds = lend![PdSlot; 1];
    storage.keys = lend![KeySlot; 2];
    storage.cqs = lend![CqSlot<Minimal>; 1];
    storage.qps = lend![QpSlot<Minimal>; 1];
    storage.listeners = lend![ListenerSlot; 1];
    // One for the current peer, and one for a new request or for a disconnect in progress.
    storage.connections = lend![ConnectionSlot; 2];
    storage
}

pub fn completions() -> &'static mut [CompletionSlot] {
    lend![CompletionSlot; MESSAGES]
}

pub fn queues() -> QpStorage<Minimal> {
    let mut storage = QpStorage::<Minimal>::default();
    storage.sends = lend![SendSlot; MESSAGES];
    storage.send_sges = lend![Sge; MESSAGES];
    storage.receives =
        ReceiveStorage { slots: lend![ReceiveSlot; MESSAGES], sges: lend![Sge; MESSAGES] };
    storage.replay = lend![ReplaySlot; READS as usize];
    storage
}
