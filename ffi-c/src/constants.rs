//! The numbers that are libibverbs' own: `NFSRDMA_X` equals `IBV_X`. `tests/run` asserts that for
//! every constant in this file.

#![allow(missing_docs)]

/// Queue pair types: `enum ibv_qp_type`.
pub const NFSRDMA_QPT_RC: u32 = 2;
pub const NFSRDMA_QPT_UC: u32 = 3;
pub const NFSRDMA_QPT_UD: u32 = 4;

/// Queue pair states: `enum ibv_qp_state`.
pub const NFSRDMA_QPS_RESET: u32 = 0;
pub const NFSRDMA_QPS_INIT: u32 = 1;
pub const NFSRDMA_QPS_RTR: u32 = 2;
pub const NFSRDMA_QPS_RTS: u32 = 3;
pub const NFSRDMA_QPS_SQD: u32 = 4;
pub const NFSRDMA_QPS_SQE: u32 = 5;
pub const NFSRDMA_QPS_ERR: u32 = 6;

/// Attribute mask bits: `enum ibv_qp_attr_mask`.
pub const NFSRDMA_QP_STATE: u32 = 1 << 0;
pub const NFSRDMA_QP_CUR_STATE: u32 = 1 << 1;
pub const NFSRDMA_QP_EN_SQD_ASYNC_NOTIFY: u32 = 1 << 2;
pub const NFSRDMA_QP_ACCESS_FLAGS: u32 = 1 << 3;
pub const NFSRDMA_QP_PKEY_INDEX: u32 = 1 << 4;
pub const NFSRDMA_QP_PORT: u32 = 1 << 5;
pub const NFSRDMA_QP_QKEY: u32 = 1 << 6;
pub const NFSRDMA_QP_AV: u32 = 1 << 7;
pub const NFSRDMA_QP_PATH_MTU: u32 = 1 << 8;
pub const NFSRDMA_QP_TIMEOUT: u32 = 1 << 9;
pub const NFSRDMA_QP_RETRY_CNT: u32 = 1 << 10;
pub const NFSRDMA_QP_RNR_RETRY: u32 = 1 << 11;
pub const NFSRDMA_QP_RQ_PSN: u32 = 1 << 12;
pub const NFSRDMA_QP_MAX_QP_RD_ATOMIC: u32 = 1 << 13;
pub const NFSRDMA_QP_MIN_RNR_TIMER: u32 = 1 << 15;
pub const NFSRDMA_QP_SQ_PSN: u32 = 1 << 16;
pub const NFSRDMA_QP_MAX_DEST_RD_ATOMIC: u32 = 1 << 17;
pub const NFSRDMA_QP_DEST_QPN: u32 = 1 << 20;

/// Path MTUs: `enum ibv_mtu`.
pub const NFSRDMA_MTU_256: u32 = 1;
pub const NFSRDMA_MTU_512: u32 = 2;
pub const NFSRDMA_MTU_1024: u32 = 3;
pub const NFSRDMA_MTU_2048: u32 = 4;
pub const NFSRDMA_MTU_4096: u32 = 5;

/// Access flags: `enum ibv_access_flags`.
pub const NFSRDMA_ACCESS_LOCAL_WRITE: u32 = 1;
pub const NFSRDMA_ACCESS_REMOTE_WRITE: u32 = 2;
pub const NFSRDMA_ACCESS_REMOTE_READ: u32 = 4;
pub const NFSRDMA_ACCESS_REMOTE_ATOMIC: u32 = 8;
pub const NFSRDMA_ACCESS_MW_BIND: u32 = 16;
/// Only for the binding of a type 2 window.
pub const NFSRDMA_ACCESS_ZERO_BASED: u32 = 32;

/// Memory window types: `enum ibv_mw_type`.
pub const NFSRDMA_MW_TYPE_1: u32 = 1;
pub const NFSRDMA_MW_TYPE_2: u32 = 2;

/// Send opcodes: `enum ibv_wr_opcode`.
pub const NFSRDMA_WR_RDMA_WRITE: u32 = 0;
pub const NFSRDMA_WR_RDMA_WRITE_WITH_IMM: u32 = 1;
pub const NFSRDMA_WR_SEND: u32 = 2;
pub const NFSRDMA_WR_SEND_WITH_IMM: u32 = 3;
pub const NFSRDMA_WR_RDMA_READ: u32 = 4;
pub const NFSRDMA_WR_ATOMIC_CMP_AND_SWP: u32 = 5;
pub const NFSRDMA_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
pub const NFSRDMA_WR_LOCAL_INV: u32 = 7;
pub const NFSRDMA_WR_BIND_MW: u32 = 8;
pub const NFSRDMA_WR_SEND_WITH_INV: u32 = 9;
pub const NFSRDMA_WR_ATOMIC_WRITE: u32 = 15;

