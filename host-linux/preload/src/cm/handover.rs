//! Giving a threaded server its connection requests one at a time.
//!
//! `rping -P` passes each request from its event thread to another through a single variable, so of
//! two requests that come back to back it loses one (rdma-core's pull request 1568 fixed that in
//! 2025). This device needs no system call for an event, and clients that found the backlog full
//! retry together, so here that would be the rule. A blocking `rdma_get_cm_event` therefore waits
//! until the listener's previous request is answered, before it returns the next.

use crate::cm_id::Stage;
use crate::host::Host;
use crate::process::with;
use crate::refusal::Result;
use crate::rules::Rule;
use nfsrdma_abi::{RDMA_CM_EVENT_CONNECT_REQUEST, rdma_cm_event};
use nfsrdma_core::Connection;
use nfsrdma_core::cm::State;
use std::time::{Duration, Instant};

/// A server that collects requests before it answers any waits this long, and only once.
const LIMIT: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_micros(200);

/// Records the event's request as its listener's latest, and returns the one to wait for.
fn previous_request(host: &mut Host, event: &rdma_cm_event) -> Result<Option<Connection>> {
    let Stage::Attached(request) = host.cm.id(event.id)?.stage else { return Ok(None) };
    let listener = host.cm.id(event.listen_id)?;
    // SAFETY: F_GETFL takes no pointer, and the descriptor is that of an open event queue.
    let flags = unsafe { libc::fcntl(host.events.fd(listener.channel)?, libc::F_GETFL) };
    let previous = listener.last_request.replace(request);
    Ok(previous.filter(|_| flags & libc::O_NONBLOCK == 0 && !listener.collects_requests))
}

/// If `event` is a CONNECT_REQUEST, waits for the answer to the one before it.
pub fn wait_for_previous_answer(event: &rdma_cm_event) -> Result<()> {
    if event.event != RDMA_CM_EVENT_CONNECT_REQUEST || Rule::Timing.is_on() {
        return Ok(());
    }
    let Some(previous) = with(|host| previous_request(host, event))? else { return Ok(()) };
    let is_unanswered = |host: &mut Host| {
        Ok(host.core().connection_info(previous).is_ok_and(|info| info.state == State::Requested))
    };
    let deadline = Instant::now() + LIMIT;
    while with(is_unanswered)? {
        if Instant::now() >= deadline {
            return with(|host| {
                host.cm.id(event.listen_id)?.collects_requests = true;
                Ok(())
            });
        }
        std::thread::sleep(CHECK_INTERVAL);
    }
    Ok(())
}
