//! Many flows through one bottleneck: none fails, the link is used, little is sent twice, and each
//! gets its share. `--nocapture` shows the figures that docs/congestion.md sums up.

use nfsrdma_core::qp::{Capacity, State};
use nfsrdma_core::{Mtu, ObjectCounts, Operation, Status, wire};
use nfsrdma_sim::{Bottleneck, End, Network, Settings};
use std::time::Duration;

const MESSAGE: usize = 256 * 1024;
/// Each flow keeps this many messages posted.
const DEPTH: usize = 32;

#[derive(Clone, Copy, Debug)]
struct Link {
    megabits: u64,
    queue: u64,
    delay_micros: u64,
    mtu: Mtu,
    ecn: bool,
}

const SLOW: Link =
    Link { megabits: 100, queue: 256 << 10, delay_micros: 100, mtu: Mtu::M1024, ecn: true };
const FAST: Link =
    Link { megabits: 10_000, queue: 512 << 10, delay_micros: 20, mtu: Mtu::M4096, ecn: true };

/// The bottleneck is the server's link.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    ClientsWrite,
    ClientsRead,
    ServerWrites,
    ServerReads,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    link: Link,
    clients: usize,
    qps_each: usize,
    work: Work,
}

#[derive(Debug)]
struct Figures {
    /// Payload that arrived in order, as a fraction of the link's speed.
    goodput: f64,
    /// Data packets sent, for each that was needed.
    sent: f64,
    /// The slowest flow's rate over the median's.
    slowest: f64,
}

/// The end that posts, and its peer.
type Flow = (End, End);

impl Case {
    fn reads(&self) -> bool {
        matches!(self.work, Work::ClientsRead | Work::ServerReads)
    }

    fn connect(&self, seed: u64) -> (Network, Vec<Flow>) {
        let mut settings = Settings::default();
        settings.mtu = self.link.mtu;
        settings.retry_count = 7;
        settings.rd_atomic = 16;
        settings.capacity = Capacity::new(DEPTH, 0);
        settings.cq_depth = DEPTH;
        let mut net = Network::new(seed);
        let add_node = |net: &mut Network, qps| {
            // As the Linux hosts set their devices up.
            let node = net.add_node_with(MESSAGE, &ObjectCounts::each(qps), |config| {
                (config.early_resend, config.long_window_bytes) = (true, 16 << 20)
            });
            net[node].device.lend_reorder_buffer(vec![0; 256 * (wire::MAX_PACKET + 8)]);
            node
        };
        let server = add_node(&mut net, self.clients * self.qps_each);
        let mut flows = Vec::new();
        for _ in 0..self.clients {
            let client = add_node(&mut net, self.qps_each);
            for _ in 0..self.qps_each {
                let [ours, theirs] = [server, client].map(|node| net.add_end(node, &settings));
                net.join(ours, theirs, &settings);
                let server_posts = matches!(self.work, Work::ServerWrites | Work::ServerReads);
                flows.push(if server_posts { (ours, theirs) } else { (theirs, ours) });
            }
        }
        let mut bottleneck =
            Bottleneck::new(server, self.link.megabits * 1_000_000, self.link.queue);
        bottleneck.mark_above = self.link.ecn.then_some(self.link.queue / 4);
        net.faults.bottleneck = Some(bottleneck);
        net.faults.delay = Duration::from_micros(self.link.delay_micros);
        (net, flows)
    }

    fn post(&self, net: &mut Network, (end, peer): Flow) {
        let operation = if self.reads() { Operation::Read } else { Operation::Write };
        net.post(end, 0, operation(peer.remote(0)), &[end.sge(0, MESSAGE)]);
    }

