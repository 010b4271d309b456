//! The program's registered memory. `regions` turns a location into an address.

use crate::refusal::{Refusal, Result};
use crate::regions::reach;
use nfsrdma_core::{Memory, MemoryFault};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

pub struct ProcessMemory;

fn word<'a>(location: u64) -> std::result::Result<&'a AtomicU64, MemoryFault> {
    // The core checks the alignment of the IOVA, which may differ from that of the location.
    if !location.is_multiple_of(8) {
        return Err(MemoryFault);
    }
    // SAFETY: the address is aligned, as checked above. The core has checked that its 8 bytes are
    // in a writable region, which the program keeps mapped while it is registered.
    Ok(unsafe { AtomicU64::from_ptr(reach(location, 8)?.cast()) })
}

impl Memory for ProcessMemory {
    fn read(&mut self, location: u64, out: &mut [u8]) -> std::result::Result<(), MemoryFault> {
        // SAFETY: the core has checked that the range is registered, so it is mapped. If the
        // program writes to it meanwhile, the peer gets a mixture, as from a card.
        unsafe {
            std::ptr::copy_nonoverlapping(reach(location, out.len())?, out.as_mut_ptr(), out.len())
        };
        Ok(())
    }

    #[inline]
    fn read_summing(
        &mut self,
        location: u64,
        out: &mut [u8],
        crc: u32,
    ) -> std::result::Result<Option<u32>, MemoryFault> {
        // SAFETY: the core has checked that the `out.len()` bytes at `location` are registered, so
        // they are mapped. `out` is the device's own buffer, so they do not overlap it.
        Ok(unsafe { nfsrdma_soft::copy_summing_raw(crc, reach(location, out.len())?, out) })
    }

    /// The last byte lands last, because programs watch it to see a WRITE arrive.
    fn write(&mut self, location: u64, data: &[u8]) -> std::result::Result<(), MemoryFault> {
        let Some((last, rest)) = data.split_last() else { return Ok(()) };
        let start = reach(location, data.len())?;
        // SAFETY: the core has checked that the range is registered as writable, so it is mapped.
        unsafe {
            std::ptr::copy_nonoverlapping(rest.as_ptr(), start, rest.len());
            AtomicU8::from_ptr(start.add(rest.len())).store(*last, Ordering::Release);
        }
        Ok(())
    }

    fn compare_swap(
        &mut self,
        location: u64,
        compare: u64,
        swap: u64,
    ) -> std::result::Result<u64, MemoryFault> {
        let (Ok(old) | Err(old)) =
            word(location)?.compare_exchange(compare, swap, Ordering::SeqCst, Ordering::SeqCst);
        Ok(old)
    }

    fn store_word(&mut self, location: u64, value: u64) -> std::result::Result<(), MemoryFault> {
        word(location).map(|word| word.store(value, Ordering::SeqCst))
    }

    fn fetch_add(&mut self, location: u64, add: u64) -> std::result::Result<u64, MemoryFault> {
        Ok(word(location)?.fetch_add(add, Ordering::SeqCst))
    }
}

/// Faults a range in, as pinning it would, so that a bad one is refused now and does not crash the
/// program later. Before Linux 5.14 it can only be seen to be mapped.
pub fn prefault(start: *mut c_void, length: usize, write: bool) -> Result<()> {
    if length == 0 {
        return Ok(());
    }
    // SAFETY: `sysconf` takes no pointer.
    let offset = start.addr() % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (page, length) = (start.wrapping_byte_sub(offset), length.saturating_add(offset));
    let advice = if write { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: none of these changes a byte, and the kernel checks the range.
    let result = unsafe {
        // gVisor accepts any advice for an empty range, even the invalid -1.
        let known = libc::madvise(page, 0, advice) == 0 && libc::madvise(page, 0, -1) != 0;
        if known { libc::madvise(page, length, advice) } else { libc::msync(page, length, 0) }
    };
    let why = "addr and length: the range is not mapped, or not with the access asked for";
    if result == 0 { Ok(()) } else { Err(Refusal::Plain(libc::EFAULT, why)) }
}
