//! Driving the device, on the progress thread or in a call, and dispatching the core's events.

use crate::connections::{events, request};
use crate::explain::{explain, log};
use crate::host::Host;
use crate::memory::ProcessMemory;
use crate::object::Name;
use nfsrdma_abi::*;
use nfsrdma_core::Event;
use nfsrdma_progress::{Device, DeviceFailed, OnPanic};
use std::time::{Duration, Instant};

/// Moves the core's events to the event queues that the program reads.
pub fn dispatch_events(host: &mut Host) {
    while let Some(event) = host.core().poll_event() {
        match event {
            Event::Completion(cq) => host.raise_completion_event(cq),
            Event::CqOverflow(cq) => {
                host.tracker.on_overflow(cq, host.users_of(cq));
                explain(format_args!("a completion queue overflowed: poll it, or enlarge it"));
                host.raise_async_event(Name::Cq(cq), IBV_EVENT_CQ_ERR);
            }
            Event::SrqLimit(srq) => {
                host.raise_async_event(Name::Srq(srq), IBV_EVENT_SRQ_LIMIT_REACHED);
            }
            Event::Qp(qp, event) => {
                let fatal = event as u32 <= IBV_EVENT_QP_ACCESS_ERR;
                if let (true, Ok(Some(cause))) = (fatal, host.core().failure(qp)) {
                    explain(format_args!("queue pair {} failed: {cause}", qp.number()));
                }
                host.raise_async_event(Name::Qp(qp), event as u32);
            }
            Event::Connection(connection, event) => events::on_event(host, connection, event),
            _ => {}
        }
    }
}

impl Device for Host {
    /// The program may be spinning on its memory, where no error could reach it.
    const ON_PANIC: OnPanic = OnPanic::Abort;
    /// A program that sleeps on a channel gets its events from the thread, so a delay is latency.
    const WAKE_DELAY: Duration = Duration::ZERO;
    const BUSY_POLL: Duration = Duration::from_micros(50);

    fn receive(&mut self) -> Result<bool, DeviceFailed> {
        let before = self.core().counters().packets_received;
        let received = match self.tracker.is_on {
            true => self.device.receive(&mut self.tracker),
            false => self.device.receive(&mut ProcessMemory),
        };
        if let Err(error) = received {
            // Posted work can no longer complete, and verbs has no call that would report why.
            log(format_args!("{error}; has the program closed a descriptor of the device's?"));
            std::process::abort();
        }
        let arrived = self.core().counters().packets_received != before;
        if arrived {
            self.explainer.check_icrcs(&self.device);
            dispatch_events(self);
        }
        Ok(arrived)
    }

    fn flush(&mut self) {
        request::send_postponed(self);
        self.device.flush(&mut ProcessMemory);
        dispatch_events(self);
        self.explain_stalls();
    }

    fn is_sending(&self) -> bool {
        self.device.is_sending()
    }

    fn timeout(&self) -> Option<Duration> {
        let check = self.explainer.next_check.into_iter().chain(self.cm.postponed.next_check).min();
        let check = check.map(|time| time.saturating_duration_since(Instant::now()));
        self.device.timeout().into_iter().chain(check).min()
    }
}
