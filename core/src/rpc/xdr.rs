//! Stepping through XDR (RFC 4506) without decoding more than is needed.

use crate::bytes::padded;
use crate::invariant::Bounded;

#[derive(Clone)]
pub(super) struct Xdr<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Xdr<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let taken = crate::bytes::range(self.bytes, self.at, len)?;
        self.at = self.at.plus(len);
        Some(taken)
    }

    pub fn skip(&mut self, len: usize) -> Option<()> {
        self.take(len).map(drop)
    }

    pub fn word(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(*self.take(4)?.first_chunk()?))
    }

    /// A boolean, or the discriminator of an optional value or list.
    pub fn flag(&mut self) -> Option<bool> {
        self.word().filter(|word| *word <= 1).map(|word| word == 1)
    }

    /// A variable-length opaque or string.
    pub fn opaque(&mut self) -> Option<&'a [u8]> {
        let len = self.word()? as usize;
        self.take(padded(len))?.get(..len)
    }

    /// Steps over `fixed` bytes, and the opaque or string that follows them.
    pub fn skip_to_opaque_end(&mut self, fixed: usize) -> Option<()> {
        self.skip(fixed)?;
        self.opaque().map(drop)
    }

    /// A counted array of items that `skip` steps over. Each takes some bytes, which bounds the loop.
    pub fn list(&mut self, mut skip: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        (0..self.word()?).try_for_each(|_| skip(self))
    }

    /// A counted array of items of `size` bytes.
    pub fn array(&mut self, size: usize) -> Option<&'a [u8]> {
        let count = self.word()? as usize;
        self.take(count.checked_mul(size)?)
    }

    /// An optional value of `size` bytes.
    pub fn optional(&mut self, size: usize) -> Option<()> {
        if self.flag()? { self.skip(size) } else { Some(()) }
    }
}

/// The word at `offset`.
pub(super) fn word_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Xdr::new(bytes.get(offset..)?).word()
}
