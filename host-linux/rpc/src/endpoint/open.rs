//! Opening endpoints, for a server or a client.

use super::Endpoint;
use crate::backend::{self, Local, Opened};
use crate::team::{MAX_THREADS, Member};
use crate::throttle::Throttle;
use crate::zone::with_zone;
use crate::{Error, Options};
use nfsrdma_core::rpc::Role;
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_soft::{Scoped, path_to_scoped};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};

impl Endpoint {
    /// A server's endpoint. The port is the connection manager's, such as 20049.
    pub fn listen(address: SocketAddr, options: &Options) -> Result<Self, Error> {
        Ok(Self::listen_for_threads(address, options, 1)?.remove(0))
    }

    /// A server's endpoints, one for each of 1 to [`MAX_THREADS`] threads. Each new connection goes to
    /// the one that has the fewest, and stays there. They share no lock but for setting connections
    /// up, and [`Options::max_connections`] limits them together.
    ///
    /// The first listens for them all, so they get clients only while it is driven. With
    /// [`Options::pcap`], each of the others adds its number to the file's name.
    pub fn listen_for_threads(
        address: SocketAddr,
        options: &Options,
        threads: usize,
    ) -> Result<Vec<Self>, Error> {
        let listen_port = Some(address.port());
        let address = with_zone(address, options.zone)?.into();
        let local = Local { address, udp_port: options.udp_port, listen_port };
        Self::open(Role::Server, local, options, threads)
    }

    /// As [`Self::listen`], but it accepts every allowed client by itself, so a connection's first
    /// event is `Connected`, `Ready` or `Ended`.
    ///
    /// It is for this project's other crates, and is not part of the stable interface.
    #[doc(hidden)]
    pub fn listen_and_accept(address: SocketAddr, options: &Options) -> Result<Self, Error> {
        Self::listen(address, options).map(Self::accepting_all)
    }

    /// Makes a server's endpoint like one from [`Self::listen_and_accept`].
    #[doc(hidden)]
    pub fn accepting_all(mut self) -> Self {
        self.accepts_all = true;
        self
    }

    /// Keeps forked children from holding its sockets. It is for an endpoint that they could not use
    /// anyway, because a thread drives it.
    #[doc(hidden)]
    pub fn close_on_fork(&mut self) {
        self.backend.close_on_fork();
    }

    /// The descriptors that keep its ports and connections alive.
    #[doc(hidden)]
    pub fn descriptors(&self) -> Vec<std::os::fd::RawFd> {
        self.backend.descriptors()
    }

    /// A client's endpoint, on the address from which `server` is reached.
    ///
    /// The software device shares UDP port 4791 there, or takes a free port if the server is on this
    /// machine. An IPv6 link-local `server` needs [`Options::zone`].
    pub fn client(server: IpAddr, options: &Options) -> Result<Self, Error> {
        Ok(Self::clients(server, options, 1)?.remove(0))
    }

    fn clients(server: IpAddr, options: &Options, threads: usize) -> Result<Vec<Self>, Error> {
        Self::open(Role::Client, local_for(server, options)?, options, threads)
    }

    /// As [`Self::client`], but the zone may also be the scope ID of `server`.
    ///
    /// It is for this project's other crates, and is not part of the stable interface.
    #[doc(hidden)]
    pub fn client_of(server: SocketAddr, options: &Options) -> Result<Self, Error> {
        Ok(Self::clients_of(server, options, 1)?.remove(0))
    }

    /// As [`Self::client_of`], with an endpoint for each thread and one limit for them all.
    #[doc(hidden)]
    pub fn clients_of(
        server: SocketAddr,
        options: &Options,
        threads: usize,
    ) -> Result<Vec<Self>, Error> {
        let (server, options) = with_servers_zone(server, options)?;
        Self::clients(server, &options, threads)
    }

    /// Where a client of `server` has to be, by the routes as they are now.
    pub(crate) fn local_of_client(server: SocketAddr, options: &Options) -> Result<Local, Error> {
        let (server, options) = with_servers_zone(server, options)?;
        local_for(server, &options)
    }

    pub(crate) fn is_at(&self, local: Local) -> bool {
        self.local == local
    }

    /// A further client's endpoint for this thread, which shares this one's limits. Its capture has
    /// the local address after its name, and then the thread's number unless that is 0.
    pub(crate) fn client_beside(
        &self,
        server: SocketAddr,
        options: &Options,
    ) -> Result<Self, Error> {
        let (server, mut options) = with_servers_zone(server, options)?;
        let local = local_for(server, &options)?;
        if let Some(path) = &mut options.pcap {
            let thread = Some(self.team.number()).filter(|nth| *nth > 0);
            let thread = thread.map(|nth| format!(".{nth}")).unwrap_or_default();
            path.as_mut_os_string().push(format!(".{}{thread}", local.address));
        }
        let team = vec![self.team.for_the_same_thread()];
        Ok(Self::open_for(team, Role::Client, local, &options, &self.log)?.remove(0))
    }

    pub(crate) fn open(
        role: Role,
        local: Local,
        options: &Options,
        threads: usize,
    ) -> Result<Vec<Self>, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            let reason = "from 1 to 64";
            return Err(nfsrdma_core::Error::Invalid { field: "threads", reason }.into());
        }
        Self::open_for(Member::team_of(threads), role, local, options, &Throttle::default())
    }

    fn open_for(
        team: Vec<Member>,
        role: Role,
        local: Local,
        options: &Options,
        log: &Throttle,
    ) -> Result<Vec<Self>, Error> {
        let opened = backend::open(local, &options.engine_config(role)?, options, &team)?;
        let device = opened[0].backend.name();
        tracing::debug!(address = %local.address, device, threads = team.len(), "opened an endpoint");
        let endpoint = |(Opened { backend, udp_address }, team)| Self {
            backend,
            local,
            udp_address,
            options: options.clone(),
            team,
            role,
            accepts_all: false,
            waiting_requests: VecDeque::new(),
            next_retry: None,
            connections: FxHashMap::default(),
            reply_copy: Vec::new(),
            events: VecDeque::new(),
            next_keepalive: None,
            needs_flush: false,
            log: log.clone(),
            denials: BTreeMap::new(),
        };
        Ok(opened.into_iter().zip(team).map(endpoint).collect())
    }
}

/// Moves the scope ID of `server` to the options.
fn with_servers_zone(server: SocketAddr, options: &Options) -> Result<(IpAddr, Options), Error> {
    let server = Scoped::from(with_zone(server, options.zone)?);
    let zone = if server.zone == 0 { options.zone } else { server.zone };
    Ok((server.address, Options { zone, ..options.clone() }))
}

fn local_for(server: IpAddr, options: &Options) -> Result<Local, Error> {
    let server = server.to_canonical();
    let source = |bind| path_to_scoped(server, bind, options.zone).map(|path| path.local);
    let address = Scoped::new(source(options.bind)?.to_canonical(), options.zone);
    let same_machine = server.is_loopback() || source(None)? == server;
    // Only our own servers can answer to another port than 4791.
    let server_is_ours = same_machine || options.udp_port != UDP_PORT;
    let udp_port = if server_is_ours { 0 } else { UDP_PORT };
    Ok(Local { address, udp_port, listen_port: None })
}
