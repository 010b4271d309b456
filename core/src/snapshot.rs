//! Copying and hashing a whole device, for the model checks in `verification/models`.
//!
//! That needs the `snapshot` feature, which is not part of the stable interface.

/// Storage whose slices can be copied.
#[cfg(feature = "snapshot")]
pub trait Snapshot: crate::Storage {
    /// A slice of its own with the same contents.
    fn copy<T: Clone + 'static>(slice: &[T]) -> Self::Slice<T>;
}

/// A value that never changes what happens next, such as a counter, or that never changes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unhashed<T>(pub T);

impl<T> core::hash::Hash for Unhashed<T> {
    fn hash<H: core::hash::Hasher>(&self, _: &mut H) {}
}

impl<T> core::ops::Deref for Unhashed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> core::ops::DerefMut for Unhashed<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// Implements `Clone` and `Hash` for a struct that is generic over its storage, which `derive`
/// cannot. Fields that never affect behaviour, such as counters, are left out of the hash.
macro_rules! snapshot {
    ($name:ident<S $(, $item:ident)?> {
        state: $($state:ident),*;
        $(slices: $($slice:ident),+;)?
        $(unhashed: $($unhashed:ident),+;)?
    }) => {
        #[cfg(feature = "snapshot")]
        impl<S: crate::snapshot::Snapshot $(, $item: Clone)?> Clone for $name<S $(, $item)?> {
            fn clone(&self) -> Self {
                Self {
                    $($state: Clone::clone(&self.$state),)*
                    $($($slice: S::copy(&self.$slice),)+)?
                    $($($unhashed: Clone::clone(&self.$unhashed),)+)?
                }
            }
        }

        #[cfg(feature = "snapshot")]
        impl<S: crate::snapshot::Snapshot $(, $item: core::hash::Hash)?> core::hash::Hash for $name<S $(, $item)?> {
            fn hash<H: core::hash::Hasher>(&self, hasher: &mut H) {
                $(self.$state.hash(hasher);)*
                $($((*self.$slice).hash(hasher);)+)?
            }
        }
    };
}
