//! The status of each error, on both sides.

use crate::support::*;
use nfsrdma_core::qp::{Attributes, Failure, QpEvent, State, Violation};
use nfsrdma_core::wire::{Header, Kind, Nak, Syndrome};
use nfsrdma_core::{Status::*, *};
use nfsrdma_sim::{End, Network};

/// A bad request, its length, and the receive that waits for it.
type Setup = fn(&mut Network, End) -> (Operation, usize, Sge);

fn region(net: &mut Network, end: End, length: u64, access: Access) -> Remote {
    Remote {
        address: 0,
        key: net.device(end).register(end.pd, Region::new(0, length, access)).unwrap(),
    }
}

fn restrict(net: &mut Network, end: End, access: Access) {
    let mut attributes = Attributes::default();
    attributes.access = Some(access);
    net.device(end).modify_qp(end.qp, &attributes).unwrap();
}

#[test]
fn a_refused_request_has_the_specified_statuses_changes_no_byte_and_spares_earlier_ones() {
    use {Operation::*, QpEvent::*};
    let access = (RemoteAccess, Flushed, Some(AccessError));
    let invalid = (RemoteInvalidRequest, Flushed, Some(RequestError));
    let cases: [(&str, Setup, _); 14] = [
        (
            "unknown key",
            |_, b| (Write(Remote { address: 0, key: b.key.next() }), 8, b.sge(0, 8)),
            access,
        ),
        (
            "range ends outside",
            |net, b| (Write(region(net, b, 2999, Access::all())), 3000, b.sge(0, 8)),
            access,
        ),
        (
            "address wraps",
            |_, b| (Write(Remote { address: u64::MAX - 3, key: b.key }), 8, b.sge(0, 8)),
            access,
        ),
        (
            "no write right",
            |net, b| {
                (
                    WriteWithImmediate(region(net, b, 99, Access::REMOTE_READ), [0; 4]),
                    8,
                    b.sge(0, 8),
                )
            },
            access,
        ),
        (
            "no read right",
            |net, b| {
                (Read(region(net, b, 99, Access::all() - Access::REMOTE_READ)), 8, b.sge(0, 8))
            },
            access,
        ),
        (
            "no atomic right",
            |net, b| {
                (
                    fetch_add(region(net, b, 99, Access::all() - Access::REMOTE_ATOMIC), 1),
                    8,
                    b.sge(0, 8),
                )
            },
            access,
        ),
        (
            "another domain",
            |net, b| (Write(net.add_end(b.node, &Default::default()).remote(0)), 8, b.sge(0, 8)),
            access,
        ),
        ("misaligned atomic", |_, b| (fetch_add(b.remote(4), 1), 8, b.sge(0, 8)), invalid),
        (
            "queue pair forbids writes",
            |net, b| {
                (restrict(net, b, Access::REMOTE_READ), (Write(b.remote(0)), 8, b.sge(0, 8))).1
            },
            invalid,
        ),
        (
            "queue pair forbids atomics",
            |net, b| {
                (restrict(net, b, Access::REMOTE_READ), (fetch_add(b.remote(0), 1), 8, b.sge(0, 8)))
                    .1
            },
            invalid,
        ),
        (
            "receive too small",
            |_, b| (Send, 9, b.sge(0, 8)),
            (RemoteInvalidRequest, LocalLength, None),
        ),
        (
            "bad key in receive",
            |_, b| (Send, 8, Sge { key: b.key.next(), ..b.sge(0, 8) }),
            (RemoteOperation, LocalProtection, None),
        ),
        (
            "unknown key to invalidate",
            |_, b| (SendWithInvalidate(b.key.next()), 8, b.sge(0, 8)),
            (RemoteInvalidRequest, RemoteInvalidRequest, Some(RequestError)),
        ),
        (
            "lasting key to invalidate",
            |_, b| (SendWithInvalidate(b.key), 8, b.sge(0, 8)),
            (RemoteInvalidRequest, RemoteInvalidRequest, Some(RequestError)),
        ),
    ];
    // The earlier READ's response and the NAK may each be lost, and the statuses stay the same.
    for ((what, setup, (requester, receive, event)), lost) in
        cases.into_iter().flat_map(|case| [0, 1, 2, 3].map(|lost| (case, lost)))
    {
        let (mut net, a, b) = pair(|_| {});
        fill(&mut net, a, 0, 4000);
        let (before, (operation, len, buffer)) = (fill(&mut net, b, 0, 4000), setup(&mut net, b));
        drop_first(&mut net, lost, |header| header.opcode.is_response());
        net.post_receive(b, 1, &[buffer]);
        net.post_receive(b, 2, &[]);
        net.post(a, 1, Read(b.remote(0)), &[a.sge(8000, 100)]);
        net.post(a, 2, operation, &[a.sge(0, len)]);
        net.post(a, 3, Write(b.remote(0)), &[a.sge(0, 100)]);
        net.run();
        let expected = [
            (1, WorkKind::Read, Success),
            (2, operation.kind(), requester),
            (3, WorkKind::Write, Flushed),
        ];
        assert_eq!(outcomes(&mut net, a), expected, "{what}");
        assert_eq!(
            outcomes(&mut net, b),
            [(1, WorkKind::Receive, receive), (2, WorkKind::Receive, Flushed)],
            "{what}"
        );
        assert_eq!(qp_events(&mut net, b), Vec::from_iter(event), "{what}");
        assert!(
            net.memory(b)[..4000] == before && net.memory(a)[8000..8100] == before[..100],
            "{what}"
        );
        assert_eq!([a, b].map(|end| net.info(end).state), [State::Error; 2]);
    }
}

