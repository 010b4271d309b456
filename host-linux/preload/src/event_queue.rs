//! The event queues behind completion channels, contexts and CM event channels.

use crate::object::Exported;
use crate::refusal::{Refusal, Result};
use rustix::net::{SocketAddrUnix, bind, getsockname};
use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixDatagram;

const CHANNEL_NAME: &str = "nfsrdma/channel/";

/// Whether an open descriptor is that of a CM event channel. It takes no lock, and allocates nothing.
pub fn is_event_channel(fd: RawFd) -> bool {
    // SAFETY: the descriptor is only asked for its name.
    let name = getsockname(unsafe { BorrowedFd::borrow_raw(fd) })
        .ok()
        .and_then(|name| SocketAddrUnix::try_from(name).ok());
    name.is_some_and(|name| {
        name.abstract_name().is_some_and(|name| name.starts_with(CHANNEL_NAME.as_bytes()))
    })
}

/// The descriptor of an event queue, which is readable exactly while that has an event.
///
/// It is a socket pair and not an eventfd, because `MSG_PEEK` then lets a thread sleep on it without
/// consuming anything, with `O_NONBLOCK` and `SA_RESTART` honoured as on the kernel's channels.
pub struct EventFd {
    reader: UnixDatagram,
    writer: UnixDatagram,
    readable: bool,
}

impl EventFd {
    pub fn new() -> Result<Self> {
        let (reader, writer) = UnixDatagram::pair()
            .map_err(|error| Refusal::system(&error, "no descriptor is left"))?;
        Ok(Self { reader, writer, readable: false })
    }

    /// For a CM event channel, to which the real librdmacm may write a command. That fails with EPIPE.
    pub fn refusing_commands(self) -> Self {
        let name = format!("{CHANNEL_NAME}{:x}", fastrand::u64(..));
        _ = SocketAddrUnix::new_abstract_name(name.as_bytes())
            .and_then(|name| bind(&self.reader, &name));
        _ = self.reader.shutdown(std::net::Shutdown::Write);
        self
    }

    pub fn fd(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    fn set_readable(&mut self, readable: bool) {
        if std::mem::replace(&mut self.readable, readable) == readable {
            return;
        }
        let mut byte = 0u8;
        let buffer = (&raw mut byte).cast();
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        if readable {
            // SAFETY: `buffer` points to `byte`, and the length is 1.
            unsafe { libc::send(self.writer.as_raw_fd(), buffer, 1, flags) };
        } else {
            // SAFETY: `buffer` points to `byte`, which is mutable, and the length is 1.
            unsafe { libc::recv(self.fd(), buffer, 1, flags) };
        }
    }
}

pub struct QueuedEvent {
    /// The address of the object that cannot be destroyed until this event is acknowledged.
    pub about: usize,
    /// The `enum ibv_event_type` of an asynchronous event.
    pub kind: u32,
    /// The `struct rdma_cm_event` of a CM event.
    pub cm_event: Option<Exported>,
}

struct EventQueue {
    event_fd: EventFd,
    events: VecDeque<QueuedEvent>,
}

/// A queue's key is the address of the channel or context through which the program reads it.
#[derive(Default)]
pub struct EventQueues {
    queues: HashMap<usize, EventQueue>,
    /// For each object's address, the events that the program has read and not acknowledged.
    unacknowledged: HashMap<usize, u32>,
}

const CLOSED: Refusal =
    Refusal::Plain(libc::EBADF, "the context or channel is closed, or is the parent process's");

impl EventQueues {
    pub fn open(&mut self, key: usize, event_fd: EventFd) {
        self.queues.insert(key, EventQueue { event_fd, events: VecDeque::new() });
    }

    pub fn close(&mut self, key: usize) {
        self.queues.remove(&key);
    }

    /// It also serves to check that a context or channel is open in this process.
    pub fn fd(&self, key: usize) -> Result<RawFd> {
        self.queues.get(&key).map(|queue| queue.event_fd.fd()).ok_or(CLOSED)
    }

    /// An event for a closed queue is dropped, as nobody could read it.
    pub fn push(&mut self, key: usize, event: QueuedEvent) {
        if let Some(queue) = self.queues.get_mut(&key) {
            queue.events.push_back(event);
            queue.event_fd.set_readable(true);
        }
    }

    pub fn pop(&mut self, key: usize) -> Option<QueuedEvent> {
        let queue = self.queues.get_mut(&key)?;
        let event = queue.events.pop_front()?;
        queue.event_fd.set_readable(!queue.events.is_empty());
        *self.unacknowledged.entry(event.about).or_default() += 1;
        Some(event)
    }

    pub fn unread_about(&self, key: usize, about: usize) -> usize {
        let events = self.queues.get(&key).into_iter().flat_map(|queue| &queue.events);
        events.filter(|event| event.about == about).count()
    }

    /// Removes and returns the unread events about an object.
    pub fn remove_about(&mut self, key: usize, about: usize) -> Vec<QueuedEvent> {
        let Some(queue) = self.queues.get_mut(&key) else { return Vec::new() };
        let (removed, kept) = queue.events.drain(..).partition(|event| event.about == about);
        queue.events = Vec::into(kept);
        queue.event_fd.set_readable(!queue.events.is_empty());
        removed
    }

    pub fn acknowledge(&mut self, about: usize, count: u32) {
        if let Some(left) = self.unacknowledged.get_mut(&about) {
            *left = left.saturating_sub(count);
        }
    }

    pub fn unacknowledged(&self, about: usize) -> u32 {
        self.unacknowledged.get(&about).copied().unwrap_or(0)
    }

    pub fn forget(&mut self, about: usize) {
        self.unacknowledged.remove(&about);
    }
}
