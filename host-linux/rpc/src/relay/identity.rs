//! How a gateway tells its upstream who a client is.

use crate::Error;
use crate::error::system;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

/// Whose address the upstream sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Identity {
    /// One of the gateway's own.
    #[default]
    Gateway,
    /// The client's, which the gateway connects from.
    Transparent,
    /// The client's, in a PROXY protocol version 2 header.
    ProxyProtocol,
}

/// Lets a socket bind to an address that is not this machine's.
pub(super) fn make_transparent(socket: &Socket, upstream: SocketAddr) -> io::Result<()> {
    match upstream {
        SocketAddr::V4(_) => socket.set_ip_transparent_v4(true),
        SocketAddr::V6(_) => socket.set_ip_transparent_v6(true),
    }
}

/// Checks the capability and the routing, by connecting to ourselves from a foreign address.
pub(super) fn check_transparent(upstream: SocketAddr) -> Result<(), Error> {
    if !upstream.ip().is_loopback() {
        let reason = "--identity transparent needs a server on this machine, at 127.0.0.1 for IPv4 \
                      clients and at ::1 for IPv6 ones; for another machine's, use --source";
        return Err(nfsrdma_core::Error::Invalid { field: "upstream", reason }.into());
    }
    // These are reserved for documentation (RFC 5737 and RFC 3849).
    let (foreign, ip, loopback, any): (IpAddr, _, _, _) = match upstream {
        SocketAddr::V4(_) => {
            (Ipv4Addr::new(198, 51, 100, 77).into(), "ip", "127.0.0.0/8", "0.0.0.0/0")
        }
        SocketAddr::V6(_) => {
            (Ipv6Addr::new(0x2001, 0xdb8, 77, 0, 0, 0, 0, 77).into(), "ip -6", "::1", "::/0")
        }
    };
    let failed = |remedy: String| {
        move |error| {
            let doing = "connect from clients' addresses, for --identity transparent";
            system(doing)(io::Error::other(format!("{error}. {remedy}")))
        }
    };
    let opened = TcpListener::bind((upstream.ip(), 0)).and_then(|listener| {
        let socket = Socket::new(Domain::for_address(upstream), Type::STREAM, None)?;
        Ok((listener.local_addr()?, listener, socket))
    });
    let (address, _listener, socket) = opened.map_err(system("open a socket for the upstream"))?;
    make_transparent(&socket, upstream).map_err(failed(
        "That needs CAP_NET_RAW: run as root, or give the systemd unit the drop-in transparent.conf, \
         as admin.md describes"
            .into(),
    ))?;
    let connected = socket
        .bind(&SocketAddr::new(foreign, 0).into())
        .and_then(|()| socket.connect_timeout(&address.into(), Duration::from_millis(500)));
    connected.map_err(failed(format!(
        "The server's replies are not routed back to the gateway: run `{ip} rule add from {loopback} \
         iif lo table 20049 priority 20049` and `{ip} route add local {any} dev lo table 20049`"
    )))
}

/// The PROXY protocol's version 2 header, for a TCP connection from `client` to `upstream`.
pub(super) fn proxy_header(client: SocketAddr, upstream: SocketAddr) -> Vec<u8> {
    const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
    const VERSION_2_PROXY: u8 = 0x21;
    const TCP_OVER_IPV4: u8 = 0x11;
    const TCP_OVER_IPV6: u8 = 0x21;
    // Both addresses have to be of one family, and it is the client's that matters.
    let (family, addresses) = match (client.ip(), upstream.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            (TCP_OVER_IPV4, [from.octets(), to.octets()].concat())
        }
        (IpAddr::V4(from), _) => (TCP_OVER_IPV4, [from.octets(), [0; 4]].concat()),
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            (TCP_OVER_IPV6, [from.octets(), to.octets()].concat())
        }
        (IpAddr::V6(from), IpAddr::V4(to)) => {
            (TCP_OVER_IPV6, [from.octets(), to.to_ipv6_mapped().octets()].concat())
        }
    };
    let ports = [client.port(), upstream.port()].map(u16::to_be_bytes).concat();
    let length = (addresses.len() + ports.len()) as u16;
    [SIGNATURE, &[VERSION_2_PROXY, family], &length.to_be_bytes(), &addresses, &ports].concat()
}
