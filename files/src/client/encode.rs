//! Writing calls.

use super::*;
use crate::numbers::*;
use crate::xdr::Writer;

/// What a session's limits on calls and replies must allow besides the data.
pub(super) const AROUND_DATA: u32 = 1024;
/// The longest reply that the server has to cache. Linux reserves room for a delegation in OPEN's.
const CACHED_REPLY: u32 = 2048;
const MOST_OPERATIONS: u32 = 8;
const MACHINE: &[u8; 7] = b"nfsrdma";

fn put_handle(handle: &Handle, out: &mut Writer<'_>) {
    if handle.as_bytes().is_empty() {
        out.word(PUTROOTFH);
    } else {
        out.word(PUTFH);
        out.opaque(handle.as_bytes());
    }
}

/// The `fattr4` that a task sets.
fn put_attributes(task: &Task, out: &mut Writer<'_>) {
    let (size, size_len) = if task.has_size { (ATTRIBUTE_SIZE, 8) } else { (0, 0) };
    let (mode, mode_len) = if task.mode.is_some() { (ATTRIBUTE_MODE, 4) } else { (0, 0) };
    out.bitmap(size | mode);
    out.word(size_len | mode_len);
    if task.has_size {
        out.long(task.offset);
    }
    if let Some(mode) = task.mode {
        out.word(mode.into());
    }
}

fn ask_for_handle_and_attributes(out: &mut Writer<'_>) {
    out.words(&[GETFH, GETATTR]);
    out.bitmap(Attributes::WANTED);
}

impl<T: DerefMut<Target = [Slot]>> Client<T> {
    /// Writes a whole RPC call. A WRITE ends with its data's length word.
    pub(super) fn encode(&self, xid: u32, task: &Task, out: &mut Writer<'_>) {
        let Identity { uid, gid, .. } = self.identity;
        let groups = self.identity.groups();
        let credential_len = (groups.len() as u32).saturating_mul(4).saturating_add(28);
        out.word(xid);
        out.words(&[0, 2, PROGRAM, VERSION, COMPOUND, AUTH_SYS]);
        out.words(&[credential_len, 0]);
        out.opaque(MACHINE);
        out.words(&[uid, gid, groups.len() as u32]);
        out.words(groups);
        // No verifier, and no tag.
        out.words(&[0, 0, 0, MINOR_VERSION]);
        out.word(self.operation_count(task));
        if let Some(slot) = task.session_slot {
            let last = self.slots.get(usize::from(slot)).map_or(0, |slot| slot.sequence);
            let highest = self.session.slots.saturating_sub(1);
            let cache = task.operation.must_run_once();
            out.word(SEQUENCE);
            out.words(&self.session.id);
            out.words(&[last.wrapping_add(1), slot.into(), highest.into(), cache.into()]);
        }
        if task.operation.is_about_a_file() {
            put_handle(&task.handle, out);
        }
        self.encode_operations(task, out);
    }

    fn operation_count(&self, task: &Task) -> u32 {
        use Operation::*;
        match task.operation {
            ExchangeId | CreateSession | Renew | DestroySession | DestroyClientId => 1,
            Remove | List | Read | Write | Commit | SetAttributes => 3,
            Lookup if self.names.component(task.done).is_none() => 4,
            ReclaimComplete => 4,
            Lookup | MakeDirectory | Rename => 5,
            Create | CreateExclusive => 6,
        }
    }

    fn encode_operations(&self, task: &Task, out: &mut Writer<'_>) {
        let (session, name) = (&self.session, self.names.first());
        let offset = task.offset.saturating_add(task.done.into());
        match task.operation {
            Operation::Lookup => {
                match self.names.component(task.done) {
                    Some((b"..", _)) => out.word(LOOKUPP),
                    Some((name, _)) => {
                        out.word(LOOKUP);
                        out.opaque(name);
                    }
                    None => {}
                }
                ask_for_handle_and_attributes(out);
            }
            Operation::Create | Operation::CreateExclusive => {
                out.words(&[OPEN, 0, SHARE_ACCESS_WRITE | SHARE_ACCESS_WANT_NO_DELEG, 0]);
                out.long(session.client_id);
                out.opaque(MACHINE);
                // OPEN4_CREATE, and then UNCHECKED4 or GUARDED4.
                out.words(&[1, (task.operation == Operation::CreateExclusive).into()]);
                put_attributes(task, out);
                // CLAIM_NULL.
                out.word(0);
                out.opaque(name);
                out.words(&[CLOSE, 0]);
                out.words(&CURRENT_STATEID);
                ask_for_handle_and_attributes(out);
            }
            Operation::MakeDirectory => {
                out.words(&[CREATE, NF4DIR]);
                out.opaque(name);
                put_attributes(task, out);
                ask_for_handle_and_attributes(out);
            }
            Operation::Rename => {
                out.word(SAVEFH);
                put_handle(&self.names.target, out);
                out.word(RENAME);
                out.opaque(name);
                out.opaque(self.names.second());
            }
            Operation::Remove => {
                out.word(REMOVE);
                out.opaque(name);
            }
            Operation::List => {
                out.word(READDIR);
                out.long(task.offset);
                out.long(task.verifier);
                out.words(&[task.asked, task.asked]);
                out.bitmap(Attributes::WANTED_OF_ENTRIES);
            }
            Operation::Read | Operation::Write => {
                let is_write = task.operation == Operation::Write;
                out.word(if is_write { WRITE } else { READ });
                out.words(&ANONYMOUS_STATEID);
                out.long(offset);
                if is_write {
                    out.word(if task.asks_for_stable { FILE_SYNC } else { UNSTABLE });
                }
                out.word(task.asked);
            }
            // An offset and a count of 0 stand for the whole file.
            Operation::Commit => out.words(&[COMMIT, 0, 0, 0]),
            Operation::SetAttributes => {
                out.word(SETATTR);
                out.words(&ANONYMOUS_STATEID);
                put_attributes(task, out);
            }
            Operation::ExchangeId => {
                out.word(EXCHANGE_ID);
                out.long(self.identity.verifier);
                out.opaque(self.identity.owner());
                // No state protection, and no implementation ID.
                out.words(&[EXCHGID_FLAG_USE_NON_PNFS, 0, 0]);
            }
            Operation::CreateSession => {
                let longest = self.max_transfer.saturating_add(AROUND_DATA);
                out.word(CREATE_SESSION);
                out.long(session.client_id);
                out.words(&[session.create_sequence, 0, 0, longest, longest]);
                out.words(&[CACHED_REPLY, MOST_OPERATIONS, self.slots.len() as u32, 0]);
                // The backchannel is never bound, but servers check its limits, its program and its
                // one security flavour, which is AUTH_NONE.
                out.words(&[0, 4096, 4096, 0, 2, 1, 0, 0x4000_0000, 1, 0]);
            }
            Operation::ReclaimComplete => {
                out.words(&[RECLAIM_COMPLETE, 0, PUTROOTFH, GETATTR]);
                out.bitmap(ATTRIBUTE_LEASE_TIME);
            }
            Operation::Renew => {}
            Operation::DestroySession => {
                out.word(DESTROY_SESSION);
                out.words(&session.id);
            }
            Operation::DestroyClientId => {
                out.word(DESTROY_CLIENTID);
                out.long(session.client_id);
            }
        }
    }
}
