//! One connection's completion queue and queue pair on a device.

use crate::adapter::Adapter;
use crate::cm::CmId;
use crate::error::check;
use crate::owned::Owned;
use crate::registration::Registration;
use crate::{Error, Token};
use memmap2::MmapRaw;
use nfsrdma_abi::*;
use nfsrdma_core::rpc::{Config, Work};
use nfsrdma_core::{Remote, WorkKind};
use std::ffi::c_int;
use std::io::ErrorKind;
use std::ptr::{null_mut, without_provenance_mut};

/// The most completions in one poll.
const BATCH: usize = 32;

/// A work request's ID has its kind above the engine's 32 bits, as an index into this. A card
/// does not set the opcode of a failed completion.
const KINDS: [WorkKind; 4] = [WorkKind::Receive, WorkKind::Send, WorkKind::Write, WorkKind::Read];

/// A work completion.
pub(crate) struct WorkCompletion {
    pub id: u32,
    pub kind: WorkKind,
    /// The bytes received, or why it failed.
    pub outcome: Result<u32, Error>,
}

/// It must be dropped before its CM ID, its adapter and its arena.
pub(crate) struct Queues {
    /// The CM ID, which `rdma_destroy_qp` takes in place of the queue pair.
    qp: Owned<rdma_cm_id, ()>,
    cq: Owned<ibv_cq>,
    pub memory: Registration,
}

impl Queues {
    /// Gives `id` a queue pair in INIT, whose completion events carry `token`.
    pub fn new(
        adapter: &Adapter,
        id: &mut CmId,
        token: Token,
        config: &Config,
        arena: &MmapRaw,
    ) -> Result<Self, Error> {
        let library = adapter.library;
        let memory = Registration::new(adapter, config, arena)?;
        let (sends, receives) = (u32::from(config.send_depth), config.slots() as u32);
        let entries = (sends + receives) as c_int;
        let token = without_provenance_mut(token.0);
        // SAFETY: `adapter` keeps its context and completion channel, `id` its CM ID, and `memory`
        // its protection domain. The caller drops this before `adapter` and `id`, and the field
        // order destroys the queue pair before its completion queue and protection domain.
        let queues = unsafe {
            let cq =
                (library.ibv_create_cq)(adapter.context(), entries, token, adapter.channel(), 0);
            let cq = Owned::new(cq, library.ibv_destroy_cq, "make a completion queue")?;
            let mut attributes = ibv_qp_init_attr {
                send_cq: cq.get(),
                recv_cq: cq.get(),
                cap: ibv_qp_cap {
                    max_send_wr: sends,
                    max_recv_wr: receives,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                },
                qp_type: IBV_QPT_RC,
                ..Default::default()
            };
            let doing = "make a queue pair";
            check((library.rdma_create_qp)(id.get(), memory.pd.get(), &mut attributes), doing)?;
            let qp = Owned::new(id.get(), library.rdma_destroy_qp, doing)?;
            Self { qp, cq, memory }
        };
        queues.arm().map(|()| queues)
    }

    fn operations(&self) -> &ibv_context_ops {
        // SAFETY: `self` owns the completion queue, whose context the adapter keeps open for
        // longer. The context's table of operations never changes.
        unsafe { &(*(*self.cq.get()).context).ops }
    }

    /// Requests an event for the next completion. Completions that are already queued raise none,
    /// so poll afterwards.
    pub fn arm(&self) -> Result<(), Error> {
        let doing = "ask for completion events";
        let notify = provided(self.operations().req_notify_cq, doing)?;
        // SAFETY: `self` owns the completion queue, and `notify` is from that queue's own context.
        check(unsafe { notify(self.cq.get(), 0) }, doing)
    }

    pub fn post(&mut self, id: u32, work: Work) -> Result<(), Error> {
        let doing = "post a work request";
        let (span, kind, opcode, remote) = match work {
            Work::Receive(span) => (span, 0u64, 0, Remote::default()),
            Work::Send(span, None) => (span, 1, IBV_WR_SEND, Remote::default()),
            Work::Send(span, Some(key)) => {
                (span, 1, IBV_WR_SEND_WITH_INV, Remote { address: 0, key })
            }
            Work::Write(span, remote) => (span, 2, IBV_WR_RDMA_WRITE, remote),
            Work::Read(span, remote) => (span, 3, IBV_WR_RDMA_READ, remote),
        };
        let mut sge = self.memory.sge(span)?;
        // mlx4 reads an SGE of length 0 as 2 GiB, so an empty span is posted with no SGE.
        let (sg_list, num_sge) = (&raw mut sge, c_int::from(span.len > 0));
        let wr_id = kind << 32 | u64::from(id);
        let operations = self.operations();
        // SAFETY: the CM ID outlives `self`, and keeps its queue pair until `self.qp` is dropped.
        let qp = unsafe { (*self.qp.get()).qp };
        let result = if let Work::Receive(_) = work {
            let mut request = ibv_recv_wr { wr_id, next: null_mut(), sg_list, num_sge };
            // SAFETY: `qp` is valid as above, and `request` and `sge` outlive the call. The SGE is
            // within a region of this queue pair's protection domain, which stays mapped until the
            // queue pair is destroyed.
            unsafe { provided(operations.post_recv, doing)?(qp, &mut request, &mut null_mut()) }
        } else {
            let mut request = ibv_send_wr { wr_id, sg_list, num_sge, opcode, ..Default::default() };
            request.send_flags = IBV_SEND_SIGNALED;
            if opcode == IBV_WR_SEND_WITH_INV {
                request.imm_data = remote.key.0;
            } else {
                request.wr.rdma = ibv_wr_rdma { remote_addr: remote.address, rkey: remote.key.0 };
            }
            // SAFETY: as for the receive: `qp` is valid, `request` and `sge` outlive the call, and
            // the SGE is within one of our regions.
            unsafe { provided(operations.post_send, doing)?(qp, &mut request, &mut null_mut()) }
        };
        check(result, doing)
    }

    /// Empties the completion queue, which holds no more than was posted.
    pub fn poll(&mut self, mut take: impl FnMut(WorkCompletion)) -> Result<(), Error> {
        let doing = "poll for completions";
        let poll = provided(self.operations().poll_cq, doing)?;
        let mut batch = [ibv_wc::default(); BATCH];
        loop {
            // SAFETY: `self` owns the completion queue, and `batch` holds `BATCH` entries.
            let count = unsafe { poll(self.cq.get(), BATCH as c_int, batch.as_mut_ptr()) };
            let Some(completions) =
                usize::try_from(count).ok().and_then(|count| batch.get(..count))
            else {
                return Err(Error::System(doing, ErrorKind::InvalidData.into()));
            };
            for &ibv_wc { wr_id, status, vendor_err: vendor, byte_len, .. } in completions {
                let kind = KINDS[(wr_id >> 32) as usize % KINDS.len()];
                let outcome = match status {
                    IBV_WC_SUCCESS => Ok(if kind == WorkKind::Receive { byte_len } else { 0 }),
                    _ => Err(Error::Work { kind, status, vendor }),
                };
                take(WorkCompletion { id: wr_id as u32, kind, outcome });
            }
            if completions.len() < BATCH {
                return Ok(());
            }
        }
    }
}

fn provided<F>(function: Option<F>, doing: &'static str) -> Result<F, Error> {
    function.ok_or_else(|| Error::System(doing, ErrorKind::Unsupported.into()))
}
