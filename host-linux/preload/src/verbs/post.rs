//! `ibv_post_send`, `ibv_post_recv` and the other calls that post linked lists of work requests.

use super::ah::Ah;
use super::memory::{Mr, Mw, access};
use super::srq::Srq;
use crate::entry::{array, errno};
use crate::host::Host;
use crate::object::Name;
use crate::process::device;
use crate::progress::dispatch_events;
use crate::queues::Qp;
use crate::refusal::{Result, at_most, given, invalid, require, unsupported};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::wire::Service;
use nfsrdma_core::{
    Destination, Error, Key, Operation, Payload, Qpn, Remote, SendFlags, SendRequest, Sge,
    WindowBinding, WindowType, WorkKind,
};
use std::ffi::c_int;

/// The most SGEs that any profile allows in a work request.
const MAX_SGES: usize = 32;

/// # Safety
///
/// `bind.mw` and `bind.bind_info.mr` are null or live objects of this library.
pub unsafe fn binding(kind: WindowType, bind: &ibv_wr_bind) -> Result<Operation> {
    let ibv_mw_bind_info { mr, addr, length, mw_access_flags } = bind.bind_info;
    // SAFETY: this function's caller promises that both pointers are null or live.
    let (window, region) = unsafe { (given(Mw::from_raw(bind.mw), "mw")?.own, Mr::from_raw(mr)) };
    require(window.1 == kind, "mw: type 1 is bound with ibv_bind_mw, and type 2 by posting")?;
    Ok(Operation::Bind(WindowBinding {
        window: Key(window.0.0 & !0xFF | bind.rkey & 0xFF),
        region: region.map_or(Key(0), |region| region.own.key),
        address: addr,
        length,
        access: access(mw_access_flags)?,
    }))
}

/// # Safety
///
/// The address handle, window or region that the opcode of `wr` uses is null or a live object of
/// this library.
pub unsafe fn operation(service: Service, wr: &ibv_send_wr) -> Result<Operation> {
    let immediate = wr.imm_data.to_ne_bytes();
    // SAFETY: every bit pattern is valid for the union's members, and the opcode says which one is
    // meant. This function's caller promises that the objects in it are null or live.
    unsafe {
        let remote = || Remote { address: wr.wr.rdma.remote_addr, key: Key(wr.wr.rdma.rkey) };
        let target = || Remote { address: wr.wr.atomic.remote_addr, key: Key(wr.wr.atomic.rkey) };
        Ok(match wr.opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM if service == Service::Ud => {
                let ibv_wr_ud { ah, remote_qpn, remote_qkey: qkey } = wr.wr.ud;
                let route = given(Ah::from_raw(ah), "wr.ud.ah")?.own;
                let to = Destination { route, qpn: Qpn::new(remote_qpn), qkey };
                Operation::SendTo(to, (wr.opcode == IBV_WR_SEND_WITH_IMM).then_some(immediate))
            }
            IBV_WR_SEND => Operation::Send,
            IBV_WR_SEND_WITH_IMM => Operation::SendWithImmediate(immediate),
            IBV_WR_SEND_WITH_INV => Operation::SendWithInvalidate(Key(wr.imm_data)),
            IBV_WR_RDMA_WRITE => Operation::Write(remote()),
            IBV_WR_RDMA_WRITE_WITH_IMM => Operation::WriteWithImmediate(remote(), immediate),
            IBV_WR_RDMA_READ => Operation::Read(remote()),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                let ibv_wr_atomic { compare_add: compare, swap, .. } = wr.wr.atomic;
                Operation::CompareSwap { target: target(), compare, swap }
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                Operation::FetchAdd { target: target(), add: wr.wr.atomic.compare_add }
            }
            IBV_WR_LOCAL_INV => Operation::LocalInvalidate(Key(wr.imm_data)),
            IBV_WR_BIND_MW => binding(WindowType::Two, &wr.bind_mw)?,
            IBV_WR_TSO..=15 => {
                return Err(unsupported(
                    "opcode: there is no TSO, and FLUSH and ATOMIC WRITE need the ibv_wr_* calls",
                ));
            }
            _ => return Err(invalid("opcode is no enum ibv_wr_opcode")),
        })
    }
}

