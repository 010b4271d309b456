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
    #[error("{0}")]
    Other(String),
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
            Self::InFile(_, _, failure) => failure.exit(),
            Self::PathMtu(_) => Exit::NO_ANSWER,
            Self::Damaged(_) => Exit::DAMAGED,
            Self::Setup(_) => Exit::NOT_SET_UP,
            Self::Start(_, error) if error.kind() == io::ErrorKind::NotFound => Exit::NOT_FOUND,
            Self::Start(..) => Exit::NOT_EXECUTABLE,
            _ => Exit::FAILED,
        }
    }
}