    /// All flows start at once, and always have more to send. The figures include the start.
    fn run(&self, seed: u64) -> Figures {
        const ROUNDS: u32 = 50;
        let (mut net, flows) = self.connect(seed);
        let packet = self.link.mtu.bytes() as f64;
        // Without ECN, senders that lose their first packets take longer to catch up.
        let each = match (self.clients, self.link.ecn) {
            (1, _) => 64,
            (_, true) => 256,
            (_, false) => 768,
        };
        let packets = (flows.len() * each).max(32_768) as f64;
        let seconds = packets * packet * 8.0 / (self.link.megabits as f64 * 1e6);
        for _ in 0..DEPTH {
            flows.iter().for_each(|flow| self.post(&mut net, *flow));
        }
        for _ in 0..ROUNDS {
            net.run_for(Duration::from_secs_f64(seconds) / ROUNDS);
            for flow in &flows {
                for done in net.completions(flow.0) {
                    assert_eq!(
                        done.status,
                        Status::Success,
                        "{self:?}: {:?}",
                        net.info(flow.0).failure
                    );
                    self.post(&mut net, *flow);
                }
            }
        }
        let mut sent = 0;
        let mut delivered = Vec::new();
        for &(end, peer) in &flows {
            assert_eq!([end, peer].map(|end| net.info(end).state), [State::Rts; 2], "{self:?}");
            let (source, sink) = if self.reads() { (peer, end) } else { (end, peer) };
            sent += net.info(source).counters.packets_sent;
            let sink = net.info(sink).counters;
            delivered
                .push(sink.packets_received - sink.packets_dropped - u64::from(sink.duplicates));
        }
        delivered.sort_unstable();
        let total = delivered.iter().sum::<u64>() as f64;
        Figures {
            goodput: total / packets,
            sent: sent as f64 / total,
            slowest: delivered[0] as f64 / delivered[delivered.len() / 2] as f64,
        }
    }
}

/// Clients, and the queue pairs of each.
const CROWDS: [(usize, usize); 6] = [(1, 1), (1, 16), (1, 256), (1, 4096), (16, 1), (256, 1)];

fn check(link: Link, crowds: &[(usize, usize)], seed: u64) {
    let mut missed = Vec::new();
    for &(clients, qps_each) in crowds {
        // With one client, what the server does is the same as what a client does.
        let works = [Work::ClientsWrite, Work::ClientsRead, Work::ServerWrites, Work::ServerReads];
        for work in works.into_iter().take(if clients == 1 { 2 } else { 4 }) {
            let case = Case { link, clients, qps_each, work };
            let Figures { goodput, sent, slowest } = case.run(seed);
            let line = format!(
                "{} Mbit/s, ECN {}, {clients} x {qps_each} queue pairs, {work:?}, seed {seed}: \
                 goodput {goodput:.3}, sent {sent:.3}, slowest {slowest:.2}",
                link.megabits, link.ecn
            );
            println!("{line}");
            // Loss alone is a rare signal, so in so short a run it shares the link less evenly.
            let fair = if link.ecn { 0.5 } else { 0.25 };
            if goodput < 0.85 || sent > 1.3 || slowest < fair {
                missed.push(line);
            }
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn a_few_flows_share_a_bottleneck() {
    check(SLOW, &[(1, 16)], 1);
    check(Link { ecn: false, ..SLOW }, &[(1, 16)], 1);
}

#[test]
#[ignore = "takes a minute without optimisation; `make unit` runs it"]
fn every_crowd_shares_a_slow_bottleneck() {
    check(SLOW, &CROWDS, 1);
}

#[test]
#[ignore = "takes a minute without optimisation; `make unit` runs it"]
fn every_crowd_shares_a_fast_bottleneck() {
    check(FAST, &CROWDS, 1);
}

#[test]
#[ignore = "takes minutes without optimisation; `make unit` runs it"]
fn every_crowd_shares_a_slow_bottleneck_that_only_drops() {
    check(Link { ecn: false, ..SLOW }, &CROWDS, 1);
}

#[test]
#[ignore = "takes minutes without optimisation; `make unit` runs it"]
fn every_crowd_shares_a_fast_bottleneck_that_only_drops() {
    check(Link { ecn: false, ..FAST }, &CROWDS, 1);
}
