//! Selective repeat, between devices that have a reorder buffer and those that have none.

use super::*;
use crate::support::{answer, fill, forge, outcomes};
use nfsrdma_core::qp::{Attributes, State};
use nfsrdma_core::wire::{Kind, MAX_PACKET, Nak, Syndrome};
use nfsrdma_core::{Psn, Status, WorkKind};
use nfsrdma_sim::Sent;

/// A warm connection. `keeps` says which of its ends has a reorder buffer.
fn flow(keeps: [bool; 2], change: impl FnOnce(&mut Settings)) -> (Network, Flow) {
    let (mut net, flows) = flows_with(1, change, |config| config.early_resend = true);
    for (end, _) in [flows[0].0, flows[0].1].into_iter().zip(keeps).filter(|(_, keeps)| *keeps) {
        net.device(end).lend_reorder_buffer(vec![0xFF; 256 * (MAX_PACKET + 8)]);
    }
    warm_up(&mut net, flows[0]);
    (net, flows[0])
}

/// Drops the first copy of each of these requests, which count from the next that is sent.
fn lose(net: &mut Network, lost: &[i32]) {
    let (mut lost, mut first) = (lost.to_vec(), None::<Psn>);
    net.drop_if(move |sent| {
        let header = sent.header();
        if header.opcode.is_response() {
            return false;
        }
        let nth = header.psn.distance_from(*first.get_or_insert(header.psn));
        lost.iter().position(|at| *at == nth).map(|at| lost.remove(at)).is_some()
    });
}

/// Writes 100 packets, checks their bytes, and returns how many were retransmitted.
fn resent_for(net: &mut Network, (a, b): Flow, lost: &[i32]) -> u64 {
    let before = net.info(a).counters.packets_resent;
    net.memory(b).fill(0);
    let data = fill(net, a, 0, 100 * KIB);
    lose(net, lost);
    write(net, (a, b), data.len());
    net.run();
    assert_eq!(outcomes(net, a), [(1, WorkKind::Write, Status::Success)]);
    assert!(net.memory(b)[..data.len()] == data);
    net.info(a).counters.packets_resent - before
}

#[test]
fn only_the_lost_packets_are_sent_again_and_no_timer_is_waited_for() {
    // The second first PSN wraps within the message.
    for psn in [100, (1 << 24) - 4096 - 30] {
        let (mut net, flow) = flow([true; 2], |settings| settings.psn = psn);
        let start = net.now();
        assert_eq!(resent_for(&mut net, flow, &[0, 20, 22, 90]), 4);
        let last_ack = net.log.as_ref().unwrap().last().unwrap().time;
        assert!(last_ack.since(start).as_micros() < 200);
    }
}

#[test]
fn a_lost_retransmission_is_repeated_alone() {
    let (mut net, flow) = flow([true; 2], |settings| settings.retry_count = 0);
    assert_eq!(resent_for(&mut net, flow, &[20, 20]), 2);
}

#[test]
fn two_losses_in_a_row_are_congestion() {
    let (mut net, flow) = flow([true; 2], |_| {});
    assert_eq!(resent_for(&mut net, flow, &[20, 21]), 80);
}

#[test]
fn two_losses_in_a_row_wait_for_no_timer_and_a_lost_retransmission_for_the_shortest() {
    for (lost, micros) in [([20, 21], 0..200), ([20, 20], 200..400)] {
        let (mut net, flow) = flow([true; 2], |_| {});
        let start = net.now();
        resent_for(&mut net, flow, &lost);
        let took = net.log.as_ref().unwrap().last().unwrap().time.since(start).as_micros();
        assert!(micros.contains(&took), "{lost:?}: {took}");
    }
}

#[test]
fn lost_retransmissions_count_as_failures() {
    let (mut net, flow) = flow([true; 2], |_| {});
    // A repeat that is overdue fails once, although its second copy gets through.
    let resent = [&[20, 20][..], &[20, 20], &[20]].map(|lost| resent_for(&mut net, flow, lost));
    assert_eq!(resent, [2, 2, 80]);
}

