//! Messages that are not copied, and messages in several parts.

use super::create::{Rpc, nfsrdma_rpc};
use super::messages::with_engine;
use crate::arguments::{Out, Prefixed, end_of, read, slice, span};
use crate::result::{Outcome, nfsrdma_result, nfsrdma_result::*, valid};
use core::ffi::c_void;
use nfsrdma_core::rpc::{Direct, External, Span};

/// A part of a message. It is laid out as `struct iovec`, and no field will be added to it.
#[repr(C)]
pub struct nfsrdma_part {
    /// Its bytes, which may be null if there are none.
    pub bytes: *const c_void,
    /// Their number.
    pub len: usize,
}

/// A part that [`Rpc::borrow_parts`] has checked.
#[repr(transparent)]
struct Checked(nfsrdma_part);

impl AsRef<[u8]> for Checked {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `borrow_parts` requires the bytes to be readable for as long as this exists.
        unsafe { slice(self.0.bytes.cast(), self.0.len) }.unwrap_or_default()
    }
}

/// Memory of the caller's own, outside the arena, for the bulk data of one call. Either part may be
/// null.
#[repr(C)]
pub struct nfsrdma_rpc_direct {
    /// Its sizeof.
    pub size: u32,
    /// Where in the message `argument` belongs, which is just after its length word.
    pub argument_position: u32,
    /// The bytes of the DDP-eligible argument, such as a WRITE's data, without padding.
    pub argument: *const c_void,
    /// The length of `argument`.
    pub argument_length: usize,
    /// Room for the DDP-eligible result, such as a READ's data.
    pub result: *mut c_void,
    /// The size of `result`.
    pub result_size: usize,
}

// SAFETY: the struct starts with its `size`, and its other fields are integers and raw pointers, for
// which any bytes are valid.
unsafe impl Prefixed for nfsrdma_rpc_direct {
    const FIRST: usize = end_of!(result_size);
}

impl Rpc {
    /// # Safety
    ///
    /// `parts` is null, or it and the bytes that it names are readable and unchanged for `'a`.
    unsafe fn borrow_parts<'a>(
        &self,
        parts: *const nfsrdma_part,
        count: usize,
    ) -> Outcome<&'a [Checked]> {
        // SAFETY: this function requires that, and `Checked` is laid out as a part.
        unsafe {
            let parts = slice(parts.cast::<Checked>(), count)?;
            for Checked(part) in parts {
                self.borrow_message(part.bytes, part.len)?;
            }
            Ok(parts)
        }
    }

    fn span_at(&self, start: *const c_void, len: usize) -> Outcome<Span> {
        let start = span(start.cast::<u8>(), 1)?;
        let offset = start.addr().get().checked_sub(self.channel.arena.addr().get());
        let offset = valid(offset.and_then(|offset| u32::try_from(offset).ok()), "buffer")?;
        Ok(Span { offset, len: valid(u32::try_from(len).ok(), "len")? })
    }

    fn external(&self, start: *const c_void, len: usize) -> Outcome<Option<External>> {
        if start.is_null() {
            return Ok(None);
        }
        self.check_outside_arena(start, len)?;
        let location = span(start.cast::<u8>(), len)?.as_ptr().expose_provenance() as u64;
        Ok(Some(External { location, len: u32::try_from(len).unwrap_or(u32::MAX) }))
    }
}

/// As `nfsrdma_rpc_call`, for a message in several parts. They are copied once, to chunk memory, so
/// that must have room for all of even a short message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_callv(
    rpc: *mut nfsrdma_rpc,
    parts: *const nfsrdma_part,
    count: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and `count` readable parts.
    unsafe {
        with_engine(rpc, |rpc| {
            let parts = rpc.borrow_parts(parts, count)?;
            Ok(rpc.engine.call_vectored(&mut rpc.channel, parts)?)
        })
    }
}

/// As `nfsrdma_rpc_reply`, in the way of `nfsrdma_rpc_callv`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_replyv(
    rpc: *mut nfsrdma_rpc,
    parts: *const nfsrdma_part,
    count: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and `count` readable parts.
    unsafe {
        with_engine(rpc, |rpc| {
            let parts = rpc.borrow_parts(parts, count)?;
            Ok(rpc.engine.reply_vectored(&mut rpc.channel, parts)?)
        })
    }
}

