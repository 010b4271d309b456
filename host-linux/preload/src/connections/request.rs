//! Sending a REQ, at once or when a local server has begun to listen.
//!
//! perftest and qperf tell the client to connect, and only then listen. With a kernel device the
//! client's steps take long enough to hide that race, and with this device they do not. So a request
//! for a program on this machine is postponed for up to a second, until its port is published.

use super::events::raise;
use crate::address::{Address, canonical};
use crate::cm_id::{Purpose, Request, Stage};
use crate::directory;
use crate::explain::explain;
use crate::host::Host;
use crate::refusal::{Result, invalid, require};
use crate::rules::Rule;
use crate::settings::SETTINGS;
use nfsrdma_abi::{RDMA_CM_EVENT_CONNECT_ERROR, rdma_cm_id};
use nfsrdma_core::cm::{MAX_CONNECT_DATA, MAX_LOOKUP_DATA, Offer, Target};
use nfsrdma_core::wire::Route;
use nfsrdma_soft::SoftDevice;
use std::collections::HashMap;
use std::ptr::with_exposed_provenance_mut;
use std::time::{Duration, Instant};

const MAX_POSTPONEMENT: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(5);
/// The most that a REQ can name. A client that finds the backlog full needs them to get in.
const CM_RETRIES: u8 = 15;
/// With `--patient`: 4.3 s, which is the longest that a listener of ours takes from a REQ.
const PATIENT_TIMEOUT: Option<nfsrdma_core::Timeout> = nfsrdma_core::Timeout::new(20);

fn route(device: &SoftDevice, own: &Address, request: &Request) -> Result<Route> {
    directory::route(device, own, Some(canonical(request.local)), request.space, request.peer)
}

fn is_early(device: &SoftDevice, own: &Address, request: &Request) -> bool {
    route(device, own, request).is_ok_and(|route| {
        directory::may_listen_soon(device, own, &route, request.space, request.peer.port())
    })
}

fn send(host: &mut Host, pointer: *mut rdma_cm_id, request: &Request) -> Result<()> {
    let (id, peer) = (host.cm.id(pointer)?, request.peer);
    let mut target = Target::new(route(&host.device, &host.address, request)?, peer.port(), id.mtu);
    target.cm_retries = CM_RETRIES;
    if SETTINGS.patient {
        target.cm_timeout = PATIENT_TIMEOUT.unwrap_or(target.cm_timeout);
    }
    target.source_port = request.local.port();
    target.retry_count = request.retry_count;
    target.ack_timeout = id.ack_timeout.unwrap_or(target.ack_timeout);
    let mut offer = request.offer;
    offer.private_data = &request.data;
    offer.traffic_class = id.tos;
    // A device on loopback stands for the addresses that the program has named.
    let named = (canonical(request.local).address, canonical(peer).address);
    offer.addresses =
        (host.address.is_on_loopback() && named.0.is_ipv4() == named.1.is_ipv4()).then_some(named);
    let core = host.device.core_mut();
    let connection = match request.purpose {
        Purpose::Managed(qp) => core.connect(qp, &target, &offer),
        Purpose::Unmanaged(qp) => core.connect_unmanaged(&qp, &target, &offer),
        Purpose::Lookup => core.look_up(&target, &offer),
    }?;
    host.device.update_watcher(connection);
    id.stage = Stage::Attached(connection);
    host.cm.connections.insert(connection, pointer.expose_provenance());
    Ok(())
}

/// Sends a CM ID's REQ, or postpones it.
pub fn send_or_postpone(
    host: &mut Host,
    pointer: *mut rdma_cm_id,
    purpose: Purpose,
    given: &Offer<'_>,
    retry_count: u8,
) -> Result<()> {
    let most = if matches!(purpose, Purpose::Lookup) { MAX_LOOKUP_DATA } else { MAX_CONNECT_DATA };
    require(given.private_data.len() <= most, "private_data is too long")?;
    let id = host.cm.id(pointer)?;
    let (local, peer) = id.local.zip(id.peer).ok_or(invalid("id has no addresses"))?;
    let mut offer = Offer::default();
    offer.responder_resources = given.responder_resources;
    offer.initiator_depth = given.initiator_depth;
    offer.rnr_retry = given.rnr_retry;
    offer.min_rnr_timer = given.min_rnr_timer;
    offer.report_time_wait = given.report_time_wait;
    let now = Instant::now();
    let request = Request {
        purpose,
        space: id.space,
        local,
        peer,
        offer,
        data: given.private_data.into(),
        retry_count,
        deadline: now + MAX_POSTPONEMENT,
    };
    if Rule::Timing.is_on() || !is_early(&host.device, &host.address, &request) {
        return send(host, pointer, &request);
    }
    id.stage = Stage::Postponed;
    host.cm.postponed.requests.insert(pointer.expose_provenance(), request);
    host.cm.postponed.next_check.get_or_insert(now + CHECK_INTERVAL);
    Ok(())
}

/// Sends the postponed REQs whose server now listens, and those whose deadline has passed.
pub fn send_postponed(host: &mut Host) {
    if host.cm.postponed.next_check.is_none_or(|check| Instant::now() < check) {
        return;
    }
    let (mut early, now) = (HashMap::new(), Instant::now());
    let due = host.cm.postponed.requests.extract_if(|_, request| {
        let is_early = || is_early(&host.device, &host.address, request);
        now >= request.deadline || !*early.entry(request.peer).or_insert_with(is_early)
    });
    for (id, request) in due.collect::<Vec<_>>() {
        let id = with_exposed_provenance_mut(id);
        if let Err(refusal) = send(host, id, &request) {
            explain(format_args!("no connection with {}: {refusal}", request.peer));
            _ = host.cm.id(id).map(|id| id.stage = Stage::RouteResolved);
            raise(host, id, RDMA_CM_EVENT_CONNECT_ERROR, -refusal.errno());
        }
    }
    let postponed = &mut host.cm.postponed;
    postponed.next_check =
        (!postponed.requests.is_empty()).then(|| Instant::now() + CHECK_INTERVAL);
}
