//! Runs attempts on other machines. This module holds both ends: the run's side, which `dispatcher` calls, and in
//! `worker` the process behind `orchestrate worker`.
//!
//! Each run and each worker is a *node*, with a mailbox and an object store on NATS JetStream. A *link* is an ordered
//! channel between two nodes. A *lease* is one attempt: a link that lasts while the worker sends heartbeats and the
//! run answers them.

#[cfg_attr(not(feature = "nats"), path = "no_bus.rs")]
mod bus;
mod discovery;
mod lease;
mod link;
mod membership;
mod nats_options;
mod recall;
mod storage_full;
mod validate;
mod wire;
mod worker;
mod worker_selection;

pub use discovery::WorkerDiscovery;
pub use lease::{Lease, LeaseOutcome, RemoteOpRunner};
pub use membership::Cluster;
pub use nats_options::Nats;
pub use storage_full::NatsStorageFull;
pub use wire::{LeaseSettings, RemoteOpError, WorkerStatus};
pub use worker::{SeatCall, Worker, WorkerSettings};
