//! Reading the results of operations.

use super::encode::AROUND_DATA;
use super::*;
use crate::numbers::*;
use crate::xdr::Reader;

const PAGE: u32 = 4096;

/// The results of a COMPOUND.
pub(super) struct Results<'a> {
    from: Reader<'a>,
    status: u32,
    left: u32,
    /// The length of the data that is in the caller's buffer, and not in the reply.
    placed: Option<usize>,
}

impl<'a> Results<'a> {
    pub fn new(results: &'a [u8], placed: Option<usize>) -> Self {
        let mut from = Reader::new(results);
        let status = from.word();
        from.opaque();
        Self { left: from.word(), from, status, placed }
    }

    /// Reads the status of the next operation, which has to be `expected`.
    fn next(&mut self, expected: u32) -> Result<&mut Reader<'a>, Error> {
        let status = match self.left.checked_sub(1) {
            // A COMPOUND that fails as a whole, as for its minor version, has no results.
            None => {
                self.from.require(self.status != 0);
                self.status
            }
            Some(left) => {
                self.left = left;
                let (operation, status) = (self.from.word(), self.from.word());
                self.from.require(operation == expected || status != 0);
                status
            }
        };
        self.check()?;
        if status == 0 { Ok(&mut self.from) } else { Err(Error::Status(Status(status))) }
    }

    fn check(&self) -> Result<(), Error> {
        if self.from.is_valid() { Ok(()) } else { Err(Error::BadReply) }
    }

    fn put_handle(&mut self, handle: &Handle) -> Result<(), Error> {
        self.next(if handle.as_bytes().is_empty() { PUTROOTFH } else { PUTFH }).map(drop)
    }

    /// Reads SEQUENCE's results, which have to be for this call.
    pub fn sequence(&mut self, session: &Session, slot: u16, sequence: u32) -> Result<(), Error> {
        let from = self.next(SEQUENCE)?;
        for expected in session.id.into_iter().chain([sequence, slot.into()]) {
            let word = from.word();
            from.require(word == expected);
        }
        // The server's wishes for fewer slots, and flags about state that we never have.
        from.take(12);
        self.check()
    }

    fn open(&mut self) -> Result<(), Error> {
        let from = self.next(OPEN)?;
        // The stateid, the directory's change and the flags.
        from.take(16 + 20 + 4);
        from.bitmap();
        // We have asked for no delegation, and have no backchannel. Two reasons for none have a flag.
        let delegation = from.word();
        from.require(delegation == 0 || delegation == OPEN_DELEGATE_NONE_EXT);
        if delegation != 0 && matches!(from.word(), 1 | 2) {
            from.word();
        }
        Ok(())
    }

    fn handle_and_attributes(&mut self) -> Result<(Handle, Attributes), Error> {
        let handle = Handle::new(self.next(GETFH)?.opaque()).filter(|found| *found != Handle::ROOT);
        let attributes = Attributes::read(self.next(GETATTR)?);
        self.check()?;
        Ok((handle.ok_or(Error::BadReply)?, attributes))
    }

    fn lease(&mut self) -> Result<u32, Error> {
        self.next(PUTROOTFH)?;
        let from = self.next(GETATTR)?;
        let (given, lease) = (from.bitmap(), Reader::new(from.opaque()).word());
        from.require(given == ATTRIBUTE_LEASE_TIME && lease > 0);
        self.check().map(|()| lease)
    }
}

/// Bytes for the task's buffer, if the reply has any.
type Decoded<'a> = Result<Option<Delivery<'a>>, Error>;

fn list<'a>(task: &mut Task, results: &mut Results<'a>) -> Decoded<'a> {
    let from = results.next(READDIR)?;
    let verifier = from.long();
    let all = from.rest();
    let mut entries = Entries { reader: from.clone(), last_cookie: None };
    entries.by_ref().for_each(drop);
    *from = entries.reader;
    let len = all.len().saturating_sub(from.rest().len());
    let at_end = from.flag();
    // A listing that neither ends nor moves on would be asked for again and again.
    let cookie = entries.last_cookie.unwrap_or(task.offset);
    from.require(len <= task.len as usize && (at_end || cookie != task.offset));
    results.check()?;
    (task.offset, task.verifier, task.at_end, task.done) = (cookie, verifier, at_end, len as u32);
    task.end(None);
    Ok(all.get(..len).map(|data| Delivery { data, location: task.location }))
}

fn read<'a>(task: &mut Task, results: &mut Results<'a>) -> Decoded<'a> {
    let placed = results.placed.take();
    let from = results.next(READ)?;
    let (at_end, len) = (from.flag(), from.word());
    from.require(len <= task.asked && placed.is_none_or(|placed| placed == len as usize));
    let location = task.part(len).location;
    let delivery = placed.is_none().then(|| Delivery { data: from.padded(len as usize), location });
    results.check()?;
    task.advance(task.done.saturating_add(len));
    task.at_end = at_end;
    match len {
        _ if at_end || task.left() == 0 => task.end(None),
        0 => return Err(Error::Status(Status::DELAY)),
        _ => task.go_on(),
    }
    Ok(delivery)
}

