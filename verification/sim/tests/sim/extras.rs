//! ATOMIC WRITE, FLUSH, zero-based windows, resizing an SRQ and multicast.

use crate::support::*;
use nfsrdma_core::qp::{Attributes, State};
use nfsrdma_core::wire::icrc::{self, Checker};
use nfsrdma_core::wire::{Kind, MAX_PACKET, Route, Service};
use nfsrdma_core::{Status::*, *};
use nfsrdma_sim::{End, Network};

#[test]
fn an_atomic_write_whose_response_is_lost_is_not_stored_again() {
    let (mut net, a, b) = pair(|_| {});
    drop_first(&mut net, 1, |header| header.opcode.kind() == Kind::ReadResponse);
    net.post(a, 1, Operation::AtomicWrite { target: b.remote(8), value: *b"12345678" }, &[]);
    while net.memory(b)[8..16] != *b"12345678" {
        assert!(net.step());
    }
    net.memory(b)[8] = 0;
    net.run();
    assert_eq!((logged(&net, Kind::AtomicWrite).len(), net.memory(b)[8]), (2, 0));
    let done = net.completions(a)[0];
    assert_eq!((done.kind, done.status, done.length), (WorkKind::AtomicWrite, Success, 8));

    net.post(a, 2, Operation::AtomicWrite { target: b.remote(20), value: [1; 8] }, &[]);
    net.run();
    assert_eq!(outcomes(&mut net, a), [(2, WorkKind::AtomicWrite, RemoteInvalidRequest)]);
    assert_eq!(net.memory(b)[16..32], [0; 16]);
}

#[test]
fn a_flush_needs_its_right_its_range_and_memory_that_can_do_it() {
    let (global, whole) = (FlushScope::GLOBAL, FlushScope::GLOBAL | FlushScope::WHOLE_REGION);
    let cases = [
        (Access::FLUSH_GLOBAL, global, 64, Success),
        (Access::FLUSH_GLOBAL, whole, 65, Success),
        (Access::FLUSH_GLOBAL, global, 65, RemoteAccess),
        (Access::FLUSH_GLOBAL, FlushScope::PERSISTENT, 64, RemoteAccess),
        (Access::all(), global, 64, RemoteAccess),
        (Access::all(), whole, 0, RemoteAccess),
    ];
    for (access, scope, length, status) in cases {
        let (mut net, a, b) = pair(|_| {});
        let mut rights = Attributes::to(State::Rts);
        rights.access = Some(Access::FLUSH_GLOBAL);
        net.device(b).modify_qp(b.qp, &rights).unwrap();
        let key = net.device(b).register(b.pd, Region::new(0, 64, access)).unwrap();
        net.post(a, 1, Operation::Flush { target: Remote { address: 0, key }, length, scope }, &[]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Flush, status)], "{scope:?} {length}");
    }
}

#[test]
fn a_flush_finds_the_icrc_that_its_peer_takes_and_keeps_it() {
    for (peer_is_rxe, resent) in [(false, 0), (true, 1)] {
        let (mut net, a, b) = pair(|_| {});
        let mut rights = Attributes::to(State::Rts);
        rights.access = Some(Access::FLUSH_GLOBAL);
        net.device(b).modify_qp(b.qp, &rights).unwrap();
        let key = net.device(b).register(b.pd, Region::new(0, 64, Access::FLUSH_GLOBAL)).unwrap();
        net.drop_if(move |sent| {
            let is_standard = Checker::new(&icrc::portable).check(&sent.envelope, &sent.bytes);
            sent.header().opcode.kind() == Kind::Flush && is_standard == peer_is_rxe
        });
        let (target, scope) = (Remote { address: 0, key }, FlushScope::GLOBAL);
        (0..3).for_each(|id| net.post(a, id, Operation::Flush { target, length: 8, scope }, &[]));
        net.run();
        assert_eq!(outcomes(&mut net, a), [0, 1, 2].map(|id| (id, WorkKind::Flush, Success)));
        let before = net.info(a).counters.packets_resent;
        assert_eq!(before.min(1), resent);
        net.post(a, 3, Operation::Flush { target, length: 8, scope }, &[]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(3, WorkKind::Flush, Success)]);
        assert_eq!(net.info(a).counters.packets_resent, before);
    }
}

#[test]
fn a_lost_flush_is_retransmitted_with_each_icrc_in_turn_and_no_other_is_taken() {
    let (mut net, a, b) = pair(|_| {});
    drop_first(&mut net, 3, |header| header.opcode.kind() == Kind::Flush);
    let flush = Operation::Flush { target: b.remote(0), length: 8, scope: FlushScope::GLOBAL };
    net.post(a, 1, flush, &[]);
    net.run();
    let mut sent = logged(&net, Kind::Flush);
    let is_standard =
        |sent: &nfsrdma_sim::Sent| Checker::new(&icrc::portable).check(&sent.envelope, &sent.bytes);
    assert_eq!(Vec::from_iter(sent.iter().map(is_standard)), [true, false, true, false]);
    *sent[1].bytes.last_mut().unwrap() ^= 1;
    assert_eq!(net.deliver(&sent[1].envelope, &sent[1].bytes), Err(DropReason::BadIcrc));
}

#[test]
fn only_a_flush_may_have_the_icrc_that_covers_it_twice() {
    let (mut net, a, b) = pair(|_| {});
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    net.run();
    let mut sent = logged(&net, Kind::Write).remove(0);
    let (body, trailer) = sent.bytes.split_last_chunk_mut().unwrap();
    *trailer = icrc::portable(u32::from_le_bytes(*trailer), body).to_le_bytes();
    assert_eq!(net.deliver(&sent.envelope, &sent.bytes), Err(DropReason::BadIcrc));
}

