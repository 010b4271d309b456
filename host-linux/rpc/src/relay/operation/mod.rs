//! Watching and reconfiguring a relay while it runs, from another thread.
//!
//! It is for the `nfsrdma` command, and is not part of the stable interface.

mod report;

pub use super::identity::Identity;
pub use report::*;

use super::Upstream;
use crate::{Error, ScopedNet};
use mio::Waker;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a call may go unanswered, unless [`Settings`] say otherwise.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a relay that is told to stop goes on answering the calls in flight.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// What a message may have besides the data of one READ or WRITE.
pub const HEADER_ROOM: u32 = 64 << 10;
/// How long the threads are given to report.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);
/// The most requests for a report that wait for one thread.
const MAX_REQUESTS: usize = 64;

/// What can change while a relay runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// As [`crate::Options::allow_scoped`]. A client that is no longer allowed is disconnected.
    pub allow: Vec<ScopedNet>,
    /// Where new clients go. A proxy uses only the addresses.
    pub upstream: Upstream,
    /// The most connections from one client address.
    pub max_per_address: Option<usize>,
    /// How long a call may go unanswered before its client is disconnected.
    pub call_timeout: Duration,
}

/// What other threads have left for one of a relay's threads.
pub(super) struct Mailbox {
    pub waker: Arc<Waker>,
    mail: Mutex<Mail>,
}

#[derive(Default)]
pub(super) struct Mail {
    pub settings: Option<Settings>,
    pub report_requests: Vec<SyncSender<Report>>,
}

impl Mailbox {
    pub fn new(waker: Waker) -> Self {
        Self { waker: Arc::new(waker), mail: Mutex::default() }
    }

    pub fn take(&self) -> Mail {
        std::mem::take(&mut lock(&self.mail))
    }

    fn post(&self, put: impl FnOnce(&mut Mail)) {
        put(&mut lock(&self.mail));
        // Writing to an eventfd cannot fail.
        self.waker.wake().ok();
    }
}

/// Nothing that a relay's threads share is left half changed by a panic.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A handle on a relay and all its threads.
#[derive(Clone)]
pub struct Control {
    pub(super) mailboxes: Vec<Arc<Mailbox>>,
    pub(super) is_gateway: bool,
}

impl std::fmt::Debug for Control {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}

impl Control {
    /// Checks the settings as at the start, and has the relay use them. An error changes nothing.
    pub fn apply(&self, mut settings: Settings) -> Result<(), Error> {
        if self.is_gateway {
            settings.upstream.prepare()?;
        }
        for mailbox in &self.mailboxes {
            mailbox.post(|mail| mail.settings = Some(settings.clone()));
        }
        Ok(())
    }

    /// What all the threads have done and are doing. There is none if one does not answer in time.
    pub fn report(&self) -> Option<Report> {
        let (sender, reports) = sync_channel(self.mailboxes.len());
        for mailbox in &self.mailboxes {
            mailbox.post(|mail| {
                mail.report_requests.truncate(MAX_REQUESTS - 1);
                mail.report_requests.push(sender.clone());
            });
        }
        let deadline = Instant::now() + REPORT_TIMEOUT;
        let next = || reports.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
        let mut all = next()?;
        for _ in 1..self.mailboxes.len() {
            all.add(next()?);
        }
        Some(all)
    }
}
