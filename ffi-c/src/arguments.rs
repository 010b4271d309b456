//! Checked views of the pointers that C passes in.
//!
//! Null, alignment and overflow are checked here. That the memory exists cannot be checked, so each
//! `unsafe` function says what it requires.

use crate::result::{Outcome, nfsrdma_result::*};
use core::ffi::c_char;
use core::fmt::{self, Write};
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

pub(crate) fn checked<T>(pointer: *const T) -> Outcome<NonNull<T>> {
    let pointer = NonNull::new(pointer.cast_mut()).ok_or(NFSRDMA_ERR_NULL)?;
    if pointer.is_aligned() { Ok(pointer) } else { Err(NFSRDMA_ERR_MISALIGNED.into()) }
}

/// The start of `len` items, which may be null if there are none.
pub(crate) fn span<T>(pointer: *const T, len: usize) -> Outcome<NonNull<T>> {
    if len == 0 {
        return Ok(NonNull::dangling());
    }
    let start = checked(pointer)?;
    let bytes = len.checked_mul(size_of::<T>()).filter(|bytes| isize::try_from(*bytes).is_ok());
    bytes.and_then(|bytes| pointer.addr().checked_add(bytes)).ok_or(NFSRDMA_ERR_INVALID)?;
    Ok(start)
}

/// # Safety
///
/// `pointer` is null, or `len` items there are readable, and not written, for `'a`.
pub(crate) unsafe fn slice<'a, T>(pointer: *const T, len: usize) -> Outcome<&'a [T]> {
    // SAFETY: `span` has checked that the pointer is aligned and not null, and that the size fits
    // an `isize`. This function requires the items to be readable for `'a`.
    Ok(unsafe { core::slice::from_raw_parts(span(pointer, len)?.as_ptr(), len) })
}

/// An output buffer, which may be uninitialised and so must be written before it is read.
///
/// # Safety
///
/// `pointer` is null, or `len` bytes there are writable, and not otherwise used, for `'a`.
pub(crate) unsafe fn buffer<'a>(pointer: *mut u8, len: usize) -> Outcome<&'a mut [u8]> {
    // SAFETY: `span` has checked that the pointer is not null and that the size fits an `isize`.
    // This function requires the bytes to be writable and not aliased for `'a`.
    Ok(unsafe { core::slice::from_raw_parts_mut(span(pointer, len)?.as_ptr(), len) })
}

/// A C struct that starts with its size as a `u32`, and can grow.
///
/// # Safety
///
/// It must be `repr(C)`, start with that field, and be valid for any bytes.
pub(crate) unsafe trait Prefixed: Sized {
    /// Its size in the first release, which stays the least that a caller may pass.
    const FIRST: usize;

    fn zeroed() -> Self {
        // SAFETY: `Prefixed` requires every bit pattern of `Self` to be valid, so all zeros are.
        let mut value: Self = unsafe { core::mem::zeroed() };
        // SAFETY: `value` is a local, and `Prefixed` requires its first field to be a `u32`.
        unsafe { (&raw mut value).cast::<u32>().write(size_of::<Self>() as u32) };
        value
    }
}

/// Where a field of `Self` ends.
macro_rules! end_of {
    ($field:ident) => {
        core::mem::offset_of!(Self, $field) + $crate::arguments::width(|all: &Self| &all.$field)
    };
}
pub(crate) use end_of;

pub(crate) const fn width<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

/// No struct will grow beyond this, so a larger `size` means that the caller did not initialise it.
const MAX_STRUCT: usize = 4096;

/// The size of the caller's struct, which may be of an older or a newer version than ours.
///
/// # Safety
///
/// `pointer` is null, or the `size` field that it points to is readable.
pub(crate) unsafe fn declared_size<T: Prefixed>(pointer: *const T) -> Outcome<usize> {
    // SAFETY: `Prefixed` puts a `u32` first, and this function requires that field to be readable.
    unsafe { size_field(pointer.cast(), align_of::<T>(), T::FIRST) }
}

/// It is not generic, so that firmware has one copy of it.
///
/// # Safety
///
/// `pointer` is null, or readable if it has the alignment `align`, which is at least a `u32`'s.
unsafe fn size_field(pointer: *const u32, align: usize, least: usize) -> Outcome<usize> {
    let field = checked(pointer)?;
    if pointer.addr() & align.wrapping_sub(1) != 0 {
        return Err(NFSRDMA_ERR_MISALIGNED.into());
    }
    // SAFETY: the pointer is neither null nor misaligned, so this function requires it to be readable.
    let size = unsafe { field.read() } as usize;
    let possible = (least..=MAX_STRUCT).contains(&size) && size.is_multiple_of(4);
    if possible { Ok(size) } else { Err(NFSRDMA_ERR_SIZE.into()) }
}

/// Copies a struct in. The fields that an older caller lacks are zero. A newer caller's extra
/// fields must be zero, or we would ignore a request.
///
/// # Safety
///
/// `pointer` is null, or readable for as many bytes as its `size` field says.
pub(crate) unsafe fn read<T: Prefixed>(pointer: *const T) -> Outcome<T> {
    // SAFETY: this function requires the `size` field to be readable.
    let size = unsafe { declared_size(pointer) }?;
    // SAFETY: `declared_size` has refused null, and this function requires `size` readable bytes.
    let bytes = unsafe { core::slice::from_raw_parts(pointer.cast::<u8>(), size) };
    let mut value = T::zeroed();
    // SAFETY: `value` is a local that `bytes` cannot overlap, all of whose bytes are initialised, and
    // `Prefixed` requires every bit pattern to be valid.
    let room = unsafe { core::slice::from_raw_parts_mut((&raw mut value).cast(), size_of::<T>()) };
    if copy_shared(bytes, room) { Ok(value) } else { Err(NFSRDMA_ERR_UNSUPPORTED.into()) }
}

