//! The kernel's devices as a backend.

use super::{Backend, Channel, Notice, Transport, start};
use crate::{ConnectionId, Error, KernelError, Mtu, Options};
use nfsrdma_core::rpc::Config;
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_core::{DeviceCounters, qp};
use nfsrdma_verbs::{Event, Host, Token};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

pub(super) struct Kernel {
    host: Host,
    name: String,
    config: Config,
    connect_timeout: Duration,
    /// All zero: the device counts its own packets.
    counters: DeviceCounters,
}

fn token(id: ConnectionId) -> Token {
    Token(id.0 as usize)
}

fn id(token: Token) -> ConnectionId {
    ConnectionId(token.0 as u64)
}

impl Kernel {
    pub fn open(
        address: IpAddr,
        name: Option<&str>,
        config: &Config,
        options: &Options,
    ) -> Result<Self, KernelError> {
        // One request can be a whole message, which gets a second for each MiB.
        let patience = options.patience + Duration::from_secs((config.max_message >> 20).into());
        let host = Host::open(&options.machine, address, name, patience)?;
        Ok(Self {
            name: host.devices().collect::<Vec<_>>().join(","),
            host,
            config: *config,
            connect_timeout: options.connect_timeout,
            counters: DeviceCounters::default(),
        })
    }

    fn start(&mut self, id: ConnectionId) -> Result<Transport, Error> {
        let config = self.host.prepare(token(id), &self.config)?;
        let peer = self.private_data(id).to_vec();
        start(&config, self.channel(id), &peer)
    }
}

impl AsFd for Kernel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.host.as_fd()
    }
}

impl Backend for Kernel {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn udp_address(&self) -> SocketAddr {
        SocketAddr::new(self.host.address(), UDP_PORT)
    }

    fn counters(&self) -> &DeviceCounters {
        &self.counters
    }

    fn listen(&mut self, port: u16, backlog: u32) -> Result<(), Error> {
        if port == 0 {
            let (field, reason) = ("port", "0 is not a port");
            return Err(nfsrdma_core::Error::Invalid { field, reason }.into());
        }
        Ok(self.host.listen(port, backlog, &self.config)?)
    }

    fn unlisten(&mut self) {
        self.host.unlisten();
    }

    fn connect(&mut self, server: SocketAddr) -> Result<(ConnectionId, Transport), Error> {
        let server = SocketAddr::new(server.ip().to_canonical(), server.port());
        let id = id(self.host.connect(server, self.connect_timeout)?);
        self.start(id).map(|engine| (id, engine)).inspect_err(|_| self.close(id))
    }

    fn accept(&mut self, id: ConnectionId) -> Result<Transport, Error> {
        let engine = self.start(id)?;
        self.host.accept(token(id))?;
        Ok(engine)
    }

    fn reject(&mut self, id: ConnectionId, private_data: &[u8]) {
        self.host.reject(token(id), private_data);
    }

    fn disconnect(&mut self, id: ConnectionId) {
        self.host.disconnect(token(id));
    }

    fn close(&mut self, id: ConnectionId) {
        self.host.close(token(id));
    }

    fn is_closing(&self) -> bool {
        false
    }

    fn channel(&mut self, id: ConnectionId) -> Option<Channel<'_>> {
        self.host.channel(token(id)).map(Channel::Kernel)
    }

    fn is_connecting(&self, id: ConnectionId) -> bool {
        self.host.is_connecting(token(id))
    }

    fn is_established(&self, id: ConnectionId) -> bool {
        self.host.is_established(token(id))
    }

    fn private_data(&self, id: ConnectionId) -> &[u8] {
        self.host.private_data(token(id))
    }

    fn mtu(&self, id: ConnectionId) -> Option<Mtu> {
        self.host.mtu(token(id))
    }

    fn waiting_for(&self, _: ConnectionId) -> Option<qp::Wait> {
        None
    }

    fn failure(&self, id: ConnectionId, peer: SocketAddr) -> Option<Error> {
        (!self.host.is_ending(token(id))).then_some(Error::Transport(peer, qp::Failure::Stopped))
    }

    fn no_answer(&self, peer: SocketAddr) -> Error {
        Error::NoAnswer(peer)
    }

    fn no_reply(&self, id: ConnectionId, peer: SocketAddr, waited: Duration) -> Error {
        match self.host.sends(token(id)) {
            0 => Error::Timeout(waited, None),
            _ => Error::KernelTransport(peer, KernelError::Stalled(waited)),
        }
    }

    fn receive(&mut self) -> Result<(), Error> {
        Ok(self.host.drive()?)
    }

    fn flush(&mut self) {}

    fn next(&mut self) -> Option<Notice> {
        Some(match self.host.next_event()? {
            Event::Request(token, peer) => Notice::Request(id(token), peer, None),
            Event::Established(token) => Notice::Established(id(token)),
            Event::Completed(token, work, length) => {
                Notice::Completed(id(token), work, Some(length))
            }
            Event::Closed(token, end) => Notice::Closed(id(token), end),
            Event::Failed(token, error) => Notice::Failed(id(token), error),
        })
    }

    fn gone(&self) -> Option<Error> {
        self.host.gone().map(Error::from)
    }

    fn timeout(&self) -> Option<Duration> {
        self.host.timeout()
    }

    fn wait(&self, limit: Option<Duration>) -> Result<(), Error> {
        Ok(self.host.wait(limit)?)
    }
}
