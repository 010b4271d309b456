//! A relay that is short of something lets its clients wait, and does not turn them away.

use crate::chain::Chain;
use crate::support::*;
use std::net::{TcpListener, TcpStream};

#[test]
fn a_client_waits_until_the_gateway_or_the_proxy_has_descriptors() {
    let mut chain = Chain::to(upstream());
    let first = chain.connect();
    send(&first, &call(1, b"ping")).unwrap();
    assert_eq!(receive(&first), Some(reply(1, 0, b"ping")));
    // The proxy has one descriptor, to accept with, and none to find its route with. Another number
    // looks free, but the blocked `accept` for `nfsrdma status` has reserved it.
    chain.proxy.limit_descriptors(Some(2));
    chain.gateway.limit_descriptors(Some(0));
    let second = chain.connect();
    send(&second, &call(2, b"wait")).unwrap();
    for relay in [&mut chain.proxy, &mut chain.gateway] {
        relay.logs("a client has to wait: cannot open a");
        relay.limit_descriptors(None);
    }
    assert_eq!(receive(&second), Some(reply(2, 0, b"wait")));
}

#[test]
fn a_client_waits_while_the_upstreams_listen_queue_is_full() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // The queue holds one connection, which will be the gateway's check at start-up.
    rustix::net::listen(&listener, 0).unwrap();
    let mut chain = Chain::to(listener.local_addr().unwrap());
    let client = chain.connect();
    send(&client, &call(1, b"wait")).unwrap();
    chain.gateway.logs("listen queue seems full");
    listener.accept().unwrap();
    assert_eq!(receive(&listener.accept().unwrap().0), Some(call(1, b"wait")));
}

#[test]
fn a_burst_of_256_clients_all_get_in_and_one_more_is_refused() {
    let chain = Chain::to(upstream());
    let clients: Vec<TcpStream> = (0..256).map(|_| chain.connect()).collect();
    for client in &clients {
        send(client, &call(1, b"many")).unwrap();
    }
    for client in &clients {
        assert_eq!(receive(client), Some(reply(1, 0, b"many")));
    }
    assert_eq!(receive(&chain.connect()), None);
}

#[test]
fn a_memory_cap_makes_new_clients_wait_and_never_fails_those_that_got_in() {
    // Otherwise glibc reserves 64 MiB as each thread starts, which may be while the cap is worked out.
    let mut chain = Chain::in_environment(upstream(), "", "", &[("MALLOC_ARENA_MAX", "1")]);
    for relay in [&chain.gateway, &chain.proxy] {
        relay.limit_memory(60 << 20);
    }
    let clients: Vec<TcpStream> = (0..8).map(|_| chain.connect()).collect();
    chain.proxy.logs("a client has to wait: cannot map a connection's memory");
    let data = vec![7; 1 << 20];
    // Each gets in once an earlier one has gone.
    for client in clients {
        send(&client, &call(1, &data)).unwrap();
        assert!(receive(&client) == Some(reply(1, 0, &data)));
    }
}

#[test]
fn one_address_cannot_take_every_place() {
    let listen = address();
    let flags = "--max-connections-per-address 2 --threads 2";
    let gateway =
        Daemon::start(&format!("gateway --listen {listen} --upstream {} {flags}", upstream()));
    let [greedy, other] = [address(), address()];
    let front = format!("{}:12049", address());
    let mut proxy = Daemon::start(&format!(
        "proxy --listen {front} --upstream {listen} --bind {greedy} {flags}"
    ));
    let mut clients = Vec::new();
    for _ in 0..2 {
        clients.push(TcpStream::connect(&front).unwrap());
        gateway.reports(|report| report["clients"].as_array().unwrap().len() == clients.len());
    }
    assert_eq!(receive(&TcpStream::connect(&front).unwrap()), None);
    proxy.logs("--max-connections-per-address");
    let ping = |from: &str| run(&format!("ping {listen} --count 1 --bind {from}"));
    let (code, _, error) = ping(&greedy);
    assert!(code == 4 && error.contains("--max-connections-per-address"), "{error}");
    assert_eq!(ping(&other).0, 0);
    clients.pop();
    gateway.reports(|report| report["clients"].as_array().unwrap().len() == 1);
    assert_eq!(ping(&greedy).0, 0);
}
