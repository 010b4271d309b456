//! A unikernel that reads a file from an NFS over RDMA server, writes it back in capitals, and then
//! serves an RPC program over RDMA. `run` lists its settings.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

/// A `&'static mut` array of default values. Each use of it can run only once.
macro_rules! lend {
    ($slot:ty; $len:expr) => {{
        static SLOTS: static_cell::StaticCell<[$slot; $len]> = static_cell::StaticCell::new();
        SLOTS.init_with(|| core::array::from_fn(|_| Default::default()))
    }};
}

mod host;
mod job;
#[allow(unsafe_code)]
mod machine;
mod mirror;

use core::fmt::Display;
use core::str::FromStr;
use host::Host;
use machine::say;

/// A failure that has been reported on the console.
pub struct Failed;

impl<E: core::error::Error> From<E> for Failed {
    fn from(error: E) -> Self {
        fail(error)
    }
}

pub fn fail(why: impl Display) -> Failed {
    say(format_args!("failed: {why}"));
    Failed
}

/// The words of the kernel's command line, each `NAME=VALUE`.
struct Settings<'a>(&'a str);

impl<'a> Settings<'a> {
    const NAMES: [&'static str; 4] = ["address", "input", "output", "server"];

    fn new(line: &'a str) -> Result<Self, Failed> {
        let is_known =
            |word: &&str| word.split_once('=').is_some_and(|(name, _)| Self::NAMES.contains(&name));
        match line.split_whitespace().find(|word| !is_known(word)) {
            Some(word) => {
                Err(fail(format_args!("{word:?} is not NAME=VALUE with one of {:?}", Self::NAMES)))
            }
            None => Ok(Self(line)),
        }
    }

    fn find(&self, name: &str) -> Option<&'a str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn text(&self, name: &str) -> Result<&'a str, Failed> {
        self.find(name).ok_or_else(|| fail(format_args!("the setting {name}= is missing")))
    }

    fn parsed<T: FromStr>(&self, name: &str, form: &str) -> Result<T, Failed> {
        self.text(name)?.parse().map_err(|_| fail(format_args!("write {name}={form}")))
    }
}

fn main(command_line: &str) -> Result<(), Failed> {
    let settings = Settings::new(command_line)?;
    let server = settings.parsed("server", "192.0.2.2")?;
    let (input, output) = (settings.text("input")?, settings.text("output")?);
    let address = settings.find("address").map(|_| settings.parsed("address", "192.0.2.4/24"));
    let mut host = Host::start(address.transpose()?)?;
    job::run(&mut host, server, input, output)?;
    mirror::serve(&mut host)
}
