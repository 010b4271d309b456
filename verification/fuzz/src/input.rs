//! Reads a fuzzer's bytes as choices. Past their end every byte is 0, the tamest choice.

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Up to `len` bytes.
    pub fn bytes(&mut self, len: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(len.min(self.0.len()));
        self.0 = rest;
        taken
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, taken) = ([0; N], self.bytes(N));
        array[..taken.len()].copy_from_slice(taken);
        array
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn word(&mut self) -> u32 {
        u32::from_be_bytes(self.array())
    }

    pub fn long(&mut self) -> u64 {
        u64::from_be_bytes(self.array())
    }

    /// A number below `end`, which is from 1 to 65,536.
    pub fn below(&mut self, end: usize) -> usize {
        let drawn = if end > 256 { u16::from_le_bytes(self.array()) } else { self.byte().into() };
        usize::from(drawn) % end
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the last `most` items, if there are any.
    pub fn recent<'b, T>(&mut self, items: &'b [T], most: usize) -> Option<&'b T> {
        items.iter().rev().nth(self.below(items.len().clamp(1, most)))
    }

    /// Changes a few bytes or words, or the length.
    pub fn damage(&mut self, message: &mut Vec<u8>) {
        for _ in 0..=self.below(3) {
            let at = self.below(message.len().min(512) + 1);
            let word = message.get_mut(at & !3..).and_then(<[u8]>::first_chunk_mut::<4>);
            match (self.below(8), word) {
                (0..=2, Some(word)) => word[at & 3] = self.byte(),
                (3, Some(word)) => *word = self.array(),
                (4, Some(word)) => *word = self.pick(&[0, 1, 2, 1 << 31, u32::MAX]).to_be_bytes(),
                (5, Some(word)) => {
                    let step = self.pick(&[1, -1, 4, -4]);
                    *word = u32::from_be_bytes(*word).wrapping_add_signed(step).to_be_bytes();
                }
                (6, _) => message.truncate(at),
                _ => drop(message.splice(at & !3..at & !3, self.array::<4>())),
            }
        }
    }
}
