//! The application's callbacks: its binding and its log. They run with an endpoint locked.

use crate::abi::nfsrdma_host_result::NFSRDMA_HOST_ERR_IN_USE;
use crate::abi::*;
use crate::failure::{Failure, Result};
use crate::sanitizer;
use nfsrdma_rpc::{Binding, Nfs, Plan, Procedure};
use std::cell::Cell;
use std::ffi::{CString, c_int, c_void};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

fn call_back<T>(callback: impl FnOnce() -> T) -> T {
    IS_IN_CALLBACK.set(true);
    let result = callback();
    IS_IN_CALLBACK.set(false);
    result
}

/// A callback that called the library would wait for a lock that its own thread holds.
pub fn check_not_in_callback() -> Result {
    match IS_IN_CALLBACK.get() {
        true => Err(Failure::of(NFSRDMA_HOST_ERR_IN_USE, "a callback must not call the library")),
        false => Ok(()),
    }
}

/// NFS's binding for NFS, and the application's for any other program.
pub struct AnyProgram {
    pub max_results: u32,
    pub callbacks: nfsrdma_host_binding,
}

// SAFETY: the header says that the callbacks get their context on any thread.
unsafe impl Send for AnyProgram {}
// SAFETY: likewise.
unsafe impl Sync for AnyProgram {}

fn for_c(Procedure { program, version, number }: Procedure) -> nfsrdma_host_procedure {
    nfsrdma_host_procedure { program, version, number }
}

fn unless_max(value: u32) -> Option<u32> {
    (value != u32::MAX).then_some(value)
}

impl Binding for AnyProgram {
    fn plan(&self, procedure: Procedure, arguments: &[u8]) -> Plan {
        let callback = match self.callbacks.plan {
            _ if procedure.program == Nfs::PROGRAM => return Nfs.plan(procedure, arguments),
            None => return Plan::new(self.max_results),
            Some(callback) => callback,
        };
        let (size, none) = (size_of::<nfsrdma_host_plan>() as u32, u32::MAX);
        let mut answer =
            nfsrdma_host_plan { size, max_results: none, argument: none, result: none };
        let (context, procedure) = (self.callbacks.context, for_c(procedure));
        // SAFETY: it is the application's function of this type, and the pointers outlive the call.
        call_back(|| unsafe {
            callback(context, &procedure, arguments.as_ptr(), arguments.len(), &mut answer);
        });
        let mut plan = Plan::new(answer.max_results);
        plan.argument = unless_max(answer.argument).map(|offset| offset as usize);
        plan.result = unless_max(answer.result);
        plan
    }

    fn result(&self, procedure: Procedure, results: &[u8], nth: usize) -> Option<usize> {
        if procedure.program == Nfs::PROGRAM {
            return Nfs.result(procedure, results, nth);
        }
        let (callback, context) = (self.callbacks.result?, self.callbacks.context);
        // SAFETY: it is the application's function of this type, and the pointers outlive the call.
        let offset = call_back(|| unsafe {
            callback(context, &for_c(procedure), results.as_ptr(), results.len(), nth as u32)
        });
        unless_max(offset).map(|offset| offset as usize)
    }
}

pub struct Log {
    pub function: nfsrdma_host_log_function,
    pub context: *mut c_void,
}

// SAFETY: the header says that the function gets its context on any thread.
unsafe impl Send for Log {}

/// It is locked while the function runs, so lines come one at a time, and none after it is replaced.
static LOG: Mutex<Log> = Mutex::new(Log { function: None, context: std::ptr::null_mut() });

pub fn lock_log() -> MutexGuard<'static, Log> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn set_log(log: Log) {
    static SUBSCRIBER: Once = Once::new();
    // The library has its own copy of `tracing`, so no other code's subscriber is in the way.
    SUBSCRIBER.call_once(|| {
        let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
        format.with_max_level(Level::DEBUG).with_writer(LogLine(libc::LOG_INFO)).init();
    });
    let mut current = lock_log();
    sanitizer::locked(|| *current = log);
}

/// Writes lines of one priority. The subscriber writes each line whole.
struct LogLine(c_int);

impl MakeWriter<'_> for LogLine {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Self {
        Self(match *line.level() {
            Level::ERROR => libc::LOG_ERR,
            Level::WARN => libc::LOG_WARNING,
            Level::INFO => libc::LOG_INFO,
            _ => libc::LOG_DEBUG,
        })
    }
}

impl Write for LogLine {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let text = CString::new(line.trim_ascii())?;
        let log = lock_log();
        if let Some(function) = log.function {
            // SAFETY: it is the application's function of this type, and `text` outlives the call.
            let write = || unsafe { function(log.context, self.0, text.as_ptr()) };
            sanitizer::locked(|| call_back(write));
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
