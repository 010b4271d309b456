//! Packet I/O through queues in memory.

use crate::packet_io::*;
use nfsrdma_core::wire::Envelope;
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

/// One direction of the link.
pub struct Wire {
    /// Each batch in flight, with its first envelope and its segment size.
    in_flight: VecDeque<(Envelope, Vec<u8>, usize)>,
    /// With this many batches in flight, the sender finds it full.
    pub capacity: usize,
    pub gso: bool,
    /// For each call of `send` that took any batch, the number of packets in each.
    pub sends: Vec<Vec<usize>>,
}

pub type SharedWire = Arc<Mutex<Wire>>;

/// It gives each packet the IPv4 identification that Linux would, and shows that to the receiver,
/// which therefore checks all 32 bits of every ICRC.
pub struct MemoryIo {
    address: SocketAddr,
    pub outgoing: SharedWire,
    incoming: SharedWire,
    /// The tests poll, so this never becomes readable.
    idle: (io::PipeReader, io::PipeWriter),
}

impl MemoryIo {
    pub fn pair() -> [Self; 2] {
        let wires = [(); 2].map(|()| {
            let wire =
                Wire { in_flight: [].into(), capacity: usize::MAX, gso: true, sends: vec![] };
            Arc::new(Mutex::new(wire))
        });
        [0, 1].map(|end| Self {
            address: ([127, 0, 0, 1 + end as u8], 4791).into(),
            outgoing: wires[end].clone(),
            incoming: wires[1 - end].clone(),
            idle: io::pipe().unwrap(),
        })
    }
}

impl PacketIo for MemoryIo {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn supports_gso(&self) -> bool {
        self.outgoing.lock().unwrap().gso
    }

    fn send(
        &mut self,
        buffer: &[u8],
        batches: &[GsoBatch],
        _: bool,
        stats: &mut SendStats,
    ) -> usize {
        let mut wire = self.outgoing.lock().unwrap();
        let taken = batches.len().min(wire.capacity.saturating_sub(wire.in_flight.len()));
        for batch in &batches[..taken] {
            assert!(batch.len <= MAX_GSO_BYTES && batch.packet_count() <= MAX_GSO_SEGMENTS);
            assert!(wire.gso || batch.is_single());
            let envelope = batch.route.envelope(0);
            wire.in_flight.push_back((envelope, batch.bytes(buffer).into(), batch.segment_size));
        }
        if taken > 0 {
            wire.sends.push(batches[..taken].iter().map(GsoBatch::packet_count).collect());
        }
        stats.counters.sends += taken as u64;
        taken
    }

    fn receive(&mut self, budget: usize, deliver: &mut Deliver<'_>) -> io::Result<Received> {
        let mut wire = self.incoming.lock().unwrap();
        let mut delivered = 0;
        while delivered < budget
            && let Some((envelope, packets, segment_size)) = wire.in_flight.pop_front()
        {
            deliver(&envelope, &packets, segment_size);
            delivered += packets.len();
        }
        Ok(Received { more: !wire.in_flight.is_empty(), ..Received::default() })
    }
}

impl AsFd for MemoryIo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.idle.0.as_fd()
    }
}
