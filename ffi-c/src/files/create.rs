//! Making, driving and ending a file client.

use crate::arguments::{Out, Prefixed, end_of, read, write_text};
use crate::block::{Carver, Kind, Lent, Sealed, carve, report_size};
use crate::connection::nfsrdma_target;
use crate::device::{State, nfsrdma_device};
use crate::memory::Pointers;
use crate::queues::receives;
use crate::result::{Fault, Outcome, finish, nfsrdma_result, nfsrdma_result::*, valid};
use ::nfsrdma_files::{
    Buffer, ClientStorage, Config, DeviceClient, DirectMemory, Error, SubmitError, arena_len,
};
use core::ffi::{c_char, c_void};
use core::fmt;
use core::ptr::{self, NonNull};
use core::time::Duration;
use nfsrdma_core::Instant;

/// An NFSv4.1 client for moving files, with a connection of its own on a device. It reconnects and
/// retransmits by itself, and survives a restart of the server.
///
/// In step 3 of driving the device, call `nfsrdma_files_drive`, take `nfsrdma_files_poll` until it gives
/// NFSRDMA_AGAIN, and submit more. If you have submitted any, drive it again. Ignore the device's events
/// for its connection.
pub struct nfsrdma_files {}

/// A file client's settings and limits. Its device needs room for a protection domain, a completion
/// queue, a queue pair, a connection and `max_calls + 1` keys.
#[repr(C)]
pub struct nfsrdma_files_config {
    /// Its sizeof.
    pub size: u32,
    /// The most pending requests, 1 to 1024.
    pub max_requests: u32,
    /// The most calls in flight, 1 to 1024.
    pub max_calls: u32,
    /// The most bytes in one READ or WRITE call, or 0 for 1 MiB. A longer request takes several.
    pub max_transfer: u32,
    /// A number that is new at each start, such as a random one.
    pub boot: u64,
    /// The name by which the server knows this client. Two that run at once must differ in it.
    pub owner: [u8; 32],
    /// Its length, from 1 to 32.
    pub owner_len: u32,
    /// The user that the server takes us for. Most exports turn 0 into nobody.
    pub uid: u32,
    /// Likewise the group.
    pub gid: u32,
    /// How many further groups there are.
    pub group_count: u32,
    /// Those groups.
    pub groups: [u32; 16],
    /// For how many milliseconds a request may make no progress before it fails, or 0 for 180 s.
    pub patience_ms: u32,
    /// After how many milliseconds with no reply a call is sent again on a new connection, or 0 for 60 s.
    pub call_timeout_ms: u32,
}

// SAFETY: it is `repr(C)`, starts with `size: u32`, and has only integers, which are valid for any
// bytes.
unsafe impl Prefixed for nfsrdma_files_config {
    const FIRST: usize = end_of!(call_timeout_ms);
}

/// Why the latest request was refused, or has failed.
#[derive(Clone, Copy)]
pub(crate) enum Trouble {
    Call(Fault),
    Refused(SubmitError),
    Failed(Error),
}

pub(crate) struct Files {
    pub client: DeviceClient<Lent>,
    device: *mut Sealed<State>,
    pub last_error: Trouble,
}

impl Kind for Files {
    const KIND: usize = 0x6E66_7366;
}

impl DirectMemory for Pointers {
    fn borrow_buffer(&mut self, arena: Buffer) -> Option<&mut [u8]> {
        let start = ptr::with_exposed_provenance_mut(arena.location as usize);
        // SAFETY: since `contains_buffer` is overridden, the client borrows only its arena. That is an
        // initialised part of its block, which the device touches only through this same `&mut self`.
        Some(unsafe { core::slice::from_raw_parts_mut(start, arena.len as usize) })
    }

    /// `nfsrdma_files_submit` has checked what can be checked.
    fn contains_buffer(&mut self, _: Buffer) -> bool {
        true
    }
}

