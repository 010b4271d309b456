//! Stepping over the variable-length types that several operations share.

use super::Xdr;
use super::codes::TIME;

/// `bitmap4`.
pub fn skip_bitmap(xdr: &mut Xdr<'_>) -> Option<()> {
    xdr.array(4).map(drop)
}

/// `fattr4`: a bitmap and the values.
pub fn skip_attributes(xdr: &mut Xdr<'_>) -> Option<()> {
    skip_bitmap(xdr)?;
    xdr.skip_to_opaque_end(0)
}

/// A counted array of strings or opaques.
pub fn skip_opaques(xdr: &mut Xdr<'_>) -> Option<()> {
    xdr.list(|xdr| xdr.skip_to_opaque_end(0))
}

/// Two strings or opaques, such as a `netaddr4`.
pub fn skip_two_opaques(xdr: &mut Xdr<'_>) -> Option<()> {
    xdr.opaque()?;
    xdr.skip_to_opaque_end(0)
}

/// `netloc4`: a name, a URL or an address.
pub fn skip_location(xdr: &mut Xdr<'_>) -> Option<()> {
    match xdr.word()? {
        1 | 2 => xdr.skip_to_opaque_end(0),
        3 => skip_two_opaques(xdr),
        _ => None,
    }
}

/// `channel_attrs4`.
pub fn skip_channel(xdr: &mut Xdr<'_>) -> Option<()> {
    xdr.skip(24)?;
    xdr.array(4).map(drop)
}

/// An optional `nfs_impl_id4`.
pub fn skip_implementation(xdr: &mut Xdr<'_>) -> Option<()> {
    xdr.list(|xdr| {
        skip_two_opaques(xdr)?;
        xdr.skip(TIME)
    })
}

/// `state_protect4_a` or `state_protect4_r`, which differ only in what `skip_ssv` steps over.
pub fn skip_state_protection(
    xdr: &mut Xdr<'_>,
    skip_ssv: fn(&mut Xdr<'_>) -> Option<()>,
) -> Option<()> {
    const SP4_NONE: u32 = 0;
    const SP4_SSV: u32 = 2;
    let how = xdr.word().filter(|how| *how <= SP4_SSV)?;
    if how != SP4_NONE {
        skip_bitmap(xdr)?;
        skip_bitmap(xdr)?;
    }
    if how == SP4_SSV { skip_ssv(xdr) } else { Some(()) }
}
