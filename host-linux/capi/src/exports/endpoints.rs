//! Making and closing endpoints.

use crate::abi::nfsrdma_host_result::NFSRDMA_HOST_OK;
use crate::abi::*;
use crate::config::{Settings, resolve};
use crate::failure::{self, guard};
use crate::fork;
use crate::host::Recipe;
use crate::pointers::{check, write_text};
use nfsrdma_rpc::NFS_PORT;
use std::ffi::{c_char, c_int};

/// # Safety
///
/// The pointers are as the header requires. The hosts that are made from the result keep a clone of it.
unsafe fn recipe(
    host: *const c_char,
    port: u16,
    config: *const nfsrdma_host_config,
    threads: Option<usize>,
) -> failure::Result<Recipe> {
    // SAFETY: the header requires `config` to be null or readable for its `size`, and each string to be
    // null or NUL-terminated.
    unsafe {
        Ok(Recipe { settings: Settings::read(config)?, address: resolve(host, port)?, threads })
    }
}

/// Makes a server, which accepts every allowed client unless it has `NFSRDMA_HOST_ASK`.
/// `host` is a name or a numeric address:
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
    // SAFETY: this function requires the same of the pointers.
    let opened = fork::open(&unsafe { recipe(host, port, config, Some(threads))? }, |_| Ok(()))?;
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
        // SAFETY: the header requires the same of the pointers.
        let mut recipe = unsafe { recipe(host, port, config, None)? };
        recipe.settings.options.max_connections = 1;
        let mut number = 0;
        let opened =
            fork::open(&recipe, |host| host.connect(recipe.address).map(|new| number = new))?[0];
        // SAFETY: `check` found `endpoint` and `connection` aligned and not null, and the header
        // then requires each to be writable for one value.
        unsafe {
            endpoint.write(opened);
            connection.write(number);
        }
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Makes a client with no connection yet, and room for `max_connections`: see
/// `nfsrdma_host_add_connection`. It takes the local address from which `host` is reached, so its other
/// servers must be reachable from there. It blocks only to look up a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_client(
    host: *const c_char,
    config: *const nfsrdma_host_config,
    endpoint: *mut *mut nfsrdma_host_endpoint,
) -> nfsrdma_host_result {
    guard(|| {
        check(endpoint, "endpoint")?;
        // SAFETY: the header requires the same of the pointers, and `check` found `endpoint` aligned
        // and not null, so it is writable.
        unsafe {
            endpoint.write(fork::open(&recipe(host, NFS_PORT, config, None)?, |_| Ok(()))?[0])
        };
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
        let descriptor = fork::look_up(endpoint)?.descriptor;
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
        let device = fork::with(endpoint, |host| Ok(host.endpoint.device()))?;
        // SAFETY: the header requires `name` to be writable for `size` bytes.
        unsafe { write_text(name, size, &device, "name") }.map(|()| NFSRDMA_HOST_OK)
    })
}

/// Delivers the replies that it has taken, disconnects every peer, and frees the endpoint and its
/// descriptor. It waits two seconds at most. In a forked child that has not used the endpoint, and
/// after `closefrom`, it sends nothing, and closes only the descriptors that are still its own.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_close(endpoint: *mut nfsrdma_host_endpoint) -> nfsrdma_host_result {
    guard(|| fork::close(endpoint).map(|()| NFSRDMA_HOST_OK))
}
