//! The thread that reloads the settings on SIGHUP, and resolves the upstream's names anew.

use super::{ConfigFile, Setup};
use crate::address::HostPort;
use crate::arguments::Command;
use crate::failure::Failure;
use nfsrdma_rpc::Error;
use nfsrdma_rpc::operation::Control;
use std::io::{ErrorKind, Read};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::time::Duration;

const RESOLVE_PERIOD: Duration = Duration::from_secs(10);
/// The settings that a reload changes. The others need a restart.
const RELOADED: [&str; 5] =
    ["allow", "upstream", "source", "max-connections-per-address", "call-timeout"];

/// A stream that becomes readable on SIGHUP.
pub fn catch_sighup() -> Result<UnixStream, Failure> {
    let register = || {
        let (hangups, signals) = UnixStream::pair()?;
        signal_hook::low_level::pipe::register(signal_hook::consts::SIGHUP, signals)?;
        Ok(hangups)
    };
    register().map_err(|error| Failure::System("catch signals", error))
}

pub struct Reloader {
    pub setup: Setup,
    pub file: Option<ConfigFile>,
    /// The latest addresses of each `--upstream`.
    pub addresses: Vec<Vec<SocketAddr>>,
    pub control: Control,
}

impl Reloader {
    pub fn start(self, hangups: UnixStream) -> Result<(), Failure> {
        let thread = std::thread::Builder::new().name("nfsrdma-reload".into());
        let started = thread.spawn(move || self.serve(hangups));
        started.map(drop).map_err(|error| Failure::System("start a thread", error))
    }

    fn serve(mut self, mut hangups: UnixStream) {
        loop {
            let has_names = self.setup.upstream.iter().any(HostPort::is_name);
            let timed = hangups.set_read_timeout(has_names.then_some(RESOLVE_PERIOD));
            match timed.and_then(|()| hangups.read(&mut [0; 64])) {
                Ok(_) => self.on_sighup(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.resolve_anew(),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return tracing::error!("cannot wait for SIGHUP any more: {error}"),
            }
        }
    }

    fn on_sighup(&mut self) {
        let Some(file) = self.file.clone() else {
            self.resolve_anew();
            return tracing::info!("SIGHUP: there is no --config file to reload");
        };
        match self.reload(&file) {
            Ok(()) => tracing::info!("reloaded {:?}", file.path()),
            Err(failure) => tracing::error!("the reload has changed nothing: {failure}"),
        }
    }

    fn reload(&mut self, old: &ConfigFile) -> Result<(), Failure> {
        let new = ConfigFile::read(old.path())?;
        // A file that could not start the relay is refused whole.
        let setup_of = |file: &ConfigFile| {
            let setup: Setup = match file.arguments()?.command {
                Command::Gateway(gateway) => gateway.into(),
                Command::Proxy(proxy) => proxy.into(),
                _ => unreachable!("only a relay has --config"),
            };
            setup.check(Some(file))?;
            Ok::<_, Failure>(setup)
        };
        setup_of(&new)?;
        let file = old.updated(&new, &RELOADED);
        let setup = setup_of(&file)?;
        let blame = |key, failure| ConfigFile::blame(Some(&file), key, failure);
        let addresses = setup.resolve_some().map_err(|failure| blame("upstream", failure))?;
        self.control.apply(setup.settings(&addresses)).map_err(|error| {
            let is_of_source = matches!(error, Error::Device(nfsrdma_soft::Error::NotLocal(_)));
            blame(if is_of_source { "source" } else { "upstream" }, error.into())
        })?;
        for key in file.differences(&new) {
            tracing::warn!("`{key}` has changed in {:?}, but that needs a restart", file.path());
        }
        file.warn_of_overridden();
        setup.common.admission.log();
        log_addresses(&addresses);
        self.setup = setup;
        self.file = Some(file);
        self.addresses = addresses;
        Ok(())
    }

    /// A name that cannot be resolved keeps the addresses that it had.
    fn resolve_anew(&mut self) {
        let keep_if_same = |(new, old): (Result<Vec<_>, Failure>, &Vec<SocketAddr>)| match new {
            // A name server may give the same addresses in a new order each time.
            Ok(new) if new.len() != old.len() || new.iter().any(|one| !old.contains(one)) => new,
            _ => old.clone(),
        };
        let found = self.setup.resolve().into_iter().zip(&self.addresses);
        let addresses: Vec<_> = found.map(keep_if_same).collect();
        if addresses == self.addresses {
            return;
        }
        match self.control.apply(self.setup.settings(&addresses)) {
            Ok(()) => log_addresses(&addresses),
            Err(error) => {
                return tracing::warn!("the upstream's new addresses cannot be used: {error}");
            }
        }
        self.addresses = addresses;
    }
}

fn log_addresses(addresses: &[Vec<SocketAddr>]) {
    let all: Vec<_> = addresses.iter().flatten().map(SocketAddr::to_string).collect();
    tracing::info!("new clients go to {}", all.join(", or else "));
}
