//! The kernel's devices as a backend.

use super::{Backend, Cause, Channel, Engine, Event, Local, Opened, QpStatus, start_engine};
use crate::team::Chooser;
use crate::{ConnectionId, Denial, Dscp, Error, KernelError, Options};
use memmap2::MmapRaw;
use nfsrdma_core::rpc::{Config, Role};
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_core::{DeviceCounters, qp};
use nfsrdma_soft::Scoped;
use nfsrdma_verbs::{self as verbs, Host, Token};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) struct Kernel {
    host: Host,
    config: Config,
    connect_timeout: Duration,
    /// All zero: the device counts its own packets.
    counters: DeviceCounters,
    /// The devices' names, as they were when it was opened or last listened anew.
    name: String,
}

fn token(id: ConnectionId) -> Token {
    Token(id.0 as usize)
}

fn id(token: Token) -> ConnectionId {
    ConnectionId(token.0 as u64)
}

fn device_names(host: &Host) -> String {
    host.devices().collect::<Vec<_>>().join(",")
}

impl Kernel {
    /// Opens the device. Unlike an error from [`start`], one from here may let the caller
    /// fall back to the software device.
    pub fn open(
        address: Scoped,
        name: Option<&str>,
        config: &Config,
        options: &Options,
    ) -> Result<Self, KernelError> {
        // One work request can carry a whole message, so allow a further second for each MiB.
        let transfer_time = Duration::from_secs((config.max_message >> 20).into());
        let stall_timeout = options.stall_timeout + transfer_time;
        let mut host = Host::open(&options.machine, address.with_port(0), name, stall_timeout)?;
        host.set_traffic_class(options.dscp.map(Dscp::traffic_class));
        // All of an arena is pinned, which a server does for each client, and memlock may limit.
        let mut config = *config;
        if config.role == Role::Server || options.machine.has_memlock_limit() {
            config.chunk_memory = options.modest_chunk_memory();
        }
        Ok(Self {
            name: device_names(&host),
            host,
            config,
            connect_timeout: options.connect_timeout,
            counters: DeviceCounters::default(),
        })
    }

    fn start_engine(&mut self, id: ConnectionId) -> Result<Engine, Error> {
        let config = self.host.prepare(token(id), &self.config)?;
        let private_data = self.host.private_data(token(id)).to_vec();
        start_engine(&config, self.channel(id), &private_data)
    }
}

/// Has the first listen for them all, if they are a server's.
pub(super) fn start(
    mut kernels: Vec<Kernel>,
    local: Local,
    options: &Options,
    mut chooser: Chooser,
) -> Result<Vec<Opened>, Error> {
    if let (Some(port), [first, others @ ..]) = (local.listen_port, &mut kernels[..]) {
        // `rdma_bind_addr` would choose a port, which no client could know.
        if port == 0 {
            let reason = "0 is not a port";
            return Err(nfsrdma_core::Error::Invalid { field: "port", reason }.into());
        }
        let others = others.iter_mut().map(|other| &mut other.host);
        first.host.share_requests(others, Box::new(move || chooser.choose(None)))?;
        first.host.listen(port, options.backlog(), &first.config)?;
    }
    let udp_address = local.address.with_port(UDP_PORT);
    Ok(kernels
        .into_iter()
        .map(|kernel| Opened { udp_address, backend: Box::new(kernel) })
        .collect())
}

impl AsFd for Kernel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.host.as_fd()
    }
}

impl Backend for Kernel {
    fn connect(&mut self, server: SocketAddr) -> Result<(ConnectionId, Engine), Error> {
        let id = id(self.host.connect(server, self.connect_timeout)?);
        self.start_engine(id).map(|engine| (id, engine)).inspect_err(|_| self.close(id))
    }

    fn accept(&mut self, id: ConnectionId) -> Result<Engine, Error> {
        let engine = self.start_engine(id)?;
        self.host.accept(token(id))?;
        Ok(engine)
    }

    /// Destroying a request's CM ID sends a REJ, so librdmacm has no way to drop it.
    fn drop_request(&mut self, _: ConnectionId) -> bool {
        false
    }

    fn disconnect(&mut self, id: ConnectionId, denial: Option<Denial>) {
        match denial {
            Some(denial) => self.host.reject(token(id), &denial.encode()),
            None => self.host.disconnect(token(id)),
        }
    }

    fn close(&mut self, id: ConnectionId) {
        self.host.close(token(id));
    }

    /// The descriptors are librdmacm's.
    fn close_on_fork(&mut self) {}

    fn descriptors(&self) -> Vec<RawFd> {
        self.host.descriptors()
    }

    /// There is nothing to wait for: the kernel finishes the disconnections by itself.
    fn shut_down(&mut self, _: Instant) {
        self.host.unlisten();
    }

    fn channel(&mut self, id: ConnectionId) -> Option<Channel<'_>> {
        self.host.channel(token(id)).map(Channel::Kernel)
    }

    fn arena(&self, id: ConnectionId) -> Option<Arc<MmapRaw>> {
        self.host.arena(token(id)).cloned()
    }

    fn query(&self, id: ConnectionId) -> QpStatus {
        QpStatus {
            path_mtu: self.host.mtu(token(id)),
            waiting_for: None,
            counters: None,
            has_unacknowledged_sends: self.host.sends(token(id)) > 0,
            refuses_invalidation: self.host.refuses_invalidation(token(id)),
            failure: (!self.host.is_ending(token(id))).then_some(qp::Failure::Stopped),
        }
    }

    fn counters(&self) -> &DeviceCounters {
        &self.counters
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn listener_failure(&self) -> Option<KernelError> {
        self.host.listener_failure()
    }

    fn receive(&mut self) -> Result<(), Error> {
        Ok(self.host.drive()?)
    }

    /// A kernel device sends a work request as soon as it is posted.
    fn flush(&mut self) {}

    fn next_event(&mut self) -> Option<Event> {
        Some(match self.host.next_event()? {
            verbs::Event::Request(token, peer) => Event::Request(id(token), peer, None),
            verbs::Event::Established(token) => {
                Event::Established(id(token), self.host.private_data(token).into())
            }
            verbs::Event::Completed(token, work, length) => {
                Event::Completed(id(token), work, Some(length))
            }
            verbs::Event::Closed(token, end) => {
                let denial = Denial::decode(self.host.private_data(token));
                Event::Ended(id(token), Cause::Cm(end, denial))
            }
            verbs::Event::Failed(token, error) => Event::Ended(id(token), Cause::Kernel(error)),
            verbs::Event::ListenerMoved(limit) => {
                tracing::warn!(
                    "the listener's address has moved to another port, as after a bond's failover: \
                     trying to listen again, for up to {limit:?}"
                );
                return self.next_event();
            }
            verbs::Event::ListeningAgain => {
                self.name = device_names(&self.host);
                tracing::info!(device = self.name, "listening again");
                return self.next_event();
            }
        })
    }

    fn timeout(&self) -> Option<Duration> {
        self.host.timeout()
    }
}
