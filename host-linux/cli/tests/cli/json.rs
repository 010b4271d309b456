//! The names and types of the JSON's fields, and the words that programs match on.

use crate::chain::*;
use crate::machine::*;
use crate::snapshot;
use crate::support::*;
use serde_json::Value;

/// The fields whose values are names.
const NAMES: [&str; 7] =
    [".error", ".step", ".result", ".workloads[].name", ".modules[].state", "[].severity", "[].id"];

fn describe(path: String, value: &Value, lines: &mut Vec<String>) {
    let kind = match value {
        Value::Null => "null".into(),
        Value::Bool(_) => "boolean".into(),
        Value::Number(number) => if number.is_f64() { "number" } else { "integer" }.into(),
        Value::String(name) if NAMES.iter().any(|end| path.ends_with(end)) => format!("{name:?}"),
        Value::String(_) => "string".into(),
        Value::Array(items) => {
            return items.iter().for_each(|item| describe(format!("{path}[]"), item, lines));
        }
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, it)| describe(format!("{path}.{key}"), it, lines));
        }
    };
    lines.push(format!("{path}: {kind}"));
}

#[test]
fn fields_are_kept() {
    let mut lines = Vec::new();
    let mut add = |command: &str, flags: &str| {
        let answer = run_json(&format!("{command} {flags}")).1;
        describe(format!("{command} "), &answer, &mut lines);
    };

    let listen = address();
    let other = address();
    let mut gateway =
        Daemon::start(&format!("gateway --listen {listen} --upstream {} --json", upstream()));
    add("ping", &format!("{listen} --count 1"));
    add("ping", &format!("{listen} --program 9"));
    add("ping", &format!("{listen} --count 0"));
    let _server = Daemon::start(&format!("bench --listen {other}"));
    add("bench", &format!("{other} --duration 0"));
    add("bench", "--duration 0");

    let (chain, client, server) = Chain::by_hand();
    pass(&client, &server, &call(2, &[]));
    add("status", &chain.gateway.pid().to_string());
    add("gateway", "--listen 127.0.0.1 --upstream 127.0.0.1 --check");

    let filer = crate::files::Filer::start();
    filer.add("a", b"data");
    let (remote, local) = (filer.remote(""), filer.local("a"));
    add("check", &remote);
    add("check", &format!("{remote}a"));
    add("check", &format!("{remote}none"));
    add("ls", &remote);
    add("cp", &format!("{remote}a {}", local.display()));

    let bare = Machine::bare();
    let full = Machine::ready();
    full.set("proc/self/limits", "Max locked memory 65536 65536 bytes\n")
        .set("sys/class/infiniband/rxe0/fw_ver", "2.42.5000\n")
        .set(&format!("{PORT}/phys_state"), "5: LinkUp\n")
        .set(&format!("{PORT}/rate"), "40 Gb/sec (4X QDR)\n");
    for machine in [&bare, &full] {
        let root = format!("--root {}", machine.root().display());
        add("doctor", &root);
        add("nfsd status", &root);
        for flags in [" --dry-run", "", ""] {
            add("nfsd enable", &format!("{root}{flags}"));
        }
    }

    gateway.logs("gateway listening");
    let ready = gateway.log.iter().find(|line| line.contains("gateway listening")).unwrap();
    describe("gateway log ".into(), &serde_json::from_str(ready).unwrap(), &mut lines);
    snapshot::check("json.txt", lines);
}
