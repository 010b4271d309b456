//! The file client on a simulated device, against the model server.

mod faults;
mod requests;
mod rig;
mod soak;
