//! The tables and queues that the device is lent. Their lengths are its limits.
//!
//! Each function hands out statics, so it can be called only once.

use crate::echo::{MESSAGES, READS};
use nfsrdma_core::qp::QpStorage;
use nfsrdma_core::storage::*;
use nfsrdma_core::{DeviceStorage, ReceiveStorage, Sge};
use static_cell::StaticCell;

/// A `&'static mut` array of default values.
macro_rules! lend {
    ($slot:ty; $len:expr) => {{
        static SLOTS: StaticCell<[$slot; $len]> = StaticCell::new();
        SLOTS.init_with(Default::default)
    }};
}

pub fn tables() -> DeviceStorage<Static> {
    let mut storage = DeviceStorage::<Static>::default();
    storage.pds = lend![PdSlot; 1];
    storage.keys = lend![KeySlot; 2];
    storage.cqs = lend![CqSlot<Static>; 1];
    storage.qps = lend![QpSlot<Static>; 1];
    storage.listeners = lend![ListenerSlot; 1];
    // One for the current peer, and one for a new request or for a disconnect in progress.
    storage.connections = lend![ConnectionSlot; 2];
    storage
}

pub fn completions() -> &'static mut [CompletionSlot] {
    lend![CompletionSlot; MESSAGES]
}

pub fn queues() -> QpStorage<Static> {
    let mut storage = QpStorage::<Static>::default();
    storage.sends = lend![SendSlot; MESSAGES];
    storage.send_sges = lend![Sge; MESSAGES];
    storage.receives =
        ReceiveStorage { slots: lend![ReceiveSlot; MESSAGES], sges: lend![Sge; MESSAGES] };
    storage.replay = lend![ReplaySlot; READS as usize];
    storage
}
