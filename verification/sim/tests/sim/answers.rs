//! What the requester believes of an answer, and what the responder still answers.

use crate::support::*;
use nfsrdma_core::qp::{Attributes, Failure, QpEvent, State, Violation};
use nfsrdma_core::wire::{Kind, Nak, Syndrome};
use nfsrdma_core::*;
use nfsrdma_sim::{End, Network};

/// A pair with no retries, in which `a` has sent PSNs 100 to 102, and all are lost.
fn in_flight() -> (Network, End, End) {
    let (mut net, a, b) = pair(|s| s.retry_count = 0);
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 3000)]);
    net.transmit();
    (net, a, b)
}

fn ask_to_read(net: &mut Network, ends: (End, End), psn: u32, key: Key) -> Result<(), DropReason> {
    forge(net, ends, 0x0C, psn, &[], |header| {
        (header.remote, header.length) = (Remote { address: 0, key }, 8)
    })
}

#[test]
fn an_answer_to_a_packet_that_was_never_sent_is_stale() {
    let (mut net, a, b) = in_flight();
    let sequence = Syndrome::Nak(Nak::Sequence);
    for (psn, syndrome) in [(103, Syndrome::ACK), (104, Syndrome::ACK), (104, sequence)] {
        assert_eq!(answer(&mut net, (b, a), psn, syndrome), Err(DropReason::Stale));
    }
    assert_eq!(net.completions(a), []);
}

#[test]
fn a_nak_that_asks_for_the_next_new_packet_is_an_ack_and_no_loss() {
    let (mut net, a, b) = in_flight();
    answer(&mut net, (b, a), 103, Syndrome::Nak(Nak::Sequence)).unwrap();
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, Status::Success)]);
    assert_eq!((net.info(a).state, net.info(a).counters.losses), (State::Rts, 0));
}

#[test]
fn an_ack_for_part_of_a_message_leaves_the_timer_running() {
    let (mut net, a, b) = in_flight();
    answer(&mut net, (b, a), 100, Syndrome::ACK).unwrap();
    net.run();
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, Status::RetryExceeded)]);
    assert_eq!(answer(&mut net, (b, a), 102, Syndrome::ACK), Err(DropReason::WrongState));
}

#[test]
fn a_refusal_says_what_to_check() {
    for (nak, advice) in [
        (Nak::RemoteAccess, "check the R_Key"),
        (Nak::RemoteOperation, "it failed, perhaps on a bad key in its receive"),
        (Nak::InvalidRequest, "it is invalid there"),
    ] {
        let (mut net, a, b) = in_flight();
        answer(&mut net, (b, a), 100, Syndrome::Nak(nak)).unwrap();
        let cause = net.info(a).failure.unwrap().to_string();
        assert!(cause.starts_with(&format!("peer refused PSN 100: {advice}")), "{cause}");
    }
}

#[test]
fn a_queue_pair_that_is_stopped_sends_no_data_that_it_owed() {
    let (mut net, a, b) = pair(|_| {});
    ask_to_read(&mut net, (a, b), 100, b.key).unwrap();
    net.device(b).modify_qp(b.qp, &Attributes::to(State::Error)).unwrap();
    net.run();
    assert_eq!((net.info(b).failure, net.log), (Some(Failure::Stopped), Some(vec![])));
}

#[test]
fn a_repeated_read_gets_no_data_once_the_queue_pair_forbids_reads() {
    let (mut net, a, b) = pair(|_| {});
    ask_to_read(&mut net, (a, b), 100, b.key).unwrap();
    net.run();
    let mut forbid = Attributes::default();
    forbid.access = Some(Access::REMOTE_WRITE);
    net.device(b).modify_qp(b.qp, &forbid).unwrap();
    assert_eq!(ask_to_read(&mut net, (a, b), 100, b.key), Err(DropReason::Stale));
    net.run();
    assert_eq!(psns(&net, Kind::ReadResponse, 100), [0]);
}

#[test]
fn no_read_is_answered_behind_one_whose_key_has_gone() {
    let (mut net, a, b) = pair(|_| {});
    let key = net.device(b).register(b.pd, Region::new(0, 8, Access::REMOTE_READ)).unwrap();
    ask_to_read(&mut net, (a, b), 100, key).unwrap();
    ask_to_read(&mut net, (a, b), 101, b.key).unwrap();
    net.device(b).deregister(key).unwrap();
    net.run();
    assert_eq!(
        (psns(&net, Kind::Ack, 100), psns(&net, Kind::ReadResponse, 100)),
        (vec![0], vec![])
    );
}

#[test]
fn only_the_rest_of_a_write_may_follow_its_first_packet_and_the_event_comes_at_once() {
    // WRITE First again, and SEND Last.
    for opcode in [0x06, 0x02] {
        let (mut net, a, b) = pair(|_| {});
        net.post_receive(b, 1, &[b.sge(0, 4096)]);
        let packet = |net: &mut Network, opcode, psn| {
            forge(net, (a, b), opcode, psn, &[0; 1024], |header| {
                (header.remote, header.length) = (b.remote(0), 4096)
            })
        };
        packet(&mut net, 0x06, 100).unwrap();
        assert_eq!(qp_events(&mut net, b), []);
        assert_eq!(packet(&mut net, opcode, 101), Err(DropReason::Refused));
        assert_eq!(qp_events(&mut net, b), [QpEvent::RequestError]);
        assert_eq!(net.info(b).failure, Some(Failure::BadRequest(Psn::new(101), Violation::Order)));
    }
}

/// Its key was never checked, so it has no location that a host could trust.
#[test]
fn an_empty_write_never_reaches_memory() {
    struct Unreachable;
    impl Memory for Unreachable {
        fn read(&mut self, _: u64, _: &mut [u8]) -> Result<(), MemoryFault> {
            Err(MemoryFault)
        }

        fn write(&mut self, _: u64, _: &[u8]) -> Result<(), MemoryFault> {
            Err(MemoryFault)
        }
    }
    let (mut net, a, b) = pair(|_| {});
    net.post(a, 1, Operation::Write(Remote::default()), &[]);
    net.transmit();
    let (sent, now) = (logged(&net, Kind::Write).remove(0), net.now());
    assert_eq!(net.device(b).receive(now, &mut Unreachable, &sent.envelope, &sent.bytes), Ok(()));
}
