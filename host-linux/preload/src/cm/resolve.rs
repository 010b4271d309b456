//! Binding a CM ID, and resolving its peer's address and route.

use super::context::defaults_at;
use super::events::and_complete;
use crate::address::{Address, canonical};
use crate::cm_id::{Id, Stage, set_visible_addresses, set_visible_path};
use crate::connections::events::raise;
use crate::directory::{self, Claim, route};
use crate::entry::minus_one;
use crate::explain::log;
use crate::host::Host;
use crate::process::with;
use crate::refusal::{Refusal, Result, require};
use crate::settings::SETTINGS;
use libc::{sockaddr, sockaddr_in, sockaddr_in6};
use nfsrdma_abi::*;
use nfsrdma_core::wire::Route;
use nfsrdma_soft::{Scoped, SoftDevice, path_to_scoped};
use std::ffi::c_int;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// `None` for null, and for the family `AF_UNSPEC`.
///
/// # Safety
///
/// `address` is null, or a whole address of its family.
pub unsafe fn read(address: *const sockaddr) -> Result<Option<SocketAddr>> {
    // SAFETY: null is checked first, and this function's caller promises the whole struct of the
    // family that `sa_family` names. The reads do not need alignment.
    let (ip, zone, port): (IpAddr, _, _) = unsafe {
        match if address.is_null() { libc::AF_UNSPEC } else { (*address).sa_family.into() } {
            libc::AF_UNSPEC => return Ok(None),
            libc::AF_INET => {
                let v4 = address.cast::<sockaddr_in>().read_unaligned();
                (Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()).into(), 0, v4.sin_port)
            }
            libc::AF_INET6 => {
                let v6 = address.cast::<sockaddr_in6>().read_unaligned();
                (Ipv6Addr::from(v6.sin6_addr.s6_addr).into(), v6.sin6_scope_id, v6.sin6_port)
            }
            _ => return Err(Refusal::Plain(libc::EAFNOSUPPORT, "sa_family is not an IP one")),
        }
    };
    Ok(Some(Scoped::new(ip, zone).with_port(u16::from_be(port))))
}

/// Gives a CM ID its local address, and claims the port in place of any that it has. With `may_listen`
/// the claim takes a descriptor.
pub fn claim(
    device: &SoftDevice,
    own: &Address,
    id: &mut Id,
    mut local: SocketAddr,
    may_listen: bool,
) -> Result<()> {
    let scopes = directory::scopes(own, canonical(local), id.ipv6_only);
    id.claim = None;
    let claim = match may_listen {
        true => Claim::new(device, &scopes, id.space, local.port())?,
        false => Claim::of_client(device, &scopes, id.space),
    };
    local.set_port(claim.port);
    // Any number of such CM IDs can have a port, until one listens.
    id.claim = (!id.reuses_address).then_some(claim);
    id.local = Some(local);
    Ok(())
}

