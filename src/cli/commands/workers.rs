//! The commands for workers on other machines: `worker` runs one, `workers` lists or drains them,
//! and `pair` adds one. Called by `cli::dispatch`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::cli::exit_code::FAILED;
use crate::cluster::{Nats, WorkerDiscovery};
use crate::host::{self, WorkerOptions, check_worker_name};
use crate::ipc::InputContext;
use crate::ops::{DrainWorker, WorkerList, WorkerState};
use crate::project::{Project, parse_duration_flag};
use crate::report::{DIM, format_warning, paint, print, print_json, print_stderr, table};
use crate::text;

#[derive(Args)]
#[command(mut_arg("nats", |nats| nats.required(true)))]
pub struct WorkerArgs {
    /// What runs call it [default: this machine's name]
    #[arg(long)]
    name: Option<String>,
    /// The agents to offer [default: agents.toml here, or in your config]
    #[arg(long, value_name = "FILE")]
    agents: Option<PathBuf>,
    /// The most tasks at once
    #[arg(short, long, value_name = "N", default_value = "4")]
    jobs: NonZeroUsize,
    /// The most checks at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    check_jobs: Option<NonZeroUsize>,
    /// How often it renews its leases. It is taken for lost after four of these
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_heartbeat)]
    heartbeat: Duration,
    #[command(flatten)]
    nats: Nats,
}

#[derive(Args)]
pub struct WorkersArgs {
    #[command(subcommand)]
    action: Option<WorkersAction>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    nats: Nats,
}

#[derive(Subcommand)]
enum WorkersAction {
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
pub struct PairArgs {
    /// What to call the new worker [default: worker-1, worker-2, …]
    #[arg(conflicts_with = "name_flag")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long = "name", value_name = "NAME")]
    name_flag: Option<String>,
    /// The longest to wait for it
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration_flag)]
    timeout: Duration,
    /// Print the command and then the worker, each as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    nats: Nats,
}

fn parse_heartbeat(given: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(100)..=Duration::from_secs(3600);
    Some(parse_duration_flag(given)?)
        .filter(|it| range.contains(it))
        .ok_or("it must be from 100ms to 1h".into())
}

pub async fn run_worker(
    project: &Project,
    WorkerArgs { name, agents, jobs, check_jobs, heartbeat, nats }: WorkerArgs,
) -> Result<()> {
    let options =
        WorkerOptions { name, agents_file: agents, jobs: jobs.get(), check_jobs, heartbeat };
    host::serve_as_worker(project, &nats, options, |line| print_stderr(&text::printable(line)))
        .await
}

pub async fn list_or_drain(WorkersArgs { action, json, nats }: WorkersArgs) -> Result<()> {
    let (to_drain, subcommand_nats) = match action {
        Some(WorkersAction::Drain { name, nats }) => (Some(name), nats.if_given()),
        Some(WorkersAction::List(nats)) => (None, nats.if_given()),
        None => (None, None),
    };
    let Some(nats) = subcommand_nats.or(nats.if_given()) else {
        bail!("workers are found through NATS\nhint: give --nats URL")
    };
    let mut directory = WorkerDiscovery::discover(&nats).await.invalid_input()?;
    let WorkerList { workers, warnings } = WorkerList::of(&directory);
    warnings.iter().for_each(|problem| print_stderr(&format_warning(problem)));
    match to_drain {
        Some(name) => {
            DrainWorker { name: name.clone() }.drain_in(&mut directory).await?;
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
            print_stderr("No worker is connected. `orchestrate pair` adds one.")
        }
        None => print(&worker_table(&workers)),
    }
    Ok(())
}

pub async fn pair(PairArgs { name, name_flag, timeout, json, nats }: PairArgs) -> Result<ExitCode> {
    let mut directory = WorkerDiscovery::discover(&nats).await.invalid_input()?;
    let find_worker = |directory: &WorkerDiscovery, name: &str| {
        directory.workers.values().find(|worker| worker.name == name).map(WorkerState::of)
    };
    let unused_name = || {
        (1..)
            .map(|number| format!("worker-{number}"))
            .find(|name| find_worker(&directory, name).is_none())
    };
    let name = name.or(name_flag).or_else(unused_name).unwrap_or_default();
    check_worker_name(&name)?;
    let words = nats.to_args().into_iter().chain(["--name".into(), name.clone()]);
    let command = words.fold("orchestrate worker".to_owned(), |line, word| {
        format!("{line} {}", text::shell_quote(&word))
    });
    if nats.is_loopback() {
        print_stderr(&format_warning(
            "only this machine reaches NATS at that address; \
             put one that the other machine can reach in its place",
        ));
    }
    print_stderr("On the other machine, with its agents installed and logged in, run:");
    if json {
        print_json(&json!({"command": command}))
    } else {
        print(&text::printable(&command))
    }
    print_stderr(&format!("Waiting for {name}…"));
    directory
        .wait_until(timeout, |directory| {
            find_worker(directory, &name).is_some() || directory.incompatible.contains_key(&name)
        })
        .await;
    match (find_worker(&directory, &name), directory.incompatible.get(&name)) {
        (Some(worker), _) if json => print_json(&worker),
        (Some(worker), _) => print(&format!("{name} has joined.\n{}", worker_table(&[worker]))),
        (None, Some(problem)) => bail!("{problem}"),
        (None, None) => {
            print_stderr(&crate::report::format_error(&format!(
                "{name} has not joined within {}",
                text::format_duration(timeout)
            )));
            return Ok(FAILED.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn worker_table(workers: &[WorkerState]) -> String {
    let row = |WorkerState { name, state, jobs, busy, queued, agents, .. }: &WorkerState| {
        let agents = agents.iter().map(|agent| match agent.health {
            "ready" => agent.name.to_string(),
            health => format!("{} ({})", agent.name, health.replace('_', " ")),
        });
        let queue = if *queued > 0 { format!(", {queued} queued") } else { String::new() };
        let cells =
            [name, *state, &format!("{busy} of {jobs}{queue}"), &text::format_list(agents, 10)];
        cells.iter().map(|cell| text::one_line(cell, 200)).collect()
    };
    let headings = ["WORKER", "STATE", "BUSY", "AGENTS"].map(|head| paint(DIM, head)).to_vec();
    table(&[headings].into_iter().chain(workers.iter().map(row)).collect::<Vec<_>>(), usize::MAX)
}
