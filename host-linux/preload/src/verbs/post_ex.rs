//! Extended posting: the `ibv_wr_*` calls build a batch, which is posted whole or not at all.

use super::post::{flags, operation, post_all, sges};
use crate::entry::{array, errno};
use crate::newer::{IBV_WR_FLUSH, QpCalls};
use crate::process::device;
use crate::queues::{Batch, Qp, Request};
use crate::refusal::{Refusal, Result, at_most, invalid, require, unsupported};
use nfsrdma_abi::*;
use nfsrdma_core::{
    Error, FlushScope, Key, Operation, Payload, Remote, Resource, SendRequest, Sge,
};
use std::ffi::{c_int, c_void};

/// Changes the batch, unless it is already refused.
///
/// # Safety
///
/// `raw` is an extended queue pair of ours, on which this thread has called `ibv_wr_start`.
unsafe fn change(raw: *mut ibv_qp_ex, change: impl FnOnce(&mut Batch, &Qp) -> Result<()>) {
    // SAFETY: this function's caller promises a live queue pair, and that `ibv_wr_start` has locked
    // the mutex that guards its batch.
    let (qp, batch) = unsafe {
        let qp = &*raw.cast::<Qp>();
        (qp, qp.own.batch.as_ref().map(|batch| &mut *batch.get()))
    };
    if let Some(batch) = batch.filter(|batch| batch.refusal.is_none()) {
        batch.refusal = change(batch, qp).err();
    }
}

/// As [`operation`], with the two that only these calls can post. Their arguments are kept in the place of
/// an atomic's.
///
/// # Safety
///
/// As for [`operation`].
unsafe fn extended_operation(qp: &Qp, wr: &ibv_send_wr) -> Result<Operation> {
    // SAFETY: every bit pattern is valid for the union's members.
    let ibv_wr_atomic { remote_addr: address, compare_add, swap, rkey } = unsafe { wr.wr.atomic };
    let target = Remote { address, key: Key(rkey) };
    match wr.opcode {
        IBV_WR_ATOMIC_WRITE => Ok(Operation::AtomicWrite { target, value: swap.to_ne_bytes() }),
        IBV_WR_FLUSH => Ok(Operation::Flush {
            target,
            length: swap as u32,
            scope: FlushScope::from_bits_truncate(compare_add as u8),
        }),
        // SAFETY: this function's caller promises what `operation` requires.
        _ => unsafe { operation(qp.own.service, wr) },
    }
}

impl Batch {
    fn last(&mut self) -> Result<&mut Request> {
        self.requests.last_mut().ok_or(invalid("an ibv_wr_set_* call came before any operation"))
    }

    fn begin(&mut self, qp: &Qp, mut wr: ibv_send_wr) -> Result<()> {
        if self.requests.len() >= qp.own.init.cap.max_send_wr as usize {
            return Err(Error::Full(Resource::Send).into());
        }
        // SAFETY: the pointer is into `qp`'s cell. The program sets these two fields between
        // builder calls, on this thread, which holds the queue pair's mutex.
        (wr.wr_id, wr.send_flags) =
            unsafe { ((*qp.fields()).base.wr_id, (*qp.fields()).base.wr_flags) };
        wr.send_flags &= !IBV_SEND_INLINE;
        self.requests.push(Request { wr, operation: Operation::Send, part: 0..0 });
        Ok(())
    }

    fn gather(&mut self, qp: &Qp, list: &[Sge]) -> Result<()> {
        at_most(list.len(), qp.own.init.cap.max_send_sge, "num_sge")?;
        let start = self.sges.len();
        let request = self.last()?;
        request.wr.send_flags &= !IBV_SEND_INLINE;
        request.part = start..start + list.len();
        self.sges.extend_from_slice(list);
        Ok(())
    }

