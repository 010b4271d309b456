//! Driving an RPC engine.

use super::create::{Rpc, nfsrdma_rpc};
use crate::arguments::{Out, Prefixed, end_of, slice};
use crate::block::Sealed;
use crate::constants::NFSRDMA_WC_SUCCESS;
use crate::result::{Outcome, finish, nfsrdma_result, nfsrdma_result::*, valid};
use core::ffi::c_void;
use nfsrdma_core::Error;
use nfsrdma_core::rpc::message::identify;
use nfsrdma_core::rpc::{CallFailure, Event};

/// A call, or on a client a callback. It holds a credit until it is answered or refused.
pub const NFSRDMA_RPC_EVENT_CALL: u32 = 1;
/// The reply to one of our calls.
pub const NFSRDMA_RPC_EVENT_REPLY: u32 = 2;
/// One of our calls has ended without a reply.
pub const NFSRDMA_RPC_EVENT_FAILED: u32 = 3;

/// A message or failure.
#[repr(C)]
pub struct nfsrdma_rpc_event {
    /// Its sizeof.
    pub size: u32,
    /// An NFSRDMA_RPC_EVENT_*. Ignore those that you do not know.
    pub kind: u32,
    /// The XID.
    pub xid: u32,
    /// 0, or for a failure NFSRDMA_ERR_TOO_LARGE (the peer's ERR_CHUNK), NFSRDMA_ERR_UNSUPPORTED
    /// (its ERR_VERS), NFSRDMA_ERR_MALFORMED or NFSRDMA_ERR_LOST.
    pub result: i32,
    /// The whole RPC message, in the arena. It is valid until the engine is next called, but see
    /// `nfsrdma_rpc_keep`.
    pub message: *const u8,
    /// Its length.
    pub length: usize,
    /// For a reply whose bulk data is in `nfsrdma_rpc_direct.result`: where in `message` that belongs.
    /// The message then has the data's length word, and neither its bytes nor its padding.
    pub placed_position: u32,
    /// The length of that data.
    pub placed_length: u32,
}

// SAFETY: the struct starts with its `size`, and its other fields are integers and a raw pointer,
// for which any bytes are valid.
unsafe impl Prefixed for nfsrdma_rpc_event {
    const FIRST: usize = end_of!(length);
}

/// The credits, inline thresholds and features that are in force.
#[repr(C)]
pub struct nfsrdma_rpc_info {
    /// Its sizeof.
    pub size: u32,
    /// The peer's latest grant for our calls.
    pub credits: u32,
    /// The longest message that we send inline.
    pub inline_send: u32,
    /// The longest that the peer sends inline.
    pub inline_receive: u32,
    /// Not 0 if both ends offered remote invalidation.
    pub remote_invalidation: u32,
    /// Not 0 if every message that was accepted has been acknowledged.
    pub flushed: u32,
}

// SAFETY: the struct starts with its `size`, and its other fields are integers, for which any bytes
// are valid.
unsafe impl Prefixed for nfsrdma_rpc_info {
    const FIRST: usize = end_of!(flushed);
}

/// Runs `work` on an engine, and records a failure there and on its device.
///
/// # Safety
///
/// `rpc` is null, or came from `nfsrdma_rpc_create` or `nfsrdma_rpc_create_on` and its block is
/// still allocated. No other thread is using the engine or its device.
pub(super) unsafe fn with_engine(
    rpc: *mut nfsrdma_rpc,
    work: impl FnOnce(&mut Rpc) -> Outcome,
) -> nfsrdma_result {
    let run = |rpc: &mut Rpc| {
        work(rpc).inspect_err(|fault| {
            fault.record(&mut rpc.last_error);
            rpc.channel.on_device(|device| fault.record(&mut device.last_error));
        })
    };
    // SAFETY: by this function's requirement, `rpc` is null or points to an engine's block that no
    // other thread is using.
    finish(unsafe { Sealed::enter(rpc.cast(), run) })
}

