//! Making and changing queue pairs.

use crate::arguments::{Out, Prefixed, end_of, read};
use crate::block::{Carver, Lent, carve, report_size};
use crate::constants::*;
use crate::device::{nfsrdma_device, with};
use crate::memory::nfsrdma_pd;
use crate::queues::{NFSRDMA_MAX_SGE, nfsrdma_cq, nfsrdma_srq, receives};
use crate::ranges::{access, byte, list_len, mtu, qpn, rnr_timer, slots, timeout};
use crate::result::{Outcome, finish, nfsrdma_result, nfsrdma_result::*, valid};
use crate::route::{nfsrdma_ip_fields, nfsrdma_route};
use core::ffi::c_void;
use nfsrdma_core::qp::{self, AttributeMask, Attributes, QpStorage, State};
use nfsrdma_core::wire::Service;
use nfsrdma_core::{Cq, Pd, Psn, Qp, Qpn, RnrTimer, Srq, Timeout};

/// A queue pair.
pub type nfsrdma_qp = u64;

/// A new queue pair's type, attachments and limits.
#[repr(C)]
pub struct nfsrdma_qp_config {
    /// Its sizeof.
    pub size: u32,
    /// An NFSRDMA_QPT_*.
    pub qp_type: u32,
    /// The protection domain whose keys it can use.
    pub pd: nfsrdma_pd,
    /// Where its sends complete.
    pub send_cq: nfsrdma_cq,
    /// Where its receives complete.
    pub recv_cq: nfsrdma_cq,
    /// A shared receive queue, or 0.
    pub srq: nfsrdma_srq,
    /// The most outstanding send WQEs.
    pub max_send_wr: u32,
    /// The most posted receive WQEs.
    pub max_recv_wr: u32,
    /// The most SGEs in a send, up to NFSRDMA_MAX_SGE.
    pub max_send_sge: u32,
    /// The most SGEs in a receive, likewise.
    pub max_recv_sge: u32,
    /// The most inline bytes in a send, up to 65535.
    pub max_inline_data: u32,
    /// The largest `max_dest_rd_atomic` that it will be given, up to 255.
    pub max_dest_rd_atomic: u32,
    /// Not 0 to treat every send as signalled.
    pub sq_sig_all: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_qp_config {
    const FIRST: usize = end_of!(reserved);
}

/// A queue pair's attributes. The fields are those of `struct ibv_qp_attr`.
#[allow(missing_docs)]
#[repr(C)]
pub struct nfsrdma_qp_attr {
    /// Its sizeof.
    pub size: u32,
    pub qp_state: u32,
    pub cur_qp_state: u32,
    pub en_sqd_async_notify: u32,
    /// Only `nfsrdma_qp_query` uses it.
    pub sq_draining: u32,
    pub qp_access_flags: u32,
    /// Must be 0.
    pub pkey_index: u32,
    /// Must be 1.
    pub port_num: u32,
    pub qkey: u32,
    /// For NFSRDMA_QP_AV.
    pub route: nfsrdma_route,
    pub path_mtu: u32,
    pub timeout: u32,
    /// 0 to 7. Unlike for `rnr_retry`, 7 means seven retries and not an unlimited number.
    pub retry_cnt: u32,
    pub rnr_retry: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub max_rd_atomic: u32,
    pub max_dest_rd_atomic: u32,
    pub min_rnr_timer: u32,
    pub dest_qp_num: u32,
    /// For NFSRDMA_QP_AV, with `route`.
    pub ip: nfsrdma_ip_fields,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_qp_attr {
    const FIRST: usize = end_of!(dest_qp_num);
}

fn lay_out(config: &nfsrdma_qp_config, carver: &mut Carver) -> Outcome<QpStorage<Lent>> {
    let sends = slots(config.max_send_wr, "max_send_wr")?;
    valid((config.reserved == 0).then_some(()), "reserved")?;
    let mut storage = QpStorage::<Lent>::default();
    storage.sends = carver.slice(sends)?;
    storage.send_sges =
        carver.slice(list_len(sends, config.max_send_sge, NFSRDMA_MAX_SGE, "max_send_sge")?)?;
    storage.receives = receives(config.max_recv_wr, config.max_recv_sge, carver)?;
    storage.replay =
        carver.slice(qp::replay_slots(byte(config.max_dest_rd_atomic, "max_dest_rd_atomic")?))?;
    storage.inline = carver.slice(list_len(
        sends,
        config.max_inline_data,
        u16::MAX.into(),
        "max_inline_data",
    )?)?;
    Ok(storage)
}

/// The size of the block for a queue pair's queues.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_qp_size(
    config: *const nfsrdma_qp_config,
    size: *mut usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `config` is readable for its `size`, and that `size` is
    // writable.
    finish(unsafe {
        read(config).and_then(|config| report_size(size, |carver| lay_out(&config, carver)))
    })
}

/// Makes a queue pair, in RESET, with its queues in a block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_qp_create(
    device: *mut nfsrdma_device,
    config: *const nfsrdma_qp_config,
    block: *mut c_void,
    size: usize,
    qp: *mut nfsrdma_qp,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `config` is readable for its `size`, that `qp` is writable, and that the
    // `size` bytes of `block` are left to the queue pair until it is destroyed.
    unsafe {
        with(device, |device| {
            let (config, qp) = (read(config)?, Out::plain(qp)?);
            let service = [Service::Rc, Service::Uc, Service::Ud]
                .into_iter()
                .find(|service| *service as u32 == config.qp_type);
            let mut settings = qp::Config::new(
                valid(service, "qp_type")?,
                Pd::from_bits(config.pd),
                Cq::from_bits(config.send_cq),
            );
            settings.receive_cq = Cq::from_bits(config.recv_cq);
            settings.signal_all = config.sq_sig_all != 0;
            settings.srq = (config.srq != 0).then_some(Srq::from_bits(config.srq));
            let mut storage = carve(block, size, |carver| lay_out(&config, carver))?;
            qp.put(device.create_qp(&settings, &mut storage)?.to_bits())
        })
    }
}

