//! Noticing that a link of this machine has no carrier. The kernel keeps the link's routes, and
//! takes its packets without an error.

use crate::Scoped;
use crate::obstacles::Obstacles;
use crate::send_queue::SendQueue;
use nfsrdma_core::Obstacle;
use nfsrdma_core::wire::Route;
use std::time::{Duration, Instant};

/// For how long the list of interfaces is believed. Fetching it takes many system calls.
const MAX_AGE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct CarrierWatch {
    /// This machine's addresses, each with whether its link is running.
    addresses: Vec<(Scoped, bool)>,
    fetched: Option<Instant>,
}

impl CarrierWatch {
    /// Notes an obstacle for each queued batch whose source address is on a link that is down. So
    /// that working traffic pays nothing, it looks only at CM messages, unless the core has just
    /// `resent` packets.
    pub fn check(&mut self, queue: &SendQueue, resent: bool, obstacles: &mut Obstacles) {
        for (route, packets) in queue.batches() {
            // Bytes 5 to 7 of the BTH are the destination queue pair, which for the CM is 1.
            let is_for_cm = matches!(packets, [_, _, _, _, _, 0, 0, 1, ..]);
            if (resent || is_for_cm) && self.is_down(route) {
                obstacles.note(Some(route.remote), Obstacle::NoRoute);
            }
        }
    }

    #[cold]
    fn is_down(&mut self, route: &Route) -> bool {
        if route.remote.is_loopback() {
            return false;
        }
        if self.fetched.is_none_or(|fetched| fetched.elapsed() > MAX_AGE) {
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
            self.addresses = Vec::from_iter(interfaces.iter().map(|interface| {
                (Scoped::new(interface.ip(), interface.index.unwrap_or(0)), interface.is_oper_up())
            }));
            self.fetched = Some(Instant::now());
        }
        let has = |address, running| {
            self.addresses.contains(&(Scoped::new(address, route.zone), running))
        };
        // A packet for another address of this machine needs no link.
        let stays_here = has(route.remote, true) || has(route.remote, false);
        has(route.local, false) && !has(route.local, true) && !stays_here
    }
}
