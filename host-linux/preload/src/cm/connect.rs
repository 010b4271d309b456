//! Listening, connecting, accepting and disconnecting.

use super::events::complete;
use super::resolve;
use crate::cm_id::{Id, Stage};
use crate::connections::{listeners, request};
use crate::directory;
use crate::entry::{array, minus_one};
use crate::process::with;
use crate::queues::Qp;
use crate::refusal::{Result, at_most, invalid, require, unsupported};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::cm::{Info, Offer, State};
use nfsrdma_core::{Connection, Device, RnrTimer};
use nfsrdma_soft::Heap;
use std::ffi::c_int;
use std::net::Ipv4Addr;

/// The backlog of a listener that asks for none, or for more than this, as on Linux.
const BACKLOG: u32 = 1024;

/// The parameters that librdmacm uses when `conn_param` is null.
const DEFAULTS: rdma_conn_param = rdma_conn_param {
    private_data: std::ptr::null(),
    private_data_len: 0,
    responder_resources: RDMA_MAX_RESP_RES as u8,
    initiator_depth: RDMA_MAX_INIT_DEPTH as u8,
    flow_control: 0,
    retry_count: 7,
    rnr_retry_count: 7,
    srq: 0,
    qp_num: 0,
};

/// # Safety
///
/// `param.private_data` is null or points to `private_data_len` bytes that live as long as `param`.
unsafe fn offer(param: &rdma_conn_param) -> Result<Offer<'_>> {
    let depth = |asked: u8, most: u8, field| match asked {
        u8::MAX => Ok(most),
        _ => at_most(asked, most.into(), field).map(|_| asked),
    };
    let (profile, mut offer) = (SETTINGS.profile, Offer::default());
    // SAFETY: this function's caller promises `private_data_len` bytes at `private_data`.
    offer.private_data =
        unsafe { array(param.private_data.cast(), param.private_data_len, "private_data")? };
    offer.responder_resources =
        depth(param.responder_resources, profile.responder_depth, "responder_resources")?;
    offer.initiator_depth =
        depth(param.initiator_depth, profile.initiator_depth, "initiator_depth")?;
    offer.report_time_wait = true;
    offer.rnr_retry = param.rnr_retry_count.min(7);
    // Linux's RNR NAKs always ask for a wait of 655 ms, and a program with few retries may rely on
    // it.
    if offer.rnr_retry < 7 {
        offer.min_rnr_timer = RnrTimer::default();
    }
    Ok(offer)
}

