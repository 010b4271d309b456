//! `nfsrdma gateway` and `nfsrdma proxy`.

mod config;
mod flags;
mod reload;

pub use config::ConfigFile;
pub use flags::{Gateway, Proxy};

use crate::address::HostPort;
use crate::failure::Failure;
use crate::flags::{SOFT, stop_signal};
use crate::monitor::{self, Kind, Monitored};
use crate::output::Output;
use flags::{Common, IdentityMode, Origin};
use nfsrdma_rpc::operation::{HEADER_ROOM, Settings};
use nfsrdma_rpc::{NFS_PORT, Nfs, Options, Relay, Upstream};
use reload::Reloader;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

const TCP_NFS_PORT: u16 = 2049;
/// The largest READ or WRITE that Linux's nfsd offers.
const DEFAULT_TRANSFER: u32 = 4 << 20;

/// What a gateway or a proxy has been asked to do.
pub struct Setup {
    kind: Kind,
    listen: Option<HostPort>,
    upstream: Vec<HostPort>,
    origin: Origin,
    common: Common,
}

impl From<Gateway> for Setup {
    fn from(Gateway { listen, upstream, origin, common }: Gateway) -> Self {
        Self { kind: Kind::Gateway, listen, upstream, origin, common }
    }
}

impl From<Proxy> for Setup {
    fn from(Proxy { listen, upstream, common }: Proxy) -> Self {
        Self { kind: Kind::Proxy, listen, upstream, origin: Origin::default(), common }
    }
}

pub fn is_on_this_machine(mut address: SocketAddr) -> bool {
    address.set_port(0);
    UdpSocket::bind(address).is_ok()
}

impl Setup {
    fn options(&self) -> Options {
        let mut options = self.common.device.options(&Nfs);
        self.common.admission.apply(&mut options);
        // Linux's clients keep to 1 MiB, so by default larger messages get no more memory than that
        // needs, and go one at a time.
        options.usual_message = self.common.max_message.is_none().then_some(options.max_message);
        options.max_message = self.common.max_message.unwrap_or(DEFAULT_TRANSFER) + HEADER_ROOM;
        options
    }

    /// Refuses what the flags' own parsers cannot see.
    fn check(&self, file: Option<&ConfigFile>) -> Result<&HostPort, Failure> {
        let usage = |key, text: &str| ConfigFile::blame(file, key, Failure::Usage(text.into()));
        let has_source = !self.origin.source.is_empty() || self.common.device.bind().is_some();
        if self.origin.identity == IdentityMode::Transparent && has_source {
            let text = "the transparent identity connects from each client's address, so it cannot \
                        go with a source or bind address";
            return Err(usage("identity", text));
        }
        if self.upstream.is_empty() {
            return Err(usage("upstream", "the setting `upstream` is missing"));
        }
        self.listen.as_ref().ok_or_else(|| usage("listen", "the setting `listen` is missing"))
    }

    /// The addresses of each `--upstream`.
    fn resolve(&self) -> Vec<Result<Vec<SocketAddr>, Failure>> {
        let bind: Option<IpAddr> = self.common.device.bind().map(|bind| bind.address);
        let resolve = |host: &HostPort| match self.kind {
            Kind::Gateway => host.resolve(TCP_NFS_PORT),
            Kind::Proxy => host.resolve_for(NFS_PORT, bind),
        };
        self.upstream.iter().map(resolve).collect()
    }

    /// As [`Self::resolve`]. A name that has no address is only a warning, if another has.
    fn resolve_some(&self) -> Result<Vec<Vec<SocketAddr>>, Failure> {
        let mut found = self.resolve();
        if found.iter().all(Result::is_err) {
            found.swap_remove(0)?;
        }
        let warn = |failure: &Failure| tracing::warn!("{failure}");
        Ok(found.into_iter().map(|one| one.inspect_err(warn).unwrap_or_default()).collect())
    }

