//! What a device is made from.

use super::ObjectCounts;
use crate::Mtu;
use crate::storage::*;
use crate::wire::{UDP_PORT, icrc};

/// A device's settings.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct DeviceConfig {
    /// The secret from which keys, first PSNs, queue pair numbers and connection IDs are drawn.
    /// They are all that keeps an off-path sender out, so it must be random and new at each start.
    pub seed: [u8; 16],
    /// The largest path MTU that the link carries: see [`Mtu::for_link`].
    pub mtu: Mtu,
    /// The UDP port that the host receives on, and sends from unless it has
    /// [`Self::source_ports`]. Only our own devices can answer another than 4791.
    pub udp_port: u16,
    /// The first of the [`Self::source_ports`]. Cards and Soft-RoCE use those from 49,152 on.
    pub first_source_port: u16,
    /// How many consecutive UDP ports the host can send from. Queue pairs are spread over them, so
    /// that RSS, bonds and ECMP spread their traffic. With 0, all use [`Self::udp_port`], as the
    /// connection manager always does. The ICRC covers the port, so the host must use the one in
    /// [`crate::Transmit::envelope`].
    #[doc(alias = "RSS", alias = "ECMP", alias = "entropy")]
    pub source_ports: u16,
    /// Whether RC packets are ECN-capable, so that a congested switch marks them instead of
    /// dropping them. A mark that the host passes in is answered with a CNP in either case.
    #[doc(alias = "ECT", alias = "CNP")]
    pub ecn: bool,
    /// The CRC routine.
    pub crc: &'static dyn icrc::Crc32,
    /// The most bytes that one queue pair has unacknowledged. It also bounds each READ request. With
    /// [`DeviceStorage::lend_paths`] it bounds all that is in flight to one peer too, and the
    /// responses that READs draw in from all peers.
    pub window_bytes: u32,
    /// On a path whose round trip is 250 µs or more, the window for SENDs and WRITEs may exceed
    /// [`Self::window_bytes`] by what the path itself holds, up to this many bytes in all. It needs
    /// [`DeviceStorage::lend_paths`]. With 0, the default, it never does.
    #[doc(alias = "BDP")]
    pub long_window_bytes: u32,
    /// Whether to send tail loss probes: to retransmit the oldest packet when its ACK is overdue by
    /// the measured round trip, without waiting for the ACK timeout. A probe uses up no retry, and
    /// never shortens an RNR wait.
    #[doc(alias = "tail loss probe", alias = "TLP")]
    pub early_resend: bool,
    /// Whether the host uses UDP GSO and GRO. A long READ is then requested in parts of 256 KiB
    /// instead of 64 KiB if the window holds four, so that a responder with GSO needs fewer sends.
    #[doc(alias = "GSO")]
    pub offload: bool,
    /// Bits 23 to 16 of every queue pair number and communication ID, so that a host can steer the
    /// packets of one address to several devices. A queue pair number then has 16 random bits, which
    /// is enough for 32,768 queue pairs.
    pub id_prefix: Option<u8>,
}

impl DeviceConfig {
    /// Port 4791 alone, the portable CRC, a window of up to 1 MiB, tail loss probes, ECN, and no offload.
    pub const fn new(seed: [u8; 16], mtu: Mtu) -> Self {
        Self {
            seed,
            mtu,
            udp_port: UDP_PORT,
            first_source_port: 0xC000,
            source_ports: 0,
            ecn: true,
            crc: &icrc::portable,
            window_bytes: 1 << 20,
            long_window_bytes: 0,
            early_resend: true,
            offload: false,
            id_prefix: None,
        }
    }
}

/// The slices of a device's tables. Their lengths are its limits, and any may be empty.
///
/// Start from [`Default`], in which all are empty, and set those that you need.
#[non_exhaustive]
pub struct DeviceStorage<S: Storage> {
    /// Protection domains.
    pub pds: S::Slice<PdSlot>,
    /// Memory regions and windows.
    pub keys: S::Slice<KeySlot>,
    /// Completion queues.
    pub cqs: S::Slice<CqSlot<S>>,
    /// Shared receive queues.
    pub srqs: S::Slice<SrqSlot<S>>,
    /// Queue pairs.
    pub qps: S::Slice<QpSlot<S>>,
    /// Listeners.
    pub listeners: S::Slice<ListenerSlot>,
    /// Connections.
    pub connections: S::Slice<ConnectionSlot>,
    pub(crate) paths: S::Slice<PathSlot>,
}

impl<S: Storage> Default for DeviceStorage<S> {
    fn default() -> Self {
        let (pds, keys, cqs, srqs, qps, listeners, connections, paths) = Default::default();
        Self { pds, keys, cqs, srqs, qps, listeners, connections, paths }
    }
}

impl<S: Storage> DeviceStorage<S> {
    /// Turns on congestion control for each path: the RC queue pairs to one peer share a window, and
    /// the READs from all peers share a budget. Lend as many slots as there are in [`Self::qps`]; the
    /// queue pairs in further slots have only their own windows. [`Self::allocate`] lends them.
    ///
    /// A call does not compile if [`Storage::CONGESTION_CONTROL`] is false.
    pub fn lend_paths(&mut self, slots: S::Slice<PathSlot>) {
        const { assert!(S::CONGESTION_CONTROL, "this Storage leaves congestion control out") };
        self.paths = slots;
    }
}

impl<S: Allocate> DeviceStorage<S> {
    /// Tables with room for this many of each object.
    pub fn allocate(most: &ObjectCounts) -> Self {
        Self {
            pds: S::allocate(most.pds),
            keys: S::allocate(most.keys),
            cqs: S::allocate(most.cqs),
            srqs: S::allocate(most.srqs),
            qps: S::allocate(most.qps),
            listeners: S::allocate(most.listeners),
            connections: S::allocate(most.connections),
            paths: S::allocate(if S::CONGESTION_CONTROL { most.qps } else { 0 }),
        }
    }
}

impl ObjectCounts {
    /// The same number of every object.
    pub const fn each(count: usize) -> Self {
        Self {
            pds: count,
            keys: count,
            cqs: count,
            srqs: count,
            qps: count,
            listeners: count,
            connections: count,
        }
    }
}
