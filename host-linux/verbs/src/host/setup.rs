//! Listening, connecting and accepting.

use super::{CM_TOKEN, Event, Host, Token};
use crate::adapter::Adapter;
use crate::cm::{CmId, ConnParams};
use crate::connection::{Connection, Stage};
use crate::queues::{Queues, Registration, map_arena};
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
    /// Takes requests for a port. It fails if not even one connection's memory could be pinned.
    pub fn listen(&mut self, port: u16, backlog: u32, config: &Config) -> Result<(), Error> {
        if let Some(adapter) = self.usable().next() {
            let config = adapter.fit(config, adapter.anchor.port())?;
            let arena = map_arena(&config)?;
            Registration::new(adapter, &config, &arena)
                .map_err(|why| self.explain_memlock(why, &config))?;
        }
        for adapter in self.usable() {
            self.check_traffic_class(adapter, adapter.anchor.port())?;
        }
        let mut address = self.address;
        address.set_port(port);
        let listener = self.cm.bind(address, CM_TOKEN);
        let listener = listener.and_then(|mut id| id.listen(backlog).map(|()| id));
        self.listener = Some(listener.map_err(|error| match &error {
            // The address is known to be ours, so both of these are about the port.
            Error::System(_, cause)
                if matches!(cause.kind(), ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable) =>
            {
                Error::PortTaken(address)
            }
            _ => error,
        })?);
        Ok(())
    }

    /// Stops taking requests.
    pub fn unlisten(&mut self) {
        self.listener = None;
    }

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
        let zone = self.zone_of_request(&id);
        let known = self.usable_token(&id);
        let adapter = known.or_else(|| {
            self.attach_usable(in_zone(id.local()?, zone)).ok()?;
            self.usable_token(&id)
        });
        let Some((adapter, peer)) = adapter.zip(id.peer()) else { return id.reject(&[]) };
        let peer = in_zone(peer, zone);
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

    fn check_traffic_class(&self, adapter: &Adapter, port: u8) -> Result<(), Error> {
        if self.traffic_class.is_some() && adapter.is_infiniband(port)? {
            let why = "its port is InfiniBand, whose packets have no DSCP, so leave that unset";
            return Err(Error::Unsuitable(adapter.name.clone(), why));
        }
        Ok(())
    }

    /// The adapter that `id` is on, if that may be used.
    fn usable_token(&self, id: &CmId) -> Option<Token> {
        let (token, adapter) = self.adapter_of(id)?;
        self.admit(adapter, self.address.ip()).ok().map(|()| token)
    }

    fn add(&mut self, token: Token, mut connection: Connection, limit: Duration) {
        let now = Instant::now();
        connection.deadline = now.checked_add(limit);
        self.next_deadline = self.next_deadline.into_iter().chain(connection.deadline).min();
        self.next_check = self.next_check.or(Some(now + self.check_period()));
        self.connections.insert(token, connection);
    }

    /// Gives a new connection its memory and its queue pair. Returns the settings for its engine,
    /// which are `config` within the device's limits.
    pub fn prepare(&mut self, token: Token, config: &Config) -> Result<Config, Error> {
        let connection = self.connections.get_mut(&token).filter(|new| new.arena.is_none());
        let connection = connection.ok_or_else(not_connected)?;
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
        let arena = connection.arena.insert(map_arena(&config)?);
        match Queues::new(adapter, id, token, &config, arena) {
            Ok(queues) => connection.queues = Some(queues),
            Err(error) => return Err(self.explain_memlock(error, &config)),
        }
        Ok(config)
    }

    /// Turns ENOMEM or EPERM into the memlock error. Memory regions and a card's queues are pinned,
    /// and fail with those at the limit.
    fn explain_memlock(&self, error: Error, config: &Config) -> Error {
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
