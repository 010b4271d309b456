//! `status`, `--metrics`, and what `doctor` makes of a gateway. tests/network has promtool's check, and
//! other users.

use crate::chain::*;
use crate::support::*;
use rustix::process::Signal;
use serde_json::json;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

#[test]
fn status_shows_each_clients_traffic_and_what_it_waits_for() {
    let (chain, client, server) = Chain::by_hand_with(" --threads 2", "");
    pass(&client, &server, &call(0xABC, &[0; 60]));
    for (relay, kind) in [(&chain.gateway, "gateway"), (&chain.proxy, "proxy")] {
        relay.reports(|report| report["clients"][0]["waiting"]["reason"] == "reply");
        let report = relay.report();
        let fields = ["calls", "calls_in_flight", "bytes_received", "bytes_sent"];
        assert_eq!(json!(fields.map(|field| &report["clients"][0][field])), json!([1, 1, 144, 28]));
        assert_eq!((&report["kind"], &report["pid"]), (&json!(kind), &json!(relay.pid())));
    }
    let (code, text, _) = run(&format!("status {}", chain.gateway.pid()));
    assert!(code == 0 && text.contains("the upstream's reply to xid 0xabc"), "{text}");

    let watch = format!("status {} --watch --interval 0.1 --json", chain.proxy.pid());
    let mut watch = command(&watch).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(2);
    assert_eq!(lines.filter(|line| line.as_ref().unwrap().contains("0xabc")).count(), 2);
    assert!(watch.wait().unwrap().success());
}

#[test]
fn status_gives_up_on_a_stopped_relay_and_on_a_process_that_is_none() {
    let chain = Chain::to(upstream());
    chain.proxy.signal(Signal::STOP);
    for (pid, cause) in
        [(chain.proxy.pid(), "is it stopped?"), (std::process::id(), "is no gateway")]
    {
        let (code, _, error) = run(&format!("status {pid}"));
        assert!(code == 1 && error.contains(cause), "{error}");
    }
}

fn request(address: &str, text: &[u8]) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(text).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn metrics_count_what_happens_in_a_fixed_set_of_series() {
    let at = format!("{}:9049", address());
    let (mut chain, client, server) = Chain::by_hand_with(&format!(" --metrics {at}"), "");
    let _silent = TcpStream::connect(&at).unwrap();
    let scrape = || request(&at, b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    let before = scrape();
    pass(&client, &server, &nfs_call(2, 3, 7, &[]));
    send(&server, &reply(99, 0, &[])).unwrap();
    pass(&server, &client, &reply(2, 0, &[]));
    drop(server);
    chain.gateway.logs("client gone");
    assert_eq!(receive(&chain.connect()), None);
    let after = scrape();
    for line in [
        "nfsrdma_call_duration_seconds_count{kind=\"write\"} 1",
        "nfsrdma_call_duration_seconds_bucket{kind=\"other\",le=\"60\"} 1",
        "nfsrdma_dropped_messages_total{reason=\"unknown_xid\"} 1",
        "nfsrdma_disconnections_total{reason=\"upstream_closed\"} 1",
        "nfsrdma_refusals_total{reason=\"upstream_down\"} 1",
        "nfsrdma_dropped_packets_total{reason=\"bad_icrc\"} 0",
        "nfsrdma_upstream_reachable 0",
        "nfsrdma_clients 0",
    ] {
        assert!(after.lines().any(|one| one == line), "{line} in {after}");
    }
    assert_eq!(before.lines().count(), after.lines().count());
    for (text, status) in [
        (&b"GET / HTTP/1.0\r\n\r\n"[..], 404),
        (b"POST /metrics HTTP/1.1\r\n\r\n", 501),
        (b"\x16\x03\x01\0", 400),
        (&[b'G'; 8 << 10], 400),
    ] {
        assert!(request(&at, text).starts_with(&format!("HTTP/1.1 {status} ")));
    }
}

#[test]
fn doctor_reports_a_gateway_whose_upstream_is_down() {
    let listen = address();
    let mut gateway = Daemon::start(&format!("gateway --listen {listen} --upstream {listen}:9"));
    gateway.logs("cannot reach the upstream");
    gateway.reports(|report| report["upstream_error"].is_string());
    let report = run_json("doctor").1;
    let own = format!("in process {} ", gateway.pid());
    let findings = report["findings"].as_array().unwrap().iter();
    let ids = findings
        .filter(|one| one["message"].as_str().unwrap().contains(&own))
        .map(|one| &one["id"]);
    assert_eq!(json!(ids.collect::<Vec<_>>()), json!(["gateway_upstream_down", "gateway"]));
}
