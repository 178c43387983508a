//! Turns a command of the plan into a script that fails when any part of the command fails. `shell` runs the script.
//!
//! `set -e -o pipefail` does most of that, and `rewrite` fixes what those options get wrong. The script reports the
//! part that failed in special lines, called notices, which [`ScriptNotices`] takes out of the output.

mod rewrite;

use std::ffi::OsString;
use std::sync::LazyLock;

/// Starts a notice. No program prints this by chance.
const NOTICE_PREFIX: &str = "\u{1e}orchestrate ";
const MAX_MISSING_PROGRAMS: usize = 20;

/// Notices go to a copy of stderr, so that the command's own redirections do not hide them.
const BASH_PRELUDE: &str = concat!(
    r#"exec 19>&2; set -e -o pipefail; shopt -s inherit_errexit 2>/dev/null || :; "#,
    r#"__orchestrate_notice() { printf '\036orchestrate %s %s\n' "$1" "${2//$'\n'/ }" >&19; }; "#,
    r#"command_not_found_handle() { __orchestrate_notice missing "$1"; "#,
    r#"printf '%s: command not found\n' "$1" >&2; return 127; }; "#,
);

/// Reports the part that failed. A lone program does not get it, as a trap keeps bash from `exec`ing the program.
const FAILED_PART_TRAP: &str = concat!(
    r#"__orchestrate_exit() { case "$1 $2" in 0\ *) ;; *\ *[1-9]*\ *) ;; "#,
    r#"*) __orchestrate_notice failed "$3";; esac; }; "#,
    r#"trap '__orchestrate_exit $? "${PIPESTATUS[*]}" "$BASH_COMMAND"' EXIT; "#,
);

/// The prelude for a system with no bash. Its shell may lack `pipefail`, and does not name the failed part.
const SH_PRELUDE: &str = concat!(
    "set -e; if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi; ",
    "__orchestrate_notice() { :; }; ",
);

/// The shell functions that the code inserted by `rewrite` calls.
const HELPER_FUNCTIONS: &str = concat!(
    r#"__orchestrate_writer_ended() { case $1:$__orchestrate_role in 0:*|141:*|*:ignored) exit 0;; esac; "#,
    r#"__orchestrate_notice failed "$__orchestrate_part"; exit "$1"; }; "#,
    r#"__orchestrate_writer() { __orchestrate_role=$1 __orchestrate_part=$2; trap 'exit 141' PIPE; }; "#,
    r#"__orchestrate_require() { set -- $? "$1"; case $1:$- in 0:*) ;; "#,
    r#"*e*) __orchestrate_notice failed "$2"; __orchestrate_status=$1; "#,
    r#"exit "$__orchestrate_status";; esac; return "$1"; }; "#,
);

/// What a command is run for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandPurpose {
    /// The command does something, such as `setup`. A line `a && b` may mean "if a, then b".
    Action,
    /// The command is a check, so every line must succeed.
    Check,
}

/// A command of the plan, rewritten to fail when any part of it fails.
pub struct StrictScript {
    pub argv: Vec<OsString>,
    /// The programs that are expected to fail, as after `!`. If one is missing, its failure proves nothing.
    negated_programs: Vec<String>,
    /// Whether the command has a way to go on after a program that is not there.
    has_fallback: bool,
}

impl StrictScript {
    pub fn new(command: &str, purpose: CommandPurpose) -> Self {
        static HAS_BASH: LazyLock<bool> = LazyLock::new(|| which::which("bash").is_ok());
        let rewritten = rewrite::rewrite(command, purpose);
        let (shell, prelude) = match (*HAS_BASH, rewritten.is_lone_program) {
            (true, true) => ("bash", BASH_PRELUDE.to_owned()),
            (true, false) => ("bash", [BASH_PRELUDE, HELPER_FUNCTIONS, FAILED_PART_TRAP].concat()),
            (false, _) => ("sh", [SH_PRELUDE, HELPER_FUNCTIONS].concat()),
        };
        // All on one line, so that the shell's own messages have the command's line numbers.
        let script = prelude + &rewritten.text;
        Self {
            argv: [shell, "-c", &script].map(OsString::from).into(),
            negated_programs: rewritten.negated_programs,
            has_fallback: purpose == CommandPurpose::Action
                || ["||", "if ", "set +e"].iter().any(|pattern| command.contains(pattern)),
        }
    }

    /// Whether the script has not done its job without `program`, though it may have passed, as
    /// `test -z "$(gofmt -l .)"` does with no gofmt.
    pub fn needs(&self, program: &String) -> bool {
        !self.has_fallback || self.negated_programs.contains(program)
    }
}

/// What a script has reported in its notices.
#[derive(Debug, Default, PartialEq)]
pub struct ScriptNotices {
    /// The part that failed last.
    pub failed_part: Option<String>,
    /// The programs that the shell did not find.
    pub missing_programs: Vec<String>,
}

impl ScriptNotices {
    /// Records the notices among some whole lines of output, and returns the other lines.
    pub fn extract(&mut self, lines: &str) -> String {
        let mut pieces = lines.split(NOTICE_PREFIX);
        let mut output = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (notice, rest) = piece.split_once('\n').unwrap_or((piece, ""));
            output.push_str(rest);
            match notice.split_once(' ') {
                // Skip a part that bash quotes in its rewritten form. A notice from inside it has already named it.
                Some(("failed", part)) if part.contains("__orchestrate_") => {}
                Some(("failed", part)) => self.failed_part = Some(part.trim().into()),
                Some(("missing", program))
                    if self.missing_programs.len() < MAX_MISSING_PROGRAMS =>
                {
                    self.missing_programs.push(program.into());
                }
                _ => {}
            }
        }
        output
    }
}

#[cfg(test)]
mod tests;
