//! Completion queues and shared receive queues.

use crate::arguments::Out;
use crate::block::{Carver, Lent, carve, report_size};
use crate::device::{nfsrdma_device, with};
use crate::memory::nfsrdma_pd;
use crate::ranges::{list_len, slots};
use crate::result::{Outcome, finish, nfsrdma_result, valid};
use core::ffi::c_void;
use nfsrdma_core::storage::CompletionSlot;
use nfsrdma_core::{Cq, Notify, Overflow, Pd, ReceiveStorage, Srq};

/// A completion queue.
pub type nfsrdma_cq = u64;
/// A shared receive queue.
pub type nfsrdma_srq = u64;

/// The most SGEs in one work request.
pub const NFSRDMA_MAX_SGE: u32 = 32;

/// A flag for a completion queue: overflow as a card's does, losing completions and failing queue
/// pairs. Without it, a queue pair waits for room.
pub const NFSRDMA_CQ_OVERFLOWS: u32 = 1;

fn entries(count: u32, carver: &mut Carver) -> Outcome<&'static mut [CompletionSlot]> {
    carver.slice(slots(count, "entries")?)
}

pub(crate) fn receives(
    depth: u32,
    max_sge: u32,
    carver: &mut Carver,
) -> Outcome<ReceiveStorage<Lent>> {
    let depth = slots(depth, "receive depth")?;
    Ok(ReceiveStorage {
        slots: carver.slice(depth)?,
        sges: carver.slice(list_len(depth, max_sge, NFSRDMA_MAX_SGE, "max_recv_sge")?)?,
    })
}

/// The size of the block for a completion queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_cq_size(count: u32, size: *mut usize) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `size` is writable.
    finish(unsafe { report_size(size, |carver| entries(count, carver)) })
}

/// Makes a completion queue of `count` entries in a block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_cq_create(
    device: *mut nfsrdma_device,
    count: u32,
    flags: u32,
    block: *mut c_void,
    size: usize,
    cq: *mut nfsrdma_cq,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `cq` is writable, and that the `size` bytes of `block` are left to the
    // completion queue until it is destroyed.
    unsafe {
        with(device, |device| {
            let overflow =
                valid([Overflow::Wait, Overflow::Fail].get(flags as usize).copied(), "flags")?;
            let (cq, mut storage) =
                (Out::plain(cq)?, carve(block, size, |carver| entries(count, carver))?);
            cq.put(device.create_cq(&mut storage, overflow)?.to_bits())
        })
    }
}

/// Destroys a completion queue that no queue pair uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_cq_destroy(
    device: *mut nfsrdma_device,
    cq: nfsrdma_cq,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.destroy_cq(Cq::from_bits(cq)).map(drop)?)) }
}

/// Moves a completion queue to another block, of `count` entries, which must hold the completions
/// that it has. The two blocks must not overlap. On success the old one is the caller's again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_cq_resize(
    device: *mut nfsrdma_device,
    cq: nfsrdma_cq,
    count: u32,
    block: *mut c_void,
    size: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that the `size` bytes of `block` do not overlap the old block and are left
    // to the completion queue from now on.
    unsafe {
        with(device, |device| {
            let mut storage = carve(block, size, |carver| entries(count, carver))?;
            Ok(device.resize_cq(Cq::from_bits(cq), &mut storage)?)
        })
    }
}

/// Asks for one NFSRDMA_EVENT_NOTIFIED: for the next completion, or with `solicited_only` for the
/// next solicited receive or failure. Poll once more after this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_cq_notify(
    device: *mut nfsrdma_device,
    cq: nfsrdma_cq,
    solicited_only: u32,
) -> nfsrdma_result {
    let notify = if solicited_only == 0 { Notify::Any } else { Notify::Solicited };
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.notify(Cq::from_bits(cq), notify)?)) }
}

/// The size of the block for a shared receive queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_srq_size(
    max_wr: u32,
    max_sge: u32,
    size: *mut usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `size` is writable.
    finish(unsafe { report_size(size, |carver| receives(max_wr, max_sge, carver)) })
}

/// Makes a shared receive queue in a block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_srq_create(
    device: *mut nfsrdma_device,
    pd: nfsrdma_pd,
    max_wr: u32,
    max_sge: u32,
    block: *mut c_void,
    size: usize,
    srq: *mut nfsrdma_srq,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `srq` is writable, and that the `size` bytes of `block` are left to the
    // shared receive queue until it is destroyed.
    unsafe {
        with(device, |device| {
            let (srq, mut storage) =
                (Out::plain(srq)?, carve(block, size, |carver| receives(max_wr, max_sge, carver))?);
            srq.put(device.create_srq(Pd::from_bits(pd), &mut storage)?.to_bits())
        })
    }
}

/// Moves a shared receive queue to another block, and frees the old one. `max_wr` must hold its receives
/// and its limit, and `max_sge` cannot shrink. NFSRDMA_ERR_IN_USE means that a message is arriving.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_srq_resize(
    device: *mut nfsrdma_device,
    srq: nfsrdma_srq,
    max_wr: u32,
    max_sge: u32,
    block: *mut c_void,
    size: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that the `size` bytes of `block` do not overlap the old block and are left
    // to the shared receive queue from now on.
    unsafe {
        with(device, |device| {
            let mut storage = carve(block, size, |carver| receives(max_wr, max_sge, carver))?;
            Ok(device.resize_srq(Srq::from_bits(srq), &mut storage)?)
        })
    }
}

/// Destroys a shared receive queue that no queue pair uses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_srq_destroy(
    device: *mut nfsrdma_device,
    srq: nfsrdma_srq,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.destroy_srq(Srq::from_bits(srq)).map(drop)?)) }
}

/// Asks for one NFSRDMA_EVENT_SRQ_LIMIT_REACHED, when fewer than `limit` receives are left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_srq_set_limit(
    device: *mut nfsrdma_device,
    srq: nfsrdma_srq,
    limit: u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.set_srq_limit(Srq::from_bits(srq), limit)?)) }
}

/// Gives the number of receives that are posted, and the armed limit or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_srq_query(
    device: *mut nfsrdma_device,
    srq: nfsrdma_srq,
    posted: *mut u32,
    limit: *mut u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `posted` and `limit` are writable.
    unsafe {
        with(device, |device| {
            let (posted, limit, info) =
                (Out::plain(posted)?, Out::plain(limit)?, device.srq_info(Srq::from_bits(srq))?);
            posted.put(info.posted).and(limit.put(info.limit))
        })
    }
}
