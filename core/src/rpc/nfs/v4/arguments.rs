//! Stepping through a COMPOUND's arguments, to find its data and bound its reply.

use super::codes::*;
use super::types::*;
use super::{Plan, Xdr};
use crate::invariant::Bounded;
use crate::rpc::nfs::MAX_PATH;
use crate::rpc::xdr::word_at;

/// A bound on a result that has only fixed fields and a bitmap.
const SMALL: u32 = 64;
/// A bound on a result that also has one owner or name, of up to `NFS4_OPAQUE_LIMIT` bytes.
const WITH_NAME: u32 = 1024 + 128;
/// The bound that is assumed for a short list whose length the protocol leaves open: a server's
/// security flavours, addresses, or identity.
const SHORT_LIST: u32 = 16 << 10;
const UNBOUNDED: u32 = u32::MAX;

/// What a COMPOUND asks for, as far as it could be parsed.
pub struct Summary {
    pub plan: Plan,
    /// Its READs and READLINKs.
    pub eligible_results: u32,
    pub minor_version: u32,
    /// Bit `n` is set if it has operation `n`.
    pub operations: u128,
}

impl Summary {
    pub fn of(xdr: &mut Xdr<'_>) -> Self {
        let mut summary =
            Self { plan: Plan::new(0), eligible_results: 0, minor_version: 0, operations: 0 };
        if summary.compound(xdr).is_none() {
            summary.plan.max_results = UNBOUNDED;
        }
        summary
    }

    fn compound(&mut self, xdr: &mut Xdr<'_>) -> Option<()> {
        // The reply starts with a status, the call's tag and the number of results.
        self.plan.max_results = (xdr.opaque()?.len() as u32).saturating_add(16);
        self.minor_version = xdr.word()?;
        xdr.list(|xdr| {
            let operation = xdr.word()?;
            self.operations |= 1u128.checked_shl(operation).unwrap_or(0);
            // Each result has an opcode and a status, and up to 3 bytes of padding.
            let most = self.operation(operation, xdr)?.saturating_add(12);
            self.plan.max_results = self.plan.max_results.saturating_add(most);
            Some(())
        })
    }

    /// Steps over one operation, and returns the most bytes that its result's body can have.
    fn operation(&mut self, operation: u32, xdr: &mut Xdr<'_>) -> Option<u32> {
        match operation {
            READLINK => {
                self.eligible_results = self.eligible_results.plus(1);
                Some(4 + MAX_PATH)
            }
            READ => {
                let count = word_after(xdr, STATEID + 8)?;
                self.plan.result = Some(count);
                self.eligible_results = self.eligible_results.plus(1);
                Some(count.saturating_add(8))
            }
            WRITE => xdr.skip(STATEID + 12).and_then(|()| self.argument(xdr)).map(|()| SMALL),
            CREATE => {
                const BLOCK_DEVICE: u32 = 3;
                const CHARACTER_DEVICE: u32 = 4;
                const SYMLINK: u32 = 5;
                match xdr.word()? {
                    SYMLINK => self.argument(xdr)?,
                    BLOCK_DEVICE | CHARACTER_DEVICE => xdr.skip(8)?,
                    _ => {}
                }
                xdr.opaque().and_then(|_| skip_attributes(xdr)).map(|()| SMALL)
            }
            GETATTR => xdr.array(4).map(attributes_size),
            READDIR | GETDEVICEINFO => {
                let most = word_after(xdr, 20)?;
                skip_bitmap(xdr).map(|()| most.saturating_add(SMALL))
            }
            // Allow for a hole and a piece of data, with 36 bytes of headers, in every 512 bytes.
            READ_PLUS => word_after(xdr, STATEID + 8)
                .map(|count| count.saturating_add(count >> 3).saturating_add(SMALL)),
            LAYOUTGET => word_after(xdr, 36 + STATEID).map(|most| most.saturating_add(SMALL)),
            LISTXATTRS => word_after(xdr, 8).map(|most| most.saturating_add(SMALL)),
            GETDEVICELIST => {
                let most = word_after(xdr, 4)?.saturating_mul(DEVICEID as u32);
                xdr.skip(16).map(|()| most.saturating_add(SMALL))
            }
            TEST_STATEID => xdr.array(STATEID).map(|all| (all.len() as u32 >> 2).plus(4)),
            _ => skip_arguments(operation, xdr).map(|()| result_size(operation)),
        }
    }

