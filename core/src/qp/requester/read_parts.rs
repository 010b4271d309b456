//! How a READ is divided into parts, each of which is a READ request of its own on the wire.
//!
//! A responder sends all the responses to a request at once, and nothing lets the requester slow it
//! down. Only by asking for a part at a time can the send window keep them within what our socket
//! holds.

use super::window::Window;
use crate::Mtu;

/// The usual length of a part, in bytes.
const PART: u32 = 64 * 1024;
/// The length with GSO. A part's First and Last responses have an AETH and its Middle ones do not,
/// so each part costs the responder an extra GSO send, and longer parts need fewer.
const LONG_PART: u32 = 256 * 1024;

/// The binary logarithm of the number of packets in each part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) struct PartSize(u8);

impl PartSize {
    pub fn for_read(length: u32, mtu: Mtu, window: &Window, offload: bool) -> Self {
        // Four parts in flight keep the link busy while the first is acknowledged.
        let long = offload && length >= LONG_PART && window.size() >> 2 >= LONG_PART >> mtu.log2();
        let bytes = if long { LONG_PART } else { PART };
        let packets = (bytes >> mtu.log2()).min(window.limit());
        Self(packets.checked_ilog2().unwrap_or(0) as u8)
    }

    /// The same, or the largest size of at most `packets`.
    pub fn within(self, packets: u32) -> Self {
        Self(self.0.min(packets.checked_ilog2().unwrap_or(0) as u8))
    }

    /// Whether they differ by enough to be worth a round trip in which the READ asks for nothing.
    pub fn is_far_from(self, other: Self) -> bool {
        self.0.abs_diff(other.0) > 1
    }

    /// The number of packets in a part, less one.
    pub fn mask(self) -> u64 {
        !u64::MAX.unbounded_shl(self.0.into())
    }
}
