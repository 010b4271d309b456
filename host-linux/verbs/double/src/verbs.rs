//! libibverbs, with mlx4's provider.

#![allow(unsafe_op_in_unsafe_fn)]

use crate::Invalidation;
use crate::state::{EventQueue, State, enter, fail, free};
use libc::{EAGAIN, EINVAL, ENOMEM};
use nfsrdma_abi::*;
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::*;
use nfsrdma_soft::Heap;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

/// There are no memory windows, and no shared receive queues.
pub fn operations() -> ibv_context_ops {
    ibv_context_ops {
        poll_cq: Some(poll_cq),
        req_notify_cq: Some(req_notify_cq),
        post_send: Some(post_send),
        post_recv: Some(post_recv),
        ..Default::default()
    }
}

fn null<T>(errno: c_int) -> *mut T {
    fail(errno);
    null_mut()
}

pub unsafe extern "C" fn ibv_query_device(
    of: *mut ibv_context,
    out: *mut ibv_device_attr,
) -> c_int {
    *out = enter(of).1.model.device;
    0
}

pub unsafe extern "C" fn ibv_query_port(
    of: *mut ibv_context,
    port: u8,
    out: *mut ibv_port_attr,
) -> c_int {
    // The first port has no cable.
    let plugged = enter(of).1.model.port;
    *out = match port {
        1 => ibv_port_attr { state: IBV_PORT_DOWN, ..plugged },
        2 => plugged,
        _ => return EINVAL,
    };
    0
}

pub unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    let (card, mut state) = enter(context);
    if state.is_short {
        drop(state);
        return null(ENOMEM);
    }
    let Ok(pd) = state.soft.core_mut().create_pd() else { return null(ENOMEM) };
    let raw = card.make(ibv_pd { context, handle: 0 });
    state.pds.insert(raw as usize, pd);
    raw
}

pub unsafe extern "C" fn ibv_dealloc_pd(raw: *mut ibv_pd) -> c_int {
    let (_, mut state) = enter(raw);
    let pd = state.pds.remove(&(raw as usize)).unwrap();
    let freed = state.soft.core_mut().destroy_pd(pd).is_ok();
    state.require(freed, "a domain was freed before its regions or queue pairs");
    free(raw)
}

pub unsafe extern "C" fn ibv_reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    access: c_int,
) -> *mut ibv_mr {
    let ((card, mut state), len) = (enter(pd), length as u64);
    if len == 0 || len > state.model.device.max_mr_size {
        return null(EINVAL);
    }
    if state.pinned + len > state.model.memlock {
        return null(ENOMEM);
    }
    let region = Region::new(addr as u64, len, Access::from_bits_retain(access as u8));
    let domain = state.pds[&(pd as usize)];
    let Ok(Key(key)) = state.soft.core_mut().register(domain, region) else { return null(EINVAL) };
    state.pinned += len;
    state.registrations += 1;
    card.make(ibv_mr { context: (*pd).context, pd, addr, length, handle: 0, lkey: key, rkey: key })
}

pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int {
    let (_, mut state) = enter(mr);
    state.soft.core_mut().deregister(Key((*mr).lkey)).unwrap();
    state.pinned -= (*mr).length as u64;
    free(mr)
}

pub unsafe extern "C" fn ibv_create_comp_channel(
    context: *mut ibv_context,
) -> *mut ibv_comp_channel {
    let ((card, mut state), queue) = (enter(context), EventQueue::open());
    if state.is_short {
        drop((state, queue));
        return null(libc::EMFILE);
    }
    let raw = card.make(ibv_comp_channel { context, fd: queue.fd(), refcnt: 0 });
    state.completion_events.insert(raw as usize, queue);
    raw
}

pub unsafe extern "C" fn ibv_destroy_comp_channel(raw: *mut ibv_comp_channel) -> c_int {
    let (_, mut state) = enter(raw);
    if !state.require((*raw).refcnt == 0, "a completion channel was destroyed before its queues") {
        return libc::EBUSY;
    }
    state.completion_events.remove(&(raw as usize));
    free(raw)
}

pub unsafe extern "C" fn ibv_create_cq(
    context: *mut ibv_context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut ibv_comp_channel,
    _: c_int,
) -> *mut ibv_cq {
    let (card, mut state) = enter(context);
    if !(1..=state.model.device.max_cqe).contains(&cqe) {
        return null(EINVAL);
    }
    let slots = &mut Heap::allocate(cqe as usize);
    let Ok(cq) = state.soft.core_mut().create_cq(slots, Overflow::Fail) else {
        return null(ENOMEM);
    };
    let raw = card.make(ibv_cq { context, channel, cq_context, cqe, ..Default::default() });
    (*channel).refcnt += 1;
    state.cqs.insert(raw as usize, cq);
    raw
}

pub unsafe extern "C" fn ibv_destroy_cq(raw: *mut ibv_cq) -> c_int {
    let ((_, mut state), key) = (enter(raw), raw as usize);
    let cq = state.cqs.remove(&key).unwrap();
    let freed =
        state.soft.core_mut().destroy_cq(cq).is_ok() && !state.unacknowledged.contains(&key);
    state.require(freed, "a completion queue was destroyed with a queue pair or an event");
    state.late.retain(|(of, ..)| *of != key);
    (*(*raw).channel).refcnt -= 1;
    state
        .completion_events
        .values_mut()
        .for_each(|queue| queue.events.retain(|woken| *woken != key));
    free(raw)
}