#[test]
fn only_a_type_2_window_can_be_zero_based() {
    for (kind, status) in [(WindowType::Two, Success), (WindowType::One, Bind)] {
        let (mut net, a, b) = pair(|_| {});
        let window = net.device(b).create_window(b.pd, kind).unwrap().next();
        let access = Access::REMOTE_WRITE | Access::ZERO_BASED;
        let binding = WindowBinding { window, region: b.key, address: 1000, length: 16, access };
        net.post(b, 1, Operation::Bind(binding), &[]);
        assert_eq!(outcomes(&mut net, b), [(1, WorkKind::Bind, status)]);
        let data = fill(&mut net, a, 0, 8);
        net.post(a, 2, Operation::Write(Remote { address: 8, key: window }), &[a.sge(0, 8)]);
        net.run();
        assert_eq!(net.memory(b)[1008..1016] == data, status == Success);
    }
}

#[test]
fn an_srq_keeps_its_order_and_an_arriving_message_when_it_is_resized() {
    let mut shared = Shared::<1>::new(3, |_| {});
    (1..4).for_each(|id| shared.post(id));
    let ((a, b), srq) = (shared.pairs[0], shared.srq);
    let resize = |net: &mut Network, end: End, depth| {
        net.device(end).resize_srq(srq, &mut ReceiveStorage::allocate(depth, 2))
    };
    drop_first(&mut shared.net, 1, |header| header.psn.value() == 101);
    let data = fill(&mut shared.net, a, 0, 3000);
    (1..6).for_each(|id| shared.net.post(a, id, Operation::Send, &[a.sge(0, 3000)]));
    while shared.net.device(b).srq_info(srq).unwrap().posted == 3 {
        assert!(shared.net.step());
    }
    assert!(resize(&mut shared.net, b, 2).is_err());
    resize(&mut shared.net, b, 5).unwrap();
    (4..6).for_each(|id| shared.post(id));
    assert_eq!(shared.net.device(b).post_srq(srq, 6, &[]), Err(Error::Full(Resource::Receive)));
    shared.net.run();
    assert_eq!(
        outcomes(&mut shared.net, b),
        Vec::from_iter((1..6).map(|id| (id, WorkKind::Receive, Success)))
    );
    assert!((1..6).all(|id| shared.net.memory(b)[id * 4096..][..3000] == data));
    resize(&mut shared.net, b, 1).unwrap();
}

#[test]
fn a_datagram_for_a_group_reaches_only_the_members() {
    let ud = settings(|s| s.service = Service::Ud);
    let (mut net, a, b) = pair(|s| s.service = Service::Ud);
    let others = [(); 2].map(|()| net.add_end(b.node, &ud));
    others.iter().for_each(|other| net.aim(*other, a, &ud));
    for end in [b, others[0], others[1]] {
        net.post_receive(end, 1, &[end.sge(0, 48)]);
    }
    let route = Route::new(net.route(a.node, b.node).local, [239, 1, 2, 3].into());
    let qkey = net.info(b).attributes.qkey.unwrap();
    net.post(
        a,
        1,
        Operation::SendTo(Destination { route, qpn: Qpn::MULTICAST, qkey }, None),
        &[a.sge(0, 8)],
    );
    let (now, mut memory, mut packet) = (net.now(), [7; 64], [0; MAX_PACKET]);
    let sent =
        net.device(a).transmit(now, &mut memory[..], &mut packet, |_, _| 0).unwrap().unwrap();
    let (packet, members) = (&packet[..sent.len], [b.qp, others[0].qp]);
    assert_eq!(
        net.device(b).receive(now, &mut memory[..], &sent.envelope, packet),
        Err(DropReason::UnknownQp)
    );
    net.device(b)
        .receive_multicast(now, &mut memory[..], &sent.envelope, packet, &members)
        .unwrap();
    assert_eq!([b, others[0], others[1]].map(|end| net.completions(end).len()), [1, 1, 0]);
    assert_eq!(memory[36..41], [239, 1, 2, 3, 7]);
}

#[test]
fn a_group_takes_only_datagrams_for_the_multicast_queue_pair() {
    for (service, reason) in
        [(Service::Ud, DropReason::UnknownQp), (Service::Uc, DropReason::WrongService)]
    {
        let (mut net, a, b) = pair(|s| s.service = service);
        let operation = match net.info(b).attributes.qkey.filter(|_| service == Service::Ud) {
            Some(qkey) => {
                let route = net.route(a.node, b.node);
                Operation::SendTo(Destination { route, qpn: b.qp.number(), qkey }, None)
            }
            None => Operation::Send,
        };
        net.post_receive(b, 1, &[b.sge(0, 48)]);
        assert!(!net.device(a).may_transmit());
        net.post(a, 1, operation, &[a.sge(0, 8)]);
        assert!(net.device(a).may_transmit());
        let (now, mut memory, mut packet) = (net.now(), [7; 64], [0; MAX_PACKET]);
        let sent =
            net.device(a).transmit(now, &mut memory[..], &mut packet, |_, _| 0).unwrap().unwrap();
        let (device, packet) = (net.device(b), &packet[..sent.len]);
        let result =
            device.receive_multicast(now, &mut memory[..], &sent.envelope, packet, &[b.qp]);
        assert_eq!((result, net.completions(b).len()), (Err(reason), 0));
    }
}