#[test]
fn a_packet_that_breaks_the_rules_is_an_invalid_request() {
    // Each packet is an opcode, a payload length and a RETH length.
    type Packets = &'static [(u8, usize, u32)];
    let cases: [(Packets, Violation, Status); 11] = [
        (&[(0x01, 1024, 0)], Violation::Order, Flushed),
        (&[(0x08, 8, 0)], Violation::Order, Flushed),
        (&[(0x00, 1024, 0), (0x04, 8, 0)], Violation::Order, RemoteInvalidRequest),
        (&[(0x00, 1024, 0), (0x08, 8, 0)], Violation::Order, RemoteInvalidRequest),
        (&[(0x00, 1020, 0)], Violation::Length, Flushed),
        (&[(0x00, 1024, 0), (0x02, 0, 0)], Violation::Length, RemoteInvalidRequest),
        (&[(0x04, 1028, 0)], Violation::Length, Flushed),
        (&[(0x0A, 8, 9)], Violation::Length, Flushed),
        (&[(0x06, 1024, 1024)], Violation::Length, Flushed),
        (&[(0x0C, 0, 8); 5], Violation::Depth, Flushed),
        (&[(0x1D, 0, 7)], Violation::Length, Flushed),
    ];
    for (packets, violation, receive) in cases {
        let (mut net, a, b) = pair(|_| {});
        net.post_receive(b, 1, &[b.sge(0, 4096)]);
        for (psn, &(opcode, len, length)) in (100..).zip(packets) {
            forge(&mut net, (a, b), opcode, psn, &vec![0; len], |header| {
                (header.remote, header.length) = (b.remote(0), length)
            })
            .ok();
        }
        net.run();
        let (psn, nak) =
            (Psn::new(99 + packets.len() as u32), logged(&net, Kind::Ack).pop().unwrap().header());
        assert_eq!((nak.psn, nak.syndrome), (psn, Syndrome::Nak(Nak::InvalidRequest)));
        assert_eq!(net.info(b).failure, Some(Failure::BadRequest(psn, violation)));
        assert_eq!(outcomes(&mut net, b), [(1, WorkKind::Receive, receive)]);
        assert_eq!(qp_events(&mut net, b), [QpEvent::RequestError]);
    }
}

#[test]
fn soft_roce_may_round_its_read_depth_up_to_a_power_of_two() {
    let (mut net, a, b) = pair(|s| s.rd_atomic = 3);
    let read = |header: &mut Header| (header.remote, header.length) = (b.remote(0), 8);
    assert!((100..104).all(|psn| forge(&mut net, (a, b), 0x0C, psn, &[], read).is_ok()));
    assert_eq!(forge(&mut net, (a, b), 0x0C, 104, &[], read), Err(DropReason::Refused));
}

#[test]
fn a_response_that_does_not_suit_its_request_is_a_bad_response() {
    for (read, opcode, len) in
        [(true, 0x10, 4), (true, 0x10, 12), (true, 0x12, 0), (false, 0x10, 8), (false, 0x12, 0)]
    {
        let (mut net, a, b) = pair(|_| {});
        let operation = if read { Operation::Read(b.remote(0)) } else { Operation::Send };
        net.post(a, 1, operation, &[a.sge(0, 8)]);
        net.transmit();
        assert_eq!(
            forge(&mut net, (b, a), 0x11, 101, &[], |_| {}),
            Err(DropReason::Stale),
            "nothing unsent is acknowledged"
        );
        forge(&mut net, (b, a), opcode, 100, &vec![1; len], |header| header.operand = 1).unwrap();
        assert_eq!(outcomes(&mut net, a), [(1, operation.kind(), BadResponse)]);
        assert_eq!(net.memory(a)[..16], [0; 16]);
    }
}

