//! The supervisor: a copy of this program that is the parent of each agent and command, and ends the whole process tree
//! when its stdin closes. `launch` starts it, and `cli` enters it through [`supervise`].
//!
//! Only we hold the other end of that pipe, so it closes however we die.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{CANNOT_ISOLATE, Isolation, open_files, tree};
use crate::sandbox::Confinement;

/// The first argument that makes this program a supervisor.
pub const SUPERVISE_ARG: &str = "__supervise";

/// The time between SIGTERM and SIGKILL.
const KILL_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// What the supervisor's other threads report to its main thread.
enum SupervisorEvent {
    ProgramExited(WaitStatus),
    /// Holds the program's exit status, unless `ProgramExited` has already reported it.
    NoChildrenLeft(Option<WaitStatus>),
    StopRequested,
}

pub(super) fn arguments(
    share_stdin: bool,
    confinement: Option<Confinement>,
    isolation: Option<&Isolation>,
) -> Vec<OsString> {
    let mut arguments = vec![SUPERVISE_ARG.into()];
    arguments.extend(share_stdin.then(|| "--share-stdin".into()));
    let limit = open_files::original_limit();
    arguments.extend(limit.iter().flat_map(|it| ["--open-files".into(), it.to_string().into()]));
    arguments.extend(confinement.iter().flat_map(Confinement::arguments));
    arguments.extend(isolation.into_iter().flat_map(Isolation::arguments));
    arguments.push("--".into());
    arguments
}

/// Runs the program in `arguments`, and exits as it did once its whole tree is gone.
pub fn supervise(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let (mut share_stdin, mut confinement, mut isolation) = (false, None, None);
    while let Some(option) = arguments.next().filter(|option| option != "--") {
        match option.to_str() {
            Some("--confine") => match Confinement::parse(&mut arguments) {
                None => return ExitCode::FAILURE,
                parsed => confinement = parsed,
            },
            Some("--open-files") => {
                let limit = arguments.next().and_then(|limit| limit.to_str()?.parse().ok());
                let _ = limit.map(open_files::set_limit);
            }
            Some("--share-stdin") => share_stdin = true,
            other => isolation = Isolation::parse(other.unwrap_or_default(), &mut arguments),
        }
    }
    let program = arguments.next().unwrap_or_default();
    let mut command = Command::new(&program);
    command.args(arguments).process_group(0);
    if !share_stdin {
        command.stdin(Stdio::null());
    }
    if let Some(Err(error)) = isolation.as_ref().map(Isolation::enforce) {
        let _ = writeln!(io::stderr(), "{CANNOT_ISOLATE}: {error}");
        return ExitCode::FAILURE;
    }
    match run(command, confinement) {
        Ok(Some(status)) => exit_with_status(status),
        Ok(None) => ExitCode::FAILURE,
        Err(error) => {
            let _ = writeln!(io::stderr(), "cannot start {}: {error}", program.display());
            ExitCode::from(127)
        }
    }
}

fn run(mut command: Command, confinement: Option<Confinement>) -> io::Result<Option<WaitStatus>> {
    // Detach from the terminal: Ctrl-C is for the orchestrator, and nothing here may prompt.
    let _ = process::setsid();
    #[cfg(target_os = "linux")]
    {
        // Orphans become our children, so `setsid` and `nohup` do not get away.
        process::set_child_subreaper(Some(process::getpid()))?;
        // Take another name, so that we survive `pkill -9 orchestrate` and can clean up.
        let _ = rustix::thread::set_name(c"orch-supervisor");
    }
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let program = Pid::from_child(&match confinement {
        Some(confinement) => confinement.spawn(command)?,
        None => command.spawn()?,
    });

    let (sender, receiver) = mpsc::sync_channel(4);
    let (on_hangup, on_signal) = (sender.clone(), sender.clone());
    thread::spawn(move || {
        wait_for_stdin_close();
        on_hangup.send(SupervisorEvent::StopRequested)
    });
    thread::spawn(move || {
        signals.forever().next();
        on_signal.send(SupervisorEvent::StopRequested)
    });
    thread::spawn(move || reap(program, &sender));
    Ok(wait_and_end_tree(program, &receiver))
}

fn reap(program: Pid, sender: &mpsc::SyncSender<SupervisorEvent>) {
    let mut options = WaitOptions::empty();
    let mut exit = None;
    loop {
        match process::wait(options) {
            Ok(Some((pid, status))) if pid == program => {
                // Wait once more before reporting: usually no child is left, and then no search is needed.
                (exit, options) = (Some(status), WaitOptions::NOHANG);
            }
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => {
                options = WaitOptions::empty();
                exit.take().map(|status| sender.send(SupervisorEvent::ProgramExited(status)));
            }
            Err(_) => {
                let _ = sender.send(SupervisorEvent::NoChildrenLeft(exit));
                return;
            }
        }
    }
}

fn wait_and_end_tree(program: Pid, receiver: &Receiver<SupervisorEvent>) -> Option<WaitStatus> {
    let mut exit = None;
    let mut kill_at: Option<Instant> = None;
    loop {
        let event = match kill_at {
            Some(moment) => receiver.recv_timeout(moment.saturating_duration_since(Instant::now())),
            None => receiver.recv().map_err(RecvTimeoutError::from),
        };
        match event {
            Ok(SupervisorEvent::NoChildrenLeft(status)) => {
                // Without a subreaper, orphans are known only by their group.
                if cfg!(not(target_os = "linux")) {
                    let _ = process::kill_process_group(program, Signal::KILL);
                }
                return exit.or(status);
            }
            Ok(SupervisorEvent::ProgramExited(status)) => exit = Some(status),
            Ok(SupervisorEvent::StopRequested) => {}
            Err(RecvTimeoutError::Timeout) => {
                tree::kill_until_gone(|| tree::descendants(process::getpid()));
                kill_at = Some(Instant::now() + KILL_GRACE_PERIOD);
            }
            Err(RecvTimeoutError::Disconnected) => return exit,
        }
        if kill_at.is_none() {
            tree::signal(&tree::descendants(process::getpid()), Signal::TERM);
            kill_at = Some(Instant::now() + KILL_GRACE_PERIOD);
        }
    }
}

/// Waits until the other end of stdin closes, without reading the input that is meant for the program.
fn wait_for_stdin_close() {
    let stdin = io::stdin();
    // macOS can miss a hangup that follows unread data, so there we poll again every second.
    let poll_interval =
        cfg!(not(target_os = "linux")).then_some(Timespec { tv_sec: 1, tv_nsec: 0 });
    loop {
        match poll(&mut [PollFd::new(&stdin, PollFlags::HUP)], poll_interval.as_ref()) {
            Ok(0) | Err(Errno::INTR) => {}
            _ => return,
        }
    }
}

fn exit_with_status(status: WaitStatus) -> ExitCode {
    if let Some(signal) = status.terminating_signal() {
        let no_core = process::Rlimit { current: Some(0), maximum: Some(0) };
        let _ = process::setrlimit(process::Resource::Core, no_core);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    ExitCode::from(status.exit_status().and_then(|code| code.try_into().ok()).unwrap_or(1))
}
