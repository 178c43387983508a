//! The `serve` and `daemon` commands: run the daemon in the foreground, or start, stop and install
//! it in the background. Called by `cli::dispatch`.

use std::fs::File;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::cli::exit_code::FAILED;
use crate::cluster::Nats;
use crate::config::absolute_path;
use crate::daemon::{self, DaemonAddress, RunLimits, ServiceManager};
use crate::ipc::InputContext;
use crate::ops::{ListAgents, OpClient, WhoAmI};
use crate::project::{Project, parse_duration_flag};
use crate::report::{print, print_json, print_stderr};

use crate::{server, text};

#[derive(Args)]
pub struct ServeFlags {
    /// [default: the last one if it is free, or else any]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    listen: IpAddr,
    /// Allow an address beyond loopback. Tokens then cross the network in the clear
    #[arg(long)]
    allow_remote: bool,
    /// The address under which a proxy offers the daemon, such as https://agents.example.com
    #[arg(long, value_name = "URL", value_parser = parse_origin)]
    public_url: Vec<String>,
    /// The secret that webhooks are signed with [default: the daemon's token]
    #[arg(long, value_name = "FILE", value_parser = absolute_path)]
    webhook_secret_file: Option<PathBuf>,
    /// The agents file for every run that names none
    #[arg(long, value_name = "FILE", value_parser = absolute_path)]
    agents: Option<PathBuf>,
    /// The most tasks at once, over all runs
    #[arg(short, long, value_name = "N", default_value = "4")]
    jobs: NonZeroUsize,
    /// The most checks at once, over all runs that set no limit of their own [default: the number of cores]
    #[arg(long, value_name = "N")]
    check_jobs: Option<NonZeroUsize>,
    /// When every agent of a run is rate-limited, wait this long before pausing it
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration_flag)]
    wait_quota: Duration,
    #[command(flatten)]
    nats: Nats,
}

#[derive(Args)]
pub struct ServeArgs {
    #[command(flatten)]
    flags: ServeFlags,
    /// First print the address and the token, as one line of JSON
    #[arg(long)]
    json: bool,
    /// Print no token, as in a log
    #[arg(long, conflicts_with = "json")]
    quiet: bool,
    #[arg(long, hide = true)]
    detached: bool,
}

#[derive(Subcommand)]
pub enum DaemonCommand {
    /// Start it in the background, unless it is running
    Start(ServeFlags),
    /// Stop it. Its runs save their work, and go on when it is started again
    Stop,
    /// Show its address; exit with 1 if it is not running
    Status,
    /// Have it start at every login
    Install {
        #[command(flatten)]
        flags: ServeFlags,
        /// Only show the entry
        #[arg(long)]
        print: bool,
        /// [default: this system's]
        #[arg(long)]
        format: Option<ServiceManager>,
    },
    /// Remove the entry that `install` wrote
    Uninstall {
        /// Only show the file
        #[arg(long)]
        print: bool,
        /// [default: this system's]
        #[arg(long)]
        format: Option<ServiceManager>,
    },
}

impl ServeFlags {
    fn check_listen_address(&self) -> Result<()> {
        ensure!(
            self.listen.is_loopback() || self.allow_remote,
            "{} is beyond loopback, and the daemon speaks no TLS\n\
             hint: put a proxy in front and give --public-url, or insist with --allow-remote",
            self.listen
        );
        Ok(())
    }

    /// Returns these flags as command-line arguments, to start a daemon in another process.
    fn to_arguments(&self) -> Result<Vec<String>> {
        self.check_listen_address()?;
        // Every field is named, so that a new flag does not compile until it is passed on.
        let Self {
            port,
            listen,
            allow_remote,
            public_url,
            webhook_secret_file,
            agents,
            jobs,
            check_jobs,
            wait_quota,
            nats,
        } = self;
        // That process may not start until the next login, when nobody would see it fail. So check its files now.
        for file in [webhook_secret_file, agents].into_iter().flatten() {
            File::open(file)
                .with_context(|| format!("cannot read {}", file.display()))
                .invalid_input()?;
        }
        let file = |flag, path: &Option<PathBuf>| {
            path.as_ref().map(|path| format!("--{flag}={}", path.display()))
        };
        let flags = [
            port.map(|port| format!("--port={port}")),
            Some(format!("--listen={listen}")),
            allow_remote.then(|| "--allow-remote".into()),
            file("webhook-secret-file", webhook_secret_file),
            file("agents", agents),
            Some(format!("--jobs={jobs}")),
            check_jobs.map(|checks| format!("--check-jobs={checks}")),
            Some(format!("--wait-quota={}", humantime::format_duration(*wait_quota))),
        ];
        Ok(flags
            .into_iter()
            .flatten()
            .chain(public_url.iter().map(|url| format!("--public-url={url}")))
            .chain(nats.to_args())
            .collect())
    }
}

/// Parses `--public-url` into the form that a browser sends in the `Origin` header.
fn parse_origin(url: &str) -> Result<String, &'static str> {
    let url = url.trim_end_matches('/').to_lowercase();
    let (scheme, name) = url.split_once("://").unwrap_or_default();
    let default_port = if scheme == "https" { ":443" } else { ":80" };
    let is_name = !name.is_empty()
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:[]".contains(it));
    let origin = (is_name && ["http", "https"].contains(&scheme))
        .then(|| url.trim_end_matches(default_port).into());
    origin.ok_or("it must read https://NAME or http://NAME, with a port if needed and no path")
}

