//! The real libibverbs and librdmacm, which stay loaded beside this library, in whatever version.
//!
//! A call that this library does not define goes to them, with one of our objects. Each such call fails
//! with EOPNOTSUPP, even one that is newer than this library:
//!
//! - libibverbs passes it to the provider through a table in the context. Ours has the table that the
//!   loaded version makes for a provider that offers nothing.
//! - librdmacm writes it to the event channel as a command for the kernel. Ours cannot be written to, and
//!   `libc_calls::write` reports that as EOPNOTSUPP.

use crate::explain::log;
use crate::next::next;
use elf::abi::{PF_W, PF_X, PT_LOAD, SHT_DYNSYM};
use elf::{ElfBytes, endian::NativeEndian};
use nfsrdma_abi::{ibv_context, verbs_context};
use std::error::Error;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

const LIBRARIES: [&CStr; 2] = [c"libibverbs.so.1", c"librdmacm.so.1"];

next!(DLOPEN = "dlopen");

/// The C library's `dlopen`.
///
/// # Safety
///
/// As for `dlopen`.
unsafe fn open(name: *const c_char, flags: c_int) -> *mut c_void {
    type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    // SAFETY: that is the function's type, and the caller promises the rest.
    unsafe { std::mem::transmute::<*mut c_void, Open>(DLOPEN.get())(name, flags) }
}

