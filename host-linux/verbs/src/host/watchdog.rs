//! The timers that find what the kernel never reports: a connection that is never established, a
//! port that is down, and a send queue that is stuck.

use super::Host;
use crate::Error;
use crate::connection::{Connection, Stage};
use nfsrdma_core::cm::End;
use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::time::{Duration, Instant};

impl Host {
    pub(super) fn expire(&mut self, now: Instant) {
        for token in self.select(|connection| connection.deadline.is_some_and(|at| at <= now)) {
            self.report_failure(token);
            let unanswered = self.stage(token) == Stage::Requested;
            self.closed(token, if unanswered { End::Local } else { End::NoAnswer });
        }
        self.next_deadline = self.connections.values().filter_map(|known| known.deadline).min();
    }

    pub(super) fn check_period(&self) -> Duration {
        (self.patience / 8).min(Duration::from_secs(1))
    }

    /// Fails the connections whose port was down at two checks in a row, or whose requests are
    /// stuck. The device would not: a dead port fails no idle queue pair, and a server's retry
    /// counts are chosen by its client, and may be unlimited.
    ///
    /// A device does not tell whether a request is stuck or is waiting for its turn on the link. So
    /// the limit grows by a second for each MiB that the other senders' messages may have.
    pub(super) fn check(&mut self, now: Instant) {
        let period = self.check_period();
        let mut ports = BTreeMap::new();
        let mut failed = Vec::new();
        self.next_check = None;
        let senders = self
            .connections
            .values()
            .filter(|known| known.id.is_some() && known.watchdog.sends > 0);
        let all_bytes: u64 = senders.map(|sender| u64::from(sender.watchdog.max_message)).sum();
        for (token, Connection { id, adapter, watchdog, .. }) in &mut self.connections {
            let (Some(id), Some(device)) = (id, self.adapters.get(adapter)) else { continue };
            self.next_check = Some(now + period);
            // `ibv_query_port` is a firmware command on a card, so skip it if there was traffic.
            let up = take(&mut watchdog.active)
                || *ports.entry((*adapter, id.port())).or_insert_with(|| device.is_up(id.port()));
            let earlier = if watchdog.stalled > 0 { watchdog.competing_bytes } else { 0 };
            watchdog.competing_bytes =
                earlier.max(all_bytes.saturating_sub(watchdog.max_message.into()));
            let limit = self.patience + Duration::from_secs(watchdog.competing_bytes >> 20);
            watchdog.stalled =
                if watchdog.sends > 0 { watchdog.stalled.saturating_add(1) } else { 0 };
            if replace(&mut watchdog.down, !up) && !up {
                failed.push((*token, Error::PortDown(device.name.clone(), id.port())));
            } else if period * watchdog.stalled > limit {
                failed.push((*token, Error::Stalled(limit)));
            }
        }
        for (token, error) in failed {
            self.fail(token, error);
        }
    }
}
