//! The file client's transport: one connection after another on an endpoint.

use nfsrdma_core::rpc::message::identify;
use nfsrdma_core::rpc::{Direct, SendError};
use nfsrdma_files::{Buffer, Client, Slot, Transport};
use nfsrdma_rpc::{
    Bytes, BytesMut, ConnectionId, Endpoint, EndpointEvent, Error, Options, OwnBuffers,
    OwnedMessage, Reply,
};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// The most calls in flight.
pub const CREDITS: u16 = 16;
/// The longest part of a directory that is asked for at once.
pub const LISTING: u32 = 64 << 10;
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// The memory of the request with this ID. A location is an ID and an offset, in 32 bits each.
pub fn buffer(id: u32, len: u32) -> Buffer {
    Buffer { location: u64::from(id) << 32, len }
}

fn split(location: u64) -> (u32, usize) {
    ((location >> 32) as u32, location as u32 as usize)
}

pub struct Link {
    pub endpoint: Endpoint,
    server: SocketAddr,
    pub connection: Option<ConnectionId>,
    may_connect: Instant,
    /// Why the latest connection ended, until there is a new one.
    pub failure: Option<Error>,
    /// The outstanding calls by XID, with where the data of each belongs.
    calls: HashMap<u32, Option<u64>>,
    /// The data of the pending writes, and what the pending reads have received, by their IDs.
    pub sources: HashMap<u32, Bytes>,
    pub results: HashMap<u32, BytesMut>,
    spare: Vec<BytesMut>,
}

impl Link {
    /// The first connection is not retried, since its failure is most likely a wrong address.
    pub fn open(server: SocketAddr, options: &Options) -> Result<Self, Error> {
        let mut endpoint = Endpoint::client_of(server, options)?;
        Ok(Self {
            connection: Some(endpoint.connect_and_wait(server)?),
            endpoint,
            server,
            may_connect: Instant::now(),
            failure: None,
            calls: HashMap::new(),
            sources: HashMap::new(),
            results: HashMap::new(),
            spare: Vec::new(),
        })
    }

    pub fn allocate(&mut self, len: usize) -> BytesMut {
        let mut block = self.spare.pop().unwrap_or_default();
        block.resize(len, 0);
        block
    }

    /// Keeps a block for later, which saves the page faults of a new one.
    pub fn recycle(&mut self, block: BytesMut) {
        if self.spare.len() < CREDITS.into() {
            self.spare.push(block);
        }
    }

    /// Passes what has happened to the client.
    pub fn deliver(&mut self, client: &mut Client<Vec<Slot>>, now: nfsrdma_core::Instant) {
        while let Some(event) = self.endpoint.next_event() {
            let Some(id) = self.connection else { continue };
            while let Some(message) = self.endpoint.take(id) {
                match message {
                    OwnedMessage::Reply(reply) => self.on_reply(client, now, reply),
                    OwnedMessage::Failed(xid, failure) => {
                        self.calls.remove(&xid);
                        client.on_failure(xid, failure);
                    }
                    _ => {}
                }
            }
            match event {
                EndpointEvent::Connected(connected) if connected == id => self.failure = None,
                EndpointEvent::Ended(ended, error) if ended == id => {
                    self.failure = Some(error);
                    self.reset();
                    client.on_connection_lost();
                }
                _ => {}
            }
        }
    }

    fn on_reply(
        &mut self,
        client: &mut Client<Vec<Slot>>,
        now: nfsrdma_core::Instant,
        reply: Reply,
    ) {
        let location = identify(reply.message()).and_then(|(xid, _)| self.calls.remove(&xid)?);
        let placed = reply.placed().map(|(_, len)| len);
        if let Some(delivery) = client.on_reply(now, reply.message(), placed) {
            self.store(delivery.location, delivery.data.into());
        }
        if let (Some(location), Some(len), Some(mut data)) = (location, placed, reply.into_buffer())
        {
            data.truncate(len);
            self.store(location, data);
        }
    }

    /// A request's data comes in order, and usually all in one reply.
    fn store(&mut self, location: u64, data: BytesMut) {
        let (id, offset) = split(location);
        let received = self.results.entry(id).or_default();
        received.truncate(offset);
        received.unsplit(data);
    }

    fn connect(&mut self) -> Option<ConnectionId> {
        if self.connection.is_none() && Instant::now() >= self.may_connect {
            self.may_connect = Instant::now() + RECONNECT_PAUSE;
            match self.endpoint.connect(self.server) {
                Ok(id) => self.connection = Some(id),
                Err(error) => self.failure = Some(error),
            }
        }
        self.connection
    }
}

impl Transport for Link {
    fn call(&mut self, call: &[u8], direct: &Direct) -> Result<(), SendError> {
        let id = self.connect().ok_or(SendError::NotConnected)?;
        let (xid, _) = identify(call).ok_or(SendError::NotRpc)?;
        // This is found out first, because a call that is refused does not give its buffer back.
        let credits = self.endpoint.terms(id).map_or(1, |terms| terms.credits);
        if self.calls.len() >= credits.min(CREDITS.into()) as usize {
            return Err(SendError::Busy);
        }
        let mut own = OwnBuffers::default();
        if let Some((position, part)) = direct.argument {
            let (request, offset) = split(part.location);
            own = own.argument(
                position,
                self.sources[&request].slice(offset..offset + part.len as usize),
            );
        }
        if let Some(room) = direct.result {
            own = own.result(self.allocate(room.len as usize));
        }
        self.endpoint.call_direct(id, call, &mut own)?;
        self.calls.insert(xid, direct.result.map(|room| room.location));
        Ok(())
    }

    fn reset(&mut self) {
        self.calls.clear();
        if let Some(id) = self.connection.take() {
            self.endpoint.close(id);
        }
    }

    fn max_reply(&self) -> u32 {
        LISTING
    }
}
