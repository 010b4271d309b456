//! Answers `nfsrdma status` and Prometheus for a running gateway or proxy, on threads of its own.

mod http;
mod metrics;
pub mod socket;

use crate::failure::Failure;
use crate::log_queue::LogQueue;
use nfsrdma_rpc::operation::Control;
use serde::{Deserialize, Serialize};
use socket2::SockRef;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long one request and its answer may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// The most requests that one listener serves at once. It closes the connections of others.
const MAX_REQUESTS: usize = 16;
/// How long a listener pauses when it cannot accept, as when the descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Gateway,
    Proxy,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Proxy => "proxy",
        }
    }
}

/// A relay, with the facts about it that never change.
pub struct Monitored {
    pub kind: Kind,
    pub listen: SocketAddr,
    pub device: String,
    pub threads: usize,
    pub max_connections: usize,
    pub started: Instant,
    pub control: Control,
    pub log: Option<LogQueue>,
}

pub fn start(relay: Monitored, metrics: Option<SocketAddr>) -> Result<(), Failure> {
    let relay = Arc::new(relay);
    if let Some(address) = metrics {
        let listener = TcpListener::bind(address)
            .map_err(|error| Failure::System("listen on the --metrics address", error))?;
        let accept = move || listener.accept().map(|(stream, _)| Some(stream));
        serve("nfsrdma-metrics", &relay, accept, http::answer)?;
        tracing::info!("serving metrics at http://{address}/metrics");
    }
    // The relay is of use without `status`, as where a sandbox forbids UNIX sockets.
    match socket::listen(relay.kind) {
        Ok(listener) => {
            serve("nfsrdma-status", &relay, move || socket::accept(&listener), socket::answer)?
        }
        Err(error) => tracing::warn!("`nfsrdma status` will not find this process: {error}"),
    }
    Ok(())
}

/// Answers each connection that `accept` gives on a thread of its own.
fn serve<S: AsFd + Send + 'static>(
    name: &'static str,
    relay: &Arc<Monitored>,
    mut accept: impl FnMut() -> io::Result<Option<S>> + Send + 'static,
    answer: fn(&mut Timed<S>, &Monitored) -> io::Result<()>,
) -> Result<(), Failure> {
    let thread = move || std::thread::Builder::new().name(name.into()).stack_size(256 << 10);
    let shared = Arc::new(relay.clone());
    let listen = move || loop {
        match accept() {
            Ok(Some(stream)) if Arc::strong_count(&shared) <= MAX_REQUESTS => {
                let relay = shared.clone();
                // Only the one who asks is affected by a failure, and sees the connection close.
                thread().spawn(move || answer(&mut Timed::new(stream), &relay)).ok();
            }
            Ok(_) => {}
            Err(_) => std::thread::sleep(ACCEPT_PAUSE),
        }
    };
    let started = std::thread::Builder::new().name(name.into()).spawn(listen);
    started.map(drop).map_err(|error| Failure::System("start a thread", error))
}

/// A blocking socket whose reads and writes share one deadline.
pub struct Timed<S> {
    stream: S,
    deadline: Instant,
}

impl<S: AsFd> Timed<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, deadline: Instant::now() + REQUEST_TIMEOUT }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        // A socket takes a timeout that rounds to zero for none.
        if left < Duration::from_millis(1) {
            Err(ErrorKind::TimedOut.into())
        } else {
            Ok(Some(left))
        }
    }
}

impl<S: AsFd + Read> Read for Timed<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        SockRef::from(&self.stream).set_read_timeout(self.time_left()?)?;
        self.stream.read(buffer)
    }
}

impl<S: AsFd + Write> Write for Timed<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        SockRef::from(&self.stream).set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
