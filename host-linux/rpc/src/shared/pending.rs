//! One call of a shared client, from when it is made until its outcome is taken.

use crate::*;
use std::mem::replace;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

/// A call that is yet to be sent. Its first part is its header, whose XID is yet to be set.
pub(super) struct Outgoing {
    pub parts: Vec<Bytes>,
    pub own: OwnBuffers,
}

enum Stage {
    Queued(Outgoing),
    Sent,
    Over(Result<Reply, Error>),
    /// Its outcome has been taken.
    Taken,
}

struct State {
    stage: Stage,
    waker: Option<Waker>,
}

/// What a call's owner shares with the dispatcher. Its lock is taken after the endpoint's, if at all,
/// so cancelling never waits for that.
pub(super) struct Status {
    state: Mutex<State>,
    ended: Condvar,
    pub timeout: Duration,
}

impl Status {
    pub fn new(call: Outgoing, timeout: Duration) -> Self {
        let state = Mutex::new(State { stage: Stage::Queued(call), waker: None });
        Self { state, ended: Condvar::new(), timeout }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `send` try the call. Returns `None` if it has been cancelled.
    pub fn try_send(
        &self,
        send: impl FnOnce(&mut Outgoing) -> Result<(), SendError>,
    ) -> Option<Result<(), SendError>> {
        let stage = &mut self.lock().stage;
        let Stage::Queued(call) = stage else { return None };
        Some(send(call).map(|()| *stage = Stage::Sent))
    }

    /// Only a call's first outcome counts.
    pub fn finish(&self, outcome: Result<Reply, Error>) {
        let mut state = self.lock();
        if let Stage::Queued(_) | Stage::Sent = state.stage {
            state.stage = Stage::Over(outcome);
            let waker = state.waker.take();
            drop(state);
            self.ended.notify_all();
            waker.into_iter().for_each(Waker::wake);
        }
    }
}

impl State {
    fn take_outcome(&mut self) -> Option<Result<Reply, Error>> {
        match replace(&mut self.stage, Stage::Taken) {
            Stage::Over(outcome) => Some(outcome),
            Stage::Taken => Some(Err(SendError::UnknownXid.into())),
            unfinished => {
                self.stage = unfinished;
                None
            }
        }
    }
}

/// A call in flight. Dropping it cancels it. With the `tokio` feature it is also a future.
#[must_use = "dropping it cancels the call"]
pub struct PendingCall {
    pub(super) status: Arc<Status>,
    pub(super) _client: SharedClient,
}

impl std::fmt::Debug for PendingCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingCall").field("is_over", &self.is_over()).finish_non_exhaustive()
    }
}

impl PendingCall {
    /// Blocks until the reply, the timeout or [`Self::cancel`]. It gives the outcome once, and
    /// afterwards [`SendError::UnknownXid`]. A reply that says the call was not run is an error.
    pub fn wait(&self) -> Result<Reply, Error> {
        let mut state = self.status.lock();
        loop {
            if let Some(outcome) = state.take_outcome() {
                return outcome;
            }
            state = self.status.ended.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_over(&self) -> bool {
        matches!(self.status.lock().stage, Stage::Over(_) | Stage::Taken)
    }

    /// Ends it with [`Error::Cancelled`], from any thread, unless it is over. A call that is still
    /// queued is never sent. ONC RPC cannot stop one that has been sent, so its reply is discarded,
    /// and its buffers are dropped only then.
    pub fn cancel(&self) {
        self.status.finish(Err(Error::Cancelled));
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        self.cancel();
    }
}

#[cfg(feature = "tokio")]
impl Future for PendingCall {
    type Output = Result<Reply, Error>;

    fn poll(
        self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        let mut state = self.status.lock();
        let outcome = state.take_outcome();
        state.waker = outcome.is_none().then(|| context.waker().clone());
        outcome.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
    }
}
