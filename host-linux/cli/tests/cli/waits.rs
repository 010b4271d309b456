//! Each state that a relayed client can wait in ends, and the status and the log say what it is.

use crate::chain::*;
use crate::support::*;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

const SHORT: &str = " --call-timeout 2s";

fn waits_for(relay: &Daemon, reason: &str) {
    relay.reports(|report| report["clients"][0]["waiting"]["reason"] == reason);
}

#[test]
fn a_call_that_the_server_drops_ends_the_connection_when_it_is_repeated() {
    let (mut chain, client, server) = Chain::by_hand();
    pass(&client, &server, &call(2, &[]));
    pass(&client, &server, &call(3, &[]));
    // The first is only slow, and its one reply answers both copies.
    send(&client, &call(2, &[])).unwrap();
    send(&client, &call(3, &[])).unwrap();
    pass(&client, &server, &call(4, &[]));
    pass(&server, &client, &reply(2, 0, &[]));
    assert_eq!([receive(&client), receive(&server)], [None, None]);
    chain.proxy.logs("xid 0x3 (program 7, version 1, procedure 1) was retransmitted");
}

#[test]
fn an_unanswered_call_or_callback_is_logged_and_then_ends_the_connection() {
    for (is_callback, reason) in [(false, "reply"), (true, "callback_reply")] {
        let (mut chain, client, server) = Chain::by_hand_with(SHORT, "");
        let [from, to] = if is_callback { [&server, &client] } else { [&client, &server] };
        pass(from, to, &call(2, &[]));
        waits_for(&chain.proxy, reason);
        chain.gateway.logs("a client is stuck");
        chain.gateway.logs("has had no reply for 2s");
        assert_eq!([receive(&client), receive(&server)], [None, None]);
    }
}

#[test]
fn a_peer_that_pauses_within_a_message_or_reads_nothing_is_disconnected() {
    let (mut chain, mut client, _server) = Chain::by_hand_with("", SHORT);
    client.write_all(&words(&[1 << 31 | 100, 2])).unwrap();
    waits_for(&chain.proxy, "tcp_data");
    chain.proxy.logs("the client has paused within a message");

    let (mut chain, client, _server) =
        Chain::by_hand_with(" --call-timeout 3s", " --max-message 8M");
    std::thread::spawn(move || {
        (2..30).try_for_each(|xid| send(&client, &nfs_call(xid, 3, 7, &[0; 1 << 18])))
    });
    waits_for(&chain.gateway, "tcp_window");
    chain.gateway.logs("to read from TCP");
    chain.gateway.logs("client gone");
}

#[test]
fn a_half_closed_client_gets_every_reply() {
    let (_chain, client, server) = Chain::by_hand();
    let calls = || (10..110).map(|xid| call(xid, &[1; 100]));
    calls().for_each(|call| send(&client, &call).unwrap());
    client.shutdown(Shutdown::Write).unwrap();
    for call in calls() {
        assert_eq!(receive(&server).unwrap(), call);
        pass(&server, &client, &reply(word(&call, 0), 0, &[]));
    }
    assert_eq!([receive(&client), receive(&server)], [None, None]);
}

#[test]
fn a_client_that_is_held_back_is_still_seen_to_fail() {
    let (_chain, client, server) = Chain::by_hand();
    let getattr = |xid| nfs_call(xid, 3, 1, &[4, 7]);
    (10..110).for_each(|xid| send(&client, &getattr(xid)).unwrap());
    (10..42).for_each(|xid| assert_eq!(receive(&server), Some(getattr(xid))));
    reset(client);
    assert_eq!(receive(&server), None);
}

#[test]
fn a_slow_client_gets_the_replies_that_came_before_the_upstream_closed() {
    let (mut chain, client, server) = Chain::by_hand();
    let data = vec![1; 1 << 20];
    (2..5).for_each(|xid| pass(&client, &server, &call(xid, &[])));
    (2..5).for_each(|xid| send(&server, &reply(xid, 0, &data)).unwrap());
    drop(server);
    chain.gateway.logs("the upstream closed its TCP connection");
    assert!((2..5).all(|xid| receive(&client) == Some(reply(xid, 0, &data))));
    assert_eq!(receive(&client), None);
}

#[test]
fn sigterm_waits_for_the_calls_in_flight_but_not_for_ever() {
    for stops_gateway in [true, false] {
        let (mut chain, client, server) = Chain::by_hand();
        let relay = if stops_gateway { &mut chain.gateway } else { &mut chain.proxy };
        pass(&client, &server, &call(2, &[]));
        pass(&client, &server, &call(3, &[]));
        relay.signal(Signal::TERM);
        std::thread::sleep(Duration::from_millis(1500));
        send(&client, &call(4, &[])).unwrap();
        pass(&server, &client, &reply(2, 0, &[1; 1 << 20]));
        assert_eq!([receive(&client), receive(&server)], [None, None]);
        relay.logs("shutting down, with calls unanswered");
        relay.terminate();
    }
}

#[test]
fn a_full_standard_error_stops_neither_the_clients_nor_sigterm() {
    let (_unread, mut full) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while !full.write(&[0; 512]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {}
    full.set_nonblocking(false).unwrap();
    let listen = address();
    let mut gateway = command(&format!("gateway --listen {listen} --upstream {}", upstream()));
    let mut gateway = gateway.stderr(std::os::fd::OwnedFd::from(full)).spawn().unwrap();
    let start = Instant::now();
    let mut is_served = false;
    while !is_served && start.elapsed() < PATIENCE {
        is_served = run(&format!("ping {listen} --count 1")).0 == 0;
    }
    kill_process(Pid::from_child(&gateway), Signal::TERM).unwrap();
    while gateway.try_wait().unwrap().is_none() && start.elapsed() < 2 * PATIENCE {
        std::thread::sleep(Duration::from_millis(20));
    }
    gateway.kill().ok();
    assert!(gateway.wait().unwrap().success() && is_served);
}

#[test]
fn the_first_upstream_that_answers_is_used() {
    let [dead, middle] = [address(), address()];
    let front = format!("{}:12049", address());
    let upstreams = format!("--upstream {dead}:9 --upstream {}", upstream());
    let mut gateway = Daemon::start(&format!("gateway --listen {middle} {upstreams}"));
    let mut proxy =
        Daemon::start(&format!("proxy --listen {front} --upstream {middle}:9,{middle}"));
    let client = TcpStream::connect(front).unwrap();
    send(&client, &call(1, b"ping")).unwrap();
    assert_eq!(receive(&client), Some(reply(1, 0, b"ping")));
    gateway.logs("; trying 127.0.0.1");
    proxy.logs(&format!("; trying {middle}:20049"));
}
