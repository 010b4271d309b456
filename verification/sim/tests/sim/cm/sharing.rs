//! What a host needs to share one address among several devices.

use super::*;
use nfsrdma_core::wire::icrc;
use std::collections::HashSet;
use std::net::IpAddr;

#[test]
fn queue_pair_numbers_and_communication_ids_have_the_prefix_and_are_otherwise_random() {
    for prefix in [0, 0x5A, 0xFF] {
        let mut net = Network::new(1);
        let node = net.add_node_with(1 << 16, &ObjectCounts::each(32), |config| {
            config.id_prefix = Some(prefix)
        });
        let far = net.add_node_with(1 << 16, &ObjectCounts::each(1), |_| {});
        net.log = Some(Vec::new());
        let target = Target::new(net.route(node, far), PORT, Mtu::M1024);
        let mut numbers = HashSet::new();
        for _ in 0..32 {
            let end = net.add_end(node, &Settings::default());
            net.device(end).connect(end.qp, &target, &offer(b"")).unwrap();
            let qpn = end.qp.number().value();
            assert_eq!(qpn >> 16, u32::from(prefix));
            numbers.insert(qpn >> 8);
        }
        assert!(numbers.len() > 16);
        net.run();
        let requests = net.log.iter().flatten().filter(|sent| name(sent) == Some("REQ"));
        let ids: HashSet<_> =
            requests.map(|sent| Message::parse(sent.packet().payload).unwrap().sender()).collect();
        assert_eq!(ids.len(), 32);
        assert!(ids.iter().all(|id| (id >> 16) as u8 == prefix));
    }
}

#[test]
fn a_request_names_the_addresses_of_its_offer_or_else_those_of_its_route() {
    let pair = |[from, to]: [&str; 2]| -> (IpAddr, IpAddr) {
        (from.parse().unwrap(), to.parse().unwrap())
    };
    for addresses in [None, Some(["10.1.2.3", "10.4.5.6"]), Some(["fd00::1", "fd00::2"])] {
        let mut rig = Rig::new();
        let mut asked = offer(b"");
        asked.addresses = addresses.map(pair);
        let route = rig.target.route;
        let expected = asked.addresses.unwrap_or((route.local, route.remote));
        let active =
            rig.net.device(rig.client).connect(rig.client.qp, &rig.target, &asked).unwrap();
        let passive = rig.request();
        assert_eq!(rig.net.device(rig.client).connection_info(active).unwrap().addresses, expected);
        let info = rig.net.device(rig.server).connection_info(passive).unwrap();
        assert_eq!((info.addresses, info.target.route.remote), (expected, route.local));
        let request = Message::parse(&rig.last("REQ").1).unwrap();
        assert_eq!(request.wanted_listener(), Some((expected.1, PORT)));
    }

    let mut rig = Rig::new();
    let mut mixed = offer(b"");
    mixed.addresses = Some(pair(["10.1.2.3", "fd00::2"]));
    let error = rig.net.device(rig.client).connect(rig.client.qp, &rig.target, &mixed).unwrap_err();
    assert!(error.to_string().contains("of one family"), "{error}");
}

#[test]
fn a_request_can_be_rejected_as_if_nothing_listened() {
    let mut rig = Rig::new();
    rig.connect();
    let passive = rig.request();
    rig.net.device(rig.server).reject_as_no_listener(passive).unwrap();
    rig.net.run();
    assert_eq!(rig.closed(rig.client), Ended::Rejected(RejectReason::NO_LISTENER));
}

#[test]
fn skipping_the_drep_closes_only_a_connection_that_waits_for_one() {
    let mut rig = Rig::new();
    let (active, _) = rig.establish();
    let state = |rig: &mut Rig| rig.net.device(rig.client).connection_info(active).unwrap().state;
    rig.net.device(rig.client).skip_drep(active).unwrap();
    assert_eq!(state(&mut rig), State::Established);
    rig.net.device(rig.client).disconnect(active).unwrap();
    assert_eq!(state(&mut rig), State::Disconnecting);
    rig.net.device(rig.client).skip_drep(active).unwrap();
    assert_eq!(rig.closed(rig.client), Ended::Local);
}

/// The name of the message in a connection's closing packet.
fn closing_name(rig: &mut Rig, end: End, id: Connection) -> Option<&'static str> {
    let (_, bytes) = rig.net.device(end).closing_packet(id)?;
    Some(Message::parse(Packet::parse(&bytes).unwrap().payload).unwrap().name())
}

#[test]
fn the_closing_packet_follows_the_state_and_asking_for_it_changes_nothing() {
    let mut rig = Rig::new();
    let (client, server) = (rig.client, rig.server);
    let (active, passive) = (rig.connect(), rig.request());
    assert_eq!(closing_name(&mut rig, client, active), Some("REJ"));
    assert_eq!(closing_name(&mut rig, server, passive), Some("REJ"));
    rig.accept(passive);
    rig.net.run();
    assert_eq!(closing_name(&mut rig, client, active), Some("DREQ"));
    assert_eq!(closing_name(&mut rig, server, passive), Some("DREQ"));
    assert_eq!(rig.messages(), ["REQ", "REP", "RTU"]);

    rig.net.device(client).disconnect(active).unwrap();
    assert!(rig.net.step());
    assert_eq!(closing_name(&mut rig, client, active), Some("DREQ"));
    rig.net.run();
    assert_eq!(closing_name(&mut rig, client, active), None);
    assert_eq!(closing_name(&mut rig, server, passive), None);
}

#[test]
fn a_connection_that_has_closed_has_no_closing_packet_although_its_rej_is_unsent() {
    let mut rig = Rig::new();
    let (_, passive) = (rig.connect(), rig.request());
    let server = rig.server;
    rig.net.device(server).reject(passive, b"").unwrap();
    assert_eq!(closing_name(&mut rig, server, passive), None);
}

#[test]
fn a_closing_packet_that_another_sends_disconnects_the_peer() {
    let mut rig = Rig::new();
    let (active, _) = rig.establish();
    let (route, mut bytes) = rig.net.device(rig.client).closing_packet(active).unwrap();
    assert_eq!(route, rig.target.route);
    let sent = rig.last("RTU").0;
    icrc::seal(&icrc::portable, &sent.envelope, &mut bytes).unwrap();
    rig.net.deliver(&sent.envelope, &bytes).unwrap();
    rig.net.run();
    assert_eq!(rig.closed(rig.server), Ended::PeerDisconnected);
}
