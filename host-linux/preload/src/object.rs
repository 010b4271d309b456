//! The objects that the program holds pointers to.

use nfsrdma_abi::ibv_context;
use nfsrdma_core::{Cq, Pd, Qp, Srq};
use std::any::Any;
use std::cell::UnsafeCell;
use std::ptr::NonNull;

/// What identifies an object. A context's objects can be destroyed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Qp(Qp),
    Window(u32),
    Region(u32),
    Srq(Srq),
    Cq(Cq),
    /// An address handle, by its domain and a serial number.
    Ah(Pd, u64),
    Pd(Pd),
    /// An object that the core does not have, by serial number.
    Other(u64),
}

/// rdma-core's struct, which the program reads and writes, followed by this library's own data.
#[repr(C)]
pub struct Object<Raw, Own> {
    raw: UnsafeCell<Raw>,
    pub name: Name,
    pub context: *mut ibv_context,
    pub own: Own,
}

impl<Raw, Own> Object<Raw, Own> {
    pub fn new(name: Name, context: *mut ibv_context, raw: Raw, own: Own) -> Self {
        Self { raw: UnsafeCell::new(raw), name, context, own }
    }

    /// The pointer that the program has.
    pub fn raw<T>(&self) -> *mut T {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    pub fn fields(&self) -> *mut Raw {
        self.raw.get()
    }

    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).expose_provenance()
    }

    /// # Safety
    ///
    /// `pointer` is null, or one that [`Self::raw`] gave and whose object lives for `'a`.
    pub unsafe fn from_raw<'a, T>(pointer: *mut T) -> Option<&'a Self> {
        // SAFETY: this function's caller promises null or a live `Self`, and `raw` is its first
        // field.
        unsafe { pointer.cast::<Self>().as_ref() }
    }
}

/// Owns an allocation that the program points into. A `Box` would assert that no such pointer
/// exists.
pub struct Exported(NonNull<dyn Any>);

// SAFETY: verbs lets any thread use and destroy an object. The fields that change are guarded by
// the device's lock or by the object's own mutex.
unsafe impl Send for Exported {}

impl Exported {
    pub fn new<T: Any>(value: T) -> (Self, *mut T) {
        let pointer = NonNull::from(Box::leak(Box::new(value)));
        (Self(pointer), pointer.as_ptr())
    }

    pub fn address(&self) -> usize {
        self.0.as_ptr().expose_provenance()
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        // SAFETY: the allocation lives until `self` is dropped, and everything that the program
        // writes is in an `UnsafeCell`.
        unsafe { self.0.as_ref() }.downcast_ref()
    }
}

impl Drop for Exported {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box. It is dropped only when the program destroys the object,
        // or never saw it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
