//! The timer that ends the thread's sleep.
//!
//! With a timeout of its own, each `ppoll` would start a kernel timer and then cancel it. Both reprogram
//! the hardware's timer, which in a virtual machine costs more than the packet that ends the sleep.
//! This timer keeps running from one sleep to the next.

use crate::sys::{new_timer, set_timer};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

pub(crate) struct Alarm {
    timer: OwnedFd,
    /// When it expires, or has expired. Only the thread uses it.
    set_for: Mutex<Option<Instant>>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self { timer: new_timer()?, set_for: Mutex::new(None) })
    }

    /// Makes the descriptor readable at `deadline`, or at an earlier one that is still to come.
    pub fn expire_by(&self, now: Instant, deadline: Option<Instant>) {
        let mut set_for = self.set_for.lock().unwrap_or_else(PoisonError::into_inner);
        let will_do = |time| time > now && deadline.is_none_or(|deadline| time <= deadline);
        if !set_for.map_or(deadline.is_none(), will_do) {
            set_timer(&self.timer, deadline.map(|time| time.saturating_duration_since(now)));
            *set_for = deadline;
        }
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.timer.as_raw_fd()
    }
}
