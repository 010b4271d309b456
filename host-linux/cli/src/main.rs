//! The `nfsrdma` command.

#![forbid(unsafe_code)]

mod address;
mod bench;
mod failure;
mod flags;
mod latency;
mod nfsd;
mod output;
mod ping;
mod relay;
mod run;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

/// NFS and RPC over RDMA: on a kernel device, or on UDP sockets with no root, module or card.
#[derive(Parser)]
#[command(name = "nfsrdma", version, after_help = [failure::EXIT_CODES, nfsd::EXIT_CODES].join("\n"))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print results, errors and log lines as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Log more; twice to log every dropped packet
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Give a TCP NFS server an RDMA front
    Gateway(relay::Gateway),
    /// Let TCP NFS clients reach an RDMA server
    Proxy(relay::Proxy),
    /// Make NULL calls, and show the latency and what was negotiated
    Ping(ping::Ping),
    /// Move data inline and through every kind of chunk, check it, and show the speed
    Bench(bench::Bench),
    /// Run a program that uses libibverbs or librdmacm on the software device
    Run(run::Run),
    /// Add or check the RDMA listener of the kernel's NFS server
    #[command(subcommand)]
    Nfsd(nfsd::Nfsd),
    /// Show this machine's RDMA devices, modules, limits and NFS listeners, and what is wrong
    Doctor(nfsd::Target),
}

fn main() -> ExitCode {
    let Arguments { command, json, verbose } = Arguments::parse();
    let output = output::Output::start(json, verbose);
    let result = match command {
        Command::Gateway(gateway) => gateway.run(),
        Command::Proxy(proxy) => proxy.run(),
        Command::Ping(ping) => ping.run(&output),
        Command::Bench(bench) => bench.run(&output),
        Command::Run(run) => run.run(),
        Command::Nfsd(nfsd) => return nfsd.run(&output, json),
        Command::Doctor(target) => return target.doctor(&output, json),
    };
    result.map_or_else(|failure| output.fail(&failure), |()| ExitCode::SUCCESS)
}
