//! What `--strict` keeps about posted work, and the rules that it checks with that.
//!
//! A send's buffer is the device's until the program can know that the send is done. It can know that from the
//! completion, or from anything that a peer sends afterwards. So the buffer's checksum is compared at the first of
//! those, and is then forgotten. A right program is never reported, but one that receives all the time may be missed.

use crate::memory::ProcessMemory;
use crate::object::Name;
use crate::queues::Qp;
use crate::refusal::Result;
use crate::regions;
use crate::rules::{Rule, Stack};
use crate::settings::SETTINGS;
use nfsrdma_core::qp::State;
use nfsrdma_core::{Completion, Cq, Device, Error, Key, Memory, MemoryFault, Operation, Payload};
use nfsrdma_core::{Resource, SendFlags, SendRequest, Sge, Status, WorkKind};
use nfsrdma_soft::Heap;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

struct Posted {
    queue: Name,
    id: u64,
    kind: WorkKind,
    is_signalled: bool,
    sges: Vec<Sge>,
    /// The CRC of what a send is to send, until it has been compared.
    sum: Option<u32>,
    stack: Stack,
    serial: u64,
}

fn described(queue: Name) -> String {
    match queue {
        Name::Qp(qp) => format!("queue pair {}", qp.number()),
        _ => "a shared receive queue".into(),
    }
}

impl fmt::Display for Posted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, kind, stack, .. } = self;
        write!(
            f,
            "the {kind:?} with wr_id {id} on {}, which was posted at:{stack}",
            described(self.queue)
        )
    }
}

impl Posted {
    /// `None` if any SGE is not in mapped and registered memory. The request then fails by itself.
    fn checksum(&self) -> Option<u32> {
        let mut sum = crc32fast::Hasher::new();
        for sge in &self.sges {
            let bytes = regions::bytes_of(sge, None).filter(|bytes| !bytes.is_empty())?;
            // SAFETY: the bytes are registered and still mapped. If the program changes them meanwhile, the
            // sum is of a mixture, and that is the mistake to be found.
            sum.update(unsafe {
                std::slice::from_raw_parts(bytes.start as *const u8, sge.length as usize)
            });
        }
        Some(sum.finalize())
    }

    fn compare(&mut self) {
        if let Some(sum) = self.sum.take()
            && self.checksum().is_some_and(|now| now != sum)
        {
            let Sge { address, length, .. } = self.sges[0];
            Rule::SendBuffer.broken(format_args!("a buffer changed before its completion was polled. It starts with the {length} bytes at {address:#x}, and is that of {self}"));
        }
    }
}

#[derive(Default)]
struct Queue {
    /// The sends whose slots a card would still hold: it frees them when a completion is polled.
    sends: VecDeque<Posted>,
    /// The latest receives, which include all that have not finished.
    receives: VecDeque<Posted>,
    /// Whether its peer is in this process, so that its data arriving tells the program nothing new.
    has_own_peer: bool,
}

pub struct Tracker {
    pub is_on: bool,
    queues: BTreeMap<Name, Queue>,
    /// The queues that may have sums to compare.
    watched: BTreeSet<Name>,
    serial: u64,
}

impl Default for Tracker {
    fn default() -> Self {
        Self {
            is_on: SETTINGS.strict.is_some(),
            queues: BTreeMap::new(),
            watched: BTreeSet::new(),
            serial: 0,
        }
    }
}

/// How many of a queue's latest sends and receives have not finished.
fn unfinished(core: &Device<Heap>, queue: Name) -> (usize, usize) {
    match queue {
        Name::Qp(qp) => core
            .qp_info(qp)
            .map_or((0, 0), |info| (info.unfinished_sends, info.unfinished_receives)),
        Name::Srq(srq) => (0, core.srq_info(srq).map_or(0, |info| info.posted as usize)),
        _ => (0, 0),
    }
}

