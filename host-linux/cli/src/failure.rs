//! Why a command failed.

use crate::exit::Exit;
use nfsrdma_rpc::{Error, KernelError, Refusal};
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Rpc(#[from] Error),
    #[error("{0}")]
    Usage(String),
    #[error("cannot resolve {0:?}: {1}")]
    Resolve(String, io::Error),
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    #[error("cannot write {0:?}: {1}")]
    Write(std::path::PathBuf, io::Error),
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Setup(String),
    #[error("cannot run {0:?}: {1}")]
    Start(std::ffi::OsString, io::Error),
    /// A failure that a configuration file has caused, perhaps on a known line.
    #[error("{0:?}{line}: {2}", line = .1.map(|line| format!(", line {line}")).unwrap_or_default())]
    InFile(std::path::PathBuf, Option<usize>, Box<Failure>),
    /// Small calls are answered, and large ones are not.
    #[error("{0}")]
    PathMtu(String),
    /// A request to an NFS server has failed. The first field completes "cannot ...", and the last is
    /// why the connection was lost, if it was.
    #[error("cannot {0}: {1}{lost}", lost = .2.as_ref().map(|why| format!("; {why}")).unwrap_or_default())]
    Nfs(String, nfsrdma_files::Error, Option<Box<Error>>),
    #[error("cannot {0} {1:?}: {2}")]
    Local(&'static str, std::path::PathBuf, io::Error),
    /// A step of `check`, and what to do about its failure.
    #[error("the step \"{0}\" failed: {1}{remedy}", remedy = .2.map(|text| format!(". {text}")).unwrap_or_default())]
    Step(&'static str, Box<Failure>, Option<&'static str>),
    /// How many files a copy has left out, and why it left out the first.
    #[error("not all was copied: the first of {0} failures was: {1}")]
    Incomplete(usize, Box<Failure>),
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Other(String),
}

fn nfs_exit(error: nfsrdma_files::Error) -> Exit {
    use nfsrdma_files::{Error::*, Status as Nfs};
    match error {
        Status(Nfs::NOENT | Nfs::NOTDIR | Nfs::STALE) => Exit::NO_FILE,
        Status(Nfs::ACCESS | Nfs::PERM | Nfs::ROFS | Nfs::WRONGSEC)
        | Refused(Refusal::Authentication(_)) => Exit::DENIED,
        Status(Nfs::NOSPC | Nfs::DQUOT) => Exit::NO_SPACE,
        Status(Nfs::MINOR_VERS_MISMATCH) | Refused(Refusal::NoProgram | Refusal::NoVersion(..)) => {
            Exit::NO_PROGRAM
        }
        TimedOut(_) => Exit::NO_ANSWER,
        _ => Exit::FAILED,
    }
}

fn local_exit(error: &io::Error) -> Exit {
    use io::ErrorKind::*;
    match error.kind() {
        NotFound | NotADirectory => Exit::NO_FILE,
        PermissionDenied | ReadOnlyFilesystem => Exit::DENIED,
        StorageFull | QuotaExceeded => Exit::NO_SPACE,
        _ => Exit::FAILED,
    }
}

impl Failure {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Usage(_)
            | Self::Rpc(
                Error::Invalid(nfsrdma_core::Error::Invalid { .. })
                | Error::Kernel(KernelError::NoSuchDevice(..)),
            ) => Exit::USAGE,
            Self::Rpc(error) if error.is_no_answer() => Exit::NO_ANSWER,
            Self::Rpc(Error::Rejected(..)) => Exit::REJECTED,
            Self::Rpc(Error::Refused(Refusal::NoProgram | Refusal::NoVersion(..))) => {
                Exit::NO_PROGRAM
            }
            Self::InFile(_, _, failure)
            | Self::Step(_, failure, _)
            | Self::Incomplete(_, failure) => failure.exit(),
            Self::Nfs(_, error, _) => nfs_exit(*error),
            Self::Local(_, _, error) => local_exit(error),
            Self::Interrupted => Exit::INTERRUPTED,
            Self::PathMtu(_) => Exit::NO_ANSWER,
            Self::Damaged(_) => Exit::DAMAGED,
            Self::Setup(_) => Exit::NOT_SET_UP,
            Self::Start(_, error) if error.kind() == io::ErrorKind::NotFound => Exit::NOT_FOUND,
            Self::Start(..) => Exit::NOT_EXECUTABLE,
            _ => Exit::FAILED,
        }
    }
}
