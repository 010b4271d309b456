//! `nfsrdma run`: starts a program with the preloaded library, and passes it the flags in
//! environment variables.

mod faults;
mod library;

pub use faults::Raise;

use crate::failure::Failure;
use clap::ValueEnum;
use nfsrdma_soft::Scoped;
use rustix::time::{ClockId, clock_gettime};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

/// The library reads these variables. They are private: only the flags are a stable interface.
const PREFIX: &str = "NFSRDMA_RUN_";
/// Each costs the program a thread, and a system call for every poll.
const MAX_ADDRESSES: usize = 16;
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Profile {
    /// The software device's own
    Soft,
    /// A Mellanox ConnectX's
    Mlx4,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rule {
    /// A send's buffer changes before its completion
    SendBuffer,
    /// Registered memory is unmapped, and then used
    Unmapped,
    /// A region is deregistered under posted work
    Deregistered,
    /// A completion queue overflows
    CqOverflow,
    /// A send's slot is free only once a completion is polled, so a queue of unsignalled sends never drains
    #[value(alias = "unsignaled")]
    Unsignalled,
    /// Registration beyond RLIMIT_MEMLOCK fails
    Memlock,
    /// A connection request does not wait for a late or slow server
    Timing,
}

#[derive(clap::Args)]
pub struct Run {
    /// An address for the device, to reach other machines, or an interface for all its addresses;
    /// repeatable. A link-local one needs its interface, as in fe80::1%eth0 [default: loopback]
    #[arg(long, value_name = "ADDR|INTERFACE", value_parser = unicast)]
    bind: Vec<Bind>,
    /// Send and receive packets one at a time, without UDP segmentation offload (GSO and GRO)
    #[arg(long)]
    no_offload: bool,
    /// Drop this share of packets, such as 1%, in each direction
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    loss: Option<f64>,
    /// Repeat this share of packets
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    duplicate: Option<f64>,
    /// Let later packets overtake this share
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    reorder: Option<f64>,
    /// Hold every packet back this long, such as 500us or 2ms, in each direction
    #[arg(long, value_name = "TIME", value_parser = delay)]
    delay: Option<Duration>,
    /// Decides which packets meet those faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Record every packet in this file. Further processes add their ID to its name
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Whose limits and quirks the device has
    #[arg(long, value_name = "NAME", value_enum, default_value = "soft")]
    profile: Profile,
    /// Log why a call is refused, why work fails, and what a stalled queue pair waits for
    #[arg(long)]
    explain: bool,
    /// Log the packets and bytes that each process has sent and received, when it exits
    #[arg(long)]
    counters: bool,
    /// Stop the program at its first mistake that a card would punish, with a report and exit code 99
    #[arg(long)]
    strict: bool,
    /// As --strict, but with these rules turned off; separated by commas
    #[arg(long, value_name = "RULES", value_enum, value_delimiter = ',', ignore_case = true)]
    strict_except: Vec<Rule>,
    /// Raise link-down, link-up, qp-error or device-removed this long after the start; repeatable
    #[arg(long, value_name = "TIME:EVENT[:DEVICE]", value_parser = faults::timed)]
    at: Vec<(Duration, faults::Fault)>,
    /// How many devices the program sees, up to 8. Each takes one --bind, or else 127.0.0.1, 127.0.0.2 and so on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=8))]
    devices: u8,
    /// Never give up on a peer that does not answer, so that it can be stopped in a debugger
    #[arg(long)]
    patient: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// The addresses that one `--bind` names.
#[derive(Clone)]
struct Bind(Vec<Scoped>);

fn unicast(text: &str) -> Result<Bind, String> {
    let text = text.trim();
    // An interface's name has no colon, and would hardly consist of digits and dots.
    if !text.contains(':') && text.contains(|c: char| c != '.' && !c.is_ascii_digit()) {
        let addresses = nfsrdma_soft::addresses_of(text).map_err(|error| error.to_string())?;
        let why = "it is neither an IP address nor an interface that has one: see `ip address`";
        return (!addresses.is_empty()).then_some(Bind(addresses)).ok_or(why.into());
    }
    let Scoped { address, zone } = text.parse()?;
    let ip = address.to_canonical();
    let one = !ip.is_unspecified() && !ip.is_multicast();
    one.then(|| Bind(vec![Scoped::new(ip, zone)]))
        .ok_or("it becomes one of the device's GIDs, so it has to be one address".into())
}

/// A bare number is refused, as 1 could mean 1% or all.
fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').or((text == "0").then_some(text));
    let percent = number.and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent| percent / 100.0).ok_or("give a percentage from 0% to 100%, such as 0.5%")
}

fn delay(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text.trim()).ok();
    time.filter(|time| *time <= Duration::from_secs(10)).ok_or("give up to 10s, with a unit: 2ms")
}

