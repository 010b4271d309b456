//! `nfsrdma ls`.

use super::remote::Remote;
use super::session::Session;
use crate::failure::Failure;
use crate::flags::{Device, time};
use crate::output::Output;
use clap::Args;
use nfsrdma_files::{Attributes, Kind};
use serde::Serialize;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Args)]
pub struct List {
    /// The directory or file [default port: 20049]
    #[arg(value_name = "HOST:/PATH")]
    remote: OsString,
    /// Show the type, permissions, size and time of the last write, in UTC
    #[arg(short, long)]
    long: bool,
    /// Show the names that start with a dot too; --json always does
    #[arg(short, long)]
    all: bool,
    /// How long to go on trying while the server makes no progress
    #[arg(long, value_name = "TIME", default_value = "180s", value_parser = time)]
    timeout: Duration,
    #[command(flatten)]
    device: Device,
}

#[derive(Serialize)]
struct Line {
    name: String,
    kind: &'static str,
    size_bytes: u64,
    mode: u32,
    modified_unix: i64,
}

#[derive(Serialize)]
struct Listing {
    entries: Vec<Line>,
    #[serde(skip)]
    is_long: bool,
}

impl Line {
    fn new(name: &OsStr, Attributes { kind, size, mode, modified, .. }: Attributes) -> Self {
        let kind = match kind {
            Kind::File => "file",
            Kind::Directory => "directory",
            Kind::Link => "link",
            _ => "other",
        };
        Self {
            name: name.to_string_lossy().into(),
            kind,
            size_bytes: size,
            mode,
            modified_unix: modified,
        }
    }

    fn write_details(&self, f: &mut fmt::Formatter<'_>, width: usize) -> fmt::Result {
        f.write_str(match self.kind {
            "file" => "-",
            "other" => "?",
            kind => &kind[..1],
        })?;
        for (bit, letter) in (0..9).rev().zip("rwx".chars().cycle()) {
            write!(f, "{}", if self.mode >> bit & 1 == 1 { letter } else { '-' })?;
        }
        // RFC 3339 ends with the year 9999.
        let seconds = self.modified_unix.clamp(0, 253_402_300_799) as u64;
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
        write!(f, " {:width$} {time} ", self.size_bytes)
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let largest = self.entries.iter().map(|line| line.size_bytes).max();
        let width = largest.unwrap_or(0).to_string().len();
        for (nth, line) in self.entries.iter().enumerate() {
            f.write_str(if nth == 0 { "" } else { "\n" })?;
            if self.is_long {
                line.write_details(f, width)?;
            }
            write!(f, "{}", line.name.escape_debug())?;
        }
        Ok(())
    }
}

impl List {
    pub fn run(self, output: &Output) -> Result<(), Failure> {
        let Remote { server, path } = Remote::parse(&self.remote)?;
        let mut session = Session::open(&server, &self.device, self.timeout)?;
        let found = session.find(&path)?;
        let entries = if found.attributes.kind == Kind::Directory {
            let mut entries = session.list(&found, true)?;
            entries.retain(|(name, _)| {
                self.all || output.is_json() || !name.as_bytes().starts_with(b".")
            });
            entries.iter().map(|(name, attributes)| Line::new(name, *attributes)).collect()
        } else {
            vec![Line::new(path.file_name().unwrap_or_default(), found.attributes)]
        };
        // A pager may hold the output up for a long time.
        drop(session);
        if entries.is_empty() && !output.is_json() {
            return Ok(());
        }
        output.report(&Listing { entries, is_long: self.long })
    }
}
