//! Settings and limits.

use crate::{Binding, Error, IpNet, Mtu};
use nfsrdma_core::rpc::{Config, Role};
use nfsrdma_core::wire::UDP_PORT;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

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
    /// How long [`crate::Client::call`] waits. The default is 60 s.
    pub call_timeout: Duration,
    /// How often a quiet peer is probed, so that a dead one is noticed. The default is 10 s.
    pub keepalive: Option<Duration>,
    /// A file to record every packet in.
    pub pcap: Option<PathBuf>,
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
            pcap: None,
        }
    }

    pub(crate) fn allows(&self, peer: IpAddr) -> bool {
        let peer = peer.to_canonical();
        self.allow
            .as_ref()
            .is_none_or(|networks| networks.iter().any(|network| network.contains(&peer)))
    }

    pub(crate) fn engine(&self, role: Role) -> Result<Config, Error> {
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
        // Four of the longest messages each way, and their margins.
        config.chunk_memory =
            (self.max_message + self.inline_size.min(1 << 18) * 2).next_multiple_of(1 << 17) * 4;
        config.check()?;
        Ok(config)
    }
}
