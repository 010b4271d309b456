//! A loss that the host knows the cause of is not blamed on the peer.

use crate::support::*;
use nfsrdma_core::{Obstacle, Operation};
use nfsrdma_sim::{End, Network};

/// A WRITE that will never be answered has just been sent.
fn unanswered() -> (Network, End, End) {
    let (mut net, a, b) = pair(|s| s.retry_count = 1);
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    net.transmit();
    (net, a, b)
}

#[test]
fn an_obstacle_to_the_last_retry_is_named_in_the_wait_and_in_the_failure() {
    for names_peer in [true, false] {
        let (mut net, a, b) = unanswered();
        net.step();
        let peer = names_peer.then_some(net[b.node].address);
        net.device(a).report_obstacle(peer, Obstacle::Forbidden);
        let cause = "; this machine's firewall refused to send our packets";
        assert!(net.waiting_for(a).unwrap().to_string().ends_with(cause));
        net.run();
        assert!(net.info(a).failure.unwrap().to_string().ends_with(cause));
    }
}

#[test]
fn an_obstacle_that_has_passed_or_is_another_peers_is_not() {
    let (mut net, a, _) = unanswered();
    net.device(a).report_obstacle(None, Obstacle::NoRoute);
    net.step();
    net.device(a).report_obstacle(Some([192, 0, 2, 99].into()), Obstacle::NoRoute);
    assert_eq!(net.waiting_for(a).unwrap().obstacle, None);
    net.run();
    assert!(net.info(a).failure.unwrap().to_string().contains("the peer is down"));
}

#[test]
fn an_obstacle_does_not_concern_a_queue_pair_with_nothing_in_flight() {
    let (mut net, a, b) = pair(|_| {});
    net.device(a).report_obstacle(None, Obstacle::ReceiveBufferFull);
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    net.transmit();
    assert_eq!(net.waiting_for(a).unwrap().obstacle, None);
}
