//! Every wait and failure can be explained.

use crate::support::*;
use nfsrdma_core::qp::WaitingFor;
use nfsrdma_core::{Mtu, Operation, Psn, SendFlags, SendRequest};
use std::time::Duration;

#[test]
fn a_wait_for_an_ack_has_its_psn_its_age_and_its_retries() {
    let (mut net, a, b) = pair(|_| {});
    assert_eq!(net.waiting_for(a), None);
    net.run_for(Duration::from_secs(60));
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    assert_eq!(net.waiting_for(a).unwrap().reason, WaitingFor::Transmit);
    net.run_for(Duration::from_millis(150));
    let wait = net.waiting_for(a).unwrap();
    assert_eq!(wait.to_string(), "waited 150.0ms for an ACK for PSN 100; 5 retries left");
    assert_eq!(wait.next_retry, net.device(a).deadline().map(|deadline| deadline.since(net.now())));
    net.run();
    let cause = "no ACK for PSN 100: retry_cnt 6, timeout 67.1ms; the peer is down or unreachable, or its queue pair is gone";
    assert_eq!(
        (net.waiting_for(a), net.info(a).failure.unwrap().to_string().as_str()),
        (None, cause)
    );
    let counters = net.info(a).counters;
    assert_eq!((counters.packets_sent, counters.packets_resent, counters.timeouts), (7, 6, 7));
    assert_eq!(
        (net.device(a).counters().packets_sent, net.device(a).counters().packets_resent),
        (7, 6)
    );
}

#[test]
fn a_wait_for_a_receive_counts_rnr_retries() {
    for (rnr_retry, ending) in [(5, "3 retries left"), (7, "no retry limit")] {
        let (mut net, a, _) = pair(|s| (s.rnr_retry, s.min_rnr_timer) = (rnr_retry, 26));
        net.post(a, 1, Operation::Send, &[]);
        net.run_for(Duration::from_millis(100));
        assert_eq!(
            net.waiting_for(a).unwrap().to_string(),
            format!("waited 100.0ms for a receive at the peer, for PSN 100; {ending}")
        );
    }
}

#[test]
fn a_wait_for_a_read_slot_a_fence_or_a_completion_queue_is_named() {
    let (mut net, a, b) = pair(|s| (s.rd_atomic, s.cq_depth) = (2, 1));
    let read = SendRequest::new(1, Operation::Read(b.remote(0)), &[]);
    for (second, reason) in [
        (read.with_flags(SendFlags::FENCE), WaitingFor::Fence(Psn::new(100))),
        (read, WaitingFor::ReadSlot(Psn::new(103))),
    ] {
        [read, second, read]
            .iter()
            .for_each(|request| net.device(a).post_send(a.qp, request).unwrap());
        net.transmit();
        assert_eq!(
            net.waiting_for(a).map(|wait| (wait.reason, wait.retries_left)),
            Some((reason, Some(6)))
        );
        net.run();
        net.run_for(Duration::from_secs(1));
        let wait = net.waiting_for(a).unwrap();
        assert_eq!((wait.reason, wait.waited.as_secs()), (WaitingFor::CqRoom(a.cq), 1));
        net.completions(a);
        assert_eq!(net.waiting_for(a), None);
    }
}

#[test]
fn a_link_that_drops_only_large_packets_is_called_an_mtu_mismatch() {
    // Whether the link is narrow, or else dies; and the length of the message that got through.
    for (narrow, delivered, read) in
        [(true, 8, false), (true, 8, true), (false, 4096, false), (false, 4096, true)]
    {
        let (mut net, a, b) = pair(|s| s.mtu = Mtu::M4096);
        net.faults.mtu = if narrow { 1500 } else { 9000 };
        let operation =
            if read { Operation::Read(b.remote(0)) } else { Operation::Write(b.remote(0)) };
        net.post(a, 1, operation, &[a.sge(0, delivered)]);
        net.run();
        net.faults.partitioned = !narrow;
        net.post(a, 2, operation, &[a.sge(0, 4100)]);
        net.run();
        let cause = net.info(a).failure.unwrap().to_string();
        assert_eq!(
            cause.contains("no packet of 4096 bytes ever got through: likely an MTU mismatch"),
            narrow,
            "{cause}"
        );
    }
}
