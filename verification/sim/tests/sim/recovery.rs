//! Duplicates, retransmission and the PSN wrap: field cases 1 to 9.

use crate::support::*;
use nfsrdma_core::qp::{QpEvent, State};
use nfsrdma_core::wire::{Kind, Nak, Syndrome};
use nfsrdma_core::{Status::*, *};
use nfsrdma_sim::Network;

/// Field case 8 asks for groups A and B from each of these.
const FIRST_PSNS: [u32; 3] = [100, 0xFF_FFFE, 0x7F_FFFE];

fn at(first: u32, offset: u32) -> Psn {
    Psn::new(first).plus(offset)
}

/// Field case 1.
#[test]
fn duplicate_atomic_is_answered_without_running_again() {
    for (first, swap) in FIRST_PSNS.into_iter().flat_map(|first| [(first, false), (first, true)]) {
        let (mut net, a, b) = pair(|s| s.psn = first);
        net.memory(b)[..8].copy_from_slice(&10u64.to_ne_bytes());
        (0..2).for_each(|id| net.post_receive(b, id, &[b.sge(64, 8)]));
        drop_first(&mut net, 2, |header| header.opcode.kind() == Kind::AtomicAck);
        let target = b.remote(0);
        let atomic = if swap {
            Operation::CompareSwap { target, compare: 10, swap: 15 }
        } else {
            fetch_add(target, 5)
        };
        net.post(a, 1, atomic, &[a.sge(0, 8)]);
        net.post(a, 2, Operation::Send, &[a.sge(8, 8)]);
        net.run();
        let replays = logged(&net, Kind::AtomicAck)
            .into_iter()
            .map(|sent| (sent.header().psn, sent.header().operand));
        assert_eq!(Vec::from_iter(replays), [(at(first, 0), 10); 3]);
        assert_eq!((word(&mut net, a, 0), word(&mut net, b, 0)), (10, 15));
        assert_eq!(
            outcomes(&mut net, a),
            [(1, atomic.kind(), Success), (2, WorkKind::Send, Success)]
        );
        assert_eq!(outcomes(&mut net, b), [(0, WorkKind::Receive, Success)]);
    }
}

/// Field case 2.
#[test]
fn a_send_behind_a_retried_read_is_delivered_once() {
    for first in FIRST_PSNS {
        let (mut net, a, b) = pair(|s| s.psn = first);
        (0..2).for_each(|id| net.post_receive(b, id, &[b.sge(1024, 8)]));
        drop_first(&mut net, 1, |header| header.opcode.kind() == Kind::ReadResponse);
        net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 512)]);
        net.post(a, 2, Operation::Send, &[a.sge(1024, 8)]);
        net.run();
        assert_eq!(
            (psns(&net, Kind::ReadRequest, first), psns(&net, Kind::Send, first)),
            (vec![0, 0], vec![1, 1])
        );
        assert_eq!(outcomes(&mut net, b), [(0, WorkKind::Receive, Success)]);
        assert_eq!(net.info(b).attributes.receive_psn, Some(at(first, 2)));
        assert_eq!(net.completions(a).len(), 2);
    }
}

/// Field case 3.
#[test]
fn a_read_holds_no_region_and_its_duplicate_gets_no_data_after_deregistration() {
    for first in FIRST_PSNS {
        let (mut net, a, b) = pair(|s| s.psn = first);
        let key = net.device(b).register(b.pd, Region::new(0, 4096, Access::REMOTE_READ)).unwrap();
        net.post(a, 1, Operation::Read(Remote { address: 0, key }), &[a.sge(0, 4096)]);
        net.run();
        net.device(b).deregister(key).unwrap();
        let request = logged(&net, Kind::ReadRequest).remove(0);
        net.log = Some(Vec::new());
        net.deliver(&request.envelope, &request.bytes).unwrap();
        net.run();
        let answers = net
            .log
            .iter()
            .flatten()
            .map(|sent| (sent.header().syndrome, sent.packet().payload.len()));
        assert_eq!(Vec::from_iter(answers), [(Syndrome::Nak(Nak::RemoteAccess), 0)]);

        // A stray copy of a READ that has completed harms neither end.
        net.post(a, 2, Operation::Read(b.remote(0)), &[a.sge(0, 8)]);
        net.run();
        assert_eq!(
            outcomes(&mut net, a),
            [(1, WorkKind::Read, Success), (2, WorkKind::Read, Success)]
        );
    }
}

