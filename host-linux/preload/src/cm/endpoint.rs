//! The synchronous shortcuts: `rdma_create_ep` and `rdma_get_request`.

use super::events::next_event;
use super::id::{rdma_create_id, rdma_destroy_id};
use super::queues::{last_refusal, rdma_create_qp, rdma_destroy_qp, rdma_destroy_srq};
use super::resolve::{rdma_bind_addr, rdma_resolve_addr, rdma_resolve_route};
use crate::cm_id::Stage;
use crate::entry::{Out, minus_one, run_export};
use crate::object::Exported;
use crate::process::with;
use crate::refusal::{Result, given, require};
use nfsrdma_abi::*;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

fn check(result: c_int) -> Result<()> {
    if result == 0 { Ok(()) } else { Err(last_refusal()) }
}

/// # Safety
///
/// `info`'s addresses are null or whole, and `pd` and the queues in `init` are null or live objects
/// of this library.
unsafe fn set_up(
    id: *mut rdma_cm_id,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    mut init: Option<&mut ibv_qp_init_attr>,
) -> Result<()> {
    init.iter_mut().for_each(|init| init.qp_type = info.ai_qp_type as u32);
    // SAFETY: `rdma_bind_addr` and `rdma_resolve_addr` need whole addresses, and `rdma_create_qp`
    // live objects. This function's caller promises both.
    unsafe {
        if info.ai_flags as u32 & RAI_PASSIVE != 0 {
            check(rdma_bind_addr(id, info.ai_src_addr))?;
            return with(|host| {
                let id = host.cm.id(id)?;
                id.qp_init_attr = init.map(|init| Exported::new(*init).0);
                if !pd.is_null() {
                    id.visible().raw.pd = pd;
                }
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
        // SAFETY: `rdma_create_id` has succeeded, so it has written `id`. The man page of
        // `rdma_create_ep` requires `info` to come from `rdma_getaddrinfo`, and `pd` and `init` to
        // name live objects.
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
    let fields = run_export("rdma_destroy_ep", || with(|host| Ok(host.cm.id(id)?.visible().raw)));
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
    let settings = run_export(CALL, || {
        require(out.is_some(), "id is NULL")?;
        with(|host| {
            let id = host.cm.id(listener)?;
            let listens = id.synchronous && matches!(id.stage, Stage::Listening(_));
            require(listens, "listen is not a synchronous listener")?;
            let qp_init_attr =
                id.qp_init_attr.as_ref().and_then(Exported::get::<ibv_qp_init_attr>).copied();
            Ok((id.channel, id.visible().raw.pd, qp_init_attr))
        })
    });
    let Ok((channel, pd, mut qp_init_attr)) = settings else { return -1 };
    let Ok(event) = next_event(CALL, channel) else { return -1 };
    minus_one(CALL, || {
        // SAFETY: `next_event` returned it, and it stays allocated until it is acknowledged.
        let id = unsafe { (*event).id };
        with(|host| {
            // The event now belongs to the new CM ID, so destroying the listener need not wait for
            // it.
            host.events.acknowledge(listener.addr(), 1);
            host.cm.unacknowledged.entry(event.addr()).and_modify(|(_, about)| *about = 0);
            host.cm.id(id).map(|id| id.visible().raw.event = event)
        })?;
        if qp_init_attr.is_some() {
            // SAFETY: the program gave `pd` and the queues in `qp_init_attr` to `rdma_create_ep`,
            // and must keep them while it takes requests from that listener.
            let made = unsafe { rdma_create_qp(id, pd, qp_init_attr.as_mut()) };
            check(made).inspect_err(|_| rdma_destroy_ep(id))?;
        }
        out.map(|out| out.write(id));
        Ok(())
    })
}
