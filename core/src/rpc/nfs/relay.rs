//! What a gateway or a proxy has to know about the NFS messages that it passes on.
//!
//! It is for this project's other crates, and is not part of the stable interface.

use super::v4::codes::*;
use super::v4::types::{skip_bitmap, skip_opaques};
use super::v4::{Summary, each_result};
use super::{COMPOUND, Nfs, Xdr, v3};
use crate::invariant::Bounded;
use crate::rpc::message::{CallHeader, Procedure, ReplyHeader};
use crate::rpc::xdr::word_at;

/// The length of NFSv3's `fattr3`.
pub const ATTRIBUTES_LEN: usize = v3::ATTRIBUTES;

/// Whether a call moves file data, and which way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// READ or READ_PLUS.
    Read,
    /// WRITE.
    Write,
    /// Any other call, and an NFSv4 one that RPCSEC_GSS signs or encrypts.
    Other,
}

/// What a call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallClass {
    /// Whether it moves file data.
    pub kind: CallKind,
    /// Whether it may fail if it is run again, and only the server's duplicate reply cache prevents
    /// that. From NFSv4.1 on, the session does.
    pub needs_reply_cache: bool,
}

/// Classifies a whole call.
pub fn classify(header: &CallHeader, call: &[u8]) -> CallClass {
    let class = |kind, needs_reply_cache| CallClass { kind, needs_reply_cache };
    let Procedure { program, version, number } = header.procedure;
    match (program, version, number) {
        (Nfs::PROGRAM, 3, v3::READ) => class(CallKind::Read, false),
        (Nfs::PROGRAM, 3, v3::WRITE) => class(CallKind::Write, false),
        (Nfs::PROGRAM, 3, v3::SETATTR | v3::CREATE..=v3::LINK) => class(CallKind::Other, true),
        (Nfs::PROGRAM, 4, COMPOUND) if header.sealed => class(CallKind::Other, true),
        (Nfs::PROGRAM, 4, COMPOUND) => {
            let summary = Summary::of(&mut Xdr::new(call.get(header.len..).unwrap_or_default()));
            let has = |operations: &[u32]| {
                operations.iter().any(|one| summary.operations.unbounded_shr(*one) & 1 == 1)
            };
            let kind = match (has(&[WRITE]), has(&[READ, READ_PLUS])) {
                (true, _) => CallKind::Write,
                (_, true) => CallKind::Read,
                _ => CallKind::Other,
            };
            // The operations on open and lock state have sequence numbers of their own.
            let changes = has(&[CREATE, LINK, REMOVE, RENAME, SETATTR, DELEGRETURN]);
            class(kind, changes && summary.minor_version == 0)
        }
        _ => class(CallKind::Other, false),
    }
}

/// The most that a relay carries.
#[derive(Clone, Copy, Debug)]
pub struct TransferLimits {
    /// The data of one READ or WRITE.
    pub data: u32,
    /// One RPC message.
    pub message: u32,
}

/// Finds the transfer sizes that a reply advertises above `limits`: in NFSv3's FSINFO, and in NFSv4's
/// `maxread`, `maxwrite` and CREATE_SESSION. `set` gets the offset and the new value of each word
/// that has to change.
pub fn lower_transfer_sizes(
    Procedure { program, version, number }: Procedure,
    reply: &[u8],
    limits: TransferLimits,
    set: &mut dyn FnMut(usize, u32),
) {
    let Some(mut xdr) = results(reply) else { return };
    let mut lowering = Lowering { limits, set };
    match (program, version, number) {
        (Nfs::PROGRAM, 3, v3::FSINFO) => _ = lowering.fsinfo(&mut xdr),
        (Nfs::PROGRAM, 4, COMPOUND) => {
            each_result(&mut xdr, |operation, mut body| {
                match operation {
                    GETATTR => _ = lowering.attributes(&mut body),
                    CREATE_SESSION => _ = lowering.session(&mut body),
                    _ => {}
                }
                true
            });
        }
        _ => {}
    }
}

/// A reply's results, if its call was run. Positions count from the start of the reply.
fn results(reply: &[u8]) -> Option<Xdr<'_>> {
    let header = ReplyHeader::parse(reply).filter(|header| header.outcome.is_ok())?;
    let mut xdr = Xdr::new(reply);
    xdr.skip(header.len).map(|()| xdr)
}

struct Lowering<'a> {
    limits: TransferLimits,
    set: &'a mut dyn FnMut(usize, u32),
}

