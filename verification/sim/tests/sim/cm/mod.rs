//! The connection manager.

mod fields;
mod obstacles;
mod routes;
mod sharing;
mod shortage;
mod teardown;
mod time_wait;
mod unmanaged;

use crate::support::*;
use nfsrdma_core::cm::{ConnectionEvent, End as Ended, Offer, RejectReason, State, Target};
use nfsrdma_core::qp::{self, Attributes};
use nfsrdma_core::wire::{Packet, cm::Message};
use nfsrdma_core::*;
use nfsrdma_sim::{End, Network, Sent, Settings};
use std::time::Duration;

const PORT: u16 = 20049;

struct Rig {
    net: Network,
    client: End,
    server: End,
    target: Target,
}

fn name(sent: &Sent) -> Option<&'static str> {
    (sent.header().destination == Qpn::MANAGEMENT)
        .then(|| Message::parse(sent.packet().payload).unwrap().name())
}

fn offer(private_data: &[u8]) -> Offer<'_> {
    let mut offer = Offer::default();
    offer.private_data = private_data;
    offer
}

impl Rig {
    fn new() -> Self {
        let mut net = Network::new(1);
        let [client, server] = [(); 2].map(|()| {
            let node = net
                .add_node_with(1 << 16, &ObjectCounts::each(8), |config| config.mtu = Mtu::M2048);
            net.add_end(node, &Settings::default())
        });
        net.device(server).listen(PORT, 2).unwrap();
        net.log = Some(Vec::new());
        let target = Target::new(net.route(client.node, server.node), PORT, Mtu::M1024);
        Self { net, client, server, target }
    }

    fn events(&mut self, end: End) -> Vec<(Connection, ConnectionEvent)> {
        let of_connections =
            |event| if let Event::Connection(id, what) = event { Some((id, what)) } else { None };
        self.net.events(end.node).into_iter().filter_map(of_connections).collect()
    }

    fn connect(&mut self) -> Connection {
        self.net
            .device(self.client)
            .connect(self.client.qp, &self.target, &offer(b"hello"))
            .unwrap()
    }

    fn request(&mut self) -> Connection {
        loop {
            assert!(self.net.step());
            if let [(id, ConnectionEvent::Requested(_))] = self.events(self.server)[..] {
                return id;
            }
        }
    }

    fn accept(&mut self, id: Connection) {
        self.net.device(self.server).accept(id, self.server.qp, &offer(b"welcome")).unwrap();
    }

    fn establish(&mut self) -> (Connection, Connection) {
        let (active, passive) = (self.connect(), self.request());
        self.accept(passive);
        self.net.run();
        assert_eq!(self.events(self.client), [(active, ConnectionEvent::Established)]);
        assert_eq!(self.events(self.server), [(passive, ConnectionEvent::Established)]);
        (active, passive)
    }

    fn closed(&mut self, end: End) -> Ended {
        match self.events(end)[..] {
            [.., (_, ConnectionEvent::Closed(why))] => why,
            ref other => panic!("not closed: {other:?}"),
        }
    }

    fn messages(&self) -> Vec<&'static str> {
        self.net.log.iter().flatten().filter_map(name).collect()
    }

    /// The latest message of this name, and its MAD.
    fn last(&self, wanted: &str) -> (Sent, Vec<u8>) {
        let sent = self.net.log.iter().flatten().rfind(|sent| name(sent) == Some(wanted)).unwrap();
        (sent.clone(), sent.packet().payload.to_vec())
    }

    fn lose(&mut self, lost: &'static str, mut times: u32) {
        self.net.drop_if(move |sent| {
            name(sent) == Some(lost) && times.checked_sub(1).map(|left| times = left).is_some()
        });
    }
}

