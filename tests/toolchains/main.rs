//! Tests of the real binary with the scripted agent and the real pytest, npm, cargo and go.
//! They use no network. This installs what they need, and runs them:
//!
//! ```sh
//! .ci/run toolchains
//! ```

#[path = "../support/mod.rs"]
mod support;

mod cheats;
mod checkout;
mod honest;
mod machine;
mod red_tests;
mod rig;
mod runners;
mod samples;
