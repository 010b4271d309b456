//! The blocking client and server, over real sockets on loopback.

use nfsrdma_rpc::*;
use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

const ECHO: Procedure = Procedure { program: 7, version: 1, number: 1 };
const LIMIT: Option<Duration> = Some(Duration::from_secs(30));

/// A server on a free UDP port, and its clients' options.
fn server(ip: &str, change: impl FnOnce(&mut Options)) -> (Server, SocketAddr, Options) {
    let address = SocketAddr::new(ip.parse().unwrap(), NFS_PORT);
    let mut options = Options::new(&Opaque { max_results: 1 << 20 });
    options.udp_port = 0;
    change(&mut options);
    let server = Server::bind(address, &options).unwrap();
    options.udp_port = server.udp_port();
    (server, address, options)
}

/// Runs `clients` while the server echoes.
fn echoing(mut server: Server, clients: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let clients = scope.spawn(clients);
        while !clients.is_finished() {
            if let Some(call) = server.next_call(Some(Duration::from_millis(10))).unwrap() {
                let arguments = call.arguments().to_vec();
                server.reply(call, Ok(&arguments)).unwrap();
            }
        }
    });
}

#[test]
fn many_clients_of_both_families_echo_through_one_wildcard_server() {
    let (server, _, options) = server("::", |_| {});
    echoing(server, || {
        thread::scope(|scope| {
            for (nth, ip) in ["127.0.0.1", "127.0.0.77", "::1"].iter().cycle().take(12).enumerate()
            {
                let address = SocketAddr::new(ip.parse().unwrap(), NFS_PORT);
                let options = &options;
                scope.spawn(move || {
                    let mut client = Client::connect(address, options).unwrap();
                    for len in [0, 4, 3996, 4100, 1 << 20] {
                        let arguments: Vec<u8> = (0..len).map(|n| (n % 251 + nth) as u8).collect();
                        assert!(client.call(ECHO, &arguments).unwrap() == arguments);
                    }
                });
            }
        });
    });
}

#[test]
fn limits_give_a_clear_refusal_and_a_closed_connection_frees_its_place() {
    let (server, address, options) = server("127.0.0.1", |options| {
        options.max_connections = 1;
        options.mtu = Mtu::M1024;
        options.allow = Some(vec!["127.0.0.1/32".parse().unwrap()]);
    });
    echoing(server, || {
        let refusal = |change: fn(&mut Options)| {
            let mut options = options.clone();
            change(&mut options);
            match Client::connect(address, &options) {
                Err(Error::Rejected(_, _, Some(denial))) => denial,
                other => panic!("{:?}", other.err()),
            }
        };
        assert_eq!(
            refusal(|options| options.bind = Some(IpAddr::from([127, 0, 0, 2]))),
            Denial::NotAllowed
        );
        assert_eq!(refusal(|options| options.mtu = Mtu::M2048), Denial::Mtu);
        for _ in 0..50 {
            let mut client = Client::connect(address, &options).unwrap();
            assert_eq!(refusal(|_| {}), Denial::Full);
            assert!(matches!(
                client.call(ECHO, &vec![0; 2 << 20]),
                Err(Error::Send(SendError::TooLarge))
            ));
            assert_eq!(client.call(ECHO, b"fine").unwrap(), b"fine");
        }
    });
}

#[test]
fn a_client_gets_the_place_of_a_connection_that_ended_while_the_owner_was_busy() {
    let (server, address, options) = server("127.0.0.1", |options| options.max_connections = 1);
    drop(Client::connect(address, &options).unwrap());
    let client = thread::spawn(move || Client::connect(address, &options)?.call(ECHO, b"fine"));
    // Only the progress thread runs during this pause, so the first connection is not yet closed.
    thread::sleep(Duration::from_millis(200));
    echoing(server, || assert_eq!(client.join().unwrap().unwrap(), b"fine"));
}

#[test]
fn a_call_that_is_never_answered_times_out_and_says_so() {
    let (mut server, address, mut options) = server("127.0.0.1", |_| {});
    options.call_timeout = Duration::from_millis(500);
    let client = thread::spawn(move || {
        let mut client = Client::connect(address, &options).unwrap();
        [client.call(ECHO, &[]), client.call(ECHO, &[])]
            .map(|result| result.unwrap_err().to_string())
    });
    let call = server.next_call(LIMIT).unwrap().unwrap();
    let expected =
        "no reply within 500ms: the server acknowledged the call, but has not answered it";
    assert_eq!(client.join().unwrap(), [expected, "the connection was lost"]);
    server.reply(call, Ok(&[])).unwrap();
}

