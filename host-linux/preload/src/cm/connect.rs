//! Listening, connecting, accepting and disconnecting.

use super::events::and_complete;
use super::resolve;
use crate::cm_id::{Id, Purpose, Stage};
use crate::connections::{listeners, request};
use crate::directory;
use crate::entry::{array, minus_one};
use crate::host::Host;
use crate::process::with;
use crate::queues::Qp;
use crate::refusal::{Result, at_most, invalid, require};
use crate::settings::SETTINGS;
use crate::space::Space;
use nfsrdma_abi::*;
use nfsrdma_core::cm::{Info, Offer, State, UDP_QKEY, Unmanaged};
use nfsrdma_core::{Connection, Device, Qpn, RnrTimer};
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

/// The queue pair that `rdma_create_qp` made. Without one, `rdma_conn_param` names the program's own.
pub fn queue_pair<'a>(id: &mut Id) -> Option<&'a Qp> {
    // SAFETY: `id.qp` is null or was set by `rdma_create_qp`. It stays allocated until the program
    // destroys it, which it may not do during this call.
    unsafe { Qp::from_raw(id.visible().raw.qp) }
}

fn unmanaged(id: &Id, param: &rdma_conn_param) -> Unmanaged {
    let mut qp = Unmanaged::new(Qpn::new(param.qp_num), id.receive_psn);
    qp.has_srq = param.srq != 0;
    qp
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_listen(pointer: *mut rdma_cm_id, backlog: c_int) -> c_int {
    minus_one("rdma_listen", || {
        with(|host| {
            if host.cm.id(pointer)?.stage == Stage::Idle {
                resolve::bind(host, pointer, (Ipv4Addr::UNSPECIFIED, 0).into(), true)?;
            }
            let id = host.cm.id(pointer)?;
            let local = match (id.stage, id.local) {
                (Stage::Listening(_), _) => return Ok(()),
                (Stage::Bound, Some(local)) => local,
                _ => return Err(invalid("id is an active one")),
            };
            if id.claim.is_none() {
                id.reuses_address = false;
                resolve::claim(&host.device, &host.address, id, local, true)?;
            }
            let port = local.port();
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
pub unsafe extern "C-unwind" fn rdma_connect(
    pointer: *mut rdma_cm_id,
    param: Option<&rdma_conn_param>,
) -> c_int {
    and_complete("rdma_connect", pointer, || {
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
            let purpose = match (id.space, queue_pair(id)) {
                (Space::Udp, _) => Purpose::Lookup,
                (_, Some(qp)) => Purpose::Managed(qp.own.handle),
                (_, None) => Purpose::Unmanaged(unmanaged(id, param)),
            };
            request::send_or_postpone(host, pointer, purpose, &offer, param.retry_count.min(7))?;
            Ok(true)
        })
    })
}

/// No event follows a rejection, or the answer to a lookup. The core still repeats it for a repeated request.
fn on_answered(host: &mut Host, pointer: *mut rdma_cm_id, connection: Connection) -> Result<()> {
    host.cm.id(pointer)?.stage = Stage::Answered;
    host.release(connection);
    host.cm.connections.remove(&connection);
    Ok(())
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
pub unsafe extern "C-unwind" fn rdma_accept(
    pointer: *mut rdma_cm_id,
    param: Option<&rdma_conn_param>,
) -> c_int {
    and_complete("rdma_accept", pointer, || {
        let param = param.unwrap_or(&DEFAULTS);
        // SAFETY: the man page of `rdma_accept` requires `private_data_len` bytes at
        // `private_data`.
        let mut offer = unsafe { offer(param)? };
        with(|host| {
            let id = host.cm.id(pointer)?;
            let connection = pending_request(host.device.core(), id)?;
            (offer.traffic_class, offer.ack_timeout) = (id.tos, id.ack_timeout);
            let core = host.device.core_mut();
            match (id.space, queue_pair(id)) {
                (Space::Udp, qp) => {
                    let qpn = qp.map_or(Qpn::new(param.qp_num), |qp| qp.own.handle.number());
                    core.answer_lookup(connection, qpn, UDP_QKEY, offer.private_data)?;
                    return on_answered(host, pointer, connection).map(|()| false);
                }
                (_, Some(qp)) => {
                    core.accept(connection, qp.own.handle, &offer)?;
                    qp.set_visible_state(nfsrdma_core::qp::State::Rts);
                }
                (_, None) => core.accept_unmanaged(connection, &unmanaged(id, param), &offer)?,
            }
            host.device.update_watcher(connection);
            Ok(true)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject(pointer: *mut rdma_cm_id, data: *const u8, len: u8) -> c_int {
    minus_one("rdma_reject", || {
        // SAFETY: the man page of `rdma_reject` requires `len` bytes at `data`.
        let data = unsafe { array(data, len, "private_data")? };
        with(|host| {
            let id = host.cm.id(pointer)?;
            let connection = match id.stage {
                // The active side refuses a REP in this way.
                Stage::Attached(connection)
                    if host.device.core().connection_info(connection)?.state
                        == State::Responded =>
                {
                    connection
                }
                _ => {
                    let connection = pending_request(host.device.core(), id)?;
                    host.device.core_mut().reject(connection, data).map(|()| connection)?
                }
            };
            on_answered(host, pointer, connection)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_reject_ece(id: *mut rdma_cm_id, data: *const u8, len: u8) -> c_int {
    // SAFETY: `rdma_reject_ece` has the same arguments as `rdma_reject`, and requires the same of
    // them.
    unsafe { rdma_reject(id, data, len) }
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_disconnect(pointer: *mut rdma_cm_id) -> c_int {
    and_complete("rdma_disconnect", pointer, || {
        with(|host| {
            let &mut Id { stage, channel, .. } = host.cm.id(pointer)?;
            let not_connected = Err(invalid("id is not connected"));
            let connection = match stage {
                Stage::Attached(connection) => connection,
                Stage::Answered => return Ok(false),
                _ => return not_connected,
            };
            let Info { state, target, .. } = host.device.core().connection_info(connection)?;
            match state {
                State::Connecting | State::Requested | State::Responded => not_connected,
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
        })
    })
}