#[test]
fn a_duplicate_nak_changes_nothing() {
    let (mut net, (a, b)) = flow([true; 2], |_| {});
    lose(&mut net, &[20]);
    write(&mut net, (a, b), 100 * KIB);
    while net.info(a).counters.losses == 0 {
        assert!(net.step());
    }
    let is_nak = |sent: &&Sent| sent.header().syndrome == Syndrome::Nak(Nak::Sequence);
    let nak = net.log.iter().flatten().find(is_nak).unwrap().clone();
    (0..3).for_each(|_| _ = net.deliver(&nak.envelope, &nak.bytes));
    net.run();
    let counters = net.info(a).counters;
    assert_eq!((counters.losses, counters.packets_resent, net.completions(a).len()), (1, 1, 1));
    assert_eq!(resent_for(&mut net, (a, b), &[20]), 1);
}

#[test]
fn a_further_gap_is_reported_only_after_a_packet_that_was_sent_alone_has_closed_one() {
    // The PSNs in their order of arrival, whether the last has AckReq, and the PSNs of the NAKs.
    let cases: [(&[u32], bool, &[i32]); 4] = [
        (&[1, 3, 0], true, &[0, 2]),
        (&[1, 3, 0], false, &[0]),
        (&[3, 0], true, &[0]),
        (&[1, 0], true, &[0]),
    ];
    for (arrivals, asks, expected) in cases {
        let (mut net, flows) = flows(1, |settings| settings.psn = 0);
        let (a, b) = flows[0];
        net.device(b).lend_reorder_buffer(vec![0; 8 * (MAX_PACKET + 8)]);
        for &psn in arrivals {
            forge(&mut net, (a, b), 0x0A, psn, &[], |header| header.ack_request = asks && psn == 0)
                .unwrap();
            net.transmit();
        }
        let answers = net.log.iter().flatten().map(Sent::header);
        let naks = answers.filter(|header| header.syndrome == Syndrome::Nak(Nak::Sequence));
        let naks = Vec::from_iter(naks.map(|header| header.psn.distance_from(Psn::new(0))));
        assert_eq!(naks, expected, "{arrivals:?} {asks}");
    }
}

#[test]
fn lone_losses_leave_half_the_window() {
    let (mut net, flow) = flow([true; 2], |_| {});
    (0..10).for_each(|_| assert_eq!(resent_for(&mut net, flow, &[20]), 1));
    assert_eq!(net.info(flow.0).window, 512);
}

#[test]
fn a_responder_that_keeps_nothing_is_seldom_sent_one_packet_alone() {
    let (mut net, flow) = flow([true, false], |_| {});
    let mut tried = Vec::new();
    for nth in 0..12 {
        warm_up(&mut net, flow);
        resent_for(&mut net, flow, &[5]);
        let log = net.log.as_ref().unwrap();
        let writes =
            log.iter().map(|sent| sent.header()).filter(|h| h.opcode.kind() == Kind::Write);
        let writes: Vec<_> = writes.collect();
        // It is in the middle of the message, and asks for an ACK only if it is sent alone.
        if writes.iter().skip(6).any(|again| again.psn == writes[5].psn && again.ack_request) {
            tried.push(nth);
        }
    }
    assert_eq!(tried, [0, 1, 4, 11]);
}

#[test]
fn a_requester_that_goes_back_n_works_with_a_responder_that_keeps() {
    let (mut net, flow) = flow([false, true], |_| {});
    assert!(resent_for(&mut net, flow, &[20, 50]) >= 80);
}

#[test]
fn kept_sends_and_atomics_run_once_each_and_in_order() {
    let (mut net, (a, b)) = flow([true; 2], |_| {});
    net.memory(b).fill(0);
    lose(&mut net, &[0]);
    for id in 0..3 {
        net.post_receive(b, id, &[b.sge(64, 8)]);
        net.post(a, id, Operation::Send, &[a.sge(0, 8)]);
        let add = Operation::FetchAdd { target: b.remote(0), add: 1 };
        net.post(a, 10 + id, add, &[a.sge(8, 8)]);
    }
    net.run();
    assert_eq!(outcomes(&mut net, b), [0, 1, 2].map(|id| (id, WorkKind::Receive, Status::Success)));
    assert!(outcomes(&mut net, a).iter().map(|done| done.0).eq([0, 10, 1, 11, 2, 12]));
    assert_eq!((net.memory(b)[0], net.info(a).counters.packets_resent), (3, 1));
}

