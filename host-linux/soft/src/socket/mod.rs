//! Packet I/O on UDP sockets, with GSO and GRO.

mod bypass;
mod control;
mod icmp;
mod options;
mod receive;
mod send;
mod sender;
mod source_ports;
#[cfg(test)]
mod tests;

pub(crate) use options::get_option;

use crate::packet_io::{Deliver, GsoBatch, PacketIo, Received, SendStats};
use options::{UDP_GRO, UDP_NO_CHECK6_RX, has_gso, set_option};
use receive::{DropWatch, ReceiveBuffers};
use sender::Sender;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

pub(crate) struct Socket {
    /// It receives every packet, and sends those that have none of the other source ports.
    main: Sender,
    /// Their ports are consecutive.
    source_ports: Vec<Sender>,
    gso: bool,
    buffers: ReceiveBuffers,
    drops: DropWatch,
}

/// What the kernel granted to a [`Socket`].
#[derive(Clone, Default)]
pub(crate) struct Granted {
    /// The size of the receive buffer, which includes the kernel's overhead for each packet.
    pub receive_buffer: usize,
    pub first_source_port: u16,
    /// The descriptor of each source port.
    pub source_ports: Vec<RawFd>,
}

impl Socket {
    pub fn bind(address: SocketAddr, buffer_size: usize, offload: bool) -> io::Result<Self> {
        let mut main = Sender::new(address)?;
        let socket = &main.socket;
        let is_wildcard = address.ip().is_unspecified().into();
        if address.is_ipv4() {
            set_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, is_wildcard)?;
        } else {
            set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, is_wildcard)?;
            // RoCE sends no UDP checksum, which IPv6 otherwise demands.
            set_option(socket, libc::IPPROTO_UDP, UDP_NO_CHECK6_RX, 1)?;
            for name in [libc::IPV6_RECVTCLASS, libc::IPV6_RECVHOPLIMIT, libc::IPV6_FLOWINFO] {
                set_option(socket, libc::IPPROTO_IPV6, name, 1).ok();
            }
        }
        // An IPv6 socket needs these for its IPv4 packets. A field that the kernel does not show
        // keeps its default in the envelope.
        for name in [libc::IP_RECVTOS, libc::IP_RECVTTL] {
            set_option(socket, libc::IPPROTO_IP, name, 1).ok();
        }
        let gso = offload && has_gso(socket);
        if offload {
            // If the kernel lacks GRO, packets arrive one by one.
            set_option(socket, libc::IPPROTO_UDP, UDP_GRO, 1).ok();
        }
        socket.set_recv_buffer_size(buffer_size)?;
        socket.set_send_buffer_size(buffer_size)?;
        let drops = DropWatch::new(socket.recv_buffer_size()?);
        main.bind()?;
        Ok(Self { main, source_ports: Vec::new(), gso, buffers: ReceiveBuffers::new(), drops })
    }

    /// Binds further ports to send from, as many as are to be had.
    pub fn bind_source_ports(&mut self, buffer_size: usize) {
        self.source_ports = source_ports::bind(self.main.address, buffer_size);
    }

    fn first_source_port(&self) -> u16 {
        self.source_ports.first().map_or(0, |first| first.address.port())
    }

    pub fn granted(&self) -> Granted {
        Granted {
            receive_buffer: self.drops.buffer_size,
            first_source_port: self.first_source_port(),
            source_ports: self.source_ports.iter().map(|port| port.socket.as_raw_fd()).collect(),
        }
    }
}

impl PacketIo for Socket {
    fn address(&self) -> SocketAddr {
        self.main.address
    }

    fn supports_gso(&self) -> bool {
        self.gso
    }

    fn send(
        &mut self,
        buffer: &[u8],
        batches: &[GsoBatch],
        overdue: bool,
        stats: &mut SendStats,
    ) -> usize {
        self.send_batches(buffer, batches, overdue, stats)
    }

    fn receive(&mut self, budget: usize, deliver: &mut Deliver<'_>) -> io::Result<Received> {
        let more = self.receive_batches(budget, deliver)?;
        Ok(Received { more, dropped: self.drops.new_drops(&self.main.socket) })
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.main.socket.as_fd()
    }
}

/// A system call's count, or its error.
fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}
