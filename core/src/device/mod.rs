//! The software RDMA device: every object behind one driving contract.

mod config;
mod connections;
mod obstacles;
mod quantum;
mod queue_pairs;
mod receive;
mod resources;
mod transmit;
mod unmanaged;

pub use config::{DeviceConfig, DeviceStorage};

use crate::batch::Framing;
use crate::cm::{ConnectionEvent, Manager};
use crate::congestion::Paths;
use crate::memory::{Domain, Keys};
use crate::qp::{QpEvent, QueuePair};
use crate::random::Random;
use crate::reorder::ReorderBuffer;
use crate::shared::Shared;
use crate::storage::Storage;
use crate::table::Table;
use crate::wire::icrc::Checker;
use crate::{Connection, Cq, DeviceCounters, Instant, Psn, Qp, Srq};
use core::mem::take;
use quantum::Quantum;

/// A software RoCEv2 device.
///
/// # Driving it
///
/// The host repeats these steps, with a clock that never goes back:
///
/// 1. Give each UDP payload that has arrived to [`Self::receive`].
/// 2. Call [`Self::transmit`], and send what it writes, until it gives `None`. That also runs the
///    timers. A host whose link is busy may stop early, and go on when it is free.
/// 3. Take [`Self::poll_cq`] and [`Self::poll_event`] until they are empty, and post new work.
///    Both steps above can complete work.
/// 4. If step 3 called anything that changes the device, go back to step 2. Otherwise sleep until a
///    packet arrives or [`Self::deadline`] comes.
///
/// A host with UDP GSO and GRO uses [`Self::transmit_many`] and [`Self::receive_many`] instead.
///
/// Then no work is left hanging: whatever is unfinished has a packet to send or a timer running,
/// unless the caller has asked for a wait without limit. [`Self::waiting_for`] says which it is.
pub struct Device<S: Storage> {
    shared: Shared<S>,
    pds: Table<S, Domain>,
    qps: Table<S, QueuePair<S>>,
    paths: Paths<S>,
    cm: Manager<S>,
    random: Random,
    icrc: Checker,
    framing: Framing,
    management_psn: Psn,
    quantum: Quantum,
}

snapshot!(Device<S> {
    state: shared, pds, qps, paths, cm, random, quantum;
    unhashed: icrc, framing, management_psn;
});

/// Something that happened outside any work request. Events are never lost, but one that repeats
/// before it is polled is reported once.
#[doc(alias = "async event", alias = "ibv_async_event")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Event {
    /// The completion that [`Device::notify`] asked for has arrived.
    Completion(Cq),
    /// A queue with [`crate::Overflow::Fail`] has overflowed.
    CqOverflow(Cq),
    /// A shared receive queue has fallen below its limit, which is now 0.
    SrqLimit(Srq),
    /// Something happened to a queue pair.
    Qp(Qp, QpEvent),
    /// Something happened to a connection.
    Connection(Connection, ConnectionEvent),
}

/// A number for each kind of object: how many exist, or how many to make room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectCounts {
    /// Protection domains.
    pub pds: usize,
    /// Memory regions and windows.
    pub keys: usize,
    /// Completion queues.
    pub cqs: usize,
    /// Shared receive queues.
    pub srqs: usize,
    /// Queue pairs.
    pub qps: usize,
    /// Listeners.
    pub listeners: usize,
    /// Connections, including released ones that are still disconnecting or in time-wait.
    pub connections: usize,
}

impl<S: Storage> Device<S> {
    /// A device whose tables are in `storage`.
    pub fn new(config: &DeviceConfig, storage: DeviceStorage<S>) -> Self {
        let mut random = Random::new(config.seed);
        random.id_prefix = config.id_prefix;
        // The GUID is random, so that a restarted device is not taken for its earlier self.
        let guid = random.u64() & !(1 << 56) | 1 << 57;
        Self {
            shared: Shared {
                now: Instant::ZERO,
                keys: Keys { table: Table::new(storage.keys) },
                cqs: Table::new(storage.cqs),
                srqs: Table::new(if S::EXTRAS { storage.srqs } else { Default::default() }),
                counters: DeviceCounters::default(),
                mtu: config.mtu,
                window_bytes: config.window_bytes,
                tail_loss_probe: config.early_resend,
                offload: config.offload,
                unlimited_retries: false,
                reorder: ReorderBuffer::default(),
            },
            pds: Table::new(storage.pds),
            qps: Table::new(storage.qps),
            paths: Paths::new(storage.paths, config.window_bytes, config.long_window_bytes),
            cm: Manager::new(storage.listeners, storage.connections, guid),
            random,
            icrc: Checker::new(config.crc),
            framing: Framing::new(config),
            management_psn: Psn::default(),
            quantum: Quantum::WHOLE,
        }
    }

    /// When [`Self::transmit`] must next be called, if nothing happens before.
    pub fn deadline(&self) -> Option<Instant> {
        let transport = Instant::earliest(self.qps.next_deadline(), self.paths.deadline());
        Instant::earliest(transport, self.cm.connections.next_deadline())
    }

    /// Takes the next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        let cq_event = |handle, cq: &mut crate::cq::CompletionQueue<S>| {
            if cq.take_notification() {
                return Some(Event::Completion(Cq(handle)));
            }
            cq.take_overflow().then_some(Event::CqOverflow(Cq(handle)))
        };
        let srq_event = |handle, srq: &mut crate::receive_queue::SharedQueue<S>| {
            take(&mut srq.limit_reached).then_some(Event::SrqLimit(Srq(handle)))
        };
        (self.cm.next_event().map(|(connection, event)| Event::Connection(connection, event)))
            .or_else(|| self.shared.cqs.next_event(cq_event))
            .or_else(|| S::EXTRAS.then(|| self.shared.srqs.next_event(srq_event))?)
            .or_else(|| {
                self.qps
                    .next_event(|handle, qp| Some(Event::Qp(Qp(handle), qp.common.take_event()?)))
            })
    }

    /// With `true`, an ACK timeout uses up no retry, so work waits for a silent peer for ever. It is for a
    /// peer that is stopped in a debugger, and needs [`Storage::EXTRAS`].
    pub fn set_unlimited_retries(&mut self, unlimited: bool) {
        self.shared.unlimited_retries = unlimited;
    }

    /// Turns on selective repeat for RC. Requests that arrive after a gap are kept in `bytes`, and our
    /// requesters first retransmit only the packet that a NAK names. Peers that do neither still work.
    ///
    /// Each packet takes [`crate::wire::MAX_PACKET`] and 8 bytes, and up to 256 are kept, in a power of
    /// two. Requesters need [`DeviceConfig::early_resend`] too. A call does not compile if
    /// [`Storage::CONGESTION_CONTROL`] is false.
    #[doc(alias = "selective repeat", alias = "out of order")]
    pub fn lend_reorder_buffer(&mut self, bytes: S::Slice<u8>) {
        const { assert!(S::CONGESTION_CONTROL, "this Storage leaves congestion control out") };
        self.shared.reorder = ReorderBuffer::new(bytes);
    }

    /// The device's totals.
    pub fn counters(&self) -> &DeviceCounters {
        &self.shared.counters
    }

    /// How many of each object exist.
    pub fn usage(&self) -> ObjectCounts {
        ObjectCounts {
            pds: self.pds.len(),
            keys: self.shared.keys.table.len(),
            cqs: self.shared.cqs.len(),
            srqs: self.shared.srqs.len(),
            qps: self.qps.len(),
            listeners: self.cm.listeners.len(),
            connections: self.cm.connections.len(),
        }
    }
}
