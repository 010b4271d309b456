//! The exit codes, with their names in JSON.

use std::process::ExitCode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub code: u8,
    /// The `error` of a failure in JSON.
    pub name: &'static str,
    pub meaning: &'static str,
}

impl Exit {
    pub const SUCCESS: Self = Self::new(0, "success", "Success");
    pub const FAILED: Self = Self::new(1, "failed", "A failure that has no code of its own");
    pub const USAGE: Self = Self::new(2, "usage", "Wrong arguments");
    pub const NO_ANSWER: Self =
        Self::new(3, "no_answer", "No answer to the connection request, or to a call");
    pub const REJECTED: Self = Self::new(4, "rejected", "The connection was rejected");
    pub const NO_PROGRAM: Self = Self::new(5, "no_program", "No such RPC program or version");
    pub const DAMAGED: Self = Self::new(6, "damaged", "A wrong byte arrived");
    pub const NOT_READY: Self = Self::new(7, "not_ready", "nfsd or RDMA is not ready");
    pub const NOT_WANTED: Self =
        Self::new(8, "not_wanted", "The RDMA listener is turned off, or the wait was stopped");
    pub const RDMA_ONLY: Self =
        Self::new(9, "rdma_only", "nfsd has an RDMA listener and no TCP one");
    pub const NO_FILE: Self = Self::new(10, "no_file", "No such file or directory");
    pub const DENIED: Self = Self::new(11, "denied", "No permission, or a read-only export");
    pub const NO_SPACE: Self =
        Self::new(12, "no_space", "The disk is full, or the quota is used up");
    pub const INTERRUPTED: Self = Self::new(130, "interrupted", "Stopped by SIGINT or SIGTERM");
    /// The preloaded library ends the program with it.
    pub const MISTAKE: Self = Self::new(99, "mistake", "The program broke a rule of --strict");
    // `env` and `timeout` use these three codes too, because programs rarely exit with them.
    pub const NOT_SET_UP: Self =
        Self::new(125, "not_set_up", "The device could not be set up, so nothing was run");
    pub const NOT_EXECUTABLE: Self =
        Self::new(126, "not_executable", "The program could not be started");
    pub const NOT_FOUND: Self = Self::new(127, "not_found", "The program was not found");

    const fn new(code: u8, name: &'static str, meaning: &'static str) -> Self {
        Self { code, name, meaning }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.code.into()
    }
}
