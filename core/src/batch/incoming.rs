//! Finding the batches in what GRO delivers, and handing their payloads out.

use super::template::{BTH_LEN, HeaderTemplate};
use crate::DropReason;
use crate::invariant::{Bounded, Expected};
use crate::storage::Storage;
use crate::wire::icrc::Checker;
use crate::wire::{Envelope, Header, Kind, Packet, Position};

/// Received packets whose ICRCs have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Batch<'a> {
    /// The first packet's header.
    pub header: Header,
    /// The first packet's payload. The others' have the same length.
    pub payload: &'a [u8],
    /// The datagrams after the first, of which `packets - 1` belong to the batch.
    rest: &'a [u8],
    /// The length of each datagram.
    stride: usize,
    packets: u32,
}

impl<'a> Batch<'a> {
    /// The batch that starts with the datagram `first`, and goes on into `rest` for as long as the
    /// datagrams there continue it. The error is the reason to drop `first`.
    #[inline(always)]
    pub fn parse<S: Storage>(
        icrc: &mut Checker,
        envelope: &Envelope,
        first: &'a [u8],
        rest: &'a [u8],
    ) -> Result<Self, DropReason> {
        let Packet { header, payload } = Packet::parse(first)?;
        let prefix = icrc.prefix(envelope, first.len()).ok_or(DropReason::BadIcrc)?;
        let is_flush = S::EXTRAS && header.opcode.kind() == Kind::Flush;
        if !(icrc.check_after(prefix, envelope.ident, first)
            || is_flush && icrc.check_rxe_flush(prefix, envelope.ident, first))
        {
            return Err(DropReason::BadIcrc);
        }
        let mut batch = Self { header, payload, rest, stride: first.len(), packets: 1 };
        // Each BECN or ECN mark is a sign of congestion of its own, so such packets are taken singly.
        if header.opcode.position() == Position::Middle
            && !header.becn
            && !envelope.is_marked()
            && let Some(bth) = first.first_chunk()
        {
            let mut template = HeaderTemplate::new(bth);
            let mut ident = envelope.ident;
            // `packets` is a `u32`, and no real batch comes near its limit.
            let mut unread = rest.get(..u32::MAX as usize).unwrap_or(rest);
            while let Some((next, later)) = unread.split_at_checked(first.len())
                && next.first_chunk() == Some(&template.next())
                && icrc.check_after(prefix, ident.advance(1), next)
            {
                batch.packets = batch.packets.plus(1);
                unread = later;
            }
        }
        Ok(batch)
    }

    pub fn single(Packet { header, payload }: Packet<'a>) -> Self {
        Self { header, payload, rest: &[], stride: 0, packets: 1 }
    }

    pub fn packets(&self) -> u32 {
        self.packets
    }

    /// Its first `packets`, of which there is at least one.
    pub fn first(&self, packets: u32) -> Self {
        Self { packets: packets.min(self.packets), ..*self }
    }

    /// Removes the first `packets`. Returns false if that leaves none.
    #[inline]
    pub fn consume(&mut self, packets: u32) -> bool {
        debug_assert!(packets > 0, "a queue pair takes or drops at least one packet");
        self.packets = self.packets.minus(packets);
        self.packets > 0 && self.skip(packets).expected("a batch holds its packets").is_some()
    }

    fn skip(&mut self, packets: u32) -> Option<()> {
        self.header.psn = self.header.psn.plus(packets);
        let mut rest = self.rest.get((packets as usize).minus(1).times(self.stride)..)?;
        self.payload = self.next_payload(&mut rest)?;
        self.rest = rest;
        Some(())
    }

    #[inline]
    fn next_payload(&self, rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let (datagram, later) = rest.split_at_checked(self.stride)?;
        *rest = later;
        datagram.get(BTH_LEN..)?.get(..self.payload.len())
    }

    /// Passes the payloads of the first packet, and of up to `most` in all, to `store`. Returns how
    /// many were stored, or the error if the first was not.
    #[inline]
    pub fn store<E>(
        &self,
        most: u32,
        mut store: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<u32, E> {
        let most = most.min(self.packets);
        let mut payload = self.payload;
        let mut rest = self.rest;
        let mut stored = 0;
        loop {
            if let Err(error) = store(payload) {
                return if stored == 0 { Err(error) } else { Ok(stored) };
            }
            stored = stored.plus(1);
            if stored >= most {
                return Ok(stored);
            }
            match self.next_payload(&mut rest).expected("a batch holds its packets") {
                Some(next) => payload = next,
                None => return Ok(stored),
            }
        }
    }
}
