//! Fuzz targets: plain functions of bytes, which panic when the core breaks a property.

#![forbid(unsafe_code)]

mod device;
mod files;
mod input;
mod nfs;
mod parsers;
mod rpc;
mod samples;
mod shadow;

use std::collections::BTreeMap;

/// One fuzz target.
pub struct Target {
    /// Its name.
    pub name: &'static str,
    /// Runs one input, and counts the states that it reaches.
    pub run: fn(&[u8], &mut Reached),
    /// Makes an input from a seed, for a short run or a first corpus.
    pub sample: fn(u64) -> Vec<u8>,
}

impl Target {
    /// The target with this name.
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self { name: "parsers", run: parsers::run, sample: samples::message },
            Self { name: "device", run: device::run, sample: samples::script },
            Self { name: "rpc", run: rpc::run, sample: samples::script },
            Self { name: "files", run: files::run, sample: samples::script },
        ];
        all.into_iter().find(|target| target.name == name)
    }
}

/// How often runs have reached each state of interest.
#[derive(Debug, Default)]
pub struct Reached(BTreeMap<&'static str, u64>);

impl Reached {
    /// How often `state` was reached.
    pub fn count(&self, state: &str) -> u64 {
        self.0.get(state).copied().unwrap_or(0)
    }

    fn note(&mut self, state: &'static str) {
        self.note_if(true, state);
    }

    fn note_if(&mut self, reached: bool, state: &'static str) {
        if reached {
            *self.0.entry(state).or_default() += 1;
        }
    }
}
