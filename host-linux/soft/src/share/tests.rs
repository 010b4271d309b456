//! Groups on loopback. Each test has a UDP port of its own.

use super::group::{SOCKETS, name, open_unix, send_descriptors};
use super::*;
use crate::packet_io::{GsoBatch, PacketIo, SendStats};
use crate::send_queue::SendQueue;
use crate::{Heap, SoftDevice};
use nfsrdma_core::cm::{ConnectionEvent, End, Offer, RejectReason, Target};
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::{Envelope, Route, Service, icrc};
use nfsrdma_core::{Access, Connection, DropReason, Event, Mtu, ObjectCounts, Overflow};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU16, Ordering};

const PATIENCE: Duration = Duration::from_secs(20);

/// A port below the ephemeral ones, so that the kernel gives it to no other test.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let port =
        || 10_000 + std::process::id() as u16 % 300 * 64 + NEXT.fetch_add(1, Ordering::Relaxed);
    std::iter::repeat_with(port).take(64).find(|port| is_free(*port)).unwrap()
}

fn is_free(port: u16) -> bool {
    UdpSocket::bind(("0.0.0.0", port)).is_ok()
}

fn options(address: &str, port: u16) -> Options {
    let mut options = Options::new(address.parse().unwrap());
    options.udp_port = port;
    options.share = true;
    options.spread_source_ports = false;
    options.limits = ObjectCounts::each(8);
    options
}

fn open(address: &str, port: u16) -> SoftDevice {
    let device = SoftDevice::open(&options(address, port)).unwrap();
    assert!(device.is_shared());
    device
}

/// A member's sockets, without a core.
struct Member {
    socket: Socket,
    membership: Membership,
}

impl Member {
    fn join(port: u16) -> Self {
        let membership = Membership::join(&[([127, 0, 0, 1], port).into()]).ok().unwrap();
        let socket = membership.open_socket(None, &options("127.0.0.1", port)).unwrap();
        Self { socket, membership }
    }

    /// A packet for one of its queue pairs, which ends in `tag`.
    fn packet(&self, tag: u8) -> Vec<u8> {
        let mut packet = vec![tag; 64];
        packet[..8].copy_from_slice(&[4, 0, 0xFF, 0xFF, 0, self.membership.slot, 7, 7]);
        packet
    }

    fn receive(&mut self, count: usize) -> Vec<(Envelope, Vec<u8>)> {
        let (mut all, start) = (Vec::new(), Instant::now());
        while all.len() < count {
            assert!(start.elapsed() < PATIENCE, "{} of {count} packets came", all.len());
            let deliver = &mut |envelope: &Envelope, packets: &[u8], size| {
                all.extend(packets.chunks(size).map(|packet| (*envelope, packet.to_vec())));
            };
            self.socket.receive(usize::MAX, deliver).unwrap();
            std::thread::yield_now();
        }
        all
    }
}

fn drive_until<T>(
    devices: &mut [&mut SoftDevice],
    mut found: impl FnMut(usize, Event) -> Option<T>,
) -> T {
    let start = Instant::now();
    loop {
        assert!(start.elapsed() < PATIENCE);
        for (nth, device) in devices.iter_mut().enumerate() {
            device.flush(&mut [0u8; 0][..]);
            device.wait(Some(Duration::from_micros(200))).unwrap();
            device.receive(&mut [0u8; 0][..]).unwrap();
            while let Some(event) = device.core_mut().poll_event() {
                if let Some(found) = found(nth, event) {
                    return found;
                }
            }
        }
    }
}

fn new_qp(device: &mut SoftDevice) -> nfsrdma_core::Qp {
    let core = device.core_mut();
    let pd = core.create_pd().unwrap();
    let cq = core.create_cq(&mut Heap::allocate(4), Overflow::Wait).unwrap();
    let mut storage = QpStorage::allocate(&Capacity::new(1, 0));
    let qp = core.create_qp(&qp::Config::new(Service::Rc, pd, cq), &mut storage).unwrap();
    core.modify_qp(qp, &Attributes::init(Access::empty())).unwrap();
    qp
}

fn connect(client: &mut SoftDevice, server: &str, udp_port: u16, port: u16) -> Connection {
    let mut route = Route::new(client.address().ip(), server.parse().unwrap());
    route.remote_port = udp_port;
    let qp = new_qp(client);
    client.core_mut().connect(qp, &Target::new(route, port, Mtu::M1024), &Offer::default()).unwrap()
}

