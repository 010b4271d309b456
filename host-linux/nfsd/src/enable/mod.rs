//! Carries out the steps of the core's rule.

mod explain;
#[cfg(test)]
mod tests;

use crate::conf::Settings;
use crate::control::{self, PORTLIST, THREADS};
use crate::root::Root;
use crate::{Error, ErrorKind, Finding, Options, devices, system};
use explain::Complaints;
use nfsrdma_core::listener::{Enabler, Hardware, Observation, Outcome, Policy, Step};
use std::io;
use std::num::NonZeroU16;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// Neither nfsd's files nor a port's state can be polled for a change.
const PAUSE: Duration = Duration::from_millis(250);

/// What [`enable`] has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Enabled {
    /// The listener's port.
    pub port: u16,
    /// Whether it is new.
    pub outcome: Outcome,
}

/// Adds nfsd's RDMA listener, once nfsd has threads and an RDMA port is active, and reads it back.
/// It loads the kernel's transport if need be, is safe to repeat, and never stops a server.
///
/// It needs root. Doubts about nfs.conf, and what it waits for, go to the `tracing` log.
///
/// # Errors
///
/// The [`Error`] names everything that is missing, each with a remedy.
pub fn enable(options: &Options) -> Result<Enabled, Error> {
    run(options, control::add_listener)
}

/// `write` stands for the one call that a folder of plain files cannot play.
fn run(
    options: &Options,
    mut write: impl FnMut(Root, NonZeroU16) -> io::Result<()>,
) -> Result<Enabled, Error> {
    let (start, root) = (Instant::now(), Root::new(&options.root)?);
    let settings = Settings::read(root);
    settings.doubts.iter().for_each(|doubt| tracing::warn!("{doubt}"));
    let port = options.port.map_or(settings.port, Ok)?;

    let mut policy = Policy::default();
    (policy.dry_run, policy.without_tcp) = (options.dry_run, !settings.tcp);
    let (mut enabler, mut complaints) = (Enabler::new(policy), Complaints::default());
    let mut awaited = Vec::new();
    loop {
        let left = options.wait.saturating_sub(start.elapsed());
        let mut seen = observe(root, port)?;
        seen.expired = left.is_zero();
        seen.stopping |= options.stop.load(Ordering::Relaxed);
        match enabler.next(&seen) {
            Step::Wait => {
                let missing = explain::missing(seen.server, seen.hardware);
                let news = missing.iter().filter(|finding| !awaited.contains(*finding));
                news.for_each(|finding| tracing::info!("waiting: {}", finding.message));
                awaited = missing;
                std::thread::sleep(PAUSE.min(left));
            }
            Step::LoadModule => complaints.modprobe = system::load_transport(root),
            Step::Write => {
                complaints.write = write(root, port).err();
                if complaints.write.is_some() {
                    enabler.write_failed();
                }
            }
            Step::Done(Ok(outcome)) => return Ok(Enabled { port: port.get(), outcome }),
            Step::Done(Err(refusal)) => return Err(complaints.explain(refusal, port)),
        }
    }
}

/// The slow reads come first, and the threads last.
fn observe(root: Root, port: NonZeroU16) -> Result<Observation, Error> {
    let unreadable =
        |path| move |error| Error::new(ErrorKind::Failed, Finding::unreadable(path, &error));
    // Without a port nothing is changed anyway, and a long wait for one need not trouble systemd.
    let hardware = devices::hardware(root);
    let stopping = hardware == Hardware::Active && system::is_shutting_down(root);
    let module = system::is_loaded(root, system::TRANSPORT);
    let listeners = control::listeners(root).map_err(unreadable(PORTLIST))?;
    let mut seen = control::observe(&listeners, Some(port));
    (seen.hardware, seen.stopping, seen.module) = (hardware, stopping, module);
    seen.server = control::server(control::threads(root).map_err(unreadable(THREADS))?);
    Ok(seen)
}
