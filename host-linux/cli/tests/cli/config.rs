//! `--config`, and SIGHUP.

use crate::chain::pass;
use crate::support::*;
use rustix::process::Signal;
use std::net::{TcpListener, TcpStream};
use tempfile::NamedTempFile;

const START: &str = "listen = '127.0.0.1'\nupstream = '127.0.0.1'\n";

fn check(text: impl AsRef<[u8]>) -> (i32, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let (code, _, error) = run(&format!("gateway --check --config {}", file.path().display()));
    (code, error)
}

/// This file is the stored format, version 1. Later versions have to read it as it is.
#[test]
fn a_file_with_every_setting_is_read() {
    let text = include_str!("../gateway-1.toml");
    assert_eq!(check(text), (0, String::new()));
    let help = run("gateway -h").1;
    let flags =
        help.lines().filter_map(|line| line.trim().trim_start_matches("-v, ").strip_prefix("--"));
    for flag in flags.map(|line| line.split([' ', '.']).next().unwrap()) {
        assert!(
            text.contains(&format!("\n{flag} = ")) || ["config", "check"].contains(&flag),
            "{flag}"
        );
    }
}

#[test]
fn a_file_as_people_type_it_is_read() {
    for text in [
        "\u{feff}Listen=\" 127.0.0.1 \"\r\n\r\n\tUPSTREAM = ['127.0.0.1:1',]  # the filer\r\nMax_Connections='9'",
        &format!("{START}identity = 'Proxy-Protocol'\nallow = '192.0.2.0/24, 2001:DB8::/64'"),
        &format!(
            "{START}allow = []\ncall-timeout = 1.5\nmax-message = 1_048_576\nresvport = false"
        ),
    ] {
        assert_eq!(check(text), (0, String::new()), "{text}");
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_line_and_the_cause() {
    for (rest, cause) in [
        (
            "allow = [\n'192.0.2.0/24',\n'192.0.2.0/33',\n'::1']",
            "line 5: invalid value '192.0.2.0/33'",
        ),
        ("allow = 192.0.2.0/24", "line 3: this is not TOML"),
        ("\nalow = '::1'", "line 4: \"alow\" is no setting"),
        ("LISTEN = '::1'", "line 3: \"listen\" is set twice"),
        ("[gateway]", "line 3: the file has no sections"),
        ("resvport = 'yes'", "line 3: `resvport` is true or false"),
        ("threads = [1]", "line 3: `threads` takes a string"),
        ("threads = 0\nallow = '::1'", "line 3: invalid value '0'"),
        ("config = 'other'", "line 3: \"config\" is no setting"),
        ("version = 2", "line 3: this nfsrdma reads only version 1"),
        ("dscp = \"\\u001b[2J\"", "line 3: invalid value"),
        ("bind = '127.0.0.2'\nidentity = 'transparent'", "line 4: the transparent identity"),
    ] {
        let (code, error) = check(format!("{START}{rest}"));
        assert!(code == 2 && error.contains(cause) && !error.contains('\x1b'), "{rest}: {error}");
    }
    for (text, cause) in [
        (&b""[..], "`upstream` is missing"),
        (b"upstream = '::1'", "`listen` is missing"),
        (b"\xff\xfel\0", "UTF-8"),
        (&[b' '; 2 << 20], "larger than 1 MiB"),
    ] {
        let (code, error) = check(text);
        assert!(code == 2 && error.contains(cause), "{error}");
    }
}

#[test]
fn sighup_without_a_file_does_no_harm() {
    let (mut chain, client, server) = crate::chain::Chain::by_hand();
    for relay in [&mut chain.gateway, &mut chain.proxy] {
        relay.signal(Signal::HUP);
        relay.logs("no --config file");
    }
    pass(&client, &server, &call(2, &[]));
}

#[test]
fn a_reload_changes_who_is_allowed_and_where_new_clients_go() {
    let [listen, kept, dropped, added] = [(); 4].map(|()| address());
    let file = NamedTempFile::new().unwrap();
    let write = |upstream, allow: [&str; 2], rest: &str| {
        let text =
            format!("listen = '{listen}'\nupstream = '{upstream}'\nallow = {allow:?}\n{rest}");
        std::fs::write(&file, text).unwrap();
    };
    write(upstream(), [&kept, &dropped], "threads = 2\ndscp = 1");
    let mut gateway =
        Daemon::start(&format!("gateway --dscp 2 --config {}", file.path().display()));
    gateway.logs("line 5: this has no effect, because --dscp is given too");
    let connect = |from: &str| {
        let front = format!("{}:12049", address());
        let proxy =
            Daemon::start(&format!("proxy --listen {front} --upstream {listen} --bind {from}"));
        (TcpStream::connect(front).unwrap(), proxy)
    };
    let is_served = |(client, _): &(TcpStream, Daemon)| {
        send(client, &call(1, b"ping")).is_ok() && receive(client) == Some(reply(1, 0, b"ping"))
    };
    let clients = [connect(&kept), connect(&dropped)];
    assert_eq!(clients.each_ref().map(is_served), [true, true]);

    let moved = TcpListener::bind("127.0.0.1:0").unwrap();
    for (rest, cause) in [
        ("threads = 'many'", "line 4: invalid value 'many'"),
        ("source = '::/0=198.51.100.9'", "line 4: 198.51.100.9"),
    ] {
        write(moved.local_addr().unwrap(), [&kept, &added], rest);
        gateway.signal(Signal::HUP);
        gateway.logs(cause);
        assert_eq!(clients.each_ref().map(is_served), [true, true]);
        assert!(!is_served(&connect(&added)));
    }

    write(moved.local_addr().unwrap(), [&kept, &added], "threads = 3");
    gateway.signal(Signal::HUP);
    gateway.logs("`threads` has changed");
    gateway.logs("its address is no longer allowed");
    assert_eq!(clients.each_ref().map(is_served), [true, false]);
    assert!(!is_served(&connect(&dropped)));
    // The gateway tries a new upstream at once.
    assert_eq!(receive(&moved.accept().unwrap().0), None);
    let (client, _proxy) = connect(&added);
    pass(&client, &moved.accept().unwrap().0, &call(1, b"new"));
}
