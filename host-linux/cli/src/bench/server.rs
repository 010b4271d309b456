//! The benchmark's server.

use super::program::{self, Outgoing};
use crate::failure::Failure;
use crate::threads::on_threads;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use nfsrdma_rpc::{ConnectionId, Endpoint, EndpointEvent, Message};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;

const STOP: Token = Token(0);

/// Serves each endpoint on a thread of its own, until `stop` is readable or one of them fails.
pub fn serve(endpoints: Vec<Endpoint>, stop: &UnixStream) -> Result<(), Failure> {
    let serve = |endpoint: Endpoint| {
        // Shutting it down makes it readable, and so stops the other threads.
        serve_one(endpoint.accepting_all(), stop.as_fd())
            .inspect_err(|_| _ = stop.shutdown(Shutdown::Read))
    };
    on_threads(endpoints.into_iter(), serve).map(drop)
}

fn serve_one(mut endpoint: Endpoint, stop: BorrowedFd<'_>) -> Result<(), Failure> {
    let failed = |error| Failure::System("poll", error);
    let mut poll = Poll::new().map_err(failed)?;
    let mut events = Events::with_capacity(2);
    for (fd, token) in [(stop, STOP), (endpoint.as_fd(), Token(1))] {
        poll.registry()
            .register(&mut SourceFd(&fd.as_raw_fd()), token, Interest::READABLE)
            .map_err(failed)?;
    }
    let mut reply = Outgoing::default();
    while events.iter().all(|event| event.token() != STOP) {
        endpoint.drive()?;
        while let Some(event) = endpoint.next_event() {
            match event {
                EndpointEvent::Ready(id) => answer(&mut endpoint, id, &mut reply),
                EndpointEvent::Ended(id, error) => {
                    tracing::debug!("{error}");
                    endpoint.close(id);
                }
                _ => {}
            }
        }
        match poll.poll(&mut events, endpoint.timeout()) {
            Err(error) if error.kind() != std::io::ErrorKind::Interrupted => {
                return Err(failed(error));
            }
            _ => {}
        }
    }
    Ok(())
}

fn answer(endpoint: &mut Endpoint, id: ConnectionId, reply: &mut Outgoing) {
    while let Some(is_call) = endpoint.receive(id, |message| {
        let Message::Call(call) = message else { return false };
        program::serve(call, reply);
        true
    }) {
        // The client learns of a failure from ERR_CHUNK, or from the connection's end.
        if is_call && let Err(error) = endpoint.reply_or_queue(id, &reply.parts()) {
            tracing::debug!("a reply was not sent: {error}");
        }
    }
}
