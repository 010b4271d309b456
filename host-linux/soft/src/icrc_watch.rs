//! Warning of packets that fail their ICRC, while they arrive.

use crate::Scoped;
use nfsrdma_core::wire::Envelope;
use nfsrdma_core::{DeviceCounters, DropReason, Instant};
use std::net::IpAddr;
use std::time::Duration;

/// The least time between two warnings, since anyone can send such packets.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct IcrcWatch {
    pub last_source: Option<IpAddr>,
    /// The core's count of ICRC failures when it last dropped a packet.
    failures: u64,
    last_warning: Option<Instant>,
}

impl IcrcWatch {
    /// Takes the envelope of a batch from which the core has dropped packets. Returns whether any
    /// failed its ICRC: the core names only the last drop's reason, so its counter must tell.
    pub fn on_drop(&mut self, now: Instant, envelope: &Envelope, totals: &DeviceCounters) -> bool {
        let failures = totals.dropped(DropReason::BadIcrc);
        if failures == self.failures {
            return false;
        }
        self.failures = failures;
        self.last_source = Some(envelope.source);
        if self.last_warning.is_none_or(|last| now.since(last) >= WARNING_INTERVAL) {
            self.last_warning = Some(now);
            let source = Scoped::new(envelope.source, envelope.zone);
            tracing::warn!(
                bad_icrc = failures,
                "packets from {source} arrive with a wrong ICRC and are dropped. The likely cause \
                 is NAT, which RoCE cannot cross: use a path that keeps addresses and ports unchanged"
            );
        }
        true
    }
}