    fn settings(&self, addresses: &[Vec<SocketAddr>]) -> Settings {
        let mut upstream = Upstream::new(addresses.concat());
        let bind = self.common.device.bind();
        upstream.bind = bind.map(|bind| bind.address);
        upstream.zone = bind.map_or(0, |bind| bind.zone);
        upstream.reserved_port = self.origin.resvport;
        upstream.identity = self.origin.identity.into();
        upstream.sources.clone_from(&self.origin.source);
        Settings {
            allow: self.common.admission.networks(),
            upstream,
            max_per_address: self.common.max_connections_per_address.map(|limit| limit as usize),
            call_timeout: self.common.call_timeout,
        }
    }

    fn open(&self, listen: SocketAddr, upstream: &Upstream) -> Result<Relay, Failure> {
        let mut options = self.options();
        let threads = self.common.threads.count;
        if self.kind == Kind::Gateway {
            // A gateway's `--bind` is for TCP, so its zone says nothing about the RDMA side.
            options.zone = 0;
            return Ok(Relay::gateway_on_threads(listen, upstream.clone(), &options, threads)?);
        }
        let open =
            |server: &SocketAddr| Relay::proxy_on_threads(listen, *server, &options, threads);
        let fallback =
            |error| upstream.addresses[1..].iter().find_map(|one| open(one).ok()).ok_or(error);
        Ok(open(&upstream.addresses[0]).or_else(fallback)?)
    }

    pub fn run(self, file: Option<ConfigFile>, output: &Output) -> Result<(), Failure> {
        let stop = stop_signal()?;
        let hangups = reload::catch_sighup()?;
        let kind = self.kind;
        if let Some(file) = &file {
            file.warn_of_overridden();
        }
        let port = if kind == Kind::Gateway { NFS_PORT } else { TCP_NFS_PORT };
        let listen = self.check(file.as_ref())?.resolve_one(port, None);
        let listen =
            listen.map_err(|failure| ConfigFile::blame(file.as_ref(), "listen", failure))?;
        let addresses = self.resolve_some();
        let addresses =
            addresses.map_err(|failure| ConfigFile::blame(file.as_ref(), "upstream", failure))?;
        let metrics = self.common.metrics.as_ref().map(|at| at.resolve_one(0, None)).transpose()?;
        if self.common.check {
            return output.report(&Checked { result: "valid" });
        }

        let settings = self.settings(&addresses);
        let upstream = settings.upstream.addresses[0];
        let relay = self.open(listen, &settings.upstream)?;
        let control = relay.control();
        control.apply(settings)?;
        let device = relay.device();
        let monitored = Monitored {
            kind,
            listen,
            device: device.clone(),
            threads: self.common.threads.count,
            max_connections: self.options().max_connections,
            started: Instant::now(),
            control: control.clone(),
            log: output.log_queue(),
        };
        monitor::start(monitored, metrics)?;
        self.common.admission.log();
        if kind == Kind::Gateway && !is_on_this_machine(upstream) {
            tracing::info!(
                "the upstream is another machine. Clients send NFSv3 locks and Kerberos set-up over \
                 TCP to this address, so those need forwarding: see forward.nft in admin.md"
            );
        }
        Reloader { setup: self, file, addresses, control }.start(hangups)?;
        tracing::info!(%listen, %upstream, %device, "{} listening", kind.name());
        serve(relay, &stop)
    }
}

#[derive(serde::Serialize)]
struct Checked {
    result: &'static str,
}

impl std::fmt::Display for Checked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the settings are valid")
    }
}

fn serve(relay: Relay, stop: &UnixStream) -> Result<(), Failure> {
    // So `systemctl start` returns once clients can connect, and fails if they cannot.
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that the service is ready: {error}");
    }
    let counts_packets = relay.device() == SOFT;
    let totals = relay.run(stop.as_fd())?;
    if !counts_packets {
        tracing::info!("stopped");
        return Ok(());
    }
    for (reason, packets) in totals.drops() {
        tracing::info!(reason = reason.name(), packets, "dropped because {reason}");
    }
    let nfsrdma_core::DeviceCounters { packets_sent, packets_received, packets_resent, .. } =
        totals;
    tracing::info!(packets_sent, packets_received, packets_resent, "stopped");
    Ok(())
}
