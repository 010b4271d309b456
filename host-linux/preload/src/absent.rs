//! The calls that are not offered. They are defined all the same, so that none of our objects ever
//! reaches the real libraries. They read no argument, so they declare none.

use crate::entry::{errno, minus_one, pointer};
use crate::refusal::unsupported;
use std::ffi::{c_int, c_void};

macro_rules! absent {
    ($convention:ident -> $result:ty: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> $result {
            $convention(stringify!($name), || Err(unsupported("the call is not offered")))
        }
    )*};
}

absent!(pointer -> *mut c_void:
    ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm ibv_reg_dmabuf_mr);
absent!(errno -> c_int:
    ibv_attach_mcast ibv_detach_mcast ibv_query_ece ibv_set_ece ibv_resolve_eth_l2_from_gid
    ibv_unimport_pd ibv_unimport_mr ibv_unimport_dm);
absent!(minus_one -> c_int:
    rdma_join_multicast rdma_join_multicast_ex rdma_leave_multicast rdma_init_qp_attr
    rdma_establish rdma_get_remote_ece rdma_set_local_ece rsocket);
