//! libibverbs's exports.

mod ah;
mod attributes;
mod context;
mod cq;
mod cq_ex;
mod destroy;
mod device;
mod events;
mod memory;
mod multicast;
mod port;
mod post;
mod post_ex;
mod qp;
mod srq;

pub use attributes::ibv_modify_qp;
pub use context::open_context;
pub use cq::{ibv_create_cq, ibv_destroy_cq};
pub use device::{list_of, present};
pub use events::{ibv_create_comp_channel, ibv_destroy_comp_channel};
pub use memory::alloc_pd;
pub use multicast::attach;
pub use qp::{create_qp_ex, extend, ibv_destroy_qp};
pub use srq::{ibv_create_srq, ibv_destroy_srq};
