//! Objects and slices in blocks that the caller lends.

use crate::arguments::{Out, checked, span};
use crate::result::{Outcome, nfsrdma_result::*};
use core::alloc::Layout;
use core::ffi::c_void;
use core::ptr::NonNull;
use nfsrdma_core::storage::Storage;

/// Slices in lent blocks. The small build leaves out what the core's `Minimal` does.
pub(crate) struct Lent;

impl Storage for Lent {
    type Slice<T: 'static> = &'static mut [T];
    const CONGESTION_CONTROL: bool = !cfg!(feature = "small");
    const EXTRAS: bool = !cfg!(feature = "small");
}

/// A bump allocator over a lent block. The same layout function runs twice: first with no block, to
/// measure the size, and then to place the objects.
pub(crate) struct Carver {
    base: Option<NonNull<u8>>,
    layout: Layout,
}

impl Carver {
    /// Room for `len` values, or `None` while measuring.
    pub fn room<T>(&mut self, len: usize) -> Outcome<Option<NonNull<T>>> {
        Ok(self.reserve(Layout::new::<T>(), len).ok_or(NFSRDMA_ERR_INVALID)?.map(NonNull::cast))
    }

    // It is not generic, so that flash holds one copy for all the types.
    #[inline(never)]
    fn reserve(&mut self, item: Layout, len: usize) -> Option<Option<NonNull<u8>>> {
        let array = Layout::from_size_align(item.size().checked_mul(len)?, item.align()).ok()?;
        let (layout, offset) = self.layout.extend(array).ok()?;
        self.layout = layout;
        // SAFETY: `base` is set only by `carve`, after it has run the same layout function to
        // measure, and checked that the block is that long. So `offset` is within the block.
        Some(self.base.map(|base| unsafe { base.add(offset) }))
    }

    /// `len` default values, or none while measuring.
    pub fn slice<T: Default>(&mut self, len: usize) -> Outcome<&'static mut [T]> {
        let Some(start) = self.room::<T>(len)? else { return Ok(&mut []) };
        // SAFETY: `room` returned an aligned range of the block that it gives to nothing else, and
        // every item is written before the slice is made. `carve` requires the block to outlive the
        // object that gets the slice, which is what `'static` stands for here.
        unsafe {
            (0..len).for_each(|nth| start.add(nth).write(T::default()));
            Ok(core::slice::from_raw_parts_mut(start.as_ptr(), len))
        }
    }
}

fn measure<T>(lay_out: &impl Fn(&mut Carver) -> Outcome<T>) -> Outcome<Layout> {
    let mut carver = Carver { base: None, layout: Layout::new::<[u64; 0]>() };
    lay_out(&mut carver).map(|_| carver.layout)
}

/// Implements a `_size` function.
///
/// # Safety
///
/// `size` is null or writable.
pub(crate) unsafe fn report_size<T>(
    size: *mut usize,
    lay_out: impl Fn(&mut Carver) -> Outcome<T>,
) -> Outcome {
    // SAFETY: this function requires `size` to be null or writable.
    unsafe { Out::plain(size) }?.put(measure(&lay_out)?.size())
}

/// Checks a block's size and alignment, and lays objects out in it.
///
/// # Safety
///
/// `block` is null, or `size` bytes there are writable and used by nothing else for as long as the
/// objects are. `lay_out` asks for the same sizes each time it is called.
pub(crate) unsafe fn carve<T>(
    block: *mut c_void,
    size: usize,
    lay_out: impl Fn(&mut Carver) -> Outcome<T>,
) -> Outcome<T> {
    let layout = measure(&lay_out)?;
    let base = checked(block.cast::<u8>())?;
    if base.addr().get() & layout.align().wrapping_sub(1) != 0 {
        return Err(NFSRDMA_ERR_MISALIGNED.into());
    }
    if size < layout.size() {
        return Err(NFSRDMA_ERR_SIZE.into());
    }
    span(base.as_ptr(), layout.size())?;
    lay_out(&mut Carver { base: Some(base), layout: Layout::new::<[u64; 0]>() })
}

/// What an opaque pointer points to. The seal is a magic number: the object's address XOR its kind.
/// It detects a block that was destroyed, moved, never initialised or of another kind.
#[repr(C)]
pub(crate) struct Sealed<T> {
    seal: usize,
    value: T,
}

pub(crate) trait Kind: Sized {
    const KIND: usize;
}

/// Flipped in the seal while a call is using the object.
const ENTERED: usize = 1;

impl<T: Kind> Sealed<T> {
    /// # Safety
    ///
    /// `place` came from [`Carver::room`], and holds no object that is in use.
    pub unsafe fn create(place: NonNull<Self>, value: T) {
        // SAFETY: this function requires `place` to be aligned, writable and unused.
        unsafe { place.write(Self { seal: place.addr().get() ^ T::KIND, value }) };
    }

    /// Runs `work` on the object, unless a call further up the stack is using it.
    ///
    /// # Safety
    ///
    /// `pointer` is null, or points into a block that is still allocated and that no other thread
    /// is using.
    pub unsafe fn enter<R>(
        pointer: *mut Self,
        work: impl FnOnce(&mut T) -> Outcome<R>,
    ) -> Outcome<R> {
        let this = checked(pointer)?.as_ptr();
        let intact = pointer.addr() ^ T::KIND;
        // SAFETY: `checked` has refused a null or misaligned pointer, and this function requires a
        // live block that no other thread is using. An intact seal shows that `create` put a `T`
        // there, and that no call further up the stack has borrowed it.
        unsafe {
            match (*this).seal ^ intact {
                0 => (*this).seal ^= ENTERED,
                ENTERED => return Err(NFSRDMA_ERR_IN_USE.into()),
                _ => return Err(NFSRDMA_ERR_STALE.into()),
            }
            let outcome = work(&mut (*this).value);
            (*this).seal = intact;
            outcome
        }
    }

    /// Runs `last`, and then makes the pointer stale.
    ///
    /// # Safety
    ///
    /// `pointer` is as [`Self::enter`] requires.
    pub unsafe fn destroy(pointer: *mut Self, last: impl FnOnce(&mut T) -> Outcome) -> Outcome {
        // SAFETY: this function requires of `pointer` what `enter` does. The seal is cleared only
        // after `enter` has found a live object there and finished with it.
        unsafe { Self::enter(pointer, last).map(|()| (*pointer).seal = 0) }
    }
}
