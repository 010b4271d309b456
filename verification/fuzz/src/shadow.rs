//! A copy of a node's memory, which shows what has changed.

use std::ops::Range;

pub struct Shadow(Vec<u8>);

impl Shadow {
    pub fn of(memory: &[u8]) -> Self {
        Self(memory.to_vec())
    }

    /// Panics if `memory` has changed outside the `open` ranges since the last check.
    pub fn check(&mut self, memory: &[u8], open: impl Iterator<Item = Range<usize>>) {
        if self.0 == memory {
            return;
        }
        open.for_each(|range| self.0[range.clone()].copy_from_slice(&memory[range]));
        if self.0 != memory {
            let at = self.0.iter().zip(memory).take_while(|(old, new)| old == new).count();
            panic!("byte {at} changed, and nothing opens it");
        }
    }
}

/// The part of `area` that `length` bytes at `address` cover.
pub fn overlap(area: &Range<usize>, address: u64, length: u64) -> Range<usize> {
    let clamp = |at: u64| at.clamp(area.start as u64, area.end as u64) as usize;
    clamp(address)..clamp(address.saturating_add(length))
}
