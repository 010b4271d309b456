//! Making and destroying RPC engines.

use super::binding::nfsrdma_binding;
use super::channel::{EngineChannel, Provider, nfsrdma_channel};
use crate::arguments::{Out, Prefixed, end_of, read, span};
use crate::block::{Carver, Kind, Sealed, carve, report_size};
use crate::device::{State, nfsrdma_device, with};
use crate::memory::nfsrdma_pd;
use crate::qp::nfsrdma_qp;
use crate::result::{Cause, Fault, Outcome, finish, nfsrdma_result, nfsrdma_result::*, valid};
use core::ffi::c_void;
use core::ptr::NonNull;
use nfsrdma_core::rpc::{Channel, Config, Engine, Nfs, Role, Slot};
use nfsrdma_core::{Access, Error, Pd, Qp, Region};

/// One end of an RPC-over-RDMA connection. It sends and delivers whole RPC messages, as on TCP but
/// without the record mark.
///
/// 1. Make it on a queue pair that is in INIT. That posts its receives.
/// 2. Connect or accept with `nfsrdma_rpc_private_data`, and give the peer's to
///    `nfsrdma_rpc_negotiate`. A server needs an `initiator_depth`, and a client
///    `responder_resources` and remote read and write rights on its queue pair.
/// 3. Pass every completion of the queue pair to `nfsrdma_rpc_complete`.
/// 4. Then call `nfsrdma_rpc_poll` until it gives NFSRDMA_AGAIN, and retry the sends that gave
///    that.
pub struct nfsrdma_rpc {}

/// The end that connects, makes calls and answers callbacks.
pub const NFSRDMA_RPC_CLIENT: u32 = 1;
/// The end that accepts, answers calls and makes callbacks.
pub const NFSRDMA_RPC_SERVER: u32 = 2;

/// An engine's limits. Its queue pair needs `send_depth` sends and `credits + back_credits`
/// receives, each with one SGE.
#[repr(C)]
pub struct nfsrdma_rpc_config {
    /// Its sizeof.
    pub size: u32,
    /// NFSRDMA_RPC_CLIENT or NFSRDMA_RPC_SERVER.
    pub role: u32,
    /// The most calls outstanding, 1 to 1024.
    pub credits: u32,
    /// The most callbacks outstanding, 0 to 1024.
    pub back_credits: u32,
    /// The most requests in the send queue, 1 to 65535.
    pub send_depth: u32,
    /// The size of each send and receive buffer, a multiple of 1024, or 0 for 4096.
    pub inline_size: u32,
    /// The longest RPC message, or 0 for 1 MiB and 64 KiB.
    pub max_message: u32,
    /// The bytes of chunk buffers in each direction, or 0 for 4.5 MiB.
    pub chunk_memory: u32,
    /// Not 0 if the queue pair can SEND with invalidate, and the peer may invalidate its keys.
    pub remote_invalidation: u32,
    /// Must be 0.
    pub reserved: u32,
    /// The program's binding, which is copied, or null for NFS's.
    pub binding: *const nfsrdma_binding,
}

// SAFETY: the struct starts with its `size`, and its other fields are integers and a raw pointer,
// for which any bytes are valid.
unsafe impl Prefixed for nfsrdma_rpc_config {
    const FIRST: usize = end_of!(binding);
}

pub(crate) struct Rpc {
    pub engine: Engine<&'static mut [Slot]>,
    pub channel: EngineChannel,
    pub private_data: [u8; 8],
    pub last_error: Fault,
}

impl Kind for Rpc {
    const KIND: usize = 0x6E66_7372;
}

impl nfsrdma_rpc_config {
    fn to_core(&self) -> Outcome<Config> {
        let role = match (self.role, self.reserved) {
            (NFSRDMA_RPC_CLIENT, 0) => Role::Client,
            (NFSRDMA_RPC_SERVER, 0) => Role::Server,
            (_, 0) => valid(None, "role")?,
            _ => valid(None, "reserved")?,
        };
        let depth = |value: u32, field| valid(u16::try_from(value).ok(), field);
        let mut config = Config::new(role, &Nfs);
        config.credits = depth(self.credits, "credits")?;
        config.back_credits = depth(self.back_credits, "back_credits")?;
        config.send_depth = depth(self.send_depth, "send_depth")?;
        config.remote_invalidation = self.remote_invalidation != 0;
        let sizes = [
            (&mut config.inline_size, self.inline_size),
            (&mut config.max_message, self.max_message),
            (&mut config.chunk_memory, self.chunk_memory),
        ];
        sizes
            .into_iter()
            .filter(|(_, given)| *given != 0)
            .for_each(|(field, given)| *field = given);
        config.check()?;
        Ok(config)
    }
}

