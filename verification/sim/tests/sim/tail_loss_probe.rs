//! The tail loss probe, and its estimate of the round trip. All times are virtual.

use crate::support::*;
use nfsrdma_core::wire::{Kind, Nak, Syndrome};
use nfsrdma_core::{Instant, Operation, Status, WorkKind};
use nfsrdma_sim::{End, Network};
use std::time::Duration;

const ACK_TIMEOUT: u128 = (4096 << 14) / 1000;

fn write(net: &mut Network, a: End, b: End) {
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
}

/// Sends a packet, and returns the microseconds until it would be sent again.
fn patience(net: &mut Network, a: End, b: End) -> Option<u128> {
    write(net, a, b);
    net.transmit();
    net.device(a).deadline().map(|deadline| deadline.since(net.now()).as_micros())
}

#[test]
fn a_probe_repairs_a_lost_tail_without_spending_a_retry() {
    for lost in [Kind::Write, Kind::Ack] {
        let (mut net, a, b) = probing_pair(&settings(|s| s.retry_count = 0));
        drop_first(&mut net, if lost == Kind::Write { 20 } else { 1 }, move |header| {
            header.opcode.kind() == lost
        });
        net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 20 * 1024)]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, Status::Success)]);
        assert!(net.now().since(Instant::ZERO) < Duration::from_millis(3));
        assert_eq!(net.info(a).counters.packets_resent, if lost == Kind::Write { 20 } else { 1 });
    }
}

#[test]
fn probes_change_neither_an_rnr_wait_nor_when_a_dead_peer_is_given_up() {
    let (mut net, a, _) = probing_pair(&settings(|s| (s.min_rnr_timer, s.rnr_retry) = (26, 2)));
    net.post(a, 1, Operation::Send, &[]);
    net.run();
    assert_eq!(
        (logged(&net, Kind::Send).len(), net.completions(a)[0].status),
        (3, Status::RnrRetryExceeded)
    );

    let (mut net, a, _) = probing_pair(&Default::default());
    net.faults.partitioned = true;
    let start = net.now();
    net.post(a, 1, Operation::Send, &[]);
    net.run();
    let halves = net.now().since(start).as_nanos() / (2048 << 14);
    assert!((32..38).contains(&halves), "{halves}");
    assert_eq!(net.info(a).counters.timeouts, 7);
    assert!((8..20).contains(&logged(&net, Kind::Send).len()));
}

#[test]
fn the_wait_is_two_smoothed_round_trips_and_four_deviations() {
    let (mut net, a, b) = new_probing_pair(&Default::default());
    net.faults.delay = Duration::from_millis(4);
    let first = patience(&mut net, a, b).unwrap();
    assert!((ACK_TIMEOUT / 8..ACK_TIMEOUT / 4).contains(&first), "{first}");
    net.run();
    // Mean and deviation go to 8 and 3 ms, and then to 9 and 4.25.
    for (round_trip, wait) in [(16, 28_000), (8, 35_000)] {
        net.faults.delay = Duration::from_millis(round_trip) / 2;
        assert_eq!(patience(&mut net, a, b), Some(wait));
        net.run();
    }
}

#[test]
fn the_ack_of_an_earlier_packet_does_not_shorten_the_round_trip() {
    let (mut net, a, b) = new_probing_pair(&Default::default());
    net.faults.delay = Duration::from_millis(5);
    for _ in 0..200 {
        write(&mut net, a, b);
        net.run_for(Duration::from_millis(4));
    }
    net.run();
    assert_eq!(patience(&mut net, a, b), Some(20_000));
}

#[test]
fn heavy_loss_does_not_inflate_the_round_trip() {
    let (mut net, a, b) = probing_pair(&settings(|s| s.retry_count = 7));
    net.faults.loss = 0.2;
    for _ in 0..2000 {
        write(&mut net, a, b);
        net.run();
        assert_eq!(net.completions(a)[0].status, Status::Success);
    }
    assert!(patience(&mut net, a, b) <= Some(2000));
    assert!(net.now().since(Instant::ZERO) < Duration::from_secs(6), "{:?}", net.now());
}

#[test]
fn needless_probes_stop_soon_after_the_path_has_slowed_down() {
    let (mut net, a, b) = probing_pair(&Default::default());
    net.faults.delay = Duration::from_millis(10);
    let probes = [(); 12].map(|()| {
        let before = net.info(a).counters.packets_resent;
        write(&mut net, a, b);
        net.run();
        net.info(a).counters.packets_resent - before
    });
    assert_eq!(probes, [3, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn a_duplicate_ack_that_follows_no_probe_changes_nothing() {
    let (mut net, a, b) = new_probing_pair(&Default::default());
    net.faults.delay = Duration::from_millis(4);
    write(&mut net, a, b);
    net.run();
    answer(&mut net, (b, a), 100, Syndrome::ACK).unwrap_err();
    assert_eq!(patience(&mut net, a, b), Some(28_000));
}

#[test]
fn there_is_no_probe_if_it_is_off_or_the_timeout_is_for_ever() {
    let (mut net, a, b) = pair(|_| {});
    write(&mut net, a, b);
    net.run();
    assert_eq!(patience(&mut net, a, b), Some(ACK_TIMEOUT));
    let (mut net, a, b) = probing_pair(&settings(|s| s.timeout = 0));
    assert_eq!(patience(&mut net, a, b), None);
}

#[test]
fn a_probe_that_reveals_no_further_loss_keeps_the_window() {
    let (mut net, a, b) = probing_pair(&Default::default());
    let before = net.info(a).window;
    drop_first(&mut net, 1, |_| true);
    write(&mut net, a, b);
    net.run();
    assert_eq!((net.info(a).counters.packets_resent, net.info(a).window), (1, before + 1));
}

#[test]
fn a_duplicate_nak_is_no_answer_to_a_probe() {
    let (mut net, a, b) = probing_pair(&Default::default());
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 3000)]);
    for pause in [0, 300] {
        net.run_for(Duration::from_micros(pause));
        answer(&mut net, (b, a), 101, Syndrome::Nak(Nak::Sequence)).unwrap();
    }
    net.transmit();
    assert_eq!(psns(&net, Kind::Write, 101), [0, 1, 2, 0, 1, 2, 0]);
}

#[test]
fn the_shortest_wait_is_a_tenth_until_the_window_is_back_at_half_its_limit() {
    let (mut net, a, b) = probing_pair(&settings(|s| s.mtu = nfsrdma_core::Mtu::M4096));
    drop_first(&mut net, 1, |_| true);
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 8192)]);
    net.run();
    assert!(net.info(a).window < 64);
    for _ in 0..20_000 {
        let expected = if net.info(a).window < 128 { 200 } else { 2000 };
        assert_eq!(patience(&mut net, a, b), Some(expected), "window {}", net.info(a).window);
        net.run();
        net.completions(a);
    }
    assert!(net.info(a).window > 128);
}

#[test]
fn an_ack_for_more_than_the_probe_shows_no_loss() {
    let (mut net, a, b) = probing_pair(&Default::default());
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 3000)]);
    net.run_for(Duration::from_millis(3));
    answer(&mut net, (b, a), 102, Syndrome::ACK).unwrap();
    net.transmit();
    assert_eq!(psns(&net, Kind::Write, 101), [0, 1, 2, 0]);
}
