//! What every workload has: two nodes, a random link, and the checks that always hold.

use fastrand::Rng;
use nfsrdma_core::ObjectCounts;
use nfsrdma_core::qp::WaitingFor;
use nfsrdma_core::wire::MAX_PACKET;
use nfsrdma_sim::{Bottleneck, End, Faults, Network, NodeId};
use std::collections::BTreeMap;
use std::time::Duration;

/// A workload that takes more steps than this never ends.
const MAX_STEPS: u32 = 2_000_000;

/// How often each thing has happened, to show what a soak covers.
#[derive(Debug, Default)]
pub struct Totals(pub BTreeMap<String, u64>);

impl Totals {
    pub fn add(&mut self, what: &str, count: u64) {
        match self.0.get_mut(what) {
            Some(total) => *total += count,
            None => drop(self.0.insert(what.into(), count)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(what, count)| self.add(what, *count));
    }
}

pub struct World {
    pub net: Network,
    pub random: Rng,
    pub nodes: [NodeId; 2],
    pub totals: Totals,
    /// Whether the link loses, repeats or reorders. If not, no retry count may run out.
    pub faulty: bool,
    /// Whether anything is torn down before its work is done.
    pub tears_down: bool,
    partitions: bool,
    /// The step at which a faulty link becomes perfect, if it does.
    heals_at: Option<u32>,
    steps: u32,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        let (mut net, mut random) = (Network::new(seed), Rng::with_seed(!seed));
        net.log = trace.then(Vec::new);
        let limits = {
            let mut limits = ObjectCounts::each(8);
            limits.keys = 48;
            limits
        };
        net.congestion_control = random.u8(..4) > 0;
        let nodes = [(); 2].map(|()| {
            let (probes, window) = (random.bool(), 256 << random.u32(..9));
            let node = net.add_node_with(0, &limits, |config| {
                config.early_resend = probes;
                config.window_bytes = window;
                config.long_window_bytes = window << random.u32(..3);
                config.offload = random.bool();
            });
            let kept = [0, 2, 8, 64][random.u8(..4) as usize];
            net[node].device.lend_reorder_buffer(vec![0; kept * (MAX_PACKET + 8)]);
            node
        });
        net.batch = random.bool().then(|| random.usize(MAX_PACKET..3 * MAX_PACKET));
        let (faulty, tears_down) = (random.u8(..5) > 0, random.u8(..3) == 0);
        let mut chance =
            |on: bool| if on { [0.0, 0.0, 0.01, 0.05, 0.2][random.u8(..5) as usize] } else { 0.0 };
        let faults = &mut net.faults;
        (faults.loss, faults.duplicate) = (chance(faulty), chance(faulty));
        (faults.reorder, faults.corrupt, faults.refuse) =
            (chance(faulty), chance(faulty), chance(true));
        faults.delay = Duration::from_micros(random.u64(1..100));
        faults.jitter = Duration::from_micros(1 << random.u8(4..15));
        faults.bottleneck = (faulty && random.u8(..3) == 0).then(|| {
            let bits_per_second = 20_000_000 << random.u8(..8);
            let mut bottleneck = Bottleneck::new(nodes[1], bits_per_second, 512 << random.u8(..6));
            bottleneck.mark_above = random.bool().then(|| random.u64(..bottleneck.queue_bytes));
            bottleneck
        });
        let partitions = faulty && random.u8(..4) == 0;
        let heals_at = (faulty && random.bool()).then(|| random.u32(1..60));
        Self {
            net,
            random,
            nodes,
            totals: Totals::default(),
            faulty,
            tears_down,
            partitions,
            heals_at,
            steps: 0,
        }
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.random.u32(..n) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.u32(..choices.len() as u32) as usize]
    }

    /// A length up to `most`, often at the edge of a packet.
    pub fn length(&mut self, most: usize) -> usize {
        let any = self.random.u32(..=most as u32) as usize;
        self.pick(&[0, any % 9, any, any, any & !255, (any & !255) + 1]).min(most)
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.random.fill(&mut bytes);
        bytes
    }

    /// Grows a node's memory by `len` random bytes, and returns where they start.
    pub fn reserve(&mut self, node: NodeId, len: usize) -> usize {
        let (start, bytes) = (self.net[node].memory.len(), self.bytes(len.next_multiple_of(8)));
        self.net[node].memory.extend(bytes);
        start
    }

    /// Whether the link has become perfect in this step. What was in flight may still arrive late.
    pub fn is_healing(&self) -> bool {
        self.heals_at == Some(self.steps)
    }

    /// Moves the network on. Returns false if nothing would happen without the workload.
    pub fn step(&mut self) -> bool {
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "the workload never ends");
        if self.is_healing() {
            let Faults { refuse, delay, .. } = self.net.faults;
            self.net.faults = Faults::default();
            self.net.faults.refuse = refuse;
            self.net.faults.delay = delay;
            self.partitions = false;
        }
        let odds = if self.net.faults.partitioned { 8 } else { 100 };
        if self.partitions && self.one_in(odds) {
            self.net.faults.partitioned ^= true;
        }
        self.net.step()
    }

    /// After a step: unfinished work has a timer running, or a packet that the link has refused, or
    /// waits for the workload itself.
    pub fn check_alive(&mut self, end: End) {
        let node = &self.net[end.node];
        let Ok(Some(wait)) = node.device.waiting_for(end.qp, self.net.now()) else { return };
        match wait.reason {
            WaitingFor::CqRoom(_) => return self.totals.add("waits: completion queue", 1),
            WaitingFor::Resume => return,
            WaitingFor::ReadSlot(_) => self.totals.add("waits: read slot", 1),
            WaitingFor::Congestion => {
                // It has no timer of its own. Its path has one, or the queue pairs ahead of it do.
                assert!(node.device.deadline().is_some() || node.held_up, "stalled: {wait}");
                return self.totals.add("waits: congestion", 1);
            }
            _ => {}
        }
        let timed = wait.next_retry.zip(node.device.deadline());
        let woken_in_time =
            timed.is_some_and(|(retry, deadline)| deadline.since(self.net.now()) <= retry);
        assert!(woken_in_time || node.held_up, "stalled: {wait}");
    }

    /// Checks that every resource is back once the last timers have run.
    pub fn finish(&mut self) {
        self.net.faults = Faults::default();
        self.net.run();
        for node in self.nodes {
            assert_eq!(
                (self.net.events(node), self.net[node].device.usage()),
                (vec![], ObjectCounts::default())
            );
            let counters = self.net[node].device.counters();
            self.totals.add("packets", counters.packets_sent);
            self.totals.add("packets retransmitted", counters.packets_resent);
            self.totals.add("CNPs", counters.congestion_notices_sent);
            counters.drops().for_each(|(reason, count)| {
                self.totals.add(&format!("dropped: {}", reason.name()), count)
            });
        }
    }

    pub fn print_trace(&self) {
        for sent in self.net.log.iter().flatten() {
            let (header, from, time) = (sent.header(), sent.envelope.source, sent.time.as_nanos());
            let (kind, position, len) =
                (header.opcode.kind(), header.opcode.position(), sent.packet().payload.len());
            let syndrome = if header.opcode.is_response() {
                format!(" {:?}", header.syndrome)
            } else {
                String::new()
            };
            println!(
                "{time:>12} {from} to {}: PSN {} {kind:?} {position:?}{syndrome}, {len} bytes",
                header.destination, header.psn
            );
        }
    }
}
