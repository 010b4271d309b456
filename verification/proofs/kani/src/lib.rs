//! As much of Kani's library as the harnesses use, made of wasm imports that shim.c gives to CBMC.

#![no_std]
#![deny(clippy::undocumented_unsafe_blocks)]

pub use kani_macros::{proof, unwind};

mod shim {
    // SAFETY: shim.c defines these with the same signatures, and only `fill` touches memory.
    #[link(wasm_import_module = "env")]
    unsafe extern "C" {
        pub safe fn any() -> u32;
        pub fn fill(start: *mut u8, len: usize);
        pub safe fn assume(condition: bool);
        pub safe fn cover(condition: bool);
        pub safe fn failed() -> !;
    }
}

/// A type of which every value can be tried.
pub trait Arbitrary {
    /// Every value at once.
    fn any() -> Self;
}

macro_rules! narrow {
    ($($integer:ty)*) => {$(
        impl Arbitrary for $integer {
            fn any() -> Self {
                shim::any() as Self
            }
        }
    )*};
}

narrow!(u8 u16 u32 i32 usize);

impl Arbitrary for u64 {
    fn any() -> Self {
        Self::from(shim::any()) << 32 | Self::from(shim::any())
    }
}

impl Arbitrary for bool {
    fn any() -> Self {
        shim::any() & 1 == 1
    }
}

impl<const N: usize> Arbitrary for [u8; N] {
    fn any() -> Self {
        // The shim does the loop, so that, as in Kani, it does not count against the unwind bound.
        let mut bytes = core::mem::MaybeUninit::<Self>::uninit();
        // SAFETY: `fill` writes all of these N bytes, and any value is a valid byte.
        unsafe {
            shim::fill(bytes.as_mut_ptr().cast(), N);
            bytes.assume_init()
        }
    }
}

/// Every value of `T`.
pub fn any<T: Arbitrary>() -> T {
    T::any()
}

/// Every value of `T` that is `wanted`.
pub fn any_where<T: Arbitrary>(wanted: impl FnOnce(&T) -> bool) -> T {
    let value = any();
    assume(wanted(&value));
    value
}

/// Goes on with only those runs in which `condition` holds.
pub fn assume(condition: bool) {
    shim::assume(condition);
}

#[doc(hidden)]
pub fn cover(condition: bool) {
    shim::cover(condition);
}

/// Demands that some run gets here with the condition true. A harness has one, at its end.
#[macro_export]
macro_rules! cover {
    ($condition:expr) => {
        $crate::cover($condition)
    };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    shim::failed()
}