/// Fails if the caller is a task. With the daemon's token, a task would have the person's authority.
pub async fn ensure_caller_is_not_task(client: &OpClient) -> Result<()> {
    ensure!(
        !client.is_inside_run() || client.perform(WhoAmI {}).await?.role.is_some(),
        "a task cannot use the daemon of its own project"
    );
    Ok(())
}

pub async fn serve(
    client: &OpClient,
    ServeArgs { flags, json, quiet, detached }: ServeArgs,
) -> Result<()> {
    flags.check_listen_address()?;
    ensure_caller_is_not_task(client).await?;
    if detached {
        rustix::process::setsid()?;
    }
    let settings = server::ServerSettings {
        ip: flags.listen,
        port: flags.port,
        nats: flags.nats.if_given(),
        public_urls: flags.public_url,
        webhook_secret_file: flags.webhook_secret_file,
        agents_file: flags.agents,
        limits: RunLimits {
            jobs: Some(flags.jobs),
            check_jobs: flags.check_jobs,
            wait_quota: flags.wait_quota,
            stop_after: None,
        },
    };
    let project = client.context.project.clone();
    let announce = |address: &DaemonAddress, token: &str| match (json, quiet) {
        (true, _) => print_json(&json!({"url": address.url, "token": token})),
        (_, true) => print_stderr(&format!("Listening on {}.", address.url)),
        _ => print(&format!(
            "{}\nCtrl-C stops it. Its runs go on when it is started again.",
            connection_details(&project, address, token)
        )),
    };
    server::serve(project.clone(), settings, announce).await
}

/// Describes where to find the dashboard, the API and the token.
fn connection_details(
    project: &Project,
    DaemonAddress { url, .. }: &DaemonAddress,
    token: &str,
) -> String {
    let file = text::printable(&daemon::file_path(project, "token").to_string_lossy());
    format!(
        "Dashboard: {url}/#token={token}\n\
         API:       {url}/rpc and {url}/api/v1, with the token in {file}"
    )
}

pub async fn execute(client: &OpClient, command: DaemonCommand, json: bool) -> Result<ExitCode> {
    ensure_caller_is_not_task(client).await?;
    let project = &client.context.project;
    let print_either = |value, message: String| {
        if json { print_json(&value) } else { print(&text::printable(&message)) }
    };
    let describe = |address: &DaemonAddress, state: &str, mut value: serde_json::Value| {
        let (token, pid) = (daemon::owner_token(project)?, address.pid);
        let details = json!({"status": "running", "pid": pid, "url": address.url, "token": token});
        value
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.extend(details.as_object().cloned().unwrap_or_default()));
        print_either(
            value,
            format!(
                "The daemon {state}, in process {pid}.\n{}",
                connection_details(project, address, &token)
            ),
        );
        anyhow::Ok(())
    };
    match command {
        DaemonCommand::Start(flags) => {
            let (address, is_new) = daemon::start(project, &flags.to_arguments()?).await?;
            describe(
                &address,
                if is_new { "has started" } else { "is already running" },
                json!({"is_new": is_new}),
            )?;
            if !is_new {
                print_stderr(
                    "It keeps the options that it was started with, \
                     until `orchestrate daemon stop`.",
                );
            }
        }
        DaemonCommand::Stop => {
            let was_running = daemon::stop(project).await?;
            let message =
                if was_running { "The daemon has stopped." } else { "The daemon is not running." };
            print_either(json!({"status": "stopped", "was_running": was_running}), message.into());
        }
        DaemonCommand::Status => {
            let Some(address) = daemon::address(project) else {
                print_either(
                    json!({"status": "stopped"}),
                    "The daemon is not running. To start it: orchestrate daemon start".into(),
                );
                return Ok(FAILED.into());
            };
            let pool = address.perform(ListAgents {}).await?;
            describe(
                &address,
                &format!("is running, with {} of {} seats busy", pool.busy, pool.jobs),
                json!(pool),
            )?;
        }
        DaemonCommand::Install { flags, print: print_only, format } => {
            let entry = daemon::autostart_entry(
                project,
                format.unwrap_or(ServiceManager::NATIVE),
                &flags.to_arguments()?,
            )?;
            if print_only {
                print_either(json!(entry), entry.contents.trim_end().into());
            } else {
                entry.install().invalid_input()?;
                print_either(
                    json!(entry),
                    format!(
                        "Wrote {}.\nThe daemon starts at your next login. To start it now: {}",
                        entry.file.display(),
                        entry.start
                    ),
                );
            }
        }
        DaemonCommand::Uninstall { print: print_only, format } => {
            let entry =
                daemon::autostart_entry(project, format.unwrap_or(ServiceManager::NATIVE), &[])?;
            let file = entry.file.display();
            let is_removed = !print_only && entry.uninstall().invalid_input()?;
            let message = match is_removed {
                true => format!("Removed {file}.\nTo stop the daemon now: {}", entry.stop),
                false if print_only => file.to_string(),
                false => "This project has no autostart entry.".into(),
            };
            print_either(json!({"file": entry.file, "removed": is_removed}), message);
        }
    }
    Ok(ExitCode::SUCCESS)
}