pub fn flags(bits: u32) -> SendFlags {
    SendFlags::from_bits_truncate(bits as u8)
}

/// # Safety
///
/// `list` is null, or points to `len` SGEs that do not change for `'a`.
pub unsafe fn sges<'a>(list: *const ibv_sge, len: impl TryInto<usize>) -> Result<&'a [Sge]> {
    // SAFETY: this function's caller promises `len` SGEs at `list`, and `Sge` has the layout of
    // `ibv_sge`.
    unsafe { array(list.cast(), len, "sg_list") }
}

/// # Safety
///
/// `wr.sg_list` has `num_sge` entries, the objects that `wr` names are live, and with
/// `IBV_SEND_INLINE` the bytes of each SGE can be read.
unsafe fn send(host: &mut Host, qp: &Qp, wr: &ibv_send_wr) -> Result<()> {
    // SAFETY: this function's caller promises that the objects that `wr` names are live.
    let operation = unsafe { operation(qp.own.service, wr)? };
    let local = matches!(operation.kind(), WorkKind::Bind | WorkKind::LocalInvalidate);
    // SAFETY: this function's caller promises `num_sge` entries at `sg_list`.
    let sges = if local { &[] } else { unsafe { sges(wr.sg_list, wr.num_sge)? } };
    at_most(sges.len(), qp.own.init.cap.max_send_sge, "num_sge")?;
    if operation.kind() == WorkKind::Read {
        at_most(sges.len(), SETTINGS.profile.max_sge_rd, "num_sge of a READ")?;
    }
    let mut request = SendRequest::new(wr.wr_id, operation, sges).with_flags(flags(wr.send_flags));
    let mut inline: [&[u8]; MAX_SGES];
    if wr.send_flags & IBV_SEND_INLINE != 0 {
        let length: u64 = sges.iter().map(|sge| u64::from(sge.length)).sum();
        at_most(length, qp.own.init.cap.max_inline_data, "the length of inline data")?;
        inline = [&[]; MAX_SGES];
        for (bytes, sge) in inline.iter_mut().zip(sges) {
            // SAFETY: this function's caller promises that an inline SGE's bytes can be read. The
            // core copies them before it returns.
            *bytes = unsafe { array(sge.address as *const u8, sge.length, "an inline addr")? };
        }
        request.payload = Payload::Inline(&inline[..sges.len()]);
    }
    post_all(host, qp, [request].into_iter())
}

/// Posts all of the requests, or none.
#[inline]
pub fn post_all<'a>(
    host: &mut Host,
    qp: &Qp,
    requests: impl Iterator<Item = SendRequest<'a>> + Clone,
) -> Result<()> {
    host.explainer.on_post();
    let core = host.device.core_mut();
    if !host.tracker.is_on {
        return Ok(core.post_sends(qp.own.handle, requests)?);
    }
    host.tracker.before_sends(core, qp, requests.clone().count())?;
    core.post_sends(qp.own.handle, requests.clone())?;
    requests.for_each(|request| host.tracker.on_send(core, qp, &request));
    Ok(())
}

/// Posts a linked list up to the first request that is refused, which is stored in `bad`.
///
/// # Safety
///
/// `wr` and each pointer that `post` returns is null or points to a work request. `bad` is null or
/// writable.
unsafe fn each<T>(
    mut wr: *mut T,
    bad: *mut *mut T,
    mut post: impl FnMut(&T) -> Result<*mut T>,
) -> Result<()> {
    // SAFETY: this function's caller promises that each link is null or points to a work request.
    while let Some(request) = unsafe { wr.as_ref() } {
        // SAFETY: this function's caller promises that `bad` is null or writable.
        wr = post(request).inspect_err(|_| unsafe { set_bad_wr(wr, bad) })?;
    }
    Ok(())
}

