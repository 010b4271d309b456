//! What a member does with the datagrams in its own socket, before its core sees them.

use super::Secret;
use super::common::message_in;
use super::steering::{owner, steer};
use crate::Scoped;
use crate::packet_io::{Deliver, split_gro};
use crate::socket::Receiver;
use nfsrdma_core::wire::Envelope;
use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;

/// Chooses the thread for a connection request, where 0 is the listener's own. For a retransmitted
/// request it is given its earlier choice.
pub type ChooseThread = Box<dyn FnMut(Option<usize>) -> usize + Send + Sync>;

/// How many requests are remembered, so that their retransmissions reach the same thread.
const REMEMBERED: usize = 4096;

/// Spreads a listener's requests over the devices of its process's threads.
pub(crate) struct Spreader {
    /// The slots of threads 1 and up.
    others: Vec<u8>,
    choose: ChooseThread,
    /// The thread of each recent request, by its sender's address and communication ID.
    recent: VecDeque<((IpAddr, u32), usize)>,
}

impl Spreader {
    pub fn new(others: Vec<u8>, choose: ChooseThread) -> Self {
        Self { others, choose, recent: VecDeque::new() }
    }

    /// The slot of the other thread that is to have a REQ, or the REJ that withdraws it.
    fn other_slot(&mut self, envelope: &Envelope, packet: &[u8]) -> Option<u8> {
        let message = message_in(packet).filter(|_| owner(packet).is_none())?;
        let request = (envelope.source, message.sender());
        let earlier = self.recent.iter().find(|(known, _)| *known == request).map(|known| known.1);
        let thread = match message.wanted_listener() {
            Some(_) => (self.choose)(earlier),
            None => earlier?,
        };
        if earlier != Some(thread) {
            self.recent.truncate(REMEMBERED - 1);
            self.recent.push_front((request, thread));
        }
        self.others.get(thread.checked_sub(1)?).copied()
    }
}

pub(crate) struct Demux {
    slot: u8,
    addresses: Vec<Scoped>,
    /// The secret of each receiver's group.
    secrets: Vec<Secret>,
    spreader: Option<Spreader>,
    /// The packets of this call that are for other sockets.
    strays: Vec<(Option<u8>, Envelope, Vec<u8>)>,
    misaddressed: u32,
}

impl Demux {
    pub(super) fn new(
        slot: u8,
        addresses: Vec<Scoped>,
        secrets: Vec<Secret>,
        spreader: Option<Spreader>,
    ) -> Self {
        Self { slot, addresses, secrets, spreader, strays: Vec::new(), misaddressed: 0 }
    }

    /// As [`Receiver::receive`], for the device's `nth` receiver.
    pub fn receive(
        &mut self,
        nth: usize,
        receiver: &mut Receiver,
        budget: usize,
        deliver: &mut Deliver<'_>,
    ) -> io::Result<bool> {
        let secret = self.secrets[nth];
        let more = receiver.receive(budget, &mut |envelope, datagram, segment_size| {
            self.take(&secret, envelope, datagram, segment_size, deliver);
        });
        for (slot, envelope, packet) in self.strays.drain(..) {
            secret.forward(&mut receiver.sender, slot, &envelope, &packet);
        }
        more
    }

    pub fn take_misaddressed(&mut self) -> u32 {
        std::mem::take(&mut self.misaddressed)
    }

    #[inline]
    fn take(
        &mut self,
        secret: &Secret,
        envelope: &Envelope,
        datagram: &[u8],
        segment_size: usize,
        deliver: &mut Deliver<'_>,
    ) {
        // The sockets may be a wildcard's, which must not make this device reachable more widely.
        let destination = Scoped::new(envelope.destination, envelope.zone);
        if !self.addresses.iter().any(|own| own.covers(destination)) {
            self.misaddressed += 1;
            return;
        }
        if let Some((envelope, packet)) = secret.unwrap(envelope, datagram) {
            match self.spreader.as_mut().and_then(|threads| threads.other_slot(&envelope, packet)) {
                Some(slot) => self.strays.push((Some(slot), envelope, packet.into())),
                None => deliver(&envelope, packet, packet.len().max(1)),
            }
            return;
        }
        // The kernel steers a GRO batch by its first packet. If that is not ours, then the group has
        // never had another member, and all that arrives is ours.
        let is_ours = |packet: &[u8]| owner(packet) == Some(self.slot);
        let mut packets = datagram.chunks(segment_size);
        if packets.next().and_then(steer) != Some(self.slot) || packets.all(is_ours) {
            return deliver(envelope, datagram, segment_size);
        }
        for (envelope, packet) in split_gro(envelope, datagram, segment_size) {
            match owner(packet) {
                Some(slot) if slot == self.slot => deliver(&envelope, packet, segment_size),
                _ => self.strays.push((steer(packet), envelope, packet.into())),
            }
        }
    }
}
