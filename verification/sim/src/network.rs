//! The devices, the clock, and the loop that drives them.

use crate::link::{Link, nanos};
use crate::offload::{self, CopyWithCrc, crc32};
use crate::{Faults, Heap, Sent};
use nfsrdma_core::wire::{Envelope, Ident, MAX_PACKET, Packet, UDP_PORT, icrc};
use nfsrdma_core::{
    Device, DeviceConfig, DeviceStorage, DropReason, Event, Instant, Mtu, ObjectCounts,
};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::{Index, IndexMut};
use std::time::Duration;

/// How long a device that found the link busy waits.
const BUSY_PAUSE: u64 = 5_000;
/// [`Network::run`] takes more steps than this for a hang.
const MAX_STEPS: u32 = 20_000_000;

/// Names a node of a [`Network`], which can be indexed by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(usize);

/// One machine.
#[non_exhaustive]
pub struct Node {
    /// Its device.
    pub device: Device<Heap>,
    /// Its memory. A region's location is an index into it.
    pub memory: Vec<u8>,
    /// Its address.
    pub address: IpAddr,
    /// Whether the link has refused it, so that it may have packets left to send.
    pub held_up: bool,
    /// When it next has something to do, as of its last transmission or arrival.
    wakes: Option<Instant>,
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node")
            .field("device", &self.device)
            .field("address", &self.address)
            .field("held_up", &self.held_up)
            .finish_non_exhaustive()
    }
}

type Filter = Box<dyn FnMut(&Sent) -> bool>;

/// Nodes on one link, and a virtual clock.
pub struct Network {
    /// How the link misbehaves. It can be changed at any time.
    pub faults: Faults,
    /// Every packet sent, lost ones too, while this is `Some`.
    pub log: Option<Vec<Sent>>,
    /// With `Some`, devices are driven as a host with GSO and GRO does: with [`Device::transmit_many`]
    /// and a buffer of this length, [`Device::receive_many`], and memory that computes a CRC as it copies.
    pub batch: Option<usize>,
    /// Whether the nodes that are added from now on get [`DeviceStorage::lend_paths`]. It starts as
    /// true. Without it they behave as firmware does, where each queue pair has only its own window.
    pub congestion_control: bool,
    seed: u64,
    now: Instant,
    nodes: Vec<Node>,
    link: Link,
    filter: Option<Filter>,
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Network")
            .field("seed", &self.seed)
            .field("now", &self.now)
            .field("faults", &self.faults)
            .field("nodes", &self.nodes)
            .finish_non_exhaustive()
    }
}

impl Network {
    /// A network with no nodes and a perfect link.
    pub fn new(seed: u64) -> Self {
        let (faults, link) = (Faults::default(), Link::new(seed));
        Self {
            faults,
            log: None,
            batch: None,
            congestion_control: true,
            seed,
            now: Instant::ZERO,
            nodes: Vec::new(),
            link,
            filter: None,
        }
    }

    /// Adds a node with `memory` bytes and room for 64 of each object. Its device has MTU 4096 and
    /// no tail loss probes, so that it does just what the specification's timers say.
    pub fn add_node(&mut self, memory: usize) -> NodeId {
        self.add_node_with(memory, &ObjectCounts::each(64), |_| {})
    }

    /// Adds a node whose device has these limits, and the settings that `configure` leaves.
    pub fn add_node_with(
        &mut self,
        memory: usize,
        limits: &ObjectCounts,
        configure: impl FnOnce(&mut DeviceConfig),
    ) -> NodeId {
        let id = self.nodes.len();
        let mut config =
            DeviceConfig::new((u128::from(self.seed) << 64 | id as u128).to_le_bytes(), Mtu::M4096);
        (config.crc, config.early_resend) = (&crc32, false);
        configure(&mut config);
        let mut storage = DeviceStorage::allocate(limits);
        if !self.congestion_control {
            storage.lend_paths(Vec::new());
        }
        self.nodes.push(Node {
            device: Device::new(&config, storage),
            memory: vec![0; memory],
            address: Ipv4Addr::from_bits(Ipv4Addr::new(192, 0, 2, 1).to_bits() + id as u32).into(),
            held_up: false,
            wakes: None,
        });
        NodeId(id)
    }

    /// The virtual time.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Drops the packets for which `drop` is true, before [`Self::faults`] have their turn.
    pub fn drop_if(&mut self, drop: impl FnMut(&Sent) -> bool + 'static) {
        self.filter = Some(Box::new(drop));
    }

    /// Lets every device send what it has, without moving the clock.
    pub fn transmit(&mut self) {
        self.transmit_where(|_| true);
    }

    fn transmit_where(&mut self, wanted: impl Fn(&Node) -> bool) {
        let mut single = [0; MAX_PACKET];
        let mut many = self.batch.map(|len| vec![0; len]);
        let buffer = many.as_deref_mut().unwrap_or(&mut single);
        for nth in 0..self.nodes.len() {
            if wanted(&self.nodes[nth]) {
                while self.transmit_once(nth, buffer) {}
                let node = &mut self.nodes[nth];
                let pause = Instant::from_nanos(self.now.as_nanos() + BUSY_PAUSE);
                node.wakes = if node.held_up { Some(pause) } else { node.device.deadline() };
            }
        }
    }

