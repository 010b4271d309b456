//! The parts of librdmacm that also run on the progress thread, with the device already locked.

pub mod events;
pub mod ids;
pub mod listeners;
pub mod request;
