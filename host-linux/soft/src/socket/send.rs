//! Giving each batch to the socket of its source port, and dealing with what the kernel refuses.

use super::icmp::{discard_errors, may_be_icmp};
use super::options::has_queued_packets;
use super::sender::Sender;
use super::{Receiver, Socket, bypass};
use crate::Scoped;
use crate::crc::crc32;
use crate::packet_io::{GsoBatch, SendStats};
use nfsrdma_core::wire::{MAX_PACKET, Route, icrc};
use std::io;

/// How often a send is tried that fails with what may be an earlier packet's ICMP error. Such an
/// error fails one call only, but another can arrive meanwhile.
const ATTEMPTS: usize = 4;

impl Socket {
    /// The body of [`crate::packet_io::PacketIo::send`]. It stops at the first batch whose socket
    /// is full, so that packets keep their order across the sockets.
    ///
    /// A batch that the kernel refuses is dropped, as by a link: the core retransmits or fails.
    pub(super) fn send_batches(
        &mut self,
        buffer: &[u8],
        batches: &[GsoBatch],
        overdue: bool,
        stats: &mut SendStats,
    ) -> usize {
        let mut taken = 0;
        // The batch that last found its socket stalled. It is tried once more, and then dropped.
        let mut stalled_at = None;
        while let [first, others @ ..] = &batches[taken..] {
            let joins = |next: &&GsoBatch| Sender::can_join(&first.route, &next.route);
            let count = 1 + others.iter().take_while(joins).count();
            match self.send_some(buffer, &batches[taken..][..count]) {
                Ok(sent) => {
                    stats.counters.sends += sent as u64;
                    taken += sent;
                }
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && stalled_at != Some(taken) =>
                {
                    if !overdue && !self.sender(&first.route).stalled {
                        break;
                    }
                    stalled_at = Some(taken);
                    self.sender(&first.route).stalled = true;
                }
                Err(error) => {
                    self.on_refused(buffer, first, error, stats);
                    taken += 1;
                }
            }
        }
        taken
    }

    fn sender(&mut self, route: &Route) -> &mut Sender {
        let nth = route.envelope(0).source_port.wrapping_sub(self.first_source_port());
        self.source_ports.get_mut(usize::from(nth)).unwrap_or_else(|| {
            let local = Scoped::new(route.local, route.zone);
            let has_it = |own: &Receiver| Scoped::from(own.sender.address).covers(local);
            let nth = self.receivers.iter().position(has_it).unwrap_or(0);
            &mut self.receivers[nth].sender
        })
    }

    /// As [`Sender::send`], on the socket of the batches' source port.
    fn send_some(&mut self, buffer: &[u8], batches: &[GsoBatch]) -> io::Result<usize> {
        let route = &batches[0].route;
        let main_port = self.address.port();
        let sender = self.sender(route);
        // A stalled socket is not used until it is empty. If it were refilled whenever a little
        // drained, it would pass for a slow link, and every peer would keep waiting for it.
        sender.stalled = sender.stalled && has_queued_packets(&sender.socket);
        if sender.stalled
            && let Ok(mut bypass) = bypass::open(sender, route.remote)
        {
            return bypass.send(buffer, batches);
        }
        let mut result = sender.send(buffer, batches);
        if result.as_ref().is_ok_and(|sent| *sent == batches.len()) {
            return result;
        }
        for _ in 1..ATTEMPTS {
            if result.as_ref().is_err_and(may_be_icmp) {
                result = sender.send(buffer, batches);
            }
        }
        // Only the receivers are polled. A short count from `sendmmsg` hides an error too.
        if sender.address.port() == main_port {
            discard_errors(&sender.socket);
        }
        result
    }

    #[cold]
    fn on_refused(
        &mut self,
        buffer: &[u8],
        batch: &GsoBatch,
        mut error: io::Error,
        stats: &mut SendStats,
    ) {
        let mut batch = *batch;
        // Linux refuses a flow label that the socket has not leased: old kernels always, and new
        // ones while any program holds an exclusive lease. The ICRC does not cover the label.
        if error.raw_os_error() == Some(libc::EINVAL) && batch.route.envelope(0).flow_label != 0 {
            batch.route.flow_label = 0;
            match self.send_some(buffer, &[batch]) {
                Ok(_) => {
                    static ONCE: std::sync::Once = std::sync::Once::new();
                    ONCE.call_once(|| tracing::warn!("the kernel refuses our IPv6 flow labels"));
                    stats.counters.sends += 1;
                    return;
                }
                Err(other) => error = other,
            }
        }
        // Linux's `udp_send_skb` gives EIO or EINVAL where the route cannot do GSO. Some versions
        // also give EINVAL for a segment above the MTU, so GSO is turned off only if the same
        // packets can be sent one by one.
        if matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL)) && !batch.is_single() {
            match self.send_without_gso(buffer, &batch) {
                Ok(()) => {
                    tracing::info!(%error, "segmentation offload does not work here; sending packets singly");
                    self.gso = false;
                    stats.counters.sends += batch.packet_count() as u64;
                    return;
                }
                Err(other) => error = other,
            }
        }
        stats.on_refused(&batch, error);
    }

    /// Each packet then has the IPv4 identification 0, so its ICRC is computed again.
    fn send_without_gso(&mut self, buffer: &[u8], batch: &GsoBatch) -> io::Result<()> {
        let envelope = batch.route.envelope(0);
        let mut scratch = [0; MAX_PACKET];
        for packet in batch.packets(buffer) {
            let len = packet.len();
            let copy = &mut scratch[..len];
            copy.copy_from_slice(packet);
            icrc::seal(&crc32, &envelope, copy);
            self.send_some(copy, &[GsoBatch { start: 0, len, segment_size: len, ..*batch }])?;
        }
        Ok(())
    }
}
