//! The source ports of a gateway's upstream connections, present and past.
//!
//! An NFSv3 or 4.0 server's duplicate reply cache recognises a retransmitted call only from the same
//! address and port. Otherwise the call is run again, and a REMOVE that succeeded reports ENOENT.
//! A client may have several connections, so its address does not say which one it is resuming. The
//! calls that it retransmits do, and each port is kept with fingerprints of its latest.

use super::operation::lock;
use mio::Waker;
use nfsrdma_core::rpc::message::CallHeader;
use nfsrdma_soft::Scoped;
use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// How many ports are remembered after their connections have ended.
const REMEMBERED: usize = 1024;
/// How many calls are remembered for each. It is twice the default number of credits.
pub(super) const FINGERPRINTS: usize = 64;

/// Tells a call from others, and is the same for its retransmissions. It is never zero.
pub(super) fn fingerprint(header: &CallHeader, call: &[u8]) -> u64 {
    // A retransmission has a new RPCSEC_GSS sequence number, which changes sealed arguments.
    let arguments = if header.sealed { &[] } else { &call[header.len..] };
    let start = &arguments[..arguments.len().min(256)];
    BuildHasherDefault::<DefaultHasher>::new().hash_one((header.xid, header.procedure, start)) | 1
}

/// What a port's holder writes without a lock, and other threads read.
struct History {
    fingerprints: [AtomicU64; FINGERPRINTS],
    recorded: AtomicUsize,
    /// Whether the client has retransmitted one of these calls on another connection.
    is_replaced: AtomicBool,
}

impl History {
    fn has(&self, fingerprint: u64) -> bool {
        self.fingerprints.iter().any(|one| one.load(Relaxed) == fingerprint)
    }

    fn is_empty(&self) -> bool {
        self.recorded.load(Relaxed) == 0
    }
}

struct Entry {
    client: Scoped,
    number: u16,
    history: Arc<History>,
    /// Wakes the thread that has a connection from the port, while one does.
    holder: Option<Arc<Waker>>,
}

/// The ports of all threads, with the one that was released last at the front.
#[derive(Default)]
pub(super) struct PortTable(Mutex<VecDeque<Entry>>);

/// One thread's access to the table.
#[derive(Clone)]
pub(super) struct Ports {
    pub table: Arc<PortTable>,
    pub waker: Arc<Waker>,
}

/// A port that a connection has, or is about to have. Dropping this releases it.
pub(super) struct HeldPort {
    pub number: u16,
    history: Arc<History>,
    table: Arc<PortTable>,
}

/// Where a call was sent from before.
pub(super) enum Earlier {
    Nowhere,
    /// From a connection that is still open, and has now been told to close.
    StillOpen,
    From(HeldPort),
}

impl Ports {
    fn hold(&self, entry: &mut Entry) -> HeldPort {
        entry.holder = Some(self.waker.clone());
        entry.history.is_replaced.store(false, Relaxed);
        HeldPort { number: entry.number, history: entry.history.clone(), table: self.table.clone() }
    }

    /// An earlier port for a client's new connection: its only one, or one that no retransmission
    /// can need.
    pub fn guess(&self, client: Scoped) -> Option<HeldPort> {
        let mut entries = lock(&self.table.0);
        let is_only = entries.iter().filter(|entry| entry.client == client).count() == 1;
        let suits = |entry: &&mut Entry| {
            entry.client == client
                && entry.holder.is_none()
                && (is_only || entry.history.is_empty())
        };
        entries.iter_mut().find(suits).map(|entry| self.hold(entry))
    }

    /// The free ports that a retransmission may need.
    pub fn needed(&self) -> Vec<u16> {
        let entries = lock(&self.table.0);
        let needed = entries.iter().filter(|one| one.holder.is_none() && !one.history.is_empty());
        needed.map(|entry| entry.number).collect()
    }

    /// Notes the port that a client's new connection has got.
    pub fn add(&self, client: Scoped, number: u16) -> HeldPort {
        let mut entries = lock(&self.table.0);
        let is_same = |one: &&mut Entry| (one.client, one.number) == (client, number);
        if let Some(entry) = entries.iter_mut().filter(is_same).find(|one| one.holder.is_none()) {
            return self.hold(entry);
        }
        let history = Arc::new(History {
            fingerprints: std::array::from_fn(|_| AtomicU64::new(0)),
            recorded: AtomicUsize::new(0),
            is_replaced: AtomicBool::new(false),
        });
        let mut entry = Entry { client, number, history, holder: None };
        let held = self.hold(&mut entry);
        entries.push_back(entry);
        held
    }

    /// Looks for a call on the client's other connections.
    pub fn find(&self, client: Scoped, fingerprint: u64) -> Earlier {
        let mut entries = lock(&self.table.0);
        let has_it = |entry: &&mut Entry| entry.client == client && entry.history.has(fingerprint);
        let Some(entry) = entries.iter_mut().find(has_it) else { return Earlier::Nowhere };
        let Some(holder) = &entry.holder else { return Earlier::From(self.hold(entry)) };
        if !entry.history.is_replaced.swap(true, Relaxed) {
            holder.wake().ok();
        }
        Earlier::StillOpen
    }
}

impl HeldPort {
    pub fn has_sent(&self, fingerprint: u64) -> bool {
        self.history.has(fingerprint)
    }

    pub fn record(&self, fingerprint: u64) {
        let nth = self.history.recorded.fetch_add(1, Relaxed);
        self.history.fingerprints[nth % FINGERPRINTS].store(fingerprint, Relaxed);
    }

    pub fn is_replaced(&self) -> bool {
        self.history.is_replaced.load(Relaxed)
    }
}

impl Drop for HeldPort {
    fn drop(&mut self) {
        let mut entries = lock(&self.table.0);
        let nth = entries.iter().position(|entry| Arc::ptr_eq(&entry.history, &self.history));
        if let Some(entry) = nth.and_then(|nth| entries.remove(nth)) {
            entries.push_front(Entry { holder: None, ..entry });
        }
        let mut released = 0;
        entries.retain(|entry| {
            released += usize::from(entry.holder.is_none());
            entry.holder.is_some() || released <= REMEMBERED
        });
    }
}
