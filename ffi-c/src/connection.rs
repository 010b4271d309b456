//! The connection manager.

use crate::arguments::{Out, Prefixed, end_of, read, slice};
use crate::device::{nfsrdma_device, with};
use crate::obstacles::obstacle_code;
use crate::qp::nfsrdma_qp;
use crate::ranges::{self, byte, mtu, rnr_timer, timeout};
use crate::result::{Outcome, nfsrdma_result, valid};
use crate::route::{nfsrdma_ip_fields, nfsrdma_route};
use core::ffi::c_void;
use nfsrdma_core::cm::{Offer, Target};
use nfsrdma_core::{Connection, Listener, Qp};

/// A listening CM ID.
pub type nfsrdma_listener = u64;
/// A connection's CM ID.
pub type nfsrdma_connection = u64;

/// One side's connection parameters, for its REQ or REP. It is like `struct rdma_conn_param`.
#[repr(C)]
pub struct nfsrdma_offer {
    /// Its sizeof.
    pub size: u32,
    /// READs and atomics that the peer may have outstanding.
    pub responder_resources: u32,
    /// READs and atomics that we want to have outstanding.
    pub initiator_depth: u32,
    /// How often the peer is to retry after our RNR NAKs: 0 to 6, or 7 for no limit.
    pub rnr_retry: u32,
    /// The RNR timer code that our RNR NAKs carry: 12 is 0.64 ms, and 0 is 655 ms.
    pub min_rnr_timer: u32,
    /// At most 56 in a connect request, and 196 in an accept.
    pub private_data_len: u32,
    /// Bytes for the peer's application.
    pub private_data: *const c_void,
    /// Not 0 to send with `traffic_class`, in place of the one in the target or in the peer's REQ.
    pub has_traffic_class: u32,
    /// As in `nfsrdma_ip_fields`. It must be 0 without `has_traffic_class`.
    pub traffic_class: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers and a raw pointer, which
// are valid for any bytes.
unsafe impl Prefixed for nfsrdma_offer {
    const FIRST: usize = end_of!(private_data);
}

/// Where to connect, and the parameters that the active side sets for both sides.
#[repr(C)]
pub struct nfsrdma_target {
    /// Its sizeof.
    pub size: u32,
    /// The path to the listener.
    pub route: nfsrdma_route,
    /// The listener's port, such as 20049.
    pub port: u32,
    /// An NFSRDMA_MTU_*.
    pub path_mtu: u32,
    /// The ACK timeout's code, or 0 for 17, which is 537 ms.
    pub timeout: u32,
    /// The queue pairs' retry count, 0 to 7. With 0, one ACK timeout ends the connection.
    pub retry_cnt: u32,
    /// The CM response timeout code. With 0, a CM message is sent up to 8 times, 1 s apart.
    pub cm_timeout: u32,
    /// With a `cm_timeout`: how often a CM message is retransmitted, 0 to 15.
    pub cm_retries: u32,
    /// Our CM source port, which is not a UDP port, or 0 for a random one. An NFS server treats a
    /// client with a port below 1024 as privileged.
    pub source_port: u32,
    /// With `route`. The REQ carries all but the zone, and the listener's side sends with them too.
    pub ip: nfsrdma_ip_fields,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_target {
    const FIRST: usize = end_of!(source_port);
}

/// What is known of a connection.
#[repr(C)]
pub struct nfsrdma_connection_info {
    /// Its sizeof.
    pub size: u32,
    /// The type of its queue pairs.
    pub qp_type: u32,
    /// Our queue pair, or 0.
    pub qp: nfsrdma_qp,
    /// Its path.
    pub route: nfsrdma_route,
    /// The listener's port.
    pub port: u32,
    /// Its path MTU.
    pub path_mtu: u32,
    /// READs and atomics that the peer can serve at once.
    pub peer_responder_resources: u32,
    /// READs and atomics that the peer wants to have outstanding.
    pub peer_initiator_depth: u32,
    /// The size of the private data field in the peer's latest CM message. It is the whole field,
    /// because the message does not say how many bytes the peer filled in.
    pub private_data_len: u32,
    /// The private data.
    pub private_data: [u8; 196],
    /// The active side's port.
    pub source_port: u32,
    /// Always 0.
    pub reserved: u32,
    /// With `route`.
    pub ip: nfsrdma_ip_fields,
    /// The NFSRDMA_OBSTACLE_* that was reported since the REQ or REP was last retransmitted, or 0.
    /// After NFSRDMA_END_NO_ANSWER, it is the cause.
    pub obstacle: u32,
    /// Always 0.
    pub reserved2: u32,
    /// The peer's queue pair.
    pub peer_qpn: u32,
    /// The first PSN that the peer expects, and so our `sq_psn`.
    pub peer_psn: u32,
    /// After a lookup: the Q_Key of the peer's queue pair.
    pub peer_qkey: u32,
    /// How often the peer asks us to retry after its RNR NAKs.
    pub peer_rnr_retry: u32,
    /// The ACK timeout's code, for our queue pair.
    pub timeout: u32,
    /// Its retry count.
    pub retry_cnt: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_connection_info {
    const FIRST: usize = end_of!(reserved);
}

/// # Safety
///
/// `offer` is as [`read`] requires, and its private data stays readable for `'a`.
pub(crate) unsafe fn read_offer<'a>(offer: *const nfsrdma_offer) -> Outcome<Offer<'a>> {
    // SAFETY: this function requires `offer` to be readable for its `size`.
    let given = unsafe { read(offer) }?;
    let mut offer = Offer::default();
    // SAFETY: this function requires the `private_data_len` bytes at `private_data` to be readable
    // for `'a`.
    offer.private_data =
        unsafe { slice(given.private_data.cast(), given.private_data_len as usize) }?;
    offer.responder_resources = byte(given.responder_resources, "responder_resources")?;
    offer.initiator_depth = byte(given.initiator_depth, "initiator_depth")?;
    offer.rnr_retry = byte(given.rnr_retry, "rnr_retry")?;
    offer.min_rnr_timer = rnr_timer(given.min_rnr_timer)?;
    if given.has_traffic_class != 0 {
        offer.traffic_class = Some(byte(given.traffic_class, "traffic_class")?);
    } else {
        valid((given.traffic_class == 0).then_some(()), "has_traffic_class")?;
    }
    Ok(offer)
}

impl nfsrdma_target {
    pub(crate) fn to_core(&self) -> Outcome<Target> {
        let mut target = Target::new(
            self.route.to_core(self.ip)?,
            ranges::port(self.port, "port")?,
            mtu(self.path_mtu, "path_mtu")?,
        );
        target.retry_count = byte(self.retry_cnt, "retry_cnt")?;
        target.source_port = ranges::port(self.source_port, "source_port")?;
        if self.timeout != 0 {
            target.ack_timeout = timeout(self.timeout, "timeout")?;
        }
        if self.cm_timeout != 0 {
            target.cm_timeout = timeout(self.cm_timeout, "cm_timeout")?;
            target.cm_retries = byte(self.cm_retries, "cm_retries")?;
        }
        Ok(target)
    }
}

/// Listens on a CM port. While `backlog` requests are unanswered, or the device has
/// `max_connections`, further REQs are dropped, and their senders retry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_listen(
    device: *mut nfsrdma_device,
    port: u32,
    backlog: u32,
    listener: *mut nfsrdma_listener,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `listener` is writable.
    unsafe {
        with(device, |device| {
            Out::plain(listener)?
                .put(device.listen(ranges::port(port, "port")?, backlog)?.to_bits())
        })
    }
}

/// Stops listening. Connections that have been reported are not affected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_unlisten(
    device: *mut nfsrdma_device,
    listener: nfsrdma_listener,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.unlisten(Listener::from_bits(listener))?)) }
}

