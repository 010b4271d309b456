//! The checks. Each gets a requester's side, a responder's side and the default queue pair
//! parameters.

use crate::side::*;
use nfsrdma_core::wire::Service;
use nfsrdma_core::{Key, Mtu, Status::*, WorkKind};

pub type Check = fn([&dyn Side; 2], QpParams);

const IMMEDIATE: u64 = 0x0102_0304;

/// One SEND or WRITE of each kind, with the data and the completions checked.
fn messages([a, b]: [End<'_>; 2], length: u64, flags: u64) {
    for opcode in [SEND, SEND_WITH_IMM, WRITE, WRITE_WITH_IMM] {
        let hash = a.fill(1, length, length + opcode + 1);
        b.fill(0, length + 16, 0);
        b.receive(1, 3, length + 4);
        a.send(2, (opcode, SIGNALED | flags), (1, length), &[b.base + 3, b.key, IMMEDIATE]);
        assert_eq!(a.expect(2, Success).opcode, u64::from(opcode < SEND));
        if opcode == WRITE {
            // Even on UC, the arrival of a later message shows that the WRITE has been executed.
            a.send(3, (SEND, 0), (0, 0), &[]);
        }
        let Done { opcode: kind, length: received, extra, .. } = b.expect(1, Success);
        let expected = match opcode {
            SEND => (WorkKind::Receive, length, 0),
            SEND_WITH_IMM => (WorkKind::Receive, length, IMMEDIATE),
            WRITE => (WorkKind::Receive, 0, 0),
            _ => (WorkKind::ReceiveWrite, length, IMMEDIATE),
        };
        assert_eq!(
            (kind, received, extra),
            (expected.0 as u64, expected.1, expected.2),
            "opcode {opcode}"
        );
        assert_eq!(
            (b.hash(3, length), b.hash(3 + length, 8)),
            (hash, 0),
            "opcode {opcode}, {length} bytes"
        );
    }
}

fn read([a, b]: [End<'_>; 2], length: u64) {
    let hash = b.fill(5, length, length + 9);
    a.send(4, (READ, SIGNALED), (2, length), &[b.base + 5, b.key]);
    assert_eq!((a.expect(4, Success).opcode, a.hash(2, length)), (WorkKind::Read as u64, hash));
}

pub fn reliable_messages_at_every_path_mtu(sides: [&dyn Side; 2], params: QpParams) {
    for mtu in Mtu::ALL {
        let (ends, size) = (connect(sides, QpParams { mtu, ..params }), u64::from(mtu.bytes()));
        for length in [0, 3, size, size + 1, 3 * size + 2] {
            messages(ends, length, 0);
            read(ends, length);
        }
    }
}

pub fn long_messages(sides: [&dyn Side; 2], params: QpParams) {
    let ends = connect(sides, params);
    messages(ends, 200_001, 0);
    read(ends, 600_003);
}

/// Unaligned WRITEs and a READ that take several GSO batches, with many READs allowed outstanding.
pub fn long_unaligned_messages_at_the_largest_mtu(sides: [&dyn Side; 2], params: QpParams) {
    let [a, b] = connect(sides, QpParams { mtu: Mtu::M4096, depth: 64, ..params });
    for (at, length) in [(0, 200_000), (3, 150_001)] {
        let hash = a.fill(1, length, length);
        a.send(1, (WRITE, SIGNALED), (1, length), &[b.base + at, b.key]);
        a.expect(1, Success);
        assert_eq!(b.hash(at, length), hash);
    }
    read([a, b], 200_003);
}

pub fn inline_solicited_and_fenced_messages_into_a_shared_receive_queue(
    sides: [&dyn Side; 2],
    params: QpParams,
) {
    let [a, b] = connect(sides, QpParams { srq: true, ..params });
    messages([a, b], 61, INLINE | SOLICITED);
    messages([a, b], 5000, 0);
    let (old, new) = (b.fill(0, 100_000, 1), a.fill(200_000, 100_000, 2));
    a.send(1, (READ, 0), (0, 100_000), &[b.base, b.key]);
    a.send(2, (WRITE, SIGNALED | FENCE), (200_000, 100_000), &[b.base, b.key]);
    // Linux 6.1's Soft-RoCE may leave a fenced WQE waiting until the next post: see docs/rxe.md.
    a.send(3, (WRITE, 0), (0, 0), &[b.base, b.key]);
    a.expect(2, Success);
    assert_eq!((a.hash(0, 100_000), b.hash(0, 100_000)), (old, new));
}

pub fn atomics(sides: [&dyn Side; 2], params: QpParams) {
    let ([a, b], large) = (connect(sides, params), 0x0102_0304_0506_0708);
    b.fill(8, 8, 0);
    for (opcode, operands, old, new) in [
        (FETCH_ADD, [large, 0], 0, large),
        (COMPARE_SWAP, [large + 1, 7], large, large),
        (COMPARE_SWAP, [large, 7], large, 7),
        (FETCH_ADD, [u64::MAX, 0], 7, 6),
    ] {
        a.send(1, (opcode, SIGNALED), (16, 8), &[b.base + 8, b.key, operands[0], operands[1]]);
        assert_eq!((a.expect(1, Success).opcode, a.word(16), b.word(8)), (opcode - 2, old, new));
    }
}

pub fn a_window_is_bound_used_and_invalidated(sides: [&dyn Side; 2], params: QpParams) {
    for remote_length in [None, Some(8), Some(3000)] {
        let [a, b] = connect(sides, params);
        let key = Key(b.side.ask("window", &[])[0] as u32).next().0.into();
        b.send(1, (BIND, SIGNALED), (4096, 100), &[0, key]);
        b.expect(1, Success);
        let hash = a.fill(0, 100, 7);
        a.send(2, (WRITE, SIGNALED), (0, 100), &[b.base + 4096, key]);
        a.expect(2, Success);
        assert_eq!(b.hash(4096, 100), hash);
        if let Some(length) = remote_length {
            b.receive(3, 0, length);
            a.send(4, (SEND_WITH_INV, 0), (0, length), &[0, key]);
            assert_eq!(b.expect(3, Success).extra, key);
        } else {
            b.send(3, (LOCAL_INV, SIGNALED), (0, 0), &[0, key]);
            b.expect(3, Success);
        }
        a.send(5, (WRITE, SIGNALED), (0, 100), &[b.base + 4096, key]);
        a.expect(5, RemoteAccess);
    }
}

pub fn unreliable_connection(sides: [&dyn Side; 2], params: QpParams) {
    let ends = connect(sides, QpParams { service: Service::Uc, ..params });
    [0, 5, 1024, 20_001].into_iter().for_each(|length| messages(ends, length, 0));
}

pub fn datagrams(sides: [&dyn Side; 2], params: QpParams) {
    let [a, b] = connect(sides, QpParams { service: Service::Ud, ..params });
    for (opcode, length, extra) in [(SEND, 0, 0), (SEND, 4096, 0), (SEND_WITH_IMM, 1021, IMMEDIATE)]
    {
        let hash = a.fill(0, length, 3);
        b.receive(1, 0, 5000);
        a.send(2, (opcode, SIGNALED), (0, length), &[b.qp, 0, IMMEDIATE]);
        a.expect(2, Success);
        let done = b.expect(1, Success);
        assert_eq!(
            (done.length, done.extra, done.source, b.hash(40, length)),
            (40 + length, extra, a.qp, hash)
        );
    }
}

pub fn refusals_have_their_statuses(sides: [&dyn Side; 2], params: QpParams) {
    for (opcode, kind) in
        [(WRITE, WorkKind::Write), (READ, WorkKind::Read), (FETCH_ADD, WorkKind::FetchAdd)]
    {
        let [a, b] = connect(sides, params);
        a.send(1, (WRITE, SIGNALED), (0, 8), &[b.base, b.key]);
        a.send(2, (opcode, 0), (0, 8), &[b.base + (8 << 20), b.key]);
        a.expect(1, Success);
        let failed = a.expect(2, RemoteAccess);
        assert!(!a.side.is_ours() || failed.opcode == kind as u64);
    }
    // Soft-RoCE reports a receive that is too small as its own error, and not as an invalid
    // request.
    let [a, b] = connect(sides, params);
    b.receive(1, 0, 8);
    a.send(2, (SEND, SIGNALED), (0, 9), &[]);
    let (requester, responder) = if b.side.is_ours() {
        (RemoteInvalidRequest, LocalLength)
    } else {
        (RemoteOperation, LocalQpOperation)
    };
    a.expect(2, requester);
    b.expect(1, responder);
}

pub fn a_late_receive_ends_an_rnr_wait(sides: [&dyn Side; 2], params: QpParams) {
    for opcode in [SEND, WRITE_WITH_IMM] {
        let [a, b] = connect(sides, params);
        let hash = a.fill(0, 3000, opcode + 1);
        a.send(1, (opcode, SIGNALED), (0, 3000), &[b.base, b.key]);
        assert_eq!(a.side.ask("poll", &[100]), []);
        b.receive(2, 0, 3000);
        a.expect(1, Success);
        assert_eq!((b.expect(2, Success).length, b.hash(0, 3000)), (3000, hash));
    }
}

/// A SEND whose RNR retries run out must complete with its own work request ID and opcode.
pub fn rnr_retries_run_out_against_an_empty_shared_receive_queue(
    sides: [&dyn Side; 2],
    params: QpParams,
) {
    let [a, b] = connect(sides, QpParams { srq: true, rnr_retry: 2, ..params });
    a.send(42, (SEND, SIGNALED), (0, 100), &[]);
    let failed = a.expect(42, RnrRetryExceeded);
    assert!(!a.side.is_ours() || failed.opcode == WorkKind::Send as u64);
    assert_eq!(b.side.ask("poll", &[0]), []);
}

/// A long loop of fetch-adds must not stall, and must execute each one exactly once.
pub fn atomics_in_a_loop(sides: [&dyn Side; 2], params: QpParams) {
    for (depth, count) in [(1, 500), (4, 1000), (16, 1500)] {
        let [a, b] = connect(sides, QpParams { depth, ..params });
        b.fill(0, 8, 0);
        assert_eq!(
            (a.side.ask("adds", &[a.qp, count, b.base, b.key])[0], b.word(0)),
            (count, count),
            "depth {depth}"
        );
    }
}
