//! Making a device, and its events.

use crate::arguments::{Out, Prefixed, end_of, read};
use crate::block::{Carver, Kind, Lent, Sealed, carve, report_size};
use crate::constants::*;
use crate::ranges::{mtu, port, slots, udp_port};
use crate::result::{Cause, Fault, Outcome, finish, nfsrdma_result, nfsrdma_result::*, valid};
use core::ffi::c_void;
use core::ptr::NonNull;
use nfsrdma_core::cm::{ConnectionEvent, End};
use nfsrdma_core::wire::icrc::Crc32;
use nfsrdma_core::{Device, DeviceConfig, DeviceStorage, Error, Event, Storage};

/// A software RoCEv2 device. Its host repeats these steps:
///
/// 1. Give each UDP payload that has arrived to `nfsrdma_receive` or `nfsrdma_receive_many`.
/// 2. Call `nfsrdma_transmit`, and send what it writes, until it gives NFSRDMA_AGAIN.
/// 3. Take completions and events until they are empty, and post new work.
/// 4. If step 3 did anything, go back to step 2. Otherwise sleep until a packet arrives or
///    `nfsrdma_deadline` comes.
pub struct nfsrdma_device {}

/// A flag: turn the tail loss probe off, so that packets are retransmitted only after a NAK or the
/// ACK timeout, and not when an ACK is overdue by the measured round-trip time.
pub const NFSRDMA_DEVICE_NO_EARLY_RESEND: u32 = 1;
/// A flag: the host uses UDP GSO and GRO, with `nfsrdma_transmit_many` and `nfsrdma_receive_many`.
/// A long READ is then requested in larger parts, which any peer understands.
pub const NFSRDMA_DEVICE_OFFLOAD: u32 = 2;
/// A flag: RC packets are ECN-capable, so that a congested switch marks them instead of dropping
/// them. Set it if the host sends with each envelope's `ip.traffic_class`. A mark that the host
/// passes in is answered with a CNP in either case.
pub const NFSRDMA_DEVICE_ECN: u32 = 4;

