//! Writing a batch into the host's buffer, with its payloads and ICRCs.

use super::Framing;
use super::template::HeaderTemplate;
use crate::bytes::{put, range_mut};
use crate::invariant::{Bounded, Expected};
use crate::memory::SgeCursor;
use crate::storage::Storage;
use crate::wire::icrc::{self, Crc32, PayloadCrc, Prefix};
use crate::wire::{Envelope, Header, Ident, Kind, Position, Route};
use crate::{KeyFault, Memory, Mtu};

/// The packets that [`crate::Device::transmit`] or [`crate::Device::transmit_many`] has written at
/// the start of the host's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "GSO batch")]
pub struct Transmit {
    /// The length of each UDP payload.
    pub len: usize,
    /// How many UDP payloads there are. Only [`crate::Device::transmit_many`] gives several.
    pub packets: usize,
    /// The IP and UDP fields to send the first packet with. Its ICRC holds for exactly these. Those
    /// of further packets differ only in the identification.
    pub envelope: Envelope,
}

/// What the host has lent for one call to transmit, and what has been written into it.
pub(crate) struct Output<'a, M: ?Sized> {
    pub memory: &'a mut M,
    pub buffer: &'a mut [u8],
    /// Gives the IPv4 identification of the next packet. It is called only for a packet that is sent.
    pub ident: &'a mut dyn FnMut(&Route, usize) -> u16,
    /// The most packets that the host takes from this call.
    pub max_packets: u32,
    pub written: Option<Transmit>,
}

/// Where a batch's payloads come from.
pub(crate) enum Source<'a, S: Storage> {
    Bytes(&'a [u8]),
    Registered(SgeCursor<'a, S>),
}

impl<S: Storage> Source<'_, S> {
    /// Fills `out` with the next payload. If `crc` is given and the host computes a CRC while it
    /// copies, returns that CRC continued over the payload.
    #[inline]
    fn read<M: Memory + ?Sized>(
        &mut self,
        memory: &mut M,
        out: &mut [u8],
        crc: Option<u32>,
    ) -> Result<Option<u32>, KeyFault> {
        match self {
            Self::Registered(cursor) => cursor.gather(memory, out, crc),
            Self::Bytes(bytes) => {
                let payload = bytes.split_off(..out.len());
                let copied = payload.and_then(|payload| put(out, 0, payload));
                copied.expected("the bytes cover the packet").ok_or(KeyFault::Range)?;
                Ok(None)
            }
        }
    }
}

/// Writes one batch.
pub(crate) struct BatchWriter<'a, 'b, M: ?Sized> {
    pub output: &'a mut Output<'b, M>,
    pub framing: &'a mut Framing,
    /// The kind of the packets that it has written.
    pub kind: Option<Kind>,
    /// What is left of the queue pair's scheduling quantum. The first packet may exceed it.
    pub quantum_packets: u32,
    pub quantum_bytes: usize,
}

