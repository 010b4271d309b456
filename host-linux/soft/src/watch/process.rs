//! The watcher's own process.

use super::record::{self, ClosingPacket};
use crate::Scoped;
use crate::crc::crc32;
use crate::packet_io::GsoBatch;
use crate::share::{GroupThread, Wanted};
use crate::socket::Sender;
use nfsrdma_core::wire::icrc;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// The pause before each time that the packets are sent, in milliseconds. No DREP is awaited,
/// because it goes to a UDP port that may be another process's by then.
const ROUNDS: [u64; 4] = [0, 50, 150, 300];
/// After this many packets it pauses for a millisecond, so that a peer's socket does not overflow.
const BURST: usize = 64;
/// More records than the devices of one process have connections.
const MAX_RECORDS: u64 = 1 << 18;

/// Is the watcher of the process that started this one, and returns when that has ended. It must be
/// the first thing that `main` does, because it closes every descriptor but the standard ones.
pub fn run_watcher() -> io::Result<()> {
    detach()?;
    let mut channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut records = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let groups = std::env::args_os().skip(1).filter_map(|text| text.to_str()?.parse().ok());
    let threads: Vec<_> =
        groups.flat_map(|group| GroupThread::start(Wanted::Existing(group))).collect();
    // Both fail if the process has died already, and then the peers are to be told all the same.
    channel.write_all(&[0]).ok();
    io::copy(&mut channel, &mut io::sink()).ok();
    drop(threads);
    channel.shutdown(Shutdown::Both).ok();

    let mut bytes = Vec::new();
    records.rewind()?;
    records.take(MAX_RECORDS * record::LEN as u64).read_to_end(&mut bytes)?;
    let packets: Vec<_> = bytes.chunks(record::LEN).filter_map(record::decode).collect();
    let mut senders = HashMap::new();
    for pause in ROUNDS.into_iter().filter(|_| !packets.is_empty()) {
        std::thread::sleep(Duration::from_millis(pause));
        for burst in packets.chunks(BURST) {
            // A peer that cannot be reached must not keep the others from being told.
            burst.iter().for_each(|packet| drop(send(&mut senders, *packet)));
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}

/// Lets go of what it has inherited from the program: its pipes, its terminal and its folder.
fn detach() -> io::Result<()> {
    let null = File::options().write(true).open("/dev/null");
    // SAFETY: the process has just started, so nothing in it owns a descriptor above 2. `null` is
    // not closed again. The name ends in a NUL, and outlives the call.
    unsafe {
        match null.map(std::os::fd::IntoRawFd::into_raw_fd) {
            Ok(null) => libc::dup2(null, 2),
            Err(_) => libc::dup2(0, 2),
        };
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) != 0 {
            let limit = libc::sysconf(libc::_SC_OPEN_MAX).clamp(1024, 1 << 20);
            (3..limit).for_each(|fd| _ = libc::close(fd as _));
        }
        libc::prctl(libc::PR_SET_NAME, c"nfsrdma-watch".as_ptr());
    }
    std::env::set_current_dir("/")
}

/// RoCE takes a packet from any UDP port, so this needs none of the device's sockets.
fn send(
    senders: &mut HashMap<Scoped, Sender>,
    (route, mut packet): ClosingPacket,
) -> io::Result<()> {
    let local = Scoped::new(route.local, route.zone);
    let sender = match senders.entry(local) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => {
            let mut sender = Sender::new(local.with_port(0))?;
            sender.bind()?;
            place.insert(sender)
        }
    };
    let mut envelope = route.envelope(0);
    envelope.source_port = sender.address.port();
    icrc::seal(&crc32, &envelope, &mut packet);
    let batch = [GsoBatch { route, start: 0, len: packet.len(), segment_size: packet.len() }];
    // An ICMP error for an earlier packet fails one call.
    sender.send(&packet, &batch).or_else(|_| sender.send(&packet, &batch)).map(drop)
}
