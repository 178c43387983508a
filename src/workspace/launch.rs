//! Prepares a program's start in a workspace: its variables and its sandbox.
//! `checks` calls it for every command, and `launch_agent` for an agent's own process.

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::Result;

use super::factory::SOCKET_VARIABLE;
use super::{Workspace, WorkspaceContents};
use crate::process::{LaunchSpec, ProcessOrigin, is_never_inherited};
use crate::sandbox::{
    Enforcement, Gateway, HostFilter, ProcessRole, Sandbox, SandboxPolicy, UnknownHosts, home,
    is_proxy_variable, user_variables,
};

impl Workspace {
    /// Describes how to start a program in the worktree under `policy`. With no policy, it runs as the user.
    pub fn prepare_launch(&self, policy: Option<SandboxPolicy>) -> Result<LaunchSpec> {
        self.prepare_launch_with(policy, &[])
    }

    pub(super) fn prepare_launch_with(
        &self,
        policy: Option<SandboxPolicy>,
        telemetry_hosts: &[&str],
    ) -> Result<LaunchSpec> {
        let mut launch = self.launch_without_sandbox(policy.as_ref());
        if let Some(policy) = policy {
            if policy.enforcement == Enforcement::VariablesOnly {
                let recipient = home::Recipient {
                    worktree: self.path(),
                    has_credentials: policy.role == ProcessRole::Setup,
                    pass_env: &policy.access.pass_env,
                };
                let checkout = self.factory().repo().map(|repo| repo.root());
                launch.env.extend(home::variables_without_home(
                    user_variables(),
                    checkout,
                    &recipient,
                ));
            }
            launch.sandbox = Some(match policy.enforcement {
                Enforcement::Full => self.confine(policy, telemetry_hosts, &mut launch.env)?,
                Enforcement::VariablesOnly => self.sandbox(policy),
            });
        }
        launch.env.extend(self.search_paths(self.factory().search_path()));
        Ok(launch)
    }

    pub(super) fn sandbox(&self, policy: SandboxPolicy) -> Sandbox {
        let root = self.factory().sandbox.root.clone();
        Sandbox { policy, root, home: None, host_filter: None, resources: None }
    }

    /// A launch with the variables that `policy` inherits, but no sandbox and no search path of ours.
    pub(super) fn launch_without_sandbox(&self, policy: Option<&SandboxPolicy>) -> LaunchSpec {
        let inherited = policy.into_iter().flat_map(SandboxPolicy::inherited_variables);
        let inherited = inherited.filter(|(name, value)| !is_never_inherited(name, value));
        let own = [
            ("TMPDIR".into(), self.temp().into()),
            ("PORT".into(), self.port.number().to_string().into()),
            (SOCKET_VARIABLE.into(), self.factory().socket().into()),
        ];
        LaunchSpec {
            cwd: self.path().into(),
            env: inherited.chain(own).collect(),
            origin: ProcessOrigin::Workspace {
                name: self.temp().into(),
                folder: self.path().into(),
            },
            ..LaunchSpec::default()
        }
    }

    /// Prepares the sandbox for `policy`, and adds to `env` the variables of the private home and the gateway.
    fn confine(
        &self,
        mut policy: SandboxPolicy,
        telemetry_hosts: &[&str],
        env: &mut Vec<(String, OsString)>,
    ) -> Result<Sandbox> {
        let home = self.open_workspace_paths(&mut policy)?;
        env.extend(home.variables.iter().cloned());
        let hosts = policy.limits_hosts().then(|| {
            env.retain(|(name, _)| !is_proxy_variable(name));
            env.extend(Gateway::variables());
            self.host_filter(&policy, telemetry_hosts)
        });
        Ok(Sandbox { home: Some(home.folder.clone()), host_filter: hosts, ..self.sandbox(policy) })
    }

    /// Gets the private home for `policy`, and makes the workspace's own paths writable in the policy.
    pub(super) fn open_workspace_paths(
        &self,
        policy: &mut SandboxPolicy,
    ) -> Result<Arc<home::PrivateHome>> {
        let home = self.home_for(policy)?;
        let factory = self.factory();
        // Git's LFS filter needs this even for `git status`.
        let lfs = factory.repo().map(|repo| repo.common_dir().join("lfs/tmp"));
        let own =
            [self.path().into(), self.temp().into(), self.tools(), self.caches(), factory.socket()];
        policy.open_for_writing(own.into_iter().chain(lfs));
        Ok(home)
    }

    pub(super) fn host_filter(
        &self,
        policy: &SandboxPolicy,
        telemetry_hosts: &[&str],
    ) -> Arc<HostFilter> {
        let unknown = match (policy.role, self.contents) {
            (ProcessRole::Agent, _) => UnknownHosts::Ask {
                telemetry_hosts: telemetry_hosts.iter().map(|&host| host.into()).collect(),
            },
            (_, WorkspaceContents::UntouchedBase) => UnknownHosts::Learn,
            (_, WorkspaceContents::AgentsWork) => UnknownHosts::Refuse,
        };
        let (learned, log) = (self.factory().sandbox.learned_hosts.clone(), self.host_log.clone());
        Arc::new(HostFilter::new(policy.clone(), learned, unknown, log))
    }
}