impl<M: Memory + ?Sized> BatchWriter<'_, '_, M> {
    /// Writes a packet with `header` and `payload_len` bytes from `source`, and then as many of the
    /// packets that follow it as fit, up to `most` in all. Returns how many it wrote, or the error
    /// if the first one's payload could not be read.
    pub fn write<S: Storage>(
        &mut self,
        header: &Header,
        route: &Route,
        source: &mut Source<'_, S>,
        payload_len: usize,
        most: u32,
    ) -> Result<u32, KeyFault> {
        debug_assert!(self.output.written.is_none(), "a call to transmit writes one batch");
        debug_assert!(most == 1 || header.opcode.position() == Position::Middle);
        let Output { memory, buffer, ident: next_ident, max_packets, written } = &mut *self.output;
        let route = &self.framing.outgoing_route(route, header);
        let Framing { crc, prefixes, .. } = &mut *self.framing;

        let layout = header.write(payload_len, buffer);
        let (payload_at, len) = or_fault(layout)?;
        let mut envelope = route.envelope(0);
        // This cannot fail either, as `Route::check` has seen that the addresses are of one family.
        let prefix = or_fault(prefixes.get(*crc, &envelope, len.minus(icrc::LEN)))?;
        let mut sealer = Sealer { crc: *crc, prefix, mtu: Mtu::of(payload_len), guess: None };
        let mut template = HeaderTemplate::new(or_fault(buffer.first_chunk())?);

        let most = most.min(*max_packets).min(self.quantum_packets);
        let room = buffer.len().min(self.quantum_bytes.max(len));
        let mut free = or_fault(buffer.get_mut(..room))?;
        let mut packets = 0;
        while let Some(packet) = free.split_off_mut(..len) {
            if packets > 0 {
                *or_fault(packet.first_chunk_mut())? = template.next();
            }
            let before = sealer.crc_before_payload(or_fault(packet.get(..payload_at))?);
            let payload = or_fault(range_mut(packet, payload_at, payload_len))?;
            let after = match source.read(*memory, payload, before) {
                Ok(after) => after,
                Err(fault) if packets == 0 => return Err(fault),
                Err(_) => break,
            };
            let ident = next_ident(route, len);
            or_fault(sealer.seal(packet, ident, before.zip(after)))?;
            if packets == 0 {
                envelope.ident = Ident::sent(ident);
            }
            packets = packets.plus(1);
            if !S::EXTRAS || packets >= most {
                break;
            }
        }
        *written = Some(Transmit { len, packets: packets as usize, envelope });
        self.kind = Some(header.opcode.kind());
        Ok(packets)
    }

    /// Gives the FLUSH that it has just written the ICRC that rxe expects.
    pub fn reseal_for_rxe(&mut self) -> Option<()> {
        let packet = self.output.buffer.get_mut(..self.output.written?.len)?;
        icrc::reseal_as_rxe_flush(self.framing.crc, packet)
    }
}

/// A packet's own layout is always in range. If it were not, the work request would fail.
#[inline(always)]
#[track_caller]
fn or_fault<T>(part: Option<T>) -> Result<T, KeyFault> {
    part.expected("a packet holds its headers, payload and ICRC").ok_or(KeyFault::Unreachable)
}

/// Computes a batch's ICRCs, without reading a payload again if the host computed its CRC during
/// the copy.
///
/// The ICRC covers the IPv4 identification, which the host gives only once the packet is certain to
/// be sent, and so after the copy. The sealer guesses that it is one more than the last. If the
/// guess is right, the host's CRC is the ICRC. If not, it is corrected, as a CRC is linear.
struct Sealer {
    crc: &'static dyn Crc32,
    prefix: Prefix,
    /// The payload's length, if it is that of an MTU. Only then can the host's CRC be corrected.
    mtu: Option<Mtu>,
    guess: Option<u16>,
}

impl Sealer {
    /// The value from which the host is to continue the CRC over the payload, if that is of use.
    #[inline]
    fn crc_before_payload(&self, headers: &[u8]) -> Option<u32> {
        self.mtu?;
        self.guess.map_or(Some(0), |ident| self.prefix.finish(self.crc, ident, headers, None))
    }

    /// Writes the ICRC. `host_crc` has the CRC before and after the payload, if the host took it.
    #[inline]
    fn seal(&mut self, packet: &mut [u8], ident: u16, host_crc: Option<(u32, u32)>) -> Option<()> {
        let Some(((before, after), mtu)) = host_crc.zip(self.mtu) else {
            self.guess = None;
            return self.prefix.seal(self.crc, ident, packet, None);
        };
        if self.guess.replace(ident.wrapping_add(1)) == Some(ident) {
            *packet.last_chunk_mut()? = after.to_le_bytes();
            return Some(());
        }
        self.prefix.seal(self.crc, ident, packet, Some(PayloadCrc { mtu, before, after }))
    }
}