impl Rpc {
    /// Borrows a message to send. One in the arena is refused, as the engine could overwrite it.
    ///
    /// # Safety
    ///
    /// `message` is null, or `len` bytes there are readable and unchanged for `'a`.
    pub(super) unsafe fn borrow_message<'a>(
        &self,
        message: *const c_void,
        len: usize,
    ) -> Outcome<&'a [u8]> {
        self.check_outside_arena(message, len)?;
        // SAFETY: by this function's requirement, `len` bytes at `message` are readable. They are
        // outside the arena, so neither the engine nor the device writes to them.
        unsafe { slice(message.cast(), len) }
    }

    pub(super) fn check_outside_arena(&self, start: *const c_void, len: usize) -> Outcome {
        let arena = self.channel.arena.addr().get();
        let disjoint = start.addr().saturating_add(len) <= arena
            || arena.saturating_add(self.channel.arena.len()) <= start.addr();
        let reason = "it lies in the engine's arena";
        Ok(disjoint.then_some(()).ok_or(Error::Invalid { field: "message", reason })?)
    }

    fn check_connected(&self) -> Outcome {
        if self.engine.is_lost() { Err(NFSRDMA_ERR_LOST.into()) } else { Ok(()) }
    }
}

/// Writes the 8 bytes to send as the connection's private data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_private_data(
    rpc: *mut nfsrdma_rpc,
    private_data: *mut u8,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and 8 writable bytes at
    // `private_data`.
    unsafe { with_engine(rpc, |rpc| Out::plain(private_data.cast())?.put(rpc.private_data)) }
}

/// Sets the inline thresholds from the peer's private data. Without this they are 1024.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_negotiate(
    rpc: *mut nfsrdma_rpc,
    private_data: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and `len` readable bytes at
    // `private_data`.
    unsafe {
        with_engine(rpc, |rpc| {
            slice(private_data.cast(), len).map(|data| rpc.engine.negotiate(data))
        })
    }
}

/// Takes a completion's ID, status and length. NFSRDMA_ERR_LOST means that the connection is lost:
/// a request failed, or the completion matches none. Disconnect then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_complete(
    rpc: *mut nfsrdma_rpc,
    wr_id: u64,
    status: u32,
    byte_len: u32,
) -> nfsrdma_result {
    let complete = |rpc: &mut Rpc| {
        let id = valid(u32::try_from(wr_id).ok(), "wr_id")?;
        rpc.engine.on_completion(
            &mut rpc.channel,
            id,
            (status == NFSRDMA_WC_SUCCESS).then_some(byte_len),
        );
        rpc.check_connected()
    };
    // SAFETY: the caller passes an engine from `nfsrdma_rpc_create` that no other thread is using.
    unsafe { with_engine(rpc, complete) }
}

/// Takes the next message or failure, or gives NFSRDMA_AGAIN. Not polling holds the peer back.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_poll(
    rpc: *mut nfsrdma_rpc,
    event: *mut nfsrdma_rpc_event,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine from `nfsrdma_rpc_create` that no other thread is using,
    // and a writable `event` that starts with its size.
    unsafe {
        with_engine(rpc, |rpc| {
            Out::prefixed(event)?
                .put(describe(rpc.engine.poll(&mut rpc.channel).ok_or(NFSRDMA_AGAIN)?)?)
        })
    }
}

