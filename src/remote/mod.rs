//! Attempts on other machines, both ends.
//!
//! Each run and each worker is a *node*, with a mailbox and an object store on NATS JetStream. A
//! *lease* is one attempt: a link between the two nodes, which lasts while both hear the other's heartbeat.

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
