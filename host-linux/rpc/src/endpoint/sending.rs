//! Sending calls and replies: copied, built in place, or with the caller's own buffers.

use super::{Connection, Endpoint, Phase};
use crate::backend::{Channel, Engine};
use crate::buffers::Storage;
use crate::loans::Loans;
use crate::{CallHeader, ConnectionId, MessageBuffer, OwnBuffers, Procedure, SendError};
use nfsrdma_core::rpc::message::{Direction, identify};
use nfsrdma_core::rpc::{Direct, External, Role};
use std::mem::take;

/// What ends one of the peer's calls.
pub(super) enum Answer {
    Reply(MessageBuffer),
    /// ERR_CHUNK for this XID.
    Refusal(u32),
}

pub(super) struct DirectCall {
    pub xid: u32,
    /// Its procedure, unless RPCSEC_GSS hides the results.
    pub procedure: Option<Procedure>,
    pub own: OwnBuffers,
}

impl Connection {
    /// The engine, once it has got back the buffers that the application has dropped.
    pub(super) fn reclaim(&mut self, channel: &mut Channel<'_>) -> Option<&mut Engine> {
        let engine = self.engine.as_mut()?;
        if let Some(loans) = &mut self.loans {
            loans.reclaim(engine, channel);
        }
        Some(engine)
    }

    fn send_buffer(
        &mut self,
        channel: &mut Channel<'_>,
        buffer: &mut MessageBuffer,
    ) -> Result<(), SendError> {
        let engine = self.engine.as_mut().ok_or(SendError::ConnectionLost)?;
        let (_, direction) = identify(buffer.message()).ok_or(SendError::NotRpc)?;
        match (&mut buffer.storage, &mut self.loans, direction) {
            (Storage::Registered(lease), Some(loans), _) if loans.has_given(lease) => {
                loans.send(engine, channel, direction, (lease, buffer.len))?;
            }
            (.., Direction::Call) => engine.call(channel, buffer.message())?,
            (.., Direction::Reply) => engine.reply(channel, buffer.message())?,
        }
        *buffer = MessageBuffer::on_heap(Vec::new());
        Ok(())
    }

    fn answer(&mut self, channel: &mut Channel<'_>, answer: &mut Answer) -> Result<(), SendError> {
        match answer {
            Answer::Reply(buffer) => self.send_buffer(channel, buffer),
            Answer::Refusal(xid) => {
                self.engine.as_mut().ok_or(SendError::ConnectionLost)?.refuse(channel, *xid)
            }
        }
    }

    /// An answer that fails for good is dropped. If it was too large the engine has sent ERR_CHUNK,
    /// and if the connection is lost an event says so.
    pub(super) fn send_queued(&mut self, channel: &mut Channel<'_>) {
        while let Some(mut answer) = self.queued_replies.pop_front() {
            if self.answer(channel, &mut answer) == Err(SendError::Busy) {
                return self.queued_replies.push_front(answer);
            }
        }
    }
}

impl Endpoint {
    /// Sends a whole RPC call, or from a server a callback.
    pub fn call(&mut self, id: ConnectionId, call: &[u8]) -> Result<(), SendError> {
        let (engine, mut channel) = self.engine_for_sending(id)?;
        engine.call(&mut channel, call)
    }

    /// Sends a whole RPC reply, to the call that has its XID.
    pub fn reply(&mut self, id: ConnectionId, reply: &[u8]) -> Result<(), SendError> {
        let (engine, mut channel) = self.engine_for_sending(id)?;
        engine.reply(&mut channel, reply)
    }

    /// Ends a call with ERR_CHUNK in place of a reply.
    pub fn refuse(&mut self, id: ConnectionId, xid: u32) -> Result<(), SendError> {
        let (engine, mut channel) = self.engine_for_sending(id)?;
        engine.refuse(&mut channel, xid)
    }

    /// As [`Self::call`], for a message in several parts, which are copied once.
    #[doc(alias("iovec", "gather"))]
    pub fn call_vectored(
        &mut self,
        id: ConnectionId,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<(), SendError> {
        if let Some(whole) = self.join_short(id, parts) {
            return self.call(id, &whole);
        }
        let (engine, mut channel) = self.engine_for_sending(id)?;
        engine.call_vectored(&mut channel, parts)
    }

    /// As [`Self::reply`], for a message in several parts, which are copied once.
    pub fn reply_vectored(
        &mut self,
        id: ConnectionId,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<(), SendError> {
        if let Some(whole) = self.join_short(id, parts) {
            return self.reply(id, &whole);
        }
        let (engine, mut channel) = self.engine_for_sending(id)?;
        engine.reply_vectored(&mut channel, parts)
    }

    /// The engine would make a short message wait for chunk memory to be joined in.
    fn join_short(&mut self, id: ConnectionId, parts: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
        (total_len(parts) <= self.options.inline_size as usize).then(|| self.join(id, parts))
    }

    fn join(&mut self, id: ConnectionId, parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut whole = Vec::with_capacity(total_len(parts));
        parts.iter().for_each(|part| whole.extend_from_slice(part.as_ref()));
        self.count_copy(id, whole.len());
        whole
    }

    pub(super) fn count_copy(&mut self, id: ConnectionId, len: usize) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.bytes_copied += len as u64;
        }
    }

