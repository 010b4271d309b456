//! Connections whose queue pairs the host manages, and lookups.

use super::*;
use nfsrdma_core::cm::Unmanaged;

fn names(rig: &Rig) -> Vec<&'static str> {
    rig.net.log.iter().flatten().filter_map(name).collect()
}

/// Both sides up to the REP.
fn responded(rig: &mut Rig) -> (Connection, Connection) {
    let [ours, theirs] =
        [(11, 12), (21, 22)].map(|(qpn, psn)| Unmanaged::new(Qpn::new(qpn), Psn::new(psn)));
    let active =
        rig.net.device(rig.client).connect_unmanaged(&ours, &rig.target, &offer(b"")).unwrap();
    let passive = rig.request();
    rig.net.device(rig.server).accept_unmanaged(passive, &theirs, &offer(b"")).unwrap();
    rig.net.run_for(Duration::from_millis(100));
    assert_eq!(rig.events(rig.client), [(active, ConnectionEvent::Responded)]);
    (active, passive)
}

#[test]
fn the_rtu_waits_for_the_host_and_no_queue_pair_changes() {
    let mut rig = Rig::new();
    let (active, passive) = responded(&mut rig);
    let info = rig.net.device(rig.client).connection_info(active).unwrap();
    assert_eq!(
        (info.state, info.peer, info.peer_psn),
        (State::Responded, Qpn::new(21), Psn::new(22))
    );
    // The MRAs keep the passive side waiting for longer than its retries would last.
    rig.net.run_for(Duration::from_secs(30));
    assert!(names(&rig).contains(&"MRA") && !names(&rig).contains(&"RTU"));
    rig.net.device(rig.client).establish(active).unwrap();
    rig.net.run();
    assert_eq!(rig.events(rig.server), [(passive, ConnectionEvent::Established)]);
    assert!(rig.net.device(rig.client).establish(active).is_err());
    assert_eq!(rig.net.info(rig.client).state, qp::State::Init);
}

#[test]
fn a_response_that_the_host_never_takes_up_is_rejected() {
    let mut rig = Rig::new();
    let (active, passive) = responded(&mut rig);
    rig.net.run();
    assert_eq!(rig.events(rig.client), [(active, ConnectionEvent::Closed(Ended::Local))]);
    assert_eq!(
        rig.events(rig.server),
        [(passive, ConnectionEvent::Closed(Ended::Rejected(RejectReason::CONSUMER)))]
    );
}

#[test]
fn a_lookup_is_reported_once_although_its_answer_is_lost() {
    let mut rig = Rig::new();
    rig.net.device(rig.server).listen_for_lookups(PORT, 1).unwrap();
    let mut is_first = true;
    rig.net.drop_if(move |sent| name(sent) == Some("SIDR_REP") && std::mem::take(&mut is_first));
    let active = rig.net.device(rig.client).look_up(&rig.target, &offer(&[5; 180])).unwrap();
    let passive = rig.request();
    let server = rig.net.device(rig.server);
    assert_eq!(server.connection_info(passive).unwrap().private_data, [5; 180]);
    assert!(server.accept(passive, rig.server.qp, &offer(b"")).is_err());
    server.answer_lookup(passive, Qpn::new(9), 0xABCD, b"here").unwrap();
    server.release(passive).unwrap();
    rig.net.run();
    assert_eq!(rig.events(rig.client), [(active, ConnectionEvent::Closed(Ended::Answered))]);
    assert_eq!(rig.events(rig.server), []);
    let info = rig.net.device(rig.client).connection_info(active).unwrap();
    assert_eq!(
        (info.peer, info.peer_qkey, &info.private_data[..4]),
        (Qpn::new(9), 0xABCD, &b"here"[..])
    );
    assert_eq!(names(&rig), ["SIDR_REQ", "SIDR_REP", "SIDR_REQ", "SIDR_REP"]);
    assert_eq!(rig.net.device(rig.server).usage().connections, 0);
}

