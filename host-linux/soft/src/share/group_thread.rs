//! The group thread: a thread that holds a group's sockets and its member's claims, and serves newcomers.
//!
//! It has a descriptor table of its own. So the program never sees the group's descriptors, they do
//! not push its own beyond what `select` takes, and `fork` does not copy them. In that table a
//! number means another file than elsewhere in the process. So the thread runs none of the
//! program's code, logs nothing, and takes descriptors in and out only through its Unix socket.

use super::common::Common;
use super::group::{Group, receive_descriptors, send_descriptors};
use super::join::{JOIN_TIMEOUT, Wanted, join};
use super::ledger::{Ledger, Range};
use super::steering::steer_by_owner;
use super::{NotJoined, Secret};
use crate::Scoped;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use socket2::{Domain, Socket, Type};
use std::io::{self, ErrorKind, Read};
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

/// How long the thread may take over a call. It never waits for anything once it has joined.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it pauses when the machine is short of descriptors or memory.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(10);

type Call = Box<dyn FnOnce(&mut State) + Send>;

/// The facts about a group that the rest of the process needs.
#[derive(Clone, Copy)]
pub(super) struct Facts {
    pub address: SocketAddr,
    pub secret: Secret,
    pub may_have_narrower: bool,
}

pub(crate) struct GroupThread {
    pub(super) facts: Facts,
    calls: mpsc::Sender<Call>,
    /// A byte on it announces a call, and its end stops the thread.
    channel: Socket,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The process in which the thread exists.
    process: u32,
}

impl GroupThread {
    /// Starts the thread, and waits until it holds the group.
    pub fn start(wanted: Wanted) -> Result<Self, NotJoined> {
        let (channel, far_end) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
        let (calls, incoming) = mpsc::channel();
        let (report, reported) = mpsc::channel();
        let far_fd = far_end.as_raw_fd();
        let body = move || match State::new(far_fd, wanted) {
            Ok(state) => {
                let Group { address, secret, may_have_narrower, .. } = state.group;
                report.send(Ok(Facts { address, secret, may_have_narrower })).ok();
                state.run(&incoming);
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let builder = std::thread::Builder::new().name("nfsrdma-group".into());
        let thread = nfsrdma_progress::with_asynchronous_signals_blocked(|| builder.spawn(body))?;
        let facts = match reported.recv_timeout(JOIN_TIMEOUT + CALL_TIMEOUT) {
            Ok(facts) => facts?,
            Err(_) => {
                // The thread may yet copy this descriptor, so its number must not be reused.
                let _ = far_end.into_raw_fd();
                return Err(io::Error::from(ErrorKind::TimedOut).into());
            }
        };
        let thread = Mutex::new(Some(thread));
        Ok(Self { facts, calls, channel, thread, process: std::process::id() })
    }

    /// Runs `call` on the thread. Neither it nor its result may hold a descriptor.
    fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut State) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let gone = || io::Error::other("the thread that holds the shared sockets is gone");
        if self.process != std::process::id() {
            return Err(gone());
        }
        let (answer, answered) = mpsc::channel();
        let call = Box::new(move |state: &mut State| drop(answer.send(call(state))));
        self.calls.send(call).map_err(|_| gone())?;
        self.channel.send_with_flags(&[0], libc::MSG_NOSIGNAL)?;
        answered.recv_timeout(CALL_TIMEOUT).map_err(|_| gone())?
    }

    pub(super) fn with_ledger<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Ledger) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.call(|state| call(&state.group.ledger))
    }

    /// Takes `slot` in place of the one that it has. Returns false if another member has it.
    pub(super) fn take_slot(&self, slot: u8) -> io::Result<bool> {
        self.call(move |state| state.take_slot(slot))
    }

    /// Makes this a member with these addresses, and returns the socket of its slot.
    pub(super) fn enter(&self, slot: u8, addresses: Vec<Scoped>) -> io::Result<Socket> {
        self.call(move |state| state.enter(slot, addresses))?;
        let mut descriptors = Vec::new();
        receive_descriptors(&self.channel, &mut [0], &mut descriptors)?;
        descriptors.pop().map(Socket::from).ok_or(ErrorKind::UnexpectedEof.into())
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.channel.as_raw_fd()
    }

    /// Frees its slot and claims, and closes its copies of the sockets.
    pub(super) fn stop(&self) {
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        // In a forked child the channel, if it is still open, leads to the parent's thread.
        if self.process != std::process::id() {
            std::mem::forget(thread);
        } else if let Some(thread) = thread
            && self.channel.shutdown(Shutdown::Both).is_ok()
        {
            thread.join().ok();
        }
    }
}

