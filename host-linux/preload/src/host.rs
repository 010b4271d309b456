//! All the state behind the device's lock: the device, the program's objects and their events.

use crate::address::{self, Address};
use crate::cm_id::CmIds;
use crate::directory::Claim;
use crate::event_queue::{EventQueues, QueuedEvent};
use crate::explain::{Explainer, explain};
use crate::groups::Groups;
use crate::object::{Exported, Name, Object};
use crate::profile::{MAX_KEYS, MAX_LISTENERS, MAX_OBJECTS};
use crate::queues::{Cq, Qp};
use crate::refusal::{Refusal, Result, busy, invalid};
use crate::settings::SETTINGS;
use crate::strict::Tracker;
use crate::{profile, regions};
use nfsrdma_abi::ibv_context;
use nfsrdma_core::{Connection, Device, Key, ObjectCounts};
use nfsrdma_soft::{Heap, Options, SoftDevice};
use std::collections::BTreeMap;
use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

const NOT_OURS: Refusal = invalid("the object is not this process's");

struct Entry {
    /// The address of its context.
    context: usize,
    object: Exported,
}

pub struct Host {
    pub device: SoftDevice,
    pub address: Address,
    pub events: EventQueues,
    pub cm: CmIds,
    pub groups: Groups,
    /// The address of each open context, and its device.
    pub contexts: Vec<(usize, u8)>,
    /// The devices whose links a test has taken down, as a set of bits.
    pub unplugged: u8,
    pub tracker: Tracker,
    pub explainer: Explainer,
    /// Tells other programs on this machine that the device is here.
    pub announcement: Option<Claim>,
    objects: BTreeMap<Name, Entry>,
    serial: u64,
}

/// Chooses the capture file. The first process to open the device writes to `path`, and others to
/// `path.PID`. The returned file lock decides which is first.
fn claim_capture(path: &Path) -> (PathBuf, Option<File>) {
    let unused =
        |file: &File| file.try_lock().is_ok() && file.metadata().is_ok_and(|m| m.len() == 0);
    match File::options().append(true).open(path).ok().filter(unused) {
        Some(lock) => (path.into(), Some(lock)),
        None => {
            let mut own = path.as_os_str().to_owned();
            own.push(format!(".{}", std::process::id()));
            (own.into(), None)
        }
    }
}

impl Host {
    pub fn open() -> Result<Self> {
        if let Some(fault) = &SETTINGS.fault {
            return Err(Refusal::Setup(libc::EINVAL, fault.clone()));
        }
        let mut options = Options::new(Ipv4Addr::LOCALHOST.into());
        options.limits = ObjectCounts::each(MAX_OBJECTS as usize);
        options.limits.keys = MAX_KEYS as _;
        options.limits.listeners = MAX_LISTENERS as _;
        options.socket_buffer = SETTINGS.socket_buffer.unwrap_or(options.socket_buffer);
        options.offload = SETTINGS.offload;
        options.impairment = SETTINGS.impairment;
        let (pcap, _lock) = SETTINGS.pcap.as_deref().map(claim_capture).unzip();
        options.pcap = pcap;
        options.share = true;
        options.watcher = SETTINGS.watcher.clone();
        let (mut device, address) = address::open(options)?;
        device.close_on_fork();
        explain(format_args!("{} is at {}", SETTINGS.device_name(0), device.address()));
        device.core_mut().set_unlimited_retries(SETTINGS.patient);
        Ok(Self {
            device,
            address,
            events: EventQueues::default(),
            cm: CmIds::default(),
            groups: Groups::default(),
            contexts: Vec::new(),
            unplugged: 0,
            tracker: Tracker::default(),
            explainer: Explainer::default(),
            announcement: Claim::of_device(address.first().scoped()),
            objects: BTreeMap::new(),
            serial: 0,
        })
    }

    pub fn core(&mut self) -> &mut Device<Heap> {
        self.device.core_mut()
    }

    /// Gives a connection up, and sends its DREQ or REJ if one is due.
    pub fn release(&mut self, connection: Connection) {
        _ = self.core().release(connection);
        self.device.update_watcher(connection);
    }

