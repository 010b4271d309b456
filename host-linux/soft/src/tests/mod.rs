//! Two connected devices, over UDP sockets and over an in-memory packet I/O.

mod batching;
mod in_memory;
mod loopback;
mod memory_io;

use crate::{Heap, Options, SoftDevice};
use nfsrdma_core::cm::{ConnectionEvent, Offer, Target};
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::{Route, Service};
use nfsrdma_core::*;
use std::net::Ipv4Addr;
use std::time::Duration;

/// The longest transfer. A host has twice as much memory.
const LEN: usize = 8 << 20;

/// A device with one queue pair and one memory region.
struct Host {
    soft: SoftDevice,
    memory: Vec<u8>,
    cq: Cq,
    qp: Qp,
    key: Key,
}

impl Host {
    fn new(mut soft: SoftDevice) -> Self {
        let device = soft.core_mut();
        let pd = device.create_pd().unwrap();
        let cq = device.create_cq(&mut Heap::allocate(4), Overflow::Wait).unwrap();
        let key = device.register(pd, Region::new(0, 2 * LEN as u64, Access::all())).unwrap();
        let storage = &mut QpStorage::allocate(&Capacity::new(2, 0));
        let qp = device.create_qp(&qp::Config::new(Service::Rc, pd, cq), storage).unwrap();
        device.modify_qp(qp, &Attributes::init(Access::REMOTE)).unwrap();
        Self { soft, memory: vec![0; 2 * LEN], cq, qp, key }
    }

    fn obstacle(&self) -> Option<Obstacle> {
        self.soft.core().waiting_for(self.qp, self.soft.now()).unwrap()?.obstacle
    }

    fn drive(&mut self) {
        self.soft.receive(&mut self.memory[..]).unwrap();
        self.soft.flush(&mut self.memory[..]);
    }
}

/// `a` is the requester, and `b` the responder.
struct Pair {
    a: Host,
    b: Host,
}

impl Pair {
    fn connect(mut a: Host, mut b: Host, mtu: Mtu) -> Self {
        let route = Route::new(a.soft.address().ip(), b.soft.address().ip());
        let mut target = Target::new(route, 1, mtu);
        target.route.remote_port = b.soft.address().port();
        b.soft.core_mut().listen(1, 1).unwrap();
        a.soft.core_mut().connect(a.qp, &target, &Offer::default()).unwrap();
        let mut pair = Self { a, b };
        pair.until(|Self { a, b }| {
            if let Some(Event::Connection(request, ConnectionEvent::Requested(_))) =
                b.soft.core_mut().poll_event()
            {
                b.soft.core_mut().accept(request, b.qp, &Offer::default()).unwrap();
            }
            let event = a.soft.core_mut().poll_event();
            matches!(event, Some(Event::Connection(_, ConnectionEvent::Established))).then_some(())
        });
        pair
    }

    /// Drives both devices until `done` gives a value.
    fn until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        let start = std::time::Instant::now();
        loop {
            self.a.drive();
            self.b.drive();
            if let Some(value) = done(self) {
                return value;
            }
            let Host { soft, qp, .. } = &self.a;
            let in_time = start.elapsed() < Duration::from_secs(60);
            assert!(in_time, "{:?}", soft.core().waiting_for(*qp, soft.now()));
        }
    }

    /// Posts an operation between `address` of `a` and the start of `b`'s memory.
    fn post(&mut self, operation: fn(Remote) -> Operation, address: usize, len: usize) {
        let operation = operation(Remote { address: 0, key: self.b.key });
        let sge = [Sge { address: address as u64, length: len as u32, key: self.a.key }];
        let request = SendRequest::new(0, operation, &sge);
        self.a.soft.core_mut().post_send(self.a.qp, &request).unwrap();
    }

    fn next_status(&mut self) -> Status {
        self.until(|Self { a, .. }| a.soft.core_mut().poll_cq(a.cq).unwrap()).status
    }

    fn write_and_read_back(&mut self, len: usize) {
        for (at, byte) in self.a.memory[..len].iter_mut().enumerate() {
            *byte = (at % 251) as u8;
        }
        self.post(Operation::Write, 0, len);
        self.post(Operation::Read, LEN, len);
        assert_eq!([self.next_status(), self.next_status()], [Status::Success; 2]);
        let original = &self.a.memory[..len];
        assert!(original == &self.b.memory[..len] && original == &self.a.memory[LEN..][..len]);
    }
}