fn describe(event: Event<'_>) -> Outcome<nfsrdma_rpc_event> {
    let (kind, message, position, len) = match event {
        Event::Call(message) => (NFSRDMA_RPC_EVENT_CALL, message, 0, 0),
        Event::Reply(message) => (NFSRDMA_RPC_EVENT_REPLY, message, 0, 0),
        Event::DirectReply { reduced, position, len, .. } => {
            (NFSRDMA_RPC_EVENT_REPLY, reduced, position, len)
        }
        Event::Failed(xid, why) => {
            let failure = match why {
                CallFailure::Chunk => NFSRDMA_ERR_TOO_LARGE,
                CallFailure::Version(..) => NFSRDMA_ERR_UNSUPPORTED,
                CallFailure::ConnectionLost => NFSRDMA_ERR_LOST,
                _ => NFSRDMA_ERR_MALFORMED,
            };
            return Ok(nfsrdma_rpc_event {
                kind: NFSRDMA_RPC_EVENT_FAILED,
                xid,
                result: failure as i32,
                ..Prefixed::zeroed()
            });
        }
        _ => return Err(NFSRDMA_ERR_UNSUPPORTED.into()),
    };
    let xid = identify(message).map_or(0, |(xid, _)| xid);
    Ok(nfsrdma_rpc_event {
        kind,
        xid,
        message: message.as_ptr(),
        length: message.len(),
        placed_position: position as u32,
        placed_length: len as u32,
        ..Prefixed::zeroed()
    })
}

/// Sends a whole RPC call, or from a server a callback. It is copied, and must not lie in the
/// arena. Exactly one reply or failure follows.
///
/// Before the connection is established it gives NFSRDMA_ERR_WRONG_STATE. The engine cannot tell that
/// of a queue pair of the caller's own. NFSRDMA_ERR_FULL means that no key can be had for its chunks.
/// Neither harms the connection.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_call(
    rpc: *mut nfsrdma_rpc,
    message: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine from `nfsrdma_rpc_create` that no other thread is using,
    // and `len` readable bytes at `message`.
    unsafe {
        with_engine(rpc, |rpc| {
            rpc.borrow_message(message, len)
                .and_then(|call| Ok(rpc.engine.call(&mut rpc.channel, call)?))
        })
    }
}

/// Sends a whole RPC reply to the call that has its XID. It is copied, and must not lie in the
/// arena. With NFSRDMA_ERR_TOO_LARGE the requester has been sent ERR_CHUNK instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_reply(
    rpc: *mut nfsrdma_rpc,
    message: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine from `nfsrdma_rpc_create` that no other thread is using,
    // and `len` readable bytes at `message`.
    unsafe {
        with_engine(rpc, |rpc| {
            rpc.borrow_message(message, len)
                .and_then(|reply| Ok(rpc.engine.reply(&mut rpc.channel, reply)?))
        })
    }
}

/// Ends a call with ERR_CHUNK in place of a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_refuse(rpc: *mut nfsrdma_rpc, xid: u32) -> nfsrdma_result {
    // SAFETY: the caller passes an engine from `nfsrdma_rpc_create` that no other thread is using.
    unsafe { with_engine(rpc, |rpc| Ok(rpc.engine.refuse(&mut rpc.channel, xid)?)) }
}

/// Checks that the peer's device is still there. If it is not, a completion fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_probe(rpc: *mut nfsrdma_rpc) -> nfsrdma_result {
    let probe = |rpc: &mut Rpc| {
        rpc.engine.probe(&mut rpc.channel);
        rpc.check_connected()
    };
    // SAFETY: the caller passes an engine from `nfsrdma_rpc_create` that no other thread is using.
    unsafe { with_engine(rpc, probe) }
}

/// Gives the credits, inline thresholds and features that are in force.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_query(
    rpc: *mut nfsrdma_rpc,
    info: *mut nfsrdma_rpc_info,
) -> nfsrdma_result {
    let describe = |rpc: &Rpc| {
        let nfsrdma_core::rpc::Terms {
            credits,
            inline_send,
            inline_receive,
            remote_invalidation,
            ..
        } = rpc.engine.terms();
        nfsrdma_rpc_info {
            credits,
            inline_send,
            inline_receive,
            remote_invalidation: remote_invalidation.into(),
            flushed: rpc.engine.is_flushed().into(),
            ..Prefixed::zeroed()
        }
    };
    // SAFETY: the caller passes an engine from `nfsrdma_rpc_create` that no other thread is using,
    // and a writable `info` that starts with its size.
    unsafe { with_engine(rpc, |rpc| Out::prefixed(info)?.put(describe(rpc))) }
}
