//! Which process has a client, or the endpoints of a server.
//!
//! The owner alone holds the writing end of a pipe, so its children see a hang-up when it has closed
//! the endpoints, exited or called `exec`. The pipe has one byte, and the child that reads it is the
//! next owner. The reading end also shows whether the application has closed our descriptors.

use crate::host::Recipe;
use nfsrdma_progress::DescriptorSet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

pub struct Ownership {
    process: u32,
    /// How a child opens the endpoints anew, unless it can go on with them as they are.
    pub recipe: Option<Recipe>,
    pub reader: RawFd,
    reading_end: DescriptorSet,
    writing_end: DescriptorSet,
    /// The process that has read the byte, if that is this one.
    successor: AtomicU32,
}

/// What a child finds of its inheritance.
pub enum Succession {
    OwnerIsThere,
    Ours,
    AnotherChilds,
    DescriptorsClosed,
}

impl Ownership {
    /// The reading end gets a higher number than `highest`.
    pub fn new(recipe: Option<Recipe>, highest: RawFd) -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        rustix::io::write(&writer, &[0])?;
        let reader = rustix::io::fcntl_dupfd_cloexec(reader, highest + 1)?.into_raw_fd();
        Ok(Self {
            process: std::process::id(),
            recipe,
            reader,
            reading_end: DescriptorSet::new([reader]),
            writing_end: DescriptorSet::new([writer.into_raw_fd()]),
            successor: AtomicU32::new(0),
        })
    }

    /// Whether this process is a child that cannot use the endpoints as they are.
    pub fn is_inherited(&self) -> bool {
        self.recipe.is_some() && self.process != std::process::id()
    }

    /// The pipe's reading end, unless the application has closed it.
    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is still open, and only dropping `self` closes it.
        self.reading_end.is_intact().then(|| unsafe { BorrowedFd::borrow_raw(self.reader) })
    }

    pub fn close_writing_end(&self) {
        // SAFETY: nothing is ever written to it again, and a second call finds that it is gone.
        unsafe { self.writing_end.close(&[]) };
    }

    /// Waits for the owner to go, for `patience` at most.
    pub fn succeed(&self, patience: Duration) -> Succession {
        let Some(pipe) = self.pipe() else { return Succession::DescriptorsClosed };
        // With no event asked for, only the hang-up ends the wait.
        let hang_up = &mut [PollFd::new(&pipe, PollFlags::empty())];
        let limit = patience.try_into().ok();
        if rustix::io::retry_on_intr(|| poll(hang_up, limit.as_ref())) != Ok(1) {
            return Succession::OwnerIsThere;
        }
        if rustix::io::read(pipe, &mut [0]) == Ok(1) {
            self.successor.store(std::process::id(), Relaxed);
        }
        match self.successor.load(Relaxed) == std::process::id() {
            true => Succession::Ours,
            false => Succession::AnotherChilds,
        }
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        self.close_writing_end();
        // SAFETY: only `self` uses it.
        unsafe { self.reading_end.close(&[]) };
    }
}