    /// Forgets a request, so that its client retries.
    pub fn defer(&mut self, connection: Connection) {
        _ = self.core().defer(connection);
        self.device.update_watcher(connection);
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// A new name for an object that the core does not have, such as a completion channel.
    pub fn other_name(&mut self) -> Name {
        Name::Other(self.next_serial())
    }

    /// Takes ownership of an object, and returns the pointer for the program.
    pub fn export<Raw: 'static, Own: 'static, T>(&mut self, object: Object<Raw, Own>) -> *mut T {
        let (name, context) = (object.name, object.context.expose_provenance());
        let (object, pointer) = Exported::new(object);
        self.objects.insert(name, Entry { context, object });
        pointer.cast()
    }

    /// Sets an object's context. A context is its own, which is known only once it is allocated.
    pub fn adopt(&mut self, name: Name, context: usize) {
        self.objects.entry(name).and_modify(|entry| entry.context = context);
    }

    pub fn owned_by(&self, context: usize) -> Vec<Name> {
        let owned = self.objects.iter().filter(|(_, entry)| entry.context == context);
        owned.map(|(name, _)| *name).collect()
    }

    /// Fails unless the object at `address` is this process's. A forked child has copies of its
    /// parent's objects, and their names may equal those of its own.
    pub fn require_own(&self, name: Name, address: usize) -> Result<()> {
        let entry = self.objects.get(&name).filter(|entry| entry.object.address() == address);
        entry.map(drop).ok_or(NOT_OURS)
    }

    /// Destroys an object, and the events about it that have not been read.
    pub fn destroy(&mut self, name: Name) -> Result<()> {
        let entry = self.objects.get(&name).ok_or(NOT_OURS)?;
        let (context, address) = (entry.context, entry.object.address());
        let channel = entry.object.get::<Cq>().map(|cq| cq.own.channel);
        let core = self.device.core_mut();
        match name {
            Name::Qp(qp) if self.groups.has_member(qp) => {
                return Err(busy("it is attached to a multicast group"));
            }
            Name::Qp(qp) => {
                core.destroy_qp(qp)?;
                entry.object.get::<Qp>().inspect(|qp| qp.own.discard_completions(core));
                self.explainer.forget(qp);
                self.tracker.forget(name);
            }
            Name::Window(key) => core.deregister(Key(key))?,
            Name::Region(key) => {
                core.deregister(Key(key))?;
                self.tracker.on_deregistered(core, Key(key));
                regions::remove(Key(key));
            }
            Name::Srq(srq) => {
                core.destroy_srq(srq)?;
                self.tracker.forget(name);
            }
            Name::Cq(cq) => drop(core.destroy_cq(cq)?),
            Name::Pd(pd)
                if self
                    .objects
                    .range(Name::Ah(pd, 0)..=Name::Ah(pd, u64::MAX))
                    .next()
                    .is_some() =>
            {
                return Err(busy("an address handle still uses it"));
            }
            Name::Ah(..) => {}
            Name::Pd(pd) => core.destroy_pd(pd)?,
            Name::Other(_) => self.events.close(address),
        }
        for queue in channel.into_iter().chain([context]) {
            self.events.remove_about(queue, address);
        }
        self.events.forget(address);
        self.objects.remove(&name);
        Ok(())
    }

    /// Fails if a queue pair uses this CQ or SRQ, whose destruction would otherwise wait for its events.
    pub fn require_unused(&self, name: Name, address: usize) -> Result<()> {
        let uses =
            |qp: &Qp| qp.own.cqs.map(Name::Cq).contains(&name) || qp.own.init.srq.addr() == address;
        let mut qps = self.objects.values().map_while(|entry| entry.object.get::<Qp>());
        if qps.any(uses) { Err(busy("a queue pair still uses it")) } else { Ok(()) }
    }

    /// The device of an open context. One that has been removed takes no new objects.
    pub fn device_of(&self, context: *mut ibv_context) -> Result<u8> {
        self.events.fd(context.addr())?;
        let found = self.contexts.iter().find(|(open, _)| *open == context.addr());
        let (_, device) = found.ok_or(invalid("context is not a context"))?;
        profile::require_present(*device).map(|()| *device)
    }

    /// The addresses of a context's device.
    pub fn address_of(&self, context: *mut ibv_context) -> Result<Address> {
        Ok(self.address.of(self.device_of(context)?))
    }

    /// Queues an event about a device or its port on each of its contexts.
    pub fn raise_device_event(&mut self, device: u8, kind: u32) {
        for (context, _) in self.contexts.iter().filter(|(_, of)| *of == device) {
            // The element of such an event is the port's number.
            self.events.push(*context, QueuedEvent { about: 1, kind, cm_event: None });
        }
    }

    /// The queue pairs that complete work on a CQ.
    pub fn users_of(&self, cq: nfsrdma_core::Cq) -> impl Iterator<Item = Name> {
        let qps = self.objects.values().map_while(|entry| entry.object.get::<Qp>());
        qps.filter(move |qp| qp.own.cqs.contains(&cq)).map(|qp| qp.name)
    }

    /// Every object's name, with the address of its context.
    pub fn names(&self) -> impl Iterator<Item = (Name, usize)> {
        self.objects.iter().map(|(name, entry)| (*name, entry.context))
    }

    pub fn has_cq_on(&self, channel: usize) -> bool {
        let mut cqs = self.objects.values().filter_map(|entry| entry.object.get::<Cq>());
        cqs.any(|cq| cq.own.channel == channel)
    }

    /// Queues a completion event on an armed CQ's channel.
    pub fn raise_completion_event(&mut self, cq: nfsrdma_core::Cq) {
        let entry = self.objects.get(&Name::Cq(cq));
        if let Some(cq) = entry.and_then(|entry| entry.object.get::<Cq>()) {
            cq.own.armed.store(false, Ordering::Relaxed);
            let event = QueuedEvent { about: cq.address(), kind: 0, cm_event: None };
            self.events.push(cq.own.channel, event);
        }
    }

    /// Logs the queue pairs that have stalled, if `--explain` is on and a check is due.
    pub fn explain_stalls(&mut self) {
        // Queue pairs come first in the order of names.
        let qps = self.objects.keys().map_while(|name| match name {
            Name::Qp(qp) => Some(*qp),
            _ => None,
        });
        self.explainer.check_stalls(&self.device, qps);
    }

    /// Queues an asynchronous event on the object's context.
    pub fn raise_async_event(&mut self, name: Name, kind: u32) {
        if let Some(Entry { context, object }) = self.objects.get(&name) {
            self.events
                .push(*context, QueuedEvent { about: object.address(), kind, cm_event: None });
        }
    }
}
