//! The sockets on loopback, without a core.

use super::options::set_option;
use super::*;
use nfsrdma_core::wire::{Envelope, Route, icrc};
use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(10);

fn bind(address: &str) -> Socket {
    Socket::bind(address.parse().unwrap(), 1 << 20, true).unwrap()
}

/// A socket with GSO, a plain one, and the route from the first to the second.
pub(super) fn sockets() -> (Socket, UdpSocket, Route) {
    let peer = UdpSocket::bind("127.0.0.1:0").unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    let socket = bind("127.0.0.1:0");
    let mut route = Route::new(socket.address().ip(), socket.address().ip());
    route.remote_port = peer.local_addr().unwrap().port();
    (socket, peer, route)
}

fn packet(route: Route) -> GsoBatch {
    GsoBatch { route, start: 0, len: 100, segment_size: 100 }
}

fn send(socket: &mut Socket, batches: &[GsoBatch]) -> SendStats {
    let mut stats = SendStats::default();
    assert_eq!(socket.send(&[0; 300], batches, false, &mut stats), batches.len());
    stats
}

fn is_readable(socket: &Socket, limit: Duration) -> bool {
    crate::sleep_on([socket.as_fd().as_raw_fd()], Some(limit)).unwrap()
}

fn receive(socket: &mut Socket, count: usize) -> Vec<Envelope> {
    let mut envelopes = Vec::new();
    while envelopes.len() < count {
        assert!(is_readable(socket, PATIENCE));
        socket.receive(usize::MAX, &mut |envelope, _, _| envelopes.push(*envelope)).unwrap();
    }
    envelopes
}

/// An address to bind to and one to send between, for each kind of socket that this machine has.
fn kinds() -> Vec<(&'static str, IpAddr)> {
    let mut kinds = vec![("127.0.0.1:0", "127.0.0.1"), ("0.0.0.0:0", "127.0.0.2")];
    if UdpSocket::bind("[::1]:0").is_ok() {
        kinds.extend([("[::1]:0", "::1"), ("[::]:0", "::1"), ("[::]:0", "127.0.0.2")]);
    }
    kinds.into_iter().map(|(bound, address)| (bound, address.parse().unwrap())).collect()
}

#[test]
fn each_packet_arrives_with_the_header_fields_of_its_own_route() {
    for (bound, address) in kinds() {
        let [mut a, mut b] = [bound; 2].map(bind);
        let fields = [(0x6a, 1, 0xABCDE), (0x6a, 1, 7), (0x03, 255, 0), (0, 0, 0), (0x6a, 64, 1)];
        let batches = fields.map(|(traffic_class, hop_limit, flow_label)| {
            let mut route = Route::new(address, address);
            route.remote_port = b.address().port();
            route.traffic_class = traffic_class;
            route.hop_limit = hop_limit;
            route.flow_label = flow_label;
            // Two segments make it a GRO batch, which has the most control messages.
            GsoBatch { len: 200, ..packet(route) }
        });
        send(&mut a, &batches);
        for (batch, arrived) in batches.iter().zip(receive(&mut b, batches.len())) {
            let mut expected = batch.route.envelope(0);
            expected.source_port = a.address().port();
            expected.ident = arrived.ident;
            assert_eq!(arrived, expected, "{bound}");
        }
    }
}

#[test]
fn a_bypass_sends_from_the_same_address_and_port_and_takes_no_packet_away() {
    for (bound, address) in kinds() {
        let mut socket = bind(bound);
        let mut route = Route::new(address, address);
        route.remote_port = socket.address().port();
        let mut bypass = bypass::open(&socket.receivers[0].sender, address).unwrap();
        assert_eq!(bypass.send(&[0; 100], &[packet(route)]).unwrap(), 1);
        let arrived = receive(&mut socket, 1)[0];
        assert_eq!((arrived.source, arrived.source_port), (address, route.remote_port), "{bound}");
        assert!(!socket.receivers[0].sender.socket.reuse_port().unwrap());
    }
}

#[test]
fn an_icmp_error_neither_fails_another_peers_packet_nor_keeps_the_socket_readable() {
    let (mut socket, peer, route) = sockets();
    let mut closed = route;
    closed.remote = "127.0.0.2".parse().unwrap();
    let both = [packet(closed), packet(route)];
    for batches_in_a_call in [1, 2] {
        for batches in both.chunks(batches_in_a_call) {
            assert_eq!(send(&mut socket, batches).counters.refused, 0);
        }
        assert_eq!(peer.recv(&mut [0; 200]).unwrap(), 100);
        socket.receive(usize::MAX, &mut |_, _, _| panic!("nothing was sent to it")).unwrap();
        assert!(!is_readable(&socket, Duration::ZERO));
    }
    send(&mut socket, &both[..1]);
    assert!(is_readable(&socket, PATIENCE));
    socket.receive(usize::MAX, &mut |_, _, _| panic!("nothing was sent to it")).unwrap();
    assert!(!is_readable(&socket, Duration::ZERO));
}

#[test]
fn source_ports_are_consecutive_differ_between_devices_and_keep_nothing_that_is_sent_to_them() {
    let sockets = [(); 2].map(|()| {
        let mut socket = bind("127.0.0.1:0");
        socket.bind_source_ports(&[], 1 << 20);
        socket
    });
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    for socket in &sockets {
        assert!(socket.first_source_port() >= 49_152 && socket.source_ports.len() == 8);
        for (nth, sender) in (0..).zip(&socket.source_ports) {
            let port = UdpSocket::from(sender.socket.try_clone().unwrap());
            assert_eq!(port.local_addr().unwrap().port(), socket.first_source_port() + nth);
            stranger.send_to(&[0; 100], sender.address).unwrap();
            assert_eq!(port.recv(&mut [0; 200]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        }
    }
    assert_ne!(sockets[0].first_source_port(), sockets[1].first_source_port());
}

#[test]
fn packets_go_singly_with_a_right_icrc_when_the_kernel_refuses_gso() {
    let (mut socket, peer, route) = sockets();
    // The kernel refuses GSO on a socket that sends no UDP checksums.
    set_option(&socket.receivers[0].sender.socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
    let stats = send(&mut socket, &[GsoBatch { len: 240, ..packet(route) }]);
    assert!(!socket.gso);
    assert_eq!((stats.counters.sends, stats.counters.refused), (3, 0));
    let envelope = route.envelope(0);
    for expected in [100, 100, 40] {
        let mut packet = [0; 200];
        assert_eq!(peer.recv(&mut packet).unwrap(), expected);
        assert!(icrc::Checker::new(&icrc::portable).check(&envelope, &packet[..expected]));
    }
}
