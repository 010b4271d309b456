//! Connecting and accepting.

use super::{Event, Host, NO_ADAPTER, Token};
use crate::adapter::Adapter;
use crate::cm::{CmId, ConnParams};
use crate::connection::{Connection, Stage};
use crate::queues::Queues;
use crate::registration::map_arena;
use crate::zone::{in_zone, is_link_local, zone_of};
use crate::{Error, limits};
use nfsrdma_core::rpc::{Config, Role};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

fn not_connected() -> Error {
    Error::System("set the connection up", ErrorKind::NotConnected.into())
}

impl Host {
    /// Starts to connect, for `limit` at most. Call [`Self::prepare`] and post the receives before
    /// the next [`Self::drive`].
    pub fn connect(&mut self, server: SocketAddr, limit: Duration) -> Result<Token, Error> {
        let local = self.address;
        let token = self.new_token();
        let adapter = self.attach_usable(local)?;
        let mut id = self.cm.bind(local, token)?;
        let device = self.adapters.get(&adapter).filter(|device| device.context() == id.context());
        let device = device.ok_or_else(|| Error::NotOwned(local.ip(), self.only.clone()))?;
        if !device.is_up(id.port()) {
            return Err(Error::PortDown(device.name.clone(), id.port()));
        }
        self.check_traffic_class(device, id.port())?;
        if let Some(traffic_class) = self.traffic_class {
            id.set_traffic_class(traffic_class)?;
        }
        id.resolve_address(server)?;
        self.add(token, Connection::new(id, adapter, Stage::Connecting, server), limit);
        Ok(token)
    }

    pub(super) fn on_request(&mut self, mut id: CmId, read_depth: u8, private_data: Vec<u8>) {
        let token = self.new_token();
        id.set_token(token);
        let adapter = match self.attach_for_request(&id) {
            Ok(adapter) => Some(adapter),
            // `prepare` tries again, and its caller lets the request wait.
            Err(error) if error.is_shortage() => Some(NO_ADAPTER),
            Err(_) => None,
        };
        let Some((adapter, peer)) = adapter.zip(id.peer()) else { return id.reject(&[]) };
        let peer = in_zone(peer, self.zone_of_request(&id));
        let mut connection = Connection::new(id, adapter, Stage::Requested, peer);
        connection.params.initiator_depth = read_depth;
        connection.private_data = private_data;
        self.add(token, connection, self.patience);
        self.events.push_back(Event::Request(token, peer));
    }

    /// The index of the interface that a request came through, or 0 if that is not known. The
    /// kernel takes a request's addresses from the REQ, which has no zone. So it is that of our own
    /// address, unless several interfaces have that address.
    fn zone_of_request(&self, id: &CmId) -> u32 {
        let Some(local) = id.local().filter(|local| is_link_local(local.ip())) else { return 0 };
        if !self.address.ip().is_unspecified() {
            return zone_of(self.address);
        }
        let mut own = (self.machine.addresses)();
        own.retain(|own| own.ip() == local.ip());
        if let [only] = own[..] { zone_of(only) } else { 0 }
    }

    pub(super) fn check_traffic_class(&self, adapter: &Adapter, port: u8) -> Result<(), Error> {
        if self.traffic_class.is_some() && adapter.is_infiniband(port)? {
            let why = "its port is InfiniBand, whose packets have no DSCP, so leave that unset";
            return Err(Error::Unsuitable(adapter.name.clone(), why));
        }
        Ok(())
    }

    /// The adapter that a request is on, if that may be used. It is opened if it is new.
    fn attach_for_request(&mut self, id: &CmId) -> Result<Token, Error> {
        let local = in_zone(id.local().ok_or_else(not_connected)?, self.zone_of_request(id));
        if self.adapter_of(id).is_none() {
            self.attach_usable(local)?;
        }
        let (token, adapter) = self.adapter_of(id).ok_or(Error::NotOwned(local.ip(), None))?;
        self.admit(adapter, local.ip()).map(|()| token)
    }

