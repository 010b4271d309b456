//! `nfsrdma bench`.

mod client;
mod program;
mod report;
mod server;

use crate::address::HostPort;
use crate::failure::Failure;
use crate::flags::{Device, SOFT, allowed, stop_signal, time};
use crate::output::Output;
use crate::ping::Negotiated;
use clap::Args;
use client::{Client, Workload};
use nfsrdma_rpc::{DeviceChoice, Endpoint, Error, KernelError, NFS_PORT, Options, ScopedNet};
use nfsrdma_soft::Scoped;
use program::{MAX_DATA, Operation, Program};
use report::{Chunks, RawUdp, Report};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

const WORKLOADS: [Workload; 8] = [
    Workload { name: "null", operation: Operation::Null, bytes: 0, in_flight: 1 },
    Workload { name: "null", operation: Operation::Null, bytes: 0, in_flight: 32 },
    Workload { name: "inline", operation: Operation::Echo, bytes: 1021, in_flight: 32 },
    Workload { name: "read_chunk", operation: Operation::Put, bytes: 65_533, in_flight: 16 },
    Workload { name: "write_chunk", operation: Operation::Get, bytes: 65_533, in_flight: 16 },
    Workload { name: "read_chunk", operation: Operation::Put, bytes: MAX_DATA, in_flight: 4 },
    Workload { name: "write_chunk", operation: Operation::Get, bytes: MAX_DATA, in_flight: 4 },
    Workload { name: "long_message", operation: Operation::Echo, bytes: MAX_DATA, in_flight: 4 },
];

#[derive(Args)]
pub struct Bench {
    /// A machine that runs `nfsrdma bench --listen` [default: a built-in server on loopback, or
    /// on the address of --device]
    #[arg(value_name = "HOST[:PORT]")]
    server: Option<HostPort>,
    /// Be the server for other machines, until SIGTERM or SIGINT [default port: 20049]
    #[arg(long, value_name = "ADDR[:PORT]", conflicts_with_all = ["server", "bind", "duration"])]
    listen: Option<HostPort>,
    /// With --listen: accept clients from this network or address; repeatable [default: loopback only]
    #[arg(long, value_name = "CIDR", requires = "listen", value_delimiter = ',')]
    allow: Vec<ScopedNet>,
    /// How long each workload runs
    #[arg(long, value_name = "TIME", default_value = "800ms", value_parser = time)]
    duration: Duration,
    #[command(flatten)]
    device: Device,
}

impl Bench {
    pub fn run(self, output: &Output) -> Result<(), Failure> {
        let mut options = self.device.options(&Program);
        options.max_connections = 16;
        options.back_credits = 0;
        if std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
            options.busy_poll = Duration::from_micros(100);
        }
        let report = match (&self.listen, &self.server) {
            (Some(listen), _) => {
                options.allow_scoped = allowed(&self.allow);
                let stop = stop_signal()?;
                let listen = listen.resolve_one(NFS_PORT, None)?;
                let endpoint = Endpoint::listen_and_accept(listen, &options)?;
                if self.allow.is_empty() {
                    tracing::warn!(
                        "only loopback clients are accepted: name others with --allow CIDR"
                    );
                }
                tracing::info!(%listen, device = %endpoint.device(), "bench listening");
                return server::serve(endpoint, stop.as_fd());
            }
            (None, Some(server)) => {
                self.measure(server.resolve_one(NFS_PORT, options.bind)?, &options, output)?
            }
            (None, None) => self.measure_locally(options, output)?,
        };
        output.report(&report)
    }

    fn measure(
        &self,
        server: SocketAddr,
        options: &Options,
        output: &Output,
    ) -> Result<Report, Failure> {
        let mut endpoint = Endpoint::client_of(server, options)?;
        let id = endpoint.connect_and_wait(server)?;
        let mut client = Client { endpoint, id, xid: 0 };
        let progress = output.progress(WORKLOADS.len() as u64);
        let mut workloads = Vec::new();
        for workload in &WORKLOADS {
            progress.set_message(workload.name);
            workloads.push(client.run(workload, self.duration)?);
            progress.inc(1);
        }
        let endpoint = &client.endpoint;
        let totals = client.endpoint.counters(id).unwrap_or_default();
        Ok(Report {
            server,
            negotiated: Negotiated::new(endpoint.terms(id), endpoint.mtu(id), endpoint.device())?,
            workloads,
            counters: Chunks {
                read_chunks: totals.read_chunks,
                write_chunks: totals.write_chunks,
                long_calls: totals.long_calls,
                long_replies: totals.long_replies,
            },
            packets_resent: (endpoint.device() == SOFT)
                .then(|| endpoint.device_counters().packets_resent),
            raw_udp: None,
        })
    }

    fn measure_locally(&self, mut options: Options, output: &Output) -> Result<Report, Failure> {
        if options.device == DeviceChoice::Auto {
            options.device = DeviceChoice::Soft;
        }
        let own = options.bind.map_or_else(|| options.device.own_address(), Ok)?;
        let (endpoint, address) = listen_locally(own, options.clone())?;
        options.udp_port = endpoint.udp_address().port();
        let (stop, stopper) =
            UnixStream::pair().map_err(|error| Failure::System("make a socket pair", error))?;
        let server = std::thread::spawn(move || server::serve(endpoint, stop.as_fd()));
        let report = self.measure(address, &options, output);
        drop(stopper);
        server.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let mut report = report?;
        if report.negotiated.device != SOFT {
            return Ok(report);
        }

        let packet_len = report.negotiated.path_mtu as u16;
        let duration = self.duration.max(Duration::from_millis(50));
        let gigabits_per_second =
            nfsrdma_soft::raw_udp_rate(packet_len, duration).map_err(Error::from)? * 8e-9;
        let largest = report.workloads.iter().filter(|measured| measured.bytes == MAX_DATA);
        let slowest =
            largest.map(|measured| measured.gigabits_per_second).fold(f64::INFINITY, f64::min);
        report.raw_udp =
            Some(RawUdp { gigabits_per_second, fraction_reached: slowest / gigabits_per_second });
        Ok(report)
    }
}

/// The built-in server's endpoint and address. It avoids the ports that a real server would use.
fn listen_locally(own: IpAddr, mut options: Options) -> Result<(Endpoint, SocketAddr), Error> {
    if options.device != DeviceChoice::Soft {
        options.allow = Some(vec![own.into()]);
    } else if options.pcap.take().is_none() {
        // Only the client captures, since it sees both directions. Wireshark decodes only UDP port
        // 4791 as RoCE, so the server keeps that port for a capture, and otherwise takes a free one.
        options.udp_port = 0;
    }
    // A kernel device's ports are shared by the whole machine.
    let first = if options.device == DeviceChoice::Soft { NFS_PORT } else { NFS_PORT + 1000 };
    let mut address = Scoped::new(own, options.zone).with_port(first);
    loop {
        match Endpoint::listen_and_accept(address, &options) {
            Err(Error::Kernel(KernelError::PortTaken(_))) if address.port() < first + 16 => {
                address.set_port(address.port() + 1);
            }
            result => return result.map(|endpoint| (endpoint, address)),
        }
    }
}
