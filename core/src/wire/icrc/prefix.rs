//! The CRC of the IP and UDP headers, which come before the BTH.
//!
//! The packets of one flow differ there only in the IPv4 identification. So that part of the CRC is
//! computed once and cached, and each packet then takes one call of the CRC routine.

use super::algebra::{advance, multiples, multiply, past_payload, rewind};
use super::{Crc32, LEN, PayloadCrc};
use crate::bytes::Writer;
use crate::wire::ip::{Envelope, Ident, MAX_IP_HEADERS};

/// The identification starts 16 bytes before the end of the IP header, and 8 of UDP follow.
pub const IDENT_TO_BTH: usize = 24;
/// The offset of the BTH's byte with the congestion bits, which the ICRC reads as ones.
const MASKED: usize = 4;
/// A BTH and an AETH.
const ACK_LEN: usize = 16;

/// The CRC up to the BTH, for packets of one length on one path.
#[derive(Clone, Copy)]
pub struct Prefix {
    /// It is computed as if the identification and the BTH's masked byte were both 0.
    crc: u32,
    /// Whether the path is IPv4, whose header has an identification.
    pub(super) has_ident: bool,
}

impl Prefix {
    /// `body_len` is that of the UDP payload without the ICRC.
    pub fn new(crc: &dyn Crc32, envelope: &Envelope, body_len: usize) -> Option<Self> {
        let mut masked = [0; 8 + MAX_IP_HEADERS];
        let mut out = Writer::new(&mut masked);
        // Eight bytes of ones stand for InfiniBand's local route header.
        out.push(&[0xFFu8; 8])?;
        let ident = Ident::Known { ident: 0, dont_fragment: envelope.ident.dont_fragment() };
        Envelope { ident, ..*envelope }.write_headers(
            body_len.checked_add(LEN)?,
            true,
            &mut out,
        )?;
        let len = out.len();
        let crc = crc.update(0, masked.get(..len)?) ^ const { multiply(0xFF, rewind(MASKED)) };
        Some(Self { crc, has_ident: envelope.source.is_ipv4() })
    }

    /// The value from which the CRC continues over `body`, which starts with a BTH.
    #[inline]
    fn start(self, ident: u16, body: &[u8]) -> Option<u32> {
        const FACTOR: u32 = advance(IDENT_TO_BTH);
        /// What an identification in a GSO send adds to the CRC, for its low and its high three bits.
        static GSO_IDENTS: [[u32; 8]; 2] = [multiples(FACTOR, 8), multiples(FACTOR, 11)];
        let [low, high] = &GSO_IDENTS;
        let ident = if self.has_ident { ident } else { 0 };
        let known = high.get(usize::from(ident >> 3)).zip(low.get(usize::from(ident & 7)));
        let known = known.map(|(high, low)| high ^ low);
        let ident = known.unwrap_or_else(|| multiply(ident.swap_bytes().into(), FACTOR));
        let masked = body.first_chunk::<12>()?[MASKED];
        Some(self.crc ^ ident ^ multiply(masked.into(), const { rewind(MASKED) }))
    }

    /// The ICRC of `body`. If the CRC of its payload is given, the payload is not read.
    ///
    /// It is always inlined, so that a host that never gives that CRC does not link the tables of
    /// [`past_payload`].
    #[inline(always)]
    pub fn finish(
        self,
        crc: &dyn Crc32,
        ident: u16,
        body: &[u8],
        payload: Option<PayloadCrc>,
    ) -> Option<u32> {
        let start = self.start(ident, body)?;
        let Some(PayloadCrc { mtu, before, after }) = payload else {
            return Some(crc.update(start, body));
        };
        let headers = body.get(..body.len().checked_sub(mtu.bytes() as usize)?)?;
        Some(past_payload(crc.update(start, headers) ^ before, mtu) ^ after)
    }

    /// Writes the ICRC into the last four bytes of `datagram`.
    #[inline(always)]
    pub fn seal(
        self,
        crc: &dyn Crc32,
        ident: u16,
        datagram: &mut [u8],
        payload: Option<PayloadCrc>,
    ) -> Option<()> {
        let (body, trailer) = datagram.split_last_chunk_mut::<LEN>()?;
        *trailer = self.finish(crc, ident, body, payload)?.to_le_bytes();
        Some(())
    }
}

/// The latest prefixes in one direction. ACKs have an entry of their own, as they alternate with
/// data packets and would otherwise evict theirs.
#[derive(Clone)]
pub struct PrefixCache([Entry; 2]);

/// A flow, a body length, and their prefix.
type Entry = Option<(Envelope, usize, Prefix)>;

impl PrefixCache {
    pub const EMPTY: Self = Self([None; 2]);

    #[inline(always)]
    pub fn get(&mut self, crc: &dyn Crc32, envelope: &Envelope, body_len: usize) -> Option<Prefix> {
        let Self([acks, others]) = self;
        let entry = if body_len == ACK_LEN { acks } else { others };
        match entry {
            Some((known, len, prefix)) if *len == body_len && known.is_same_flow(envelope) => {
                Some(*prefix)
            }
            _ => Self::refill(entry, crc, envelope, body_len),
        }
    }

    /// Handles a miss. It is out of line, as [`Self::get`] is inlined in both directions.
    #[inline(never)]
    fn refill(
        entry: &mut Entry,
        crc: &dyn Crc32,
        envelope: &Envelope,
        body_len: usize,
    ) -> Option<Prefix> {
        let prefix = Prefix::new(crc, envelope, body_len)?;
        *entry = Some((*envelope, body_len, prefix));
        Some(prefix)
    }
}

impl Envelope {
    /// Whether they differ in no more than the identification.
    #[inline(always)]
    fn is_same_flow(&self, other: &Self) -> bool {
        (self.source_port, self.destination_port) == (other.source_port, other.destination_port)
            && self.ident.dont_fragment() == other.ident.dont_fragment()
            && self.source == other.source
            && self.destination == other.destination
    }
}
