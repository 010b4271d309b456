//! The Prometheus metrics. No label has a value that a peer chooses, so the series are a fixed set.

use super::Monitored;
use crate::flags::SOFT;
use nfsrdma_core::DropReason;
use nfsrdma_rpc::operation::{Awaited, BUCKETS, Counts, Histogram, Report, Totals};
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use std::io;

#[derive(Default)]
struct Families(Vec<MetricFamily>);

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pair = |(name, value): &(&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value((*value).into());
        pair
    };
    Metric::from_label(labels.iter().map(pair).collect())
}

fn counter(labels: &[(&str, &str)], value: u64) -> Metric {
    let (mut metric, mut counter) = (labelled(labels), proto::Counter::default());
    counter.set_value(value as f64);
    metric.set_counter(counter);
    metric
}

fn gauge(labels: &[(&str, &str)], value: f64) -> Metric {
    let (mut metric, mut gauge) = (labelled(labels), proto::Gauge::default());
    gauge.set_value(value);
    metric.set_gauge(gauge);
    metric
}

fn histogram((kind, times): (&str, &Histogram)) -> Metric {
    let mut so_far = 0;
    let bucket = |(bound, count): (u64, u64)| {
        let mut bucket = proto::Bucket::default();
        so_far += count;
        bucket.set_cumulative_count(so_far);
        bucket.set_upper_bound(bound as f64 / 1e6);
        bucket
    };
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(BUCKETS.into_iter().zip(times.buckets).map(bucket).collect());
    histogram.set_sample_count(times.count);
    histogram.set_sample_sum(times.sum.as_secs_f64());
    let mut metric = labelled(&[("kind", kind)]);
    metric.set_histogram(histogram);
    metric
}

impl Families {
    fn add(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = Metric>,
    ) {
        let mut family = MetricFamily::default();
        family.set_name(format!("nfsrdma_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(all.into_iter().collect());
        self.0.push(family);
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.add(MetricType::GAUGE, name, help, [gauge(&[], value)]);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.add(MetricType::COUNTER, name, help, [counter(&[], value)]);
    }

    fn by_reason(&mut self, name: &str, help: &str, counts: &Counts) {
        let all = counts.iter().map(|(reason, count)| counter(&[("reason", reason)], *count));
        self.add(MetricType::COUNTER, name, help, all);
    }

    fn add_state(&mut self, relay: &Monitored, report: &Report) {
        let labels = [
            ("device", &*relay.device),
            ("kind", relay.kind.name()),
            ("version", env!("CARGO_PKG_VERSION")),
        ];
        self.add(MetricType::GAUGE, "info", "What is running.", [gauge(&labels, 1.0)]);
        self.gauge(
            "uptime_seconds",
            "The time since it started.",
            relay.started.elapsed().as_secs_f64(),
        );
        let help = "0 if the latest attempt reached none of the upstream's addresses.";
        self.gauge("upstream_reachable", help, report.upstream_error.is_none().into());
        self.gauge("clients", "Clients that are connected.", report.clients.len() as f64);
        self.gauge("max_clients", "The limit of --max-connections.", relay.max_connections as f64);
        let in_flight: usize = report.clients.iter().map(|client| client.in_flight).sum();
        self.gauge("calls_in_flight", "Calls that have no reply yet.", in_flight as f64);
        let longest = |reason: &&str| {
            let waits = report.clients.iter().filter_map(|client| client.waiting.as_ref());
            let waited = waits.filter(|wait| wait.reason.name() == *reason).map(|wait| wait.waited);
            gauge(&[("reason", reason)], waited.max().unwrap_or_default().as_secs_f64())
        };
        let help = "The longest time for which a client has been waiting, by what it waits for.";
        self.add(
            MetricType::GAUGE,
            "longest_wait_seconds",
            help,
            Awaited::NAMES.iter().map(longest),
        );
    }

    fn add_totals(&mut self, totals: &Totals) {
        self.counter("connections_total", "Clients that were admitted.", totals.connections);
        self.by_reason("refusals_total", "Clients that were refused.", &totals.refusals);
        self.by_reason("disconnections_total", "Clients that have gone.", &totals.endings);
        let help = "Attempts to connect to an upstream address that failed.";
        self.counter("upstream_failures_total", help, totals.upstream_failures);
        let latency = Totals::KINDS.into_iter().zip(&totals.latency).map(histogram);
        let help = "The time from a call's arrival until its reply was passed on.";
        self.add(MetricType::HISTOGRAM, "call_duration_seconds", help, latency);
        self.counter("callbacks_total", "Callbacks that were answered.", totals.callbacks);
        self.counter("received_bytes_total", "RPC messages from clients.", totals.bytes_received);
        self.counter("sent_bytes_total", "RPC messages to clients.", totals.bytes_sent);
        self.by_reason(
            "dropped_messages_total",
            "RPC messages that were not passed on.",
            &totals.dropped,
        );
        let help = "NFSv3 READ replies that were given the attributes that they lacked.";
        self.counter("read_attributes_added_total", help, totals.attributes_added);
        let help = "NFSv3 READ replies that were passed on without attributes.";
        self.counter("read_attributes_missing_total", help, totals.attributes_missing);
    }

    fn add_packets(&mut self, device: &nfsrdma_core::DeviceCounters) {
        self.counter("sent_packets_total", "RoCE packets sent.", device.packets_sent);
        self.counter("received_packets_total", "RoCE packets received.", device.packets_received);
        self.counter("resent_packets_total", "RoCE packets retransmitted.", device.packets_resent);
        let help = "CNPs sent in answer to ECN marks.";
        self.counter("congestion_notices_total", help, device.congestion_notices_sent);
        let drops = DropReason::ALL.iter().map(|reason| (reason.name(), device.dropped(*reason)));
        self.by_reason(
            "dropped_packets_total",
            "RoCE packets that were dropped.",
            &drops.collect(),
        );
    }
}

pub fn text(relay: &Monitored, report: &Report) -> io::Result<String> {
    let mut families = Families::default();
    families.add_state(relay, report);
    families.add_totals(&report.totals);
    let dropped = relay.log.as_ref().map_or(0, |log| log.dropped());
    families.counter(
        "dropped_log_lines_total",
        "Lines that standard error had no room for.",
        dropped,
    );
    if relay.device == SOFT {
        families.add_packets(&report.totals.device);
    }
    prometheus::TextEncoder::new().encode_to_string(&families.0).map_err(io::Error::other)
}
