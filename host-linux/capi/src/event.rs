//! An event, and the memory that the pointers in C's copy of it point into.

use crate::abi::nfsrdma_host_event_kind::{self as Kind, *};
use crate::abi::nfsrdma_host_result::NFSRDMA_HOST_OK;
use crate::abi::{nfsrdma_host_connection, nfsrdma_host_event};
use crate::failure::Failure;
use nfsrdma_rpc::{Bytes, CallFailure, CallHeader, Error, OwnedMessage, Procedure, ReplyHeader};
use socket2::SockAddr;
use std::net::SocketAddr;

/// An event without its connection.
pub struct Event {
    pub kind: Kind,
    pub xid: u32,
    message: Option<Bytes>,
    header_length: usize,
    procedure: Procedure,
    placed: (usize, usize),
    failure: Option<Failure>,
}

/// A message that produces no event.
pub enum Unusable {
    /// A call with this XID whose header is malformed.
    BadCall(u32),
    Other,
}

impl Event {
    pub fn new(kind: Kind, failure: Option<Failure>) -> Self {
        let procedure = Procedure { program: 0, version: 0, number: 0 };
        Self { kind, xid: 0, message: None, header_length: 0, procedure, placed: (0, 0), failure }
    }

    pub fn failed(xid: u32, failure: CallFailure) -> Self {
        Self { xid, ..Self::new(NFSRDMA_HOST_EVENT_FAILED, Some(Error::from(failure).into())) }
    }

    pub fn of(message: OwnedMessage) -> Result<Self, Unusable> {
        let xid = |bytes: &[u8]| bytes.first_chunk().copied().map(u32::from_be_bytes);
        match message {
            OwnedMessage::Call(call) => {
                let CallHeader { xid, procedure, len, .. } = CallHeader::parse(&call)
                    .ok_or(xid(&call).map_or(Unusable::Other, Unusable::BadCall))?;
                let event = Self::new(NFSRDMA_HOST_EVENT_CALL, None);
                Ok(Self { xid, procedure, header_length: len, message: Some(call), ..event })
            }
            OwnedMessage::Reply(reply) => {
                let message = reply.message().clone();
                let Some(ReplyHeader { xid, outcome, len, .. }) = ReplyHeader::parse(&message)
                else {
                    let xid = xid(&message).ok_or(Unusable::Other)?;
                    return Ok(Self::failed(xid, CallFailure::BadReply));
                };
                let refusal = outcome.err().map(|refusal| Error::from(refusal).into());
                let event = Self::new(NFSRDMA_HOST_EVENT_REPLY, refusal);
                let placed = reply.placed().unwrap_or_default();
                Ok(Self { xid, header_length: len, message: Some(message), placed, ..event })
            }
            OwnedMessage::Failed(xid, failure) => Ok(Self::failed(xid, failure)),
            _ => Err(Unusable::Other),
        }
    }
}

/// Keeps what the latest event points to, until the next event is taken.
#[derive(Default)]
pub struct EventStorage(Option<(Event, SockAddr)>);

impl EventStorage {
    pub fn message(&self) -> Option<&Bytes> {
        self.0.as_ref()?.0.message.as_ref()
    }

    /// Keeps `event`, and returns C's copy. Its pointers are valid until `self` changes or moves.
    pub fn publish(
        &mut self,
        connection: nfsrdma_host_connection,
        peer: SocketAddr,
        event: Event,
    ) -> nfsrdma_host_event {
        let (event, peer) = self.0.insert((event, peer.into()));
        let failure = event.failure.as_ref();
        let message = event.message.as_deref();
        nfsrdma_host_event {
            size: size_of::<nfsrdma_host_event>() as u32,
            peer: peer.as_ptr().cast(),
            peer_length: peer.len(),
            text: failure.map_or(c"", |failure| &failure.text).as_ptr(),
            message: message.map_or(std::ptr::null(), <[u8]>::as_ptr),
            length: message.map_or(0, <[u8]>::len),
            connection,
            kind: event.kind,
            result: failure.map_or(NFSRDMA_HOST_OK, |failure| failure.code),
            xid: event.xid,
            header_length: event.header_length as u32,
            program: event.procedure.program,
            version: event.procedure.version,
            procedure: event.procedure.number,
            reserved: 0,
            placed_position: event.placed.0 as u32,
            placed_length: event.placed.1 as u32,
        }
    }
}
