//! Devices on UDP sockets.

use super::*;
use pcap_file::pcap::PcapReader;
use std::net::UdpSocket;

fn host(change: impl FnOnce(&mut Options)) -> Host {
    let mut options = Options::new(Ipv4Addr::LOCALHOST.into());
    options.udp_port = 0;
    change(&mut options);
    Host::new(SoftDevice::open(&options).unwrap())
}

fn connected(a: Host, b: Host) -> Pair {
    Pair::connect(a, b, Mtu::M1024)
}

#[test]
fn gso_carries_many_packets_in_one_send_and_either_end_can_do_without() {
    for (sender, receiver) in [(true, true), (true, false), (false, true)] {
        let [a, b] = [sender, receiver].map(|offload| host(|options| options.offload = offload));
        let mut pair = connected(a, b);
        pair.write_and_read_back(LEN);
        let soft = &pair.a.soft;
        let packets_per_send = soft.core().counters().packets_sent / soft.counters().sends;
        assert!(
            if sender { packets_per_send > 8 } else { packets_per_send == 1 },
            "{packets_per_send}"
        );
    }
}

#[test]
fn the_window_shrinks_to_fit_a_small_socket_buffer() {
    let small = host(|options| {
        options.socket_buffer = 32 << 10;
        options.offload = false;
    });
    let mut pair = connected(host(|_| {}), small);
    pair.write_and_read_back(LEN);
    let totals = pair.a.soft.core().counters();
    assert!((1..totals.packets_sent / 2).contains(&totals.packets_resent), "{totals:?}");
}

/// Sends `host` a datagram of zeros from another socket, and lets it receive that.
fn receive_junk(host: &mut Host, len: usize) {
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    stranger.send_to(&vec![0; len], host.soft.address()).unwrap();
    host.soft.wait(Some(Duration::from_secs(10))).unwrap();
    host.drive();
}

#[test]
fn an_empty_or_huge_datagram_is_a_counted_drop_and_an_idle_device_has_no_timeout() {
    // A tiny chance of loss adds the impairment layer, which splits GRO batches itself.
    for loss in [0.0, 1e-12] {
        let mut host = host(|options| options.impairment.loss = loss);
        receive_junk(&mut host, 0);
        receive_junk(&mut host, 60_000);
        let drops = Vec::from_iter(host.soft.core().counters().drops());
        assert_eq!(drops, [(DropReason::Truncated, 1), (DropReason::BadIcrc, 1)]);
        assert_eq!(host.soft.timeout(), None);
    }
}

#[test]
fn a_device_asks_to_be_polled_only_for_a_while_after_a_packet() {
    for (busy_poll, expected) in
        [(Duration::MAX, Some(Duration::ZERO)), (Duration::from_millis(1), None)]
    {
        let mut host = host(|options| options.busy_poll = busy_poll);
        assert_eq!(host.soft.timeout(), None);
        receive_junk(&mut host, 0);
        std::thread::sleep(Duration::from_millis(2));
        assert_eq!(host.soft.timeout(), expected);
    }
}

/// Posts a WRITE that `b` does not get to see, so that `a` waits for its ACK.
fn leave_a_write_unanswered(pair: &mut Pair) {
    pair.post(Operation::Write, 0, 8);
    pair.a.soft.flush(&mut pair.a.memory[..]);
    assert_eq!(pair.a.obstacle(), None);
}

#[test]
fn a_wrong_icrc_from_the_peers_address_is_an_obstacle() {
    let mut pair = connected(host(|_| {}), host(|_| {}));
    leave_a_write_unanswered(&mut pair);
    assert_eq!(pair.a.soft.last_bad_icrc_source(), None);
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&[0; 100], pair.a.soft.address()).unwrap();
    pair.a.drive();
    assert_eq!(pair.a.soft.last_bad_icrc_source(), Some(Ipv4Addr::LOCALHOST.into()));
    assert_eq!(pair.a.obstacle(), Some(Obstacle::BadIcrc));
}

#[test]
fn every_overflow_of_the_receive_buffer_is_counted_and_is_an_obstacle() {
    let mut pair = connected(host(|options| options.socket_buffer = 32 << 10), host(|_| {}));
    leave_a_write_unanswered(&mut pair);
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..1000 {
        stranger.send_to(&[], pair.a.soft.address()).unwrap();
    }
    for _ in 0..1000 {
        pair.a.soft.receive(&mut pair.a.memory[..]).unwrap();
    }
    pair.a.drive();
    let arrived = pair.a.soft.core().counters().dropped(DropReason::Truncated);
    assert_eq!(pair.a.soft.counters().receive_overflows, 1000 - arrived);
    assert_eq!(pair.a.obstacle(), Some(Obstacle::ReceiveBufferFull));
}

#[test]
fn only_the_cm_sends_from_the_devices_own_port_unless_spreading_is_off() {
    for spread in [true, false] {
        let path = std::env::temp_dir().join(format!("nfsrdma-ports-{}.pcap", std::process::id()));
        let a = host(|options| options.spread_source_ports = spread);
        let own_port = a.soft.address().port();
        assert_eq!(a.soft.descriptors.len(), if spread { 9 } else { 1 });
        let mut pair = connected(a, host(|options| options.pcap = Some(path.clone())));
        pair.write_and_read_back(5000);
        let mut reader = PcapReader::new(std::fs::File::open(&path).unwrap()).unwrap();
        std::fs::remove_file(&path).unwrap();
        let mut data_ports = std::collections::BTreeSet::new();
        while let Some(packet) = reader.next_packet() {
            let packet = packet.unwrap();
            match wire::Envelope::parse(packet.data()).unwrap() {
                (envelope, _) if envelope.destination_port == own_port => {}
                (envelope, [_, _, _, _, _, 0, 0, 1, ..]) => {
                    assert_eq!(envelope.source_port, own_port)
                }
                (envelope, _) => data_ports.extend([envelope.source_port]),
            }
        }
        assert!(
            data_ports.len() == 1 && data_ports.contains(&own_port) != spread,
            "{data_ports:?}"
        );
    }
}
