//! `gateway`, `proxy` and `ping`.

use crate::chain::*;
use crate::support::*;
use rustix::process::Signal;
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

#[test]
fn ping_tells_success_no_answer_rejected_and_no_such_program_apart() {
    let listen = address();
    let silent = address();
    let _silent = UdpSocket::bind((silent.as_str(), 4791)).unwrap();
    let _gateway = Daemon::start(&format!("gateway --listen {listen} --upstream {}", upstream()));
    let (code, report) = run_json(&format!("ping {listen} --count 3 --interval 0"));
    let fields =
        ["calls", "program_version", "credits", "inline_send_bytes", "inline_receive_bytes"]
            .map(|field| report[field].as_u64().unwrap());
    assert_eq!((code, fields), (0, [3, 4, 32, 4096, 4096]));
    for (arguments, code, error, text) in [
        (format!("{silent} --timeout 0.2"), 3, "no_answer", "UDP port 4791"),
        (format!("{listen}:999"), 4, "rejected", "nothing listens on that port"),
        (format!("{listen} --program 9"), 5, "no_program", "no such program"),
        (format!("{listen} --program-version 3"), 5, "no_program", "it has 4 to 4"),
    ] {
        let (actual, report) = run_json(&format!("ping {arguments}"));
        assert_eq!((actual, report["error"].as_str()), (code, Some(error)));
        assert!(report["message"].as_str().unwrap().contains(text), "{report}");
    }
}

#[test]
fn ping_explains_what_it_was_waiting_for_when_the_server_dies() {
    let listen = address();
    let mut gateway =
        Daemon::start(&format!("gateway --listen {listen} --upstream {}", upstream()));
    let ping = std::thread::spawn(move || run(&format!("ping {listen} --count 100 --timeout 1")));
    gateway.logs("new client");
    // Most likely between two calls, so that the next one is not even acknowledged.
    std::thread::sleep(Duration::from_millis(100));
    gateway.signal(Signal::STOP);
    let (code, _, error) = ping.join().unwrap();
    let explained = ["for an ACK for PSN", "acknowledged the call, but has not answered"]
        .map(|why| error.contains(why));
    assert!(code == 3 && explained.contains(&true), "{error}");
}

#[test]
fn ping_names_a_wrong_icrc_and_does_not_blame_the_server() {
    // An answer whose addresses are not those that its ICRC was computed for, as behind NAT.
    let server = address();
    let mirror = UdpSocket::bind((server.as_str(), 4791)).unwrap();
    mirror.set_read_timeout(Some(Duration::from_secs(2))).unwrap();
    std::thread::spawn(move || {
        let mut packet = [0; 512];
        while let Ok((len, client)) = mirror.recv_from(&mut packet) {
            mirror.send_to(&packet[..len], client).unwrap();
        }
    });
    let (code, _, error) = run(&format!("ping {server} --timeout 1"));
    let expected =
        format!("cannot connect with {server}:20049: the peer's packets arrive with a wrong ICRC");
    assert!(code == 3 && error.contains(&expected), "{error}");
}

#[test]
fn a_dscp_offload_and_zones_are_honoured_or_refused() {
    let listen = address();
    let _gateway = Daemon::start(&format!(
        "gateway --listen {listen} --upstream {} --dscp ef --no-offload",
        upstream()
    ));
    let capture = tempfile::NamedTempFile::new().unwrap();
    let path = capture.path().display();
    assert_eq!(run(&format!("ping {listen} --count 1 --dscp AF31 --pcap {path}")).0, 0);
    // An IPv4 header starts with 0x45 and the TOS, whose low bits say ECN-capable.
    let packets = std::fs::read(capture.path()).unwrap();
    for dscp in [26, 46] {
        assert!(packets.windows(3).any(|bytes| bytes == [0x45, dscp << 2 | 2, 0]), "{dscp}");
    }
    for (arguments, text) in [
        ("ping 127.0.0.1 --dscp 104", "from 0 to 63"),
        ("ping 127.0.0.1 --no-offload --device mlx4_0", "only the software device"),
        ("ping fe80::1", "needs a zone"),
        ("ping ::1 --bind fe80::1", "needs a zone"),
        ("bench --listen [fe80::1]:7", "needs a zone"),
        ("proxy --listen ::1 --upstream fe80::1%nowhere", "no interface \"nowhere\""),
    ] {
        let (code, _, error) = run(arguments);
        assert!(code == 2 && error.contains(text), "{arguments}: {error}");
    }
}

#[test]
fn only_allowed_clients_get_in_and_the_log_says_who_is() {
    let listen = address();
    let upstream = upstream();
    Daemon::start(&format!("gateway --listen {listen} --upstream {upstream}"))
        .logs("only loopback clients are accepted");
    let mut gateway = Daemon::start(&format!(
        "gateway --listen {listen} --upstream {upstream} --allow 127.0.8.0/24 --allow 127.0.9.9 --json"
    ));
    for (client, code) in [("127.0.8.200", 0), ("127.0.9.9", 0), ("127.0.9.8", 4)] {
        assert_eq!(run(&format!("ping {listen} --count 1 --bind {client}")).0, code);
    }
    gateway.logs("allow list (--allow)");
    assert!(gateway.log.iter().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));

    let front = format!("{}:12049", address());
    let mut proxy =
        Daemon::start(&format!("proxy --listen {front} --upstream {listen} --allow 127.0.8.0/24"));
    assert_eq!(receive(&TcpStream::connect(front).unwrap()), None);
    proxy.logs("allow list (--allow)");
}

