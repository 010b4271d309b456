//! `nfsrdma status`.

mod schema;
mod text;

pub use schema::Relay;

use crate::failure::Failure;
use crate::flags::{stop_signal, time};
use crate::monitor::{Kind, socket};
use crate::output::Output;
use clap::Args;
use serde::Serialize;
use std::io::{self, IsTerminal, Read, Write};
use std::time::Duration;

/// How many relays are asked at once, so that a stopped one does not hold the others up for long.
const AT_ONCE: usize = 64;

#[derive(Args)]
pub struct Status {
    /// Show only the gateway or proxy with this process ID
    pid: Option<u32>,
    /// Show it again and again, until SIGINT; with --json, as one line each time
    #[arg(short, long)]
    watch: bool,
    /// With --watch: the pause in between
    #[arg(short, long, value_name = "TIME", default_value = "2s", value_parser = time, requires = "watch")]
    interval: Duration,
}

/// A relay that was found, and could not be asked.
#[derive(Serialize)]
pub struct Unavailable {
    pub kind: Kind,
    pub pid: u32,
    message: String,
}

#[derive(Default, Serialize)]
pub struct Survey {
    pub relays: Vec<Relay>,
    pub unavailable: Vec<Unavailable>,
}

impl Survey {
    /// Asks the relays in this network namespace that are `wanted`.
    pub fn of(wanted: impl Fn(&socket::Found) -> bool) -> Result<Self, Failure> {
        let mut found =
            socket::find().map_err(|error| Failure::System("read /proc/net/unix", error))?;
        found.retain(wanted);
        let mut survey = Self::default();
        for some in found.chunks(AT_ONCE) {
            let answers = crate::threads::on_threads(some.iter(), |one| Ok(one.ask()))?;
            for (&socket::Found { kind, pid, .. }, answer) in some.iter().zip(answers) {
                match answer {
                    Ok(relay) => survey.relays.push(relay),
                    Err(message) => survey.unavailable.push(Unavailable { kind, pid, message }),
                }
            }
        }
        Ok(survey)
    }
}

impl Status {
    pub fn run(self, output: &Output, json: bool) -> Result<(), Failure> {
        let survey = || Survey::of(|found| self.pid.is_none_or(|pid| found.pid == pid));
        if !self.watch {
            let survey = survey()?;
            return match (&survey.relays[..], &survey.unavailable[..], self.pid) {
                ([], [_, ..], _) => Err(Failure::Other(survey.to_string())),
                ([], [], Some(pid)) => {
                    Err(Failure::Other(format!("process {pid} is no gateway or proxy")))
                }
                _ => output.report(&survey),
            };
        }
        let mut stop = stop_signal()?;
        let pause = self.interval.max(Duration::from_millis(100));
        stop.set_read_timeout(Some(pause))
            .map_err(|error| Failure::System("set a timer", error))?;
        let clear = if !json && io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        loop {
            let gap = if json { "" } else { "\n" };
            let text = output.format(&survey()?);
            let shown = text.and_then(|text| writeln!(io::stdout(), "{clear}{text}{gap}"));
            // An error means that the reader has gone, as `head` does.
            if shown.is_err() || stop.read_exact(&mut [0]).is_ok() {
                return Ok(());
            }
        }
    }
}