#[test]
fn a_connection_carries_private_data_and_programs_both_queue_pairs_as_linux_does() {
    let mut rig = Rig::new();
    let (client, server) = (rig.client, rig.server);
    let (mut asked, mut given) = (offer(b"hello"), offer(b"welcome"));
    asked.responder_resources = 8;
    asked.initiator_depth = 2;
    asked.rnr_retry = 3;
    given.responder_resources = 16;
    given.initiator_depth = 16;
    given.rnr_retry = 5;
    rig.target.retry_count = 4;
    let active = rig.net.device(client).connect(client.qp, &rig.target, &asked).unwrap();
    let passive = rig.request();
    assert_eq!(
        rig.net.device(server).connection_info(passive).unwrap().private_data,
        [&b"hello"[..], &[0; 51]].concat()
    );
    rig.net.device(server).accept(passive, server.qp, &given).unwrap();
    rig.net.run();
    assert_eq!(rig.messages(), ["REQ", "REP", "RTU"]);
    assert!(
        rig.net
            .device(client)
            .connection_info(active)
            .unwrap()
            .private_data
            .starts_with(b"welcome\0")
    );

    assert!(rig.net.device(server).connection_info(passive).unwrap().passive);
    let info = rig.net.device(client).connection_info(active).unwrap();
    assert!(!info.passive);
    assert_eq!((info.peer_responder_resources, info.peer_initiator_depth), (2, 8));

    let [ours, theirs] = [client, server].map(|end| rig.net.info(end).attributes);
    assert_eq!((ours.send_psn, ours.receive_psn), (theirs.receive_psn, theirs.send_psn));
    let terms = |a: Attributes| {
        [a.max_rd_atomic, a.max_dest_rd_atomic, a.rnr_retry, a.retry_count].map(Option::unwrap)
    };
    assert_eq!((terms(ours), terms(theirs)), ([2, 8, 5, 4], [8, 2, 3, 4]));

    rig.net.post_receive(server, 1, &[server.sge(0, 8)]);
    rig.net.post(client, 2, Operation::Send, &[client.sge(0, 8)]);
    rig.net.run();
    assert_eq!(outcomes(&mut rig.net, server), [(1, WorkKind::Receive, Status::Success)]);
}

#[test]
fn each_set_up_message_may_be_lost() {
    for (lost, expected) in [
        ("REQ", &["REQ", "REQ", "REP", "RTU"][..]),
        ("REP", &["REQ", "REP", "REQ", "REP", "RTU"]),
        ("RTU", &["REQ", "REP", "RTU", "REP", "RTU"]),
    ] {
        let mut rig = Rig::new();
        rig.lose(lost, 1);
        rig.establish();
        assert_eq!(rig.messages(), expected);
    }
}

#[test]
fn the_first_data_packet_replaces_a_lost_rtu() {
    let mut rig = Rig::new();
    rig.lose("RTU", u32::MAX);
    let (_, passive) = (rig.connect(), rig.request());
    rig.accept(passive);
    rig.net.run_for(Duration::from_millis(1));
    rig.net.post(rig.client, 0, Operation::Write(rig.server.remote(0)), &[]);
    rig.net.run();
    assert_eq!(rig.events(rig.server), [(passive, ConnectionEvent::Established)]);
}

#[test]
fn an_mra_extends_the_wait_for_a_slow_listener() {
    let mut rig = Rig::new();
    let (active, passive) = (rig.connect(), rig.request());
    rig.net.run_for(Duration::from_secs(40));
    assert!(rig.messages().contains(&"MRA"));
    assert_eq!(rig.events(rig.server), []);
    rig.accept(passive);
    rig.net.run();
    assert_eq!(rig.events(rig.client), [(active, ConnectionEvent::Established)]);
}

#[test]
fn a_request_that_is_never_answered_ends_at_both_ends() {
    let mut rig = Rig::new();
    rig.connect();
    rig.net.run();
    assert_eq!(rig.closed(rig.server), Ended::Local);
    assert_eq!(rig.closed(rig.client), Ended::Rejected(RejectReason::CONSUMER));
}

#[test]
fn a_dead_peer_gives_no_answer_after_the_retries_and_flushes_the_receives() {
    let mut rig = Rig::new();
    rig.net.faults.partitioned = true;
    rig.target.cm_retries = 2;
    rig.net.post_receive(rig.client, 5, &[]);
    rig.connect();
    rig.net.run();
    assert_eq!(rig.messages(), ["REQ", "REQ", "REQ", "REJ"]);
    assert_eq!(rig.net.now().since(Instant::ZERO), rig.target.cm_timeout.duration() * 3);
    assert_eq!(rig.closed(rig.client), Ended::NoAnswer);
    assert_eq!(outcomes(&mut rig.net, rig.client), [(5, WorkKind::Receive, Status::Flushed)]);
}

