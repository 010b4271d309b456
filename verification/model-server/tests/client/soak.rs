//! Seeded runs with every fault at once. `NFSRDMA_FILES_SEEDS` sets how many.

use crate::rig::*;
use nfsrdma_files::*;
use std::time::Duration;

/// Each block of the file has a buffer of its own, at its own offset.
const BLOCK: usize = 20_000;
const BLOCKS: usize = 8;
const NAMED: u64 = BLOCKS as u64;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Idle,
    Reading,
    Writing,
}

#[derive(Debug, Default)]
struct Totals {
    replays: u32,
    in_doubt: u32,
    restarts: u32,
}

fn misbehave(rig: &mut Rig, random: &mut fastrand::Rng, totals: &mut Totals) {
    match random.u32(..400) {
        0 | 1 => rig.disconnect(),
        2 => {
            rig.restart();
            rig.server.in_grace = true;
            totals.restarts += 1;
        }
        3 => rig.server.forget_clients(),
        4 => rig.calls = Calls::RunSilently,
        5 => rig.net.faults.partitioned = true,
        6..100 => {
            (rig.calls, rig.server.in_grace) = (Calls::Answered, false);
            rig.net.faults.partitioned = false;
        }
        _ => {}
    }
}

fn run(seed: u64, totals: &mut Totals) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::with(seed, (random.usize(1..10), random.usize(1..6)), |config| {
        (config.patience, config.max_transfer) =
            (Duration::from_secs(3000), random.u32(4000..30_000));
    });
    rig.server.faults.slots = Some(random.u32(1..10));
    let file = &rig.create("f");
    rig.run(Request::SetAttributes { file, size: Some((BLOCKS * BLOCK) as u64), mode: None })
        .unwrap();
    (rig.server.faults.delay, rig.server.faults.short) = (0.02, 0.1);
    (rig.net.faults.loss, rig.net.faults.duplicate) = (0.01, 0.01);

    let (mut uses, mut contents) = ([Use::Idle; BLOCKS], [0u8; BLOCKS]);
    let (mut name, mut pending, mut left) = (None, 0, 40);
    rig.run_until(|rig| {
        misbehave(rig, &mut random, totals);
        while let Some(Completion { id, result, .. }) = rig.client.poll() {
            pending -= 1;
            if id == NAMED {
                // A create that ran twice would have found its own file.
                let name: String = name.take().unwrap();
                assert!(result == Err(Error::MayHaveRun) || result.is_ok(), "{result:?}");
                assert!(result.is_err() || rig.server.find(&name).is_some());
                totals.in_doubt += u32::from(result.is_err());
                continue;
            }
            let nth = id as usize;
            assert_eq!(result.map(|outcome| outcome.len as usize), Ok(BLOCK));
            assert!(rig.memory()[nth * BLOCK..][..BLOCK] == [contents[nth]; BLOCK]);
            uses[nth] = Use::Idle;
        }
        let stable = rig.server.find("f").unwrap().stable.chunks(BLOCK);
        for (nth, block) in stable.enumerate().filter(|(nth, _)| uses[*nth] != Use::Writing) {
            assert!(block == [contents[nth]; BLOCK], "a write is lost, or has run late");
        }
        for _ in 0..if left > 0 { 8 } else { 0 } {
            let (nth, fresh) = (random.usize(..=BLOCKS), format!("name {left}"));
            let (offset, memory) = ((nth * BLOCK) as u64, buffer(nth * BLOCK, BLOCK));
            let (request, next) = match uses.get(nth) {
                None if name.is_none() => (create(&fresh), Use::Idle),
                Some(Use::Idle) if random.bool() => {
                    (Request::Read { file, offset, buffer: memory }, Use::Reading)
                }
                Some(Use::Idle) => (Request::Write { file, offset, data: memory }, Use::Writing),
                _ => continue,
            };
            if left == 0 || rig.try_submit(nth as u64, request).is_err() {
                break;
            }
            (pending, left) = (pending + 1, left - 1);
            match next {
                Use::Idle => name = Some(fresh),
                _ => {
                    uses[nth] = next;
                    contents[nth] += u8::from(next == Use::Writing);
                    let fill = if next == Use::Writing { contents[nth] } else { 0xEE };
                    rig.memory()[nth * BLOCK..][..BLOCK].fill(fill);
                }
            }
        }
        pending == 0 && left == 0
    });
    rig.assert_nothing_is_exposed();
    totals.replays += rig.server.replays;
}

#[test]
fn no_write_is_lost_and_nothing_is_done_twice() {
    let seeds = std::env::var("NFSRDMA_FILES_SEEDS").map_or(150, |text| text.parse().unwrap());
    let mut totals = Totals::default();
    for seed in 0..seeds {
        let attempt = std::panic::AssertUnwindSafe(|| run(seed, &mut totals));
        assert!(std::panic::catch_unwind(attempt).is_ok(), "seed {seed} fails");
    }
    assert!(totals.replays > 20 && totals.in_doubt > 3 && totals.restarts > 20, "{totals:?}");
    println!("{totals:?}");
}
