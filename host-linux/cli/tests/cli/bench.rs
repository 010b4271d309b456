//! `bench`, and wrong arguments.

use crate::support::*;

fn assert_every_kind_of_chunk(report: &serde_json::Value) {
    for kind in ["read_chunks", "write_chunks", "long_calls", "long_replies"] {
        assert!(report["counters"][kind].as_u64().unwrap() > 0, "{report}");
    }
    assert!(
        report["workloads"]
            .as_array()
            .unwrap()
            .iter()
            .all(|workload| workload["calls"].as_u64().unwrap() > 0)
    );
}

#[test]
fn with_no_server_it_uses_its_own_and_measures_the_ceiling() {
    let (code, report) = run_json("bench --duration 0.02");
    assert_eq!((code, report["path_mtu_bytes"].as_u64()), (0, Some(4096)));
    assert_every_kind_of_chunk(&report);
    assert_eq!(report["device"], "soft");
    assert!(report["raw_udp"]["fraction_reached"].as_f64().unwrap() > 0.0);
}

#[test]
fn it_runs_between_two_processes_and_records_packets() {
    let address = address();
    let pcap = format!("{}/bench-{}.pcap", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let mut server = Daemon::start(&format!("bench --listen {address} --device soft"));
    server.logs("device=soft");
    server.logs("only loopback clients are accepted");
    let (code, report) =
        run_json(&format!("bench {address} --duration 0 --path-mtu 256 --pcap {pcap}"));
    assert_eq!(
        (code, report["path_mtu_bytes"].as_u64(), report["raw_udp"].is_null()),
        (0, Some(256), true)
    );
    assert_every_kind_of_chunk(&report);
    assert!(std::fs::metadata(&pcap).unwrap().len() > 4 << 20);
    std::fs::remove_file(pcap).unwrap();
    server.terminate();
}

#[test]
fn wrong_arguments_exit_with_2_and_say_what_is_right() {
    for (arguments, hint) in [
        ("ping 127.0.0.1:99999", "from 1 to 65535"),
        ("ping 127.0.0.1 --path-mtu 1500", "carries 1024"),
        ("ping 127.0.0.1 --timeout NaN", "number of seconds"),
        ("ping 127.0.0.1 --count 0", "--count"),
        ("bench --device no_such_0", "there is no RDMA device \"no_such_0\""),
        ("ping 127.0.0.1 --device no_such_0 --path-mtu 256", "only the software device"),
        (
            "gateway --listen 127.0.0.1 --upstream 127.0.0.1 --allow 127.0.0.0/33",
            "such as 192.0.2.0/24",
        ),
    ] {
        let (code, _, error) = run(arguments);
        assert!(code == 2 && error.contains(hint), "{arguments}: {error}");
        let (code, answer) = run_json(arguments);
        assert_eq!((code, answer["error"].as_str()), (2, Some("usage")), "{arguments}");
        assert!(answer["message"].as_str().unwrap().contains(hint), "{answer}");
    }
}

#[test]
fn a_capture_that_cannot_be_written_is_an_error_with_its_cause() {
    for (file, cause) in [("/dev/full", "No space left"), ("/nonexistent/file", "No such file")] {
        let (code, _, error) = run(&format!("ping {} --pcap {file}", address()));
        assert!(code == 1 && error.contains(file) && error.contains(cause), "{error}");
    }
}