    /// # Safety
    ///
    /// Each buffer in `list` has `length` readable bytes at `addr`.
    unsafe fn copy(&mut self, qp: &Qp, list: &[ibv_data_buf]) -> Result<()> {
        let length = list.iter().fold(0usize, |sum, buffer| sum.saturating_add(buffer.length));
        at_most(length, qp.own.init.cap.max_inline_data, "the length of inline data")?;
        let start = self.bytes.len();
        let request = self.last()?;
        request.wr.send_flags |= IBV_SEND_INLINE;
        request.part = start..start + length;
        for buffer in list {
            // SAFETY: this function's caller promises `length` readable bytes at `addr`.
            self.bytes.extend(unsafe { array(buffer.addr.cast::<u8>(), buffer.length, "addr")? });
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The address handles, windows and regions that the requests name are live objects of this
    /// library.
    unsafe fn post(&mut self, qp: &Qp) -> Result<()> {
        for request in &mut self.requests {
            // SAFETY: this function's caller promises that the objects that the request names are
            // live.
            request.operation = unsafe { extended_operation(qp, &request.wr)? };
        }
        let inline = |request: &Request| request.wr.send_flags & IBV_SEND_INLINE != 0;
        let mut lists: Vec<[&[u8]; 1]> = std::mem::take(&mut self.lists);
        lists.extend(self.requests.iter().map(|request| {
            [if inline(request) { &self.bytes[request.part.clone()] } else { &[] }]
        }));
        let requests = self.requests.iter().zip(&lists).map(|(request, list)| {
            let mut send = SendRequest::inline(request.wr.wr_id, request.operation, list);
            if !inline(request) {
                send.payload = Payload::Registered(&self.sges[request.part.clone()]);
            }
            send.with_flags(flags(request.wr.send_flags))
        });
        let posted = device()?.post(|host| post_all(host, qp, requests))?;
        // Collecting in place keeps the allocation, and ends the borrow.
        lists.clear();
        self.lists = lists.into_iter().map(|_| Default::default()).collect();
        posted
    }
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    // SAFETY: `verbs.h` found this function in `qp`, so that is a live queue pair of ours, whose
    // mutex was zeroed and so initialised.
    unsafe { libc::pthread_mutex_lock(&raw mut (*qp).qp_base.mutex) };
}

/// Empties the batch, unlocks the queue pair, and returns the first error.
///
/// # Safety
///
/// `raw` is an extended queue pair of ours, on which this thread has called `ibv_wr_start`.
unsafe fn finish(raw: *mut ibv_qp_ex) -> Result<()> {
    // SAFETY: this function's caller promises a live queue pair, and that `ibv_wr_start` has locked
    // the mutex that guards its batch.
    unsafe {
        let batch = (*raw.cast::<Qp>()).own.batch.as_ref().map(|batch| &mut *batch.get());
        let refusal =
            batch.map_or(Some(unsupported("it was made without send_ops_flags")), |batch| {
                batch.requests.clear();
                batch.sges.clear();
                batch.bytes.clear();
                batch.refusal.take()
            });
        libc::pthread_mutex_unlock(&raw mut (*raw).qp_base.mutex);
        refusal.map_or(Ok(()), Err)
    }
}

unsafe extern "C" fn complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: `verbs.h` found this function in the queue pair, so that is a live one of ours. The
    // man page allows the call only after `ibv_wr_start`, and requires the objects in the batch to
    // live until it returns.
    errno("ibv_wr_complete", || unsafe {
        change(qp, |batch, qp| batch.post(qp));
        finish(qp)
    })
}

unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: `verbs.h` found this function in the queue pair, so that is a live one of ours. The
    // man page allows the call only after `ibv_wr_start`.
    _ = unsafe { finish(qp) };
}

macro_rules! builders {
    ($($name:ident($($argument:ident: $type:ty),*) |$batch:pat_param, $qp:pat_param| $body:expr;)*) => {
        /// An extended queue pair's table of calls.
        pub fn builders(qp_base: ibv_qp) -> QpCalls {
            $(unsafe extern "C" fn $name(raw: *mut ibv_qp_ex, $($argument: $type),*) {
                // SAFETY: `verbs.h` found this function in the queue pair, so that is a live one of
                // ours. The man page allows the call only after `ibv_wr_start`, and requires each
                // list or buffer argument to have the length given with it.
                unsafe { change(raw, |$batch, $qp| $body) }
            })*
            let base = ibv_qp_ex {
                qp_base,
                wr_start: Some(start),
                wr_complete: Some(complete),
                wr_abort: Some(abort),
                $($name: Some($name),)*
                ..Default::default()
            };
            QpCalls { base, wr_flush }
        }
    };
}

fn plain(opcode: u32, imm_data: u32) -> ibv_send_wr {
    ibv_send_wr { opcode, imm_data, ..Default::default() }
}

fn rdma(opcode: u32, rkey: u32, remote_addr: u64, imm_data: u32) -> ibv_send_wr {
    let mut wr = plain(opcode, imm_data);
    wr.wr.rdma = ibv_wr_rdma { remote_addr, rkey };
    wr
}

