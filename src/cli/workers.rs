//! The commands for workers on other machines: `worker` runs one, `workers` lists or drains them,
//! and `pair` adds one. Called by `cli::dispatch`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::json;

use super::{FAILED, session};
use crate::control::ops::{DrainWorker, WorkerState, Workforce};
use crate::control::{Project, WorkerOptions, check_worker_name};
use crate::event::text;
use crate::remote::{Nats, Roll};
use crate::report::{DIM, comment, paint, print, print_json, table, warning};

#[derive(Args)]
#[command(mut_arg("nats", |nats| nats.required(true)))]
pub struct Work {
    /// What runs call it [default: this machine's name]
    #[arg(long)]
    name: Option<String>,
    /// The agents to offer [default: agents.toml here, or in your config]
    #[arg(long, value_name = "FILE")]
    agents: Option<PathBuf>,
    /// The most tasks at once
    #[arg(short, long, value_name = "N", default_value = "4")]
    jobs: NonZeroUsize,
    /// How often it renews its leases. It is taken for lost after four of these
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = heartbeat)]
    heartbeat: Duration,
    #[command(flatten)]
    nats: Nats,
}

#[derive(Args)]
pub struct Workers {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    nats: Nats,
}

#[derive(Subcommand)]
enum Action {
    /// List them, which is the default
    List(Nats),
    /// Let a worker finish its tasks and exit
    Drain {
        name: String,
        #[command(flatten)]
        nats: Nats,
    },
}

#[derive(Args)]
#[command(mut_arg("nats", |nats| nats.required(true)))]
pub struct Pair {
    /// What to call the new worker [default: worker-1, worker-2, …]
    #[arg(conflicts_with = "name_flag")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long = "name", value_name = "NAME")]
    name_flag: Option<String>,
    /// The longest to wait for it
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = session::duration)]
    timeout: Duration,
    /// Print the command and then the worker, each as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    nats: Nats,
}

fn heartbeat(given: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(100)..=Duration::from_secs(3600);
    Some(session::duration(given)?)
        .filter(|it| range.contains(it))
        .ok_or("it must be from 100ms to 1h".into())
}

pub async fn work(
    project: &Project,
    Work { name, agents, jobs, heartbeat, nats }: Work,
) -> Result<()> {
    let options = WorkerOptions { name, agents_file: agents, jobs: jobs.get(), heartbeat };
    project.work(&nats, options, |line| comment(&text::printable(line))).await
}

pub async fn manage(Workers { action, json, nats }: Workers) -> Result<()> {
    let (drained, own) = match action {
        Some(Action::Drain { name, nats }) => (Some(name), nats.if_given()),
        Some(Action::List(nats)) => (None, nats.if_given()),
        None => (None, None),
    };
    let Some(nats) = own.or(nats.if_given()) else {
        bail!("workers are found through NATS\nhint: give --nats URL")
    };
    let mut roll = Roll::call(&nats).await?;
    let Workforce { workers, warnings } = Workforce::of(&roll);
    warnings.iter().for_each(|problem| comment(&warning(problem)));
    match drained {
        Some(name) => {
            DrainWorker { name: name.clone() }.among(&mut roll).await?;
            let words = text::printable(&format!(
                "Worker {name} takes no more tasks, and exits when it has finished its own."
            ));
            if json {
                print_json(&json!({"name": name, "state": "draining"}))
            } else {
                print(&words)
            }
        }
        None if json => print_json(&workers),
        None if workers.is_empty() => {
            comment("No worker is connected. `orchestrate pair` adds one.")
        }
        None => print(&listing(&workers)),
    }
    Ok(())
}

pub async fn pair(Pair { name, name_flag, timeout, json, nats }: Pair) -> Result<ExitCode> {
    let mut roll = Roll::call(&nats).await?;
    let named = |roll: &Roll, name: &str| {
        roll.workers.values().find(|worker| worker.name == name).map(WorkerState::of)
    };
    let unused =
        || (1..).map(|number| format!("worker-{number}")).find(|name| named(&roll, name).is_none());
    let name = name.or(name_flag).or_else(unused).unwrap_or_default();
    check_worker_name(&name)?;
    let words = nats.spelled().into_iter().chain(["--name".into(), name.clone()]);
    let command = words.fold("orchestrate worker".to_owned(), |line, word| {
        format!("{line} {}", text::shell_word(&word))
    });
    if nats.is_loopback() {
        comment(&warning(
            "only this machine reaches NATS at that address; \
             put one that the other machine can reach in its place",
        ));
    }
    comment("On the other machine, with its agents installed and logged in, run:");
    if json {
        print_json(&json!({"command": command}))
    } else {
        print(&text::printable(&command))
    }
    comment(&format!("Waiting for {name}…"));
    roll.until(timeout, |roll| named(roll, &name).is_some() || roll.strangers.contains_key(&name))
        .await;
    match (named(&roll, &name), roll.strangers.get(&name)) {
        (Some(worker), _) if json => print_json(&worker),
        (Some(worker), _) => print(&format!("{name} has joined.\n{}", listing(&[worker]))),
        (None, Some(problem)) => bail!("{problem}"),
        (None, None) => {
            comment(&crate::report::error(&format!(
                "{name} has not joined within {}",
                text::duration(timeout)
            )));
            return Ok(FAILED.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn listing(workers: &[WorkerState]) -> String {
    let row = |WorkerState { name, state, jobs, busy, queued, agents, .. }: &WorkerState| {
        let agents = agents.iter().map(|agent| match agent.health {
            "ready" => agent.name.to_string(),
            trouble => format!("{} ({})", agent.name, trouble.replace('_', " ")),
        });
        let queue = if *queued > 0 { format!(", {queued} queued") } else { String::new() };
        let cells = [name, *state, &format!("{busy} of {jobs}{queue}"), &text::list(agents, 10)];
        cells.iter().map(|cell| text::line(cell, 200)).collect()
    };
    let heads = ["WORKER", "STATE", "BUSY", "AGENTS"].map(|head| paint(DIM, head)).to_vec();
    table(&[heads].into_iter().chain(workers.iter().map(row)).collect::<Vec<_>>(), usize::MAX)
}
