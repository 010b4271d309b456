//! The core's behaviour, on the simulated link.

mod captures;
mod cm;
mod rpc;
mod support;
mod wire;
