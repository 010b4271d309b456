//! Peers and queue pairs that never answer.

use super::*;
use nfsrdma_core::Status;
use std::time::Duration;

#[test]
fn every_queue_pair_to_a_dead_peer_fails_within_the_stated_time() {
    for count in [1, 2000] {
        let (mut net, flows) = flows(count, |s| s.retry_count = 7);
        net.log = None;
        net.faults.partitioned = true;
        flows.iter().for_each(|flow| write(&mut net, *flow, 64 * KIB));
        net.run();
        let timeouts = net.now().as_nanos() / TIMEOUT;
        assert!(timeouts < if count == 1 { 23 } else { 36 }, "{timeouts}");
        for (end, _) in flows {
            assert_eq!(net.completions(end)[0].status, Status::RetryExceeded);
            // Each has tried for itself, with one packet a time once a turn of its has timed out.
            let counters = net.info(end).counters;
            assert_eq!((counters.timeouts, counters.packets_resent), (8, 7));
        }
    }
}

#[test]
fn an_outage_that_the_retries_cover_costs_the_waiters_nothing() {
    let (mut net, flows) = flows(2000, |s| s.retry_count = 7);
    net.log = None;
    net.faults.partitioned = true;
    flows.iter().for_each(|flow| write(&mut net, *flow, 4 * KIB));
    net.run_for(Duration::from_nanos(7 * TIMEOUT));
    net.faults.partitioned = false;
    net.run();
    assert!(flows.iter().all(|flow| net.completions(flow.0)[0].status == Status::Success));
    let retried = flows.iter().filter(|flow| net.info(flow.0).counters.timeouts > 0).count();
    assert!(retried < 20, "{retried}");
}

#[test]
fn a_peer_that_comes_back_after_being_taken_for_dead_gets_a_window_again() {
    let (mut net, flows) = flows(100, |s| s.retry_count = 7);
    net.faults.partitioned = true;
    flows.iter().for_each(|flow| write(&mut net, *flow, 64 * KIB));
    net.run_for(Duration::from_nanos(14 * TIMEOUT));
    assert!(flows.iter().all(|flow| net.info(flow.0).counters.packets_sent > 0));
    net.faults.partitioned = false;
    net.log = Some(Vec::new());
    net.run();
    assert!(flows.iter().all(|flow| net.completions(flow.0)[0].status == Status::Success));
    assert!(in_a_row(&sent_by(&mut net, &flows)).iter().any(|(_, packets)| *packets > 4));
}

#[test]
fn queue_pairs_whose_peers_are_gone_hold_the_others_up_for_milliseconds() {
    // With no ACK timeout, they would otherwise hold the window for ever.
    for timeout in [0, 17] {
        let (mut net, flows) = flows(5, |s| s.timeout = timeout);
        warm_up(&mut net, flows[0]);
        for flow in &flows[1..] {
            net.device(flow.1).destroy_qp(flow.1.qp).unwrap();
            write(&mut net, *flow, 1 << 20);
        }
        assert_eq!(sent_by(&mut net, &flows).len(), 1024);
        write(&mut net, flows[0], 1 << 20);
        net.run_for(Duration::from_micros(3999));
        assert_eq!(sent_by(&mut net, &flows), []);
        // The window starts small again, in case the peer was only slow.
        net.run_for(Duration::from_micros(1));
        assert_eq!(sent_by(&mut net, &flows), [0; 16]);
        net.run_for(Duration::from_millis(1));
        assert_eq!(net.completions(flows[0].0)[0].status, Status::Success);
        assert_eq!(net.info(flows[0].0).window, 1024);
    }
}

#[test]
fn while_nothing_is_answered_the_waiters_get_their_turns_ever_more_rarely() {
    let (mut net, flows) = flows_with(8, |s| s.timeout = 0, |config| config.window_bytes = 1024);
    net.faults.partitioned = true;
    flows.iter().for_each(|flow| write(&mut net, *flow, 2 * KIB));
    net.run();
    let times = net.log.unwrap().into_iter().map(|sent| sent.time.as_nanos() / 1_000_000);
    assert_eq!(Vec::from_iter(times), [0, 40, 120, 280, 600, 1240, 1880, 2520]);
}

#[test]
fn queue_pairs_that_time_out_together_do_not_retry_together() {
    let second_wait = |seed| {
        let (mut net, a, b) = Network::pair(seed, &settings(|s| s.retry_count = 1));
        net.faults.partitioned = true;
        write(&mut net, (a, b), 8);
        net.run();
        net.now().as_nanos() - TIMEOUT
    };
    let waits: std::collections::BTreeSet<_> = (0..64).map(second_wait).collect();
    assert!(
        waits.len() > 48 && waits.iter().all(|wait| (6..=8).contains(&(4 * wait / TIMEOUT))),
        "{waits:?}"
    );
}

#[test]
fn a_queue_pair_whose_charge_has_lapsed_gets_no_more_turns_until_it_is_answered() {
    let (mut net, flows) = flows(2, |s| s.timeout = 0);
    net.faults.partitioned = true;
    flows.iter().for_each(|flow| write(&mut net, *flow, 1 << 20));
    net.run();
    assert_eq!(sent_by(&mut net, &flows).len(), 16);
}

#[test]
fn a_queue_pair_that_times_out_on_a_healthy_path_retransmits_one_packet() {
    let (mut net, flows) = flows(2, |_| {});
    warm_up(&mut net, flows[0]);
    net.device(flows[1].1).destroy_qp(flows[1].1.qp).unwrap();
    write(&mut net, flows[1], 8 * KIB);
    net.run_for(Duration::from_nanos(TIMEOUT / 2));
    write(&mut net, flows[0], 8);
    net.run_for(Duration::from_nanos(TIMEOUT));
    let info = net.info(flows[1].0);
    assert_eq!((info.counters.timeouts, info.counters.packets_resent), (1, 1));
}
