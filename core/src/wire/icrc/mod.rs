//! The invariant CRC: CRC-32 over the IP packet, with the fields that routers change read as ones.
//! rxe's `rxe_icrc_hdr` shows which fields those are.
//!
//! On IPv4 it covers the identification field, which a UDP socket hides from the receiver. CRC is
//! linear, so [`Checker`] solves for those 16 bits, and is left with a 16-bit check.

mod algebra;
mod prefix;

pub(crate) use prefix::{Prefix, PrefixCache};

use super::ip::{Envelope, Ident};
use crate::Mtu;
use algebra::{ONE, multiply, rewind};
use crc::{CRC_32_ISO_HDLC, Crc};

/// The ICRC's length.
pub const LEN: usize = 4;

/// A CRC-32 routine. Any function of the right signature is one.
pub trait Crc32: Sync {
    /// Continues from `crc`, which starts at 0, over `bytes`, as zlib's `crc32` does.
    fn update(&self, crc: u32, bytes: &[u8]) -> u32;
}

impl<F: Fn(u32, &[u8]) -> u32 + Sync> Crc32 for F {
    fn update(&self, crc: u32, bytes: &[u8]) -> u32 {
        self(crc, bytes)
    }
}

/// A [`Crc32`] with a 1 KiB table. A host with vector instructions should supply a faster one.
pub fn portable(crc: u32, bytes: &[u8]) -> u32 {
    static TABLE: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
    let mut digest = TABLE.digest_with_initial((!crc).reverse_bits());
    digest.update(bytes);
    digest.finalize()
}

/// The CRC-32 that the host computed while it copied a payload of one MTU.
#[derive(Clone, Copy)]
pub(crate) struct PayloadCrc {
    pub mtu: Mtu,
    /// The value that the host continued from.
    pub before: u32,
    pub after: u32,
}

/// Writes the ICRC into the last four bytes of a UDP payload. Returns `None` if that is too short
/// to be a packet, or if the envelope's addresses are of two families.
#[inline]
pub fn seal(crc: &dyn Crc32, envelope: &Envelope, datagram: &mut [u8]) -> Option<()> {
    let prefix = Prefix::new(crc, envelope, datagram.len().checked_sub(LEN)?)?;
    prefix.seal(crc, envelope.ident.value(), datagram, None)
}

/// Turns a sealed packet's ICRC into the one that rxe has for FLUSH. Its table gives that opcode no
/// payload offset, so after the headers it runs the CRC over the whole packet once more.
pub(crate) fn reseal_as_rxe_flush(crc: &dyn Crc32, datagram: &mut [u8]) -> Option<()> {
    let (body, trailer) = datagram.split_last_chunk_mut::<LEN>()?;
    *trailer = crc.update(u32::from_le_bytes(*trailer), body).to_le_bytes();
    Some(())
}

/// Checks the ICRCs of incoming packets.
#[derive(Clone)]
pub struct Checker {
    crc: &'static dyn Crc32,
    prefixes: PrefixCache,
    /// The last length for which an identification was solved, and its factor. It is cached
    /// because most packets of a flow have one length.
    solved: (usize, u32),
}

impl Checker {
    /// A checker that uses this CRC routine.
    pub const fn new(crc: &'static dyn Crc32) -> Self {
        Self { crc, prefixes: PrefixCache::EMPTY, solved: (0, ONE) }
    }

    /// Whether a UDP payload ends in the right ICRC. With [`Ident::Hidden`] on IPv4, that is the
    /// right ICRC for some identification, which a damaged packet has one time in 65,536.
    #[inline]
    pub fn check(&mut self, envelope: &Envelope, datagram: &[u8]) -> bool {
        let prefix = self.prefix(envelope, datagram.len());
        prefix.is_some_and(|prefix| self.check_after(prefix, envelope.ident, datagram))
    }

    /// The prefix for UDP payloads of this length.
    #[inline]
    pub(crate) fn prefix(&mut self, envelope: &Envelope, len: usize) -> Option<Prefix> {
        self.prefixes.get(self.crc, envelope, len.checked_sub(LEN)?)
    }

    /// As [`Self::check`], with the prefix already known.
    #[inline(always)]
    pub(crate) fn check_after(&mut self, prefix: Prefix, ident: Ident, datagram: &[u8]) -> bool {
        let Some((body, trailer)) = datagram.split_last_chunk::<LEN>() else { return false };
        let computed = prefix.finish(self.crc, ident.value(), body, None);
        let Some(computed) = computed else { return false };
        self.agrees(prefix, ident, computed ^ u32::from_le_bytes(*trailer), body.len())
    }

    /// As [`Self::check_after`], for the ICRC of [`reseal_as_rxe_flush`].
    #[cold]
    pub(crate) fn check_rxe_flush(
        &mut self,
        prefix: Prefix,
        ident: Ident,
        datagram: &[u8],
    ) -> bool {
        let Some((body, trailer)) = datagram.split_last_chunk::<LEN>() else { return false };
        let Some(once) = prefix.finish(self.crc, ident.value(), body, None) else { return false };
        let difference = self.crc.update(once, body) ^ u32::from_le_bytes(*trailer);
        self.agrees(prefix, ident, difference, body.len().saturating_mul(2))
    }

    /// Whether two CRCs over `covered` bytes from the BTH on may be of the same packet.
    #[inline]
    fn agrees(&mut self, prefix: Prefix, ident: Ident, difference: u32, covered: usize) -> bool {
        let hidden = prefix.has_ident && matches!(ident, Ident::Hidden { .. });
        difference == 0 || hidden && self.is_ident_difference(difference, covered)
    }

    /// Runs the difference between two CRCs backwards to the identification field. If only that
    /// field differed, just its 16 bits are left.
    #[inline(never)]
    fn is_ident_difference(&mut self, difference: u32, body_len: usize) -> bool {
        let distance = body_len.saturating_add(prefix::IDENT_TO_BTH);
        if self.solved.0 != distance {
            self.solved = (distance, rewind(distance));
        }
        multiply(difference, self.solved.1) <= 0xFFFF
    }
}
