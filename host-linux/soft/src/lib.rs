//! The software RDMA device on an ordinary UDP socket. It needs no root and no kernel module, and
//! on the wire it is RoCEv2. With [`Options::share`], many processes and threads use one address.
//!
//! No thread drives a [`SoftDevice`]. Its owner repeats [`SoftDevice::receive`], its own work
//! on [`SoftDevice::core`], [`SoftDevice::flush`] and [`SoftDevice::wait`].

#![deny(missing_debug_implementations)]

mod baseline;
mod capture;
mod carrier;
mod crc;
mod device;
mod error;
mod fork;
mod icrc_watch;
mod impairment;
mod interface;
mod obstacles;
mod open;
mod packet_io;
mod route;
mod scoped;
mod send_queue;
mod share;
mod sleep;
mod socket;
#[cfg(test)]
mod tests;
mod unplugged;
mod watch;

// The hidden items are for this project's other crates, and are not part of the stable interface.
#[doc(hidden)]
pub use baseline::raw_udp_rate;
#[doc(hidden)]
pub use crc::{copy_summing, copy_summing_raw};
pub use device::SoftDevice;
pub use error::Error;
pub use impairment::Impairment;
pub use interface::{Link, link_of, link_of_scoped};
#[doc(hidden)]
pub use interface::{addresses_of, zone_of};
pub use open::Options;
pub use packet_io::SocketCounters;
pub use route::{Path, path_to, path_to_scoped};
#[doc(hidden)]
pub use scoped::Scoped;
#[doc(hidden)]
pub use share::{ChooseThread, PortUse, Scope};
pub use share::{MAX_SHARERS, PortClaim};
#[doc(hidden)]
pub use sleep::sleep_on;
#[doc(hidden)]
pub use watch::{WATCHER_NAME, run_watcher};

use nfsrdma_core::storage::{Allocate, Storage};

/// Storage on the heap.
#[derive(Clone, Copy, Debug)]
pub struct Heap;

impl Storage for Heap {
    type Slice<T: 'static> = Box<[T]>;
}

impl Allocate for Heap {
    fn allocate<T: Default + 'static>(len: usize) -> Box<[T]> {
        std::iter::repeat_with(T::default).take(len).collect()
    }
}
