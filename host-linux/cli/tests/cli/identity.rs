//! What the upstream learns of a client. `--identity transparent` needs root, and is in tests/network.

use crate::support::*;
use std::io::Read;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

/// Has a client at `from` make one call, and returns what `look` makes of its upstream connection.
fn seen<T>(
    listen: &str,
    from: &str,
    upstream: &TcpListener,
    look: impl FnOnce(&TcpStream) -> T,
) -> T {
    let ping = format!("ping {listen} --count 1 --bind {from}");
    let ping = std::thread::spawn(move || run(&ping).0);
    let stream = upstream.accept().unwrap().0;
    let seen = look(&stream);
    send(&stream, &reply(word(&receive(&stream).unwrap(), 0), 0, &[])).unwrap();
    assert_eq!(ping.join().unwrap(), 0);
    seen
}

fn start(flags: &str) -> (Daemon, String, TcpListener) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let (listen, to) = (address(), upstream.local_addr().unwrap());
    let gateway = Daemon::start(&format!("gateway --listen {listen} --upstream {to} {flags}"));
    // The gateway tries the upstream once as it starts.
    upstream.accept().unwrap();
    (gateway, listen, upstream)
}

#[test]
fn each_class_of_clients_has_its_own_source_address() {
    let sources = "--source 127.0.8.8=127.0.0.8 --source 127.0.8.0/24=127.0.0.24 --bind 127.0.0.99";
    let (_gateway, listen, upstream) = start(sources);
    for (client, source) in [("8.8", 8), ("8.9", 24), ("9.9", 99)] {
        let from =
            seen(&listen, &format!("127.0.{client}"), &upstream, |it| it.peer_addr().unwrap());
        assert_eq!(from.ip(), Ipv4Addr::new(127, 0, 0, source));
    }
}

#[test]
fn a_proxy_header_has_the_clients_address() {
    let (_gateway, listen, upstream) = start("--identity proxy-protocol");
    seen(&listen, "127.0.8.8", &upstream, |mut stream| {
        let mut header = [0; 28];
        stream.read_exact(&mut header).unwrap();
        let ports =
            [stream.peer_addr(), stream.local_addr()].map(|it| it.unwrap().port().to_be_bytes());
        assert_eq!(header[..24], *b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\x08\x08\x7f\0\0\x01");
        assert_eq!(header[24..], ports.concat());
    });
}

#[test]
fn an_identity_that_cannot_work_is_refused_at_the_start() {
    for (flags, code, cause) in [
        ("127.0.0.1 --identity transparent --source 127.0.0.0/8=127.0.0.2", 2, "cannot go with"),
        ("192.0.2.1 --identity transparent", 2, "needs a server on this machine"),
        ("127.0.0.1 --source 127.0.0.0/8=::1", 2, "family"),
        ("127.0.0.1 --source 127.0.0.0/8", 2, "192.0.2.0/25=127.0.0.2"),
        ("127.0.0.1 --source 127.0.0.0/8=198.51.100.9", 1, "198.51.100.9"),
    ] {
        let (actual, _, error) = run(&format!("gateway --listen {} --upstream {flags}", address()));
        assert!(actual == code && error.contains(cause), "{flags}: {actual}, {error}");
    }
}

#[test]
fn an_ipv4_mapped_network_admits_its_clients() {
    let listen = address();
    let flags = "--allow ::ffff:127.0.8.0/120";
    let _gateway =
        Daemon::start(&format!("gateway --listen {listen} --upstream {} {flags}", upstream()));
    let ping = |from| run(&format!("ping {listen} --count 1 --bind {from}")).0;
    assert_eq!(["127.0.8.9", "127.0.9.9"].map(ping), [0, 4]);
}
