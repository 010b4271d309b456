//! Making, ending and asking about connections.

use crate::abi::nfsrdma_host_result::NFSRDMA_HOST_OK;
use crate::abi::*;
use crate::config::resolve;
use crate::failure::guard;
use crate::fork;
use crate::pointers::{Out, check, write_text};
use std::ffi::c_char;

/// Starts a further connection of a client, to any server. It blocks only to look up a name. The event
/// CONNECTED or ENDED follows. An endpoint from `nfsrdma_host_connect` has room for one, so there it
/// serves to connect again after ENDED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_add_connection(
    endpoint: *mut nfsrdma_host_endpoint,
    host: *const c_char,
    port: u16,
    connection: *mut nfsrdma_host_connection,
) -> nfsrdma_host_result {
    guard(|| {
        check(connection, "connection")?;
        // SAFETY: the header requires `host` to be null or a NUL-terminated string.
        let server = unsafe { resolve(host, port)? };
        let number = fork::with(endpoint, |host| host.connect(server))?;
        // SAFETY: `check` found `connection` aligned and not null, so the header has it writable.
        unsafe { connection.write(number) };
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Accepts the client of a REQUEST event. CONNECTED or ENDED follows. An error frees the connection,
/// and if memory or descriptors were short, the client comes again in a new REQUEST.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_accept(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
) -> nfsrdma_host_result {
    guard(|| fork::with(endpoint, |host| host.decide(connection, true)).map(|()| NFSRDMA_HOST_OK))
}

/// Rejects the client of a REQUEST event as not allowed, and frees the connection.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_reject(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
) -> nfsrdma_host_result {
    guard(|| fork::with(endpoint, |host| host.decide(connection, false)).map(|()| NFSRDMA_HOST_OK))
}

/// Ends a connection at once, and drops what it has outstanding. No event for it follows.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_disconnect(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
) -> nfsrdma_host_result {
    guard(|| fork::with(endpoint, |host| host.disconnect(connection)).map(|()| NFSRDMA_HOST_OK))
}

/// Gives what the two ends of a connection have agreed, and its totals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_query(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    info: *mut nfsrdma_host_info,
) -> nfsrdma_host_result {
    guard(|| {
        // SAFETY: the header requires an aligned, non-null `info` to be valid for its `size`.
        let out = unsafe { Out::new(info, "info")? };
        out.put(&fork::with(endpoint, |host| host.query(connection))?);
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Writes what a connection is waiting for, with a NUL, or "" if it is idle. 1024 bytes are enough, and
/// too small a `size` is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_explain(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    text: *mut c_char,
    size: usize,
) -> nfsrdma_host_result {
    guard(|| {
        let explanation = fork::with(endpoint, |host| host.explain(connection))?;
        // SAFETY: the header requires `text` to be null, or writable for `size` bytes.
        unsafe { write_text(text, size, &explanation, "text") }.map(|()| NFSRDMA_HOST_OK)
    })
}
