//! `transmit_many` and `receive_many` against `transmit` and `receive`:
//! the same packets, at the same times, with the same results.

use crate::support::*;
use nfsrdma_core::wire::{MAX_PACKET, Service};
use nfsrdma_core::*;
use nfsrdma_sim::{End, Network, Sent};
use std::cell::RefCell;
use std::time::Duration;

fn post_any(net: &mut Network, random: &mut fastrand::Rng, (from, to): (End, End), reads: bool) {
    let remote = to.remote(random.usize(..2) * 5000);
    let mut sges =
        [0, 1, 2].map(|nth| from.sge(nth * 100_000, random.usize(..3) * random.usize(..40_000)));
    if random.u8(..60) == 0 {
        sges[1].key = sges[1].key.next();
    }
    let operation = match random.u8(..4 + 2 * u8::from(reads)) {
        0 => Operation::Send,
        1 => Operation::WriteWithImmediate(remote, [1; 4]),
        2 | 3 => Operation::Write(remote),
        _ => Operation::Read(remote),
    };
    net.post(from, 0, operation, &sges);
    if random.u8(..4) > 0 {
        let first = random.usize(..20_000);
        let second = if random.u8(..30) == 0 { 9000 } else { 240_000 };
        net.post_receive(to, 0, &[to.sge(400_000, first), to.sge(420_000, second)]);
    }
}

/// All that can be seen of random traffic both ways, on two connections, over a lossy link.
fn observe(seed: u64, batch: Option<usize>) -> (Vec<String>, [Vec<u8>; 2], Vec<Sent>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mtu = Mtu::ALL[random.usize(..5)];
    let service = if random.u8(..8) == 0 { Service::Uc } else { Service::Rc };
    let chosen =
        settings(|s| (s.mtu, s.service, s.psn, s.rnr_retry) = (mtu, service, 0xFF_FF00, 2));
    let (offload, window) = (random.bool(), 4096 << random.u32(..9));
    let (mut net, a, b) = lone_pair_with(&chosen, |config| {
        (config.offload, config.window_bytes, config.early_resend) = (offload, window, true);
    });
    let [c, d] = [a, b].map(|end| net.add_end(end.node, &chosen));
    net.join(c, d, &chosen);
    (net.batch, net.faults.loss) = (batch, [0.0, 0.01, 0.05][random.usize(..3)]);
    let rare = [0.0, 0.0, 0.01][random.usize(..3)];
    (net.faults.corrupt, net.faults.duplicate, net.faults.reorder) = (rare, rare, rare);
    fill(&mut net, a, 0, 300_000);
    fill(&mut net, b, 1, 300_000);

    let mut seen = Vec::new();
    for round in 0..12 {
        let ends = [(a, b), (b, a), (c, d), (d, c)][random.usize(..4)];
        post_any(&mut net, &mut random, ends, service == Service::Rc);
        if random.bool() {
            net.run_for(Duration::from_micros(random.u64(..100)));
        }
        match (round, random.u8(..3)) {
            (9, 0) => net.device(c).deregister(c.key).unwrap(),
            (9, 1) => {
                let shrunk = Region::new(0, random.u64(..500_000), Access::all());
                net.device(c).reregister(c.key, c.pd, shrunk).unwrap();
            }
            _ => {}
        }
        seen.extend(
            [a, b, c, d].map(|end| format!("{:?} {:?}", net.info(end), net.waiting_for(end))),
        );
    }
    net.run();
    for end in [a, b, c, d] {
        let (completions, totals) = (net.completions(end), net.device(end).counters().clone());
        seen.push(format!("{completions:?} {totals:?} {:?}", net.info(end)));
    }
    let memories = [a, b].map(|end| net.memory(end)[..700_000].to_vec());
    (seen, memories, net.log.unwrap())
}

#[test]
fn batches_have_the_effect_of_their_packets_one_at_a_time() {
    for seed in 0..120 {
        let batch = [MAX_PACKET, 20_000, 200_000][seed as usize % 3];
        let (batched, single) = (observe(seed, Some(batch)), observe(seed, None));
        for (batched, single) in batched.2.iter().zip(&single.2) {
            assert!(batched == single, "seed {seed}: {:?} {:?}", batched.header(), single.header());
        }
        for (batched, single) in batched.0.iter().zip(&single.0) {
            assert_eq!(batched, single, "seed {seed}");
        }
        assert!(batched == single, "seed {seed}");
    }
}

/// How many packets each call gives, from `end`, on a link that loses them.
fn batch_lengths<M: Memory + ?Sized>(net: &mut Network, end: End, memory: &mut M) -> Vec<usize> {
    let (now, mut buffer) = (net.now(), vec![0; 1 << 17]);
    let mut next = || net.device(end).transmit_many(now, memory, &mut buffer, |_, _| 0).unwrap();
    std::iter::from_fn(|| next().map(|written| written.packets)).collect()
}

#[test]
fn the_middle_packets_of_a_message_are_one_batch() {
    let (mut net, a, b) = lone_pair(|_| {});
    let memory = &mut vec![0; 1 << 20][..];
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 10 * 1024), a.sge(0, 20 * 1024)]);
    assert_eq!(batch_lengths(&mut net, a, memory), [1, 28, 1]);

    let (mut net, a, b) = lone_pair(|_| {});
    net.faults.partitioned = true;
    net.post(a, 1, Operation::Read(b.remote(0)), &[a.sge(0, 30 * 1024)]);
    net.transmit();
    let request = &logged(&net, wire::Kind::ReadRequest)[0];
    net.deliver(&request.envelope, &request.bytes).unwrap();
    assert_eq!(batch_lengths(&mut net, b, memory), [1, 28, 1]);
}

