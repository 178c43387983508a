//! Asks the person at the terminal for approvals and permissions, one at a time, while the run goes
//! on. Called by `terminal_view`.

use std::io::{self, BufRead, IsTerminal, Read};
use std::thread;

use indicatif::{MultiProgress, ProgressDrawTarget};
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use tokio::sync::{mpsc, oneshot};

use super::bar_screen::bar_screen;
use super::output::print_stderr;
use super::style::{BOLD, YELLOW, paint};
use crate::job_channel::{PermissionAnswer, PermissionQuestion};
use crate::text;

pub type QuestionQueue = mpsc::Sender<(PermissionQuestion, oneshot::Sender<PermissionAnswer>)>;

/// Whether this process is the foreground job of a terminal. A background job would be stopped if
/// it read from the terminal.
pub fn is_attached() -> bool {
    io::stderr().is_terminal()
        && tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground == rustix::process::getpgrp())
}

/// Starts the task that asks the questions, and returns its queue. `screen` is hidden while a
/// question is open, so that the progress bars do not draw over the answer.
pub fn start(screen: Option<MultiProgress>) -> QuestionQueue {
    let (questions, mut queue): (QuestionQueue, _) = mpsc::channel(256);
    tokio::spawn(async move {
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        let mut input_lines = read_lines();
        while let Some((question, mut reply)) = queue.recv().await {
            if reply.is_closed() {
                continue;
            }
            if let Some(screen) = &screen {
                let _ = screen.clear();
                screen.set_draw_target(ProgressDrawTarget::hidden());
            }
            // Discard what was typed before the question appeared, since it is not an answer to it.
            let _ = tcflush(io::stdin(), QueueSelector::IFlush);
            while input_lines.try_recv().is_ok() {}
            let PermissionQuestion { task, request, kind, subject } = question;
            let id = request.map(|id| format!(" (request {id})")).unwrap_or_default();
            print_stderr(&format!(
                "{} {}",
                paint(YELLOW.bold(), format!("{task} asks to {kind}{id}:")),
                paint(BOLD, text::truncate_middle(&subject, 256 << 10))
            ));
            print_stderr(match &*kind {
                "land" => "Land it? [y/N, or type what must change]",
                "land its result" => "Land it? [y/N]",
                "start" => "Start it? [y/N]",
                _ => "Allow it once? [y/N]",
            });
            tokio::select! {
                line = input_lines.recv() => {
                    let _ = reply.send(line.map_or(PermissionAnswer::NobodyAttached, parse_answer));
                }
                () = reply.closed() => print_stderr("That question is no longer open."),
            }
            if let Some(screen) = &screen {
                screen.set_draw_target(bar_screen());
            }
        }
    });
    questions
}

fn parse_answer(line: String) -> PermissionAnswer {
    match &*line.to_lowercase() {
        "y" | "yes" => PermissionAnswer::Allow,
        "n" | "no" => PermissionAnswer::Deny(String::new()),
        _ => PermissionAnswer::Deny(line),
    }
}

fn read_lines() -> mpsc::Receiver<String> {
    let (lines, input_lines) = mpsc::channel(64);
    thread::spawn(move || {
        let mut line = String::new();
        while let Ok(1..) = io::stdin().lock().take(4096).read_line(&mut line) {
            let _ = lines.try_send(line.trim().to_owned());
            line.clear();
        }
    });
    input_lines
}
