//! A CM ID's queue pair and shared receive queue, and the completion queues made for them.
//!
//! These are built on the verbs calls. As with librdmacm, the program may create or destroy one CM
//! ID's queues from only one thread at a time, so those fields of `rdma_cm_id` need no lock.

use super::own_qp::initial;
use crate::entry::{minus_one, run_export};
use crate::process::with;
use crate::queues::Qp;
use crate::refusal::{Refusal, Result, given, require, support};
use crate::verbs;
use nfsrdma_abi::*;
use std::ffi::c_int;
use std::mem::take;

/// Passes on the errno of an export that has just failed. That has already logged its reason.
pub fn last_refusal() -> Refusal {
    Refusal::Nothing(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
}

fn made<T>(object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(last_refusal()) } else { Ok(object) }
}

/// The fields of a CM ID that is bound to the device, and the protection domain to use.
fn fields<'a>(id: *mut rdma_cm_id, pd: *mut ibv_pd) -> Result<(&'a mut rdma_cm_id, *mut ibv_pd)> {
    with(|host| host.cm.id(id).map(drop))?;
    // SAFETY: `host.cm.id` has just found it, so it is allocated, and only this thread may be
    // changing its queues.
    let id = unsafe { &mut *id };
    require(!id.verbs.is_null(), "id is not tied to a device: bind or resolve it first")?;
    let pd = if pd.is_null() { id.pd } else { pd };
    Ok((id, pd))
}

type CqFields<'a> = (&'a mut *mut ibv_comp_channel, &'a mut *mut ibv_cq);

/// The CM ID's send or receive CQ. It is created, with its channel, if it does not exist.
fn own_cq(
    id: *mut rdma_cm_id,
    verbs: *mut ibv_context,
    (channel, cq): CqFields<'_>,
    depth: u32,
) -> Result<*mut ibv_cq> {
    if channel.is_null() {
        *channel = made(verbs::ibv_create_comp_channel(verbs))?;
    }
    if cq.is_null() {
        *cq = made(verbs::ibv_create_cq(verbs, depth.max(1) as c_int, id.cast(), *channel, 0))?;
    }
    Ok(*cq)
}

fn destroy_cqs(id: &mut rdma_cm_id) {
    // rsockets puts one CQ and one channel of its own in both pairs of fields.
    if id.send_cq == id.recv_cq {
        id.send_cq = std::ptr::null_mut();
    }
    if id.send_cq_channel == id.recv_cq_channel {
        id.send_cq_channel = std::ptr::null_mut();
    }
    let send = id.qp.is_null().then_some((&mut id.send_cq_channel, &mut id.send_cq));
    let unused = id.qp.is_null() && id.srq.is_null();
    for (channel, cq) in
        send.into_iter().chain(unused.then_some((&mut id.recv_cq_channel, &mut id.recv_cq)))
    {
        // SAFETY: both are the CM ID's, and `take` removes the only pointers to them, so each is
        // destroyed once.
        unsafe {
            _ = (!cq.is_null()).then(|| verbs::ibv_destroy_cq(take(cq).cast()));
            _ = (!channel.is_null()).then(|| verbs::ibv_destroy_comp_channel(take(channel)));
        }
    }
}