    /// Returns whether the node sent anything.
    fn transmit_once(&mut self, nth: usize, buffer: &mut [u8]) -> bool {
        let bottleneck_at = self.faults.bottleneck.map(|bottleneck| self[bottleneck.node].address);
        let node = &mut self.nodes[nth];
        node.held_up = self.link.chance(self.faults.refuse);
        let (now, memory) = (self.now, &mut node.memory[..]);
        let first = node.device.counters().packets_sent;
        let mut idents = (first..).map(offload::ident);
        let ident = |_: &_, _| idents.next().unwrap_or(0);
        let written = match (node.held_up, self.batch) {
            (true, _) => return false,
            (_, None) => node.device.transmit(now, memory, buffer, ident),
            (_, Some(_)) => node.device.transmit_many(now, &mut CopyWithCrc(memory), buffer, ident),
        };
        let Some(written) = written.expect("any packet fits") else { return false };
        for (nth, bytes) in (first..).zip(buffer.chunks(written.len).take(written.packets)) {
            let envelope = match nth == first {
                true => written.envelope,
                false => offload::with_ident(written.envelope, offload::ident(nth)),
            };
            let sent = Sent { time: now, envelope, bytes: bytes.to_vec() };
            self.log.iter_mut().for_each(|log| log.push(sent.clone()));
            if !self.filter.as_mut().is_some_and(|drop| drop(&sent)) {
                self.link.carry(&self.faults, bottleneck_at, sent);
            }
        }
        true
    }

    /// When the next packet arrives or timer expires. Call [`Self::transmit`] first.
    pub fn next_event(&self) -> Option<Instant> {
        self.nodes.iter().filter_map(|node| node.wakes).chain(self.link.next_arrival()).min()
    }

    /// Moves the clock, and delivers what has arrived by then.
    fn advance(&mut self, to: Instant) {
        self.now = self.now.max(to);
        let mut joined: Vec<Sent> = Vec::new();
        while let Some(sent) = self.link.arrived(self.now) {
            if self.batch.is_none() {
                self.deliver(&sent.envelope, &sent.bytes).ok();
                continue;
            }
            if joined
                .last()
                .is_some_and(|last| !offload::follows(last, &sent, joined[0].bytes.len()))
            {
                self.deliver_joined(&std::mem::take(&mut joined));
            }
            joined.push(sent);
        }
        self.deliver_joined(&joined);
    }

    fn deliver_joined(&mut self, packets: &[Sent]) {
        let Some(Sent { envelope, bytes: first, .. }) = packets.first() else { return };
        let bytes = Vec::from_iter(packets.iter().map(|sent| &sent.bytes[..])).concat();
        if let Some(node) = self.nodes.iter_mut().find(|node| node.address == envelope.destination)
        {
            node.wakes = Some(self.now);
            let memory = &mut node.memory[..];
            node.device.receive_many(self.now, memory, envelope, &bytes, first.len()).ok();
        }
    }

    /// Moves the clock to the next arrival or timer, and lets the devices answer. Returns false if
    /// there is none, so that nothing will ever happen again without the caller.
    pub fn step(&mut self) -> bool {
        self.transmit();
        let Some(next) = self.next_event() else { return false };
        self.advance(next);
        self.transmit();
        true
    }

    /// Steps until nothing is left to happen. Panics if that never comes.
    pub fn run(&mut self) {
        assert!((0..MAX_STEPS).any(|_| !self.step()), "the network never comes to rest");
    }

    /// Steps until the clock has moved on by `duration`.
    pub fn run_for(&mut self, duration: Duration) {
        let end = Instant::from_nanos(self.now.as_nanos() + nanos(duration));
        self.transmit();
        while let Some(next) = self.next_event().filter(|next| *next < end) {
            self.advance(next);
            // With hundreds of nodes, most have nothing to do.
            let now = self.now;
            self.transmit_where(|node| node.wakes.is_some_and(|time| time <= now));
        }
        self.advance(end);
        self.transmit();
    }

    /// Hands a UDP payload, as it is, to the node that it is addressed to.
    pub fn deliver(&mut self, envelope: &Envelope, datagram: &[u8]) -> Result<(), DropReason> {
        let node = self.nodes.iter_mut().find(|node| node.address == envelope.destination);
        node.map_or(Ok(()), |node| {
            node.wakes = Some(self.now);
            node.device.receive(self.now, &mut node.memory[..], envelope, datagram)
        })
    }

    /// Hands a node a packet of the caller's making, with a right ICRC.
    pub fn inject(
        &mut self,
        from: NodeId,
        to: NodeId,
        packet: &Packet<'_>,
    ) -> Result<(), DropReason> {
        let ident = Ident::Known { ident: 0, dont_fragment: true };
        let envelope =
            Envelope::new((self[from].address, UDP_PORT), (self[to].address, UDP_PORT), ident);
        let mut datagram = vec![0; packet.payload.len() + 64];
        let len = packet.encode(&mut datagram).expect("the headers fit");
        icrc::seal(&crc32, &envelope, &mut datagram[..len]).expect("the nodes are of one family");
        self.deliver(&envelope, &datagram[..len])
    }

    /// Takes a node's events.
    pub fn events(&mut self, node: NodeId) -> Vec<Event> {
        std::iter::from_fn(|| self[node].device.poll_event()).collect()
    }
}

impl Index<NodeId> for Network {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.0]
    }
}

impl IndexMut<NodeId> for Network {
    fn index_mut(&mut self, node: NodeId) -> &mut Node {
        &mut self.nodes[node.0]
    }
}
