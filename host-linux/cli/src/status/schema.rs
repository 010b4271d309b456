//! A relay's status, as it is sent on its socket and printed by `--json`.

use crate::flags::SOFT;
use crate::monitor::{Kind, Monitored};
use nfsrdma_rpc::operation::{ClientReport, Histogram, Report};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

#[derive(Serialize, Deserialize)]
pub struct Relay {
    pub kind: Kind,
    pub pid: u32,
    /// The asking end fills this in, from the socket.
    pub uid: u32,
    pub listen: SocketAddr,
    pub device: String,
    pub threads: usize,
    pub uptime_seconds: f64,
    pub upstreams: Vec<SocketAddr>,
    pub upstream_error: Option<String>,
    pub max_connections: usize,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub clients: Vec<Client>,
}

#[derive(Serialize, Deserialize)]
pub struct Traffic {
    pub calls: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub packets_resent: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Client {
    pub address: SocketAddr,
    pub upstream: SocketAddr,
    pub connected_seconds: f64,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub calls_in_flight: usize,
    pub latency_us: Option<Latency>,
    pub waiting: Option<Waiting>,
}

#[derive(Serialize, Deserialize)]
pub struct Latency {
    pub mean: f64,
    pub max: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub reason: String,
    pub seconds: f64,
    pub message: String,
}

impl Relay {
    pub fn new(relay: &Monitored, report: Report) -> Self {
        let Report { upstreams, upstream_error, totals, mut clients } = report;
        clients.sort_by_key(|client| client.client);
        Self {
            kind: relay.kind,
            pid: std::process::id(),
            uid: 0,
            listen: relay.listen,
            device: relay.device.clone(),
            threads: relay.threads,
            uptime_seconds: relay.started.elapsed().as_secs_f64(),
            upstreams,
            upstream_error,
            max_connections: relay.max_connections,
            traffic: Traffic {
                calls: totals.latency.iter().map(|times| times.count).sum(),
                bytes_received: totals.bytes_received,
                bytes_sent: totals.bytes_sent,
                packets_resent: (relay.device == SOFT).then_some(totals.device.packets_resent),
            },
            clients: clients.into_iter().map(Client::from).collect(),
        }
    }
}

impl From<ClientReport> for Client {
    fn from(report: ClientReport) -> Self {
        let ClientReport { bytes_received, bytes_sent, packets_resent, .. } = report;
        let Histogram { count, sum, max, .. } = report.latency;
        Self {
            address: report.client,
            upstream: report.upstream,
            connected_seconds: report.age.as_secs_f64(),
            traffic: Traffic { calls: count, bytes_received, bytes_sent, packets_resent },
            calls_in_flight: report.in_flight,
            latency_us: (count > 0).then(|| Latency {
                mean: sum.as_secs_f64() * 1e6 / count as f64,
                max: max.as_secs_f64() * 1e6,
            }),
            waiting: report.waiting.map(|waiting| Waiting {
                reason: waiting.reason.name().into(),
                seconds: waiting.waited.as_secs_f64(),
                message: waiting.text,
            }),
        }
    }
}
