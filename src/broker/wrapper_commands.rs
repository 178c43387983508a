//! Recognises programs that run other programs, such as `sh -c`, `env` and `xargs`.
//! `shell_parser` uses it so that the permission rules see the inner command.

use super::shell_word::{ShellWord, join};

const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ksh", "ash"];

/// These run some of their arguments, after options that we do not try to follow.
const RUNNERS: [&str; 18] = [
    "sudo", "doas", "nohup", "setsid", "nice", "ionice", "timeout", "time", "stdbuf", "xargs",
    "find", "command", "builtin", "exec", "watch", "flock", "busybox", "env",
];

/// What a command runs besides itself.
pub enum InnerCommand<'a> {
    /// It is an ordinary program.
    Nothing,
    /// It runs just this command. `alters_programs` is set if it also sets a variable that changes what programs do.
    Command { words: &'a [ShellWord], alters_programs: bool },
    /// It runs just this shell line.
    Line(String),
    /// It may run a command that starts at any of its arguments.
    InArguments,
    /// It runs something that we cannot see.
    Unknown,
}

pub fn inner_command(words: &[ShellWord]) -> InnerCommand<'_> {
    let (program, args) = (words[0].text.as_str(), &words[1..]);
    let name = base_name(program);
    let line = |words: &[ShellWord]| match words.iter().all(|word| word.is_literal) {
        true => InnerCommand::Line(join(words)),
        false => InnerCommand::Unknown,
    };
    // A program called `./sh` can do anything, whatever its arguments say.
    let is_system_program = ["", "/bin/", "/usr/bin/", "/usr/local/bin/", "/opt/homebrew/bin/"]
        .iter()
        .any(|folder| program.strip_prefix(folder) == Some(name));
    match name {
        "eval" => line(args),
        "trap" if !args.is_empty() => line(&args[..1]),
        "alias" => InnerCommand::Unknown,
        _ if SHELLS.contains(&name) => match shell_operand(args) {
            Some((operand, true)) if is_system_program => line(std::slice::from_ref(operand)),
            Some((_, false)) => InnerCommand::Nothing,
            _ => InnerCommand::Unknown,
        },
        "env"
            if args
                .iter()
                .any(|arg| arg.text.starts_with("-S") || arg.text.starts_with("--split")) =>
        {
            InnerCommand::Unknown
        }
        "env" if is_system_program => {
            let is_setting = |arg: &&ShellWord| {
                arg.text == "--" || (arg.text.contains('=') && !arg.text.starts_with('-'))
            };
            let (settings, words) = args.split_at(args.iter().take_while(is_setting).count());
            match words.first() {
                Some(first) if !first.text.starts_with('-') => InnerCommand::Command {
                    words,
                    alters_programs: settings.iter().any(|setting| alters_programs(&setting.text)),
                },
                _ => InnerCommand::InArguments,
            }
        }
        _ if RUNNERS.contains(&name) => InnerCommand::InArguments,
        _ => InnerCommand::Nothing,
    }
}

/// A shell's first operand, and whether `-c` makes it a line to run. `None` if it reads stdin.
fn shell_operand(args: &[ShellWord]) -> Option<(&ShellWord, bool)> {
    let (mut args, mut runs_line) = (args.iter(), false);
    loop {
        let arg = args.next()?;
        match arg.text.strip_prefix(['-', '+']) {
            None => return Some((arg, runs_line)),
            Some("-rcfile" | "-init-file") => return None,
            Some(long) if long.starts_with('-') => {}
            Some(flags) if flags.contains('s') => return None,
            Some(flags) => {
                runs_line |= flags.contains('c');
                if flags.ends_with(['o', 'O']) {
                    args.next();
                }
            }
        }
    }
}

/// The command as written, and as a rule would most likely spell it.
pub fn spellings(words: &[ShellWord]) -> Vec<Vec<ShellWord>> {
    let mut plain = words.to_vec();
    plain[0].text = base_name(&words[0].text).to_owned();
    if plain[0].text == "git" {
        // `git -C . push` is `git push`.
        let mut verb = 1;
        while let Some(option) = plain.get(verb).filter(|word| word.text.starts_with('-')) {
            let takes_value =
                ["-C", "-c", "--git-dir", "--work-tree", "--namespace"].contains(&&*option.text);
            verb += 1 + usize::from(takes_value);
        }
        plain.drain(1..verb.min(plain.len()));
    }
    if plain == words { vec![plain] } else { vec![words.to_vec(), plain] }
}

/// Whether the variable in `NAME` or `NAME=value` can make an allowed command run something else.
pub fn alters_programs(assignment: &str) -> bool {
    let name = assignment.split(['=', '+', '[']).next().unwrap_or_default().to_uppercase();
    let starts = [
        "LD_",
        "DYLD_",
        "GIT_",
        "BASH",
        "NPM_CONFIG_",
        "PERL5",
        "RUSTC",
        "GOFLAGS",
        "PYTHONSTARTUP",
    ];
    let ends = [
        "PATH", "HOME", "_OPTIONS", "OPT", "_WRAPPER", "_RUNNER", "_LINKER", "SHELL", "PAGER",
        "EDITOR",
    ];
    ["ENV", "IFS", "PS4", "CC", "CXX"].contains(&&*name)
        || starts.iter().any(|start| name.starts_with(start))
        || ends.iter().any(|end| name.ends_with(end))
}

fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
