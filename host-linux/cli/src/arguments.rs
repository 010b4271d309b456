//! The command line.

use crate::failure::Failure;
use crate::{bench, files, manual, nfsd, ping, relay, run, status};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::path::PathBuf;

/// NFS and RPC over RDMA, on a kernel device or on plain UDP sockets
#[derive(Parser)]
#[command(name = "nfsrdma", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print results, errors and log lines as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    /// Log more; twice to log every dropped packet
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 100)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Give a TCP NFS server an RDMA front
    Gateway(relay::Gateway),
    /// Let TCP NFS clients reach an RDMA server
    Proxy(relay::Proxy),
    /// Show the running gateways and proxies, and what each client is doing
    Status(status::Status),
    /// Make NULL calls, and show the latency and what was negotiated
    Ping(ping::Ping),
    /// Show whether an export works over RDMA, and if not, which step fails and what to do
    Check(files::Check),
    /// List a directory of an NFS over RDMA server, with no mount
    Ls(files::List),
    /// Copy files to or from an NFS over RDMA server, with no mount
    Cp(files::Copy),
    /// Move data inline and through every kind of chunk, check it, and show the speed
    Bench(bench::Bench),
    /// Run a program that uses libibverbs or librdmacm on the software device
    Run(run::Run),
    /// Take the link of a program under `run` down or up, fail its queue pairs, or remove its device
    Raise(run::Raise),
    /// Add or check the RDMA listener of the kernel's NFS server
    #[command(subcommand)]
    Nfsd(nfsd::Nfsd),
    /// Show this machine's RDMA devices, modules, limits and NFS listeners, and what is wrong
    Doctor(nfsd::Target),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Write the man pages into a folder
    ManPages {
        /// The folder, which is made if need be
        dir: PathBuf,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Shell {
    Bash,
    Fish,
    Zsh,
}

impl Shell {
    pub fn completions(self) -> String {
        let shell = match self {
            Self::Bash => clap_complete::Shell::Bash,
            Self::Fish => clap_complete::Shell::Fish,
            Self::Zsh => clap_complete::Shell::Zsh,
        };
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Arguments::command(), "nfsrdma", &mut script);
        String::from_utf8_lossy(&script).into()
    }
}

impl Arguments {
    pub fn read() -> Result<Self, clap::Error> {
        Self::from_arg_matches(&manual::with_help(Self::command()).try_get_matches()?)
    }

    /// Adds the settings of a relay's `--config` file, and returns that too.
    pub fn with_file(self) -> Result<(Self, Option<relay::ConfigFile>), Failure> {
        let path = match &self.command {
            Command::Gateway(gateway) => &gateway.common.config,
            Command::Proxy(proxy) => &proxy.common.config,
            _ => &None,
        };
        match path.as_deref().map(relay::ConfigFile::read).transpose()? {
            Some(file) => Ok((file.arguments()?, Some(file))),
            None => Ok((self, None)),
        }
    }

    /// Whether `--json` is among arguments that clap could not parse.
    pub fn seem_to_want_json() -> bool {
        std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json")
    }
}

#[cfg(test)]
#[path = "../tests/cli/snapshot.rs"]
mod snapshot;

#[cfg(test)]
mod tests {
    use super::*;

    /// One line for each thing that a script may rely on.
    fn promises(command: &clap::Command, lines: &mut Vec<String>) {
        let name = command.get_bin_name().unwrap_or(command.get_name());
        let mut required = Vec::new();
        for argument in command.get_arguments() {
            let flag = match argument.get_long() {
                Some(long) => format!("--{long}"),
                None => format!("argument {}", argument.get_index().unwrap()),
            };
            let mut say = |fact: String| lines.push(format!("{name} {flag}: {fact}"));
            say(format!("{:?}", argument.get_action()));
            if matches!(argument.get_action(), clap::ArgAction::Append) {
                // A flag that can be repeated can also be given once.
                say("Set".into());
            }
            argument.get_short().into_iter().for_each(|short| say(format!("short -{short}")));
            argument.get_value_delimiter().into_iter().for_each(|c| say(format!("split at {c}")));
            if argument.get_action().takes_values() {
                for value in argument.get_possible_values() {
                    say(format!("takes {}", value.get_name()));
                }
                for value in argument.get_default_values() {
                    say(format!("default {}", value.display()));
                }
            }
            required.extend(argument.is_required_set().then_some(flag));
        }
        lines.push(format!("{name} requires: [{}]", required.join(", ")));
        let exits = manual::page(name).exits();
        lines.extend(exits.map(|exit| format!("{name} exit {}: {}", exit.code, exit.name)));
        let others = command.get_subcommands().filter(|other| other.get_name() != "help");
        others.for_each(|other| promises(other, lines));
    }

    #[test]
    fn flags_and_exit_codes_are_kept() {
        let mut command = Arguments::command();
        let mut lines = Vec::new();
        command.build();
        promises(&command, &mut lines);
        snapshot::check("flags.txt", lines);
    }

    #[test]
    fn the_manuals_examples_are_valid() {
        let examples = manual::PAGES.iter().flat_map(|page| page.examples);
        let commands: Vec<_> = examples.filter(|line| line.starts_with("nfsrdma ")).collect();
        assert!(commands.len() >= manual::PAGES.len());
        for line in commands {
            let words = line.split(' ').take_while(|word| !word.starts_with(['&', '>']));
            assert!(Arguments::try_parse_from(words).is_ok(), "{line}");
        }
    }
}
