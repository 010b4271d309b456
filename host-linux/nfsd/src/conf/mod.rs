//! What nfs.conf asks for, as `rpc.nfsd` would understand it.

mod files;
mod order;
mod syntax;

use crate::root::Root;
use crate::{Error, ErrorKind, Finding};
use files::{Files, Value, invalid};
use std::num::NonZeroU16;

const DEFAULT_PORT: NonZeroU16 = NonZeroU16::new(20049).unwrap();
const MAX_VARIABLES: usize = 16;
const PORT_REMEDY: &str = "write a number from 1 to 65535, or a name from /etc/services";

pub struct Settings {
    /// The port to listen on, or why there is none.
    pub port: Result<NonZeroU16, Error>,
    /// RDMA is turned on explicitly.
    pub asked: bool,
    /// It is turned on for port 20049, which nfs-utils' own nfs.conf does on every machine.
    pub is_stock: bool,
    /// TCP is not turned off.
    pub tcp: bool,
    pub warnings: Vec<Finding>,
}

impl Settings {
    pub fn read(root: Root) -> Self {
        let mut files = Files::default();
        let loaded = files.load(root).map_err(|finding| Error::new(ErrorKind::Invalid, finding));
        let port = loaded.and_then(|()| wanted_port(root, &files));
        let tcp = get(&files, "tcp").ok().flatten().and_then(|value| boolean(&value.text));
        if let (Ok(_), Some(host)) = (&port, files.nfsd.get("host").cloned()) {
            let message = "host= does not limit the RDMA listener, which takes every address";
            files.warn(host.place, message, "limit its clients in /etc/exports");
        }
        Self {
            asked: matches!(port, Ok(Some(_))),
            is_stock: matches!(port, Ok(Some(DEFAULT_PORT))),
            port: port.map(|port| port.unwrap_or(DEFAULT_PORT)),
            tcp: tcp.unwrap_or(true),
            warnings: files.warnings,
        }
    }
}

fn turned_off(message: String) -> Error {
    let remedy = "set rdma=y under [nfsd] in nfs.conf, or name a port with --port";
    Error::new(ErrorKind::NotWanted, Finding::error("turned_off", message, remedy))
}

/// `None` if neither `rdma` nor `rdma-port` is set.
fn wanted_port(root: Root, files: &Files) -> Result<Option<NonZeroU16>, Error> {
    let parse = |Value { text, place }, remedy| {
        let wrong = || invalid(&place, format_args!("{:?} is no port", start_of(&text)), remedy);
        port(root, &text).map(Some).ok_or_else(|| Error::new(ErrorKind::Invalid, wrong()))
    };
    let Some(rdma) = get(files, "rdma")? else {
        return get(files, "rdma-port")?.map_or(Ok(None), |Value { place, .. }| {
            Err(turned_off(format!("{place} sets rdma-port, but RDMA is off without rdma=y")))
        });
    };
    match boolean(&rdma.text) {
        Some(false) => Err(turned_off(format!("{} turns RDMA off", rdma.place))),
        Some(true) => {
            get(files, "rdma-port")?.map_or(Ok(Some(DEFAULT_PORT)), |port| parse(port, PORT_REMEDY))
        }
        // The older form, in which `rdma` is the port.
        None => parse(rdma, "write rdma=y, rdma=n, or a port from 2 to 65535"),
    }
}

pub fn given_port(root: Root, text: &str) -> Result<NonZeroU16, Error> {
    if boolean(text) == Some(false) {
        return Err(turned_off(format!("the port {:?} turns RDMA off", text.trim())));
    }
    port(root, text).ok_or_else(|| {
        let message = format!("{:?} is no port", start_of(text));
        Error::new(ErrorKind::Invalid, Finding::error("bad_port", message, PORT_REMEDY))
    })
}

fn start_of(text: &str) -> String {
    text.chars().take(60).collect()
}

/// A value `$NAME` comes from the process's environment, or else from the section `[environment]`.
fn get(files: &Files, name: &str) -> Result<Option<Value>, Error> {
    let Some(first) = files.nfsd.get(name) else { return Ok(None) };
    let mut value = first;
    for _ in 0..MAX_VARIABLES {
        let Some(variable) = value.text.strip_prefix('$') else { return Ok(Some(value.clone())) };
        if let Some(text) = std::env::var(variable).ok().filter(|text| !text.is_empty()) {
            return Ok(Some(Value { text, place: value.place.clone() }));
        }
        let Some(next) = files.environment.get(&variable.to_ascii_lowercase()) else {
            return Ok(None);
        };
        value = next;
    }
    let finding = invalid(&first.place, "its variables refer to each other", "give one a value");
    Err(Error::new(ErrorKind::Invalid, finding))
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "1" | "t" | "true" | "y" | "yes" | "on" => Some(true),
        "0" | "f" | "false" | "n" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn port(root: Root, text: &str) -> Option<NonZeroU16> {
    let text = text.trim();
    let listed = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let (name, number) = (words.next()?, words.next()?.strip_suffix("/tcp")?);
        (name == text || words.any(|alias| alias == text)).then(|| number.parse().ok())?
    };
    (text.parse().ok())
        .or_else(|| root.text("/etc/services").ok()?.lines().find_map(listed))
        .or_else(|| text.eq_ignore_ascii_case("nfsrdma").then_some(DEFAULT_PORT))
}
