//! The common socket, whose packets a group thread passes on to the members that they are for.

use super::group::Group;
use super::ledger::{PortUse, Range, Scope};
use super::steering::owner;
use crate::Scoped;
use crate::socket::{Receiver, Sender};
use nfsrdma_core::wire::cm::Message;
use nfsrdma_core::wire::{Envelope, Packet, gid};
use std::io;

/// Room for a REQ from each of some thousand clients at once, where `rmem_max` allows that.
const BUFFER: usize = 4 << 20;

/// The message in a packet for the connection manager. Its recipient checks the ICRC and the rest.
pub(super) fn message_in(packet: &[u8]) -> Option<Message> {
    Message::parse(Packet::parse(packet).ok()?.payload)
}

pub(super) struct Common {
    receiver: Receiver,
    /// The slot and the addresses of the group thread's own member.
    slot: u8,
    addresses: Vec<Scoped>,
}

impl Common {
    /// Without GRO, the kernel splits a batch into its packets.
    pub fn new(group: &Group, slot: u8, addresses: Vec<Scoped>) -> io::Result<Self> {
        let sender = Sender::adopt(group.sockets[0].try_clone()?, group.address)?;
        Ok(Self { receiver: Receiver::new(sender, BUFFER, false)?, slot, addresses })
    }

    pub fn forward_all(&mut self, group: &Group) -> io::Result<()> {
        let mut packets = Vec::new();
        self.receiver.receive(usize::MAX, &mut |outer, datagram, _| {
            let (envelope, packet) =
                group.secret.unwrap(outer, datagram).unwrap_or((*outer, datagram));
            packets.push((envelope, packet.to_vec()));
        })?;
        for (envelope, packet) in packets {
            if let Some(slot) = self.recipient(group, &envelope, &packet) {
                group.secret.forward(&mut self.receiver.sender, Some(slot), &envelope, &packet);
            }
        }
        Ok(())
    }

    /// A packet that belongs to no member goes to one that has its destination address. That member's
    /// core rejects a REQ, answers a DREQ, and counts anything else as a drop.
    fn recipient(&self, group: &Group, envelope: &Envelope, packet: &[u8]) -> Option<u8> {
        let Group { ledger, secret, .. } = group;
        let destination = Scoped::new(envelope.destination, envelope.zone);
        let named = owner(packet).or_else(|| addressee(group, envelope, &message_in(packet)?));
        named
            .filter(|slot| ledger.holder(Range::of_slot(*slot), false).is_some())
            .or(self.addresses.iter().any(|own| own.covers(destination)).then_some(self.slot))
            .or_else(|| ledger.holder(Range::of_addresses(destination.into(), secret), false))
    }
}

/// The member that listens for a REQ or SIDR_REQ, or that had the REQ which a REJ withdraws.
fn addressee(group: &Group, envelope: &Envelope, message: &Message) -> Option<u8> {
    let Group { ledger, secret, .. } = group;
    let request =
        secret.hash(&[&gid(envelope.source)[..], &message.sender().to_be_bytes()].concat());
    let connection = message.wanted_listener().map(|wanted| (wanted, PortUse::Listening));
    let lookup = message.wanted_service().map(|wanted| (wanted, PortUse::ListeningUdp));
    let Some(((named, port), purpose)) = connection.or(lookup) else {
        return ledger.recall_request(request);
    };
    let on = |address| Scope::One(Scoped::new(address, envelope.zone));
    // A device on loopback stands for every address of the machine, so a REQ from one may name
    // another address than its packet was sent to. Older programs name only the device's.
    let scopes = match envelope.source.is_loopback() {
        true => &[on(named), on(envelope.destination), Scope::All][..],
        false => &[on(envelope.destination)],
    };
    let listener =
        |scope: &Scope| ledger.holder(Range::of_port(*scope, port, purpose, secret), false);
    scopes.iter().find_map(listener).inspect(|slot| ledger.remember_request(request, *slot))
}
