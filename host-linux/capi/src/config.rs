//! From C's settings and host names to the endpoint's options and addresses.

use crate::abi::nfsrdma_host_result::*;
use crate::abi::*;
use crate::callbacks::AnyProgram;
use crate::failure::{Failure, Result};
use crate::pointers::{check, read, string};
use nfsrdma_rpc::{Error, Mtu, Options, ScopedNet};
use nfsrdma_soft::Scoped;
use std::ffi::{CStr, OsStr, c_char};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub struct Settings {
    pub options: Options,
    pub threaded: bool,
    pub asks: bool,
    /// What `options.binding` refers to. It has to outlive every endpoint that is made with them.
    _binding: Arc<AnyProgram>,
}

impl Settings {
    /// # Safety
    ///
    /// `config` is null, or readable for its `size`, as is its binding. Its strings are null or
    /// NUL-terminated. Whatever is made with `options` is dropped before the result's last clone.
    pub unsafe fn read(config: *const nfsrdma_host_config) -> Result<Self> {
        // SAFETY: this function requires `config` to be null or readable for its `size`, and the
        // struct has only integers and raw pointers.
        let config = unsafe { read(config, "config")? };
        let texts = [config.allow, config.bind, config.pcap, config.device, config.dscp];
        // SAFETY: this function requires each of `config`'s strings to be null or NUL-terminated.
        // They are copied before it returns.
        let [allow, local, pcap, device, dscp] = texts.map(|text| unsafe { string(text) });
        let known = NFSRDMA_HOST_NO_THREAD
            | NFSRDMA_HOST_NO_OFFLOAD
            | NFSRDMA_HOST_SHARE
            | NFSRDMA_HOST_ASK;
        if config.flags & !known != 0 {
            return Err(Failure::invalid("flags", "it has unknown bits"));
        }
        // SAFETY: this function requires the binding to be null or readable for its `size`.
        let callbacks = unsafe { read(config.binding, "binding")? };
        if callbacks.reserved != 0 {
            return Err(Failure::invalid("binding", "`reserved` must be 0"));
        }
        // Released programs may rely on the rounding.
        let rounded = nonzero(config.max_results).and_then(u32::checked_next_power_of_two);
        let binding = Arc::new(AnyProgram { max_results: rounded.unwrap_or(u32::MAX), callbacks });
        // SAFETY: this function requires the result, which has the `Arc`, to outlive the reference.
        let mut options = Options::new(unsafe { &*Arc::as_ptr(&binding) });
        options.allow_scoped = allow.map(networks).transpose()?.unwrap_or_default();
        let local = local.map(local_address).transpose()?;
        options.bind = local.map(|local| local.address);
        options.zone = local.map_or(0, |local| local.zone);
        let dscp = dscp.map(|text| text.to_string_lossy().parse()).transpose();
        options.dscp = dscp.map_err(Error::Invalid)?;
        options.offload = config.flags & NFSRDMA_HOST_NO_OFFLOAD == 0;
        options.pcap = pcap.map(|path| OsStr::from_bytes(path.to_bytes()).into());
        options.device = device.map(|name| (&*name.to_string_lossy()).into()).unwrap_or_default();
        set_numbers(&config, &mut options)?;
        let threaded = config.flags & NFSRDMA_HOST_NO_THREAD == 0;
        options.share = threaded || config.flags & NFSRDMA_HOST_SHARE != 0;
        Ok(Self {
            options,
            threaded,
            asks: config.flags & NFSRDMA_HOST_ASK != 0,
            _binding: binding,
        })
    }

    /// Calls `open` with the options. An endpoint that would rather not share its UDP port does so if
    /// the port is taken. Also returns whether the endpoint needs a thread, which a child would lack.
    pub fn open<T>(
        &self,
        open: impl Fn(&Options) -> std::result::Result<T, Error>,
    ) -> Result<(T, bool)> {
        match open(&self.options) {
            Err(Error::Device(nfsrdma_soft::Error::PortTaken(_))) if !self.options.share => {
                let mut options = self.options.clone();
                options.share = true;
                Ok((open(&options)?, true))
            }
            opened => Ok((opened?, self.options.share)),
        }
    }
}

fn nonzero(value: u32) -> Option<u32> {
    (value != 0).then_some(value)
}

fn set_numbers(config: &nfsrdma_host_config, options: &mut Options) -> Result {
    let short = |value: u32, field, most: u16, default: u16| match u16::try_from(value) {
        Ok(0) => Ok(default),
        Ok(value) if value <= most => Ok(value),
        _ => Err(Failure::invalid(field, format_args!("at most {most}"))),
    };
    let time = |ms| nonzero(ms).map(|ms| Duration::from_millis(ms.into()));
    options.udp_port = short(config.udp_port, "udp_port", u16::MAX, options.udp_port)?;
    options.credits = short(config.credits, "credits", 1024, options.credits)?;
    options.back_credits = short(config.back_credits, "back_credits", 1024, 0)?;
    options.max_connections =
        nonzero(config.max_connections).map_or(options.max_connections, |most| most as usize);
    options.inline_size = nonzero(config.inline_size).unwrap_or(options.inline_size);
    options.max_message = nonzero(config.max_message).unwrap_or(NFSRDMA_HOST_DEFAULT_MAX_MESSAGE);
    if options.max_message < 1024 {
        return Err(Failure::invalid("max_message", "at least 1024"));
    }
    options.chunk_memory = nonzero(config.chunk_memory.try_into().unwrap_or(u32::MAX));
    if let Some(bytes) = nonzero(config.mtu) {
        let mtu = Mtu::ALL.into_iter().find(|mtu| mtu.bytes() as u64 == u64::from(bytes));
        options.mtu = mtu.ok_or_else(|| Failure::invalid("mtu", "256, 512, 1024, 2048 or 4096"))?;
    }
    options.connect_timeout = time(config.connect_timeout_ms).unwrap_or(options.connect_timeout);
    options.keepalive = time(config.keepalive_ms).or(options.keepalive);
    Ok(())
}

/// There is at least one, so a list never comes to mean that all are allowed.
fn networks(list: &CStr) -> Result<Vec<ScopedNet>> {
    let network = |text: &str| text.parse().map_err(|why| Failure::invalid("allow", why));
    list.to_string_lossy().split(',').map(network).collect()
}

fn local_address(text: &CStr) -> Result<Scoped> {
    text.to_string_lossy().parse().map_err(|why| Failure::invalid("bind", why))
}

/// The first address of a host.
///
/// # Safety
///
/// `host` is null or a NUL-terminated string.
pub unsafe fn resolve(host: *const c_char, port: u16) -> Result<SocketAddr> {
    check(host, "host")?;
    if port == 0 {
        return Err(Failure::invalid("port", "from 1 to 65535"));
    }
    // SAFETY: this function requires `host` to be NUL-terminated, and does not keep it.
    let host = unsafe { string(host) }.unwrap_or_default().to_string_lossy();
    if host.contains('%') {
        let address = host.parse().map(|address: Scoped| address.with_port(port));
        return address.map_err(|why| Failure::of(NFSRDMA_HOST_ERR_ADDRESS, why));
    }
    let found = (&*host, port).to_socket_addrs().and_then(|mut addresses| {
        addresses.next().ok_or_else(|| std::io::Error::other("it has no address"))
    });
    found.map_err(|why| Failure::of(NFSRDMA_HOST_ERR_ADDRESS, format!("host {host:?}: {why}")))
}
