//! The synchronous shortcuts: `rdma_create_ep` and `rdma_get_request`.

use super::Stage;
use super::events::next_event;
use super::id::{rdma_create_id, rdma_destroy_id};
use super::queues::{passed_on, rdma_create_qp, rdma_destroy_qp, rdma_destroy_srq};
use super::resolve::{rdma_bind_addr, rdma_resolve_addr, rdma_resolve_route};
use crate::entry::{Out, answer, minus_one};
use crate::object::Lent;
use crate::process::with;
use crate::refusal::{Result, given, require};
use nfsrdma_abi::*;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

fn check(result: c_int) -> Result<()> {
    if result == 0 { Ok(()) } else { Err(passed_on()) }
}

/// # Safety
///
/// The caller's contract for all of them.
unsafe fn set_up(
    id: *mut rdma_cm_id,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    mut init: Option<&mut ibv_qp_init_attr>,
) -> Result<()> {
    init.iter_mut().for_each(|init| init.qp_type = info.ai_qp_type as u32);
    // SAFETY: the caller's promise.
    unsafe {
        if info.ai_flags as u32 & RAI_PASSIVE != 0 {
            check(rdma_bind_addr(id, info.ai_src_addr))?;
            return with(|host| {
                let id = host.cm.id(id)?;
                (id.template, id.visible().raw.pd) = (init.map(|init| Lent::new(*init).0), pd);
                Ok(())
            });
        }
        check(rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, 0))?;
        check(rdma_resolve_route(id, 0))?;
        if init.is_some() { check(rdma_create_qp(id, pd, init)) } else { Ok(()) }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_create_ep(
    out: Out<*mut rdma_cm_id>,
    info: Option<&rdma_addrinfo>,
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> c_int {
    minus_one("rdma_create_ep", || {
        let (out, info, mut id) = (given(out, "id")?, given(info, "res")?, MaybeUninit::uninit());
        check(rdma_create_id(null_mut(), Some(&mut id), null_mut(), info.ai_port_space as u32))?;
        // SAFETY: the call has succeeded, and the rest is the caller's contract.
        unsafe {
            let id = id.assume_init();
            set_up(id, info, pd, init).inspect_err(|_| rdma_destroy_ep(id))?;
            out.write(id);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_ep(id: *mut rdma_cm_id) {
    let fields = answer("rdma_destroy_ep", || with(|host| Ok(host.cm.id(id)?.visible().raw)));
    let Ok(rdma_cm_id { qp, srq, .. }) = fields else { return };
    if !qp.is_null() {
        rdma_destroy_qp(id);
    }
    if !srq.is_null() {
        rdma_destroy_srq(id);
    }
    rdma_destroy_id(id);
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_get_request(
    listener: *mut rdma_cm_id,
    out: Out<*mut rdma_cm_id>,
) -> c_int {
    const CALL: &str = "rdma_get_request";
    let terms = answer(CALL, || {
        require(out.is_some(), "id is NULL")?;
        with(|host| {
            let id = host.cm.id(listener)?;
            let listens = id.synchronous && matches!(id.stage, Stage::Listening(_));
            require(listens, "listen is not a synchronous listener")?;
            let template = id.template.as_ref().and_then(Lent::get::<ibv_qp_init_attr>).copied();
            Ok((id.channel, id.visible().raw.pd, template))
        })
    });
    let Ok((channel, pd, mut template)) = terms else { return -1 };
    let Ok(event) = next_event(CALL, channel) else { return -1 };
    minus_one(CALL, || {
        // SAFETY: the event is ours until it is acknowledged.
        let id = unsafe { (*event).id };
        with(|host| {
            // From here on it is the new identifier's, so the listener may be destroyed first.
            host.mail.acknowledge(listener.addr(), 1);
            host.cm.events.entry(event.addr()).and_modify(|(_, about)| *about = 0);
            host.cm.id(id).map(|id| id.visible().raw.event = event)
        })?;
        if template.is_some() {
            // SAFETY: the objects in the template are the caller's contract.
            let made = unsafe { rdma_create_qp(id, pd, template.as_mut()) };
            check(made).inspect_err(|_| rdma_destroy_ep(id))?;
        }
        out.map(|out| out.write(id));
        Ok(())
    })
}
