//! The allocator for chunk buffers.

use super::Span;
use crate::invariant::Bounded;

const PAGES: u32 = u128::BITS;

/// An area of the arena, as 128 pages. Allocation is first fit, so that a light load keeps reusing
/// the same cached memory.
#[derive(Clone, Hash)]
pub(super) struct Pool {
    start: u32,
    page_len: u32,
    /// One bit for each page that is allocated.
    used: u128,
    /// Those of them at which a buffer starts.
    firsts: u128,
    /// Those of them that the engine's caller holds.
    lent: u128,
}

impl Pool {
    pub fn new(area: Span) -> Self {
        Self { start: area.offset, page_len: (area.len / PAGES) & !7, used: 0, firsts: 0, lent: 0 }
    }

    /// The longest span that it can allocate.
    pub fn capacity(&self) -> usize {
        self.page_len.times(PAGES) as usize
    }

    /// How many pages hold `len` bytes, if the pool has that many.
    fn pages(&self, len: u32) -> Option<u32> {
        let Some(last_byte) = len.checked_sub(1) else { return Some(0) };
        Some(last_byte.checked_div(self.page_len)?.plus(1)).filter(|pages| *pages <= PAGES)
    }

    /// The bits of `count` pages from `first`, if they are all in the pool.
    fn mask(first: u32, count: u32) -> Option<u128> {
        if count == 0 {
            return Some(0);
        }
        let pages_above = PAGES.checked_sub(first)?.checked_sub(count)?;
        u128::MAX.checked_shr(pages_above.plus(first))?.checked_shl(first)
    }

    /// The bits of the buffer that holds all of a span, which must not be empty.
    fn buffer_of(&self, span: Span) -> Option<u128> {
        let offset = span.offset.checked_sub(self.start)?;
        let page = offset.checked_div(self.page_len)?;
        let last = offset.checked_add(span.len.checked_sub(1)?)?.checked_div(self.page_len)?;
        let up_to_page = Self::mask(0, page.checked_add(1)?)?;
        let first = (self.firsts & up_to_page).checked_ilog2()?;
        let up_to_first = Self::mask(0, first.plus(1))?;
        let end = ((self.firsts | !self.used) & !up_to_first).trailing_zeros();
        Self::mask(first, end.checked_sub(first)?).filter(|_| last < end)
    }

    pub fn allocate(&mut self, len: usize) -> Option<Span> {
        let len = u32::try_from(len).ok()?;
        let pages = self.pages(len)?;
        let (first, mask) = (0..PAGES)
            .map_while(|first| Some((first, Self::mask(first, pages)?)))
            .find(|(_, mask)| self.used & mask == 0)?;
        self.used |= mask;
        self.firsts |= mask & mask.wrapping_neg();
        Some(Span { offset: self.start.plus(first.times(self.page_len)), len })
    }

    /// Frees the buffer that holds a span. An empty span frees nothing. Returns `None` if no one
    /// buffer holds it, or that buffer is lent.
    #[must_use]
    pub fn free(&mut self, span: Span) -> Option<()> {
        if span.len > 0 {
            let mask = self.buffer_of(span).filter(|mask| self.lent & mask == 0)?;
            self.used &= !mask;
            self.firsts &= !mask;
        }
        Some(())
    }

    /// Notes that the caller holds the buffer around a span, if there is one.
    #[must_use]
    pub fn lend(&mut self, span: Span) -> Option<()> {
        self.buffer_of(span).map(|mask| self.lent |= mask)
    }

    pub fn is_lent(&self, span: Span) -> bool {
        self.buffer_of(span).is_some_and(|mask| self.lent & mask != 0)
    }

    /// Undoes [`Self::lend`]. The buffer stays allocated.
    #[must_use]
    pub fn take_back(&mut self, span: Span) -> Option<()> {
        self.buffer_of(span).filter(|mask| self.lent & mask != 0).map(|mask| self.lent &= !mask)
    }

    pub fn lent_bytes(&self) -> u32 {
        self.lent.count_ones().times(self.page_len)
    }

    /// The longest span that it could allocate if only the lent buffers were in use.
    pub fn room_beside_loans(&self) -> usize {
        let runs = core::iter::successors(Some(!self.lent), |free| Some(free & free << 1));
        runs.take_while(|free| *free != 0).count().times(self.page_len as usize)
    }

    pub fn has_only_loans(&self) -> bool {
        self.used == self.lent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_pages_are_allocated_again_and_spans_never_overlap() {
        let mut pool = Pool::new(Span { offset: 1000, len: 128 * 8 });
        let [a, b, c] = [9, 1000, 8].map(|len| pool.allocate(len).unwrap());
        assert_eq!([a.offset, b.offset, c.offset], [1000, 1016, 2016]);
        assert_eq!(pool.allocate(1), None);
        assert_eq!(pool.allocate(0).map(|empty| empty.len), Some(0));
        pool.free(Span::default()).unwrap();
        pool.free(b).unwrap();
        assert_eq!(pool.allocate(1001), None);
        pool.free(a).unwrap();
        pool.free(c).unwrap();
        assert_eq!(pool.allocate(1025), None);
        assert_eq!(pool.allocate(1024), Some(Span { offset: 1000, len: 1024 }));
    }

    #[test]
    fn a_span_that_is_not_allocated_cannot_be_freed() {
        let mut pool = Pool::new(Span { offset: 1000, len: 128 * 8 });
        let span = pool.allocate(16).unwrap();
        for (offset, len) in [(992, 16), (1000, 17), (2016, 16), (5000, 1)] {
            assert_eq!(pool.free(Span { offset, len }), None);
        }
        assert_eq!([pool.free(span), pool.free(span)], [Some(()), None]);
    }

    #[test]
    fn any_part_of_a_buffer_names_it_and_a_lent_one_is_not_freed() {
        let mut pool = Pool::new(Span { offset: 1000, len: 128 * 8 });
        let [_, middle, last] = [80, 160, 784].map(|len| pool.allocate(len).unwrap());
        let part = middle.part(100, 3).unwrap();
        assert_eq!(pool.lend(Span { offset: 1079, len: 2 }), None);
        assert_eq!([pool.take_back(part), pool.lend(part)], [None, Some(())]);
        assert!(pool.is_lent(middle) && !pool.is_lent(last));
        assert_eq!((pool.lent_bytes(), pool.room_beside_loans()), (160, 784));
        assert_eq!(pool.free(middle), None);
        assert_eq!([pool.take_back(middle), pool.free(part)], [Some(()); 2]);
        assert_eq!(pool.free(part), None);
        assert_eq!(pool.free(last.part(783, 1).unwrap()), Some(()));
        assert_eq!(pool.room_beside_loans(), 1024);
        assert_eq!(pool.allocate(944), Some(Span { offset: 1080, len: 944 }));
    }
}