/// Copies as much as fits, and returns whether the rest is all zeros.
fn copy_shared(from: &[u8], to: &mut [u8]) -> bool {
    let shared = from.len().min(to.len());
    let Some(((known, extra), to)) = from.split_at_checked(shared).zip(to.get_mut(..shared)) else {
        return false;
    };
    to.copy_from_slice(known);
    extra.iter().all(|byte| *byte == 0)
}

/// An output argument. It is checked before the work is done, so that no result is lost.
pub(crate) struct Out<'a, T> {
    pointer: NonNull<T>,
    /// The caller's `size`, to be kept, for a struct that has one.
    size: Option<u32>,
    call: PhantomData<&'a mut T>,
}

impl<T> Out<'_, T> {
    /// # Safety
    ///
    /// `pointer` is null, or writable for as long as the result lives.
    pub unsafe fn plain(pointer: *mut T) -> Outcome<Self> {
        Ok(Self { pointer: checked(pointer)?, size: None, call: PhantomData })
    }

    /// # Safety
    ///
    /// `pointer` is null, or its `size` field is readable and that many bytes are writable for as
    /// long as the result lives.
    pub unsafe fn prefixed(pointer: *mut T) -> Outcome<Self>
    where
        T: Prefixed,
    {
        // SAFETY: this function requires the `size` field to be readable.
        let size = unsafe { declared_size(pointer) }?;
        Ok(Self { size: Some(size as u32), pointer: checked(pointer)?, call: PhantomData })
    }

    /// An older caller gets the fields that it has, and a newer one's extra fields become zero.
    pub fn put(self, value: T) -> Outcome {
        let Some(size) = self.size else {
            // SAFETY: `plain` checked that the pointer is aligned and not null, and requires it to
            // be writable for the lifetime of `self`.
            unsafe { self.pointer.write(value) };
            return Ok(());
        };
        let start = self.pointer.cast::<u8>();
        let shared = size_of::<T>().min(size as usize);
        // SAFETY: `prefixed` checked that the pointer is aligned and not null, and requires `size`
        // writable bytes there, which start with a `u32`. All three writes stay within those, and
        // the copy reads at most the size of `value`, which is a local.
        unsafe {
            ptr::copy_nonoverlapping((&raw const value).cast(), start.as_ptr(), shared);
            start.add(shared).write_bytes(0, (size as usize).saturating_sub(shared));
            start.cast::<u32>().write(size);
        }
        Ok(())
    }
}

/// Writes a text and its NUL, truncated if need be, as `snprintf` does.
///
/// # Safety
///
/// `text` is null, or `size` bytes there are writable.
pub(crate) unsafe fn write_text(
    text: *mut c_char,
    size: usize,
    value: &dyn fmt::Display,
) -> Outcome {
    struct Truncating {
        next: *mut u8,
        /// The bytes left at `next`, not counting one that is kept for the NUL.
        left: usize,
    }
    impl Write for Truncating {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            let len = part.len().min(self.left);
            // SAFETY: `len` is at most the length of `part`, and at most the bytes of `text` that
            // are left at `next`. `part` is the library's own text, so the two do not overlap.
            unsafe {
                ptr::copy_nonoverlapping(part.as_ptr(), self.next, len);
                self.next = self.next.add(len);
            }
            self.left = self.left.saturating_sub(len);
            Ok(())
        }
    }
    let next = span(text.cast::<u8>(), size)?.as_ptr();
    let mut out = Truncating { next, left: size.checked_sub(1).ok_or(NFSRDMA_ERR_SIZE)? };
    write!(out, "{value}").ok();
    // SAFETY: `next` has moved by at most `size - 1` bytes, so it is still within `text`.
    unsafe { out.next.write(0) };
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A struct that has gained a field since its first release.
    #[repr(C)]
    struct Grown {
        size: u32,
        first: u32,
        added: u32,
    }

    // SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers.
    unsafe impl Prefixed for Grown {
        const FIRST: usize = end_of!(first);
    }

    fn read_then_write(mut words: [u32; 4]) -> Result<([u32; 2], [u32; 4]), i32> {
        let pointer = words.as_mut_ptr().cast::<Grown>();
        // SAFETY: `pointer` is to the 16 bytes of `words`, and every `size` that the test passes is
        // either at most 16 or refused by `declared_size`.
        let both = unsafe { read(pointer).and_then(|given| Ok((given, Out::prefixed(pointer)?))) };
        let (given, out) = both.map_err(|fault| fault.0 as i32)?;
        assert!(out.put(Grown { size: 12, first: 5, added: 6 }).is_ok());
        Ok(([given.first, given.added], words))
    }

    #[test]
    fn older_and_newer_callers_share_only_the_fields_that_both_versions_have() {
        assert_eq!(read_then_write([8, 1, 2, 3]), Ok(([1, 0], [8, 5, 2, 3])));
        assert_eq!(read_then_write([12, 1, 2, 3]), Ok(([1, 2], [12, 5, 6, 3])));
        assert_eq!(read_then_write([16, 1, 2, 0]), Ok(([1, 2], [16, 5, 6, 0])));
        assert_eq!(read_then_write([16, 1, 2, 3]), Err(NFSRDMA_ERR_UNSUPPORTED as i32));
        for size in [0, 4, 9, 4100] {
            assert_eq!(read_then_write([size, 1, 2, 3]), Err(NFSRDMA_ERR_SIZE as i32));
        }
    }
}
