//! Gathers outgoing packets into GSO batches, and holds them while the socket is full.

use crate::crc::crc32;
use crate::packet_io::{GsoBatch, MAX_GSO_BYTES, MAX_GSO_SEGMENTS};
use crate::packet_io::{PacketIo, SendStats};
use crate::share::steer;
use nfsrdma_core::wire::{MAX_PACKET, Route, icrc};
use std::io;
use std::time::{Duration, Instant};

/// The queue is flushed from this offset on, so the packets are still in the cache when the kernel
/// copies them. A batch that starts before it may grow to its full size.
const FLUSH_BYTES: usize = 60 * 1024;
/// The queue also counts as full with this many batches.
const FLUSH_BATCHES: usize = 16;
const BUFFER_SIZE: usize = FLUSH_BYTES + MAX_GSO_BYTES + MAX_PACKET;

/// How soon a full socket is tried again, so that the device's owner need not poll for writability.
const RETRY_FULL: Duration = Duration::from_micros(200);
/// How long packets wait for a full socket. That much is taken for a busy link, and paces the core.
/// Then they must bypass the socket or be dropped, because the packets for every other peer are
/// waiting too, and so are the core's timers.
pub(crate) const MAX_WAIT: Duration = Duration::from_millis(25);

pub(crate) struct SendQueue {
    buffer: Vec<u8>,
    batches: Vec<GsoBatch>,
    /// Whether the last flush left batches that the socket had no room for.
    blocked: bool,
    /// When the socket was first found full, if no flush has succeeded since.
    full_since: Option<Instant>,
}

impl SendQueue {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; BUFFER_SIZE],
            // Without GSO, each packet of the last `reserve` is a batch of its own.
            batches: Vec::with_capacity(FLUSH_BATCHES + MAX_GSO_SEGMENTS),
            blocked: false,
            full_since: None,
        }
    }

    /// Gives the free space, which holds at least one packet of any size, or `None` if the queue
    /// must be flushed first.
    ///
    /// The caller writes packets back to back from the start of the space, and calls the closure
    /// with the route and length of each. That queues the packet, and returns its position in its
    /// batch, which will be its IPv4 identification.
    pub fn reserve(&mut self, gso: bool) -> Option<(&mut [u8], impl FnMut(&Route, usize) -> u16)> {
        let last_start = self.batches.last().map_or(0, |last| last.start);
        let used = self.end();
        // The long packets at the ends of two messages make a batch that the next packet ends. Near
        // the limit they are taken one at a time, so that the batch after them need not be moved.
        let may_end_soon = (FLUSH_BYTES - MAX_PACKET..BUFFER_SIZE - MAX_PACKET).contains(&used)
            && self.batches.last().is_some_and(|last| last.len <= 2 * last.segment_size);
        let may_continue =
            (last_start < FLUSH_BYTES || may_end_soon) && gso && self.last_batch_can_grow();
        if self.batches.len() >= FLUSH_BATCHES || used >= FLUSH_BYTES && !may_continue {
            return None;
        }
        // The space ends where the last batch must, so that few packets spill into a new batch,
        // which the flush would have to move to the front of the buffer.
        let batch_end = if may_end_soon { used } else { last_start + MAX_GSO_BYTES };
        let end = batch_end.max(used + MAX_PACKET);
        let batches = &mut self.batches;
        let commit = move |route: &Route, len: usize| match batches.last_mut() {
            Some(last) if gso && last.can_take(route, len) => {
                let position = last.len / last.segment_size;
                last.len += len;
                position as u16
            }
            last => {
                let start = last.map_or(0, |last| last.end());
                batches.push(GsoBatch { route: *route, start, len, segment_size: len });
                0
            }
        };
        Some((&mut self.buffer[used..end], commit))
    }

    /// Queues a copy of a packet whose ICRC was computed for the IPv4 identification `ident`, and
    /// recomputes the ICRC if its position in the new batch differs. Returns false if the queue
    /// must be flushed first.
    pub fn push_copy(&mut self, gso: bool, (route, ident): (Route, u16), packet: &[u8]) -> bool {
        let start = self.end();
        let Some((space, mut commit)) = self.reserve(gso) else { return false };
        let copy = &mut space[..packet.len()];
        copy.copy_from_slice(packet);
        let position = commit(&route, packet.len());
        if position != ident {
            icrc::seal(&crc32, &route.envelope(position), copy);
        }
        drop(commit);
        self.separate_recipients(start);
        true
    }

    /// Where the next packet will start.
    pub fn end(&self) -> usize {
        self.batches.last().map_or(0, GsoBatch::end)
    }

    /// Makes the packets from `start` on a batch of their own, if they have joined one that a shared
    /// address would steer to another process. The peer's kernel steers a batch by its first packet.
    pub fn separate_recipients(&mut self, start: usize) {
        let Some(nth) = self.batches.iter().rposition(|batch| batch.start <= start) else { return };
        let batch = &mut self.batches[nth];
        let (first, later) =
            self.buffer[batch.start..batch.end()].split_at_mut(start - batch.start);
        if first.is_empty() || later.is_empty() || steer(first) == steer(later) {
            return;
        }
        let segment_size = batch.segment_size.min(later.len());
        for (ident, packet) in (0..).zip(later.chunks_mut(segment_size)) {
            icrc::seal(&crc32, &batch.route.envelope(ident), packet);
        }
        let separated = GsoBatch { start, len: later.len(), segment_size, ..*batch };
        batch.len -= separated.len;
        self.batches.insert(nth + 1, separated);
    }

    /// The route and the bytes of each queued batch.
    pub fn batches(&self) -> impl Iterator<Item = (&Route, &[u8])> {
        self.batches.iter().map(|batch| (&batch.route, batch.bytes(&self.buffer)))
    }

    fn last_batch_can_grow(&self) -> bool {
        self.batches.last().is_some_and(|last| last.can_take(&last.route, last.segment_size))
    }

    /// Sends the queued batches. If `more_follows`, a last batch that can still grow stays queued.
    pub fn flush(&mut self, io: &mut dyn PacketIo, stats: &mut SendStats, more_follows: bool) {
        // A retry keeps nothing back. Otherwise a lone batch would leave it nothing to send, which
        // would pass for success and restart the wait for `MAX_WAIT`.
        let may_keep = more_follows && !self.blocked && io.supports_gso();
        let kept = usize::from(may_keep && self.last_batch_can_grow());
        let due = self.batches.len() - kept;
        let overdue = self.full_since.is_some_and(|since| since.elapsed() > MAX_WAIT);
        let taken = io.send(&self.buffer, &self.batches[..due], overdue, stats);
        self.batches.drain(..taken);
        self.blocked = taken < due;
        if !self.blocked {
            self.full_since = None;
            if let Some(kept) = self.batches.first_mut() {
                self.buffer.copy_within(kept.start..kept.end(), 0);
                kept.start = 0;
            }
        } else if overdue {
            for batch in self.batches.drain(..) {
                stats.on_refused(&batch, io::Error::from_raw_os_error(libc::ENOBUFS));
            }
            self.blocked = false;
        } else {
            self.full_since.get_or_insert_with(Instant::now);
        }
    }

    /// Whether the socket was too full for the last flush. Add no packets until another clears this.
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// How soon to flush again, if the queue is blocked.
    pub fn retry_after(&self) -> Option<Duration> {
        self.blocked.then_some(RETRY_FULL)
    }
}
