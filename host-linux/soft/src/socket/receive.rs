//! One UDP socket that receives, many datagrams with one system call.

use super::check;
use super::control::{Control, empty_header};
use super::icmp::{discard_errors, may_be_icmp};
use super::options::{UDP_GRO, UDP_NO_CHECK6_RX, receive_drops, set_option};
use super::sender::Sender;
use crate::Scoped;
use crate::packet_io::Deliver;
use nfsrdma_core::wire::{Envelope, Ident};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;

/// The most datagrams in one `recvmmsg`.
const ENTRIES: usize = 16;
/// Room for the largest datagram, which with GRO is a batch of many packets.
const ENTRY_SIZE: usize = 1 << 16;
/// After this many unexplained errors in a row, receiving fails.
const MAX_FAILED_CALLS: usize = 10_000;

/// The buffers for one `recvmmsg`, and what decides how many of them the next call offers.
struct ReceiveBuffers {
    data: Vec<u8>,
    /// Each has room for a `sockaddr_in6`.
    peers: [[u8; 28]; ENTRIES],
    controls: [Control; ENTRIES],
    /// How many calls in a row have found nothing.
    empty_calls: u8,
    /// How many calls in a row have failed with no ICMP error to explain it.
    failed_calls: usize,
    /// How many datagrams fit in the caller's budget, if they are as long as the latest ones.
    entries: usize,
}

impl ReceiveBuffers {
    fn new() -> Self {
        Self {
            data: vec![0; ENTRIES * ENTRY_SIZE],
            peers: [[0; 28]; ENTRIES],
            controls: [Control::EMPTY; ENTRIES],
            empty_calls: 0,
            failed_calls: 0,
            entries: ENTRIES,
        }
    }
}

/// Notices when the kernel drops arriving datagrams, without a system call for each receive.
///
/// The buffer is full when that happens, and all that it holds is read afterwards. So it is enough
/// to look each time that a fraction of the buffer has been read.
struct DropWatch {
    buffer_size: usize,
    /// About how much of the buffer has been read since the last look.
    read: usize,
    /// The kernel's count at the last look.
    total: u32,
}

impl DropWatch {
    /// About what the kernel charges for a datagram besides its bytes. Some drivers charge a page.
    const OVERHEAD: usize = 1024;

    fn new_drops(&mut self, socket: &socket2::Socket) -> u32 {
        if self.read <= self.buffer_size / 8 {
            return 0;
        }
        self.read = 0;
        let before = self.total;
        self.total = receive_drops(socket).unwrap_or(before);
        self.total.wrapping_sub(before)
    }
}

pub(crate) struct Receiver {
    /// The socket, which also sends the packets that have no source port of their own.
    pub sender: Sender,
    buffers: ReceiveBuffers,
    drops: DropWatch,
}

impl Receiver {
    /// Takes the UDP port of `address` for itself.
    pub fn bind(address: SocketAddr, buffer_size: usize, gro: bool) -> io::Result<Self> {
        let mut receiver = Self::new(Sender::new(address)?, buffer_size, gro)?;
        receiver.sender.bind()?;
        Ok(receiver)
    }

