//! Ignoring the ICMP errors that come with `IP_RECVERR`.
//!
//! Only with that option does a send fail when this machine's queueing discipline drops the packet.
//! But the kernel then also queues each ICMP error for an earlier packet, and fails the socket's
//! next call with it, whichever peer that call is for. Anyone can forge ICMP, so none is believed.

use std::io;
use std::os::fd::AsRawFd;

/// More errors than a receive buffer of 8 MiB holds.
const MAX_QUEUED: usize = 1 << 14;

/// Whether an ICMP message can be the cause of `error`. Some of these have other causes too.
pub(super) fn may_be_icmp(error: &io::Error) -> bool {
    use libc::{EACCES, ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, EMSGSIZE};
    use libc::{ENETUNREACH, ENONET, ENOPROTOOPT, EOPNOTSUPP, EPROTO};
    let unreachable = [ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, ENETUNREACH, ENONET];
    let refused = [EACCES, EMSGSIZE, ENOPROTOOPT, EOPNOTSUPP, EPROTO];
    error.raw_os_error().is_some_and(|code| unreachable.contains(&code) || refused.contains(&code))
}

/// Empties the socket's error queue, which would otherwise wake every `poll` at once. Returns
/// whether it held any.
#[cold]
pub(super) fn discard_errors(socket: &impl AsRawFd) -> bool {
    for discarded in 0..MAX_QUEUED {
        let mut header = super::control::empty_header().msg_hdr;
        let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
        // SAFETY: `header` outlives the call, and offers no buffer for the kernel to write to.
        if unsafe { libc::syscall(libc::SYS_recvmsg, socket.as_raw_fd(), &raw mut header, flags) }
            < 0
        {
            return discarded > 0;
        }
    }
    true
}
