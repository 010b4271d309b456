//! The watcher: a process that tells a device's peers when the device's process has died, as the
//! kernel does for a card. It also holds the device's groups, and so admits newcomers while that
//! process is stopped.
//!
//! Its standard input is a Unix socket, which ends when the process dies or calls `exec`. Its
//! standard output is a memfd with a record for each connection, which it reads only after that.

mod process;
mod record;
mod spawn;

pub use process::run_watcher;

use nfsrdma_core::Connection;
use record::ClosingPacket;
use rustix::fs::{MemfdFlags, memfd_create};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The `nfsrdma` command is a watcher when this is its `argv[0]`.
pub const WATCHER_NAME: &str = "nfsrdma-watch";

/// How long a device waits for its watcher to hold the groups. One that is later still works.
const START_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a device that closes waits for its watcher to let the UDP port go.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct Watcher {
    channel: UnixStream,
    records: File,
    places: Mutex<Places>,
    /// The process that it watches.
    process: u32,
}

/// The places for records in the file.
#[derive(Default)]
struct Places {
    free: Vec<u64>,
    count: u64,
}

impl Watcher {
    pub fn start(command: &Path, groups: &[SocketAddr]) -> io::Result<Self> {
        let (mut channel, far_end) = UnixStream::pair()?;
        let records = File::from(memfd_create("nfsrdma-connections", MemfdFlags::CLOEXEC)?);
        let groups = groups.iter().map(SocketAddr::to_string);
        let arguments: Vec<_> = std::iter::once(WATCHER_NAME.into()).chain(groups).collect();
        spawn::orphan(command, &arguments, far_end.as_fd(), records.as_fd())?;
        drop(far_end);
        channel.set_read_timeout(Some(START_TIMEOUT))?;
        if let Ok(0) = channel.read(&mut [0]) {
            return Err(io::Error::other(format!("{command:?} did not start")));
        }
        channel.set_read_timeout(Some(STOP_TIMEOUT))?;
        Ok(Self { channel, records, places: Mutex::default(), process: std::process::id() })
    }

    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.channel.as_raw_fd(), self.records.as_raw_fd()]
    }

    /// Has it act as if the process had died, and waits until it has closed the groups' sockets.
    pub fn dismiss(&self) {
        if self.process == std::process::id() && self.channel.shutdown(Shutdown::Write).is_ok() {
            (&self.channel).take(2).read_to_end(&mut Vec::new()).ok();
        }
    }

    fn places(&self) -> MutexGuard<'_, Places> {
        self.places.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.dismiss();
    }
}

/// One device's records. The devices of a process's threads share a watcher.
pub(crate) struct Watched {
    pub watcher: Arc<Watcher>,
    places: HashMap<Connection, u64>,
}

impl Watched {
    pub fn new(watcher: Arc<Watcher>) -> Self {
        Self { watcher, places: HashMap::new() }
    }

    /// If the write fails, the peer learns of a death only from its own retries.
    pub fn update(&mut self, connection: Connection, packet: Option<ClosingPacket>) {
        let watcher = &self.watcher;
        let write = |place: u64, bytes: &[u8]| {
            watcher.records.write_all_at(bytes, place * record::LEN as u64).ok();
        };
        if let Some(packet) = packet {
            let place = self.places.entry(connection).or_insert_with(|| {
                let Places { free, count } = &mut *watcher.places();
                free.pop().unwrap_or_else(|| std::mem::replace(count, *count + 1))
            });
            write(*place, &record::encode(&packet));
        } else if let Some(place) = self.places.remove(&connection) {
            write(place, &[0; record::LEN]);
            watcher.places().free.push(place);
        }
    }
}