/// Send flags: `enum ibv_send_flags`.
pub const NFSRDMA_SEND_FENCE: u32 = 1;
pub const NFSRDMA_SEND_SIGNALED: u32 = 2;
pub const NFSRDMA_SEND_SOLICITED: u32 = 4;
pub const NFSRDMA_SEND_INLINE: u32 = 8;

/// Completion opcodes: `enum ibv_wc_opcode`.
pub const NFSRDMA_WC_SEND: u32 = 0;
pub const NFSRDMA_WC_RDMA_WRITE: u32 = 1;
pub const NFSRDMA_WC_RDMA_READ: u32 = 2;
pub const NFSRDMA_WC_COMP_SWAP: u32 = 3;
pub const NFSRDMA_WC_FETCH_ADD: u32 = 4;
pub const NFSRDMA_WC_BIND_MW: u32 = 5;
pub const NFSRDMA_WC_LOCAL_INV: u32 = 6;
pub const NFSRDMA_WC_ATOMIC_WRITE: u32 = 9;
pub const NFSRDMA_WC_RECV: u32 = 128;
pub const NFSRDMA_WC_RECV_RDMA_WITH_IMM: u32 = 129;

/// Completion statuses: `enum ibv_wc_status`.
pub const NFSRDMA_WC_SUCCESS: u32 = 0;
pub const NFSRDMA_WC_LOC_LEN_ERR: u32 = 1;
pub const NFSRDMA_WC_LOC_QP_OP_ERR: u32 = 2;
pub const NFSRDMA_WC_LOC_PROT_ERR: u32 = 4;
pub const NFSRDMA_WC_WR_FLUSH_ERR: u32 = 5;
pub const NFSRDMA_WC_MW_BIND_ERR: u32 = 6;
pub const NFSRDMA_WC_BAD_RESP_ERR: u32 = 7;
pub const NFSRDMA_WC_REM_INV_REQ_ERR: u32 = 9;
pub const NFSRDMA_WC_REM_ACCESS_ERR: u32 = 10;
pub const NFSRDMA_WC_REM_OP_ERR: u32 = 11;
pub const NFSRDMA_WC_RETRY_EXC_ERR: u32 = 12;
pub const NFSRDMA_WC_RNR_RETRY_EXC_ERR: u32 = 13;

/// Completion flags: `enum ibv_wc_flags`.
pub const NFSRDMA_WC_GRH: u32 = 1;
pub const NFSRDMA_WC_WITH_IMM: u32 = 2;
pub const NFSRDMA_WC_WITH_INV: u32 = 8;

/// Asynchronous events: `enum ibv_event_type`.
pub const NFSRDMA_EVENT_CQ_ERR: u32 = 0;
pub const NFSRDMA_EVENT_QP_FATAL: u32 = 1;
pub const NFSRDMA_EVENT_QP_REQ_ERR: u32 = 2;
pub const NFSRDMA_EVENT_QP_ACCESS_ERR: u32 = 3;
pub const NFSRDMA_EVENT_COMM_EST: u32 = 4;
pub const NFSRDMA_EVENT_SQ_DRAINED: u32 = 5;
pub const NFSRDMA_EVENT_SRQ_LIMIT_REACHED: u32 = 15;
pub const NFSRDMA_EVENT_QP_LAST_WQE_REACHED: u32 = 16;

