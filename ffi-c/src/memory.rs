//! Protection domains, regions and windows.

use crate::arguments::{Out, span};
use crate::constants::*;
use crate::device::{nfsrdma_device, with};
use crate::ranges::access;
use crate::result::{Outcome, nfsrdma_result, nfsrdma_result::*, valid};
use core::ffi::c_void;
use core::ptr;
use nfsrdma_core::{Access, Key, Memory, MemoryFault, Pd, Region, WindowType};

/// A protection domain.
pub type nfsrdma_pd = u64;

/// A further access flag for a region: a local invalidate, or a SEND with invalidate from the peer,
/// may invalidate its key.
pub const NFSRDMA_ACCESS_INVALIDATABLE: u32 = 1 << 16;

/// The caller's memory. A location is an address in a region that `nfsrdma_register` was given.
pub(crate) struct Pointers;

fn pointer<T>(location: u64) -> *mut T {
    ptr::with_exposed_provenance_mut(location as usize)
}

impl Memory for Pointers {
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault> {
        // SAFETY: the core passes only ranges within a registered region, and nfsrdma.h requires
        // that the memory given to `nfsrdma_register` stays readable until it is deregistered.
        // `out` is a slice of that length, and `copy` allows the two to overlap.
        unsafe { ptr::copy(pointer(location), out.as_mut_ptr(), out.len()) };
        Ok(())
    }

    fn write(&mut self, location: u64, data: &[u8]) -> Result<(), MemoryFault> {
        // SAFETY: the core writes only within a region that was registered with write access, and
        // nfsrdma.h requires that such memory stays writable until it is deregistered.
        unsafe { ptr::copy(data.as_ptr(), pointer(location), data.len()) };
        Ok(())
    }

    #[cfg(target_has_atomic = "64")]
    fn store_word(&mut self, location: u64, word: u64) -> Result<(), MemoryFault> {
        use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
        let aligned = Some(pointer::<u64>(location)).filter(|word| word.addr() & 7 == 0);
        // SAFETY: the core passes only 8 bytes of a writable registered region, and they are aligned.
        unsafe { AtomicU64::from_ptr(aligned.ok_or(MemoryFault)?) }.store(word, SeqCst);
        Ok(())
    }

    #[cfg(target_has_atomic = "64")]
    fn compare_swap(&mut self, location: u64, compare: u64, swap: u64) -> Result<u64, MemoryFault> {
        use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
        // SAFETY: the core passes only 8 bytes of a writable registered region, at an IOVA that is
        // a multiple of 8. `region` has checked that the pointer is then aligned too.
        let word = unsafe { AtomicU64::from_ptr(pointer(location)) };
        Ok(word.compare_exchange(compare, swap, SeqCst, SeqCst).unwrap_or_else(|old| old))
    }

    #[cfg(target_has_atomic = "64")]
    fn fetch_add(&mut self, location: u64, add: u64) -> Result<u64, MemoryFault> {
        use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
        // SAFETY: the core passes only 8 bytes of a writable registered region, at an IOVA that is
        // a multiple of 8. `region` has checked that the pointer is then aligned too.
        Ok(unsafe { AtomicU64::from_ptr(pointer(location)) }.fetch_add(add, SeqCst))
    }
}

fn region(start: *mut c_void, len: usize, iova: u64, flags: u32) -> Outcome<Region> {
    let location = span(start.cast::<u8>(), len)?.as_ptr().expose_provenance() as u64;
    let rights = access(flags & !NFSRDMA_ACCESS_INVALIDATABLE)?;
    if rights.intersects(Access::REMOTE_ATOMIC | Access::BIND)
        && len > 0
        && (location ^ iova) & 7 != 0
    {
        return Err(NFSRDMA_ERR_MISALIGNED.into());
    }
    let mut region = Region::new(location, len as u64, rights);
    region.address = iova;
    region.invalidatable = flags & NFSRDMA_ACCESS_INVALIDATABLE != 0;
    Ok(region)
}

/// Makes a protection domain.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_pd_create(
    device: *mut nfsrdma_device,
    pd: *mut nfsrdma_pd,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `pd` is writable.
    unsafe { with(device, |device| Out::plain(pd)?.put(device.create_pd()?.to_bits())) }
}

/// Destroys a protection domain that has no regions, windows or queues left.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_pd_destroy(
    device: *mut nfsrdma_device,
    pd: nfsrdma_pd,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.destroy_pd(Pd::from_bits(pd))?)) }
}

/// Registers a memory region, and gives its key, which is both L_Key and R_Key. The memory must
/// stay valid until it is deregistered, and be writable if the flags allow writing.
///
/// Requests and peers know its first byte as `iova`: usually `(uintptr_t)start`, or 0 to reveal no
/// address. For atomics or windows, `iova` and `start` must agree in their low three bits. Atomics
/// are atomic against the processor too, where that has 64-bit atomic instructions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_register(
    device: *mut nfsrdma_device,
    pd: nfsrdma_pd,
    start: *mut c_void,
    len: usize,
    iova: u64,
    access_flags: u32,
    key: *mut u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `key` is writable, and that the `len` bytes at `start` stay valid until
    // they are deregistered.
    unsafe {
        with(device, |device| {
            let (key, region) = (Out::plain(key)?, region(start, len, iova, access_flags)?);
            key.put(device.register(Pd::from_bits(pd), region)?.0)
        })
    }
}

/// Changes the memory, access flags or protection domain of a region at once, and keeps its key,
/// like `ibv_rereg_mr`. No window may be bound to it. The arguments are as for `nfsrdma_register`.
/// On failure the region is as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_reregister(
    device: *mut nfsrdma_device,
    key: u32,
    pd: nfsrdma_pd,
    start: *mut c_void,
    len: usize,
    iova: u64,
    access_flags: u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that the `len` bytes at `start` stay valid until they are deregistered.
    unsafe {
        with(device, |device| {
            let region = region(start, len, iova, access_flags)?;
            Ok(device.reregister(Key(key), Pd::from_bits(pd), region)?)
        })
    }
}

/// Makes a memory window of an NFSRDMA_MW_TYPE_*, and gives its key. NFSRDMA_WR_BIND_MW binds
/// either type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_window_create(
    device: *mut nfsrdma_device,
    pd: nfsrdma_pd,
    kind: u32,
    key: *mut u32,
) -> nfsrdma_result {
    let kind = match kind {
        NFSRDMA_MW_TYPE_1 => Some(WindowType::One),
        NFSRDMA_MW_TYPE_2 => Some(WindowType::Two),
        _ => None,
    };
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `key` is writable.
    unsafe {
        with(device, |device| {
            Out::plain(key)?.put(device.create_window(Pd::from_bits(pd), valid(kind, "kind")?)?.0)
        })
    }
}

/// Destroys a window, or a region to which none is bound. The memory is never touched again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_deregister(
    device: *mut nfsrdma_device,
    key: u32,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.deregister(Key(key))?)) }
}