impl Tracker {
    fn posted(&mut self, queue: Name, id: u64, kind: WorkKind, sges: &[Sge]) -> Posted {
        self.serial += 1;
        let (sges, stack) = (sges.to_vec(), Stack::here());
        let posted = Posted {
            queue,
            id,
            kind,
            is_signalled: true,
            sges,
            sum: None,
            stack,
            serial: self.serial,
        };
        posted.sges.iter().for_each(|sge| _ = regions::bytes_of(sge, Some(&posted)));
        posted
    }

    /// Refuses `count` further sends if a card would have no room for them.
    pub fn before_sends(&self, core: &Device<Heap>, qp: &Qp, count: usize) -> Result<()> {
        let depth = qp.own.init.cap.max_send_wr as usize;
        let Some(Queue { sends, .. }) = self.queues.get(&qp.name) else { return Ok(()) };
        if sends.len() + count <= depth
            || !Rule::Unsignalled.is_on()
            || core.qp_info(qp.own.handle)?.state == State::Error
        {
            return Ok(());
        }
        if let Some(last) = sends
            .back()
            .filter(|_| sends.len() == depth && sends.iter().all(|send| !send.is_signalled))
        {
            Rule::Unsignalled.broken(format_args!("all {depth} requests in a send queue are unsignalled, so a card can never free their slots. The last is {last}"));
        }
        Err(Error::Full(Resource::Send).into())
    }

    pub fn on_send(&mut self, core: &Device<Heap>, qp: &Qp, request: &SendRequest<'_>) {
        let sges = if let Payload::Registered(sges) = request.payload { sges } else { &[] };
        let mut send = self.posted(qp.name, request.id, request.operation.kind(), sges);
        send.is_signalled =
            qp.own.init.sq_sig_all != 0 || request.flags.contains(SendFlags::SIGNALED);
        let peer = match request.operation {
            Operation::SendTo(to, _) => Some(to.qpn),
            _ => core.qp_info(qp.own.handle).ok().and_then(|info| info.attributes.peer),
        };
        if matches!(send.kind, WorkKind::Send | WorkKind::Write)
            && !sges.is_empty()
            && Rule::SendBuffer.is_on()
        {
            send.sum = send.checksum();
            self.watched.insert(qp.name);
        }
        let queue = self.queues.entry(qp.name).or_default();
        queue.has_own_peer = peer.is_some_and(|peer| core.has_qp(peer));
        queue.sends.push_back(send);
        if queue.sends.len() > qp.own.init.cap.max_send_wr as usize {
            queue.sends.pop_front();
        }
    }

    #[inline]
    pub fn on_receive(&mut self, core: &Device<Heap>, queue: Name, id: u64, sges: &[Sge]) {
        if self.is_on {
            let receive = self.posted(queue, id, WorkKind::Receive, sges);
            let receives = &mut self.queues.entry(queue).or_default().receives;
            receives.push_back(receive);
            receives.drain(..receives.len().saturating_sub(unfinished(core, queue).1.max(1)));
        }
    }

    #[inline]
    pub fn on_polled(&mut self, completion: &Completion) {
        if !self.is_on {
            return;
        }
        if matches!(completion.kind, WorkKind::Receive | WorkKind::ReceiveWrite) {
            return self.compare_all(|_| true);
        }
        let Some(Queue { sends, .. }) = self.queues.get_mut(&Name::Qp(completion.qp)) else {
            return;
        };
        let has_failed = completion.status != Status::Success;
        let its = sends
            .iter()
            .position(|send| send.id == completion.id && (send.is_signalled || has_failed));
        sends
            .drain(..its.map_or(0, |nth| nth + 1))
            .filter(|_| !has_failed)
            .for_each(|mut send| send.compare());
    }

    /// Compares the sums of the queues that `chosen` picks.
    fn compare_all(&mut self, chosen: impl Fn(&Queue) -> bool) {
        self.watched.retain(|name| match self.queues.get_mut(name) {
            Some(queue) if !chosen(queue) => true,
            queue => {
                queue.into_iter().flat_map(|queue| &mut queue.sends).for_each(Posted::compare);
                false
            }
        });
    }