/// Destroys a queue pair. Its work is discarded, and its connection is disconnected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_qp_destroy(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.destroy_qp(Qp::from_bits(qp)).map(drop)?)) }
}

/// Gives the queue pair's number (QPN), by which peers address it.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_qp_number(qp: nfsrdma_qp) -> u32 {
    Qp::from_bits(qp).number().value()
}

impl nfsrdma_qp_attr {
    fn to_core(&self, mask: u32) -> Outcome<Attributes> {
        fn field<T>(wanted: u32, value: Outcome<T>) -> Outcome<Option<T>> {
            if wanted == 0 { Ok(None) } else { value.map(Some) }
        }
        let state = |value: u32, name| valid(State::ALL.get(value as usize).copied(), name);
        let mut new = Attributes::default();
        new.state = field(mask & NFSRDMA_QP_STATE, state(self.qp_state, "qp_state"))?;
        new.current_state =
            field(mask & NFSRDMA_QP_CUR_STATE, state(self.cur_qp_state, "cur_qp_state"))?;
        new.notify_drained =
            field(mask & NFSRDMA_QP_EN_SQD_ASYNC_NOTIFY, Ok(self.en_sqd_async_notify != 0))?;
        new.access = field(mask & NFSRDMA_QP_ACCESS_FLAGS, access(self.qp_access_flags))?;
        new.pkey_index = field(
            mask & NFSRDMA_QP_PKEY_INDEX,
            byte(self.pkey_index, "pkey_index").map(u16::from),
        )?;
        new.port = field(mask & NFSRDMA_QP_PORT, byte(self.port_num, "port_num"))?;
        new.qkey = field(mask & NFSRDMA_QP_QKEY, Ok(self.qkey))?;
        new.route = field(mask & NFSRDMA_QP_AV, self.route.to_core(self.ip))?;
        new.path_mtu = field(mask & NFSRDMA_QP_PATH_MTU, mtu(self.path_mtu, "path_mtu"))?;
        new.timeout = field(mask & NFSRDMA_QP_TIMEOUT, timeout(self.timeout, "timeout"))?;
        new.retry_count = field(mask & NFSRDMA_QP_RETRY_CNT, byte(self.retry_cnt, "retry_cnt"))?;
        new.rnr_retry = field(mask & NFSRDMA_QP_RNR_RETRY, byte(self.rnr_retry, "rnr_retry"))?;
        // As in libibverbs, a PSN's upper bits are ignored: programs pass random words.
        new.receive_psn = field(mask & NFSRDMA_QP_RQ_PSN, Ok(Psn::new(self.rq_psn)))?;
        new.send_psn = field(mask & NFSRDMA_QP_SQ_PSN, Ok(Psn::new(self.sq_psn)))?;
        new.max_rd_atomic =
            field(mask & NFSRDMA_QP_MAX_QP_RD_ATOMIC, byte(self.max_rd_atomic, "max_rd_atomic"))?;
        new.max_dest_rd_atomic = field(
            mask & NFSRDMA_QP_MAX_DEST_RD_ATOMIC,
            byte(self.max_dest_rd_atomic, "max_dest_rd_atomic"),
        )?;
        new.min_rnr_timer = field(mask & NFSRDMA_QP_MIN_RNR_TIMER, rnr_timer(self.min_rnr_timer))?;
        new.peer = field(mask & NFSRDMA_QP_DEST_QPN, qpn(self.dest_qp_num, "dest_qp_num"))?;
        if new.mask() == AttributeMask::from_bits_retain(mask) {
            Ok(new)
        } else {
            Err(NFSRDMA_ERR_UNSUPPORTED.into())
        }
    }

