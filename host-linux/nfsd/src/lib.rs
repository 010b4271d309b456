//! The RDMA listener of Linux's NFS server.
//!
//! [`enable`] adds it once nfsd has threads and an RDMA port is active; the rule is
//! [`nfsrdma_core::listener`]. [`status`] and [`doctor`] change nothing, and say what is wrong and
//! what to do about it. Everything is read from `/proc`, `/sys` and `/etc`: rdma-core is not needed.
//!
//! ```no_run
//! let mut options = nfsrdma_nfsd::Options::default();
//! options.wait = std::time::Duration::from_secs(30);
//! println!("listening on port {}", nfsrdma_nfsd::enable(&options)?.port);
//! # Ok::<(), nfsrdma_nfsd::Error>(())
//! ```

#![forbid(unsafe_code)]
#![deny(missing_debug_implementations)]

mod conf;
mod control;
mod devices;
mod diagnose;
mod enable;
mod error;
mod finding;
mod gateway;
mod program;
mod report;
mod root;
mod survey;
mod system;

pub use control::Listener;
pub use devices::{Device, Gid, Interface, Port};
pub use enable::{Enabled, enable};
pub use error::{Error, ErrorKind};
pub use finding::{Finding, Severity};
#[doc(hidden)]
pub use gateway::Gateway;
pub use nfsrdma_core::listener::Outcome;
pub use report::Report;
pub use survey::{doctor, status};
pub use system::{Memlock, Module, ModuleState};

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// Which listener is meant, and how to add it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The RDMA port. By default nfs.conf decides; if it says nothing, the port is 20049.
    pub port: Option<NonZeroU16>,
    /// How long [`enable`] waits for what is missing. By default it does not.
    pub wait: Duration,
    /// Makes [`enable`] check everything, and change nothing.
    pub dry_run: bool,
    /// Ends a wait when it is set, as by a signal.
    pub stop: Arc<AtomicBool>,
    /// The folder in which every file and program is looked for. The default is `/`.
    pub root: PathBuf,
    /// The gateways that [`doctor`] is to take into account.
    #[doc(hidden)]
    pub gateways: Vec<Gateway>,
}

impl Default for Options {
    fn default() -> Self {
        let (port, wait, dry_run, stop) = Default::default();
        Self { port, wait, dry_run, stop, root: "/".into(), gateways: Vec::new() }
    }
}

impl Options {
    /// Sets the port from the text that `rpc.nfsd` has for it: a number or a service name.
    /// `nfsrdma` is 20049 even where `/etc/services` lacks it. Set `root` first.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotWanted`] for a word such as `n`, which `rpc.nfsd` passes on from `rdma=n`, and
    /// [`ErrorKind::Invalid`] for what is no port.
    pub fn set_port(&mut self, text: &str) -> Result<(), Error> {
        self.port = Some(conf::given_port(root::Root::new(&self.root)?, text)?);
        Ok(())
    }
}