/// Field case 3.
#[test]
fn deregistering_in_the_middle_of_a_response_stops_it_at_once() {
    for first in FIRST_PSNS {
        let (mut net, a, b) = pair(|s| s.psn = first);
        let key =
            net.device(b).register(b.pd, Region::new(0, 1 << 20, Access::REMOTE_READ)).unwrap();
        net.faults.refuse = 0.2;
        net.post(a, 1, Operation::Read(Remote { address: 0, key }), &[a.sge(0, 1 << 20)]);
        while logged(&net, Kind::ReadResponse).len() < 100 {
            net.step();
        }
        net.device(b).deregister(key).unwrap();
        let responses = logged(&net, Kind::ReadResponse).len();
        net.run();
        assert_eq!(logged(&net, Kind::ReadResponse).len(), responses);
        assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Read, RemoteAccess)]);
        assert_eq!(qp_events(&mut net, b), [QpEvent::AccessError]);
    }
}

/// Field case 4.
#[test]
fn a_partly_received_read_is_resumed_where_it_stopped() {
    for first in FIRST_PSNS {
        let (mut net, a, b) = lone_pair(|s| s.psn = first);
        let data = fill(&mut net, b, 0, 8192);
        let mut losses = vec![at(first, 6), at(first, 3)];
        let mut requests = 0;
        net.drop_if(move |sent| {
            requests += usize::from(sent.header().opcode.kind() == Kind::ReadRequest);
            let due =
                sent.header().opcode.kind() == Kind::ReadResponse && requests + losses.len() == 3;
            losses.pop_if(|lost| due && *lost == sent.header().psn).is_some()
        });
        net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 8192)]);
        net.run();
        let asked = logged(&net, Kind::ReadRequest).into_iter().map(|sent| sent.header());
        let expected =
            [(at(first, 0), 0, 8192), (at(first, 3), 3072, 5120), (at(first, 6), 6144, 2048)];
        assert_eq!(
            Vec::from_iter(asked.map(|header| (header.psn, header.remote.address, header.length))),
            expected
        );
        assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Read, Success)]);
        assert_eq!(net.memory(a)[..8192], data);
    }
}

/// Field case 4.
#[test]
fn an_ack_beyond_a_read_completes_only_what_is_before_it() {
    for first in FIRST_PSNS {
        let (mut net, a, b) = pair(|s| s.psn = first);
        net.faults.partitioned = true;
        for (id, operation) in [
            (0, Operation::Write(b.remote(0))),
            (1, Operation::Read(b.remote(0))),
            (2, Operation::Write(b.remote(0))),
        ] {
            net.post(a, id, operation, &[a.sge(0, 8)]);
        }
        net.transmit();
        net.log = Some(Vec::new());
        forge(&mut net, (b, a), 0x11, first + 2, &[], |_| {}).unwrap_err();
        net.transmit();
        assert_eq!(outcomes(&mut net, a), [(0, WorkKind::Write, Success)]);
        assert_eq!(
            (psns(&net, Kind::ReadRequest, first), psns(&net, Kind::Write, first)),
            (vec![1], vec![2])
        );
    }
}

/// Field case 5.
#[test]
fn one_loss_costs_one_retry() {
    for (first, kind) in
        FIRST_PSNS.into_iter().flat_map(|first| [(first, Kind::ReadResponse), (first, Kind::Write)])
    {
        let (mut net, a, b) = lone_pair(|s| (s.psn, s.retry_count) = (first, 2));
        drop_first(&mut net, 1, move |header| {
            header.opcode.kind() == kind && header.psn == at(first, 1)
        });
        let operation = if kind == Kind::Write {
            Operation::Write(b.remote(0))
        } else {
            Operation::Read(b.remote(0))
        };
        net.post(a, 1, operation, &[a.sge(0, 65_536)]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(1, operation.kind(), Success)]);
        assert_eq!((net.info(a).counters.losses, net.info(a).counters.timeouts), (1, 0));
        assert_eq!(
            psns(&net, Kind::ReadRequest, first),
            if kind == Kind::Write { vec![] } else { vec![0, 1] }
        );
    }
}

