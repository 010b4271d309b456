//! RPC over TCP: record marking (RFC 5531, section 11), without blocking and in bounded memory.

use crate::{Bytes, MessageBuffer, SendError};
use bytes::Buf;
use memmap2::{Advice, MmapMut};
use nfsrdma_core::rpc::relay::ATTRIBUTES_LEN;
use std::io::{self, ErrorKind, IoSlice, Read, Write};

const LAST_FRAGMENT: u32 = 1 << 31;
/// How much is read at once when the length of what comes next is not known.
const READ_AHEAD: usize = 16 * 1024;
/// The same after a long record. The next is likely to be long too, and what is read ahead is copied.
const SHORT_READ_AHEAD: usize = 128;
/// What is kept of a record that is too long: its XID and direction.
const KEPT_PREFIX: usize = 8;

/// A buffer that takes memory only as it is used. It is mapped whole when a client is admitted, so
/// that a limit on memory refuses a new client and cannot fail an old one.
fn map_buffer(len: usize) -> io::Result<MmapMut> {
    let buffer = MmapMut::map_anon(len)?;
    // A huge page would make an idle client cost 2 MiB. A kernel without them refuses the advice.
    buffer.advise(Advice::NoHugePage).ok();
    Ok(buffer)
}

#[derive(Debug, PartialEq)]
pub(super) enum Input<'a> {
    Record(&'a [u8]),
    /// The start of a record that was over the limit. The rest has been skipped.
    TooLong(&'a [u8]),
    /// The stream has no whole record yet.
    Blocked,
    /// The next record waits for registered memory to be read into.
    NoRoom,
    /// It stopped to let other sessions run, and must be called again.
    Yielded,
    Closed,
}

pub(super) struct Reader {
    limit: usize,
    /// Bytes read ahead, and the range of them that is still to be used.
    ahead: Box<[u8]>,
    unused: std::ops::Range<usize>,
    /// The record so far is the first `len` bytes of `in_place`, or else of `own`.
    own: MmapMut,
    /// Registered memory, which a long record of one fragment is read straight into.
    in_place: Option<MessageBuffer>,
    wants_room: bool,
    read_ahead: usize,
    len: usize,
    /// The bytes of the current fragment that are yet to be taken.
    fragment_left: usize,
    is_last_fragment: bool,
    too_long: bool,
    /// Whether a fragment of the record has begun.
    has_begun: bool,
    /// It grows whenever the reader gets further.
    pub total: u64,
}

impl Reader {
    pub fn new(limit: usize) -> io::Result<Self> {
        Ok(Self {
            limit,
            ahead: vec![0; READ_AHEAD].into(),
            unused: 0..0,
            own: map_buffer(limit + ATTRIBUTES_LEN)?,
            in_place: None,
            wants_room: false,
            read_ahead: READ_AHEAD,
            len: 0,
            fragment_left: 0,
            is_last_fragment: false,
            too_long: false,
            has_begun: false,
            total: 0,
        })
    }

    /// Whether it holds no part of any record.
    pub fn is_empty(&self) -> bool {
        !self.has_begun && self.unused.is_empty()
    }

    /// Whether [`Self::peek`] has a record to give.
    pub fn has_record(&self) -> bool {
        self.fragment_left == 0 && self.is_last_fragment
    }

    /// Whether it is the RDMA side that keeps it from reading on.
    pub fn waits_for_rdma(&self) -> bool {
        self.has_record() || self.wants_room
    }

    fn storage(&mut self) -> &mut [u8] {
        self.in_place.as_deref_mut().unwrap_or(&mut self.own)
    }

    /// The record that [`Self::peek`] has given.
    pub fn record(&mut self) -> &mut [u8] {
        let len = self.len;
        &mut self.storage()[..len]
    }

    /// That record, if it is in registered memory. Nothing can be inserted afterwards.
    pub fn buffer(&mut self) -> Option<&mut MessageBuffer> {
        let buffer = self.in_place.as_mut()?;
        buffer.truncate(self.len);
        Some(buffer)
    }

    /// The length of that record, even once its buffer has been sent.
    pub fn record_len(&self) -> usize {
        self.len
    }

    /// Forgets what it has read, for a new stream.
    pub fn clear(&mut self) {
        self.consume();
        self.unused = 0..0;
    }

    /// Inserts attributes into the record. There is room to do that once.
    pub fn insert(&mut self, offset: usize, attributes: &[u8; ATTRIBUTES_LEN]) {
        let len = self.len;
        self.storage().copy_within(offset..len, offset + ATTRIBUTES_LEN);
        self.storage()[offset..][..ATTRIBUTES_LEN].copy_from_slice(attributes);
        self.len += ATTRIBUTES_LEN;
    }

    /// The next record. It is given again until [`Self::consume`]. `allocate` is asked for registered
    /// memory for a long one. Its [`SendError::Busy`] is waited for, and after any other error the
    /// record is read into the reader's own memory.
    pub fn peek(
        &mut self,
        stream: &mut impl Read,
        mut allocate: impl FnMut(usize) -> Result<MessageBuffer, SendError>,
    ) -> io::Result<Input<'_>> {
        for _ in 0..4096 {
            if self.has_record() {
                let input = if self.too_long { Input::TooLong } else { Input::Record };
                return Ok(input(self.record()));
            }
            if self.wants_room {
                match allocate(self.fragment_left + ATTRIBUTES_LEN) {
                    Err(SendError::Busy) => return Ok(Input::NoRoom),
                    buffer => self.in_place = buffer.ok(),
                }
                self.wants_room = false;
            }
            match self.step(stream) {
                Ok(0) => return Ok(Input::Closed),
                Ok(taken) => self.total += taken as u64,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Input::Blocked),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                Err(_) => {}
            }
        }
        Ok(Input::Yielded)
    }

    pub fn consume(&mut self) {
        self.in_place = None;
        self.wants_room = false;
        self.len = 0;
        self.fragment_left = 0;
        self.is_last_fragment = false;
        self.too_long = false;
        self.has_begun = false;
    }

    /// Takes some bytes, and returns how many. Zero is the end of the stream.
    fn step(&mut self, stream: &mut impl Read) -> io::Result<usize> {
        let left = self.fragment_left;
        let unused = &self.ahead[self.unused.clone()];
        if let (0, Some(mark)) = (left, unused.first_chunk()) {
            self.start_fragment(u32::from_be_bytes(*mark));
            self.unused.start += 4;
            return Ok(4);
        }
        let end = if self.too_long { KEPT_PREFIX } else { self.len + left };
        let room = &mut self.in_place.as_deref_mut().unwrap_or(&mut self.own)[self.len..end];
        let taken = if left > 0 && !unused.is_empty() {
            let taken = left.min(unused.len());
            let kept = taken.min(room.len());
            room[..kept].copy_from_slice(&unused[..kept]);
            self.unused.start += taken;
            taken
        } else if left >= self.read_ahead && !self.too_long {
            stream.read(room)?
        } else {
            let kept = self.unused.len();
            self.ahead.copy_within(self.unused.clone(), 0);
            self.unused = 0..kept;
            let read = stream.read(&mut self.ahead[kept..self.read_ahead])?;
            self.unused.end += read;
            return Ok(read);
        };
        self.len = (self.len + taken).min(end);
        self.fragment_left = left - taken;
        Ok(taken)
    }

    fn start_fragment(&mut self, mark: u32) {
        self.fragment_left = (mark & !LAST_FRAGMENT) as usize;
        self.is_last_fragment = mark & LAST_FRAGMENT != 0;
        self.too_long |= self.len + self.fragment_left > self.limit;
        let is_whole = self.len == 0 && self.is_last_fragment && !self.too_long;
        self.wants_room = is_whole && self.fragment_left > READ_AHEAD;
        self.read_ahead = if self.wants_room { SHORT_READ_AHEAD } else { READ_AHEAD };
        self.has_begun = true;
        if self.too_long {
            self.len = self.len.min(KEPT_PREFIX);
        }
    }
}

