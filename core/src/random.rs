//! Numbers that a peer cannot guess from earlier ones.

use core::hash::Hasher;
use siphasher::sip::SipHasher24;

/// SipHash of a counter, keyed by the host's seed.
#[derive(Clone, Hash)]
pub(crate) struct Random {
    seed: [u8; 16],
    counter: u64,
    /// See [`crate::DeviceConfig::id_prefix`].
    pub id_prefix: Option<u8>,
}

impl Random {
    pub fn new(seed: [u8; 16]) -> Self {
        Self { seed, counter: 0, id_prefix: None }
    }

    pub fn u64(&mut self) -> u64 {
        self.counter = self.counter.wrapping_add(1);
        let mut hasher = SipHasher24::new_with_key(&self.seed);
        hasher.write_u64(self.counter);
        hasher.finish()
    }

    pub fn u32(&mut self) -> u32 {
        self.u64() as u32
    }

    /// A number whose bits 23 to 16 are the prefix, if there is one.
    pub fn prefixed_u32(&mut self) -> u32 {
        let [high, drawn, middle, low] = self.u32().to_be_bytes();
        u32::from_be_bytes([high, self.id_prefix.unwrap_or(drawn), middle, low])
    }
}