fn atomic(opcode: u32, rkey: u32, remote_addr: u64, compare_add: u64, swap: u64) -> ibv_send_wr {
    let mut wr = plain(opcode, 0);
    wr.wr.atomic = ibv_wr_atomic { remote_addr, compare_add, swap, rkey };
    wr
}

unsafe extern "C" fn wr_flush(
    raw: *mut ibv_qp_ex,
    key: u32,
    at: u64,
    len: usize,
    placement: u8,
    level: u8,
) {
    let begin = |batch: &mut Batch, qp: &Qp| {
        require((1..=3).contains(&placement) && level <= 1, "type or level is not valid")?;
        let length = at_most(len, nfsrdma_core::MAX_MESSAGE, "len")?;
        batch.begin(
            qp,
            atomic(IBV_WR_FLUSH, key, at, (level << 4 | placement).into(), length.into()),
        )
    };
    // SAFETY: `verbs.h` found this function in the queue pair, so that is a live one of ours. The man
    // page allows the call only after `ibv_wr_start`.
    unsafe { change(raw, begin) }
}

builders! {
    wr_send() |batch, qp| batch.begin(qp, plain(IBV_WR_SEND, 0));
    wr_send_imm(data: u32) |batch, qp| batch.begin(qp, plain(IBV_WR_SEND_WITH_IMM, data));
    wr_send_inv(key: u32) |batch, qp| batch.begin(qp, plain(IBV_WR_SEND_WITH_INV, key));
    wr_local_inv(key: u32) |batch, qp| batch.begin(qp, plain(IBV_WR_LOCAL_INV, key));
    wr_rdma_read(key: u32, at: u64) |batch, qp| batch.begin(qp, rdma(IBV_WR_RDMA_READ, key, at, 0));
    wr_rdma_write(key: u32, at: u64) |batch, qp| {
        batch.begin(qp, rdma(IBV_WR_RDMA_WRITE, key, at, 0))
    };
    wr_rdma_write_imm(key: u32, at: u64, data: u32) |batch, qp| {
        batch.begin(qp, rdma(IBV_WR_RDMA_WRITE_WITH_IMM, key, at, data))
    };
    wr_atomic_cmp_swp(key: u32, at: u64, compare: u64, swap: u64) |batch, qp| {
        batch.begin(qp, atomic(IBV_WR_ATOMIC_CMP_AND_SWP, key, at, compare, swap))
    };
    wr_atomic_fetch_add(key: u32, at: u64, add: u64) |batch, qp| {
        batch.begin(qp, atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, key, at, add, 0))
    };
    wr_bind_mw(mw: *mut ibv_mw, rkey: u32, info: *const ibv_mw_bind_info) |batch, qp| {
        let bind_info = *info.as_ref().ok_or(Refusal::Null("bind_info"))?;
        let bind_mw = ibv_wr_bind { mw, rkey, bind_info };
        batch.begin(qp, ibv_send_wr { bind_mw, ..plain(IBV_WR_BIND_MW, 0) })
    };
    wr_set_ud_addr(ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32) |batch, _| {
        batch.last().map(|request| request.wr.wr.ud = ibv_wr_ud { ah, remote_qpn, remote_qkey })
    };
    wr_set_sge(lkey: u32, addr: u64, length: u32) |batch, qp| {
        batch.gather(qp, sges(&ibv_sge { addr, length, lkey }, 1)?)
    };
    wr_set_sge_list(len: usize, list: *const ibv_sge) |batch, qp| {
        batch.gather(qp, sges(list, len)?)
    };
    wr_set_inline_data(addr: *mut c_void, length: usize) |batch, qp| {
        batch.copy(qp, &[ibv_data_buf { addr, length }])
    };
    wr_set_inline_data_list(len: usize, list: *const ibv_data_buf) |batch, qp| {
        batch.copy(qp, array(list, len, "buf_list")?)
    };
    wr_send_tso(_header: *mut c_void, _len: u16, _mss: u16) |_, _| Err(unsupported("no TSO"));
    wr_set_xrc_srqn(_number: u32) |_, _| Err(unsupported("no XRC"));
    wr_atomic_write(key: u32, at: u64, data: *const c_void) |batch, qp| {
        let bytes = array(data.cast::<[u8; 8]>(), 1, "atomic_wr")?[0];
        batch.begin(qp, atomic(IBV_WR_ATOMIC_WRITE, key, at, 0, u64::from_ne_bytes(bytes)))
    };
}
