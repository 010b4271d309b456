//! What an endpoint pointer stands for: a host behind a lock, its descriptor and its progress thread.
//!
//! The pointer is a number that is looked up and never dereferenced, so a stale one does no harm.

use crate::abi::nfsrdma_host_result::*;
use crate::failure::{Failure, Result};
use crate::host::{Host, Recipe};
use crate::ownership::Ownership;
use crate::sanitizer::locked;
use nfsrdma_progress::{
    DescriptorSet, Descriptors, Device, DeviceFailed, Gone, Paused, ProgressThread, Registry,
};
use rustix::event::epoll::{self, EventData, EventFlags};
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub static OPEN: LazyLock<Registry<Handle>> = LazyLock::new(Registry::default);

pub struct Handle {
    /// It is dropped only if its descriptors are this process's. Otherwise its memory is leaked, as
    /// dropping it would send DREQs for another process, or close numbers that are not ours.
    progress: ManuallyDrop<ProgressThread<Host>>,
    may_drop: AtomicBool,
    /// The application's: an epoll descriptor over the ready descriptor and the ownership's pipe. A
    /// forked child keeps it, so that it stays in the application's own epoll set.
    pub descriptor: RawFd,
    /// All its descriptors.
    descriptors: Arc<DescriptorSet>,
    pub ownership: Arc<Ownership>,
    /// Which of its server's endpoints it is.
    pub nth: usize,
    /// The process that has last used it, as far as this one knows.
    user: AtomicU32,
}

/// The thread also accepts clients and sends the replies that were queued.
impl Device for Host {
    fn receive(&mut self) -> std::result::Result<bool, DeviceFailed> {
        locked(|| self.drive()).map(|()| false).map_err(|_| DeviceFailed)
    }

    fn flush(&mut self) {
        locked(|| self.process_events());
    }

    fn timeout(&self) -> Option<Duration> {
        self.endpoint.timeout()
    }

    fn has_event(&self) -> bool {
        self.may_have_event()
    }
}

pub fn stale() -> Failure {
    Failure::of(NFSRDMA_HOST_ERR_STALE, "the endpoint is closed, or never existed")
}

pub fn descriptors_closed() -> Failure {
    let text = "the program has closed the endpoint's descriptors, as closefrom does: close the \
                endpoint, and create it after closing descriptors";
    Failure::of(NFSRDMA_HOST_ERR_STALE, text)
}

pub fn no_descriptor(why: impl Into<io::Error>) -> Failure {
    Failure::system("make a descriptor", why.into())
}

/// A host with its descriptors, and no thread yet.
pub struct Unstarted {
    host: Host,
    nth: usize,
    own: Descriptors,
    descriptor: OwnedFd,
}

impl Unstarted {
    pub fn new(host: Host, nth: usize, descriptor: OwnedFd, threaded: bool) -> io::Result<Self> {
        let mut own = Descriptors::new(host.endpoint.as_fd());
        // SAFETY: `own` has just made it, and keeps it open.
        let ready = unsafe { BorrowedFd::borrow_raw(own.add_ready_fd()?) };
        epoll::add(&descriptor, ready, EventData::new_u64(0), EventFlags::IN)?;
        let own = if threaded { own.with_thread()? } else { own };
        Ok(Self { host, nth, own, descriptor })
    }

    fn numbers(&self) -> Vec<RawFd> {
        self.host.endpoint.descriptors().into_iter().chain(self.own.numbers()).collect()
    }

