//! What an endpoint pointer stands for: a host behind a lock, its descriptor and its thread.
//!
//! The pointer is a number that is looked up and never followed, so a stale one does no harm.

use crate::abi::nfsrdma_host_endpoint;
use crate::abi::nfsrdma_host_result::*;
use crate::alarm::Alarm;
use crate::failure::{Failure, Result};
use crate::host::Host;
use crate::keeper;
use crate::pointers::check;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// What the numbers are multiples of, so that they pass for pointers.
type Aligned = u64;

static OPEN: Mutex<BTreeMap<usize, Arc<Handle>>> = Mutex::new(BTreeMap::new());
static NEXT: AtomicUsize = AtomicUsize::new(0x1000);

pub struct Handle {
    /// `None` once it is closed.
    host: Mutex<Option<Host>>,
    /// The caller's descriptor.
    alarm: Alarm,
    keeper: Option<Keeper>,
}

struct Keeper {
    alarm: Alarm,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The thread exists in no other process.
    process: u32,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stale() -> Failure {
    Failure::of(NFSRDMA_HOST_ERR_STALE, "the endpoint is closed, or never existed")
}

impl Handle {
    pub fn open(host: Host, threaded: bool) -> Result<*mut nfsrdma_host_endpoint> {
        let new_alarm =
            || Alarm::new(host.as_fd()).map_err(|why| Failure::system("make a descriptor", why));
        let (alarm, process) = (new_alarm()?, std::process::id());
        let keeper = threaded.then(new_alarm).transpose()?;
        let keeper = keeper.map(|alarm| Keeper { alarm, thread: Mutex::new(None), process });
        let handle = Arc::new(Self { host: Mutex::new(Some(host)), alarm, keeper });
        handle.with(|_| Ok(()))?;
        if let Some(keeper) = &handle.keeper {
            let (waiting, turning) = (Arc::clone(&handle), Arc::clone(&handle));
            let thread = keeper::start(
                move || waiting.keeper.iter().for_each(|keeper| keeper.alarm.wait()),
                // The owner's next call meets a device error too, and reports it.
                move || turning.with(Host::drive).is_ok(),
            );
            *lock(&keeper.thread) =
                Some(thread.map_err(|why| Failure::system("start a thread", why))?);
        }
        let number = NEXT.fetch_add(size_of::<Aligned>(), Ordering::Relaxed);
        lock(&OPEN).insert(number, handle);
        Ok(std::ptr::without_provenance_mut(number))
    }

    pub fn find(endpoint: *mut nfsrdma_host_endpoint) -> Result<Arc<Self>> {
        check(endpoint.cast::<Aligned>(), "endpoint")?;
        let handle = lock(&OPEN).get(&endpoint.addr()).cloned().ok_or_else(stale)?;
        if handle.keeper.as_ref().is_some_and(|keeper| keeper.process != std::process::id()) {
            let text = "the endpoint's thread did not survive fork: create the endpoint after \
                        forking, or with NFSRDMA_HOST_NO_THREAD";
            return Err(Failure::of(NFSRDMA_HOST_ERR_STALE, text));
        }
        Ok(handle)
    }

    pub fn descriptor(&self) -> RawFd {
        self.alarm.as_raw_fd()
    }

    /// Runs `work` with the host to itself, then sends what that has left and sets the alarms.
    pub fn with<T>(&self, work: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
        let mut host = self.host.lock().map_err(|_| {
            Failure::of(NFSRDMA_HOST_ERR_INTERNAL, "an earlier bug has broken the endpoint")
        })?;
        let host = host.as_mut().ok_or_else(stale)?;
        let result = work(host);
        host.settle();
        let timeout = host.timeout();
        self.alarm.set(if host.may_have_event() { Some(Duration::ZERO) } else { timeout });
        self.keeper.iter().for_each(|keeper| keeper.alarm.set(timeout));
        result
    }

    pub fn close(endpoint: *mut nfsrdma_host_endpoint) -> Result {
        let handle = Self::find(endpoint)?;
        lock(&OPEN).remove(&endpoint.addr());
        let host = lock(&handle.host).take().ok_or_else(stale)?;
        if let Some(keeper) = &handle.keeper {
            keeper.alarm.set(Some(Duration::ZERO));
            lock(&keeper.thread).take().map(JoinHandle::join);
        }
        host.close();
        Ok(())
    }
}
