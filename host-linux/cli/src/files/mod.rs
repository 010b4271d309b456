//! The commands that are NFS clients: `check`, `ls` and `cp`.

mod check;
mod copy;
mod download;
mod link;
mod list;
mod remote;
mod session;
mod transfer;
mod upload;

pub use check::Check;
pub use copy::Copy;
pub use list::List;
