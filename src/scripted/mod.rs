//! The bundled ACP agent, which replays a script and calls no model. The demo and the tests use it,
//! and the hidden `scripted` command of `cli` starts it.

mod agent;
mod connection;
mod player;
mod script;

pub use agent::serve;
