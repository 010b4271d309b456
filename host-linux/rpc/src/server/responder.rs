//! Answering a call from any thread.

use super::Calls;
use crate::progress::{Driven, ProgressThread};
use crate::*;
use nfsrdma_core::rpc::message::{Direction, identify};
use std::sync::Arc;

/// The right to answer one call, from any thread or task. It does not wait for the client: an answer
/// that cannot be sent yet is queued. A client or a server that has gone is no error.
///
/// Dropping it answers SYSTEM_ERR, so that the client gets its credit back.
#[doc(alias = "reply handle")]
#[must_use = "dropping it answers SYSTEM_ERR"]
pub struct Responder {
    pub(crate) server: Arc<ProgressThread<Calls>>,
    pub(crate) connection: ConnectionId,
    pub(crate) xid: u32,
    pub(crate) is_answered: bool,
}

impl std::fmt::Debug for Responder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Responder").field("xid", &self.xid).finish_non_exhaustive()
    }
}

impl Responder {
    /// Answers with XDR-encoded results, which are copied, or with why the call was not run.
    pub fn reply(self, results: Result<&[u8], Refusal>) -> Result<(), Error> {
        let buffer = &mut [0; 32];
        let header = ReplyHeader::encode(self.xid, results.map(drop), buffer);
        self.send_vectored(&[header, results.unwrap_or_default()])
    }

    /// Answers with a whole RPC reply, header and verifier included, whose parts are copied once.
    #[doc(alias("iovec", "gather"))]
    pub fn send_vectored(mut self, parts: &[&[u8]]) -> Result<(), Error> {
        let mut start = [0xFF; 8];
        start.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
        self.check(&start)?;
        self.answer(|endpoint, id| endpoint.reply_or_queue(id, parts))
    }

    /// Gives `len` bytes in which to build a whole RPC reply for [`Self::send_buffer`]. They are in
    /// registered memory if the reply is long and the connection has that to spare. Otherwise they are
    /// on the heap, so it never waits.
    #[doc(alias = "zero copy")]
    pub fn buffer(&self, len: usize) -> MessageBuffer {
        let lend = |calls: &mut Calls| calls.endpoint().allocate_spare(self.connection, len);
        self.server.if_open(lend).flatten().unwrap_or_else(|| MessageBuffer::on_heap(vec![0; len]))
    }

    /// As [`Self::buffer`], for the results alone. They get a header that says success.
    pub fn results_buffer(&self, len: usize) -> MessageBuffer {
        let bytes = &mut [0; 32];
        let header = ReplyHeader::encode(self.xid, Ok(()), bytes);
        let mut buffer = self.buffer(len.saturating_add(header.len()));
        buffer[..header.len()].copy_from_slice(header);
        buffer.hidden = header.len();
        buffer
    }

    /// Answers with what fills a buffer from [`Self::buffer`] or [`Self::results_buffer`].
    pub fn send_buffer(mut self, reply: MessageBuffer) -> Result<(), Error> {
        self.check(reply.message())?;
        self.answer(|endpoint, id| endpoint.send_or_queue(id, reply))
    }

    /// Answers with ERR_CHUNK.
    pub fn refuse(mut self) -> Result<(), Error> {
        let xid = self.xid;
        self.answer(|endpoint, id| endpoint.refuse_or_queue(id, xid))
    }

    fn check(&self, reply: &[u8]) -> Result<(), SendError> {
        match identify(reply) {
            Some((xid, Direction::Reply)) if xid == self.xid => Ok(()),
            Some((_, Direction::Reply)) => Err(SendError::UnknownXid),
            _ => Err(SendError::NotRpc),
        }
    }

    fn answer(
        &mut self,
        send: impl FnOnce(&mut Endpoint, ConnectionId) -> Result<(), SendError>,
    ) -> Result<(), Error> {
        self.is_answered = true;
        let send = |calls: &mut Calls| send(calls.endpoint(), self.connection);
        match self.server.if_open(send) {
            None | Some(Ok(()) | Err(SendError::ConnectionLost)) => Ok(()),
            Some(Err(error)) => Err(error.into()),
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if !self.is_answered {
            let buffer = &mut [0; 32];
            let reply = ReplyHeader::encode(self.xid, Err(Refusal::SystemError), buffer);
            self.answer(|endpoint, id| endpoint.reply_or_queue(id, &[reply])).ok();
        }
    }
}
