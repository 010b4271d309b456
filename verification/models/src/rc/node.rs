//! One real device, and every packet that has been sent to it.
//!
//! The link may deliver any of those packets at any time, any number of times, or never. That is
//! every pattern of loss, duplication and reordering at once.

use crate::devices::{Heap, envelope};
use crate::explore::{Verdict, rule};
use nfsrdma_core::wire::Packet;
use nfsrdma_core::{Cq, Device, Instant, Key};
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

/// Room for the longest batch of any case.
const BUFFER: usize = 6 * 300;

pub type Datagram = Arc<[u8]>;

#[derive(Clone, Hash)]
pub struct Node {
    /// Which of the two nodes this is.
    pub at: usize,
    pub device: Device<Heap>,
    pub memory: Vec<u8>,
    pub cq: Cq,
    pub key: Key,
    pub now: Instant,
    pub inbox: BTreeSet<Datagram>,
}

impl Node {
    /// Calls `transmit` once.
    pub fn transmit_one(&mut self) -> Option<Datagram> {
        let mut buffer = [0; BUFFER];
        let sent = self.device.transmit(self.now, &mut self.memory[..], &mut buffer, |_, _| 0);
        Some(buffer[..sent.unwrap()?.len].into())
    }

    /// Calls `transmit_many` once.
    pub fn transmit_batch(&mut self) -> Vec<Datagram> {
        let mut buffer = [0; BUFFER];
        let sent = self.device.transmit_many(self.now, &mut self.memory[..], &mut buffer, |_, _| 0);
        let Some(sent) = sent.unwrap() else { return Vec::new() };
        buffer.chunks(sent.len).take(sent.packets).map(Datagram::from).collect()
    }

    /// As [`Self::transmit_batch`], and checks a batch of several against `transmit`.
    pub fn transmit_checked_batch(&mut self) -> Result<Vec<Datagram>, &'static str> {
        let mut singly = self.clone();
        let batch = self.transmit_batch();
        if batch.len() > 1 {
            let same = batch.iter().all(|packet| singly.transmit_one().as_ref() == Some(packet));
            rule(same && self.is_same(&singly), "a batch is sent as its packets would be singly")?;
        }
        Ok(batch)
    }

    /// Calls `receive_many` once, with datagrams that GRO could have joined.
    pub fn receive(&mut self, datagrams: &[Datagram]) {
        let envelope = envelope(self.at);
        let joined = datagrams.concat();
        let memory = &mut self.memory[..];
        self.device.receive_many(self.now, memory, &envelope, &joined, datagrams[0].len()).ok();
    }

    /// Receives the `nth` packet of the inbox with ECN's Congestion Experienced.
    pub fn receive_marked(&mut self, nth: usize) {
        let datagram = self.inbox.iter().nth(nth).expect("the action is one of this state's");
        let mut envelope = envelope(self.at);
        envelope.traffic_class = 0b11;
        self.device.receive(self.now, &mut self.memory[..], &envelope, datagram).ok();
    }

    /// As [`Self::receive`], and checks several datagrams against receiving them one at a time.
    pub fn receive_checked(&mut self, datagrams: &[Datagram]) -> Verdict {
        let singly = (datagrams.len() > 1).then(|| self.clone());
        self.receive(datagrams);
        let Some(mut singly) = singly else { return Ok(()) };
        datagrams.chunks(1).for_each(|datagram| singly.receive(datagram));
        rule(self.is_same(&singly), "a batch is received as its packets would be singly")
    }

    /// The `nth` packet of the inbox, and those after it that GRO could join to it: they have the
    /// following PSNs of the same queue pair, and the same length except that the last may be shorter.
    pub fn joinable(&self, nth: usize) -> Vec<Datagram> {
        let first = self.inbox.iter().nth(nth).expect("the action is one of this state's");
        let mut joined = vec![first.clone()];
        while let Some(last) = joined.last().filter(|last| last.len() == first.len()) {
            let before = Packet::parse(last).unwrap().header;
            let follows = |next: &&Datagram| {
                let header = Packet::parse(next).unwrap().header;
                header.destination == before.destination
                    && header.psn == before.psn.plus(1)
                    && next.len() <= first.len()
            };
            let Some(next) = self.inbox.iter().find(follows) else { break };
            joined.push(next.clone());
        }
        joined
    }

    /// Compares everything, times and counters included.
    fn is_same(&self, other: &Self) -> bool {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let hash = |node: &Self| hasher.hash_one((&node.device, &node.memory));
        hash(self) == hash(other) && self.device.counters() == other.device.counters()
    }
}