#[test]
fn a_rejection_carries_its_private_data_even_if_the_first_is_lost() {
    let mut rig = Rig::new();
    rig.lose("REJ", 1);
    let (active, passive) = (rig.connect(), rig.request());
    rig.net.device(rig.server).reject(passive, b"go away").unwrap();
    rig.net.device(rig.server).release(passive).unwrap();
    rig.net.run();
    assert_eq!(rig.closed(rig.client), Ended::Rejected(RejectReason::CONSUMER));
    assert!(
        rig.net
            .device(rig.client)
            .connection_info(active)
            .unwrap()
            .private_data
            .starts_with(b"go away\0")
    );
    assert_eq!(
        (rig.events(rig.server), rig.net.device(rig.server).usage().connections),
        (vec![], 0)
    );
}

#[test]
fn a_request_that_cannot_be_met_is_rejected_with_its_reason() {
    // Offsets are into the MAD.
    type Change = fn(&mut [u8]);
    let cases: [(RejectReason, Change); 6] = [
        (RejectReason::NO_LISTENER, |mad| mad[24 + 15] ^= 1),
        (RejectReason::NO_LISTENER, |mad| mad[24 + 13] = 0x11),
        (RejectReason::INVALID_MTU, |mad| mad[24 + 50] = 5 << 4),
        (RejectReason::INVALID_TRANSPORT, |mad| mad[24 + 43] |= 4),
        (RejectReason::INVALID_GID, |mad| mad[24 + 71] ^= 8),
        (RejectReason::CONSUMER, |mad| mad[24 + 140] = 1),
    ];
    for (reason, change) in cases {
        let mut rig = Rig::new();
        rig.lose("REQ", u32::MAX);
        rig.connect();
        rig.net.transmit();
        let request = rig.net.log.as_ref().unwrap()[0].clone();
        let mut mad = request.packet().payload.to_vec();
        change(&mut mad);
        rig.net
            .inject(
                rig.client.node,
                rig.server.node,
                &Packet { header: request.header(), payload: &mad },
            )
            .unwrap();
        rig.net.run();
        assert_eq!(rig.closed(rig.client), Ended::Rejected(reason));
        assert_eq!(rig.events(rig.server), []);
    }
}

#[test]
fn disconnecting_flushes_both_ends_whatever_is_lost_and_even_if_both_ask() {
    for (lost, crossing) in
        [("none", false), ("DREQ", false), ("DREP", false), ("none", true), ("DREP", true)]
    {
        let mut rig = Rig::new();
        let (active, passive) = rig.establish();
        rig.lose(lost, 2);
        rig.net.post_receive(rig.server, 9, &[]);
        rig.net.device(rig.client).disconnect(active).unwrap();
        if crossing {
            rig.net.device(rig.server).disconnect(passive).unwrap();
        }
        rig.net.run();
        assert_eq!(rig.closed(rig.client), Ended::Local);
        assert_eq!(
            rig.closed(rig.server),
            if crossing { Ended::Local } else { Ended::PeerDisconnected }
        );
        assert_eq!(outcomes(&mut rig.net, rig.server), [(9, WorkKind::Receive, Status::Flushed)]);
        assert_eq!(rig.net.info(rig.client).failure, Some(qp::Failure::Disconnected));
    }
}

#[test]
fn a_pending_ack_is_sent_before_the_dreq() {
    let mut rig = Rig::new();
    let (_, passive) = rig.establish();
    rig.net.post_receive(rig.server, 1, &[]);
    rig.net.drop_if(|sent| sent.header().opcode.kind() == wire::Kind::Send && name(sent).is_none());
    rig.net.post(rig.client, 2, Operation::Send, &[]);
    rig.net.transmit();
    let send = rig.net.log.as_ref().unwrap().last().unwrap().clone();
    rig.net.deliver(&send.envelope, &send.bytes).unwrap();
    rig.net.device(rig.server).disconnect(passive).unwrap();
    rig.net.run();
    assert_eq!(outcomes(&mut rig.net, rig.client), [(2, WorkKind::Send, Status::Success)]);
}

