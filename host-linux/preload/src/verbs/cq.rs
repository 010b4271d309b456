//! Completion queues, and polling them.

use super::destroy::destroy;
use crate::entry::{errno, pointer, run_export};
use crate::object::Name;
use crate::process::{device, with};
use crate::queues::{Cq, Queue};
use crate::refusal::{Result, at_most, given, require};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::storage::{Allocate, CompletionSlot};
use nfsrdma_core::{Completion, Notify, Overflow, Status};
use nfsrdma_soft::Heap;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering;

/// Like mlx4 and Soft-RoCE, it grants one less than a power of two.
fn slots(cqe: impl TryInto<u32>) -> Result<Box<[CompletionSlot]>> {
    let cqe = at_most(cqe, SETTINGS.profile.max_cqe, "cqe")?;
    require(cqe > 0, "cqe is 0")?;
    Ok(Heap::allocate((cqe as usize + 1).next_power_of_two() - 1))
}

pub fn create(raw: ibv_cq_ex, cqe: impl TryInto<u32>, vector: u32) -> Result<*mut ibv_cq_ex> {
    at_most(vector, 0, "comp_vector")?;
    let mut slots = slots(cqe)?;
    with(|host| {
        let (cqe, channel) = (slots.len() as c_int, raw.channel.addr());
        host.device_of(raw.context)?;
        (channel != 0).then(|| host.events.fd(channel)).transpose()?;
        let handle = host.core().create_cq(&mut slots, Overflow::Fail)?;
        let own = Queue { handle, channel, armed: false.into(), current: Cell::default() };
        let raw = ibv_cq_ex { cqe, handle: handle.to_bits() as u32, ..raw };
        Ok(host.export(Cq::new(Name::Cq(handle), raw.context, raw, own)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    vector: u32,
) -> *mut ibv_cq {
    let raw = ibv_cq_ex { context, channel, cq_context, ..Default::default() };
    pointer("ibv_create_cq", || create(raw, cqe, vector)).cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_resize_cq(cq: Option<&Cq>, cqe: c_int) -> c_int {
    errno("ibv_resize_cq", || {
        let (cq, mut slots) = (given(cq, "cq")?, slots(cqe)?);
        with(|host| {
            let granted = slots.len() as c_int;
            host.core().resize_cq(cq.own.handle, &mut slots)?;
            // SAFETY: the pointer is into `cq`'s cell. Only this library writes the field, and only
            // with the device locked.
            unsafe { (*cq.fields()).cqe = granted };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_cq(cq: *mut Cq) -> c_int {
    // SAFETY: `cq` is null, or came from `ibv_create_cq` and is not yet destroyed, as the man page
    // requires.
    unsafe { destroy("ibv_destroy_cq", cq) }
}

/// # Safety
///
/// `out` is valid for writes.
unsafe fn store(completion: &Completion, out: *mut ibv_wc) {
    let Completion { id, qp, kind, status, length, immediate, invalidated, source, .. } =
        *completion;
    let flag = |set: bool, flag: u32| if set { flag } else { 0 };
    let wc = ibv_wc {
        wr_id: id,
        status: status as u32,
        opcode: kind as u32,
        byte_len: length,
        imm_data: immediate.map(u32::from_ne_bytes).or(invalidated.map(|key| key.0)).unwrap_or(0),
        qp_num: qp.number().value(),
        src_qp: source.map_or(0, |qpn| qpn.value()),
        wc_flags: flag(source.is_some(), IBV_WC_GRH)
            | flag(immediate.is_some(), IBV_WC_WITH_IMM)
            | flag(invalidated.is_some(), IBV_WC_WITH_INV),
        ..Default::default()
    };
    // SAFETY: this function's caller promises that `out` can be written. No field is read, so it
    // may be uninitialised.
    unsafe {
        if status != Status::Success && SETTINGS.profile.stale_errors {
            (*out).wr_id = wc.wr_id;
            (*out).status = wc.status;
            (*out).qp_num = wc.qp_num;
            (*out).vendor_err = wc.vendor_err;
        } else {
            out.write(wc);
        }
    }
}

/// Takes up to `most` completions, and returns how many.
///
/// # Safety
///
/// `out` has room for that many.
pub unsafe fn poll(cq: &Cq, out: *mut ibv_wc, most: usize) -> Result<usize> {
    let (mut taken, mut failure) = (0, Ok(()));
    device()?.poll(cq.own.armed.load(Ordering::Relaxed), |host| {
        while taken < most {
            let next = host.core().poll_cq(cq.own.handle);
            let Ok(Some(completion)) = next.map_err(|error| failure = Err(error)) else { break };
            host.tracker.on_polled(&completion);
            if completion.status != Status::Success {
                host.explainer.on_failed(&host.device, &completion);
            }
            // SAFETY: this function's caller promises room for `most` entries at `out`, and `taken`
            // is below `most`.
            unsafe { store(&completion, out.add(taken)) };
            taken += 1;
        }
        taken > 0
    })?;
    Ok(failure.map(|()| taken)?)
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq, most: c_int, out: *mut ibv_wc) -> c_int {
    let taken = run_export("ibv_poll_cq", || {
        require(most == 0 || most > 0 && !out.is_null(), "num_entries is negative, or wc NULL")?;
        // SAFETY: the man page of `ibv_poll_cq` requires a live CQ, and room for `most` entries at
        // `out`.
        unsafe { poll(given(Cq::from_raw(cq), "cq")?, out, most as usize) }
    });
    taken.map_or_else(|errno| -errno, |taken| taken as c_int)
}

pub unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    errno("ibv_req_notify_cq", || {
        // SAFETY: `cq` is null, or came from `ibv_create_cq` and is not yet destroyed, as the man
        // page requires.
        let cq = &given(unsafe { Cq::from_raw(cq) }, "cq")?.own;
        let notify = if solicited_only == 0 { Notify::Any } else { Notify::Solicited };
        device()?.before_sleep(|host| {
            cq.armed.store(cq.channel != 0, Ordering::Relaxed);
            Ok(host.core().notify(cq.handle, notify)?)
        })?
    })
}
