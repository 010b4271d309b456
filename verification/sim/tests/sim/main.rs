//! The core's behaviour, on the simulated link.

mod answers;
mod batches;
mod captures;
mod changes;
mod cm;
mod congestion;
mod errors;
mod extras;
mod flow;
mod forged_batches;
mod ip_header;
mod keys;
mod minimal;
mod obstacles;
mod queues;
mod recovery;
mod reports;
mod rnr;
mod rpc;
mod states;
mod support;
mod tail_loss_probe;
mod unreliable;
mod waits;
mod wire;
mod wire_messages;
