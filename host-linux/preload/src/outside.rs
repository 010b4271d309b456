//! The thread that brings faults to the device: from `--at`, from `nfsrdma raise`, and from this machine's links.

use crate::explain::log;
use crate::faults::{apply, update_ports};
use crate::host::Host;
use crate::link;
use crate::settings::{SETTINGS, Timed};
use nfsrdma_progress::ProgressThread;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

pub struct Outside {
    /// `nfsrdma raise` writes one fault to it, and reads back `ok`, or why that was refused.
    requests: Option<UnixListener>,
    changes: Option<OwnedFd>,
    timed: &'static [Timed],
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Outside {
    /// It applies the faults that are already due, so that the program's first call sees them.
    pub fn open(host: &mut Host) -> Self {
        let name = SocketAddr::from_abstract_name(format!("nfsrdma/raise/{}", std::process::id()));
        let requests = name.and_then(|name| UnixListener::bind_addr(&name)).ok();
        let changes =
            host.address.all.iter().any(|own| !own.ip.is_loopback()).then(link::changes).flatten();
        let mut outside = Self { requests, changes, timed: &SETTINGS.faults };
        update_ports(host);
        outside.apply_due(host);
        outside
    }

    fn apply_due(&mut self, host: &mut Host) {
        while let [Timed(time, fault), later @ ..] = self.timed
            && *time <= now()
        {
            self.timed = later;
            _ = apply(host, fault)
                .inspect_err(|refusal| log(format_args!("--at {fault}: {refusal}")));
        }
    }

    /// It ends only if the program closes its descriptors.
    pub fn run(mut self, progress: &ProgressThread<Host>) {
        loop {
            let descriptors =
                [self.requests.as_ref().map(AsFd::as_fd), self.changes.as_ref().map(AsFd::as_fd)];
            let mut waits = Vec::from_iter(
                descriptors.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)),
            );
            let timeout = self
                .timed
                .first()
                .and_then(|next| Timespec::try_from(next.0.saturating_sub(now())).ok());
            _ = poll(&mut waits, timeout.as_ref());
            if waits.iter().any(|wait| wait.revents().contains(PollFlags::NVAL)) {
                return std::mem::forget(self);
            }
            let is_asked = waits.first().is_some_and(|first| !first.revents().is_empty());
            if let Some(requests) = self.requests.as_ref().filter(|_| is_asked) {
                // With no descriptor left, the request stays, and would wake this thread at once.
                _ = requests
                    .accept()
                    .and_then(|(stream, _)| serve(stream, progress))
                    .inspect_err(|_| std::thread::sleep(Duration::from_millis(10)));
            }
            while self
                .changes
                .as_ref()
                .is_some_and(|changes| rustix::io::read(changes, &mut [0; 64]).is_ok())
            {
            }
            _ = progress.with(|host| {
                update_ports(host);
                self.apply_due(host);
            });
        }
    }
}

fn serve(stream: UnixStream, progress: &ProgressThread<Host>) -> io::Result<()> {
    let asker = rustix::net::sockopt::socket_peercred(&stream)?.uid;
    let refusal = if asker.is_root() || asker == rustix::process::geteuid() {
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        let fault = io::read_to_string((&stream).take(64))?;
        progress
            .with(|host| apply(host, &fault))
            .ok()
            .and_then(Result::err)
            .map(|why| why.to_string())
    } else {
        Some("only root and the program's own user may raise events".into())
    };
    (&stream).write_all(refusal.as_deref().unwrap_or("ok").as_bytes())
}
