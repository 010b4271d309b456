//! The calls that one side has made, and the other has yet to answer.

use nfsrdma_core::rpc::message::{CallHeader, Procedure};
use nfsrdma_core::rpc::relay::CallKind;
use std::time::Instant;

pub(super) struct Call {
    pub xid: u32,
    /// Its procedure, unless RPCSEC_GSS hides the results.
    pub procedure: Option<Procedure>,
    pub kind: CallKind,
    pub arrived: Instant,
    /// When the caller first retransmitted it on this connection.
    pub repeated: Option<Instant>,
}

impl Call {
    pub fn new(xid: u32, header: Option<&CallHeader>, kind: CallKind, arrived: Instant) -> Self {
        let procedure = header.filter(|header| !header.sealed).map(|header| header.procedure);
        Self { xid, procedure, kind, arrived, repeated: None }
    }
}

/// The oldest comes first. The credits bound their number.
#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

impl Calls {
    pub fn add(&mut self, call: Call) {
        self.0.push(call);
    }

    pub fn find(&mut self, xid: u32) -> Option<&mut Call> {
        self.0.iter_mut().find(|call| call.xid == xid)
    }

    pub fn has(&self, xid: u32) -> bool {
        self.0.iter().any(|call| call.xid == xid)
    }

    pub fn remove(&mut self, xid: u32) -> Option<Call> {
        let nth = self.0.iter().position(|call| call.xid == xid)?;
        Some(self.0.remove(nth))
    }

    pub fn all(&self) -> &[Call] {
        &self.0
    }
}
