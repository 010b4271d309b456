//! The protocol's numbers, each as a type of its own.

use core::fmt;
use core::num::NonZeroU32;
use core::time::Duration;

const LOW_24: u32 = 0x00FF_FFFF;

/// A packet sequence number. It wraps at 2^24, so it has a distance but no order.
// It is stored plus one, so that an absent one takes no room.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Psn(NonZeroU32);

impl Psn {
    /// The low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(value & LOW_24))
    }

    /// The number, below 2^24.
    pub const fn value(self) -> u32 {
        self.0.get().saturating_sub(1)
    }

    /// The number `packets` later.
    #[must_use]
    pub const fn plus(self, packets: u32) -> Self {
        Self::new(self.value().wrapping_add(packets))
    }

    /// How far `self` is ahead of `other`, from -2^23 to 2^23 - 1.
    pub const fn distance_from(self, other: Self) -> i32 {
        (self.value().wrapping_sub(other.value()) << 8).cast_signed() >> 8
    }
}

impl Default for Psn {
    fn default() -> Self {
        Self::new(0)
    }
}

impl fmt::Debug for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Psn({self})")
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value().fmt(f)
    }
}

/// A queue pair's number on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// Queue pair 1, which carries the connection manager's messages.
    #[doc(alias = "GSI", alias = "QP1")]
    pub const MANAGEMENT: Self = Self(1);
    /// The recipient of a datagram for a multicast group.
    pub const MULTICAST: Self = Self(0xFF_FFFF);

    /// The low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & LOW_24)
    }

    /// The number, below 2^24.
    pub const fn value(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

/// The key of a memory region or window. A region's L_Key and R_Key are the same.
#[doc(alias = "lkey", alias = "rkey")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Key(pub u32);

impl Key {
    /// The key with its low byte incremented, as `ibv_inc_rkey` does for a window's next binding.
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0 & !0xFF | self.0.wrapping_add(1) & 0xFF)
    }

    /// The part that names the region or window.
    pub(crate) const fn id(self) -> u32 {
        self.0 >> 8
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

/// A path MTU: the most payload that one packet carries. The values are `enum ibv_mtu`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Mtu {
    /// 256 bytes.
    M256 = 1,
    /// 512 bytes.
    M512 = 2,
    /// 1024 bytes, the largest for a 1500-byte link.
    M1024 = 3,
    /// 2048 bytes.
    M2048 = 4,
    /// 4096 bytes.
    M4096 = 5,
}

impl Mtu {
    /// Every path MTU, smallest first.
    pub const ALL: [Self; 5] = [Self::M256, Self::M512, Self::M1024, Self::M2048, Self::M4096];

    /// What rdma_cm allows for the IP, UDP and RoCE headers.
    const HEADERS: u32 = 96;

    /// The MTU with this wire code, 1 to 5.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| *mtu as u8 == code)
    }

    /// The MTU of exactly this many bytes.
    #[inline]
    pub(crate) fn of(bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() as usize == bytes)
    }

    /// The largest path MTU that fits a link which carries IP packets of `link_mtu` bytes.
    pub fn for_link(link_mtu: u32) -> Option<Self> {
        let room = link_mtu.checked_sub(Self::HEADERS)?;
        Self::ALL.into_iter().rfind(|mtu| mtu.bytes() <= room)
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        1 << self.log2()
    }

    pub(crate) const fn log2(self) -> u32 {
        (self as u32).saturating_add(7)
    }

    /// The packets, and so the PSNs, that a message of `length` bytes takes.
    pub(crate) const fn packets(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.log2()).saturating_add(1)
    }
}

impl fmt::Display for Mtu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes().fmt(f)
    }
}

/// How long a sender must wait after an RNR NAK, as a 5-bit code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// The timer with this code: 1 is 10 µs, 31 is 491.52 ms, and 0 is the longest, 655.36 ms.
    pub const fn new(code: u8) -> Option<Self> {
        if code < 32 { Some(Self(code)) } else { None }
    }

    pub(crate) const fn from_bits(bits: u8) -> Self {
        Self(bits & 31)
    }

    /// The code, 0 to 31.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The wait.
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    pub(crate) const fn nanos(self) -> u64 {
        // In units of 10 µs the codes run 1, 2, 3, 4, 6, 8, 12 ..., doubling every second step,
        // as in rxe's `rnrnak_usec`.
        let units: u64 = match self.0 as u32 {
            0 => 65_536,
            1 => 1,
            code if code & 1 == 0 => 1 << ((code & 31) >> 1),
            code => 3 << ((code & 31) >> 1) >> 1,
        };
        units.saturating_mul(10_000)
    }
}

/// A timeout of 4.096 µs × 2^code. As a queue pair's ACK timeout, code 0 means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timeout(u8);

impl Timeout {
    /// The timeout with this code, 0 to 31: 14 is 67 ms, 17 is 537 ms and 20 is 4.3 s.
    pub const fn new(code: u8) -> Option<Self> {
        if code < 32 { Some(Self(code)) } else { None }
    }

    pub(crate) const fn from_bits(bits: u8) -> Self {
        Self(bits & 31)
    }

    /// The code, 0 to 31.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// The time that the code stands for.
    pub const fn duration(self) -> Duration {
        Duration::from_nanos(self.nanos())
    }

    pub(crate) const fn nanos(self) -> u64 {
        4096 << (self.0 & 31)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn psn_distance_is_signed_across_the_wrap() {
        let last = Psn::new(0xFF_FFFF);
        assert_eq!(last.plus(2), Psn::new(1));
        assert_eq!(Psn::new(1).distance_from(last), 2);
        assert_eq!(last.distance_from(Psn::new(1)), -2);
        assert_eq!(Psn::new(0x7F_FFFF).distance_from(Psn::new(0)), 0x7F_FFFF);
        assert_eq!(Psn::new(0x80_0000).distance_from(Psn::new(0)), -0x80_0000);
    }

    #[test]
    fn rnr_codes_give_the_specified_waits() {
        let micros = [
            655_360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920, 2560,
            3840, 5120, 7680, 10_240, 15_360, 20_480, 30_720, 40_960, 61_440, 81_920, 122_880,
            163_840, 245_760, 327_680, 491_520,
        ];
        for (code, expected) in (0..).zip(micros) {
            assert_eq!(RnrTimer::new(code).unwrap().duration().as_micros(), expected);
        }
        assert_eq!(RnrTimer::new(32), None);
    }

    #[test]
    fn path_mtu_leaves_room_for_headers() {
        assert_eq!(Mtu::for_link(1500), Some(Mtu::M1024));
        assert_eq!(Mtu::for_link(4191), Some(Mtu::M2048));
        assert_eq!(Mtu::for_link(4192), Some(Mtu::M4096));
        assert_eq!(Mtu::for_link(351), None);
    }

    #[test]
    fn an_empty_message_takes_one_packet() {
        assert_eq!([0, 1, 1024, 1025].map(|len| Mtu::M1024.packets(len)), [1, 1, 1, 2]);
    }
}
