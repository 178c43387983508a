//! Tests of the real binary, with real git and SQLite and the scripted agent.

#[path = "../support/mod.rs"]
mod support;

mod attempts;
mod config;
mod demo;
