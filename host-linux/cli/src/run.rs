//! `nfsrdma run`: starts a program with the preloaded library, and passes it the flags in
//! environment variables.

use crate::failure::Failure;
use nfsrdma_soft::Scoped;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LIBRARY: &str = "libnfsrdma_preload.so";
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

/// The library is beside the command in a build directory, and under `lib` once installed.
fn library() -> Result<PathBuf, String> {
    let file = |place: &Path| place.canonicalize().ok().filter(|path| path.is_file());
    let found = match std::env::var_os("NFSRDMA_PRELOAD").filter(|named| !named.is_empty()) {
        Some(named) => file(named.as_ref()).ok_or_else(|| {
            format!("NFSRDMA_PRELOAD is {named:?}, which is no file: name {LIBRARY}, or unset it")
        })?,
        None => {
            let command = std::env::current_exe()
                .map_err(|error| format!("cannot find itself ({error}): set NFSRDMA_PRELOAD"))?;
            let prefix = command.ancestors().nth(2).unwrap_or("/".as_ref());
            let installed = prefix.join("lib/nfsrdma").join(LIBRARY);
            file(&command.with_file_name(LIBRARY))
                .or_else(|| file(&installed))
                .ok_or_else(|| how_to_install(&installed))?
        }
    };
    if found.to_string_lossy().contains([' ', ':']) {
        let why = "LD_PRELOAD cannot name a path that has a space or a colon";
        return Err(format!("{why}: copy {found:?}, and set NFSRDMA_PRELOAD"));
    }
    Ok(found)
}

fn how_to_install(place: &Path) -> String {
    let quoted = place.to_string_lossy().replace('\'', r"'\''");
    format!(
        "`run` needs {LIBRARY}, and `cargo install` installs no libraries. In a checkout of \
         nfsrdma {VERSION}, run:\n  \
         cargo build --locked --release -p nfsrdma-preload\n  \
         install -D -m 644 target/release/{LIBRARY} '{quoted}'"
    )
}

impl Run {
    /// The program replaces this process, so signals and the exit code are its own.
    pub fn run(self) -> Result<(), Failure> {
        let error = self.program().map_err(Failure::Setup)?.exec();
        Err(Failure::Start(self.command[0].clone(), error))
    }

    fn program(&self) -> Result<std::process::Command, String> {
        let mut addresses = Vec::new();
        for &bind @ Scoped { address, zone } in self.bind.iter().flat_map(|bind| &bind.0) {
            nfsrdma_soft::link_of_scoped(address, zone).map_err(|error| error.to_string())?;
            nfsrdma_rpc::check_soft_address(bind).map_err(|error| error.to_string())?;
            let text = format!("{address}%{zone}");
            if !addresses.contains(&text) {
                addresses.push(text);
            }
        }
        if addresses.len() > MAX_ADDRESSES {
            return Err(format!(
                "--bind names {} addresses, and the limit is {MAX_ADDRESSES}",
                addresses.len()
            ));
        }
        let mut preload = library()?.into_os_string();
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
        let settings = [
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
        ];
        let mut program = std::process::Command::new(&self.command[0]);
        for (name, value) in settings {
            match value {
                Some(value) => program.env(format!("{PREFIX}{name}"), value),
                None => program.env_remove(format!("{PREFIX}{name}")),
            };
        }
        // AddressSanitizer refuses to start after a preloaded library, which might override a
        // function that it intercepts. Ours overrides none. The user's options follow, so they win.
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
