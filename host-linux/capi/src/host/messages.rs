//! Sending C's calls and replies.

use super::Host;
use super::events::remove;
use crate::abi::nfsrdma_host_connection as Number;
use crate::abi::nfsrdma_host_result::{self as Code, *};
use crate::failure::{Failure, Result};
use nfsrdma_core::rpc::message::{Direction, identify};
use nfsrdma_rpc::*;

/// The XID of a message in parts, which must have this direction.
fn xid_of(parts: &[&[u8]], direction: Direction) -> Result<u32> {
    let mut start = [0xFF; 8];
    start.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    let identity = identify(&start).filter(|(_, found)| *found == direction);
    Ok(identity.ok_or(SendError::NotRpc)?.0)
}

impl Host {
    fn send_call(
        &mut self,
        number: Number,
        xid: Result<u32>,
        send: impl FnOnce(&mut Endpoint, ConnectionId) -> std::result::Result<(), SendError>,
    ) -> Result<Code> {
        let (endpoint, id, connection) = self.find(number)?;
        let xid = xid?;
        match send(endpoint, id) {
            Ok(()) => {
                connection.outstanding.push(xid);
                Ok(NFSRDMA_HOST_OK)
            }
            Err(SendError::Busy) => {
                connection.blocked = true;
                Ok(NFSRDMA_HOST_AGAIN)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn send_answer(
        &mut self,
        number: Number,
        xid: Result<u32>,
        send: impl FnOnce(&mut Endpoint, ConnectionId) -> std::result::Result<(), SendError>,
    ) -> Result<Code> {
        let (endpoint, id, connection) = self.find(number)?;
        if !remove(&mut connection.unanswered, xid?) {
            return Err(SendError::UnknownXid.into());
        }
        Ok(send(endpoint, id).map(|()| NFSRDMA_HOST_OK)?)
    }

    pub fn call(&mut self, number: Number, parts: &[&[u8]]) -> Result<Code> {
        self.send_call(number, xid_of(parts, Direction::Call), |endpoint, id| match parts {
            [whole] => endpoint.call(id, whole),
            parts => endpoint.call_vectored(id, parts),
        })
    }

    pub fn call_direct(
        &mut self,
        number: Number,
        call: &[u8],
        mut own: OwnBuffers,
    ) -> Result<Code> {
        let xid = xid_of(&[call], Direction::Call);
        self.send_call(number, xid, |endpoint, id| endpoint.call_direct(id, call, &mut own))
    }

    pub fn cancel(&mut self, number: Number, xid: u32) -> Result {
        let (endpoint, id, connection) = self.find(number)?;
        if !remove(&mut connection.outstanding, xid) {
            return Err(Failure::invalid("xid", "no call of yours with it is outstanding"));
        }
        Ok(endpoint.revoke(id, xid)?)
    }

    pub fn reply(&mut self, number: Number, parts: &[&[u8]]) -> Result<Code> {
        let xid = xid_of(parts, Direction::Reply);
        self.send_answer(number, xid, |endpoint, id| endpoint.reply_or_queue(id, parts))
    }

    pub fn refuse(&mut self, number: Number, xid: u32) -> Result<Code> {
        self.send_answer(number, Ok(xid), |endpoint, id| endpoint.refuse_or_queue(id, xid))
    }

    /// Registered memory, if the connection has that to spare.
    pub fn allocate(&mut self, number: Number, len: usize) -> Result<Option<MessageBuffer>> {
        if len > self.recipe.settings.options.max_message as usize {
            return Err(SendError::TooLarge.into());
        }
        let (endpoint, id, _) = self.find(number)?;
        Ok(endpoint.allocate_spare(id, len))
    }

    /// Sends a call or a reply. A call that has to wait stays in `buffer`.
    pub fn send(&mut self, number: Number, buffer: &mut MessageBuffer) -> Result<Code> {
        if let Ok(xid) = xid_of(&[buffer], Direction::Call) {
            return self
                .send_call(number, Ok(xid), |endpoint, id| endpoint.send_buffer(id, buffer));
        }
        let xid = xid_of(&[buffer], Direction::Reply);
        let reply = std::mem::replace(buffer, MessageBuffer::on_heap(Vec::new()));
        self.send_answer(number, xid, |endpoint, id| endpoint.send_or_queue(id, reply))
    }
}
