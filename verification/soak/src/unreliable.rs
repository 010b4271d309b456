//! UC and UD under random SENDs, each of which carries its number as immediate data.

use crate::world::World;
use nfsrdma_core::wire::Service;
use nfsrdma_core::*;
use nfsrdma_sim::Settings;

const MAX_LEN: usize = 1000;
const COUNT: usize = 24;
const BUFFER: usize = 40 + MAX_LEN;

pub fn run(world: &mut World) {
    let mut settings = Settings::default();
    (settings.service, settings.mtu) = (world.pick(&[Service::Uc, Service::Ud]), Mtu::M256);
    settings.psn = 0x100_0000 - world.random.u32(1..60);
    let [a, b] = world.nodes.map(|node| {
        world.reserve(node, 2 * COUNT * BUFFER);
        world.net.add_end(node, &settings)
    });
    world.net.join(a, b, &settings);
    (0..2 * COUNT)
        .for_each(|nth| world.net.post_receive(b, nth as u64, &[b.sge(nth * BUFFER, BUFFER)]));

    let destination = Destination {
        route: world.net.route(a.node, b.node),
        qpn: b.qp.number(),
        qkey: settings.qkey,
    };
    let datagrams = settings.service == Service::Ud;
    let lengths: Vec<_> = (0..COUNT).map(|_| world.length(MAX_LEN)).collect();
    for (nth, len) in lengths.iter().enumerate() {
        let number = (nth as u32).to_be_bytes();
        let operation = if datagrams {
            Operation::SendTo(destination, Some(number))
        } else {
            Operation::SendWithImmediate(number)
        };
        world.net.post(a, nth as u64, operation, &[a.sge(nth * BUFFER, *len)]);
        if world.random.bool() {
            world.step();
            world.check_alive(a);
        }
    }
    while world.step() {}

    let sent =
        world.net.completions(a).into_iter().map(|done| (done.id as usize, done.kind, done.status));
    assert!(sent.eq((0..COUNT).map(|id| (id, WorkKind::Send, Status::Success))));
    let (skip, mut numbers) = (if datagrams { 40 } else { 0 }, Vec::new());
    for (nth, done) in world.net.completions(b).into_iter().enumerate() {
        let number = u32::from_be_bytes(done.immediate.unwrap()) as usize;
        let message = world.net.memory(a)[number * BUFFER..][..lengths[number]].to_vec();
        assert_eq!((done.id as usize, done.length as usize), (nth, skip + message.len()));
        assert!(
            world.net.memory(b)[nth * BUFFER + skip..].starts_with(&message),
            "message {number} is damaged"
        );
        numbers.push(number);
    }
    assert!(
        datagrams || numbers.is_sorted_by(|a, b| a < b),
        "UC repeated or reordered: {numbers:?}"
    );
    assert!(world.faulty || numbers.len() == COUNT);
    world.totals.add("unreliable messages delivered", numbers.len() as u64);
    [a, b].into_iter().for_each(|end| world.net.remove_end(end));
}
