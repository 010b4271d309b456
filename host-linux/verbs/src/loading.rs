//! Loading rdma-core's libraries, which then stay loaded for good.

use crate::Error;
use libloading::os::unix::{RTLD_LOCAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;

pub type File = libloading::os::unix::Library;

pub fn missing(error: impl ToString) -> Error {
    Error::NoLibrary(error.to_string())
}

pub fn open(name: &str) -> Result<&'static File, Error> {
    open_with(name, 0)
}

fn open_with(name: &str, flags: c_int) -> Result<&'static File, Error> {
    // SAFETY: rdma-core's initialisers have no preconditions.
    let file = unsafe { File::open(Some(name), RTLD_NOW | RTLD_LOCAL | flags) }.map_err(missing)?;
    Ok(Box::leak(Box::new(file)))
}

/// Loads the library that has `function` a second time, with variables of its own. The loader knows a
/// library by its name and its inode, so the copy is a new file in memory, which stays open.
pub fn copy_of(function: *const c_void) -> Result<&'static File, Error> {
    // SAFETY: zero is valid for `Dl_info`. After success its name is a string that the loader keeps.
    let path = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(function, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname))
    };
    let path = path.ok_or_else(|| missing("the loader does not know where librdmacm is"))?;
    let copy = memfd_create("librdmacm", MemfdFlags::CLOEXEC).map_err(missing)?;
    let name = format!("/proc/self/fd/{}", copy.into_raw_fd());
    std::fs::write(&name, std::fs::read(OsStr::from_bytes(path.to_bytes())).map_err(missing)?)
        .map_err(missing)?;
    // Its calls to its own functions must not reach the first copy, if the program links to that.
    open_with(&name, libc::RTLD_DEEPBIND)
}
