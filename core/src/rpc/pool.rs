//! Shares an area of the arena out among chunks.

use super::Span;
use core::ops::Range;

const PAGES: u32 = u128::BITS;

/// First fit over 128 pages, so that a light load keeps to the same warm memory.
#[derive(Clone, Hash)]
pub(super) struct Pool {
    start: u32,
    page: u32,
    used: u128,
}

impl Pool {
    pub fn new(area: Span) -> Self {
        Self { start: area.offset, page: (area.len / PAGES) & !7, used: 0 }
    }

    /// The longest span that it can give.
    pub fn capacity(&self) -> usize {
        self.page.saturating_mul(PAGES) as usize
    }

    fn pages(&self, len: u32) -> u32 {
        len.checked_sub(1)
            .and_then(|last| last.checked_div(self.page))
            .map_or(0, |n| n.wrapping_add(1))
    }

    fn mask(pages: Range<u32>) -> u128 {
        let below = |page| 1u128.checked_shl(page).unwrap_or(0).wrapping_sub(1);
        below(pages.end) & !below(pages.start)
    }

    pub fn allocate(&mut self, len: usize) -> Option<Span> {
        let len = u32::try_from(len).ok().filter(|_| len <= self.capacity())?;
        let pages = self.pages(len);
        let run = |first: u32| Self::mask(first..first.wrapping_add(pages));
        let first = (0..=PAGES.checked_sub(pages)?).find(|first| self.used & run(*first) == 0)?;
        self.used |= run(first);
        Some(Span { offset: self.start.wrapping_add(first.wrapping_mul(self.page)), len })
    }

    /// Frees a span that [`Self::allocate`] gave, or an empty one.
    pub fn free(&mut self, span: Span) {
        let first = span.offset.wrapping_sub(self.start).checked_div(self.page).unwrap_or(0);
        self.used &= !Self::mask(first..first.saturating_add(self.pages(span.len)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_room_is_found_again_and_spans_never_overlap() {
        let mut pool = Pool::new(Span { offset: 1000, len: 128 * 8 });
        let [a, b, c] = [9, 1000, 8].map(|len| pool.allocate(len).unwrap());
        assert_eq!([a.offset, b.offset, c.offset], [1000, 1016, 2016]);
        assert_eq!(pool.allocate(1), None);
        pool.free(Span::default());
        pool.free(b);
        assert_eq!(pool.allocate(1001), None);
        pool.free(a);
        pool.free(c);
        assert_eq!(pool.allocate(1025), None);
        assert_eq!(pool.allocate(1024), Some(Span { offset: 1000, len: 1024 }));
    }
}