/// # Safety
///
/// The protection domain, CQs and SRQ in `attr` are null or live objects of this library.
unsafe fn create_qp(pointer: *mut rdma_cm_id, attr: &mut ibv_qp_init_attr_ex) -> Result<()> {
    let named = attr.comp_mask & IBV_QP_INIT_ATTR_PD != 0;
    let (id, pd) = fields(pointer, if named { attr.pd } else { std::ptr::null_mut() })?;
    require(id.qp.is_null(), "id has a queue pair already")?;
    let is_datagram = attr.qp_type == IBV_QPT_UD;
    require(is_datagram == (id.ps == RDMA_PS_UDP), "qp_type: UD and RDMA_PS_UDP go together")?;
    // SAFETY: `pd` is the program's live protection domain, or the CM ID's, and its context is open.
    let is_same = unsafe { (*(*pd).context).device == (*id.verbs).device };
    require(is_same, "pd is of another device than id")?;
    attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
    attr.pd = pd;
    let mut make = || {
        if attr.send_cq.is_null() {
            let side = (&mut id.send_cq_channel, &mut id.send_cq);
            attr.send_cq = own_cq(pointer, id.verbs, side, attr.cap.max_send_wr)?;
        }
        if attr.recv_cq.is_null() {
            let side = (&mut id.recv_cq_channel, &mut id.recv_cq);
            attr.recv_cq = own_cq(pointer, id.verbs, side, attr.cap.max_recv_wr)?;
        }
        if attr.srq.is_null() {
            attr.srq = id.srq;
        }
        // SAFETY: the objects in `attr` were either created above or promised live by this
        // function's caller.
        made(unsafe { verbs::create_qp_ex(id.verbs, attr) })
    };
    id.qp = make().inspect_err(|_| destroy_cqs(id))?;
    id.pd = pd;
    // SAFETY: `create_qp_ex` has just returned `id.qp`, and the program has not seen it yet.
    let qp = unsafe { Qp::from_raw(id.qp) };
    // A UD queue pair needs no peer, so it goes all the way.
    let to = |qp_state, mask| (ibv_qp_attr { qp_state, ..Default::default() }, IBV_QP_STATE | mask);
    let steps = [initial(is_datagram), to(IBV_QPS_RTR, 0), to(IBV_QPS_RTS, IBV_QP_SQ_PSN)];
    steps.iter().take(if is_datagram { 3 } else { 1 }).try_for_each(|(attr, mask)| {
        match verbs::ibv_modify_qp(qp, Some(attr), *mask) {
            0 => Ok(()),
            errno => Err(Refusal::Nothing(errno)),
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    attr: Option<&mut ibv_qp_init_attr_ex>,
) -> c_int {
    // SAFETY: the program must name only live objects in `attr`, as for `ibv_create_qp_ex`.
    minus_one("rdma_create_qp_ex", || unsafe { create_qp(id, given(attr, "qp_init_attr")?) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    minus_one("rdma_create_qp", || {
        let init = given(init, "qp_init_attr")?;
        let mut attr = verbs::extend(pd, init);
        // SAFETY: `attr` names `pd` and the queues in `init`, which the man page of
        // `rdma_create_qp` requires to be null or live.
        unsafe { create_qp(id, &mut attr)? };
        init.cap = attr.cap;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    _ = run_export("rdma_destroy_qp", || {
        let (id, _) = fields(id, std::ptr::null_mut())?;
        // SAFETY: `id.qp` is null or came from `create_qp`.
        if let Some(qp) = unsafe { Qp::from_raw(id.qp) } {
            // This call cannot fail, so a queue pair leaves the groups that it is still in.
            with(|host| {
                host.groups.detach_from_all(qp.own.handle);
                Ok(())
            })?;
        }
        // SAFETY: `id.qp` is null or came from `create_qp`, and `take` keeps it from being
        // destroyed twice.
        unsafe { verbs::ibv_destroy_qp(take(&mut id.qp)) };
        destroy_cqs(id);
        Ok(())
    });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_srq(
    pointer: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_srq_init_attr>,
) -> c_int {
    minus_one("rdma_create_srq", || {
        let ((id, pd), init) = (fields(pointer, pd)?, given(init, "attr")?);
        require(id.srq.is_null(), "id has a shared receive queue already")?;
        // SAFETY: `pd` is the program's live protection domain, the CM ID's, or the default one.
        id.srq = made(unsafe { verbs::ibv_create_srq(pd, Some(init)) })?;
        id.pd = pd;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_srq_ex(
    id: *mut rdma_cm_id,
    attr: Option<&mut ibv_srq_init_attr_ex>,
) -> c_int {
    minus_one("rdma_create_srq_ex", || {
        let attr = given(attr, "attr")?;
        let basic = attr.comp_mask & IBV_SRQ_INIT_ATTR_TYPE == 0 || attr.srq_type == IBV_SRQT_BASIC;
        support(basic, "srq_type: only IBV_SRQT_BASIC is offered")?;
        let pd =
            if attr.comp_mask & IBV_SRQ_INIT_ATTR_PD == 0 { std::ptr::null_mut() } else { attr.pd };
        let mut init = ibv_srq_init_attr { srq_context: attr.srq_context, attr: attr.attr };
        // SAFETY: `pd` is null, or the one in `attr`, which the program must keep live during the
        // call.
        if unsafe { rdma_create_srq(id, pd, Some(&mut init)) } != 0 {
            return Err(last_refusal());
        }
        attr.attr = init.attr;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    _ = run_export("rdma_destroy_srq", || {
        let (id, _) = fields(id, std::ptr::null_mut())?;
        // SAFETY: `id.srq` is null or came from `rdma_create_srq`, and `take` keeps it from being
        // destroyed twice.
        unsafe { verbs::ibv_destroy_srq(take(&mut id.srq)) };
        destroy_cqs(id);
        Ok(())
    });
}
