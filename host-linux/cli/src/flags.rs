//! The flags that several commands share.

use crate::failure::Failure;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use nfsrdma_rpc::{Binding, DeviceChoice, Dscp, IpNet, MAX_THREADS, Mtu, Options, ScopedNet};
use nfsrdma_soft::Scoped;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

/// What the software device is called.
pub const SOFT: &str = "soft";

#[derive(Args)]
pub struct Device {
    /// The RDMA device: soft, or a kernel device such as mlx4_0 or rxe0 [default: the kernel device
    /// that owns the local address, or else soft]
    #[arg(long, value_name = "soft|NAME")]
    device: Option<DeviceChoice>,
    /// The local address to connect from, with %ZONE if it is link-local [default: what the routing
    /// table says]
    #[arg(long, value_name = "ADDR")]
    bind: Option<Scoped>,
    /// Mark the RoCE packets that this end sends: 0 to 63, or a name such as AF31, CS3 or EF
    /// [default: for a server, what each client asks for]
    #[arg(long, value_name = "N|NAME")]
    dscp: Option<Dscp>,
    /// Turn UDP segmentation and receive offload (GSO and GRO) off; software device only
    #[arg(long)]
    no_offload: bool,
    /// The largest path MTU: 256, 512, 1024, 2048 or 4096; software device only [default: what fits the route]
    #[arg(long, value_name = "BYTES", value_parser = path_mtu)]
    path_mtu: Option<Mtu>,
    /// Record every RoCE packet in FILE, for Wireshark; software device only
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
}

impl Device {
    pub fn bind(&self) -> Option<Scoped> {
        self.bind.map(|bind| Scoped::new(bind.address.to_canonical(), bind.zone))
    }

    pub fn options(&self, binding: &'static dyn Binding) -> Options {
        let mut options = Options::new(binding);
        options.device = self.device.clone().unwrap_or_default();
        options.bind = self.bind().map(|bind| bind.address);
        options.zone = self.bind.map_or(0, |bind| bind.zone);
        options.dscp = self.dscp;
        options.offload = !self.no_offload;
        options.mtu = self.path_mtu.unwrap_or(options.mtu);
        options.pcap = self.pcap.clone();
        options.watcher = std::env::current_exe().ok();
        options
    }
}

#[derive(Args)]
pub struct Threads {
    /// Spread the connections over this many threads, up to 64. Limits hold for them together
    #[arg(long = "threads", value_name = "N", default_value_t = 1, value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_THREADS as u64))]
    pub count: usize,
}

#[derive(Args)]
pub struct Admission {
    /// Accept clients from this network or address; repeatable [default: loopback only]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow: Vec<ScopedNet>,
    /// The most clients at once
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..=65536))]
    max_connections: u32,
}

/// The networks that `--allow` admits.
pub fn allowed(named: &[ScopedNet]) -> Vec<ScopedNet> {
    let loopback = [
        IpNet::new_assert(Ipv4Addr::new(127, 0, 0, 0).into(), 8),
        IpAddr::from(Ipv6Addr::LOCALHOST).into(),
    ];
    if named.is_empty() { loopback.map(Into::into).into() } else { named.into() }
}

pub fn warn_of_missing_zones(named: &[ScopedNet]) {
    for named in named.iter().filter(|net| net.zone == 0 && Scoped::needs_zone(net.network.addr()))
    {
        tracing::warn!(
            "--allow {named} is link-local and has no zone, so it admits clients on every link: to \
             admit one link's, add its interface, as in fe80::%eth0/64"
        );
    }
}

impl Admission {
    pub fn networks(&self) -> Vec<ScopedNet> {
        allowed(&self.allow)
    }

    pub fn apply(&self, options: &mut Options) {
        options.allow_scoped = self.networks();
        options.max_connections = self.max_connections as usize;
    }

    pub fn log(&self) {
        warn_of_missing_zones(&self.allow);
        let networks: Vec<_> = self.allow.iter().map(ScopedNet::to_string).collect();
        if networks.is_empty() {
            tracing::warn!("only loopback clients are accepted: name others with --allow CIDR");
        } else {
            tracing::info!("accepting clients from {}", networks.join(", "));
        }
    }
}

fn path_mtu(text: &str) -> Result<Mtu, &'static str> {
    let found = Mtu::ALL.into_iter().find(|mtu| text.trim().parse() == Ok(mtu.bytes()));
    found.ok_or("a path MTU is 256, 512, 1024, 2048 or 4096; a link MTU of 1500 carries 1024")
}

pub fn time(text: &str) -> Result<Duration, &'static str> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    time.filter(|time| *time <= Duration::from_secs(86_400))
        .ok_or("write a number of seconds such as 0.5, or a time such as 500ms, of up to a day")
}

/// A number of bytes. K and M are powers of 1024, with or without a B or iB after them.
pub fn size(text: &str) -> Result<u32, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim_start() {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        _ => None,
    };
    let size =
        number.parse::<u32>().ok().zip(unit).and_then(|(number, unit)| number.checked_mul(unit));
    size.ok_or("write a whole number of bytes, or a size such as 512K or 4M")
}

/// A stream that becomes readable on SIGTERM or SIGINT.
pub fn stop_signal() -> Result<UnixStream, Failure> {
    let register = || {
        let (stop, signals) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(SIGINT, signals.try_clone()?)?;
        signal_hook::low_level::pipe::register(SIGTERM, signals)?;
        Ok(stop)
    };
    register().map_err(|error| Failure::System("catch signals", error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_bytes_or_has_a_binary_unit() {
        assert_eq!(["4194304", "4096K", " 4 MiB", "4mb"].map(size), [Ok(4 << 20); 4]);
        for bad in ["", "M", "-1", "1.5M", "4G", "4096M"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_time_is_seconds_or_has_a_unit() {
        let times = [0, 500, 500, 300_000, 86_400_000].map(Duration::from_millis).map(Ok);
        assert_eq!(["0", "0.5", " 500ms", "5m", "86400"].map(time), times);
        for bad in ["", "-1", "NaN", "inf", "1e300", "86401", "2days", "5 parsecs"] {
            assert!(time(bad).is_err(), "{bad}");
        }
    }
}
