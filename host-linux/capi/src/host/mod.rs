//! An endpoint as C sees it: numbered connections, and one stream of events.

mod events;
mod messages;

use crate::abi::nfsrdma_host_connection as Number;
use crate::abi::nfsrdma_host_event_kind::NFSRDMA_HOST_EVENT_ENDED;
use crate::abi::nfsrdma_host_info;
use crate::abi::nfsrdma_host_result::*;
use crate::config::Settings;
use crate::event::{Event, EventStorage};
use crate::failure::{Failure, Result};
use nfsrdma_rpc::*;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};

/// The next connection number. All endpoints share it, so that one endpoint's number is never valid
/// on another.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);

/// How far a connection has come, or how far the caller has been told that it has.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Step {
    New,
    Requested,
    Connected,
}

struct Connection {
    number: Number,
    peer: SocketAddr,
    step: Step,
    told: Step,
    /// Whether it is in [`Host::ready`].
    is_ready: bool,
    /// Whether a call has got `NFSRDMA_HOST_AGAIN` since the last WRITABLE.
    blocked: bool,
    /// The XIDs of the calls that the caller has yet to answer. Only those may be replied to, which
    /// bounds the endpoint's queue of replies.
    unanswered: Vec<u32>,
    /// The XIDs of the caller's calls that are yet to get their events.
    outstanding: Vec<u32>,
    /// Why it ended, until the caller is given its ENDED event.
    ended: Option<Error>,
}

/// What endpoints are opened from, which a forked child does again.
#[derive(Clone)]
pub struct Recipe {
    pub settings: Settings,
    /// The address to listen on, or the server's.
    pub address: SocketAddr,
    /// For a server: how many endpoints it has.
    pub threads: Option<usize>,
}

pub struct Host {
    pub endpoint: Endpoint,
    /// It comes after `endpoint`, which uses its binding.
    recipe: Recipe,
    /// Whether a forked child can go on with this very endpoint. It cannot if that needs a thread, or
    /// is on a kernel device.
    pub survives_fork: bool,
    connections: HashMap<ConnectionId, Connection>,
    ids: HashMap<Number, ConnectionId>,
    /// The connections that may have an event.
    ready: VecDeque<ConnectionId>,
    /// In a forked child: the events that end what only the parent had.
    inherited: VecDeque<(Number, SocketAddr, Event)>,
    latest: EventStorage,
}

impl Recipe {
    /// A client, or a server's hosts, one for each thread.
    pub fn open(&self) -> Result<Vec<Host>> {
        let (endpoints, has_thread) = self.settings.open(|options| match self.threads {
            Some(threads) => Endpoint::listen_for_threads(self.address, options, threads),
            None => Endpoint::clients_of(self.address, options, 1),
        })?;
        let has_thread = has_thread || endpoints.len() > 1;
        let host = |endpoint: Endpoint| Host {
            survives_fork: !has_thread && endpoint.device() == "soft",
            endpoint: if self.settings.asks { endpoint } else { endpoint.accepting_all() },
            recipe: self.clone(),
            connections: HashMap::new(),
            ids: HashMap::new(),
            ready: VecDeque::new(),
            inherited: VecDeque::new(),
            latest: EventStorage::default(),
        };
        Ok(endpoints.into_iter().map(host).collect())
    }
}

impl Host {
    fn is_server(&self) -> bool {
        self.recipe.threads.is_some()
    }

    pub fn connect(&mut self, server: SocketAddr) -> Result<Number> {
        let id = self.endpoint.connect(server)?;
        Ok(self.add(id, None).number)
    }

    fn add(&mut self, id: ConnectionId, number: Option<Number>) -> &mut Connection {
        let number = number.unwrap_or_else(|| NEXT_NUMBER.fetch_add(1, Ordering::Relaxed));
        let connection = Connection {
            number,
            peer: self.endpoint.peer(id).unwrap_or(self.recipe.address),
            step: Step::New,
            told: Step::New,
            is_ready: false,
            blocked: false,
            unanswered: Vec::new(),
            outstanding: Vec::new(),
            ended: None,
        };
        self.ids.insert(number, id);
        self.connections.entry(id).insert_entry(connection).into_mut()
    }

