//! The card's state, and the thread that moves its packets.

use crate::{Model, NAME, cm, verbs};
use nfsrdma_abi::*;
use nfsrdma_core::{Completion, Cq, Event, Memory, MemoryFault, Pd, Qp};
use nfsrdma_soft::SoftDevice;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::io::Read;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard};

pub struct Shared(Mutex<State>);

/// The maps are keyed by the address of the C object.
pub struct State {
    pub soft: SoftDevice,
    pub model: Model,
    pub context: usize,
    /// The other end of the context's descriptors, which shows when they have been closed.
    kernel: Option<UnixStream>,
    pub ids: HashMap<usize, cm::CmId>,
    pub cm_events: HashMap<usize, EventQueue<cm::CmEvent>>,
    pub completion_events: HashMap<usize, EventQueue<usize>>,
    pub pds: HashMap<usize, Pd>,
    pub cqs: HashMap<usize, Cq>,
    pub qps: HashMap<usize, Qp>,
    /// What `ibv_modify_qp` has put in each queue pair's path.
    pub traffic_classes: HashMap<usize, u8>,
    /// Whether the latest address to be resolved was the card's own link-local one.
    pub connects_link_local: bool,
    /// An ID or completion queue for each event that is yet to be acknowledged.
    pub unacknowledged: Vec<usize>,
    /// Failed sends that are held back until after the flushed receives: each one's completion
    /// queue, its completion, and whether it may be polled yet.
    pub late: Vec<(usize, Completion, bool)>,
    pub pinned: u64,
    pub registrations: usize,
    pub misuse: Vec<&'static str>,
    pub frozen: bool,
    pub removed: bool,
    pub refuses_sends: bool,
    pub is_short: bool,
    pub has_addresses: bool,
    pub sysfs: tempfile::TempDir,
    pub stopping: bool,
}

/// What the libraries hand out: the C struct, followed by a reference to its card.
#[repr(C)]
struct Object<T> {
    public: T,
    card: &'static Shared,
}

/// Events, and a descriptor that is readable while there are any.
pub struct EventQueue<T> {
    fd: OwnedFd,
    pub events: VecDeque<T>,
}

/// Registered memory whose locations are addresses in this process.
struct Pointers;

impl Memory for Pointers {
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault> {
        // SAFETY: the core has checked that the range is within a region from `ibv_reg_mr`, whose
        // caller keeps that memory mapped until `ibv_dereg_mr`. `out` is the device's own buffer.
        unsafe { out.as_mut_ptr().copy_from(location as *const u8, out.len()) };
        Ok(())
    }

    fn write(&mut self, location: u64, data: &[u8]) -> Result<(), MemoryFault> {
        // SAFETY: the core has checked that the range is within a writable region from
        // `ibv_reg_mr`, whose caller keeps that memory mapped until `ibv_dereg_mr`. `data` is the
        // device's own buffer.
        unsafe { data.as_ptr().copy_to(location as *mut u8, data.len()) };
        Ok(())
    }
}

/// The card of an object, and its state.
///
/// # Safety
///
/// `object` came from [`Shared::make`], and has not been freed.
pub unsafe fn enter<T>(object: *mut T) -> (&'static Shared, MutexGuard<'static, State>) {
    // SAFETY: by this function's requirement `object` is the first field of a live `Object<T>`,
    // which is `repr(C)`.
    let card = unsafe { (*object.cast::<Object<T>>()).card };
    (card, card.lock())
}

/// # Safety
///
/// As for [`enter`]. Nobody uses it afterwards.
pub unsafe fn free<T>(object: *mut T) -> c_int {
    // SAFETY: by this function's requirement `object` is the pointer that `make` got from
    // `Box::into_raw`, and nothing uses it again.
    drop(unsafe { Box::from_raw(object.cast::<Object<T>>()) });
    0
}

/// Sets `errno`, and gives -1.
pub fn fail(errno: c_int) -> c_int {
    // SAFETY: `__errno_location` returns a valid pointer to this thread's `errno`.
    unsafe { *libc::__errno_location() = errno };
    -1
}

impl Shared {
    pub fn new(model: Model, address: IpAddr) -> &'static Self {
        let state = State {
            soft: SoftDevice::open(&nfsrdma_soft::Options::new(address)).unwrap(),
            model,
            context: 0,
            kernel: None,
            ids: HashMap::new(),
            cm_events: HashMap::new(),
            completion_events: HashMap::new(),
            pds: HashMap::new(),
            cqs: HashMap::new(),
            qps: HashMap::new(),
            traffic_classes: HashMap::new(),
            connects_link_local: false,
            unacknowledged: Vec::new(),
            late: Vec::new(),
            pinned: 0,
            registrations: 0,
            misuse: Vec::new(),
            frozen: false,
            removed: false,
            refuses_sends: false,
            is_short: false,
            has_addresses: true,
            sysfs: crate::sysfs::make(&model, address),
            stopping: false,
        };
        let shared = &*Box::leak(Box::new(Self(Mutex::new(state))));
        shared.lock().open(shared);
        shared
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn make<T>(&'static self, public: T) -> *mut T {
        Box::into_raw(Box::new(Object { public, card: self })).cast()
    }

