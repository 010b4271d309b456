//! A seeded soak of the proxy and the gateway. Clients and the server stall, close, repeat and drop,
//! and the relays are stopped and killed. Every call must end, with the right bytes or with its
//! connection, and every client's place must be freed.
//!
//! A seed fixes what each party does, but not how their steps interleave. `NFSRDMA_RELAY_SEEDS=A..B`
//! chooses the seeds.

use crate::chain::reset;
use crate::support::*;
use fastrand::Rng;
use rustix::process::Signal;
use std::collections::HashMap;
use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread::{scope, sleep, spawn};
use std::time::Duration;

const CLIENTS: u64 = 8;
const CONNECTIONS: u32 = 6;
const FLAGS: &str = "--call-timeout 1s --max-connections 64 --max-connections-per-address 64";

/// What the server does on getting a call, which says so in its first argument.
const ANSWER: u32 = 0;
const DROP: u32 = 1;
const DELAY: u32 = 2;
const ANSWER_TWICE: u32 = 3;
const CALL_BACK: u32 = 4;
const CLOSE: u32 = 5;
const RESET: u32 = 6;
const PAUSE_IN_REPLY: u32 = 7;
const STOP_READING: u32 = 8;

fn stall() {
    sleep(Duration::from_millis(1600));
}

fn answer_to(call: &[u8]) -> Vec<u8> {
    // The reply to a REMOVE has to be short.
    let echoed = if word(call, 3) == 7 { 40 } else { 40.max(call.len().saturating_sub(100)) };
    reply(word(call, 0), 0, &call[echoed..])
}

fn serve(mut stream: TcpStream) -> Option<()> {
    loop {
        let call_or_reply = receive(&stream)?;
        if word(&call_or_reply, 1) == 1 {
            continue;
        }
        let answer = answer_to(&call_or_reply);
        match word(&call_or_reply, 10) {
            DROP => continue,
            DELAY => sleep(Duration::from_millis(100)),
            ANSWER_TWICE => send(&stream, &answer).ok()?,
            CALL_BACK => send(&stream, &call(word(&answer, 0), &[])).ok()?,
            CLOSE => return send(&stream, &answer).ok(),
            RESET => {
                reset(stream);
                return None;
            }
            PAUSE_IN_REPLY => {
                stream.write_all(&words(&[1 << 31 | 99, 0])).ok()?;
                stall();
                return None;
            }
            STOP_READING => stall(),
            _ => {}
        }
        send(&stream, &answer).ok()?;
    }
}

fn unruly_upstream() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    spawn(move || listener.incoming().flatten().for_each(|stream| drop(spawn(|| serve(stream)))));
    address
}

fn draw_call(rng: &mut Rng, xid: u32, faults: u32) -> Vec<u8> {
    let action = if rng.u32(..100) < faults { rng.u32(DROP..=STOP_READING) } else { ANSWER };
    let len = rng.choice([0, 0, 0, 100, 4000, 70_000, 300_000]).unwrap();
    // The gateway follows a REMOVE to a new connection.
    let start = if rng.bool() { nfs_call(xid, 3, 12, &[]) } else { call(xid, &[]) };
    [start, words(&[action]), vec![rng.u8(..); len]].concat()
}

/// Makes some calls on one connection, and leaves those that were not answered in `calls`.
fn connect_once(front: &str, rng: &mut Rng, calls: &mut HashMap<u32, Vec<u8>>) -> Option<usize> {
    let stream = TcpStream::connect(front).ok()?;
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    let mut records: Vec<_> = calls.values().cloned().collect();
    records.sort();
    let habit = rng.u8(..12);
    let mut answered = 0;
    scope(|scope| {
        scope.spawn(|| {
            let repeated = records.iter().take(if habit == 0 { 3 } else { 0 });
            records.iter().chain(repeated).try_for_each(|record| send(&stream, record)).ok()?;
            match habit {
                1 | 2 => stream.shutdown(Shutdown::Write).ok(),
                3 => (&stream).write_all(&[0x80, 0]).ok(),
                4 => stream.shutdown(Shutdown::Both).ok(),
                _ => None,
            }
        });
        if habit == 5 {
            stall();
        }
        // `receive` fails the test if neither a message nor the end comes.
        while let Some(message) = (!calls.is_empty()).then(|| receive(&stream)).flatten() {
            let xid = word(&message, 0);
            if word(&message, 1) == 1 {
                let call = records.iter().find(|call| word(call, 0) == xid).expect("its call");
                assert!(message == answer_to(call), "the reply to {xid} is wrong");
                answered += usize::from(calls.remove(&xid).is_some());
            }
        }
        stream.shutdown(Shutdown::Read).ok();
    });
    if habit == 6 {
        reset(stream);
    }
    Some(answered)
}

