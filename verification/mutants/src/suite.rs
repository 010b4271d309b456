//! Building the tests, and running them against one mutant.

use crate::Result;
use serde::Deserialize;
use std::process::{Command, Stdio};
use std::time::Duration;

const PACKAGES: [&str; 3] = ["-pnfsrdma-core", "-pnfsrdma-sim", "-pnfsrdma-soak"];

/// The longest that a quick test takes.
const QUICK: Duration = Duration::from_millis(100);

/// Runs cargo, and returns the file and line of each error. It is an error to fail with none.
fn cargo(arguments: &[&str]) -> Result<(Vec<(String, usize)>, String)> {
    let output = Command::new("cargo").args(arguments).arg("--locked").output()?;
    let log = String::from_utf8(output.stderr)?;
    let place = |line: &str| {
        let mut parts = line.split_once(": error")?.0.split(':');
        Some((parts.next()?.to_owned(), parts.next()?.parse().ok()?))
    };
    let errors: Vec<_> = log.lines().filter_map(place).collect();
    if errors.is_empty() && !output.status.success() {
        return Err(log.into());
    }
    Ok((errors, String::from_utf8(output.stdout)?))
}

/// The file and line of each of the core's compile errors.
pub fn errors() -> Result<Vec<(String, usize)>> {
    Ok(cargo(&["check", "-pnfsrdma-core", "--message-format=short"])?.0)
}

/// The processor time of all the children that have ended: see proc_pid_stat(5).
fn children_time() -> Result<Duration> {
    let status = std::fs::read_to_string("/proc/self/stat")?;
    let ticks = status.split(' ').skip(15).take(2).map(str::parse::<u64>);
    Ok(Duration::from_millis(10 * ticks.sum::<std::result::Result<u64, _>>()?))
}

struct Test {
    program: String,
    name: String,
    time: Duration,
}

impl Test {
    /// A mutant may loop or allocate for ever. The limit is on processor time, so that a busy
    /// machine kills none.
    fn passes(&self, mutant: Option<usize>) -> Result<bool> {
        let seconds = (5 * self.time).as_secs() + 1;
        let status = Command::new("prlimit")
            .args([&format!("--cpu={seconds}"), "--data=2000000000", "--core=0"])
            .args([&self.program, "--exact", &self.name])
            .envs(mutant.map(|number| ("MUTANT", number.to_string())))
            .env("RUST_BACKTRACE", "0")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()?;
        Ok(status.success())
    }
}

/// Every test, the quickest first.
pub struct Suite(Vec<Test>);

impl Suite {
    /// Builds the tests, and times them. With no mutant chosen, all must pass.
    pub fn new() -> Result<Self> {
        let mut tests = Vec::new();
        for program in Self::build()? {
            let list = String::from_utf8(Command::new(&program).arg("--list").output()?.stdout)?;
            for name in list.lines().filter_map(|line| line.strip_suffix(": test")) {
                let (program, name, start) = (program.clone(), name.to_owned(), children_time()?);
                let test = Test { program, name, time: Duration::from_secs(60) };
                if !test.passes(None)? {
                    return Err(format!("{} fails with no mutant", test.name).into());
                }
                tests.push(Test { time: children_time()? - start, ..test });
            }
        }
        tests.sort_by_key(|test| test.time);
        Ok(Self(tests))
    }

    /// Returns the test programs.
    pub fn build() -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Message {
            executable: Option<String>,
        }
        let format = "--message-format=json-render-diagnostics";
        let (_, messages) =
            cargo(&[&["test", "--tests", "--no-run", format], &PACKAGES[..]].concat())?;
        let program = |line| serde_json::from_str::<Message>(line).ok()?.executable;
        Ok(messages.lines().filter_map(program).collect())
    }

    /// The first test that fails. A quick one goes to the front, as it may well kill the next too.
    pub fn killer(&mut self, mutant: Option<usize>, slow_too: bool) -> Result<Option<String>> {
        let quick = self.0.partition_point(|test| test.time <= QUICK);
        for nth in 0..if slow_too { self.0.len() } else { quick } {
            if !self.0[nth].passes(mutant)? {
                let name = self.0[nth].name.clone();
                if nth < quick {
                    self.0[..=nth].rotate_right(1);
                }
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}
