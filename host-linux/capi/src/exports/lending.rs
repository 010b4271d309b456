//! Messages that are not copied.

use crate::abi::nfsrdma_host_result::*;
use crate::abi::*;
use crate::callbacks::check_not_in_callback;
use crate::failure::{Failure, Result, guard};
use crate::pointers::{bytes, check, read};
use crate::{fork, held};
use nfsrdma_rpc::{Bytes, MessageBuffer, OwnBuffers};
use std::ffi::c_void;

/// An RPC message starts with its XID and direction.
const MIN_MESSAGE: usize = 8;

fn on_heap(len: usize) -> Result<MessageBuffer> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|why| Failure::system("allocate a buffer", why.into()))?;
    bytes.resize(len, 0);
    Ok(MessageBuffer::on_heap(bytes))
}

/// Makes the `message` of the endpoint's latest event stay valid until `nfsrdma_host_release`, on any
/// thread, and also after it has been answered or the endpoint closed. Keeping messages holds no other
/// up: once they fill the chunk memory, further ones are copied to the heap.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_keep(
    endpoint: *mut nfsrdma_host_endpoint,
    message: *const c_void,
) -> nfsrdma_host_result {
    guard(|| {
        check(message, "message")?;
        held::keep(fork::with(endpoint, |host| host.latest_message(message.addr()))?)?;
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Gives back a message from `nfsrdma_host_keep`, or a buffer from `nfsrdma_host_buffer` that is not to
/// be sent.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_release(held: *const c_void) -> nfsrdma_host_result {
    guard(|| {
        check(held, "held")?;
        check_not_in_callback()?;
        held::release(held.addr()).map(|()| NFSRDMA_HOST_OK)
    })
}

/// Lends `length` bytes, from 8 to `max_message`, in which any thread can build a whole call or reply
/// for `nfsrdma_host_send`. They are aligned to 8, and may hold an earlier message of the connection.
/// They are in registered memory if they are more than `inline_size` and the connection has chunk memory
/// to spare. Otherwise they are on the heap and will be copied, so it never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_buffer(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    length: usize,
    buffer: *mut *mut c_void,
) -> nfsrdma_host_result {
    guard(|| {
        check(buffer, "buffer")?;
        if length < MIN_MESSAGE {
            return Err(Failure::invalid("length", "at least 8"));
        }
        let registered = fork::with(endpoint, |host| host.allocate(connection, length))?;
        let start = held::lend(registered.map_or_else(|| on_heap(length), Ok)?);
        // SAFETY: `check` found `buffer` aligned and not null, so the header has it writable.
        unsafe { buffer.write(start.cast()) };
        Ok(NFSRDMA_HOST_OK)
    })
}

/// Sends the call or reply in the first `length` bytes of a buffer from `nfsrdma_host_buffer`, as
/// `nfsrdma_host_call` or `nfsrdma_host_reply` would. It takes the buffer back, even after an error.
/// Only with `NFSRDMA_HOST_AGAIN` are those bytes still yours, to send again or release.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_send(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    buffer: *mut c_void,
    length: usize,
) -> nfsrdma_host_result {
    guard(|| {
        check(buffer, "buffer")?;
        check_not_in_callback()?;
        let mut message = held::take_buffer(buffer.addr())?;
        if length > message.len() {
            return Err(Failure::of(NFSRDMA_HOST_ERR_SIZE, "the buffer is shorter than `length`"));
        }
        message.truncate(length);
        let result = fork::with(endpoint, |host| host.send(connection, &mut message))?;
        if result == NFSRDMA_HOST_AGAIN {
            held::lend(message);
        }
        Ok(result)
    })
}

/// As `nfsrdma_host_call`, with bulk data in memory of your own. With `direct->argument`, `message`
/// lacks that argument's bytes and padding. The reply's `placed_position` says whether data is in
/// `direct->result`. Data is copied only if it is no longer than `inline_size`, if the binding or
/// RPCSEC_GSS keeps it out of chunks, or if it cannot be registered.
///
/// The peer can read the argument, and write as much of the result as the call asks for, and reach no
/// other memory of yours. After `NFSRDMA_HOST_OK`, leave both alone until the call's REPLY or FAILED event,
/// or until `nfsrdma_host_cancel`, `nfsrdma_host_disconnect` or `nfsrdma_host_close` has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_call_direct(
    endpoint: *mut nfsrdma_host_endpoint,
    connection: nfsrdma_host_connection,
    message: *const c_void,
    length: usize,
    direct: *const nfsrdma_host_direct,
) -> nfsrdma_host_result {
    guard(|| {
        check(direct, "direct")?;
        let mut own = OwnBuffers::default();
        // SAFETY: the header requires `message` and `direct` to be readable during this call. It also
        // requires the two buffers to be left to us until the call ends, which drops these references,
        // and `result` to be writable and so to overlap nothing else.
        let message = unsafe {
            let direct = read(direct, "direct")?;
            if !direct.argument.is_null() {
                let data = bytes(direct.argument.cast(), direct.argument_length, "argument")?;
                own = own.argument(direct.argument_position as usize, Bytes::from_static(data));
            }
            if !direct.result.is_null() {
                let len = bytes(direct.result.cast(), direct.result_size, "result")?.len();
                own = own.foreign_result(std::slice::from_raw_parts_mut(
                    direct.result.cast::<u8>(),
                    len,
                ));
            }
            bytes(message.cast(), length, "message")?
        };
        fork::with(endpoint, |host| host.call_direct(connection, message, own))
    })
}
