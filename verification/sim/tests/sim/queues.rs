//! Send flags, completion queues, and the limits of each queue.

use crate::support::*;
use nfsrdma_core::qp::{self, Attributes, Failure, QpEvent, QpStorage, State};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::{Kind, Service};
use nfsrdma_core::{Status::*, *};
use nfsrdma_sim::{End, Heap, Network};
use std::time::Duration;

fn post(
    net: &mut Network,
    end: End,
    id: u64,
    operation: Operation,
    sges: &[Sge],
    flags: SendFlags,
) {
    net.device(end)
        .post_send(end.qp, &SendRequest::new(id, operation, sges).with_flags(flags))
        .unwrap();
}

#[test]
fn a_fence_keeps_a_write_from_changing_what_an_earlier_read_sees() {
    for fence in [SendFlags::FENCE, SendFlags::empty()] {
        let (mut net, a, b) = pair(|_| {});
        let old = fill(&mut net, b, 0, 100);
        drop_first(&mut net, 1, |header| header.opcode.kind() == Kind::ReadResponse);
        net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 100)]);
        post(&mut net, a, 2, Operation::Write(b.remote(0)), &[a.sge(200, 100)], fence);
        net.run();
        assert_eq!(net.memory(a)[..100] == old, fence == SendFlags::FENCE);
        assert_eq!(net.memory(b)[..100], [0; 100]);
    }
}

#[test]
fn inline_bytes_are_copied_at_posting_and_need_no_key() {
    let (mut net, a, b) = pair(|s| (s.capacity.inline, s.mtu) = (600, Mtu::M256));
    let (data, mut buffer) = (pattern(1, 600), pattern(1, 600));
    net.post_receive(b, 1, &[b.sge(0, 600)]);
    net.device(a)
        .post_send(a.qp, &SendRequest::inline(1, Operation::Send, &[&buffer[..1], &buffer[1..]]))
        .unwrap();
    buffer.fill(0);
    drop_first(&mut net, 2, |_| true);
    net.run();
    assert_eq!((net.completions(b)[0].length, &net.memory(b)[..600]), (600, &data[..]));
}

#[test]
fn unsignalled_work_completes_silently_and_frees_its_slots() {
    let (mut net, a, b) = pair(|s| s.capacity.sends = 4);
    for id in 0..100 {
        let flags = if id % 25 == 24 { SendFlags::SIGNALED } else { SendFlags::empty() };
        post(&mut net, a, id, fetch_add(b.remote(0), 1), &[a.sge(0, 8)], flags);
        net.run();
    }
    assert_eq!(outcomes(&mut net, a), [24, 49, 74, 99].map(|id| (id, WorkKind::FetchAdd, Success)));
    assert_eq!(word(&mut net, b, 0), 100);
}

#[test]
fn a_notification_comes_once_for_the_kind_of_completion_asked_for() {
    let (mut net, a, b) = pair(|_| {});
    let notified = |net: &mut Network, arm: &[Notify], flags| {
        arm.iter().for_each(|notify| net.device(b).notify(b.cq, *notify).unwrap());
        net.post_receive(b, 1, &[]);
        post(net, a, 1, Operation::Send, &[], flags);
        net.run();
        assert_eq!(net.completions(b)[0].solicited, flags == SendFlags::SOLICITED);
        net.events(b.node) == [Event::Completion(b.cq)]
    };
    let (plain, solicited) = (SendFlags::empty(), SendFlags::SOLICITED);
    assert!(!notified(&mut net, &[], solicited));
    assert!(notified(&mut net, &[Notify::Any], plain));
    assert!(!notified(&mut net, &[], plain));
    assert!(!notified(&mut net, &[Notify::Solicited], plain));
    assert!(notified(&mut net, &[], solicited));
    assert!(notified(&mut net, &[Notify::Any, Notify::Solicited], plain));

    net.device(b).notify(b.cq, Notify::Solicited).unwrap();
    net.post_receive(b, 1, &[]);
    net.device(b).modify_qp(b.qp, &Attributes::to(State::Error)).unwrap();
    assert_eq!(net.events(b.node), [Event::Completion(b.cq)]);
}

