//! The application: it echoes SENDs, and opens a buffer to WRITE, READ and atomics.
//!
//! It serves one peer at a time. The private data of its REP describes the buffer, in big-endian:
//! the address in 8 bytes, the R_Key in 4 and the length in 4.

use crate::board::{host, stack};
use crate::storage;
use nfsrdma_core::cm::{ConnectionEvent, Offer};
use nfsrdma_core::qp::{self, Attributes, QpEvent, QpStorage};
use nfsrdma_core::storage::Minimal;
use nfsrdma_core::wire::Service;
use nfsrdma_core::{
    Access, Completion, Connection, Cq, Error, Event, Key, Operation, Overflow, Pd, Qp, Region,
    SendRequest, Sge, Status, WorkKind,
};

type Device = nfsrdma_core::Device<Minimal>;

/// The connection manager's port, which is not a UDP port.
const PORT: u16 = 7471;
/// READs and atomics that the peer may have outstanding: a power of two.
pub const READS: u8 = 4;
/// How many messages can be in the course of being received or echoed at once.
pub const MESSAGES: usize = 2;
const MESSAGE_LEN: u32 = 4096;

// Registered memory is one slice, whose indices are its addresses: the messages, then the buffer.
const BUFFER_START: usize = MESSAGES * MESSAGE_LEN as usize;
const BUFFER_LEN: u32 = 8192;
pub const MEMORY: usize = BUFFER_START + BUFFER_LEN as usize;

pub struct Echo {
    pd: Pd,
    cq: Cq,
    /// The L_Key of the message buffers, which have no remote access.
    messages_key: Key,
    /// Storage for the work queues, kept here while no queue pair has it.
    queues: QpStorage<Minimal>,
    peer: Option<Peer>,
}

/// What is made for a connection, and ends with it.
#[derive(Clone, Copy)]
struct Peer {
    connection: Connection,
    qp: Qp,
    buffer_key: Key,
}

impl Echo {
    /// Starts to listen.
    pub fn new(device: &mut Device) -> Result<Self, Error> {
        let pd = device.create_pd()?;
        let cq = device.create_cq(&mut storage::completions(), Overflow::Wait)?;
        let messages = Region::new(0, BUFFER_START as u64, Access::LOCAL_WRITE);
        let messages_key = device.register(pd, messages)?;
        device.listen(PORT, 1)?;
        Ok(Self { pd, cq, messages_key, queues: storage::queues(), peer: None })
    }

    /// Handles one event or completion. Returns whether there was any.
    #[inline(never)]
    pub fn step(&mut self, device: &mut Device, memory: &mut [u8]) -> Result<bool, Error> {
        if let Some(event) = device.poll_event() {
            self.on_event(device, memory, event)?;
        } else if let Some(completion) = device.poll_cq(self.cq)? {
            self.on_completion(device, &completion)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// A released connection and a destroyed queue pair raise no events, so every event except a
    /// connect request is about the current peer.
    fn on_event(
        &mut self,
        device: &mut Device,
        memory: &mut [u8],
        event: Event,
    ) -> Result<(), Error> {
        match event {
            Event::Connection(connection, ConnectionEvent::Requested(_)) => {
                self.accept(device, memory, connection)
            }
            Event::Connection(_, ConnectionEvent::Closed(_)) => self.close(device, "disconnected"),
            Event::Qp(_, QpEvent::Fatal | QpEvent::RequestError | QpEvent::AccessError) => {
                self.close(device, "failed")
            }
            _ => Ok(()),
        }
    }

    /// Each message buffer is posted alternately as a receive and as a send. The work request ID is
    /// its index.
    fn on_completion(&mut self, device: &mut Device, done: &Completion) -> Result<(), Error> {
        // The queue can still hold completions of an earlier peer.
        if self.peer.is_none_or(|peer| peer.qp != done.qp) {
            return Ok(());
        }
        match (done.status, done.kind) {
            (Status::Success, WorkKind::Receive) => {
                let message = [self.message(done.id, done.length)];
                device.post_send(done.qp, &SendRequest::new(done.id, Operation::Send, &message))
            }
            (Status::Success, _) => self.post_receive(device, done.qp, done.id),
            _ => self.close(device, "failed"),
        }
    }

    fn accept(
        &mut self,
        device: &mut Device,
        memory: &mut [u8],
        connection: Connection,
    ) -> Result<(), Error> {
        if device.connection_info(connection)?.service != Service::Rc {
            // Releasing a request rejects it.
            return device.release(connection);
        }
        // A peer that has lost power never sends a DREQ, so a new peer replaces the current one.
        self.close(device, "replaced")?;

        // Zero the memory and register a new key, so that a peer cannot see its predecessor's data
        // or use its key.
        memory.fill(0);
        let (address, access) = (BUFFER_START as u64, Access::LOCAL_WRITE | Access::REMOTE);
        let buffer_key =
            device.register(self.pd, Region::new(address, BUFFER_LEN.into(), access))?;
        let config = qp::Config::new(Service::Rc, self.pd, self.cq);
        let qp = device.create_qp(&config, &mut self.queues)?;
        self.peer = Some(Peer { connection, qp, buffer_key });
        device.modify_qp(qp, &Attributes::init(Access::REMOTE))?;
        for id in 0..MESSAGES as u64 {
            self.post_receive(device, qp, id)?;
        }

        let mut description = [0; 16];
        description[..8].copy_from_slice(&address.to_be_bytes());
        description[8..12].copy_from_slice(&buffer_key.0.to_be_bytes());
        description[12..].copy_from_slice(&BUFFER_LEN.to_be_bytes());
        let mut offer = Offer::default();
        offer.private_data = &description;
        offer.responder_resources = READS;
        offer.initiator_depth = 0;
        // The accept fails if the peer has withdrawn its request meanwhile, which is not fatal.
        device.accept(connection, qp, &offer).or_else(|_| self.close(device, "failed"))
    }

    /// Frees the current peer's resources, if there is one. Releasing the connection sends the
    /// DREQ.
    fn close(&mut self, device: &mut Device, why: &str) -> Result<(), Error> {
        let Some(peer) = self.peer.take() else { return Ok(()) };
        device.release(peer.connection)?;
        self.queues = device.destroy_qp(peer.qp)?;
        device.deregister(peer.buffer_key)?;
        host::print_line(why);
        host::print_number("most stack used: ", stack::most_used());
        Ok(())
    }

    fn post_receive(&self, device: &mut Device, qp: Qp, id: u64) -> Result<(), Error> {
        device.post_receive(qp, id, &[self.message(id, MESSAGE_LEN)])
    }

    fn message(&self, id: u64, length: u32) -> Sge {
        Sge { address: id * u64::from(MESSAGE_LEN), length, key: self.messages_key }
    }
}
