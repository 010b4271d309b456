//! `nfsrdma gateway` and `nfsrdma proxy`.

use crate::address::HostPort;
use crate::failure::Failure;
use crate::flags::{Admission, Device, SOFT, Threads, stop_signal};
use clap::Args;
use nfsrdma_rpc::{NFS_PORT, Nfs, Options, Relay, Upstream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

const TCP_NFS_PORT: u16 = 2049;

#[derive(Args)]
pub struct Gateway {
    /// Where RDMA clients connect; [::] is every address of both families [default port: 20049]
    #[arg(long, value_name = "ADDR[:PORT]")]
    listen: HostPort,
    /// The TCP NFS server [default port: 2049]
    #[arg(long, value_name = "HOST[:PORT]")]
    upstream: HostPort,
    /// Connect to the upstream from a privileged port, as exports demand unless they are "insecure"
    #[arg(long)]
    resvport: bool,
    #[command(flatten)]
    admission: Admission,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    device: Device,
}

#[derive(Args)]
pub struct Proxy {
    /// Where TCP clients connect [default port: 2049]
    #[arg(long, value_name = "ADDR[:PORT]")]
    listen: HostPort,
    /// The RDMA NFS server [default port: 20049]
    #[arg(long, value_name = "HOST[:PORT]")]
    upstream: HostPort,
    #[command(flatten)]
    admission: Admission,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    device: Device,
}

fn options(device: &Device, admission: &Admission) -> Options {
    let mut options = device.options(&Nfs);
    admission.apply(&mut options);
    options
}

impl Gateway {
    pub fn run(self) -> Result<(), Failure> {
        let stop = stop_signal()?;
        let mut options = options(&self.device, &self.admission);
        let listen = self.listen.resolve_one(NFS_PORT, None)?;
        let mut upstream = Upstream::new(self.upstream.resolve(TCP_NFS_PORT)?);
        // A gateway's `--bind` is for TCP, so its zone says nothing about the RDMA side.
        upstream.bind = options.bind;
        upstream.zone = std::mem::take(&mut options.zone);
        upstream.reserved_port = self.resvport;
        let first = upstream.addresses[0];
        let relay = Relay::gateway_on_threads(listen, upstream, &options, self.threads.count)?;
        self.admission.log();
        tracing::info!(%listen, upstream = %first, device = %relay.device(), "gateway listening");
        serve(relay, &stop)
    }
}

impl Proxy {
    pub fn run(self) -> Result<(), Failure> {
        let stop = stop_signal()?;
        let options = options(&self.device, &self.admission);
        let listen = self.listen.resolve_one(TCP_NFS_PORT, None)?;
        let upstream = self.upstream.resolve_one(NFS_PORT, options.bind)?;
        let relay = Relay::proxy_on_threads(listen, upstream, &options, self.threads.count)?;
        self.admission.log();
        tracing::info!(%listen, %upstream, device = %relay.device(), "proxy listening");
        serve(relay, &stop)
    }
}

fn serve(relay: Relay, stop: &UnixStream) -> Result<(), Failure> {
    // So `systemctl start` returns once clients can connect, and fails if they cannot.
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the service is ready: {error}");
    }
    let counts_packets = relay.device() == SOFT;
    let totals = relay.run(stop.as_fd())?;
    if !counts_packets {
        tracing::info!("stopped");
        return Ok(());
    }
    for (reason, packets) in totals.drops() {
        tracing::info!(reason = reason.name(), packets, "dropped because {reason}");
    }
    let nfsrdma_core::DeviceCounters { packets_sent, packets_received, packets_resent, .. } =
        totals;
    tracing::info!(packets_sent, packets_received, packets_resent, "stopped");
    Ok(())
}
