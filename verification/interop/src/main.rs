//! Runs verbs between the software device and Linux's Soft-RoCE, each way round.
//!
//! `nfsrdma-interop ADDRESS:PORT clean|lossy` waits there for `peer.c` to connect. The lab's
//! `verbs` scenario starts both.

mod checks;
mod ours;
mod side;

use checks::*;
use nfsrdma_core::wire::{Route, Service};
use nfsrdma_core::{DropReason, Mtu};
use side::{QpParams, Rxe, Side};
use std::net::TcpListener;

macro_rules! named {
    ($($check:ident),* $(,)?) => { &[$((stringify!($check), $check as Check)),*] };
}

const CLEAN: &[(&str, Check)] = named![
    reliable_messages_at_every_path_mtu,
    long_messages,
    long_unaligned_messages_at_the_largest_mtu,
    inline_solicited_and_fenced_messages_into_a_shared_receive_queue,
    atomics,
    a_window_is_bound_used_and_invalidated,
    unreliable_connection,
    datagrams,
    refusals_have_their_statuses,
    a_late_receive_ends_an_rnr_wait,
    rnr_retries_run_out_against_an_empty_shared_receive_queue,
];
const LOSSY: &[(&str, Check)] =
    named![atomics_in_a_loop, long_messages, long_unaligned_messages_at_the_largest_mtu];

fn main() {
    let [_, address, link] = Vec::from_iter(std::env::args())
        .try_into()
        .expect("usage: nfsrdma-interop ADDRESS:PORT clean|lossy");
    let (stream, peer) = TcpListener::bind(address).unwrap().accept().unwrap();
    stream.set_nodelay(true).unwrap();
    let ours = ours::Ours::start(Route::new(stream.local_addr().unwrap().ip(), peer.ip()));
    let (rxe, lossy) = (Rxe(stream), link == "lossy");
    for (name, check) in if lossy { LOSSY } else { CLEAN } {
        let ways: [(&str, [&dyn Side; 2]); 2] =
            [("we are the requester", [&ours, &rxe]), ("rxe is the requester", [&rxe, &ours])];
        for (way, sides) in ways {
            // An emulated peer can be slow, so our ACK timeout is long. Soft-RoCE's is short under
            // loss, because only the timeout recovers its tail loss, and its retries have no limit.
            let timeout = if sides[0].is_ours() || !lossy { 18 } else { 13 };
            let start = std::time::Instant::now();
            println!("{name}, {way} ...");
            check(
                sides,
                QpParams {
                    service: Service::Rc,
                    mtu: Mtu::M1024,
                    timeout,
                    rnr_retry: 7,
                    depth: 4,
                    srq: false,
                },
            );
            println!("  ok in {:.1?}", start.elapsed());
        }
    }
    let counters = ours.counters();
    println!(
        "{} packets sent, {} retransmitted; dropped: {:?}",
        counters.packets_sent,
        counters.packets_resent,
        Vec::from_iter(counters.drops())
    );
    assert_eq!(counters.dropped(DropReason::BadIcrc), 0);
    assert!(!lossy || counters.packets_resent > 100, "the link lost nothing");
}
