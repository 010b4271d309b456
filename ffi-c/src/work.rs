//! Posting work, and polling for its completion.

use crate::arguments::{Out, Prefixed, declared_size, end_of, read, slice, span};
use crate::constants::*;
use crate::device::{nfsrdma_device, with};
use crate::qp::nfsrdma_qp;
use crate::queues::{NFSRDMA_MAX_SGE, nfsrdma_cq, nfsrdma_srq};
use crate::ranges::{access, qpn};
use crate::result::{Outcome, nfsrdma_result, nfsrdma_result::*, valid};
use crate::route::{nfsrdma_ip_fields, nfsrdma_route};
use nfsrdma_core::*;

/// The opcode of a FLUSH. It is libibverbs' number, as are the five that follow.
pub const NFSRDMA_WR_FLUSH: u32 = 14;
/// The opcode of a FLUSH's completion.
pub const NFSRDMA_WC_FLUSH: u32 = 8;
/// The access flag that allows a FLUSH to global visibility.
pub const NFSRDMA_ACCESS_FLUSH_GLOBAL: u32 = 256;
/// A FLUSH asks that earlier WRITEs be visible to all.
pub const NFSRDMA_FLUSH_GLOBAL: u32 = 1;
/// A FLUSH asks that earlier WRITEs be persistent.
pub const NFSRDMA_FLUSH_PERSISTENT: u32 = 2;
/// A FLUSH is for the whole region, in place of a range.
pub const NFSRDMA_FLUSH_WHOLE_REGION: u32 = 16;

const _: () = {
    assert!(WorkKind::Flush as u32 == NFSRDMA_WC_FLUSH);
    assert!(Access::FLUSH_GLOBAL.to_verbs() == NFSRDMA_ACCESS_FLUSH_GLOBAL);
    assert!(FlushScope::GLOBAL.bits() as u32 == NFSRDMA_FLUSH_GLOBAL);
    assert!(FlushScope::PERSISTENT.bits() as u32 == NFSRDMA_FLUSH_PERSISTENT);
    assert!(FlushScope::WHOLE_REGION.bits() as u32 == NFSRDMA_FLUSH_WHOLE_REGION);
};

/// The small build leaves out the operations that its device would refuse.
const EXTRAS: bool = !cfg!(feature = "small");

/// A scatter/gather element (SGE), laid out as `struct ibv_sge`. It never grows.
#[repr(C)]
pub struct nfsrdma_sge {
    /// Its address in its region. For inline data it is a pointer.
    pub addr: u64,
    /// Its length in bytes.
    pub length: u32,
    /// Its region's key.
    pub lkey: u32,
}

