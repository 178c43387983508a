//! The `demo` command: creates a small repository from `examples/login` and runs its plan.
//! Called by `cli::dispatch`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::cli::report_flags::ReportFlags;
use crate::config::ConfigFile;
use crate::daemon::{RunLimits, StartRun};
use crate::git::Repo;
use crate::ipc::InputContext;
use crate::project::Project;
use crate::report::print_stderr;
use crate::runner;
use crate::{agents, setup, text};

macro_rules! example {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../examples/login/", $name)))),*]
    };
}

const FILES: [(&str, &str); 5] =
    example!["README.md", "plan.toml", "agents.toml", "script.toml", "check.sh"];

pub async fn run(
    dir: Option<PathBuf>,
    agent: Option<&str>,
    limits: RunLimits,
    reports: &ReportFlags,
) -> Result<ExitCode> {
    let real_agent = agent.filter(|&agent| agent != "scripted");
    // Check the agent first, so that a mistake leaves no folder behind.
    if let Some(agent) = real_agent {
        let users_file = agents::user_agents_file()
            .as_deref()
            .map(ConfigFile::read)
            .transpose()
            .invalid_input()?;
        setup::usable_agent(&agents::load_agents(users_file.as_ref())?, agent)?;
    }
    let dir = write_project(dir, real_agent).invalid_input()?;
    Repo::create(&dir, "Start the project\n").await?;

    let folder = text::printable(&text::shell_quote(&dir.to_string_lossy()));
    print_stderr(&format!("Building a login module in {folder}"));
    if real_agent.is_none() {
        print_stderr(
            "The agent replays a script and calls no model. \
             The checks, commits and handoffs are real.",
        );
    }
    print_stderr("");
    let options = StartRun { plan: Some(dir.join("plan.toml")), limits, ..StartRun::default() };
    let ended =
        runner::run(&Project::open(&dir).await?, &options, reports.invocation(None)).await?;
    let code = reports.finish_run(&ended);
    print_stderr(&format!("\nThose commands work after: cd {folder}"));
    Ok(code)
}

/// Writes the example into `dir`, or else into a new temp folder. Returns the folder.
fn write_project(dir: Option<PathBuf>, real_agent: Option<&str>) -> Result<PathBuf> {
    let dir = match dir {
        Some(dir) => dir,
        None => tempfile::Builder::new().prefix("login-demo-").tempdir()?.keep(),
    };
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    ensure!(
        fs::read_dir(&dir)?.next().is_none(),
        "{} is not empty\nhint: name a new or empty folder",
        dir.display()
    );
    for (name, contents) in FILES {
        match real_agent {
            Some(_) if name == "script.toml" || name == "agents.toml" => {}
            Some(agent) => {
                let agent_line = format!("agent = {}", serde_json::Value::from(agent));
                fs_err::write(
                    dir.join(name),
                    contents.replace(r#"agent = "scripted""#, &agent_line),
                )?;
            }
            None => fs_err::write(dir.join(name), contents)?,
        }
    }
    Ok(dir)
}
