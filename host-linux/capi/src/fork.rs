//! Opening and finding endpoints, in the process that made them and in its children.
//!
//! A thread, a shared port and a kernel device stay with the parent. So a child opens such an endpoint
//! anew, under the same pointer and descriptor, when it first uses it after the parent has gone.

use crate::abi::nfsrdma_host_endpoint;
use crate::abi::nfsrdma_host_result::*;
use crate::callbacks::{check_not_in_callback, lock_log};
use crate::failure::{Failure, Result};
use crate::handle::{Handle, OPEN, Unstarted, descriptors_closed, no_descriptor, stale};
use crate::held;
use crate::host::{Host, Recipe};
use crate::ownership::{Ownership, Succession};
use crate::pointers::check;
use rustix::event::epoll;
use std::any::Any;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

/// How long a child's call waits for its parent to go. `daemon(3)` lets the child run first.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same when it asks for an event. The descriptor may be readable for the parent's sake, and the
/// child's loop would otherwise spin.
const EVENT_PATIENCE: Duration = Duration::from_millis(10);
/// How long the port may stay in use, while the kernel takes the parent's threads down.
const PORT_PATIENCE: Duration = Duration::from_secs(2);

type Pointer = *mut nfsrdma_host_endpoint;

/// Opens a client, or the endpoints of a server. `prepare` gets each before it can have an event.
pub fn open(recipe: &Recipe, mut prepare: impl FnMut(&mut Host) -> Result) -> Result<Vec<Pointer>> {
    static HOOKS: Once = Once::new();
    check_not_in_callback()?;
    // SAFETY: the hooks are functions of this library, and the C library removes them if it is unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    let unstarted = |(nth, mut host)| {
        prepare(&mut host)?;
        let descriptor = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(no_descriptor)?;
        Unstarted::new(host, nth, descriptor, recipe.settings.threaded).map_err(no_descriptor)
    };
    let all = recipe.open()?.into_iter().enumerate().map(unstarted).collect::<Result<_>>()?;
    let handles = Handle::start_all(recipe, all, &[])?.into_iter();
    Ok(handles.map(|handle| std::ptr::without_provenance_mut(OPEN.insert(handle))).collect())
}

/// The handle, which may be an inherited one that cannot be used.
pub fn look_up(endpoint: Pointer) -> Result<Arc<Handle>> {
    check(endpoint.cast::<u64>(), "endpoint")?;
    check_not_in_callback()?;
    OPEN.find(endpoint.addr()).ok_or_else(stale)
}

/// Runs `work` on an endpoint's host.
pub fn with<T>(endpoint: Pointer, work: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
    let text = "the endpoint belongs to the parent process until that closes it or exits";
    let handle = find(endpoint, PATIENCE)?;
    handle.ok_or_else(|| Failure::of(NFSRDMA_HOST_ERR_STALE, text))?.with(work)
}

/// As [`with`], but the result is `None` while the endpoint is the parent's.
pub fn unless_parents<T>(
    endpoint: Pointer,
    work: impl FnOnce(&mut Host) -> Result<Option<T>>,
) -> Result<Option<T>> {
    find(endpoint, EVENT_PATIENCE)?.map_or(Ok(None), |handle| handle.with(work))
}

pub fn close(endpoint: Pointer) -> Result {
    look_up(endpoint)?;
    let handle = {
        let _no_takeover = lock_takeover();
        OPEN.remove(endpoint.addr()).ok_or_else(stale)?
    };
    handle.close(&[]);
    Ok(())
}

fn lock_takeover() -> MutexGuard<'static, ()> {
    static TAKEOVER: Mutex<()> = Mutex::new(());
    TAKEOVER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn find(endpoint: Pointer, patience: Duration) -> Result<Option<Arc<Handle>>> {
    let handle = look_up(endpoint)?;
    if !handle.ownership.is_inherited() {
        return Ok(Some(handle));
    }
    let _one_thread = lock_takeover();
    let ownership = &look_up(endpoint)?.ownership.clone();
    if ownership.is_inherited() {
        match ownership.succeed(patience) {
            Succession::Ours => take_over(ownership)?,
            Succession::OwnerIsThere => return Ok(None),
            Succession::DescriptorsClosed => return Err(descriptors_closed()),
            Succession::AnotherChilds => {
                let text = "another child of the endpoint's process has gone on with it";
                return Err(Failure::of(NFSRDMA_HOST_ERR_STALE, text));
            }
        }
    }
    look_up(endpoint).map(Some)
}

