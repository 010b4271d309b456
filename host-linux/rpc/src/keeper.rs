//! A thread that answers an endpoint's peers while its owner is busy elsewhere.
//!
//! A card acknowledges packets by itself. Without this thread, a blocking client that paused
//! between calls, or a server with a slow procedure, would look dead.

use crate::error::system;
use crate::{Endpoint, Error};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// The pause after each wake-up, which keeps the thread out of a busy owner's way.
const STAND_BACK: Duration = Duration::from_millis(1);

struct State {
    endpoint: Endpoint,
    /// The thread is asleep on a timeout that the owner's next change may outdate.
    asleep: bool,
    stopping: bool,
}

pub(crate) struct Keeper {
    state: Arc<Mutex<State>>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Keeper {
    pub fn start(endpoint: Endpoint) -> Result<Self, Error> {
        let start = || {
            let poll = Poll::new()?;
            let waker = Waker::new(poll.registry(), Token(0))?;
            poll.registry().register(
                &mut SourceFd(&endpoint.as_fd().as_raw_fd()),
                Token(1),
                Interest::READABLE,
            )?;
            let state = Arc::new(Mutex::new(State { endpoint, asleep: false, stopping: false }));
            let shared = Arc::clone(&state);
            let thread = std::thread::Builder::new()
                .name("nfsrdma-keeper".into())
                .spawn(move || keep(&shared, poll))?;
            Ok(Self { state, waker, thread: Some(thread) })
        };
        start().map_err(system("start a thread"))
    }

    /// Runs `work` with the endpoint to itself.
    pub fn with<T>(&self, work: impl FnOnce(&mut Endpoint) -> T) -> T {
        let mut state = lock(&self.state);
        let result = work(&mut state.endpoint);
        if std::mem::take(&mut state.asleep) {
            self.waker.wake().ok();
        }
        result
    }
}

fn keep(state: &Mutex<State>, mut poll: Poll) {
    let mut events = Events::with_capacity(2);
    loop {
        let timeout = {
            let mut state = lock(state);
            // The owner's next call meets a device error too, and reports it.
            if state.stopping || state.endpoint.drive().is_err() {
                return;
            }
            state.endpoint.flush();
            state.asleep = true;
            state.endpoint.device_timeout()
        };
        poll.poll(&mut events, timeout).ok();
        std::thread::sleep(STAND_BACK);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        lock(&self.state).stopping = true;
        self.waker.wake().ok();
        self.thread.take().map(JoinHandle::join);
    }
}
