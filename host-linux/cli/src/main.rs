//! The `nfsrdma` command.

#![forbid(unsafe_code)]

mod address;
mod arguments;
mod bench;
mod exit;
mod failure;
mod files;
mod flags;
mod latency;
mod log_queue;
mod manual;
mod monitor;
mod nfsd;
mod output;
mod ping;
mod relay;
mod run;
mod status;
mod threads;

use arguments::{Arguments, Command};
use clap::CommandFactory;
use failure::Failure;
use output::Output;
use std::process::ExitCode;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == nfsrdma_soft::WATCHER_NAME) {
        return nfsrdma_soft::run_watcher().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let arguments = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && Arguments::seem_to_want_json() => {
            let text = error.to_string();
            let text = text.trim_start_matches("error: ").trim_end();
            return Output::start(true, 0, false).fail(&Failure::Usage(text.into()));
        }
        Err(error) => error.exit(),
    };
    let json = arguments.json;
    let (Arguments { command, json, verbose }, file) = match arguments.with_file() {
        Ok(both) => both,
        Err(failure) => return Output::start(json, 0, false).fail(&failure),
    };
    let is_daemon = match &command {
        Command::Gateway(_) | Command::Proxy(_) => true,
        Command::Bench(bench) => bench.is_server(),
        _ => false,
    };
    let output = Output::start(json, verbose, is_daemon);
    let result = match command {
        Command::Gateway(gateway) => relay::Setup::from(gateway).run(file, &output),
        Command::Proxy(proxy) => relay::Setup::from(proxy).run(file, &output),
        Command::Status(status) => status.run(&output, json),
        Command::Ping(ping) => ping.run(&output),
        Command::Check(check) => check.run(&output),
        Command::Ls(list) => list.run(&output),
        Command::Cp(copy) => copy.run(&output),
        Command::Bench(bench) => bench.run(&output),
        Command::Run(run) => run.run(),
        Command::Raise(raise) => raise.run(),
        Command::Nfsd(nfsd) => return nfsd.run(&output, json),
        Command::Doctor(target) => return target.doctor(&output, json),
        Command::Completions { shell } => output.report(&shell.completions().trim_end()),
        Command::ManPages { dir } => manual::write_man_pages(Arguments::command(), &dir),
    };
    result.map_or_else(|failure| output.fail(&failure), |()| ExitCode::SUCCESS)
}
