//! The `graph` command: draws the tasks of a plan file or of a run. Called by `cli::dispatch`.

use std::path::Path;

use anyhow::Result;

use crate::cli::shared_args::PlanInputs;
use crate::ids::RunId;
use crate::ops::{GetGraph, GraphFormat, OpContext};
use crate::report::Graph;

pub async fn draw(
    context: &OpContext,
    of: Option<String>,
    run: Option<RunId>,
    format: GraphFormat,
    inputs: &PlanInputs,
) -> Result<String> {
    let is_plan = |path: &&Path| path.is_file() || path.extension() == Some("toml".as_ref());
    let Some(file) = of.as_deref().map(Path::new).filter(is_plan) else {
        let run = of.or(run.map(|run| run.to_string()));
        return Ok(context.perform(GetGraph { run, format }).await?.text);
    };
    let config = context.project.load_config(file, inputs.agents.file.as_deref(), &inputs.vars)?;
    Ok(format.draw(&Graph::of_plan(&config.plan)))
}
