//! Settings and limits.

use crate::{Binding, Dscp, Error, IpNet, Mtu, ScopedNet};
use nfsrdma_core::Timeout;
use nfsrdma_core::rpc::{Config, Role};
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_soft::Scoped;
use nfsrdma_verbs::Machine;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

/// Which RDMA device to use. As text it is `auto`, `soft` or a kernel device's name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The kernel device that owns the local address, or else the software one. A wildcard takes
    /// all kernel devices, if any owns an address. Loopback takes the software device, and so does
    /// setting [`Options::udp_port`], [`Options::mtu`] or [`Options::pcap`], or turning
    /// [`Options::offload`] off.
    #[default]
    Auto,
    /// The software device, on a UDP socket.
    Soft,
    /// The kernel device of this name, such as `mlx4_0` or `rxe0`.
    Kernel(String),
}

impl DeviceChoice {
    /// An address on which this machine reaches itself through the device: a named kernel device's
    /// first, or else loopback.
    pub fn own_address(&self) -> Result<IpAddr, Error> {
        match self {
            Self::Kernel(name) => Ok(nfsrdma_verbs::Host::address_of(&Machine::REAL, name)?),
            _ => Ok(std::net::Ipv4Addr::LOCALHOST.into()),
        }
    }
}

impl From<&str> for DeviceChoice {
    fn from(text: &str) -> Self {
        match text.trim() {
            "auto" => Self::Auto,
            "soft" => Self::Soft,
            name => Self::Kernel(name.into()),
        }
    }
}

/// Settings and limits, for either end.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The RPC program's binding.
    pub binding: &'static dyn Binding,
    /// For a client: the local address. By default the routing table chooses.
    pub bind: Option<IpAddr>,
    /// The server's UDP port, 4791. Only our own clients can reach another; a server takes any
    /// free one for 0.
    pub udp_port: u16,
    /// For a server: the networks that clients may come from. `None`, the default, is all.
    pub allow: Option<Vec<IpNet>>,
    /// The most connections at once, 1 to 65,536. The default is 256.
    pub max_connections: usize,
    /// The most calls outstanding on a connection, 1 to 1024. The default is 32.
    pub credits: u16,
    /// Likewise for callbacks. The default is 4.
    pub back_credits: u16,
    /// The longest inline message: a multiple of 1024, up to 256 KiB. The default is 4096.
    pub inline_size: u32,
    /// The longest RPC message, up to 128 MiB. The default is 1 MiB and 64 KiB.
    pub max_message: u32,
    /// The largest path MTU. By default it is what fits the route.
    pub mtu: Mtu,
    /// How long a client tries to connect. The default is 8 s.
    pub connect_timeout: Duration,
    /// How long [`crate::Client::call`] waits, whatever delays the reply. The default is 60 s.
    pub call_timeout: Duration,
    /// How often a quiet peer is sent a keepalive, a zero-length WRITE, so that a dead one is
    /// noticed. The default is 10 s.
    pub keepalive: Option<Duration>,
    /// For how long the software device polls after a packet, before it sleeps. The default is zero.
    /// With a core to spare, 50 µs saves most wake-ups under load.
    pub busy_poll: Duration,
    /// A file to record every packet in.
    pub pcap: Option<PathBuf>,
    /// The RDMA device. A kernel device's limits may lower the credits and the sizes.
    pub device: DeviceChoice,
    /// The DSCP of the packets that this end sends. By default a server's have the one in each
    /// client's connection request, and a client's have 0, or on a kernel device its port's default.
    pub dscp: Option<Dscp>,
    /// Whether the software device uses UDP GSO and GRO where the kernel has them. The default is on.
    #[doc(alias("gso", "gro"))]
    pub offload: bool,
    /// The interface index for an IPv6 link-local address that has no scope ID of its own:
    /// [`Self::bind`], and the server's in [`crate::Endpoint::client`]. The default is 0, for none.
    #[doc(alias("scope_id", "ifindex"))]
    pub zone: u32,
    /// For a server: further networks that clients may come from, which can have a zone. If there
    /// are any, a client has to be in one of them or in [`Self::allow`].
    pub allow_scoped: Vec<ScopedNet>,
    /// Whether the software device shares its UDP port with this user's other processes and threads,
    /// which takes a thread. The default is on. Turn it off for an endpoint that a forked child is to
    /// go on with, and for a program that must have no threads.
    pub share: bool,
    /// The bytes of chunk buffers for each connection, in each direction, up to 1 GiB. They limit
    /// the long messages that are in flight or kept. The default has room for sixteen of 1 MiB, and
    /// for four of the longest.
    ///
    /// A kernel device pins them all. So there the default is only four of the longest, for a server
    /// or under a memlock limit. A [`crate::Relay`] has that default on any device.
    pub chunk_memory: Option<u32>,
    /// The `nfsrdma` command, if a process of it is to tell the peers when this one dies.
    #[doc(hidden)]
    pub watcher: Option<PathBuf>,
    /// The length that few messages exceed, if that is below [`Self::max_message`]. Memory is then
    /// set aside for four of these, but at least for one of the longest. A reply whose length
    /// cannot be foreseen may be no longer than this.
    #[doc(hidden)]
    pub usual_message: Option<u32>,
    /// Where kernel devices are looked for.
    pub(crate) machine: Machine,
    /// How long a kernel device's connection may complete no work before it is ended. This is
    /// longer than Linux's own retries, which take 15 s.
    pub(crate) stall_timeout: Duration,
    /// How long a server lets a client wait for memory, descriptors or a connection to be closed.
    pub(crate) shortage_timeout: Duration,
    /// For tests: the ACK timeout that a client on the software device asks for.
    pub(crate) ack_timeout: Option<Timeout>,
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options")
            .field("bind", &self.bind)
            .field("udp_port", &self.udp_port)
            .field("allow", &self.allow)
            .field("max_connections", &self.max_connections)
            .field("credits", &self.credits)
            .field("back_credits", &self.back_credits)
            .field("inline_size", &self.inline_size)
            .field("max_message", &self.max_message)
            .field("mtu", &self.mtu)
            .field("connect_timeout", &self.connect_timeout)
            .field("call_timeout", &self.call_timeout)
            .field("keepalive", &self.keepalive)
            .field("busy_poll", &self.busy_poll)
            .field("pcap", &self.pcap)
            .field("device", &self.device)
            .field("dscp", &self.dscp)
            .field("offload", &self.offload)
            .field("zone", &self.zone)
            .field("allow_scoped", &self.allow_scoped)
            .field("share", &self.share)
            .field("chunk_memory", &self.chunk_memory)
            .finish_non_exhaustive()
    }
}