/// The library's handle, if it is loaded. It then stays loaded for good.
fn loaded(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: `name` is a string, and with RTLD_NOLOAD no initialiser runs.
    Some(unsafe { open(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
        .filter(|handle| !handle.is_null())
}

/// The value for `verbs_context.priv`, or 0 if libibverbs is not loaded.
pub fn refusing_calls() -> usize {
    // The whole context is kept, or a leak checker would report it.
    static MADE: OnceLock<(&[usize], usize)> = OnceLock::new();
    let made = MADE.get().or_else(|| make_context().map(|made| MADE.get_or_init(|| made)));
    made.map_or(0, |(words, private)| words[*private])
}

/// Has libibverbs make a context as a provider would. Returns its words, and which of them is `priv`.
fn make_context() -> Option<(&'static [usize], usize)> {
    type Make = unsafe extern "C" fn(*mut usize, c_int, usize, usize, u32) -> *const usize;
    /// Far more words than any version's context or device has.
    const WORDS: usize = 2048;
    let device = vec![0usize; WORDS].leak().as_mut_ptr();
    // SAFETY: the function has had this type since rdma-core 18. It allocates the zeroed words that it is
    // asked for, puts the context at their start, and only counts a reference in the device.
    let words = unsafe {
        let make = libc::dlsym(loaded(LIBRARIES[0])?, c"_verbs_init_and_alloc_context".as_ptr());
        let make = std::mem::transmute::<*mut c_void, Option<Make>>(make)?;
        make(device, -1, WORDS * size_of::<usize>(), 0, 0).cast::<[usize; WORDS]>().as_ref()?
    };
    // `verbs_context` grows at its start, so its fields are found from the `ibv_context` at its end.
    const { assert!(offset_of!(ibv_context, device) == 0) };
    let context = words.iter().position(|word| *word == device.addr())?;
    let back = (offset_of!(verbs_context, context) - offset_of!(verbs_context, r#priv))
        / size_of::<usize>();
    Some((words, context.checked_sub(back)?))
}

/// Whether a name given to `dlopen` is that of one of the two libraries.
pub fn is_named(name: &CStr) -> bool {
    let file = name.to_bytes().rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    file.starts_with(b"libibverbs.so") || file.starts_with(b"librdmacm.so")
}

/// `dlopen` for those libraries. `dlsym` and `dlvsym` on their handles look only in them, and so would pass
/// this library by. So their symbol tables are changed to point at our functions, and keep their versions.
///
/// # Safety
///
/// As for `dlopen`.
pub unsafe extern "C" fn open_redirected(name: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: the caller promises what `dlopen` needs.
    let handle = unsafe { open(name, flags) };
    if !handle.is_null() {
        for library in LIBRARIES.into_iter().filter_map(loaded).chain([handle]) {
            if let Err(error) = redirect(library) {
                log(format_args!("dlopen: the program will not see the device: {error}"));
            }
        }
        // SAFETY: it takes no argument. It forgets the lookups that failed above.
        unsafe { libc::dlerror() };
    }
    handle
}

/// The start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    path: *const c_char,
}

/// Our own function of this name.
fn ours(name: &str) -> Option<usize> {
    // SAFETY: zero is valid for `Dl_info`, and `dladdr` fills in the name of this loaded library.
    unsafe {
        let mut own: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(ours as *const c_void, &mut own);
        let found =
            libc::dlsym(loaded(CStr::from_ptr(own.dli_fname))?, CString::new(name).ok()?.as_ptr());
        (!found.is_null()).then_some(found.addr())
    }
}

fn redirect(handle: *mut c_void) -> Result<(), Box<dyn Error>> {
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: `handle` is from `dlopen`, so its map and the path in that are valid.
    let (bias, path) = unsafe {
        libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        map.as_ref().map(|map| (map.bias, CStr::from_ptr(map.path))).ok_or("it has no link map")?
    };
    let bytes = std::fs::read(OsStr::from_bytes(path.to_bytes()))?;
    let file = ElfBytes::<NativeEndian>::minimal_parse(&bytes)?;
    let (symbols, names) = file.dynamic_symbol_table()?.ok_or("it has no symbols")?;
    let table = file
        .section_headers()
        .into_iter()
        .flatten()
        .find(|section| section.sh_type == SHT_DYNSYM)
        .ok_or("it has no symbols")?;
    let has_table = |segment: &elf::segment::ProgramHeader| {
        segment.p_type == PT_LOAD && table.sh_addr.wrapping_sub(segment.p_vaddr) < segment.p_memsz
    };
    let flags = file
        .segments()
        .into_iter()
        .flatten()
        .find(has_table)
        .ok_or("its symbols are not loaded")?
        .p_flags;
    let right = |flag, right| if flags & flag != 0 { right } else { 0 };
    let rights = libc::PROT_READ | right(PF_W, libc::PROT_WRITE) | right(PF_X, libc::PROT_EXEC);

    let start =
        std::ptr::with_exposed_provenance_mut::<libc::Elf64_Sym>(bias + table.sh_addr as usize);
    let offset = start.addr() % rustix::param::page_size();
    let protect = |rights| {
        // SAFETY: these are the table's pages, and they keep at least the rights that they had.
        match unsafe {
            libc::mprotect(
                start.wrapping_byte_sub(offset).cast(),
                offset + table.sh_size as usize,
                rights,
            )
        } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // Two threads must not take the right to write from each other.
    static WRITING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let is_verbs = |name: &&str| name.contains("ibv_") || name.starts_with("rdma_");
    let defined = symbols.iter().enumerate().filter(|(_, symbol)| !symbol.is_undefined());
    let changes = defined.filter_map(|(nth, symbol)| {
        Some((
            nth,
            symbol.st_name,
            ours(names.get(symbol.st_name as usize).ok().filter(is_verbs)?)?,
        ))
    });
    let changes = Vec::from_iter(changes);
    let _one_thread = WRITING.lock();
    protect(rights | libc::PROT_WRITE)?;
    for (nth, name, function) in changes {
        // SAFETY: the table has this entry, and is writable. A lookup on another thread reads the aligned
        // word before or after the change. The name shows that the file is still the one that was loaded.
        unsafe {
            if (*start.add(nth)).st_name == name {
                (*start.add(nth)).st_value = function.wrapping_sub(bias) as u64;
            }
        }
    }
    Ok(protect(rights)?)
}
