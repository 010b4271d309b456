//! Address handles.

use super::destroy::destroy;
use super::memory::Pd;
use crate::address::{FLOW_LABEL_MASK, gid};
use crate::entry::{Out, minus_one, pointer};
use crate::object::{Name, Object};
use crate::process::{self, with};
use crate::refusal::{Result, given, require};
use nfsrdma_abi::*;
use nfsrdma_core::wire::Route;
use std::ffi::c_int;
use std::net::IpAddr;

pub type Ah = Object<ibv_ah, Route>;

fn create(pd: Option<&Pd>, attr: &ibv_ah_attr) -> Result<*mut ibv_ah> {
    let pd = given(pd, "pd")?;
    with(|host| {
        let (route, name) =
            (host.address_of(pd.context)?.vector(attr)?, Name::Ah(pd.own, host.next_serial()));
        let raw = ibv_ah { context: pd.context, pd: pd.raw(), handle: 0 };
        Ok(host.export(Ah::new(name, pd.context, raw, route)))
    })
}

/// The address vector for replying to a datagram. The 40 bytes of its GRH are an IPv6 header, or
/// end in an IPv4 header. As in libibverbs, the other fields are copied from that header.
fn reverse(wc: Option<&ibv_wc>, grh: Option<&[u8; 40]>, port_num: u8) -> Result<ibv_ah_attr> {
    require(given(wc, "wc")?.wc_flags & IBV_WC_GRH != 0, "wc is not a datagram's")?;
    let grh = given(grh, "grh")?;
    let first_word = u32::from_be_bytes([grh[0], grh[1], grh[2], grh[3]]);
    let own: IpAddr = match first_word >> 28 {
        6 => std::array::from_fn::<u8, 16, _>(|at| grh[24 + at]).into(),
        _ => [grh[36], grh[37], grh[38], grh[39]].into(),
    };
    let sgid_index = process::device()?.without_flush(|host| host.address.gid_index(own))?;
    let grh = match first_word >> 28 {
        6 => ibv_global_route {
            dgid: ibv_gid { raw: std::array::from_fn(|at| grh[8 + at]) },
            traffic_class: (first_word >> 20) as u8,
            flow_label: first_word & FLOW_LABEL_MASK,
            hop_limit: grh[7],
            sgid_index,
        },
        _ => ibv_global_route {
            dgid: gid([grh[32], grh[33], grh[34], grh[35]].into()),
            traffic_class: grh[21],
            hop_limit: grh[28],
            sgid_index,
            ..Default::default()
        },
    };
    Ok(ibv_ah_attr { grh, is_global: 1, port_num, ..Default::default() })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_ah(pd: Option<&Pd>, attr: Option<&ibv_ah_attr>) -> *mut ibv_ah {
    pointer("ibv_create_ah", || create(pd, given(attr, "attr")?))
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_init_ah_from_wc(
    _: *mut ibv_context,
    port: u8,
    wc: Option<&ibv_wc>,
    grh: Option<&[u8; 40]>,
    out: Out<ibv_ah_attr>,
) -> c_int {
    minus_one("ibv_init_ah_from_wc", || {
        given(out, "ah_attr")?.write(reverse(wc, grh, port)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_ah_from_wc(
    pd: Option<&Pd>,
    wc: Option<&ibv_wc>,
    grh: Option<&[u8; 40]>,
    port: u8,
) -> *mut ibv_ah {
    pointer("ibv_create_ah_from_wc", || {
        let mut attr = reverse(wc, grh, port)?;
        // What was left of the datagram's hop limit may be too little for the way back.
        attr.grh.hop_limit = 0;
        create(pd, &attr)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_destroy_ah(ah: *mut Ah) -> c_int {
    // SAFETY: `ah` is null, or came from `ibv_create_ah` and is not yet destroyed, as the man page
    // requires.
    unsafe { destroy("ibv_destroy_ah", ah) }
}
