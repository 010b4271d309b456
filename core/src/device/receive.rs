//! Taking packets in, and passing each batch to its queue pair or to the connection manager.

use super::Device;
use crate::batch::Batch;
use crate::counters::count;
use crate::invariant::{Bounded, Expected};
use crate::storage::Storage;
use crate::wire::cm::{self, Message};
use crate::wire::{Envelope, Route, Service};
use crate::{DropReason, Instant, Memory, Qp, Qpn};

impl<S: Storage> Device<S> {
    /// Takes one UDP payload. The host has checked that it was sent to an address of its own.
    ///
    /// A packet that is dropped is also counted, so the host may ignore the reason.
    pub fn receive<M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        memory: &mut M,
        envelope: &Envelope,
        datagram: &[u8],
    ) -> Result<(), DropReason> {
        self.receive_many(now, memory, envelope, datagram, datagram.len())
    }

    /// Takes the UDP payloads in `datagrams`, as UDP GRO delivers them: each is `len` bytes long,
    /// except that the last may be shorter, and their IPv4 identifications count up from the
    /// envelope's.
    ///
    /// The effect is that of [`Self::receive`] for each, but consecutive Middle packets of a message
    /// take much less work. The error is the reason for the last drop.
    #[doc(alias = "GRO")]
    pub fn receive_many<M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        memory: &mut M,
        envelope: &Envelope,
        mut datagrams: &[u8],
        len: usize,
    ) -> Result<(), DropReason> {
        self.shared.now = self.shared.now.max(now);
        let mut envelope = *envelope;
        let mut result = Ok(());
        loop {
            let (first, rest) = datagrams.split_at_checked(len.max(1)).unwrap_or((datagrams, &[]));
            let rest = if S::EXTRAS { rest } else { &[] };
            let packets = match &mut Batch::parse::<S>(&mut self.icrc, &envelope, first, rest) {
                Ok(batch) => {
                    let packets = batch.packets();
                    result = self.receive_batch(memory, &envelope, batch).and(result);
                    packets as usize
                }
                Err(reason) => {
                    self.shared.counters.count_drop(*reason);
                    result = Err(*reason);
                    1
                }
            };
            let bytes = first.len().times(packets);
            count(&mut self.shared.counters.packets_received, packets);
            count(&mut self.shared.counters.bytes_received, bytes);
            match datagrams.get(bytes..).expected("a batch lies within its datagrams") {
                None | Some([]) => return result,
                Some(unread) => datagrams = unread,
            }
            envelope.ident.advance(packets as u16);
        }
    }

    /// Takes one UDP payload that was sent to a multicast group, and gives it to each of `members`. The
    /// host joins the IP group, and knows which of its UD queue pairs are attached to it.
    ///
    /// The error is the reason for the last drop.
    #[doc(alias = "ibv_attach_mcast")]
    pub fn receive_multicast<M: Memory + ?Sized>(
        &mut self,
        now: Instant,
        memory: &mut M,
        envelope: &Envelope,
        datagram: &[u8],
        members: &[Qp],
    ) -> Result<(), DropReason> {
        self.shared.now = self.shared.now.max(now);
        count(&mut self.shared.counters.packets_received, 1);
        count(&mut self.shared.counters.bytes_received, datagram.len());
        let checked = |batch: Batch<'_>| match batch.header {
            header if header.opcode.service() != Service::Ud => Err(DropReason::WrongService),
            header if header.destination != Qpn::MULTICAST => Err(DropReason::UnknownQp),
            _ => Ok(()),
        };
        let parsed = Batch::parse::<S>(&mut self.icrc, envelope, datagram, &[]);
        let mut batch = parsed
            .and_then(|batch| checked(batch).map(|()| batch))
            .inspect_err(|reason| self.shared.counters.count_drop(*reason))?;
        let mut result = Ok(());
        for member in members {
            batch.header.destination = member.number();
            result = self.receive_batch(memory, envelope, &mut { batch }).and(result);
        }
        result
    }

    /// Offers a batch to its recipient until every packet has been taken or dropped.
    #[inline]
    fn receive_batch<M: Memory + ?Sized>(
        &mut self,
        memory: &mut M,
        envelope: &Envelope,
        batch: &mut Batch<'_>,
    ) -> Result<(), DropReason> {
        let mut result = Ok(());
        loop {
            let packets = self.dispatch(memory, envelope, batch).unwrap_or_else(|reason| {
                self.shared.counters.count_drop(reason);
                result = Err(reason);
                1
            });
            if !S::EXTRAS || !batch.consume(packets) {
                return result;
            }
        }
    }

    /// Returns how many of the batch's first packets were taken, or the reason to drop the first.
    /// The checks are those of rxe's `hdr_check`.
    fn dispatch<M: Memory + ?Sized>(
        &mut self,
        memory: &mut M,
        envelope: &Envelope,
        batch: &Batch<'_>,
    ) -> Result<u32, DropReason> {
        if !batch.header.is_in_partition() {
            return Err(DropReason::BadPkey);
        }
        if batch.header.destination == Qpn::MANAGEMENT {
            return self.receive_mad(envelope, batch).map(|()| 1);
        }
        let index = self.qps.find(batch.header.destination.value()).ok_or(DropReason::UnknownQp)?;
        let pair = self.qps.get_mut(index).ok_or(DropReason::UnknownQp)?;
        let seen_before = pair.common.peer_seen;
        let result = pair.receive(&mut self.shared, memory, envelope, batch);
        if pair.common.peer_seen
            && !seen_before
            && let Some(connection) = pair.common.connection
        {
            self.cm.on_traffic(self.shared.now, connection);
        }
        self.after_qp_change(index);
        result
    }

    /// Takes a management datagram for QP 1, which carries the connection manager's messages.
    // Inlined, its copy of the message would enlarge the stack frame of the packet path.
    #[inline(never)]
    fn receive_mad(&mut self, envelope: &Envelope, batch: &Batch<'_>) -> Result<(), DropReason> {
        if batch.header.opcode.service() != Service::Ud {
            return Err(DropReason::WrongService);
        }
        if batch.header.qkey != cm::QKEY {
            return Err(DropReason::BadQkey);
        }
        let message = Message::parse(batch.payload).ok_or(DropReason::BadCmMessage)?;
        let mut route = Route::new(envelope.destination, envelope.source);
        route.zone = envelope.zone;
        // A reply port other than 4791 is accepted only if the message came from that port, so a
        // sender cannot direct our replies at another service on its machine.
        if message.header.reply_port == envelope.source_port && envelope.source_port != 0 {
            route.remote_port = envelope.source_port;
        }
        route.check().map_err(|_| DropReason::BadCmMessage)?;
        let result =
            self.cm.receive(self.shared.now, &mut self.random, self.shared.mtu, route, &message);
        self.apply_effects();
        result
    }
}
