//! Parts of a connection's arena that the application holds, on any thread.
//!
//! The engine marks a buffer as lent, and then neither it nor the device touches that. A [`Lease`]
//! is the one way to reach it, and dropping that queues it to be given back.

#![allow(unsafe_code)]

use crate::SendError;
use crate::backend::{Channel, Engine};
use memmap2::MmapRaw;
use nfsrdma_core::rpc::Span;
use nfsrdma_core::rpc::message::Direction;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

struct Shared {
    arena: Arc<MmapRaw>,
    returned: Mutex<Vec<Span>>,
}

impl Shared {
    fn returned(&self) -> MutexGuard<'_, Vec<Span>> {
        self.returned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One connection's loans. Every method must be given that connection's engine.
pub(crate) struct Loans {
    shared: Arc<Shared>,
    /// The buffers that the engine has yet to get back.
    count: usize,
}

/// It keeps the arena mapped, even after the connection is closed.
pub(crate) struct Lease {
    shared: Arc<Shared>,
    /// It is empty once the engine has taken the buffer over.
    span: Span,
}

impl Loans {
    pub fn new(arena: Arc<MmapRaw>) -> Self {
        Self { shared: Arc::new(Shared { arena, returned: Mutex::default() }), count: 0 }
    }

    fn lease(&mut self, span: Span) -> Lease {
        assert!(Span::can_borrow(span, Span::default(), self.shared.arena.len()));
        self.count += 1;
        Lease { shared: self.shared.clone(), span }
    }

    /// Keeps the latest message. The peer must have no key that reaches it.
    pub fn keep(&mut self, engine: &mut Engine) -> Option<Lease> {
        engine.keep().map(|span| self.lease(span))
    }

    pub fn allocate(
        &mut self,
        engine: &mut Engine,
        channel: &mut Channel<'_>,
        len: usize,
    ) -> Result<Lease, SendError> {
        engine.allocate(channel, len).map(|span| self.lease(span))
    }

    pub fn has_given(&self, lease: &Lease) -> bool {
        Arc::ptr_eq(&self.shared, &lease.shared)
    }

    /// Sends the first `len` bytes of a lease that it has given. Success leaves the lease empty.
    pub fn send(
        &mut self,
        engine: &mut Engine,
        channel: &mut Channel<'_>,
        direction: Direction,
        (lease, len): (&mut Lease, usize),
    ) -> Result<(), SendError> {
        assert!(self.has_given(lease) && len <= lease.span.len as usize);
        let message = Span { len: len as u32, ..lease.span };
        match direction {
            Direction::Call => engine.call_in_place(channel, message)?,
            Direction::Reply => engine.reply_in_place(channel, message)?,
        }
        lease.span.len = 0;
        self.count -= 1;
        Ok(())
    }

    /// Gives the engine the buffers whose leases have been dropped.
    pub fn reclaim(&mut self, engine: &mut Engine, channel: &mut Channel<'_>) {
        if self.count == 0 {
            return;
        }
        for span in self.shared.returned().drain(..) {
            self.count -= 1;
            engine.release(channel, span).expect("a lease is of a lent buffer");
        }
    }
}

impl Lease {
    fn start(&self) -> *mut u8 {
        self.shared.arena.as_mut_ptr().wrapping_add(self.span.offset as usize)
    }
}

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: `lease` has checked that the span is within the mapping, which is initialised and
        // which `self` keeps. Nothing else writes to a lent buffer: see the module's comment.
        unsafe { std::slice::from_raw_parts(self.start(), self.span.len as usize) }
    }
}

impl AsMut<[u8]> for Lease {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_ref`, and a buffer has only one lease, which is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.span.len as usize) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.span.len > 0 {
            self.shared.returned().push(self.span);
        }
    }
}
