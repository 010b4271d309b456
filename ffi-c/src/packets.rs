//! Packets in and out, and their IP framing.

use crate::arguments::{Out, Prefixed, buffer, end_of, read, slice};
use crate::device::{nfsrdma_device, with};
use crate::memory::Pointers;
use crate::result::{Outcome, finish, nfsrdma_result, nfsrdma_result::*, valid};
use crate::route::{address, nfsrdma_ip_fields};
use core::ffi::c_void;
use nfsrdma_core::Instant;
use nfsrdma_core::wire::{self, Envelope, Ident, Route, gid};

/// The largest UDP payload.
pub const NFSRDMA_MAX_PACKET: usize = 4132;
/// The most bytes of IP and UDP headers that `nfsrdma_ip_write` writes.
pub const NFSRDMA_MAX_IP_HEADERS: usize = 48;
const _: () = assert!(
    NFSRDMA_MAX_PACKET == wire::MAX_PACKET && NFSRDMA_MAX_IP_HEADERS == wire::MAX_IP_HEADERS
);

/// The IP and UDP fields of a packet. The ICRC covers all but `ip`.
#[repr(C)]
pub struct nfsrdma_envelope {
    /// Its sizeof.
    pub size: u32,
    /// The sender's address.
    pub source: [u8; 16],
    /// The recipient's address.
    pub destination: [u8; 16],
    /// The sender's UDP port.
    pub source_port: u16,
    /// The recipient's UDP port.
    pub destination_port: u16,
    /// The IPv4 identification.
    pub ident: u16,
    /// Not 0 if the host saw the IP header. With 0, as from a UDP socket, `ident` is only a guess,
    /// and on IPv4 half of the ICRC's bits are checked.
    pub ident_known: u8,
    /// Not 0 if the IPv4 header lacks Don't Fragment.
    pub may_fragment: u8,
    /// The rest of the IP header, and the zone. A host may ignore it in what it sends, and leave it 0
    /// in what it receives.
    pub ip: nfsrdma_ip_fields,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_envelope {
    const FIRST: usize = end_of!(may_fragment);
}

impl nfsrdma_envelope {
    fn to_core(&self) -> Outcome<Envelope> {
        let ident = match self.ident_known {
            0 => Ident::Hidden { guess: self.ident },
            _ => Ident::Known { ident: self.ident, dont_fragment: self.may_fragment == 0 },
        };
        let mut envelope = Envelope::new(
            (address(self.source), self.source_port),
            (address(self.destination), self.destination_port),
            ident,
        );
        envelope.traffic_class = self.ip.traffic_class()?;
        envelope.hop_limit = self.ip.hop_limit()?.unwrap_or(envelope.hop_limit);
        envelope.flow_label = self.ip.flow_label()?;
        envelope.zone = self.ip.zone;
        Ok(envelope)
    }

    fn from_core(envelope: &Envelope) -> Self {
        let (ident, ident_known, may_fragment) = match envelope.ident {
            Ident::Known { ident, dont_fragment } => (ident, 1, (!dont_fragment).into()),
            Ident::Hidden { guess } => (guess, 0, 0),
        };
        let (source, destination) = (gid(envelope.source), gid(envelope.destination));
        let &Envelope { source_port, destination_port, .. } = envelope;
        Self {
            source,
            destination,
            source_port,
            destination_port,
            ident,
            ident_known,
            may_fragment,
            ip: nfsrdma_ip_fields::of_envelope(envelope),
            ..Self::zeroed()
        }
    }
}

/// Takes one UDP payload, which must not lie in registered memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_receive(
    device: *mut nfsrdma_device,
    now: u64,
    envelope: *const nfsrdma_envelope,
    payload: *const c_void,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `envelope` is readable for its `size`, and that `payload` has `len`
    // readable bytes outside registered memory, so that the core does not write to them.
    unsafe {
        with(device, |device| {
            let (envelope, payload) = (read(envelope)?.to_core()?, slice(payload.cast(), len)?);
            Ok(device
                .receive(Instant::from_nanos(now), &mut Pointers, &envelope, payload)
                .map_err(|_| NFSRDMA_DROPPED)?)
        })
    }
}

