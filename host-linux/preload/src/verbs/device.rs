//! The list of devices, and what each says of itself.

use crate::entry::{Out, errno, run_export};
use crate::profile::{MAX_GROUPS, MAX_KEYS, MAX_OBJECTS, require_present};
use crate::refusal::{Result, given, invalid};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

#[repr(C)]
struct Device {
    raw: ibv_device,
    /// The real library and a vendor's look for their own data here. Each word points to zeros.
    provider: [usize; 32],
    number: u8,
}

fn text<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).map_or(0, |byte| *byte as c_char))
}

static DEVICES: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let zeros = vec![0usize; 1024].leak().as_mut_ptr().expose_provenance();
    let device = |number| {
        let name = SETTINGS.device_name(number);
        let raw = ibv_device {
            node_type: IBV_NODE_CA,
            transport_type: IBV_TRANSPORT_IB,
            name: text(&name),
            dev_name: text(&format!("uverbs{number}")),
            dev_path: text(&format!("/sys/class/infiniband_verbs/uverbs{number}")),
            ibdev_path: text(&format!("/sys/class/infiniband/{name}")),
            ..Default::default()
        };
        Device { raw, provider: [zeros; _], number }
    };
    (0..SETTINGS.device_count()).map(device).collect()
});

pub fn pointer_to(number: u8) -> *mut ibv_device {
    std::ptr::from_ref(&DEVICES[usize::from(number)]).cast_mut().cast()
}

pub fn number_of(device: *mut ibv_device) -> Result<u8> {
    let found = DEVICES.iter().find(|ours| pointer_to(ours.number) == device);
    found.map(|ours| ours.number).ok_or(invalid("device is not from ibv_get_device_list"))
}

/// The numbers of the devices that have not been removed.
pub fn present() -> impl Iterator<Item = u8> {
    (0..SETTINGS.device_count()).filter(|number| require_present(*number).is_ok())
}

/// A null-terminated list, to be freed with `free`.
pub fn list_of<T>(entries: &[*mut T], count: Out<c_int>) -> *mut *mut T {
    // SAFETY: the allocation is checked, and has room for the entries and a null pointer.
    unsafe {
        let list = libc::calloc(entries.len() + 1, size_of::<*mut T>()).cast::<*mut T>();
        if !list.is_null() {
            list.copy_from(entries.as_ptr(), entries.len());
            count.map(|count| count.write(entries.len() as c_int));
        }
        list
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_list(count: Out<c_int>) -> *mut *mut ibv_device {
    list_of(&Vec::from_iter(present().map(pointer_to)), count)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_free_device_list(list: *mut c_void) {
    // SAFETY: `list` came from `ibv_get_device_list`, as the man page requires, so `calloc`
    // allocated it.
    unsafe { libc::free(list) }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char {
    DEVICES[usize::from(number_of(device).unwrap_or(0))].raw.name.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_guid(device: *mut ibv_device) -> u64 {
    u64::from_ne_bytes(crate::address::guid(number_of(device).unwrap_or(0)))
}

/// -1 is what a device without a kernel index reports.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_index(_: *mut ibv_device) -> c_int {
    -1
}

/// No memory is pinned, so a fork needs no preparation.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}

fn attributes(context: Option<&ibv_context>) -> Result<ibv_device_attr> {
    let device = given(context, "context")?.device;
    require_present(number_of(device)?)?;
    let (profile, guid) = (SETTINGS.profile, ibv_get_device_guid(device));
    let (objects, keys) = (MAX_OBJECTS as c_int, MAX_KEYS as c_int);
    let flags = IBV_DEVICE_CURR_QP_STATE_MOD
        | IBV_DEVICE_SYS_IMAGE_GUID
        | IBV_DEVICE_RC_RNR_NAK_GEN
        | IBV_DEVICE_SRQ_RESIZE;
    let windows =
        IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
    Ok(ibv_device_attr {
        fw_ver: text(env!("CARGO_PKG_VERSION")),
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: u64::MAX,
        page_size_cap: 0xFFFF_F000,
        vendor_id: profile.vendor,
        vendor_part_id: profile.part,
        max_qp: objects,
        max_qp_wr: profile.max_wr as c_int,
        device_cap_flags: if profile.windows { flags | windows } else { flags },
        max_sge: profile.max_sge as c_int,
        max_sge_rd: profile.max_sge_rd as c_int,
        max_cq: objects,
        max_cqe: profile.max_cqe as c_int,
        max_mr: keys,
        max_pd: objects,
        max_qp_rd_atom: profile.responder_depth.into(),
        max_res_rd_atom: objects * c_int::from(profile.responder_depth),
        max_qp_init_rd_atom: profile.initiator_depth.into(),
        atomic_cap: IBV_ATOMIC_HCA,
        max_mw: if profile.windows { keys } else { 0 },
        max_mcast_grp: MAX_GROUPS as c_int,
        max_mcast_qp_attach: objects,
        max_total_mcast_qp_attach: objects * MAX_GROUPS as c_int,
        max_ah: c_int::MAX,
        max_srq: objects,
        max_srq_wr: profile.max_wr as c_int,
        max_srq_sge: profile.max_srq_sge as c_int,
        max_pkeys: 1,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..Default::default()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_device(
    context: Option<&ibv_context>,
    out: Out<ibv_device_attr>,
) -> c_int {
    errno("ibv_query_device", || {
        given(out, "device_attr")?.write(attributes(context)?);
        Ok(())
    })
}

/// Fills a struct of which the caller may know an older or newer form.
///
/// # Safety
///
/// `out` has room for `size` bytes.
pub unsafe fn write_sized<T>(value: T, out: *mut T, size: usize) {
    // SAFETY: this function's caller promises `size` writable bytes at `out`. The copy is no longer
    // than either that or `value`.
    unsafe {
        out.cast::<u8>().write_bytes(0, size);
        out.cast::<u8>().copy_from((&raw const value).cast(), size.min(size_of::<T>()));
    }
}

pub unsafe extern "C" fn query_device_ex(
    context: *mut ibv_context,
    _: *const c_void,
    out: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    // SAFETY: `verbs.h` found this function in the context.
    let orig_attr =
        match run_export("ibv_query_device_ex", || attributes(unsafe { context.as_ref() })) {
            Ok(attributes) => attributes,
            Err(errno) => return errno,
        };
    let device_cap_flags_ex = u64::from(orig_attr.device_cap_flags)
        | if SETTINGS.profile.extended_posting {
            crate::newer::IBV_DEVICE_FLUSH_AND_ATOMIC_WRITE
        } else {
            0
        };
    let extended = ibv_device_attr_ex {
        orig_attr,
        device_cap_flags_ex,
        phys_port_cnt_ex: 1,
        ..Default::default()
    };
    // SAFETY: `ibv_query_device_ex` in `verbs.h` passes the program's struct as `out`, and its
    // size.
    unsafe { write_sized(extended, out, size) };
    0
}
