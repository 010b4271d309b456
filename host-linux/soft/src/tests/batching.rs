//! The GSO batches that the send queue forms from sequences of packet lengths.

use super::memory_io::MemoryIo;
use crate::packet_io::SendStats;
use crate::send_queue::SendQueue;
use nfsrdma_core::wire::Route;
use std::net::Ipv4Addr;

fn route_to(last_byte: u8) -> Route {
    Route::new(Ipv4Addr::LOCALHOST.into(), Ipv4Addr::new(127, 0, 0, last_byte).into())
}

/// The packets in each batch of each system call.
fn sends_for(lengths: &[usize]) -> Vec<Vec<usize>> {
    send_all(lengths).0
}

/// Queues packets as the core does: in each call, as many of one length as fit. Gives the system
/// calls, and the bytes that flushes have kept and so moved.
fn send_all(lengths: &[usize]) -> (Vec<Vec<usize>>, usize) {
    let mut moved = 0;
    let [mut io, _] = MemoryIo::pair();
    let mut queue = SendQueue::new();
    let mut rest = lengths;
    while !rest.is_empty() {
        while let Some(&len) = rest.first()
            && let Some((space, mut commit)) = queue.reserve(true)
        {
            let count = rest.iter().take_while(|next| **next == len).count().min(space.len() / len);
            for _ in 0..count {
                commit(&route_to(2), len);
            }
            rest = &rest[count..];
        }
        queue.flush(&mut io, &mut SendStats::default(), !rest.is_empty());
        moved += queue.end();
    }
    (std::mem::take(&mut io.outgoing.lock().unwrap().sends), moved)
}

/// The packet lengths of a message whose first and last packets have these extension headers.
fn message(bytes: usize, mtu: usize, first_header: usize, last_header: usize) -> Vec<usize> {
    const BTH_AND_ICRC: usize = 16;
    let mut lengths = vec![mtu + BTH_AND_ICRC; bytes / mtu];
    lengths[0] += first_header;
    lengths[bytes / mtu - 1] += last_header;
    lengths
}

const RETH: usize = 16;
const AETH: usize = 4;

#[test]
fn a_longer_packet_a_short_one_or_another_peer_ends_a_batch() {
    let mut queue = SendQueue::new();
    let packets = [(2, 100), (2, 100), (2, 60), (2, 60), (2, 100), (2, 100), (3, 100)];
    let positions = packets.map(|(peer, len)| queue.reserve(true).unwrap().1(&route_to(peer), len));
    assert_eq!(positions, [0, 1, 2, 0, 0, 1, 0]);
}

/// Two is the least possible, since the first packet is longer than the rest.
#[test]
fn a_64_kib_write_or_read_response_takes_two_batches_and_one_system_call() {
    for mtu in [1024, 2048, 4096] {
        let writes = sends_for(&message(64 << 10, mtu, RETH, 0).repeat(50));
        assert_eq!(writes.concat(), [2, (64 << 10) / mtu - 2].repeat(50), "MTU {mtu}");
        assert_eq!(writes.len(), 50, "MTU {mtu}: {writes:?}");
        // The last packet of each response starts the next one's first batch.
        let reads = sends_for(&message(64 << 10, mtu, AETH, AETH).repeat(50));
        assert_eq!(reads.concat().len(), 101, "MTU {mtu}: {reads:?}");
        assert!(reads.len() <= 51, "MTU {mtu}: {reads:?}");
    }
}

#[test]
fn the_middle_of_a_long_message_goes_in_full_batches() {
    for (mtu, full) in [(256, 64), (1024, 62), (4096, 15)] {
        let batches = sends_for(&message(1 << 20, mtu, RETH, 0)).concat();
        let [2, middle @ .., _] = &batches[..] else { panic!("MTU {mtu}: {batches:?}") };
        assert!(middle.iter().all(|packets| *packets == full), "MTU {mtu}: {batches:?}");
    }
}

/// At a smaller MTU, the space for the largest packet takes several, and the later ones are moved.
#[test]
fn messages_of_any_length_are_not_moved_within_the_queue() {
    for (mtu, most_percent) in [(1024, 10), (4096, 0)] {
        for (first_header, last_header) in [(RETH, 0), (AETH, AETH)] {
            for packets in 2..=80 {
                let lengths = message(packets * mtu, mtu, first_header, last_header).repeat(20);
                let percent = send_all(&lengths).1 * 100 / lengths.iter().sum::<usize>();
                assert!(percent <= most_percent, "{percent}% of {packets} packets of {mtu} bytes");
            }
        }
    }
}
