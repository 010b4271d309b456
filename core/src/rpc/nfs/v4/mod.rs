//! NFS version 4 (RFC 7530, RFC 8881, RFC 7862, RFC 8276). RFC 8267, 6.1 lists its DDP-eligible
//! items.
//!
//! Operations carry no lengths, so finding one in a COMPOUND means stepping over all before it. That
//! stops at an operation from a later extension. A client then offers a Reply chunk for the longest
//! reply, and a server leaves later results out of the Write chunks.

mod arguments;
pub(super) mod codes;
mod results;
pub(super) mod types;

pub(super) use arguments::Summary;
pub(super) use results::each_result;

use super::{Plan, Xdr};
use codes::{READ, READLINK};

pub(super) fn plan(xdr: &mut Xdr<'_>) -> Plan {
    let Summary { plan, eligible_results, .. } = Summary::of(xdr);
    // Offer a Write chunk only if a READ has the COMPOUND's only DDP-eligible result. Linux fills a
    // Write chunk wrongly for READLINK.
    let has_one_result = eligible_results == 1 && plan.max_results != u32::MAX;
    Plan { result: plan.result.filter(|_| has_one_result), ..plan }
}

/// Moves to the length word of the data of the `nth` READ or READLINK.
pub(super) fn seek_result(xdr: &mut Xdr<'_>, nth: usize) -> Option<()> {
    let mut left = Some(nth);
    let found = each_result(xdr, |operation, _| {
        if matches!(operation, READ | READLINK) {
            left = left.and_then(|left| left.checked_sub(1));
        }
        left.is_some()
    })?;
    xdr.skip(if found == READ { 4 } else { 0 })
}
