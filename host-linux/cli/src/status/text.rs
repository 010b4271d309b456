//! The status, for people.

use super::schema::{Client, Relay, Traffic};
use super::{Survey, Unavailable};
use indicatif::HumanBytes;
use std::fmt::{self, Display, Formatter};
use std::time::Duration;

const HEADINGS: [&str; 10] = [
    "CLIENT",
    "AGE",
    "CALLS",
    "RECEIVED",
    "SENT",
    "IN FLIGHT",
    "MEAN",
    "MAX",
    "RESENT",
    "WAITING FOR",
];

/// Any user can make a socket that looks like a relay's, so its text may not reach a terminal as it is.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn age(seconds: f64) -> String {
    humantime::format_duration(duration(seconds.floor())).to_string()
}

fn row(client: &Client) -> [String; HEADINGS.len()] {
    let Traffic { calls, bytes_received, bytes_sent, packets_resent } = client.traffic;
    let micros =
        |time: Option<f64>| time.map_or("-".into(), |time| format!("{:.1?}", duration(time / 1e6)));
    let waiting = client.waiting.as_ref().map(|waiting| {
        format!("{}, since {:.1?}", printable(&waiting.message), duration(waiting.seconds))
    });
    [
        client.address.to_string(),
        age(client.connected_seconds),
        calls.to_string(),
        HumanBytes(bytes_received).to_string(),
        HumanBytes(bytes_sent).to_string(),
        client.calls_in_flight.to_string(),
        micros(client.latency_us.as_ref().map(|latency| latency.mean)),
        micros(client.latency_us.as_ref().map(|latency| latency.max)),
        packets_resent.map_or("-".into(), |packets| packets.to_string()),
        waiting.unwrap_or("-".into()),
    ]
}

impl Display for Relay {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { pid, uid, listen, max_connections, traffic, clients, .. } = self;
        let upstreams: Vec<_> = self.upstreams.iter().map(ToString::to_string).collect();
        let (kind, device) = (self.kind.name(), printable(&self.device));
        writeln!(f, "{kind} at {listen} on device {device}, to {}", upstreams.join(" or "))?;
        write!(
            f,
            "  process {pid} of user {uid}, up for {}; {} of {max_connections} clients; {} calls, {} received, {} sent",
            age(self.uptime_seconds),
            clients.len(),
            traffic.calls,
            HumanBytes(traffic.bytes_received),
            HumanBytes(traffic.bytes_sent),
        )?;
        if let Some(error) = &self.upstream_error {
            write!(f, "\n  at the latest attempt: {}", printable(error))?;
        }
        if clients.is_empty() {
            return Ok(());
        }
        let rows: Vec<_> =
            [HEADINGS.map(String::from)].into_iter().chain(clients.iter().map(row)).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: [usize; HEADINGS.len() - 1] = std::array::from_fn(width);
        for [cells @ .., last] in &rows {
            f.write_str("\n  ")?;
            cells.iter().zip(widths).try_for_each(|(cell, width)| write!(f, "{cell:<width$}  "))?;
            f.write_str(last)?;
        }
        Ok(())
    }
}

impl Display for Survey {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let unavailable = self.unavailable.iter().map(|Unavailable { kind, pid, message }| {
            format!("cannot ask the {} in process {pid}: {}", kind.name(), printable(message))
        });
        let parts: Vec<_> = self.relays.iter().map(Relay::to_string).chain(unavailable).collect();
        if parts.is_empty() {
            return f.write_str("no gateway or proxy is running in this network namespace");
        }
        f.write_str(&parts.join("\n\n"))
    }
}
