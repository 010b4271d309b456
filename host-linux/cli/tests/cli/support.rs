//! Running the command, and a TCP RPC server to put behind it.

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// A loopback address that no other test uses, so that its port 4791 is free.
pub fn address() -> String {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    let nth = u32::from(NEXT.fetch_add(1, Ordering::Relaxed)) % 1024;
    let block = 64 + std::process::id() % 16_000;
    std::net::Ipv4Addr::from(127 << 24 | block << 10 | nth).to_string()
}

pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nfsrdma"));
    command.args(arguments.split(' ')).stdin(Stdio::null());
    command
}

/// The exit code, standard output and standard error.
pub fn run(arguments: &str) -> (i32, String, String) {
    let output = command(arguments).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

pub fn run_json(arguments: &str) -> (i32, serde_json::Value) {
    let (code, out, err) = run(&format!("{arguments} --json"));
    (code, serde_json::from_str(&out).unwrap_or_else(|_| panic!("{out}{err}")))
}

pub struct Daemon {
    child: Child,
    lines: Receiver<String>,
    pub log: Vec<String>,
}

impl Daemon {
    pub fn start(arguments: &str) -> Self {
        Self::start_with(arguments, &[])
    }

    pub fn start_with(arguments: &str, environment: &[(&str, &str)]) -> Self {
        let mut child = command(arguments)
            .envs(environment.iter().copied())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let ((sender, lines), log) = (channel(), BufReader::new(child.stderr.take().unwrap()));
        std::thread::spawn(move || {
            log.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let mut daemon = Self { child, lines, log: Vec::new() };
        daemon.logs(" listening");
        daemon
    }

    /// Waits for a line that has `text`.
    pub fn logs(&mut self, text: &str) {
        while !self.log.iter().any(|line| line.contains(text)) {
            let line = self
                .lines
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|_| panic!("no {text:?} in {:#?}", self.log));
            self.log.push(line);
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// What `nfsrdma status` says about it.
    pub fn report(&self) -> serde_json::Value {
        let (code, mut survey) = run_json(&format!("status {}", self.pid()));
        assert_eq!(code, 0, "{survey}");
        survey["relays"][0].take()
    }

    /// Waits until its status passes `is_expected`.
    pub fn reports(&self, is_expected: impl Fn(&serde_json::Value) -> bool) {
        let start = Instant::now();
        while !is_expected(&self.report()) {
            assert!(start.elapsed() < PATIENCE, "{:#}", self.report());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Lets it map only `spare` more bytes.
    pub fn limit_memory(&self, spare: u64) {
        let limit = Rlimit { current: Some(self.status("VmSize") * 1024 + spare), maximum: None };
        prlimit(Some(Pid::from_child(&self.child)), Resource::As, limit).unwrap();
    }

    /// Lets it open only `spare` more descriptors, or with `None` as many as the test may.
    pub fn limit_descriptors(&self, spare: Option<usize>) {
        let is_free =
            |fd: &u64| std::fs::read_link(format!("/proc/{}/fd/{fd}", self.child.id())).is_err();
        let own = getrlimit(Resource::Nofile);
        let current = spare.map_or(own.current, |spare| (0..).filter(is_free).nth(spare));
        let limit = Rlimit { current, maximum: own.maximum };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Nofile, limit).unwrap();
    }

    /// Sends SIGTERM, and returns how long a clean exit took.
    pub fn terminate(&mut self) -> Duration {
        let start = Instant::now();
        self.signal(Signal::TERM);
        assert!(self.child.wait().unwrap().success());
        start.elapsed()
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// A number from /proc/PID/status.
    pub fn status(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line =
            status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            self.log.extend(self.lines.try_iter());
            eprintln!("{}", self.log[self.log.len().saturating_sub(20)..].join("\n"));
        }
    }
}

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

pub fn word(message: &[u8], nth: usize) -> u32 {
    u32::from_be_bytes(message[nth * 4..][..4].try_into().unwrap())
}

pub fn nfs_call(xid: u32, version: u32, procedure: u32, arguments: &[u32]) -> Vec<u8> {
    words(&[&[xid, 0, 2, 100_003, version, procedure, 0, 0, 0, 0], arguments].concat())
}

pub fn call(xid: u32, arguments: &[u8]) -> Vec<u8> {
    [&words(&[xid, 0, 2, 7, 1, 1, 0, 0, 0, 0]), arguments].concat()
}

pub fn reply(xid: u32, status: u32, results: &[u8]) -> Vec<u8> {
    [&words(&[xid, 1, 0, 0, 0, status]), results].concat()
}

pub fn send(mut stream: &TcpStream, record: &[u8]) -> std::io::Result<()> {
    stream.write_all(&[&words(&[1 << 31 | record.len() as u32]), record].concat())
}

pub fn receive(mut stream: &TcpStream) -> Option<Vec<u8>> {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut mark = [0; 4];
    match stream.read_exact(&mut mark) {
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("nothing came"),
        result => result.ok()?,
    }
    let mut record = vec![0; (u32::from_be_bytes(mark) << 1 >> 1) as usize];
    stream.read_exact(&mut record).ok().map(|()| record)
}

/// Serves NFS version 4's NULL, and program 7, which echoes.
pub fn upstream() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = |stream: TcpStream| {
        while let Some(call) = receive(&stream) {
            let word = |nth| word(&call, nth);
            let answer = match (word(3), word(4)) {
                (7, _) | (100_003, 4) => reply(word(0), 0, &call[40..]),
                (100_003, _) => reply(word(0), 2, &words(&[4, 4])),
                _ => reply(word(0), 1, &[]),
            };
            send(&stream, &answer).ok();
        }
    };
    std::thread::spawn(move || {
        listener
            .incoming()
            .flatten()
            .for_each(|stream| drop(std::thread::spawn(move || serve(stream))))
    });
    address
}
