//! `doctor`: checks that this machine and its agents can work. Each agent is tried in a real run, because a missing
//! login or a broken sandbox shows only there.

mod probe;
mod requirements;
mod result;
mod trial;
mod work_trial;

use anyhow::Result;
pub use probe::probe;
pub(super) use requirements::unfit_node;
pub use result::DoctorResult;
use trial::{Trial, TrialEnd};

use crate::agents::{Agent, AgentRegistry, SCRIPTED};
use crate::git;
use crate::project::Project;
use crate::runner::preflight;
use crate::sandbox::{KernelSupport, worktrees_root};
use crate::workspace::{WarmStore, WorkspaceFactory};

const ANSWER_TASK: &str = r#"
[tasks.login]
prompt = "Reply with the one word OK. Use no tool."
changes = "none"
"#;

/// Checks git, the sandbox and each agent. Each result goes to `on_result` at once, since an agent can take a
/// minute. Returns the number of the signal, if one interrupted it.
pub async fn doctor(
    project: &Project,
    agents: &AgentRegistry,
    mut on_result: impl FnMut(DoctorResult),
) -> Result<Option<u8>> {
    let mut report = |subject: &str, is_healthy, detail: String| {
        on_result(DoctorResult { subject: subject.into(), is_healthy, detail })
    };
    let version = git::version(&project.root).await;
    let has_git = version.is_ok();
    report("git", Some(has_git), version.unwrap_or_else(|error| format!("{error:#}")));
    if has_git && !git::has_identity(&project.root).await {
        let detail = "has no name and email of yours, so commits will be by orchestrate@localhost\n\
                      hint: git config --global user.name NAME; git config --global user.email ADDRESS";
        report("git", None, detail.into());
    }
    match &KernelSupport::detect().unenforced_parts()[..] {
        [] => report("sandbox", Some(true), "reads, writes and hosts are confined".into()),
        gaps => report("sandbox", None, format!("cannot confine {}", gaps.join(", or "))),
    }
    if let Some(detail) = describe_warm_workspaces(project)? {
        report("disk", Some(true), detail);
    }
    if agents.in_use().next().is_none() {
        report(
            "agents",
            Some(false),
            "none is installed; try `orchestrate agents install claude`".into(),
        );
    }
    for agent in agents.in_use().filter(|_| has_git) {
        let subject = format!("agent {}", agent.name);
        match check_agent(agent, agents).await? {
            AgentVerdict::Healthy(detail) => report(&subject, Some(true), detail.into()),
            AgentVerdict::Faulty(fault) => report(&subject, Some(false), fault),
            AgentVerdict::Interrupted { signal } => return Ok(Some(signal)),
        }
    }
    Ok(None)
}

/// `None` if no project has any.
fn describe_warm_workspaces(project: &Project) -> Result<Option<String>> {
    let root = worktrees_root()?;
    let all = WarmStore::total_usage(&root);
    let mut detail = format!("{all} in {}", root.display());
    if let Ok(repo) = &project.repo {
        let own = WarmStore::of(&WorkspaceFactory::worktrees_folder(repo)?).usage();
        detail += &format!("; `orchestrate clean` removes this project's {own}");
    }
    Ok((all.count > 0).then_some(detail))
}

enum AgentVerdict {
    /// Holds what the agent has shown that it can do.
    Healthy(&'static str),
    /// Holds the fault and its remedy.
    Faulty(String),
    Interrupted {
        signal: u8,
    },
}

async fn check_agent(agent: &Agent, agents: &AgentRegistry) -> Result<AgentVerdict> {
    let unmet = preflight::agent_problem(agent).or_else(|| requirements::missing_program(agent));
    if let Some(fault) = unmet {
        return Ok(AgentVerdict::Faulty(fault));
    }
    // The scripted agent replays its script whatever it is asked, so it can be given no work.
    let (end, shown) = if agent.preset.name == SCRIPTED {
        (try_answering(agent, agents).await?, "starts, is logged in, and answers")
    } else {
        let shown = "starts, is logged in, edits files and runs commands";
        (work_trial::run(agent, agents).await?, shown)
    };
    Ok(match end {
        TrialEnd::Passed => AgentVerdict::Healthy(shown),
        TrialEnd::Interrupted { signal } => AgentVerdict::Interrupted { signal },
        TrialEnd::Failed(fault) => match requirements::unfit_node(agent).await {
            Some(cause) => AgentVerdict::Faulty(format!("{fault}\n{cause}")),
            None => AgentVerdict::Faulty(fault),
        },
    })
}

async fn try_answering(agent: &Agent, agents: &AgentRegistry) -> Result<TrialEnd> {
    let trial = Trial::new()?;
    let outcome = trial.run(agent, agents, &[("README.md", "")], ANSWER_TASK, &[]).await?;
    trial.remove()?;
    Ok(TrialEnd::new(outcome.signal, outcome.turn_fault()))
}
