//! A packet I/O layer for links that a test has taken down. It is in place only while there is one.

use crate::packet_io::{Deliver, GsoBatch, PacketIo, Received, SendStats};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

/// It drops every packet from or to these addresses of the device's.
pub(crate) struct Unplugged<'a>(pub &'a mut dyn PacketIo, pub &'a [IpAddr]);

impl Unplugged<'_> {
    #[inline]
    pub fn with<T>(mut self, work: impl FnOnce(&mut dyn PacketIo) -> T) -> T {
        work(if self.1.is_empty() { self.0 } else { &mut self })
    }
}

impl PacketIo for Unplugged<'_> {
    fn address(&self) -> SocketAddr {
        self.0.address()
    }

    fn supports_gso(&self) -> bool {
        self.0.supports_gso()
    }

    fn send(
        &mut self,
        buffer: &[u8],
        batches: &[GsoBatch],
        overdue: bool,
        stats: &mut SendStats,
    ) -> usize {
        self.0.send(buffer, &[], overdue, stats);
        let is_taken = |batch: &&GsoBatch| {
            if self.1.contains(&batch.route.local) {
                stats.on_refused(batch, io::Error::from_raw_os_error(libc::ENETDOWN));
                return true;
            }
            self.0.send(buffer, &[**batch], overdue, stats) == 1
        };
        batches.iter().take_while(is_taken).count()
    }

    fn receive(&mut self, budget: usize, deliver: &mut Deliver<'_>) -> io::Result<Received> {
        self.0.receive(budget, &mut |envelope, packets, segment_size| {
            if !self.1.contains(&envelope.destination) {
                deliver(envelope, packets, segment_size);
            }
        })
    }
}

impl AsFd for Unplugged<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
