//! `check`, `ls` and `cp`, through a gateway to the model server. The lab has real servers.

use crate::support::*;
use nfsrdma_model_server::{Node, ROOT, Server};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

const COMMIT: u32 = 5;
const OPEN: u32 = 18;
const READ: u32 = 25;
const RENAME: u32 = 29;
const WRITE: u32 = 38;

/// Sees the server after each call, and may change the reply. An empty one ends the connection.
type Hook = Box<dyn FnMut(&mut Server, &mut Vec<u8>) + Send>;

pub struct Filer {
    address: String,
    server: Arc<Mutex<Server>>,
    hook: Arc<Mutex<Hook>>,
    folder: tempfile::TempDir,
    _gateway: Daemon,
}

impl Filer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, upstream) = (address(), listener.local_addr().unwrap());
        let server = Arc::new(Mutex::new(Server::new(1)));
        let hook: Arc<Mutex<Hook>> = Arc::new(Mutex::new(Box::new(|_, _| {})));
        let shared = (server.clone(), hook.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (server, hook) = shared.clone();
                stream.set_nodelay(true).unwrap();
                std::thread::spawn(move || {
                    while let Some(call) = receive(&stream) {
                        let server = &mut server.lock().unwrap();
                        let mut reply = server.answer(&call);
                        hook.lock().unwrap()(server, &mut reply);
                        if reply.is_empty() || send(&stream, &reply).is_err() {
                            break;
                        }
                    }
                });
            }
        });
        let _gateway = Daemon::start(&format!("gateway --listen {address} --upstream {upstream}"));
        Self { address, server, hook, folder: tempfile::tempdir().unwrap(), _gateway }
    }

    fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    pub fn add(&self, name: impl AsRef<[u8]>, data: &[u8]) {
        self.server().add(ROOT, name, Node::file(data));
    }

    pub fn remote(&self, path: &str) -> String {
        format!("{}:/{path}", self.address)
    }

    pub fn local(&self, path: &str) -> PathBuf {
        self.folder.path().join(path)
    }

    /// `R:/` in `arguments` stands for the server.
    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = command(&arguments.replace("R:/", &self.remote("")));
        command.current_dir(&self.folder);
        command
    }

    /// Checks the exit code, and returns all that was printed.
    fn run(&self, arguments: &str, code: i32) -> String {
        let output = self.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {text}");
        text
    }

    fn fails(&self, arguments: &str, code: i32, expected: &str) {
        let text = self.run(arguments, code);
        assert!(text.contains(expected), "{arguments}: {text}");
    }

    fn stable(&self, path: &str) -> Vec<u8> {
        self.server().find(path).unwrap().stable.clone()
    }

    fn remote_names(&self) -> Vec<String> {
        self.server().nodes[ROOT]
            .entries
            .keys()
            .map(|name| name.escape_ascii().to_string())
            .collect()
    }

    fn local_names(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.local(path)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().display().to_string()));
        names.sort();
        names
    }

    /// Runs `fault` once, when an operation has succeeded so many times.
    fn after(&self, operation: u32, times: usize, fault: fn(&mut Server, &mut Vec<u8>)) {
        self.server().log.clear();
        let mut is_armed = true;
        *self.hook.lock().unwrap() = Box::new(move |server, reply| {
            if server.count(operation) >= times && std::mem::take(&mut is_armed) {
                fault(server, reply);
            }
        });
    }
}

fn pattern(len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut data);
    data
}

#[test]
fn files_of_any_size_go_up_and_come_back_despite_short_transfers_and_delays() {
    let filer = Filer::start();
    filer.server().faults.short = 0.3;
    filer.server().faults.delay = 0.02;
    for len in [0, 1, 4095, 4097, 1 << 20, (3 << 20) + 1] {
        fs::write(filer.local("up"), pattern(len)).unwrap();
        assert_eq!(filer.run("cp up R:/file", 0), "");
        assert!(filer.stable("file") == pattern(len));
        assert!(filer.run("cp R:/file down --json", 0).contains(&format!("\"bytes\":{len},")));
        assert!(fs::read(filer.local("down")).unwrap() == pattern(len));
    }
    assert_eq!(
        (filer.remote_names(), filer.local_names("")),
        (vec!["file".into()], vec!["down".into(), "up".into()])
    );
}