    /// The device is about to store `len` bytes, which the program may see at once.
    fn before_store(&mut self, location: u64, len: usize) {
        let Ok(start) = regions::reach(location, len).map(|start| start.addr() as u64) else {
            return;
        };
        let overlaps = |sge: &Sge| {
            sge.address < start + len as u64
                && start < sge.address.saturating_add(sge.length.into())
        };
        let is_hit = |send: &Posted| send.sum.is_some() && send.sges.iter().any(overlaps);
        self.compare_all(|queue| !queue.has_own_peer || queue.sends.iter().any(is_hit));
    }

    /// Every request that has not finished.
    fn all_unfinished<'a>(
        &'a self,
        core: &'a Device<Heap>,
    ) -> impl Iterator<Item = Vec<&'a Posted>> {
        self.queues.iter().map(|(name, queue)| {
            let (sends, receives) = unfinished(core, *name);
            queue
                .sends
                .iter()
                .rev()
                .take(sends)
                .chain(queue.receives.iter().rev().take(receives))
                .collect()
        })
    }

    pub fn on_deregistered(&self, core: &Device<Heap>, key: Key) {
        let uses =
            |posted: &&Posted| posted.sges.iter().any(|sge| sge.key == key && sge.length > 0);
        if let Some(posted) =
            self.all_unfinished(core).flatten().filter(uses).min_by_key(|posted| posted.serial)
        {
            Rule::Deregistered.broken(format_args!(
                "the region {:#x} is deregistered under {posted}\n  It is deregistered at:{}",
                key.0,
                Stack::here()
            ));
        }
    }

    /// `users` are the queue pairs that complete their work there.
    pub fn on_overflow(&self, cq: Cq, users: impl Iterator<Item = Name>) {
        let work = users
            .filter_map(|name| self.queues.get(&name))
            .flat_map(|queue| queue.sends.iter().chain(&queue.receives));
        let latest = work
            .max_by_key(|posted| posted.serial)
            .map(|posted| format!(". The latest request for it is {posted}"));
        Rule::CqOverflow.broken(format_args!(
            "the completion queue {:#x} has overflowed{}",
            cq.to_bits() as u32,
            latest.unwrap_or_default()
        ));
    }

    /// A line for each queue that has work left.
    pub fn unfinished<'a>(&'a self, core: &'a Device<Heap>) -> impl Iterator<Item = String> {
        self.all_unfinished(core).filter_map(|work| {
            let Posted { queue, kind, id, .. } = work.iter().min_by_key(|posted| posted.serial)?;
            Some(format!(
                "requests on {}: {}, from the {kind:?} with wr_id {id} on",
                described(*queue),
                work.len()
            ))
        })
    }

    /// The queue is destroyed or reset.
    pub fn forget(&mut self, queue: Name) {
        self.queues.remove(&queue);
    }
}

/// The program's memory, for packets that arrive under `--strict`.
impl Memory for Tracker {
    fn read(&mut self, location: u64, out: &mut [u8]) -> std::result::Result<(), MemoryFault> {
        ProcessMemory.read(location, out)
    }

    fn write(&mut self, location: u64, data: &[u8]) -> std::result::Result<(), MemoryFault> {
        self.before_store(location, data.len());
        ProcessMemory.write(location, data)
    }

    fn compare_swap(
        &mut self,
        location: u64,
        compare: u64,
        swap: u64,
    ) -> std::result::Result<u64, MemoryFault> {
        self.before_store(location, 8);
        ProcessMemory.compare_swap(location, compare, swap)
    }

    fn fetch_add(&mut self, location: u64, add: u64) -> std::result::Result<u64, MemoryFault> {
        self.before_store(location, 8);
        ProcessMemory.fetch_add(location, add)
    }

    fn store_word(&mut self, location: u64, word: u64) -> std::result::Result<(), MemoryFault> {
        self.before_store(location, 8);
        ProcessMemory.store_word(location, word)
    }
}
