//! Range checks that turn the plain integers of the C structs into the core's types.
//!
//! `field` is the name that `nfsrdma_last_error` reports when a value is out of range.

use crate::result::{Outcome, valid};
use nfsrdma_core::storage::MAX_SLOTS;
use nfsrdma_core::{Access, Mtu, Qpn, RnrTimer, Timeout, wire};

pub(crate) fn byte(value: u32, field: &'static str) -> Outcome<u8> {
    valid(u8::try_from(value).ok(), field)
}

pub(crate) fn port(number: u32, field: &'static str) -> Outcome<u16> {
    valid(u16::try_from(number).ok(), field)
}

/// A UDP port, where 0 stands for RoCEv2's 4791.
pub(crate) fn udp_port(number: u32) -> Outcome<u16> {
    if number == 0 { Ok(wire::UDP_PORT) } else { port(number, "UDP port") }
}

pub(crate) fn mtu(code: u32, field: &'static str) -> Outcome<Mtu> {
    valid(Mtu::from_code(byte(code, field)?), field)
}

pub(crate) fn timeout(code: u32, field: &'static str) -> Outcome<Timeout> {
    valid(Timeout::new(byte(code, field)?), field)
}

pub(crate) fn rnr_timer(code: u32) -> Outcome<RnrTimer> {
    valid(RnrTimer::new(byte(code, "min_rnr_timer")?), "min_rnr_timer")
}

pub(crate) fn qpn(number: u32, field: &'static str) -> Outcome<Qpn> {
    valid(Some(Qpn::new(number)).filter(|qpn| qpn.value() == number), field)
}

pub(crate) fn access(flags: u32) -> Outcome<Access> {
    valid(Access::from_verbs(flags), "access")
}

/// The number of entries in a table or queue.
pub(crate) fn slots(count: u32, field: &'static str) -> Outcome<usize> {
    valid(Some(count as usize).filter(|count| *count <= MAX_SLOTS), field)
}

/// The length of an array that has `each` items, at most `most`, for each of `depth` WQEs.
pub(crate) fn list_len(depth: usize, each: u32, most: u32, field: &'static str) -> Outcome<usize> {
    valid(depth.checked_mul(each as usize).filter(|_| each <= most), field)
}