/// A device's settings and limits. A limit of 0 allows none.
#[repr(C)]
pub struct nfsrdma_device_config {
    /// Its sizeof.
    pub size: u32,
    /// The largest path MTU that the link carries: NFSRDMA_MTU_1024 for 1500 bytes.
    pub mtu: u32,
    /// The secret from which keys, QPNs, PSNs and CM IDs are derived. It must be random and new at
    /// each start; all zeros are refused.
    pub seed: [u8; 16],
    /// The most protection domains.
    pub max_pds: u32,
    /// The most memory regions and windows.
    pub max_keys: u32,
    /// The most completion queues.
    pub max_cqs: u32,
    /// The most shared receive queues.
    pub max_srqs: u32,
    /// The most queue pairs.
    pub max_qps: u32,
    /// The most listeners.
    pub max_listeners: u32,
    /// The most connections.
    pub max_connections: u32,
    /// The most bytes that are in flight to one peer, and that READs draw in from all, or 0 for 1 MiB.
    pub window_bytes: u32,
    /// The host's UDP port, or 0 for 4791. Only our own devices can answer another.
    pub udp_port: u32,
    /// A set of NFSRDMA_DEVICE_*.
    pub flags: u32,
    /// A faster CRC-32 that behaves as zlib's `crc32` does, or null for the built-in one.
    pub crc32: Option<unsafe extern "C" fn(crc: u32, bytes: *const u8, len: usize) -> u32>,
    /// The first of the `source_ports`, or 0 for 49152.
    pub first_source_port: u32,
    /// How many consecutive UDP ports the host can send from. Queue pairs are spread over them, for
    /// RSS, bonds and ECMP, and the host must use each envelope's `source_port`. With 0, every
    /// packet leaves from `udp_port`.
    pub source_ports: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers and a nullable pointer,
// which are valid for any bytes.
unsafe impl Prefixed for nfsrdma_device_config {
    const FIRST: usize = end_of!(crc32);
}

/// The completion that `nfsrdma_cq_notify` asked for has arrived.
pub const NFSRDMA_EVENT_NOTIFIED: u32 = 256;
/// A connect request (REQ) has arrived: accept, reject or defer it.
pub const NFSRDMA_EVENT_CONNECT_REQUEST: u32 = 257;
/// A connection is ready.
pub const NFSRDMA_EVENT_ESTABLISHED: u32 = 258;
/// A connection is over. Release it.
pub const NFSRDMA_EVENT_CLOSED: u32 = 259;
/// The listener has accepted an unmanaged connection: take the queue pair to RTS, and call
/// `nfsrdma_establish`.
pub const NFSRDMA_EVENT_RESPONDED: u32 = 260;

/// Closed at this end.
pub const NFSRDMA_END_LOCAL: u32 = 1;
/// The peer disconnected.
pub const NFSRDMA_END_PEER: u32 = 2;
/// The peer rejected it.
pub const NFSRDMA_END_REJECTED: u32 = 3;
/// No answer arrived. `nfsrdma_connection_info.obstacle` has the cause, if the host reported one.
pub const NFSRDMA_END_NO_ANSWER: u32 = 4;
/// A stale connection: the peer has lost its state, and reused its QPN for a new connection.
pub const NFSRDMA_END_STALE: u32 = 5;
/// A lookup has been answered.
pub const NFSRDMA_END_ANSWERED: u32 = 6;

/// An asynchronous event or a CM event.
#[repr(C)]
pub struct nfsrdma_event {
    /// Its sizeof.
    pub size: u32,
    /// An NFSRDMA_EVENT_*. Ignore those that you do not know.
    pub kind: u32,
    /// The queue pair, completion queue, shared receive queue or connection.
    pub object: u64,
    /// For a request: the listener.
    pub listener: u64,
    /// For NFSRDMA_EVENT_CLOSED: an NFSRDMA_END_*.
    pub end: u32,
    /// For NFSRDMA_END_REJECTED: the reason code, such as 8 for no listener.
    pub reject_reason: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_event {
    const FIRST: usize = end_of!(reject_reason);
}

pub(crate) struct State {
    pub device: Device<Lent>,
    pub last_error: Fault,
    /// How many RPC engines and file clients are on it.
    pub engines: usize,
}

impl Kind for State {
    const KIND: usize = 0x6E66_7364;
}

/// Runs `work` on a device, and records a failure for `nfsrdma_last_error`.
///
/// # Safety
///
/// `device` is as [`Sealed::enter`] requires: null, or a pointer into a live block that no other
/// thread is using.
pub(crate) unsafe fn with(
    device: *mut nfsrdma_device,
    work: impl FnOnce(&mut Device<Lent>) -> Outcome,
) -> nfsrdma_result {
    let run = |state: &mut State| {
        work(&mut state.device).inspect_err(|fault| fault.record(&mut state.last_error))
    };
    // SAFETY: this function requires of `device` what `enter` does, and `nfsrdma_device_create`
    // returns a pointer to a `Sealed<State>`.
    finish(unsafe { Sealed::enter(device.cast(), run) })
}

pub(crate) struct CallerCrc(unsafe extern "C" fn(u32, *const u8, usize) -> u32);

impl Crc32 for CallerCrc {
    fn update(&self, crc: u32, bytes: &[u8]) -> u32 {
        // zlib's `crc32` can take an empty buffer as a request for the initial value.
        if bytes.is_empty() {
            return crc;
        }
        // SAFETY: this is `nfsrdma_device_config.crc32`, which the header requires to behave as
        // zlib's does and so to read only `len` bytes. The pointer and length are of a live slice.
        unsafe { self.0(crc, bytes.as_ptr(), bytes.len()) }
    }
}

/// Where the device, its CRC callback and its tables lie in the block.
type Parts = (Option<NonNull<Sealed<State>>>, Option<NonNull<CallerCrc>>, DeviceStorage<Lent>);

fn lay_out(config: &nfsrdma_device_config, carver: &mut Carver) -> Outcome<Parts> {
    let state = carver.room(1)?;
    let crc = carver.room(1)?;
    let mut storage = DeviceStorage::<Lent>::default();
    storage.pds = carver.slice(slots(config.max_pds, "max_pds")?)?;
    storage.keys = carver.slice(slots(config.max_keys, "max_keys")?)?;
    storage.cqs = carver.slice(slots(config.max_cqs, "max_cqs")?)?;
    if Lent::EXTRAS {
        storage.srqs = carver.slice(slots(config.max_srqs, "max_srqs")?)?;
    }
    storage.qps = carver.slice(slots(config.max_qps, "max_qps")?)?;
    #[cfg(not(feature = "small"))]
    storage.lend_paths(carver.slice(config.max_qps as usize)?);
    storage.listeners = carver.slice(slots(config.max_listeners, "max_listeners")?)?;
    storage.connections = carver.slice(slots(config.max_connections, "max_connections")?)?;
    Ok((state, crc, storage))
}

impl nfsrdma_device_config {
    /// Everything but the limits and the CRC callback.
    fn to_core(&self) -> Outcome<DeviceConfig> {
        let seed = valid(Some(self.seed).filter(|seed| *seed != [0; 16]), "seed")?;
        let mut settings = DeviceConfig::new(seed, mtu(self.mtu, "mtu")?);
        settings.udp_port = udp_port(self.udp_port)?;
        let known = NFSRDMA_DEVICE_NO_EARLY_RESEND | NFSRDMA_DEVICE_OFFLOAD | NFSRDMA_DEVICE_ECN;
        valid((self.flags & !known == 0).then_some(()), "flags")?;
        settings.early_resend = self.flags & NFSRDMA_DEVICE_NO_EARLY_RESEND == 0;
        settings.offload = self.flags & NFSRDMA_DEVICE_OFFLOAD != 0;
        settings.ecn = self.flags & NFSRDMA_DEVICE_ECN != 0;
        if self.window_bytes != 0 {
            settings.window_bytes = self.window_bytes;
        }
        if self.first_source_port != 0 {
            settings.first_source_port = port(self.first_source_port, "first_source_port")?;
        }
        settings.source_ports = port(self.source_ports, "source_ports")?;
        let last_port =
            settings.first_source_port.checked_add(settings.source_ports.saturating_sub(1));
        valid(last_port, "source_ports")?;
        Ok(settings)
    }
}

/// The size of the block for a device with these limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_device_size(
    config: *const nfsrdma_device_config,
    size: *mut usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `config` is readable for its `size`, and that `size` is
    // writable.
    finish(unsafe {
        read(config).and_then(|config| report_size(size, |carver| lay_out(&config, carver)))
    })
}

/// Makes a device in a block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_device_create(
    config: *const nfsrdma_device_config,
    block: *mut c_void,
    size: usize,
    device: *mut *mut nfsrdma_device,
) -> nfsrdma_result {
    let create = || {
        // SAFETY: nfsrdma.h requires that `config` is readable for its `size`, and that `device` is
        // writable.
        let (config, out) = unsafe { (read(config)?, Out::plain(device)?) };
        let mut settings = config.to_core()?;
        // SAFETY: nfsrdma.h requires that the `size` bytes of `block` are left to the device until
        // it is destroyed. `place` and `crc_slot` are separate aligned parts of that block, so the
        // reference to the CRC callback lives as long as the device that holds it.
        unsafe {
            let (place, crc_slot, storage) = carve(block, size, |carver| lay_out(&config, carver))?;
            let (place, crc_slot) = place.zip(crc_slot).ok_or(NFSRDMA_ERR_NULL)?;
            if let Some(crc) = config.crc32 {
                crc_slot.write(CallerCrc(crc));
                settings.crc = crc_slot.as_ref();
            }
            let device = Device::new(&settings, storage);
            Sealed::create(place, State { device, last_error: NFSRDMA_OK.into(), engines: 0 });
            out.put(place.as_ptr().cast())
        }
    };
    finish(create())
}

