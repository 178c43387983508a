//! Tests of the real binary with real agents. Their model is a script on loopback
//! (`model_server.py`), so they need no account. They need Linux, Node, Python 3.11, curl,
//! openssl, systemd-analyze, nats-server, ip and root:
//!
//! ```sh
//! .ci/run real_wrappers    # Claude and Codex, in depth
//! .ci/run conformance      # the cases that all five built-in agents must pass
//! ```

#[path = "../support/mod.rs"]
mod support;

/// Makes a test for each wrapper from a function that takes the agent's name.
macro_rules! on_each_wrapper {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn claude() {
                super::$test("claude");
            }

            #[test]
            fn codex() {
                super::$test("codex");
            }
        }
    )*};
}

mod admission;
mod agent_settings;
mod cluster;
mod conformance;
mod daemon;
mod hosts;
mod logins;
#[allow(dead_code)]
#[path = "../toolchains/machine.rs"]
mod machine;
mod network;
mod outages;
mod permissions;
mod planning;
mod plans;
mod projects;
mod recovery;
mod rig;
mod sandbox;
mod sandbox_agents;
mod schema;
mod sdk;
mod sessions;
mod team;
mod worker_copies;
mod worker_faults;
mod workers;
