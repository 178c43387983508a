//! The `graph` command: draws the tasks of a plan file or of a run. Called by `cli::dispatch`.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::cli::shared_args::PlanInputs;
use crate::project::Project;
use crate::report::Graph;

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Mermaid,
    Dot,
}

pub fn draw(
    project: &Project,
    of: Option<&str>,
    format: GraphFormat,
    inputs: &PlanInputs,
) -> Result<String> {
    let graph = match of
        .map(Path::new)
        .filter(|path| path.is_file() || path.extension() == Some("toml".as_ref()))
    {
        Some(file) => Graph::of_plan(
            &project.load_config(file, inputs.agents.file.as_deref(), &inputs.vars)?.plan,
        ),
        None => Graph::of_run(
            &project
                .status(of.map(str::parse).transpose().map_err(anyhow::Error::msg)?.as_ref())?,
            false,
        ),
    };
    Ok(match format {
        GraphFormat::Mermaid => graph.mermaid(),
        GraphFormat::Dot => graph.dot(),
    })
}
