//! The upper-layer binding for this client's own calls.

use crate::numbers::*;
use crate::xdr::Reader;
use nfsrdma_core::rpc::message::Procedure;
use nfsrdma_core::rpc::{Binding, Plan};

/// The binding (RFC 8267) for an engine that carries only a [`crate::Client`]'s calls. It takes much
/// less flash than [`nfsrdma_core::rpc::Nfs`], which knows every operation and works too.
#[derive(Clone, Copy, Debug)]
pub struct FilesBinding;

/// The most that a reply has besides its data or entries. With an RPC header it fits inline.
const SHORT_RESULTS: u32 = 512;

impl Binding for FilesBinding {
    /// Each call with bulk data is SEQUENCE, PUTFH or PUTROOTFH, and the operation.
    fn plan(&self, _: Procedure, arguments: &[u8]) -> Plan {
        let mut plan = Plan::new(SHORT_RESULTS);
        let mut from = Reader::new(arguments);
        from.take(12);
        let is_in_session = from.word() == SEQUENCE;
        from.require(is_in_session);
        from.take(SEQUENCE_ARGUMENTS);
        if from.word() == PUTFH {
            from.opaque();
        }
        match from.word() {
            READ => {
                from.take(24);
                let count = from.word();
                plan.result = Some(count);
                plan.max_results = count.saturating_add(SHORT_RESULTS);
            }
            READDIR => {
                from.take(20);
                plan.max_results = from.word().saturating_add(SHORT_RESULTS);
            }
            WRITE => {
                from.take(28);
                plan.argument = arguments.len().checked_sub(from.rest().len());
            }
            _ => {}
        }
        plan
    }

    fn result(&self, _: Procedure, results: &[u8], nth: usize) -> Option<usize> {
        let mut from = Reader::new(results);
        let status = from.word();
        from.opaque();
        // The count, SEQUENCE and PUTFH.
        from.take(4 + 8 + SEQUENCE_RESULTS + 8);
        let is_read = from.word() == READ;
        from.take(8);
        from.require(status == 0 && is_read && nth == 0);
        results.len().checked_sub(from.rest().len()).filter(|_| from.is_valid())
    }
}
