//! Making and destroying queue pairs.

use super::destroy::destroy;
use super::memory::Pd;
use super::post_ex::builders;
use super::srq::Srq;
use crate::entry::pointer;
use crate::newer::IBV_QP_EX_WITH_FLUSH;
use crate::object::Name;
use crate::process::with;
use crate::queues::{Cq, Pair, Qp};
use crate::refusal::{Result, at_most, given, require, support, unsupported};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::qp::{Capacity, Config, QpStorage};
use nfsrdma_core::wire::Service;
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_int;

/// The capacities to grant. As on a card, the space for SGEs in a WQE can also hold inline data.
fn grant(asked: ibv_qp_cap, shared: bool) -> Result<ibv_qp_cap> {
    let profile = SETTINGS.profile;
    let sges = at_most(asked.max_send_sge, profile.max_sge, "cap.max_send_sge")?.max(1);
    let inline = at_most(asked.max_inline_data, profile.max_inline, "cap.max_inline_data")?;
    let mut granted = ibv_qp_cap {
        max_send_wr: at_most(asked.max_send_wr, profile.max_wr, "cap.max_send_wr")?.max(1),
        max_send_sge: sges,
        max_inline_data: inline.max(sges * size_of::<ibv_sge>() as u32),
        ..Default::default()
    };
    if !shared {
        granted.max_recv_wr = at_most(asked.max_recv_wr, profile.max_wr, "cap.max_recv_wr")?.max(1);
        granted.max_recv_sge =
            at_most(asked.max_recv_sge, profile.max_sge, "cap.max_recv_sge")?.max(1);
    }
    Ok(granted)
}

/// The operations of the `ibv_wr_*` calls that a type of queue pair has.
fn operations(service: Service) -> u32 {
    let datagram = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    let writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    match service {
        Service::Ud => datagram,
        Service::Uc => datagram | writes | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW,
        _ => {
            ((IBV_QP_EX_WITH_SEND_WITH_INV << 1) - 1)
                | IBV_QP_EX_WITH_FLUSH
                | IBV_QP_EX_WITH_ATOMIC_WRITE
        }
    }
}

/// # Safety
///
/// The protection domain, CQs and SRQ in `attr` are null or live objects of this library.
unsafe fn create(attr: &mut ibv_qp_init_attr_ex) -> Result<*mut ibv_qp> {
    let has = |field: u32| attr.comp_mask & field != 0;
    let service = match attr.qp_type {
        IBV_QPT_RC => Service::Rc,
        IBV_QPT_UC => Service::Uc,
        IBV_QPT_UD => Service::Ud,
        _ => return Err(unsupported("qp_type: only RC, UC and UD are offered")),
    };
    let known =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    support(!has(!known), "comp_mask: only PD and SEND_OPS_FLAGS are offered")?;
    support(
        !has(IBV_QP_INIT_ATTR_CREATE_FLAGS) || attr.create_flags == 0,
        "create_flags: none is",
    )?;
    require(has(IBV_QP_INIT_ATTR_PD), "comp_mask lacks IBV_QP_INIT_ATTR_PD")?;
    let extended = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    if extended {
        support(SETTINGS.profile.extended_posting, "send_ops_flags: mlx4 has no ibv_wr_* calls")?;
        let offered = attr.send_ops_flags & !u64::from(operations(service)) == 0;
        support(offered, "send_ops_flags has an operation that this qp_type lacks")?;
    }
    // SAFETY: this function's caller promises that each is null or live. `attr.pd` is set, as
    // checked above.
    let (pd, send_cq, recv_cq, srq) = unsafe {
        (
            Pd::from_raw(attr.pd),
            Cq::from_raw(attr.send_cq),
            Cq::from_raw(attr.recv_cq),
            Srq::from_raw(attr.srq),
        )
    };
    let pd = given(pd, "pd")?;
    let mut config = Config::new(service, pd.own, given(send_cq, "send_cq")?.own.handle);
    config.receive_cq = given(recv_cq, "recv_cq")?.own.handle;
    config.srq = srq.map(|srq| srq.own.0);
    config.signal_all = attr.sq_sig_all != 0;

    let cap = grant(attr.cap, srq.is_some())?;
    let mut capacity = Capacity::new(cap.max_send_wr as usize, cap.max_recv_wr as usize);
    capacity.send_sges = cap.max_send_sge as _;
    capacity.receive_sges = cap.max_recv_sge as _;
    capacity.inline = cap.max_inline_data as usize;
    capacity.replay = if service == Service::Rc { SETTINGS.profile.responder_depth } else { 0 };
    let mut storage = QpStorage::allocate(&capacity);
    with(|host| {
        let device = host.device_of(pd.context)?;
        for context in [send_cq, recv_cq]
            .into_iter()
            .flatten()
            .map(|cq| cq.context)
            .chain(srq.map(|srq| srq.context))
        {
            require(
                host.device_of(context)? == device,
                "a CQ or the SRQ is of another device than pd",
            )?;
        }
        let handle = host.core().create_qp(&config, &mut storage)?;
        attr.cap = cap;
        let ibv_qp_init_attr_ex { qp_context, send_cq, recv_cq, srq, qp_type, sq_sig_all, .. } =
            *attr;
        let qp_base = ibv_qp {
            context: pd.context,
            qp_context,
            pd: attr.pd,
            send_cq,
            recv_cq,
            srq,
            qp_num: handle.number().value(),
            qp_type,
            ..Default::default()
        };
        let init = ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
        let batch = extended.then(UnsafeCell::default);
        let own = Pair {
            handle,
            service,
            cqs: [config.send_cq, config.receive_cq],
            init,
            vector: Cell::default(),
            batch,
        };
        Ok(host.export(Qp::new(Name::Qp(handle), pd.context, builders(qp_base), own)))
    })
}

pub unsafe extern "C" fn create_qp_ex(
    _: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: the man page of `ibv_create_qp_ex` requires `attr` to point to its struct, and the
    // objects in it to be live.
    pointer("ibv_create_qp_ex", || unsafe { create(given(attr.as_mut(), "qp_init_attr_ex")?) })
}

/// The extended form of what `ibv_create_qp` takes.
pub fn extend(pd: *mut ibv_pd, init: &ibv_qp_init_attr) -> ibv_qp_init_attr_ex {
    let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all } = *init;
    ibv_qp_init_attr_ex {
        qp_context,
        send_cq,
        recv_cq,
        srq,
        cap,
        qp_type,
        sq_sig_all,
        comp_mask: IBV_QP_INIT_ATTR_PD,
        pd,
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_create_qp(
    pd: *mut ibv_pd,
    init: Option<&mut ibv_qp_init_attr>,
) -> *mut ibv_qp {
    pointer("ibv_create_qp", || {
        let init = given(init, "qp_init_attr")?;
        let mut attr = extend(pd, init);
        // SAFETY: `attr` names `pd` and the queues in `init`, which the man page of `ibv_create_qp`
        // requires to be live.
        unsafe { create(&mut attr) }.inspect(|_| init.cap = attr.cap)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_qp_to_qp_ex(qp: Option<&Qp>) -> *mut ibv_qp_ex {
    pointer("ibv_qp_to_qp_ex", || {
        let qp = given(qp, "qp")?;
        support(qp.own.batch.is_some(), "it was made without send_ops_flags").map(|()| qp.raw())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int {
    // SAFETY: `qp` is null, or came from `ibv_create_qp` and is not yet destroyed, as the man page
    // requires.
    unsafe { destroy("ibv_destroy_qp", qp.cast::<Qp>()) }
}
