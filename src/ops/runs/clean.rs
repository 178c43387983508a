//! The `clean` operation: removes what finished runs have left.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::daemon::parse_run_id;
use crate::ipc::{OpAccess, OpResult};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::project::CleanOptions;
use crate::store::RunDir;

/// Remove the worktrees, work refs and records of finished runs; branches stay
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CleanRuns {
    /// [default: every run whose branches are merged or deleted]
    pub run: Option<String>,
    /// Also remove paused runs, and work that has not landed. With no run named, also the project's caches and learned hosts
    pub force: bool,
    /// Only say what would be removed
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct CleanReport {
    /// For each run, whether it was removed, or why it was kept.
    pub lines: Vec<String>,
}

impl Operation for CleanRuns {
    const NAME: &str = "clean";
    const ACCESS: OpAccess = OpAccess::Admin;
    type Output = CleanReport;

    async fn perform(self, context: &OpContext) -> OpResult<CleanReport> {
        let run = self.run.as_deref().map(parse_run_id).transpose()?;
        let options = CleanOptions { force: self.force, dry_run: self.dry_run };
        let lines = context.project.clean(run.as_ref(), options).await?;
        RunDir::notify_daemon(&context.project.data_dir);
        Ok(CleanReport { lines })
    }
}
