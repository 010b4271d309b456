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

/// Calls that wait for a credit are queued, up to this many of up to this size, so that they do not
/// block the replies behind them in the TCP stream.
const MAX_QUEUED: usize = 32;
const MAX_QUEUED_LEN: usize = 4096;
/// The most records read in one pass of the event loop, so that other sessions are not starved.
const MAX_RECORDS: usize = 64;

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
    queued_calls: VecDeque<Vec<u8>>,
    /// The XIDs of calls that were too large to forward, and are yet to be answered with SYSTEM_ERR.
    too_large: Vec<u32>,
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
            queued_calls: VecDeque::new(),
            too_large: Vec::new(),
        }
    }

    pub fn forward(&mut self, endpoint: &mut Endpoint, log: &mut Throttle) -> io::Result<Progress> {
        self.pass_to_tcp(endpoint, log)?;
        if !self.too_large.is_empty() {
            return Ok(Progress::Waiting);
        }
        let progress = self.pass_to_rdma(endpoint, log)?;
        Ok(if self.too_large.is_empty() { progress } else { Progress::Unfinished })
    }

    pub fn pass_to_tcp(&mut self, endpoint: &mut Endpoint, log: &mut Throttle) -> io::Result<()> {
        let Self { stream, writer, client, .. } = self;
        while writer.flush(stream)? {
            if let Some(xid) = self.too_large.pop() {
                writer.write(stream, &system_error(xid))?;
                continue;
            }
            let written = endpoint.receive(self.id, |message| match message {
                Message::Call(bytes) | Message::Reply(bytes) => writer.write(stream, bytes),
                // A call that was lost with the connection gets no reply, so the caller retransmits.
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
        let Self { id, client, .. } = *self;
        let mut report = |xid: u32, direction: Direction, result: Result<(), SendError>| {
            if result == Err(SendError::TooLarge) && direction == Direction::Call {
                self.too_large.push(xid);
            }
            // `DuplicateXid` is not logged: a TCP client retransmits a call that takes long, and the
            // reply to the first copy answers both.
            if let Err(
                error @ (SendError::TooLarge | SendError::UnknownXid | SendError::NoBackchannel),
            ) = result
                && log.allows()
            {
                tracing::warn!(%client, xid, "a {direction:?} from TCP was not passed on: {error}");
            }
        };
        while let Some(call) = self.queued_calls.front() {
            match (endpoint.call(id, call), identify(call)) {
                (Err(SendError::Busy), _) | (_, None) => break,
                (result, Some((xid, direction))) => report(xid, direction, result),
            }
            self.queued_calls.pop_front();
        }

        for _ in 0..MAX_RECORDS {
            let (record, whole) = match self.reader.peek(&mut self.stream)? {
                Input::Record(record) => (record, true),
                Input::TooLong(start) => (start, false),
                Input::Yielded => break,
                Input::Closed if endpoint.is_flushed(id) => return Ok(Progress::Done),
                Input::Closed => {
                    // The session now only waits for its last ACKs.
                    endpoint.mark_ending(id);
                    return Ok(Progress::Waiting);
                }
                Input::Blocked => return Ok(Progress::Waiting),
            };
            let (xid, direction) =
                identify(record).ok_or_else(|| io::Error::other("it does not speak ONC RPC"))?;
            let result = match (direction, whole) {
                (Direction::Reply, true) => endpoint.reply(id, record),
                (Direction::Reply, false) => endpoint.refuse(id, xid).and(Err(SendError::TooLarge)),
                (Direction::Call, false) => Err(SendError::TooLarge),
                (Direction::Call, true) if self.queued_calls.is_empty() => {
                    endpoint.call(id, record)
                }
                (Direction::Call, true) => Err(SendError::Busy),
            };
            let can_queue = direction == Direction::Call
                && record.len() <= MAX_QUEUED_LEN
                && self.queued_calls.len() < MAX_QUEUED;
            match result {
                Err(SendError::Busy) if can_queue => self.queued_calls.push_back(record.to_vec()),
                Err(SendError::Busy) => return Ok(Progress::Waiting),
                result => report(xid, direction, result),
            }
            self.reader.consume();
        }
        Ok(Progress::Unfinished)
    }
}
