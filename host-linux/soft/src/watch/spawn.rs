//! Starting a process that is not the program's child.
//!
//! A program may wait for all its children, or take any SIGCHLD for a worker's end. So the watcher is
//! started by a short-lived child that has no exit signal, which `wait` does not see.

use std::ffi::{CString, c_char};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Runs `command` with an empty environment, and with `input` and `output` as its standard streams.
/// It starts with the asynchronous signals blocked.
pub(super) fn orphan(
    command: &Path,
    arguments: &[String],
    input: BorrowedFd<'_>,
    output: BorrowedFd<'_>,
) -> io::Result<()> {
    let command = CString::new(command.as_os_str().as_bytes())?;
    let arguments = arguments.iter().map(|text| CString::new(&**text));
    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
    let pointers = arguments.iter().map(|text| text.as_ptr());
    let argv: Vec<*const c_char> = pointers.chain([std::ptr::null()]).collect();
    let environment = [std::ptr::null::<c_char>()];
    // The copies are above 2, so placing one cannot overwrite the other.
    let streams = [input.try_clone_to_owned()?, output.try_clone_to_owned()?];

    // SAFETY: with no flags, `clone` is a `fork` that has no exit signal and runs no handlers. The
    // copies make only raw system calls, on the strings and arrays above, and never return.
    let child = nfsrdma_progress::with_asynchronous_signals_blocked(|| unsafe {
        let fork = || libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize);
        match fork() {
            0 => {}
            -1 => return Err(io::Error::last_os_error()),
            child => return Ok(child as libc::pid_t),
        }
        if fork() == 0 {
            libc::syscall(libc::SYS_setsid);
            libc::syscall(libc::SYS_dup3, streams[0].as_raw_fd(), 0, 0);
            libc::syscall(libc::SYS_dup3, streams[1].as_raw_fd(), 1, 0);
            libc::syscall(libc::SYS_execve, command.as_ptr(), argv.as_ptr(), environment.as_ptr());
        }
        loop {
            libc::syscall(libc::SYS_exit_group, 0);
        }
    })?;
    // SAFETY: a null pointer asks for no status.
    while unsafe { libc::waitpid(child, std::ptr::null_mut(), libc::__WALL) } < 0
        && io::Error::last_os_error().kind() == ErrorKind::Interrupted
    {}
    Ok(())
}