/// Holds what a full socket has not taken of one record, where that record lies.
#[derive(Default)]
pub(super) struct Writer {
    mark: [u8; 4],
    /// How much of the mark is yet to be written.
    mark_left: usize,
    rest: Bytes,
    /// The bytes that the stream has taken so far.
    pub total: u64,
}

impl Writer {
    pub fn is_empty(&self) -> bool {
        self.mark_left == 0 && self.rest.is_empty()
    }

    /// Writes a record. Call it only when the writer is empty.
    pub fn write(&mut self, stream: &mut impl Write, record: Bytes) -> io::Result<()> {
        self.mark = (LAST_FRAGMENT | record.len() as u32).to_be_bytes();
        self.mark_left = self.mark.len();
        self.rest = record;
        self.flush(stream).map(drop).inspect_err(|_| self.discard())
    }

    fn discard(&mut self) {
        self.mark_left = 0;
        self.rest = Bytes::new();
    }

    /// Returns whether everything has been written.
    pub fn flush(&mut self, stream: &mut impl Write) -> io::Result<bool> {
        while !self.is_empty() {
            let parts = [&self.mark[4 - self.mark_left..], &self.rest].map(IoSlice::new);
            let Some(written) = without_blocking(stream.write_vectored(&parts))? else {
                return Ok(false);
            };
            let of_mark = written.min(self.mark_left);
            self.mark_left -= of_mark;
            self.rest.advance(written - of_mark);
            self.total += written as u64;
        }
        // Even when it is empty, it holds its chunk buffer.
        self.discard();
        Ok(true)
    }
}