    fn argument(&mut self, xdr: &mut Xdr<'_>) -> Option<()> {
        self.plan.argument.get_or_insert(xdr.position());
        // The data of a direct argument is missing, with all that follows it.
        if xdr.clone().skip(5).is_none() { xdr.skip(4) } else { xdr.skip_to_opaque_end(0) }
    }
}

fn word_after(xdr: &mut Xdr<'_>, skipped: usize) -> Option<u32> {
    xdr.skip(skipped)?;
    xdr.word()
}

/// The most bytes in the result of an operation whose arguments do not affect that.
fn result_size(operation: u32) -> u32 {
    match operation {
        PUTFH | PUTPUBFH | PUTROOTFH | SAVEFH | RESTOREFH | LOOKUP | LOOKUPP => 0,
        RENEW | DELEGRETURN => 0,
        SEQUENCE => 36,
        GETFH | CREATE_SESSION | GET_DIR_DELEGATION => 132,
        OPEN | WANT_DELEGATION | LOCK | LOCKT | SETCLIENTID | SET_SSV => WITH_NAME,
        SECINFO | SECINFO_NO_NAME | EXCHANGE_ID | COPY_NOTIFY => SHORT_LIST,
        GETXATTR => UNBOUNDED,
        _ => SMALL,
    }
}

fn skip_arguments(operation: u32, xdr: &mut Xdr<'_>) -> Option<()> {
    match operation {
        GETFH | LOOKUPP | PUTPUBFH | PUTROOTFH | RESTOREFH | SAVEFH | ILLEGAL => Some(()),
        ACCESS | OPENATTR | SECINFO_NO_NAME | RECLAIM_COMPLETE => xdr.skip(4),
        DELEGPURGE | RENEW | DESTROY_CLIENTID => xdr.skip(8),
        COMMIT => xdr.skip(12),
        SETCLIENTID_CONFIRM | DESTROY_SESSION => xdr.skip(16),
        DELEGRETURN | FREE_STATEID | OFFLOAD_CANCEL | OFFLOAD_STATUS => xdr.skip(STATEID),
        CLOSE | OPEN_CONFIRM => xdr.skip(STATEID + 4),
        BIND_CONN_TO_SESSION => xdr.skip(SESSIONID + 8),
        OPEN_DOWNGRADE | SEEK => xdr.skip(STATEID + 12),
        ALLOCATE | DEALLOCATE => xdr.skip(STATEID + 16),
        SEQUENCE => xdr.skip(SESSIONID + 16),
        LOCKU => xdr.skip(STATEID + 24),
        CLONE => xdr.skip(2 * STATEID + 24),
        PUTFH | LOOKUP | LINK | REMOVE | SECINFO | GETXATTR | REMOVEXATTR => {
            xdr.skip_to_opaque_end(0)
        }
        RELEASE_LOCKOWNER => xdr.skip_to_opaque_end(8),
        LOCKT => xdr.skip_to_opaque_end(28),
        WRITE_SAME => xdr.skip_to_opaque_end(STATEID + 48),
        LAYOUTSTATS => xdr.skip_to_opaque_end(STATEID + DEVICEID + 52),
        RENAME | SET_SSV => skip_two_opaques(xdr),
        SETXATTR => xdr.skip(4).and_then(|()| skip_two_opaques(xdr)),
        VERIFY | NVERIFY => skip_attributes(xdr),
        SETATTR => xdr.skip(STATEID).and_then(|()| skip_attributes(xdr)),
        IO_ADVISE => xdr.skip(STATEID + 16).and_then(|()| skip_bitmap(xdr)),
        COPY => xdr.skip(2 * STATEID + 32).and_then(|()| xdr.list(skip_location)),
        COPY_NOTIFY => xdr.skip(STATEID).and_then(|()| skip_location(xdr)),
        LAYOUTERROR => xdr.skip(STATEID + 16).and_then(|()| xdr.array(DEVICEID + 8)).map(drop),
        OPEN => skip_open(xdr),
        LOCK => {
            xdr.skip(24)?;
            let has_new_owner = xdr.flag()?;
            if has_new_owner { xdr.skip_to_opaque_end(STATEID + 16) } else { xdr.skip(STATEID + 4) }
        }
        SETCLIENTID => {
            xdr.skip_to_opaque_end(8)?;
            xdr.skip(4)?;
            skip_two_opaques(xdr)?;
            xdr.skip(4)
        }
        BACKCHANNEL_CTL => skip_callback_program(xdr),
        CREATE_SESSION => {
            xdr.skip(16)?;
            skip_channel(xdr)?;
            skip_channel(xdr)?;
            skip_callback_program(xdr)
        }
        EXCHANGE_ID => {
            xdr.skip_to_opaque_end(8)?;
            xdr.skip(4)?;
            skip_state_protection(xdr, |xdr| {
                skip_opaques(xdr)?;
                skip_opaques(xdr)?;
                xdr.skip(8)
            })?;
            skip_implementation(xdr)
        }
        GET_DIR_DELEGATION => {
            xdr.skip(4)?;
            skip_bitmap(xdr)?;
            xdr.skip(2 * TIME)?;
            skip_bitmap(xdr)?;
            skip_bitmap(xdr)
        }
        LAYOUTCOMMIT => {
            xdr.skip(STATEID + 20)?;
            xdr.optional(8)?;
            xdr.optional(TIME)?;
            xdr.skip_to_opaque_end(4)
        }
        LAYOUTRETURN => {
            const OF_A_FILE: u32 = 1;
            let is_of_a_file = word_after(xdr, 12)? == OF_A_FILE;
            if is_of_a_file { xdr.skip_to_opaque_end(STATEID + 16) } else { Some(()) }
        }
        WANT_DELEGATION => xdr.skip(4).and_then(|()| skip_claim(xdr)),
        _ => None,
    }
}

