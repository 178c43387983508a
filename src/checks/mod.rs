//! Runs checks and judges them, for `attempt` in a task's seat and for `land` on the branch.
//!
//! | File | Its question |
//! |---|---|
//! | `outline` | What does this check run? |
//! | `execute` | What happens when it runs once? |
//! | `names` | Which tests ran? |
//! | `verdict` | Does that count as a pass? |
//! | `baseline` | What does it do without the work? |
//! | `fault` | Is its failure the plan's fault? |
//! | `changes` | Does the work pass only because it changed the check? |
//! | `sharing` | Must it run for each task, or once for all? |

mod baseline;
mod changes;
mod execute;
mod fault;
mod names;
mod outline;
mod sharing;
mod verdict;

use std::ffi::OsString;
use std::path::PathBuf;

pub use baseline::Baselines;
pub use execute::enter_dir;
pub use names::shim::run_if_named as run_shim;
pub use outline::Files;
pub use sharing::Sharing;
pub use verdict::{Outcome, Verdict};

use crate::config::WriteScope;
use crate::event::{Check, Oid, RunId, Stop, StopSignal, TaskId, Workspace};
use crate::pool::Workplace;
use crate::process::{Launch, Log, Setback, Shell};

/// All that a check needs, beside a worktree to run in.
pub struct Checker<'a> {
    pub run: &'a RunId,
    /// The branch that the work is for. Empty in a shared folder.
    pub branch: String,
    /// The commit that the work started from. Absent in a shared folder.
    pub base: Option<Oid>,
    pub workspace: &'a Workspace,
    /// Where checks that are not trusted may write. `None` if anywhere.
    pub writable: Option<&'a [PathBuf]>,
    /// What the work's author may change, and so which missing scripts it could still write.
    pub scope: WriteScope,
    pub reruns: u32,
    /// Whether a check with a failed test is run once more in the same worktree. That proves
    /// nothing of a clean checkout, as the first run may have left what the second needs.
    pub confirms_in_place: bool,
    /// Whether the names of the tests are compared with those on the base.
    pub compares_tests: bool,
    pub baselines: &'a Baselines,
    pub log: &'a Log,
    pub stop: &'a StopSignal,
}

impl Checker<'_> {
    /// Makes `workplace` hold `commit`, with the plan's `setup` done.
    pub async fn prepare(
        &self,
        workplace: &mut Workplace,
        commit: &Oid,
        task: Option<&TaskId>,
    ) -> Result<(), Setback> {
        let checkout = self.stop.unless(Stop::Everything, workplace.check_out(commit));
        checkout.await.ok_or(Setback::Stopped)??;
        let shell = self.shell(self.launch(workplace, task, self.writable));
        workplace.provision(self.workspace, commit, &shell).await
    }

    fn launch_for(&self, workplace: &Workplace, check: &Check) -> Launch {
        self.launch(workplace, check.owner.as_ref(), self.writable.filter(|_| !check.is_trusted))
    }

    fn launch(
        &self,
        workplace: &Workplace,
        task: Option<&TaskId>,
        writable: Option<&[PathBuf]>,
    ) -> Launch {
        let mut launch = workplace.launch(writable);
        launch.env.extend(variables(self.run, task, &self.branch, self.base.as_ref()));
        launch
    }

    fn shell(&self, launch: Launch) -> Shell<'_> {
        Shell { launch, log: self.log, stop: self.stop }
    }
}

/// What every command of the plan finds in its environment.
pub fn variables(
    run: &RunId,
    task: Option<&TaskId>,
    branch: &str,
    base: Option<&Oid>,
) -> [(String, OsString); 4] {
    let task = task.map_or("", TaskId::as_str);
    let base = base.map_or("", Oid::as_str);
    [("RUN", run.as_str()), ("TASK", task), ("BRANCH", branch), ("BASE", base)]
        .map(|(name, value)| (format!("ORCHESTRATE_{name}"), value.into()))
}

/// The files of `workplace`, in which `commit` is checked out if there is one.
fn files_of<'a>(workplace: &'a Workplace, commit: Option<&'a Oid>) -> Files<'a> {
    match workplace.site().repo().zip(commit) {
        Some((repo, commit)) => Files::Commit(repo, commit),
        None => Files::Folder(workplace.path()),
    }
}