/// Replaces the handles that have this ownership. After a failure the next use tries again.
fn take_over(ownership: &Arc<Ownership>) -> Result {
    let (recipe, pipe) = ownership.recipe.as_ref().zip(ownership.pipe()).ok_or_else(stale)?;
    let mut old: Vec<_> =
        OPEN.freeze().objects().map(|(number, one)| (number, one.clone())).collect();
    old.retain(|(_, one)| Arc::ptr_eq(&one.ownership, ownership));
    old.sort_by_key(|(_, one)| one.nth);
    let recipe = &Recipe { threads: recipe.threads.map(|_| old.len()), ..recipe.clone() };
    let start = Instant::now();
    let hosts = loop {
        match recipe.open() {
            Err(why) if why.code == NFSRDMA_HOST_ERR_IN_USE && start.elapsed() < PORT_PATIENCE => {
                std::thread::sleep(EVENT_PATIENCE);
            }
            opened => break opened?,
        }
    };
    // SAFETY: the pipe is open, so the application has not closed our descriptors.
    let descriptor_of = |handle: &Handle| unsafe { BorrowedFd::borrow_raw(handle.descriptor) };
    let unstarted = |(mut host, (_, parents)): (Host, &(usize, Arc<Handle>))| {
        parents.pause().device().into_iter().for_each(|parent| host.succeed(parent));
        let descriptor = descriptor_of(parents).try_clone_to_owned()?;
        Unstarted::new(host, parents.nth, descriptor, recipe.settings.threaded)
    };
    let all = hosts.into_iter().zip(&old).map(unstarted).collect::<std::io::Result<_>>();
    let numbers: Vec<_> = old.iter().map(|(_, one)| one.descriptor).collect();
    let handles = Handle::start_all(recipe, all.map_err(no_descriptor)?, &numbers)?;
    for (handle, (number, parents)) in handles.into_iter().zip(&old) {
        // It was added under this number, so this cannot fail.
        epoll::delete(descriptor_of(parents), pipe).ok();
        OPEN.freeze().replace(*number, handle);
    }
    Ok(())
}

/// Every lock of the library, so that the child finds each of them free and its data whole.
struct Forking {
    /// They are dropped first, since some borrow from `handles`.
    _guards: Vec<Box<dyn Any>>,
    handles: Vec<Arc<Handle>>,
    parent: u32,
}

thread_local! {
    /// It has no destructor, so that it still works for a fork from an exit handler.
    static FORKING: Cell<Option<ManuallyDrop<Forking>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    // A callback's thread holds some of the locks already.
    if check_not_in_callback().is_err() {
        return;
    }
    let (takeover, registry) = (lock_takeover(), OPEN.freeze());
    let handles: Vec<_> = registry.objects().map(|(_, handle)| handle.clone()).collect();
    let mut guards: Vec<Box<dyn Any>> = vec![Box::new(takeover), Box::new(registry)];
    for handle in &handles {
        // SAFETY: `Forking` keeps the `Arc` until after it has dropped the guard.
        guards.push(Box::new(unsafe { &*Arc::as_ptr(handle) }.pause()));
    }
    guards.extend([Box::new(held::lock()) as Box<dyn Any>, Box::new(lock_log())]);
    let forking = Forking { _guards: guards, handles, parent: std::process::id() };
    FORKING.set(Some(ManuallyDrop::new(forking)));
}

extern "C" fn in_parent() {
    FORKING.take().map(ManuallyDrop::into_inner);
}

extern "C" fn in_child() {
    if let Some(forking) = FORKING.take().map(ManuallyDrop::into_inner) {
        forking.handles.iter().for_each(|handle| handle.on_fork(forking.parent));
    }
}
