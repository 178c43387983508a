//! Tests of the real binary with the scripted agent and real toolchains, such as pytest and Maven.
//! They use no network but their own namespaces. This installs what they need, and runs them:
//!
//! ```sh
//! .ci/run toolchains
//! ```

#[path = "../support/mod.rs"]
mod support;

mod cheats;
mod checkout;
mod delivery;
mod honest;
mod machine;
mod manual;
mod nights;
mod red_tests;
mod rig;
mod runners;
mod samples;
mod sandbox;
mod sandbox_projects;
mod sandbox_registry;
mod warm_workspaces;
