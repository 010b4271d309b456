//! An endpoint with a progress thread, which answers its peers while the application is elsewhere.

use crate::error::system;
use crate::{Endpoint, Error};
use nfsrdma_progress::{Descriptors, Device, DeviceFailed, Gone};
use std::os::fd::AsFd;
use std::time::Duration;

/// An endpoint, and what is done with its events on whichever thread drives it.
pub(crate) trait Driven: Device {
    fn endpoint(&mut self) -> &mut Endpoint;
}

/// The thread only drives the endpoint. Its events stay queued for the application.
pub(crate) struct Background(pub Endpoint);

impl Device for Background {
    fn receive(&mut self) -> Result<bool, DeviceFailed> {
        self.0.drive().map(|()| false).map_err(|_| DeviceFailed)
    }

    fn flush(&mut self) {
        self.0.flush();
    }

    fn timeout(&self) -> Option<Duration> {
        self.0.device_timeout()
    }
}

impl Driven for Background {
    fn endpoint(&mut self) -> &mut Endpoint {
        &mut self.0
    }
}

pub(crate) struct ProgressThread<T: Driven>(nfsrdma_progress::ProgressThread<T>);

impl<T: Driven> ProgressThread<T> {
    pub fn start(mut driven: T) -> Result<Self, Error> {
        driven.endpoint().close_on_fork();
        let descriptors = Descriptors::new(driven.endpoint().as_fd()).with_thread();
        let started =
            descriptors.and_then(|all| nfsrdma_progress::ProgressThread::start(driven, all));
        started.map(Self).map_err(system("start a thread"))
    }

    /// Runs `work` with the endpoint locked, unless that has been closed.
    ///
    /// # Panics
    ///
    /// An earlier panic with the endpoint locked, in any thread, is passed on to the caller.
    pub fn if_open<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let result = self.0.with(work);
        let has_panicked = matches!(result, Err(Gone::Panicked)) && !std::thread::panicking();
        assert!(!has_panicked, "an earlier panic has left the nfsrdma endpoint unusable");
        result.ok()
    }

    /// As [`Self::if_open`], for the owner, which alone closes it.
    pub fn with<R>(&self, work: impl FnOnce(&mut Endpoint) -> R) -> R {
        self.if_open(|driven| work(driven.endpoint())).expect("the endpoint is open")
    }

    /// Ends the thread, and disconnects the peers.
    pub fn close(&self) {
        self.0.close();
    }
}
