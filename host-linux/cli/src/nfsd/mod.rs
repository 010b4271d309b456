//! `nfsrdma nfsd` and `nfsrdma doctor`.

mod text;

use crate::exit::Exit;
use crate::failure::Failure;
use crate::flags::time;
use crate::monitor::Kind;
use crate::output::Output;
use crate::relay::is_on_this_machine;
use crate::status::Survey;
use clap::{Args, Subcommand};
use nfsrdma_nfsd::{Enabled, Error, ErrorKind, Finding, Gateway, Options, Outcome, Report};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::fmt::{self, Display};
use std::io::{Write, stderr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

#[derive(Subcommand)]
pub enum Nfsd {
    /// Add the listener, if nfsd has threads and an RDMA port is active; it needs root
    Enable(Enable),
    /// Show whether nfsd serves RDMA, and if not, why
    Status(Target),
}

#[derive(Args)]
pub struct Target {
    /// The listener's RDMA port [default: what nfs.conf says, or else 20049]
    #[arg(long, value_name = "PORT", value_parser = port)]
    port: Option<NonZeroU16>,
    /// Use the /proc, /sys, /etc and programs under DIR, such as a copy of another machine's
    #[arg(long, value_name = "DIR", default_value = "/", value_parser = folder)]
    root: PathBuf,
}

#[derive(Args)]
pub struct Enable {
    /// How long to wait for what is missing: seconds, or a time such as 5m
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = time)]
    wait: Duration,
    /// Check everything, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: Target,
}

fn port(text: &str) -> Result<NonZeroU16, &'static str> {
    text.trim().parse().map_err(|_| "a port is a number from 1 to 65535")
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_dir()).ok_or("it is not a folder")
}

fn exit(kind: ErrorKind) -> Exit {
    match kind {
        ErrorKind::NotReady => Exit::NOT_READY,
        ErrorKind::NotWanted => Exit::NOT_WANTED,
        ErrorKind::RdmaOnly => Exit::RDMA_ONLY,
        _ => Exit::FAILED,
    }
}

#[derive(Serialize)]
struct Done {
    port: u16,
    result: &'static str,
    #[serde(skip)]
    words: &'static str,
}

impl From<Enabled> for Done {
    fn from(Enabled { port, outcome, .. }: Enabled) -> Self {
        let (result, words) = match outcome {
            Outcome::WouldEnable => ("would_enable", "would listen"),
            Outcome::AlreadyEnabled => ("already_enabled", "already listens"),
            _ => ("enabled", "now listens"),
        };
        Self { port, result, words }
    }
}

impl Display for Done {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nfsd {} on RDMA port {}", self.words, self.port)
    }
}

/// The JSON fields of any command's failure, and the findings that caused this one.
#[derive(Serialize)]
struct Refused {
    error: &'static str,
    message: String,
    findings: Vec<Finding>,
}

impl Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|Finding { message, remedy, .. }| {
            writeln!(f, "nfsrdma: {message}\n  remedy: {remedy}")
        })
    }
}

fn refuse(error: Error, output: &Output, json: bool) -> ExitCode {
    let exit = exit(error.kind);
    let refused =
        Refused { error: exit.name, message: error.to_string(), findings: error.findings };
    if json {
        output.report(&refused).ok();
    } else {
        write!(stderr(), "{refused}").ok();
    }
    exit.into()
}

fn finish(output: &Output, report: &(impl Serialize + Display), exit: Exit) -> ExitCode {
    output.report(report).map_or_else(|failure| output.fail(&failure), |()| exit.into())
}

fn show(report: Result<Report, Error>, output: &Output, json: bool) -> ExitCode {
    match report {
        Ok(report) => {
            let exit = report.failure().map_or(Exit::SUCCESS, exit);
            finish(output, &text::Shown(report), exit)
        }
        Err(error) => refuse(error, output, json),
    }
}

impl Target {
    fn options(self) -> Options {
        let mut options = Options::default();
        options.port = self.port;
        options.root = self.root;
        options
    }

    pub fn doctor(self, output: &Output, json: bool) -> ExitCode {
        let mut options = self.options();
        if options.root == Path::new("/") {
            options.gateways = running_gateways();
        }
        show(nfsrdma_nfsd::doctor(&options), output, json)
    }
}

/// Where they cannot be looked for, `doctor` goes on as if there were none.
fn running_gateways() -> Vec<Gateway> {
    let survey = Survey::of(|found| found.kind == Kind::Gateway).unwrap_or_default();
    let asked = survey.relays.into_iter().map(|relay| Gateway {
        pid: relay.pid,
        remote_upstream: relay.upstreams.into_iter().find(|one| !is_on_this_machine(*one)),
        upstream_error: relay.upstream_error,
    });
    let others =
        survey.unavailable.iter().map(|relay| Gateway { pid: relay.pid, ..Gateway::default() });
    asked.chain(others).collect()
}

impl Enable {
    fn run(self, output: &Output, json: bool) -> ExitCode {
        let mut options = self.target.options();
        options.wait = self.wait;
        options.dry_run = self.dry_run;
        // The signals only set a flag, so they cannot end the process between its write to nfsd's
        // portlist and reading that back.
        for signal in [SIGINT, SIGTERM] {
            if let Err(error) = signal_hook::flag::register(signal, options.stop.clone()) {
                return output.fail(&Failure::System("catch signals", error));
            }
        }
        match nfsrdma_nfsd::enable(&options) {
            Ok(enabled) => finish(output, &Done::from(enabled), Exit::SUCCESS),
            Err(error) => refuse(error, output, json),
        }
    }
}

impl Nfsd {
    pub fn run(self, output: &Output, json: bool) -> ExitCode {
        match self {
            Self::Enable(enable) => enable.run(output, json),
            Self::Status(target) => show(nfsrdma_nfsd::status(&target.options()), output, json),
        }
    }
}
