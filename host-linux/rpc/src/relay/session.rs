//! One TCP stream joined to one RDMA connection. Calls and replies pass both ways, so the gateway
//! and the proxy are the same here.
//!
//! Nothing is read from one side while the other cannot take it: that is the back-pressure.

use super::records::{Input, Reader, Writer};
use crate::throttle::Throttle;
use crate::{CallFailure, ConnectionId, Endpoint, Message, Refusal, ReplyHeader, SendError};
use mio::net::TcpStream;
use nfsrdma_core::rpc::message::{Direction, identify};
use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;

/// Calls that wait for a credit are set aside, up to this many of up to this size, so that replies
/// behind them in the stream still get through.
const MAX_PARKED: usize = 32;
const MAX_PARKED_LEN: usize = 4096;
/// The most records taken from TCP before other sessions have their turn.
const TURN: usize = 64;

pub(super) enum Progress {
    /// It waits for one side or the other.
    Waiting,
    /// It has more to do.
    Unfinished,
    /// The TCP peer has closed, and all that it sent has been delivered.
    Done,
}

pub(super) struct Session {
    pub id: ConnectionId,
    pub stream: TcpStream,
    /// The gateway's or proxy's client.
    pub client: SocketAddr,
    reader: Reader,
    writer: Writer,
    parked: VecDeque<Vec<u8>>,
    /// Calls that are too large, for which the TCP peer is owed an error.
    unsendable: Vec<u32>,
}

fn system_error(xid: u32) -> Vec<u8> {
    ReplyHeader::encode(xid, Err(Refusal::SystemError), &mut [0; 32]).to_vec()
}

impl Session {
    pub fn new(id: ConnectionId, stream: TcpStream, client: SocketAddr, max_message: u32) -> Self {
        let reader = Reader::new(max_message as usize);
        Self {
            id,
            stream,
            client,
            reader,
            writer: Writer::default(),
            parked: VecDeque::new(),
            unsendable: Vec::new(),
        }
    }

    pub fn pump(&mut self, endpoint: &mut Endpoint, log: &mut Throttle) -> io::Result<Progress> {
        self.pass_to_tcp(endpoint, log)?;
        if !self.unsendable.is_empty() {
            return Ok(Progress::Waiting);
        }
        let progress = self.pass_to_rdma(endpoint, log)?;
        Ok(if self.unsendable.is_empty() { progress } else { Progress::Unfinished })
    }

    pub fn pass_to_tcp(&mut self, endpoint: &mut Endpoint, log: &mut Throttle) -> io::Result<()> {
        let Self { stream, writer, client, .. } = self;
        while writer.flush(stream)? {
            if let Some(xid) = self.unsendable.pop() {
                writer.write(stream, &system_error(xid))?;
                continue;
            }
            let written = endpoint.receive(self.id, |message| match message {
                Message::Call(bytes) | Message::Reply(bytes) => writer.write(stream, bytes),
                // After a lost connection the caller must send it again, so it gets no answer.
                Message::Failed(xid, failure) if failure != CallFailure::ConnectionLost => {
                    if log.allows() {
                        tracing::warn!(%client, xid, "a call failed: {failure}");
                    }
                    writer.write(stream, &system_error(xid))
                }
                _ => Ok(()),
            });
            let Some(result) = written else { break };
            result?;
        }
        Ok(())
    }

    fn pass_to_rdma(
        &mut self,
        endpoint: &mut Endpoint,
        log: &mut Throttle,
    ) -> io::Result<Progress> {
        let (id, client) = (self.id, self.client);
        let mut report = |xid: u32, direction: Direction, result: Result<(), SendError>| {
            if result == Err(SendError::TooLarge) && direction == Direction::Call {
                self.unsendable.push(xid);
            }
            // A TCP client repeats a call that takes long. The first copy's reply serves for both.
            if let Err(
                error @ (SendError::TooLarge | SendError::UnknownXid | SendError::NoBackchannel),
            ) = result
                && log.allows()
            {
                tracing::warn!(%client, xid, "a {direction:?} from TCP was not passed on: {error}");
            }
        };
        while let Some(call) = self.parked.front() {
            match (endpoint.call(id, call), identify(call)) {
                (Err(SendError::Busy), _) | (_, None) => break,
                (result, Some((xid, direction))) => report(xid, direction, result),
            }
            self.parked.pop_front();
        }

        for _ in 0..TURN {
            let (record, whole) = match self.reader.peek(&mut self.stream)? {
                Input::Record(record) => (record, true),
                Input::TooLong(start) => (start, false),
                Input::Yielded => break,
                Input::Closed if endpoint.is_flushed(id) => return Ok(Progress::Done),
                Input::Closed | Input::Blocked => return Ok(Progress::Waiting),
            };
            let (xid, direction) =
                identify(record).ok_or_else(|| io::Error::other("it does not speak ONC RPC"))?;
            let result = match (direction, whole) {
                (Direction::Reply, true) => endpoint.reply(id, record),
                (Direction::Reply, false) => endpoint.refuse(id, xid).and(Err(SendError::TooLarge)),
                (Direction::Call, false) => Err(SendError::TooLarge),
                (Direction::Call, true) if self.parked.is_empty() => endpoint.call(id, record),
                (Direction::Call, true) => Err(SendError::Busy),
            };
            let can_park = direction == Direction::Call
                && record.len() <= MAX_PARKED_LEN
                && self.parked.len() < MAX_PARKED;
            match result {
                Err(SendError::Busy) if can_park => self.parked.push_back(record.to_vec()),
                Err(SendError::Busy) => return Ok(Progress::Waiting),
                result => report(xid, direction, result),
            }
            self.reader.consume();
        }
        Ok(Progress::Unfinished)
    }
}
