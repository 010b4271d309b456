//! The context and the protection domain that librdmacm opens on each device for the program.

use crate::host::Host;
use crate::refusal::Result;
use crate::verbs;
use nfsrdma_abi::{ibv_context, ibv_pd};
use std::net::IpAddr;
use std::ptr::with_exposed_provenance_mut;

/// Opens them at first use, and again if the program has closed the context.
pub fn defaults(host: &mut Host, device: u8) -> Result<(*mut ibv_context, *mut ibv_pd)> {
    if let Some(&(context, pd)) = host.cm.defaults.get(&device)
        && host.device_of(with_exposed_provenance_mut(context)).is_ok_and(|of| of == device)
    {
        return Ok((with_exposed_provenance_mut(context), with_exposed_provenance_mut(pd)));
    }
    let context = verbs::open_context(host, device)?;
    let pd = verbs::alloc_pd(host, context)?;
    host.cm.defaults.insert(device, (context.expose_provenance(), pd.expose_provenance()));
    Ok((context, pd))
}

/// Likewise, for the device that has an address.
pub fn defaults_at(host: &mut Host, ip: IpAddr) -> Result<(*mut ibv_context, *mut ibv_pd)> {
    defaults(host, host.address.device_at(ip))
}
