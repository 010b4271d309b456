//! A blocking server.

mod calls;
mod responder;

pub(crate) use calls::Calls;
pub use responder::Responder;

use crate::error::system;
use crate::progress::ProgressThread;
use crate::*;
use nfsrdma_progress::Device;
use rustix::event::{EventfdFlags, eventfd};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

/// What a client has sent. It can be kept after its answer, and sent to another thread. A long one
/// is not copied: see [`Endpoint::take`].
#[derive(Clone, Debug)]
pub struct Request {
    peer: SocketAddr,
    header: CallHeader,
    message: Bytes,
}

impl Request {
    /// The XID, with which a whole reply has to start.
    pub fn xid(&self) -> u32 {
        self.header.xid
    }

    /// What it asks for.
    pub fn procedure(&self) -> Procedure {
        self.header.procedure
    }

    /// Its XDR-encoded arguments.
    pub fn arguments(&self) -> &[u8] {
        &self.message[self.header.len..]
    }

    /// The whole message, credentials included. The server does not check them.
    pub fn message(&self) -> &Bytes {
        &self.message
    }

    /// The client's address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }
}

/// A call that waits for [`Server::reply`]. Until then it holds one of its client's credits.
#[must_use = "a call that is never answered holds its client's credit for good"]
pub struct Call {
    request: Request,
    server: Arc<ProgressThread<Calls>>,
    connection: ConnectionId,
}

// A panic with the server locked is passed on to every later user.
impl std::panic::UnwindSafe for Call {}
impl std::panic::RefUnwindSafe for Call {}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("request", &self.request).finish_non_exhaustive()
    }
}

impl Call {
    /// Splits it for a worker, which can answer while this thread waits for the next call.
    pub fn split(self) -> (Request, Responder) {
        let Self { request, server, connection } = self;
        let responder = Responder { server, connection, xid: request.xid(), is_answered: false };
        (request, responder)
    }

    /// What it asks for.
    pub fn procedure(&self) -> Procedure {
        self.request.procedure()
    }

    /// Its XDR-encoded arguments.
    pub fn arguments(&self) -> &[u8] {
        self.request.arguments()
    }

    /// The whole message, credentials included. The server does not check them.
    pub fn message(&self) -> &[u8] {
        self.request.message()
    }

    /// The client's address.
    pub fn peer(&self) -> SocketAddr {
        self.request.peer()
    }
}

/// Wakes the thread that waits for a call, when another thread has received one.
struct EventFd(OwnedFd);

impl Wake for EventFd {
    fn wake(self: Arc<Self>) {
        // It fails only if the counter is full, and so is already readable.
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).ok();
    }
}

/// Takes calls from many clients in turn. They can be answered in any order, and by other threads:
/// see [`Call::split`].
///
/// A progress thread accepts clients and acknowledges their packets while the owner is busy.
pub struct Server {
    progress: Arc<ProgressThread<Calls>>,
    /// The endpoint's descriptor.
    socket: RawFd,
    wakeup: Arc<EventFd>,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

impl Server {
    /// Listens on an address and connection manager port, and accepts every allowed client.
    pub fn bind(address: SocketAddr, options: &Options) -> Result<Self, Error> {
        Ok(Self::bind_for_threads(address, options, 1)?.remove(0))
    }

    /// As [`Self::bind`], with a server for each thread: see [`Endpoint::listen_for_threads`].
    pub fn bind_for_threads(
        address: SocketAddr,
        options: &Options,
        threads: usize,
    ) -> Result<Vec<Self>, Error> {
        let options = Options { back_credits: 0, ..options.clone() };
        let start = |endpoint: Endpoint| {
            let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
            let wakeup = wakeup.map_err(|error| system("make a descriptor")(error.into()))?;
            let socket = endpoint.as_fd().as_raw_fd();
            let progress = ProgressThread::start(Calls::new(endpoint, true))?.into();
            Ok(Self { progress, socket, wakeup: EventFd(wakeup).into() })
        };
        Endpoint::listen_for_threads(address, &options, threads)?.into_iter().map(start).collect()
    }

    /// The UDP port that it took.
    pub fn udp_port(&self) -> u16 {
        self.progress.with(|endpoint| endpoint.udp_address().port())
    }

    /// The device in use, as [`Endpoint::device`] names it.
    pub fn device(&self) -> String {
        self.progress.with(|endpoint| endpoint.device())
    }

    /// Waits for the next call, for `timeout` at most.
    pub fn next_call(&mut self, timeout: Option<Duration>) -> Result<Option<Call>, Error> {
        let start = Instant::now();
        let waker = Waker::from(self.wakeup.clone());
        loop {
            let step = |calls: &mut Calls| {
                let call = calls.next(&waker);
                calls.flush();
                (call, calls.timeout())
            };
            let (call, next_timer) = self.progress.if_open(step).expect("only dropping closes it");
            let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            match call? {
                Some((connection, request)) => {
                    return Ok(Some(Call { request, server: self.progress.clone(), connection }));
                }
                None if left == Some(Duration::ZERO) => return Ok(None),
                None => {}
            }
            let descriptors = [self.socket, self.wakeup.0.as_raw_fd()];
            nfsrdma_soft::sleep_on(descriptors, left.into_iter().chain(next_timer).min())
                .map_err(system("wait for the device"))?;
            rustix::io::read(&self.wakeup.0, &mut [0; 8]).ok();
        }
    }

    /// Answers a call with XDR-encoded results, or with why it was not run. It never blocks: a reply
    /// that cannot be sent yet is queued. A client that has gone is no error.
    pub fn reply(&mut self, call: Call, results: Result<&[u8], Refusal>) -> Result<(), Error> {
        call.split().1.reply(results)
    }
}

impl Drop for Server {
    /// A call that is still out does not keep it open.
    fn drop(&mut self) {
        self.progress.close();
    }
}
