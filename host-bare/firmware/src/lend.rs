//! Minimal memory for the core's slots.

/// A `&'static mut` array of default values. Each use of it can run only once.
macro_rules! lend {
    ($slot:ty; $len:expr) => {{
        static SLOTS: static_cell::StaticCell<[$slot; $len]> = static_cell::StaticCell::new();
        SLOTS.init_with(Default::default)
    }};
}

pub(crate) use lend;
