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
pub(crate) use receive::Receiver;
pub(crate) use sender::{Sender, open_udp};

use crate::packet_io::{Deliver, GsoBatch, PacketIo, Received, SendStats};
use crate::share::Demux;
use options::has_gso;
use rustix::event::epoll;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

pub(crate) struct Socket {
    /// The device's first address, and its UDP port.
    address: SocketAddr,
    /// There is at least one. Most devices have one address, and so no more.
    receivers: Vec<Receiver>,
    /// With several receivers, it is readable when any is.
    epoll: Option<OwnedFd>,
    /// Their ports are consecutive.
    source_ports: Vec<Sender>,
    gso: bool,
    /// It is there if the UDP port is shared with other devices.
    demux: Option<Demux>,
}

/// What the kernel granted to a [`Socket`].
#[derive(Clone, Default)]
pub(crate) struct Granted {
    /// The size of the receive buffer, which includes the kernel's overhead for each packet.
    pub receive_buffer: usize,
    pub first_source_port: u16,
    pub source_ports: u16,
    /// All its descriptors.
    pub descriptors: Vec<RawFd>,
}

impl Socket {
    /// Takes the UDP port of one address for itself.
    pub fn bind(address: SocketAddr, buffer_size: usize, offload: bool) -> io::Result<Self> {
        let receiver = Receiver::bind(address, buffer_size, offload)?;
        Self::new(receiver.sender.address, vec![receiver], None, offload)
    }

    pub fn new(
        address: SocketAddr,
        receivers: Vec<Receiver>,
        demux: Option<Demux>,
        offload: bool,
    ) -> io::Result<Self> {
        let sockets = || receivers.iter().map(|receiver| &receiver.sender.socket);
        let epoll = (receivers.len() > 1).then(|| epoll::create(epoll::CreateFlags::CLOEXEC));
        let epoll = epoll.transpose()?;
        if let Some(epoll) = &epoll {
            for socket in sockets() {
                epoll::add(epoll, socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            }
        }
        let gso = offload && sockets().all(has_gso);
        Ok(Self { address, receivers, epoll, source_ports: Vec::new(), gso, demux })
    }

    /// Binds further ports to send from, as many as are to be had. A device that has `others` besides
    /// its first address needs the same ports on all of them, and so takes those of every address.
    pub fn bind_source_ports(&mut self, others: &[SocketAddr], buffer_size: usize) {
        let every: IpAddr = match self.address.is_ipv6() || others.iter().any(SocketAddr::is_ipv6) {
            true => Ipv6Addr::UNSPECIFIED.into(),
            false => Ipv4Addr::UNSPECIFIED.into(),
        };
        let address = if others.is_empty() { self.address } else { (every, 0).into() };
        self.source_ports = source_ports::bind(address, buffer_size);
    }

    fn first_source_port(&self) -> u16 {
        self.source_ports.first().map_or(0, |first| first.address.port())
    }

    pub fn granted(&self) -> Granted {
        let senders = self.receivers.iter().map(|own| &own.sender).chain(&self.source_ports);
        let sockets = senders.map(|sender| sender.socket.as_raw_fd());
        Granted {
            receive_buffer: self.receivers[0].buffer_size(),
            first_source_port: self.first_source_port(),
            source_ports: self.source_ports.len() as u16,
            descriptors: sockets.chain(self.epoll.iter().map(AsRawFd::as_raw_fd)).collect(),
        }
    }
}

impl PacketIo for Socket {
    fn address(&self) -> SocketAddr {
        self.address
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
        let mut received = Received::default();
        for (nth, receiver) in self.receivers.iter_mut().enumerate() {
            received.more |= match &mut self.demux {
                Some(demux) => demux.receive(nth, receiver, budget, deliver)?,
                None => receiver.receive(budget, deliver)?,
            };
            received.dropped = received.dropped.saturating_add(receiver.new_drops());
        }
        received.misaddressed = self.demux.as_mut().map_or(0, Demux::take_misaddressed);
        Ok(received)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_ref().map_or_else(|| self.receivers[0].sender.socket.as_fd(), AsFd::as_fd)
    }
}

/// A system call's count, or its error.
fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}
