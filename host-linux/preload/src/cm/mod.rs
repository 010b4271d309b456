//! librdmacm's exports. Its rsockets stay its own, and run on these.

mod addrinfo;
mod connect;
mod context;
mod endpoint;
mod events;
mod handover;
mod id;
mod multicast;
mod own_qp;
mod queues;
mod resolve;
