//! A blocking client.

use crate::progress::{Background, ProgressThread};
use crate::*;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// One connection, with one call at a time and no authentication.
///
/// After a timeout or a lost connection every call fails: connect anew. For pipelining or
/// credentials use a [`SharedClient`], and for callbacks an [`Endpoint`].
///
/// A progress thread acknowledges the server's packets between calls.
pub struct Client {
    progress: ProgressThread<Background>,
    id: ConnectionId,
    xid: u32,
    timeout: Duration,
    message: Vec<u8>,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("id", &self.id)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Connects to a server's address and connection manager port.
    pub fn connect(server: SocketAddr, options: &Options) -> Result<Self, Error> {
        let options = &Options { max_connections: 1, back_credits: 0, ..options.clone() };
        let mut endpoint = Endpoint::client_of(server, options)?;
        let id = endpoint.connect_and_wait(server)?;
        let xid = RandomState::new().hash_one(server) as u32;
        Ok(Self {
            progress: ProgressThread::start(Background(endpoint))?,
            id,
            xid,
            timeout: options.call_timeout,
            message: Vec::new(),
        })
    }

    /// Calls a procedure with XDR-encoded arguments, and returns its XDR-encoded results.
    pub fn call(&mut self, procedure: Procedure, arguments: &[u8]) -> Result<Vec<u8>, Error> {
        self.xid = self.xid.wrapping_add(1);
        self.message.clear();
        self.message.extend_from_slice(&CallHeader::encode(self.xid, procedure));
        self.message.extend_from_slice(arguments);
        self.progress.with(|endpoint| {
            let result = call_and_wait(endpoint, self.id, &self.message, self.timeout);
            if result.as_ref().is_err_and(Error::is_no_answer) {
                // The call still holds a credit and valid R_Keys, which only closing releases.
                endpoint.close(self.id);
            }
            // Send the ACK for the reply now, as the caller may not be back for a long time.
            endpoint.flush();
            result
        })
    }

    /// What the two ends have agreed. The credits are known after the first reply.
    pub fn terms(&self) -> Option<Terms> {
        self.progress.with(|endpoint| endpoint.terms(self.id))
    }

    /// The device in use, as [`Endpoint::device`] names it.
    pub fn device(&self) -> String {
        self.progress.with(|endpoint| endpoint.device())
    }

    /// The connection's path MTU.
    pub fn mtu(&self) -> Option<Mtu> {
        self.progress.with(|endpoint| endpoint.mtu(self.id))
    }
}

fn call_and_wait(
    endpoint: &mut Endpoint,
    id: ConnectionId,
    call: &[u8],
    timeout: Duration,
) -> Result<Vec<u8>, Error> {
    let start = Instant::now();
    let mut is_sent = false;
    loop {
        let mut ended = None;
        while let Some(event) = endpoint.next_event() {
            if let EndpointEvent::Ended(_, error) = event {
                ended = Some(error);
            }
        }
        match (endpoint.receive(id, results), ended) {
            (Some(Err(Error::Call(CallFailure::ConnectionLost))) | None, Some(cause)) => {
                return Err(cause);
            }
            (Some(results), _) => return results,
            (None, None) => {}
        }
        if !is_sent {
            match endpoint.call(id, call) {
                Ok(()) => is_sent = true,
                Err(SendError::Busy) => {}
                Err(error) => return Err(error.into()),
            }
        }
        endpoint.flush();
        let left = timeout.checked_sub(start.elapsed());
        endpoint.wait(Some(left.ok_or_else(|| endpoint.no_reply(id, timeout))?))?;
        endpoint.drive()?;
    }
}

fn results(message: Message<'_>) -> Result<Vec<u8>, Error> {
    match message {
        Message::Reply(reply) => {
            let header = ReplyHeader::parse(reply).ok_or(CallFailure::BadReply)?;
            header.outcome?;
            Ok(reply[header.len..].to_vec())
        }
        Message::Failed(_, failure) => Err(failure.into()),
        _ => Err(CallFailure::BadReply.into()),
    }
}

impl Endpoint {
    /// Connects, and blocks until that has worked or failed. It is for an endpoint's first
    /// connection, as it discards the events of others.
    pub fn connect_and_wait(&mut self, server: SocketAddr) -> Result<ConnectionId, Error> {
        let id = self.connect(server)?;
        loop {
            match self.next_event() {
                Some(EndpointEvent::Connected(connected)) if connected == id => {
                    self.flush();
                    return Ok(id);
                }
                Some(EndpointEvent::Ended(ended, error)) if ended == id => {
                    self.close(id);
                    return Err(error);
                }
                Some(_) => {}
                // The connect timeout bounds this wait, by ending the connection.
                None => self.wait(None).and_then(|()| self.drive())?,
            }
        }
    }
}