fn run_client(front: &str, mut rng: Rng) -> usize {
    let mut calls = HashMap::new();
    let mut xids = rng.u32(..1 << 31)..;
    let mut answered = 0;
    for _ in 0..CONNECTIONS {
        let faults = rng.choice([0, 0, 3, 20]).unwrap();
        for xid in xids.by_ref().take(rng.usize(1..50)) {
            calls.insert(xid, draw_call(&mut rng, xid, faults));
        }
        match connect_once(front, &mut rng, &mut calls) {
            Some(more) => answered += more,
            None => sleep(Duration::from_millis(100)),
        }
        // The rest are retransmitted, except for those that would only fail again.
        calls.retain(|_, call| word(call, 10) == ANSWER);
    }
    answered
}

fn tcp_sockets(relay: &Daemon) -> usize {
    let open = std::fs::read_dir(format!("/proc/{}/fd", relay.pid())).unwrap();
    let tcp = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let is_tcp = |link: &std::path::PathBuf| {
        let inode =
            link.to_str().unwrap().strip_prefix("socket:[").and_then(|it| it.strip_suffix(']'));
        tcp.lines().any(|line| inode.is_some() && line.split_whitespace().nth(9) == inode)
    };
    open.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok()).filter(is_tcp).count()
}

fn soak(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (middle, front) = (address(), format!("{}:12049", address()));
    let flags = format!("{FLAGS} --threads {}", rng.u8(1..=2));
    let commands = [
        format!("gateway --listen {middle} --upstream {} {flags}", unruly_upstream()),
        format!("proxy --listen {front} --upstream {middle} {flags}"),
    ];
    let mut relays = commands.each_ref().map(|command| Daemon::start(command));
    let answered: usize = scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS)
            .map(|_| rng.fork())
            .map(|rng| scope.spawn(|| run_client(&front, rng)))
            .collect();
        for _ in 0..2 {
            sleep(Duration::from_millis(rng.u64(100..900)));
            let nth = rng.usize(..2);
            match rng.u8(..3) {
                0 => {
                    relays[nth].signal(Signal::STOP);
                    sleep(Duration::from_millis(rng.u64(..1500)));
                    relays[nth].signal(Signal::CONT);
                    continue;
                }
                1 => _ = relays[nth].terminate(),
                _ => relays[nth].kill(),
            }
            relays[nth] = Daemon::start(&commands[nth]);
        }
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    assert!(answered > 0);

    // No session and no TCP socket is left, but for the proxy's listener.
    for (relay, listeners) in relays.iter().zip([0, 1]) {
        relay.reports(|report| report["clients"][0].is_null() && tcp_sockets(relay) == listeners);
    }
    let clients: Vec<_> = (0..64).map(|_| TcpStream::connect(&front).unwrap()).collect();
    for client in &clients {
        let call = call(1, &words(&[ANSWER]));
        send(client, &call).unwrap();
        assert_eq!(receive(client), Some(answer_to(&call)));
    }
    println!("seed {seed}: {answered} calls were answered");
    for relay in &mut relays {
        relay.terminate();
    }
}

#[test]
fn every_call_ends_and_every_place_is_freed() {
    let seeds = std::env::var("NFSRDMA_RELAY_SEEDS").unwrap_or("1..3".into());
    let (first, end) = seeds.split_once("..").expect("A..B");
    let seeds: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap()).collect();
    for some in seeds.chunks(4) {
        scope(|scope| {
            for &seed in some {
                let thread = std::thread::Builder::new().name(format!("seed {seed}"));
                thread.spawn_scoped(scope, move || soak(seed)).unwrap();
            }
        });
    }
}