type Places = (Option<NonNull<Sealed<Rpc>>>, Option<NonNull<nfsrdma_binding>>, &'static mut [Slot]);

fn lay_out(config: &Config, carver: &mut Carver) -> Outcome<Places> {
    Ok((carver.room(1)?, carver.room(1)?, carver.slice(config.slots())?))
}

/// The sizes of an engine's block, and of its arena, where its messages are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_size(
    config: *const nfsrdma_rpc_config,
    block_size: *mut usize,
    arena_size: *mut usize,
) -> nfsrdma_result {
    // SAFETY: the caller passes a readable `config` that starts with its size, and two writable
    // outputs, all valid during this call. Null and misaligned pointers are refused here.
    let measure = || unsafe {
        let (config, arena_size) = (read(config)?.to_core()?, Out::plain(arena_size)?);
        report_size(block_size, |carver| lay_out(&config, carver))
            .and_then(|()| arena_size.put(config.arena_len()))
    };
    finish(measure())
}

/// The blocks that an engine is lent.
#[repr(C)]
pub struct nfsrdma_rpc_memory {
    /// Its sizeof.
    pub size: u32,
    /// Must be 0.
    pub reserved: u32,
    /// The engine's own state.
    pub block: *mut c_void,
    /// The size of `block`.
    pub block_size: usize,
    /// Its messages. Zero it first, because a peer may be given a key to read it.
    pub arena: *mut c_void,
    /// The size of `arena`.
    pub arena_size: usize,
}

// SAFETY: the struct starts with its `size`, and its other fields are integers and raw pointers,
// for which any bytes are valid.
unsafe impl Prefixed for nfsrdma_rpc_memory {
    const FIRST: usize = end_of!(arena_size);
}

/// `open` is called last, once nothing but posting can fail, because it may register the arena.
///
/// # Safety
///
/// Each pointer is null or valid during the call, and the structs start with their sizes. The block
/// and the arena that `memory` names are lent to the engine until it is destroyed.
unsafe fn create(
    config: *const nfsrdma_rpc_config,
    memory: *const nfsrdma_rpc_memory,
    rpc: *mut *mut nfsrdma_rpc,
    open: impl FnOnce(NonNull<[u8]>) -> Outcome<Provider>,
) -> Outcome {
    // SAFETY: `config`, `memory`, `config.binding` and `rpc` are valid during this call, by this
    // function's requirements. `place` and `binding_place` are aligned, disjoint parts of the
    // block, which is the engine's alone until it is destroyed, so the binding outlives the
    // reference to it.
    unsafe {
        let (given, memory, out) = (read(config)?, read(memory)?, Out::plain(rpc)?);
        let mut config = given.to_core()?;
        valid((memory.reserved == 0).then_some(()), "reserved")?;
        let arena = NonNull::slice_from_raw_parts(
            span(memory.arena.cast(), config.arena_len())?,
            config.arena_len(),
        );
        if memory.arena_size < arena.len() {
            return Err(NFSRDMA_ERR_SIZE.into());
        }
        let (place, binding_place, slots) =
            carve(memory.block, memory.block_size, |carver| lay_out(&config, carver))?;
        let (place, binding_place) = place.zip(binding_place).ok_or(NFSRDMA_ERR_NULL)?;
        if !given.binding.is_null() {
            binding_place.write(read(given.binding)?);
            config.binding = binding_place.as_ref();
        }
        let engine = Engine::new(&config, slots)?;
        let private_data = config.private_data().encode();
        let channel = EngineChannel { arena, provider: open(arena)? };
        channel.on_device(|device| device.engines = device.engines.saturating_add(1));
        let mut state = Rpc { engine, channel, private_data, last_error: NFSRDMA_OK.into() };
        if state.engine.start(&mut state.channel).is_err() {
            state.shut_down();
            let reason = "it refused a receive: it is in RESET, or its receive queue is too short";
            let cause = Cause::Device(Error::Invalid { field: "queue pair", reason });
            return Err(Fault::new(NFSRDMA_ERR_LOST, cause));
        }
        Sealed::create(place, state);
        out.put(place.as_ptr().cast())
    }
}

