//! Sharing the link, and the send window. All times are virtual.

use crate::support::*;
use nfsrdma_core::wire::{Kind, Service};
use nfsrdma_core::{Operation, Status};
use nfsrdma_sim::Network;
use std::time::Duration;

#[test]
fn busy_queue_pairs_take_turns_and_a_small_message_is_not_kept_waiting() {
    let (mut net, a, b) = lone_pair(|_| {});
    let pairs = [(); 5].map(|()| {
        let [c, d] = [a, b].map(|end| net.add_end(end.node, &Default::default()));
        net.join(c, d, &Default::default());
        net.post(c, 1, Operation::Write(d.remote(0)), &[c.sge(0, 1 << 20)]);
        d
    });
    net.post(a, 1, Operation::Write(b.remote(0)), &[]);
    net.transmit();
    let order: Vec<_> =
        logged(&net, Kind::Write).iter().map(|sent| sent.header().destination).collect();
    assert!(order.iter().position(|to| *to == b.qp.number()).unwrap() <= 5 * 64);
    for sent in (1..order.len()).step_by(50).map(|len| &order[..len]) {
        let shares = pairs.map(|end| sent.iter().filter(|to| **to == end.qp.number()).count());
        assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 64, "{shares:?}");
    }
}

#[test]
fn a_queue_pairs_responses_and_requests_do_not_starve_each_other() {
    let (mut net, a, b) = lone_pair(|_| {});
    net.faults.partitioned = true;
    forge(&mut net, (b, a), 0x0C, 100, &[], |header| {
        (header.remote, header.length) = (a.remote(0), 1 << 20)
    })
    .unwrap();
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 1 << 20)]);
    net.transmit();
    let writes = net.log.unwrap()[..256]
        .iter()
        .filter(|sent| sent.header().opcode.kind() == Kind::Write)
        .count();
    assert!((100..156).contains(&writes), "{writes}");
}

#[test]
fn the_window_halves_once_for_a_loss_or_a_burst_of_congestion_notices_and_grows_back() {
    let (mut net, a, b) = lone_pair(|_| {});
    let transfer = |net: &mut Network, len| {
        net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, len)]);
        net.run();
        net.info(a).window
    };
    assert_eq!(transfer(&mut net, 1 << 20), 1024);
    (0..5).for_each(|_| forge(&mut net, (b, a), 0x81, 0, &[0; 16], |_| {}).unwrap());
    assert_eq!((net.info(a).window, net.info(a).counters.congestion_notices), (512, 5));
    drop_first(&mut net, 1, |_| true);
    assert_eq!(transfer(&mut net, 4096), 256);
    assert!(transfer(&mut net, 4 << 20) > 266);
    let before = net.info(a).window;
    forge(&mut net, (b, a), 0x11, 0, &[], |header| header.becn = true).unwrap_err();
    assert_eq!(net.info(a).window, before / 2);
}

#[test]
fn a_slow_peer_with_a_small_buffer_gets_steady_progress() {
    for read in [false, true] {
        let (mut net, a, b) = probing_pair(&Default::default());
        // One packet in 10 µs, and room for 90, about what a 208 KiB socket buffer holds.
        (net.faults.service_time, net.faults.queue, net.log) =
            (Duration::from_micros(10), 90, None);
        let (start, operation) = (
            net.now(),
            if read { Operation::Read(b.remote(0)) } else { Operation::Write(b.remote(0)) },
        );
        (0..16).for_each(|id| net.post(a, id, operation, &[a.sge(0, 1 << 20)]));
        net.run();
        assert!(net.completions(a).iter().map(|done| done.status).eq([Status::Success; 16]));
        let share = 16.0 * 1024.0 * 10e-6 / net.now().since(start).as_secs_f64();
        assert!(share > 0.8 && net.info(a).counters.timeouts == 0, "{share} {:?}", net.info(a));
    }
}

#[test]
fn a_whole_window_is_sent_with_an_ack_asked_for_each_quarter_and_as_it_fills() {
    for (service, sent, asking) in
        [(Service::Rc, 256, &[9, 73, 137, 201, 255][..]), (Service::Uc, 310, &[])]
    {
        let (mut net, a, b) = lone_pair(|s| s.service = service);
        assert_eq!(net.info(a).window, 256);
        for packets in [10, 300] {
            net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, packets * 1024)]);
        }
        net.transmit();
        let writes = logged(&net, Kind::Write);
        let asks = Vec::from_iter((0..sent).filter(|nth| writes[*nth].header().ack_request));
        assert_eq!((writes.len(), &asks[..]), (sent, asking));
    }
}

#[test]
fn a_long_read_is_asked_for_in_parts_of_64_kib() {
    let (mut net, a, b) = lone_pair(|_| {});
    net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 140_000)]);
    net.run();
    let parts = logged(&net, Kind::ReadRequest).into_iter().map(|sent| sent.header().length);
    assert_eq!(Vec::from_iter(parts), [65_536, 65_536, 8928]);
}

/// Anything else might fail the peer, which would then flush a send that has been delivered.
#[test]
fn an_ack_that_is_owed_waits_only_for_a_lone_short_send() {
    use nfsrdma_core::wire::Kind::{Ack, Send, Write};
    let order = |psn, length, write: bool| {
        let (mut net, a, b) = pair(|_| ());
        net.post_receive(b, 0, &[b.sge(0, 8)]);
        let taken = forge(&mut net, (a, b), 0x04, psn, &[], |header| header.ack_request = true);
        assert_eq!(taken.is_ok(), psn == 100);
        let operation = if write { Operation::Write(a.remote(0)) } else { Operation::Send };
        net.post(b, 0, operation, &[b.sge(0, length)]);
        net.transmit();
        net.log.iter().flatten().map(|sent| sent.header().opcode.kind()).collect::<Vec<_>>()
    };
    assert_eq!(order(100, 8, false), [Send, Ack]);
    assert_eq!(order(100, 1025, false), [Ack, Send, Send]);
    assert_eq!(order(100, 8, true), [Ack, Write]);
    // A NAK waits for nothing.
    assert_eq!(order(101, 8, false), [Ack, Send]);
}
