//! Limits what agents, and the commands that run their code, can read, write and reach.
//! `workspace` prepares a [`Sandbox`] for each launch, and `process` starts the program in it.
//!
//! A [`SandboxPolicy`] is a pure value, which `project_sandbox` builds. Each mechanism enforces one part of it:
//!
//! | Part | Mechanism | Where |
//! |---|---|---|
//! | variables | an allow list | `inherited_variables` |
//! | reads, writes and signals | Landlock | `linux::landlock` |
//! | writes that last | a private home, and the project's own caches | `home`, `agent` |
//! | sockets | seccomp, which hands each connection to the supervisor | `linux::seccomp`, `linux::socket_calls` |
//! | hosts | an HTTP proxy and a DNS resolver | `gateway` |

pub mod agent;
mod agent_state_paths;
mod confinement;
mod credentials;
mod explain_denials;
mod gateway;
pub mod home;
mod host_answers;
mod inherited_variables;
mod kernel_support;
mod learned_hosts;
#[cfg(target_os = "linux")]
pub mod linux;
mod os_dispatch;
mod policy;
mod project_sandbox;
mod state_folder;
mod symlinks;
mod url_credentials;
mod user_environment;

use std::path::PathBuf;
use std::sync::Arc;

pub use confinement::Confinement;
pub use explain_denials::names_remedy;
pub use gateway::{Gateway, HostFilter, HostLog, HostRequest, UnknownHosts};
pub use host_answers::HostAnswers;
pub use inherited_variables::configures_tools;
pub use kernel_support::KernelSupport;
pub use learned_hosts::LearnedHosts;
pub use os_dispatch::can_make_namespaces;
pub use policy::{Enforcement, ProcessRole, SandboxPolicy, SandboxProfile};
pub use project_sandbox::ProjectSandbox;
pub use state_folder::worktrees_root;
pub use user_environment::{EnvVariables, is_proxy_variable, user_variables};

/// A policy with the private home and the host filter that were prepared for it in one workspace.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub policy: SandboxPolicy,
    /// The project's root, at which a plan's relative paths start.
    pub root: PathBuf,
    /// The private home folder, if there is one.
    pub home: Option<PathBuf>,
    /// Decides which hosts can be reached. It is `None` if every host is open.
    pub host_filter: Option<Arc<HostFilter>>,
    /// The folders and login of an agent's own process. Other processes have none.
    pub resources: Option<Arc<agent::AgentResources>>,
}

impl Sandbox {
    /// Whether the kernel enforces the policy on this sandbox's processes.
    pub fn confines(&self) -> bool {
        self.policy.enforcement == Enforcement::Full
    }

    pub fn refused_hosts(&self) -> Vec<String> {
        self.host_filter.iter().flat_map(|hosts| hosts.log().refused()).collect()
    }
}
