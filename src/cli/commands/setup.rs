//! The commands of the first five minutes: `init`, `plan`, `agents` and `doctor`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cli::FAILED;
use crate::config::Agents;
use crate::control::doctor::{self, Examination};
use crate::control::{Limits, Project, Request, write_new};
use crate::event::text;
use crate::report::{self, Terminal, comment, print, print_json};

pub fn init(project: &Project) -> Result<()> {
    print(&project.init()?.join("\n"));
    print(
        "
Next, put your own task in plan.toml. Then:
  orchestrate doctor
  orchestrate run plan.toml",
    );
    Ok(())
}

pub async fn plan(
    project: &Project,
    request: &Request<'_>,
    agents_file: Option<PathBuf>,
    output: &Path,
) -> Result<ExitCode> {
    let to_stdout = output == Path::new("-");
    let output_name = text::shell_word(&output.to_string_lossy());
    ensure!(
        to_stdout || !output.exists(),
        "{output_name} exists already\nhint: name another file with --output"
    );
    let limits = Limits { jobs: 1, ..Limits::USUAL };
    let plan =
        match project.plan(request, agents_file, limits, Box::new(Terminal::new(false))).await? {
            Ok(plan) => plan,
            Err(ended) => return Ok(crate::cli::run_flags::finish_run(&ended, true)),
        };
    if to_stdout {
        print(plan.trim_end());
    } else {
        // The plan cost agent time, so print it if the file cannot be written.
        write_new(output, &plan)
            .inspect_err(|_| print(&plan))
            .with_context(|| format!("cannot write {output_name}"))?;
        print(&format!("Wrote {output_name}. Read it, then: orchestrate run {output_name}"));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn list_agents(agents: &Agents, json: bool) {
    let listings = doctor::list(agents);
    if json {
        return print_json(&listings);
    }
    let mut rows = vec![["agent", "state", "model", "pods", "command"].map(str::to_owned).to_vec()];
    rows.extend(listings.iter().map(|agent| {
        let state = match &agent.problem {
            Some(_) if !agent.installed => "not installed",
            Some(_) => "cannot start",
            None if agent.default => "installed, default",
            None => "installed",
        };
        let cells = [
            agent.name.to_string(),
            state.into(),
            agent.model.clone().unwrap_or_default(),
            agent.pods.join(", "),
            agent.command.display().to_string(),
        ];
        cells.iter().map(|cell| text::line(cell, 200)).collect()
    }));
    print(&report::table(&rows, usize::MAX));
    comment(
        "\n`orchestrate agents install NAME` installs a built-in agent, \
         and `orchestrate doctor` tries each one.",
    );
}

pub async fn doctor(project: &Project, agents: &Agents, probe: Option<&str>) -> Result<ExitCode> {
    let mut all_healthy = true;
    let print_check = |Examination { subject, is_healthy, detail }| {
        all_healthy &= is_healthy != Some(false);
        print(&report::finding(is_healthy, &format!("{subject}: {detail}")));
    };
    let signal = match probe {
        Some(agent) => project.probe(agents, agent, print_check).await?,
        None => project.doctor(agents, print_check).await?,
    };
    Ok(signal.map_or(if all_healthy { 0 } else { FAILED }, |number| 128 + number).into())
}
