//! `nfsrdma ping`.

use crate::address::HostPort;
use crate::failure::Failure;
use crate::flags::{Device, SOFT, size, stop_signal, time};
use crate::latency::{Latency, Recorder};
use crate::output::Output;
use clap::Args;
use nfsrdma_rpc::{
    Client, DeviceChoice, Error, Mtu, NFS_PORT, Nfs, Options, Procedure, Refusal, SendError, Terms,
};
use serde::Serialize;
use std::fmt;
use std::io::Read;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

#[derive(Args)]
pub struct Ping {
    /// The RDMA server [default port: 20049]
    #[arg(value_name = "HOST[:PORT]")]
    server: HostPort,
    /// How many calls to make
    #[arg(short, long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..))]
    count: u64,
    /// The pause between calls
    #[arg(short, long, value_name = "TIME", default_value = "200ms", value_parser = time)]
    interval: Duration,
    /// How long to wait for the connection, and for each reply
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = time)]
    timeout: Duration,
    /// The RPC program to call
    #[arg(long, value_name = "NUMBER", default_value_t = Nfs::PROGRAM)]
    program: u32,
    /// Its version [default: 3, or else the highest that the server has]
    #[arg(long, value_name = "NUMBER")]
    program_version: Option<u32>,
    /// Pad each call with this many bytes, up to 1M. 8K fills packets of any path MTU, and so finds a
    /// link whose MTU is too small
    #[arg(short, long, value_name = "SIZE", default_value = "0", value_parser = padding)]
    size: u32,
    #[command(flatten)]
    device: Device,
}

fn padding(text: &str) -> Result<u32, &'static str> {
    let size = Some(size(text)?).filter(|size| *size <= 1 << 20);
    Ok(size.ok_or("write a size of up to 1M")?.next_multiple_of(4))
}

/// What a connection's two ends agreed.
#[derive(Serialize)]
pub struct Negotiated {
    credits: u32,
    #[serde(rename = "inline_send_bytes")]
    inline_send: u32,
    #[serde(rename = "inline_receive_bytes")]
    inline_receive: u32,
    remote_invalidation: bool,
    #[serde(rename = "path_mtu_bytes")]
    pub path_mtu: u32,
    pub device: String,
}

impl Negotiated {
    pub fn new(terms: Option<Terms>, mtu: Option<Mtu>, device: String) -> Result<Self, Error> {
        let (Terms { credits, inline_send, inline_receive, remote_invalidation, .. }, mtu) =
            terms.zip(mtu).ok_or(SendError::ConnectionLost)?;
        Ok(Self {
            credits,
            inline_send,
            inline_receive,
            remote_invalidation,
            path_mtu: mtu.bytes(),
            device,
        })
    }
}

impl fmt::Display for Negotiated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { credits, inline_send, inline_receive, path_mtu, device, .. } = self;
        write!(
            f,
            "{credits} credits, inline {inline_send} bytes out and {inline_receive} in, path MTU {path_mtu}, device {device}"
        )
    }
}

#[derive(Serialize)]
struct Report {
    server: SocketAddr,
    program: u32,
    #[serde(rename = "program_version")]
    version: u32,
    calls: u64,
    size_bytes: u32,
    latency_us: Latency,
    #[serde(flatten)]
    negotiated: Negotiated,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            server,
            program,
            version,
            calls,
            latency_us: Latency { min, median, max, .. },
            negotiated,
            ..
        } = self;
        writeln!(f, "{server} program {program} version {version}: {negotiated}")?;
        write!(f, "{calls} answered; latency min {min:.1}, median {median:.1}, max {max:.1} µs")
    }
}

impl Ping {
    pub fn run(self, output: &Output) -> Result<(), Failure> {
        let mut options = self.device.options(&Nfs);
        options.connect_timeout = self.timeout;
        options.call_timeout = self.timeout;
        // A kernel device pins memory for the longest messages. With none longer than a call, that stays
        // within the usual memlock limit.
        options.max_message = options.inline_size + self.size;
        let padding = vec![0; self.size as usize];
        let server = self.server.resolve_one(NFS_PORT, options.bind)?;
        let mut client = Client::connect(server, &options)?;
        let mtu = client.mtu().filter(|_| client.device() == SOFT);
        let mut null = Procedure {
            program: self.program,
            version: self.program_version.unwrap_or(3),
            number: 0,
        };
        let mut may_adapt = self.program_version.is_none();
        let mut times = Recorder::new();
        let mut stop = stop_signal()?;
        let progress = output.progress(self.count);
        // A call without padding goes first, so that a failure can be put down to the size.
        let mut is_padded = padding.is_empty();
        while times.count() < self.count {
            let start = Instant::now();
            match client.call(null, if is_padded { &padding } else { &[] }) {
                Err(Error::Refused(Refusal::NoVersion(_, highest)))
                    if std::mem::take(&mut may_adapt) =>
                {
                    null.version = highest;
                    continue;
                }
                Err(error) if is_padded && !padding.is_empty() && is_of_transport(&error) => {
                    drop(client);
                    return Err(explain_size(server, options, mtu, null, &padding, error));
                }
                result => result?,
            };
            if !std::mem::replace(&mut is_padded, true) {
                continue;
            }
            let time = start.elapsed();
            times.record(time);
            progress.suspend(|| {
                output.say(format_args!("reply {} from {server} in {time:.1?}", times.count()))
            });
            progress.inc(1);
            // Pause by waiting for SIGINT or SIGTERM, which ends the loop but still prints the summary.
            let pause =
                stop.set_read_timeout(Some(self.interval)).or_else(|_| stop.set_nonblocking(true));
            if times.count() < self.count && pause.and_then(|()| stop.read_exact(&mut [0])).is_ok()
            {
                break;
            }
        }
        drop(progress);
        let negotiated = Negotiated::new(client.terms(), client.mtu(), client.device())?;
        let Procedure { program, version, .. } = null;
        output.report(&Report {
            server,
            program,
            version,
            calls: times.count(),
            size_bytes: self.size,
            latency_us: times.summary(),
            negotiated,
        })
    }
}

fn is_of_transport(error: &Error) -> bool {
    error.is_no_answer()
        || matches!(
            error,
            Error::Transport(..) | Error::KernelTransport(..) | Error::Disconnected(..)
        )
}

/// Looks for a path MTU below `failed` with which the padded call is answered. Only the software
/// device has one to give, since a kernel device takes its own from the interface.
fn explain_size(
    server: SocketAddr,
    mut options: Options,
    failed: Option<Mtu>,
    null: Procedure,
    padding: &[u8],
    error: Error,
) -> Failure {
    options.device = DeviceChoice::Soft;
    options.pcap = None;
    let mut smaller = Mtu::ALL.into_iter().rev().filter(|mtu| Some(*mtu) < failed);
    let working = smaller.find(|mtu| {
        options.mtu = *mtu;
        Client::connect(server, &options).and_then(|mut client| client.call(null, padding)).is_ok()
    });
    let start = format!("{server} answers a small call, but not one of {} bytes", padding.len());
    Failure::PathMtu(match working.zip(failed) {
        Some((working, failed)) => format!(
            "{start} with a path MTU of {}. It does with {}, so a link on the way has a smaller MTU \
             than this machine's: raise that link's, or lower the client's interface's",
            failed.bytes(),
            working.bytes()
        ),
        None => format!("{start}, as when a link on the way has too small an MTU: {error}"),
    })
}
