//! Devices on [`MemoryIo`], where a test can see the batches and make the link full.

use super::memory_io::{MemoryIo, SharedWire};
use super::*;
use crate::Impairment;
use crate::send_queue::MAX_WAIT;
use crate::socket::Granted;
use pcap_file::pcap::PcapReader;

/// A connected pair in which `change` sets the options of `a`, and the wire from `a` to `b`.
fn pair(mtu: Mtu, change: impl FnOnce(&mut Options)) -> (Pair, SharedWire) {
    let plain = Options::new(Ipv4Addr::LOCALHOST.into());
    let mut changed = plain.clone();
    change(&mut changed);
    let [a, b] = MemoryIo::pair();
    let wire = a.outgoing.clone();
    let host = |io, options| {
        // No sockets are needed for these ports, and the receiver checks them with each ICRC.
        let granted = Granted {
            receive_buffer: usize::MAX,
            first_source_port: 50_000,
            source_ports: 8,
            descriptors: Vec::new(),
        };
        Host::new(SoftDevice::on(Box::new(io), granted, None, options).unwrap())
    };
    (Pair::connect(host(a, &changed), host(b, &plain), mtu), wire)
}

fn assert_no_bad_icrc(pair: &Pair) {
    for host in [&pair.a, &pair.b] {
        let drops = Vec::from_iter(host.soft.core().counters().drops());
        assert!(drops.iter().all(|(reason, _)| *reason != DropReason::BadIcrc), "{drops:?}");
    }
}

#[test]
fn every_icrc_suits_its_packets_position_with_gso_and_without() {
    for (mtu, gso) in [(Mtu::M256, true), (Mtu::M256, false), (Mtu::M4096, true)] {
        let (mut pair, wire) = pair(mtu, |_| {});
        wire.lock().unwrap().gso = gso;
        pair.write_and_read_back((1 << 20) + 5);
        assert_no_bad_icrc(&pair);
    }
}

#[test]
fn the_core_fills_two_batches_at_most_with_a_64_kib_write() {
    for mtu in [Mtu::M1024, Mtu::M4096] {
        let (mut pair, wire) = pair(mtu, |_| {});
        // This opens the congestion window, which starts below 64 KiB.
        pair.write_and_read_back(1 << 20);
        for _ in 0..10 {
            wire.lock().unwrap().sends.clear();
            let resent = pair.a.soft.core().counters().packets_resent;
            pair.post(Operation::Write, 0, 64 << 10);
            pair.a.drive();
            // If the thread is descheduled after the send, a tail loss probe follows.
            let probes = (pair.a.soft.core().counters().packets_resent - resent) as usize;
            let batches = wire.lock().unwrap().sends.concat();
            assert_eq!(batches.iter().sum::<usize>() - probes, (64 << 10) / mtu.bytes() as usize);
            assert!(batches.len() - probes <= 2, "{mtu:?}: {batches:?}");
            assert_eq!(pair.next_status(), Status::Success);
        }
    }
}

#[test]
fn the_impairment_layer_keeps_every_icrc_right_and_the_data_whole() {
    let delay = Duration::from_micros(100);
    for (delay, capacity) in [(Duration::ZERO, usize::MAX), (Duration::ZERO, 1), (delay, 1)] {
        let faults = Impairment { loss: 0.01, duplicate: 0.01, reorder: 0.01, delay, seed: 3 };
        let (mut pair, wire) = pair(Mtu::M1024, |options| options.impairment = faults);
        wire.lock().unwrap().capacity = capacity;
        pair.write_and_read_back(1 << 20);
        assert_no_bad_icrc(&pair);
        assert!(pair.a.soft.core().counters().packets_resent > 0);
    }
}

#[test]
fn a_delayed_packet_keeps_the_device_sending_and_sets_its_timeout() {
    let delay = Duration::from_millis(20);
    let (mut pair, _) = pair(Mtu::M1024, |options| options.impairment.delay = delay);
    pair.until(|pair| (!pair.a.soft.is_sending()).then_some(()));
    pair.post(Operation::Write, 0, 8);
    pair.a.drive();
    assert!(pair.a.soft.is_sending());
    assert!(pair.a.soft.timeout().is_some_and(|timeout| timeout <= delay));
}

#[test]
fn a_link_that_is_often_full_loses_no_packet() {
    let (mut pair, wire) = pair(Mtu::M1024, |_| {});
    wire.lock().unwrap().capacity = 1;
    pair.write_and_read_back(1 << 20);
    pair.until(|pair| (!pair.a.soft.is_sending()).then_some(()));
    let sent = pair.a.soft.core().counters().packets_sent;
    assert_eq!(pair.b.soft.core().counters().packets_received, sent);
}

#[test]
fn a_link_that_stays_full_is_retried_and_then_drops_and_counts_packets() {
    // A tiny chance of loss adds the impairment layer, which has a send queue of its own.
    for loss in [0.0, 1e-12] {
        let (mut pair, wire) = pair(Mtu::M1024, |options| options.impairment.loss = loss);
        wire.lock().unwrap().capacity = 0;
        pair.post(Operation::Write, 0, 8);
        let start = std::time::Instant::now();
        pair.a.drive();
        assert!(pair.a.soft.is_sending());
        assert!(pair.a.soft.timeout().is_some_and(|timeout| timeout < Duration::from_millis(1)));
        pair.until(|pair| {
            pair.a.soft.wait(Some(MAX_WAIT)).unwrap();
            (pair.a.soft.counters().refused > 0).then_some(())
        });
        assert!(start.elapsed() >= MAX_WAIT);
        pair.until(|pair| (pair.a.obstacle() == Some(Obstacle::SendBufferFull)).then_some(()));
        wire.lock().unwrap().capacity = usize::MAX;
        assert_eq!(pair.next_status(), Status::Success);
    }
}

#[test]
fn the_capture_has_each_packet_once_even_if_the_link_was_full() {
    let path = std::env::temp_dir().join(format!("nfsrdma-soft-{}.pcap", std::process::id()));
    let (mut pair, wire) = pair(Mtu::M1024, |options| options.pcap = Some(path.clone()));
    wire.lock().unwrap().capacity = 1;
    pair.write_and_read_back(200_000);
    pair.until(|pair| (!pair.a.soft.is_sending()).then_some(()));
    let mut reader = PcapReader::new(std::fs::File::open(&path).unwrap()).unwrap();
    std::fs::remove_file(&path).unwrap();
    let recorded = std::iter::from_fn(|| reader.next_packet().map(|packet| drop(packet.unwrap())));
    let totals = pair.a.soft.core().counters();
    assert_eq!(recorded.count() as u64, totals.packets_sent + totals.packets_received);
}