#[test]
fn a_taken_port_and_an_unreachable_upstream_name_the_cause_and_the_remedy() {
    let listen = address();
    let gateway = format!("gateway --listen {listen} --upstream {listen}:9");
    let taken = UdpSocket::bind((listen.as_str(), 4791)).unwrap();
    let (code, _, error) = run(&gateway);
    assert!(code == 1 && error.contains("UDP port 4791") && error.contains("ss -ulpn"), "{error}");
    drop(taken);

    let mut gateway = Daemon::start(&gateway);
    gateway.logs("Connection refused (os error 111). Check that an NFS server listens");
    let (code, _, error) = run(&format!("ping {listen}"));
    assert!(code == 4 && error.contains("cannot reach its upstream"), "{error}");
}

#[test]
fn many_clients_pipeline_calls_of_every_size() {
    let chain = Chain::to(upstream());
    let sizes = || (0..100).zip([0, 4, 3984, 4096, 65_540, 1 << 20, 12].into_iter().cycle());
    std::thread::scope(|scope| {
        for client in 0..6 {
            let (stream, data) =
                (chain.connect(), move |xid: u32, len| vec![xid as u8 ^ client; len]);
            let writer = stream.try_clone().unwrap();
            scope.spawn(move || {
                sizes().for_each(|(xid, len)| send(&writer, &call(xid, &data(xid, len))).unwrap())
            });
            scope.spawn(move || {
                sizes().for_each(|(xid, len)| {
                    assert!(receive(&stream) == Some(reply(xid, 0, &data(xid, len))))
                })
            });
        }
    });
}

#[test]
fn callbacks_are_carried_back_and_do_not_hold_replies_up() {
    let (_chain, client, server) = Chain::by_hand();
    pass(&client, &server, &call(2, &[]));
    // The second callback has to wait for a credit, and the reply is behind it.
    pass(&server, &client, &call(2, b"back"));
    send(&server, &call(3, b"more")).unwrap();
    pass(&server, &client, &reply(2, 0, &[]));
    pass(&client, &server, &reply(2, 0, b"done"));
    assert_eq!(receive(&client), Some(call(3, b"more")));
}

#[test]
fn a_message_over_the_limit_fails_alone() {
    const SYSTEM_ERR: u32 = 5;
    let ((mut chain, client, server), huge) = (Chain::by_hand(), vec![0; 5 << 20]);
    send(&client, &call(2, &huge)).unwrap();
    assert_eq!(receive(&client), Some(reply(2, SYSTEM_ERR, &[])));
    pass(&client, &server, &call(3, &[]));
    send(&server, &reply(3, 0, &huge)).unwrap();
    assert_eq!(receive(&client), Some(reply(3, SYSTEM_ERR, &[])));
    chain.gateway.logs("too large");
    pass(&client, &server, &call(4, &[]));
}

#[test]
fn a_client_that_does_not_read_is_held_back_in_bounded_memory() {
    let chain = Chain::to(upstream());
    let stream = chain.connect();
    let data = vec![7; 1 << 20];
    stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let sent = (0..400).take_while(|xid| send(&stream, &call(*xid, &data)).is_ok()).count() as u32;
    assert!(sent < 200, "{sent} MiB were taken");
    assert!(chain.gateway.status("VmHWM") < 40_000 && chain.proxy.status("VmHWM") < 40_000);
    let other = chain.connect();
    send(&other, &call(1, b"live")).unwrap();
    assert_eq!(receive(&other), Some(reply(1, 0, b"live")));
    assert!((0..sent).all(|xid| receive(&stream) == Some(reply(xid, 0, &data))));
}

#[test]
fn the_last_reply_of_a_closing_upstream_arrives_and_then_the_client_is_disconnected() {
    let (mut chain, client, server) = Chain::by_hand();
    pass(&client, &server, &call(2, &[]));
    send(&server, &reply(2, 0, &[1; 1 << 20])).unwrap();
    drop(server);
    assert!(receive(&client) == Some(reply(2, 0, &[1; 1 << 20])));
    assert_eq!(receive(&client), None);
    chain.gateway.logs("the upstream closed its TCP connection");
}

#[test]
fn sigterm_disconnects_a_live_peer_and_does_not_wait_for_a_dead_one() {
    let (mut chain, client, _server) = Chain::by_hand();
    chain.gateway.terminate();
    assert_eq!(receive(&client), None);
    chain.proxy.logs("the peer disconnected");

    let (mut chain, client, server) = Chain::by_hand();
    pass(&client, &server, &call(2, &[]));
    chain.proxy.signal(Signal::STOP);
    send(&server, &reply(2, 0, &[1; 1 << 20])).unwrap();
    assert!(chain.gateway.terminate() < Duration::from_secs(4));
}

#[test]
fn a_gateway_tells_systemd_that_it_is_ready() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let arguments = format!("gateway --listen {} --upstream {}", address(), upstream());
    let _gateway = Daemon::start_with(&arguments, &[("NOTIFY_SOCKET", path.to_str().unwrap())]);
    let mut message = [0; 64];
    let len = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1\n");
}

#[test]
fn an_idle_gateway_sleeps() {
    let (chain, _client, _server) = Chain::by_hand();
    let wakeups = || {
        ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
            .map(|field| chain.gateway.status(field))
    };
    std::thread::sleep(Duration::from_millis(600));
    let before = wakeups();
    std::thread::sleep(Duration::from_millis(700));
    assert_eq!(wakeups(), before);
}
