//! Completion channels and asynchronous events.

use crate::entry::{Out, answer, errno, pointer};
use crate::mailbox::Bell;
use crate::object::Object;
use crate::process::{device, next_letter, with};
use crate::refusal::{Refusal, given};
use nfsrdma_abi::*;
use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

type Channel = Object<ibv_comp_channel, ()>;

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    pointer("ibv_create_comp_channel", || {
        with(|host| {
            host.mail.fd(context.addr())?;
            let (bell, name) = (Bell::new()?, host.other_name());
            let raw = ibv_comp_channel { context, fd: bell.fd(), refcnt: 0 };
            let channel: *mut ibv_comp_channel = host.lend(Channel::new(name, context, raw, ()));
            host.mail.open(channel.addr(), bell);
            Ok(channel)
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int {
    errno("ibv_destroy_comp_channel", || {
        // SAFETY: the caller's contract. The reference ends before the channel does.
        let name = given(unsafe { Channel::behind(channel) }, "channel")?.name;
        with(|host| match host.has_cq_on(channel.addr()) {
            true => Err(Refusal::Plain(libc::EBUSY, "a completion queue still uses the channel")),
            false => host.destroy(name),
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: Out<*mut ibv_cq>,
    cq_context: Out<*mut c_void>,
) -> c_int {
    let Ok(about) = next_letter("ibv_get_cq_event", channel.addr(), |_, letter| letter.about)
    else {
        return -1;
    };
    let queue = with_exposed_provenance_mut::<ibv_cq>(about);
    cq.map(|out| out.write(queue));
    // SAFETY: the queue cannot be destroyed until this event is acknowledged.
    cq_context.map(|out| out.write(unsafe { (*queue).cq_context }));
    0
}

fn acknowledge(call: &str, about: usize, count: u32) {
    _ = answer(call, || device().map(|rota| rota.lock().device.mail.acknowledge(about, count)));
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
    let event = next_letter("ibv_get_async_event", context.addr(), |_, letter| ibv_async_event {
        element: ibv_event_element { qp: with_exposed_provenance_mut(letter.about) },
        event_type: letter.kind,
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
