//! Taking turns within the window.

use super::*;
use crate::support::*;
use nfsrdma_core::Status;
use nfsrdma_core::qp::{Attributes, State, WaitingFor};
use nfsrdma_core::wire::{Kind, Service, Syndrome};
use std::time::Duration;

#[test]
fn the_queue_pairs_to_a_peer_share_one_first_window_in_turns_of_a_quarter() {
    let (mut net, flows) = flows(6, |_| {});
    flows.iter().for_each(|flow| write(&mut net, *flow, 64 * KIB));
    net.transmit();
    let asks = logged(&net, Kind::Write).into_iter().map(|sent| sent.header().ack_request);
    assert!(asks.eq((0..16).map(|nth| nth % 4 == 3)));
    assert_eq!(in_a_row(&sent_by(&mut net, &flows)), [(0, 4), (1, 4), (2, 4), (3, 4)]);
    net.run();
    assert_eq!(sent_by(&mut net, &flows)[0], 4);
    assert!(flows.iter().all(|flow| net.completions(flow.0)[0].status == Status::Success));
}

#[test]
fn a_turn_is_64_kib_while_others_wait_and_a_quarter_of_the_window_alone() {
    let (mut net, flows) = flows(2, |_| {});
    warm_up(&mut net, flows[0]);
    write(&mut net, flows[0], 4 << 20);
    net.transmit();
    let asks = logged(&net, Kind::Write).into_iter().map(|sent| sent.header().ack_request);
    assert!(asks.eq((0..1024).map(|nth| nth % 256 == 255)));
    net.run();

    net.log = Some(Vec::new());
    flows.iter().for_each(|flow| write(&mut net, *flow, 128 * KIB));
    assert_eq!(in_a_row(&sent_by(&mut net, &flows)), [(0, 64), (1, 64), (0, 64), (1, 64)]);
}

#[test]
fn on_a_slow_path_a_turn_is_what_it_carries_in_a_millisecond() {
    let (mut net, flows) = flows(2, |s| s.timeout = 18);
    net.faults.delay = Duration::from_micros(32_250);
    warm_up(&mut net, flows[0]);
    flows.iter().for_each(|flow| write(&mut net, *flow, 32 * KIB));
    assert_eq!(in_a_row(&sent_by(&mut net, &flows)), [(0, 16), (1, 16), (0, 16), (1, 16)]);
}

#[test]
fn a_full_window_reopens_for_64_kib_at_a_time_and_not_for_each_packet() {
    let (mut net, flows) = flows(1, |_| {});
    let (a, b) = flows[0];
    warm_up(&mut net, flows[0]);
    net.faults.partitioned = true;
    write(&mut net, flows[0], 4 << 20);
    assert_eq!(sent_by(&mut net, &flows).len(), 1024);
    let sent = [63, 64, 164].map(|acknowledged| {
        answer(&mut net, (b, a), 100 + 4096 + acknowledged - 1, Syndrome::ACK).unwrap();
        sent_by(&mut net, &flows).len()
    });
    assert_eq!(sent, [0, 64, 100]);
}

#[test]
fn waiting_for_a_turn_is_named_and_uses_up_no_retry() {
    // One packet is in flight at a time, so the last waits for forty times its ACK timeout.
    let (mut net, flows) = flows_with(
        200,
        |s| (s.timeout, s.retry_count) = (8, 0),
        |config| config.window_bytes = 1024,
    );
    net.faults.delay = Duration::from_micros(100);
    flows.iter().for_each(|flow| write(&mut net, *flow, 8));
    let last = flows[199].0;
    assert_eq!(net.waiting_for(last).unwrap().reason, WaitingFor::Transmit);
    net.run_for(Duration::from_millis(30));
    let wait = net.waiting_for(last).unwrap();
    assert_eq!(wait.to_string(), "waited 30.0ms for its turn on a congested path; 0 retries left");
    assert_eq!((wait.reason, wait.next_retry), (WaitingFor::Congestion, None));
    net.run();
    assert!(flows.iter().all(|flow| net.completions(flow.0)[0].status == Status::Success));

    write(&mut net, flows[199], 8);
    assert_eq!(net.waiting_for(last).unwrap().reason, WaitingFor::Transmit);
}

#[test]
fn a_queue_pair_that_goes_away_gives_up_its_share_and_its_place() {
    let endings: [fn(&mut Network, End); 3] = [
        |net, end| net.device(end).modify_qp(end.qp, &Attributes::to(State::Error)).unwrap(),
        |net, end| net.device(end).modify_qp(end.qp, &Attributes::to(State::Reset)).unwrap(),
        |net, end| drop(net.device(end).destroy_qp(end.qp).unwrap()),
    ];
    for end in endings {
        let (mut net, flows) = flows(7, |_| {});
        net.faults.partitioned = true;
        flows.iter().for_each(|flow| write(&mut net, *flow, 4 * KIB));
        sent_by(&mut net, &flows);
        end(&mut net, flows[5].0);
        assert_eq!(sent_by(&mut net, &flows), []);
        end(&mut net, flows[1].0);
        assert_eq!(sent_by(&mut net, &flows), [4; 4]);
        end(&mut net, flows[0].0);
        assert_eq!(sent_by(&mut net, &flows), [6; 4]);
        [2, 3, 4, 6].into_iter().for_each(|nth| end(&mut net, flows[nth].0));
        assert_eq!(net.device(flows[0].0).deadline(), None);
    }
}