/// Field case 12.
#[test]
fn failed_and_flushed_requests_are_reported_in_order_though_unsignalled() {
    let (mut net, a, _) = pair(|_| {});
    (10..12).for_each(|id| net.post_receive(a, id, &[]));
    for (id, key) in [(1, a.key.next()), (2, a.key), (3, a.key)] {
        let sges = [Sge { key, ..a.sge(0, 8) }];
        net.device(a)
            .post_send(
                a.qp,
                &SendRequest::new(id, Operation::Send, &sges).with_flags(SendFlags::empty()),
            )
            .unwrap();
    }
    net.run();
    let (send, receive) = (WorkKind::Send, WorkKind::Receive);
    let expected = [
        (1, send, LocalProtection),
        (2, send, Flushed),
        (3, send, Flushed),
        (10, receive, Flushed),
        (11, receive, Flushed),
    ];
    assert_eq!(outcomes(&mut net, a), expected);
    net.post(a, 4, Operation::Send, &[]);
    net.post_receive(a, 12, &[]);
    assert_eq!(outcomes(&mut net, a), [(4, send, Flushed), (12, receive, Flushed)]);
    assert!(net.log.unwrap().is_empty());
}

#[test]
fn a_bad_local_key_sends_nothing_and_waits_for_earlier_requests() {
    for read in [false, true] {
        let (mut net, a, b) = pair(|_| {});
        let bad = if read { region(&mut net, a, 99, Access::empty()).key } else { a.key.next() };
        let operation =
            if read { Operation::Read(b.remote(0)) } else { Operation::Write(b.remote(0)) };
        drop_first(&mut net, 2, |_| true);
        net.post(a, 1, fetch_add(b.remote(0), 1), &[a.sge(0, 8)]);
        net.post(a, 2, operation, &[a.sge(0, 2000), Sge { key: bad, ..a.sge(0, 8) }]);
        net.run();
        assert_eq!(
            outcomes(&mut net, a),
            [(1, WorkKind::FetchAdd, Success), (2, operation.kind(), LocalProtection)]
        );
        assert_eq!(net.info(b).attributes.receive_psn, Some(Psn::new(101)));
    }
}

#[test]
fn a_read_with_no_depth_fails_instead_of_waiting_for_ever() {
    let (mut net, a, b) = pair(|s| s.rd_atomic = 0);
    net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 8)]);
    net.run();
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Read, LocalQpOperation)]);
}

/// Field case 17.
#[test]
fn a_path_mtu_above_the_links_is_refused_and_a_mismatch_is_an_error_not_a_hang() {
    let (mut net, large, small) =
        (Network::new(1), settings(|s| s.mtu = Mtu::M4096), settings(|_| {}));
    let jumbo = net.add_node(4096);
    let plain = net.add_node_with(4096, &ObjectCounts::each(2), |config| {
        config.mtu = Mtu::for_link(1500).unwrap()
    });
    let [a, b] = [jumbo, plain].map(|node| net.add_end(node, &small));
    let [rtr, _] = net.steps_to_rts(b, a, &large);
    let error = net.device(b).modify_qp(b.qp, &rtr).unwrap_err();
    assert_eq!(
        (error.to_string().as_str(), net.info(b).state),
        ("path MTU 4096 is above the link's active MTU 1024", State::Init)
    );

    net.aim(a, b, &large);
    net.aim(b, a, &small);
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 2048)]);
    net.run();
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, RemoteInvalidRequest)]);
    assert!(
        [a, b].iter().all(|end| net.info(*end).failure.unwrap().to_string().contains("path MTU"))
    );

    let (mut net, a, b) = pair(|_| {});
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 1025)]);
    net.run();
    assert_eq!(
        Vec::from_iter(logged(&net, Kind::Write).iter().map(|sent| sent.packet().payload.len())),
        [1024, 1]
    );
}

#[test]
fn memory_that_the_host_cannot_reach_is_a_remote_operation_error_and_a_fatal_event() {
    let (mut net, a, b) = pair(|_| {});
    net[b.node].memory.truncate(100);
    net.post(a, 1, Operation::Write(b.remote(200)), &[a.sge(0, 8)]);
    net.run();
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, RemoteOperation)]);
    assert_eq!(qp_events(&mut net, b), [QpEvent::Fatal]);
}
