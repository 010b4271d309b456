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
    /// The device that each of those belongs to, in rising order. Without any there is one device.
    pub devices: Vec<u8>,
    /// The `nfsrdma` command.
    pub watcher: Option<PathBuf>,
    pub offload: bool,
    pub impairment: Impairment,
    pub pcap: Option<PathBuf>,
    pub profile: &'static Profile,
    pub explain: bool,
    pub counters: bool,
    /// Whether `--strict` is given, and the names of the rules that are turned off.
    pub strict: Option<Vec<String>>,
    pub patient: bool,
    /// Those of `--at`, in order, each with its time on `CLOCK_MONOTONIC`.
    pub faults: Vec<Timed>,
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
    let addresses = Vec::from_iter(
        list::<Address>("ADDR", &mut fault).unwrap_or_default().iter().map(|own| own.0),
    );
    Settings {
        addresses,
        devices: list("DEVICES", &mut fault).unwrap_or_default(),
        strict: list("STRICT", &mut fault),
        patient: read("PATIENT", &mut fault) == Some(true),
        faults: list("AT", &mut fault).unwrap_or_default(),
        watcher: std::env::var_os("NFSRDMA_RUN_COMMAND").map(PathBuf::from),
        offload: read("NO_OFFLOAD", &mut fault) != Some(true),
        impairment,
        pcap: std::env::var_os("NFSRDMA_RUN_PCAP").map(PathBuf::from),
        profile: if read("MLX4", &mut fault) == Some(true) { &MLX4 } else { &SOFT },
        explain: read("EXPLAIN", &mut fault) == Some(true),
        counters: read("COUNTERS", &mut fault) == Some(true),
        socket_buffer: read("SOCKET_BUFFER", &mut fault),
        fault,
    }
});

impl Settings {
    pub fn device_count(&self) -> u8 {
        self.devices.last().map_or(1, |last| last + 1)
    }

    /// The device of the nth address.
    pub fn device_of(&self, nth: usize) -> u8 {
        self.devices.get(nth).copied().unwrap_or(0)
    }

    pub fn device_name(&self, device: u8) -> String {
        format!("{}{device}", self.profile.prefix)
    }
}

/// As text it has its zone as an index: `fe80::1%2`.
struct Address(Scoped);

impl FromStr for Address {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (address, zone) = text.split_once('%').unwrap_or((text, "0"));
        let address = address.parse::<IpAddr>().map_err(drop)?.to_canonical();
        Ok(Self(Scoped::new(address, zone.parse().map_err(drop)?)))
    }
}

/// As text it is `NANOSECONDS:EVENT:DEVICE`.
pub struct Timed(pub Duration, pub String);

impl FromStr for Timed {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (nanos, fault) = text.split_once(':').ok_or(())?;
        Ok(Self(Duration::from_nanos(nanos.parse().map_err(drop)?), fault.into()))
    }
}

/// As text it has commas between its items.
struct List<T>(Vec<T>);

impl<T: FromStr> FromStr for List<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.split_terminator(',').map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

fn list<T: FromStr>(name: &str, fault: &mut Option<String>) -> Option<Vec<T>> {
    read(name, fault).map(|List(items)| items)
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
