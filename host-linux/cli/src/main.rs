//! The `nfsrdma` command.

#![forbid(unsafe_code)]

mod address;
mod arguments;
mod bench;
mod exit;
mod failure;
mod flags;
mod latency;
mod manual;
mod nfsd;
mod output;
mod ping;
mod relay;
mod run;

use arguments::{Arguments, Command};
use clap::CommandFactory;
use failure::Failure;
use output::Output;
use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == nfsrdma_soft::WATCHER_NAME) {
        return nfsrdma_soft::run_watcher().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let Arguments { command, json, verbose } = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && Arguments::seem_to_want_json() => {
            let text = error.to_string();
            let text = text.trim_start_matches("error: ").trim_end();
            return Output::start(true, 0).fail(&Failure::Usage(text.into()));
        }
        Err(error) => error.exit(),
    };
    let output = Output::start(json, verbose);
    let result = match command {
        Command::Gateway(gateway) => gateway.run(),
        Command::Proxy(proxy) => proxy.run(),
        Command::Ping(ping) => ping.run(&output),
        Command::Bench(bench) => bench.run(&output),
        Command::Run(run) => run.run(),
        Command::Nfsd(nfsd) => return nfsd.run(&output, json),
        Command::Doctor(target) => return target.doctor(&output, json),
        Command::Completions { shell } => output.report(&shell.completions().trim_end()),
        Command::ManPages { dir } => manual::write_man_pages(Arguments::command(), &dir),
    };
    result.map_or_else(|failure| output.fail(&failure), |()| ExitCode::SUCCESS)
}