impl Lowering<'_> {
    fn word(&mut self, xdr: &mut Xdr<'_>, limit: u32) -> Option<()> {
        let offset = xdr.position();
        if xdr.word()? > limit {
            (self.set)(offset, limit);
        }
        Some(())
    }

    fn hyper(&mut self, xdr: &mut Xdr<'_>, limit: u32) -> Option<()> {
        let offset = xdr.position();
        if (xdr.word()?, xdr.word()?) > (0, limit) {
            (self.set)(offset, 0);
            (self.set)(offset.plus(4), limit);
        }
        Some(())
    }

    /// The maximum, preferred size and multiple of READ and of WRITE, and READDIR's preferred size.
    fn fsinfo(&mut self, xdr: &mut Xdr<'_>) -> Option<()> {
        xdr.word().filter(|status| *status == 0)?;
        xdr.optional(ATTRIBUTES_LEN)?;
        (0..7).try_for_each(|_| self.word(xdr, self.limits.data))
    }

    /// The fore channel's largest call, reply and cached reply.
    fn session(&mut self, xdr: &mut Xdr<'_>) -> Option<()> {
        xdr.skip(SESSIONID + 12)?;
        (0..3).try_for_each(|_| self.word(xdr, self.limits.message))
    }

    fn attributes(&mut self, xdr: &mut Xdr<'_>) -> Option<()> {
        const MAXREAD: u32 = 30;
        let present = word_at(xdr.array(4)?, 0).filter(|word| word >> MAXREAD != 0)?;
        xdr.word()?;
        (0..32).filter(|nth| present.unbounded_shr(*nth) & 1 == 1).try_for_each(|nth| match nth {
            MAXREAD.. => self.hyper(xdr, self.limits.data),
            _ => skip_attribute(nth, xdr),
        })
    }
}

/// Steps over the value of an attribute that comes before `maxread` (RFC 8881, 5.6 and 5.7).
fn skip_attribute(number: u32, xdr: &mut Xdr<'_>) -> Option<()> {
    const SUPPORTED_ATTRS: u32 = 0;
    const FSID: u32 = 8;
    const ACL: u32 = 12;
    const FILEHANDLE: u32 = 19;
    const FS_LOCATIONS: u32 = 24;
    match number {
        SUPPORTED_ATTRS => skip_bitmap(xdr),
        // change, size, fileid, the three counts of files, and maxfilesize.
        3 | 4 | 20..=23 | 27 => xdr.skip(8),
        FSID => xdr.skip(16),
        ACL => xdr.list(|xdr| xdr.skip_to_opaque_end(12)),
        FILEHANDLE => xdr.skip_to_opaque_end(0),
        FS_LOCATIONS => {
            skip_opaques(xdr)?;
            xdr.list(|xdr| skip_opaques(xdr).and_then(|()| skip_opaques(xdr)))
        }
        _ => xdr.skip(4),
    }
}

/// Whether a call is an NFSv3 READ whose data may travel in a Write chunk.
pub fn is_v3_read(header: &CallHeader) -> bool {
    let read = Procedure { program: Nfs::PROGRAM, version: 3, number: v3::READ };
    header.procedure == read && !header.sealed
}

/// For the reply to an NFSv3 READ that has succeeded: the offset of `attributes_follow`, and its value.
pub fn read_attributes_flag(reply: &[u8]) -> Option<(usize, bool)> {
    let mut xdr = results(reply)?;
    xdr.word().filter(|status| *status == 0)?;
    Some((xdr.position(), xdr.flag()?))
}

/// The pieces of a GETATTR with the credential and the file handle of an NFSv3 READ, after its XID.
/// There is none for a credential such as RPCSEC_GSS's, whose verifier covers the procedure.
pub fn getattr_for<'a>(header: &CallHeader, read: &'a [u8]) -> Option<[&'a [u8]; 3]> {
    const AUTH_SYS: u32 = 1;
    const NUMBER: &[u8] = &v3::GETATTR.to_be_bytes();
    word_at(read, 24).filter(|flavour| *flavour <= AUTH_SYS)?;
    let mut xdr = Xdr::new(read);
    xdr.skip_to_opaque_end(header.len)?;
    Some([read.get(4..20)?, NUMBER, read.get(24..xdr.position())?])
}

/// The attributes in the reply to an NFSv3 GETATTR, or else its NFS status. `None` means that the
/// server did not run the call, or that the reply is malformed.
pub fn attributes_in(reply: &[u8]) -> Option<Result<[u8; ATTRIBUTES_LEN], u32>> {
    let mut xdr = results(reply)?;
    match xdr.word()? {
        0 => xdr.take(ATTRIBUTES_LEN)?.first_chunk().copied().map(Ok),
        status => Some(Err(status)),
    }
}
