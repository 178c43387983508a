//! Says what the sandbox denied a command that failed, and which line of configuration allows it.
//! It is called when a command or a turn fails, and by `broker` when it refuses a read.
//!
//! The kernel does not report the files that it refuses, so their paths are searched for in the command's output.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::symlinks::real_path;
use super::{ProcessRole, Sandbox, home, user_variables};
use crate::config::{home_dir, with_tilde};
use crate::event::Failure;
use crate::text;

const MAX_DENIALS: usize = 5;
const REMEDY: &str = "to allow that, add";

/// How programs spell EACCES, EPERM and EROFS, in lower case.
const DENIED_PHRASES: [&str; 7] = [
    "permission denied",
    "eacces",
    "eperm",
    "not permitted",
    "accessdenied",
    "access denied",
    "read-only file system",
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum SandboxDenial {
    Host(String),
    Read(PathBuf),
    Write(PathBuf),
    Variable(String),
    /// `setup` tried to change a settings file that it gets with its credentials.
    SettingsChange(PathBuf),
}

/// Whether [`Sandbox::explain_failure`] has named the line of configuration that `failure` calls for.
pub fn names_remedy(failure: &Failure) -> bool {
    failure.message.contains(REMEDY)
}

impl Sandbox {
    /// Adds the sandbox's denials to `failure`. `evidence` is the command's text and its output.
    pub fn explain_failure(&self, failure: Failure, evidence: &str) -> Failure {
        let lines = self.denials(evidence);
        let Some(first) = lines.first() else { return failure };
        Failure {
            message: format!("{}; {first}", failure.message),
            detail: [failure.detail.trim_end(), &lines[1..].join("\n")]
                .join("\n")
                .trim()
                .to_owned(),
            ..failure
        }
    }

    /// Returns one sentence for each refused host, and for each denied path or variable that `evidence` shows.
    pub fn denials(&self, evidence: &str) -> Vec<String> {
        let mut denials: BTreeSet<_> =
            self.refused_hosts().into_iter().map(SandboxDenial::Host).collect();
        // An agent's own sandbox closes the same paths, and has a private home too.
        if self.home.is_some() {
            denials.extend(evidence.lines().flat_map(|line| self.denied_paths(line)));
        }
        let withheld = self.policy.withheld_variables().filter(|name| !is_set_anyway(name));
        let named = withheld.filter(|name| mentions_variable(evidence, name));
        denials.extend(named.map(|name| SandboxDenial::Variable(name.into())));
        denials.iter().take(MAX_DENIALS).map(|denial| denial.describe(self)).collect()
    }

    /// Returns the explanation if `path` is closed for reading. `path` must hold no symbolic link.
    pub fn read_denial(&self, path: &Path) -> Option<String> {
        let is_closed = self.confines() && !self.policy.can_read(path);
        is_closed.then(|| SandboxDenial::Read(path.into()).describe(self))
    }

    fn denied_paths(&self, line: &str) -> Vec<SandboxDenial> {
        let lower = line.to_ascii_lowercase();
        let is_denied = DENIED_PHRASES.iter().any(|words| lower.contains(words));
        let denial_for = |word: &str| {
            let path = self.resolve_printed_path(word)?;
            if path.exists() && !self.policy.can_read(&path) {
                // A closed file is absent from the private home, so any error can mean a denial.
                (is_denied || !Path::new(word).exists()).then_some(SandboxDenial::Read(path))
            } else {
                let is_program = path.is_file() && line.trim_start().starts_with(word);
                let is_refused = is_denied && !is_program && !self.policy.can_write(&path);
                if is_refused && self.policy.role == ProcessRole::Setup && holds_credentials(&path)
                {
                    // `writable` would open the credentials to every check and agent.
                    return Some(SandboxDenial::SettingsChange(path));
                }
                is_refused
                    .then(|| suggested_writable_path(path))
                    .flatten()
                    .map(SandboxDenial::Write)
            }
        };
        paths_in(line).filter_map(denial_for).collect()
    }

    /// Translates a path that the process printed, perhaps in its private home, to the user's real path.
    fn resolve_printed_path(&self, word: &str) -> Option<PathBuf> {
        let private = self.home.as_ref().and_then(|home| Path::new(word).strip_prefix(home).ok());
        let path = match word.strip_prefix("~/").map(Path::new).or(private) {
            Some(rest) => home_dir()?.join(rest),
            None => word.into(),
        };
        Some(real_path(&path))
    }
}

fn holds_credentials(settings_file: &Path) -> bool {
    let files = home::files_with_credentials(user_variables()).package_managers;
    files.iter().any(|file| real_path(file) == settings_file)
}

/// The path to suggest for `writable` so that `path` can be written, or `None` if that would be bad advice.
fn suggested_writable_path(path: PathBuf) -> Option<PathBuf> {
    // Git's hooks and settings would run as the user.
    let is_in_git_dir = path.iter().any(|part| part == ".git");
    let existing = path.ancestors().find(|it| it.exists())?;
    // If only `/` exists of it, it is more likely the path of a URL.
    if is_in_git_dir || existing.parent().is_none() {
        return None;
    }
    // The sandbox creates a missing folder that `writable` names, but not a missing file.
    let is_new_file = existing != path && path.extension().is_some();
    if is_new_file { path.parent().map(Path::to_owned) } else { Some(path) }
}

/// Whether we or the shell set this variable, so that the process has it even though the user's is withheld.
fn is_set_anyway(name: &str) -> bool {
    ["_", "PWD", "SHLVL", "PS1", "TMPDIR", "PORT"].contains(&name)
        || name.starts_with("ORCHESTRATE_")
}

/// Whether `text` mentions the variable `name`. A name of one word, such as `DEBUG`, also appears in ordinary
/// output, so it counts only where it is marked as a variable, for example by `$` or a quote.
fn mentions_variable(text: &str, name: &str) -> bool {
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    text.match_indices(name).any(|(start, _)| {
        let (before, after) = (&text[..start], &text[start + name.len()..]);
        let is_marked = before.ends_with(['$', '{', '\'', '"', '`']) || after.starts_with(" is ");
        !before.ends_with(is_in_word)
            && !after.starts_with(is_in_word)
            && (is_marked || name.contains('_'))
    })
}

/// The absolute paths in a line, and those that start with `~/`.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(|it: char| it.is_whitespace() || "'\"`‘’“”()[]<>,;=".contains(it));
    words
        .map(|word| word.strip_prefix("unix://").unwrap_or(word))
        .map(|word| word.split(':').next().unwrap_or(word).trim_end_matches('.'))
        .filter(|word| word.len() > 1 && (word.starts_with('/') || word.starts_with("~/")))
}

