//! The traffic class, flow label, hop limit and zone of a connection's packets.

use super::*;
use nfsrdma_core::wire::Route;

impl Rig {
    /// A rig whose two nodes have IPv6 link-local addresses.
    fn link_local() -> Self {
        let mut rig = Self::new();
        rig.net[rig.client.node].address = "fe80::1".parse().unwrap();
        rig.net[rig.server.node].address = "fe80::2".parse().unwrap();
        rig.target.route = rig.net.route(rig.client.node, rig.server.node);
        rig
    }

    fn route(&mut self, end: End) -> Route {
        self.net.info(end).attributes.route.unwrap()
    }

    /// Delivers the latest message of this name again, as if it had arrived in `zone`.
    fn deliver_in_zone(&mut self, message: &str, zone: u32) -> Result<(), DropReason> {
        let (mut sent, _) = self.last(message);
        sent.envelope.zone = zone;
        self.net.deliver(&sent.envelope, &sent.bytes)
    }
}

fn ip_fields(sent: &Sent) -> (u8, u32, u8) {
    (sent.envelope.traffic_class, sent.envelope.flow_label, sent.envelope.hop_limit)
}

#[test]
fn both_sides_send_with_the_traffic_class_flow_label_and_hop_limit_of_the_req() {
    let mut rig = Rig::link_local();
    rig.target.route.traffic_class = 0x68;
    rig.target.route.flow_label = 0xA_BCDE;
    rig.target.route.hop_limit = 9;
    rig.establish();
    assert_eq!(rig.last("REQ").1[112..118], [0xAB, 0xCD, 0xE0, 0, 0x68, 9]);
    for message in ["REQ", "REP", "RTU"] {
        assert_eq!(ip_fields(&rig.last(message).0), (0x68, 0xA_BCDE, 9), "{message}");
    }
    let route = rig.route(rig.server);
    assert_eq!((route.traffic_class, route.flow_label, route.hop_limit), (0x68, 0xA_BCDE, 9));
}

#[test]
fn a_rej_for_want_of_a_listener_has_the_traffic_class_of_the_req() {
    let mut rig = Rig::new();
    rig.target.route.traffic_class = 0x68;
    rig.target.port += 1;
    rig.connect();
    rig.net.run();
    assert_eq!(ip_fields(&rig.last("REJ").0), (0x68, 0, 64));
}

#[test]
fn the_answer_to_a_req_with_hop_limit_0_or_1_can_cross_a_router() {
    for (asked, in_req, answered) in [(0, 64, 64), (1, 1, 64), (2, 2, 2)] {
        let mut rig = Rig::new();
        rig.target.route.hop_limit = asked;
        rig.establish();
        assert_eq!(rig.last("REQ").1[117], in_req);
        assert_eq!(rig.last("REP").0.envelope.hop_limit, answered);
    }
}

#[test]
fn an_offer_sets_the_traffic_class_of_its_own_side() {
    let mut rig = Rig::new();
    let (client, server) = (rig.client, rig.server);
    let [mut asked, mut given] = [offer(b""); 2];
    asked.traffic_class = Some(0x20);
    given.traffic_class = Some(0x68);
    rig.target.route.traffic_class = 0xB8;
    rig.net.device(client).connect(client.qp, &rig.target, &asked).unwrap();
    let passive = rig.request();
    let requested = rig.net.device(server).connection_info(passive).unwrap().target.route;
    assert_eq!(requested.traffic_class, 0x20);
    rig.net.device(server).accept(passive, server.qp, &given).unwrap();
    rig.net.run();
    assert_eq!(["REQ", "REP"].map(|name| rig.last(name).0.envelope.traffic_class), [0x20, 0x68]);
    assert_eq!([client, server].map(|end| rig.route(end).traffic_class), [0x20, 0x68]);
}

#[test]
fn the_same_link_local_address_in_another_zone_is_another_peer() {
    let mut rig = Rig::link_local();
    rig.target.route.zone = 3;
    let (active, passive) = rig.establish();
    assert_eq!((rig.route(rig.server).zone, rig.last("REP").0.envelope.zone), (3, 3));

    // Its REQ is neither a duplicate, nor a sign that the first connection is stale.
    rig.deliver_in_zone("REQ", 4).unwrap();
    let [(other, ConnectionEvent::Requested(_))] = rig.events(rig.server)[..] else {
        panic!("no new request");
    };
    assert_eq!(rig.net.device(rig.server).connection_info(other).unwrap().target.route.zone, 4);

    rig.lose("DREQ", u32::MAX);
    rig.net.device(rig.client).disconnect(active).unwrap();
    rig.net.transmit();
    rig.deliver_in_zone("DREQ", 4).unwrap();
    assert_eq!(rig.events(rig.server), []);
    rig.deliver_in_zone("DREQ", 3).unwrap();
    let closed = ConnectionEvent::Closed(Ended::PeerDisconnected);
    assert_eq!(rig.events(rig.server), [(passive, closed)]);
}

#[test]
fn a_zone_that_is_not_known_matches_any() {
    for (of_route, of_packet) in [(0, 3), (3, 0)] {
        let mut rig = Rig::link_local();
        rig.target.route.zone = of_route;
        rig.establish();
        rig.deliver_in_zone("REQ", of_packet).unwrap();
        assert_eq!(rig.events(rig.server), []);
    }
}

#[test]
fn cm_messages_leave_from_the_port_that_awaits_the_answer() {
    let mut net = Network::new(1);
    let [client, server] = [(); 2].map(|()| {
        let node =
            net.add_node_with(1 << 16, &ObjectCounts::each(8), |config| config.source_ports = 8);
        net.add_end(node, &Settings::default())
    });
    net.log = Some(Vec::new());
    let target = Target::new(net.route(client.node, server.node), PORT, Mtu::M1024);
    net.device(client).connect(client.qp, &target, &offer(b"")).unwrap();
    net.run();
    let ports = net.log.unwrap().into_iter().map(|sent| sent.envelope.source_port);
    assert_eq!(Vec::from_iter(ports), [4791; 2]);
}
