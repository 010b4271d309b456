//! A short run of each target on its samples, which must reach the states that matter.

use nfsrdma_fuzz::{Reached, Target};
use std::panic::{AssertUnwindSafe, catch_unwind};

fn reaches(name: &str, seeds: u64, states: &[&str]) {
    let (target, mut reached) = (Target::named(name).unwrap(), Reached::default());
    let start = std::time::Instant::now();
    for seed in 0..seeds {
        let run = AssertUnwindSafe(|| (target.run)(&(target.sample)(seed), &mut reached));
        assert!(catch_unwind(run).is_ok(), "{name} fails on seed {seed}");
    }
    for state in states {
        assert!(reached.count(state) >= 3, "{name} hardly reaches {state:?}: {reached:#?}");
    }
    let (states, time) = (states.len(), start.elapsed());
    println!("fuzz: {name} keeps its rules: {seeds} inputs, {states} deep states, {time:.1?}");
}

#[test]
fn parsers() {
    let states = [
        "envelope",
        "packet",
        "icrc",
        "cm",
        "transport header",
        "private data",
        "call header",
        "reply header",
        "nfs plan",
        "nfs result",
        "refused",
    ];
    reaches("parsers", 20_000, &states);
}

#[test]
fn device() {
    let states = [
        "forgery accepted",
        "forgery dropped",
        "connected",
        "send",
        "receive",
        "shared receive",
        "read",
        "atomic",
        "bind",
        "key invalidated",
        "access refused",
        "batch sent",
        "batches compared",
        "forged batch accepted",
        "output drained in part",
        "READ in parts",
        "tail loss probe",
    ];
    reaches("device", 1000, &states);
}

#[test]
fn rpc() {
    let states = [
        "call",
        "reply",
        "failed call",
        "server read chunk",
        "server long call",
        "server write chunk",
        "server long reply",
        "client read chunk",
        "client long call",
        "client write chunk",
        "client long reply",
        "send with invalidate",
        "drained in part",
        "stray write refused",
        "null call afterwards",
    ];
    reaches("rpc", 1000, &states);
}

#[test]
fn files() {
    let states = [
        "success",
        "bad reply",
        "status",
        "timed out",
        "may have run",
        "entry",
        "data delivered",
        "data placed",
    ];
    reaches("files", 1000, &states);
}
