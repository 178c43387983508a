//! Tests of the real binary, with real git and SQLite and the scripted agent.

#[path = "../support/mod.rs"]
mod support;

mod acp;
mod agents;
mod attempts;
mod broker;
mod chaos;
mod config;
mod deliver;
mod demo;
mod docs;
mod examples;
mod faults;
mod goals;
mod items;
mod output;
mod pace;
mod processes;
mod pty;
mod puppet;
mod queue;
mod recovery;
mod remote;
mod reports;
mod repositories;
mod rerun;
mod reuse;
mod review;
mod setup;
mod shared;
mod waits;
