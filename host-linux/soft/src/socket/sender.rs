//! One UDP socket's system calls for sending, and the options that it sends with.

use super::check;
use super::control::{Control, empty_header};
use super::options::{UDP_SEGMENT, set_option};
use crate::Scoped;
use crate::packet_io::GsoBatch;
use nfsrdma_core::wire::Route;
use socket2::{Domain, Protocol, SockAddr, Type};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

/// The most batches in one `sendmmsg`.
const MAX_MESSAGES: usize = 16;
/// After this many batches in a row with one segment size, it becomes the socket's default.
const REPEATS: u8 = 16;

/// The socket's `UDP_SEGMENT` option. A batch with that segment size needs no control message, and
/// its system call then takes about 5% less time.
#[derive(Default)]
struct DefaultSegment {
    /// 0 means that a datagram is not segmented.
    size: usize,
    /// The other size that the latest batches had, and how many of them in a row had it.
    candidate: usize,
    repeats: u8,
}

/// A socket that is never connected: only then does Linux give a datagram with Don't Fragment the
/// IPv4 identification 0, and its segments 0, 1, 2 and so on, as the ICRC needs
/// (`ip_select_ident_segs` in include/net/ip.h).
pub(crate) struct Sender {
    pub socket: socket2::Socket,
    pub address: SocketAddr,
    /// The zone for a route that has none. With 0, a socket that is bound to a link uses that link.
    pub zone: u32,
    /// Whether its send buffer stayed full, and has not been empty since.
    pub stalled: bool,
    /// Whether each packet must name its source, because the socket's address is not one.
    names_source: bool,
    default_segment: DefaultSegment,
    ipv4: HeaderOptions,
    ipv6: HeaderOptions,
}

/// What the socket's options for one address family were last set to.
#[derive(Default)]
struct HeaderOptions {
    traffic_class: u8,
    /// 0 while it is the machine's default.
    hop_limit: u8,
}

/// Opens a non-blocking UDP socket for `address`. An IPv6 one takes both families.
pub(crate) fn open_udp(address: SocketAddr) -> io::Result<socket2::Socket> {
    let kind = Type::DGRAM.nonblocking();
    let socket = socket2::Socket::new(Domain::for_address(address), kind, Some(Protocol::UDP))?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    Ok(socket)
}

impl Sender {
    /// Opens a socket for `address`, but does not bind it yet.
    pub fn new(address: SocketAddr) -> io::Result<Self> {
        Self::on(open_udp(address)?, address)
    }

