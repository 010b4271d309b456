//! The list of devices, and what the one device says of itself.

use crate::entry::{Out, errno};
use crate::profile::{MAX_KEYS, MAX_OBJECTS};
use crate::refusal::given;
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

#[repr(C)]
struct Device {
    raw: ibv_device,
    /// A vendor's library looks here to see whether the device is one of its own.
    provider: [usize; 32],
}

fn text<const N: usize>(text: &str) -> [c_char; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).map_or(0, |byte| *byte as c_char))
}

static DEVICE: LazyLock<Device> = LazyLock::new(|| Device {
    raw: ibv_device {
        node_type: IBV_NODE_CA,
        transport_type: IBV_TRANSPORT_IB,
        name: text(SETTINGS.profile.name),
        dev_name: text("none"),
        dev_path: text("/nonexistent"),
        ibdev_path: text("/nonexistent"),
        ..Default::default()
    },
    provider: [0; 32],
});

pub fn the_device() -> *mut ibv_device {
    std::ptr::from_ref::<Device>(&DEVICE).cast_mut().cast()
}

/// A null-terminated list with one entry, to be freed with `free`.
pub fn list_of<T>(only: *mut T, count: Out<c_int>) -> *mut *mut T {
    // SAFETY: the allocation is checked, and has room for two pointers.
    unsafe {
        let list = libc::calloc(2, size_of::<*mut T>()).cast::<*mut T>();
        if let Some(first) = list.as_mut() {
            *first = only;
            count.map(|count| count.write(1));
        }
        list
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_list(count: Out<c_int>) -> *mut *mut ibv_device {
    list_of(the_device(), count)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_free_device_list(list: *mut c_void) {
    // SAFETY: `list` came from `ibv_get_device_list`, as the man page requires, so `calloc`
    // allocated it.
    unsafe { libc::free(list) }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_name(_: *mut ibv_device) -> *const c_char {
    DEVICE.raw.name.as_ptr()
}

/// A locally administered GUID whose last four bytes are those of the first `--bind` address.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_device_guid(_: *mut ibv_device) -> u64 {
    let gid = crate::address::gid(
        SETTINGS.addresses.first().map_or([127, 0, 0, 1].into(), |own| own.address),
    );
    // SAFETY: both members of the union are 16 plain bytes.
    let [.., a, b, c, d] = unsafe { gid.raw };
    u64::from_ne_bytes([2, b'n', b'f', b's', a, b, c, d])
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

fn attributes() -> ibv_device_attr {
    let (profile, guid) = (SETTINGS.profile, ibv_get_device_guid(the_device()));
    let (objects, keys) = (MAX_OBJECTS as c_int, MAX_KEYS as c_int);
    let flags =
        IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
    let windows =
        IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
    ibv_device_attr {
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
        max_ah: c_int::MAX,
        max_srq: objects,
        max_srq_wr: profile.max_wr as c_int,
        max_srq_sge: profile.max_srq_sge as c_int,
        max_pkeys: 1,
        local_ca_ack_delay: 15,
        phys_port_cnt: 1,
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_device(_: *mut ibv_context, out: Out<ibv_device_attr>) -> c_int {
    errno("ibv_query_device", || given(out, "device_attr").map(|out| _ = out.write(attributes())))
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
    _: *mut ibv_context,
    _: *const c_void,
    out: *mut ibv_device_attr_ex,
    size: usize,
) -> c_int {
    let orig_attr = attributes();
    let device_cap_flags_ex = orig_attr.device_cap_flags.into();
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