#[test]
fn a_full_queue_that_waits_loses_nothing_not_even_a_flush() {
    let (mut net, a, b) = pair(|s| s.cq_depth = 2);
    for id in 0..20 {
        net.post_receive(b, id, &[]);
        net.post(a, id, Operation::Send, &[]);
    }
    net.run_for(Duration::from_millis(50));
    let (mut sends, mut receives) = (outcomes(&mut net, a), outcomes(&mut net, b));
    assert_eq!((sends.len(), receives.len()), (3, 3));
    net.run_for(Duration::from_millis(50));
    net.device(b).modify_qp(b.qp, &Attributes::to(State::Error)).unwrap();
    net.run();
    sends.extend(outcomes(&mut net, a));
    receives.extend(outcomes(&mut net, b));
    assert_eq!(
        receives,
        Vec::from_iter((0..20).map(|id| (
            id,
            WorkKind::Receive,
            if id < 6 { Success } else { Flushed }
        )))
    );
    let status = |id| [Success, RetryExceeded, Flushed][usize::from(id >= 6) + usize::from(id > 6)];
    assert_eq!(sends, Vec::from_iter((0..20).map(|id| (id, WorkKind::Send, status(id)))));
}

#[test]
fn a_queue_pair_that_waits_on_two_full_queues_is_fed_by_either() {
    let (mut net, a, b) = pair(|s| s.cq_depth = 1);
    let mut config = qp::Config::new(Service::Rc, a.pd, a.cq);
    config.receive_cq = net.device(a).create_cq(&mut Heap::allocate(1), Overflow::Wait).unwrap();
    let mut c = a;
    c.qp = net
        .device(a)
        .create_qp(&config, &mut QpStorage::allocate(&qp::Capacity::new(4, 4)))
        .unwrap();
    net.initialise(c, &Default::default());
    net.aim(c, b, &Default::default());
    (0..3).for_each(|id| net.post_receive(c, id, &[]));
    net.device(c).modify_qp(c.qp, &Attributes::to(State::Error)).unwrap();
    (0..3).for_each(|id| net.post(c, id, Operation::Send, &[]));
    for cq in [config.receive_cq, config.send_cq] {
        assert_eq!(std::iter::from_fn(|| net.device(c).poll_cq(cq).unwrap()).count(), 3);
    }
}

#[test]
fn a_full_queue_that_fails_says_so_and_takes_its_queue_pair_down() {
    let (mut net, a, b) = pair(|s| (s.cq_depth, s.overflow) = (2, Overflow::Fail));
    (0..5).for_each(|id| net.post(a, id, Operation::Write(b.remote(0)), &[]));
    net.run();
    assert_eq!(net.events(a.node), [Event::CqOverflow(a.cq), Event::Qp(a.qp, QpEvent::Fatal)]);
    assert_eq!(outcomes(&mut net, a), [0, 1].map(|id| (id, WorkKind::Write, Success)));
    assert_eq!(net.info(a).failure, Some(Failure::CqOverflow));
}

#[test]
fn a_request_over_a_limit_is_refused_by_name_and_leaves_nothing_behind() {
    let (mut net, a, b) = pair(|s| (s.capacity.sends, s.capacity.receives) = (1, 1));
    let (huge, read) = (a.sge(0, 1 << 31), Operation::Read(b.remote(0)));
    let destination = Destination { route: net.route(a.node, b.node), qpn: b.qp.number(), qkey: 0 };
    for (field, request) in [
        ("sges", SendRequest::new(1, Operation::Send, &[a.sge(0, 1); 5])),
        ("length", SendRequest::new(1, Operation::Send, &[huge, huge, a.sge(0, 8)])),
        ("length", SendRequest::new(1, fetch_add(b.remote(0), 1), &[a.sge(0, 4)])),
        ("inline", SendRequest::inline(1, Operation::Send, &[&[0; 40], &[0; 40]])),
        ("inline", SendRequest::inline(1, read, &[&[0; 8]])),
        ("operation", SendRequest::new(1, Operation::SendTo(destination, None), &[])),
    ] {
        assert!(
            matches!(net.device(a).post_send(a.qp, &request), Err(Error::Invalid { field: named, .. }) if named == field)
        );
    }
    assert!(net.device(a).post_receive(a.qp, 1, &[a.sge(0, 1); 5]).is_err());
    net.post(a, 2, read, &[]);
    net.post_receive(a, 3, &[]);
    assert_eq!(
        net.device(a).post_send(a.qp, &SendRequest::new(4, read, &[])),
        Err(Error::Full(Resource::Send))
    );
    assert_eq!(net.device(a).post_receive(a.qp, 5, &[]), Err(Error::Full(Resource::Receive)));
    net.run();
    assert_eq!(outcomes(&mut net, a), [(2, WorkKind::Read, Success)]);
}