fn listen(device: &mut SoftDevice, port: u16) -> PortClaim {
    let claim = device.claim_port(port).unwrap();
    device.core_mut().listen(port, 8).unwrap();
    claim
}

/// Which device gets the next request, or how the attempt ended.
fn next_request(devices: &mut [&mut SoftDevice]) -> Result<(usize, Connection), End> {
    drive_until(devices, |nth, event| match event {
        Event::Connection(id, ConnectionEvent::Requested(_)) => Some(Ok((nth, id))),
        Event::Connection(_, ConnectionEvent::Closed(end)) => Some(Err(end)),
        _ => None,
    })
}

#[test]
fn each_of_256_members_gets_its_own_packets_whoever_has_left_and_the_last_frees_the_port() {
    // Each member takes two descriptors of this process's table.
    let port = free_port();
    let mut members: Vec<_> = (0..MAX_SHARERS).map(|_| Member::join(port)).collect();
    let too_many = SoftDevice::open(&options("127.0.0.1", port)).unwrap_err();
    assert!(too_many.to_string().contains("256 devices have it"), "{too_many}");
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    for round in 0..8 {
        for member in &mut members {
            sender.send_to(&member.packet(round), ("127.0.0.1", port)).unwrap();
            assert_eq!(member.receive(1)[0].1, member.packet(round));
        }
        // The founder is among the first to go. A newcomer gets nothing that was for an earlier owner.
        for member in members.drain(..members.len() / 2).collect::<Vec<_>>() {
            sender.send_to(&member.packet(99), ("127.0.0.1", port)).unwrap();
        }
        members.extend((0..8).map(|_| Member::join(port)));
    }
    assert!(!is_free(port));
    members.clear();
    assert!(is_free(port));
}

#[test]
fn members_that_start_at_once_form_one_group() {
    for _ in 0..10 {
        let port = free_port();
        let threads: Vec<_> =
            (0..6).map(|_| std::thread::spawn(move || Member::join(port))).collect();
        let mut members: Vec<_> =
            threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        // The kernel's list can skip or repeat a line while other tests open and close sockets.
        assert!((0..100).any(|_| bound::sockets_on(port).unwrap().len() == SOCKETS));
        for member in &mut members {
            UdpSocket::bind("127.0.0.1:0")
                .unwrap()
                .send_to(&member.packet(1), ("127.0.0.1", port))
                .unwrap();
            member.receive(1);
        }
    }
}

#[test]
fn a_batch_for_several_members_reaches_each_with_its_true_source() {
    let port = free_port();
    let [mut a, mut b] = [port; 2].map(Member::join);
    let mut stranger = Socket::bind(([127, 0, 0, 9], 0).into(), 1 << 20, true).unwrap();
    let mut route = Route::new(stranger.address().ip(), [127, 0, 0, 1].into());
    route.remote_port = port;
    route.traffic_class = 0x68;
    let bytes = [a.packet(1), b.packet(2), a.packet(3), b.packet(4)].concat();
    let batch = GsoBatch { route, start: 0, len: bytes.len(), segment_size: 64 };
    stranger.send(&bytes, &[batch], false, &mut SendStats::default());
    for (member, tags) in [(&mut a, [1, 3]), (&mut b, [2, 4])] {
        for ((envelope, packet), tag) in member.receive(2).into_iter().zip(tags) {
            assert_eq!(packet, member.packet(tag));
            assert_eq!(SocketAddr::new(envelope.source, envelope.source_port), stranger.address());
            assert_eq!(envelope.traffic_class, 0x68);
        }
    }
}

#[test]
fn our_own_batches_hold_packets_for_one_member_with_right_icrcs() {
    let local = IpAddr::from([127, 0, 0, 1]);
    let route = Route::new(local, local);
    let mut queue = SendQueue::new();
    for slot in [1, 1, 2, 2, 1] {
        let mut packet = [slot; 64];
        icrc::seal(&icrc::portable, &route.envelope(0), &mut packet);
        assert!(queue.push_copy(true, (route, 0), &packet));
    }
    assert!(queue.batches().map(|(_, bytes)| bytes.len() / 64).eq([2, 2, 1]));
    for (ident, packet) in queue.batches().flat_map(|(_, bytes)| (0..).zip(bytes.chunks(64))) {
        assert!(icrc::Checker::new(&icrc::portable).check(&route.envelope(ident), packet));
    }
}

