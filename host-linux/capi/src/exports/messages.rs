//! Events, and messages that are copied.

use crate::abi::nfsrdma_host_result::{NFSRDMA_HOST_AGAIN, NFSRDMA_HOST_OK};
use crate::abi::*;
use crate::failure::guard;
use crate::fork;
use crate::host::Host;
use crate::pointers::{Out, bytes, gather};
use libc::iovec;
use std::ffi::c_void;

/// Takes the next event, or returns `NFSRDMA_HOST_AGAIN`. It never blocks. The descriptor stays
/// readable while events are left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_next_event(
    endpoint: *mut nfsrdma_host_endpoint,
    event: *mut nfsrdma_host_event,
) -> nfsrdma_host_result {
    guard(|| {
        // SAFETY: the header requires an aligned, non-null `event` to be valid for its `size` during
        // this call, and `out` does not outlive the call.
        let out = unsafe { Out::new(event, "event")? };
        let next = fork::unless_parents(endpoint, Host::next_event)?;
        let Some(next) = next else { return Ok(NFSRDMA_HOST_AGAIN) };
        out.put(&next);
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Sends a whole RPC call, which is copied. One REPLY or FAILED event with its XID follows. If it
/// returns `NFSRDMA_HOST_AGAIN`, nothing was sent: try again after the event WRITABLE. From a
/// server it is a callback, which needs `back_credits` at both ends and must fit in `inline_size`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_call(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    message: *const c_void,
    length: usize,
) -> nfsrdma_host_result {
    guard(|| {
        // SAFETY: the header requires a non-null `message` to be readable for `length` bytes during
        // this call. The slice is copied, and not kept.
        let message = unsafe { bytes(message.cast(), length, "message")? };
        fork::with(endpoint, |host| host.call(connection, &[message]))
    })
}

/// Sends a whole RPC reply, which is copied, to the call that has its XID. Calls can be answered
/// in any order. It never blocks: a reply that finds no room is sent later. One that is too large
/// fails the peer's call. If the peer has gone, the error is LOST or STALE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_reply(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    message: *const c_void,
    length: usize,
) -> nfsrdma_host_result {
    guard(|| {
        // SAFETY: the header requires a non-null `message` to be readable for `length` bytes during
        // this call. The slice is copied, and not kept.
        let message = unsafe { bytes(message.cast(), length, "message")? };
        fork::with(endpoint, |host| host.reply(connection, &[message]))
    })
}

/// As `nfsrdma_host_call`, for a message in up to 1024 parts, which are copied once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_callv(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    parts: *const iovec,
    count: usize,
) -> nfsrdma_host_result {
    guard(|| {
        // SAFETY: the header requires the array and its buffers to be readable during this call.
        let parts = unsafe { gather(parts, count)? };
        fork::with(endpoint, |host| host.call(connection, &parts))
    })
}

/// As `nfsrdma_host_reply`, for a message in up to 1024 parts, which are copied once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_replyv(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    parts: *const iovec,
    count: usize,
) -> nfsrdma_host_result {
    guard(|| {
        // SAFETY: the header requires the array and its buffers to be readable during this call.
        let parts = unsafe { gather(parts, count)? };
        fork::with(endpoint, |host| host.reply(connection, &parts))
    })
}

/// Answers the call that has this XID with ERR_CHUNK, in place of a reply. It never blocks.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_refuse(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    xid: u32,
) -> nfsrdma_host_result {
    guard(|| fork::with(endpoint, |host| host.refuse(connection, xid)))
}

/// Gives up a call of yours. No event for it follows, and its `nfsrdma_host_direct` memory is yours
/// again at once. ONC RPC cannot stop a call, so it keeps its credit and its XID until the peer answers.
/// If the peer then uses that memory, the connection ends.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_cancel(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    xid: u32,
) -> nfsrdma_host_result {
    guard(|| fork::with(endpoint, |host| host.cancel(connection, xid)).map(|()| NFSRDMA_HOST_OK))
}
