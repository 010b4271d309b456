//! A group: the UDP sockets of one address and port, and the Unix socket through which a newcomer
//! gets them from any holder.

use super::ledger::Ledger;
use super::{MAX_SHARERS, Secret};
use rustix::net::sockopt::{socket_peercred, socket_type};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SocketType, recvmsg, sendmsg};
use rustix::process::Uid;
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// The common socket, and one for each slot.
pub(super) const SOCKETS: usize = MAX_SHARERS + 1;
/// The descriptors that a newcomer gets: the listener, the ledger and the sockets.
const DESCRIPTORS: usize = 2 + SOCKETS;
/// Linux passes at most 253 descriptors in a message, so they go in two.
const PER_MESSAGE: usize = DESCRIPTORS.div_ceil(2);
/// Each message has the secret, and then a byte for `Group::may_have_narrower`.
const MESSAGE_LEN: usize = 17;
/// How long a newcomer waits for each message. A holder that has accepted it may have been stopped.
const PATIENCE: Duration = Duration::from_millis(500);
/// The most newcomers that are served before the group thread sees to its other work.
const MAX_ACCEPTS: usize = 16;

/// The name of a group's listener. It is abstract, so it needs no file, belongs to the network
/// namespace, and ends with its last holder. The 1 is the version of all that members share.
pub(super) fn name(user: Uid, address: SocketAddr) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0nfsrdma/group/1/{}/{address}", user.as_raw()))
}

pub(super) fn open_unix() -> io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)
}

pub(super) struct Group {
    pub address: SocketAddr,
    /// In the order of the kernel's own list. Closing one for good would move the last into its
    /// place, so every holder keeps them all.
    pub sockets: Vec<Socket>,
    pub ledger: Ledger,
    pub listener: Socket,
    pub user: Uid,
    pub secret: Secret,
    /// Whether groups within this wildcard existed when it was founded. None is founded afterwards.
    pub may_have_narrower: bool,
}

/// What came of asking for a group's descriptors.
pub(super) enum Answer {
    Given(Group),
    NoGroup,
    /// No holder has answered in time, or one could not pass them on just now.
    Silent,
    /// Another user has the name.
    Foreign,
}

fn invalid() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a process has sent other descriptors than the group's")
}

impl Group {
    /// Asks the holders of the group at exactly `address`.
    pub fn ask(user: Uid, address: SocketAddr) -> io::Result<Answer> {
        let connection = open_unix()?;
        match connection.connect(&name(user, address)?) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Answer::Silent),
            Err(_) => return Ok(Answer::NoGroup),
            Ok(()) if socket_peercred(&connection)?.uid != user => return Ok(Answer::Foreign),
            Ok(()) => {}
        }
        connection.set_nonblocking(false)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        let mut descriptors = Vec::new();
        let mut message = [0; MESSAGE_LEN];
        for _ in 0..2 {
            match receive_descriptors(&connection, &mut message, &mut descriptors) {
                Ok(MESSAGE_LEN) => {}
                Ok(0) => return Ok(Answer::Silent),
                Ok(_) => return Err(invalid()),
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return Err(error),
                Err(_) => return Ok(Answer::Silent),
            }
        }
        Self::check(user, address, message, descriptors).map(Answer::Given)
    }

    fn check(
        user: Uid,
        address: SocketAddr,
        [secret @ .., may_have_narrower]: [u8; MESSAGE_LEN],
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<Self> {
        let mut descriptors = descriptors.into_iter();
        let listener = Socket::from(descriptors.next().ok_or_else(invalid)?);
        let ledger =
            descriptors.next().and_then(|fd| Ledger::adopt(fd).ok()).ok_or_else(invalid)?;
        let sockets: Vec<Socket> = descriptors.map(Socket::from).collect();
        let is_bound = |socket: &Socket| {
            socket_type(socket) == Ok(SocketType::DGRAM)
                && socket.local_addr().is_ok_and(|bound| bound.as_socket() == Some(address))
        };
        let is_listener = listener.local_addr().ok() == Some(name(user, address)?);
        if !is_listener || sockets.len() != SOCKETS || !sockets.iter().all(is_bound) {
            return Err(invalid());
        }
        listener.set_nonblocking(true)?;
        let may_have_narrower = may_have_narrower != 0;
        let secret = Secret(secret);
        Ok(Self { address, sockets, ledger, listener, user, secret, may_have_narrower })
    }

    /// Gives the descriptors to the newcomers that wait, if they are the group's user. It reads
    /// nothing from them and never waits. One that cannot be served asks again.
    pub fn serve_newcomers(&self) -> io::Result<()> {
        let own = [self.listener.as_fd(), self.ledger.0.as_fd()];
        let descriptors: Vec<_> =
            own.into_iter().chain(self.sockets.iter().map(AsFd::as_fd)).collect();
        let message = [&self.secret.0[..], &[self.may_have_narrower.into()]].concat();
        for _ in 0..MAX_ACCEPTS {
            let connection = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                accepted => accepted?.0,
            };
            if socket_peercred(&connection).is_ok_and(|peer| peer.uid == self.user) {
                let mut parts = descriptors.chunks(PER_MESSAGE);
                parts.try_for_each(|part| send_descriptors(&connection, &message, part)).ok();
            }
        }
        Ok(())
    }
}

const CONTROL_LEN: usize = rustix::cmsg_space!(ScmRights(PER_MESSAGE));

pub(super) fn send_descriptors(
    socket: impl AsFd,
    message: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    Ok(sendmsg(socket, &[IoSlice::new(message)], &mut control, flags).map(drop)?)
}

/// Returns the message's whole length, and adds its descriptors to `descriptors`.
pub(super) fn receive_descriptors(
    socket: impl AsFd,
    message: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_LEN];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC;
    let received = recvmsg(socket, &mut [IoSliceMut::new(message)], &mut control, flags)?;
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = part {
            descriptors.extend(passed);
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    Ok(received.bytes)
}
