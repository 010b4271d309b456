//! A summary of round-trip times, in bounded memory.

use hdrhistogram::Histogram;
use serde::Serialize;
use std::time::Duration;

pub struct Recorder(Histogram<u64>);

/// In microseconds, to three significant figures.
#[derive(Serialize)]
pub struct Latency {
    pub min: f64,
    pub median: f64,
    pub p99: f64,
    pub max: f64,
}

impl Recorder {
    pub fn new() -> Self {
        const DAY: u64 = 86_400_000_000_000;
        Self(Histogram::new_with_max(DAY, 3).expect("the bounds are valid"))
    }

    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos() as u64);
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("both have the same bounds");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn summary(&self) -> Latency {
        let [min, median, p99, max] =
            [0.0, 0.5, 0.99, 1.0].map(|at| self.0.value_at_quantile(at) as f64 / 1e3);
        Latency { min, median, p99, max }
    }
}