#[test]
fn a_forwarded_packet_without_the_secret_is_a_counted_drop() {
    let port = free_port();
    let [mut device, _other] = ["127.0.0.1"; 2].map(|address| open(address, port));
    let mut forger = Sender::new(([127, 0, 0, 1], 0).into()).unwrap();
    forger.bind().unwrap();
    let source = ([192, 0, 2, 1].into(), 1);
    let ident = nfsrdma_core::wire::Ident::Hidden { guess: 0 };
    let envelope = Envelope::new(source, (device.address().ip(), port), ident);
    let slot = device.membership().map(|own| own.slot);
    Secret([0; 16]).forward(&mut forger, slot, &envelope, &[4; 64]);
    device.wait(Some(PATIENCE)).unwrap();
    device.receive(&mut [0u8; 0][..]).unwrap();
    assert_eq!(device.core().counters().bytes_received, 44 + 64);
    assert_eq!(device.core().counters().drops().map(|(_, count)| count).sum::<u64>(), 1);
}

#[test]
fn a_lone_device_counts_whatever_arrives() {
    let port = free_port();
    let mut device = open("127.0.0.1", port);
    for byte in 0..16 {
        UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&[byte; 8], device.address()).unwrap();
        device.wait(Some(PATIENCE)).unwrap();
        device.receive(&mut [0u8; 0][..]).unwrap();
    }
    assert_eq!(device.core().counters().dropped(DropReason::Truncated), 16);
}

#[test]
fn a_port_is_claimed_by_address_and_family_until_its_owner_goes() {
    let port = free_port();
    let [a, b] = ["127.0.0.1"; 2].map(|address| open(address, port));
    let one = |address: &str| Scope::One(address.parse().unwrap());
    let claim = |device: &SoftDevice, scope, port| {
        let mut claim = PortClaim::default();
        device.extend_claim(&mut claim, scope, port, PortUse::Bound).map(|()| claim).ok()
    };
    let scopes =
        [one("127.0.0.1"), one("127.0.0.2"), one("::1"), Scope::Ipv4, Scope::Ipv6, Scope::All];
    let conflicts = ["100101", "010101", "001011", "110101", "001011", "111111"];
    for (first, row) in scopes.into_iter().zip(conflicts) {
        let _held = claim(&a, first, 7).unwrap();
        for (second, conflict) in scopes.into_iter().zip(row.bytes()) {
            for device in [&a, &b] {
                assert_eq!(
                    claim(device, second, 7).is_none(),
                    conflict == b'1',
                    "{first:?} {second:?}"
                );
                assert!(claim(device, second, 8).is_some());
            }
        }
    }
    let _outlives_its_device = a.claim_port(7).unwrap();
    assert!(matches!(b.claim_port(7), Err(Error::CmPortTaken(_))));
    drop(a);
    assert!(b.claim_port(7).is_ok());
}

#[test]
fn a_request_goes_to_its_listener_and_a_dead_members_dreq_is_answered() {
    let port = free_port();
    let [mut client, mut a, mut b] = ["127.0.0.1"; 3].map(|address| open(address, port));
    let _claims = [listen(&mut a, 1), listen(&mut b, 2)];
    connect(&mut client, "127.0.0.1", port, 3);
    let refused = next_request(&mut [&mut client, &mut a, &mut b]);
    assert_eq!(refused, Err(End::Rejected(RejectReason::NO_LISTENER)));

    // A REJ that withdraws a request names no communication ID of the listener's.
    let withdrawn = connect(&mut client, "127.0.0.1", port, 2);
    assert_eq!(next_request(&mut [&mut client, &mut a, &mut b]).unwrap().0, 2);
    client.core_mut().release(withdrawn).unwrap();
    assert_eq!(next_request(&mut [&mut client, &mut b]), Err(End::Rejected(RejectReason::TIMEOUT)));

    let connection = connect(&mut client, "127.0.0.1", port, 1);
    let (_, request) = next_request(&mut [&mut client, &mut a]).unwrap();
    let qp = new_qp(&mut a);
    a.core_mut().accept(request, qp, &Offer::default()).unwrap();
    let is_established =
        |event| matches!(event, Event::Connection(_, ConnectionEvent::Established));
    drive_until(&mut [&mut client, &mut a], |nth, event| {
        (nth == 1 && is_established(event)).then_some(())
    });
    drop(a);
    client.core_mut().disconnect(connection).unwrap();
    let before = client.core().counters().packets_received;
    assert_eq!(next_request(&mut [&mut client, &mut b]), Err(End::Local));
    assert!(client.core().counters().packets_received > before, "no DREP came");
}

