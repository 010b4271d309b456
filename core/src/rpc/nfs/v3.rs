//! NFS version 3 (RFC 1813). RFC 8267, 4 lists its DDP-eligible items.

use super::{MAX_PATH, Plan, Xdr};

pub(super) const GETATTR: u32 = 1;
pub(super) const SETATTR: u32 = 2;
const READLINK: u32 = 5;
pub(super) const READ: u32 = 6;
pub(super) const WRITE: u32 = 7;
pub(super) const CREATE: u32 = 8;
const SYMLINK: u32 = 10;
pub(super) const LINK: u32 = 15;
const READDIR: u32 = 16;
const READDIRPLUS: u32 = 17;
pub(super) const FSINFO: u32 = 19;

pub(super) const ATTRIBUTES: usize = 84;
/// A bound on the fixed-size part of any result. The longest is CREATE's, at 280 bytes.
const FIXED: u32 = 288;

pub(super) fn plan(procedure: u32, xdr: &mut Xdr<'_>) -> Option<Plan> {
    let with = |variable: u32| Plan::new(FIXED.saturating_add(variable));
    xdr.opaque()?; // Every procedure starts with a file handle.
    Some(match procedure {
        READLINK => with(MAX_PATH),
        READ => {
            xdr.skip(8)?;
            let count = xdr.word()?;
            Plan { result: Some(count), ..with(count) }
        }
        WRITE => {
            xdr.skip(16)?;
            Plan { argument: Some(xdr.position()), ..with(0) }
        }
        SYMLINK => {
            xdr.opaque()?;
            skip_new_attributes(xdr)?;
            Plan { argument: Some(xdr.position()), ..with(0) }
        }
        READDIR | READDIRPLUS => {
            xdr.skip(if procedure == READDIR { 16 } else { 20 })?;
            with(xdr.word()?)
        }
        _ => with(0),
    })
}

/// The NFSACL side protocol, versions 2 and 3, which has no DDP-eligible items.
pub(super) fn acl_plan(procedure: u32) -> Plan {
    const GETACL: u32 = 1;
    // An access ACL and a default ACL, each of up to 1024 entries.
    const ACLS: u32 = 2 * 1024 * 12;
    Plan::new(if procedure == GETACL { FIXED + ACLS } else { FIXED })
}

/// `sattr3`: mode, owner, group, size and two times, each only if it is to be set.
fn skip_new_attributes(xdr: &mut Xdr<'_>) -> Option<()> {
    const SET_TO_CLIENT_TIME: u32 = 2;
    [4, 4, 4, 8].into_iter().try_for_each(|size| xdr.optional(size))?;
    (0..2).try_for_each(|_| if xdr.word()? == SET_TO_CLIENT_TIME { xdr.skip(8) } else { Some(()) })
}

/// Moves to the length word of a READ's data or a READLINK's path.
pub(super) fn seek_result(procedure: u32, xdr: &mut Xdr<'_>) -> Option<()> {
    let count_and_eof = match procedure {
        READ => 8,
        READLINK => 0,
        _ => return None,
    };
    xdr.word().filter(|status| *status == 0)?;
    xdr.optional(ATTRIBUTES)?;
    xdr.skip(count_and_eof)
}
