//! The host's reports of why packets are lost.

use crate::device::{nfsrdma_device, with};
use crate::result::{nfsrdma_result, valid};
use crate::route::address;
use nfsrdma_core::Obstacle;

/// This machine has no route to the peer, its link is down, or it has lost the source address.
pub const NFSRDMA_OBSTACLE_NO_ROUTE: u32 = 1;
/// This machine's firewall or security policy refused the packets.
pub const NFSRDMA_OBSTACLE_FORBIDDEN: u32 = 2;
/// The packets are longer than the MTU of this machine's link or route.
pub const NFSRDMA_OBSTACLE_TOO_LONG: u32 = 3;
/// This machine had no buffer to send the packets from.
pub const NFSRDMA_OBSTACLE_SEND_BUFFER_FULL: u32 = 4;
/// This machine refused to send the packets for another reason.
pub const NFSRDMA_OBSTACLE_NOT_SENT: u32 = 5;
/// This machine dropped arriving packets, because the host did not read them in time.
pub const NFSRDMA_OBSTACLE_RECEIVE_BUFFER_FULL: u32 = 6;
/// Packets arrive from the peer's address, but their ICRC is wrong.
pub const NFSRDMA_OBSTACLE_BAD_ICRC: u32 = 7;

const CODES: [(u32, Obstacle); 7] = [
    (NFSRDMA_OBSTACLE_NO_ROUTE, Obstacle::NoRoute),
    (NFSRDMA_OBSTACLE_FORBIDDEN, Obstacle::Forbidden),
    (NFSRDMA_OBSTACLE_TOO_LONG, Obstacle::TooLong),
    (NFSRDMA_OBSTACLE_SEND_BUFFER_FULL, Obstacle::SendBufferFull),
    (NFSRDMA_OBSTACLE_NOT_SENT, Obstacle::NotSent),
    (NFSRDMA_OBSTACLE_RECEIVE_BUFFER_FULL, Obstacle::ReceiveBufferFull),
    (NFSRDMA_OBSTACLE_BAD_ICRC, Obstacle::BadIcrc),
];

/// The NFSRDMA_OBSTACLE_* for an obstacle, or 0 for none.
pub(crate) fn obstacle_code(obstacle: Option<Obstacle>) -> u32 {
    CODES.iter().find(|(_, known)| Some(*known) == obstacle).map_or(0, |(code, _)| *code)
}

/// Says that packets to or from a peer are being lost, and why. `peer` is its 16-byte address, or
/// null for every peer. `obstacle` is an NFSRDMA_OBSTACLE_*.
///
/// No timer or retry count changes. `nfsrdma_qp_explain` and `nfsrdma_connection_query` name the
/// obstacle instead of blaming the peer, but only until the next retry, so report it again whenever
/// it recurs. The call visits every queue pair and connection: make it once for a burst of losses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_report_obstacle(
    device: *mut nfsrdma_device,
    peer: *const u8,
    obstacle: u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `peer` is null or has 16 readable bytes, which need no alignment.
    unsafe {
        with(device, |device| {
            let (_, obstacle) =
                valid(CODES.iter().find(|(code, _)| *code == obstacle), "obstacle")?;
            let peer = peer.cast::<[u8; 16]>().as_ref().copied().map(address);
            device.report_obstacle(peer, *obstacle);
            Ok(())
        })
    }
}
