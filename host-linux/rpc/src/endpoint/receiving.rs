//! Giving messages to the owner: borrowed, or to keep.

use super::sending::DirectCall;
use super::{Connection, Endpoint};
use crate::backend::{Channel, Engine};
use crate::buffers::ResultBuffer;
use crate::{Binding, ConnectionId, Message, OwnedMessage, Reply, ReplyHeader};
use bytes::Bytes;
use nfsrdma_core::rpc::Role;
use nfsrdma_core::rpc::message::identify;

/// Whether a message may be kept in memory that the connection's next one will need.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keeping {
    IfSpare,
    /// The owner drops it before it asks for the next. Of a reply that is longer than [`BULK_REPLY`] it
    /// reads only the XID and direction, so it does no harm if the server changes that.
    Always,
}

pub(crate) const BULK_REPLY: usize = 16 * 1024;

impl Connection {
    /// The next message, and the buffers of the call that it ends.
    fn poll<'a>(
        &mut self,
        channel: &'a mut Channel<'_>,
    ) -> Option<(Message<'a>, Option<DirectCall>)> {
        if !self.queued_replies.is_empty() {
            return None;
        }
        let message = self.reclaim(channel)?.poll(channel)?;
        let xid = match message {
            Message::Reply(reply) | Message::DirectReply { reduced: reply, .. } => {
                identify(reply).map(|(xid, _)| xid)
            }
            Message::Failed(xid, _) => Some(xid),
            _ => None,
        };
        let nth = self.direct_calls.iter().position(|call| Some(call.xid) == xid);
        Some((message, nth.map(|nth| self.direct_calls.swap_remove(nth))))
    }
}

impl Endpoint {
    /// Gives the next message of a connection to `take`, and returns what that returns. A message
    /// that is left unread keeps its credit, which slows the peer down.
    pub fn receive<T>(
        &mut self,
        id: ConnectionId,
        take: impl FnOnce(Message<'_>) -> T,
    ) -> Option<T> {
        self.needs_flush = true;
        let connection = self.connections.get_mut(&id)?;
        let mut channel = self.backend.channel(id)?;
        let exposed = self.role == Role::Client && !channel.revokes_keys();
        Some(take(match connection.poll(&mut channel)?.0 {
            Message::Reply(reply) if exposed => {
                connection.bytes_copied += reply.len() as u64;
                reply.clone_into(&mut self.reply_copy);
                Message::Reply(&self.reply_copy)
            }
            message => message,
        }))
    }

    /// As [`Self::receive`], but the message is yours to keep, on any thread and after the
    /// connection has ended.
    ///
    /// One that came in a chunk stays in the connection's registered memory until it is dropped. It
    /// is copied instead if that would leave no room for a longest message, so keeping it holds
    /// nothing up. A client on a kernel device always copies it, because its server could still
    /// overwrite it: use [`Self::call_direct`] there.
    #[doc(alias = "zero copy")]
    pub fn take(&mut self, id: ConnectionId) -> Option<OwnedMessage> {
        self.take_keeping(id, Keeping::IfSpare)
    }

    pub(crate) fn take_keeping(
        &mut self,
        id: ConnectionId,
        keeping: Keeping,
    ) -> Option<OwnedMessage> {
        self.needs_flush = true;
        self.prepare_loans(id);
        let connection = self.connections.get_mut(&id)?;
        let mut channel = self.backend.channel(id)?;
        let may_keep = self.role == Role::Server || channel.revokes_keys();
        let (message, call) = connection.poll(&mut channel)?;
        let (bytes, placed) = match message {
            Message::Call(bytes) | Message::Reply(bytes) => (bytes, None),
            Message::DirectReply { reduced, position, len, .. } => (reduced, Some((position, len))),
            Message::Failed(xid, failure) => return Some(OwnedMessage::Failed(xid, failure)),
            _ => unreachable!("our crates are of one version"),
        };
        let may_keep = may_keep || keeping == Keeping::Always && bytes.len() > BULK_REPLY;
        let lender = connection.loans.as_mut().zip(connection.engine.as_mut());
        let lease = lender.filter(|_| may_keep).and_then(|(loans, engine)| loans.keep(engine));
        let is_spare = || connection.engine.as_ref().is_some_and(Engine::has_room_beside_loans);
        let owned = match lease.filter(|_| keeping == Keeping::Always || is_spare()) {
            Some(lease) => Bytes::from_owner(lease),
            None => {
                connection.bytes_copied += bytes.len() as u64;
                Bytes::copy_from_slice(bytes)
            }
        };
        let is_call = matches!(message, Message::Call(_));
        // A lease that was not used goes back at once, since the next message may wait for it.
        connection.reclaim(&mut channel);
        if is_call {
            return Some(OwnedMessage::Call(owned));
        }
        let mut reply = Reply { message: owned, buffer: None, placed };
        if let Some(mut call) = call {
            if placed.is_none() {
                let copied = place(self.options.binding, &mut call, &mut reply);
                connection.bytes_copied += copied.unwrap_or(0) as u64;
            }
            if let Some(ResultBuffer::Owned(buffer)) = call.own.result {
                reply.buffer = Some(buffer);
            }
        }
        Some(OwnedMessage::Reply(reply))
    }
}

/// Moves a whole reply's data to the caller's buffer, so that the caller finds it there however it
/// travelled. Returns the bytes that it has copied.
fn place(binding: &dyn Binding, call: &mut DirectCall, reply: &mut Reply) -> Option<usize> {
    let (room, whole) = (call.own.result.as_mut()?.bytes(), &reply.message);
    let results = ReplyHeader::parse(whole).filter(|header| header.outcome.is_ok())?.len;
    let offset = binding.result(call.procedure?, &whole[results..], 0)?;
    let (head, rest) = whole.split_at_checked(offset.checked_add(results + 4)?)?;
    let len = u32::from_be_bytes(*head.last_chunk()?) as usize;
    let tail = rest.get(len.checked_next_multiple_of(4)?..)?;
    room.get_mut(..len)?.copy_from_slice(&rest[..len]);
    reply.placed = Some((head.len(), len));
    reply.message = [head, tail].concat().into();
    Some(reply.message.len() + len)
}