pub fn bind(
    host: &mut Host,
    id: *mut rdma_cm_id,
    local: SocketAddr,
    may_listen: bool,
) -> Result<()> {
    let own = host.address;
    let wanted @ Scoped { address: ip, zone } = canonical(local);
    require(host.cm.id(id)?.stage == Stage::Idle, "id is bound already")?;
    require(zone != 0 || !Scoped::needs_zone(ip), "addr is link-local, but has no sin6_scope_id")?;
    // Like a wildcard, loopback can be bound whatever the device's address (Linux: `cma_any_addr`).
    let is_any = ip.is_unspecified() || ip.is_loopback() && !own.answers_to(wanted);
    if !is_any && !own.answers_to(wanted) {
        // libfabric tries the link-local address of every interface, so those are refused quietly.
        if zone != 0 {
            let why = "addr is not the device's, or is on another link: see `nfsrdma run --bind`";
            return Err(Refusal::Plain(libc::EADDRNOTAVAIL, why));
        }
        let why = format!(
            "the device is at {}, not at {ip}: see `nfsrdma run --bind`",
            own.first().scoped()
        );
        return Err(Refusal::Setup(libc::EADDRNOTAVAIL, why));
    }
    let device = (!is_any).then(|| defaults_at(host, ip)).transpose()?;
    let id = host.cm.id(id)?;
    claim(&host.device, &own, id, local, may_listen)?;
    id.stage = Stage::Bound;
    let gid = if own.has(wanted) { ip } else { own.first().ip };
    set_visible_addresses(id, device.map(|device| (device, gid)));
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_bind_addr(id: *mut rdma_cm_id, address: *const sockaddr) -> c_int {
    minus_one("rdma_bind_addr", || {
        // SAFETY: the man page of `rdma_bind_addr` requires `address` to be a whole socket address.
        let local = unsafe { read(address)? }.ok_or(Refusal::Null("addr"))?;
        with(|host| bind(host, id, local, true))
    })
}

/// The local address of a CM ID that has named none. Without `--bind`, it is the one from which the
/// kernel would reach `peer`, as with a card.
fn source(own: &Address, route: &Route, peer: SocketAddr) -> Scoped {
    let Scoped { address, zone } = canonical(peer);
    let stands_for_all =
        own.is_on_loopback() && SETTINGS.addresses.is_empty() && !address.is_multicast();
    match stands_for_all.then(|| path_to_scoped(address, None, zone)) {
        Some(Ok(path)) => Scoped::new(path.local, zone),
        _ => Scoped::new(route.local, route.zone),
    }
}

fn resolve(
    host: &mut Host,
    pointer: *mut rdma_cm_id,
    local: Option<SocketAddr>,
    peer: SocketAddr,
) -> Result<()> {
    let own = host.address;
    let given = host.cm.id(pointer)?.local.or(local);
    let space = host.cm.id(pointer)?.space;
    let route = route(&host.device, &own, given.map(canonical), space, peer);
    let source = route.as_ref().map_or(own.first().scoped(), |route| source(&own, route, peer));
    if host.cm.id(pointer)?.stage == Stage::Idle {
        let local = local.unwrap_or(source.with_port(0));
        bind(host, pointer, local, local.port() != 0)?;
    }
    let verbs = route.and_then(|route| match own.is_up(own.device_at(route.local)) {
        true => Ok((route, defaults_at(host, route.local)?)),
        false => Err(Refusal::Plain(libc::ENETUNREACH, "the device's port is down")),
    });
    let id = host.cm.id(pointer)?;
    require(id.stage == Stage::Bound, "id is resolved already, or listens")?;
    let path = verbs.and_then(|(route, verbs)| {
        let path = path_to_scoped(route.remote, Some(route.local), route.zone);
        Ok((
            route,
            verbs,
            path.map_err(|error| Refusal::Setup(libc::ENETUNREACH, error.to_string()))?,
        ))
    });
    match path {
        Ok((route, verbs, path)) => {
            id.local
                .iter_mut()
                .filter(|local| !own.answers_to(canonical(**local)) || local.ip().is_unspecified())
                .for_each(|local| *local = source.with_port(local.port()));
            // A link-local peer that was given without a zone is on the device's link.
            id.peer = Some(match Scoped::from(peer).zone {
                0 => Scoped::new(peer.ip(), route.zone).with_port(peer.port()),
                _ => peer,
            });
            id.mtu = path.mtu.min(own.mtu);
            id.stage = Stage::AddressResolved;
            set_visible_addresses(id, Some((verbs, route.local)));
            raise(host, pointer, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
        }
        Err(refusal) => {
            log(format_args!("rdma_resolve_addr: {refusal}"));
            raise(host, pointer, RDMA_CM_EVENT_ADDR_ERROR, -refusal.errno());
        }
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    local: *const sockaddr,
    peer: *const sockaddr,
    _timeout: c_int,
) -> c_int {
    and_complete("rdma_resolve_addr", id, || {
        // SAFETY: the man page of `rdma_resolve_addr` requires each to be null or a whole socket
        // address.
        let (local, peer) =
            unsafe { (read(local)?, read(peer)?.ok_or(Refusal::Null("dst_addr"))?) };
        with(|host| resolve(host, id, local, peer)).map(|()| true)
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_resolve_route(pointer: *mut rdma_cm_id, _timeout: c_int) -> c_int {
    and_complete("rdma_resolve_route", pointer, || {
        with(|host| {
            let id = host.cm.id(pointer)?;
            require(id.stage == Stage::AddressResolved, "id's address is not resolved")?;
            id.stage = Stage::RouteResolved;
            set_visible_path(id, None);
            raise(host, pointer, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
            Ok(true)
        })
    })
}

fn port(call: &str, id: *mut rdma_cm_id, end: fn(&Id) -> Option<SocketAddr>) -> u16 {
    let address = crate::entry::run_export(call, || with(|host| Ok(end(host.cm.id(id)?))));
    address.ok().flatten().map_or(0, |address| address.port().to_be())
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16 {
    port("rdma_get_src_port", id, |id| id.local)
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_get_dst_port(id: *mut rdma_cm_id) -> u16 {
    port("rdma_get_dst_port", id, |id| id.peer)
}
