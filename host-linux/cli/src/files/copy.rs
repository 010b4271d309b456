//! `nfsrdma cp`: its arguments, and what both directions share.

use super::remote::Remote;
use super::session::Session;
use crate::exit::Exit;
use crate::failure::Failure;
use crate::flags::{Device, time};
use crate::output::Output;
use clap::Args;
use indicatif::ProgressBar;
use rustix::fs::Mode;
use serde::Serialize;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The deepest tree that is copied. A server could offer one with no end.
const MAX_DEPTH: usize = 200;

#[derive(Args)]
pub struct Copy {
    /// What to copy: local paths, or HOST:/PATH of one server
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<OsString>,
    /// The new name, or a directory to copy into: HOST:/PATH, or a local path
    #[arg(value_name = "DEST")]
    destination: OsString,
    /// Copy directories, with the files and directories in them
    #[arg(short, short_alias = 'R', long)]
    recursive: bool,
    /// How long to go on trying while the server makes no progress
    #[arg(long, value_name = "TIME", default_value = "180s", value_parser = time)]
    timeout: Duration,
    #[command(flatten)]
    device: Device,
}

#[derive(Default, Serialize)]
pub struct Totals {
    pub files: u64,
    pub directories: u64,
    pub bytes: u64,
    seconds: f64,
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { files, directories, bytes, seconds } = self;
        write!(
            f,
            "copied {files} files and {directories} directories: {bytes} bytes in {seconds:.1} s"
        )
    }
}

/// A copy that is under way.
pub struct Copying<'a> {
    pub session: Session,
    pub totals: Totals,
    pub output: &'a Output,
    is_recursive: bool,
    umask: u32,
    depth: usize,
    is_too_deep: bool,
    failures: usize,
    first_failure: Option<Failure>,
}

impl Copying<'_> {
    /// As cp does, it drops the set-ID bits and applies the umask.
    pub fn new_mode(&self, source: u32) -> u32 {
        source & 0o777 & !self.umask
    }

    pub fn progress(&self, path: &Path, len: Option<u64>) -> ProgressBar {
        self.output.byte_progress(len).with_message(format!("{path:?}"))
    }

    pub fn count_file(&mut self, len: u64) {
        self.totals.files += 1;
        self.totals.bytes = self.totals.bytes.saturating_add(len);
    }

    /// Runs `work`, which copies the directory `path`.
    pub fn descend(
        &mut self,
        path: &Path,
        work: impl FnOnce(&mut Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if !self.is_recursive {
            return Err(Failure::Other(format!("{path:?} is a directory: add -r to copy it")));
        }
        if self.depth == MAX_DEPTH {
            self.is_too_deep = true;
            return Err(Failure::Other(format!("{path:?} is over {MAX_DEPTH} directories deep")));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        self.totals.directories += u64::from(result.is_ok());
        result
    }

    /// Notes the failure of one file among several, unless the others would fail too.
    pub fn go_on_after(&mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        let Err(failure) = result else { return Ok(()) };
        let is_general = matches!(failure, Failure::Rpc(_)) || self.is_too_deep;
        if is_general || ![Exit::FAILED, Exit::NO_FILE, Exit::DENIED].contains(&failure.exit()) {
            return Err(failure);
        }
        self.session.abandon();
        self.failures += 1;
        match self.first_failure {
            Some(_) => tracing::warn!("{failure}"),
            None => self.first_failure = Some(failure),
        }
        Ok(())
    }
}

pub fn not_copied(path: &Path) -> Failure {
    Failure::Other(format!("{path:?} is a link, device, pipe or socket, and those are not copied"))
}

impl Copy {
    pub fn run(self, output: &Output) -> Result<(), Failure> {
        let usage = |text: &str| Err(Failure::Usage(text.into()));
        let mut remotes = Vec::new();
        for source in &self.sources {
            remotes.extend(Remote::find(source)?);
        }
        let destination = Remote::find(&self.destination)?;
        let server = match (&remotes[..], &destination) {
            ([], Some(remote)) => &remote.server,
            ([first, ..], None) if remotes.len() == self.sources.len() => &first.server,
            _ => {
                return usage(
                    "either every SOURCE or else DEST must be HOST:/PATH, with its slash",
                );
            }
        };
        if remotes.iter().any(|remote| remote.server != *server) {
            return usage("the sources must be on one server");
        }
        if self.destination == "-" && output.is_json() {
            return usage("--json and the file cannot both go to standard output");
        }
        // The only way to read the umask is to set it.
        let umask = rustix::process::umask(Mode::empty());
        rustix::process::umask(umask);

        let start = Instant::now();
        let mut copying = Copying {
            session: Session::open(server, &self.device, self.timeout)?,
            totals: Totals::default(),
            output,
            is_recursive: self.recursive,
            umask: umask.bits(),
            depth: 0,
            is_too_deep: false,
            failures: 0,
            first_failure: None,
        };
        let result = match &destination {
            Some(to) => {
                copying.upload(&Vec::from_iter(self.sources.iter().map(PathBuf::from)), &to.path)
            }
            None => {
                let sources = Vec::from_iter(remotes.iter().map(|remote| remote.path.clone()));
                copying.download(&sources, self.destination.as_ref())
            }
        };
        match (result, copying.first_failure) {
            (Err(last), first) => {
                first.into_iter().for_each(|failure| tracing::warn!("{failure}"));
                Err(last)
            }
            (_, Some(only)) if copying.failures == 1 => Err(only),
            (_, Some(first)) => Err(Failure::Incomplete(copying.failures, first.into())),
            (Ok(()), None) => {
                copying.totals.seconds = start.elapsed().as_secs_f64();
                tracing::debug!("{}", copying.totals);
                if output.is_json() { output.report(&copying.totals) } else { Ok(()) }
            }
        }
    }
}
