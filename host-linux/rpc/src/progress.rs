//! An endpoint with a progress thread, which answers its peers while the application is elsewhere.

use crate::error::system;
use crate::{Endpoint, Error};
use nfsrdma_progress::{Descriptors, Device, DeviceFailed};
use std::os::fd::AsFd;
use std::time::Duration;

/// The thread only drives the endpoint. Its events stay queued for the application.
struct Background(Endpoint);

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

pub(crate) struct ProgressThread(nfsrdma_progress::ProgressThread<Background>);

impl ProgressThread {
    pub fn start(mut endpoint: Endpoint) -> Result<Self, Error> {
        endpoint.close_on_fork();
        let started = Descriptors::new(endpoint.as_fd()).with_thread().and_then(|descriptors| {
            nfsrdma_progress::ProgressThread::start(Background(endpoint), descriptors)
        });
        started.map(Self).map_err(system("start a thread"))
    }

    /// Runs `work` with the endpoint locked.
    ///
    /// # Panics
    ///
    /// An earlier panic with the endpoint locked, in any thread, is passed on to the caller.
    pub fn with<T>(&self, work: impl FnOnce(&mut Endpoint) -> T) -> T {
        // Only dropping closes it, so a panic is the one reason for an error.
        let result = self.0.with(|background| work(&mut background.0));
        result.expect("an earlier panic has left the nfsrdma endpoint unusable")
    }
}