/// Field case 5.
#[test]
fn a_dead_peer_gets_one_try_more_than_the_retry_count_and_7_is_not_for_ever() {
    for (first, retry_count) in
        FIRST_PSNS.into_iter().zip([7, 0, 3]).chain(FIRST_PSNS.map(|first| (first, 7)))
    {
        let (mut net, a, _) = pair(|s| (s.psn, s.retry_count) = (first, retry_count));
        net.faults.partitioned = true;
        net.post(a, 1, Operation::Send, &[]);
        net.run();
        assert_eq!(psns(&net, Kind::Send, first), vec![0; usize::from(retry_count) + 1]);
        let sent = logged(&net, Kind::Send).into_iter().map(|sent| sent.time);
        let times = Vec::from_iter(sent.chain([net.now()]).map(|time| time.as_nanos()));
        // Each wait, in halves of the timeout. All but the first have up to one more of jitter.
        let halves = times.windows(2).map(|pair| (pair[1] - pair[0]) / (2048 << 14));
        assert!(halves.eq([2, 3, 4, 5, 6, 6, 6, 6].into_iter().take(times.len() - 1)), "{times:?}");
        assert_eq!(times[1], 4096 << 14);
        assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Send, RetryExceeded)]);
    }
}

/// Field case 6.
#[test]
fn queue_pairs_on_one_device_and_one_joined_to_itself_never_stop() {
    for (first, to_itself) in
        FIRST_PSNS.into_iter().flat_map(|first| [(first, false), (first, true)])
    {
        let (settings, mut net) = (settings(|s| s.psn = first), Network::new(1));
        let node = net.add_node(4096);
        let a = net.add_end(node, &settings);
        let b = if to_itself { a } else { net.add_end(node, &settings) };
        net.join(a, b, &settings);
        let operations = [
            Operation::Send,
            Operation::Write(b.remote(64)),
            Operation::Read(b.remote(64)),
            fetch_add(b.remote(0), 1),
        ];
        for _ in 0..1000 {
            for _ in 0..10 {
                net.post_receive(b, 0, &[b.sge(128, 8)]);
                operations
                    .iter()
                    .for_each(|operation| net.post(a, 0, *operation, &[a.sge(256, 8)]));
            }
            net.run();
            let completions = [net.completions(a), net.completions(b)].concat();
            assert_eq!(completions.iter().filter(|done| done.status == Success).count(), 50);
        }
        assert_eq!(word(&mut net, b, 0), 10_000);
    }
}

/// Field case 7.
#[test]
fn a_lone_local_invalidate_completes_with_no_packet_and_no_time() {
    let (mut net, a, _) = pair(|_| {});
    let mut region = Region::new(0, 8, Access::empty());
    region.invalidatable = true;
    let key = net.device(a).register(a.pd, region).unwrap();
    net.post(a, 1, Operation::LocalInvalidate(key), &[]);
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::LocalInvalidate, Success)]);
    assert!(!net.step() && net.log.unwrap().is_empty());
}

/// Field case 8.
#[test]
fn the_ack_for_a_duplicate_at_the_wrap_has_its_psn_and_clean_neighbours() {
    let (mut net, a, b) = pair(|s| s.psn = 0xFF_FFFF);
    (0..2).for_each(|id| net.post_receive(b, id, &[]));
    drop_first(&mut net, 1, |header| header.opcode.kind() == Kind::Ack);
    net.post(a, 1, Operation::Send, &[]);
    net.run();
    let acks = logged(&net, Kind::Ack);
    assert_eq!((acks.len(), &acks[1].bytes[8..16]), (2, &[0, 0xFF, 0xFF, 0xFF, 0x1F, 0, 0, 1][..]));
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Send, Success)]);
    assert_eq!(outcomes(&mut net, b), [(0, WorkKind::Receive, Success)]);
}

