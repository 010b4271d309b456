//! PSN arithmetic.

use super::{any_of, any_psn};
use crate::{Mtu, Psn};

const SPACE: i64 = 1 << 24;
const HALF: i32 = 1 << 23;

#[kani::proof]
fn psn_arithmetic() {
    let (raw, packets): (u32, u32) = (kani::any(), kani::any());
    let (a, b) = (Psn::new(raw), any_psn());
    assert!(i64::from(a.value()) == i64::from(raw) % SPACE);
    assert!(i64::from(a.plus(packets).value()) == (i64::from(raw) + i64::from(packets)) % SPACE);

    let distance = a.distance_from(b);
    assert!((-HALF..HALF).contains(&distance));
    assert!(b.plus(distance.cast_unsigned()) == a);
    kani::cover!(distance > 0 && a.value() < b.value());
}

#[kani::proof]
fn psn_order() {
    let (a, b, c) = (any_psn(), any_psn(), any_psn());
    let (ab, bc) = (b.distance_from(a), c.distance_from(b));
    assert!((ab == 0) == (a == b));
    // Two PSNs that are exactly half the space apart are each behind the other.
    assert!(a.distance_from(b) == if ab == -HALF { ab } else { -ab });
    kani::assume((-HALF..HALF).contains(&(ab + bc)));
    assert!(c.distance_from(a) == ab + bc);
    kani::cover!(ab > 0 && bc > 0 && c.value() < a.value());
}

#[kani::proof]
fn message_packets() {
    let (mtu, length) = (any_of(&Mtu::ALL), kani::any::<u32>());
    let (packets, size) = (u64::from(mtu.packets(length)), u64::from(mtu.bytes()));
    assert!(packets >= 1 && packets * size >= length.into());
    assert!(packets == 1 || (packets - 1) * size < length.into());
    kani::cover!(length == u32::MAX);
}
