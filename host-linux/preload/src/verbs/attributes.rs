//! A queue pair's attributes, between `struct ibv_qp_attr` and the core's.

use crate::address::Address;
use crate::entry::{Out, errno};
use crate::process::with;
use crate::queues::Qp;
use crate::refusal::{Result, at_most, given, invalid, require, support};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::qp::{Attributes, Info, State};
use nfsrdma_core::{Access, Mtu, Psn, Qpn, RnrTimer, Timeout};
use std::ffi::c_int;

/// Like Linux, it ignores the flags that mean nothing for a queue pair.
fn rights(flags: u32) -> Access {
    Access::from_verbs(flags & (Access::all() | Access::FLUSH_GLOBAL).to_verbs())
        .unwrap_or_default()
}

fn translate(attr: &ibv_qp_attr, mask: u32, address: &Address) -> Result<Attributes> {
    let has = |field: u32| mask & field != 0;
    support(mask < IBV_QP_DEST_QPN << 1, "attr_mask has a field that is not offered")?;
    let migrates = has(IBV_QP_ALT_PATH) || has(IBV_QP_PATH_MIG_STATE) && attr.path_mig_state != 0;
    support(!migrates, "attr_mask: there is no alternate path")?;
    require(!has(IBV_QP_CAP), "attr_mask: the queues cannot be resized")?;
    fn checked<T>(set: bool, value: Option<T>, why: &'static str) -> Result<Option<T>> {
        set.then(|| value.ok_or(invalid(why))).transpose()
    }
    let state = |number: u32| State::ALL.get(number as usize).copied();
    let depth = |field, value: u8, most: u8, name| {
        has(field).then(|| at_most(value, most.into(), name).map(|_| value)).transpose()
    };
    let mtu = u8::try_from(attr.path_mtu).ok().and_then(Mtu::from_code);
    let (rnr_timer, profile) = (RnrTimer::new(attr.min_rnr_timer), SETTINGS.profile);

    let mut new = Attributes::default();
    new.state = checked(has(IBV_QP_STATE), state(attr.qp_state), "qp_state is no state")?;
    new.current_state =
        checked(has(IBV_QP_CUR_STATE), state(attr.cur_qp_state), "cur_qp_state is no state")?;
    new.notify_drained = has(IBV_QP_EN_SQD_ASYNC_NOTIFY).then_some(attr.en_sqd_async_notify != 0);
    new.access = has(IBV_QP_ACCESS_FLAGS).then(|| rights(attr.qp_access_flags));
    new.pkey_index = has(IBV_QP_PKEY_INDEX).then_some(attr.pkey_index);
    new.port = has(IBV_QP_PORT).then_some(attr.port_num);
    new.qkey = has(IBV_QP_QKEY).then_some(attr.qkey);
    new.route = has(IBV_QP_AV).then(|| address.vector(&attr.ah_attr)).transpose()?;
    new.path_mtu = checked(has(IBV_QP_PATH_MTU), mtu, "path_mtu is no enum ibv_mtu")?;
    new.timeout = checked(has(IBV_QP_TIMEOUT), Timeout::new(attr.timeout), "timeout is above 31")?;
    new.retry_count = has(IBV_QP_RETRY_CNT).then_some(attr.retry_cnt);
    new.rnr_retry = has(IBV_QP_RNR_RETRY).then_some(attr.rnr_retry);
    new.receive_psn = has(IBV_QP_RQ_PSN).then(|| Psn::new(attr.rq_psn));
    new.send_psn = has(IBV_QP_SQ_PSN).then(|| Psn::new(attr.sq_psn));
    new.min_rnr_timer = checked(has(IBV_QP_MIN_RNR_TIMER), rnr_timer, "min_rnr_timer is above 31")?;
    new.peer = has(IBV_QP_DEST_QPN).then(|| Qpn::new(attr.dest_qp_num));
    new.max_rd_atomic = depth(
        IBV_QP_MAX_QP_RD_ATOMIC,
        attr.max_rd_atomic,
        profile.initiator_depth,
        "max_rd_atomic",
    )?;
    new.max_dest_rd_atomic = depth(
        IBV_QP_MAX_DEST_RD_ATOMIC,
        attr.max_dest_rd_atomic,
        profile.responder_depth,
        "max_dest_rd_atomic",
    )?;
    Ok(new)
}

fn describe(info: &Info, qp: &Qp, address: &Address) -> ibv_qp_attr {
    let (now, mut ah_attr) = (&info.attributes, qp.own.vector.get());
    // If the CM connected the queue pair, the program gave no address vector, so one is made up.
    // Either way the GRH has the values that are sent.
    if let Some(route) = now.route.filter(|_| ah_attr.port_num == 0 || ah_attr.is_global != 0) {
        let given = (ah_attr.port_num != 0).then_some(ah_attr.grh.sgid_index);
        let sent = address.vector_of(&route);
        ah_attr = ibv_ah_attr { grh: sent.grh, is_global: 1, port_num: 1, ..ah_attr };
        ah_attr.grh.sgid_index = given.unwrap_or(sent.grh.sgid_index);
    }
    ibv_qp_attr {
        qp_state: info.state as u32,
        cur_qp_state: info.state as u32,
        path_mtu: now.path_mtu.map_or(0, |mtu| mtu as u32),
        qkey: now.qkey.unwrap_or(0),
        rq_psn: now.receive_psn.map_or(0, Psn::value),
        sq_psn: now.send_psn.map_or(0, Psn::value),
        dest_qp_num: now.peer.map_or(0, Qpn::value),
        qp_access_flags: now.access.map_or(0, Access::to_verbs),
        cap: qp.own.init.cap,
        ah_attr,
        sq_draining: info.draining.into(),
        max_rd_atomic: now.max_rd_atomic.unwrap_or(0),
        max_dest_rd_atomic: now.max_dest_rd_atomic.unwrap_or(0),
        min_rnr_timer: now.min_rnr_timer.map_or(0, RnrTimer::code),
        port_num: 1,
        timeout: now.timeout.map_or(0, Timeout::code),
        retry_cnt: now.retry_count.unwrap_or(0),
        rnr_retry: now.rnr_retry.unwrap_or(0),
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_modify_qp(qp: Option<&Qp>, attr: Option<&ibv_qp_attr>, mask: u32) -> c_int {
    errno("ibv_modify_qp", || {
        let (qp, attr) = (given(qp, "qp")?, given(attr, "attr")?);
        with(|host| {
            let new = translate(attr, mask, &host.address_of(qp.context)?)?;
            host.core().modify_qp(qp.own.handle, &new)?;
            new.state.inspect(|state| qp.set_visible_state(*state));
            if new.state == Some(State::Reset) {
                host.explainer.forget(qp.own.handle);
                host.tracker.forget(qp.name);
                qp.own.vector.take();
                qp.own.discard_completions(host.core());
            } else if new.route.is_some() {
                qp.own.vector.set(attr.ah_attr);
            }
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_qp(
    qp: Option<&Qp>,
    attr: Out<ibv_qp_attr>,
    _mask: u32,
    init: Out<ibv_qp_init_attr>,
) -> c_int {
    errno("ibv_query_qp", || {
        let (qp, attr, init) = (given(qp, "qp")?, given(attr, "attr")?, given(init, "init_attr")?);
        with(|host| {
            let info = host.core().qp_info(qp.own.handle)?;
            qp.set_visible_state(info.state);
            attr.write(describe(&info, qp, &host.address));
            init.write(qp.own.init);
            Ok(())
        })
    })
}
