//! The CM IDs that listen. Several may have one port, each on its own addresses.

use crate::address::canonical;
use crate::cm_id::{CmIds, Id};
use crate::host::Host;
use crate::refusal::{Result, invalid};
use crate::space::Space;
use nfsrdma_core::Listener;
use nfsrdma_core::cm::Info;
use nfsrdma_soft::{Scope, Scoped};
use std::net::IpAddr;

/// Makes the bound CM ID at `address` a listener on its `port`.
pub fn add(host: &mut Host, address: usize, port: u16) -> Result<Listener> {
    let CmIds { ids, listeners, .. } = &mut host.cm;
    let space = ids[&address].space;
    let has_port = |other: &usize| {
        ids[other].claim.as_ref().is_some_and(|claim| (claim.space, claim.port) == (space, port))
    };
    let listener = match listeners.iter().find(|(_, others)| others.iter().any(has_port)) {
        Some((listener, _)) => *listener,
        // The core's backlog would count a request until it is answered. The program's counts it only
        // until its event is read, so `events` applies that one.
        None if space == Space::Tcp => host.device.core_mut().listen(port, u32::MAX)?,
        None => host.device.core_mut().listen_for_lookups(port, u32::MAX)?,
    };
    listeners.entry(listener).or_default().push(address);
    let claim = ids.get_mut(&address).and_then(|id| id.claim.as_mut());
    let published = claim.ok_or(invalid("id is not bound"))?.publish(&host.device, &host.address);
    published.map(|()| listener).inspect_err(|_| remove(host, listener, address))
}

pub fn remove(host: &mut Host, listener: Listener, address: usize) {
    let Some(ids) = host.cm.listeners.get_mut(&listener) else { return };
    ids.retain(|other| *other != address);
    if ids.is_empty() {
        host.cm.listeners.remove(&listener);
        _ = host.core().unlisten(listener);
    }
}

/// A request's addresses as the program is to see them: the peer's, and its own. Between programs on
/// loopback they are those that the client named, and otherwise those of the packet.
pub fn addresses(host: &Host, info: &Info<'_>) -> (Scoped, Scoped) {
    let route = info.target.route;
    let on_link = |ip| Scoped::new(ip, route.zone);
    let of_packet = (on_link(route.remote), on_link(route.local));
    if !route.remote.is_loopback() || !host.address.is_on_loopback() {
        return of_packet;
    }
    // The REQ has no room for a zone, but both addresses are this machine's.
    let (peer, own) = info.addresses;
    let zone = Scoped::needs_zone(own).then(|| nfsrdma_soft::zone_of(own)).flatten().unwrap_or(0);
    (Scoped::new(peer, zone), Scoped::new(own, zone))
}

fn covers(scope: Scope, address: IpAddr) -> bool {
    match scope {
        Scope::One(own) => own.address == address,
        Scope::Ipv4 => address.is_ipv4(),
        Scope::Ipv6 => address.is_ipv6(),
        Scope::All => true,
    }
}

/// The CM ID that a request to `listener` is for.
pub fn find(host: &Host, listener: Listener, info: &Info<'_>) -> Option<usize> {
    let route = info.target.route;
    let (_, wanted) = addresses(host, info);
    let ids = host.cm.listeners.get(&listener)?.iter().filter_map(|id| host.cm.ids.get(id));
    let scopes =
        |id: &Id| id.claim.iter().flat_map(|claim| claim.scopes.clone()).collect::<Vec<_>>();
    let has = |id: &Id, address| scopes(id).into_iter().any(|scope| covers(scope, address));
    let is_wildcard =
        |id: &Id| id.local.is_some_and(|local| canonical(local).address.is_unspecified());
    // On loopback, a client at another device may know only this one's address, and a program's
    // default of 0.0.0.0 also serves a client that has resolved localhost to ::1.
    let will_do = |id: &&Id| {
        let is_bound = !crate::settings::SETTINGS.addresses.is_empty();
        route.remote.is_loopback()
            && host.address.is_on_loopback()
            && (is_bound || route.remote != route.local || is_wildcard(id) && !id.ipv6_only)
    };
    let exact = ids.clone().find(|id| has(id, wanted.address));
    exact.or_else(|| ids.clone().find(will_do)).map(Id::address)
}