/// Connects a queue pair that is in INIT. The event ESTABLISHED or CLOSED follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_connect(
    device: *mut nfsrdma_device,
    qp: nfsrdma_qp,
    target: *const nfsrdma_target,
    offer: *const nfsrdma_offer,
    connection: *mut nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `target`, `offer` and the offer's private data are readable during the
    // call, and that `connection` is writable.
    unsafe {
        with(device, |device| {
            let (target, offer, connection) =
                (read(target)?.to_core()?, read_offer(offer)?, Out::plain(connection)?);
            connection.put(device.connect(Qp::from_bits(qp), &target, &offer)?.to_bits())
        })
    }
}

/// Accepts a request with a queue pair that is in INIT, and takes that to RTS. Post receives first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_accept(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
    qp: nfsrdma_qp,
    offer: *const nfsrdma_offer,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `offer` and its private data are readable during the call.
    unsafe {
        with(device, |device| {
            Ok(device.accept(
                Connection::from_bits(connection),
                Qp::from_bits(qp),
                &read_offer(offer)?,
            )?)
        })
    }
}

/// Rejects a request, with up to 148 bytes of private data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_reject(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
    private_data: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `private_data` has `len` readable bytes.
    unsafe {
        with(device, |device| {
            Ok(device
                .reject(Connection::from_bits(connection), slice(private_data.cast(), len)?)?)
        })
    }
}

