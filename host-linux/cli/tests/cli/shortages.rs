//! A relay that is short of something lets its clients wait, and does not turn them away.

use crate::relay::Chain;
use crate::support::*;
use std::net::{TcpListener, TcpStream};

#[test]
fn a_client_waits_until_the_gateway_or_the_proxy_has_descriptors() {
    let mut chain = Chain::to(upstream());
    let first = chain.connect();
    send(&first, &call(1, b"ping")).unwrap();
    assert_eq!(receive(&first), Some(reply(1, 0, b"ping")));
    // The proxy has one descriptor, to accept with, and none to find its route with.
    chain.proxy.limit_descriptors(Some(1));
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
