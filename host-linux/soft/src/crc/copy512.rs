//! [`super::copy`] with AVX-512, whose carry-less multiplier does twice as much in each instruction.

use super::copy::{self, factors};
use std::arch::x86_64::*;

/// The bytes in one iteration: four registers of four 128-bit lanes. Every path MTU is a multiple.
const BLOCK: usize = 256;

pub(super) fn is_supported() -> bool {
    is_x86_feature_detected!("avx512f") && copy::is_supported()
}

/// As [`copy::fold`].
#[inline]
#[target_feature(enable = "avx512f,vpclmulqdq")]
fn fold<const BITS: usize>(lanes: __m512i, onto: __m512i) -> __m512i {
    /// The truth table of `a ^ b ^ c`.
    const XOR: i32 = 0x96;
    let (early, late) = const { factors(BITS) };
    let factors = _mm512_set4_epi64(late, early, late, early);
    let early = _mm512_clmulepi64_epi128::<0x00>(lanes, factors);
    let late = _mm512_clmulepi64_epi128::<0x11>(lanes, factors);
    _mm512_ternarylogic_epi64::<XOR>(early, late, onto)
}

/// Fills the blocks from `from`, and continues `crc` over them.
///
/// # Safety
///
/// As for [`copy::with_crc`], with this module's [`is_supported`].
#[target_feature(enable = "avx512f,vpclmulqdq")]
pub(super) unsafe fn with_crc(
    crc: u32,
    mut from: *const u8,
    first: &mut [u8; BLOCK],
    rest: &mut [[u8; BLOCK]],
) -> u32 {
    let mut next = |to: &mut [u8; BLOCK]| {
        let lanes: [__m512i; 4] = std::array::from_fn(|nth| {
            let read;
            // It is assembly so that each byte is read once, as in `copy::with_crc`.
            // SAFETY: `next` runs once for each block, and advances `from` by a block each time, so
            // these 64 bytes are among those that must be readable. The load needs no alignment.
            unsafe {
                std::arch::asm!(
                    "vmovdqu64 {read}, [{from}]",
                    from = in(reg) from.wrapping_add(64 * nth),
                    read = out(zmm_reg) read,
                    options(nostack, readonly, preserves_flags),
                );
            }
            read
        });
        // SAFETY: `to` has the 256 bytes that are written.
        unsafe { to.as_mut_ptr().cast::<[__m512i; 4]>().write_unaligned(lanes) };
        from = from.wrapping_add(BLOCK);
        lanes
    };
    let mut sums = next(first);
    sums[0] = _mm512_xor_si512(sums[0], _mm512_maskz_set1_epi32(1, !crc as i32));
    for to in rest {
        for (sum, lanes) in sums.iter_mut().zip(next(to)) {
            *sum = fold::<2048>(*sum, lanes);
        }
    }
    let [a, b, c, d] = sums;
    let all = fold::<512>(fold::<1024>(a, c), fold::<1024>(b, d));
    let (early, late) = (_mm512_castsi512_si256(all), _mm512_extracti64x4_epi64::<1>(all));
    !copy::reduce(copy::fold::<256>(early, late))
}
