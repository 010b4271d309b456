//! The calls that create, destroy, migrate and configure CM IDs and their event channels.

use super::context::defaults;
use super::resolve;
use crate::cm_id::{Id, Stage};
use crate::connections::events::{self, acknowledge_last_event};
use crate::connections::ids::{Channel, channel_or_own, close_channel, create, open_channel};
use crate::entry::{Out, array, minus_one, pointer, run_export};
use crate::explain::log;
use crate::host::Host;
use crate::process::{self, with};
use crate::refusal::{Refusal, Result, given, invalid, require};
use crate::space::Space;
use crate::verbs::{list_of, present};
use nfsrdma_abi::*;
use nfsrdma_core::cm::State;
use nfsrdma_core::{Device, Timeout};
use nfsrdma_soft::Heap;
use std::ffi::{c_int, c_void};

#[unsafe(no_mangle)]
pub extern "C" fn rdma_create_event_channel() -> Channel {
    pointer("rdma_create_event_channel", || process::open_and(open_channel))
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_event_channel(channel: Channel) {
    let close = |host: &mut Host| {
        close_channel(host, channel.addr());
        Ok(())
    };
    _ = run_export("rdma_destroy_event_channel", || with(close));
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_get_devices(count: Out<c_int>) -> *mut *mut ibv_context {
    pointer("rdma_get_devices", || {
        let contexts = process::open_and(|host| {
            present().map(|device| Ok(defaults(host, device)?.0)).collect::<Result<Vec<_>>>()
        })?;
        Ok(list_of(&contexts, count))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_free_devices(list: *mut c_void) {
    // SAFETY: `list` came from `rdma_get_devices`, as the man page requires, so `calloc` allocated
    // it.
    unsafe { libc::free(list) }
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_create_id(
    channel: Channel,
    out: Out<*mut rdma_cm_id>,
    context: *mut c_void,
    space: u32,
) -> c_int {
    minus_one("rdma_create_id", || {
        let out = given(out, "id")?;
        let space = Space::of(space)?;
        out.write(process::open_and(|host| {
            create(host, channel, context, space).map(|id| id.pointer())
        })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int {
    minus_one("rdma_destroy_id", || {
        with(|host| acknowledge_last_event(host, id))?;
        process::destroy(id.addr(), |host| {
            events::destroy_id(host, id.addr());
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_migrate_id(id: *mut rdma_cm_id, asked: Channel) -> c_int {
    minus_one("rdma_migrate_id", || {
        with(|host| {
            let &mut Id { channel: old, synchronous, .. } = host.cm.id(id)?;
            require(!(synchronous && asked.is_null()), "id is synchronous already")?;
            let channel = channel_or_own(host, asked)?;
            acknowledge_last_event(host, id)?;
            let mut moving = vec![id];
            while let Some(next) = moving.pop() {
                for queued in host.events.remove_about(old, next.addr()) {
                    // An unread CONNECT_REQUEST's new CM ID moves with its listener.
                    moving.extend(Some(events::peek(&queued).id).filter(|child| *child != next));
                    host.events.push(channel.addr(), queued);
                }
                let moved = host.cm.id(next)?;
                if next == id || !(moved.synchronous || asked.is_null()) {
                    moved.set_channel(channel, asked.is_null());
                }
            }
            if synchronous {
                close_channel(host, old);
            }
            Ok(())
        })
    })
}

/// It is too late after `rdma_connect` or `rdma_accept`. The call still succeeds then, as on Linux.
fn set_tos(core: &Device<Heap>, id: &mut Id, tos: u8) {
    if let Stage::Attached(connection) = id.stage
        && core.connection_info(connection).is_ok_and(|info| info.state != State::Requested)
    {
        log(format_args!(
            "rdma_set_option: the TOS has no effect after rdma_connect or rdma_accept"
        ));
        return;
    }
    id.tos = Some(tos);
    id.visible().path.traffic_class = tos;
}

/// The checks are those of Linux's `ucma_set_option_id` and the functions that it calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_set_option(
    id: *mut rdma_cm_id,
    level: u32,
    option: u32,
    value: *const u8,
    len: usize,
) -> c_int {
    minus_one("rdma_set_option", || {
        // SAFETY: `value` points to `len` bytes, as the man page of `rdma_set_option` requires.
        let value = unsafe { array(value, len, "optval")? };
        with(|host| {
            let id = host.cm.id(id)?;
            match (level, option, value) {
                (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &[code]) => {
                    id.ack_timeout = Some(Timeout::new(code).ok_or(invalid("optval is above 31"))?);
                }
                (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos]) => {
                    set_tos(host.device.core(), id, tos)
                }
                (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT | RDMA_OPTION_ID_TOS, _) => {
                    require(false, "optlen is not 1")?
                }
                (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &[a, b, c, d]) => {
                    require(
                        matches!(id.stage, Stage::Idle | Stage::Bound),
                        "id is resolved, or listens",
                    )?;
                    id.ipv6_only = [a, b, c, d] != [0; 4];
                    if let (Stage::Bound, Some(local)) = (id.stage, id.local) {
                        resolve::claim(&host.device, &host.address, id, local, true)?;
                    }
                }
                (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &[a, b, c, d]) => {
                    let reuses = [a, b, c, d] != [0; 4];
                    require(
                        id.stage == Stage::Idle
                            || reuses && !matches!(id.stage, Stage::Listening(_)),
                        "id is bound",
                    )?;
                    id.reuses_address = reuses;
                }
                (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY | RDMA_OPTION_ID_REUSEADDR, _) => {
                    require(false, "optlen is not that of an int")?
                }
                _ => return Err(Refusal::Plain(libc::EOPNOTSUPP, "optname is not offered")),
            }
            Ok(())
        })
    })
}