#[test]
fn memory_that_cannot_be_reached_ends_a_batch_and_fails_the_request() {
    let (mut net, a, b) = lone_pair(|_| {});
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 30 * 1024)]);
    assert_eq!(batch_lengths(&mut net, a, &mut [0; 10 * 1024][..]), [1, 9]);
    assert_eq!(outcomes(&mut net, a), [(1, WorkKind::Write, Status::LocalProtection)]);
}

/// Counts the stores that it cannot make.
struct Short(Vec<u8>, u32);

impl Memory for Short {
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault> {
        self.0[..].read(location, out)
    }

    fn write(&mut self, location: u64, data: &[u8]) -> Result<(), MemoryFault> {
        self.0[..].write(location, data).inspect_err(|_| self.1 += 1)
    }
}

/// The second try of a store that fails is the only sign that packets were taken as a batch.
#[test]
fn a_batch_ends_before_a_packet_that_cannot_be_stored_and_that_packet_fails() {
    for read in [true, false] {
        let (mut net, a, b) = pair(|_| {});
        let operation = if read { Operation::Read } else { Operation::Write }(b.remote(0));
        net.post(a, 1, operation, &[a.sge(0, 30 * 1024)]);
        net.run();
        net.log = Some(Vec::new());
        net.drop_if(|sent| sent.bytes.len() > 1024);
        net.post(a, 2, operation, &[a.sge(0, 30 * 1024)]);
        net.run_for(Duration::from_micros(50));

        let sent = logged(&net, if read { wire::Kind::ReadResponse } else { wire::Kind::Write });
        let (to, now, mut memory) =
            (if read { a } else { b }, net.now(), Short(vec![0; 5 * 1024], 0));
        for batch in [&sent[..1], &sent[1..10]] {
            let (bytes, mut envelope) =
                (Vec::from_iter(batch.iter().map(|s| &s.bytes[..])), batch[0].envelope);
            envelope.ident = wire::Ident::Hidden { guess: 0 };
            _ = net.device(to).receive_many(
                now,
                &mut memory,
                &envelope,
                &bytes.concat(),
                bytes[0].len(),
            );
        }
        assert_eq!((memory.1, net.info(to).state), (2, qp::State::Error));
    }
}

#[test]
fn a_tail_loss_probe_goes_before_a_batch() {
    let (mut net, a, b) = probing_pair(&Default::default());
    for len in [8, 30 * 1024] {
        net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, len)]);
    }
    let (start, memory, mut buffer) = (net.now().as_nanos(), &mut [0; 1 << 15][..], [0; 1 << 15]);
    let lengths = [0, 0, 5_000_000, 5_000_000].map(|nanos| {
        let now = Instant::from_nanos(start + nanos);
        net.device(a).transmit_many(now, memory, &mut buffer, |_, _| 0).unwrap().unwrap().packets
    });
    assert_eq!(lengths, [1, 1, 1, 28]);
}

/// Memory that computes the CRC of what it copies.
struct CopyWithCrc(Vec<u8>);

impl Memory for CopyWithCrc {
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault> {
        self.0[..].read(location, out)
    }

    fn read_summing(
        &mut self,
        location: u64,
        out: &mut [u8],
        crc: u32,
    ) -> Result<Option<u32>, MemoryFault> {
        self.read(location, out).map(|()| Some(wire::icrc::portable(crc, out)))
    }

    fn write(&mut self, _: u64, _: &[u8]) -> Result<(), MemoryFault> {
        Err(MemoryFault)
    }
}

#[test]
fn a_payload_whose_crc_the_host_computes_is_not_read_again() {
    thread_local!(static LENGTHS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
    let (mut net, a, b) = lone_pair_with(&Default::default(), |config| {
        config.crc = &|crc, bytes: &[u8]| {
            LENGTHS.with_borrow_mut(|lengths| lengths.push(bytes.len()));
            wire::icrc::portable(crc, bytes)
        }
    });
    net.post(a, 1, Operation::Write(b.remote(0)), &[a.sge(0, 12 * 1024)]);
    let (memory, mut buffer) = (&mut CopyWithCrc(pattern(1, 12 * 1024)), [0; 1 << 14]);
    net.device(a).transmit(Instant::ZERO, memory, &mut buffer, |_, _| 0).unwrap();
    LENGTHS.take();

    let mut idents = 0..;
    let ident = |_: &_, _| idents.next().unwrap();
    let batch = net.device(a).transmit_many(Instant::ZERO, memory, &mut buffer, ident);
    assert_eq!(batch.unwrap().unwrap().packets, 10);
    // The IP and UDP headers once, and then each packet's BTH once.
    assert_eq!(LENGTHS.take(), [&[36][..], &[12; 10]].concat());
    net.device(a).transmit(Instant::ZERO, memory, &mut buffer, |_, _| 0).unwrap();
    assert_eq!(LENGTHS.take(), [12]);
}

#[test]
fn the_buffer_must_hold_the_longest_packet_of_the_devices_mtu() {
    let (mut net, a, b) = pair(|s| s.mtu = Mtu::M4096);
    net.post(a, 1, Operation::WriteWithImmediate(b.remote(0), [1; 4]), &[a.sge(0, 4096)]);
    let mut transmit = |len| {
        let (memory, buffer) = (&mut [0; 4096][..], &mut vec![0; len]);
        net.device(a).transmit(Instant::ZERO, memory, buffer, |_, _| 0)
    };
    assert!(matches!(transmit(MAX_PACKET - 1), Err(Error::Invalid { field: "buffer", .. })));
    assert_eq!(transmit(MAX_PACKET).unwrap().unwrap().len, MAX_PACKET);
}
