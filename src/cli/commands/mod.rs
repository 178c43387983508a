//! The commands that need more than a line of `cli::dispatch`, each with its own arguments.

pub mod agents;
pub mod check;
pub mod daemon;
pub mod decisions;
pub mod demo;
pub mod detach;
pub mod diff;
pub mod doctor;
pub mod graph;
pub mod import;
pub mod init;
pub mod plan;
pub mod run;
pub mod runs;
pub mod sandbox;
pub mod team;
pub mod token;
pub mod workers;
