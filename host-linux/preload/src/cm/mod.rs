//! librdmacm's exports, for the TCP port space.

mod addrinfo;
mod connect;
mod context;
mod endpoint;
mod events;
mod handover;
mod id;
mod queues;
mod resolve;
