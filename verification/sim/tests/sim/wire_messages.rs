//! How work requests become messages on the wire: a WRITE is one message, and a READ is requested in
//! parts.

use crate::support::*;
use nfsrdma_core::wire::{Kind, Position};
use nfsrdma_core::*;
use nfsrdma_sim::{End, Network, Settings};

fn offloading(window_bytes: u32, change: impl FnOnce(&mut Settings)) -> (Network, End, End) {
    lone_pair_with(&settings(change), |config| {
        (config.offload, config.window_bytes) = (true, window_bytes)
    })
}

#[test]
fn a_write_is_one_message_however_often_its_range_was_written() {
    let (mut net, a, b) = offloading(1 << 20, |_| {});
    for _ in 0..3 {
        net.log = Some(Vec::new());
        net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 3000)]);
        net.run();
        let packets = logged(&net, Kind::Write);
        let positions = packets.iter().map(|sent| sent.header().opcode.position());
        assert_eq!(Vec::from_iter(positions), [Position::First, Position::Middle, Position::Last]);
    }
}

#[test]
fn a_write_that_is_refused_after_its_region_has_shrunk_changes_no_byte() {
    let (mut net, a, b) = offloading(1 << 20, |_| {});
    net.batch = Some(1 << 16);
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 16_384)]);
    net.run();
    net.device(b).reregister(b.key, b.pd, Region::new(0, 8192, Access::all())).unwrap();
    fill(&mut net, a, 0, 16_384);
    net.post(a, 2, Operation::Write(b.remote(0)), &[a.sge(0, 16_384)]);
    net.run();
    let expected =
        [(1, WorkKind::Write, Status::Success), (2, WorkKind::Write, Status::RemoteAccess)];
    assert_eq!(outcomes(&mut net, a), expected);
    assert!(net.memory(b).iter().all(|byte| *byte == 0));
}

#[test]
fn a_reads_parts_depend_only_on_its_length_and_the_window() {
    const KIB: u32 = 1024;
    let cases = [
        (Mtu::M4096, 64, 4096, 255, 64),
        (Mtu::M2048, 64, 4096, 255, 64),
        (Mtu::M1024, 16, 4096, 256, 256),
        (Mtu::M4096, 64, 4096, 1024, 256),
        (Mtu::M4096, 16, 4080, 1024, 64),
        (Mtu::M1024, 16, 64, 100, 64),
        (Mtu::M1024, 16, 63, 100, 32),
        (Mtu::M4096, 1, 1, 100, 4),
    ];
    // The window starts at a quarter of its limit.
    for case @ (mtu, depth, window, len, part) in cases {
        let (mut net, a, b) = offloading(window * KIB, |s| {
            (s.mtu, s.rd_atomic, s.capacity.replay) = (mtu, depth, depth)
        });
        let data = fill(&mut net, b, 0, (len * KIB) as usize);
        net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, data.len())]);
        net.run();
        assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Read, Status::Success)]);
        assert!(net.memory(a)[..data.len()] == data);
        let requests = logged(&net, Kind::ReadRequest);
        let found = (requests[0].header().length, requests.len() as u32);
        assert_eq!(found, (part * KIB, len.div_ceil(part)), "{case:?}");
    }
}

#[test]
fn without_offload_a_reads_parts_are_64_kib() {
    let (mut net, a, b) =
        lone_pair_with(&Default::default(), |config| config.window_bytes = 4 << 20);
    net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 1 << 18)]);
    net.run();
    assert_eq!(logged(&net, Kind::ReadRequest).len(), 4);
}
