//! Numbers that a peer cannot guess from earlier ones.

use core::hash::Hasher;
use siphasher::sip::SipHasher24;

/// SipHash of a counter, keyed by the host's seed.
#[derive(Clone, Hash)]
pub(crate) struct Random {
    seed: [u8; 16],
    counter: u64,
}

impl Random {
    pub fn new(seed: [u8; 16]) -> Self {
        Self { seed, counter: 0 }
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
}
