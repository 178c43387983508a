//! The `init` command: writes the project's settings, and offers to try them. Called by `cli::dispatch`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::check::try_checks;
use crate::project::Project;
use crate::report::{format_warning, print, print_stderr, table};
use crate::setup::{self, Initialized};
use crate::text;

pub async fn execute(project: &Project) -> Result<ExitCode> {
    let done = setup::init(project, user_wants_no_git).await?;
    print(&text::printable(&done.lines.join("\n")));
    done.warnings.iter().for_each(|warning| print_stderr(&format_warning(warning)));
    if done.can_be_tried && user_wants_a_trial()? {
        let (config, warnings) = setup::check_plan(project, None, None, &[], None).await?;
        warnings.iter().for_each(|warning| print_stderr(&format_warning(warning)));
        return try_checks(project, &config, None).await;
    }
    print(&format!("\nNext:\n{}", next_steps(&done)));
    Ok(ExitCode::SUCCESS)
}

/// A script is not asked. It gets a warning afterwards.
fn user_wants_no_git() -> Result<bool> {
    let question = "This folder is no git repository, so tasks would change your files in place, with no way back.\n\
                    Set it up without git? [y/N]";
    Ok(!is_at_terminal() || ask(question, &["y", "yes"])?)
}

/// Asks only at a terminal, so that a script never waits or runs the project's code unasked.
fn user_wants_a_trial() -> Result<bool> {
    let question = "\nTry these commands now, in a new worktree and with no agent? [Y/n]";
    Ok(is_at_terminal() && ask(question, &["", "y", "yes"])?)
}

fn is_at_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Whether the user's answer is one of `agreements`.
fn ask(question: &str, agreements: &[&str]) -> Result<bool> {
    let mut terminal = io::stdout();
    write!(terminal, "{question} ")?;
    terminal.flush()?;
    let mut answer = String::new();
    let has_answered = io::stdin().read_line(&mut answer)? > 0;
    Ok(has_answered && agreements.contains(&answer.trim().to_lowercase().as_str()))
}

fn next_steps(done: &Initialized) -> String {
    let steps = [
        (
            done.needs_commit,
            "git add -A && git commit -m 'First commit'",
            "Tasks start from a commit",
        ),
        (done.needs_agent, "orchestrate agents install claude", "Or codex, gemini, opencode"),
        (done.has_commands, "orchestrate check --run", "Try the commands, with no agent"),
        (true, "orchestrate doctor", "See that your agent is logged in"),
        (true, "orchestrate run -p \"Fix the bug\"", "Or put tasks in plan.toml, and run that"),
    ];
    let due = steps.into_iter().filter(|(is_due, ..)| *is_due);
    let rows: Vec<_> =
        due.map(|(_, command, why)| vec![format!("  {command}"), why.into()]).collect();
    table(&rows, usize::MAX)
}
