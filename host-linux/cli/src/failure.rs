//! Why a command failed, and its exit code.

use nfsrdma_rpc::{Error, KernelError, Refusal};

pub const EXIT_CODES: &str = "\
Exit codes:
  0  success
  1  any other failure
  2  wrong arguments
  3  no answer
  4  the connection was rejected
  5  no such RPC program or version
  6  data arrived damaged";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Rpc(#[from] Error),
    #[error("cannot resolve {0:?}: {1}")]
    Resolve(String, std::io::Error),
    #[error("cannot {0}: {1}")]
    System(&'static str, std::io::Error),
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Setup(String),
    #[error("cannot run {0:?}: {1}")]
    Start(std::ffi::OsString, std::io::Error),
}

impl Failure {
    /// The exit code, and its name in JSON.
    pub fn class(&self) -> (u8, &'static str) {
        match self {
            Self::Rpc(
                Error::Invalid(nfsrdma_core::Error::Invalid { .. })
                | Error::Kernel(KernelError::NoSuchDevice(..)),
            ) => (2, "usage"),
            Self::Rpc(error) if error.is_no_answer() => (3, "no_answer"),
            Self::Rpc(Error::Rejected(..)) => (4, "rejected"),
            Self::Rpc(Error::Refused(Refusal::NoProgram | Refusal::NoVersion(..))) => {
                (5, "no_program")
            }
            Self::Damaged(_) => (6, "damaged"),
            // As a shell has them.
            Self::Start(_, error) if error.kind() == std::io::ErrorKind::NotFound => {
                (127, "not_found")
            }
            Self::Start(..) => (126, "not_executable"),
            _ => (1, "failed"),
        }
    }
}