/// As `nfsrdma_receive`, for a packet that was sent to a multicast group, and for one UD queue pair that
/// is attached to the group. The host joins the IP group, and calls this for each member. To send to a
/// group, make it a UD send's remote address, with the queue pair number 0xFFFFFF.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_receive_multicast(
    device: *mut nfsrdma_device,
    now: u64,
    envelope: *const nfsrdma_envelope,
    payload: *const c_void,
    len: usize,
    member: crate::qp::nfsrdma_qp,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires the same as for `nfsrdma_receive`.
    unsafe {
        with(device, |device| {
            let (envelope, payload) = (read(envelope)?.to_core()?, slice(payload.cast(), len)?);
            let (now, members) = (Instant::from_nanos(now), [nfsrdma_core::Qp::from_bits(member)]);
            Ok(device
                .receive_multicast(now, &mut Pointers, &envelope, payload, &members)
                .map_err(|_| NFSRDMA_DROPPED)?)
        })
    }
}

/// As `nfsrdma_receive` for each packet of a batch, but with less work for each packet in the middle
/// of a long message. `payloads` holds `total` bytes: UDP payloads of `len` bytes each, back to
/// back, of which the last may be shorter. That is what one `recvmsg` with UDP_GRO gives on Linux.
///
/// They share the envelope, but their IPv4 identifications count up from the envelope's. The result
/// is NFSRDMA_DROPPED if any was dropped, and the others are still processed. A `len` of 0 gives
/// NFSRDMA_ERR_INVALID, unless `total` is 0 too: that is one empty payload, which is dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_receive_many(
    device: *mut nfsrdma_device,
    now: u64,
    envelope: *const nfsrdma_envelope,
    payloads: *const c_void,
    total: usize,
    len: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `envelope` is readable for its `size`, and that `payloads` has `total`
    // readable bytes outside registered memory, so that the core does not write to them.
    unsafe {
        with(device, |device| {
            let envelope = read(envelope)?.to_core()?;
            let payloads = slice(payloads.cast(), total)?;
            valid((len > 0 || total == 0).then_some(()), "len")?;
            Ok(device
                .receive_many(Instant::from_nanos(now), &mut Pointers, &envelope, payloads, len)
                .map_err(|_| NFSRDMA_DROPPED)?)
        })
    }
}

/// Runs the timers, and writes the next UDP payload and its envelope, or gives NFSRDMA_AGAIN.
///
/// `payload` has room for NFSRDMA_MAX_PACKET, or at least the device's MTU and 36 bytes, outside
/// registered memory. The packet must leave with Don't Fragment and the IPv4 identification
/// `ident`. Linux gives 0 on an unconnected UDP socket with IP_MTU_DISCOVER set to IP_PMTUDISC_DO.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_transmit(
    device: *mut nfsrdma_device,
    now: u64,
    ident: u16,
    envelope: *mut nfsrdma_envelope,
    payload: *mut c_void,
    room: usize,
    len: *mut usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `envelope` and `len` are writable, and that `payload` has `room` writable
    // bytes that overlap neither those nor registered memory.
    unsafe {
        with(device, |device| {
            let (envelope, payload, len) =
                (Out::prefixed(envelope)?, buffer(payload.cast(), room)?, Out::plain(len)?);
            let packet =
                device.transmit(Instant::from_nanos(now), &mut Pointers, payload, |_, _| ident);
            let packet = packet.map_err(|_| NFSRDMA_ERR_SIZE)?.ok_or(NFSRDMA_AGAIN)?;
            envelope.put(nfsrdma_envelope::from_core(&packet.envelope)).and(len.put(packet.len))
        })
    }
}