    /// Takes over a socket that is bound to `address`, and that an earlier device may have used.
    pub fn adopt(socket: socket2::Socket, address: SocketAddr) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        set_option(&socket, libc::IPPROTO_UDP, UDP_SEGMENT, 0).ok();
        set_option(&socket, libc::IPPROTO_IP, libc::IP_TOS, 0)?;
        if address.is_ipv6() {
            set_option(&socket, libc::IPPROTO_IPV6, libc::IPV6_TCLASS, 0)?;
        }
        Self::on(socket, address)
    }

    fn on(socket: socket2::Socket, address: SocketAddr) -> io::Result<Self> {
        set_option(&socket, libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)?;
        // The device works without the options whose errors are ignored, as in a sandbox it must.
        set_option(&socket, libc::IPPROTO_IP, libc::IP_RECVERR, 1).ok();
        if address.is_ipv6() {
            let set = |name, value| set_option(&socket, libc::IPPROTO_IPV6, name, value);
            set(libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO)?;
            set(libc::IPV6_RECVERR, 1).ok();
            set(libc::IPV6_FLOWINFO_SEND, 1).ok();
            set(libc::IPV6_AUTOFLOWLABEL, 0).ok();
        }
        Ok(Self {
            socket,
            address,
            zone: 0,
            stalled: false,
            names_source: address.ip().is_unspecified() || address.ip().is_multicast(),
            default_segment: DefaultSegment::default(),
            ipv4: HeaderOptions::default(),
            ipv6: HeaderOptions::default(),
        })
    }

    pub fn bind(&mut self) -> io::Result<()> {
        self.socket.bind(&self.address.into())?;
        if self.address.port() == 0 {
            self.address = self.socket.local_addr()?.as_socket().unwrap_or(self.address);
        }
        Ok(())
    }

    /// Whether packets for both routes can go in one call of [`Self::send`].
    pub fn can_join(a: &Route, b: &Route) -> bool {
        let fields = |route: &Route| {
            let envelope = route.envelope(0);
            (envelope.source_port, envelope.traffic_class, envelope.hop_limit, route.local)
        };
        fields(a) == fields(b)
    }

    /// Sends with one system call, the cheapest that will do. Returns how many batches it sent, or
    /// the first batch's error. [`Self::can_join`] holds for all their routes.
    pub fn send(&mut self, buffer: &[u8], batches: &[GsoBatch]) -> io::Result<usize> {
        self.set_header_options(&batches[0].route);
        if let [batch] = batches
            && !self.names_source
        {
            self.adapt_default_segment(batch);
            if self.segment_override(batch).is_none() {
                return self.sendto(buffer, batch).map(|_| 1);
            }
        }
        if batches.len() <= 2 {
            self.sendmmsg::<2>(buffer, batches)
        } else {
            self.sendmmsg::<MAX_MESSAGES>(buffer, batches)
        }
    }

    /// Gives the socket the traffic class and hop limit of `route`, which it usually has already.
    /// Control messages would rule out `sendto`, and gVisor ignores the one for the traffic class.
    fn set_header_options(&mut self, route: &Route) {
        let wanted = route.envelope(0);
        let (options, level, class_name, limit_name) = if route.local.is_ipv4() {
            (&mut self.ipv4, libc::IPPROTO_IP, libc::IP_TOS, libc::IP_TTL)
        } else {
            (&mut self.ipv6, libc::IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_UNICAST_HOPS)
        };
        let update = |name, current: &mut u8, wanted: u8| {
            if std::mem::replace(current, wanted) != wanted
                && let Err(error) = set_option(&self.socket, level, name, wanted.into())
            {
                // The ICRC covers neither field, so the packets are still good.
                static ONCE: std::sync::Once = std::sync::Once::new();
                ONCE.call_once(|| tracing::warn!(%error, "cannot set the DSCP or the hop limit"));
            }
        };
        update(class_name, &mut options.traffic_class, wanted.traffic_class);
        update(limit_name, &mut options.hop_limit, wanted.hop_limit);
    }

    fn adapt_default_segment(&mut self, batch: &GsoBatch) {
        if batch.is_single() {
            return;
        }
        let size = batch.segment_size;
        let default = &mut self.default_segment;
        if size != default.candidate {
            default.candidate = size;
            default.repeats = 0;
        }
        default.repeats = (default.repeats + 1) % REPEATS;
        if default.repeats == 0
            && size != default.size
            && set_option(&self.socket, libc::IPPROTO_UDP, UDP_SEGMENT, size as _).is_ok()
        {
            self.default_segment.size = size;
        }
    }

    /// The segment size to put in a control message, if the socket's default is not the batch's.
    fn segment_override(&self, batch: &GsoBatch) -> Option<u16> {
        let size = if batch.is_single() { 0 } else { batch.segment_size };
        (size != self.default_segment.size).then_some(size as u16)
    }

    /// Maps an IPv4 address into IPv6 if this is an IPv6 socket.
    fn in_family(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(v4) if self.address.is_ipv6() => v4.to_ipv6_mapped().into(),
            other => other,
        }
    }

    /// One of the addresses of `route`, as this socket takes it.
    fn scoped(&self, address: IpAddr, route: &Route) -> Scoped {
        Scoped::new(self.in_family(address), if route.zone == 0 { self.zone } else { route.zone })
    }

    fn destination(&self, route: &Route) -> SockAddr {
        let mut peer = self.scoped(route.remote, route).with_port(route.remote_port);
        if let SocketAddr::V6(peer) = &mut peer {
            // The standard library passes this field on as it is, and the kernel reads big-endian.
            peer.set_flowinfo(route.envelope(0).flow_label.to_be());
        }
        peer.into()
    }

    fn sendto(&self, buffer: &[u8], batch: &GsoBatch) -> io::Result<usize> {
        let peer = self.destination(&batch.route);
        let bytes = batch.bytes(buffer);
        // SAFETY: `bytes` and `peer` outlive the call, each pointer is passed with its own length,
        // and the kernel only reads through them.
        check(unsafe {
            libc::syscall(
                libc::SYS_sendto,
                self.socket.as_raw_fd(),
                bytes.as_ptr(),
                bytes.len(),
                0,
                peer.as_ptr(),
                peer.len() as usize,
            )
        })
    }

    /// Sends up to `N` batches. `N` is a constant so that a short call initialises few headers.
    fn sendmmsg<const N: usize>(&self, buffer: &[u8], batches: &[GsoBatch]) -> io::Result<usize> {
        let mut parts = [const { None }; N];
        let mut headers = [empty_header(); N];
        for ((batch, part), header) in batches.iter().zip(&mut parts).zip(&mut headers) {
            let mut control = Control::EMPTY;
            if let Some(size) = self.segment_override(batch) {
                control.push_segment_size(size);
            }
            if self.names_source {
                control.push_source(self.scoped(batch.route.local, &batch.route));
            }
            let bytes = batch.bytes(buffer);
            let vector =
                libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
            let (peer, vector, control) =
                part.insert((self.destination(&batch.route), vector, control));
            let header = &mut header.msg_hdr;
            header.msg_name = peer.as_ptr().cast_mut().cast();
            header.msg_namelen = peer.len();
            header.msg_iov = vector;
            header.msg_iovlen = 1;
            header.msg_control = control.bytes.as_mut_ptr().cast();
            header.msg_controllen = control.len as _;
        }
        let fd = self.socket.as_raw_fd();
        let count = batches.len().min(N);
        // SAFETY: the first `count` headers point into `parts` and `buffer`, with their lengths.
        // Both outlive the call. The kernel writes only each header's `msg_len`.
        unsafe {
            match count {
                1 => check(libc::syscall(libc::SYS_sendmsg, fd, &headers[0].msg_hdr, 0)).map(|_| 1),
                _ => check(libc::syscall(libc::SYS_sendmmsg, fd, headers.as_mut_ptr(), count, 0)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::socket::tests::sockets;

    #[test]
    fn a_batch_is_segmented_at_its_own_size_whatever_the_sockets_default() {
        let (mut socket, peer, route) = sockets();
        let socket = &mut socket.receivers[0].sender;
        let buffer = [7; 300];
        let mut send = |count, len, segment_size| {
            let batches = vec![GsoBatch { route, start: 0, len, segment_size }; count];
            assert_eq!(socket.send(&buffer, &batches).unwrap(), count);
            for packet in batches.iter().flat_map(|batch| batch.packets(&buffer)) {
                assert_eq!(peer.recv(&mut [0; 400]).unwrap(), packet.len());
            }
            socket.default_segment.size
        };
        for usual in [24, 100] {
            for _ in 1..REPEATS {
                assert_ne!(send(1, usual + 20, usual), usual);
            }
            assert_eq!(send(1, usual + 20, usual), usual);
            for (len, size) in
                [(usual + 20, usual), (usual, usual), (300, 300), (10, 10), (130, 50)]
            {
                assert_eq!([1, 2].map(|count| send(count, len, size)), [usual; 2]);
            }
        }
    }
}
