//! An engine's errors, waits and totals.

use super::create::nfsrdma_rpc;
use super::messages::with_engine;
use crate::arguments::{Out, Prefixed, end_of, write_text};
use crate::result::{nfsrdma_result, nfsrdma_result::*};
use core::ffi::c_char;
use nfsrdma_core::rpc::SendError;

/// An engine's totals. Chunks count in either role.
#[repr(C)]
pub struct nfsrdma_rpc_counters {
    /// Its sizeof.
    pub size: u32,
    /// Always 0.
    pub reserved: u32,
    /// Calls sent. On a server these are callbacks.
    pub calls_sent: u64,
    /// Calls delivered. On a client these are callbacks.
    pub calls_received: u64,
    /// Calls that had an argument in a Read chunk.
    pub read_chunks: u64,
    /// Calls that travelled whole in a Read chunk.
    pub long_calls: u64,
    /// Replies that had a result in a Write chunk.
    pub write_chunks: u64,
    /// Replies that travelled in a Reply chunk.
    pub long_replies: u64,
    /// Replies sent by SEND with invalidate.
    pub invalidations: u64,
    /// RDMA_ERROR messages sent.
    pub errors_sent: u64,
    /// Messages dropped: too short, obsolete, or a reply to no call.
    pub discarded: u64,
    /// Bytes of messages that the engine has copied, inline ones too.
    pub bytes_copied: u64,
}

// SAFETY: the struct starts with its `size`, and its other fields are integers, for which any bytes
// are valid.
unsafe impl Prefixed for nfsrdma_rpc_counters {
    const FIRST: usize = end_of!(bytes_copied);
}

/// Gives an engine's totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_count(
    rpc: *mut nfsrdma_rpc,
    counters: *mut nfsrdma_rpc_counters,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and a writable `counters`
    // that starts with its size.
    unsafe {
        with_engine(rpc, |rpc| {
            let all = rpc.engine.counters();
            Out::prefixed(counters)?.put(nfsrdma_rpc_counters {
                calls_sent: all.calls_sent,
                calls_received: all.calls_received,
                read_chunks: all.read_chunks,
                long_calls: all.long_calls,
                write_chunks: all.write_chunks,
                long_replies: all.long_replies,
                invalidations: all.invalidations,
                errors_sent: all.errors_sent,
                discarded: all.discarded,
                bytes_copied: all.bytes_copied,
                ..Prefixed::zeroed()
            })
        })
    }
}

/// Writes why the latest failed call on an engine failed, as `nfsrdma_last_error` does for a device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_last_error(
    rpc: *mut nfsrdma_rpc,
    text: *mut c_char,
    size: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and `size` writable bytes
    // at `text`.
    unsafe { with_engine(rpc, |rpc| write_text(text, size, &rpc.last_error)) }
}

/// Writes what an engine is waiting for, such as "waiting for a credit (calls without a reply: 32)",
/// or that its connection was lost. Gives NFSRDMA_EMPTY if it is idle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_explain(
    rpc: *mut nfsrdma_rpc,
    text: *mut c_char,
    size: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and `size` writable bytes
    // at `text`.
    unsafe {
        with_engine(rpc, |rpc| {
            if rpc.engine.is_lost() {
                return write_text(text, size, &SendError::ConnectionLost);
            }
            let wait = rpc.engine.waiting_for().ok_or(NFSRDMA_EMPTY)?;
            write_text(text, size, &format_args!("waiting for {wait}"))
        })
    }
}
