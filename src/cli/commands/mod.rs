//! The commands that need more than a line of `cli::dispatch`, each with its own arguments.

pub mod daemon;
pub mod demo;
pub mod detach;
pub mod run;
pub mod sandbox;
pub mod setup;
pub mod team;
pub mod token;
pub mod workers;
