//! What a caller asks for, and what it gets.

use crate::{Attributes, Buffer, Cursor, Error};
use core::fmt;

/// The longest name in a directory.
pub const MAX_NAME: usize = 255;
/// The longest path of one [`Request::Lookup`].
pub const MAX_PATH: usize = 2 * MAX_NAME;

pub(crate) fn is_one_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.iter().all(|byte| !matches!(byte, b'/' | 0))
}

/// A server's file handle. It stays valid across reconnections and restarts of the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Handle {
    len: u8,
    bytes: [u8; Self::MAX_LEN],
}

impl Handle {
    /// The most bytes that one has.
    pub const MAX_LEN: usize = 128;
    /// The root of all that the server exports. It has no bytes.
    pub const ROOT: Self = Self { len: 0, bytes: [0; _] };

    /// The handle that has these bytes, unless they are too many.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut this = Self::ROOT;
        this.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        this.len = bytes.len() as u8;
        Some(this)
    }

    /// Its bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
    }
}

impl Default for Handle {
    fn default() -> Self {
        Self::ROOT
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle({:02x?})", self.as_bytes())
    }
}

/// One thing for the client to do. Requests that are pending together run in any order.
///
/// Handles and names are copied when the request is submitted. A [`Buffer`] is not: it belongs to the
/// client, and the server can reach it, until the request completes. Only one request that has a name
/// or a path can be pending at a time.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Request<'a> {
    /// Gives the handle and the attributes of `path`, which starts at `from` whether or not it starts
    /// with `/`. With an empty path they are those of `from` itself.
    Lookup {
        /// Where the path starts.
        from: &'a Handle,
        /// Names with `/` between them. `.` and `..` have their usual meanings.
        path: &'a [u8],
    },
    /// Puts some entries into `buffer`, for [`crate::Entries`]. Repeat it with [`Outcome::cursor`]
    /// until [`Outcome::at_end`].
    List {
        /// The directory.
        directory: &'a Handle,
        /// Where to go on.
        cursor: Cursor,
        /// Room for the entries. With 512 bytes there is room for any one.
        buffer: Buffer,
    },
    /// Makes an empty file, and gives its handle and attributes.
    Create {
        /// Where to make it.
        directory: &'a Handle,
        /// Its name.
        name: &'a [u8],
        /// Its permission bits.
        mode: u32,
        /// Whether a file that exists is an error. Otherwise that file is given, unchanged.
        exclusive: bool,
    },
    /// Makes a directory, and gives its handle and attributes.
    MakeDirectory {
        /// Where to make it.
        directory: &'a Handle,
        /// Its name.
        name: &'a [u8],
        /// Its permission bits.
        mode: u32,
    },
    /// Fills `buffer`. [`Outcome::len`] is shorter only at the end of the file.
    Read {
        /// The file.
        file: &'a Handle,
        /// Where to start.
        offset: u64,
        /// Room for the data, of any length.
        buffer: Buffer,
    },
    /// Writes all of `data`, and completes once it is on stable storage. The client sends the COMMITs
    /// that this takes, and writes the data again if the server has restarted before them.
    Write {
        /// The file.
        file: &'a Handle,
        /// Where to start.
        offset: u64,
        /// The data, of any length.
        data: Buffer,
    },
    /// Sends a COMMIT now, for all that the server has accepted for the file from any client.
    Commit {
        /// The file.
        file: &'a Handle,
    },
    /// Changes a file's length or permissions.
    SetAttributes {
        /// The file.
        file: &'a Handle,
        /// Its new length.
        size: Option<u64>,
        /// Its new permission bits.
        mode: Option<u32>,
    },
    /// Moves a file or directory, and atomically replaces what had the new name.
    Rename {
        /// Its directory and name.
        from: (&'a Handle, &'a [u8]),
        /// Its new directory and name.
        to: (&'a Handle, &'a [u8]),
    },
    /// Removes a file, or an empty directory.
    Remove {
        /// Its directory.
        directory: &'a Handle,
        /// Its name.
        name: &'a [u8],
    },
}

/// What a request has given. Each [`Request`] says which fields it sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The file that was found or made.
    pub handle: Handle,
    /// Its attributes.
    pub attributes: Attributes,
    /// The bytes that were read, written or listed.
    pub len: u32,
    /// Whether the end of the file or directory was reached.
    pub at_end: bool,
    /// Where a listing goes on.
    pub cursor: Cursor,
}

/// The end of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The number that it was submitted with.
    pub id: u64,
    /// What came of it. After a write has failed, any part of its data may be in the file.
    pub result: Result<Outcome, Error>,
}
