//! The command, run as a user runs it. Everything is on loopback addresses of the test's own.

mod bench;
mod json;
#[path = "../../../nfsd/tests/nfsd/machine.rs"]
mod machine;
mod nfsd;
mod reconnect;
mod relay;
mod run;
mod shortages;
mod snapshot;
mod support;
