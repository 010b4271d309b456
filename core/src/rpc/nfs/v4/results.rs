//! Stepping through a COMPOUND's results.

use super::Xdr;
use super::codes::*;
use super::types::*;

/// Gives each successful result's operation and body to `go_on`. If that returns false, this stays
/// at the body, and returns the operation.
pub fn each_result(xdr: &mut Xdr<'_>, mut go_on: impl FnMut(u32, Xdr<'_>) -> bool) -> Option<u32> {
    // Ignore the overall status, because an operation may have failed after others succeeded.
    xdr.skip_to_opaque_end(4)?;
    for _ in 0..xdr.word()? {
        let operation = xdr.word()?;
        xdr.word().filter(|status| *status == 0)?;
        if !go_on(operation, xdr.clone()) {
            return Some(operation);
        }
        skip_result(operation, xdr)?;
    }
    None
}

fn skip_result(operation: u32, xdr: &mut Xdr<'_>) -> Option<()> {
    match operation {
        PUTFH | PUTPUBFH | PUTROOTFH | SAVEFH | RESTOREFH | LOOKUP | LOOKUPP | VERIFY | NVERIFY
        | RENEW | DELEGPURGE | DELEGRETURN | OPENATTR | LOCKT | SETCLIENTID_CONFIRM
        | RELEASE_LOCKOWNER | BACKCHANNEL_CTL | DESTROY_SESSION | FREE_STATEID
        | DESTROY_CLIENTID | RECLAIM_COMPLETE | ALLOCATE | DEALLOCATE | LAYOUTERROR
        | LAYOUTSTATS | OFFLOAD_CANCEL | CLONE => Some(()),
        ACCESS | COMMIT => xdr.skip(8),
        SEEK => xdr.skip(12),
        WRITE | SETCLIENTID => xdr.skip(16),
        CLOSE | LOCK | LOCKU | OPEN_CONFIRM | OPEN_DOWNGRADE => xdr.skip(STATEID),
        REMOVE | LINK | SETXATTR | REMOVEXATTR => xdr.skip(CHANGE_INFO),
        RENAME => xdr.skip(2 * CHANGE_INFO),
        BIND_CONN_TO_SESSION => xdr.skip(SESSIONID + 8),
        SEQUENCE => xdr.skip(SESSIONID + 20),
        GETFH | READLINK | SET_SSV | GETXATTR => xdr.skip_to_opaque_end(0),
        READ => xdr.skip_to_opaque_end(4),
        GETATTR => skip_attributes(xdr),
        SETATTR | IO_ADVISE => skip_bitmap(xdr),
        TEST_STATEID => xdr.array(4).map(drop),
        OFFLOAD_STATUS => xdr.skip(8).and_then(|()| xdr.array(4)).map(drop),
        CREATE => xdr.skip(CHANGE_INFO).and_then(|()| skip_bitmap(xdr)),
        LAYOUTCOMMIT => xdr.optional(8),
        LAYOUTRETURN => xdr.optional(STATEID),
        LAYOUTGET => {
            xdr.skip(4 + STATEID).and_then(|()| xdr.list(|xdr| xdr.skip_to_opaque_end(24)))
        }
        GETDEVICEINFO => xdr.skip_to_opaque_end(4).and_then(|()| skip_bitmap(xdr)),
        WRITE_SAME => xdr.array(STATEID).and_then(|_| xdr.skip(20)),
        COPY => xdr.array(STATEID).and_then(|_| xdr.skip(28)),
        COPY_NOTIFY => xdr.skip(TIME + STATEID).and_then(|()| xdr.list(skip_location)),
        WANT_DELEGATION => skip_delegation(xdr),
        OPEN => {
            xdr.skip(STATEID + CHANGE_INFO + 4)?;
            skip_bitmap(xdr)?;
            skip_delegation(xdr)
        }
        READDIR => {
            xdr.skip(8)?;
            while xdr.flag()? {
                xdr.skip_to_opaque_end(8)?;
                skip_attributes(xdr)?;
            }
            xdr.skip(4)
        }
        READ_PLUS => {
            const DATA: u32 = 0;
            const HOLE: u32 = 1;
            xdr.skip(4)?;
            xdr.list(|xdr| match xdr.word()? {
                DATA => xdr.skip_to_opaque_end(8),
                HOLE => xdr.skip(16),
                _ => Some(()),
            })
        }
        SECINFO | SECINFO_NO_NAME => xdr.list(|xdr| {
            const RPCSEC_GSS: u32 = 6;
            if xdr.word()? == RPCSEC_GSS {
                xdr.opaque().and_then(|_| xdr.skip(8))
            } else {
                Some(())
            }
        }),
        EXCHANGE_ID => {
            xdr.skip(16)?;
            skip_state_protection(xdr, |xdr| xdr.skip(16).and_then(|()| skip_opaques(xdr)))?;
            xdr.skip(8)?;
            skip_two_opaques(xdr)?;
            skip_implementation(xdr)
        }
        CREATE_SESSION => {
            xdr.skip(SESSIONID + 8)?;
            skip_channel(xdr)?;
            skip_channel(xdr)
        }
        GET_DIR_DELEGATION => {
            let is_unavailable = xdr.flag()?;
            if is_unavailable {
                return xdr.skip(4);
            }
            xdr.skip(8 + STATEID)?;
            (0..3).try_for_each(|_| skip_bitmap(xdr))
        }
        GETDEVICELIST => {
            xdr.skip(16)?;
            xdr.array(DEVICEID)?;
            xdr.skip(4)
        }
        LISTXATTRS => {
            xdr.skip(8)?;
            skip_opaques(xdr)?;
            xdr.skip(4)
        }
        _ => None,
    }
}

/// `open_delegation4`. Types 4 and 5 are 1 and 2 with delegated timestamps (RFC 9754).
fn skip_delegation(xdr: &mut Xdr<'_>) -> Option<()> {
    // A stateid, a flag, for writing a space limit, and then an ACE that ends in a name.
    const READ_FIXED: usize = STATEID + 4 + 12;
    match xdr.word()? {
        0 => Some(()),
        1 | 4 => xdr.skip_to_opaque_end(READ_FIXED),
        2 | 5 => xdr.skip_to_opaque_end(READ_FIXED + 12),
        // OPEN_DELEGATE_NONE_EXT has a reason, and two of the reasons are followed by a flag.
        3 if matches!(xdr.word()?, 1 | 2) => xdr.skip(4),
        3 => Some(()),
        _ => None,
    }
}