fn skip_open(xdr: &mut Xdr<'_>) -> Option<()> {
    const OPEN4_CREATE: u32 = 1;
    xdr.skip_to_opaque_end(20)?;
    if xdr.word()? == OPEN4_CREATE {
        // UNCHECKED4, GUARDED4, EXCLUSIVE4 and EXCLUSIVE4_1.
        match xdr.word()? {
            0 | 1 => skip_attributes(xdr),
            2 => xdr.skip(8),
            3 => xdr.skip(8).and_then(|()| skip_attributes(xdr)),
            _ => None,
        }?;
    }
    skip_claim(xdr)
}

/// `open_claim4`.
fn skip_claim(xdr: &mut Xdr<'_>) -> Option<()> {
    // NULL, PREVIOUS, DELEGATE_CUR, DELEGATE_PREV, FH, DELEG_CUR_FH and DELEG_PREV_FH.
    match xdr.word()? {
        0 | 3 => xdr.skip_to_opaque_end(0),
        1 => xdr.skip(4),
        2 => xdr.skip_to_opaque_end(STATEID),
        4 | 6 => Some(()),
        5 => xdr.skip(STATEID),
        _ => None,
    }
}

/// A program number, and a list of `callback_sec_parms4`.
fn skip_callback_program(xdr: &mut Xdr<'_>) -> Option<()> {
    const AUTH_NONE: u32 = 0;
    const AUTH_SYS: u32 = 1;
    const RPCSEC_GSS: u32 = 6;
    xdr.skip(4)?;
    xdr.list(|xdr| match xdr.word()? {
        AUTH_NONE => Some(()),
        AUTH_SYS => {
            xdr.skip_to_opaque_end(4)?;
            xdr.skip(8)?;
            xdr.array(4).map(drop)
        }
        RPCSEC_GSS => xdr.skip(4).and_then(|()| skip_two_opaques(xdr)),
        _ => None,
    })
}

/// The most bytes that these attributes can have. Some have no bound (RFC 8267, 6.2).
fn attributes_size(bitmap: &[u8]) -> u32 {
    // acl and fs_locations; dacl, sacl and fs_status; all from 64 on but the fixed-size ones that
    // Linux asks for in every GETATTR: mdsthreshold, sec_label and the times of a delegation.
    const NO_BOUND: [u32; 3] =
        [1 << 12 | 1 << 24, 1 << 26 | 1 << 27 | 1 << 29, !(1 << 4 | 1 << 16 | 3 << 20)];
    const SECURITY_LABEL: u32 = 1 << 16;
    let word = |nth: usize| word_at(bitmap, nth << 2).unwrap_or(0);
    if bitmap.len() > 12 || NO_BOUND.iter().enumerate().any(|(nth, mask)| word(nth) & mask != 0) {
        return UNBOUNDED;
    }
    // That leaves fixed fields, a handle, and the owner's and group's names.
    if word(2) & SECURITY_LABEL == 0 { 2048 } else { 2048 + 2064 }
}
