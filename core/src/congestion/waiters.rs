//! The members of a path that wait for a turn, oldest first. They form a ring that is linked through
//! their slots, so any can leave it at once.

use super::Paths;
use crate::Instant;
use crate::invariant::{Bounded, Expected};
use crate::storage::Storage;
use crate::table::Index;
use core::mem::{replace, take};

#[derive(Clone, Copy, Hash)]
pub(super) struct Links {
    pub before: Index,
    pub after: Index,
}

impl<S: Storage> Paths<S> {
    fn links_mut(&mut self, qp: Index) -> Option<&mut Links> {
        self.member_mut(qp)?.links.as_mut().expected("a waiter's neighbours are waiters")
    }

    #[inline]
    pub(super) fn add_waiter(&mut self, index: Index, qp: Index, now: Instant) -> Option<()> {
        let first = *self.table.get_mut(index)?.path.as_mut()?.first_waiter.get_or_insert(qp);
        let mut last = qp;
        if first != qp {
            last = replace(&mut self.links_mut(first)?.before, qp);
            self.links_mut(last)?.after = qp;
        }
        let member = self.member_mut(qp)?;
        member.links = Some(Links { before: last, after: first });
        member.waiting_since = now;
        Some(())
    }

    /// If it has the turn, the turn ends.
    #[inline]
    pub(super) fn remove_waiter(&mut self, index: Index, qp: Index) -> Option<()> {
        let Links { before, after } = self.member_mut(qp)?.links.take()?;
        let successor = (after != qp).then_some(after);
        if successor.is_some() {
            self.links_mut(before)?.after = after;
            self.links_mut(after)?.before = before;
        }
        let path = self.table.get_mut(index)?.path.as_mut()?;
        if path.first_waiter == Some(qp) {
            path.first_waiter = successor;
            path.turn = None;
            self.reads.promised = self.reads.promised.minus(take(&mut path.promised).into());
        }
        Some(())
    }
}
