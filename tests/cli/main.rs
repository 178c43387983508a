//! Tests of the real binary, with real git and SQLite and the scripted agent.

#[path = "../support/mod.rs"]
mod support;

mod acp;
mod attempts;
mod broker;
mod config;
mod demo;
mod output;
mod pty;
mod puppet;
mod agents;
mod chaos;
mod demo;
mod faults;
mod processes;
mod queue;
mod recovery;
mod repositories;
