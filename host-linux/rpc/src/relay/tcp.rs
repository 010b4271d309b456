//! Setting up and ending a relay's TCP connections.

use super::session::TCP_TIMEOUT;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::time::{Duration, Instant};

/// How long a client is given to read its last replies and close.
const LINGER: Duration = Duration::from_secs(1);

/// Sets a stream's options, and watches it. A peer that vanishes is noticed within [`TCP_TIMEOUT`]:
/// by the user timeout if data is unacknowledged, and otherwise by keepalives.
pub(super) fn register(
    registry: &Registry,
    stream: &mut TcpStream,
    token: Token,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(&*stream);
    let keepalive = TcpKeepalive::new().with_time(TCP_TIMEOUT / 3).with_interval(TCP_TIMEOUT / 6);
    socket.set_tcp_keepalive(&keepalive.with_retries(4))?;
    socket.set_tcp_user_timeout(Some(TCP_TIMEOUT))?;
    registry.register(stream, token, Interest::READABLE | Interest::WRITABLE)
}

/// Whether a connection that was started without blocking has been made.
pub(super) fn is_connected(stream: &TcpStream) -> io::Result<bool> {
    stream.take_error()?.map_or(Ok(stream.peer_addr().is_ok()), Err)
}

/// Makes closing the stream send a RST, which frees its port at both ends at once.
pub(super) fn abort(stream: &TcpStream) {
    // Without this the port is only freed later.
    SockRef::from(stream).set_linger(Some(Duration::ZERO)).ok();
}

/// A client's stream that has been sent its last reply.
///
/// Closing a socket that has unread data sends a RST, and discards the replies that are still in the
/// send buffer. So what the client sends is read and discarded, until it closes too.
pub(super) struct Lingering {
    stream: TcpStream,
    pub deadline: Instant,
}

impl Lingering {
    pub fn start(stream: TcpStream) -> Option<Self> {
        stream.shutdown(Shutdown::Write).ok()?;
        let mut lingering = Self { stream, deadline: Instant::now() + LINGER };
        lingering.discard_input().then_some(lingering)
    }

    /// Returns whether the client may still send more.
    pub fn discard_input(&mut self) -> bool {
        match io::copy(&mut (&self.stream).take(16 << 20), &mut io::sink()) {
            Err(error) => error.kind() == ErrorKind::WouldBlock,
            Ok(_) => false,
        }
    }
}
