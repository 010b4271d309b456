//! The body of every call that destroys an object.

use crate::entry::errno;
use crate::object::Object;
use crate::process;
use crate::refusal::given;
use std::ffi::c_int;

/// # Safety
///
/// `object` is null, or this library created it and has not destroyed it.
pub unsafe fn destroy<Raw, Own>(call: &str, object: *mut Object<Raw, Own>) -> c_int {
    errno(call, || {
        // SAFETY: this function's caller promises null or a live object. The reference ends with
        // this statement, before the object is freed.
        let name = given(unsafe { object.as_ref() }, "the object")?.name;
        process::device()?.without_flush(|host| {
            match host.events.unacknowledged(object.addr()) {
                0 => Ok(()),
                _ => host.require_unused(name, object.addr()),
            }
        })??;
        process::destroy(object.addr(), |host| {
            host.require_own(name, object.addr())?;
            host.destroy(name)
        })
    })
}
