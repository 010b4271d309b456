//! What holds for the paths between any two calls on the device.

use super::Paths;
use super::charges::Charges;
use crate::invariant::Bounded;
use crate::qp::QueuePair;
use crate::storage::Storage;
use crate::table::{Index, Queue, Table};

/// The check visits every slot for every path, so larger tables are left out.
const MOST_SLOTS: usize = 8;

impl<S: Storage> Paths<S> {
    pub fn check_invariants(&self, qps: &Table<S, QueuePair<S>>) {
        if self.table.len() > MOST_SLOTS {
            return;
        }
        let mut reading = 0;
        let mut readers = 0;
        let mut promised = 0;
        for (index, entry) in self.table.iter() {
            let member = &entry.member;
            debug_assert!(
                member.path.is_none() || qps.get(index).is_some_and(QueuePair::is_on_path),
                "only a working RC queue pair is a member of a path"
            );
            debug_assert!(
                member.links.is_some() || member.awaits_ack || !wants_turn(qps, index),
                "a request to send waits for a turn, or for an ACK"
            );
            debug_assert!(
                member.links.is_none() || wants_turn(qps, index),
                "a waiter has a request that its own window allows"
            );
            if let Some(path) = &entry.path {
                self.check_path(index);
                reading = path.charges.reading().plus(reading);
                promised = u64::from(path.promised).plus(promised);
                readers = u32::from(path.charges.reads().1).plus(readers);
            }
        }
        debug_assert_eq!(
            (self.reads.bytes, self.reads.readers, self.reads.promised),
            (reading, readers, promised),
            "the READ budget is the sum of the paths' READs"
        );
    }

    fn check_path(&self, index: Index) -> Option<()> {
        let path = self.path(index)?;
        let mut charges = Charges { period: path.charges.period, ..Charges::default() };
        let mut members = 0;
        let mut waiters = 0;
        let mut awaits_ack = false;
        for (_, entry) in self.table.iter().filter(|(_, entry)| entry.member.path == Some(index)) {
            members = members.plus(1u32);
            waiters = u32::from(entry.member.links.is_some()).plus(waiters);
            awaits_ack |= entry.member.awaits_ack;
            if let Some(total) = charges.total_of(entry.member.period) {
                total.add(entry.member.charge);
            }
        }
        debug_assert!(members > 0 && members == path.members, "a path counts its members");
        debug_assert_eq!(
            (charges.current, charges.previous),
            (path.charges.current, path.charges.previous),
            "a path's bytes in flight are the sum of its members'"
        );
        debug_assert_eq!(path.first_waiter.is_some(), waiters > 0, "every waiter is in the ring");
        debug_assert!(path.turn.is_some() || path.promised == 0, "only a turn has a promise");
        debug_assert!(path.turn.is_none() || waiters > 0, "a turn is the first waiter's");
        debug_assert!(
            waiters == 0
                || path.turn.is_some()
                || awaits_ack
                || self.table.is_queued(Queue::Ready, index)
                || self.table.has_timer(index),
            "a waiter is woken by an answer, a timer or the next call to transmit"
        );
        Some(())
    }
}

fn wants_turn<S: Storage>(qps: &Table<S, QueuePair<S>>, qp: Index) -> bool {
    qps.get(qp).is_some_and(|pair| pair.is_on_path() && pair.next_request().is_some())
}
