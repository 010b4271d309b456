//! Socket options that neither the standard library nor socket2 has.

use super::check;
use libc::c_int;
use std::io;
use std::os::fd::AsRawFd;

// From linux/udp.h, linux/in6.h and asm-generic/socket.h. The libc crate does not have them for
// every C library.
pub(super) const UDP_NO_CHECK6_RX: c_int = 102;
pub(super) const UDP_SEGMENT: c_int = 103;
pub(super) const UDP_GRO: c_int = 104;
const SO_MEMINFO: c_int = 55;

pub(super) fn set_option(
    socket: &impl AsRawFd,
    level: c_int,
    name: c_int,
    value: c_int,
) -> io::Result<()> {
    let pointer = (&raw const value).cast();
    let len = size_of::<c_int>() as libc::socklen_t;
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, len) }).map(drop)
}

/// Reads an option that consists of `N` 32-bit words.
pub(crate) fn get_option<const N: usize>(
    socket: &impl AsRawFd,
    level: c_int,
    name: c_int,
) -> io::Result<[u32; N]> {
    let mut words = [0u32; N];
    let mut len = size_of_val(&words) as libc::socklen_t;
    let pointer = words.as_mut_ptr().cast();
    // SAFETY: the pointer and length describe `words`, which outlives the call.
    check(unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, pointer, &mut len) })?;
    Ok(words)
}

/// Whether the kernel has UDP GSO. gVisor accepts the option and ignores it, so the value must also
/// read back.
pub(super) fn has_gso(socket: &impl AsRawFd) -> bool {
    const SIZE: u16 = 256;
    let set = |size: u16| set_option(socket, libc::IPPROTO_UDP, UDP_SEGMENT, size.into()).is_ok();
    let reads_back = set(SIZE)
        && get_option(socket, libc::IPPROTO_UDP, UDP_SEGMENT).ok() == Some([u32::from(SIZE)]);
    set(0) && reads_back
}

/// How many arriving datagrams the kernel has dropped at this socket, if it tells. The count wraps.
pub(super) fn receive_drops(socket: &impl AsRawFd) -> Option<u32> {
    // `SK_MEMINFO_DROPS` is the ninth word.
    let [.., drops] = get_option::<9>(socket, libc::SOL_SOCKET, SO_MEMINFO).ok()?;
    Some(drops)
}

/// Whether packets that the socket has sent are still charged to its send buffer.
pub(super) fn has_queued_packets(socket: &impl AsRawFd) -> bool {
    let mut bytes: c_int = 0;
    // SAFETY: SIOCOUTQ, which has the number of TIOCOUTQ, writes one int, and `bytes` is one.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ as _, &raw mut bytes) };
    result == 0 && bytes > 0
}
