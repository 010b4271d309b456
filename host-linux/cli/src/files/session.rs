//! A blocking NFS client.

use super::link::{CREDITS, LISTING, Link, buffer};
use crate::address::HostPort;
use crate::failure::Failure;
use crate::flags::Device;
use nfsrdma_files::*;
use nfsrdma_rpc::{NFS_PORT, Nfs};
use rustix::process::{getegid, geteuid, getgroups};
use signal_hook::consts::{SIGINT, SIGTERM};
use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// The most pending requests. Half of them can wait for a COMMIT while the others are in flight.
pub const WINDOW: usize = 2 * CREDITS as usize;
/// The most entries of one directory, which are all held in memory.
const MAX_ENTRIES: usize = 4_000_000;
/// How often a wait looks for a signal, and whether it is time to reconnect.
const TICK: Duration = Duration::from_millis(50);
/// How long a wait lasts before its reason is logged.
const QUIET_WAIT: Duration = Duration::from_secs(5);
/// The patience for removing a temporary file after a failure, and for ending the session.
const CLEANING: Duration = Duration::from_secs(10);
const CLOSING: Duration = Duration::from_secs(1);

/// A file or directory on the server.
#[derive(Clone)]
pub struct Found {
    pub path: PathBuf,
    pub handle: Handle,
    pub attributes: Attributes,
}

pub struct Session {
    pub server: SocketAddr,
    pub link: Link,
    pub client: Client<Vec<Slot>>,
    patience: Duration,
    /// The time spent waiting for the server. A slow local file or pipe uses up no patience.
    clock: Duration,
    signalled: Arc<AtomicBool>,
    is_cleaning: bool,
}

/// The first signal sets the flag. A second ends the process, which may be blocked on a pipe.
fn catch_signals() -> std::io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

impl Session {
    pub fn open(server: &HostPort, device: &Device, patience: Duration) -> Result<Self, Failure> {
        if patience.is_zero() {
            return Err(Failure::Usage("--timeout must be above 0".into()));
        }
        let mut options = device.options(&Nfs);
        (options.credits, options.back_credits, options.max_connections) = (CREDITS, 0, 1);
        options.connect_timeout = options.connect_timeout.min(patience);
        let server = server.resolve_one(NFS_PORT, options.bind)?;

        let owner = format!("nfsrdma {:024x}", fastrand::u128(..1 << 96));
        let groups =
            getgroups().map_err(|error| Failure::System("list your groups", error.into()))?;
        let groups = Vec::from_iter(groups.iter().take(MAX_GROUPS).map(|group| group.as_raw()));
        let mut config = Config::new(owner.as_bytes(), fastrand::u64(..));
        (config.uid, config.gid, config.groups) = (geteuid().as_raw(), getegid().as_raw(), &groups);
        config.patience = patience;
        let client = Client::new(&config, vec![Slot::default(); WINDOW + 1]);
        Ok(Self {
            client: client.map_err(nfsrdma_rpc::Error::from)?,
            link: Link::open(server, &options)?,
            signalled: catch_signals().map_err(|error| Failure::System("catch signals", error))?,
            server,
            patience,
            clock: Duration::ZERO,
            is_cleaning: false,
        })
    }

    pub fn check_signal(&self) -> Result<(), Failure> {
        let is_stopped = self.signalled.load(Ordering::Relaxed) && !self.is_cleaning;
        if is_stopped { Err(Failure::Interrupted) } else { Ok(()) }
    }

    /// Drives the client until `take` gives something. The client's patience bounds every wait.
    fn wait_for<T>(
        &mut self,
        take: impl Fn(&mut Client<Vec<Slot>>) -> Option<T>,
    ) -> Result<T, Failure> {
        let (start, before, mut logged) = (Instant::now(), self.clock, None);
        loop {
            self.check_signal()?;
            self.clock = before + start.elapsed();
            let now = nfsrdma_core::Instant::from_nanos(self.clock.as_nanos() as u64);
            self.link.deliver(&mut self.client, now);
            self.client.drive(now, &mut self.link);
            self.link.endpoint.flush();
            if let Some(taken) = take(&mut self.client) {
                return Ok(taken);
            }
            if start.elapsed() > QUIET_WAIT
                && let Some(wait) = self.client.waiting_for()
                && logged.replace(wait) != Some(wait)
            {
                tracing::warn!("waiting for {wait}");
            }
            let left = self.client.deadline().map_or(TICK, |deadline| deadline.since(now));
            self.link.endpoint.wait(Some(left.min(TICK)))?;
            self.link.endpoint.drive()?;
        }
    }

