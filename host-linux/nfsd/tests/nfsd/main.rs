//! The crate on folders that stand for a machine. The lab runs it on real kernels.

mod conf;
mod enable;
mod machine;
mod report;

use nfsrdma_nfsd::{Finding, Options};

fn options(machine: &machine::Machine) -> Options {
    let mut options = Options::default();
    options.root = machine.root().into();
    options
}

fn ids(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| finding.id).collect()
}
