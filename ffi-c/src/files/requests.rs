//! A file client's requests and completions.

use super::create::{Files, Trouble, nfsrdma_files, with_files};
use crate::arguments::{Out, Prefixed, checked, end_of, read, slice, span};
use crate::memory::Pointers;
use crate::result::{Outcome, finish, nfsrdma_result, nfsrdma_result::*, valid};
use ::nfsrdma_files::{
    Attributes, Buffer, Completion, Cursor, Entries, Error, Handle, Kind, MAX_PATH, Request,
    SubmitError,
};
use core::ffi::{c_char, c_void};

/// Gives the handle and attributes of the path `name`, which starts at `handle` and may be empty.
pub const NFSRDMA_FILES_LOOKUP: u32 = 1;
/// Puts some of a directory's entries into `buffer`, for `nfsrdma_files_next_entry`. Repeat it with the
/// completion's `cursor` until `at_end`. With 512 bytes there is room for any one entry.
pub const NFSRDMA_FILES_LIST: u32 = 2;
/// Makes an empty file of `name` and `mode` in a directory, and gives its handle and attributes. One that
/// exists is given unchanged, unless the flags have NFSRDMA_FILES_EXCLUSIVE.
pub const NFSRDMA_FILES_CREATE: u32 = 3;
/// Likewise makes a directory, which must not exist.
pub const NFSRDMA_FILES_MKDIR: u32 = 4;
/// Fills `buffer` from `offset` on. The completion's `len` is shorter only at the end of the file.
pub const NFSRDMA_FILES_READ: u32 = 5;
/// Writes all of `buffer` at `offset`, and completes once that is on stable storage.
pub const NFSRDMA_FILES_WRITE: u32 = 6;
/// Sends a COMMIT for the whole file now. Writes need none: the client sends theirs.
pub const NFSRDMA_FILES_COMMIT: u32 = 7;
/// Sets the length to `offset` with NFSRDMA_FILES_SET_SIZE, and `mode` with NFSRDMA_FILES_SET_MODE.
pub const NFSRDMA_FILES_SETATTR: u32 = 8;
/// Moves `name` in `handle` to `new_name` in `new_directory`, and replaces what was there.
pub const NFSRDMA_FILES_RENAME: u32 = 9;
/// Removes the file or empty directory `name` in `handle`.
pub const NFSRDMA_FILES_REMOVE: u32 = 10;

/// A flag for NFSRDMA_FILES_CREATE.
pub const NFSRDMA_FILES_EXCLUSIVE: u32 = 1;
/// A flag for NFSRDMA_FILES_SETATTR.
pub const NFSRDMA_FILES_SET_SIZE: u32 = 2;
/// A flag for NFSRDMA_FILES_SETATTR.
pub const NFSRDMA_FILES_SET_MODE: u32 = 4;

/// The server has answered with an error, which is in `status`.
pub const NFSRDMA_FILES_STATUS: u32 = 1;
/// The request has made no progress for `patience_ms`.
pub const NFSRDMA_FILES_TIMED_OUT: u32 = 2;
/// `nfsrdma_files_cancel` has ended it.
pub const NFSRDMA_FILES_CANCELLED: u32 = 3;
/// The session ended before the reply to an exclusive create, a new directory, a rename or a remove. The
/// client does not repeat those: look the name up to learn what happened.
pub const NFSRDMA_FILES_MAY_HAVE_RUN: u32 = 4;
/// The call was refused, or its reply is malformed.
pub const NFSRDMA_FILES_FAILED: u32 = 5;

/// A regular file.
pub const NFSRDMA_KIND_FILE: u32 = 1;
/// A directory.
pub const NFSRDMA_KIND_DIRECTORY: u32 = 2;
/// A symbolic link, which the client does not follow.
pub const NFSRDMA_KIND_LINK: u32 = 5;

/// A server's file handle. One that is all zeros is the root of its exports. It never grows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct nfsrdma_file_handle {
    /// How many of the bytes count.
    pub len: u32,
    /// The bytes.
    pub bytes: [u8; 128],
}

/// A file's attributes. It never grows.
#[repr(C)]
pub struct nfsrdma_file_attributes {
    /// An NFSRDMA_KIND_*, or 0 for another.
    pub kind: u32,
    /// Its permission bits.
    pub mode: u32,
    /// Its length in bytes.
    pub length: u64,
    /// When it was last written, in seconds since 1970.
    pub modified: i64,
}