    /// Opens the adapter of a request for which that has failed before.
    fn attach_late(&mut self, token: Token) -> Result<(), Error> {
        let mut request = self.connections.remove(&token).ok_or_else(not_connected)?;
        let id = request.id.as_ref().ok_or_else(not_connected);
        let attached = id.and_then(|id| self.attach_for_request(id));
        let attached = attached.map(|adapter| request.adapter = adapter);
        self.connections.insert(token, request);
        attached
    }

    fn add(&mut self, token: Token, mut connection: Connection, limit: Duration) {
        let now = Instant::now();
        connection.deadline = now.checked_add(limit);
        self.next_deadline = self.next_deadline.into_iter().chain(connection.deadline).min();
        self.next_check = self.next_check.or(Some(now + self.check_period()));
        self.connections.insert(token, connection);
    }

    /// Gives a new connection its memory and its queue pair. Returns the settings for its engine,
    /// which are `config` within the device's limits. After a failure it may be called again.
    pub fn prepare(&mut self, token: Token, config: &Config) -> Result<Config, Error> {
        if self.connections.get(&token).is_some_and(|request| request.adapter == NO_ADAPTER) {
            self.attach_late(token)?;
        }
        let connection = self
            .connections
            .get_mut(&token)
            .filter(|new| matches!(new.stage, Stage::Connecting | Stage::Requested));
        let connection = connection.ok_or_else(not_connected)?;
        // An earlier attempt may have left queues, which have to go before their arena does.
        connection.queues = None;
        connection.watchdog.max_message = config.max_message;
        let found = self.adapters.get(&connection.adapter).zip(connection.id.as_mut());
        let (adapter, id) = found.ok_or_else(not_connected)?;
        let config = adapter.fit(config, id.port())?;
        // Only the responder issues READs (RFC 8166, 3.1), and callbacks have no chunks.
        let depth = limits::read_depth(&adapter.attributes, config.role);
        connection.params = ConnParams {
            private_data: config.private_data().encode(),
            responder_resources: if config.role == Role::Client { depth } else { 0 },
            initiator_depth: connection.params.initiator_depth.min(depth),
        };
        let arena = connection.arena.insert(map_arena(&config)?.into());
        match Queues::new(adapter, id, token, &config, arena) {
            Ok(queues) => connection.queues = Some(queues),
            Err(error) => return Err(self.explain_memlock(error, &config)),
        }
        Ok(config)
    }

    /// Turns ENOMEM or EPERM into the memlock error. Memory regions and a card's queues are pinned,
    /// and fail with those at the limit.
    pub(super) fn explain_memlock(&self, error: Error, config: &Config) -> Error {
        match (&error, (self.machine.memlock)()) {
            (Error::System(_, cause), Some(limit))
                if matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM)) =>
            {
                Error::MemoryLock { needed: config.arena_len() as u64, limit }
            }
            _ => error,
        }
    }

    /// Accepts a request that has been prepared, and whose receives are posted.
    pub fn accept(&mut self, token: Token) -> Result<(), Error> {
        let connection = self.connections.get_mut(&token).ok_or_else(not_connected)?;
        let ready = connection.stage == Stage::Requested && connection.queues.is_some();
        let id = connection.id.as_mut().filter(|_| ready).ok_or_else(not_connected)?;
        match self.traffic_class {
            Some(traffic_class) => {
                id.accept_with_traffic_class(&connection.params, traffic_class)?
            }
            None => id.accept(&connection.params)?,
        }
        connection.stage = Stage::Accepted;
        Ok(())
    }

    /// Rejects a request. The owner must still [`Self::close`] it.
    pub fn reject(&mut self, token: Token, private_data: &[u8]) {
        let request = self.connections.get_mut(&token).filter(|new| new.stage == Stage::Requested);
        if let Some(id) = request.and_then(|request| request.id.as_mut()) {
            id.reject(private_data);
        }
        self.disconnect(token);
    }
}
