//! The parts of libibverbs's interface that are newer than the headers which `nfsrdma-abi` is checked
//! against. `tests/c/current/newer.c` uses each of them through the newest headers.

#![allow(non_camel_case_types)]

use nfsrdma_abi::ibv_qp_ex;
use std::ffi::c_void;

pub const IBV_WR_FLUSH: u32 = 14;
pub const IBV_QP_EX_WITH_FLUSH: u32 = 1 << 11;
pub const IBV_ACCESS_FLUSH_PERSISTENT: u32 = 1 << 9;
/// FLUSH for global visibility, and ATOMIC WRITE, in `device_cap_flags_ex`.
pub const IBV_DEVICE_FLUSH_AND_ATOMIC_WRITE: u64 = 1 << 38 | 1 << 40;
pub const IBV_REG_MR_MASK_IOVA: u64 = 1 << 0;
pub const IBV_REG_MR_MASK_ADDR: u64 = 1 << 1;
/// The memory is from `ibv_alloc_buf`, which libibverbs serves with ordinary pages.
pub const IBV_REG_MR_MASK_BUF: u64 = 1 << 5;

/// Its first fields. The others count only with further bits in `comp_mask`.
#[repr(C)]
pub struct ibv_mr_init_attr {
    pub length: usize,
    pub access: u32,
    pub comp_mask: u64,
    pub iova: u64,
    pub addr: *mut c_void,
}

/// `ibv_qp_ex`, with the call that has been added at its end. A program can reach a later one only after
/// asking for it in `send_ops_flags`, which is refused.
#[repr(C)]
pub struct QpCalls {
    pub base: ibv_qp_ex,
    pub wr_flush: unsafe extern "C" fn(*mut ibv_qp_ex, u32, u64, usize, u8, u8),
}
