//! Checks on the pointers that C passes in.

use crate::abi::nfsrdma_host_result::*;
use crate::failure::{Failure, Result};
use crate::sized::SizePrefixed;
use std::ffi::{CStr, c_char};

/// No struct will grow beyond this, so a larger `size` is uninitialised memory.
const MAX_STRUCT: usize = 4096;

/// Fails if `pointer` is null or misaligned. `name` is the C parameter's, for the error's text.
pub fn check<T>(pointer: *const T, name: &str) -> Result {
    if pointer.is_null() {
        Err(Failure::of(NFSRDMA_HOST_ERR_NULL, format_args!("{name} is null")))
    } else if !pointer.is_aligned() {
        Err(Failure::of(NFSRDMA_HOST_ERR_MISALIGNED, format_args!("{name} is misaligned")))
    } else {
        Ok(())
    }
}

/// The size of the caller's struct, which may be of an older or a newer version than ours.
///
/// # Safety
///
/// If `pointer` is aligned and not null, a `u32` can be read there.
unsafe fn declared_size<T: SizePrefixed>(pointer: *const T, name: &str) -> Result<usize> {
    check(pointer, name)?;
    // SAFETY: `check` found `pointer` not null and aligned for `T`, which starts with a `u32`. This
    // function requires that `u32` to be readable.
    let size = unsafe { pointer.cast::<u32>().read() } as usize;
    if (T::FIRST_SIZE..=MAX_STRUCT).contains(&size) && size.is_multiple_of(4) {
        return Ok(size);
    }
    let text = format!("{name}.size is {size}: set it to the size of the struct");
    Err(Failure::of(NFSRDMA_HOST_ERR_SIZE, text))
}

/// Copies settings in. The fields that an older caller lacks are zero, as all are for a null
/// pointer. A newer caller's extra fields must be zero, or we would ignore a request.
///
/// # Safety
///
/// `pointer` is null, misaligned, or readable for its `size`. `T` is valid for any bytes.
pub unsafe fn read<T: SizePrefixed>(pointer: *const T, name: &str) -> Result<T> {
    // SAFETY: this function requires `T` to be valid for any bytes, and so for zeros.
    let mut copy: T = unsafe { std::mem::zeroed() };
    if pointer.is_null() {
        return Ok(copy);
    }
    // SAFETY: this function requires an aligned `pointer` to be readable for its `size`, which
    // starts with the `size` field itself. The slice is not used after the return.
    let all = unsafe { bytes(pointer.cast(), declared_size(pointer, name)?, name)? };
    let (known, extra) = all.split_at(all.len().min(size_of::<T>()));
    if extra.iter().any(|byte| *byte != 0) {
        let text = format!("{name} sets fields that this version of the library lacks");
        return Err(Failure::of(NFSRDMA_HOST_ERR_UNSUPPORTED, text));
    }
    // SAFETY: `known` is no longer than the local `copy`, and any bytes are a valid `T`.
    unsafe { known.as_ptr().copy_to_nonoverlapping((&raw mut copy).cast(), known.len()) };
    Ok(copy)
}

/// An output struct of the C caller's. It is checked before the work is done, so that a bad pointer
/// cannot lose an event that has already been taken.
pub struct Out<T> {
    pointer: *mut T,
    size: usize,
}

impl<T: SizePrefixed> Out<T> {
    /// # Safety
    ///
    /// `pointer` is null, misaligned, or readable and writable for its `size` until the `Out` is used.
    pub unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        // SAFETY: this function requires an aligned, non-null `pointer` to have a readable `size`.
        let size = unsafe { declared_size(pointer, name)? };
        Ok(Self { pointer, size })
    }

    /// An older caller gets the fields that it has, and a newer one's extra fields become zero.
    pub fn put(self, value: &T) {
        let start = self.pointer.cast::<u8>();
        let size = self.size;
        // SAFETY: `Out::new` checked that the pointer is aligned, and requires it to be writable for
        // `size` bytes, which include the leading `u32`. No more than one `T` is read from `value`,
        // which is the library's own memory and so does not overlap.
        unsafe {
            start.write_bytes(0, size);
            start.copy_from_nonoverlapping((&raw const *value).cast(), size.min(size_of::<T>()));
            start.cast::<u32>().write(size as u32);
        }
    }
}

/// # Safety
///
/// If `pointer` is not null, `length` bytes can be read there for `'a`.
pub unsafe fn bytes<'a>(pointer: *const u8, length: usize, name: &str) -> Result<&'a [u8]> {
    check(pointer, name)?;
    if length > isize::MAX as usize || pointer.addr().checked_add(length).is_none() {
        return Err(Failure::invalid("length", "no object is that long"));
    }
    // SAFETY: `pointer` is not null and the range does not wrap, as checked above. This function
    // requires the `length` bytes to be readable for `'a`.
    Ok(unsafe { std::slice::from_raw_parts(pointer, length) })
}

/// # Safety
///
/// `pointer` is null, or a NUL-terminated string that stays valid for `'a`.
pub unsafe fn string<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: `pointer` is not null, so this function requires it to be a NUL-terminated string.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

/// Writes a text and a NUL, unless they need more than `size` bytes.
///
/// # Safety
///
/// `pointer` is null, or writable for `size` bytes.
pub unsafe fn write_text(pointer: *mut c_char, size: usize, text: &str, name: &str) -> Result {
    check(pointer, name)?;
    if text.len() >= size {
        let text = format!("the {name} needs at least {} bytes", text.len() + 1);
        return Err(Failure::of(NFSRDMA_HOST_ERR_SIZE, text));
    }
    // SAFETY: `pointer` is not null, so it has `size` bytes, which is more than `text` has.
    unsafe {
        pointer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
        pointer.add(text.len()).write(0);
    }
    Ok(())
}

/// The buffers of an array of `struct iovec`. An empty one may be null.
///
/// # Safety
///
/// `parts` is null, misaligned, or has `count` entries, each of which is readable for `'a`.
pub unsafe fn gather<'a>(parts: *const libc::iovec, count: usize) -> Result<Vec<&'a [u8]>> {
    check(parts, "parts")?;
    if count > libc::UIO_MAXIOV as usize {
        return Err(Failure::invalid("count", "at most 1024"));
    }
    // SAFETY: `check` found `parts` aligned and not null, and this function requires the rest.
    unsafe {
        let parts = std::slice::from_raw_parts(parts, count).iter().filter(|part| part.iov_len > 0);
        parts.map(|part| bytes(part.iov_base.cast(), part.iov_len, "a part")).collect()
    }
}
