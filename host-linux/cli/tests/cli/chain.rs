//! A TCP client's way to an upstream: through the proxy, over RDMA, and through the gateway.

use crate::support::*;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

pub struct Chain {
    pub gateway: Daemon,
    pub proxy: Daemon,
    pub front: String,
}

impl Chain {
    pub fn to(upstream: SocketAddr) -> Self {
        Self::with(upstream, "")
    }

    /// Both get `flags`, which start with a space.
    pub fn with(upstream: SocketAddr, flags: &str) -> Self {
        Self::with_each(upstream, flags, flags)
    }

    pub fn with_each(upstream: SocketAddr, gateway: &str, proxy: &str) -> Self {
        Self::in_environment(upstream, gateway, proxy, &[])
    }

    pub fn in_environment(
        upstream: SocketAddr,
        gateway: &str,
        proxy: &str,
        variables: &[(&str, &str)],
    ) -> Self {
        let start = |arguments: String| Daemon::start_with(&arguments, variables);
        let middle = address();
        let front = format!("{}:12049", address());
        Self {
            gateway: start(format!("gateway --listen {middle} --upstream {upstream}{gateway}")),
            proxy: start(format!("proxy --listen {front} --upstream {middle}{proxy}")),
            front,
        }
    }

    pub fn connect(&self) -> TcpStream {
        TcpStream::connect(&self.front).unwrap()
    }

    /// A chain whose upstream the test plays, with one call through it.
    pub fn by_hand() -> (Self, TcpStream, TcpStream) {
        Self::by_hand_with("", "")
    }

    pub fn by_hand_with(gateway: &str, proxy: &str) -> (Self, TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let chain = Self::with_each(listener.local_addr().unwrap(), gateway, proxy);
        // The gateway tries the upstream once as it starts.
        assert_eq!(receive(&listener.accept().unwrap().0), None);
        let client = chain.connect();
        let server = listener.accept().unwrap().0;
        pass(&client, &server, &call(1, b"ping"));
        pass(&server, &client, &reply(1, 0, b"pong"));
        (chain, client, server)
    }
}

pub fn pass(from: &TcpStream, to: &TcpStream, record: &[u8]) {
    send(from, record).unwrap();
    assert!(receive(to).unwrap() == record);
}

/// Closes a connection with a RST.
pub fn reset(stream: TcpStream) {
    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).ok();
}
