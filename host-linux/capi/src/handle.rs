//! What an endpoint pointer stands for: a host behind a lock, its descriptor and its progress thread.
//!
//! The pointer is a number that is looked up and never dereferenced, so a stale one does no harm.

use crate::abi::nfsrdma_host_endpoint;
use crate::abi::nfsrdma_host_result::*;
use crate::failure::{Failure, Result};
use crate::host::Host;
use crate::pointers::check;
use nfsrdma_progress::{Descriptors, Device, DeviceFailed, Gone, ProgressThread, Registry};
use std::os::fd::{AsFd, RawFd};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

static OPEN: LazyLock<Registry<Handle>> = LazyLock::new(Registry::default);

pub struct Handle {
    progress: ProgressThread<Host>,
    /// Readable while the host has an event or needs driving.
    descriptor: RawFd,
    /// The one process in which its thread exists, if it has one.
    process: Option<u32>,
}

/// The thread also accepts clients and sends the replies that were queued.
impl Device for Host {
    fn receive(&mut self) -> std::result::Result<bool, DeviceFailed> {
        Host::drive(self).map(|()| false).map_err(|_| DeviceFailed)
    }

    fn flush(&mut self) {
        Host::process_events(self);
    }

    fn timeout(&self) -> Option<Duration> {
        Host::timeout(self)
    }

    fn has_event(&self) -> bool {
        self.may_have_event()
    }
}

fn stale() -> Failure {
    Failure::of(NFSRDMA_HOST_ERR_STALE, "the endpoint is closed, or never existed")
}

impl Handle {
    pub fn open(host: Host, threaded: bool) -> Result<*mut nfsrdma_host_endpoint> {
        let no_descriptor = |why| Failure::system("make a descriptor", why);
        let mut descriptors = Descriptors::new(host.as_fd());
        let descriptor = descriptors.add_ready_fd().map_err(no_descriptor)?;
        if threaded {
            descriptors = descriptors.with_thread().map_err(no_descriptor)?;
        }
        let process = host.has_thread.then(std::process::id);
        let progress = ProgressThread::start(host, descriptors)
            .map_err(|why| Failure::system("start a thread", why))?;
        Ok(std::ptr::without_provenance_mut(OPEN.insert(Self { progress, descriptor, process })))
    }

    pub fn find(endpoint: *mut nfsrdma_host_endpoint) -> Result<Arc<Self>> {
        check(endpoint.cast::<u64>(), "endpoint")?;
        let handle = OPEN.find(endpoint.addr()).ok_or_else(stale)?;
        if handle.process.is_some_and(|process| process != std::process::id()) {
            let text = "the endpoint's thread did not survive fork: create the endpoint after \
                        forking, or with NFSRDMA_HOST_NO_THREAD on a port that is not shared";
            return Err(Failure::of(NFSRDMA_HOST_ERR_STALE, text));
        }
        Ok(handle)
    }

    pub fn descriptor(&self) -> RawFd {
        self.descriptor
    }

    /// Runs `work` with the host locked, then transmits and updates the descriptor.
    pub fn with<T>(&self, work: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
        self.progress.with(work).map_err(|gone| match gone {
            Gone::Closed => stale(),
            Gone::Panicked => {
                Failure::of(NFSRDMA_HOST_ERR_INTERNAL, "an earlier bug has broken the endpoint")
            }
        })?
    }

    pub fn close(endpoint: *mut nfsrdma_host_endpoint) -> Result {
        Self::find(endpoint)?;
        let host = OPEN.remove(endpoint.addr()).and_then(|handle| handle.progress.close());
        host.map(Host::close).ok_or_else(stale)
    }
}