impl Options {
    /// The defaults, for a program with this binding.
    pub fn new(binding: &'static dyn Binding) -> Self {
        let engine = Config::new(Role::Client, binding);
        Self {
            binding,
            bind: None,
            udp_port: UDP_PORT,
            allow: None,
            max_connections: 256,
            credits: engine.credits,
            back_credits: engine.back_credits,
            inline_size: engine.inline_size,
            max_message: engine.max_message,
            mtu: Mtu::M4096,
            connect_timeout: Duration::from_secs(8),
            call_timeout: Duration::from_secs(60),
            keepalive: Some(Duration::from_secs(10)),
            busy_poll: Duration::ZERO,
            pcap: None,
            device: DeviceChoice::Auto,
            dscp: None,
            offload: true,
            zone: 0,
            allow_scoped: Vec::new(),
            share: true,
            chunk_memory: None,
            watcher: None,
            usual_message: None,
            machine: Machine::REAL,
            stall_timeout: Duration::from_secs(30),
            shortage_timeout: Duration::from_secs(25),
            ack_timeout: None,
        }
    }

    /// The first setting in use that only the software device has.
    pub(crate) fn soft_only(&self) -> Option<&'static str> {
        let set = [
            ("udp_port", self.udp_port != UDP_PORT),
            ("mtu", self.mtu != Mtu::M4096),
            ("pcap", self.pcap.is_some()),
            ("offload", !self.offload),
        ];
        set.into_iter().find_map(|(field, set)| set.then_some(field))
    }

    /// The listener's backlog, which has room for some requests that will be refused as too many.
    pub(crate) fn backlog(&self) -> u32 {
        self.max_connections as u32 + 16
    }

    pub(crate) fn allows(&self, peer: SocketAddr) -> bool {
        let peer = Scoped::new(peer.ip().to_canonical(), Scoped::from(peer).zone);
        let in_allow = match &self.allow {
            Some(networks) => {
                networks.iter().any(|network| ScopedNet::from(*network).contains(peer))
            }
            None => self.allow_scoped.is_empty(),
        };
        in_allow || self.allow_scoped.iter().any(|network| network.contains(peer))
    }

    fn usual_len(&self) -> u32 {
        self.usual_message.unwrap_or(u32::MAX).min(self.max_message)
    }

    /// The chunk memory for one message, with twice the inline size to spare.
    fn room_for(&self, len: u32) -> u32 {
        (len.min(128 << 20) + self.inline_size.min(1 << 18) * 2).next_multiple_of(1 << 17)
    }

    /// [`Self::chunk_memory`], with the smaller default.
    pub(crate) fn modest_chunk_memory(&self) -> u32 {
        let default = self.room_for(self.max_message).max(self.room_for(self.usual_len()) * 4);
        self.chunk_memory.unwrap_or(default)
    }

    pub(crate) fn engine_config(&self, role: Role) -> Result<Config, Error> {
        let invalid = |field, reason| Err(nfsrdma_core::Error::Invalid { field, reason }.into());
        if !(1..=1 << 16).contains(&self.max_connections) {
            return invalid("max_connections", "from 1 to 65536");
        }
        if self.max_message > 128 << 20 {
            return invalid("max_message", "at most 128 MiB");
        }
        if self.keepalive.is_some_and(|period| !(1..=86_400_000).contains(&period.as_millis())) {
            return invalid("keepalive", "from 1 ms to a day");
        }
        let mut config = Config::new(role, self.binding);
        config.credits = self.credits;
        config.back_credits = self.back_credits;
        config.inline_size = self.inline_size;
        config.max_message = self.max_message;
        config.max_unknown_reply = self.usual_len();
        let linux_transfer = Config::new(role, self.binding).max_message;
        // A process with 32-bit addresses could not map that much for each of its connections.
        let count = if usize::BITS > 32 { 16 } else { 4 };
        let generous = self.room_for(self.usual_len().min(linux_transfer)) * count;
        config.chunk_memory = self.chunk_memory.unwrap_or(generous.max(self.modest_chunk_memory()));
        config.check()?;
        Ok(config)
    }
}
