//! What `doctor` says about the gateways that run on the machine.

use crate::{Finding, Severity};
use std::net::SocketAddr;

/// A running `nfsrdma gateway`. It is for the command, and is not part of the stable interface.
#[derive(Clone, Debug, Default)]
pub struct Gateway {
    /// Its process ID.
    pub pid: u32,
    /// An address of its upstream that is not this machine's.
    pub remote_upstream: Option<SocketAddr>,
    /// Why its latest attempt to reach the upstream failed, if it did.
    pub upstream_error: Option<String>,
}

impl Gateway {
    pub(crate) fn findings(&self) -> impl Iterator<Item = Finding> {
        let pid = self.pid;
        let running = Finding::error(
            "gateway",
            format_args!(
                "a gateway in process {pid} serves NFS over RDMA, and needs nothing of nfsd's"
            ),
            "see its clients with `nfsrdma status`",
        );
        let down = self.upstream_error.as_ref().map(|error| {
            let message =
                format!("at its latest attempt, the gateway in process {pid} said: {error}");
            Finding::warning("gateway_upstream_down", message, "then try it with `nfsrdma ping`")
        });
        let remote = self.remote_upstream.map(|upstream| {
            Finding::error(
                "gateway_remote_upstream",
                format_args!(
                    "the gateway's upstream {upstream} is another machine, but clients send NFSv3 \
                     locks and Kerberos set-up to this one, over TCP"
                ),
                "unless that is done, forward them with share/nfsrdma/forward.nft, as admin.md describes",
            )
        });
        [running].into_iter().chain(remote).map(|note| note.at(Severity::Note)).chain(down)
    }
}
