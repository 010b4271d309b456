//! Making and destroying queue pairs.

use super::memory::Pd;
use super::post_ex::{Batch, builders};
use super::srq::Srq;
use super::{Cq, destroy};
use crate::entry::pointer;
use crate::object::{Name, Object};
use crate::process::with;
use crate::refusal::{Result, at_most, given, require, support, unsupported};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::Device;
use nfsrdma_core::qp::{Capacity, Config, QpStorage};
use nfsrdma_core::wire::Service;
use nfsrdma_soft::Heap;
use std::cell::{Cell, UnsafeCell};
use std::ffi::c_int;

/// Every queue pair has room for an extended one, which starts as a classic one does.
pub type Qp = Object<ibv_qp_ex, Pair>;

pub struct Pair {
    pub handle: nfsrdma_core::Qp,
    pub service: Service,
    pub cqs: [nfsrdma_core::Cq; 2],
    /// What it was made with, and the sizes that were granted.
    pub init: ibv_qp_init_attr,
    /// The address vector as the program gave it. The device's lock guards it.
    pub vector: Cell<ibv_ah_attr>,
    /// For the `ibv_wr_*` calls, if it has them. The queue pair's mutex guards it.
    pub batch: Option<UnsafeCell<Batch>>,
}

impl Pair {
    /// What a card does when a queue pair is reset or destroyed.
    pub fn discard_completions(&self, core: &mut Device<Heap>) {
        self.cqs.into_iter().for_each(|cq| _ = core.discard_completions(cq, self.handle));
    }
}

/// As on a card, the room for a gather list also holds inline data.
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
        _ => (IBV_QP_EX_WITH_SEND_WITH_INV << 1) - 1,
    }
}

/// # Safety
///
/// The caller's contract for the objects in `attr`.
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
    // SAFETY: the caller's promise.
    let (pd, send_cq, recv_cq, srq) = unsafe {
        (
            Pd::behind(attr.pd),
            Cq::behind(attr.send_cq),
            Cq::behind(attr.recv_cq),
            Srq::behind(attr.srq),
        )
    };
    let pd = given(pd, "pd")?;
    let mut config = Config::new(service, pd.own, given(send_cq, "send_cq")?.own.handle);
    config.receive_cq = given(recv_cq, "recv_cq")?.own.handle;
    (config.srq, config.signal_all) = (srq.map(|srq| srq.own.0), attr.sq_sig_all != 0);

    let cap = grant(attr.cap, srq.is_some())?;
    let mut capacity = Capacity::new(cap.max_send_wr as usize, cap.max_recv_wr as usize);
    (capacity.send_sges, capacity.receive_sges) = (cap.max_send_sge as _, cap.max_recv_sge as _);
    capacity.inline = cap.max_inline_data as usize;
    capacity.replay = if service == Service::Rc { SETTINGS.profile.responder_depth } else { 0 };
    let mut storage = QpStorage::allocate(&capacity);
    with(|host| {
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
        Ok(host.lend(Qp::new(
            Name::Qp(handle),
            pd.context,
            ibv_qp_ex { qp_base, ..builders() },
            own,
        )))
    })
}

pub unsafe extern "C" fn create_qp_ex(
    _: *mut ibv_context,
    attr: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    // SAFETY: the caller's contract.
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
        // SAFETY: the caller's contract.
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
    // SAFETY: the caller's contract.
    unsafe { destroy("ibv_destroy_qp", qp.cast::<Qp>()) }
}
