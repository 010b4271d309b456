//! The flags of `nfsrdma run`, which hands them down in the environment.

use crate::profile::{MLX4, Profile, SOFT};
use nfsrdma_soft::{Impairment, Scoped};
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

pub struct Settings {
    /// Those of `--bind`. Without it there are none.
    pub addresses: Vec<Scoped>,
    /// The `nfsrdma` command.
    pub watcher: Option<PathBuf>,
    pub offload: bool,
    pub impairment: Impairment,
    pub pcap: Option<PathBuf>,
    pub profile: &'static Profile,
    pub explain: bool,
    /// It has no flag: the benchmark sets it, to stand in for a machine with a lower limit.
    pub socket_buffer: Option<usize>,
    /// A variable that could not be read, or another version's. No device opens then.
    pub fault: Option<String>,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let mut fault = None;
    // The other variables may differ between versions.
    let own = env!("CARGO_PKG_VERSION");
    if let Some(other) = read::<String>("VERSION", &mut fault).filter(|other| other != own) {
        fault = Some(format!(
            "libnfsrdma_preload.so is version {own} and nfsrdma is {other:?}: install both from one source"
        ));
    }
    let mut impairment = Impairment::default();
    impairment.loss = read("LOSS", &mut fault).unwrap_or(0.0);
    impairment.duplicate = read("DUPLICATE", &mut fault).unwrap_or(0.0);
    impairment.reorder = read("REORDER", &mut fault).unwrap_or(0.0);
    impairment.delay = Duration::from_nanos(read("DELAY", &mut fault).unwrap_or(0));
    impairment.seed = read("SEED", &mut fault).unwrap_or(0);
    let Addresses(addresses) = read("ADDR", &mut fault).unwrap_or_default();
    Settings {
        addresses,
        watcher: std::env::var_os("NFSRDMA_RUN_COMMAND").map(PathBuf::from),
        offload: read("NO_OFFLOAD", &mut fault) != Some(true),
        impairment,
        pcap: std::env::var_os("NFSRDMA_RUN_PCAP").map(PathBuf::from),
        profile: if read("MLX4", &mut fault) == Some(true) { &MLX4 } else { &SOFT },
        explain: read("EXPLAIN", &mut fault) == Some(true),
        socket_buffer: read("SOCKET_BUFFER", &mut fault),
        fault,
    }
});

/// As text they have commas between, and each has its zone as an index: `192.0.2.1%0,fe80::1%2`.
#[derive(Default)]
struct Addresses(Vec<Scoped>);

impl FromStr for Addresses {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let one = |text: &str| {
            let (address, zone) = text.split_once('%').unwrap_or((text, "0"));
            Some(Scoped::new(address.parse::<IpAddr>().ok()?.to_canonical(), zone.parse().ok()?))
        };
        text.split(',').map(one).collect::<Option<_>>().map(Self).ok_or(())
    }
}

fn read<T: FromStr>(name: &str, fault: &mut Option<String>) -> Option<T> {
    let name = format!("NFSRDMA_RUN_{name}");
    let text = std::env::var_os(&name)?;
    let value = text.to_str().and_then(|text| text.parse().ok());
    if value.is_none() {
        *fault = Some(format!("{name} is {text:?}, which `nfsrdma run` does not write: unset it"));
    }
    value
}
