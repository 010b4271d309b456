//! An identifier's queue pair and shared receive queue, and the completion queues made for them.
//!
//! These are built on the verbs calls. By the caller's contract, one thread at a time makes or
//! destroys an identifier's queues, so their fields need no lock.

use super::defaults;
use crate::entry::{answer, minus_one};
use crate::process::with;
use crate::refusal::{Refusal, Result, given, require, support};
use crate::verbs::{self, Qp};
use nfsrdma_abi::*;
use std::ffi::c_int;
use std::mem::take;

/// The refusal of a call that has just failed, which has explained itself.
pub fn passed_on() -> Refusal {
    Refusal::Nothing(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
}

fn made<T>(object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(passed_on()) } else { Ok(object) }
}

/// The fields of an identifier that is tied to the device, and the domain to use.
fn fields<'a>(id: *mut rdma_cm_id, pd: *mut ibv_pd) -> Result<(&'a mut rdma_cm_id, *mut ibv_pd)> {
    let default = with(|host| host.cm.id(id).map(drop).and_then(|()| defaults(host)))?.1;
    // SAFETY: the registry has it, so it is alive, and see the module's comment.
    let id = unsafe { &mut *id };
    require(!id.verbs.is_null(), "id is not tied to a device: bind or resolve it first")?;
    let pd = [pd, id.pd].into_iter().find(|pd| !pd.is_null()).unwrap_or(default);
    Ok((id, pd))
}

type Side<'a> = (&'a mut *mut ibv_comp_channel, &'a mut *mut ibv_cq);

/// One of the identifier's own completion queues, made if need be.
fn own_cq(
    id: *mut rdma_cm_id,
    verbs: *mut ibv_context,
    (channel, cq): Side<'_>,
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
    let send = id.qp.is_null().then_some((&mut id.send_cq_channel, &mut id.send_cq));
    let unused = id.qp.is_null() && id.srq.is_null();
    for (channel, cq) in
        send.into_iter().chain(unused.then_some((&mut id.recv_cq_channel, &mut id.recv_cq)))
    {
        // SAFETY: `own_cq` made them, and no pointer to them is left in the identifier.
        unsafe {
            _ = (!cq.is_null()).then(|| verbs::ibv_destroy_cq(take(cq).cast()));
            _ = (!channel.is_null()).then(|| verbs::ibv_destroy_comp_channel(take(channel)));
        }
    }
}

/// # Safety
///
/// The caller's contract for the objects in `attr`.
unsafe fn create_qp(pointer: *mut rdma_cm_id, attr: &mut ibv_qp_init_attr_ex) -> Result<()> {
    let named = attr.comp_mask & IBV_QP_INIT_ATTR_PD != 0;
    let (id, pd) = fields(pointer, if named { attr.pd } else { std::ptr::null_mut() })?;
    require(id.qp.is_null(), "id has a queue pair already")?;
    support(attr.qp_type != IBV_QPT_UD, "qp_type: UD needs RDMA_PS_UDP, which is not offered")?;
    (attr.comp_mask, attr.pd) = (attr.comp_mask | IBV_QP_INIT_ATTR_PD, pd);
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
        // SAFETY: the caller's promise.
        made(unsafe { verbs::create_qp_ex(id.verbs, attr) })
    };
    (id.qp, id.pd) = (make().inspect_err(|_| destroy_cqs(id))?, pd);
    let init = ibv_qp_attr {
        qp_state: IBV_QPS_INIT,
        qp_access_flags: nfsrdma_core::Access::REMOTE.bits().into(),
        port_num: 1,
        ..Default::default()
    };
    let mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    // SAFETY: it has just been made.
    let result = verbs::ibv_modify_qp(unsafe { Qp::behind(id.qp) }, Some(&init), mask);
    if result == 0 { Ok(()) } else { Err(Refusal::Nothing(result)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_qp_ex(
    id: *mut rdma_cm_id,
    attr: Option<&mut ibv_qp_init_attr_ex>,
) -> c_int {
    // SAFETY: the caller's contract.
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
        // SAFETY: the caller's contract.
        unsafe { create_qp(id, &mut attr)? };
        init.cap = attr.cap;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    _ = answer("rdma_destroy_qp", || {
        let (id, _) = fields(id, std::ptr::null_mut())?;
        // SAFETY: `create_qp` made it, and the identifier no longer points to it.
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
        // SAFETY: the caller's contract.
        (id.srq, id.pd) = (made(unsafe { verbs::ibv_create_srq(pd, Some(init)) })?, pd);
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
        // SAFETY: the caller's contract.
        if unsafe { rdma_create_srq(id, pd, Some(&mut init)) } != 0 {
            return Err(passed_on());
        }
        attr.attr = init.attr;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_srq(id: *mut rdma_cm_id) {
    _ = answer("rdma_destroy_srq", || {
        let (id, _) = fields(id, std::ptr::null_mut())?;
        // SAFETY: `rdma_create_srq` made it, and the identifier no longer points to it.
        unsafe { verbs::ibv_destroy_srq(take(&mut id.srq)) };
        destroy_cqs(id);
        Ok(())
    });
}
