//! The file attributes that the client asks for.

use crate::numbers::*;
use crate::xdr::Reader;

/// What a name in a directory stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link, which the client does not follow.
    Link,
    /// A device, socket or pipe, or something whose type the server did not give.
    #[default]
    Other,
}

/// A file's attributes. Those that the server does not give are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// Its type.
    pub kind: Kind,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits, up to 0o7777.
    pub mode: u32,
    /// When it was last written, in seconds since 1970.
    pub modified: i64,
}

impl Attributes {
    pub(crate) const WANTED: u64 =
        ATTRIBUTE_TYPE | ATTRIBUTE_SIZE | ATTRIBUTE_MODE | ATTRIBUTE_TIME_MODIFY;
    /// Without `rdattr_error`, one entry that cannot be examined would fail a whole READDIR.
    pub(crate) const WANTED_OF_ENTRIES: u64 = Self::WANTED | ATTRIBUTE_RDATTR_ERROR;

    /// Reads a `fattr4`.
    pub(crate) fn read(from: &mut Reader<'_>) -> Self {
        let given = from.bitmap();
        let mut values = Reader::new(from.opaque());
        let mut this = Self::default();
        if given & ATTRIBUTE_TYPE != 0 {
            this.kind = match values.word() {
                NF4REG => Kind::File,
                NF4DIR => Kind::Directory,
                NF4LNK => Kind::Link,
                _ => Kind::Other,
            };
        }
        if given & ATTRIBUTE_SIZE != 0 {
            this.size = values.long();
        }
        if given & ATTRIBUTE_RDATTR_ERROR != 0 {
            values.word();
        }
        if given & ATTRIBUTE_MODE != 0 {
            this.mode = values.word() & 0o7777;
        }
        if given & ATTRIBUTE_TIME_MODIFY != 0 {
            this.modified = values.long().cast_signed();
        }
        from.require(values.is_valid() && given & !Self::WANTED_OF_ENTRIES == 0);
        this
    }
}
