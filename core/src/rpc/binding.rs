//! What the transport needs to know about an RPC program (RFC 8166, section 6).

use super::message::{CallHeader, Procedure, ReplyHeader};
use super::xdr::word_at;
use crate::bytes::{Writer, padded, range};

/// Which chunks one call may use, and how long its reply can be (RFC 8267, 3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The most bytes that the results can have, or `u32::MAX` if that is not known. A longer reply
    /// fails the call. A figure above the inline size reserves memory while the call is out.
    pub max_results: u32,
    /// A DDP-eligible argument, which may travel in a Read chunk: the offset of its length word
    /// within the arguments.
    pub argument: Option<usize>,
    /// The most bytes of a DDP-eligible result, which may travel in a Write chunk.
    pub result: Option<u32>,
}

impl Plan {
    /// Nothing is known, so the client offers a Reply chunk for the longest reply that it allows.
    pub const UNKNOWN: Self = Self::new(u32::MAX);

    /// Results of up to this many bytes, and no DDP-eligible item.
    pub const fn new(max_results: u32) -> Self {
        Self { max_results, argument: None, result: None }
    }
}

/// An upper-layer binding: how long replies can be, and which data items are eligible for direct
/// data placement (DDP; RFC 8166, 3.4.2). Client and server must agree on those items. It is never
/// asked about a call that RPCSEC_GSS signs or encrypts.
#[doc(alias = "ULB", alias = "upper-layer binding", alias = "DDP")]
pub trait Binding: Sync {
    /// For a client: the plan for a call with these arguments. If an argument is in the caller's own
    /// memory ([`super::Direct`]), they end with its length word.
    fn plan(&self, procedure: Procedure, arguments: &[u8]) -> Plan;

    /// For both ends: the offset within `results` of the length word of the `nth` result that may
    /// travel in a Write chunk. On the client that result's bytes are missing, so do not look past
    /// its length word.
    fn result(&self, procedure: Procedure, results: &[u8], nth: usize) -> Option<usize> {
        let _ = (procedure, results, nth);
        None
    }
}

/// The binding for a program with no DDP-eligible items. A large message is a Long Call or a Long
/// Reply (RFC 8166, 3.5.3).
#[derive(Clone, Copy, Debug)]
pub struct Opaque {
    /// See [`Plan::max_results`].
    pub max_results: u32,
}

impl Binding for Opaque {
    fn plan(&self, _: Procedure, _: &[u8]) -> Plan {
        Plan::new(self.max_results)
    }
}

/// The bytes of an opaque item within a message, without its length word and padding.
#[derive(Clone, Copy, Default)]
pub(super) struct Item {
    pub start: usize,
    pub len: usize,
}

impl Item {
    /// The item whose length word is at `offset`. Its bytes may be missing.
    pub fn at(message: &[u8], offset: usize) -> Option<Self> {
        let len = word_at(message, offset)? as usize;
        (offset & 3 == 0).then_some(Self { start: offset.checked_add(4)?, len })
    }

    /// Its bytes, if they and their padding are all there.
    pub fn bytes(self, message: &[u8]) -> Option<&[u8]> {
        range(message, self.start, padded(self.len))?.get(..self.len)
    }

    /// The offset after its padding. It saturates, because the peer chooses the length.
    pub fn end(self) -> usize {
        self.start.saturating_add(padded(self.len))
    }
}

/// Writes a message without some of its items and their padding. Their length words stay
/// (RFC 8166, 3.4.4.1 and 3.4.4.4).
pub(super) fn write_reduced<'a>(
    message: &[u8],
    items: impl Iterator<Item = &'a Item>,
    out: &mut Writer<'_>,
) -> Option<()> {
    let mut at = 0;
    for item in items {
        out.push(message.get(at..item.start)?)?;
        at = item.end();
    }
    out.push(message.get(at..)?)
}

/// The header of a call whose arguments and results a binding may look into.
pub(super) fn unsealed_call(call: &[u8]) -> Option<CallHeader> {
    CallHeader::parse(call).filter(|header| !header.sealed)
}

/// The `nth` result of a reply that may travel in a Write chunk.
pub(super) fn find_result(
    binding: &dyn Binding,
    procedure: Procedure,
    reply: &[u8],
    nth: usize,
) -> Option<Item> {
    let start = ReplyHeader::parse(reply).filter(|header| header.outcome.is_ok())?.len;
    Item::at(reply, start.checked_add(binding.result(procedure, reply.get(start..)?, nth)?)?)
}
