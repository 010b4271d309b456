//! Attaching UD queue pairs to multicast groups, and the thread that reads a group's datagrams.

use crate::address::address_in;
use crate::entry::errno;
use crate::host::Host;
use crate::memory::ProcessMemory;
use crate::process::{spawn, with};
use crate::queues::Qp;
use crate::refusal::{Result, given, require};
use nfsrdma_abi::ibv_gid;
use nfsrdma_core::wire::{Ident, MAX_PACKET, Route, Service};
use rustix::net::{RecvFlags, recvfrom};
use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::Arc;

/// Delivers the group's datagrams until its last member is detached.
fn read(group: IpAddr, port: u16, socket: &Arc<UdpSocket>) {
    let mut buffer = [0; MAX_PACKET];
    loop {
        // When the group is left, it returns with no address.
        let arrived = recvfrom(socket, &mut buffer, RecvFlags::empty())
            .ok()
            .and_then(|(len, _, from)| Some((len, SocketAddr::try_from(from?).ok()?)));
        let deliver = |host: &mut Host| {
            let joined =
                host.groups.0.get(&group).filter(|joined| Arc::ptr_eq(&joined.socket, socket));
            let (Some(joined), Some((len, from))) = (joined, &arrived) else {
                return Ok(joined.is_some());
            };
            let mut envelope = Route::new(from.ip(), group).envelope(0);
            (envelope.source_port, envelope.destination_port) = (from.port(), port);
            envelope.ident = Ident::Hidden { guess: 0 };
            let (now, core) = (host.device.now(), host.device.core_mut());
            _ = core.receive_multicast(
                now,
                &mut ProcessMemory,
                &envelope,
                &buffer[..*len],
                &joined.members,
            );
            Ok(true)
        };
        if !with(deliver).unwrap_or(false) {
            return;
        }
    }
}

pub fn attach(host: &mut Host, qp: &Qp, group: IpAddr) -> Result<()> {
    require(qp.own.service == Service::Ud, "qp is not a UD queue pair")?;
    require(group.is_multicast(), "gid is not that of a multicast group")?;
    let (address, port) = (host.address_of(qp.context)?, host.address.port);
    let own = address.all.iter().find(|own| own.ip.is_ipv4() == group.is_ipv4());
    let start = |socket| spawn("nfsrdma-mcast", move || read(group, port, &socket));
    host.groups.attach(qp.own.handle, group, (*own.unwrap_or(&address.first()), port), start)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_attach_mcast(qp: Option<&Qp>, gid: Option<&ibv_gid>, _lid: u16) -> c_int {
    errno("ibv_attach_mcast", || {
        with(|host| attach(host, given(qp, "qp")?, address_in(given(gid, "gid")?)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_detach_mcast(qp: Option<&Qp>, gid: Option<&ibv_gid>, _lid: u16) -> c_int {
    errno("ibv_detach_mcast", || {
        with(|host| host.groups.detach(given(qp, "qp")?.own.handle, address_in(given(gid, "gid")?)))
    })
}