/// The core's values are passed through as they are.
const _: () = {
    use nfsrdma_core::qp::{QpEvent, State};
    use nfsrdma_core::{Access, Mtu, SendFlags, Status, WorkKind};
    assert!(State::Reset as u32 == NFSRDMA_QPS_RESET);
    assert!(State::Init as u32 == NFSRDMA_QPS_INIT);
    assert!(State::Rtr as u32 == NFSRDMA_QPS_RTR);
    assert!(State::Rts as u32 == NFSRDMA_QPS_RTS);
    assert!(State::Sqd as u32 == NFSRDMA_QPS_SQD);
    assert!(State::Sqe as u32 == NFSRDMA_QPS_SQE);
    assert!(State::Error as u32 == NFSRDMA_QPS_ERR);
    assert!(Mtu::M256 as u32 == NFSRDMA_MTU_256);
    assert!(Mtu::M512 as u32 == NFSRDMA_MTU_512);
    assert!(Mtu::M1024 as u32 == NFSRDMA_MTU_1024);
    assert!(Mtu::M2048 as u32 == NFSRDMA_MTU_2048);
    assert!(Mtu::M4096 as u32 == NFSRDMA_MTU_4096);
    assert!(Access::LOCAL_WRITE.bits() as u32 == NFSRDMA_ACCESS_LOCAL_WRITE);
    assert!(Access::REMOTE_WRITE.bits() as u32 == NFSRDMA_ACCESS_REMOTE_WRITE);
    assert!(Access::REMOTE_READ.bits() as u32 == NFSRDMA_ACCESS_REMOTE_READ);
    assert!(Access::REMOTE_ATOMIC.bits() as u32 == NFSRDMA_ACCESS_REMOTE_ATOMIC);
    assert!(Access::BIND.bits() as u32 == NFSRDMA_ACCESS_MW_BIND);
    assert!(SendFlags::FENCE.bits() as u32 == NFSRDMA_SEND_FENCE);
    assert!(SendFlags::SIGNALED.bits() as u32 == NFSRDMA_SEND_SIGNALED);
    assert!(SendFlags::SOLICITED.bits() as u32 == NFSRDMA_SEND_SOLICITED);
    assert!(WorkKind::Send as u32 == NFSRDMA_WC_SEND);
    assert!(WorkKind::Write as u32 == NFSRDMA_WC_RDMA_WRITE);
    assert!(WorkKind::Read as u32 == NFSRDMA_WC_RDMA_READ);
    assert!(WorkKind::CompareSwap as u32 == NFSRDMA_WC_COMP_SWAP);
    assert!(WorkKind::FetchAdd as u32 == NFSRDMA_WC_FETCH_ADD);
    assert!(WorkKind::Bind as u32 == NFSRDMA_WC_BIND_MW);
    assert!(WorkKind::LocalInvalidate as u32 == NFSRDMA_WC_LOCAL_INV);
    assert!(WorkKind::Receive as u32 == NFSRDMA_WC_RECV);
    assert!(WorkKind::ReceiveWrite as u32 == NFSRDMA_WC_RECV_RDMA_WITH_IMM);
    assert!(Status::Success as u32 == NFSRDMA_WC_SUCCESS);
    assert!(Status::LocalLength as u32 == NFSRDMA_WC_LOC_LEN_ERR);
    assert!(Status::LocalQpOperation as u32 == NFSRDMA_WC_LOC_QP_OP_ERR);
    assert!(Status::LocalProtection as u32 == NFSRDMA_WC_LOC_PROT_ERR);
    assert!(Status::Flushed as u32 == NFSRDMA_WC_WR_FLUSH_ERR);
    assert!(Status::Bind as u32 == NFSRDMA_WC_MW_BIND_ERR);
    assert!(Status::BadResponse as u32 == NFSRDMA_WC_BAD_RESP_ERR);
    assert!(Status::RemoteInvalidRequest as u32 == NFSRDMA_WC_REM_INV_REQ_ERR);
    assert!(Status::RemoteAccess as u32 == NFSRDMA_WC_REM_ACCESS_ERR);
    assert!(Status::RemoteOperation as u32 == NFSRDMA_WC_REM_OP_ERR);
    assert!(Status::RetryExceeded as u32 == NFSRDMA_WC_RETRY_EXC_ERR);
    assert!(Status::RnrRetryExceeded as u32 == NFSRDMA_WC_RNR_RETRY_EXC_ERR);
    assert!(QpEvent::Fatal as u32 == NFSRDMA_EVENT_QP_FATAL);
    assert!(QpEvent::RequestError as u32 == NFSRDMA_EVENT_QP_REQ_ERR);
    assert!(QpEvent::AccessError as u32 == NFSRDMA_EVENT_QP_ACCESS_ERR);
    assert!(QpEvent::Established as u32 == NFSRDMA_EVENT_COMM_EST);
    assert!(QpEvent::Drained as u32 == NFSRDMA_EVENT_SQ_DRAINED);
    assert!(QpEvent::LastReceive as u32 == NFSRDMA_EVENT_QP_LAST_WQE_REACHED);
};
