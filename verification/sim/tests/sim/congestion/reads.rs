//! READs: parts that follow the window, and the budget for all peers.

use super::*;
use crate::support::*;
use nfsrdma_core::Status;
use nfsrdma_core::wire::Kind;
use std::time::Duration;

/// The KiB that each logged READ request asks for.
fn parts(net: &Network) -> Vec<u32> {
    logged(net, Kind::ReadRequest).iter().map(|sent| sent.header().length / 1024).collect()
}

#[test]
fn parts_grow_with_the_window() {
    let (mut net, flows) = flows(1, |_| {});
    let (a, b) = flows[0];
    let data = fill(&mut net, b, 0, 2 << 20);
    read(&mut net, flows[0], data.len());
    net.run();
    assert!(net.memory(a)[..data.len()] == data);
    let parts = parts(&net);
    assert_eq!((&parts[..4], &parts[parts.len() - 4..]), (&[4; 4][..], &[64; 4][..]), "{parts:?}");
}

#[test]
fn a_part_that_is_asked_for_again_ends_where_it_did_although_the_window_has_shrunk() {
    let (mut net, flows) = flows(1, |_| {});
    warm_up(&mut net, flows[0]);
    drop_first(&mut net, 2, |header| header.opcode.kind() == Kind::ReadRequest);
    read(&mut net, flows[0], 128 * KIB);
    net.run();
    assert_eq!(parts(&net), [64; 4]);
    assert_eq!(net.completions(flows[0].0)[0].status, Status::Success);
}

#[test]
fn retransmitted_responses_are_counted() {
    let (mut net, a, b) = lone_pair(|_| {});
    drop_first(&mut net, 1, |header| header.psn.value() == 103 && header.opcode.is_response());
    read(&mut net, (a, b), 8 * KIB);
    net.run();
    assert_eq!((net.info(b).counters.packets_sent, net.info(b).counters.packets_resent), (13, 5));
    drop_first(&mut net, 1, |header| header.opcode.is_response());
    net.post(a, 1, fetch_add(b.remote(0), 1), &[a.sge(0, 8)]);
    net.run();
    assert_eq!(net.device(b).counters().packets_resent, 6);
}

/// A node with a 256 KiB limit, and a connection to each of `peers` others on a warm path.
fn readers(peers: usize) -> (Network, Vec<Flow>) {
    let mut net = Network::new(1);
    let ours = add_node(&mut net, peers, |config| config.window_bytes = 256 << 10);
    let flows = Vec::from_iter((0..peers).map(|_| {
        let peer = add_node(&mut net, 1, |_| {});
        let flow = connect(&mut net, [ours, peer], &settings(|s| s.rd_atomic = 16));
        warm_up(&mut net, flow);
        flow
    }));
    (net, flows)
}

#[test]
fn reads_from_all_peers_draw_in_the_limit_and_a_packet_for_each_at_most() {
    let (mut net, flows) = readers(8);
    flows.iter().for_each(|flow| read(&mut net, *flow, 2 << 20));
    let mut finished = Vec::new();
    let mut asked = 0;
    let responses = |net: &Network| -> u64 {
        flows.iter().map(|flow| net.info(flow.1).counters.packets_sent).sum()
    };
    let before = responses(&net);
    while finished.len() < flows.len() {
        assert!(net.step());
        asked += u64::from(parts(&net).iter().sum::<u32>());
        net.log = Some(Vec::new());
        let answered = responses(&net) - before;
        assert!(asked - answered <= 256 + 8, "{asked} {answered}");
        let done = flows.iter().flat_map(|flow| net.completions(flow.0)).count();
        finished.extend(vec![net.now().as_nanos(); done]);
    }
    assert!(finished[7] - finished[0] < 200_000, "{finished:?}");
}

#[test]
fn a_dead_peer_that_holds_the_whole_budget_does_not_stop_reads_from_another() {
    let (mut net, flows) = readers(2);
    let dead = net[flows[0].1.node].address;
    net.drop_if(move |sent| sent.envelope.destination == dead);
    read(&mut net, flows[0], 1 << 20);
    net.transmit();
    assert_eq!(parts(&net), [64; 4]);
    read(&mut net, flows[1], 100 * KIB);
    net.run_for(Duration::from_millis(3));
    assert_eq!(parts(&net)[4..], [1; 100]);
    assert_eq!(net.completions(flows[1].0)[0].status, Status::Success);
}

#[test]
fn parts_grow_on_a_link_that_never_lets_the_read_run_dry() {
    let (mut net, flows) = flows(1, |s| s.rd_atomic = 16);
    net.faults.service_time = Duration::from_micros(1);
    net.faults.delay = Duration::from_micros(20);
    read(&mut net, flows[0], 4 << 20);
    net.run();
    // A pause to change the size is worth it for a factor of four. The 32 reaches a multiple of 64.
    let sizes = in_a_row(&parts(&net).iter().map(|kib| *kib as usize).collect::<Vec<_>>());
    assert_eq!(sizes, [(4, 28), (16, 23), (32, 1), (64, 56)]);
}

/// The window opens during the WRITEs, so a READ behind them is offered longer parts than it was
/// posted with. The WQE for the other queue pair makes the path offer a turn again.
#[test]
fn a_read_whose_part_outgrows_its_own_window_does_not_stay_among_the_waiters() {
    for moment in (1240..1260).map(Duration::from_micros) {
        let (mut net, flows) = flows_with(2, |s| s.rd_atomic = 16, |config| config.offload = true);
        net.faults.service_time = Duration::from_micros(1);
        net.faults.delay = Duration::from_micros(20);
        for _ in 0..2 {
            write(&mut net, flows[0], 800 * KIB);
            read(&mut net, flows[0], 512 * KIB);
        }
        net.run_for(moment);
        write(&mut net, flows[1], KIB);
        net.run();
        let statuses = net.completions(flows[0].0).into_iter().map(|done| done.status);
        assert_eq!(Vec::from_iter(statuses), [Status::Success; 4]);
    }
}
