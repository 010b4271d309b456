//! Contexts. All of a process's share one software device, and each owns the objects made through it.

use super::{cq, cq_ex, device, memory, port, post, qp};
use crate::entry::{minus_one, pointer};
use crate::event_queue::EventFd;
use crate::host::Host;
use crate::object::{Name, Object};
use crate::process;
use crate::rdma_core;
use crate::refusal::{Refusal, Result};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::AsRawFd;

/// For an entry of the tables that is left null, the inline functions of `verbs.h` return
/// EOPNOTSUPP.
pub fn open_context(host: &mut Host, device: u8) -> Result<*mut ibv_context> {
    crate::profile::require_present(device)?;
    let event_fd = EventFd::new()?;
    // Programs only duplicate `cmd_fd`, set its flags or ask the kernel about it.
    let commands = File::open("/dev/null")
        .map_err(|error| Refusal::system(&error, "no descriptor is left"))?;
    let ops = ibv_context_ops {
        alloc_mw: SETTINGS.profile.windows.then_some(memory::alloc_mw),
        bind_mw: Some(post::bind_mw),
        dealloc_mw: Some(memory::dealloc_mw),
        poll_cq: Some(cq::poll_cq),
        req_notify_cq: Some(cq::req_notify_cq),
        post_srq_recv: Some(post::post_srq_recv),
        post_send: Some(post::post_send),
        post_recv: Some(post::post_recv),
        ..Default::default()
    };
    let extended = verbs_context {
        query_port: Some(port::query_port),
        query_device_ex: Some(device::query_device_ex),
        create_cq_ex: Some(cq_ex::create_cq_ex),
        create_qp_ex: Some(qp::create_qp_ex),
        r#priv: rdma_core::refusing_calls(),
        sz: size_of::<verbs_context>(),
        context: ibv_context {
            device: device::pointer_to(device),
            ops,
            cmd_fd: commands.as_raw_fd(),
            async_fd: event_fd.fd(),
            num_comp_vectors: 1,
            // This value says that the extended table lies before the context.
            abi_compat: usize::MAX,
            ..Default::default()
        },
        ..Default::default()
    };
    let name = host.other_name();
    let outer: *mut verbs_context =
        host.export(Object::new(name, std::ptr::null_mut(), extended, commands));
    let context = outer.wrapping_byte_add(std::mem::offset_of!(verbs_context, context));
    host.adopt(name, context.addr());
    host.events.open(context.addr(), event_fd);
    host.contexts.push((context.addr(), device));
    Ok(context.cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context {
    pointer("ibv_open_device", || {
        let device = device::number_of(device)?;
        process::open_and(|host| open_context(host, device))
    })
}

/// The real one would take our device for a provider's.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_import_device(_cmd_fd: c_int) -> *mut ibv_context {
    pointer("ibv_import_device", || Err(crate::refusal::unsupported("a context cannot be shared")))
}

/// Destroys what the program has left, as the kernel does, so that no peer reaches its memory.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    minus_one("ibv_close_device", || {
        process::with(|host| {
            host.events.fd(context.addr())?;
            // An object that one of another context depends on cannot be destroyed, and stays.
            for name in host.owned_by(context.addr()) {
                if let Name::Qp(qp) = name {
                    host.groups.detach_from_all(qp);
                }
                _ = host.destroy(name);
            }
            host.events.close(context.addr());
            host.contexts.retain(|(other, _)| *other != context.addr());
            Ok(())
        })
    })
}