type Parts = (Option<NonNull<Sealed<Files>>>, ClientStorage<Lent>, &'static mut [u8]);

fn lay_out(config: &nfsrdma_files_config, carver: &mut Carver) -> Outcome<Parts> {
    let count =
        |value: u32, field| valid((1..=1024).contains(&value).then_some(value as usize), field);
    let (requests, calls) =
        (count(config.max_requests, "max_requests")?, count(config.max_calls, "max_calls")?);
    let (place, sends) = (carver.room(1)?, calls.saturating_add(1));
    let mut storage = ClientStorage::<Lent>::default();
    storage.requests = carver.slice(requests.saturating_add(1))?;
    storage.calls = carver.slice(calls)?;
    storage.completions = carver.slice(sends.saturating_add(calls))?;
    storage.queues.sends = carver.slice(sends)?;
    storage.queues.send_sges = carver.slice(sends)?;
    storage.queues.receives = receives(config.max_calls, 1, carver)?;
    storage.queues.replay = carver.slice(nfsrdma_core::qp::replay_slots(calls.min(16) as u8))?;
    Ok((place, storage, carver.slice(arena_len(calls))?))
}

impl nfsrdma_files_config {
    fn to_client(&self) -> Outcome<Config<'_>> {
        let mut config =
            Config::new(valid(self.owner.get(..self.owner_len as usize), "owner_len")?, self.boot);
        config.groups = valid(self.groups.get(..self.group_count as usize), "group_count")?;
        (config.uid, config.gid) = (self.uid, self.gid);
        if self.max_transfer != 0 {
            config.max_transfer = self.max_transfer;
        }
        for (time, given) in [
            (&mut config.patience, self.patience_ms),
            (&mut config.call_timeout, self.call_timeout_ms),
        ] {
            if given != 0 {
                *time = Duration::from_millis(given.into());
            }
        }
        Ok(config)
    }
}

/// The size of the block for a file client.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_size(
    config: *const nfsrdma_files_config,
    size: *mut usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `config` is readable for its `size`, and that `size` is
    // writable.
    finish(unsafe {
        read(config).and_then(|config| report_size(size, |carver| lay_out(&config, carver)))
    })
}

/// Makes a client of the server at `target`, whose port is usually 20049. Give that a `retry_cnt` of 6.
/// It connects when it has a request. `nfsrdma_last_error` has the cause of a failure here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_create(
    device: *mut nfsrdma_device,
    target: *const nfsrdma_target,
    config: *const nfsrdma_files_config,
    block: *mut c_void,
    size: usize,
    files: *mut *mut nfsrdma_files,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `target` and `config` are readable for their sizes, that `files`
    // is writable, and that the `size` bytes of `block` are left to the client until it is destroyed.
    // `place` is an aligned part of that block.
    let create = |state: &mut State| unsafe {
        let (target, given, out) = (read(target)?.to_core()?, read(config)?, Out::plain(files)?);
        let config = given.to_client()?;
        let (place, storage, arena) = carve(block, size, |carver| lay_out(&given, carver))?;
        let (place, arena) =
            (place.ok_or(NFSRDMA_ERR_NULL)?, arena.as_mut_ptr().expose_provenance());
        let client = DeviceClient::new(&mut state.device, &target, &config, storage, arena as u64)?;
        state.engines = state.engines.saturating_add(1);
        let last_error = Trouble::Call(NFSRDMA_OK.into());
        Sealed::create(place, Files { client, device: device.cast(), last_error });
        out.put(place.as_ptr().cast())
    };
    let recorded =
        |state: &mut State| create(state).inspect_err(|fault| fault.record(&mut state.last_error));
    // SAFETY: nfsrdma.h requires that `device` is from `nfsrdma_device_create` and in use by no other
    // thread.
    finish(unsafe { Sealed::enter(device.cast(), recorded) })
}

/// # Safety
///
/// `files` is null, or from `nfsrdma_files_create` with its block still there, and in use by no other
/// thread.
pub(crate) unsafe fn with_files(
    files: *mut nfsrdma_files,
    work: impl FnOnce(&mut Files) -> Outcome,
) -> nfsrdma_result {
    // SAFETY: this function requires of `files` what `enter` does.
    finish(unsafe { Sealed::enter(files.cast(), work) })
}

