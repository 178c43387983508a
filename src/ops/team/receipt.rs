//! `receipt`: a task files its summary for the tasks that need it.

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dispatcher::ControlRequest;
use crate::event::Receipt;
use crate::ipc::{OpAccess, OpResult, ensure_valid};
use crate::ops::context::OpContext;
use crate::ops::operation::Operation;
use crate::text;

/// File your task's receipt for the tasks that need it. We add the files and our own checks
#[derive(clap::Args, Serialize, Deserialize, JsonSchema)]
pub struct FileReceipt {
    /// What you did, and what the next task must know
    #[arg(long, allow_hyphen_values = true)]
    pub summary: String,
    /// What is undecided
    #[arg(long = "open-question", value_name = "TEXT")]
    #[serde(default)]
    pub open_questions: Vec<String>,
    /// Checks that you ran yourself; shown as claims
    #[arg(long, value_name = "TEXT")]
    #[serde(default)]
    pub verified: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct FiledReceipt {
    pub task: String,
}

impl Operation for FileReceipt {
    const NAME: &str = "receipt";
    const ACCESS: OpAccess = OpAccess::Task;
    type Output = FiledReceipt;

    async fn perform(self, context: &OpContext) -> OpResult<FiledReceipt> {
        ensure_valid!(!self.summary.trim().is_empty(), "a receipt needs a summary");
        let task_identity = context.caller.task_identity().context("only a task has a receipt")?;
        let lines =
            |all: &[String]| all.iter().take(20).map(|line| text::one_line(line, 400)).collect();
        let receipt = Box::new(Receipt {
            summary: text::truncate_middle(text::printable(&self.summary).trim(), 4 << 10),
            open_questions: lines(&self.open_questions),
            claims: lines(&self.verified),
            ..Receipt::default()
        });
        context
            .send_to_live_run(
                &context.find_run(None)?,
                &ControlRequest::FileReceipt { task: task_identity.task.id.clone(), receipt },
            )
            .await?;
        Ok(FiledReceipt { task: context.caller.name().into() })
    }
}
