//! Checks on the pointers that C passes in.

use crate::abi::nfsrdma_host_result::*;
use crate::failure::{Failure, Result};
use std::ffi::{CStr, c_char};

/// No struct will grow beyond this, so a larger `size` was never set.
const MAX_STRUCT: usize = 4096;

pub fn check<T>(pointer: *const T, name: &str) -> Result {
    if pointer.is_null() {
        Err(Failure::of(NFSRDMA_HOST_ERR_NULL, format_args!("{name} is null")))
    } else if !pointer.is_aligned() {
        Err(Failure::of(NFSRDMA_HOST_ERR_MISALIGNED, format_args!("{name} is misaligned")))
    } else {
        Ok(())
    }
}

/// The `size` of a size-prefixed struct, which has room for a `T` at least.
///
/// # Safety
///
/// If `pointer` is aligned and not null, a `usize` can be read there.
pub unsafe fn struct_size<T>(pointer: *const T, name: &str) -> Result<usize> {
    // SAFETY: the caller vouches for it.
    unsafe { grown_struct_size(pointer, name, size_of::<T>()) }
}

/// Likewise for a struct that has grown since it had `first` bytes, and may still have just those.
///
/// # Safety
///
/// As for [`struct_size`].
pub unsafe fn grown_struct_size<T>(pointer: *const T, name: &str, first: usize) -> Result<usize> {
    check(pointer, name)?;
    // SAFETY: it is aligned and not null, and the caller vouches for the rest.
    let size = unsafe { pointer.cast::<usize>().read() };
    if size == first || (size_of::<T>()..=MAX_STRUCT).contains(&size) {
        return Ok(size);
    }
    let text = format!("{name}.size is {size}: set it to the size of the struct");
    Err(Failure::of(NFSRDMA_HOST_ERR_SIZE, text))
}

/// # Safety
///
/// If `pointer` is not null, `length` bytes can be read there for `'a`.
pub unsafe fn bytes<'a>(pointer: *const u8, length: usize, name: &str) -> Result<&'a [u8]> {
    check(pointer, name)?;
    if length > isize::MAX as usize || pointer.addr().checked_add(length).is_none() {
        return Err(Failure::invalid("length", "no object is that long"));
    }
    // SAFETY: it is not null, its length is possible, and the caller vouches for the rest.
    Ok(unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// # Safety
///
/// `pointer` is null, or a terminated string for `'a`.
pub unsafe fn string<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: it is not null, and the caller vouches for the rest.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}