/// Destroys a device and everything on it, and sends no DREQ to its peers. Its block, its queues'
/// blocks and its registered memory are the caller's again. It gives NFSRDMA_ERR_IN_USE
/// while an RPC engine or a file client is on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_device_destroy(device: *mut nfsrdma_device) -> nfsrdma_result {
    let check = |state: &mut State| {
        if state.engines == 0 {
            return Ok(());
        }
        let error = Error::Invalid {
            field: "device",
            reason: "destroy its RPC engines and file clients first",
        };
        state.last_error = Fault::new(NFSRDMA_ERR_IN_USE, Cause::Device(error));
        Err(state.last_error)
    };
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread.
    finish(unsafe { Sealed::<State>::destroy(device.cast(), check) })
}

/// Takes the next event, or gives NFSRDMA_AGAIN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_poll_event(
    device: *mut nfsrdma_device,
    event: *mut nfsrdma_event,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `event` is writable for its `size`.
    unsafe {
        with(device, |device| {
            Out::prefixed(event)?.put(describe(device.poll_event().ok_or(NFSRDMA_AGAIN)?)?)
        })
    }
}

fn describe(event: Event) -> Outcome<nfsrdma_event> {
    let mut out = nfsrdma_event::zeroed();
    (out.kind, out.object) = match event {
        Event::Completion(cq) => (NFSRDMA_EVENT_NOTIFIED, cq.to_bits()),
        Event::CqOverflow(cq) => (NFSRDMA_EVENT_CQ_ERR, cq.to_bits()),
        Event::SrqLimit(srq) => (NFSRDMA_EVENT_SRQ_LIMIT_REACHED, srq.to_bits()),
        Event::Qp(qp, event) => (event as u32, qp.to_bits()),
        Event::Connection(connection, ConnectionEvent::Established) => {
            (NFSRDMA_EVENT_ESTABLISHED, connection.to_bits())
        }
        Event::Connection(connection, ConnectionEvent::Responded) => {
            (NFSRDMA_EVENT_RESPONDED, connection.to_bits())
        }
        Event::Connection(connection, ConnectionEvent::Requested(listener)) => {
            out.listener = listener.to_bits();
            (NFSRDMA_EVENT_CONNECT_REQUEST, connection.to_bits())
        }
        Event::Connection(connection, ConnectionEvent::Closed(end)) => {
            (out.end, out.reject_reason) = match end {
                End::PeerDisconnected => (NFSRDMA_END_PEER, 0),
                End::Rejected(reason) => (NFSRDMA_END_REJECTED, reason.0.into()),
                End::NoAnswer => (NFSRDMA_END_NO_ANSWER, 0),
                End::Answered => (NFSRDMA_END_ANSWERED, 0),
                End::Stale => (NFSRDMA_END_STALE, 0),
                _ => (NFSRDMA_END_LOCAL, 0),
            };
            (NFSRDMA_EVENT_CLOSED, connection.to_bits())
        }
        _ => return Err(NFSRDMA_ERR_UNSUPPORTED.into()),
    };
    Ok(out)
}
