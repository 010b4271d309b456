//! XDR (RFC 4506). Running out of bytes or of room is remembered, and checked once at the end.

#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    is_valid: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, is_valid: true }
    }

    pub fn is_valid(&self) -> bool {
        self.is_valid
    }

    /// Unless `condition` holds, all that follows reads as zeros, which ends any list.
    pub fn require(&mut self, condition: bool) {
        if !condition {
            *self = Self { rest: &[], is_valid: false };
        }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at_checked(len).unwrap_or_default();
        self.rest = rest;
        self.require(taken.len() == len);
        taken
    }

    pub fn word(&mut self) -> u32 {
        self.take(4).first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes))
    }

    pub fn long(&mut self) -> u64 {
        u64::from(self.word()) << 32 | u64::from(self.word())
    }

    pub fn flag(&mut self) -> bool {
        let word = self.word();
        self.require(word <= 1);
        word == 1
    }

    /// `len` bytes and their padding.
    pub fn padded(&mut self, len: usize) -> &'a [u8] {
        let bytes = self.take(len);
        self.take(len.wrapping_neg() & 3);
        bytes
    }

    pub fn opaque(&mut self) -> &'a [u8] {
        let len = self.word();
        self.padded(len as usize)
    }

    /// The first 64 bits of a bitmap, whose others must be clear.
    pub fn bitmap(&mut self) -> u64 {
        let len = (self.word() as usize).saturating_mul(4);
        let bytes = self.take(len);
        self.require(bytes.iter().skip(8).all(|byte| *byte == 0));
        let mut words = Self::new(bytes);
        u64::from(words.word()) | u64::from(words.word()) << 32
    }
}

pub struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    /// `buffer` must hold zeros, which serve as the padding.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// What was written, if it all had room.
    pub fn finish(self) -> Option<&'a [u8]> {
        self.buffer.get(..self.len)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        let room = self.buffer.iter_mut().skip(self.len);
        room.zip(bytes).for_each(|(to, from)| *to = *from);
        let padding = bytes.len().wrapping_neg() & 3;
        self.len = self.len.saturating_add(bytes.len()).saturating_add(padding);
    }

    pub fn word(&mut self, word: u32) {
        self.bytes(&word.to_be_bytes());
    }

    pub fn words(&mut self, words: &[u32]) {
        words.iter().for_each(|word| self.word(*word));
    }

    pub fn long(&mut self, long: u64) {
        self.bytes(&long.to_be_bytes());
    }

    pub fn opaque(&mut self, bytes: &[u8]) {
        self.word(bytes.len() as u32);
        self.bytes(bytes);
    }

    pub fn bitmap(&mut self, bits: u64) {
        self.words(&[2, bits as u32, (bits >> 32) as u32]);
    }
}