/// Makes an engine on a queue pair of our device, and registers its arena in `pd`. That takes one
/// key, and on a client two more for each credit. NFSRDMA_ERR_LOST means that the queue pair
/// refused a receive: it is in RESET, or its queue is too short. `nfsrdma_last_error` has the
/// cause of a failure here, and in the engine's later calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_create(
    config: *const nfsrdma_rpc_config,
    memory: *const nfsrdma_rpc_memory,
    device: *mut nfsrdma_device,
    pd: nfsrdma_pd,
    qp: nfsrdma_qp,
    rpc: *mut *mut nfsrdma_rpc,
) -> nfsrdma_result {
    let (device, pd, qp) = (device.cast(), Pd::from_bits(pd), Qp::from_bits(qp));
    let register = |arena: NonNull<[u8]>, state: &mut State| {
        state.device.qp_info(qp)?;
        let region = Region::new(
            arena.as_ptr().expose_provenance() as u64,
            arena.len() as u64,
            Access::LOCAL_WRITE,
        );
        Ok(Provider::Device { device, qp, pd, key: state.device.register(pd, region)? })
    };
    // SAFETY: the caller passes the pointers that `create` requires, and a `device` from
    // `nfsrdma_device_create` that no other thread is using.
    unsafe {
        let open = |arena| Sealed::enter(device, |state| register(arena, state));
        create(config, memory, rpc, open).map_or_else(
            |fault| {
                with(device.cast(), |_| Err(fault));
                fault.0
            },
            |()| NFSRDMA_OK,
        )
    }
}

/// Makes an engine on a queue pair of the caller's own, which must have registered the arena.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_create_on(
    config: *const nfsrdma_rpc_config,
    memory: *const nfsrdma_rpc_memory,
    channel: *const nfsrdma_channel,
    rpc: *mut *mut nfsrdma_rpc,
) -> nfsrdma_result {
    // SAFETY: the caller passes a readable `channel` and `config`, each of which starts with its
    // size.
    let open = |_| match unsafe { (read(channel)?, read(config)?.role) } {
        (nfsrdma_channel { post: None, .. }, _)
        | (nfsrdma_channel { expose: None, .. }, NFSRDMA_RPC_CLIENT) => {
            Err(NFSRDMA_ERR_NULL.into())
        }
        (nfsrdma_channel { reserved: 1.., .. }, _) => Err(NFSRDMA_ERR_INVALID.into()),
        (channel, _) => Ok(Provider::Callbacks(channel)),
    };
    // SAFETY: the caller passes the pointers that `create` requires.
    finish(unsafe { create(config, memory, rpc, open) })
}

impl Rpc {
    /// Invalidates the keys of all calls, and deregisters the arena if it is on our device.
    fn shut_down(&mut self) {
        self.engine.close();
        while self.engine.poll(&mut self.channel).is_some() {}
        if let Provider::Device { key, .. } = self.channel.provider {
            self.channel.conceal(key);
        }
        self.channel.on_device(|device| device.engines = device.engines.saturating_sub(1));
    }
}

/// Destroys an engine, and drops its calls. Our device never touches the arena again; a queue pair
/// of the caller's own must be stopped before the arena is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_rpc_destroy(rpc: *mut nfsrdma_rpc) -> nfsrdma_result {
    let last = |rpc: &mut Rpc| {
        rpc.shut_down();
        Ok(())
    };
    // SAFETY: `rpc` came from `nfsrdma_rpc_create` or `nfsrdma_rpc_create_on`, the caller still has
    // its block, and no other thread is using it.
    finish(unsafe { Sealed::destroy(rpc.cast(), last) })
}
