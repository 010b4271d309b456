//! An NFSv4.1 server in memory, with just the operations that the file client uses. It has sessions,
//! a reply cache, unstable writes and a grace period, and misbehaves on demand.
//!
//! It is for faults that a real server cannot be made to have at a chosen moment. The lab shows that
//! the client agrees with real servers.

#![forbid(unsafe_code)]

mod files;
mod sessions;
mod xdr;

pub use files::{Node, ROOT};

use sessions::{ClientRecord, Sequenced};
use xdr::{Arguments, Results};

/// How the server misbehaves. Chances are from 0 to 1.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// The chance that an operation is answered with NFS4ERR_DELAY.
    pub delay: f64,
    /// The chance that a READ or WRITE moves only a part of its data.
    pub short: f64,
    /// The most slots that a session gets.
    pub slots: Option<u32>,
    /// The longest call and reply that a session allows, in bytes.
    pub longest: Option<u32>,
    /// Operations that always fail, with their statuses.
    pub failing: Vec<(u32, u32)>,
    /// Whether file handles have 128 bytes.
    pub long_handles: bool,
}

/// The server.
pub struct Server {
    /// How it misbehaves.
    pub faults: Faults,
    /// The files and directories. A handle holds an index into this.
    pub nodes: Vec<Node>,
    /// Whether it is in its grace period.
    pub in_grace: bool,
    /// The operations that have succeeded, by number. Replies from the cache add none.
    pub log: Vec<u32>,
    /// How many retransmissions it has recognised.
    pub replays: u32,
    /// The lease, in seconds.
    pub lease: u32,
    /// Whether it panics at a call that shows that the client has lost track of its session. It starts
    /// as true, and must be false if the replies are damaged on their way.
    pub is_strict: bool,
    clients: Vec<ClientRecord>,
    boot: u64,
    next_id: u64,
    random: fastrand::Rng,
}

/// What the operations of one COMPOUND share.
#[derive(Default)]
struct Compound {
    current: usize,
    saved: usize,
    is_open: bool,
}

type Status = Result<(), u32>;

impl Server {
    /// A server with an empty root.
    pub fn new(seed: u64) -> Self {
        Self {
            faults: Faults::default(),
            nodes: vec![Node::directory(ROOT)],
            in_grace: false,
            log: Vec::new(),
            replays: 0,
            lease: 90,
            is_strict: true,
            clients: Vec::new(),
            boot: 1,
            next_id: 1,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Loses the clients, the sessions and all unstable data.
    pub fn restart(&mut self) {
        self.forget_clients();
        self.boot += 1;
        self.nodes.iter_mut().for_each(|node| node.data.clone_from(&node.stable));
    }

    /// Ends every lease.
    pub fn forget_clients(&mut self) {
        self.clients.clear();
    }

    /// How many client IDs it knows.
    pub fn clients(&self) -> usize {
        self.clients.len()
    }

    /// How often an operation has succeeded.
    pub fn count(&self, operation: u32) -> usize {
        self.log.iter().filter(|logged| **logged == operation).count()
    }

    /// The reply to a whole RPC call.
    pub fn answer(&mut self, call: &[u8]) -> Vec<u8> {
        let mut from = Arguments(call);
        let xid = from.word();
        assert_eq!([(); 6].map(|()| from.word()), [0, 2, 100_003, 4, 1, 1]);
        from.opaque();
        assert_eq!(from.long(), 0, "the verifier is AUTH_NONE");
        let mut reply = Results::default();
        reply.words(&[xid, 1, 0, 0, 0, 0]).0.extend(self.compound(from));
        reply.0
    }

    fn compound(&mut self, mut from: Arguments<'_>) -> Vec<u8> {
        let whole = from.0;
        from.opaque();
        assert_eq!(from.word(), 1);
        let (mut out, mut state) = (Results::default(), Compound::default());
        let (count, mut done, mut status, mut slot) = (from.word(), 0, 0, None);
        while done < count && status == 0 {
            let (operation, mut results) = (from.word(), Results::default());
            let failing = self.faults.failing.iter().find(|(number, _)| *number == operation);
            let outcome = match operation {
                _ if failing.is_some() => failing.map_or(Ok(()), |(_, status)| Err(*status)),
                53 if self.random.f64() < self.faults.delay => Err(10008),
                53 => match self.sequence(&mut from, whole, &mut results) {
                    Ok(Sequenced::Replay(cached)) => return cached,
                    Ok(Sequenced::New(taken)) => {
                        slot = Some(taken);
                        Ok(())
                    }
                    Err(status) => Err(status),
                },
                _ if self.random.f64() < self.faults.delay => Err(10008),
                42..=44 | 57 | 58 => self.session_operation(operation, &mut from, &mut results),
                _ => self.file_operation(operation, &mut state, &mut from, &mut results),
            };
            status = outcome.err().unwrap_or(0);
            out.words(&[operation, status]);
            if status == 0 {
                out.0.extend(results.0);
                self.log.push(operation);
            }
            done += 1;
        }
        assert!(status != 0 || from.0.is_empty() && !state.is_open, "the COMPOUND is not whole");
        let mut reply = Results::default();
        reply.words(&[status, 0, done]).0.extend(out.0);
        if let Some(slot) = slot {
            self.keep_reply(slot, &reply.0);
        }
        reply.0
    }
}
