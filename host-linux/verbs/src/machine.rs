//! Everything that the host asks of the machine, as tables that a test can replace.

use crate::{Error, loading};
use libc::sockaddr;
use nfsrdma_abi::*;
use rustix::process::{Resource, getrlimit};
use std::ffi::{c_int, c_uint, c_void};
use std::fs::DirEntry;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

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
    /// Whether this process may pin only so much memory.
    pub fn has_memlock_limit(&self) -> bool {
        (self.memlock)().is_some()
    }

    /// The machine that this process runs on.
    pub const REAL: Self = Self { devices, addresses, memlock, sysfs: || "/sys".into(), library };
}

fn devices() -> Vec<String> {
    let entries = std::fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    // Under `nfsrdma run`, the software device is listed there.
    let is_ours = |entry: &DirEntry| {
        std::fs::read(entry.path().join("hca_type")).is_ok_and(|text| text == b"nfsrdma\n")
    };
    let mut names: Vec<_> = entries
        .filter(|entry| !is_ours(entry))
        .map(|entry| entry.file_name().display().to_string())
        .collect();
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

/// librdmacm opens each device once for good, and the kernel lets no child of a `fork` use that context.
/// So a child gets a copy of librdmacm of its own.
fn library() -> Result<&'static Library, Error> {
    static LOADED: Mutex<Option<(u32, &'static Library)>> = Mutex::new(None);
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    let process = std::process::id();
    let cm = match *loaded {
        Some((owner, library)) if owner == process => return Ok(library),
        Some((_, parents)) => loading::copy_of(parents.rdma_listen as *const c_void)?,
        None => loading::open("librdmacm.so.1")?,
    };
    let library = Box::leak(Box::new(Library::load(loading::open("libibverbs.so.1")?, cm)?));
    Ok(loaded.insert((process, library)).1)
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

macro_rules! functions {
    ($($file:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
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
            fn load($($file: &'static loading::File),*) -> Result<Self, Error> {
                // SAFETY: each type is the function's prototype in rdma-core's headers, and the files
                // stay loaded for good.
                $($(let $name = *unsafe { $file.get(stringify!($name).as_bytes()) }.map_err(loading::missing)?;)*)*
                // SAFETY: likewise.
                let rdma_init_qp_attr = [$($file),*].into_iter().find_map(|file| unsafe { file.get(b"rdma_init_qp_attr") }.ok().map(|symbol| *symbol));
                Ok(Self { contract: Contract(()), rdma_init_qp_attr, $($($name,)*)* })
            }
        }
    };
}

functions! {
    verbs {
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
    cm {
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
