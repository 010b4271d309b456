//! Explores every state of real queue pairs, connections and RPC engines, within small bounds.
//!
//! `nfsrdma-models [WORD]` runs the checks whose names have that word.

mod cm;
mod devices;
mod explore;
mod listener;
mod rc;
mod rpc;
mod sharing;

use std::process::ExitCode;

fn main() -> ExitCode {
    if !cfg!(debug_assertions) {
        eprintln!("this build leaves the core's invariants out: use --profile checked");
        return ExitCode::FAILURE;
    }
    let mut run = explore::Run::new(std::env::args().nth(1).unwrap_or_default());
    rc::check(&mut run);
    cm::check(&mut run);
    rpc::check(&mut run);
    listener::check(&mut run);
    sharing::check(&mut run);
    println!("models: {} passed, {} failed", run.passed, run.failed);
    if run.failed == 0 && run.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