/// # Safety
///
/// `bad` is null or writable.
unsafe fn set_bad_wr<T>(wr: *mut T, bad: *mut *mut T) {
    if !bad.is_null() {
        // SAFETY: `bad` is not null here, so this function's caller promises that it is writable.
        unsafe { bad.write(wr) };
    }
}

pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: `verbs.h` dereferenced `qp` to find this function, so it is a live queue pair of
    // ours. The man page requires a valid list at `wr`, with valid SGEs and objects, and a writable
    // `bad`.
    errno("ibv_post_send", || unsafe {
        let qp = &*qp.cast::<Qp>();
        let progress = device().inspect_err(|_| set_bad_wr(wr, bad))?;
        progress.post(|host| each(wr, bad, |wr| send(host, qp, wr).map(|()| wr.next)))?
    })
}

pub unsafe extern "C" fn bind_mw(
    qp: *mut ibv_qp,
    mw: *mut ibv_mw,
    bind: *mut ibv_mw_bind,
) -> c_int {
    // SAFETY: `ibv_bind_mw` in `verbs.h` has already dereferenced `mw` and `bind`. The man page
    // requires `qp` and the region in `bind` to be live.
    errno("ibv_bind_mw", || unsafe {
        let (qp, rkey) = (given(Qp::from_raw(qp), "qp")?, Key((*mw).rkey).next().0);
        let ibv_mw_bind { wr_id, send_flags, bind_info } = *bind;
        let operation = binding(WindowType::One, &ibv_wr_bind { mw, rkey, bind_info })?;
        let request = SendRequest::new(wr_id, operation, &[]).with_flags(flags(send_flags));
        device()?.with(|host| post_all(host, qp, [request].into_iter()))??;
        (*mw).rkey = rkey;
        Ok(())
    })
}

/// # Safety
///
/// `wr` is null or a valid list, each of whose requests has `num_sge` entries at `sg_list`. `bad`
/// is null or writable.
unsafe fn receives(
    (wr, bad): (*mut ibv_recv_wr, *mut *mut ibv_recv_wr),
    queue: Name,
    post: impl Fn(&mut Host, u64, &[Sge]) -> std::result::Result<(), Error>,
) -> Result<()> {
    // SAFETY: this function's caller promises that `bad` is null or writable.
    let progress = device().inspect_err(|_| unsafe { set_bad_wr(wr, bad) })?;
    progress.without_flush(|host| {
        // SAFETY: this function's caller promises a valid list, whose requests have their SGEs.
        let posted = unsafe {
            each(wr, bad, |wr| {
                let sges = sges(wr.sg_list, wr.num_sge)?;
                post(host, wr.wr_id, sges)?;
                host.tracker.on_receive(host.device.core(), queue, wr.wr_id, sges);
                Ok(wr.next)
            })
        };
        // A queue pair in the error state completes them at once, which can raise an event.
        dispatch_events(host);
        posted
    })?
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `verbs.h` dereferenced `qp` to find this function, so it is a live queue pair of
    // ours. The man page requires a valid list at `wr`, and a writable `bad`.
    errno("ibv_post_recv", || unsafe {
        let qp = (*qp.cast::<Qp>()).own.handle;
        receives((wr, bad), Name::Qp(qp), |host, id, sges| host.core().post_receive(qp, id, sges))
    })
}

pub unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: `verbs.h` dereferenced `srq` to find this function, so it is a live SRQ of ours. The
    // man page requires a valid list at `wr`, and a writable `bad`.
    errno("ibv_post_srq_recv", || unsafe {
        let srq = (*srq.cast::<Srq>()).own.0;
        receives((wr, bad), Name::Srq(srq), |host, id, sges| host.core().post_srq(srq, id, sges))
    })
}