fn without_blocking(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Ok(0) => Err(ErrorKind::WriteZero.into()),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Moves at most `step` bytes, and blocks on every other call.
    struct Trickle {
        bytes: std::collections::VecDeque<u8>,
        step: usize,
        blocked: bool,
    }

    impl Trickle {
        fn allowance(&mut self, wanted: usize) -> io::Result<usize> {
            self.blocked = !self.blocked;
            if self.blocked { Err(ErrorKind::WouldBlock.into()) } else { Ok(wanted.min(self.step)) }
        }
    }

    impl Read for Trickle {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            let len = self.allowance(out.len())?;
            self.bytes.read(&mut out[..len])
        }
    }

    impl Write for Trickle {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let len = self.allowance(bytes.len())?;
            self.bytes.write(&bytes[..len])
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn read_all(stream: &mut Trickle, limit: usize) -> Vec<(bool, Vec<u8>)> {
        let mut reader = Reader::new(limit).unwrap();
        let mut records = Vec::new();
        let mut is_busy = false;
        loop {
            // Every other request for memory has to wait.
            let allocate = |len| {
                is_busy = !is_busy;
                if is_busy {
                    Err(SendError::Busy)
                } else {
                    Ok(MessageBuffer::on_heap(vec![9; len]))
                }
            };
            match reader.peek(stream, allocate).unwrap() {
                Input::Record(record) => records.push((true, record.to_vec())),
                Input::TooLong(start) => records.push((false, start.to_vec())),
                Input::Blocked | Input::NoRoom | Input::Yielded => continue,
                Input::Closed => break,
            }
            reader.consume();
        }
        records
    }

    #[test]
    fn records_survive_any_split_of_the_stream() {
        let records: Vec<Vec<u8>> =
            [0, 1, 40, 70_000, 3].map(|len| (0..len).map(|n| (n % 251) as u8).collect()).into();
        for step in [1, 3, 4, 5, 4096, 1 << 20] {
            let mut stream = Trickle { bytes: [].into(), step, blocked: false };
            let mut writer = Writer::default();
            for record in &records {
                writer.write(&mut stream, record.clone().into()).unwrap();
                while !writer.flush(&mut stream).unwrap() {}
            }
            let expected: Vec<_> = records.iter().map(|record| (true, record.clone())).collect();
            assert_eq!(read_all(&mut stream, 70_000), expected);
        }
    }

    #[test]
    fn fragments_are_joined_and_a_long_record_is_skipped_but_for_its_start() {
        let fragment = |last: u32, bytes: &[u8]| {
            [&(last << 31 | bytes.len() as u32).to_be_bytes(), bytes].concat()
        };
        let parts = [
            fragment(0, b"abc"),
            fragment(0, b""),
            fragment(1, b"def"),
            fragment(0, b"0123"),
            fragment(1, &[b'x'; 50_000]),
            fragment(1, b"next"),
        ];
        for step in [1, 7, 1 << 20] {
            let mut stream = Trickle { bytes: parts.concat().into(), step, blocked: false };
            let expected = [
                (true, b"abcdef".to_vec()),
                (false, b"0123xxxx".to_vec()),
                (true, b"next".to_vec()),
            ];
            assert_eq!(read_all(&mut stream, 100), expected);
        }
    }
}
