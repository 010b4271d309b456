//! Everything that the host asks of the machine, as tables that a test can replace.

use crate::Error;
use libc::sockaddr;
use nfsrdma_abi::*;
use rustix::process::{Resource, getrlimit};
use std::ffi::{c_int, c_uint, c_void};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::path::PathBuf;
use std::sync::OnceLock;

/// A machine's RDMA devices, addresses and libraries.
#[derive(Clone, Copy)]
pub struct Machine {
    /// The names of the kernel's RDMA devices.
    pub devices: fn() -> Vec<String>,
    /// The addresses of its network interfaces, except loopback. A link-local one has its scope ID.
    pub addresses: fn() -> Vec<SocketAddr>,
    /// The bytes that this process may lock, if there is a limit.
    pub memlock: fn() -> Option<u64>,
    /// Where sysfs is mounted.
    pub sysfs: fn() -> PathBuf,
    /// Loads the libraries.
    pub library: fn() -> Result<&'static Library, Error>,
}

impl Machine {
    /// The machine that this process runs on.
    pub const REAL: Self = Self { devices, addresses, memlock, sysfs: || "/sys".into(), library };
}

fn devices() -> Vec<String> {
    let entries = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.sort();
    names
}

fn addresses() -> Vec<SocketAddr> {
    let with_zone = |interface: if_addrs::Interface| match interface.ip() {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => {
            SocketAddrV6::new(ip, 0, 0, interface.index.unwrap_or(0)).into()
        }
        ip => SocketAddr::new(ip, 0),
    };
    let all = if_addrs::get_if_addrs().into_iter().flatten();
    all.filter(|interface| !interface.is_loopback()).map(with_zone).collect()
}

fn memlock() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

fn library() -> Result<&'static Library, Error> {
    static LOADED: OnceLock<Library> = OnceLock::new();
    LOADED.get().map_or_else(|| Library::load().map(|new| LOADED.get_or_init(|| new)), Ok)
}

/// Proof that a [`Library`] was loaded from rdma-core, or was built in `unsafe` code. Without this
/// field, safe code could put any function in the table.
pub struct Contract(());

impl Contract {
    /// # Safety
    ///
    /// The functions of the [`Library`] that holds it behave as rdma-core's manual pages say.
    pub const unsafe fn kept() -> Self {
        Self(())
    }
}

type InitQpAttr = unsafe extern "C" fn(*mut rdma_cm_id, *mut ibv_qp_attr, *mut c_int) -> c_int;

fn load_init_qp_attr() -> Option<InitQpAttr> {
    // SAFETY: librdmacm's initialisers have no preconditions, and the type is the prototype in
    // rdma_cma.h. `ManuallyDrop` keeps the library loaded for good, so the pointer stays valid.
    unsafe {
        let file = std::mem::ManuallyDrop::new(libloading::Library::new("librdmacm.so.1").ok()?);
        file.get(b"rdma_init_qp_attr").ok().map(|symbol| *symbol)
    }
}

macro_rules! functions {
    ($($file:literal { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
        /// The exported functions that the host calls. Posting and polling go through the table in
        /// a device's context, as they do in `verbs.h`.
        #[allow(missing_docs)]
        pub struct Library {
            pub contract: Contract,
            /// Older versions of librdmacm lack it, and only a server with a DSCP needs it.
            pub rdma_init_qp_attr: Option<InitQpAttr>,
            $($(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
        }

        impl Library {
            fn load() -> Result<Self, Error> {
                let missing = |error: libloading::Error| Error::NoLibrary(error.to_string());
                $(
                    // SAFETY: rdma-core's initialisers have no preconditions. `ManuallyDrop` keeps
                    // the library loaded for good, so the function pointers stay valid.
                    let file = unsafe { libloading::Library::new($file) }.map_err(missing)?;
                    let file = std::mem::ManuallyDrop::new(file);
                    // SAFETY: each type is the function's prototype in rdma-core's headers.
                    $(let $name = *unsafe { file.get(stringify!($name).as_bytes()) }.map_err(missing)?;)*
                )*
                let rdma_init_qp_attr = load_init_qp_attr();
                Ok(Self { contract: Contract(()), rdma_init_qp_attr, $($($name,)*)* })
            }
        }
    };
}

functions! {
    "libibverbs.so.1" {
        ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
        ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
        ibv_dereg_mr(*mut ibv_mr) -> c_int;
        ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
        ibv_destroy_cq(*mut ibv_cq) -> c_int;
        ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
        ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events(*mut ibv_cq, c_uint);
    }
    "librdmacm.so.1" {
        rdma_create_event_channel() -> *mut rdma_event_channel;
        rdma_destroy_event_channel(*mut rdma_event_channel);
        rdma_get_cm_event(*mut rdma_event_channel, *mut *mut rdma_cm_event) -> c_int;
        rdma_ack_cm_event(*mut rdma_cm_event) -> c_int;
        rdma_create_id(*mut rdma_event_channel, *mut *mut rdma_cm_id, *mut c_void, u32) -> c_int;
        rdma_destroy_id(*mut rdma_cm_id) -> c_int;
        rdma_migrate_id(*mut rdma_cm_id, *mut rdma_event_channel) -> c_int;
        rdma_set_option(*mut rdma_cm_id, c_int, c_int, *mut c_void, usize) -> c_int;
        rdma_bind_addr(*mut rdma_cm_id, *const sockaddr) -> c_int;
        rdma_listen(*mut rdma_cm_id, c_int) -> c_int;
        rdma_resolve_addr(*mut rdma_cm_id, *const sockaddr, *const sockaddr, c_int) -> c_int;
        rdma_resolve_route(*mut rdma_cm_id, c_int) -> c_int;
        rdma_create_qp(*mut rdma_cm_id, *mut ibv_pd, *mut ibv_qp_init_attr) -> c_int;
        rdma_destroy_qp(*mut rdma_cm_id);
        rdma_connect(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        rdma_accept(*mut rdma_cm_id, *mut rdma_conn_param) -> c_int;
        rdma_reject(*mut rdma_cm_id, *const c_void, u8) -> c_int;
        rdma_notify(*mut rdma_cm_id, u32) -> c_int;
        rdma_disconnect(*mut rdma_cm_id) -> c_int;
    }
}
