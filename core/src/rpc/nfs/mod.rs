//! The NFS binding (RFC 8267).
//!
//! Reply sizes come from counts in the call, so their sums saturate at `u32::MAX`, which a [`Plan`]
//! reads as unknown.

pub mod relay;
mod v3;
mod v4;

use super::message::Procedure;
use super::xdr::Xdr;
use super::{Binding, Plan};

/// The binding for NFS versions 3 to 4.2, and NFSACL. WRITE data and symlink targets may travel in Read
/// chunks, and READ and READLINK results in Write chunks. Other programs have no DDP-eligible items.
#[derive(Clone, Copy, Debug)]
pub struct Nfs;

impl Nfs {
    /// NFS's program number.
    pub const PROGRAM: u32 = 100_003;
}

const NFSACL: u32 = 100_227;
const COMPOUND: u32 = 1;
/// The longest symlink target, `PATH_MAX`.
const MAX_PATH: u32 = 4096;

impl Binding for Nfs {
    fn plan(&self, Procedure { program, version, number }: Procedure, arguments: &[u8]) -> Plan {
        let xdr = &mut Xdr::new(arguments);
        match (program, version, number) {
            (_, _, 0) => Plan::new(0),
            (Self::PROGRAM, 3, _) => v3::plan(number, xdr).unwrap_or(Plan::UNKNOWN),
            (Self::PROGRAM, 4, COMPOUND) => v4::plan(xdr),
            (NFSACL, 2 | 3, _) => v3::acl_plan(number),
            _ => Plan::UNKNOWN,
        }
    }

    fn result(&self, procedure: Procedure, results: &[u8], nth: usize) -> Option<usize> {
        let xdr = &mut Xdr::new(results);
        match (procedure.program, procedure.version, procedure.number) {
            (Self::PROGRAM, 3, number) if nth == 0 => v3::seek_result(number, xdr),
            (Self::PROGRAM, 4, COMPOUND) => v4::seek_result(xdr, nth),
            _ => None,
        }?;
        Some(xdr.position())
    }
}