/// Rejects a request as if nothing listened on its port. It is for a host whose listeners are bound
/// to addresses, when the request is for another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_reject_as_no_listener(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe {
        with(device, |device| Ok(device.reject_as_no_listener(Connection::from_bits(connection))?))
    }
}

/// Forgets a request that there is no room for just now, and frees `connection`. No REJ is sent, so
/// the peer retransmits its REQ, which is reported as a new request. Call it at once: a request that
/// has waited is answered with an MRA, after which Linux takes 69 s to retransmit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_defer(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.defer(Connection::from_bits(connection))?)) }
}

/// Ends a connection in any state, and flushes its queue pair. NFSRDMA_EVENT_CLOSED follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_disconnect(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.disconnect(Connection::from_bits(connection))?)) }
}

/// Closes a connection that waits for its DREP, because the host knows that the peer is gone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_skip_drep(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.skip_drep(Connection::from_bits(connection))?)) }
}

/// Frees a CM ID, and disconnects it if need be. No more events come for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_release(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    unsafe { with(device, |device| Ok(device.release(Connection::from_bits(connection))?)) }
}

/// Gives a connection's path, and the peer's parameters and private data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_connection_query(
    device: *mut nfsrdma_device,
    connection: nfsrdma_connection,
    info: *mut nfsrdma_connection_info,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `info` is writable for its `size`.
    unsafe {
        with(device, |device| {
            Out::prefixed(info)?
                .put(describe(&device.connection_info(Connection::from_bits(connection))?))
        })
    }
}

fn describe(info: &nfsrdma_core::cm::Info<'_>) -> nfsrdma_connection_info {
    let mut out = nfsrdma_connection_info {
        qp_type: info.service as u32,
        qp: info.qp.map_or(0, Qp::to_bits),
        route: nfsrdma_route::from_core(info.target.route),
        port: info.target.port.into(),
        source_port: info.target.source_port.into(),
        path_mtu: info.target.mtu as u32,
        peer_responder_resources: info.peer_responder_resources.into(),
        peer_initiator_depth: info.peer_initiator_depth.into(),
        private_data_len: info.private_data.len() as u32,
        ip: nfsrdma_ip_fields::of_route(info.target.route),
        obstacle: obstacle_code(info.obstacle),
        peer_qpn: info.peer.value(),
        peer_psn: info.peer_psn.value(),
        peer_qkey: info.peer_qkey,
        peer_rnr_retry: info.peer_rnr_retry.into(),
        timeout: info.target.ack_timeout.code().into(),
        retry_cnt: info.target.retry_count.into(),
        ..nfsrdma_connection_info::zeroed()
    };
    out.private_data.iter_mut().zip(info.private_data).for_each(|(to, from)| *to = *from);
    out
}