#[test]
fn a_wildcard_and_single_addresses_share_in_either_order_and_keep_to_their_own() {
    let port = free_port();
    let mut before = open("127.0.0.2", port);
    let mut wildcard = open("0.0.0.0", port);
    let mut after = open("127.0.0.3", port);
    let mut client = SoftDevice::open(&options("127.0.0.1", 0)).unwrap();
    let _claims = [listen(&mut before, 1), listen(&mut wildcard, 2), listen(&mut after, 1)];
    assert!(before.claim_port(2).is_err() && after.claim_port(2).is_err());
    assert!(wildcard.claim_port(1).is_err());
    let cases =
        [("127.0.0.2", 1, 1), ("127.0.0.2", 2, 2), ("127.0.0.3", 1, 3), ("127.0.0.4", 2, 2)];
    for (address, cm_port, expected) in cases {
        connect(&mut client, address, port, cm_port);
        let request = next_request(&mut [&mut client, &mut before, &mut wildcard, &mut after]);
        assert_eq!(request.unwrap().0, expected, "{address} {cm_port}");
    }

    drop(wildcard);
    let mut packet = [0; 64];
    packet[5..8].fill(after.membership().unwrap().slot | 1);
    packet[5] = after.membership().unwrap().slot;
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&packet, ("127.0.0.4", port)).unwrap();
    let received = after.core().counters().packets_received;
    after.wait(Some(Duration::from_millis(500))).unwrap();
    after.receive(&mut [0u8; 0][..]).unwrap();
    assert_eq!(
        (after.counters().misaddressed, after.core().counters().packets_received),
        (1, received)
    );
}

#[test]
fn a_port_that_is_not_shared_gets_the_usual_error_and_so_does_the_other_way_round() {
    let port = free_port();
    let plain = UdpSocket::bind(("127.0.0.1", port)).unwrap();
    assert!(matches!(SoftDevice::open(&options("127.0.0.1", port)), Err(Error::PortTaken(_))));
    drop(plain);
    let _shared = open("127.0.0.1", port);
    let alone = Options { share: false, ..options("127.0.0.1", port) };
    assert!(matches!(SoftDevice::open(&alone), Err(Error::PortTaken(_))));
    assert!(matches!(SoftDevice::open(&options("192.0.2.77", port)), Err(Error::NotLocal(_))));
}

#[test]
fn a_founder_waits_for_the_sockets_of_a_group_that_is_closing() {
    let port = free_port();
    let Member { socket: lingering, membership } = Member::join(port);
    drop(membership);
    let founder = std::thread::spawn(move || Member::join(port));
    std::thread::sleep(Duration::from_millis(100));
    assert!(!founder.is_finished());
    drop(lingering);
    let mut member = founder.join().unwrap();
    UdpSocket::bind("127.0.0.1:0")
        .unwrap()
        .send_to(&member.packet(1), ("127.0.0.1", port))
        .unwrap();
    member.receive(1);
}

#[test]
fn a_holder_that_sends_the_wrong_things_is_refused() {
    let file = std::fs::File::open("/dev/null").unwrap();
    for (len, descriptors) in [(17, 130), (17, 1), (17, 0), (16, 130), (4000, 130)] {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let listener = open_unix().unwrap();
        listener.bind(&name(rustix::process::geteuid(), address).unwrap()).unwrap();
        listener.listen(1).unwrap();
        listener.set_nonblocking(false).unwrap();
        let joiner =
            std::thread::spawn(move || SoftDevice::open(&options("127.0.0.1", address.port())));
        let (connection, _) = listener.accept().unwrap();
        for _ in 0..2 {
            send_descriptors(&connection, &vec![0; len], &vec![file.as_fd(); descriptors]).ok();
        }
        let error = joiner.join().unwrap().unwrap_err().to_string();
        assert!(error.contains("other descriptors than the group's"), "{error}");
    }
}