/// It only records the state and the traffic class. The core's queue pair starts in `rdma_accept`.
pub unsafe extern "C" fn ibv_modify_qp(
    raw: *mut ibv_qp,
    attributes: *mut ibv_qp_attr,
    mask: c_int,
) -> c_int {
    let (_, mut state) = enter(raw);
    if (*attributes).qp_state != (*raw).state + 1 {
        return EINVAL;
    }
    (*raw).state = (*attributes).qp_state;
    if mask as u32 & IBV_QP_AV != 0 {
        state.traffic_classes.insert(raw as usize, (*attributes).ah_attr.grh.traffic_class);
    }
    0
}

pub unsafe extern "C" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    context: *mut *mut c_void,
) -> c_int {
    let (_, mut state) = enter(channel);
    let popped = state.completion_events.get_mut(&(channel as usize)).unwrap().pop();
    state.misuse.extend(popped.err());
    let Ok(Some(woken)) = popped else {
        drop(state);
        return fail(EAGAIN);
    };
    state.unacknowledged.push(woken);
    *cq = woken as *mut ibv_cq;
    *context = (**cq).cq_context;
    0
}

pub unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, _: c_uint) {
    enter(cq).1.unacknowledged.retain(|of| *of != cq as usize);
}

unsafe extern "C" fn req_notify_cq(raw: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let (_, mut state) = enter(raw);
    let cq = state.cqs[&(raw as usize)];
    let which = if solicited_only == 0 { Notify::Any } else { Notify::Solicited };
    state.soft.core_mut().notify(cq, which).map_or(EINVAL, |()| 0)
}

/// A card does not order send completions against receive completions. This one reports a failed
/// send after the flushed receives, and in a later poll, which is the hardest order for a host.
fn next_completion(state: &mut State, raw: usize) -> Option<Completion> {
    let cq = state.cqs[&raw];
    while let Ok(Some(done)) = state.soft.core_mut().poll_cq(cq) {
        if done.status == Status::Success || done.kind == WorkKind::Receive {
            return Some(done);
        }
        state.late.push((raw, done, false));
    }
    let due = state.late.iter().position(|(of, _, due)| *of == raw && *due)?;
    Some(state.late.remove(due).1)
}

unsafe extern "C" fn poll_cq(raw: *mut ibv_cq, room: c_int, out: *mut ibv_wc) -> c_int {
    let (_, mut state) = enter(raw);
    for (count, wc) in (0..).zip(std::slice::from_raw_parts_mut(out, room as usize)) {
        let Some(done) = next_completion(&mut state, raw as usize) else { return count };
        wc.wr_id = done.id;
        wc.status = done.status as u32;
        wc.qp_num = done.qp.number().value();
        // The fields that mlx4 leaves unset get misleading values, to catch a host that reads them.
        (wc.opcode, wc.byte_len, wc.vendor_err) = match (done.status, done.kind) {
            (Status::Success, WorkKind::Receive | WorkKind::Read) => {
                (done.kind as u32, done.length, 0)
            }
            (Status::Success, kind) => (kind as u32, u32::MAX, 0),
            (_, WorkKind::Receive) => (IBV_WC_SEND, 28, 0xf9),
            _ => (IBV_WC_RECV, 28, 0x81),
        };
    }
    room
}

/// Like mlx4, it reads a length of 0 as 2 GiB.
unsafe fn sges(list: *mut ibv_sge, count: c_int) -> Vec<Sge> {
    let sge = |ibv_sge { addr, length, lkey }| Sge {
        address: addr,
        length: if length == 0 { 1 << 31 } else { length },
        key: Key(lkey),
    };
    (0..count as usize).map(|nth| sge(*list.add(nth))).collect()
}

unsafe extern "C" fn post_recv(
    raw: *mut ibv_qp,
    wr: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    let ((_, mut state), sges) = (enter(raw), sges((*wr).sg_list, (*wr).num_sge));
    let qp = state.qps[&(raw as usize)];
    let posted =
        (*wr).next.is_null() && state.soft.core_mut().post_receive(qp, (*wr).wr_id, &sges).is_ok();
    *bad = wr;
    if state.require(posted, "a receive was posted that cannot be") { 0 } else { ENOMEM }
}

unsafe extern "C" fn post_send(
    raw: *mut ibv_qp,
    wr: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    let ((_, mut state), request) = (enter(raw), *wr);
    let (qp, sges) = (state.qps[&(raw as usize)], sges(request.sg_list, request.num_sge));
    let remote = Remote { address: request.wr.rdma.remote_addr, key: Key(request.wr.rdma.rkey) };
    *bad = wr;
    if state.refuses_sends {
        return ENOMEM;
    }
    match (request.opcode, state.model.invalidation) {
        (IBV_WR_SEND_WITH_INV, Invalidation::Refused) => return EINVAL,
        (IBV_WR_SEND_WITH_INV, Invalidation::Fails) => {
            state.soft.core_mut().modify_qp(qp, &qp::Attributes::to(qp::State::Error)).unwrap();
        }
        _ => {}
    }
    let operation = match request.opcode {
        IBV_WR_SEND => Some(Operation::Send),
        IBV_WR_SEND_WITH_INV => Some(Operation::SendWithInvalidate(Key(request.imm_data))),
        IBV_WR_RDMA_WRITE => Some(Operation::Write(remote)),
        IBV_WR_RDMA_READ => Some(Operation::Read(remote)),
        _ => None,
    };
    let fits = sges.iter().all(|sge| sge.length <= state.model.port.max_msg_sz);
    let posted = operation.filter(|_| fits && request.next.is_null()).is_some_and(|operation| {
        let flags = SendFlags::from_bits_retain(request.send_flags as u8);
        let request = SendRequest::new(request.wr_id, operation, &sges).with_flags(flags);
        state.soft.core_mut().post_send(qp, &request).is_ok()
    });
    state.send();
    if state.require(posted, "a request was posted that the card cannot run") { 0 } else { EINVAL }
}
