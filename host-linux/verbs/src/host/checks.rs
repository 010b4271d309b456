//! Noticing what the kernel never reports.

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

    /// Fails the connections whose port is down twice running, or whose requests are stuck. A dead
    /// port fails no idle queue pair, and the peer chooses a server's retry counts.
    pub(super) fn check(&mut self, now: Instant) {
        let (period, mut ports, mut failed) = (self.check_period(), BTreeMap::new(), Vec::new());
        self.next_check = None;
        for (token, Connection { id, adapter, watch, .. }) in &mut self.connections {
            let (Some(id), Some(device)) = (id, self.adapters.get(adapter)) else { continue };
            self.next_check = Some(now + period);
            // Asking takes a firmware command on a card, and traffic is proof enough.
            let up = take(&mut watch.active)
                || *ports.entry((*adapter, id.port())).or_insert_with(|| device.is_up(id.port()));
            watch.stalled = if watch.sends > 0 { watch.stalled.saturating_add(1) } else { 0 };
            if replace(&mut watch.down, !up) && !up {
                failed.push((*token, Error::PortDown(device.name.clone(), id.port())));
            } else if period * watch.stalled > self.patience {
                failed.push((*token, Error::Stalled(self.patience)));
            }
        }
        for (token, error) in failed {
            self.fail(token, error);
        }
    }
}