    pub fn run(&'static self) {
        let socket = self.lock().soft.as_fd().try_clone_to_owned().unwrap();
        loop {
            let mut state = self.lock();
            state.progress(self);
            if state.stopping {
                return;
            }
            let interest = if state.frozen { PollFlags::empty() } else { PollFlags::IN };
            drop(state);
            let pause = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
            poll(&mut [PollFd::new(&socket, interest)], Some(&pause)).ok();
        }
    }
}

impl State {
    /// Gives it a new context, as when its driver is loaded.
    pub fn open(&mut self, card: &'static Shared) {
        let mut device = ibv_device { transport_type: self.model.transport, ..Default::default() };
        device.name.iter_mut().zip(NAME.bytes()).for_each(|(to, from)| *to = from as _);
        let (kernel, ours) = UnixStream::pair().unwrap();
        kernel.set_nonblocking(true).unwrap();
        let context = ibv_context {
            device: card.make(device),
            ops: verbs::operations(),
            async_fd: ours.try_clone().unwrap().into_raw_fd(),
            cmd_fd: ours.into_raw_fd(),
            ..Default::default()
        };
        self.context = card.make(context) as usize;
        self.kernel = Some(kernel);
        self.frozen = false;
        self.removed = false;
    }

    pub fn is_open(&mut self) -> bool {
        self.kernel.as_mut().is_some_and(|kernel| kernel.read(&mut [0]).is_err())
    }

    pub fn remove(&mut self) {
        self.frozen = true;
        self.removed = true;
        self.raise_on_device(RDMA_CM_EVENT_DEVICE_REMOVAL);
    }

    pub fn fail_over(&mut self, card: &'static Shared) {
        for id in self.ids.values_mut().filter(|id| id.on_device) {
            if let Some(listener) = id.listener.take() {
                self.soft.core_mut().unlisten(listener).unwrap();
            }
        }
        self.raise_on_device(RDMA_CM_EVENT_ADDR_CHANGE);
        self.open(card);
    }

    fn raise_on_device(&mut self, event: u32) {
        let on_device = self.ids.iter().filter(|(_, id)| id.on_device).map(|(id, _)| *id);
        for id in on_device.collect::<Vec<_>>() {
            self.raise_cm_event(id, event, 0, &[]);
        }
    }

    pub fn require(&mut self, fine: bool, misuse: &'static str) -> bool {
        self.misuse.extend((!fine).then_some(misuse));
        fine
    }

    pub fn send(&mut self) {
        if !self.frozen {
            self.soft.flush(&mut Pointers);
        }
    }

    fn progress(&mut self, card: &'static Shared) {
        if self.frozen {
            return;
        }
        self.soft.receive(&mut Pointers).unwrap();
        self.send();
        for (raw, _, due) in &mut self.late {
            *due = true;
            // SAFETY: `ibv_destroy_cq` removes a queue's entries from `late` before it frees the
            // queue, under the lock that is held here.
            let channel = unsafe { (*(*raw as *mut ibv_cq)).channel } as usize;
            self.completion_events.get_mut(&channel).into_iter().for_each(|queue| queue.push(*raw));
        }
        while let Some(event) = self.soft.core_mut().poll_event() {
            match event {
                Event::Completion(cq) => self.raise_completion_event(cq),
                Event::CqOverflow(_) => self.misuse.push("a completion queue overflowed"),
                Event::Connection(connection, event) => self.on_event(card, connection, event),
                _ => {}
            }
        }
    }

    fn raise_completion_event(&mut self, cq: Cq) {
        let Some((&raw, _)) = self.cqs.iter().find(|(_, known)| **known == cq) else { return };
        // SAFETY: `ibv_destroy_cq` removes a queue from `cqs` before it frees it, under the lock
        // that is held here.
        let channel = unsafe { (*(raw as *mut ibv_cq)).channel } as usize;
        self.completion_events.get_mut(&channel).into_iter().for_each(|queue| queue.push(raw));
    }
}

impl<T> EventQueue<T> {
    pub fn open() -> Self {
        Self { fd: eventfd(0, EventfdFlags::CLOEXEC).unwrap(), events: VecDeque::new() }
    }

    pub fn fd(&self) -> c_int {
        self.fd.as_raw_fd()
    }

    pub fn push(&mut self, event: T) {
        self.events.push_back(event);
        rustix::io::write(&self.fd, &1u64.to_ne_bytes()).unwrap();
    }

    /// Takes the next event. The error is for a call that would never return.
    pub fn pop(&mut self) -> Result<Option<T>, &'static str> {
        if !fcntl_getfl(&self.fd).unwrap().contains(OFlags::NONBLOCK) {
            return Err("a channel was read that may block");
        }
        if self.events.len() <= 1 {
            rustix::io::read(&self.fd, &mut [0; 8]).ok();
        }
        Ok(self.events.pop_front())
    }
}