impl Files {
    fn on_device(&mut self, work: impl FnOnce(&mut DeviceClient<Lent>, &mut State)) -> Outcome {
        let run = |state: &mut State| {
            work(&mut self.client, state);
            Ok(())
        };
        // SAFETY: the device cannot be destroyed while this client is on it, and nfsrdma.h gives both to
        // one thread at a time.
        unsafe { Sealed::enter(self.device, run) }
    }
}

/// Takes the replies that have come, runs the timers, and posts what is to be sent. `deadline` is when
/// it must next be called if no packet comes before, or UINT64_MAX.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_drive(
    files: *mut nfsrdma_files,
    now: u64,
    deadline: *mut u64,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other
    // thread, and that `deadline` is writable.
    unsafe {
        with_files(files, |files| {
            let deadline = Out::plain(deadline)?;
            files.on_device(|client, state| {
                client.drive(Instant::from_nanos(now), &mut state.device, &mut Pointers)
            })?;
            deadline.put(files.client.deadline().map_or(u64::MAX, Instant::as_nanos))
        })
    }
}

/// Ends every pending request with NFSRDMA_FILES_CANCELLED or NFSRDMA_FILES_MAY_HAVE_RUN. The server can
/// no longer reach their buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_cancel(
    files: *mut nfsrdma_files,
    now: u64,
) -> nfsrdma_result {
    let now = Instant::from_nanos(now);
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other thread.
    unsafe {
        with_files(files, |files| {
            files.on_device(|client, state| client.cancel(now, &mut state.device, &mut Pointers))
        })
    }
}

/// Refuses further requests, and once the pending ones have completed, ends the session, which the
/// server would otherwise keep for a lease or longer. Go on driving while this gives NFSRDMA_AGAIN.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_close(files: *mut nfsrdma_files) -> nfsrdma_result {
    let close = |files: &mut Files| {
        files.client.close();
        if files.client.client().is_closed() { Ok(()) } else { Err(NFSRDMA_AGAIN.into()) }
    };
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other thread.
    unsafe { with_files(files, close) }
}

/// Disconnects and destroys a client, and drops its requests. Its block and their buffers are the
/// caller's again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_destroy(files: *mut nfsrdma_files) -> nfsrdma_result {
    let last = |files: &mut Files| {
        files.on_device(|client, state| {
            client.destroy(&mut state.device, &mut Pointers);
            state.engines = state.engines.saturating_sub(1);
        })
    };
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other thread.
    finish(unsafe { Sealed::destroy(files.cast(), last) })
}

struct Waiting<'a>(&'a DeviceClient<Lent>);

impl fmt::Display for Waiting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.client().waiting_for().iter().try_for_each(|wait| wait.fmt(f))?;
        self.0.link_failure().iter().try_for_each(|why| write!(f, ": {why}"))
    }
}

/// Writes what the pending requests are waiting for, and why the connection was lost if it was, as
/// `snprintf` would. It gives NFSRDMA_EMPTY if none is pending.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_explain(
    files: *mut nfsrdma_files,
    text: *mut c_char,
    size: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other
    // thread, and that `text` has `size` writable bytes.
    unsafe {
        with_files(files, |files| {
            files.client.client().waiting_for().ok_or(NFSRDMA_EMPTY)?;
            write_text(text, size, &Waiting(&files.client))
        })
    }
}

/// Likewise writes why the latest request was refused, or why the latest that failed did so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_files_last_error(
    files: *mut nfsrdma_files,
    text: *mut c_char,
    size: usize,
) -> nfsrdma_result {
    // SAFETY: nfsrdma.h requires that `files` is from `nfsrdma_files_create` and in use by no other
    // thread, and that `text` has `size` writable bytes.
    unsafe {
        with_files(files, |files| match &files.last_error {
            Trouble::Call(fault) => write_text(text, size, fault),
            Trouble::Refused(why) => write_text(text, size, why),
            Trouble::Failed(why) => write_text(text, size, why),
        })
    }
}
