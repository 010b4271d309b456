//! libibverbs.

mod ah;
mod attributes;
mod context;
mod cq;
mod cq_ex;
mod device;
mod events;
mod memory;
mod port;
mod post;
mod post_ex;
mod qp;
mod srq;

pub use attributes::ibv_modify_qp;
pub use context::open_context;
pub use cq::{Cq, ibv_create_cq, ibv_destroy_cq};
pub use device::list_of;
pub use events::{ibv_create_comp_channel, ibv_destroy_comp_channel};
pub use memory::alloc_pd;
pub use qp::{Qp, create_qp_ex, extend, ibv_destroy_qp};
pub use srq::{ibv_create_srq, ibv_destroy_srq};

use crate::entry::errno;
use crate::object::Object;
use crate::process;
use crate::refusal::given;
use std::ffi::c_int;

/// The body of every call that destroys an object.
///
/// # Safety
///
/// The caller's contract for `object`, which is an `Object<Raw, Own>`.
unsafe fn destroy<Raw, Own>(call: &str, object: *mut Object<Raw, Own>) -> c_int {
    errno(call, || {
        // SAFETY: the caller's promise. The reference ends before the object does.
        let name = given(unsafe { object.as_ref() }, "the object")?.name;
        process::destroy(object.addr(), |host| host.destroy(name))
    })
}