/// Field case 9.
#[test]
fn empty_requests_need_no_key_take_one_psn_and_can_be_retried() {
    let (mut net, a, b) = pair(|_| {});
    (0..2).for_each(|id| net.post_receive(b, id, &[]));
    let nowhere = Remote::default();
    for operation in [
        Operation::Read(nowhere),
        Operation::Write(nowhere),
        Operation::WriteWithImmediate(nowhere, *b"abcd"),
    ] {
        assert_eq!(net.completions(b), []);
        drop_first(&mut net, 1, |header| header.opcode.is_response());
        net.post(a, 1, operation, &[]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(1, operation.kind(), Success)]);
    }
    assert_eq!(
        (psns(&net, Kind::ReadRequest, 100), psns(&net, Kind::Write, 100)),
        (vec![0, 0], vec![1, 1, 2, 2])
    );
    let [done] = net.completions(b).try_into().unwrap();
    assert_eq!(
        (done.kind, done.length, done.immediate),
        (WorkKind::ReceiveWrite, 0, Some(*b"abcd"))
    );
}

/// Field case 16.
#[test]
fn the_migration_bit_and_the_source_port_change_nothing() {
    let exchange = |migrated: bool, source_port: u16| {
        let (mut net, a, b) = pair(|_| {});
        net.drop_if(|_| true);
        fill(&mut net, a, 0, 3000);
        net.post_receive(b, 1, &[b.sge(0, 3000)]);
        for operation in
            [Operation::Send, Operation::Write(b.remote(4000)), Operation::Read(b.remote(0))]
        {
            net.post(a, 1, operation, &[a.sge(0, 3000)]);
        }
        for _ in 0..2 {
            net.transmit();
            for mut sent in net.log.replace(Vec::new()).unwrap() {
                (sent.envelope.source_port, sent.bytes[1]) =
                    (source_port, sent.bytes[1] | u8::from(migrated) << 6);
                wire::icrc::seal(&wire::icrc::portable, &sent.envelope, &mut sent.bytes);
                net.deliver(&sent.envelope, &sent.bytes).unwrap();
            }
        }
        (net.completions(a), net.completions(b), net.memory(b)[..8000].to_vec())
    };
    let plain = exchange(false, 4791);
    assert_eq!((plain.0.len(), plain.1.len()), (3, 1));
    assert!(
        [exchange(true, 4791), exchange(false, 0), exchange(true, 0xC123)]
            .iter()
            .all(|other| *other == plain)
    );
}

#[test]
fn a_duplicate_write_is_never_acknowledged_with_a_reads_psn() {
    let (mut net, a, b) = pair(|_| {});
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 8)]);
    net.post(a, 2, Operation::Read(b.remote(0)), &[a.sge(0, 8)]);
    net.run();
    let write = logged(&net, Kind::Write).remove(0);
    net.deliver(&write.envelope, &write.bytes).unwrap();
    net.run();
    assert_eq!(psns(&net, Kind::Ack, 100), [0]);
}

#[test]
fn a_resumed_read_may_be_answered_with_middle_and_last_as_soft_roce_does() {
    let (mut net, a, b) = pair(|_| {});
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 2049)]);
    net.transmit();
    for (opcode, psn, len) in [(0x0D, 100, 1024), (0x0F, 102, 1), (0x0E, 101, 1024), (0x0F, 102, 1)]
    {
        forge(&mut net, (b, a), opcode, psn, &vec![psn as u8; len], |_| {}).ok();
        net.transmit();
    }
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Read, Success)]);
    assert_eq!(net.memory(a)[..2050], [&[100; 1024][..], &[101; 1024], &[102, 0]].concat());
}

#[test]
fn a_timeout_of_zero_waits_without_a_timer_and_says_so() {
    let (mut net, a, _) = pair(|s| s.timeout = 0);
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Send, &[]);
    net.run();
    let wait = net.waiting_for(a).unwrap();
    assert_eq!((wait.retries_left, wait.next_retry, net.info(a).state), (None, None, State::Rts));
}
