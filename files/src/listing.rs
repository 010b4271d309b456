//! The entries of a directory.

use crate::Attributes;
use crate::request::is_one_name;
use crate::xdr::Reader;

/// A place in a directory. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The cookie of the last entry that was listed.
    pub cookie: u64,
    /// The server's cookie verifier.
    pub verifier: u64,
}

/// One entry of a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// Its name. That is never empty, `.` or `..`, and has no `/` or NUL, so it cannot lead out of a
    /// directory that it is joined to. It may have any other bytes.
    pub name: &'a [u8],
    /// Its attributes.
    pub attributes: Attributes,
}

/// The entries that a [`crate::Request::List`] has put in its buffer.
#[derive(Clone, Debug)]
pub struct Entries<'a> {
    pub(crate) reader: Reader<'a>,
    pub(crate) last_cookie: Option<u64>,
}

impl<'a> Entries<'a> {
    /// `listing` is the first [`crate::Outcome::len`] bytes of that buffer, or a [`Self::rest`].
    pub fn new(listing: &'a [u8]) -> Self {
        Self { reader: Reader::new(listing), last_cookie: None }
    }

    /// The bytes of the entries that have not been taken yet.
    pub fn rest(&self) -> &'a [u8] {
        self.reader.rest()
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    fn next(&mut self) -> Option<Entry<'a>> {
        let from = &mut self.reader;
        while from.flag() {
            self.last_cookie = Some(from.long());
            let (name, attributes) = (from.opaque(), Attributes::read(from));
            // A server should not list these two, but some do.
            if !matches!(name, b"." | b"..") {
                from.require(is_one_name(name));
                return from.is_valid().then_some(Entry { name, attributes });
            }
        }
        None
    }
}
