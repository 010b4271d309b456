//! The flags of `nfsrdma gateway` and `nfsrdma proxy`. Each is also a setting of the `--config` file.

use crate::address::HostPort;
use crate::flags::{Admission, Device, Threads, size, time};
use clap::{Args, ValueEnum};
use nfsrdma_rpc::ScopedNet;
use nfsrdma_rpc::operation::Identity;
use nfsrdma_soft::Scoped;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Args)]
pub struct Gateway {
    /// Where RDMA clients connect; [::] is every address of both families [default port: 20049]
    #[arg(long, value_name = "ADDR[:PORT]", required_unless_present = "config")]
    pub listen: Option<HostPort>,
    /// The TCP NFS server; any further ones are fallbacks [default port: 2049]
    #[arg(
        long,
        value_name = "HOST[:PORT]",
        required_unless_present = "config",
        value_delimiter = ','
    )]
    pub upstream: Vec<HostPort>,
    #[command(flatten)]
    pub origin: Origin,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Proxy {
    /// Where TCP clients connect [default port: 2049]
    #[arg(long, value_name = "ADDR[:PORT]", required_unless_present = "config")]
    pub listen: Option<HostPort>,
    /// The RDMA NFS server; any further ones are fallbacks [default port: 20049]
    #[arg(
        long,
        value_name = "HOST[:PORT]",
        required_unless_present = "config",
        value_delimiter = ','
    )]
    pub upstream: Vec<HostPort>,
    #[command(flatten)]
    pub common: Common,
}

/// Where a gateway's upstream connections seem to come from.
#[derive(Args, Default)]
pub struct Origin {
    /// Connect to the upstream from a privileged port, as exports demand unless they are "insecure"
    #[arg(long)]
    pub resvport: bool,
    /// Whose address the upstream sees
    #[arg(long, value_name = "MODE", default_value = "gateway", ignore_case = true)]
    pub identity: IdentityMode,
    /// Connect to the upstream from ADDR for the clients in CIDR; repeatable, and the smallest
    /// network wins
    #[arg(long, value_name = "CIDR=ADDR", value_parser = source, value_delimiter = ',')]
    pub source: Vec<(ScopedNet, Scoped)>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum IdentityMode {
    /// One of the gateway's own
    #[default]
    Gateway,
    /// The client's, for a server on this machine; it needs CAP_NET_RAW and a routing rule
    Transparent,
    /// The client's, in a PROXY protocol version 2 header
    ProxyProtocol,
}

impl From<IdentityMode> for Identity {
    fn from(mode: IdentityMode) -> Self {
        match mode {
            IdentityMode::Gateway => Self::Gateway,
            IdentityMode::Transparent => Self::Transparent,
            IdentityMode::ProxyProtocol => Self::ProxyProtocol,
        }
    }
}

#[derive(Args)]
pub struct Common {
    #[command(flatten)]
    pub admission: Admission,
    /// The most connections from one client address [default: no limit of its own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65536))]
    pub max_connections_per_address: Option<u32>,
    /// The largest READ or WRITE, from 64K to 127M; 64 KiB is added for headers. Each client takes up
    /// to nine times this [default: 4M, in 14 MiB]
    #[arg(long, value_name = "SIZE", value_parser = max_message)]
    pub max_message: Option<u32>,
    /// Disconnect a client whose call has no reply for this long, so that it retransmits
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = call_timeout)]
    pub call_timeout: Duration,
    /// Serve Prometheus metrics at http://ADDR:PORT/metrics, to whoever can reach that
    #[arg(long, value_name = "ADDR:PORT", value_parser = HostPort::with_port)]
    pub metrics: Option<HostPort>,
    /// Take settings from this TOML file, and read it again on SIGHUP
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the settings and resolve their names, and then exit
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    pub threads: Threads,
    #[command(flatten)]
    pub device: Device,
}

fn source(text: &str) -> Result<(ScopedNet, Scoped), String> {
    let (network, address) = text
        .split_once('=')
        .ok_or("write the clients and the address, as in 192.0.2.0/25=127.0.0.2")?;
    let Scoped { address, zone } = address.trim().parse()?;
    if address.is_unspecified() {
        return Err(format!("{address} is no address to connect from"));
    }
    Ok((network.parse()?, Scoped::new(address.to_canonical(), zone)))
}

fn max_message(text: &str) -> Result<u32, &'static str> {
    let size = size(text)?;
    (64 << 10..=127 << 20).contains(&size).then_some(size).ok_or("write a size from 64K to 127M")
}

fn call_timeout(text: &str) -> Result<Duration, &'static str> {
    let time = time(text)?;
    (time >= Duration::from_secs(1)).then_some(time).ok_or("write a time of at least a second")
}