#[test]
fn a_reset_forgets_the_kept_packets() {
    let (mut net, flows) = flows(1, |settings| settings.retry_count = 0);
    let (a, b) = flows[0];
    net.device(b).lend_reorder_buffer(vec![0; 256 * (MAX_PACKET + 8)]);
    net.memory(a).fill(1);
    lose(&mut net, &[0]);
    write(&mut net, (a, b), 3 * KIB);
    net.run();
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, Status::RetryExceeded)]);

    let settings = settings(|_| {});
    for end in [a, b] {
        net.device(end).modify_qp(end.qp, &Attributes::to(State::Reset)).unwrap();
        net.initialise(end, &settings);
    }
    net.join(a, b, &settings);
    net.memory(a).fill(2);
    write(&mut net, (a, b), 3 * KIB);
    net.run();
    assert!(net.memory(b)[..3 * KIB] == [2; 3 * KIB]);
}

/// The packets after an RNR NAK are all sent again. If some of them were kept, those that did not fit
/// would look like a loss, and its NAK would use up a transport retry on a link that loses nothing.
#[test]
fn nothing_is_kept_behind_an_rnr_nak() {
    for packets in [2, 3, 7] {
        let (mut net, flows) = flows(1, |settings| settings.retry_count = 0);
        let (a, b) = flows[0];
        net.device(b).lend_reorder_buffer(vec![0; 4 * (MAX_PACKET + 8)]);
        warm_up(&mut net, flows[0]);
        net.post(a, 1, Operation::Send, &[a.sge(0, packets * KIB)]);
        while net.info(a).counters.rnr_naks_received == 0 {
            assert!(net.step());
        }
        net.post_receive(b, 2, &[b.sge(0, packets * KIB)]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Send, Status::Success)]);
        let counters = net.info(a).counters;
        assert_eq!((counters.losses, counters.packets_resent), (0, packets as u64));
    }
}

#[test]
fn an_rnr_nak_forgets_the_packets_that_were_kept_before_it() {
    // The second SEND finds no receive: as it arrives, or as it is taken from the reorder buffer.
    for arrivals in [[0, 2, 1], [2, 1, 0]] {
        let (mut net, flows) = flows(1, |settings| settings.psn = 0);
        let (a, b) = flows[0];
        net.device(b).lend_reorder_buffer(vec![0; 8 * (MAX_PACKET + 8)]);
        net.post_receive(b, 0, &[]);
        arrivals.iter().for_each(|&psn| _ = forge(&mut net, (a, b), 0x04, psn, &[], |_| {}));
        (1..3).for_each(|id| net.post_receive(b, id, &[]));
        forge(&mut net, (a, b), 0x04, 1, &[], |_| {}).unwrap();
        assert_eq!(net.completions(b).len(), 2, "{arrivals:?}");
    }
}

#[test]
fn a_tail_loss_probe_is_no_failure_of_selective_repeat() {
    let (mut net, flow) = flow([true; 2], |_| {});
    (0..3).for_each(|_| _ = resent_for(&mut net, flow, &[99]));
    warm_up(&mut net, flow);
    assert_eq!(resent_for(&mut net, flow, &[5]), 1);
}

#[test]
fn a_nak_for_the_packet_after_one_that_was_sent_alone_goes_back_n() {
    let (mut net, (a, b)) = flow([true; 2], |_| {});
    let first = net.info(a).attributes.send_psn.unwrap();
    net.drop_if(|_| true);
    write(&mut net, (a, b), 10 * KIB);
    net.transmit();
    let resent = [2, 3].map(|nth| {
        answer(&mut net, (b, a), first.plus(nth).value(), Syndrome::Nak(Nak::Sequence)).unwrap();
        net.transmit();
        net.info(a).counters.packets_resent
    });
    assert_eq!(resent, [1, 8]);
}

#[test]
fn go_back_n_halves_a_window_that_has_grown_no_further_than_its_paths_limit() {
    let (mut net, (a, b)) = flow([false; 2], |_| {});
    let first = net.info(a).attributes.send_psn.unwrap();
    write(&mut net, (a, b), 10 * KIB);
    net.transmit();
    answer(&mut net, (b, a), first.value(), Syndrome::Nak(Nak::Sequence)).unwrap();
    assert_eq!(net.info(a).window, 512);
}

#[test]
fn a_batch_that_repeats_kept_packets_has_the_effect_of_its_packets_one_at_a_time() {
    let [batched, singly] = [Some(64 * KIB), None].map(|batch| {
        let (mut net, flow) = flow([false, true], |_| {});
        net.batch = batch;
        resent_for(&mut net, flow, &[20, 21, 22]);
        net.info(flow.1).counters.duplicates
    });
    assert_eq!([batched, singly], [77; 2]);
}
