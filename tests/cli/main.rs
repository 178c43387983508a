//! Tests of the real binary, with real git and SQLite and the scripted agent.

#[path = "../support/mod.rs"]
mod support;

mod acp;
mod agents;
mod api;
mod attempts;
mod broker;
mod chaos;
mod config;
mod daemon;
mod deliver;
mod delivery;
mod demo;
mod docs;
mod examples;
mod faults;
mod gate;
mod goals;
mod hosting;
mod identity;
mod items;
mod looking;
mod mailrooms;
mod mcp;
mod output;
mod pace;
mod processes;
mod pty;
mod puppet;
mod queue;
mod recovery;
mod release;
mod remote;
mod reports;
mod repositories;
mod rerun;
mod retry;
mod reuse;
mod review;
mod setup;
mod shared;
mod suspend;
mod talk;
mod waits;
mod work_queue;