/// A work request for a send queue. Fields that its opcode does not use are ignored.
#[repr(C)]
pub struct nfsrdma_send_wr {
    /// Its sizeof.
    pub size: u32,
    /// An NFSRDMA_WR_*.
    pub opcode: u32,
    /// Comes back in the completion.
    pub wr_id: u64,
    /// For WRITE, READ, atomics and FLUSH: the peer's memory. For a bind: where the window starts.
    pub remote_addr: u64,
    /// For atomics: the value to compare with, or to add. For FLUSH: a set of NFSRDMA_FLUSH_*.
    pub compare_add: u64,
    /// For compare-swap and ATOMIC WRITE: the value to store.
    pub swap: u64,
    /// For a bind: the window's length. For FLUSH: the range's.
    pub bind_length: u64,
    /// The peer's key, the key to invalidate, or for a bind the window's new key.
    pub rkey: u32,
    /// Immediate data: four bytes that are sent as they lie in memory.
    pub imm_data: u32,
    /// A set of NFSRDMA_SEND_*.
    pub send_flags: u32,
    /// The length of `sg_list`.
    pub num_sge: u32,
    /// For a bind: the region's key.
    pub bind_region: u32,
    /// For a bind: the remote access flags.
    pub bind_access: u32,
    /// For UD: the recipient's queue pair.
    pub remote_qpn: u32,
    /// For UD: the recipient's Q_Key.
    pub remote_qkey: u32,
    /// For UD: the path. It must be null for other types.
    pub route: *const nfsrdma_route,
    /// The data to send, or the buffers for the response to a READ or an atomic.
    pub sg_list: *const nfsrdma_sge,
    /// For UD, with `route`.
    pub ip: nfsrdma_ip_fields,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers and raw pointers, which
// are valid for any bytes.
unsafe impl Prefixed for nfsrdma_send_wr {
    const FIRST: usize = end_of!(sg_list);
}

/// A work completion. `wr_id`, `opcode` and `qp` are valid whatever the status.
#[repr(C)]
pub struct nfsrdma_wc {
    /// Its sizeof.
    pub size: u32,
    /// NFSRDMA_WC_SUCCESS, or an NFSRDMA_WC_*_ERR. `nfsrdma_qp_explain` gives the cause.
    pub status: u32,
    /// The request's ID.
    pub wr_id: u64,
    /// The queue pair.
    pub qp: nfsrdma_qp,
    /// What the request was, such as NFSRDMA_WC_SEND.
    pub opcode: u32,
    /// The bytes moved, or 0 on failure.
    pub byte_len: u32,
    /// NFSRDMA_WC_GRH, NFSRDMA_WC_WITH_IMM and NFSRDMA_WC_WITH_INV.
    pub wc_flags: u32,
    /// With NFSRDMA_WC_WITH_IMM: the immediate data.
    pub imm_data: u32,
    /// With NFSRDMA_WC_WITH_INV: the key that was invalidated.
    pub invalidated_rkey: u32,
    /// With NFSRDMA_WC_GRH: the datagram's sender.
    pub src_qp: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_wc {
    const FIRST: usize = end_of!(src_qp);
}

/// # Safety
///
/// `list` is null, or `count` SGEs there stay readable for `'a`.
unsafe fn sges<'a>(list: *const nfsrdma_sge, count: u32) -> Outcome<&'a [Sge]> {
    const { assert!(size_of::<Sge>() == size_of::<nfsrdma_sge>()) };
    valid((count <= NFSRDMA_MAX_SGE).then_some(()), "num_sge")?;
    // SAFETY: this function requires `count` readable SGEs at `list`. `Sge` and `nfsrdma_sge` are
    // both laid out as `struct ibv_sge`, and hold only integers.
    unsafe { slice(list.cast(), count as usize) }
}

impl nfsrdma_send_wr {
    fn operation(&self, route: Option<&nfsrdma_route>) -> Outcome<Operation> {
        let (key, immediate) = (Key(self.rkey), self.imm_data.to_ne_bytes());
        let target = Remote { address: self.remote_addr, key };
        Ok(match (self.opcode, route) {
            (NFSRDMA_WR_SEND | NFSRDMA_WR_SEND_WITH_IMM, Some(route)) if EXTRAS => {
                Operation::SendTo(
                    Destination {
                        route: route.to_core(self.ip)?,
                        qpn: qpn(self.remote_qpn, "remote_qpn")?,
                        qkey: self.remote_qkey,
                    },
                    (self.opcode == NFSRDMA_WR_SEND_WITH_IMM).then_some(immediate),
                )
            }
            (NFSRDMA_WR_RDMA_WRITE, _) => Operation::Write(target),
            (NFSRDMA_WR_RDMA_WRITE_WITH_IMM, _) => Operation::WriteWithImmediate(target, immediate),
            (NFSRDMA_WR_SEND, _) => Operation::Send,
            (NFSRDMA_WR_SEND_WITH_IMM, _) => Operation::SendWithImmediate(immediate),
            (NFSRDMA_WR_SEND_WITH_INV, _) => Operation::SendWithInvalidate(key),
            (NFSRDMA_WR_RDMA_READ, _) => Operation::Read(target),
            (NFSRDMA_WR_ATOMIC_CMP_AND_SWP, _) => {
                Operation::CompareSwap { target, compare: self.compare_add, swap: self.swap }
            }
            (NFSRDMA_WR_ATOMIC_FETCH_AND_ADD, _) => {
                Operation::FetchAdd { target, add: self.compare_add }
            }
            (NFSRDMA_WR_ATOMIC_WRITE, _) if EXTRAS => {
                Operation::AtomicWrite { target, value: self.swap.to_ne_bytes() }
            }
            (NFSRDMA_WR_FLUSH, _) if EXTRAS => Operation::Flush {
                target,
                length: valid(self.bind_length.try_into().ok(), "bind_length")?,
                scope: valid(
                    self.compare_add.try_into().ok().and_then(FlushScope::from_bits),
                    "compare_add",
                )?,
            },
            (NFSRDMA_WR_LOCAL_INV, _) => Operation::LocalInvalidate(key),
            (NFSRDMA_WR_BIND_MW, _) if EXTRAS => Operation::Bind(WindowBinding {
                window: key,
                region: Key(self.bind_region),
                address: self.remote_addr,
                length: self.bind_length,
                access: access(self.bind_access)?,
            }),
            _ => valid(None, "opcode")?,
        })
    }
}

/// Room for the inline SGEs of the requests of one call.
type InlineTable<'a> = [&'a [u8]; NFSRDMA_MAX_SGE as usize];

fn no_inline<'a>() -> InlineTable<'a> {
    [&[]; _]
}

/// Reads a request. Its inline SGEs take the front of `table`.
///
/// # Safety
///
/// `wr` is as [`read`] requires. Its `sg_list`, `route` and inline data stay readable for `'a`.
unsafe fn request<'a>(
    wr: *const nfsrdma_send_wr,
    table: &mut &'a mut [&'a [u8]],
) -> Outcome<SendRequest<'a>> {
    // SAFETY: this function requires `wr` to be readable for its `size`, and its `sg_list`, its
    // `route` and, for an inline request, the bytes that each SGE points to, to be readable for
    // `'a`.
    unsafe {
        let wr = read(wr)?;
        let (sges, route) =
            (sges(wr.sg_list, wr.num_sge)?, slice(wr.route, (!wr.route.is_null()).into())?);
        let flags =
            u8::try_from(wr.send_flags & !NFSRDMA_SEND_INLINE).ok().and_then(SendFlags::from_bits);
        let mut request = SendRequest::new(wr.wr_id, wr.operation(route.first())?, sges)
            .with_flags(valid(flags, "send_flags")?);
        if wr.send_flags & NFSRDMA_SEND_INLINE != 0 {
            let inline = valid(table.split_off_mut(..sges.len()), "number of inline SGEs")?;
            for (bytes, sge) in inline.iter_mut().zip(sges) {
                let start = valid(sge.address.try_into().ok(), "addr")?;
                *bytes = slice(core::ptr::with_exposed_provenance(start), sge.length as usize)?;
            }
            request.payload = Payload::Inline(inline);
        }
        Ok(request)
    }
}