#[test]
fn a_lookup_has_the_default_partition_and_can_be_rejected() {
    let mut rig = Rig::new();
    rig.net.device(rig.server).listen_for_lookups(PORT, 1).unwrap();
    rig.net.device(rig.client).look_up(&rig.target, &offer(b"")).unwrap();
    let passive = rig.request();
    assert_eq!(rig.last("SIDR_REQ").1[28..32], [0xFF, 0xFF, 0, 0]);
    rig.net.device(rig.server).reject(passive, b"no").unwrap();
    rig.net.run();
    assert_eq!(rig.closed(rig.client), Ended::Rejected(RejectReason::CONSUMER));
}

#[test]
fn a_lookup_that_is_given_up_sends_nothing_more() {
    let mut rig = Rig::new();
    rig.net.drop_if(|_| true);
    let active = rig.net.device(rig.client).look_up(&rig.target, &offer(b"")).unwrap();
    rig.net.transmit();
    rig.net.device(rig.client).release(active).unwrap();
    rig.net.run();
    assert_eq!(names(&rig), ["SIDR_REQ"]);
}

#[test]
fn a_lookup_ends_when_only_connections_are_served_or_nothing_answers() {
    for (is_lost, end) in
        [(false, Ended::Rejected(RejectReason::NO_LISTENER)), (true, Ended::NoAnswer)]
    {
        let mut rig = Rig::new();
        rig.net.drop_if(move |_| is_lost);
        let active = rig.net.device(rig.client).look_up(&rig.target, &offer(b"")).unwrap();
        rig.net.run();
        assert_eq!(rig.events(rig.client), [(active, ConnectionEvent::Closed(end))]);
        assert!(names(&rig).iter().all(|name| name.starts_with("SIDR")));
    }
}

#[test]
fn lookups_from_one_address_are_each_reported_with_their_source_port() {
    let mut rig = Rig::new();
    rig.net.device(rig.server).listen_for_lookups(PORT, 2).unwrap();
    for source_port in [1111, 2222] {
        rig.target.source_port = source_port;
        rig.net.device(rig.client).look_up(&rig.target, &offer(b"")).unwrap();
        let passive = rig.request();
        let info = rig.net.device(rig.server).connection_info(passive).unwrap();
        assert_eq!(info.target.source_port, source_port);
    }
}

#[test]
fn an_answer_is_taken_only_from_the_peer_and_only_while_the_lookup_waits() {
    let mut rig = Rig::new();
    let stranger = rig.net.add_node(0);
    rig.net.device(rig.server).listen_for_lookups(PORT, 1).unwrap();
    let active = rig.net.device(rig.client).look_up(&rig.target, &offer(b"")).unwrap();
    let passive = rig.request();
    rig.lose("SIDR_REP", 1);
    rig.net.device(rig.server).answer_lookup(passive, Qpn::new(9), 1, b"").unwrap();
    rig.net.transmit();
    let (answer, _) = rig.last("SIDR_REP");
    let results = [stranger, rig.server.node, rig.server.node]
        .map(|from| rig.net.inject(from, rig.client.node, &answer.packet()));
    let dropped = Err(DropReason::UnknownConnection);
    assert_eq!(results, [dropped, Ok(()), dropped]);
    assert_eq!(rig.events(rig.client), [(active, ConnectionEvent::Closed(Ended::Answered))]);
}

#[test]
fn a_connections_message_does_not_reach_a_lookup() {
    let mut rig = Rig::new();
    rig.target.port += 1;
    rig.connect();
    rig.net.run();
    rig.lose("SIDR_REQ", 1);
    rig.net.device(rig.client).look_up(&rig.target, &offer(b"")).unwrap();
    rig.net.transmit();
    // The REJ's recipient becomes the lookup's communication ID.
    let ((rej, mut mad), (_, lookup)) = (rig.last("REJ"), rig.last("SIDR_REQ"));
    mad[28..32].copy_from_slice(&lookup[24..28]);
    let packet = Packet { header: rej.header(), payload: &mad };
    let result = rig.net.inject(rig.server.node, rig.client.node, &packet);
    assert_eq!(result, Err(DropReason::UnknownConnection));
}
