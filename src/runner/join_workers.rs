//! Finds the workers on a NATS server and connects a run to them. `start` and `lifecycle` call it.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result};
use futures_util::FutureExt;

use crate::agents::WorkerAgents;
use crate::cluster::{
    Cluster, LeaseSettings, Nats, RemoteOpError, RemoteOpRunner, WorkerDiscovery,
};
use crate::dispatcher::{RunWorkers, TaskIdentity};
use crate::ids::short_hash;
use crate::ipc::{InputContext, OpCaller};
use crate::ops::OpContext;
use crate::plan::{LoadedPlan, Plan};
use crate::project::{Project, StoredWorkers};
use crate::store::{RunDir, replace_file};

/// The workers that a run is about to use.
pub struct DiscoveredWorkers {
    nats: Nats,
    pub discovery: WorkerDiscovery,
    pub offered_to_plan: Option<WorkerAgents>,
}

impl DiscoveredWorkers {
    /// Asks which workers are connected. Returns `None` if no NATS server is given.
    pub async fn discover(nats: Option<Nats>) -> Result<Option<Self>> {
        let Some(nats) = nats else { return Ok(None) };
        let discovery = WorkerDiscovery::discover_for_run(&nats).await.invalid_input()?;
        Ok(Some(Self { offered_to_plan: Some(discovery.agents()), discovery, nats }))
    }
}

/// The reason why a plan's tasks cannot go to another machine, if there is one.
pub fn reason_to_avoid_workers(plan: &Plan) -> Option<&'static str> {
    let workspace = &plan.workspace;
    let reasons = [
        (workspace.shared, "a shared folder is on this machine only"),
        (!workspace.copy.is_empty(), "the files of [workspace] `copy` never leave this machine"),
        (workspace.submodules, "a worker is not sent submodules"),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

/// A name for this node that stays the same from one process to the next. Its random part is kept in `file`.
pub fn persistent_node_name(file: &Path) -> Result<String> {
    let stored = std::fs::read_to_string(file)
        .ok()
        .filter(|name| name.len() == 16 && name.chars().all(|it| it.is_ascii_hexdigit()));
    let name = stored.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    replace_file(file, name.as_bytes())
        .with_context(|| format!("cannot write {}", file.display()))?;
    // The host and the path are mixed in, so that a copy of the folder, as in a machine image, gets another name.
    Ok(short_hash(format!("{name} {} {}", host_name(), file.display()).as_bytes()))
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Stores which workers the run uses, and connects it to them. With no workers, it removes what was stored.
pub async fn join_workers(
    project: &Project,
    discovered: Option<DiscoveredWorkers>,
    dir: &RunDir,
    config: &LoadedPlan,
    temp: &Path,
    jobs: usize,
) -> Result<Option<Rc<RunWorkers>>> {
    let cannot_write = || format!("cannot write {}", dir.nats_file().display());
    let Some(DiscoveredWorkers { nats, discovery, offered_to_plan }) = discovered else {
        return crate::git::force_remove(&dir.nats_file())
            .map(|()| None)
            .with_context(cannot_write);
    };
    let stored = serde_json::to_vec(&StoredWorkers {
        version: 1,
        nats,
        offered: discovery.agents(),
        offered_to_plan,
    })?;
    replace_file(&dir.nats_file(), &stored).with_context(cannot_write)?;
    let repo = project.require_repo()?.clone();
    let permissions = config.agents.permissions.clone().with_plan_rules(&config.plan);
    let [deny, ask] = [permissions.deny, permissions.ask]
        .map(|rules| rules.iter().map(ToString::to_string).collect());
    let lease_settings = LeaseSettings {
        project: format!("{} {}", host_name(), repo.common_dir().display()),
        shallow_ends: repo.shallow_boundary(),
        deny,
        ask,
    };
    let cluster = Cluster::join(
        discovery,
        format!("run-{}", persistent_node_name(&dir.path.join("node"))?),
        temp.into(),
    )
    .await
    .invalid_input()?;
    let project = project.clone();
    Ok(Some(RunWorkers::new(
        cluster,
        repo,
        lease_settings,
        jobs,
        Box::new(move |task_identity| operation_handler(project.clone(), task_identity)),
    )))
}

/// Performs the operations that a task calls from a worker. It has the same rights there as in a local seat.
fn operation_handler(project: Project, task_identity: TaskIdentity) -> RemoteOpRunner {
    Box::new(move |worktree, request| {
        let context = OpContext::new(
            project.clone(),
            OpCaller::Task { task_identity: task_identity.clone(), worktree },
        );
        let performing =
            async move { context.perform_request(serde_json::from_value(request)?).await };
        performing
            .map(|outcome| {
                outcome.map_err(|error| {
                    RemoteOpError(error.kind.rpc_code().into(), error.plain_text())
                })
            })
            .boxed_local()
    })
}