#[test]
fn a_queue_pair_in_a_new_connection_ends_its_stale_one() {
    let mut rig = Rig::new();
    let (_, passive) = rig.establish();
    rig.lose("DREQ", 1);
    rig.net.device(rig.client).modify_qp(rig.client.qp, &Attributes::to(qp::State::Reset)).unwrap();
    rig.net.initialise(rig.client, &Settings::default());
    let second = rig.connect();
    rig.net.run();
    assert!(
        rig.events(rig.client)
            .contains(&(second, ConnectionEvent::Closed(Ended::Rejected(RejectReason::STALE))))
    );
    assert_eq!(rig.events(rig.server), [(passive, ConnectionEvent::Closed(Ended::Stale))]);
}

#[test]
fn another_address_cannot_end_a_connection() {
    let mut rig = Rig::new();
    let (active, passive) = rig.establish();
    rig.lose("DREQ", u32::MAX);
    rig.net.device(rig.client).disconnect(active).unwrap();
    rig.net.transmit();
    let (request, stranger) =
        (rig.net.log.as_ref().unwrap().last().unwrap().clone(), rig.net.add_node(0));
    rig.net.inject(stranger, rig.server.node, &request.packet()).unwrap();
    assert_eq!(
        rig.net.device(rig.server).connection_info(passive).unwrap().state,
        State::Established
    );
}

#[test]
fn first_psns_and_connection_ids_follow_no_pattern_and_a_small_table_serves_many() {
    let (mut rig, mut psns, mut ids) = (Rig::new(), Vec::new(), Vec::new());
    for _ in 0..2000 {
        let (active, passive) = (rig.connect(), rig.request());
        rig.accept(passive);
        rig.net.run_for(Duration::from_micros(100));
        psns.push(rig.net.info(rig.client).attributes.send_psn.unwrap().value());
        ids.push(active.to_bits() as u32);
        for (end, id) in [(rig.client, active), (rig.server, passive)] {
            rig.net.device(end).release(id).unwrap();
            rig.net.device(end).modify_qp(end.qp, &Attributes::to(qp::State::Reset)).unwrap();
            rig.net.initialise(end, &Settings::default());
        }
        rig.net.run_for(Duration::from_micros(100));
    }
    crate::wire::assert_unguessable(&psns, 24);
    crate::wire::assert_unguessable(&ids, 32);
    rig.net.run();
    assert_eq!([rig.client, rig.server].map(|end| rig.net.device(end).usage().connections), [0, 0]);
}

#[test]
fn each_end_learns_the_others_rnr_retry_and_shared_receive_queue() {
    for shares in [[true, false], [false, true]] {
        let mut rig = Rig::new();
        let [client, server] =
            [(rig.client, shares[0]), (rig.server, shares[1])].map(|(end, shares)| {
                let storage = &mut ReceiveStorage::allocate(1, 1);
                let srq = rig.net.device(end).create_srq(end.pd, storage).unwrap();
                rig.net.add_end(end.node, &settings(|s| s.srq = shares.then_some(srq)))
            });
        let [mut asked, mut answered] = [offer(b""); 2];
        asked.rnr_retry = 3;
        answered.rnr_retry = 5;
        rig.target.source_port = 777;
        let active = rig.net.device(client).connect(client.qp, &rig.target, &asked).unwrap();
        let passive = rig.request();
        rig.net.device(server).accept(passive, server.qp, &answered).unwrap();
        rig.net.run();
        let learnt = [(server, passive), (client, active)].map(|(end, connection)| {
            let info = rig.net.device(end).connection_info(connection).unwrap();
            (info.peer_has_srq, info.peer_rnr_retry, info.target.source_port)
        });
        assert_eq!(learnt, [(shares[0], 3, 777), (shares[1], 5, 777)]);
    }
}
