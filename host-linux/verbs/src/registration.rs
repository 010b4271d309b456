//! One connection's protection domain and memory regions. The arena is registered once, as three
//! regions, and afterwards only a caller's own buffers are.

use crate::adapter::Adapter;
use crate::error::system;
use crate::owned::Owned;
use crate::{Error, Library};
use memmap2::{Advice, MmapOptions, MmapRaw};
use nfsrdma_abi::{ibv_mr, ibv_pd, ibv_sge};
use nfsrdma_core::rpc::{Config, Role, Span};
use nfsrdma_core::{Access, Key, Remote};

struct Region {
    span: Span,
    /// What the peer may do with it.
    remote: Access,
    mr: Owned<ibv_mr>,
}

/// An arena's registration. It has its own protection domain, so its keys are useless on any other
/// connection.
pub(crate) struct Registration {
    regions: Vec<Region>,
    /// The callers' own buffers, by their R_Keys. Each is registered for one call.
    external: Vec<(Key, Owned<ibv_mr>)>,
    pub pd: Owned<ibv_pd>,
    library: &'static Library,
}

/// Fresh zeroed memory, so that a peer never sees what another connection left.
pub(crate) fn map_arena(config: &Config) -> Result<MmapRaw, Error> {
    let arena = MmapOptions::new().len(config.arena_len()).map_anon();
    // On an older kernel, copy-on-write after a fork would give the parent new pages while the
    // device kept using the old ones.
    let arena = arena.and_then(|arena| arena.advise(Advice::DontFork).map(|()| arena.into()));
    arena.map_err(system("map a connection's memory"))
}

impl Registration {
    /// It must be dropped before `adapter` and `arena`.
    pub fn new(adapter: &Adapter, config: &Config, arena: &MmapRaw) -> Result<Self, Error> {
        let (library, chunks) = (adapter.library, config.chunk_memory);
        let buffers = config.arena_len() as u32 - 2 * chunks;
        let client = |access| if config.role == Role::Client { access } else { Access::empty() };
        let pools = [
            (Span { offset: 0, len: buffers }, Access::empty()),
            (Span { offset: buffers, len: chunks }, client(Access::REMOTE_WRITE)),
            (Span { offset: buffers + chunks, len: chunks }, client(Access::REMOTE_READ)),
        ];
        // SAFETY: `adapter` keeps its context open, and nothing else destroys the new protection
        // domain.
        let pd = unsafe {
            let pd = (library.ibv_alloc_pd)(adapter.context());
            Owned::new(pd, library.ibv_dealloc_pd, "make a protection domain")?
        };
        let register = |(span, remote): (Span, Access)| {
            let start = arena.as_mut_ptr().wrapping_add(span.offset as usize).cast();
            let access = (remote | Access::LOCAL_WRITE).bits().into();
            // SAFETY: the three pools add up to `config.arena_len()`, the length of `arena`, so the
            // range is mapped. The caller drops this before `arena`, and `regions` is dropped
            // before `pd`.
            let mr = unsafe {
                let mr = (library.ibv_reg_mr)(pd.get(), start, span.len as usize, access);
                Owned::new(mr, library.ibv_dereg_mr, "register memory")?
            };
            Ok(Region { span, remote, mr })
        };
        let regions = pools.into_iter().filter(|(span, _)| span.len > 0).map(register);
        let regions = regions.collect::<Result<_, Error>>()?;
        Ok(Self { regions, external: Vec::new(), pd, library })
    }

    /// # Safety
    ///
    /// The memory stays allocated, and the peer may do with it what `access` says, until
    /// [`Self::remove_external`] or until this is dropped.
    pub unsafe fn add_external(
        &mut self,
        start: *mut u8,
        len: usize,
        mut access: Access,
    ) -> Result<Remote, Error> {
        // Memory that is only read may be mapped read-only, and could not be pinned for writing.
        access.set(Access::LOCAL_WRITE, access.contains(Access::REMOTE_WRITE));
        let Library { ibv_reg_mr, ibv_dereg_mr, .. } = *self.library;
        // SAFETY: this function requires the range to be valid for as long as the region exists, and
        // `external` is dropped before `pd`. libibverbs does not change a region after registration.
        let (key, mr) = unsafe {
            let mr = ibv_reg_mr(self.pd.get(), start.cast(), len, access.bits().into());
            let mr = Owned::new(mr, ibv_dereg_mr, "register memory")?;
            (Key((*mr.get()).rkey), mr)
        };
        self.external.push((key, mr));
        Ok(Remote { address: start.expose_provenance() as u64, key })
    }

    pub fn remove_external(&mut self, key: Key) {
        self.external.retain(|(own, _)| *own != key);
    }

    /// How the peer addresses a span, if its region allows this access.
    pub fn remote(&self, span: Span, access: Access) -> Result<Remote, Error> {
        let found = self.find(span).filter(|(region, ..)| region.remote.contains(access));
        let (_, mr, address) = found.ok_or_else(|| outside_region("expose a chunk"))?;
        Ok(Remote { address, key: Key(mr.rkey) })
    }

    pub fn sge(&self, span: Span) -> Result<ibv_sge, Error> {
        let (_, mr, addr) = self.find(span).ok_or_else(|| outside_region("post a work request"))?;
        Ok(ibv_sge { addr, length: span.len, lkey: mr.lkey })
    }

    /// The region that holds all of `span`, and the span's address.
    fn find(&self, span: Span) -> Option<(&Region, ibv_mr, u64)> {
        self.regions.iter().find_map(|region| {
            let skip = span.offset.checked_sub(region.span.offset)?;
            (span.len <= region.span.len.checked_sub(skip)?).then_some(())?;
            // SAFETY: `region` owns the `ibv_mr`, and libibverbs does not change it after
            // registration.
            let mr = unsafe { *region.mr.get() };
            Some((region, mr, mr.addr.expose_provenance() as u64 + u64::from(skip)))
        })
    }
}

fn outside_region(doing: &'static str) -> Error {
    Error::System(doing, std::io::Error::other("it lies outside its memory region"))
}