#[test]
fn what_is_in_use_cannot_be_destroyed_and_an_old_handle_never_reaches_a_new_object() {
    let mut net = Network::new(1);
    let node = net.add_node_with(8, &ObjectCounts::each(1), |_| {});
    let old = net.add_end(node, &Default::default());
    let (mut storage, device) = (QpStorage::allocate(&qp::Capacity::new(4, 4)), net.device(old));
    assert_eq!(
        device.create_qp(&qp::Config::new(Service::Rc, old.pd, old.cq), &mut storage),
        Err(Error::Full(Resource::Qp))
    );
    assert_eq!(storage.sends.len(), 4, "a refused call keeps nothing");
    assert_eq!(device.destroy_cq(old.cq).err(), Some(Error::InUse(Resource::Cq)));
    assert_eq!(device.destroy_pd(old.pd), Err(Error::InUse(Resource::Pd)));
    net.remove_end(old);
    assert_eq!(net.device(old).usage(), ObjectCounts::default());
    let new = net.add_end(node, &Default::default());
    let device = net.device(new);
    assert_eq!(device.post_receive(old.qp, 1, &[]), Err(Error::Stale(Resource::Qp)));
    assert_eq!(device.poll_cq(old.cq), Err(Error::Stale(Resource::Cq)));
    assert_eq!(device.deregister(old.key), Err(Error::Stale(Resource::Key)));
    assert!(device.qp_info(Qp::from_bits(new.qp.to_bits() - (1 << 32))).is_err());
}

#[test]
fn only_a_last_packet_that_takes_a_receive_is_solicited_and_rc_names_no_source() {
    let (mut net, a, b) = pair(|_| {});
    let (target, sges) = (b.remote(0), [a.sge(0, 2000)]);
    (0..2).for_each(|id| net.post_receive(b, id, &[b.sge(0, 2000)]));
    for operation in
        [Operation::Send, Operation::Write(target), Operation::WriteWithImmediate(target, [0; 4])]
    {
        let request = SendRequest::new(1, operation, &sges).with_flags(SendFlags::SOLICITED);
        net.device(a).post_send(a.qp, &request).unwrap();
    }
    net.transmit();
    let solicited = net.log.iter().flatten().map(|sent| u8::from(sent.header().solicited));
    assert_eq!(Vec::from_iter(solicited), [0, 1, 0, 0, 0, 1]);
    net.run();
    let sources = net.completions(b).into_iter().map(|done| done.source);
    assert_eq!(Vec::from_iter(sources), [None; 2]);
}

#[test]
fn a_local_request_ignores_its_gather_list() {
    let (mut net, a, _) = pair(|_| {});
    let mut region = Region::new(0, 8, Access::empty());
    region.invalidatable = true;
    let key = net.device(a).register(a.pd, region).unwrap();
    net.post(a, 1, Operation::LocalInvalidate(key), &[a.sge(0, 8); 100]);
    let [done] = net.completions(a).try_into().unwrap();
    assert_eq!((done.status, done.length), (Status::Success, 0));
}

#[test]
fn a_lost_receive_completion_ends_the_sends_at_once() {
    let (mut net, a, b) = pair(|s| (s.cq_depth, s.overflow) = (1, Overflow::Fail));
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    net.transmit();
    for psn in [100, 101] {
        net.post_receive(a, 2, &[]);
        forge(&mut net, (b, a), 0x04, psn, &[], |_| {}).unwrap();
    }
    assert_eq!((net.waiting_for(a), net.device(a).deadline()), (None, None));
}

#[test]
fn unfinished_work_is_counted_until_it_completes() {
    let (mut net, a, b) = pair(|_| {});
    let counts = |net: &mut nfsrdma_sim::Network| {
        (net.info(a).unfinished_sends, net.info(b).unfinished_receives)
    };
    (0..3).for_each(|id| net.post_receive(b, id, &[b.sge(0, 3000)]));
    (0..2).for_each(|id| net.post(a, id, Operation::Send, &[a.sge(0, 3000)]));
    assert_eq!(counts(&mut net), (2, 3));
    // The first receive is then partly filled.
    drop_first(&mut net, 1, |header| header.psn.value() == 101);
    while net.info(b).counters.packets_received == 0 {
        assert!(net.step());
    }
    assert_eq!(counts(&mut net), (2, 3));
    net.run();
    assert_eq!(counts(&mut net), (0, 1));
}
