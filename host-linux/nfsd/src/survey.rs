//! Looks at a machine, and makes its report.

use crate::conf::Settings;
use crate::control::{self, PORTLIST, THREADS};
use crate::root::Root;
use crate::{Error, ErrorKind, Finding, Gateway, Options, Report, Severity};
use crate::{devices, diagnose, system};
use nfsrdma_core::listener::{Hardware, Server};
use std::num::NonZeroU16;

/// Checks that nfsd serves RDMA: whatever keeps it from that is an error.
///
/// # Errors
///
/// Only if the root is no folder. Anything else is a finding.
pub fn status(options: &Options) -> Result<Report, Error> {
    survey(options, true)
}

/// Checks the machine. What keeps nfsd from serving RDMA is only a note, unless nfs.conf, an RDMA
/// listener or the port in `options` shows that it is meant to. nfs-utils ships its nfs.conf with
/// `rdma=y`, so that counts only where nfsd runs and the kernel has an RDMA device.
///
/// # Errors
///
/// As for [`status`].
pub fn doctor(options: &Options) -> Result<Report, Error> {
    survey(options, false)
}

fn survey(options: &Options, wanted: bool) -> Result<Report, Error> {
    let root = Root::new(&options.root)?;
    let settings = Settings::read(root);
    let port = options.port.map_or(settings.port, Ok);
    let (listeners, threads) = (control::listeners(root), control::threads(root));
    let known_port = port.as_ref().ok().copied();
    let seen = control::observe(listeners.as_deref().unwrap_or_default(), known_port);
    let server = threads.as_ref().ok().map(|threads| control::server(*threads));
    let modules = system::modules(root);

    let mut obstacles = Vec::new();
    obstacles.extend(listeners.as_ref().err().map(|error| Finding::unreadable(PORTLIST, error)));
    obstacles.extend(threads.as_ref().err().map(|error| Finding::unreadable(THREADS, error)));
    obstacles.extend(server.and_then(Finding::of_server));
    let hardware = devices::hardware(root);
    obstacles.extend(Finding::of_hardware(hardware));
    obstacles.extend(diagnose::transport(&modules));
    if let (Some(port), Ok(listeners), false) = (known_port, &listeners, seen.listening) {
        obstacles.push(diagnose::no_listener(port, listeners));
    }

    let mut findings = Vec::new();
    if seen.is_rdma_only() && settings.tcp {
        findings.push(Finding::rdma_only(server.unwrap_or(Server::Running)));
    }
    match port {
        Err(error) if error.kind == ErrorKind::NotWanted && seen.rdma => {
            findings.extend(error.findings.into_iter().map(|off| off.at(Severity::Warning)));
        }
        Err(error) if error.kind == ErrorKind::NotWanted => obstacles.extend(error.findings),
        Err(error) => findings.extend(error.findings),
        Ok(_) => {}
    }
    let could_serve = hardware != Hardware::Absent && server == Some(Server::Running);
    let has_gateway = !options.gateways.is_empty();
    let asked = settings.asked && (!settings.is_stock || could_serve && !has_gateway);
    let wanted = wanted || asked || seen.rdma || options.port.is_some();
    let severity = if wanted { Severity::Error } else { Severity::Note };
    if wanted || !has_gateway {
        findings.extend(obstacles.into_iter().map(|obstacle| obstacle.at(severity)));
    }
    findings.extend(options.gateways.iter().flat_map(Gateway::findings));
    findings.extend(settings.warnings);

    let mut report = Report {
        port: known_port.map(NonZeroU16::get),
        listening: seen.listening,
        threads: threads.ok().flatten(),
        listeners: listeners.unwrap_or_default(),
        devices: devices::all(root),
        modules,
        memlock: system::memlock(root),
        findings,
    };
    report.findings.extend(diagnose::ports(&report.devices));
    report.findings.extend(diagnose::programs(&report));
    report.findings.sort_by_key(|finding| finding.severity);
    Ok(report)
}
