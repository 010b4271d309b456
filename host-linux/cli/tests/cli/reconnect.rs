//! A client that comes back to the gateway.

use crate::chain::*;
use crate::support::*;
use std::net::{TcpListener, TcpStream};

#[test]
fn the_upstream_sees_a_client_again_at_its_old_port_and_no_other_client_there() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = address();
    let upstream = listener.local_addr().unwrap();
    let _gateway = Daemon::start(&format!("gateway --listen {listen} --upstream {upstream}"));
    // The gateway tries the upstream once as it starts.
    listener.accept().unwrap();
    let [one, other] = [address(), address()];
    let ports = [&one, &other, &one, &other].map(|client| {
        let ping = format!("ping {listen} --count 1 --bind {client}");
        let ping = std::thread::spawn(move || run(&ping).0);
        let (stream, from) = listener.accept().unwrap();
        while let Some(call) = receive(&stream) {
            send(&stream, &reply(u32::from_be_bytes(call[..4].try_into().unwrap()), 0, b""))
                .unwrap();
        }
        assert_eq!(ping.join().unwrap(), 0);
        from.port()
    });
    assert!(ports[0] != ports[1] && ports[..2] == ports[2..], "{ports:?}");
}

/// The upstream's end of the connection on which `call` arrives, among those that it has or gets.
fn arrival(listener: &TcpListener, open: &mut Vec<TcpStream>, call: &[u8]) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    for _ in 0..6000 {
        open.extend(listener.accept().ok().map(|(stream, _)| stream));
        let has_data = |stream: &TcpStream| {
            stream.set_nonblocking(true).unwrap();
            let peeked = stream.peek(&mut [0]);
            stream.set_nonblocking(false).unwrap();
            peeked.is_ok_and(|len| len > 0)
        };
        if let Some(stream) = open.iter().find(|stream| has_data(stream)) {
            assert_eq!(receive(stream).unwrap(), call);
            return stream.try_clone().unwrap();
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    panic!("the call never came");
}

#[test]
fn each_of_a_clients_connections_retransmits_from_its_own_port() {
    let v3_remove = |xid| nfs_call(xid, 3, 12, &[4, 7, 4, xid]);
    let v4_remove = |xid| nfs_call(xid, 4, 1, &[0, 0, 2, 24, 28, 4, xid]);
    for (flags, old_ones_are_closed) in [("", true), ("", false), (" --threads 2", false)] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let chain = Chain::with(listener.local_addr().unwrap(), flags);
        let mut open = Vec::new();
        let calls = [v3_remove(1), v4_remove(2), v3_remove(3)];
        let mut round = |first: Option<Vec<u8>>| {
            calls.each_ref().map(|call| {
                let client = chain.connect();
                // A call that is safe to repeat does not show which connection this resumes.
                if let Some(first) = &first {
                    send(&client, first).unwrap();
                    pass(&arrival(&listener, &mut open, first), &client, &reply(9, 0, &[]));
                }
                send(&client, call).unwrap();
                let server = arrival(&listener, &mut open, call);
                (server.peer_addr().unwrap().port(), client, server)
            })
        };
        let old = round(None);
        let old_ports = old.each_ref().map(|(port, ..)| *port);
        let _old = if old_ones_are_closed {
            old.into_iter().for_each(|(_, client, _)| reset(client));
            chain.gateway.reports(|report| report["clients"][0].is_null());
            None
        } else {
            Some(old)
        };
        let new = round(Some(nfs_call(9, 3, 1, &[4, 7])));
        assert_eq!(new.each_ref().map(|(port, ..)| *port), old_ports);
        for (xid, (_, client, server)) in (1..).zip(&new) {
            pass(server, client, &reply(xid, 0, &[]));
        }
    }
}