#[test]
fn destinations_and_modes_are_as_with_cp() {
    let filer = Filer::start();
    fs::create_dir_all(filer.local("tree/deep/empty")).unwrap();
    fs::write(filer.local("tree/deep/tool"), "#!").unwrap();
    fs::set_permissions(filer.local("tree/deep/tool"), fs::Permissions::from_mode(0o4700)).unwrap();
    fs::write(filer.local("a"), "a").unwrap();
    filer.fails("cp tree R:/", 1, "add -r");
    filer.run("cp -r tree a R:/", 0);
    filer.run("cp -r tree/. R:/tree", 0);
    filer.run("cp a R:/tree", 0);
    filer.run("cp -R tree R:/other", 0);
    assert_eq!(filer.run("ls R:/tree", 0), "a\ndeep\n");
    assert_eq!(
        filer.run("ls -l R:/other/deep/tool", 0),
        "-rwx------ 2 2023-11-14T22:13:20Z tool\n"
    );
    assert_eq!(filer.run("ls R:/other/deep/empty", 0), "");
    filer.run("cp a R:/other/deep/tool", 0);
    assert_eq!((filer.server().find("other/deep/tool").unwrap().mode), 0o700);
    filer.fails("cp a R:/missing/", 10, "no such file");
    filer.fails("cp a a R:/a", 10, "not a directory");
    filer.fails("cp none R:/", 10, "cannot read \"none\"");

    filer.run("cp -r R:/tree back", 0);
    filer.run("cp -r R:/other R:/a back", 0);
    assert_eq!(filer.local_names("back"), ["a", "deep", "other"]);
    assert_eq!(fs::metadata(filer.local("back/deep/tool")).unwrap().mode() & 0o7777, 0o700);
    filer.fails("cp R:/a missing/", 10, "missing/");
    filer.fails("cp R:/tree/none/a .", 10, "cannot find \"/tree/none\"");
    symlink("a", filer.local("link")).unwrap();
    filer.run("cp R:/tree/deep/tool link", 0);
    assert_eq!(fs::read(filer.local("a")).unwrap(), b"#!");
    assert_eq!(filer.run("cp R:/a -", 0), "a");
    filer.run("cp R:/a /dev/null", 0);
    for wrong in [
        "cp a b",
        "cp R:/a R:/b",
        "cp a R:/a b",
        "cp R:/a - --json",
        "ls filer",
        "ls R:/ --timeout 0",
    ] {
        filer.run(wrong, 2);
    }
    assert_eq!(filer.server().clients(), 0);
}

#[test]
fn holes_stay_holes() {
    let filer = Filer::start();
    // The transfers then have 60 KiB, so no hole fills one of the parts that `cp` looks at.
    filer.server().faults.longest = Some(64 << 10);
    let file = fs::File::create(filer.local("sparse")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"middle", 9 << 20).unwrap();
    file.set_len(20 << 20).unwrap();
    filer.run("cp sparse R:/", 0);
    filer.run("cp R:/sparse back", 0);
    assert!(fs::read(filer.local("back")).unwrap() == fs::read(filer.local("sparse")).unwrap());
    let blocks = |name| fs::metadata(filer.local(name)).unwrap().blocks();
    // Not every file system has holes.
    if blocks("sparse") < 1000 {
        assert!(filer.server().count(WRITE) == 1 && blocks("back") < 1000);
    }
    assert_eq!(filer.server().count(READ), (20usize << 10).div_ceil(60));
}

#[test]
fn names_from_the_server_stay_text_and_stay_inside() {
    let filer = Filer::start();
    let directory = filer.server().add(ROOT, "door", Node::directory(ROOT));
    filer.server().add(directory, "planted", Node::file(b"x"));
    for name in [&b"\x1b[2J\nroot"[..], b"caf\xe9", b".hidden", b"trap", b".."] {
        filer.add(name, b"x");
    }
    filer.server().add(ROOT, "link", Node { kind: 5, ..Node::file(&[]) });
    assert_eq!(filer.run("ls R:/", 0), "\\u{1b}[2J\\nroot\ncaf\u{fffd}\ndoor\nlink\ntrap\n");
    let listing: serde_json::Value = serde_json::from_str(&filer.run("ls R:/ --json", 0)).unwrap();
    assert_eq!(listing["entries"][0]["name"], "\x1b[2J\nroot");

    ["inside", "outside"].iter().for_each(|name| fs::create_dir(filer.local(name)).unwrap());
    symlink("../outside", filer.local("inside/door")).unwrap();
    symlink("../outside/file", filer.local("inside/trap")).unwrap();
    let text = filer.run("cp -r R:/ inside", 1);
    assert!(text.contains("first of 2 failures") && text.contains("\"/link\" is a link"), "{text}");
    assert_eq!((filer.local_names("inside").len(), filer.local_names("outside").len()), (5, 0));

    filer.add("../escaped", b"x");
    filer.fails("cp -r R:/ inside", 1, "malformed");
    assert_eq!(filer.local_names(""), ["inside", "outside"]);
}

#[test]
fn a_directory_that_contains_itself_ends_the_copy() {
    let filer = Filer::start();
    filer.server().nodes[ROOT].entries.extend([(b"a".into(), ROOT), (b"b".into(), ROOT)]);
    filer.fails("cp -r R:/ loop", 1, "directories deep");
}

