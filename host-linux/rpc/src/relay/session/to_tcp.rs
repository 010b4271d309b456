//! From the RDMA connection to the TCP stream.

use super::calls::Call;
use super::{Context, Mode, Session};
use crate::relay::operation::Dropped;
use crate::{CallFailure, CallHeader, Endpoint, Message};
use nfsrdma_core::rpc::message::identify;
use nfsrdma_core::rpc::relay::{CallKind, classify, is_v3_read, lower_transfer_sizes};
use std::borrow::Cow;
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
                self.writer.write(&mut self.stream, &record)?;
            } else if self.port_change.is_some() {
                break;
            } else if let Some(call) = self.released_call.take() {
                self.pass_call(&call.bytes, call.arrived, cx)?;
            } else {
                let passed = endpoint.receive(self.link.id, |message| self.on_message(message, cx));
                let Some(result) = passed else { break };
                result?;
            }
        }
        Ok(())
    }

    fn on_message(&mut self, message: Message<'_>, cx: &mut Context) -> io::Result<()> {
        if let Message::Call(bytes) | Message::Reply(bytes) = message {
            self.count_bytes(bytes.len(), self.mode == Mode::Gateway, cx.totals);
        }
        match message {
            // The client will retransmit it, since its connection is about to close.
            Message::Call(_) if cx.is_draining && self.mode == Mode::Gateway => {
                cx.totals.count_drop(Dropped::Shutdown);
            }
            Message::Call(call) if self.starts_port_change(call, cx) => {}
            Message::Call(call) => self.pass_call(call, cx.now, cx)?,
            Message::Reply(reply) => self.pass_reply(reply, cx)?,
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

    fn pass_call(&mut self, bytes: &[u8], arrived: Instant, cx: &mut Context) -> io::Result<()> {
        let Some((xid, _)) = identify(bytes) else { return Ok(()) };
        if self.attributes.is_fetching(xid) {
            // Its reply could not be told from the GETATTR's.
            self.tcp_end = Some(Err(io::Error::other("a call has the XID of the gateway's own")));
            return Ok(());
        }
        let header = CallHeader::parse(bytes);
        let class = header.map(|header| (header, classify(&header, bytes)));
        let kind = class.map_or(CallKind::Other, |(_, class)| class.kind);
        let mut call = Call::new(xid, header.as_ref(), kind, arrived);
        // Each copy holds a credit until it has a reply of its own.
        call.repeated = self.from_rdma.has(xid).then_some(cx.now);
        self.from_rdma.add(call);
        let mut getattr = None;
        if let (Some((header, class)), Some(port)) = (class, &self.port) {
            if class.needs_reply_cache {
                port.record(crate::relay::ports::fingerprint(&header, bytes));
            } else if is_v3_read(&header) {
                getattr = self.attributes.on_read(&header, bytes, &self.from_rdma);
            }
        }
        self.writer.write(&mut self.stream, getattr.as_deref().unwrap_or(bytes))
    }

    fn pass_reply(&mut self, bytes: &[u8], cx: &mut Context) -> io::Result<()> {
        let call = identify(bytes).and_then(|(xid, _)| self.from_tcp.remove(xid));
        let mut reply = Cow::Borrowed(bytes);
        if let Some(procedure) = call.as_ref().and_then(|call| call.procedure) {
            lower_transfer_sizes(procedure, bytes, cx.limits, &mut |offset, word| {
                reply.to_mut()[offset..][..4].copy_from_slice(&word.to_be_bytes());
            });
        }
        self.count_answer(call, self.mode == Mode::Proxy, cx);
        self.writer.write(&mut self.stream, &reply)
    }
}
