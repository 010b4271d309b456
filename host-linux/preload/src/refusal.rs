//! Why a call fails: an errno for the program, and words for `--explain`.

use nfsrdma_core::{Error, Resource};
use nfsrdma_progress::Gone;
use std::ffi::c_int;
use std::fmt;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub enum Refusal {
    Core(Error),
    Plain(c_int, &'static str),
    Null(&'static str),
    Above(&'static str, u32),
    /// The user has to change how the program is started, so it is logged without being asked for.
    Setup(c_int, String),
    /// An errno that needs no log line: it only says that nothing is ready, or it was already
    /// logged.
    Nothing(c_int),
}

impl Refusal {
    pub fn errno(&self) -> c_int {
        match self {
            Self::Core(Error::Full(_)) => libc::ENOMEM,
            Self::Core(Error::InUse(Resource::Listener)) => libc::EADDRINUSE,
            Self::Core(Error::InUse(_)) => libc::EBUSY,
            Self::Core(_) | Self::Null(_) | Self::Above(..) => libc::EINVAL,
            Self::Plain(errno, _) | Self::Setup(errno, _) | Self::Nothing(errno) => *errno,
        }
    }

    pub fn system(error: &std::io::Error, what: &'static str) -> Self {
        Self::Plain(error.raw_os_error().unwrap_or(libc::EIO), what)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Core(error)
    }
}

/// The device is never closed and a panic aborts the process, so no program should see this.
impl From<Gone> for Refusal {
    fn from(_: Gone) -> Self {
        Self::Plain(libc::EIO, "the device has stopped")
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Core(error) => error.fmt(f),
            Self::Plain(_, why) => f.write_str(why),
            Self::Null(field) => write!(f, "{field} is NULL"),
            Self::Above(field, most) => write!(f, "{field} is above the limit of {most}"),
            Self::Setup(_, why) => f.write_str(why),
            Self::Nothing(_) => f.write_str("there is nothing yet"),
        }
    }
}

pub const fn invalid(why: &'static str) -> Refusal {
    Refusal::Plain(libc::EINVAL, why)
}

pub const fn busy(why: &'static str) -> Refusal {
    Refusal::Plain(libc::EBUSY, why)
}

pub const fn unsupported(why: &'static str) -> Refusal {
    Refusal::Plain(libc::EOPNOTSUPP, why)
}

pub fn require(valid: bool, why: &'static str) -> Result<()> {
    if valid { Ok(()) } else { Err(invalid(why)) }
}

pub fn support(offered: bool, why: &'static str) -> Result<()> {
    if offered { Ok(()) } else { Err(unsupported(why)) }
}

pub fn at_most(value: impl TryInto<u32>, most: u32, field: &'static str) -> Result<u32> {
    value.try_into().ok().filter(|value| *value <= most).ok_or(Refusal::Above(field, most))
}

pub fn given<T>(pointer: Option<T>, field: &'static str) -> Result<T> {
    pointer.ok_or(Refusal::Null(field))
}