#[test]
fn a_copy_that_fails_leaves_the_old_file_and_no_other() {
    let filer = Filer::start();
    filer.add("file", b"old");
    filer.add("big", &pattern(3 << 20));
    fs::write(filer.local("file"), pattern(3 << 20)).unwrap();
    for (operation, status, code) in
        [(OPEN, 13, 11), (WRITE, 28, 12), (COMMIT, 69, 12), (RENAME, 5, 1)]
    {
        filer.server().faults.failing = vec![(operation, status)];
        filer.run("cp file R:/", code);
        assert_eq!((filer.remote_names().len(), filer.stable("file")), (2, b"old".into()));
    }
    fs::write(filer.local("file"), "old").unwrap();
    filer.after(READ, 1, |server, _| server.faults.failing = vec![(READ, 5)]);
    filer.fails("cp R:/big file", 1, "I/O error");
    filer.server().faults.failing.clear();
    filer.after(READ, 1, |server, _| server.nodes[2].data.truncate(1 << 20));
    filer.fails("cp R:/big file", 1, "became shorter");
    filer.server().in_grace = true;
    filer.fails("cp R:/big file --timeout 0.3", 3, "grace period");
    assert_eq!(
        (filer.local_names(""), fs::read(filer.local("file")).unwrap()),
        (vec!["file".into()], b"old".into())
    );
}

#[test]
fn an_interrupted_copy_leaves_nothing_even_if_its_input_then_ends() {
    let filer = Filer::start();
    let mut copy =
        filer.command("cp - R:/file").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut input = copy.stdin.take().unwrap();
    input.write_all(&pattern(2 << 20)).unwrap();
    assert!(filer.remote_names()[0].starts_with(".nfsrdma-"));
    kill_process(Pid::from_child(&copy), Signal::INT).unwrap();
    drop(input);
    assert_eq!((copy.wait().unwrap().code(), filer.remote_names().len()), (Some(130), 0));

    filer.add("file", b"data");
    filer.server().in_grace = true;
    let mut copy = filer.command("cp R:/file .").stderr(Stdio::null()).spawn().unwrap();
    let start = Instant::now();
    while filer.local_names("").is_empty() && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    kill_process(Pid::from_child(&copy), Signal::TERM).unwrap();
    assert_eq!((copy.wait().unwrap().code(), filer.local_names("").len()), (Some(130), 0));
}

#[test]
fn a_copy_survives_a_restart_at_each_of_its_steps() {
    let filer = Filer::start();
    let data = pattern(4 << 20);
    fs::write(filer.local("up"), &data).unwrap();
    let crash: fn(&mut Server, &mut Vec<u8>) = |server, reply| {
        server.restart();
        reply.clear();
    };
    for (operation, times) in [(OPEN, 1), (WRITE, 3), (COMMIT, 1), (RENAME, 1)] {
        filer.server().nodes[ROOT].entries.clear();
        filer.after(operation, times, crash);
        filer.run("cp up R:/file", 0);
        assert!(filer.stable("file") == data && filer.remote_names() == ["file"]);
        assert_eq!(filer.server().count(42), 2, "there was one more EXCHANGE_ID");
    }
    filer.after(READ, 2, crash);
    filer.run("cp R:/file down", 0);
    assert!(fs::read(filer.local("down")).unwrap() == data);
}

#[test]
fn check_names_the_step_that_fails_and_leaves_nothing() {
    let filer = Filer::start();
    let text = filer.run("check R:/", 0);
    assert!(
        text.contains("3 Read chunks")
            && text.contains("3 Write chunks")
            && text.contains("It works"),
        "{text}"
    );
    filer.fails("check R:/none", 10, "\"export\" failed: cannot find \"/none\": no such file or directory (NFS4ERR_NOENT). `nfsrdma ls");
    filer.fails(&format!("check {}:7:/", filer.address), 4, "nfsrdma nfsd enable");
    for (operation, status, code, step) in [
        (42, 10021, 5, "session"),
        (26, 13, 11, "list"),
        (OPEN, 28, 12, "write"),
        (WRITE, 28, 12, "write"),
        (READ, 5, 1, "read"),
    ] {
        filer.server().faults.failing = vec![(operation, status)];
        filer.fails("check R:/ --json", code, &format!("\"step\":\"{step}\""));
    }
    filer.server().faults.failing.clear();
    filer.after(READ, 1, |_, reply| reply[5000] ^= 1);
    filer.fails("check R:/", 6, "came back changed");
    assert_eq!((filer.remote_names().len(), filer.server().clients()), (0, 0));

    filer.server().faults.failing = vec![(OPEN, 30)];
    filer.fails("check R:/", 0, "no data went through a chunk");
    filer.add("large", &pattern(100_000));
    filer.fails(
        "check R:/",
        0,
        "100000 bytes of \"/large\", through 1 Write chunks\nIt could only read.",
    );
}