    /// Sets the socket up for receiving. It may be bound already.
    pub fn new(sender: Sender, buffer_size: usize, gro: bool) -> io::Result<Self> {
        let socket = &sender.socket;
        let is_wildcard = sender.address.ip().is_unspecified().into();
        if sender.address.is_ipv4() {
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
        // If the kernel lacks GRO, packets arrive one by one.
        set_option(socket, libc::IPPROTO_UDP, UDP_GRO, gro.into()).ok();
        socket.set_recv_buffer_size(buffer_size)?;
        socket.set_send_buffer_size(buffer_size)?;
        let total = receive_drops(socket).unwrap_or(0);
        let drops = DropWatch { buffer_size: socket.recv_buffer_size()?, read: 0, total };
        Ok(Self { sender, buffers: ReceiveBuffers::new(), drops })
    }

    /// The size of the receive buffer, which includes the kernel's overhead for each packet.
    pub fn buffer_size(&self) -> usize {
        self.drops.buffer_size
    }

    /// How many datagrams the kernel has newly dropped at this socket.
    pub fn new_drops(&mut self) -> u32 {
        self.drops.new_drops(&self.sender.socket)
    }

    /// Delivers up to about `budget` bytes of datagrams, and returns whether more may be waiting.
    ///
    /// After two empty calls the owner is taken to be polling, and only one datagram is asked for:
    /// `recvmmsg` would delay the first while it looked for a second.
    pub fn receive(&mut self, budget: usize, deliver: &mut Deliver<'_>) -> io::Result<bool> {
        if self.buffers.empty_calls < 2 && self.buffers.entries > 1 {
            self.recvmmsg::<ENTRIES>(budget, deliver)
        } else {
            self.recvmmsg::<1>(budget, deliver)
        }
    }

    fn recvmmsg<const N: usize>(
        &mut self,
        budget: usize,
        deliver: &mut Deliver<'_>,
    ) -> io::Result<bool> {
        let buffers = &mut self.buffers;
        let mut vectors = [libc::iovec { iov_base: std::ptr::null_mut(), iov_len: ENTRY_SIZE }; N];
        let mut headers = [empty_header(); N];
        let headers = &mut headers[..N.min(buffers.entries)];
        let entries = buffers
            .data
            .chunks_exact_mut(ENTRY_SIZE)
            .zip(&mut buffers.peers)
            .zip(&mut buffers.controls);
        for ((header, vector), ((data, peer), control)) in
            headers.iter_mut().zip(&mut vectors).zip(entries)
        {
            vector.iov_base = data.as_mut_ptr().cast();
            let header = &mut header.msg_hdr;
            header.msg_name = peer.as_mut_ptr().cast();
            header.msg_namelen = peer.len() as _;
            header.msg_iov = vector;
            header.msg_iovlen = 1;
            header.msg_control = control.bytes.as_mut_ptr().cast();
            header.msg_controllen = control.bytes.len() as _;
        }
        let fd = self.sender.socket.as_raw_fd();
        let no_timeout = std::ptr::null::<libc::timespec>();
        // SAFETY: every header points into `vectors` and `buffers`, with their lengths. They
        // outlive the call, nothing else touches them during it, and any bytes are valid in them.
        let result = unsafe {
            match &mut *headers {
                [only] => check(libc::syscall(libc::SYS_recvmsg, fd, &raw mut only.msg_hdr, 0))
                    .inspect(|len| only.msg_len = *len as _)
                    .map(|_| 1),
                all => check(libc::syscall(
                    libc::SYS_recvmmsg,
                    fd,
                    all.as_mut_ptr(),
                    all.len(),
                    0,
                    no_timeout,
                )),
            }
        };
        let count = match result {
            Err(error) if error.raw_os_error() == Some(libc::EAGAIN) => 0,
            Err(error) if may_be_icmp(&error) => {
                // An ICMP error that finds the buffer full is not queued. So an empty queue shows
                // a failure of the socket itself only if it keeps recurring.
                let was_icmp = discard_errors(&self.sender.socket);
                buffers.failed_calls = if was_icmp { 0 } else { buffers.failed_calls + 1 };
                return if buffers.failed_calls < MAX_FAILED_CALLS { Ok(true) } else { Err(error) };
            }
            result => result?,
        };
        buffers.failed_calls = 0;

        for (nth, header) in headers.iter().enumerate().take(count) {
            let control = &mut buffers.controls[nth];
            control.len = header.msg_hdr.msg_controllen as _;
            let local = self.sender.address;
            let (peer, port) = parse_sockaddr(&buffers.peers[nth], local.is_ipv4());
            let ident = Ident::Hidden { guess: 0 };
            let mut envelope =
                Envelope::new((peer.address, port), (local.ip(), local.port()), ident);
            envelope.zone = peer.zone;
            let segment_size = control.read(&mut envelope);
            let datagram = &buffers.data[nth * ENTRY_SIZE..][..header.msg_len as usize];
            self.drops.read += datagram.len() + DropWatch::OVERHEAD;
            deliver(&envelope, datagram, segment_size.unwrap_or(ENTRY_SIZE).max(1));
        }
        buffers.empty_calls = if count == 0 { buffers.empty_calls.saturating_add(1) } else { 0 };
        if let Some(longest) = headers[..count].iter().map(|header| header.msg_len as usize).max() {
            buffers.entries = (budget / longest.max(1)).clamp(1, ENTRIES);
        }
        Ok(count == headers.len())
    }
}

/// Reads the address, zone and port of a `sockaddr_in`, or else of a `sockaddr_in6`.
fn parse_sockaddr(raw: &[u8; 28], is_ipv4: bool) -> (Scoped, u16) {
    let [_, _, high, low, a, b, c, d, v6 @ .., z0, z1, z2, z3] = *raw;
    let address =
        if is_ipv4 { Ipv4Addr::new(a, b, c, d).into() } else { Ipv6Addr::from(v6).to_canonical() };
    (Scoped::new(address, u32::from_ne_bytes([z0, z1, z2, z3])), u16::from_be_bytes([high, low]))
}
