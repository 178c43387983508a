//! Turns a plan into a tested git branch, using a pool of ACP coding agents.
//!
//! The groups below are layers, top first: a module uses only its own group and those after it.
//! `docs/architecture.md` is the map.

mod cli;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod scripted;

mod mcp;
mod server;

mod host;
mod import;
mod setup;

mod runner;

mod ops;

mod daemon;
mod ipc;
mod project;

mod dispatcher;
mod report;

mod attempt;
mod cluster;
mod merge_queue;

mod checks;

mod broker;
mod mail;
mod pool;
mod store;
mod workspace;

mod acp;
mod git;
mod process;

mod sandbox;
mod schedule;

mod job_channel;
mod progress;
mod work_queue;

mod event;

mod agents;
mod plan;

mod config;

mod folders;
mod ids;
mod json_limits;
mod secrets;
mod text;

pub use cli::main;