/// As `nfsrdma_transmit`, but it writes a GSO batch: in the middle of a long message, as many
/// payloads as fit, back to back, with less work for each. There are `packets` of them, each `len`
/// bytes long.
///
/// They share the envelope, but their identifications count up from `ident`. With an `ident` of 0
/// and a `room` of up to 65507, that is one `sendmsg` with UDP_SEGMENT on Linux.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_transmit_many(
    device: *mut nfsrdma_device,
    now: u64,
    ident: u16,
    envelope: *mut nfsrdma_envelope,
    payloads: *mut c_void,
    room: usize,
    len: *mut usize,
    packets: *mut usize,
) -> nfsrdma_result {
    let now = Instant::from_nanos(now);
    let mut next = ident;
    let idents = |_: &Route, _| {
        let after = next.wrapping_add(1);
        core::mem::replace(&mut next, after)
    };
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, that `envelope`, `len` and `packets` are writable, and that `payloads` has
    // `room` writable bytes that overlap neither those nor registered memory.
    unsafe {
        with(device, |device| {
            let (envelope, payloads) = (Out::prefixed(envelope)?, buffer(payloads.cast(), room)?);
            let (len, packets) = (Out::plain(len)?, Out::plain(packets)?);
            let batch = device.transmit_many(now, &mut Pointers, payloads, idents);
            let batch = batch.map_err(|_| NFSRDMA_ERR_SIZE)?.ok_or(NFSRDMA_AGAIN)?;
            envelope.put(nfsrdma_envelope::from_core(&batch.envelope))?;
            len.put(batch.len).and(packets.put(batch.packets))
        })
    }
}

/// When `nfsrdma_transmit` must next be called. It is UINT64_MAX if no timer is running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_deadline(
    device: *mut nfsrdma_device,
    deadline: *mut u64,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no
    // other thread, and that `deadline` is writable.
    unsafe {
        with(device, |device| {
            Out::plain(deadline)?.put(device.deadline().map_or(u64::MAX, Instant::as_nanos))
        })
    }
}

/// For a host with no UDP sockets: splits an IP packet into its envelope and its UDP payload.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_ip_parse(
    packet: *const c_void,
    len: usize,
    envelope: *mut nfsrdma_envelope,
    payload: *mut *const c_void,
    payload_len: *mut usize,
) -> nfsrdma_result {
    let parse = || {
        // SAFETY: nfsrdma.h requires that `packet` has `len` readable bytes, and that `envelope`,
        // `payload` and `payload_len` are writable.
        let (packet, envelope, payload, payload_len) = unsafe {
            (
                slice(packet.cast(), len)?,
                Out::prefixed(envelope)?,
                Out::plain(payload)?,
                Out::plain(payload_len)?,
            )
        };
        let (parsed, rest) = Envelope::parse(packet).map_err(|_| NFSRDMA_ERR_MALFORMED)?;
        envelope
            .put(nfsrdma_envelope::from_core(&parsed))
            .and(payload.put(rest.as_ptr().cast()))
            .and(payload_len.put(rest.len()))
    };
    finish(parse())
}

/// For a host with no UDP sockets: writes the IP and UDP headers for a payload, and gives their
/// length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_ip_write(
    envelope: *const nfsrdma_envelope,
    payload_len: usize,
    headers: *mut c_void,
    room: usize,
    len: *mut usize,
) -> nfsrdma_result {
    let write = || {
        // SAFETY: nfsrdma.h requires that `envelope` is readable for its `size`, that `len` is
        // writable, and that `headers` has `room` writable bytes that overlap no other argument.
        let (envelope, headers, len) = unsafe {
            (read(envelope)?.to_core()?, buffer(headers.cast(), room)?, Out::plain(len)?)
        };
        let fault =
            if room < envelope.headers_len() { NFSRDMA_ERR_SIZE } else { NFSRDMA_ERR_INVALID };
        len.put(envelope.write(payload_len, headers).ok_or(fault)?)
    };
    finish(write())
}
