//! The connection manager's calls that change no queue pair: unmanaged connections, and lookups.

use crate::arguments::{Out, Prefixed, end_of, read, slice};
use crate::connection::*;
use crate::device::{nfsrdma_device, with};
use crate::ranges::{self, qpn};
use crate::result::{Outcome, nfsrdma_result, valid};
use core::ffi::c_void;
use nfsrdma_core::cm::Unmanaged;
use nfsrdma_core::wire::Service;
use nfsrdma_core::{Connection, Psn};

/// A queue pair that the connection manager only names to the peer. You take it to RTS, with the values
/// from `nfsrdma_connection_query`, and to the error state when the connection closes.
#[repr(C)]
pub struct nfsrdma_unmanaged_qp {
    /// Its sizeof.
    pub size: u32,
    /// NFSRDMA_QPT_RC or NFSRDMA_QPT_UC.
    pub qp_type: u32,
    /// Its number.
    pub qp_num: u32,
    /// The first PSN that it expects to receive.
    pub rq_psn: u32,
    /// Not 0 if it uses a shared receive queue.
    pub has_srq: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_unmanaged_qp {
    const FIRST: usize = end_of!(has_srq);
}

impl nfsrdma_unmanaged_qp {
    fn to_core(&self) -> Outcome<Unmanaged> {
        let psn = valid((self.rq_psn >> 24 == 0).then(|| Psn::new(self.rq_psn)), "rq_psn")?;
        let mut qp = Unmanaged::new(qpn(self.qp_num, "qp_num")?, psn);
        let service =
            [Service::Rc, Service::Uc].into_iter().find(|one| *one as u32 == self.qp_type);
        (qp.service, qp.has_srq) = (valid(service, "qp_type")?, self.has_srq != 0);
        Ok(qp)
    }
}

/// As `nfsrdma_connect`, for a queue pair that you manage. NFSRDMA_EVENT_RESPONDED or CLOSED follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_connect_unmanaged(
    device: *mut nfsrdma_device,
    qp: *const nfsrdma_unmanaged_qp,
    target: *const nfsrdma_target,
    offer: *const nfsrdma_offer,
    connection: *mut nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that the structs and the private data are readable, and that the output is writable.
    unsafe {
        with(device, |device| {
            let (qp, target, offer) =
                (read(qp)?.to_core()?, read(target)?.to_core()?, read_offer(offer)?);
            Out::plain(connection)?.put(device.connect_unmanaged(&qp, &target, &offer)?.to_bits())
        })
    }
}

/// As `nfsrdma_accept`, for a queue pair that you manage, and have taken to RTS.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_accept_unmanaged(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
    qp: *const nfsrdma_unmanaged_qp,
    offer: *const nfsrdma_offer,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that the structs and the private data are readable.
    unsafe {
        with(device, |device| {
            let (qp, offer) = (read(qp)?.to_core()?, read_offer(offer)?);
            Ok(device.accept_unmanaged(Connection::from_bits(connection), &qp, &offer)?)
        })
    }
}

/// Sends the RTU, once NFSRDMA_EVENT_RESPONDED has come and the queue pair is in RTS. On the passive side it
/// says that a packet has reached the queue pair, which counts as the RTU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_establish(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.establish(Connection::from_bits(connection))?)) }
}

/// As `nfsrdma_listen`, for lookups, whose ports are those of RDMA_PS_UDP. Answer each request with
/// `nfsrdma_answer_lookup` or `nfsrdma_reject`, and then release it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_listen_for_lookups(
    device: *mut nfsrdma_device,
    port: u32,
    backlog: u32,
    listener: *mut nfsrdma_listener,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `listener` is writable.
    unsafe {
        with(device, |device| {
            Out::plain(listener)?
                .put(device.listen_for_lookups(ranges::port(port, "port")?, backlog)?.to_bits())
        })
    }
}

/// Asks which UD queue pair serves a port (SIDR), with up to 180 bytes of private data. NFSRDMA_EVENT_CLOSED
/// follows. After NFSRDMA_END_ANSWERED, `nfsrdma_connection_query` has the answer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_look_up(
    device: *mut nfsrdma_device,
    target: *const nfsrdma_target,
    offer: *const nfsrdma_offer,
    connection: *mut nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that the structs and the private data are readable, and that the output is writable.
    unsafe {
        with(device, |device| {
            let (target, offer) = (read(target)?.to_core()?, read_offer(offer)?);
            Out::plain(connection)?.put(device.look_up(&target, &offer)?.to_bits())
        })
    }
}

/// Answers a lookup with a UD queue pair's number and Q_Key, and up to 136 bytes of private data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_answer_lookup(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
    qp_num: u32,
    qkey: u32,
    private_data: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `private_data` has `len` readable bytes.
    unsafe {
        with(device, |device| {
            let (qpn, data) = (qpn(qp_num, "qp_num")?, slice(private_data.cast(), len)?);
            Ok(device.answer_lookup(Connection::from_bits(connection), qpn, qkey, data)?)
        })
    }
}
