//! The command, run as a user runs it. Everything is on loopback addresses of the test's own.

mod bench;
mod chain;
mod config;
mod files;
mod identity;
mod json;
#[path = "../../../nfsd/tests/nfsd/machine.rs"]
mod machine;
mod monitoring;
mod nfs;
mod nfsd;
mod reconnect;
mod relay;
mod run;
mod shortages;
mod snapshot;
mod soak;
mod support;
mod waits;
