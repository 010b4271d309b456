//! How an engine reaches its queue pair: on our device, or through the caller's callbacks.

use crate::arguments::{Prefixed, end_of};
use crate::block::{Lent, Sealed};
use crate::constants::*;
use crate::device::State;
use crate::result::Fault;
use core::ffi::c_void;
use core::ptr::NonNull;
use core::slice;
use nfsrdma_core::rpc::{Channel, ChannelError, DeviceChannel, External, Span, Work};
use nfsrdma_core::{Access, Key, Pd, Qp, Remote};

/// The opcode of a receive, beside the NFSRDMA_WR_* of sends.
pub const NFSRDMA_POST_RECV: u32 = 128;

/// A request that an engine wants posted, signalled.
#[repr(C)]
pub struct nfsrdma_rpc_work {
    /// Its size in the library.
    pub size: u32,
    /// Always 0.
    pub reserved: u32,
    /// To be passed to `nfsrdma_rpc_complete`.
    pub wr_id: u64,
    /// For WRITE and READ: the peer's memory.
    pub remote_addr: u64,
    /// NFSRDMA_POST_RECV, or NFSRDMA_WR_SEND, _SEND_WITH_INV, _RDMA_WRITE or _RDMA_READ.
    pub opcode: u32,
    /// The peer's key, or the key to invalidate.
    pub rkey: u32,
    /// Where in the arena its one SGE starts.
    pub offset: u32,
    /// The SGE's length. If it is 0, post the request with no SGE.
    pub length: u32,
}

/// A queue pair of the caller's own, such as one of libibverbs. Callbacks return 0 for success.
#[repr(C)]
pub struct nfsrdma_channel {
    /// Its sizeof.
    pub size: u32,
    /// Must be 0.
    pub reserved: u32,
    /// Passed to the callbacks.
    pub context: *mut c_void,
    /// Posts a request.
    pub post:
        Option<unsafe extern "C" fn(context: *mut c_void, work: *const nfsrdma_rpc_work) -> i32>,
    /// For a client: registers part of the arena for the peer, with these NFSRDMA_ACCESS_* rights,
    /// and gives its address and key. An arena that is registered once may give the same key each
    /// time. A faulty peer can then change a reply while it is read, so copy each one before use.
    pub expose: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            offset: u32,
            length: u32,
            access: u32,
            addr: *mut u64,
            rkey: *mut u32,
        ) -> i32,
    >,
    /// Invalidates a key from `expose` or `expose_external`. It may be null.
    pub conceal: Option<unsafe extern "C" fn(context: *mut c_void, rkey: u32)>,
    /// For `nfsrdma_rpc_call_direct`: as `expose`, for memory outside the arena. The key must reach
    /// no other memory, and `conceal` must really end it. It may be null.
    pub expose_external: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            start: *mut c_void,
            length: u32,
            access: u32,
            addr: *mut u64,
            rkey: *mut u32,
        ) -> i32,
    >,
}

// SAFETY: the struct starts with its `size`, and its other fields are integers and nullable
// pointers, for which any bytes are valid.
unsafe impl Prefixed for nfsrdma_channel {
    const FIRST: usize = end_of!(conceal);
}

/// Who runs the queue pair.
pub(crate) enum Provider {
    Device { device: *mut Sealed<State>, qp: Qp, pd: Pd, key: Key },
    Callbacks(nfsrdma_channel),
}

pub(crate) struct EngineChannel {
    pub arena: NonNull<[u8]>,
    pub provider: Provider,
}

/// Calls one of the two callbacks that expose memory.
fn expose_with(
    access: Access,
    callback: impl FnOnce(u32, *mut u64, *mut u32) -> Option<i32>,
) -> Option<Remote> {
    let (mut address, mut key) = (0, 0);
    let result = callback(access.bits().into(), &mut address, &mut key)?;
    (result == 0).then_some(Remote { address, key: Key(key) })
}

impl EngineChannel {
    /// Runs `work` on our device, if the queue pair is on one.
    pub fn on_device(&self, work: impl FnOnce(&mut State)) {
        if let Provider::Device { device, .. } = self.provider {
            let run = |state: &mut State| {
                work(state);
                Ok::<_, Fault>(())
            };
            // SAFETY: `device` is the pointer that was passed to `nfsrdma_rpc_create`. It cannot be
            // destroyed before the engine, and both are used from one thread at a time.
            unsafe { Sealed::enter(device, run) }.ok();
        }
    }

