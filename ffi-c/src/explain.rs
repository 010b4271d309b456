//! Explanations and counters.

use crate::arguments::{Out, Prefixed, end_of, write_text};
use crate::block::Sealed;
use crate::device::{State, nfsrdma_device, with};
use crate::qp::nfsrdma_qp;
use crate::result::{finish, nfsrdma_result, nfsrdma_result::*};
use core::ffi::c_char;
use nfsrdma_core::{DropReason, Instant, Qp};

/// The totals of a device or of a queue pair.
#[repr(C)]
pub struct nfsrdma_counters {
    /// Its sizeof.
    pub size: u32,
    /// For a queue pair: how many packets it may have unacknowledged.
    pub window: u32,
    /// Packets sent.
    pub packets_sent: u64,
    /// Packets received, dropped ones too.
    pub packets_received: u64,
    /// Packets dropped.
    pub packets_dropped: u64,
    /// Packets retransmitted: requests, and responses to READs and atomics.
    pub packets_resent: u64,
    /// For a queue pair: duplicate requests received.
    pub duplicates: u64,
    /// For a queue pair: expiries of the ACK timeout.
    pub timeouts: u64,
    /// For a queue pair: RNR NAKs that made it wait.
    pub rnr_naks_received: u64,
    /// For a queue pair: RNR NAKs sent.
    pub rnr_naks_sent: u64,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_counters {
    const FIRST: usize = end_of!(rnr_naks_sent);
}

/// Writes why the latest failed call on a device failed, such as "invalid retry_count: at most 7".
/// Like every text here, it is cut to fit `size` and ends in a NUL. 256 bytes are always enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_last_error(
    device: *mut nfsrdma_device,
    text: *mut c_char,
    size: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `text` has `size` writable bytes.
    finish(unsafe {
        Sealed::enter(device.cast(), |state: &mut State| write_text(text, size, &state.last_error))
    })
}

/// Writes why a queue pair has failed, or else what it is waiting for, for how long and with how
/// many retries left. Gives NFSRDMA_EMPTY if it is healthy and idle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_qp_explain(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    now: u64,
    text: *mut c_char,
    size: usize,
) -> nfsrdma_result {
    let (qp, now) = (Qp::from_bits(qp), Instant::from_nanos(now));
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `text` has `size` writable bytes.
    unsafe {
        with(device, |device| match device.failure(qp)? {
            Some(failure) => write_text(text, size, &failure),
            None => write_text(text, size, &device.waiting_for(qp, now)?.ok_or(NFSRDMA_EMPTY)?),
        })
    }
}

/// Gives a queue pair's totals, or the device's if `qp` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_count(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    counters: *mut nfsrdma_counters,
) -> nfsrdma_result {
    let count = |device: &mut nfsrdma_core::Device<_>| {
        // SAFETY: nfsrdma.h requires that `counters` is writable for its `size`.
        let out = unsafe { Out::prefixed(counters) }?;
        let mut all = nfsrdma_counters::zeroed();
        if qp == 0 {
            let totals = device.counters();
            all.packets_sent = totals.packets_sent;
            all.packets_received = totals.packets_received;
            all.packets_resent = totals.packets_resent;
            all.packets_dropped =
                totals.drops().fold(0, |sum, (_, count)| sum.saturating_add(count));
        } else {
            let nfsrdma_core::qp::Info { counters: own, window, .. } =
                device.qp_info(Qp::from_bits(qp))?;
            all.window = window;
            all.packets_sent = own.packets_sent;
            all.packets_received = own.packets_received;
            all.packets_resent = own.packets_resent;
            all.packets_dropped = own.packets_dropped;
            all.duplicates = own.duplicates.into();
            all.timeouts = own.timeouts.into();
            all.rnr_naks_received = own.rnr_naks_received.into();
            all.rnr_naks_sent = own.rnr_naks_sent.into();
        }
        out.put(all)
    };
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, count) }
}

/// Gives the name of the `nth` reason for dropping a packet, such as "bad_icrc", and its count.
/// Gives NFSRDMA_EMPTY after the last reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_count_drops(
    device: *mut nfsrdma_device,
    nth: u32,
    name: *mut c_char,
    size: usize,
    count: *mut u64,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `name` has `size` writable bytes, and that `count` is writable.
    unsafe {
        with(device, |device| {
            let (count, reason) =
                (Out::plain(count)?, *DropReason::ALL.get(nth as usize).ok_or(NFSRDMA_EMPTY)?);
            write_text(name, size, &reason.name())
                .and_then(|()| count.put(device.counters().dropped(reason)))
        })
    }
}

/// How many of each object a device has.
#[repr(C)]
pub struct nfsrdma_usage {
    /// Its sizeof.
    pub size: u32,
    /// Protection domains.
    pub pds: u32,
    /// Memory regions and windows.
    pub keys: u32,
    /// Completion queues.
    pub cqs: u32,
    /// Shared receive queues.
    pub srqs: u32,
    /// Queue pairs.
    pub qps: u32,
    /// Listeners.
    pub listeners: u32,
    /// Connections.
    pub connections: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_usage {
    const FIRST: usize = end_of!(connections);
}

/// Counts a device's objects, to be compared with its limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_device_usage(
    device: *mut nfsrdma_device,
    usage: *mut nfsrdma_usage,
) -> nfsrdma_result {
    let describe = |all: nfsrdma_core::ObjectCounts| nfsrdma_usage {
        pds: all.pds as u32,
        keys: all.keys as u32,
        cqs: all.cqs as u32,
        srqs: all.srqs as u32,
        qps: all.qps as u32,
        listeners: all.listeners as u32,
        connections: all.connections as u32,
        ..Prefixed::zeroed()
    };
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `usage` is writable for its `size`.
    unsafe { with(device, |device| Out::prefixed(usage)?.put(describe(device.usage()))) }
}
