//! `nfsrdma bench`.

mod client;
mod program;
mod report;
mod server;

use crate::address::HostPort;
use crate::failure::Failure;
use crate::flags::{Device, SOFT, Threads, allowed, stop_signal, time, warn_of_missing_zones};
use crate::output::Output;
use crate::ping::Negotiated;
use crate::threads::on_threads;
use clap::Args;
use client::{Client, Workload};
use nfsrdma_rpc::{
    Counters, DeviceChoice, Endpoint, Error, KernelError, MAX_THREADS, NFS_PORT, Options, ScopedNet,
};
use nfsrdma_soft::Error::CmPortTaken;
use nfsrdma_soft::Scoped;
use program::{MAX_DATA, Operation, Program};
use report::{Chunks, RawUdp, Report};
use std::net::{IpAddr, SocketAddr};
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
    threads: Threads,
    #[command(flatten)]
    device: Device,
}

impl Bench {
    pub fn is_server(&self) -> bool {
        self.listen.is_some()
    }

    pub fn run(self, output: &Output) -> Result<(), Failure> {
        let mut options = self.device.options(&Program);
        let threads = self.threads.count;
        options.max_connections = MAX_THREADS;
        options.back_credits = 0;
        if std::thread::available_parallelism().is_ok_and(|cores| cores.get() >= 2 * threads) {
            options.busy_poll = Duration::from_micros(100);
        }
        let report = match (&self.listen, &self.server) {
            (Some(listen), _) => {
                options.allow_scoped = allowed(&self.allow);
                warn_of_missing_zones(&self.allow);
                let stop = stop_signal()?;
                let listen = listen.resolve_one(NFS_PORT, None)?;
                let endpoints = Endpoint::listen_for_threads(listen, &options, threads)?;
                if self.allow.is_empty() {
                    tracing::warn!(
                        "only loopback clients are accepted: name others with --allow CIDR"
                    );
                }
                tracing::info!(%listen, device = %endpoints[0].device(), "bench listening");
                return server::serve(endpoints, &stop);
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
        let endpoints = Endpoint::clients_of(server, options, self.threads.count)?;
        let mut clients = on_threads(endpoints.into_iter(), |mut endpoint| {
            let id = endpoint.connect_and_wait(server)?;
            Ok(Client { endpoint, id, xid: 0 })
        })?;
        let progress = output.progress(WORKLOADS.len() as u64);
        let mut workloads = Vec::new();
        for workload in &WORKLOADS {
            progress.set_message(workload.name);
            workloads.push(client::run_all(&mut clients, workload, self.duration)?);
            progress.inc(1);
        }
        let &Client { ref endpoint, id, .. } = &clients[0];
        let total = |field: fn(Counters) -> u64| {
            clients.iter().filter_map(|client| client.endpoint.counters(client.id)).map(field).sum()
        };
        let resent = |client: &Client| client.endpoint.device_counters().packets_resent;
        Ok(Report {
            server,
            negotiated: Negotiated::new(endpoint.terms(id), endpoint.mtu(id), endpoint.device())?,
            workloads,
            counters: Chunks {
                read_chunks: total(|one| one.read_chunks),
                write_chunks: total(|one| one.write_chunks),
                long_calls: total(|one| one.long_calls),
                long_replies: total(|one| one.long_replies),
            },
            packets_resent: (endpoint.device() == SOFT).then(|| clients.iter().map(resent).sum()),
            raw_udp: None,
        })
    }

    fn measure_locally(&self, mut options: Options, output: &Output) -> Result<Report, Failure> {
        if options.device == DeviceChoice::Auto {
            options.device = DeviceChoice::Soft;
        }
        let own = options.bind.map_or_else(|| options.device.own_address(), Ok)?;
        let (endpoints, address) = listen_locally(own, options.clone(), self.threads.count)?;
        options.udp_port = endpoints[0].udp_address().port();
        let (stop, stopper) =
            UnixStream::pair().map_err(|error| Failure::System("make a socket pair", error))?;
        let server = std::thread::spawn(move || server::serve(endpoints, &stop));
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

/// The built-in server's endpoints and address. It avoids the ports that a real server would use.
fn listen_locally(
    own: IpAddr,
    mut options: Options,
    threads: usize,
) -> Result<(Vec<Endpoint>, SocketAddr), Error> {
    // Its only clients are in this process.
    options.watcher = None;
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
        match Endpoint::listen_for_threads(address, &options, threads) {
            Err(Error::Kernel(KernelError::PortTaken(_)) | Error::Device(CmPortTaken(_)))
                if address.port() < first + 16 =>
            {
                address.set_port(address.port() + 1);
            }
            result => return result.map(|endpoints| (endpoints, address)),
        }
    }
}
