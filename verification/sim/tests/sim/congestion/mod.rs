//! The window that the queue pairs to one peer share. All times are virtual. The figures for many
//! flows through a bottleneck are checked in `tests/bottleneck.rs`.

mod dead;
mod ecn;
mod long;
mod reads;
mod selective;
mod turns;
mod window;

use crate::support::settings;
use nfsrdma_core::{DeviceConfig, ObjectCounts, Operation};
use nfsrdma_sim::{End, Network, NodeId, Settings};

const KIB: usize = 1024;
/// The default ACK timeout, in nanoseconds.
const TIMEOUT: u64 = 4096 << 14;

/// A queue pair of the first node, and its peer.
type Flow = (End, End);

fn add_node(net: &mut Network, qps: usize, configure: impl FnOnce(&mut DeviceConfig)) -> NodeId {
    net.add_node_with(4 << 20, &ObjectCounts::each(qps), configure)
}

fn connect(net: &mut Network, nodes: [NodeId; 2], settings: &Settings) -> Flow {
    let [a, b] = nodes.map(|node| net.add_end(node, settings));
    net.join(a, b, settings);
    (a, b)
}

/// Two nodes with `count` connections between them, and the packets logged.
fn flows(count: usize, change: impl FnOnce(&mut Settings)) -> (Network, Vec<Flow>) {
    flows_with(count, change, |_| {})
}

fn flows_with(
    count: usize,
    change: impl FnOnce(&mut Settings),
    configure: impl Fn(&mut DeviceConfig),
) -> (Network, Vec<Flow>) {
    let mut net = Network::new(1);
    net.log = Some(Vec::new());
    let nodes = [(); 2].map(|()| add_node(&mut net, count, &configure));
    let settings = settings(change);
    let flows = (0..count).map(|_| connect(&mut net, nodes, &settings)).collect();
    (net, flows)
}

fn write(net: &mut Network, (a, b): Flow, len: usize) {
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, len)]);
}

fn read(net: &mut Network, (a, b): Flow, len: usize) {
    net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, len)]);
}

/// Takes the path's window to its limit, and empties the log.
fn warm_up(net: &mut Network, flow: Flow) {
    write(net, flow, 4 << 20);
    net.run();
    net.completions(flow.0);
    net.log = Some(Vec::new());
}

/// Lets the devices send. Returns the flow of each packet in the log that came from the first
/// node, and empties the log.
fn sent_by(net: &mut Network, flows: &[Flow]) -> Vec<usize> {
    net.transmit();
    let log = net.log.replace(Vec::new()).unwrap();
    let destinations = log.iter().map(|sent| sent.header().destination);
    destinations.filter_map(|to| flows.iter().position(|flow| flow.1.qp.number() == to)).collect()
}

/// Each value of `items` with the number of times that it repeats in a row.
fn in_a_row(items: &[usize]) -> Vec<(usize, usize)> {
    items.chunk_by(|a, b| a == b).map(|same| (same[0], same.len())).collect()
}