/// Posts a send request. On a failed queue pair it is accepted, and flushed at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_post_send(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    wr: *const nfsrdma_send_wr,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `wr` and what it points to are readable during the call. The core
    // copies the SGEs and the inline data before it returns.
    unsafe {
        with(device, |device| {
            let mut table = no_inline();
            Ok(device.post_send(Qp::from_bits(qp), &request(wr, &mut &mut table[..])?)?)
        })
    }
}

/// Posts an array of send requests, or none of them if one is refused. All have the same `size`,
/// and together at most NFSRDMA_MAX_SGE inline SGEs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_post_sends(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    wrs: *const nfsrdma_send_wr,
    count: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `wrs` is an array of `count` requests which, with what they point to,
    // are readable during the call. Each `wr` is at a multiple of the first `size` within that
    // array, and is read whole only once its own `size` is known to be the same.
    unsafe {
        with(device, |device| {
            let stride = if count == 0 { 0 } else { declared_size(wrs)? };
            span(wrs.cast::<u8>(), valid(stride.checked_mul(count), "count")?)?;
            let all = (0..count).map(|nth| wrs.wrapping_byte_add(stride.wrapping_mul(nth)));
            // The iterator that the core takes cannot report an invalid request, so every request
            // is validated in a first pass.
            let mut tables = [no_inline(); 2];
            let [mut trial, mut table] = tables.each_mut().map(|table| &mut table[..]);
            for wr in all.clone() {
                if declared_size(wr)? != stride {
                    return Err(NFSRDMA_ERR_SIZE.into());
                }
                request(wr, &mut trial)?;
            }
            let requests = all.filter_map(|wr| request(wr, &mut table).ok());
            Ok(device.post_sends(Qp::from_bits(qp), requests)?)
        })
    }
}

/// Posts a receive. On a failed queue pair it is accepted, and flushed at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_post_recv(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    wr_id: u64,
    sg_list: *const nfsrdma_sge,
    num_sge: u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `sg_list` has `num_sge` readable SGEs.
    unsafe {
        with(device, |device| {
            Ok(device.post_receive(Qp::from_bits(qp), wr_id, sges(sg_list, num_sge)?)?)
        })
    }
}

/// Posts a receive to a shared queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_post_srq_recv(
    device: *mut nfsrdma_device,
    srq: nfsrdma_srq,
    wr_id: u64,
    sg_list: *const nfsrdma_sge,
    num_sge: u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `sg_list` has `num_sge` readable SGEs.
    unsafe {
        with(device, |device| {
            Ok(device.post_srq(Srq::from_bits(srq), wr_id, sges(sg_list, num_sge)?)?)
        })
    }
}

/// Takes the oldest completion, or gives NFSRDMA_AGAIN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_poll_cq(
    device: *mut nfsrdma_device,
    cq: nfsrdma_cq,
    wc: *mut nfsrdma_wc,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `wc` is writable for its `size`.
    unsafe {
        with(device, |device| {
            Out::prefixed(wc)?
                .put(describe(&device.poll_cq(Cq::from_bits(cq))?.ok_or(NFSRDMA_AGAIN)?))
        })
    }
}

/// Removes a queue pair's completions that are yet to be polled. A card does that by itself when
/// the queue pair is reset or destroyed. This device does it only in this call, which may come
/// before or after the reset or destruction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_cq_discard(
    device: *mut nfsrdma_device,
    cq: nfsrdma_cq,
    qp: nfsrdma_qp,
) -> nfsrdma_result {
    let (cq, qp) = (Cq::from_bits(cq), Qp::from_bits(qp));
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.discard_completions(cq, qp)?)) }
}

fn describe(done: &Completion) -> nfsrdma_wc {
    nfsrdma_wc {
        status: done.status as u32,
        wr_id: done.id,
        qp: done.qp.to_bits(),
        opcode: done.kind as u32,
        byte_len: done.length,
        wc_flags: done.source.map_or(0, |_| NFSRDMA_WC_GRH)
            | done.immediate.map_or(0, |_| NFSRDMA_WC_WITH_IMM)
            | done.invalidated.map_or(0, |_| NFSRDMA_WC_WITH_INV),
        imm_data: done.immediate.map_or(0, u32::from_ne_bytes),
        invalidated_rkey: done.invalidated.map_or(0, |key| key.0),
        src_qp: done.source.map_or(0, Qpn::value),
        ..nfsrdma_wc::zeroed()
    }
}
