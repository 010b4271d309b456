//! Results go to standard output, as text or JSON. The log and progress go to standard error.

use crate::failure::Failure;
use crate::log_queue::LogQueue;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::process::ExitCode;
use tracing::Level;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

pub struct Output {
    json: bool,
    /// A daemon's.
    queue: Option<LogQueue>,
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(queue) = &self.queue {
            queue.finish();
        }
    }
}

impl Output {
    pub fn start(json: bool, verbose: u8, is_daemon: bool) -> Self {
        let level =
            [Level::INFO, Level::DEBUG].get(usize::from(verbose)).copied().unwrap_or(Level::TRACE);
        // A daemon that cannot start this thread fails on its next, and says so.
        let queue = is_daemon.then(|| LogQueue::start(stderr()).ok()).flatten();
        let writer = queue.clone().map_or(BoxMakeWriter::new(stderr), BoxMakeWriter::new);
        let log =
            tracing_subscriber::fmt().with_writer(writer).with_max_level(level).with_target(false);
        // A closed standard error must not stop a daemon.
        let log = log.log_internal_errors(false);
        if json {
            log.json().flatten_event(true).init();
        } else {
            log.with_ansi(stderr().is_terminal()).init();
        }
        Self { json, queue }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    pub fn log_queue(&self) -> Option<LogQueue> {
        self.queue.clone()
    }

    /// Prints a line, unless the output is JSON. A closed pipe, as after `head`, is no error.
    pub fn say(&self, line: impl Display) {
        if !self.json {
            writeln!(stdout(), "{line}").ok();
        }
    }

    pub fn format(&self, report: &(impl Serialize + Display)) -> std::io::Result<String> {
        Ok(if self.json { serde_json::to_string(report)? } else { report.to_string() })
    }

    pub fn report(&self, report: &(impl Serialize + Display)) -> Result<(), Failure> {
        match self.format(report).and_then(|text| writeln!(stdout(), "{text}")) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(Failure::System("write the result", error))
            }
            _ => Ok(()),
        }
    }

    /// A bar that shows only on a terminal, and leaves nothing behind.
    pub fn progress(&self, steps: u64) -> ProgressBar {
        styled(ProgressBar::new(steps), "{bar:30} {pos}/{len} {msg}")
    }

    /// Likewise for a transfer, whose length may be unknown.
    pub fn byte_progress(&self, len: Option<u64>) -> ProgressBar {
        match len {
            Some(len) => styled(
                ProgressBar::new(len),
                "{bar:30} {bytes}/{total_bytes} {bytes_per_sec} {eta} {wide_msg}",
            ),
            None => styled(ProgressBar::no_length(), "{bytes} {bytes_per_sec} {wide_msg}"),
        }
    }

    pub fn fail(&self, failure: &Failure) -> ExitCode {
        let exit = failure.exit();
        if self.json {
            let mut report =
                serde_json::json!({"error": exit.name, "message": failure.to_string()});
            if let Failure::Step(step, ..) = failure {
                report["step"] = (*step).into();
            }
            writeln!(stdout(), "{report}").ok();
        } else if let Some(queue) = &self.queue {
            queue.make_writer().write_all(format!("nfsrdma: {failure}\n").as_bytes()).ok();
        } else {
            writeln!(stderr(), "nfsrdma: {failure}").ok();
        }
        exit.into()
    }
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_finish(indicatif::ProgressFinish::AndClear).with_style(style)
}