    pub fn submit(&mut self, id: u32, request: Request<'_>, path: &Path) -> Result<(), Failure> {
        let refused = |why| Failure::Other(format!("cannot use {path:?}: {why}"));
        self.client.submit(id.into(), &request).map_err(refused)
    }

    /// The next request to complete, and its ID. `verb` completes "cannot ... PATH".
    pub fn next(&mut self, verb: &str, path: &Path) -> Result<(u32, Outcome), Failure> {
        let Completion { id, result, .. } = self.wait_for(Client::poll)?;
        result.map(|outcome| (id as u32, outcome)).map_err(|error| {
            let lost = self.link.failure.take().filter(|_| matches!(error, Error::TimedOut(_)));
            Failure::Nfs(format!("{verb} {path:?}"), error, lost.map(Box::new))
        })
    }

    pub fn run(
        &mut self,
        request: Request<'_>,
        verb: &str,
        path: &Path,
    ) -> Result<Outcome, Failure> {
        self.submit(0, request, path)?;
        Ok(self.next(verb, path)?.1)
    }

    /// Ends the pending requests, after one of them has failed.
    pub fn abandon(&mut self) {
        self.client.cancel(&mut self.link);
        while self.client.poll().is_some() {}
        self.link.sources.clear();
        self.link.results.clear();
    }

    /// Runs `work` even after a signal, and with little patience.
    pub fn clean_up<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.abandon();
        self.is_cleaning = true;
        self.client.set_patience(self.patience.min(CLEANING));
        let result = work(self);
        self.client.set_patience(self.patience);
        self.is_cleaning = false;
        result
    }

    pub fn root(&mut self) -> Result<Found, Failure> {
        let (path, request) = (Path::new("/"), Request::Lookup { from: &Handle::ROOT, path: b"" });
        let Outcome { handle, attributes, .. } = self.run(request, "find", path)?;
        Ok(Found { path: path.into(), handle, attributes })
    }

    /// Follows a path one name at a time, so that a failure names the part that is wrong.
    pub fn find(&mut self, path: &Path) -> Result<Found, Failure> {
        let mut names = path.iter().filter(|name| *name != "/");
        names.try_fold(self.root()?, |directory, name| self.child(&directory, name))
    }

    pub fn child(&mut self, directory: &Found, name: &OsStr) -> Result<Found, Failure> {
        let request = Request::Lookup { from: &directory.handle, path: name.as_bytes() };
        self.found(request, "find", directory.path.join(name))
    }

    /// As [`Self::child`], for a name that need not exist.
    pub fn child_if_any(
        &mut self,
        directory: &Found,
        name: &OsStr,
    ) -> Result<Option<Found>, Failure> {
        match self.child(directory, name) {
            Err(Failure::Nfs(_, Error::Status(Status::NOENT), _)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn found(
        &mut self,
        request: Request<'_>,
        verb: &str,
        path: PathBuf,
    ) -> Result<Found, Failure> {
        let Outcome { handle, attributes, .. } = self.run(request, verb, &path)?;
        Ok(Found { path, handle, attributes })
    }

    /// A directory's entries in the order of their names. With `is_whole` false, only its first part.
    pub fn list(
        &mut self,
        directory: &Found,
        is_whole: bool,
    ) -> Result<Vec<(OsString, Attributes)>, Failure> {
        let (mut entries, mut cursor, path) = (Vec::new(), Cursor::default(), &directory.path);
        loop {
            let request =
                Request::List { directory: &directory.handle, cursor, buffer: buffer(0, LISTING) };
            let part = self.run(request, "list", path)?;
            let listing = self.link.results.remove(&0).unwrap_or_default();
            for Entry { name, attributes, .. } in Entries::new(&listing) {
                if name.len() > 4 * MAX_NAME || entries.len() == MAX_ENTRIES {
                    let limits =
                        format!("{MAX_ENTRIES} entries, or a name of over {} bytes", 4 * MAX_NAME);
                    return Err(Failure::Other(format!(
                        "cannot list {path:?}: it has over {limits}"
                    )));
                }
                entries.push((OsStr::from_bytes(name).to_owned(), attributes));
            }
            cursor = part.cursor;
            if part.at_end || !is_whole {
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                return Ok(entries);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.patience = CLOSING;
        self.client.close();
        self.clean_up(|this| this.wait_for(|client| client.is_closed().then_some(())).ok());
    }
}