impl Run {
    /// The program replaces this process, so signals and the exit code are its own.
    pub fn run(mut self) -> Result<(), Failure> {
        if self.devices > 1 && self.bind.is_empty() {
            let on_loopback = |last| Bind(vec![Scoped::new([127, 0, 0, last].into(), 0)]);
            self.bind.extend((1..=self.devices).map(on_loopback));
        }
        if let Some((_, fault)) = self.at.iter().find(|(_, fault)| fault.device >= self.devices) {
            return Err(Failure::Usage(format!(
                "--at {fault} needs more --devices: they count from 0"
            )));
        }
        self.at.sort_by_key(|(time, _)| *time);
        let error = self.program().map_err(Failure::Setup)?.exec();
        Err(Failure::Start(self.command[0].clone(), error))
    }

    fn program(&self) -> Result<std::process::Command, String> {
        let (mut addresses, mut devices) = (Vec::new(), Vec::new());
        // The last device takes what is left.
        let numbers = (0..self.devices).chain(std::iter::repeat(self.devices - 1));
        let binds = numbers
            .zip(&self.bind)
            .flat_map(|(device, bind)| bind.0.iter().map(move |one| (device, *one)));
        for (device, bind @ Scoped { address, zone }) in binds {
            nfsrdma_soft::link_of_scoped(address, zone).map_err(|error| error.to_string())?;
            nfsrdma_rpc::check_soft_address(bind).map_err(|error| error.to_string())?;
            let text = format!("{address}%{zone}");
            if !addresses.contains(&text) {
                addresses.push(text);
                devices.push(device);
            }
        }
        if self.devices > 1 && !(0..self.devices).all(|device| devices.contains(&device)) {
            return Err("each of the --devices needs a --bind with an address of its own".into());
        }
        if addresses.len() > MAX_ADDRESSES {
            return Err(format!(
                "--bind names {} addresses, and the limit is {MAX_ADDRESSES}",
                addresses.len()
            ));
        }
        let mut preload = library::find()?.into_os_string();
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            // A sanitizer's library has to stay first.
            preload = [others, preload].join(":".as_ref());
        }
        let create = |path: &PathBuf| {
            File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
            std::path::absolute(path)
        };
        let pcap = self.pcap.as_ref().map(create).transpose();
        let pcap = pcap.map_err(|error| format!("cannot write the capture file: {error}"))?;
        let text = |value: &dyn ToString| OsString::from(value.to_string());
        let list = |items: &mut dyn Iterator<Item = String>| {
            OsString::from(Vec::from_iter(items).join(","))
        };
        let start = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
        let mut faults =
            self.at.iter().map(|(time, fault)| format!("{}:{fault}", (start + *time).as_nanos()));
        let mut rules_off = self
            .strict_except
            .iter()
            .filter_map(|rule| Some(rule.to_possible_value()?.get_name().into()));
        let settings = [
            ("DEVICES", Some(list(&mut devices.iter().map(u8::to_string)))),
            ("AT", Some(list(&mut faults))),
            (
                "STRICT",
                (self.strict || !self.strict_except.is_empty()).then(|| list(&mut rules_off)),
            ),
            ("PATIENT", Some(text(&self.patient))),
            ("VERSION", Some(VERSION.into())),
            ("COMMAND", std::env::current_exe().ok().map(PathBuf::into_os_string)),
            ("ADDR", (!addresses.is_empty()).then(|| addresses.join(",").into())),
            ("NO_OFFLOAD", Some(text(&self.no_offload))),
            ("LOSS", self.loss.map(|share| text(&share))),
            ("DUPLICATE", self.duplicate.map(|share| text(&share))),
            ("REORDER", self.reorder.map(|share| text(&share))),
            ("DELAY", self.delay.map(|time| text(&time.as_nanos()))),
            ("SEED", Some(text(&self.seed))),
            ("PCAP", pcap.map(PathBuf::into_os_string)),
            ("MLX4", Some(text(&(self.profile == Profile::Mlx4)))),
            ("EXPLAIN", Some(text(&self.explain))),
            ("COUNTERS", Some(text(&self.counters))),
        ];
        let mut program = std::process::Command::new(&self.command[0]);
        for (name, value) in settings {
            match value {
                Some(value) => program.env(format!("{PREFIX}{name}"), value),
                None => program.env_remove(format!("{PREFIX}{name}")),
            };
        }
        // AddressSanitizer refuses to start after a preloaded library, which might override a
        // function that it intercepts. Ours passes each on to it. The user's options follow, so they win.
        let mut sanitizer = OsString::from("verify_asan_link_order=0");
        if let Some(own) = std::env::var_os("ASAN_OPTIONS") {
            sanitizer = [sanitizer, own].join(":".as_ref());
        }
        program.env("ASAN_OPTIONS", sanitizer).args(&self.command[1..]).env("LD_PRELOAD", preload);
        Ok(program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_a_percentage_and_a_delay_has_a_unit() {
        assert_eq!(["1%", " 50 % ", "0", "100%"].map(share), [0.01, 0.5, 0.0, 1.0].map(Ok));
        assert!(
            ["1", "0.01", "101%", "-1%", "NaN%", "%", ""].iter().all(|bad| share(bad).is_err())
        );
        assert_eq!(["500us", "2ms"].map(delay), [500, 2000].map(Duration::from_micros).map(Ok));
        assert!(["2", "11s", "-1ms", ""].iter().all(|bad| delay(bad).is_err()));
    }
}
