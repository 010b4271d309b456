//! XDR. A call that is not valid is a bug of the client, and so a panic.

pub struct Arguments<'a>(pub &'a [u8]);

impl<'a> Arguments<'a> {
    pub fn take(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(len.next_multiple_of(4));
        self.0 = rest;
        &taken[..len]
    }

    pub fn word(&mut self) -> u32 {
        u32::from_be_bytes(self.take(4).try_into().unwrap())
    }

    pub fn long(&mut self) -> u64 {
        u64::from_be_bytes(self.take(8).try_into().unwrap())
    }

    pub fn opaque(&mut self) -> &'a [u8] {
        let len = self.word();
        self.take(len as usize)
    }

    pub fn bitmap(&mut self) -> u64 {
        (0..self.word()).map(|nth| u64::from(self.word()) << (32 * nth)).sum()
    }

    /// The size and the mode in a `fattr4`.
    pub fn attributes(&mut self) -> (Option<u64>, Option<u32>) {
        let (bits, mut values) = (self.bitmap(), Arguments(self.opaque()));
        ((bits & 1 << 4 != 0).then(|| values.long()), (bits & 1 << 33 != 0).then(|| values.word()))
    }
}

#[derive(Default)]
pub struct Results(pub Vec<u8>);

impl Results {
    pub fn words(&mut self, words: &[u32]) -> &mut Self {
        self.0.extend(words.iter().flat_map(|word| word.to_be_bytes()));
        self
    }

    pub fn long(&mut self, long: u64) -> &mut Self {
        self.words(&[(long >> 32) as u32, long as u32])
    }

    pub fn opaque(&mut self, bytes: &[u8]) -> &mut Self {
        self.words(&[bytes.len() as u32]).0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }
}
