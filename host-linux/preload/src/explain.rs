//! What `--explain` logs: refused calls, failed work, and queue pairs that stall. Packets that fail
//! their ICRC are logged even without it.

use crate::settings::SETTINGS;
use nfsrdma_core::qp::{Failure, WaitingFor};
use nfsrdma_core::{Completion, DropReason, Obstacle, Qp, Status};
use nfsrdma_soft::SoftDevice;
use std::collections::HashMap;
use std::fmt::Arguments;
use std::time::{Duration, Instant};

const STALL: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Anyone can send bad packets, so they get a line at most this often.
const ICRC_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Writes a line with one system call, and takes no lock that a fork could leave held. Errors are
/// ignored, because a closed stderr is no reason to fail.
pub fn log(message: Arguments<'_>) {
    let line = format!("nfsrdma[{}]: {message}\n", std::process::id());
    // SAFETY: the pointer and the length are those of `line`, which outlives the call.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

pub fn explain(message: Arguments<'_>) {
    if SETTINGS.explain {
        log(message);
    }
}

/// For `--counters`.
pub fn log_counters(device: &SoftDevice) {
    if SETTINGS.counters {
        let counters = device.core().counters();
        let dropped: u64 = counters.drops().map(|(_, count)| count).sum();
        log(format_args!(
            "sent {} bytes in {} packets, of which {} were resent; received {} bytes in {} packets, of which {dropped} were dropped",
            counters.bytes_sent,
            counters.packets_sent,
            counters.packets_resent,
            counters.bytes_received,
            counters.packets_received
        ));
    }
}

/// Remembers what has been logged for each queue pair, so that it is logged once.
#[derive(Default)]
pub struct Explainer {
    failures: HashMap<Qp, Failure>,
    stalls: HashMap<Qp, (WaitingFor, Option<Obstacle>)>,
    /// When to check for stalls again. It is set while a queue pair may have work.
    pub next_check: Option<Instant>,
    /// The count of wrong ICRCs that was last logged, and when.
    bad_icrcs: u64,
    bad_icrcs_logged: Option<Instant>,
}

impl Explainer {
    /// Of the flushes that follow one failure, only the first is logged.
    #[cold]
    pub fn on_failed(&mut self, device: &SoftDevice, completion: &Completion) {
        let Completion { id, qp, kind, status, .. } = *completion;
        let Some(cause) = device.core().failure(qp).ok().flatten().filter(|_| SETTINGS.explain)
        else {
            return;
        };
        if self.failures.insert(qp, cause) != Some(cause) || status != Status::Flushed {
            let qpn = qp.number();
            log(format_args!("queue pair {qpn}: {kind:?} with wr_id {id}: {status}: {cause}"));
        }
    }

    /// No call fails and no event comes for such packets, so the user could not tell otherwise.
    pub fn check_icrcs(&mut self, device: &SoftDevice) {
        let count = device.core().counters().dropped(DropReason::BadIcrc);
        if count != self.bad_icrcs
            && self.bad_icrcs_logged.is_none_or(|time| time.elapsed() >= ICRC_LOG_INTERVAL)
            && let Some(source) = device.last_bad_icrc_source()
        {
            self.bad_icrcs = count;
            self.bad_icrcs_logged = Some(Instant::now());
            log(format_args!(
                "dropping packets from {source} ({count} so far): {}",
                Obstacle::BadIcrc
            ));
        }
    }

    pub fn forget(&mut self, qp: Qp) {
        self.failures.remove(&qp);
    }

    pub fn on_post(&mut self) {
        if SETTINGS.explain {
            self.next_check.get_or_insert_with(|| Instant::now() + CHECK_INTERVAL);
        }
    }

    pub fn check_stalls(&mut self, device: &SoftDevice, qps: impl Iterator<Item = Qp>) {
        if self.next_check.take_if(|time| *time <= Instant::now()).is_none() {
            return;
        }
        let logged = std::mem::take(&mut self.stalls);
        for qp in qps {
            let Ok(Some(wait)) = device.core().waiting_for(qp, device.now()) else { continue };
            self.on_post();
            if wait.waited > STALL {
                // An obstacle is forgotten at each retry, so only a new one is worth a line.
                let before = logged.get(&qp).filter(|(reason, _)| *reason == wait.reason);
                let obstacle = wait.obstacle.or(before.and_then(|(_, obstacle)| *obstacle));
                self.stalls.insert(qp, (wait.reason, obstacle));
                if before != Some(&(wait.reason, obstacle)) {
                    log(format_args!("queue pair {} has {wait}", qp.number()));
                }
            }
        }
    }
}
