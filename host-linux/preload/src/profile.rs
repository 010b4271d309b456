//! The limits and quirks that the device shows to a program.

use crate::refusal::{Refusal, Result};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// How many of each object the tables hold.
pub const MAX_OBJECTS: u32 = 16_384;
pub const MAX_KEYS: u32 = 65_536;
pub const MAX_LISTENERS: u32 = 256;
/// Each multicast group takes a socket and a thread.
pub const MAX_GROUPS: u32 = 256;

pub struct Profile {
    /// A device's name is this and its number.
    pub prefix: &'static str,
    pub vendor: u32,
    pub part: u32,
    pub max_cqe: u32,
    /// The depth of a send, receive or shared receive queue.
    pub max_wr: u32,
    pub max_sge: u32,
    pub max_sge_rd: u32,
    pub max_srq_sge: u32,
    pub max_inline: u32,
    /// READs and atomics that a peer may have outstanding.
    pub responder_depth: u8,
    /// READs and atomics that we may have outstanding.
    pub initiator_depth: u8,
    pub windows: bool,
    /// Whether it has the `ibv_wr_*` calls.
    pub extended_posting: bool,
    /// Whether a failed completion leaves the fields that verbs calls invalid as the caller had them.
    pub stale_errors: bool,
}

pub const SOFT: Profile = Profile {
    prefix: "nfsrdma",
    // What Soft-RoCE reports, as no vendor has it.
    vendor: 0xFF_FFFF,
    part: 0,
    max_cqe: (1 << 20) - 1,
    max_wr: 32_768,
    max_sge: 32,
    max_sge_rd: 32,
    max_srq_sge: 32,
    max_inline: 1024,
    responder_depth: 128,
    initiator_depth: 128,
    windows: true,
    extended_posting: true,
    stale_errors: false,
};

/// A ConnectX MT25418.
pub const MLX4: Profile = Profile {
    prefix: "mlx4_",
    vendor: 0x02C9,
    part: 25_418,
    max_cqe: (1 << 22) - 1,
    max_wr: 16_351,
    max_sge: 32,
    max_sge_rd: 30,
    max_srq_sge: 31,
    max_inline: 912,
    responder_depth: 16,
    initiator_depth: 128,
    windows: false,
    extended_posting: false,
    stale_errors: true,
};

/// The devices that a test has removed, as a set of bits. The list of devices needs no open one.
pub static REMOVED: AtomicU8 = AtomicU8::new(0);

pub fn require_present(device: u8) -> Result<()> {
    match REMOVED.load(Relaxed) >> device & 1 {
        0 => Ok(()),
        _ => Err(Refusal::Plain(libc::EIO, "the device has been removed")),
    }
}
