//! A blocking server.

use crate::progress::ProgressThread;
use crate::*;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// A call that waits for [`Server::reply`]. Until then it holds one of its client's credits.
#[derive(Debug)]
#[must_use = "a call that is never answered holds its client's credit for good"]
pub struct Call {
    connection: ConnectionId,
    peer: SocketAddr,
    header: CallHeader,
    message: Vec<u8>,
}

impl Call {
    /// What it asks for.
    pub fn procedure(&self) -> Procedure {
        self.header.procedure
    }

    /// Its XDR-encoded arguments.
    pub fn arguments(&self) -> &[u8] {
        &self.message[self.header.len..]
    }

    /// The whole message, credentials included. The server does not check them.
    pub fn message(&self) -> &[u8] {
        &self.message
    }

    /// The client's address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }
}

/// Takes calls from many clients in turn. They can be answered in any order.
///
/// A progress thread accepts clients and acknowledges their packets while the owner is busy.
pub struct Server {
    progress: ProgressThread,
    /// The connections that may have a call, in round-robin order.
    ready: VecDeque<ConnectionId>,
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
            let progress = ProgressThread::start(endpoint.accepting_all())?;
            Ok(Self { progress, ready: VecDeque::new() })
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

    /// Waits for the next call, for `timeout` at most. Only this frees the connections that have
    /// ended, which until then count towards [`Options::max_connections`]: a client that needs
    /// the place of one waits for it, for 25 s at most.
    pub fn next_call(&mut self, timeout: Option<Duration>) -> Result<Option<Call>, Error> {
        let start = Instant::now();
        self.progress.with(|endpoint| {
            loop {
                endpoint.drive()?;
                take_events(endpoint, &mut self.ready);
                let call = take_call(endpoint, &mut self.ready);
                endpoint.flush();
                let left = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
                if call.is_some() || left == Some(Duration::ZERO) {
                    return Ok(call);
                }
                endpoint.wait(left)?;
            }
        })
    }

    /// Answers a call with XDR-encoded results, or with why it was not run. It never blocks: a reply
    /// that cannot be sent yet is queued. A client that has gone is no error.
    pub fn reply(&mut self, call: Call, results: Result<&[u8], Refusal>) -> Result<(), Error> {
        let Call { connection, header, message: mut reply, .. } = call;
        reply.clear();
        reply.extend_from_slice(ReplyHeader::encode(header.xid, results.map(drop), &mut [0; 32]));
        reply.extend_from_slice(results.unwrap_or_default());
        self.progress.with(|endpoint| {
            let sent = endpoint.reply_or_queue(connection, &reply);
            endpoint.flush();
            match sent {
                Ok(()) | Err(SendError::ConnectionLost) => Ok(()),
                Err(error) => Err(error.into()),
            }
        })
    }
}

fn take_events(endpoint: &mut Endpoint, ready: &mut VecDeque<ConnectionId>) {
    while let Some(event) = endpoint.next_event() {
        match event {
            EndpointEvent::Ended(id, error) => {
                tracing::debug!("{error}");
                endpoint.close(id);
            }
            EndpointEvent::Ready(id) if !ready.contains(&id) => ready.push_back(id),
            _ => {}
        }
    }
}

/// Takes the next ready connection's call. A call with a malformed header gets GARBAGE_ARGS.
fn take_call(endpoint: &mut Endpoint, ready: &mut VecDeque<ConnectionId>) -> Option<Call> {
    while let Some(id) = ready.pop_front() {
        let copy = |message: Message<'_>| {
            if let Message::Call(call) = message { call.to_vec() } else { Vec::new() }
        };
        let Some((message, peer)) = endpoint.receive(id, copy).zip(endpoint.peer(id)) else {
            continue;
        };
        ready.push_back(id);
        if let Some(header) = CallHeader::parse(&message) {
            return Some(Call { connection: id, peer, header, message });
        }
        if let Some((xid, _)) = nfsrdma_core::rpc::message::identify(&message) {
            let buffer = &mut [0; 32];
            let reply = ReplyHeader::encode(xid, Err(Refusal::GarbageArguments), buffer);
            endpoint.reply_or_queue(id, reply).ok();
        }
    }
    None
}
