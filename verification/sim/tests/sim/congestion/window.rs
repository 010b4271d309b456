//! How the path's window grows and shrinks. `Info::window` shows it while it is below the queue
//! pair's own.

use super::*;
use crate::support::*;
use nfsrdma_core::wire::Kind;
use std::time::Duration;

/// The packets that go out at once when a fresh pair of waiters has all the room.
fn burst(net: &mut Network, flows: &[Flow]) -> usize {
    net.log = Some(Vec::new());
    flows.iter().for_each(|flow| write(net, *flow, 1 << 20));
    sent_by(net, flows).len()
}

fn cnp(net: &mut Network, (a, b): Flow) {
    forge(net, (b, a), 0x81, 0, &[0; 16], |_| {}).unwrap();
}

#[test]
fn it_doubles_in_each_round_trip_up_to_the_limit() {
    let (mut net, flows) = flows(1, |_| {});
    write(&mut net, flows[0], 4 << 20);
    let windows = [(); 8].map(|()| {
        net.run_for(Duration::from_micros(20));
        net.info(flows[0].0).window
    });
    assert_eq!(windows, [32, 64, 128, 256, 512, 1024, 1024, 1024]);
}

#[test]
fn it_does_not_grow_while_it_is_not_used() {
    let (mut net, flows) = flows(1, |_| {});
    for _ in 0..50 {
        write(&mut net, flows[0], 3 * KIB);
        net.run();
    }
    assert_eq!(net.info(flows[0].0).window, 16);
}

#[test]
fn it_starts_afresh_after_two_idle_seconds() {
    for (idle, expected) in [(2000, 1024), (2001, 16)] {
        let (mut net, flows) = flows(1, |_| {});
        warm_up(&mut net, flows[0]);
        net.run_for(Duration::from_millis(idle));
        assert_eq!(burst(&mut net, &flows), expected);
    }
}

#[test]
fn losses_on_several_queue_pairs_in_one_round_trip_reduce_it_once() {
    let (mut net, flows) = flows(8, |_| {});
    warm_up(&mut net, flows[0]);
    net.faults.delay = Duration::from_micros(100);
    drop_first(&mut net, 7, |header| {
        header.psn.value() == 100 && header.opcode.kind() == Kind::Write
    });
    flows[1..].iter().for_each(|flow| write(&mut net, *flow, 2 * KIB));
    net.run();
    assert!(flows[1..].iter().all(|flow| net.info(flow.0).counters.losses == 1));
    assert_eq!(net.info(flows[0].0).window, 640);
}

#[test]
fn a_timeout_with_no_answer_takes_it_to_one_packet_and_slow_start_regains_five_eighths() {
    let (mut net, flows) = flows(2, |_| {});
    warm_up(&mut net, flows[0]);
    net.faults.partitioned = true;
    write(&mut net, flows[1], 8 * KIB);
    net.run_for(Duration::from_nanos(TIMEOUT));
    assert_eq!((sent_by(&mut net, &flows).len(), net.info(flows[0].0).window), (8 + 1, 1));
    net.faults.partitioned = false;
    net.run();
    write(&mut net, flows[0], 1 << 20);
    net.run();
    assert_eq!(net.info(flows[0].0).window, 640);
}

#[test]
fn a_timeout_among_answers_counts_only_when_the_retry_is_answered() {
    let (mut net, flows) = flows(2, |_| {});
    warm_up(&mut net, flows[0]);
    net.faults.delay = Duration::from_millis(1);
    drop_first(&mut net, 1, |_| true);
    write(&mut net, flows[1], 8);
    net.run_for(Duration::from_millis(10));
    write(&mut net, flows[0], 8);
    net.run_for(Duration::from_millis(58));
    assert_eq!((net.info(flows[1].0).counters.timeouts, net.info(flows[0].0).window), (1, 1024));
    net.run();
    assert_eq!(net.info(flows[0].0).window, 640);
}

#[test]
fn a_loss_that_a_probe_repairs_counts_only_if_the_window_was_in_use() {
    for (packets, lost, expected) in [(1, 100, 16), (4, 103, 11)] {
        let (mut net, flows) = flows_with(1, |_| {}, |config| config.early_resend = true);
        drop_first(&mut net, 1, move |header| header.psn.value() == lost);
        write(&mut net, flows[0], packets * KIB);
        net.run();
        let info = net.info(flows[0].0);
        assert_eq!((info.counters.timeouts, info.window), (0, expected), "{packets}");
    }
}

#[test]
fn cnps_take_a_quarter_off_once_in_a_round_trip() {
    let (mut net, flows) = flows(2, |_| {});
    warm_up(&mut net, flows[0]);
    let windows = [(); 2].map(|()| {
        write(&mut net, flows[1], 8);
        net.run();
        (0..3).for_each(|_| cnp(&mut net, flows[1]));
        net.info(flows[0].0).window
    });
    assert_eq!(windows, [768, 576]);
}

#[test]
fn below_one_packet_it_leaves_round_trips_idle() {
    let (mut net, flows) = flows_with(1, |_| {}, |config| config.window_bytes = 256);
    net.faults.delay = Duration::from_micros(50);
    write(&mut net, flows[0], 4 * KIB);
    net.run();
    let times = logged(&net, Kind::Write).into_iter().map(|sent| sent.time.as_nanos() / 1000);
    assert_eq!(Vec::from_iter(times), [0, 400, 800, 1200]);
}
