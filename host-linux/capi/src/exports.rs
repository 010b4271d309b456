//! The functions of the C interface.
//!
//! The header's preface requires of C callers that each pointer is null, misaligned, or valid for
//! what its type and any `size` or `length` say. The first two cases get an error.

use crate::abi::nfsrdma_host_result::{NFSRDMA_HOST_AGAIN, NFSRDMA_HOST_ERR_SIZE, NFSRDMA_HOST_OK};
use crate::abi::*;
use crate::config::{Settings, resolve};
use crate::failure::{self, Failure, guard};
use crate::handle::Handle;
use crate::host::Host;
use crate::pointers::{Out, bytes, check, string};
use std::ffi::{c_char, c_int, c_void};

/// The version of the library, in the form of `NFSRDMA_HOST_VERSION`.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_version() -> u32 {
    NFSRDMA_HOST_VERSION
}

/// A short, static text for any result.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_strerror(result: c_int) -> *const c_char {
    failure::name(result).as_ptr()
}

/// The full text of this thread's latest error, with the cause and any remedy, or "". It is valid
/// until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_last_error() -> *const c_char {
    failure::last()
}

/// Lets the libtirpc transports set the text. The shared library does not export it.
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host__set_error(text: *const c_char) {
    // SAFETY: the only callers are in tirpc/, and pass a literal or an event's NUL-terminated `text`.
    failure::remember(unsafe { string(text) }.unwrap_or_default().into());
}

/// Makes a server, which accepts every allowed client. `host` is a name or a numeric address:
/// "0.0.0.0" takes every IPv4 address, and "::" those of both families. A link-local address needs
/// its zone, as in "fe80::1%eth0", here and in every other `host`. `port` is the RDMA port, such as
/// 20049.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_listen(
    host: *const c_char,
    port: u16,
    config: *const nfsrdma_host_config,
    endpoint: *mut *mut nfsrdma_host_endpoint,
) -> nfsrdma_host_result {
    // SAFETY: the requirements are the same, with room for one pointer in `endpoint`.
    guard(|| unsafe { listen(host, port, config, 1, (endpoint, "endpoint")) })
}

/// Makes a server with an endpoint for each of 1 to `NFSRDMA_HOST_MAX_THREADS` threads, and writes
/// them to the array `endpoints`. Each new client goes to the endpoint that has the fewest, and stays
/// there. The endpoints share no lock but for setting connections up, and `max_connections` limits
/// them together. The first listens for them all, so close it last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_listen_threads(
    host: *const c_char,
    port: u16,
    config: *const nfsrdma_host_config,
    threads: u32,
    endpoints: *mut *mut nfsrdma_host_endpoint,
) -> nfsrdma_host_result {
    // SAFETY: the header requires the same of the arguments, and `endpoints` to have `threads` places.
    guard(|| unsafe { listen(host, port, config, threads as usize, (endpoints, "endpoints")) })
}

/// # Safety
///
/// The pointers are as the header requires, and `out` has room for `threads` pointers.
unsafe fn listen(
    host: *const c_char,
    port: u16,
    config: *const nfsrdma_host_config,
    threads: usize,
    (out, name): (*mut *mut nfsrdma_host_endpoint, &str),
) -> failure::Result<nfsrdma_host_result> {
    check(out, name)?;
    // SAFETY: the header requires `config` to be null or readable for its `size`, with strings that
    // are null or NUL-terminated.
    let settings = unsafe { Settings::read(config)? };
    // SAFETY: the header requires `host` to be null or a NUL-terminated string.
    let address = unsafe { resolve(host, port)? };
    let mut opened = Vec::new();
    for host in Host::listen(address, &settings, threads)? {
        let handle = Handle::open(host, settings.threaded);
        opened
            .push(handle.inspect_err(|_| opened.iter().for_each(|one| drop(Handle::close(*one))))?);
    }
    // SAFETY: `check` found `out` aligned and not null, and it then has room for `threads` pointers,
    // which is how many were opened.
    unsafe { out.copy_from_nonoverlapping(opened.as_ptr(), opened.len()) };
    Ok(NFSRDMA_HOST_OK)
}

/// Makes a client, and starts to connect it. It blocks only to look up a name. The event
/// CONNECTED or ENDED follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_connect(
    host: *const c_char,
    port: u16,
    config: *const nfsrdma_host_config,
    endpoint: *mut *mut nfsrdma_host_endpoint,
    connection: *mut nfsrdma_host_connection,
) -> nfsrdma_host_result {
    guard(|| {
        check(endpoint, "endpoint")?;
        check(connection, "connection")?;
        // SAFETY: the header requires `config` to be null or readable for its `size`, with strings
        // that are null or NUL-terminated.
        let mut settings = unsafe { Settings::read(config)? };
        // SAFETY: the header requires `host` to be null or a NUL-terminated string.
        let address = unsafe { resolve(host, port)? };
        let (client, number) = Host::connect(address, &mut settings)?;
        let opened = Handle::open(client, settings.threaded)?;
        // SAFETY: `check` found `endpoint` and `connection` aligned and not null, and the header
        // then requires each to be writable for one value.
        unsafe {
            endpoint.write(opened);
            connection.write(number);
        }
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Gives the endpoint's one descriptor. When it is readable, call `nfsrdma_host_next_event`. It
/// covers the timers too, so poll it with no timeout. Do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_fd(
    endpoint: *mut nfsrdma_host_endpoint,
    fd: *mut c_int,
) -> nfsrdma_host_result {
    guard(|| {
        check(fd, "fd")?;
        let descriptor = Handle::find(endpoint)?.descriptor();
        // SAFETY: `check` found `fd` aligned and not null, and the header then requires it to be
        // writable for one `int`.
        unsafe { fd.write(descriptor) };
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Writes the name of the device in use, with a NUL: "soft", or a kernel device's. A server on a
/// wildcard address may have several, with commas between. 64 bytes hold any one name, and too
/// small a `size` is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_device(
    endpoint: *mut nfsrdma_host_endpoint,
    name: *mut c_char,
    size: usize,
) -> nfsrdma_host_result {
    guard(|| {
        check(name, "name")?;
        let device = Handle::find(endpoint)?.with(|host| Ok(host.device() + "\0"))?;
        if device.len() > size {
            let text = format!("the name needs at least {} bytes", device.len());
            return Err(Failure::of(NFSRDMA_HOST_ERR_SIZE, text));
        }
        // SAFETY: `name` is not null, so the header requires it to be writable for `size` bytes.
        // `device` is a local string of no more than that, as checked above.
        unsafe { name.copy_from_nonoverlapping(device.as_ptr().cast(), device.len()) };
        Ok(NFSRDMA_HOST_OK)
    })
}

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
        let next = Handle::find(endpoint)?.with(Host::next_event)?;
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
        Handle::find(endpoint)?.with(|host| host.call(connection, message))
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
        Handle::find(endpoint)?.with(|host| host.reply(connection, message))?;
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Ends a connection at once, and drops what it has outstanding. No event for it follows.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_disconnect(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
) -> nfsrdma_host_result {
    guard(|| {
        Handle::find(endpoint)?.with(|host| host.disconnect(connection))?;
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Delivers the replies that it has taken, disconnects every peer, and frees the endpoint and its
/// descriptor. It waits two seconds at most.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_close(endpoint: *mut nfsrdma_host_endpoint) -> nfsrdma_host_result {
    guard(|| Handle::close(endpoint).map(|()| NFSRDMA_HOST_OK))
}