    /// `number` is what the application knows the descriptor by, if it already has it.
    fn start(self, ownership: &Arc<Ownership>, number: Option<RawFd>) -> Result<Handle> {
        let descriptor = number.unwrap_or(self.descriptor.as_raw_fd());
        let numbers = self.numbers().into_iter().chain([descriptor, ownership.reader]);
        let descriptors = Arc::new(DescriptorSet::new(numbers));
        if let Some(pipe) = ownership.pipe().filter(|_| ownership.recipe.is_some()) {
            epoll::add(&self.descriptor, pipe, EventData::new_u64(0), EventFlags::empty())
                .map_err(no_descriptor)?;
        }
        let progress = ProgressThread::start(self.host, self.own.guarded_by(descriptors.clone()))
            .map_err(|why| Failure::system("start a thread", why))?;
        if number.is_none() {
            _ = self.descriptor.into_raw_fd();
        }
        Ok(Handle {
            progress: ManuallyDrop::new(progress),
            may_drop: AtomicBool::new(true),
            descriptor,
            descriptors,
            ownership: ownership.clone(),
            nth: self.nth,
            user: AtomicU32::new(std::process::id()),
        })
    }
}

impl Handle {
    /// Starts a client's host, or a server's hosts. `numbers` has the application's descriptors, if it
    /// already has them.
    pub fn start_all(recipe: &Recipe, all: Vec<Unstarted>, numbers: &[RawFd]) -> Result<Vec<Self>> {
        let each = all
            .iter()
            .flat_map(|one| one.numbers().into_iter().chain([one.descriptor.as_raw_fd()]));
        let highest = each.chain(numbers.iter().copied()).max().unwrap_or(0);
        let recipe = all.iter().any(|one| !one.host.survives_fork).then(|| recipe.clone());
        let ownership = Arc::new(Ownership::new(recipe, highest).map_err(no_descriptor)?);
        let mut started: Vec<Self> = Vec::new();
        for (nth, one) in all.into_iter().enumerate() {
            let handle = one.start(&ownership, numbers.get(nth).copied());
            started
                .push(handle.inspect_err(|_| started.iter().for_each(|one| one.close(numbers)))?);
        }
        Ok(started)
    }

    /// Runs `work` with the host locked, then transmits and updates the descriptor.
    pub fn with<T>(&self, work: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
        if self.ownership.recipe.is_none() {
            self.user.store(std::process::id(), Relaxed);
        }
        self.progress.with(|host| locked(|| work(host))).map_err(|gone| match gone {
            Gone::Closed => stale(),
            Gone::DescriptorsClosed => descriptors_closed(),
            Gone::Panicked => {
                Failure::of(NFSRDMA_HOST_ERR_INTERNAL, "an earlier bug has broken the endpoint")
            }
        })?
    }

    pub fn pause(&self) -> Paused<'_, Host> {
        self.progress.pause()
    }

    /// In a new child: lets go of the sockets, so that they go with the parent.
    pub fn on_fork(&self, parent: u32) {
        if self.ownership.recipe.is_some() && self.user.load(Relaxed) == parent {
            // SAFETY: this process never uses or drops the host.
            unsafe { self.descriptors.close(&[self.descriptor, self.ownership.reader]) };
            self.ownership.close_writing_end();
        }
    }

    /// Disconnects the peers, if they are this process's, and closes its descriptors but for `kept`.
    pub fn close(&self, kept: &[RawFd]) {
        let is_inherited = self.ownership.is_inherited();
        let is_ours = self.user.load(Relaxed) == std::process::id() && self.descriptors.is_intact();
        self.may_drop.store(is_ours, Relaxed);
        if !is_inherited {
            // Dropping a host sends the queued replies and the DREQs, which takes two seconds at most.
            let host = self.progress.close();
            if !is_ours {
                std::mem::forget(host);
                // SAFETY: the host has been leaked, and its thread has ended. The ownership closes
                // its own pipe.
                return unsafe { self.descriptors.close(&[self.ownership.reader]) };
            }
            locked(|| drop(host));
        }
        if self.ownership.pipe().is_some() && !kept.contains(&self.descriptor) {
            // SAFETY: `closefrom` would have closed the pipe too. The descriptor is this handle's, and
            // a handle is closed once.
            unsafe { libc::close(self.descriptor) };
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if *self.may_drop.get_mut() && !self.ownership.is_inherited() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.progress) };
        }
    }
}