/// One thing for a file client to do. Requests that are pending together run in any order.
#[repr(C)]
pub struct nfsrdma_files_request {
    /// Its sizeof.
    pub size: u32,
    /// NFSRDMA_FILES_LOOKUP or one of the operations after it.
    pub operation: u32,
    /// Any number, which its completion will have.
    pub id: u64,
    /// A place in a file, or a length.
    pub offset: u64,
    /// Where a listing goes on. Zeros are its start.
    pub cursor: [u64; 2],
    /// The operation's flags.
    pub flags: u32,
    /// Permission bits.
    pub mode: u32,
    /// The file or directory, which is copied, or null for the root.
    pub handle: *const nfsrdma_file_handle,
    /// A name of up to 255 bytes or a path of up to 510, which is copied.
    pub name: *const c_char,
    /// As `handle`.
    pub new_directory: *const nfsrdma_file_handle,
    /// As `name`.
    pub new_name: *const c_char,
    /// Any memory. It is the client's, and the server can reach it, until the request completes.
    pub buffer: *mut c_void,
    /// Its length, below 4 GiB.
    pub len: usize,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers and raw pointers, which are
// valid for any bytes.
unsafe impl Prefixed for nfsrdma_files_request {
    const FIRST: usize = end_of!(len);
}

/// The end of a request.
#[repr(C)]
pub struct nfsrdma_files_completion {
    /// Its sizeof.
    pub size: u32,
    /// 0, or NFSRDMA_FILES_STATUS or one of the failures after it. `nfsrdma_files_last_error` has a text.
    pub failure: u32,
    /// The request's.
    pub id: u64,
    /// Where a listing goes on.
    pub cursor: [u64; 2],
    /// Those of the file that was found or made.
    pub attributes: nfsrdma_file_attributes,
    /// For NFSRDMA_FILES_STATUS: the `nfsstat4`, such as 2 for no such file.
    pub status: u32,
    /// The bytes that were read, written or listed.
    pub len: u32,
    /// Not 0 if the end of the file or directory was reached.
    pub at_end: u32,
    /// The file that was found or made.
    pub handle: nfsrdma_file_handle,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_files_completion {
    const FIRST: usize = end_of!(handle);
}

/// One entry of a directory.
#[repr(C)]
pub struct nfsrdma_files_entry {
    /// Its sizeof.
    pub size: u32,
    /// Always 0.
    pub reserved: u32,
    /// Its attributes.
    pub attributes: nfsrdma_file_attributes,
    /// Its name, within the listing and with no NUL after it. It is never empty, `.` or `..`, and has no
    /// `/` or NUL.
    pub name: *const c_char,
    /// The name's length.
    pub name_len: usize,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers and a raw pointer, which are
// valid for any bytes.
unsafe impl Prefixed for nfsrdma_files_entry {
    const FIRST: usize = end_of!(name_len);
}

impl From<Attributes> for nfsrdma_file_attributes {
    fn from(Attributes { kind, size, mode, modified, .. }: Attributes) -> Self {
        let kind = match kind {
            Kind::File => NFSRDMA_KIND_FILE,
            Kind::Directory => NFSRDMA_KIND_DIRECTORY,
            Kind::Link => NFSRDMA_KIND_LINK,
            _ => 0,
        };
        Self { kind, mode, length: size, modified }
    }
}

/// # Safety
///
/// `handle` is null or readable.
unsafe fn read_handle(handle: *const nfsrdma_file_handle) -> Outcome<Handle> {
    if handle.is_null() {
        return Ok(Handle::ROOT);
    }
    // SAFETY: `checked` has refused a misaligned pointer, and this function requires it to be readable.
    let given = unsafe { checked(handle)?.as_ref() };
    valid(given.bytes.get(..given.len as usize).and_then(Handle::new), "handle")
}

/// One that is too long is cut off just after the limit, and so is refused later.
///
/// # Safety
///
/// `name` is null, or a string that stays readable for `'a`.
unsafe fn read_name<'a>(name: *const c_char) -> Outcome<&'a [u8]> {
    // SAFETY: this function requires a string, and the search stops at its NUL. The reads are volatile
    // so that the compiler does not make a call of `strlen`, which the archive must not need.
    unsafe {
        let is_text = |nth: &usize| !name.is_null() && name.add(*nth).read_volatile() != 0;
        slice(name.cast(), (0..MAX_PATH + 1).take_while(is_text).count())
    }
}

/// # Safety
///
/// `request` is as `nfsrdma_files_submit` requires.
unsafe fn submit(
    files: &mut Files,
    request: *const nfsrdma_files_request,
) -> Outcome<Result<(), SubmitError>> {
    // SAFETY: this function requires the request, its handles and its names to be readable.
    let (given, handle, new_directory, name, new_name) = unsafe {
        let given = read(request)?;
        let names = (read_name(given.name)?, read_name(given.new_name)?);
        let handles = (read_handle(given.handle)?, read_handle(given.new_directory)?);
        (given, handles.0, handles.1, names.0, names.1)
    };
    let location = span(given.buffer.cast::<u8>(), given.len)?.as_ptr().expose_provenance() as u64;
    let buffer = Buffer { location, len: valid(given.len.try_into().ok(), "len")? };
    let nfsrdma_files_request { offset, mode, flags, cursor: [cookie, verifier], .. } = given;
    let (file, directory, has) = (&handle, &handle, |flag: u32| flags & flag != 0);
    let known_flags = match given.operation {
        NFSRDMA_FILES_CREATE => NFSRDMA_FILES_EXCLUSIVE,
        NFSRDMA_FILES_SETATTR => NFSRDMA_FILES_SET_SIZE | NFSRDMA_FILES_SET_MODE,
        _ => 0,
    };
    valid((flags & !known_flags == 0).then_some(()), "flags")?;
    let request = match given.operation {
        NFSRDMA_FILES_LOOKUP => Request::Lookup { from: directory, path: name },
        NFSRDMA_FILES_LIST => {
            Request::List { directory, cursor: Cursor { cookie, verifier }, buffer }
        }
        NFSRDMA_FILES_CREATE => {
            Request::Create { directory, name, mode, exclusive: has(NFSRDMA_FILES_EXCLUSIVE) }
        }
        NFSRDMA_FILES_MKDIR => Request::MakeDirectory { directory, name, mode },
        NFSRDMA_FILES_READ => Request::Read { file, offset, buffer },
        NFSRDMA_FILES_WRITE => Request::Write { file, offset, data: buffer },
        NFSRDMA_FILES_COMMIT => Request::Commit { file },
        NFSRDMA_FILES_SETATTR => Request::SetAttributes {
            file,
            size: has(NFSRDMA_FILES_SET_SIZE).then_some(offset),
            mode: has(NFSRDMA_FILES_SET_MODE).then_some(mode),
        },
        NFSRDMA_FILES_RENAME => {
            Request::Rename { from: (directory, name), to: (&new_directory, new_name) }
        }
        NFSRDMA_FILES_REMOVE => Request::Remove { directory, name },
        _ => valid(None, "operation")?,
    };
    Ok(files.client.submit(&mut Pointers, given.id, &request))
}

/// Takes a request, for which exactly one completion follows. It gives NFSRDMA_AGAIN while `max_requests`
/// are pending, or if this one has a name and so has a pending one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_submit(
    files: *mut nfsrdma_files,
    request: *const nfsrdma_files_request,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other
    // thread, that `request`, its handles and its names are readable, and that its buffer stays valid
    // until it completes.
    unsafe {
        with_files(files, |files| {
            let (result, trouble) = match submit(files, request) {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(SubmitError::Busy)) => return Err(NFSRDMA_AGAIN.into()),
                Ok(Err(why @ SubmitError::Closed)) => {
                    (NFSRDMA_ERR_WRONG_STATE, Trouble::Refused(why))
                }
                Ok(Err(why)) => (NFSRDMA_ERR_INVALID, Trouble::Refused(why)),
                Err(fault) => (fault.0, Trouble::Call(fault)),
            };
            files.last_error = trouble;
            Err(result.into())
        })
    }
}

fn describe(Completion { id, result, .. }: Completion) -> nfsrdma_files_completion {
    let mut out = nfsrdma_files_completion { id, ..Prefixed::zeroed() };
    match result {
        Ok(done) => {
            (out.cursor, out.attributes) =
                ([done.cursor.cookie, done.cursor.verifier], done.attributes.into());
            (out.len, out.at_end) = (done.len, done.at_end.into());
            out.handle.len = done.handle.as_bytes().len() as u32;
            out.handle
                .bytes
                .iter_mut()
                .zip(done.handle.as_bytes())
                .for_each(|(to, from)| *to = *from);
        }
        Err(Error::Status(status)) => (out.failure, out.status) = (NFSRDMA_FILES_STATUS, status.0),
        Err(Error::TimedOut(_)) => out.failure = NFSRDMA_FILES_TIMED_OUT,
        Err(Error::Cancelled) => out.failure = NFSRDMA_FILES_CANCELLED,
        Err(Error::MayHaveRun) => out.failure = NFSRDMA_FILES_MAY_HAVE_RUN,
        Err(_) => out.failure = NFSRDMA_FILES_FAILED,
    }
    out
}

/// Takes the next completion, or gives NFSRDMA_AGAIN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_poll(
    files: *mut nfsrdma_files,
    completion: *mut nfsrdma_files_completion,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other
    // thread, and that `completion` is writable for its `size`.
    unsafe {
        with_files(files, |files| {
            let (out, done) =
                (Out::prefixed(completion)?, files.client.poll().ok_or(NFSRDMA_AGAIN)?);
            files.last_error = done.result.err().map_or(files.last_error, Trouble::Failed);
            out.put(describe(done))
        })
    }
}

/// Gives the entry at `*position` of the `len` bytes that a listing has put in its buffer, and moves
/// `*position` on, which starts at 0. After the last it gives NFSRDMA_EMPTY.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_next_entry(
    listing: *const c_void,
    len: usize,
    position: *mut usize,
    entry: *mut nfsrdma_files_entry,
) -> nfsrdma_result {
    let next = || {
        // SAFETY: nfsrdma.h requires that `listing` has `len` readable bytes, that `position` is readable
        // and writable, and that `entry` is writable for its `size`.
        let (listing, position, out) = unsafe {
            (slice(listing.cast(), len)?, checked(position)?.as_mut(), Out::prefixed(entry)?)
        };
        let mut entries = Entries::new(valid(listing.get(*position..), "position")?);
        let found = entries.next().ok_or(NFSRDMA_EMPTY)?;
        *position = len.saturating_sub(entries.rest().len());
        let (name, name_len) = (found.name.as_ptr().cast(), found.name.len());
        out.put(nfsrdma_files_entry {
            attributes: found.attributes.into(),
            name,
            name_len,
            ..Prefixed::zeroed()
        })
    };
    finish(next())
}
