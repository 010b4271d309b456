//! A device's one port, and its GIDs and P_Key.

use super::device::write_sized;
use crate::address::{Address, gid};
use crate::entry::{Out, errno, minus_one, run_export};
use crate::process;
use crate::refusal::{Refusal, Result, at_most, given, require};
use nfsrdma_abi::*;
use std::ffi::c_int;

const DEFAULT_PKEY: u16 = 0xFFFF;

fn port(context: *mut ibv_context, number: impl Into<u32>) -> Result<Address> {
    require(number.into() == 1, "port_num: only port 1 exists")?;
    process::device()?.without_flush(|host| host.address_of(context))?
}

pub unsafe extern "C" fn query_port(
    context: *mut ibv_context,
    number: u8,
    out: *mut ibv_port_attr,
    size: usize,
) -> c_int {
    errno("ibv_query_port", || {
        require(!out.is_null(), "port_attr is NULL")?;
        let address = port(context, number)?;
        let is_up = address.is_up(address.first().device);
        let attributes = ibv_port_attr {
            state: if is_up { IBV_PORT_ACTIVE } else { IBV_PORT_DOWN },
            max_mtu: IBV_MTU_4096,
            active_mtu: address.mtu as u32,
            gid_tbl_len: address.gid_table_len() as c_int,
            port_cap_flags: IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
            max_msg_sz: nfsrdma_core::MAX_MESSAGE,
            pkey_tbl_len: 1,
            lid: address.lid(),
            max_vl_num: 1,
            // One lane of 25 Gb/s.
            active_width: 1,
            active_speed: 32,
            // LinkUp, or else Disabled.
            phys_state: if is_up { 5 } else { 3 },
            link_layer: IBV_LINK_LAYER_ETHERNET as u8,
            flags: IBV_QPF_GRH_REQUIRED as u8,
            ..Default::default()
        };
        // SAFETY: `out` is not null, and both callers, `verbs.h` and `ibv_query_port`, pass a
        // `size` that the program's struct has.
        unsafe { write_sized(attributes, out, size) };
        Ok(())
    })
}

/// Programs that call this symbol directly were built with the struct that ends before
/// `port_cap_flags2`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    number: u8,
    out: *mut ibv_port_attr,
) -> c_int {
    let size = std::mem::offset_of!(ibv_port_attr, port_cap_flags2);
    // SAFETY: the man page requires `out` to point to an `ibv_port_attr`, and every version of that
    // has `size` bytes.
    unsafe { query_port(context, number, out, size) }
}

/// In units of 100 Mb/s.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_port_speed(
    context: *mut ibv_context,
    number: u32,
    out: Out<u64>,
) -> c_int {
    errno("ibv_query_port_speed", || {
        port(context, number).and(given(out, "port_speed")).map(|out| _ = out.write(250))
    })
}

/// An entry of the GID table, or `None` if it is empty.
fn entry(
    context: *mut ibv_context,
    number: impl Into<u32>,
    index: impl TryInto<u32>,
) -> Result<Option<ibv_gid_entry>> {
    let address = port(context, number)?;
    let gid_index = at_most(index, address.gid_table_len() - 1, "the GID index")?;
    Ok(address.gid_at(gid_index).map(|own| ibv_gid_entry {
        gid: gid(own.ip),
        gid_index,
        port_num: 1,
        gid_type: IBV_GID_TYPE_ROCE_V2,
        ndev_ifindex: own.interface,
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    number: u8,
    index: c_int,
    out: Out<ibv_gid>,
) -> c_int {
    minus_one("ibv_query_gid", || {
        given(out, "gid")?.write(entry(context, number, index)?.unwrap_or_default().gid);
        Ok(())
    })
}

/// A private call that `ibv_devinfo` and pyverbs use. For it, 1 is RoCEv2.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_gid_type(
    context: *mut ibv_context,
    number: u8,
    index: u32,
    out: Out<u32>,
) -> c_int {
    minus_one("ibv_query_gid_type", || {
        given(out, "type")?.write(entry(context, number, index)?.is_some().into());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    number: u32,
    index: u32,
    out: Out<ibv_gid_entry>,
    flags: u32,
    size: usize,
) -> c_int {
    errno("ibv_query_gid_ex", || {
        require(flags == 0 && size >= size_of::<ibv_gid_entry>(), "flags must be 0")?;
        given(out, "entry")?
            .write(entry(context, number, index)?.ok_or(Refusal::Nothing(libc::ENODATA))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    out: *mut ibv_gid_entry,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    let filled = run_export("ibv_query_gid_table", || {
        require(flags == 0, "flags must be 0")?;
        let gids = port(context, 1u8)?.all.len() + 1;
        require(room >= gids && !out.is_null(), "max_entries is too few")?;
        for index in 0..gids {
            let entry = entry(context, 1u8, index)?.unwrap_or_default();
            // SAFETY: `verbs.h` passes an array of `room` entries of `size` bytes each, and `index`
            // is below `room`, as checked above.
            unsafe { write_sized(entry, out.byte_add(index * size), size) };
        }
        Ok(gids as isize)
    });
    filled.unwrap_or_else(|errno| -errno as isize)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_pkey(
    context: *mut ibv_context,
    number: u8,
    index: c_int,
    out: Out<u16>,
) -> c_int {
    minus_one("ibv_query_pkey", || {
        port(context, number).and(at_most(index, 0, "the P_Key index"))?;
        given(out, "pkey")?.write(DEFAULT_PKEY);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_get_pkey_index(context: *mut ibv_context, number: u8, pkey: u16) -> c_int {
    minus_one("ibv_get_pkey_index", || {
        port(context, number).and(require(pkey == DEFAULT_PKEY, "pkey: only 0xffff exists"))
    })
}
