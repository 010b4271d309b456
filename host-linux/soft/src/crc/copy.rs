//! Copying bytes and computing their CRC in one pass. The carry-less multiplier is the bottleneck,
//! so the copy adds almost no time.

use std::arch::x86_64::*;

/// The bytes in one iteration: four registers of two 128-bit lanes.
const BLOCK: usize = 128;

pub(super) fn is_supported() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("vpclmulqdq")
}

/// x^n modulo the CRC's polynomial, in the bit order that a carry-less product leaves.
const fn power(n: usize) -> i64 {
    let mut value = 1u32 << 31;
    let mut done = 0;
    while done < n {
        value = value >> 1 ^ if value & 1 == 0 { 0 } else { 0xEDB8_8320 };
        done += 1;
    }
    (value as i64) << 1
}

/// What the earlier and the later half of a lane are multiplied by, to move it on by `bits`.
pub(super) const fn factors(bits: usize) -> (i64, i64) {
    (power(bits + 32), power(bits - 32))
}

/// Multiplies each lane by x^`BITS` modulo the polynomial, and adds `onto`, the data that lies
/// `BITS` further on. The CRC of the result is that of both together.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
pub(super) fn fold<const BITS: usize>(lanes: __m256i, onto: __m256i) -> __m256i {
    let (early, late) = const { factors(BITS) };
    let factors = _mm256_set_epi64x(late, early, late, early);
    let early = _mm256_clmulepi64_epi128::<0x00>(lanes, factors);
    let late = _mm256_clmulepi64_epi128::<0x11>(lanes, factors);
    _mm256_xor_si256(_mm256_xor_si256(early, onto), late)
}

/// The CRC register after 32 bytes, from zero (Gopal and others, Intel, 2009).
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
pub(super) fn reduce(lanes: __m256i) -> u32 {
    /// The polynomial, and x^64 divided by it.
    const DIVISOR: i64 = 0x1_DB71_0641;
    const RECIPROCAL: i64 = 0x1_F701_1641;
    let times = |value, factor| _mm_clmulepi64_si128::<0x00>(value, _mm_cvtsi64_si128(factor));
    let first_word = |value| _mm_and_si128(value, _mm_cvtsi32_si128(-1));
    let bits = _mm256_castsi256_si128(fold::<128>(lanes, _mm256_permute4x64_epi64::<0x4E>(lanes)));
    let bits = _mm_xor_si128(times(bits, const { power(96) }), _mm_srli_si128::<8>(bits));
    let bits =
        _mm_xor_si128(times(first_word(bits), const { power(64) }), _mm_srli_si128::<4>(bits));
    let quotient = first_word(times(first_word(bits), RECIPROCAL));
    _mm_extract_epi32::<1>(_mm_xor_si128(bits, times(quotient, DIVISOR))) as u32
}

/// Fills the blocks from `from`, and continues `crc` over them.
///
/// # Safety
///
/// [`is_supported`] must be true. `from` must be readable for as many bytes as `first` and `rest`
/// have together, and must not overlap them.
#[target_feature(enable = "avx2,vpclmulqdq")]
pub(super) unsafe fn with_crc(
    crc: u32,
    mut from: *const u8,
    first: &mut [u8; BLOCK],
    rest: &mut [[u8; BLOCK]],
) -> u32 {
    let mut copy = |to: &mut [u8; BLOCK]| {
        let (a, b, c, d): (__m256i, __m256i, __m256i, __m256i);
        // Each byte is read once, so the CRC matches the copy even if the source is changing.
        // Without the assembly, the compiler calls `memcpy` and then reads the source again.
        // SAFETY: this closure runs once for each block, and advances `from` by a block each time,
        // so it reads only the bytes that this function requires to be readable. `to` has the 128
        // bytes that are written, and neither access needs alignment.
        unsafe {
            std::arch::asm!(
                "vmovdqu {a}, [{from}]",
                "vmovdqu {b}, [{from} + 32]",
                "vmovdqu {c}, [{from} + 64]",
                "vmovdqu {d}, [{from} + 96]",
                from = in(reg) from,
                a = out(ymm_reg) a, b = out(ymm_reg) b, c = out(ymm_reg) c, d = out(ymm_reg) d,
                options(nostack, readonly, preserves_flags),
            );
            to.as_mut_ptr().cast::<[__m256i; 4]>().write_unaligned([a, b, c, d]);
        }
        from = from.wrapping_add(BLOCK);
        [a, b, c, d]
    };
    let [mut a, mut b, mut c, mut d] = copy(first);
    a = _mm256_xor_si256(a, _mm256_set_epi64x(0, 0, 0, (!crc).into()));
    for to in rest {
        let [e, f, g, h] = copy(to);
        a = fold::<1024>(a, e);
        b = fold::<1024>(b, f);
        c = fold::<1024>(c, g);
        d = fold::<1024>(d, h);
    }
    !reduce(fold::<256>(fold::<512>(a, c), fold::<512>(b, d)))
}
