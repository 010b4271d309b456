//! Creating CM IDs and event channels.

use crate::cm_id::{Id, Stage, Visible};
use crate::event_queue::EventFd;
use crate::host::Host;
use crate::object::Exported;
use crate::refusal::Result;
use crate::space::Space;
use nfsrdma_abi::*;
use nfsrdma_core::Psn;
use std::cell::UnsafeCell;
use std::ffi::c_void;

pub type Channel = *mut rdma_event_channel;

pub fn open_channel(host: &mut Host) -> Result<Channel> {
    let event_fd = EventFd::new()?.refusing_commands();
    let (exported, channel) =
        Exported::new(UnsafeCell::new(rdma_event_channel { fd: event_fd.fd() }));
    host.events.open(exported.address(), event_fd);
    host.cm.channels.insert(exported.address(), exported);
    Ok(channel.cast())
}

pub fn close_channel(host: &mut Host, channel: usize) {
    if host.cm.channels.remove(&channel).is_some() {
        host.events.close(channel);
    }
}

/// Checks `channel`, or for null opens one for a synchronous CM ID.
pub fn channel_or_own(host: &mut Host, channel: Channel) -> Result<Channel> {
    if channel.is_null() {
        open_channel(host)
    } else {
        host.events.fd(channel.addr()).map(|_| channel)
    }
}

/// With a null channel the CM ID is synchronous.
pub fn create(
    host: &mut Host,
    asked: Channel,
    context: *mut c_void,
    space: Space,
) -> Result<&mut Id> {
    let channel = channel_or_own(host, asked)?;
    let (mut visible, (ps, qp_type)) = (Visible::default(), space.numbers());
    visible.raw = rdma_cm_id { context, ps, qp_type, ..Default::default() };
    let mut id = Id {
        visible: Exported::new(UnsafeCell::new(visible)).0,
        channel: 0,
        synchronous: false,
        stage: Stage::Idle,
        space,
        receive_psn: Psn::new(fastrand::u32(..)),
        groups: Vec::new(),
        reuses_address: false,
        local: None,
        peer: None,
        claim: None,
        ipv6_only: false,
        mtu: host.address.mtu,
        ack_timeout: None,
        tos: None,
        backlog: 0,
        last_request: None,
        collects_requests: false,
        qp_init_attr: None,
    };
    id.set_channel(channel, asked.is_null());
    Ok(host.cm.ids.entry(id.address()).or_insert(id))
}
