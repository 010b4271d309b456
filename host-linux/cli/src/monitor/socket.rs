//! The socket on which a relay answers `nfsrdma status`, and the asking end of it.
//!
//! It has an abstract name, so it needs no folder, goes with its process, and is listed in
//! /proc/net/unix. Such a socket has no permissions, so the relay checks who connects. It reads nothing,
//! and sends one JSON value.

use super::{Kind, Monitored, Timed};
use crate::status::Relay;
use rustix::net::sockopt::socket_peercred;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

const PREFIX: &str = "nfsrdma/status/";
/// The answer of a relay with 65,536 clients is shorter.
const MAX_ANSWER: u64 = 64 << 20;
/// Any user can make such a socket, so the number that is asked is bounded.
const MAX_RELAYS: usize = 1024;

/// A relay's status, or why it gives none.
type Answer = Result<Relay, String>;

pub fn listen(kind: Kind) -> io::Result<UnixListener> {
    // The random part keeps another user from taking the name first.
    let random = RandomState::new().hash_one(());
    let name = format!("{PREFIX}{}/{}/{random:x}", kind.name(), std::process::id());
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// The next connection, unless it is from a user who may not ask.
pub fn accept(listener: &UnixListener) -> io::Result<Option<UnixStream>> {
    let (stream, _) = listener.accept()?;
    let user = socket_peercred(&stream)?.uid;
    if user.is_root() || user == rustix::process::geteuid() {
        return Ok(Some(stream));
    }
    // An empty socket has room for this, and a failure means that the peer has gone.
    send(&mut &stream, &Err("only root and the process's own user may ask".into())).ok();
    Ok(None)
}

fn send(stream: &mut impl Write, answer: &Answer) -> io::Result<()> {
    let mut out = io::BufWriter::new(stream);
    serde_json::to_writer(&mut out, answer)?;
    out.flush()
}

pub fn answer(stream: &mut Timed<UnixStream>, relay: &Monitored) -> io::Result<()> {
    let status = relay.control.report().map(|report| Relay::new(relay, report));
    send(stream, &status.ok_or_else(|| "its threads do not answer".into()))
}

/// A socket that has a relay's name.
pub struct Found {
    pub kind: Kind,
    /// What the name says, which is the process's number in its own PID namespace.
    pub pid: u32,
    name: String,
}

/// The relays in this network namespace.
pub fn find() -> io::Result<Vec<Found>> {
    let table = std::fs::read("/proc/net/unix")?;
    let found = |line: &str| {
        let name = line.split_whitespace().nth(7)?.strip_prefix('@')?;
        let mut parts = name.strip_prefix(PREFIX)?.split('/');
        let kind = parts.next()?;
        let kind = [Kind::Gateway, Kind::Proxy].into_iter().find(|one| one.name() == kind)?;
        Some(Found { kind, pid: parts.next()?.parse().ok()?, name: name.into() })
    };
    let mut all: Vec<_> = String::from_utf8_lossy(&table).lines().filter_map(found).collect();
    // A connection that has been accepted has its listener's name.
    all.sort_by(|one, other| (one.pid, &one.name).cmp(&(other.pid, &other.name)));
    all.dedup_by(|one, other| one.name == other.name);
    all.truncate(MAX_RELAYS);
    Ok(all)
}

impl Found {
    pub fn ask(&self) -> Answer {
        self.try_ask().unwrap_or_else(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                Err("it does not answer; is it stopped?".into())
            }
            _ => Err(error.to_string()),
        })
    }

    fn try_ask(&self) -> io::Result<Answer> {
        // A blocking connect would wait for ever for a stopped process whose backlog is full.
        let address = SocketAddr::from_abstract_name(&self.name)?;
        let stream = UnixStream::from(mio::net::UnixStream::connect_addr(&address)?);
        stream.set_nonblocking(false)?;
        let user = socket_peercred(&stream)?.uid.as_raw();
        let answer: Answer =
            serde_json::from_reader(io::BufReader::new(Timed::new(stream).take(MAX_ANSWER)))?;
        Ok(answer.map(|relay| Relay { uid: user, ..relay }))
    }
}
