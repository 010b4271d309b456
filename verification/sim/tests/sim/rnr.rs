//! RNR retry and shared receive queues.

use crate::support::*;
use nfsrdma_core::qp::{Attributes, QpEvent, State};
use nfsrdma_core::wire::{Kind, Nak, Position, Syndrome};
use nfsrdma_core::{Status::*, *};
use std::time::Duration;

/// Field case 10.
#[test]
fn rnr_waits_are_whole_and_spend_only_rnr_retries() {
    for receive_comes in [true, false] {
        let (mut net, a, b) =
            pair(|s| (s.min_rnr_timer, s.timeout, s.retry_count, s.rnr_retry) = (26, 10, 1, 2));
        net.post(a, 1, Operation::Send, &[]);
        net.run_for(Duration::from_millis(150));
        if receive_comes {
            net.post_receive(b, 1, &[]);
        }
        net.run();
        let times: Vec<_> = logged(&net, Kind::Send).iter().map(|sent| sent.time).collect();
        assert!(
            times.len() == 3
                && times
                    .windows(2)
                    .all(|pair| pair[1].since(pair[0]) >= Duration::from_micros(81_920))
        );
        assert_eq!(
            outcomes(&mut net, a),
            [(1, WorkKind::Send, if receive_comes { Success } else { RnrRetryExceeded })]
        );
    }
}

#[test]
fn each_rnr_retry_count_gives_one_try_more_and_progress_reloads_it() {
    for rnr_retry in 0..7 {
        let (mut net, a, b) = pair(|s| s.rnr_retry = rnr_retry);
        (0..2).for_each(|id| net.post(a, id, Operation::Send, &[]));
        while net.info(a).counters.rnr_naks_received < rnr_retry.into() {
            net.step();
        }
        net.post_receive(b, 1, &[]);
        net.run();
        assert_eq!(
            outcomes(&mut net, a),
            [(0, WorkKind::Send, Success), (1, WorkKind::Send, RnrRetryExceeded)]
        );
        assert_eq!(net.info(a).counters.rnr_naks_received, u32::from(rnr_retry) * 2 + 1);
    }
}

#[test]
fn losses_during_an_unlimited_rnr_wait_do_not_add_up_to_a_dead_peer() {
    let (mut net, a, b) = pair(|_| {});
    net.faults.loss = 0.05;
    net.post(a, 1, Operation::Send, &[]);
    net.run_for(Duration::from_secs(10));
    net.post_receive(b, 1, &[]);
    net.run();
    assert!(net.info(a).counters.timeouts > 20);
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Send, Success)]);
}

#[test]
fn the_sequence_nak_that_soft_roce_sends_after_an_rnr_nak_does_not_cut_the_wait_short() {
    let (mut net, a, b) = pair(|s| (s.min_rnr_timer, s.retry_count) = (26, 0));
    (0..2).for_each(|id| net.post(a, id, Operation::Send, &[]));
    net.run_for(Duration::from_millis(1));
    forge(&mut net, (b, a), 0x11, 100, &[], |header| {
        header.syndrome = Syndrome::Nak(Nak::Sequence)
    })
    .unwrap();
    net.run_for(Duration::from_millis(80));
    assert_eq!((psns(&net, Kind::Send, 100), net.completions(a)), (vec![0, 1], vec![]));
}

#[test]
fn a_write_with_immediate_takes_its_receive_at_its_last_packet() {
    let (mut net, a, b) = pair(|_| {});
    let data = fill(&mut net, a, 0, 2500);
    net.post(a, 1, Operation::WriteWithImmediate(b.remote(0), *b"imm!"), &[a.sge(0, 2500)]);
    net.run_for(Duration::from_micros(100));
    net.post_receive(b, 2, &[]);
    net.run();
    assert_eq!(psns(&net, Kind::Write, 100), [0, 1, 2, 2]);
    let [done] = net.completions(b).try_into().unwrap();
    assert_eq!(
        (done.id, done.kind, done.length, done.immediate),
        (2, WorkKind::ReceiveWrite, 2500, Some(*b"imm!"))
    );
    assert_eq!(net.memory(b)[..2500], data);
}

/// Field case 11, and the same with a reset or destroyed queue pair, which completes nothing.
#[test]
fn a_queue_pair_that_ends_in_mid_message_leaks_no_srq_buffer() {
    for ending in [Some(State::Error), Some(State::Reset), None] {
        let mut rig = Shared::new(8, |s| (s.rnr_retry, s.retry_count) = (0, 0));
        (0..8).for_each(|id| rig.post(id));
        let Shared { mut net, pairs: [(a, b), (c, d)], .. } = rig;
        net.drop_if(|sent| {
            matches!(sent.header().opcode.position(), Position::Middle | Position::Last)
        });
        net.post(a, 1, Operation::Send, &[a.sge(0, 3072)]);
        net.run();
        match ending {
            Some(state) => net.device(b).modify_qp(b.qp, &Attributes::to(state)).unwrap(),
            None => drop(net.device(b).destroy_qp(b.qp).unwrap()),
        }
        let flushed = ending == Some(State::Error);
        assert_eq!(
            outcomes(&mut net, b),
            Vec::from_iter(flushed.then_some((0, WorkKind::Receive, Flushed)))
        );
        assert_eq!(qp_events(&mut net, b), Vec::from_iter(flushed.then_some(QpEvent::LastReceive)));

        (0..9).for_each(|id| net.post(c, id, Operation::Send, &[]));
        net.run();
        assert_eq!(
            outcomes(&mut net, d),
            Vec::from_iter((flushed.into()..8).map(|id| (id, WorkKind::Receive, Success)))
        );
    }
}

#[test]
fn the_srq_limit_fires_once_when_the_count_falls_below_it() {
    let mut rig = Shared::new(8, |_| {});
    (0..8).for_each(|id| rig.post(id));
    let Shared { mut net, srq, owner, pairs: [(a, b)] } = rig;
    assert!(net.device(b).set_srq_limit(srq, 9).is_err());
    net.device(b).set_srq_limit(srq, 6).unwrap();
    for left in (0..8).rev() {
        net.post(a, 0, Operation::Send, &[]);
        net.run();
        assert_eq!(net.events(b.node), Vec::from_iter((left == 5).then_some(Event::SrqLimit(srq))));
        let info = net.device(b).srq_info(srq).unwrap();
        assert_eq!((info.posted, info.limit), (left, if left > 5 { 6 } else { 0 }));
    }
    assert!(net.device(b).post_receive(b.qp, 0, &[]).is_err());
    assert_eq!(net.device(owner).destroy_srq(srq).err(), Some(Error::InUse(Resource::Srq)));
}

#[test]
fn interleaved_messages_each_fill_their_own_srq_buffer() {
    let mut rig = Shared::new(2, |_| {});
    (0..2).for_each(|id| rig.post(id));
    let Shared { mut net, pairs: [(a, b), (c, d)], .. } = rig;
    let (slow, quick) = (fill(&mut net, a, 0, 3000), fill(&mut net, c, 4000, 2000));
    drop_first(&mut net, 1, |header| header.opcode.position() == Position::Middle);
    net.post(a, 1, Operation::Send, &[a.sge(0, 3000)]);
    net.post(c, 1, Operation::Send, &[c.sge(4000, 2000)]);
    net.run();
    assert_eq!(
        [outcomes(&mut net, b), outcomes(&mut net, d)],
        [0, 1].map(|id| [(id, WorkKind::Receive, Success)])
    );
    let memory = net.memory(b);
    assert_eq!((&memory[..3000], &memory[4096..6096]), (&slow[..], &quick[..]));
}