fn queue_pair<'a>(id: &mut Id) -> Result<&'a Qp> {
    let why = "id has no queue pair: one that rdma_create_qp did not make cannot be connected";
    // SAFETY: `id.qp` is null or was set by `rdma_create_qp`. It stays allocated until the program
    // destroys it, which it may not do during this call.
    unsafe { Qp::from_raw(id.visible().raw.qp) }.ok_or(unsupported(why))
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_listen(pointer: *mut rdma_cm_id, backlog: c_int) -> c_int {
    minus_one("rdma_listen", || {
        with(|host| {
            if host.cm.id(pointer)?.stage == Stage::Idle {
                resolve::bind(host, pointer, (Ipv4Addr::UNSPECIFIED, 0).into(), true)?;
            }
            let id = host.cm.id(pointer)?;
            let port = match (id.stage, &id.claim) {
                (Stage::Listening(_), _) => return Ok(()),
                (Stage::Bound, Some(claim)) => claim.port,
                _ => return Err(invalid("id is an active one")),
            };
            let backlog = u32::try_from(backlog).ok().filter(|asked| (1..BACKLOG).contains(asked));
            let listener = listeners::add(host, pointer.expose_provenance(), port)?;
            let id = host.cm.id(pointer)?;
            id.stage = Stage::Listening(listener);
            id.backlog = backlog.unwrap_or(BACKLOG) as usize;
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_connect(
    pointer: *mut rdma_cm_id,
    param: Option<&rdma_conn_param>,
) -> c_int {
    minus_one("rdma_connect", || {
        let param = param.unwrap_or(&DEFAULTS);
        // SAFETY: the man page of `rdma_connect` requires `private_data_len` bytes at
        // `private_data`.
        let offer = unsafe { offer(param)? };
        with(|host| {
            let id = host.cm.id(pointer)?;
            require(
                id.stage == Stage::RouteResolved,
                "id's route is not resolved, or it has connected",
            )?;
            let qp = queue_pair(id)?.own.handle;
            request::send_or_postpone(host, pointer, qp, &offer, param.retry_count.min(7))
        })?;
        complete("rdma_connect", pointer)
    })
}

/// The connection of a CM ID whose request is yet to be accepted or rejected.
fn pending_request(core: &Device<Heap>, id: &Id) -> Result<Connection> {
    match id.stage {
        Stage::Attached(connection)
            if core.connection_info(connection)?.state == State::Requested =>
        {
            Ok(connection)
        }
        _ => Err(invalid("id is not a request that waits for its answer")),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_accept(
    pointer: *mut rdma_cm_id,
    param: Option<&rdma_conn_param>,
) -> c_int {
    minus_one("rdma_accept", || {
        // SAFETY: the man page of `rdma_accept` requires `private_data_len` bytes at
        // `private_data`.
        let mut offer = unsafe { offer(param.unwrap_or(&DEFAULTS))? };
        with(|host| {
            let id = host.cm.id(pointer)?;
            let connection = pending_request(host.device.core(), id)?;
            let qp = queue_pair(id)?;
            offer.traffic_class = id.tos;
            host.device.core_mut().accept(connection, qp.own.handle, &offer)?;
            host.device.update_watcher(connection);
            qp.set_visible_state(nfsrdma_core::qp::State::Rts);
            Ok(())
        })?;
        complete("rdma_accept", pointer)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject(pointer: *mut rdma_cm_id, data: *const u8, len: u8) -> c_int {
    minus_one("rdma_reject", || {
        // SAFETY: the man page of `rdma_reject` requires `len` bytes at `data`.
        let data = unsafe { array(data, len, "private_data")? };
        with(|host| {
            let id = host.cm.id(pointer)?;
            let connection = pending_request(host.device.core(), id)?;
            host.device.core_mut().reject(connection, data)?;
            // No event follows rdma_reject. The core still repeats the REJ if the REQ is repeated.
            id.stage = Stage::Rejected;
            host.release(connection);
            host.cm.connections.remove(&connection);
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject_ece(id: *mut rdma_cm_id, data: *const u8, len: u8) -> c_int {
    // SAFETY: `rdma_reject_ece` has the same arguments as `rdma_reject`, and requires the same of
    // them.
    unsafe { rdma_reject(id, data, len) }
}

/// There is nothing to do, because the core itself treats the first data packet as the RTU.
#[unsafe(no_mangle)]
pub extern "C" fn rdma_notify(id: *mut rdma_cm_id, event: u32) -> c_int {
    minus_one("rdma_notify", || {
        require(event == IBV_EVENT_COMM_EST, "event is not IBV_EVENT_COMM_EST")?;
        with(|host| host.cm.id(id).map(drop))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_disconnect(pointer: *mut rdma_cm_id) -> c_int {
    minus_one("rdma_disconnect", || {
        let event_due = with(|host| {
            let &mut Id { stage, channel, .. } = host.cm.id(pointer)?;
            let not_connected = Err(invalid("id is not connected"));
            let connection = match stage {
                Stage::Attached(connection) => connection,
                Stage::Rejected => return Ok(false),
                _ => return not_connected,
            };
            let Info { state, target, .. } = host.device.core().connection_info(connection)?;
            match state {
                State::Connecting | State::Requested => not_connected,
                State::Closed => Ok(host.events.unread_about(channel, pointer.addr()) > 0),
                _ => {
                    host.core().disconnect(connection)?;
                    // If the peer has died, any process that shares its address sends the DREP.
                    if directory::is_vacant(&host.address, &target.route) {
                        host.core().skip_drep(connection)?;
                    }
                    Ok(true)
                }
            }
        })?;
        if event_due { complete("rdma_disconnect", pointer) } else { Ok(()) }
    })
}
