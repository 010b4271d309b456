//! The sockets that give queue pairs different UDP source ports.

use super::sender::Sender;
use socket2::SockFilter;
use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

/// The start of the dynamic ports, which cards and Soft-RoCE send from.
const LOWEST: u16 = 0xC000;
/// How many ports to try for, in turn. With 8 each, 256 devices on one address take an eighth of
/// the dynamic ports.
const COUNTS: [u16; 3] = [8, 4, 2];
/// How many ranges of each size are tried.
const ATTEMPTS: usize = 16;
/// How many descriptors are left for the rest of the process.
const SPARE_DESCRIPTORS: u64 = 64;

/// Binds consecutive ports of `address`. It gives fewer, or none, if ports or descriptors are short.
pub(super) fn bind(address: SocketAddr, buffer_size: usize) -> Vec<Sender> {
    // A generator of our own leaves alone any sequence that the program has seeded.
    let mut random = fastrand::Rng::with_seed(getrandom::u64().unwrap_or_default());
    for count in COUNTS {
        for _ in 0..ATTEMPTS {
            // Aligned ranges do not leave gaps that are too small for the next device.
            let first = random.u16(LOWEST..) / count * count;
            let ports = first..=first + (count - 1);
            match ports.map(|port| bind_one(address, port, buffer_size)).collect() {
                Ok(senders) => return senders,
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                Err(_) => break,
            }
        }
    }
    tracing::info!("UDP ports or descriptors are short, so all queue pairs share one source port");
    Vec::new()
}

fn bind_one(mut address: SocketAddr, port: u16, buffer_size: usize) -> io::Result<Sender> {
    address.set_port(port);
    let mut sender = Sender::new(address)?;
    // A new descriptor is the lowest free one, so at least that many are in use.
    if sender.socket.as_raw_fd() as u64 + SPARE_DESCRIPTORS >= descriptor_limit() {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    sender.socket.set_send_buffer_size(buffer_size)?;
    // Nothing reads this socket. The filter drops whatever is sent to it, and the smallest buffer
    // bounds the ICMP errors, and the datagrams on a kernel that ignores filters.
    let drop_all = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
    sender.socket.attach_filter(&[drop_all]).ok();
    sender.socket.set_recv_buffer_size(0)?;
    sender.bind()?;
    Ok(sender)
}

fn descriptor_limit() -> u64 {
    let mut limit = libc::rlimit64 { rlim_cur: u64::MAX, rlim_max: u64::MAX };
    // SAFETY: the pointer is to `limit`, which outlives the call, and is unchanged if that fails.
    unsafe { libc::getrlimit64(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur
}