    fn from_core(info: &qp::Info) -> Self {
        let (now, zeroed) = (&info.attributes, Self::zeroed());
        let number = |value: Option<u8>| value.map_or(0, u32::from);
        Self {
            qp_state: info.state as u32,
            cur_qp_state: info.state as u32,
            sq_draining: info.draining.into(),
            qp_access_flags: now.access.map_or(0, nfsrdma_core::Access::to_verbs),
            port_num: number(now.port),
            qkey: now.qkey.unwrap_or(0),
            route: now.route.map_or(zeroed.route, nfsrdma_route::from_core),
            path_mtu: number(now.path_mtu.map(|mtu| mtu as u8)),
            timeout: number(now.timeout.map(Timeout::code)),
            retry_cnt: number(now.retry_count),
            rnr_retry: number(now.rnr_retry),
            rq_psn: now.receive_psn.map_or(0, Psn::value),
            sq_psn: now.send_psn.map_or(0, Psn::value),
            max_rd_atomic: number(now.max_rd_atomic),
            max_dest_rd_atomic: number(now.max_dest_rd_atomic),
            min_rnr_timer: number(now.min_rnr_timer.map(RnrTimer::code)),
            dest_qp_num: now.peer.map_or(0, Qpn::value),
            ip: now.route.map(nfsrdma_ip_fields::of_route).unwrap_or_default(),
            ..zeroed
        }
    }
}

/// Changes the attributes in `mask`, a set of NFSRDMA_QP_*, by `ibv_modify_qp`'s rules. Path
/// migration and resizing give NFSRDMA_ERR_UNSUPPORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_qp_modify(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    attr: *const nfsrdma_qp_attr,
    mask: u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `attr` is readable for its `size`.
    unsafe {
        with(device, |device| Ok(device.modify_qp(Qp::from_bits(qp), &read(attr)?.to_core(mask)?)?))
    }
}

/// Gives every attribute. The PSNs are the next to send and to receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_qp_query(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    attr: *mut nfsrdma_qp_attr,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `attr` is writable for its `size`.
    unsafe {
        with(device, |device| {
            Out::prefixed(attr)?
                .put(nfsrdma_qp_attr::from_core(&device.qp_info(Qp::from_bits(qp))?))
        })
    }
}
