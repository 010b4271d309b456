//! A connection's record: its route, and the packet that ends it.

use nfsrdma_core::wire::cm::PACKET_LEN;
use nfsrdma_core::wire::{Route, gid};
use std::net::Ipv6Addr;

/// It divides a page, so a process that is killed has written a record whole or not at all.
pub(super) const LEN: usize = 512;

pub(super) type ClosingPacket = (Route, [u8; PACKET_LEN]);

pub(super) fn encode((route, packet): &ClosingPacket) -> Vec<u8> {
    let mut record = [
        &gid(route.local)[..],
        &gid(route.remote),
        &route.remote_port.to_be_bytes(),
        &[route.traffic_class, route.hop_limit],
        &route.zone.to_be_bytes(),
        packet,
    ]
    .concat();
    record.resize(LEN, 0);
    record
}

/// A free place is all zeros, and so has no port.
pub(super) fn decode(record: &[u8]) -> Option<ClosingPacket> {
    let (local, rest) = record.split_first_chunk::<16>()?;
    let (remote, rest) = rest.split_first_chunk::<16>()?;
    let (&[high, low, traffic_class, hop_limit], rest) = rest.split_first_chunk()?;
    let (zone, rest) = rest.split_first_chunk()?;
    let [local, remote] = [local, remote].map(|gid| Ipv6Addr::from(*gid).to_canonical());
    let mut route = Route::new(local, remote);
    route.remote_port = u16::from_be_bytes([high, low]);
    route.traffic_class = traffic_class;
    route.hop_limit = hop_limit;
    route.zone = u32::from_be_bytes(*zone);
    (route.remote_port != 0).then_some((route, *rest.first_chunk()?))
}
