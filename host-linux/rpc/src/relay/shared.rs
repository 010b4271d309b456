//! What a relay's threads share. They touch it only when a connection begins or ends.

use super::operation::lock;
use nfsrdma_soft::Scoped;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// For how long an upstream address that did not answer is tried after the others.
const DEMOTION: Duration = Duration::from_secs(30);

/// How many connections each client address has.
#[derive(Clone, Default)]
pub(super) struct Places(Arc<Mutex<HashMap<Scoped, usize>>>);

/// One connection's part of its address's limit, which it holds until this is dropped.
pub(super) struct Place {
    places: Places,
    client: Scoped,
}

impl Places {
    pub fn take(&self, client: Scoped, limit: Option<usize>) -> Option<Place> {
        let mut counts = lock(&self.0);
        let count = counts.get(&client).copied().unwrap_or(0);
        if limit.is_some_and(|limit| count >= limit) {
            return None;
        }
        counts.insert(client, count + 1);
        Some(Place { places: self.clone(), client })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut counts = lock(&self.places.0);
        if let Some(count @ 2..) = counts.remove(&self.client) {
            counts.insert(self.client, count - 1);
        }
    }
}

#[derive(Default)]
struct Attempts {
    answered: Option<Instant>,
    /// The addresses that have not answered lately, and when.
    silent: HashMap<SocketAddr, Instant>,
    error: Option<String>,
}

/// What the attempts to connect to the upstream have shown.
#[derive(Clone, Default)]
pub(super) struct Health(Arc<Mutex<Attempts>>);

impl Health {
    /// The addresses in the order to try them, with the first at the end.
    pub fn to_try(&self, addresses: impl Iterator<Item = SocketAddr>) -> Vec<SocketAddr> {
        let mut attempts = lock(&self.0);
        attempts.silent.retain(|_, when| when.elapsed() < DEMOTION);
        let mut addresses: Vec<_> = addresses.collect();
        addresses.sort_by_key(|address| attempts.silent.contains_key(address));
        addresses.reverse();
        addresses
    }

    pub fn on_answer(&self, address: SocketAddr) {
        let mut attempts = lock(&self.0);
        attempts.answered = Some(Instant::now());
        attempts.silent.remove(&address);
        if attempts.error.take().is_some() {
            tracing::info!(upstream = %address, "the upstream answers again");
        }
    }

    pub fn on_silence(&self, address: SocketAddr) {
        lock(&self.0).silent.insert(address, Instant::now());
    }

    /// Every address has failed.
    pub fn on_failure(&self, error: String) {
        lock(&self.0).error = Some(error);
    }

    pub fn has_answered_within(&self, time: Duration) -> bool {
        lock(&self.0).answered.is_some_and(|when| when.elapsed() < time)
    }

    pub fn error(&self) -> Option<String> {
        lock(&self.0).error.clone()
    }
}