impl Drop for GroupThread {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Gives the calling thread a descriptor table that has only `kept`, and returns that.
fn own_table(kept: RawFd) -> io::Result<(Socket, Vec<OwnedFd>)> {
    let close_range = |first: u32, last: u32| {
        // SAFETY: the call first gives this thread a copy of the table, and closes descriptors only
        // in the copy. The thread owns none, and never uses those of the other threads.
        match unsafe {
            libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    close_range(kept as u32 + 1, u32::MAX)?;
    if kept > 0 {
        close_range(0, kept as u32 - 1)?;
    }
    // SAFETY: `kept` was open when the table was copied, and nothing else owns it in the copy.
    let channel = unsafe { Socket::from_raw_fd(kept) };
    // These take the numbers of the standard streams, so that a panic's message goes to no socket.
    let idle = (0..3).map(|_| eventfd(0, EventfdFlags::NONBLOCK)).collect::<Result<_, _>>()?;
    Ok((channel, idle))
}

/// What the thread owns.
struct State {
    group: Group,
    /// It is there once this is a member. A watcher's group thread never is.
    common: Option<Common>,
    slot: Option<u8>,
    /// Whether it has founded the group, and still has the slot to which all packets were steered.
    has_founders_slot: bool,
    channel: Socket,
    epoll: OwnedFd,
    _standard_streams: Vec<OwnedFd>,
}

const CHANNEL: u64 = 0;
const LISTENER: u64 = 1;
const COMMON: u64 = 2;

impl State {
    fn new(channel: RawFd, wanted: Wanted) -> Result<Self, NotJoined> {
        let (channel, _standard_streams) = own_table(channel)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(io::Error::from)?;
        let (group, has_founders_slot) = join(wanted)?;
        let slot = match wanted {
            Wanted::Covering(_, slot) if has_founders_slot => Some(slot),
            _ => None,
        };
        let state = Self {
            group,
            common: None,
            slot,
            has_founders_slot,
            channel,
            epoll,
            _standard_streams,
        };
        state.watch(&state.channel, CHANNEL)?;
        state.watch(&state.group.listener, LISTENER)?;
        Ok(state)
    }

    /// An event wakes one group thread of those that sleep, so never a stopped one.
    fn watch(&self, source: impl AsFd, token: u64) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::EXCLUSIVE;
        Ok(epoll::add(&self.epoll, source, EventData::new_u64(token), flags)?)
    }

    fn take_slot(&mut self, slot: u8) -> io::Result<bool> {
        if self.slot == Some(slot) {
            return Ok(true);
        }
        if let Some(old) = self.slot.take() {
            self.group.ledger.release(Range::of_slot(old));
        }
        self.has_founders_slot = false;
        self.slot = self.group.ledger.claim(Range::of_slot(slot), slot)?.then_some(slot);
        Ok(self.slot.is_some())
    }

    fn enter(&mut self, slot: u8, addresses: Vec<Scoped>) -> io::Result<()> {
        let Group { sockets, ledger, secret, .. } = &self.group;
        for address in &addresses {
            ledger.share(Range::of_addresses((*address).into(), secret), slot)?;
        }
        self.common = Some(Common::new(&self.group, slot, addresses)?);
        self.watch(&sockets[0], COMMON)?;
        if !self.has_founders_slot {
            steer_by_owner(&sockets[0])?;
        }
        send_descriptors(&self.channel, &[0], &[sockets[usize::from(slot) + 1].as_fd()])
    }

    fn run(mut self, calls: &mpsc::Receiver<Call>) {
        let mut events = [MaybeUninit::uninit(); 3];
        loop {
            let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, None) else {
                std::thread::sleep(SHORTAGE_PAUSE);
                continue;
            };
            for event in events {
                let result = match (event.data.u64(), &mut self.common) {
                    (LISTENER, _) => self.group.serve_newcomers(),
                    (COMMON, Some(common)) => common.forward_all(&self.group),
                    _ if matches!((&self.channel).read(&mut [0]), Ok(1)) => {
                        calls.try_iter().for_each(|call| call(&mut self));
                        Ok(())
                    }
                    _ => return,
                };
                if result.is_err() {
                    std::thread::sleep(SHORTAGE_PAUSE);
                }
            }
        }
    }
}
