//! Which of a group's sockets gets a packet: as a classic BPF program for the kernel, and in Rust.
//!
//! Socket 0 is the *common* socket, which any member reads. Socket n + 1 is that of slot n.

use libc::{BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_RSH};
use libc::{BPF_H, BPF_W, sock_filter};
use std::io;
use std::os::fd::AsRawFd;

// Offsets in the UDP payload: the BTH's word that ends in the destination queue pair, and in a
// packet for queue pair 1 the MAD's attribute and the two communication IDs. A SIDR_REP names its
// recipient in the first.
const QPN_WORD: usize = 4;
const ATTRIBUTE: usize = 36;
const SENDER: usize = 44;
const RECIPIENT: usize = 48;

const LOW_24: u32 = 0xFF_FFFF;
const REQ: u32 = 0x10;
const DREQ: u32 = 0x15;
const SIDR_REQ: u32 = 0x17;
const SIDR_REP: u32 = 0x18;

/// `BPF_RET` returns the accumulator with this.
const BPF_A: u32 = 0x10;

fn word(packet: &[u8], at: usize) -> Option<u32> {
    packet.get(at..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// The slot that a packet's queue pair number or communication ID names. A REQ or SIDR_REQ names none,
/// nor does a REJ from a peer that never had our REP.
#[inline]
pub(crate) fn owner(packet: &[u8]) -> Option<u8> {
    let id = match word(packet, QPN_WORD)? & LOW_24 {
        1 => match word(packet, ATTRIBUTE)? >> 16 {
            REQ | SIDR_REQ => return None,
            SIDR_REP => word(packet, SENDER)?,
            _ => word(packet, RECIPIENT)?,
        },
        qpn => qpn,
    };
    (id != 0).then_some((id >> 16) as u8)
}

/// The slot that the kernel steers a packet to, or `None` for the common socket. A DREQ goes there
/// so that it is answered even if its owner has died.
#[inline]
pub(crate) fn steer(packet: &[u8]) -> Option<u8> {
    let is_dreq = word(packet, QPN_WORD)? & LOW_24 == 1 && word(packet, ATTRIBUTE)? >> 16 == DREQ;
    owner(packet).filter(|_| !is_dreq)
}

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips `equal` or `different` instructions, by whether the accumulator is `k`.
const fn skip(k: u32, equal: u8, different: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | BPF_JEQ) as u16, jt: equal, jf: different, k }
}

/// [`steer`]. A load beyond the packet's end returns 0, which is the common socket.
const PROGRAM: [sock_filter; 17] = [
    statement(BPF_LD | BPF_W | BPF_ABS, QPN_WORD as u32),
    statement(BPF_ALU | BPF_AND, LOW_24),
    skip(1, 0, 8),
    statement(BPF_LD | BPF_H | BPF_ABS, ATTRIBUTE as u32),
    skip(REQ, 11, 0),
    skip(DREQ, 10, 0),
    skip(SIDR_REQ, 9, 0),
    skip(SIDR_REP, 0, 2),
    statement(BPF_LD | BPF_W | BPF_ABS, SENDER as u32),
    skip(0, 6, 2),
    statement(BPF_LD | BPF_W | BPF_ABS, RECIPIENT as u32),
    // The accumulator is now the queue pair number or the communication ID.
    skip(0, 4, 0),
    statement(BPF_ALU | BPF_RSH, 16),
    statement(BPF_ALU | BPF_AND, 0xFF),
    statement(BPF_ALU | BPF_ADD, 1),
    statement(BPF_RET | BPF_A, 0),
    statement(BPF_RET, 0),
];

fn attach(socket: &impl AsRawFd, program: &[sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog { len: program.len() as _, filter: program.as_ptr().cast_mut() };
    let (level, name) = (libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF);
    let len = size_of_val(&program) as libc::socklen_t;
    // SAFETY: the pointer and length describe `program`, which points to as many instructions as it
    // says. Both outlive the call, and the kernel only reads them.
    match unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const program).cast(), len)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Steers every packet of the socket's group to `slot`. A device that has never had company then
/// sees and counts all that arrives, as on a socket of its own.
pub(super) fn steer_all_to(socket: &impl AsRawFd, slot: u8) -> io::Result<()> {
    // gVisor accepts any option and ignores it, which shows when it accepts an empty program.
    if attach(socket, &[]).is_ok() {
        return Err(io::Error::other("this kernel ignores SO_ATTACH_REUSEPORT_CBPF"));
    }
    attach(socket, &[statement(BPF_RET, u32::from(slot) + 1)])
}

/// Steers the packets of the socket's group as [`steer`] says. Nothing ever undoes this, so members
/// need not agree on who does it first.
pub(super) fn steer_by_owner(socket: &impl AsRawFd) -> io::Result<()> {
    attach(socket, &PROGRAM)
}
