//! The calls of the C library that pass through this one, so that programs find the device, and so that
//! it learns of registered memory that is unmapped.
//!
//! Most are trampolines: they show the argument registers to a hook, and then jump to the function that it
//! returns. That function sees the program as its caller, which `dlopen` needs. It also keeps variadic
//! arguments and cancellation as they are. The trampoline is written for x86-64 only.

use crate::entry::set_errno;
use crate::event_queue::is_event_channel;
use crate::next::{Next, next};
use crate::{rdma_core, regions, sysfs};
use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};

/// The six integer arguments.
type Arguments = [usize; 6];

macro_rules! trampolines {
    ($($hook:expr => $($name:ident)*;)*) => {$($(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            extern "C" fn choose(arguments: &mut Arguments) -> *mut c_void {
                next!(NEXT = stringify!($name));
                let hook: unsafe fn(&mut Arguments, &Next) -> *mut c_void = $hook;
                // SAFETY: each hook is listed with functions that have the arguments which it expects.
                unsafe { hook(arguments, &NEXT) }
            }
            // RAX counts a variadic call's vector arguments. Seven pushes leave the stack aligned.
            std::arch::naked_asm!(
                "push rax; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
                "mov rdi, rsp; call {choose}; mov r11, rax",
                "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9; pop rax",
                "jmp r11",
                choose = sym choose,
            )
        }
    )*)*};
}

trampolines! {
    path::<0> => open open64 __open_2 __open64_2 fopen fopen64 opendir scandir scandir64 glob glob64 chdir
        stat stat64 lstat lstat64 statfs statfs64 access eaccess euidaccess getxattr lgetxattr listxattr
        llistxattr realpath __realpath_chk canonicalize_file_name readlink __readlink_chk;
    path::<1> => openat openat64 __openat_2 __openat64_2 fstatat fstatat64 statx faccessat readlinkat
        __xstat __xstat64 __lxstat __lxstat64;
    path::<2> => __fxstatat __fxstatat64;
    library => dlopen;
    unmap => munmap;
    map => mmap mmap64;
    remap => mremap;
    release => free realloc;
}

/// # Safety
///
/// The argument is null or a string.
unsafe fn string<'a>(argument: usize) -> Option<&'a CStr> {
    let start = std::ptr::with_exposed_provenance::<c_char>(argument);
    // SAFETY: the caller promises a string if it is not null.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// Moves a path under /sys/class/infiniband or /dev/infiniband to [`sysfs::root`].
///
/// # Safety
///
/// Argument `N` is null or a string.
unsafe fn path<const N: usize>(arguments: &mut Arguments, next: &Next) -> *mut c_void {
    thread_local!(static MOVED: UnsafeCell<[u8; 512]> = const { UnsafeCell::new([0; _]) });
    // SAFETY: the caller promises that.
    if let Some(path) = unsafe { string(arguments[N]) }.filter(|path| sysfs::has(path.to_bytes()))
        && let Some(root) = sysfs::root()
    {
        let moved = [root, path.to_bytes_with_nul()].concat();
        // SAFETY: the buffer is this thread's, and the call that it was last filled for has returned.
        let buffer = unsafe { &mut *MOVED.with(UnsafeCell::get) };
        if let Some(room) = buffer.get_mut(..moved.len()) {
            room.copy_from_slice(&moved);
            arguments[N] = room.as_ptr().expose_provenance();
        }
    }
    next.get()
}

/// # Safety
///
/// The arguments are those of `dlopen`.
unsafe fn library(arguments: &mut Arguments, next: &Next) -> *mut c_void {
    // SAFETY: the first is null or a string.
    match unsafe { string(arguments[0]) }.is_some_and(rdma_core::is_named) {
        true => rdma_core::open_redirected as *mut c_void,
        false => next.get(),
    }
}

fn unmap(&mut [start, len, ..]: &mut Arguments, next: &Next) -> *mut c_void {
    regions::on_unmap(start, len, "munmap");
    next.get()
}

fn map(&mut [start, len, _, flags, ..]: &mut Arguments, next: &Next) -> *mut c_void {
    if flags as c_int & libc::MAP_FIXED != 0 {
        regions::on_unmap(start, len, "mmap with MAP_FIXED");
    }
    next.get()
}

/// Whether a mapping that grows will move is not known beforehand, so it counts as moved.
fn remap(
    &mut [start, len, new_len, flags, new_start, _]: &mut Arguments,
    next: &Next,
) -> *mut c_void {
    let (may_move, is_fixed) =
        (flags as c_int & libc::MREMAP_MAYMOVE != 0, flags as c_int & libc::MREMAP_FIXED != 0);
    let kept = if is_fixed || may_move && new_len > len {
        0
    } else {
        new_len.next_multiple_of(rustix::param::page_size()).min(len)
    };
    regions::on_unmap(start.saturating_add(kept), len - kept, "mremap");
    if is_fixed {
        regions::on_unmap(new_start, new_len, "mremap");
    }
    next.get()
}

/// glibc unmaps a large block without calling `munmap`, which other allocators do call. The two words before such
/// a block have its offset in its mapping, and its size with the flag 2.
///
/// # Safety
///
/// The first argument is null, or a block of the allocator that `next` belongs to.
#[inline]
unsafe fn release(&mut [block, ..]: &mut Arguments, next: &Next) -> *mut c_void {
    next!(FREE = "__libc_free");
    next!(REALLOC = "__libc_realloc");
    let function = next.get();
    if block != 0 && regions::any() && [FREE.get(), REALLOC.get()].contains(&function) {
        // SAFETY: the block is glibc's, so it has that header.
        let [offset, size] =
            unsafe { std::ptr::with_exposed_provenance::<[usize; 2]>(block - 16).read() };
        if size & 2 != 0 {
            regions::on_unmap(block - 16 - offset, offset + (size & !7), "free or realloc");
        }
    }
    function
}

/// A command that the real librdmacm writes to one of our event channels fails with EOPNOTSUPP.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn write(fd: c_int, bytes: *const c_void, len: usize) -> isize {
    type Write = unsafe extern "C-unwind" fn(c_int, *const c_void, usize) -> isize;
    next!(NEXT = "write");
    // SAFETY: that is the function's type, and the arguments are the program's.
    let written = unsafe { std::mem::transmute::<*mut c_void, Write>(NEXT.get())(fd, bytes, len) };
    if written < 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EPIPE) {
        set_errno(if is_event_channel(fd) { libc::EOPNOTSUPP } else { libc::EPIPE });
    }
    written
}
