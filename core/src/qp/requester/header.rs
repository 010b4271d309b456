//! The headers of a send WQE's packets. rxe builds the same in `init_req_packet`.

use super::{SendSlot, psn};
use crate::qp::Common;
use crate::storage::Storage;
use crate::wire::{Extra, Header, Kind, Opcode, Position};
use crate::{Operation, Remote, SendFlags};

impl SendSlot {
    /// The header of the packet that uses the sequence numbers from `first` up to `end`. Returns
    /// `None` if there is no such opcode, as for a UD message of several packets.
    #[inline]
    pub(super) fn header<S: Storage>(&self, qp: &Common, first: u64, end: u64) -> Option<Header> {
        let (kind, extra) = match self.operation {
            Operation::Send => (Kind::Send, Extra::None),
            Operation::SendWithImmediate(_) => (Kind::Send, Extra::Immediate),
            Operation::SendTo(_, immediate) if S::EXTRAS => {
                (Kind::Send, if immediate.is_some() { Extra::Immediate } else { Extra::None })
            }
            Operation::SendWithInvalidate(_) => (Kind::Send, Extra::Invalidate),
            Operation::Write(_) => (Kind::Write, Extra::None),
            Operation::WriteWithImmediate(..) => (Kind::Write, Extra::Immediate),
            Operation::Read(_) => (Kind::ReadRequest, Extra::None),
            Operation::CompareSwap { .. } => (Kind::CompareSwap, Extra::None),
            Operation::FetchAdd { .. } => (Kind::FetchAdd, Extra::None),
            Operation::AtomicWrite { .. } if S::EXTRAS => (Kind::AtomicWrite, Extra::None),
            Operation::Flush { .. } if S::EXTRAS => (Kind::Flush, Extra::None),
            _ => return None,
        };
        let position = if self.operation.is_rd_atomic() {
            Position::Only
        } else {
            Position::new(first == self.first, end == self.end())
        };
        let extra = if position.ends() { extra } else { Extra::None };
        let opcode = Opcode::new(qp.service::<S>(), kind, position, extra)?;
        let mut header = Header::new(opcode, qp.peer, psn(first));
        let uses_receive = position.ends() && (kind == Kind::Send || extra == Extra::Immediate);
        header.solicited = uses_receive && self.flags.contains(SendFlags::SOLICITED);
        header.length = self.length;
        match self.operation {
            Operation::SendWithImmediate(immediate) => header.immediate = immediate,
            Operation::SendWithInvalidate(key) => header.invalidate = key,
            Operation::SendTo(to, immediate) if S::EXTRAS => {
                header.destination = to.qpn;
                header.source = qp.handle.number();
                header.qkey = if to.qkey >> 31 == 0 { to.qkey } else { qp.qkey };
                header.immediate = immediate.unwrap_or_default();
            }
            Operation::Write(remote) => header.remote = remote,
            Operation::WriteWithImmediate(remote, immediate) => {
                header.remote = remote;
                header.immediate = immediate;
            }
            Operation::Read(Remote { address, key }) => {
                // The caller's address may be anything. If the sum wraps, the responder refuses it.
                let address = address.wrapping_add(self.offset(first, qp.mtu).into());
                header.remote = Remote { address, key };
                header.length = self.bytes(first, end, qp.mtu);
            }
            Operation::CompareSwap { target, compare, swap } => {
                header.remote = target;
                header.compare = compare;
                header.operand = swap;
            }
            Operation::FetchAdd { target, add } => {
                header.remote = target;
                header.operand = add;
            }
            Operation::AtomicWrite { target, value } if S::EXTRAS => {
                (header.remote, header.length) = (target, 8);
                header.operand = u64::from_be_bytes(value);
            }
            Operation::Flush { target, length, scope } if S::EXTRAS => {
                (header.remote, header.length) = (target, length);
                header.operand = scope.bits().into();
            }
            _ => {}
        }
        Some(header)
    }
}
