//! The calls for a queue pair that the program makes and moves through its states itself.

use crate::cm_id::Stage;
use crate::entry::{Out, minus_one};
use crate::host::Host;
use crate::process::with;
use crate::refusal::{Result, given, invalid, require};
use crate::settings::SETTINGS;
use crate::space::Space;
use nfsrdma_abi::*;
use nfsrdma_core::cm::{State, UDP_QKEY};
use nfsrdma_core::{Access, Connection};
use std::ffi::c_int;

/// The attributes and the mask that take a CM ID's queue pair to INIT.
pub fn initial(is_datagram: bool) -> (ibv_qp_attr, u32) {
    let attr = ibv_qp_attr {
        qp_state: IBV_QPS_INIT,
        qp_access_flags: (Access::REMOTE | Access::FLUSH_GLOBAL).to_verbs(),
        qkey: if is_datagram { UDP_QKEY } else { 0 },
        port_num: 1,
        ..Default::default()
    };
    let protection = if is_datagram { IBV_QP_QKEY } else { IBV_QP_ACCESS_FLAGS };
    (attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | protection)
}

fn connection(host: &mut Host, id: *mut rdma_cm_id) -> Result<Connection> {
    match host.cm.id(id)?.stage {
        Stage::Attached(connection) => Ok(connection),
        _ => Err(invalid("id has no connection")),
    }
}

/// The values and masks are those of Linux's `ib_cm_init_qp_attr`.
fn attributes(
    host: &mut Host,
    pointer: *mut rdma_cm_id,
    qp_state: u32,
) -> Result<(ibv_qp_attr, u32)> {
    let id = host.cm.id(pointer)?;
    require(
        !id.visible().raw.verbs.is_null(),
        "id is not tied to a device: bind or resolve it first",
    )?;
    let (rq_psn, ack_timeout, tos) = (id.receive_psn.value(), id.ack_timeout, id.tos);
    if id.space == Space::Udp || qp_state == IBV_QPS_INIT {
        let (attr, mask) = initial(id.space == Space::Udp);
        return Ok((ibv_qp_attr { qp_state, ..attr }, mask));
    }
    let (connection, profile) = (connection(host, pointer)?, SETTINGS.profile);
    let info = host.device.core().connection_info(connection)?;
    require(info.state != State::Connecting, "the listener has not answered yet")?;
    let mut ah_attr = host.address.vector_of(&info.target.route);
    ah_attr.grh.traffic_class = tos.unwrap_or(ah_attr.grh.traffic_class);
    let attr = ibv_qp_attr {
        qp_state,
        ah_attr,
        port_num: 1,
        path_mtu: info.target.mtu as u32,
        dest_qp_num: info.peer.value(),
        rq_psn,
        max_dest_rd_atomic: info.peer_initiator_depth.min(profile.responder_depth),
        sq_psn: info.peer_psn.value(),
        timeout: ack_timeout.unwrap_or(info.target.ack_timeout).code(),
        retry_cnt: info.target.retry_count,
        rnr_retry: info.peer_rnr_retry,
        max_rd_atomic: info.peer_responder_resources.min(profile.initiator_depth),
        ..Default::default()
    };
    let mask = match qp_state {
        IBV_QPS_RTR => {
            IBV_QP_AV
                | IBV_QP_PATH_MTU
                | IBV_QP_DEST_QPN
                | IBV_QP_RQ_PSN
                | IBV_QP_MAX_DEST_RD_ATOMIC
                | IBV_QP_MIN_RNR_TIMER
        }
        IBV_QPS_RTS => {
            IBV_QP_SQ_PSN
                | IBV_QP_TIMEOUT
                | IBV_QP_RETRY_CNT
                | IBV_QP_RNR_RETRY
                | IBV_QP_MAX_QP_RD_ATOMIC
        }
        _ => return Err(invalid("qp_attr.qp_state is not INIT, RTR or RTS")),
    };
    Ok((attr, IBV_QP_STATE | mask))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_init_qp_attr(
    id: *mut rdma_cm_id,
    attr: Out<ibv_qp_attr>,
    mask: Out<u32>,
) -> c_int {
    minus_one("rdma_init_qp_attr", || {
        let (attr, mask) = (given(attr, "qp_attr")?, given(mask, "qp_attr_mask")?);
        // SAFETY: the man page requires the program to have set this one field.
        let state = unsafe { (*attr.as_ptr()).qp_state };
        let (values, fields) = with(|host| attributes(host, id, state))?;
        attr.write(values);
        mask.write(fields);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_establish(id: *mut rdma_cm_id) -> c_int {
    minus_one("rdma_establish", || {
        with(|host| {
            let connection = connection(host, id)?;
            require(
                host.core().connection_info(connection)?.state == State::Responded,
                "id has had no CONNECT_RESPONSE",
            )?;
            Ok(host.core().establish(connection)?)
        })
    })
}

/// For a queue pair that `rdma_create_qp` made, the core has already taken the first packet for the RTU.
#[unsafe(no_mangle)]
pub extern "C" fn rdma_notify(id: *mut rdma_cm_id, event: u32) -> c_int {
    minus_one("rdma_notify", || {
        require(event == IBV_EVENT_COMM_EST, "event is not IBV_EVENT_COMM_EST")?;
        with(|host| {
            let connection = connection(host, id)?;
            match host.core().connection_info(connection)?.state {
                State::Accepted => Ok(host.core().establish(connection)?),
                State::Established => Ok(()),
                _ => Err(invalid("id has not been accepted")),
            }
        })
    })
}
