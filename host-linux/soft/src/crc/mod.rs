//! The CRC-32 that the ICRC is made of, alone and in one pass with a copy.

#[cfg(target_arch = "x86_64")]
mod copy;
#[cfg(target_arch = "x86_64")]
mod copy512;

use nfsrdma_core::MemoryFault;

/// Continues `crc` over `bytes`, with the processor's CRC or carry-less multiply instructions.
pub(crate) fn crc32(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

/// Fills `out` from the start of `from`. If this processor can continue `crc` over those bytes in the
/// same pass, returns the result. It implements [`nfsrdma_core::Memory::read_summing`].
#[inline]
pub fn copy_summing(crc: u32, from: &[u8], out: &mut [u8]) -> Result<Option<u32>, MemoryFault> {
    let from = from.get(..out.len()).ok_or(MemoryFault)?;
    // SAFETY: `from` is a slice as long as `out`, and a shared slice cannot overlap a mutable one.
    Ok(unsafe { copy_summing_raw(crc, from.as_ptr(), out) })
}

/// As [`copy_summing`], for memory that a program may be writing to.
///
/// # Safety
///
/// `from` must be readable for `out.len()` bytes, which must not overlap `out`.
#[inline]
pub unsafe fn copy_summing_raw(crc: u32, from: *const u8, out: &mut [u8]) -> Option<u32> {
    #[cfg(target_arch = "x86_64")]
    if let ([first, rest @ ..], []) = out.as_chunks_mut()
        && copy512::is_supported()
    {
        // SAFETY: as below, and `is_supported` found AVX-512 too.
        return Some(unsafe { copy512::with_crc(crc, from, first, rest) });
    }
    #[cfg(target_arch = "x86_64")]
    if let ([first, rest @ ..], []) = out.as_chunks_mut()
        && copy::is_supported()
    {
        // SAFETY: `is_supported` found AVX2 and VPCLMULQDQ. `first` and `rest` are all of `out`, for
        // whose length this function requires `from` to be readable without overlap.
        return Some(unsafe { copy::with_crc(crc, from, first, rest) });
    }
    // SAFETY: this function requires `from` to be readable for `out.len()` bytes outside `out`.
    unsafe { from.copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use nfsrdma_core::wire::icrc::portable;

    #[test]
    fn the_crc_agrees_with_the_cores_at_every_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<_> = (0..4200).map(|_| random.u8(..)).collect();
        assert_eq!(crc32(0, b"123456789"), 0xCBF4_3926);
        for len in (0..400).chain(4090..4140) {
            let crc = random.u32(..);
            let bytes = &bytes[random.usize(..8)..][..len];
            assert_eq!(crc32(crc, bytes), portable(crc, bytes), "{len} bytes");
        }
    }

    #[test]
    fn a_copy_is_exact_and_a_crc_that_comes_with_it_is_right() {
        let mut random = fastrand::Rng::with_seed(2);
        let bytes: Vec<_> = (0..4200).map(|_| random.u8(..)).collect();
        // Where there is AVX-512, the odd multiples of 128 still test the code for AVX2.
        for len in (0..300).chain((384..=4096).step_by(128)) {
            let from = &bytes[random.usize(..64)..][..len];
            let mut out = vec![0xAA; len + 2];
            assert_eq!(copy_summing(0, from, &mut out[1..]), Err(MemoryFault));
            let crc = random.u32(..);
            let sum = copy_summing(crc, from, &mut out[1..=len]).unwrap();
            assert_eq!(out, [&[0xAA], from, &[0xAA]].concat());
            assert!(sum.is_none_or(|sum| sum == portable(crc, from)), "{len} bytes");
            #[cfg(target_arch = "x86_64")]
            assert_eq!(sum.is_some(), len > 0 && len % 128 == 0 && copy::is_supported());
        }
    }
}
