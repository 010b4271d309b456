//! Joining and leaving multicast groups. On RoCEv2 a group's GID is its IP address.

use super::connect::queue_pair;
use super::events::and_complete;
use super::resolve::read;
use crate::address::canonical;
use crate::connections::events::raise_join;
use crate::entry::minus_one;
use crate::host::Host;
use crate::process::with;
use crate::refusal::{Refusal, Result, given, require};
use crate::space::Space;
use crate::verbs;
use libc::sockaddr;
use nfsrdma_abi::*;
use nfsrdma_soft::Scoped;
use std::ffi::{c_int, c_void};
use std::net::IpAddr;

/// # Safety
///
/// `address` is null, or a whole address of its family.
unsafe fn group(address: *const sockaddr) -> Result<IpAddr> {
    // SAFETY: the caller promises that.
    let group = canonical(given(unsafe { read(address)? }, "addr")?).address;
    require(group.is_multicast(), "addr is not a multicast address").map(|()| group)
}

fn join(
    host: &mut Host,
    pointer: *mut rdma_cm_id,
    group: IpAddr,
    receives: bool,
    context: *mut c_void,
) -> Result<bool> {
    let id = host.cm.id(pointer)?;
    require(id.space == Space::Udp, "id is not of RDMA_PS_UDP")?;
    require(
        !id.visible().raw.verbs.is_null(),
        "id is not tied to a device: bind or resolve it first",
    )?;
    let mut route = host.address.route(id.local.map(canonical), Scoped::new(group, 0))?;
    route.traffic_class = id.tos.unwrap_or(0);
    if let Some(qp) = queue_pair(id).filter(|_| receives) {
        verbs::attach(host, qp, group)?;
    }
    host.cm.id(pointer)?.groups.push(group);
    raise_join(host, pointer, host.address.vector_of(&route), context);
    Ok(true)
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_join_multicast(
    id: *mut rdma_cm_id,
    address: *const sockaddr,
    context: *mut c_void,
) -> c_int {
    and_complete("rdma_join_multicast", id, || {
        // SAFETY: the man page requires `address` to be a whole socket address.
        let group = unsafe { group(address)? };
        with(|host| join(host, id, group, true, context))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_join_multicast_ex(
    id: *mut rdma_cm_id,
    attr: Option<&rdma_cm_join_mc_attr_ex>,
    context: *mut c_void,
) -> c_int {
    and_complete("rdma_join_multicast_ex", id, || {
        let attr = given(attr, "mc_join_attr")?;
        require(
            attr.comp_mask == RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
            "comp_mask is not ADDRESS and JOIN_FLAGS",
        )?;
        require(attr.join_flags <= RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, "join_flags is unknown")?;
        // SAFETY: the man page requires `addr` to be a whole socket address.
        let group = unsafe { group(attr.addr)? };
        with(|host| join(host, id, group, attr.join_flags == RDMA_MC_JOIN_FLAG_FULLMEMBER, context))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_leave_multicast(
    id: *mut rdma_cm_id,
    address: *const sockaddr,
) -> c_int {
    minus_one("rdma_leave_multicast", || {
        // SAFETY: the man page requires `address` to be a whole socket address.
        let group = unsafe { group(address)? };
        with(|host| {
            let id = host.cm.id(id)?;
            let joined = id.groups.iter().position(|joined| *joined == group);
            id.groups.remove(
                joined
                    .ok_or(Refusal::Plain(libc::EADDRNOTAVAIL, "id has not joined that group"))?,
            );
            // It was not attached if it only sends, or was made after the join.
            queue_pair(id).inspect(|qp| _ = host.groups.detach(qp.own.handle, group));
            Ok(())
        })
    })
}
