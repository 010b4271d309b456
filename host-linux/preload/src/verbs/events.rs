//! Completion channels and asynchronous events.

use crate::entry::{Out, errno, pointer, run_export};
use crate::event_queue::EventFd;
use crate::object::Object;
use crate::process::{device, wait_for_event, with};
use crate::refusal::{Refusal, given};
use nfsrdma_abi::*;
use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

type Channel = Object<ibv_comp_channel, ()>;

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    pointer("ibv_create_comp_channel", || {
        with(|host| {
            host.device_of(context)?;
            let (event_fd, name) = (EventFd::new()?, host.other_name());
            let raw = ibv_comp_channel { context, fd: event_fd.fd(), refcnt: 0 };
            let channel: *mut ibv_comp_channel = host.export(Channel::new(name, context, raw, ()));
            host.events.open(channel.addr(), event_fd);
            Ok(channel)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    errno("ibv_destroy_comp_channel", || {
        // SAFETY: `channel` is null, or came from `ibv_create_comp_channel` and is not yet
        // destroyed, as the man page requires. The reference ends before the channel is freed.
        let name = given(unsafe { Channel::from_raw(channel) }, "channel")?.name;
        with(|host| match host.has_cq_on(channel.addr()) {
            true => Err(Refusal::Plain(libc::EBUSY, "a completion queue still uses the channel")),
            false => host.require_own(name, channel.addr()).and_then(|()| host.destroy(name)),
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: Out<*mut ibv_cq>,
    cq_context: Out<*mut c_void>,
) -> c_int {
    let Ok(about) =
        wait_for_event("ibv_get_cq_event", channel.addr(), |_, queued| Ok(queued.about))
    else {
        return -1;
    };
    let queue = with_exposed_provenance_mut::<ibv_cq>(about);
    cq.map(|out| out.write(queue));
    // SAFETY: `about` is the address of one of our CQs, and `ibv_destroy_cq` waits until this event
    // is acknowledged.
    cq_context.map(|out| out.write(unsafe { (*queue).cq_context }));
    0
}

fn acknowledge(call: &str, about: usize, count: u32) {
    _ = run_export(call, || {
        Ok(device()?.without_flush(|host| host.events.acknowledge(about, count))?)
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: u32) {
    acknowledge("ibv_ack_cq_events", cq.addr(), count);
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn ibv_get_async_event(
    context: *mut ibv_context,
    out: Out<ibv_async_event>,
) -> c_int {
    let event = wait_for_event("ibv_get_async_event", context.addr(), |_, queued| {
        Ok(ibv_async_event {
            element: ibv_event_element { qp: with_exposed_provenance_mut(queued.about) },
            event_type: queued.kind,
        })
    });
    let Ok(event) = event else { return -1 };
    out.map(|out| out.write(event));
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_ack_async_event(event: Option<&ibv_async_event>) {
    // SAFETY: every event that is raised has a pointer as its element.
    let about = event.map_or(0, |event| unsafe { event.element.qp }.addr());
    acknowledge("ibv_ack_async_event", about, 1);
}