#[test]
fn an_invalid_wqe_that_waits_behind_others_does_not_keep_the_turn() {
    let (mut net, flows) = flows(2, |_| {});
    let (a, b) = flows[0];
    write(&mut net, flows[0], 8);
    net.post(a, 2, Operation::Write(b.remote(0)), &[a.sge(4 << 20, 8)]);
    write(&mut net, flows[1], 8);
    assert_eq!(sent_by(&mut net, &flows), [0, 1]);
    net.run();
    let statuses = net.completions(a).into_iter().map(|done| done.status);
    assert!(statuses.eq([Status::Success, Status::LocalProtection]));
}

#[test]
fn each_peer_and_each_dscp_has_a_window_of_its_own() {
    let mut net = Network::new(1);
    net.log = Some(Vec::new());
    let [ours, near, far] = [(); 3].map(|()| add_node(&mut net, 8, |_| {}));
    // The last differs from the first only in fields that leave it in the same switch queue.
    let routes = [(near, 0, 0), (far, 0, 0), (near, 26 << 2, 0), (near, 2, 5)];
    let flows = routes.map(|(peer, traffic_class, flow_label)| {
        let [a, b] = [ours, peer].map(|node| net.add_end(node, &Settings::default()));
        let [mut rtr, rts] = net.steps_to_rts(a, b, &Settings::default());
        let route = rtr.route.as_mut().unwrap();
        route.traffic_class = traffic_class;
        route.flow_label = flow_label;
        route.hop_limit -= flow_label as u8;
        [rtr, rts].iter().for_each(|step| net.device(a).modify_qp(a.qp, step).unwrap());
        write(&mut net, (a, b), 64 * KIB);
        (a, b)
    });
    let sent = sent_by(&mut net, &flows);
    let counts = [0, 1, 2, 3].map(|nth| sent.iter().filter(|flow| **flow == nth).count());
    assert_eq!(counts, [8, 16, 16, 8]);
}

#[test]
fn uc_has_no_acks_and_so_no_window() {
    let (mut net, flows) = flows(1, |s| s.service = Service::Uc);
    write(&mut net, flows[0], 100 * KIB);
    assert_eq!(sent_by(&mut net, &flows).len(), 100);
}

#[test]
fn a_waiter_that_posts_more_keeps_its_place() {
    let (mut net, flows) = flows(6, |_| {});
    flows.iter().for_each(|flow| write(&mut net, *flow, 64 * KIB));
    sent_by(&mut net, &flows);
    write(&mut net, flows[4], 8);
    net.run();
    assert_eq!(sent_by(&mut net, &flows)[0], 4);
}

#[test]
fn a_lone_waiter_that_its_own_packets_hold_back_starts_no_timer_of_the_path() {
    let (mut net, flows) = flows(1, |s| s.timeout = 0);
    net.faults.partitioned = true;
    write(&mut net, flows[0], 64 * KIB);
    assert_eq!(sent_by(&mut net, &flows).len(), 16);
    assert_eq!(net.device(flows[0].0).deadline(), None);
}

#[test]
fn packets_that_nothing_would_acknowledge_get_a_turn_in_whatever_room_is_left() {
    let (mut net, flows) = flows(3, |_| {});
    let (a, b) = flows[0];
    flows[1..].iter().for_each(|flow| warm_up(&mut net, *flow));
    net.faults.partitioned = true;

    // A CNP halves its own window in the middle of a turn, 22 packets after the last AckReq.
    write(&mut net, flows[0], 1 << 20);
    let (now, memory, mut buffer) = (net.now(), &mut vec![0; 1 << 20][..], [0; 1 << 14]);
    for _ in 0..150 {
        net.device(a).transmit(now, memory, &mut buffer, |_, _| 0).unwrap().unwrap();
    }
    forge(&mut net, (b, a), 0x81, 0, &[], |_| {}).unwrap();
    flows[1..].iter().for_each(|flow| write(&mut net, *flow, 1 << 20));
    assert_eq!(sent_by(&mut net, &flows).len(), 9 * 64);

    answer(&mut net, (b, a), 100 + 127, Syndrome::ACK).unwrap();
    assert_eq!(in_a_row(&sent_by(&mut net, &flows)), [(2, 64), (1, 64), (0, 42)]);
}