    /// Lends `len` bytes of a connection's registered memory, in which to build a message for
    /// [`Self::send_buffer`]. Other long messages wait while the buffers that you hold leave them no
    /// room: see [`crate::Options::chunk_memory`].
    #[doc(alias = "zero copy")]
    pub fn allocate(&mut self, id: ConnectionId, len: usize) -> Result<MessageBuffer, SendError> {
        self.prepare_loans(id);
        let (connection, mut channel) = self.connection_for_sending(id)?;
        let lender = connection.loans.as_mut().zip(connection.engine.as_mut());
        let (loans, engine) = lender.ok_or(SendError::ConnectionLost)?;
        Ok(MessageBuffer::registered(loans.allocate(engine, &mut channel, len)?, len))
    }

    /// As [`Self::allocate`], but `None` for a message that would go inline, and unless a longest
    /// message still has room. So nothing ever waits for the buffer to be given back.
    #[doc(hidden)]
    pub fn allocate_spare(&mut self, id: ConnectionId, len: usize) -> Option<MessageBuffer> {
        let buffer = (len > self.options.inline_size as usize).then(|| self.allocate(id, len))?;
        buffer.ok().filter(|_| self.engine(id).is_some_and(Engine::has_room_beside_loans))
    }

    pub(super) fn prepare_loans(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id)
            && connection.loans.is_none()
            && connection.engine.is_some()
        {
            connection.loans = self.backend.arena(id).map(Loans::new);
        }
    }

    /// Sends the whole call or reply that fills `buffer`, and on success leaves that empty. It is not
    /// copied if it came from this connection's [`Self::allocate`].
    pub fn send_buffer(
        &mut self,
        id: ConnectionId,
        buffer: &mut MessageBuffer,
    ) -> Result<(), SendError> {
        let (connection, mut channel) = self.connection_for_sending(id)?;
        connection.send_buffer(&mut channel, buffer)
    }

    /// As [`Self::call`], with bulk data in the caller's own buffers, which success takes out of `own`.
    /// With [`OwnBuffers::argument`], `call` lacks that argument's bytes and padding. Get the reply
    /// with [`Self::take`].
    ///
    /// The server can reach these buffers and no other memory of yours, on any device, until the call
    /// ends. Data is copied instead if it is short, if the binding or RPCSEC_GSS keeps it out of
    /// chunks, or if it cannot be registered.
    #[doc(alias("DDP", "zero copy"))]
    pub fn call_direct(
        &mut self,
        id: ConnectionId,
        call: &[u8],
        own: &mut OwnBuffers,
    ) -> Result<(), SendError> {
        let (xid, _) = identify(call).ok_or(SendError::NotRpc)?;
        let inline_size = self.options.inline_size;
        let external = |start: *const u8, len: usize| {
            let len = u32::try_from(len).unwrap_or(u32::MAX);
            (len > inline_size)
                .then(|| External { location: start.expose_provenance() as u64, len })
        };
        // The bytes of both stay where they are when `own` is moved.
        let mut direct = Direct::default();
        let room = own.result.as_mut().map(|buffer| buffer.bytes());
        direct.result = room.and_then(|room| external(room.as_mut_ptr(), room.len()));
        let mut parts = vec![call];
        if let Some((position, data)) = &own.argument {
            let (head, tail) = call.split_at_checked(*position).ok_or(SendError::NotEligible)?;
            parts = vec![head, data, &[0; 3][..data.len().wrapping_neg() % 4], tail];
            direct.argument = external(data.as_ptr(), data.len()).map(|data| (*position, data));
        }
        let sent = if direct == Direct::default() {
            Err(SendError::NotEligible)
        } else {
            let joined =
                (parts.len() > 1 && direct.argument.is_none()).then(|| self.join(id, &parts));
            let (engine, mut channel) = self.engine_for_sending(id)?;
            engine.call_direct(&mut channel, joined.as_deref().unwrap_or(call), &direct)
        };
        match (sent, &parts[..]) {
            (Err(SendError::NotEligible | SendError::NoKey), [whole]) => self.call(id, whole)?,
            (Err(SendError::NotEligible | SendError::NoKey), _) => {
                self.call_vectored(id, &parts)?
            }
            (sent, _) => sent?,
        }
        let header = CallHeader::parse(call).filter(|header| !header.sealed);
        let procedure = header.map(|header| header.procedure);
        let connection = self.connections.get_mut(&id).expect("it has just sent a call");
        connection.direct_calls.push(DirectCall { xid, procedure, own: take(own) });
        Ok(())
    }

    /// Ends the server's access to the buffers that [`Self::call_direct`] gave with this XID, and
    /// drops them. The call's reply or failure still follows. A server that then uses them gets a
    /// remote access error, which ends the connection.
    pub fn revoke(&mut self, id: ConnectionId, xid: u32) -> Result<(), SendError> {
        let (connection, mut channel) = self.connection_for_sending(id)?;
        connection.engine.as_mut().ok_or(SendError::ConnectionLost)?.revoke(&mut channel, xid)?;
        connection.direct_calls.retain(|call| call.xid != xid);
        Ok(())
    }

    /// As [`Self::reply_vectored`], but never [`SendError::Busy`]: a reply that cannot be sent yet is
    /// copied, and sent when completions have made room. Until then no message of that connection is
    /// given, so the queue is bounded by the calls that the owner has already taken. Dropping the
    /// endpoint waits a further second at most for such replies.
    ///
    /// It is for this project's other crates, and is not part of the stable interface.
    #[doc(hidden)]
    pub fn reply_or_queue(&mut self, id: ConnectionId, parts: &[&[u8]]) -> Result<(), SendError> {
        let sent = match parts {
            [whole, rest @ ..] if total_len(rest) == 0 => self.reply(id, whole),
            parts => self.reply_vectored(id, parts),
        };
        if sent != Err(SendError::Busy) {
            return sent;
        }
        if total_len(parts) > self.options.max_message as usize {
            let start: Vec<u8> = parts.iter().copied().flatten().copied().take(8).collect();
            let (xid, _) = identify(&start).ok_or(SendError::NotRpc)?;
            return self.refuse_or_queue(id, xid).and(Err(SendError::TooLarge));
        }
        let whole = MessageBuffer::on_heap(self.join(id, parts));
        self.answer_or_queue(id, Answer::Reply(whole))
    }

    /// As [`Self::reply_or_queue`], for a reply that is in a buffer.
    #[doc(hidden)]
    pub fn send_or_queue(
        &mut self,
        id: ConnectionId,
        reply: MessageBuffer,
    ) -> Result<(), SendError> {
        self.answer_or_queue(id, Answer::Reply(reply))
    }

    /// As [`Self::reply_or_queue`], for [`Self::refuse`].
    #[doc(hidden)]
    pub fn refuse_or_queue(&mut self, id: ConnectionId, xid: u32) -> Result<(), SendError> {
        self.answer_or_queue(id, Answer::Refusal(xid))
    }

    fn answer_or_queue(&mut self, id: ConnectionId, mut answer: Answer) -> Result<(), SendError> {
        let (connection, mut channel) = self.connection_for_sending(id)?;
        match connection.answer(&mut channel, &mut answer) {
            Err(SendError::Busy) => connection.queued_replies.push_back(answer),
            sent => sent?,
        }
        Ok(())
    }

    fn connection_for_sending(
        &mut self,
        id: ConnectionId,
    ) -> Result<(&mut Connection, Channel<'_>), SendError> {
        let connection = self.connections.get_mut(&id).ok_or(SendError::ConnectionLost)?;
        // A server may answer a call that overtook the RTU, but a client must wait for the REP.
        if self.role == Role::Client && connection.phase == Phase::Opening {
            return Err(SendError::Busy);
        }
        self.needs_flush = true;
        let mut channel = self.backend.channel(id).ok_or(SendError::ConnectionLost)?;
        connection.reclaim(&mut channel);
        Ok((connection, channel))
    }

    fn engine_for_sending(
        &mut self,
        id: ConnectionId,
    ) -> Result<(&mut Engine, Channel<'_>), SendError> {
        let (connection, channel) = self.connection_for_sending(id)?;
        Ok((connection.engine.as_mut().ok_or(SendError::ConnectionLost)?, channel))
    }
}

fn total_len(parts: &[impl AsRef<[u8]>]) -> usize {
    parts.iter().map(|part| part.as_ref().len()).fold(0, usize::saturating_add)
}
