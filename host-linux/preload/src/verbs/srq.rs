//! Shared receive queues.

use super::destroy::destroy;
use super::memory::Pd;
use crate::entry::{Out, errno, pointer};
use crate::object::{Name, Object};
use crate::process::with;
use crate::refusal::{at_most, given, require};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::ReceiveStorage;
use std::cell::Cell;
use std::ffi::c_int;

/// With the sizes that it was granted, which the device's lock guards.
pub type Srq = Object<ibv_srq, (nfsrdma_core::Srq, Cell<ibv_srq_attr>)>;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_srq(
    pd: *mut ibv_pd,
    init: Option<&mut ibv_srq_init_attr>,
) -> *mut ibv_srq {
    pointer("ibv_create_srq", || {
        // SAFETY: `pd` is null, or came from `ibv_alloc_pd` and is not yet destroyed, as the man
        // page requires.
        let (pd, init) = (given(unsafe { Pd::from_raw(pd) }, "pd")?, given(init, "srq_init_attr")?);
        let max_wr = at_most(init.attr.max_wr, SETTINGS.profile.max_wr, "attr.max_wr")?;
        let max_sge =
            at_most(init.attr.max_sge, SETTINGS.profile.max_srq_sge, "attr.max_sge")?.max(1);
        let mut storage = ReceiveStorage::allocate(max_wr as usize, max_sge as usize);
        with(|host| {
            host.device_of(pd.context)?;
            let (srq, context) = (host.core().create_srq(pd.own, &mut storage)?, pd.context);
            init.attr.max_sge = max_sge;
            let raw = ibv_srq {
                context,
                srq_context: init.srq_context,
                pd: pd.raw(),
                ..Default::default()
            };
            Ok(host.export(Srq::new(Name::Srq(srq), context, raw, (srq, init.attr.into()))))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_modify_srq(
    srq: Option<&Srq>,
    attr: Option<&ibv_srq_attr>,
    mask: u32,
) -> c_int {
    errno("ibv_modify_srq", || {
        let ((srq, granted), attr) = (&given(srq, "srq")?.own, given(attr, "srq_attr")?);
        require(mask & !(IBV_SRQ_LIMIT | IBV_SRQ_MAX_WR) == 0, "srq_attr_mask has an unknown bit")?;
        with(|host| {
            let (mut sizes, old_limit) = (granted.get(), host.core().srq_info(*srq)?.limit);
            let limit = if mask & IBV_SRQ_LIMIT == 0 { old_limit } else { attr.srq_limit };
            if mask & IBV_SRQ_MAX_WR != 0 {
                sizes.max_wr = at_most(attr.max_wr, SETTINGS.profile.max_wr, "max_wr")?;
                at_most(limit, sizes.max_wr, "srq_limit")?;
                let mut storage =
                    ReceiveStorage::allocate(sizes.max_wr as usize, sizes.max_sge as usize);
                host.core().set_srq_limit(*srq, 0)?;
                let resized = host.core().resize_srq(*srq, &mut storage);
                resized.inspect_err(|_| _ = host.core().set_srq_limit(*srq, old_limit))?;
                granted.set(sizes);
            }
            Ok(host.core().set_srq_limit(*srq, limit)?)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_srq(srq: Option<&Srq>, out: Out<ibv_srq_attr>) -> c_int {
    errno("ibv_query_srq", || {
        let (srq, granted) = &given(srq, "srq")?.own;
        let (srq_limit, granted) =
            with(|host| Ok((host.core().srq_info(*srq)?.limit, granted.get())))?;
        given(out, "srq_attr")?.write(ibv_srq_attr { srq_limit, ..granted });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int {
    // SAFETY: `srq` is null, or came from `ibv_create_srq` and is not yet destroyed, as the man
    // page requires.
    unsafe { destroy("ibv_destroy_srq", srq.cast::<Srq>()) }
}
