//! Runs attempts on other machines. This module holds both ends: the run's side, which `dispatcher` calls, and in
//! `worker` the process behind `orchestrate worker`.
//!
//! Each run and each worker is a *node*, with a mailbox and an object store on NATS JetStream. A *link* is an ordered
//! channel between two nodes. A *lease* is one attempt: a link that lasts while the worker sends heartbeats and the
//! run answers them.

#[cfg_attr(not(feature = "nats"), path = "no_bus.rs")]
mod bus;
mod cluster;
mod lease;
mod link;
mod nats;
mod no_room;
mod roll;
mod roster;
mod vet;
mod wire;
mod worker;

pub use cluster::Cluster;
pub use lease::{Ending, Lease, Operator};
pub use nats::Nats;
pub use no_room::NoRoom;
pub use roll::Roll;
pub use wire::{Presence, Refused, Terms};
pub use worker::{Call, Worker, WorkerSettings};
