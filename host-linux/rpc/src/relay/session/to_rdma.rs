//! From the TCP stream to the RDMA connection.

use super::attributes::Action;
use super::calls::Call;
use super::{Context, Mode, Progress, Session};
use crate::relay::operation::Dropped;
use crate::relay::records::Input;
use crate::throttle::Topic;
use crate::{CallHeader, ConnectionId, Endpoint, SendError};
use nfsrdma_core::rpc::message::{Direction, identify};
use nfsrdma_core::rpc::relay::{CallKind, classify, lower_transfer_sizes};
use std::io;

/// Calls that wait for a credit are queued, up to this many of up to this size, so that they do not
/// block the replies behind them in the TCP stream.
const MAX_QUEUED: usize = 32;
const MAX_QUEUED_LEN: usize = 4096;
/// Reading stops while this many of the relay's own records wait for TCP. It is above the most
/// credits, so only a peer that sends oversized calls and reads nothing gets there.
const MAX_OWN_RECORDS: usize = 2048;
/// The most records read in one pass of the event loop, so that other sessions are not starved.
const MAX_RECORDS: usize = 64;

impl Session {
    pub(super) fn pass_to_rdma(&mut self, endpoint: &mut Endpoint, cx: &mut Context) -> Progress {
        while let Some(call) = self.queued_calls.front() {
            match (endpoint.call(self.link.id, call), identify(call)) {
                (Err(SendError::Busy), _) | (_, None) => break,
                (result, Some((xid, _))) => self.on_call_sent(xid, result, cx),
            }
            self.queued_calls.pop_front();
        }
        for _ in 0..MAX_RECORDS {
            if self.tcp_end.is_some() || self.own_records.len() >= MAX_OWN_RECORDS {
                return Progress::Waiting;
            }
            // A record must not hold memory that the queued calls, which go before it, may need.
            let allocate = |len| match self.queued_calls.is_empty() {
                true => endpoint.allocate(self.link.id, len),
                false => Err(SendError::NotLent),
            };
            let (record, is_whole) = match self.reader.peek(&mut self.stream, allocate) {
                Ok(Input::Record(record)) => (identify(record), true),
                Ok(Input::TooLong(start)) => (identify(start), false),
                Ok(Input::Yielded) => break,
                Ok(Input::NoRoom) => return Progress::Waiting,
                Ok(Input::Blocked) if self.write_error.is_none() => return Progress::Waiting,
                end => {
                    self.tcp_end = Some(end.map(drop));
                    return Progress::Waiting;
                }
            };
            let is_taken = match record {
                Some((xid, Direction::Call)) => self.take_call(xid, is_whole, endpoint, cx),
                Some((xid, Direction::Reply)) => self.take_reply(xid, is_whole, endpoint, cx),
                None => {
                    self.tcp_end = Some(Err(io::Error::other("it does not speak ONC RPC")));
                    false
                }
            };
            if !is_taken {
                return Progress::Waiting;
            }
            let len = self.reader.record_len();
            self.count_bytes(len, self.mode == Mode::Proxy, cx.totals);
            self.reader.consume();
            self.is_inspected = false;
        }
        Progress::Unfinished
    }

    /// Returns false if the reader's call has to wait.
    fn take_call(
        &mut self,
        xid: u32,
        is_whole: bool,
        endpoint: &mut Endpoint,
        cx: &mut Context,
    ) -> bool {
        if !std::mem::replace(&mut self.is_inspected, true) && !self.admit_call(xid, cx) {
            return true;
        }
        let result = match is_whole {
            false => Err(SendError::TooLarge),
            true if self.queued_calls.is_empty() => self.send_record(Endpoint::call, endpoint),
            true => Err(SendError::Busy),
        };
        let can_queue =
            self.reader.record_len() <= MAX_QUEUED_LEN && self.queued_calls.len() < MAX_QUEUED;
        match result {
            Err(SendError::Busy) if can_queue => {
                self.queued_calls.push_back(self.reader.record().to_vec());
            }
            Err(SendError::Busy) => return false,
            result => self.on_call_sent(xid, result, cx),
        }
        true
    }

    /// Sends the reader's record from where it lies, or else has `copy` send it.
    fn send_record(
        &mut self,
        copy: fn(&mut Endpoint, ConnectionId, &[u8]) -> Result<(), SendError>,
        endpoint: &mut Endpoint,
    ) -> Result<(), SendError> {
        match self.reader.buffer() {
            Some(buffer) => endpoint.send_buffer(self.link.id, buffer),
            None => copy(endpoint, self.link.id, self.reader.record()),
        }
    }

