//! The link: what happens to a packet between two devices.

use crate::Bottleneck;
use nfsrdma_core::Instant;
use nfsrdma_core::wire::{Envelope, Header, Packet};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

/// How the link misbehaves. Chances are from 0 to 1, for each packet. The default is a perfect link.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The chance that a packet is dropped.
    pub loss: f64,
    /// The chance that it arrives twice.
    pub duplicate: f64,
    /// The chance that it is held back by up to `jitter`, so that later ones overtake it.
    pub reorder: f64,
    /// The chance that one of its bits is flipped.
    pub corrupt: f64,
    /// The chance that a device finds the link busy, and has to try again a little later.
    pub refuse: f64,
    /// The time that every packet takes.
    pub delay: Duration,
    /// The most that a reordered packet or a duplicate is held back.
    pub jitter: Duration,
    /// Drop everything.
    pub partitioned: bool,
    /// Drop IP packets that are longer than this.
    pub mtu: usize,
    /// The time that each packet occupies the link. Packets queue for it.
    pub service_time: Duration,
    /// Drop a packet that finds this many queueing, as a full socket buffer does.
    pub queue: u32,
    /// A slow link with a queue, which packets pass before the other faults have their turn.
    pub bottleneck: Option<Bottleneck>,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            loss: 0.0,
            duplicate: 0.0,
            reorder: 0.0,
            corrupt: 0.0,
            refuse: 0.0,
            delay: Duration::from_micros(10),
            jitter: Duration::from_micros(100),
            partitioned: false,
            mtu: usize::MAX,
            service_time: Duration::ZERO,
            queue: u32::MAX,
            bottleneck: None,
        }
    }
}

/// A packet as it left its device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// When.
    pub time: Instant,
    /// Its addresses.
    pub envelope: Envelope,
    /// Its UDP payload.
    pub bytes: Vec<u8>,
}

impl Sent {
    /// The parsed packet.
    pub fn packet(&self) -> Packet<'_> {
        Packet::parse(&self.bytes).expect("devices send valid packets")
    }

    /// Its headers.
    pub fn header(&self) -> Header {
        self.packet().header
    }
}

pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

pub(crate) struct Link {
    random: fastrand::Rng,
    /// By time of arrival, and then in the order sent.
    in_flight: BTreeMap<(u64, u64), Sent>,
    serial: u64,
    /// For each receiver, when its queue will be empty.
    free_at: BTreeMap<IpAddr, u64>,
    /// The same for the bottleneck: towards its node, and away from it.
    bottleneck_free_at: [u64; 2],
}

impl Link {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            in_flight: BTreeMap::new(),
            serial: 0,
            free_at: BTreeMap::new(),
            bottleneck_free_at: [0; 2],
        }
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    /// `bottleneck_at` is the address of the bottleneck's node.
    pub fn carry(&mut self, faults: &Faults, bottleneck_at: Option<IpAddr>, mut packet: Sent) {
        let mut now = packet.time.as_nanos();
        let ends = [packet.envelope.destination, packet.envelope.source];
        if let Some(bottleneck) = &faults.bottleneck
            && let Some(direction) = ends.iter().position(|end| Some(*end) == bottleneck_at)
        {
            let free_at = &mut self.bottleneck_free_at[direction];
            let Some(passed) = bottleneck.pass(free_at, &mut packet, &mut self.random) else {
                return;
            };
            now = passed;
        }
        let too_long = packet.bytes.len() + packet.envelope.headers_len() > faults.mtu;
        let service = nanos(faults.service_time);
        let free_at = self.free_at.entry(packet.envelope.destination).or_default();
        let queued = free_at.saturating_sub(now).checked_div(service).unwrap_or(0);
        if faults.partitioned || too_long || queued >= faults.queue.into() {
            return;
        }
        *free_at = now.max(*free_at) + service;
        let arrival = *free_at + nanos(faults.delay);
        if self.chance(faults.loss) {
            return;
        }
        if self.chance(faults.duplicate) {
            let late = self.random.u64(..=nanos(faults.jitter));
            self.schedule(arrival + late, packet.clone());
        }
        if self.chance(faults.corrupt) {
            let at = self.random.u32(..packet.bytes.len() as u32);
            packet.bytes[at as usize] ^= 1 << self.random.u8(..8);
        }
        let late =
            if self.chance(faults.reorder) { self.random.u64(..=nanos(faults.jitter)) } else { 0 };
        self.schedule(arrival + late, packet);
    }

    fn schedule(&mut self, arrival: u64, packet: Sent) {
        self.serial += 1;
        self.in_flight.insert((arrival, self.serial), packet);
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.in_flight.first_key_value().map(|((arrival, _), _)| Instant::from_nanos(*arrival))
    }

    pub fn arrived(&mut self, now: Instant) -> Option<Sent> {
        self.in_flight
            .first_entry()
            .filter(|entry| entry.key().0 <= now.as_nanos())
            .map(|entry| entry.remove())
    }
}