fn write(task: &mut Task, results: &mut Results<'_>, now: Instant) -> Result<(), Error> {
    let from = results.next(WRITE)?;
    let (len, stability, verifier) = (from.word(), from.word(), from.long());
    from.require(len <= task.asked && stability <= FILE_SYNC);
    results.check()?;
    if len == 0 {
        return Err(Error::Status(Status::DELAY));
    }
    if task.has_unstable_data && verifier != task.verifier {
        task.rewrite(now);
        return Ok(());
    }
    // DATA_SYNC leaves the file's new length unstable on some servers, so it needs a COMMIT too.
    task.has_unstable_data |= stability != FILE_SYNC;
    task.verifier = verifier;
    task.advance(task.done.saturating_add(len));
    match task.left() {
        1.. => task.go_on(),
        0 if task.has_unstable_data => task.stage = Stage::Unstable,
        0 => task.end(None),
    }
    Ok(())
}

impl<T: DerefMut<Target = [Slot]>> Client<T> {
    /// Reads what follows SEQUENCE, and moves the task on.
    pub(super) fn decode<'a>(&mut self, task: &mut Task, results: &mut Results<'a>) -> Decoded<'a> {
        if task.operation.is_about_a_file() {
            results.put_handle(&task.handle)?;
        }
        match task.operation {
            Operation::List => return list(task, results),
            Operation::Read => return read(task, results),
            Operation::Write => return write(task, results, self.now).map(|()| None),
            Operation::Lookup => return self.look_up(task, results).map(|()| None),
            Operation::Create | Operation::CreateExclusive | Operation::MakeDirectory => {
                self.create(task, results)?;
            }
            Operation::Rename => {
                results.next(SAVEFH)?;
                results.put_handle(&self.names.target)?;
                results.next(RENAME)?;
            }
            Operation::Remove => _ = results.next(REMOVE)?,
            Operation::SetAttributes => _ = results.next(SETATTR)?,
            Operation::Commit => task.verifier = results.next(COMMIT)?.long(),
            Operation::ExchangeId => {
                let from = results.next(EXCHANGE_ID)?;
                (self.session.client_id, self.session.create_sequence) = (from.long(), from.word());
            }
            Operation::CreateSession => self.create_session(results)?,
            Operation::ReclaimComplete => {
                // After a retransmission it may be complete already. The root may be closed to us.
                self.session.lease = match results.next(RECLAIM_COMPLETE) {
                    Ok(_) => results.lease().unwrap_or(Session::SHORT_LEASE),
                    Err(Error::Status(Status::COMPLETE_ALREADY)) => Session::SHORT_LEASE,
                    Err(error) => return Err(error),
                };
            }
            Operation::Renew => {}
            Operation::DestroySession => _ = results.next(DESTROY_SESSION)?,
            Operation::DestroyClientId => _ = results.next(DESTROY_CLIENTID)?,
        }
        results.check()?;
        task.end(None);
        Ok(None)
    }

    fn look_up(&mut self, task: &mut Task, results: &mut Results<'_>) -> Result<(), Error> {
        let component = self.names.component(task.done);
        if let Some((name, _)) = component {
            results.next(if name == b".." { LOOKUPP } else { LOOKUP })?;
        }
        let end = component.map_or(task.done, |(_, end)| end);
        (task.handle, self.names.attributes) = results.handle_and_attributes()?;
        task.advance(end);
        if self.names.component(end).is_some() {
            task.go_on()
        } else {
            task.end(None)
        }
        Ok(())
    }

    fn create(&mut self, task: &mut Task, results: &mut Results<'_>) -> Result<(), Error> {
        let is_directory = task.operation == Operation::MakeDirectory;
        if is_directory {
            let from = results.next(CREATE)?;
            from.take(20);
            from.bitmap();
        } else {
            results.open()?;
        }
        // It exists now. If the server puts the rest off, only that is tried again.
        task.operation = Operation::Lookup;
        if !is_directory {
            results.next(CLOSE)?.take(16);
        }
        (task.handle, self.names.attributes) = results.handle_and_attributes()?;
        Ok(())
    }

    fn create_session(&mut self, results: &mut Results<'_>) -> Result<(), Error> {
        let from = results.next(CREATE_SESSION)?;
        self.session.id = [(); 4].map(|()| from.word());
        // The sequence ID, the flags and the header padding.
        from.take(12);
        let longest = from.word().min(from.word());
        from.take(8);
        self.session.slots = from.word().min(self.slots.len() as u32) as u16;
        let mut room = longest.saturating_sub(AROUND_DATA);
        // Linux's limit is not a number of pages, and a server must read a page to write a part of it.
        if (PAGE..self.max_transfer).contains(&room) {
            room &= !(PAGE - 1);
        }
        self.session.max_transfer = room.min(self.max_transfer);
        from.require(self.session.slots > 0 && self.session.max_transfer > 0);
        Ok(())
    }
}