    /// Notes the reader's call, and returns whether it is to be passed on.
    fn admit_call(&mut self, xid: u32, cx: &mut Context) -> bool {
        // RPC-over-RDMA cannot retransmit a call on its connection, because the first copy keeps its
        // credit and its chunks. The reply to that copy answers both, or else a timer disconnects.
        if let Some(call) = self.from_tcp.find(xid) {
            let is_queued =
                self.queued_calls.iter().any(|call| call.starts_with(&xid.to_be_bytes()));
            call.repeated = call.repeated.or((!is_queued).then_some(cx.now));
            cx.totals.count_drop(Dropped::Repeated);
            return false;
        }
        if cx.is_draining && self.mode == Mode::Proxy {
            cx.totals.count_drop(Dropped::Shutdown);
            return false;
        }
        let record = self.reader.record();
        let header = CallHeader::parse(record);
        let kind = header.map_or(CallKind::Other, |header| classify(&header, record).kind);
        self.from_tcp.add(Call::new(xid, header.as_ref(), kind, cx.now));
        true
    }

    fn on_call_sent(&mut self, xid: u32, result: Result<(), SendError>, cx: &mut Context) {
        let (why, error) = match result {
            Err(error @ SendError::TooLarge) => (Dropped::TooLarge, error),
            Err(error @ SendError::NoBackchannel) => (Dropped::NoBackchannel, error),
            // The loss of the connection is reported by an event.
            _ => return,
        };
        self.note_drop(why, xid, format_args!("a Call from TCP was not passed on: {error}"), cx);
        self.fail_call(xid);
    }

    /// Returns false if the reader's reply has to wait.
    fn take_reply(
        &mut self,
        xid: u32,
        is_whole: bool,
        endpoint: &mut Endpoint,
        cx: &mut Context,
    ) -> bool {
        if !std::mem::replace(&mut self.is_inspected, true) && !self.amend_reply(xid, cx) {
            return true;
        }
        let result = match is_whole {
            true => self.send_record(Endpoint::reply, endpoint),
            false => endpoint.refuse(self.link.id, xid).and(Err(SendError::TooLarge)),
        };
        let dropped = match result {
            Err(SendError::Busy) => return false,
            Err(error @ SendError::TooLarge) => Some((Dropped::TooLarge, error)),
            Err(error @ SendError::UnknownXid) => Some((Dropped::UnknownXid, error)),
            _ => None,
        };
        if let Some((why, error)) = dropped {
            self.note_drop(
                why,
                xid,
                format_args!("a Reply from TCP was not passed on: {error}"),
                cx,
            );
        }
        let call = self.from_rdma.remove(xid);
        self.count_answer(call, self.mode == Mode::Gateway, cx);
        true
    }

    /// Changes what has to change in the reader's reply, and returns whether it is to be passed on.
    fn amend_reply(&mut self, xid: u32, cx: &mut Context) -> bool {
        let reply = self.reader.record();
        if let Some(procedure) = self.from_rdma.find(xid).and_then(|call| call.procedure) {
            let mut changes = Vec::new();
            lower_transfer_sizes(procedure, reply, cx.limits, &mut |offset, word| {
                changes.push((offset, word));
            });
            for (offset, word) in changes {
                reply[offset..][..4].copy_from_slice(&word.to_be_bytes());
            }
        }
        match self.attributes.on_reply(xid, reply, &self.from_rdma) {
            Action::Pass => {}
            Action::Send(call) => {
                self.own_records.push_back(call);
                return false;
            }
            Action::Insert(flag, attributes) => {
                reply[flag..][..4].copy_from_slice(&1u32.to_be_bytes());
                self.reader.insert(flag + 4, &attributes);
                cx.totals.attributes_added += 1;
            }
            Action::PassWithout => {
                cx.totals.attributes_missing += 1;
                if !self.warnings.of_attributes && cx.log.allows(Topic::Trouble) {
                    self.warnings.of_attributes = true;
                    tracing::warn!(
                        client = %self.client,
                        "the upstream's NFSv3 READ replies have no attributes, and the gateway cannot \
                         fetch them, as with sec=krb5. A Linux client before 6.1.193 or 6.12.117 then \
                         reads wrong bytes: update it, or mount with NFSv4, sec=krb5i or TCP"
                    );
                }
            }
        }
        true
    }
}
