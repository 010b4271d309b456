//! Checked views of what C passes in. Each is sound under the crate's contract.

use crate::result::{Outcome, nfsrdma_result::*};
use core::ffi::c_char;
use core::fmt::{self, Write};
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

pub(crate) fn checked<T>(pointer: *const T) -> Outcome<NonNull<T>> {
    let pointer = NonNull::new(pointer.cast_mut()).ok_or(NFSRDMA_NULL)?;
    if pointer.is_aligned() { Ok(pointer) } else { Err(NFSRDMA_MISALIGNED.into()) }
}

/// The start of `len` items, which may be null if there are none.
pub(crate) fn span<T>(pointer: *const T, len: usize) -> Outcome<NonNull<T>> {
    if len == 0 {
        return Ok(NonNull::dangling());
    }
    let start = checked(pointer)?;
    let bytes = len.checked_mul(size_of::<T>()).filter(|bytes| isize::try_from(*bytes).is_ok());
    bytes.and_then(|bytes| pointer.addr().checked_add(bytes)).ok_or(NFSRDMA_INVALID)?;
    Ok(start)
}

pub(crate) unsafe fn slice<'a, T>(pointer: *const T, len: usize) -> Outcome<&'a [T]> {
    // SAFETY: it is aligned and of a possible size, and valid by the contract.
    Ok(unsafe { core::slice::from_raw_parts(span(pointer, len)?.as_ptr(), len) })
}

/// A buffer that is only written before it is read.
pub(crate) unsafe fn buffer<'a>(pointer: *mut u8, len: usize) -> Outcome<&'a mut [u8]> {
    // SAFETY: as for `slice`, and by the contract nothing else uses it during the call.
    Ok(unsafe { core::slice::from_raw_parts_mut(span(pointer, len)?.as_ptr(), len) })
}

/// A C struct that starts with its size as a `u32`.
///
/// # Safety
///
/// It must be `repr(C)`, start with that field, and be valid for any bytes.
pub(crate) unsafe trait Prefixed: Sized {
    fn zeroed() -> Self {
        // SAFETY: any bytes are valid.
        let mut value: Self = unsafe { core::mem::zeroed() };
        // SAFETY: it starts with a `u32`.
        unsafe { (&raw mut value).cast::<u32>().write(size_of::<Self>() as u32) };
        value
    }
}

/// The size of the caller's struct, which is at least ours as every field is in the first version.
unsafe fn declared_size<T: Prefixed>(pointer: *const T) -> Outcome<usize> {
    // SAFETY: it is aligned, and by the contract starts with its size.
    match unsafe { checked(pointer)?.cast::<u32>().read() } as usize {
        size if size < size_of::<T>() => Err(NFSRDMA_TOO_SMALL.into()),
        4097.. => Err(NFSRDMA_INVALID.into()),
        size => Ok(size),
    }
}

/// Copies a struct in. A newer caller's extra fields must be zero, or we would ignore a request.
pub(crate) unsafe fn read<T: Prefixed>(pointer: *const T) -> Outcome<T> {
    // SAFETY: by the contract the struct is as long as it says.
    let bytes = unsafe { slice(pointer.cast::<u8>(), declared_size(pointer)?) }?;
    if bytes.iter().skip(size_of::<T>()).any(|byte| *byte != 0) {
        return Err(NFSRDMA_UNSUPPORTED.into());
    }
    // SAFETY: it is aligned and long enough, and any bytes are valid.
    Ok(unsafe { pointer.read() })
}

/// A place for an output. It is checked before the work is done, so that no result is lost.
pub(crate) struct Out<'a, T> {
    pointer: NonNull<T>,
    /// The caller's `size`, to be kept, for a struct that has one.
    size: Option<u32>,
    call: PhantomData<&'a mut T>,
}

impl<T> Out<'_, T> {
    pub unsafe fn plain(pointer: *mut T) -> Outcome<Self> {
        Ok(Self { pointer: checked(pointer)?, size: None, call: PhantomData })
    }

    pub unsafe fn prefixed(pointer: *mut T) -> Outcome<Self>
    where
        T: Prefixed,
    {
        // SAFETY: the contract.
        let size = unsafe { declared_size(pointer) }?;
        Ok(Self { size: Some(size as u32), pointer: checked(pointer)?, call: PhantomData })
    }

    pub fn put(self, value: T) -> Outcome {
        // SAFETY: it was checked when this was made, and a prefixed struct starts with a `u32`.
        unsafe {
            self.pointer.write(value);
            self.size.inspect(|size| self.pointer.cast::<u32>().write(*size));
        }
        Ok(())
    }
}

/// Writes a text and its NUL, cut short if need be, as `snprintf` does.
pub(crate) unsafe fn write_text(
    text: *mut c_char,
    size: usize,
    value: &dyn fmt::Display,
) -> Outcome {
    struct Cut(*mut u8, usize);
    impl Write for Cut {
        fn write_str(&mut self, part: &str) -> fmt::Result {
            let len = part.len().min(self.1);
            // SAFETY: `self.1` bytes are left at `self.0`, and one more for the NUL.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), self.0, len) };
            *self = Self(self.0.wrapping_add(len), self.1.wrapping_sub(len));
            Ok(())
        }
    }
    let mut out =
        Cut(span(text.cast::<u8>(), size)?.as_ptr(), size.checked_sub(1).ok_or(NFSRDMA_TOO_SMALL)?);
    write!(out, "{value}").ok();
    // SAFETY: a byte was kept for it.
    unsafe { out.0.write(0) };
    Ok(())
}
