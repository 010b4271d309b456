//! The packet I/O trait under the software device.
//!
//! The UDP socket implements it. The packet capture and the impairment are layers, each of which
//! implements it on top of another implementation.

use crate::obstacles::{Obstacles, obstacle_for};
use nfsrdma_core::wire::{Envelope, Ident, Route};
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::slice::Chunks;
use std::time::Duration;

/// Takes one GRO batch: the envelope of its first packet, the packets back to back, and the length
/// of every packet but the last. That length is never 0.
pub(crate) type Deliver<'a> = dyn FnMut(&Envelope, &[u8], usize) + 'a;

/// Sends and receives batches of UDP payloads without blocking. The descriptor is readable when
/// packets have arrived.
pub(crate) trait PacketIo: AsFd + Send + Sync {
    /// The local address and UDP port.
    fn address(&self) -> SocketAddr;

    /// Whether new batches may hold more than one packet. This can turn false at any time, and a
    /// batch that was formed before then is still sent.
    fn supports_gso(&self) -> bool;

    /// Sends `batches`, which lie in `buffer`, in order, and returns how many it took. If that is
    /// not all of them, it is full, and the caller tries the rest again later. If they are
    /// `overdue`, the caller waits no longer, and drops whatever is not taken now.
    ///
    /// The nth packet of a batch must get the IPv4 identification n, because its ICRC was computed
    /// for that. A batch that can never be sent is taken, dropped and counted in `stats`.
    ///
    /// It is called even with no batches, so that a layer can send packets that it has held back.
    fn send(
        &mut self,
        buffer: &[u8],
        batches: &[GsoBatch],
        overdue: bool,
        stats: &mut SendStats,
    ) -> usize;

    /// Delivers up to about `budget` bytes of the packets that have arrived.
    fn receive(&mut self, budget: usize, deliver: &mut Deliver<'_>) -> io::Result<Received>;

    /// How soon [`Self::receive`] and [`Self::send`] must be called even if no packet arrives.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Whether it still holds packets that [`Self::send`] took.
    fn has_unsent(&self) -> bool {
        false
    }
}

/// What [`PacketIo::receive`] found besides packets.
#[derive(Default)]
pub(crate) struct Received {
    /// Whether more packets may be waiting.
    pub more: bool,
    /// How many datagrams this machine has newly dropped on their way in.
    pub dropped: u32,
    /// How many came through a shared socket for an address that the device does not have.
    pub misaddressed: u32,
}

/// The most packets in a GSO batch: Linux's `UDP_MAX_SEGMENTS`, which newer kernels raise to 128.
pub(crate) const MAX_GSO_SEGMENTS: usize = 64;
/// The most bytes in a GSO batch: 65,535 less an IPv6 and a UDP header.
pub(crate) const MAX_GSO_BYTES: usize = 65_487;

/// Packets for one peer that lie back to back in a buffer, and that the kernel takes as one
/// datagram and segments (UDP generic segmentation offload). A single packet is a batch of one.
#[derive(Clone, Copy)]
pub(crate) struct GsoBatch {
    pub route: Route,
    pub start: usize,
    pub len: usize,
    /// The length of every packet but the last, which may be shorter.
    pub segment_size: usize,
}

impl GsoBatch {
    pub fn end(&self) -> usize {
        self.start + self.len
    }

    pub fn bytes<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.start..self.end()]
    }

    pub fn packets<'a>(&self, buffer: &'a [u8]) -> Chunks<'a, u8> {
        self.bytes(buffer).chunks(self.segment_size)
    }

    pub fn packet_count(&self) -> usize {
        self.len.div_ceil(self.segment_size)
    }

    pub fn is_single(&self) -> bool {
        self.len <= self.segment_size
    }

    /// Whether a packet of `len` bytes for `route` can be appended.
    pub fn can_take(&self, route: &Route, len: usize) -> bool {
        len <= self.segment_size
            && self.len.is_multiple_of(self.segment_size)
            && self.len / self.segment_size < MAX_GSO_SEGMENTS
            && self.len + len <= MAX_GSO_BYTES
            && self.route == *route
    }
}

/// The packets of a GRO batch, as [`Deliver`] is given it, each with its envelope.
pub(crate) fn split_gro<'a>(
    first: &Envelope,
    packets: &'a [u8],
    segment_size: usize,
) -> impl Iterator<Item = (Envelope, &'a [u8])> + use<'a> {
    let first = *first;
    // `chunks` yields nothing for an empty datagram, which the device must see to count the drop.
    let packets = packets.chunks(segment_size).chain(packets.is_empty().then_some(packets));
    (0..=u16::MAX).zip(packets).map(move |(nth, packet)| {
        let mut envelope = first;
        if nth > 0 {
            envelope.ident = Ident::Hidden { guess: nth };
        }
        (envelope, packet)
    })
}

/// The socket's totals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SocketCounters {
    /// Datagrams that the kernel took. With GSO, each is a batch of many packets.
    pub sends: u64,
    /// Packets that the kernel would not send, or that this machine's queueing discipline dropped.
    pub refused: u64,
    /// Arriving datagrams that the kernel dropped because the receive buffer was full. With GRO,
    /// each is a batch of many packets. Linux adds some that have a wrong UDP checksum.
    #[doc(alias("SO_RXQ_OVFL", "RcvbufErrors"))]
    pub receive_overflows: u64,
    /// Datagrams that were dropped because they were for another address. Only a device that shares
    /// a wildcard's sockets gets any.
    pub misaddressed: u64,
}

/// What became of the packets that were sent.
#[derive(Default)]
pub(crate) struct SendStats {
    pub counters: SocketCounters,
    /// Why the kernel last refused a packet.
    pub last_error: Option<io::Error>,
    pub obstacles: Obstacles,
}

impl SendStats {
    /// Records that this machine did not send `batch`.
    pub fn on_refused(&mut self, batch: &GsoBatch, error: io::Error) {
        self.counters.refused += batch.packet_count() as u64;
        self.obstacles.note(Some(batch.route.remote), obstacle_for(&error));
        self.last_error = Some(error);
    }
}
