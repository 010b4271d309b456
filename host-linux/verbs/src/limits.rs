//! Fits an engine's settings to a device's attributes.

use nfsrdma_abi::{IBV_DEVICE_MEM_MGT_EXTENSIONS, ibv_device_attr, ibv_port_attr};
use nfsrdma_core::rpc::{Config, Role};
use std::ffi::c_int;

/// The most READs that a server wants outstanding on a connection.
const READ_DEPTH: c_int = 16;

/// The vendors whose devices SEND with invalidate if they have `IBV_DEVICE_MEM_MGT_EXTENSIONS`:
/// Mellanox, and Soft-RoCE (`RXE_VENDOR_ID`).
///
/// The flag alone does not show it, and trying is not safe. Broadcom's bnxt_re has the flag and takes
/// the request, which then fails and stops the queue pair (spdk/spdk#3926). A plain SEND always works,
/// and only makes the client invalidate its key itself.
const INVALIDATING_VENDORS: [u32; 2] = [0x00_02c9, 0xff_ffff];

/// A client's responder resources, or a server's initiator depth: the READs outstanding at once.
pub(crate) fn read_depth(device: &ibv_device_attr, role: Role) -> u8 {
    let most = match role {
        Role::Client => device.max_qp_rd_atom,
        Role::Server => device.max_qp_init_rd_atom,
    };
    most.clamp(0, READ_DEPTH) as u8
}

/// Lowers whatever the device cannot hold. The error says what it lacks altogether.
pub(crate) fn fit(
    mut config: Config,
    device: &ibv_device_attr,
    port: &ibv_port_attr,
) -> Result<Config, &'static str> {
    // Both queues complete into one completion queue, which must never overflow.
    let depth = device.max_qp_wr.min(device.max_cqe / 2).clamp(0, u16::MAX.into()) as u16;
    if depth < 2 || device.max_sge < 1 {
        return Err("its queues are too small");
    }
    if read_depth(device, config.role) == 0 {
        return Err("it has no RDMA READ");
    }
    config.send_depth = config.send_depth.min(depth);
    config.back_credits = config.back_credits.min(depth / 2);
    config.credits = config.credits.min(depth - config.back_credits);

    // The message buffers are one region, and so are the chunks of each direction.
    let region = u32::try_from(device.max_mr_size).unwrap_or(u32::MAX);
    let buffer = (region / (2 * config.slots() as u32)).min(port.max_msg_sz) & !1023;
    config.inline_size = config.inline_size.min(buffer);
    config.chunk_memory = config.chunk_memory.min(region);
    config.max_message = config.max_message.min(port.max_msg_sz & !3);
    // A key from `ibv_reg_mr` cannot be invalidated, so a client must not offer remote
    // invalidation.
    config.remote_invalidation &= config.role == Role::Server
        && device.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS != 0
        && INVALIDATING_VENDORS.contains(&device.vendor_id);
    config.check().map(|()| config).map_err(|_| "its memory regions or messages are too small")
}