#[test]
fn queued_replies_hold_back_further_calls_and_are_sent_before_the_server_goes() {
    const CALLS: u32 = 16;
    const LEN: usize = 200_000;
    // The server has chunk memory for only five such replies.
    let (mut server, address, mut options) = server("127.0.0.1", |options| {
        (options.max_message, options.chunk_memory) = (LEN as u32 + 24, Some(1 << 20))
    });
    (options.max_message, options.chunk_memory) = (1 << 20, None);
    options.binding = &Opaque { max_results: LEN as u32 };
    let mut client = Endpoint::client(address.ip(), &options).unwrap();
    // The progress thread accepts the client, as nothing has called `next_call` yet.
    let id = client.connect_and_wait(address).unwrap();
    let call = |client: &mut Endpoint, xid| {
        client.call(id, &CallHeader::encode(xid, ECHO)).unwrap();
        client.flush();
    };
    let next_reply_len = |client: &mut Endpoint| {
        let start = Instant::now();
        loop {
            while client.next_event().is_some() {}
            let len = client.receive(id, |message| match message {
                Message::Reply(reply) => reply.len(),
                other => panic!("{other:?}"),
            });
            if let Some(len) = len {
                return len;
            }
            assert!(Some(start.elapsed()) < LIMIT);
            client.wait(Some(Duration::from_millis(10))).and_then(|()| client.drive()).unwrap();
        }
    };
    // The first reply grants the credits.
    call(&mut client, 100);
    let first = server.next_call(LIMIT).unwrap().unwrap();
    server.reply(first, Ok(&[])).unwrap();
    assert_eq!(next_reply_len(&mut client), 24);

    (0..=CALLS).for_each(|xid| call(&mut client, xid));
    // The congestion window lets the later calls go only when the earlier ones are acknowledged.
    let start = Instant::now();
    while !client.is_flushed(id) {
        assert!(Some(start.elapsed()) < LIMIT);
        while client.next_event().is_some() {}
        client.wait(Some(Duration::from_millis(10))).and_then(|()| client.drive()).unwrap();
    }
    let calls: Vec<_> = (0..CALLS).map(|_| server.next_call(LIMIT).unwrap().unwrap()).collect();
    for call in calls {
        server.reply(call, Ok(&vec![7; LEN])).unwrap();
    }
    assert!(server.next_call(Some(Duration::from_millis(20))).unwrap().is_none());
    thread::scope(|scope| {
        scope.spawn(|| drop(server));
        for _ in 0..CALLS {
            assert_eq!(next_reply_len(&mut client), LEN + 24);
        }
    });
}

#[test]
fn a_setting_out_of_range_is_named() {
    type Change = fn(&mut Options);
    let cases: [(&str, Change); 5] = [
        ("credits", |options| options.credits = 0),
        ("inline_size", |options| options.inline_size = u32::MAX),
        ("max_message", |options| options.max_message = u32::MAX),
        ("max_connections", |options| options.max_connections = usize::MAX),
        ("keepalive", |options| options.keepalive = Some(Duration::MAX)),
    ];
    for (field, change) in cases {
        let mut options = Options::new(&Nfs);
        change(&mut options);
        let error = Endpoint::listen("127.0.0.1:1".parse().unwrap(), &options).err().unwrap();
        assert!(error.to_string().starts_with(&format!("invalid {field}: ")), "{error}");
    }
}

/// Field case: with 7, Linux 6.1's nfsd on Soft-RoCE loses a thread for each client that dies in a call.
#[test]
fn the_req_asks_for_a_retry_count_that_soft_roce_takes_as_finite() {
    let peer = std::net::UdpSocket::bind("127.0.0.2:0").unwrap();
    peer.set_read_timeout(LIMIT).unwrap();
    let address = peer.local_addr().unwrap();
    let mut options = Options::new(&Opaque { max_results: 0 });
    options.udp_port = address.port();
    options.bind = Some(IpAddr::from([127, 0, 0, 1]));
    options.connect_timeout = Duration::from_millis(100);
    assert!(Client::connect(SocketAddr::new(address.ip(), NFS_PORT), &options).is_err());
    let mut packet = [0; 512];
    assert_eq!(peer.recv(&mut packet).unwrap(), 280);
    // The REQ follows the BTH, the DETH and the MAD header.
    assert_eq!(packet[12 + 8 + 24 + 47] & 7, 6);
}