/// Lends `len` bytes of the arena, in which any thread can build a message for
/// `nfsrdma_rpc_call_in_place` or `nfsrdma_rpc_reply_in_place`. They may hold an earlier message. It
/// gives NFSRDMA_AGAIN while the chunk memory has no room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_buffer(
    rpc: *mut nfsrdma_rpc,
    len: usize,
    buffer: *mut *mut c_void,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, and a writable `buffer`.
    unsafe {
        with_engine(rpc, |rpc| {
            let out = Out::plain(buffer)?;
            let lent = rpc.engine.allocate(&mut rpc.channel, len)?;
            out.put(
                rpc.channel.arena.cast::<u8>().as_ptr().wrapping_add(lent.offset as usize).cast(),
            )
        })
    }
}

/// As `nfsrdma_rpc_call`, for a message that lies anywhere in a buffer from `nfsrdma_rpc_buffer`. Its
/// chunk is not copied. Success gives the whole buffer back, and any other result leaves it lent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_call_in_place(
    rpc: *mut nfsrdma_rpc,
    message: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires.
    unsafe {
        with_engine(rpc, |rpc| {
            let message = rpc.span_at(message, len)?;
            Ok(rpc.engine.call_in_place(&mut rpc.channel, message)?)
        })
    }
}

/// As `nfsrdma_rpc_reply`, in the way of `nfsrdma_rpc_call_in_place`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_reply_in_place(
    rpc: *mut nfsrdma_rpc,
    message: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires.
    unsafe {
        with_engine(rpc, |rpc| {
            let message = rpc.span_at(message, len)?;
            Ok(rpc.engine.reply_in_place(&mut rpc.channel, message)?)
        })
    }
}

/// Makes the message that `nfsrdma_rpc_poll` has just given stay valid, on any thread, until
/// `nfsrdma_rpc_release`. Messages that need its chunk memory wait meanwhile. It gives NFSRDMA_EMPTY
/// for a message that came inline, which needs no release: such a call stays valid until it is
/// answered, and such a reply has to be copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_keep(rpc: *mut nfsrdma_rpc) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires.
    unsafe { with_engine(rpc, |rpc| rpc.engine.keep().map(drop).ok_or(NFSRDMA_EMPTY.into())) }
}

/// Gives back a kept message, or a buffer that is not to be sent. Then poll, and retry the sends that
/// gave NFSRDMA_AGAIN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_release(
    rpc: *mut nfsrdma_rpc,
    held: *const c_void,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires.
    unsafe {
        with_engine(rpc, |rpc| {
            let held = rpc.span_at(held, 1)?;
            Ok(rpc.engine.release(&mut rpc.channel, held)?)
        })
    }
}

/// As `nfsrdma_rpc_call`, with bulk data in the caller's own memory, which is never copied. With
/// `direct->argument`, `message` lacks that argument's bytes and padding, and the binding sees it only
/// up to that length word. The reply's `placed_position` says whether data is in `direct->result`.
/// NFSRDMA_ERR_INVALID may mean that the binding or RPCSEC_GSS keeps the data out of chunks: send the
/// call whole then.
///
/// The peer can read the argument, and write as much of the result as the call asks for, each through
/// a key of its own. After success the memory must stay valid and be left alone until
/// `nfsrdma_rpc_poll` gives the call's event, or until `nfsrdma_rpc_revoke` or `nfsrdma_rpc_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_call_direct(
    rpc: *mut nfsrdma_rpc,
    message: *const c_void,
    len: usize,
    direct: *const nfsrdma_rpc_direct,
) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires, `len` readable bytes at
    // `message`, and a readable `direct` whose memory stays valid for as long as it is exposed.
    unsafe {
        with_engine(rpc, |rpc| {
            let (call, given) = (rpc.borrow_message(message, len)?, read(direct)?);
            let mut direct = Direct::default();
            let argument = rpc.external(given.argument, given.argument_length)?;
            direct.argument = argument.map(|memory| (given.argument_position as usize, memory));
            direct.result = rpc.external(given.result, given.result_size)?;
            Ok(rpc.engine.call_direct(&mut rpc.channel, call, &direct)?)
        })
    }
}

/// Ends the peer's access to the memory that `nfsrdma_rpc_call_direct` gave with this XID, at once. The
/// call keeps its credit, and its event still follows. If the peer then uses that memory, the
/// connection is lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_revoke(rpc: *mut nfsrdma_rpc, xid: u32) -> nfsrdma_result {
    // SAFETY: the caller passes an engine as `with_engine` requires.
    unsafe { with_engine(rpc, |rpc| Ok(rpc.engine.revoke(&mut rpc.channel, xid)?)) }
}