    /// Runs `ours` if the queue pair is on our device, and `theirs` if it is the caller's own.
    fn dispatch<T>(
        &mut self,
        ours: impl FnOnce(&mut DeviceChannel<'_, Lent>) -> Result<T, ChannelError>,
        theirs: impl FnOnce(&nfsrdma_channel) -> Option<T>,
    ) -> Result<T, ChannelError> {
        match self.provider {
            Provider::Callbacks(ref callbacks) => theirs(callbacks).ok_or(ChannelError),
            Provider::Device { device, qp, pd, key } => {
                // Posting touches no byte of the arena, so it need not be borrowed.
                let location = self.arena.addr().get() as u64;
                let run = |state: &mut State| {
                    Ok(ours(&mut DeviceChannel {
                        device: &mut state.device,
                        qp,
                        pd,
                        arena: &mut [],
                        location,
                        key,
                    }))
                };
                // SAFETY: `device` is the pointer that was passed to `nfsrdma_rpc_create`. Its
                // caller must keep the device's block until the engine is destroyed, and use both
                // from one thread at a time.
                unsafe { Sealed::enter(device, run) }.unwrap_or(Err(ChannelError))
            }
        }
    }
}

fn for_c(id: u32, work: Work) -> nfsrdma_rpc_work {
    let (opcode, Span { offset, len }, Remote { address, key }) = match work {
        Work::Receive(span) => (NFSRDMA_POST_RECV, span, Remote::default()),
        Work::Send(span, None) => (NFSRDMA_WR_SEND, span, Remote::default()),
        Work::Send(span, Some(key)) => (NFSRDMA_WR_SEND_WITH_INV, span, Remote { address: 0, key }),
        Work::Write(span, remote) => (NFSRDMA_WR_RDMA_WRITE, span, remote),
        Work::Read(span, remote) => (NFSRDMA_WR_RDMA_READ, span, remote),
    };
    nfsrdma_rpc_work {
        size: size_of::<nfsrdma_rpc_work>() as u32,
        reserved: 0,
        wr_id: id.into(),
        remote_addr: address,
        opcode,
        rkey: key.0,
        offset,
        length: len,
    }
}

impl Channel for EngineChannel {
    /// A card may write to the arena at any time, so it is never borrowed as a whole.
    fn arena(&mut self) -> &mut [u8] {
        &mut []
    }

    fn borrow_spans(&mut self, read: Span, write: Span) -> Option<(&[u8], &mut [u8])> {
        if !Span::can_borrow(read, write, self.arena.len()) {
            return None;
        }
        let start =
            |span: Span| self.arena.cast::<u8>().as_ptr().wrapping_add(span.offset as usize);
        // SAFETY: `can_borrow` has shown that the spans are disjoint and within the arena, which
        // the caller of `nfsrdma_rpc_create` zeroed and lent until the engine is destroyed. The
        // engine asks only for spans that are neither posted nor exposed, so the device leaves
        // them alone. `nfsrdma_channel` tells the caller what a key that outlives its chunk risks.
        unsafe {
            Some((
                slice::from_raw_parts(start(read), read.len as usize),
                slice::from_raw_parts_mut(start(write), write.len as usize),
            ))
        }
    }

    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError> {
        // SAFETY: the caller stored a function of this type in `post`, and the request is live
        // until it returns.
        self.dispatch(
            |ours| ours.post(id, work),
            |c| (unsafe { c.post?(c.context, &for_c(id, work)) } == 0).then_some(()),
        )
    }

    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError> {
        // SAFETY: the caller stored a function of this type in `expose`, and the outputs are live
        // until it returns.
        let theirs = |c: &nfsrdma_channel| unsafe {
            expose_with(access, |access, address, key| {
                Some(c.expose?(c.context, span.offset, span.len, access, address, key))
            })
        };
        self.dispatch(|ours| ours.expose(span, access), theirs)
    }

    fn expose_external(
        &mut self,
        memory: External,
        access: Access,
    ) -> Result<Remote, ChannelError> {
        let start = core::ptr::with_exposed_provenance_mut(memory.location as usize);
        // SAFETY: the caller stored a function of this type in `expose_external`, and the outputs are
        // live until it returns.
        let theirs = |c: &nfsrdma_channel| unsafe {
            expose_with(access, |access, address, key| {
                Some(c.expose_external?(c.context, start, memory.len, access, address, key))
            })
        };
        self.dispatch(|ours| ours.expose_external(memory, access), theirs)
    }

    fn is_connecting(&mut self) -> bool {
        self.dispatch(|ours| Ok(ours.is_connecting()), |_| None).unwrap_or(false)
    }

    fn conceal(&mut self, key: Key) {
        let ours = |ours: &mut DeviceChannel<'_, Lent>| {
            ours.conceal(key);
            Ok(())
        };
        // SAFETY: the caller stored a function of this type in `conceal`. It gets no pointer of
        // ours.
        self.dispatch(ours, |c| c.conceal.map(|conceal| unsafe { conceal(c.context, key.0) })).ok();
    }
}
