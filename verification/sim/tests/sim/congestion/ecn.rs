//! ECN marks, and CNPs in both directions.

use super::*;
use crate::support::*;
use nfsrdma_core::wire::{Kind, Service};
use nfsrdma_sim::Sent;
use std::time::Duration;

/// Takes the logged packets of this kind off a partitioned link, and delivers them with a mark.
fn deliver_marked(net: &mut Network, kind: Kind) {
    net.transmit();
    for Sent { mut envelope, bytes, .. } in logged(net, kind) {
        envelope.traffic_class |= 0b11;
        net.deliver(&envelope, &bytes).ok();
    }
    net.transmit();
}

#[test]
fn a_burst_of_marks_gets_one_cnp_and_a_later_mark_another() {
    for service in [Service::Rc, Service::Uc] {
        let (mut net, a, b) = pair(|s| s.service = service);
        net.faults.partitioned = true;
        write(&mut net, (a, b), 4 * KIB);
        let counts = [0, 65, 1].map(|pause| {
            net.run_for(Duration::from_micros(pause));
            deliver_marked(&mut net, Kind::Write);
            net.device(b).counters().congestion_notices_sent
        });
        assert_eq!(counts, [1, 1, 2]);
        let cnp = &logged(&net, Kind::Congestion)[0];
        let mut expected = [0; 28];
        expected[..5].copy_from_slice(&[0x81, cnp.bytes[1], 0xFF, 0xFF, 0x40]);
        expected[5..8].copy_from_slice(&a.qp.number().value().to_be_bytes()[1..]);
        assert_eq!((&cnp.bytes[..28], cnp.bytes.len()), (&expected[..], 32));
        net.deliver(&cnp.envelope, &cnp.bytes).unwrap();
        assert_eq!(net.info(a).counters.congestion_notices, 1);
    }
}

#[test]
fn a_marked_ack_or_cnp_gets_no_cnp() {
    let (mut net, a, b) = pair(|_| {});
    net.faults.partitioned = true;
    write(&mut net, (a, b), 8);
    for kind in [Kind::Write, Kind::Ack, Kind::Congestion] {
        deliver_marked(&mut net, kind);
    }
    assert_eq!([a, b].map(|end| net.device(end).counters().congestion_notices_sent), [0, 1]);
}

/// Has `b` answer a READ of 1,024 packets, and returns the microseconds before each burst after the first.
fn gaps(net: &mut Network, (a, b): Flow, psn: u32, cnps: usize) -> Vec<u64> {
    net.log = Some(Vec::new());
    forge(net, (a, b), 0x0C, psn, &[], |header| {
        (header.remote, header.length) = (b.remote(0), 1 << 20)
    })
    .unwrap();
    for _ in 0..cnps {
        forge(net, (a, b), 0x81, 0, &[0; 16], |_| {}).unwrap();
        net.step();
    }
    net.run();
    let responses = logged(net, Kind::ReadResponse);
    assert_eq!(responses.len(), 1024);
    let gaps = responses.windows(2).map(|two| two[1].time.since(two[0].time).as_micros() as u64);
    gaps.filter(|gap| *gap > 0).collect()
}

#[test]
fn a_cards_cnps_slow_a_responder_down_until_they_stop() {
    let (mut net, a, b) = pair(|_| {});
    net.faults.partitioned = true;
    assert_eq!(gaps(&mut net, (a, b), 100, 0), []);
    let expected = [4, 8, 16, 12, 9, 6, 5].into_iter().flat_map(|gap| [gap; 4]);
    let mut expected = Vec::from_iter(expected);
    expected.splice(12..12, [16; 4]);
    assert_eq!(gaps(&mut net, (a, b), 1124, 9), expected);
}

#[test]
fn a_marked_read_response_slows_the_requester_and_not_the_responder_too() {
    let (mut net, a, b) = pair(|_| {});
    net.faults.partitioned = true;
    read(&mut net, (a, b), 8);
    net.transmit();
    let request = &logged(&net, Kind::ReadRequest)[0];
    net.deliver(&request.envelope, &request.bytes).unwrap();
    deliver_marked(&mut net, Kind::ReadResponse);
    assert_eq!(net.info(a).window, 12);
    let cnp = &logged(&net, Kind::Congestion)[0];
    net.deliver(&cnp.envelope, &cnp.bytes).unwrap();
    assert_eq!(gaps(&mut net, (a, b), 101, 0), []);
}
