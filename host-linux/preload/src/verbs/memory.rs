//! Protection domains, memory regions and windows.

use super::destroy::destroy;
use crate::entry::{minus_one, pointer, run_export};
use crate::host::Host;
use crate::memory::prefault;
use crate::newer::*;
use crate::object::{Name, Object};
use crate::process::with;
use crate::refusal::{Result, given, invalid, require, support};
use crate::regions;
use nfsrdma_abi::*;
use nfsrdma_core::{Access, Key, Region, WindowType};
use std::cell::Cell;
use std::ffi::{c_int, c_void};

pub type Pd = Object<ibv_pd, nfsrdma_core::Pd>;
pub type Mr = Object<ibv_mr, Registration>;
pub type Mw = Object<ibv_mw, (Key, WindowType)>;

pub struct Registration {
    pub key: Key,
    registered: Cell<(nfsrdma_core::Pd, Region)>,
}

pub fn alloc_pd(host: &mut Host, context: *mut ibv_context) -> Result<*mut ibv_pd> {
    host.device_of(context)?;
    let pd = host.core().create_pd()?;
    let raw = ibv_pd { context, handle: pd.to_bits() as u32 };
    Ok(host.export(Pd::new(Name::Pd(pd), context, raw, pd)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    pointer("ibv_alloc_pd", || with(|host| alloc_pd(host, context)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    // SAFETY: `pd` is null, or came from `ibv_alloc_pd` and is not yet destroyed, as the man page
    // requires.
    unsafe { destroy("ibv_dealloc_pd", pd) }
}

pub fn access(flags: u32) -> Result<Access> {
    let flags = flags & !(IBV_ACCESS_OPTIONAL_RANGE | IBV_ACCESS_HUGETLB);
    support(flags & IBV_ACCESS_ON_DEMAND == 0, "access: there is no on-demand paging")?;
    require(flags & IBV_ACCESS_FLUSH_PERSISTENT == 0, "access: the memory is not persistent")?;
    Access::from_verbs(flags).ok_or(invalid("access has an unknown flag"))
}

fn prefaulted(region: Region) -> Result<Region> {
    let writable = region.access.contains(Access::LOCAL_WRITE);
    prefault(region.location as *mut c_void, region.length as usize, writable).map(|()| region)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_reg_mr_iova2(
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut ibv_mr {
    pointer("ibv_reg_mr", || {
        let (pd, access) = (given(pd, "pd")?, access(flags & !IBV_ACCESS_ZERO_BASED)?);
        let mut region = prefaulted(Region::new(addr as u64, length as u64, access))?;
        region.address = if flags & IBV_ACCESS_ZERO_BASED == 0 { iova } else { 0 };
        with(|host| {
            host.device_of(pd.context)?;
            let key @ Key(bits) =
                regions::add(region, None, |tagged| host.core().register(pd.own, tagged))?;
            let context = pd.context;
            let raw = ibv_mr {
                context,
                pd: pd.raw(),
                addr,
                length,
                handle: bits,
                lkey: bits,
                rkey: bits,
            };
            let own = Registration { key, registered: Cell::new((pd.own, region)) };
            Ok(host.export(Mr::new(Name::Region(bits), context, raw, own)))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_reg_mr_iova(
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut ibv_mr {
    ibv_reg_mr_iova2(pd, addr, length, iova, flags)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_reg_mr(
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    flags: u32,
) -> *mut ibv_mr {
    ibv_reg_mr_iova2(pd, addr, length, addr as u64, flags)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_reg_mr_ex(pd: Option<&Pd>, attr: Option<&ibv_mr_init_attr>) -> *mut ibv_mr {
    let checked = run_export("ibv_reg_mr_ex", || {
        let attr = given(attr, "mr_init_attr")?;
        let others = attr.comp_mask & !(IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_BUF);
        support(
            others == IBV_REG_MR_MASK_ADDR,
            "comp_mask: it needs ADDR, and allows only IOVA and BUF besides",
        )
        .map(|()| attr)
    });
    let Ok(attr) = checked else { return std::ptr::null_mut() };
    let iova =
        if attr.comp_mask & IBV_REG_MR_MASK_IOVA == 0 { attr.addr as u64 } else { attr.iova };
    ibv_reg_mr_iova2(pd, attr.addr, attr.length, iova, attr.access)
}

/// The keys do not change. -1 is `IBV_REREG_MR_ERR_INPUT`, which tells the program that the region
/// is unchanged.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_rereg_mr(
    mr: Option<&Mr>,
    changes: u32,
    pd: Option<&Pd>,
    addr: *mut c_void,
    length: usize,
    flags: u32,
) -> c_int {
    minus_one("ibv_rereg_mr", || {
        let mr = given(mr, "mr")?;
        require((1..=7).contains(&changes), "flags names no change, or an unknown one")?;
        let pd = (changes & IBV_REREG_MR_CHANGE_PD != 0).then(|| given(pd, "pd")).transpose()?;
        with(|host| {
            let (mut domain, mut region) = mr.own.registered.get();
            if changes & IBV_REREG_MR_CHANGE_TRANSLATION != 0 {
                region = Region::new(addr as u64, length as u64, region.access);
            }
            if changes & IBV_REREG_MR_CHANGE_ACCESS != 0 {
                support(
                    flags & IBV_ACCESS_ZERO_BASED == 0,
                    "access: only a new region can be zero-based",
                )?;
                region.access = access(flags)?;
            }
            domain = pd.map_or(domain, |pd| pd.own);
            let key = mr.own.key;
            regions::add(prefaulted(region)?, Some(key), |tagged| {
                host.core().reregister(key, domain, tagged).map(|()| key)
            })?;
            mr.own.registered.set((domain, region));
            // SAFETY: the pointer is into `mr`'s cell. As with libibverbs, the program may not read
            // the region's fields while it re-registers it.
            let raw = unsafe { &mut *mr.fields() };
            raw.addr = region.location as *mut c_void;
            raw.length = region.length as usize;
            raw.pd = pd.map_or(raw.pd, Pd::raw);
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ibv_dereg_mr(mr: *mut Mr) -> c_int {
    // SAFETY: `mr` is null, or came from `ibv_reg_mr` and is not yet destroyed, as the man page
    // requires.
    unsafe { destroy("ibv_dereg_mr", mr) }
}

pub unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, r#type: u32) -> *mut ibv_mw {
    pointer("ibv_alloc_mw", || {
        // SAFETY: `pd` is null, or came from `ibv_alloc_pd` and is not yet destroyed, as the man
        // page requires.
        let pd = given(unsafe { Pd::from_raw(pd) }, "pd")?;
        let kind =
            [WindowType::One, WindowType::Two].into_iter().find(|kind| *kind as u32 == r#type);
        let kind = kind.ok_or(invalid("type is neither 1 nor 2"))?;
        with(|host| {
            let (key, context) = (host.core().create_window(pd.own, kind)?, pd.context);
            let raw = ibv_mw { context, pd: pd.raw(), rkey: key.0, handle: key.0, r#type };
            Ok(host.export(Mw::new(Name::Window(key.0), context, raw, (key, kind))))
        })
    })
}

pub unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: `mw` is null, or came from `ibv_alloc_mw` and is not yet destroyed, as the man page
    // requires.
    unsafe { destroy("ibv_dealloc_mw", mw.cast::<Mw>()) }
}

/// Data is not written in order: within a packet, only the last byte is sure to be written last.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_query_qp_data_in_order(_: *mut ibv_qp, _: u32, _: u32) -> c_int {
    0
}