    /// Goes on in a forked child from where `parent` was. A client connects anew under the same
    /// numbers, and a server's connections end.
    pub fn succeed(&mut self, parent: &Self) {
        for old in parent.connections.values() {
            let failed = |xid: &u32| Event::failed(*xid, CallFailure::ConnectionLost);
            let mut events: Vec<_> = old.outstanding.iter().map(failed).collect();
            let gone =
                Failure::of(NFSRDMA_HOST_ERR_LOST, "the connection was the parent process's");
            let renewed = match self.is_server() || old.ended.is_some() {
                true => Err(gone),
                false => self.endpoint.connect(old.peer).map_err(Failure::from),
            };
            match renewed {
                Ok(id) => {
                    let new = self.add(id, Some(old.number));
                    new.told = old.told;
                    new.blocked = old.blocked;
                }
                Err(_) if self.is_server() && old.told == Step::New => {}
                Err(why) => events.push(Event::new(NFSRDMA_HOST_EVENT_ENDED, Some(why))),
            }
            self.inherited.extend(events.into_iter().map(|event| (old.number, old.peer, event)));
        }
    }

    /// Forgets a connection that the endpoint has closed.
    fn forget(&mut self, id: ConnectionId) {
        self.ready.retain(|ready| *ready != id);
        if let Some(connection) = self.connections.remove(&id) {
            self.ids.remove(&connection.number);
        }
    }

    fn remove(&mut self, id: ConnectionId) {
        self.endpoint.close(id);
        self.forget(id);
    }

    fn find(&mut self, number: Number) -> Result<(&mut Endpoint, ConnectionId, &mut Connection)> {
        let found = self.ids.get(&number).and_then(|id| Some((*id, self.connections.get_mut(id)?)));
        let stale = || Failure::of(NFSRDMA_HOST_ERR_STALE, format!("no connection {number} here"));
        found.map(|(id, connection)| (&mut self.endpoint, id, connection)).ok_or_else(stale)
    }

    pub fn disconnect(&mut self, number: Number) -> Result {
        let (_, id, _) = self.find(number)?;
        self.remove(id);
        Ok(())
    }

    /// Accepts or rejects a request.
    pub fn decide(&mut self, number: Number, accepts: bool) -> Result {
        let (endpoint, id, connection) = self.find(number)?;
        if connection.step != Step::Requested || endpoint.terms(id).is_some() {
            return Err(Failure::invalid("connection", "it is not a request"));
        }
        if !accepts {
            endpoint.reject(id, Denial::NotAllowed);
            self.forget(id);
        } else if connection.ended.is_none() {
            endpoint.accept(id).inspect_err(|_| self.forget(id))?;
        }
        Ok(())
    }

    pub fn query(&mut self, number: Number) -> Result<nfsrdma_host_info> {
        let (endpoint, id, _) = self.find(number)?;
        let accepted = endpoint.terms(id).zip(endpoint.counters(id));
        let (terms, totals) =
            accepted.ok_or_else(|| Failure::invalid("connection", "it is not accepted yet"))?;
        let packets = endpoint.qp_counters(id).unwrap_or_default();
        Ok(nfsrdma_host_info {
            size: 0,
            credits: terms.credits,
            inline_send: terms.inline_send,
            inline_receive: terms.inline_receive,
            remote_invalidation: terms.remote_invalidation.into(),
            mtu: endpoint.mtu(id).map_or(0, |mtu| mtu.bytes()),
            calls_sent: totals.calls_sent,
            calls_received: totals.calls_received,
            read_chunks: totals.read_chunks,
            long_calls: totals.long_calls,
            write_chunks: totals.write_chunks,
            long_replies: totals.long_replies,
            invalidations: totals.invalidations,
            errors_sent: totals.errors_sent,
            discarded: totals.discarded,
            bytes_copied: totals.bytes_copied,
            packets_sent: packets.packets_sent,
            packets_received: packets.packets_received,
            packets_dropped: packets.packets_dropped,
            packets_resent: packets.packets_resent,
        })
    }

    pub fn explain(&mut self, number: Number) -> Result<String> {
        let (endpoint, id, connection) = self.find(number)?;
        let engine =
            endpoint.engine_waiting_for(id).map(|wait| format!("it is waiting for {wait}"));
        let qp = endpoint.waiting_for(id).map(|wait| format!("its queue pair has {wait}"));
        Ok(match (&connection.ended, connection.step) {
            (Some(error), _) => error.to_string(),
            (None, Step::Connected) => engine.into_iter().chain(qp).collect::<Vec<_>>().join("; "),
            (None, _) => "it is not established yet".into(),
        })
    }
}
