//! A device of the smallest build, against a whole one that asks for what it leaves out.

use crate::support::*;
use nfsrdma_core::cm::{Offer, Target};
use nfsrdma_core::qp::{Attributes, Config, QpStorage};
use nfsrdma_core::storage::Minimal;
use nfsrdma_core::wire::{Kind, MAX_PACKET, Nak, Packet, Service, Syndrome};
use nfsrdma_core::*;
use nfsrdma_sim::Sent;

fn one<T: Default>() -> &'static mut [T] {
    vec![T::default()].leak()
}

fn minimal() -> (Device<Minimal>, Pd, Cq) {
    let mut tables = DeviceStorage::<Minimal>::default();
    (tables.pds, tables.cqs, tables.qps, tables.keys) = (one(), one(), one(), one());
    let mut device = Device::new(&DeviceConfig::new([1; 16], Mtu::M1024), tables);
    let pd = device.create_pd().unwrap();
    let cq = device.create_cq(&mut one(), Overflow::Wait).unwrap();
    (device, pd, cq)
}

fn receive(device: &mut Device<Minimal>, memory: &mut [u8], sent: &Sent) -> Result<(), DropReason> {
    device.receive(Instant::ZERO, memory, &sent.envelope, &sent.bytes)
}

#[test]
fn the_calls_are_refused() {
    let (mut device, pd, cq) = minimal();
    let refusals = [
        device.create_qp(&Config::new(Service::Ud, pd, cq), &mut QpStorage::default()).err(),
        device.create_window(pd, WindowType::Two).err(),
        device.create_srq(pd, &mut ReceiveStorage::default()).err(),
        device.listen_for_lookups(1, 1).err(),
    ];
    assert!(
        refusals
            .iter()
            .all(|error| error.is_some_and(|error| error.to_string().contains("leaves that out")))
    );
}

#[test]
fn a_lookup_and_its_answer_are_dropped() {
    let (mut net, a, b) = pair(|_| {});
    net.log = Some(Vec::new());
    let target = Target::new(net.route(a.node, b.node), 1, Mtu::M1024);
    net.device(a).look_up(&target, &Offer::default()).unwrap();
    net.run();
    let results = net.log.iter().flatten().map(|sent| receive(&mut minimal().0, &mut [], sent));
    assert_eq!(Vec::from_iter(results), [Err(DropReason::BadCmMessage); 2]);
}

#[test]
fn an_atomic_write_gets_a_nak_or_if_it_has_a_reads_psn_no_answer() {
    let (mut device, pd, cq) = minimal();
    let mut queues = QpStorage::<Minimal>::default();
    queues.replay = one();
    let qp = device.create_qp(&Config::new(Service::Rc, pd, cq), &mut queues).unwrap();
    let rights = Access::LOCAL_WRITE | Access::REMOTE;
    let target =
        Remote { address: 0, key: device.register(pd, Region::new(0, 8, rights)).unwrap() };
    // Each of these whole devices' requests starts at the same PSN.
    let requests = |reads: usize| {
        let settings = settings(|settings| settings.rd_atomic = 2);
        let (mut net, a, mut b) = pair(|_| {});
        b.qp = qp;
        net.device(a).modify_qp(a.qp, &Attributes::to(qp::State::Reset)).unwrap();
        net.initialise(a, &settings);
        net.aim(a, b, &settings);
        (0..reads).for_each(|_| net.post(a, 0, Operation::Read(target), &[a.sge(0, 8)]));
        net.post(a, 1, Operation::AtomicWrite { target, value: [1; 8] }, &[]);
        net.log = Some(Vec::new());
        net.transmit();
        let [mut rtr, _] = net.steps_to_rts(b, a, &settings);
        rtr.max_dest_rd_atomic = Some(1);
        (net.log.unwrap(), rtr)
    };
    let ((after_read, rtr), (alone, _)) = (requests(1), requests(0));
    device.modify_qp(qp, &Attributes::init(Access::REMOTE)).unwrap();
    device.modify_qp(qp, &rtr).unwrap();

    let (mut memory, mut packet) = ([0; 8], [0; MAX_PACKET]);
    let answers = [&after_read[0], &alone[0], &after_read[1]].map(|sent| {
        let result = receive(&mut device, &mut memory, sent);
        let answer =
            device.transmit(Instant::ZERO, &mut memory[..], &mut packet, |_, _| 0).unwrap();
        (result, answer.map(|sent| Packet::parse(&packet[..sent.len]).unwrap().header))
    });
    assert_eq!(answers[0].1.unwrap().opcode.kind(), Kind::ReadResponse);
    assert_eq!((answers[1].0, answers[1].1.is_some()), (Err(DropReason::Stale), false));
    assert_eq!(answers[2].1.unwrap().syndrome, Syndrome::Nak(Nak::InvalidRequest));
    assert_eq!(memory, [0; 8]);
}
