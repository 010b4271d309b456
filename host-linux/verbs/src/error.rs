//! Why a kernel device could not be used. Each message names the cause and the remedy.

use nfsrdma_abi::*;
use nfsrdma_core::WorkKind;
use std::ffi::c_int;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// A failure of a kernel device, or of a connection on one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel has no device of this name. It has these.
    #[error("there is no RDMA device {0:?}: {known}", known = match .1.as_slice() {
        [] => "the kernel has none, so load a card's driver or use the device \"soft\"".into(),
        names => format!("the kernel has {}", names.join(", ")),
    })]
    NoSuchDevice(String, Vec<String>),
    /// libibverbs or librdmacm could not be loaded.
    #[error(
        "cannot load rdma-core ({0}): install it (Debian: librdmacm1 and ibverbs-providers), or \
         use the device \"soft\""
    )]
    NoLibrary(String),
    /// The kernel's connection manager could not be opened.
    #[error(
        "cannot open the kernel's RDMA connection manager ({0}): run `modprobe rdma_ucm`, install \
         the device's provider (Debian: ibverbs-providers), and check the access to /dev/infiniband"
    )]
    NoManager(io::Error),
    /// The address is not that of the named device, or of any.
    #[error(
        "{0} is not an address of {device}: use one of its network interface, which `rdma link` \
         names; on InfiniBand that is the IPoIB interface",
        device = .1.as_deref().unwrap_or("a kernel RDMA device")
    )]
    NotOwned(IpAddr, Option<String>),
    /// The device has no address.
    #[error(
        "{0} has no IP address: give one to its network interface, which `rdma link` names; on \
         InfiniBand that is the IPoIB interface, from `modprobe ib_ipoib`"
    )]
    NoAddress(String),
    /// The device cannot carry these connections, for this reason.
    #[error("{0} cannot be used: {1}")]
    Unsuitable(String, &'static str),
    /// Something else has the connection manager's port.
    #[error(
        "RDMA port {} on {} is taken, perhaps by the kernel's NFS server: find out with \
         `rdma resource show cm_id`, and stop that one or use another port",
        .0.port(), .0.ip()
    )]
    PortTaken(SocketAddr),
    /// A connection's memory could not be pinned.
    #[error(
        "cannot pin a connection's {} KiB of memory, and the memlock limit is {} KiB for all of \
         them: raise it with `ulimit -l`, with LimitMEMLOCK=infinity in a systemd unit, or in \
         /etc/security/limits.conf",
        .needed.div_ceil(1024), .limit / 1024
    )]
    #[non_exhaustive]
    MemoryLock {
        /// The bytes that one connection pins.
        needed: u64,
        /// The bytes that the process may pin.
        limit: u64,
    },
    /// The device was removed.
    #[error("the RDMA device {0} was removed")]
    Removed(String),
    /// This port of the device is not active.
    #[error(
        "port {1} of {0} is not active: check its link with `rdma link`, and on InfiniBand that a \
         subnet manager runs"
    )]
    PortDown(String, u8),
    /// A work request failed.
    #[error("{} failed: {} (status {status}, vendor error {vendor:#x})", name(*.kind), cause(*.status))]
    #[non_exhaustive]
    Work {
        /// What the request was. It comes from the request's ID, because a card may not set the
        /// opcode of a failed completion.
        kind: WorkKind,
        /// Its `enum ibv_wc_status`.
        status: u32,
        /// The device's `vendor_err`.
        vendor: u32,
    },
    /// No request completed in this time, and the device had not given up.
    #[error(
        "nothing was acknowledged for {0:?}: the peer is down, unreachable or stuck, or the path to it is badly congested"
    )]
    Stalled(Duration),
    /// A call failed.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    /// A connection's local address has moved to another port or device.
    #[error("our address has moved to another port, as after a bond's failover: connect anew")]
    AddressMoved,
    /// A listener's address has moved, and it could not listen there again, for this reason.
    #[error("cannot listen on {0} again, after that address moved to another port: {1}")]
    ListenerLost(SocketAddr, String),
    /// The software device was chosen on an address whose card, of this name, takes its packets.
    #[error(
        "the software device would receive nothing on {0}, because {1} has RoCEv2 on and takes UDP \
         port 4791 in hardware. Use {1} as the RDMA device, with none of the software device's \
         settings, or use an address on another interface. On mlx5 you can also turn RoCE off: \
         `devlink dev param set DEV name enable_roce value false cmode driverinit`, and then \
         `devlink dev reload DEV`"
    )]
    CardTakesUdpPort(IpAddr, String),
}

/// Whether a call failed for lack of memory, descriptors or table space, so that it may work later.
pub fn is_shortage(error: &io::Error) -> bool {
    use libc::{EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC};
    matches!(error.raw_os_error(), Some(ENOMEM | ENOBUFS | EMFILE | ENFILE | EAGAIN | ENOSPC))
}

impl Error {
    /// Whether it means that the peer has stopped answering.
    pub fn is_no_answer(&self) -> bool {
        matches!(self, Self::Stalled(_) | Self::Work { status: IBV_WC_RETRY_EXC_ERR, .. })
    }

    pub(crate) fn is_shortage(&self) -> bool {
        matches!(self, Self::System(_, cause) if is_shortage(cause))
    }

    /// Whether it is a flush, which only follows from another failure.
    pub(crate) fn is_flush(&self) -> bool {
        matches!(self, Self::Work { status: IBV_WC_WR_FLUSH_ERR, .. })
    }

    /// From `errno`. `doing` completes "cannot ...".
    pub(crate) fn last(doing: &'static str) -> Self {
        Self::System(doing, io::Error::last_os_error())
    }
}

/// Converts the result of a call that fails either with -1 and `errno`, or with the error number of
/// either sign.
pub(crate) fn check(result: c_int, doing: &'static str) -> Result<(), Error> {
    match result {
        0 => Ok(()),
        -1 => Err(Error::last(doing)),
        number => Err(Error::System(doing, io::Error::from_raw_os_error(number.saturating_abs()))),
    }
}

pub(crate) fn system<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error::System(doing, error.into())
}

fn name(kind: WorkKind) -> &'static str {
    match kind {
        WorkKind::Send => "a SEND",
        WorkKind::Write => "a WRITE",
        WorkKind::Read => "a READ",
        _ => "a receive",
    }
}

fn cause(status: u32) -> &'static str {
    match status {
        IBV_WC_LOC_LEN_ERR => "the message is longer than its buffer",
        IBV_WC_LOC_QP_OP_ERR => "the queue pair could not carry it out",
        IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR => "its own memory could not be used",
        IBV_WC_WR_FLUSH_ERR => "the device stopped the queue pair, as after a peer's bad request",
        IBV_WC_BAD_RESP_ERR => "the peer's response did not suit it",
        IBV_WC_REM_INV_REQ_ERR => "the peer's device found a request invalid",
        IBV_WC_REM_ACCESS_ERR => "the peer's key does not open that memory",
        IBV_WC_REM_OP_ERR => "the peer's device could not carry it out",
        IBV_WC_RETRY_EXC_ERR => "the peer is down or unreachable, or its queue pair is gone",
        IBV_WC_RNR_RETRY_EXC_ERR => "the peer had no receive posted",
        _ => "the device reported an error, so see `dmesg`",
    }
}
