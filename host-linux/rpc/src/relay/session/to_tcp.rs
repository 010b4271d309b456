//! From the RDMA connection to the TCP stream.

use super::calls::Call;
use super::{Context, Mode, Session};
use crate::endpoint::{BULK_REPLY, Keeping};
use crate::relay::operation::Dropped;
use crate::{Bytes, CallFailure, CallHeader, Endpoint, OwnedMessage as Message, Reply};
use nfsrdma_core::rpc::message::identify;
use nfsrdma_core::rpc::relay::{CallKind, classify, is_v3_read, lower_transfer_sizes};
use std::io;
use std::time::Instant;

impl Session {
    pub(super) fn pass_to_tcp(
        &mut self,
        endpoint: &mut Endpoint,
        cx: &mut Context,
    ) -> io::Result<()> {
        while self.writer.flush(&mut self.stream)? {
            if let Some(record) = self.own_records.pop_front() {
                self.writer.write(&mut self.stream, record.into())?;
            } else if self.port_change.is_some() {
                break;
            } else if let Some(call) = self.released_call.take() {
                self.pass_call(call.bytes.into(), call.arrived, cx)?;
            } else {
                // The writer is empty, so it has dropped the message before this one.
                let Some(message) = endpoint.take_keeping(self.link.id, Keeping::Always) else {
                    break;
                };
                self.on_message(message, cx)?;
            }
        }
        Ok(())
    }

    fn on_message(&mut self, message: Message, cx: &mut Context) -> io::Result<()> {
        if let Message::Call(bytes) | Message::Reply(Reply { message: bytes, .. }) = &message {
            self.count_bytes(bytes.len(), self.mode == Mode::Gateway, cx.totals);
        }
        match message {
            // The client will retransmit it, since its connection is about to close.
            Message::Call(_) if cx.is_draining && self.mode == Mode::Gateway => {
                cx.totals.count_drop(Dropped::Shutdown);
            }
            Message::Call(call) if self.starts_port_change(&call, cx) => {}
            Message::Call(call) => self.pass_call(call, cx.now, cx)?,
            Message::Reply(reply) => self.pass_reply(reply.message, cx)?,
            // A call that was lost with the connection gets no reply, so the caller retransmits.
            Message::Failed(xid, failure) if failure != CallFailure::ConnectionLost => {
                self.note_drop(
                    Dropped::RdmaError,
                    xid,
                    format_args!("a call failed: {failure}"),
                    cx,
                );
                self.fail_call(xid);
            }
            _ => {}
        }
        Ok(())
    }

    fn pass_call(&mut self, bytes: Bytes, arrived: Instant, cx: &mut Context) -> io::Result<()> {
        let Some((xid, _)) = identify(&bytes) else { return Ok(()) };
        if self.attributes.is_fetching(xid) {
            // Its reply could not be told from the GETATTR's.
            self.tcp_end = Some(Err(io::Error::other("a call has the XID of the gateway's own")));
            return Ok(());
        }
        let header = CallHeader::parse(&bytes);
        let class = header.map(|header| (header, classify(&header, &bytes)));
        let kind = class.map_or(CallKind::Other, |(_, class)| class.kind);
        let mut call = Call::new(xid, header.as_ref(), kind, arrived);
        // Each copy holds a credit until it has a reply of its own.
        call.repeated = self.from_rdma.has(xid).then_some(cx.now);
        self.from_rdma.add(call);
        let mut getattr = None;
        if let (Some((header, class)), Some(port)) = (class, &self.port) {
            if class.needs_reply_cache {
                port.record(crate::relay::ports::fingerprint(&header, &bytes));
            } else if is_v3_read(&header) {
                getattr = self.attributes.on_read(&header, &bytes, &self.from_rdma);
            }
        }
        self.writer.write(&mut self.stream, getattr.map_or(bytes, Bytes::from))
    }

    fn pass_reply(&mut self, bytes: Bytes, cx: &mut Context) -> io::Result<()> {
        let call = identify(&bytes).and_then(|(xid, _)| self.from_tcp.remove(xid));
        let mut changed = None;
        // A reply that gives transfer sizes is short.
        let procedure = call.as_ref().and_then(|call| call.procedure);
        if let Some(procedure) = procedure.filter(|_| bytes.len() <= BULK_REPLY) {
            lower_transfer_sizes(procedure, &bytes, cx.limits, &mut |offset, word| {
                let reply = changed.get_or_insert_with(|| bytes.to_vec());
                reply[offset..][..4].copy_from_slice(&word.to_be_bytes());
            });
        }
        self.count_answer(call, self.mode == Mode::Proxy, cx);
        self.writer.write(&mut self.stream, changed.map_or(bytes, Bytes::from))
    }
}