impl SandboxDenial {
    fn describe(&self, sandbox: &Sandbox) -> String {
        let role = sandbox.policy.role;
        let as_in_config = |path: &Path| match path.strip_prefix(&sandbox.root) {
            Ok(inside) if role != ProcessRole::Agent && inside != Path::new("") => {
                inside.display().to_string()
            }
            _ => with_tilde(path),
        };
        let (what, key, value) = match self {
            Self::Host(host) => ("refused a connection to", "hosts", host.clone()),
            Self::Read(path) => ("does not let it read", "readable", as_in_config(path)),
            Self::Write(path) => {
                ("does not let it write or connect to", "writable", as_in_config(path))
            }
            Self::Variable(name) => ("withholds the variable", "pass_env", name.clone()),
            Self::SettingsChange(path) => {
                return format!(
                    "the sandbox does not let `setup` change {}, which holds a credential; set the \
                     option in a variable or in the project's own settings file",
                    text::one_line(&with_tilde(path), 300)
                );
            }
        };
        let location = match role {
            ProcessRole::Agent => "to the agent in agents.toml",
            ProcessRole::Setup | ProcessRole::Command => {
                "under [workspace] in the plan or in orchestrate.toml"
            }
        };
        let value = text::one_line(&value, 300);
        format!("the sandbox {what} {value}; {REMEDY} `{key} = [{value:?}]` {location}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_told_from_a_word() {
        assert!(mentions_variable("KeyError: 'DEBUG'", "DEBUG"));
        assert!(mentions_variable("set DATABASE_URL first", "DATABASE_URL"));
        assert!(!mentions_variable("12:00 DEBUG starting", "DEBUG"));
        assert!(!mentions_variable("TEST_DATABASE_URL", "DATABASE_URL"));
    }

    #[test]
    fn only_a_path_that_helps_is_offered_for_writing() {
        let suggested = |path: &str| suggested_writable_path(path.into());
        assert_eq!(suggested("/usr/no-such.log"), Some("/usr".into()));
        assert_eq!(suggested("/usr/no-such-folder"), Some("/usr/no-such-folder".into()));
        assert_eq!(suggested("/no-such-api/admin"), None);
        assert_eq!(suggested("/usr/project/.git/config"), None);
    }

    #[test]
    fn paths_are_found_as_programs_print_them() {
        for (line, path) in [
            ("cat: /home/a/.netrc: Permission denied", "/home/a/.netrc"),
            ("PermissionError: [Errno 13] Permission denied: '/opt/x'", "/opt/x"),
            ("mkdir: cannot create directory ‘/opt/x’: Permission denied", "/opt/x"),
            ("permission denied at unix:///run/docker.sock: Get", "/run/docker.sock"),
            ("cannot open ~/.aws/config.", "~/.aws/config"),
        ] {
            assert_eq!(Vec::from_iter(paths_in(line)), [path], "{line}");
        }
        assert_eq!(paths_in("see https://example.com/a and/or b").count(), 0);
    }
}
