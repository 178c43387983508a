//! Prepares the start of an agent's own process, in our sandbox or in its own. `pool` calls it for each seat.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::Workspace;
use super::agent_sandbox::AgentConfinement;
use crate::agents::Agent;
use crate::config::Access;
use crate::process::LaunchSpec;
use crate::sandbox::agent::{AgentRequirements, AgentResources, ProcessLimits, codex};
use crate::sandbox::{
    Enforcement, Gateway, ProcessRole, ProjectSandbox, Sandbox, SandboxPolicy, SandboxProfile,
    is_proxy_variable,
};

impl Workspace {
    /// Prepares the start of `agent`'s process. `plan_access` holds the keys of the plan's `[workspace]`.
    pub fn prepare_agent_launch(
        &self,
        agent: &Agent,
        confinement: AgentConfinement,
        plan_access: &Access,
    ) -> Result<LaunchSpec> {
        let project = &self.factory().sandbox;
        let requirements = requirements_of(agent, plan_access);
        let mut policy = agent_policy(agent, &requirements, confinement, project, plan_access);
        let error_context = || format!("cannot prepare the state of agent `{}`", agent.name);
        let (mut launch, resources) = match confinement {
            AgentConfinement::OurSandbox => {
                let resources = requirements
                    .prepare(project, self.path(), ProcessLimits::OurSandbox)
                    .with_context(error_context)?;
                policy.open_for_reading(resources.readable.clone());
                policy.open_for_writing(resources.writable.clone());
                let launch =
                    self.prepare_launch_with(Some(policy), agent.preset.telemetry_hosts)?;
                if let Some(Sandbox { home: Some(home), policy, .. }) = &launch.sandbox {
                    requirements
                        .link_siblings(&resources, home, policy)
                        .with_context(error_context)?;
                }
                (launch, resources)
            }
            AgentConfinement::AgentSandboxWithPolicy => self
                .prepare_self_confined_launch(agent, &requirements, policy)
                .with_context(error_context)?,
            AgentConfinement::AgentSandboxOnly | AgentConfinement::Unconfined => {
                let resources = requirements
                    .prepare(project, self.path(), ProcessLimits::None)
                    .with_context(error_context)?;
                (self.prepare_launch(Some(policy))?, resources)
            }
        };
        let variables = agent.env.iter().chain(&resources.start.variables);
        launch.env.extend(variables.map(|(name, value)| (name.clone(), value.into())));
        launch.env.extend(resources.variables.clone());
        if let Some(sandbox) = &mut launch.sandbox {
            sandbox.resources = Some(Arc::new(resources));
        }
        Ok(launch)
    }

    /// Whether a process of `agent` that was started with `resources` fits the worktree as it is now.
    pub fn fits_agent_process(
        &self,
        agent: &Agent,
        plan_access: &Access,
        resources: &AgentResources,
    ) -> bool {
        requirements_of(agent, plan_access).are_met_by(resources, self.path())
    }

    /// Prepares an agent that confines its commands itself. Its own process is not confined, so it keeps the user's
    /// home and `PATH`, where it cannot find anything that its commands wrote.
    fn prepare_self_confined_launch(
        &self,
        agent: &Agent,
        requirements: &AgentRequirements,
        mut policy: SandboxPolicy,
    ) -> Result<(LaunchSpec, AgentResources)> {
        let home = self.open_workspace_paths(&mut policy)?;
        if agent.preset.own_sandbox.is_some_and(|it| agent.mode.as_deref() == Some(it.read_only)) {
            policy.close_for_writing(self.path());
        }
        let hosts = self.host_filter(&policy, agent.preset.telemetry_hosts);
        // Outside Linux the gateway's address does not exist, and the commands get no network.
        let gateway = Gateway::start(&hosts).ok();

        let mut variables = home.variables.clone();
        variables.extend(self.search_paths(self.factory().search_path()));
        variables.retain(|(name, _)| !agent.env.iter().any(|(declared, _)| declared == name));
        let has_gateway = gateway.is_some();
        let commands =
            codex::CommandSandbox { policy: &policy, variables: &variables, has_gateway };
        let mut resources = requirements.prepare(
            &self.factory().sandbox,
            self.path(),
            ProcessLimits::OwnSandbox(&commands),
        )?;

        let mut launch = self.launch_without_sandbox(Some(&policy));
        launch.env.push(("PATH".into(), self.factory().search_path()));
        if let Some(gateway) = &gateway {
            launch.env.retain(|(name, _)| !is_proxy_variable(name));
            launch.env.extend(gateway.variables_without_supervisor());
        }
        resources.gateway = gateway;
        let (home, hosts) = (Some(home.folder.clone()), Some(hosts));
        launch.sandbox = Some(Sandbox { home, host_filter: hosts, ..self.sandbox(policy) });
        Ok((launch, resources))
    }
}

fn requirements_of<'a>(agent: &'a Agent, plan_access: &Access) -> AgentRequirements<'a> {
    AgentRequirements::of(agent, &[&*agent.access.pass_env, &plan_access.pass_env].concat())
}

/// The policy for the agent's process, or for the commands in its own sandbox. It lacks the worktree's
/// own paths.
pub fn agent_policy(
    agent: &Agent,
    requirements: &AgentRequirements,
    confinement: AgentConfinement,
    project: &ProjectSandbox,
    plan_access: &Access,
) -> SandboxPolicy {
    let (enforcement, extra_access) = match confinement {
        AgentConfinement::OurSandbox => (Enforcement::Full, requirements.access()),
        AgentConfinement::AgentSandboxWithPolicy => {
            let (readable, unreadable) =
                (requirements.settings_folders(), requirements.users_folders());
            (
                Enforcement::VariablesOnly,
                Access { readable, unreadable, ..requirements.service.clone() },
            )
        }
        AgentConfinement::AgentSandboxOnly | AgentConfinement::Unconfined => {
            (Enforcement::VariablesOnly, requirements.service.clone())
        }
    };
    let mut access = agent.access.clone();
    access.extend(&extra_access);
    project.policy(ProcessRole::Agent, &SandboxProfile { enforcement, access }, plan_access)
}
