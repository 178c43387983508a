//! The ids of runs, tasks, agents and commits, the names that mail reserves, and the branch and ref names that are
//! built from ids. Nearly every module uses them.

use std::fmt::{self, Write};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The two members of every run's mail that are not tasks.
pub const ORCHESTRATOR: &str = "orchestrator";
pub const USER: &str = "user";

/// The inboxes that belong to no member. The work queue, the chat and the stream are computed from their messages.
pub const QUEUE_INBOX: &str = "_queue";
pub const CHAT_INBOX: &str = "_chat";
pub const STREAM_INBOX: &str = "_stream";
pub const SHARED_INBOXES: [&str; 3] = [QUEUE_INBOX, CHAT_INBOX, STREAM_INBOX];

/// The id of a permission request or question. It is unique within a run.
pub type RequestId = u64;

/// This leaves room for a suffix within the usual limit of 255 bytes for a file name.
const MAX_NAME_BYTES: usize = 120;

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[cfg_attr(test, derive(ts_rs::TS))]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

name_type!(
    /// The id of a run. It can be used in a branch name and a file name without escaping.
    RunId
);
name_type!(
    /// The id of a task, which may be any text. Use [`TaskId::escaped`] in a path or a ref.
    TaskId
);
name_type!(
    /// The name of an agent in `agents.toml`, or of a built-in one.
    AgentName
);
name_type!(
    /// The full hash of a git commit or tree.
    Oid
);

impl RunId {
    /// The branch that the run's tasks land on.
    pub fn branch(&self) -> String {
        format!("orchestrate/{self}")
    }

    /// The prefix of the branches that tasks get with `branches = "per-task"`.
    pub fn task_branch_prefix(&self) -> String {
        format!("orchestrate-task/{self}")
    }

    pub fn task_branch(&self, task: &TaskId) -> String {
        format!("{}/{}", self.task_branch_prefix(), task.escaped())
    }

    /// The prefix of the branches that a rebase builds. They take the place of the run's branches when it has passed.
    pub fn staging_prefix(&self) -> String {
        format!("orchestrate-rebase/{self}")
    }

    /// The staging branch for a task's own branch, or with `None` for the run's.
    pub fn staging_branch(&self, task: Option<&TaskId>) -> String {
        match task {
            Some(task) => format!("{}/tasks/{}", self.staging_prefix(), task.escaped()),
            None => format!("{}/run", self.staging_prefix()),
        }
    }

    /// The prefix of the refs that keep the tips which rebases have replaced.
    pub fn old_tips_prefix(&self) -> String {
        format!("refs/orchestrate/_before-rebase/{self}")
    }

    /// The ref that keeps `tip`, which a task's own branch, or with `None` the run's, had before a rebase.
    pub fn old_tip_ref(&self, task: Option<&TaskId>, tip: &Oid) -> String {
        let task = task.map(|task| format!("{}/", task.escaped())).unwrap_or_default();
        format!("{}/{task}{}", self.old_tips_prefix(), tip.short())
    }

    /// The ref under which the run's record is pushed to a git remote.
    pub fn state_ref(&self) -> String {
        format!("refs/orchestrate/_state/{self}")
    }

    /// The prefix of every ref that holds this run's work.
    pub fn work_ref_prefix(&self) -> String {
        format!("refs/orchestrate/_work/{self}")
    }

    /// The prefix of the refs that keep what snapshots left out. They are never pushed.
    pub fn left_out_ref_prefix(&self) -> String {
        format!("refs/orchestrate/_left-out/{self}")
    }

    /// The ref that holds each commit before a branch moves to it, so that no gc prunes it meanwhile.
    pub fn landing_ref(&self) -> String {
        format!("refs/orchestrate/_landing/{self}")
    }

    /// The ref that holds the snapshots of one attempt.
    pub fn work_ref(&self, task: &TaskId, attempt: u32) -> String {
        format!("{}/{}/{attempt}", self.work_ref_prefix(), task.escaped())
    }

    /// The ref for work that a worker delivered after its lease had ended.
    pub fn late_work_ref(&self, task: &TaskId, lease: &str) -> String {
        format!(
            "{}/{}/late-{}",
            self.work_ref_prefix(),
            task.escaped(),
            &short_hash(lease.as_bytes())[..8]
        )
    }

    /// Makes a valid id such as `login-3` from any plan name.
    pub fn numbered(plan_name: &str, number: impl fmt::Display) -> Self {
        Self(format!("{}-{number}", Self::named(plan_name)).into())
    }

    /// Makes a valid id such as `login` from any plan name.
    pub fn named(plan_name: &str) -> Self {
        let words = plan_name.split(|character: char| !character.is_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let stem: String = words.join("-").to_lowercase().chars().take(24).collect();
        let stem = if stem.is_empty() { "run" } else { stem.trim_end_matches('-') };
        Self(stem.into())
    }
}

impl FromStr for RunId {
    type Err = String;

    fn from_str(id: &str) -> Result<Self, String> {
        let forbidden = |character: char| {
            character.is_control() || character.is_whitespace() || "/\\~^:?*[".contains(character)
        };
        if !id.starts_with(char::is_alphanumeric) {
            Err("a run id starts with a letter or digit".into())
        } else if let Some(character) = id.chars().find(|&character| forbidden(character)) {
            Err(format!("a run id names a git branch, so it cannot contain {character:?}"))
        } else if id.contains("..")
            || id.contains("@{")
            || id.ends_with('.')
            || id.ends_with(".lock")
        {
            Err("a run id names a git branch: no `..` or `@{` in it, no `.` or `.lock` last".into())
        } else if id.len() > MAX_NAME_BYTES {
            Err(format!("a run id has at most {MAX_NAME_BYTES} bytes"))
        } else {
            Ok(Self(id.into()))
        }
    }
}

impl TaskId {
    pub fn new(id: &str) -> Self {
        Self(id.into())
    }

    /// The id as one component of a path or ref. Different ids give different results, and plain ids are unchanged.
    pub fn escaped(&self) -> String {
        let id = self.as_str();
        let dots_are_safe = !id.contains("..") && !id.ends_with('.') && !id.ends_with(".lock");
        let mut escaped = String::new();
        for (position, character) in id.char_indices() {
            if escaped.len() > MAX_NAME_BYTES {
                return format!("{escaped}+{}", short_hash(id.as_bytes()));
            }
            let safe_inside = character == '-' || (character == '.' && dots_are_safe);
            if character.is_alphanumeric() || character == '_' || (position > 0 && safe_inside) {
                escaped.push(character);
            } else {
                for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                    let _ = write!(escaped, "%{byte:02X}");
                }
            }
        }
        escaped
    }
}

impl AgentName {
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }
}

impl Oid {
    pub fn new(hash: &str) -> Self {
        Self(hash.into())
    }

    /// The git revision that names this commit's first parent. It is not a hash.
    pub fn parent(&self) -> Self {
        Self(format!("{self}^").into())
    }

    /// Whether this really is a full hash. Use it to validate a value that came from another machine.
    pub fn is_hash(&self) -> bool {
        [40, 64].contains(&self.0.len()) && self.0.bytes().all(|digit| digit.is_ascii_hexdigit())
    }

    /// How many bytes the hash takes in a tree or an index.
    pub fn byte_length(&self) -> usize {
        self.0.len() / 2
    }

    pub fn short(&self) -> &str {
        self.0.get(..9).unwrap_or(&self.0)
    }
}

/// A short hash of `bytes`, as sixteen hex digits. It is stored, so it must be the same in every version.
pub fn short_hash(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

/// Fails if `name` is not allowed as the name of a task's own branch.
pub fn validate_branch_name(name: &str) -> Result<(), String> {
    let is_forbidden =
        |it: char| it.is_control() || it.is_whitespace() || "\\~^:?*[{}".contains(it);
    let is_bad_part = |part: &str| {
        part.is_empty()
            || part.len() > 2 * MAX_NAME_BYTES
            || part.starts_with(['.', '-'])
            || part.ends_with(".lock")
    };
    let first = name.split('/').next().unwrap_or_default();
    if name.contains(is_forbidden)
        || name.contains("..")
        || name.ends_with('.')
        || name.split('/').any(is_bad_part)
        || ["@", "HEAD", "refs"].contains(&first)
    {
        Err(format!("{name:?} is not a name that git allows for a branch"))
    } else if ["orchestrate", "orchestrate-rebase"].contains(&first) {
        Err(format!("the branches under `{first}/` are reserved for runs; choose another prefix"))
    } else {
        Ok(())
    }
}

/// The name that a branch such as `refs/remotes/origin/main` has on its remote. Any other name stays as it is.
pub fn without_remote(branch: &str) -> &str {
    let tracked = branch.strip_prefix("refs/remotes/").and_then(|it| it.split_once('/'));
    tracked.map_or(branch, |(_remote, name)| name)
}

/// Fails if `id` is not allowed as the id of a task.
pub fn validate_task_id(id: &str) -> Result<(), String> {
    if id.is_empty() || id.trim() != id || id.contains(char::is_control) {
        Err("a task id is one line of printable text, with no space at either end".into())
    } else if [ORCHESTRATOR, USER].contains(&id) || SHARED_INBOXES.contains(&id) {
        Err(format!("`{id}` is reserved, as a member of every run's mail; rename this task"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn task_ids_escape_to_one_safe_component() {
        for (id, escaped) in [
            ("api-v1.2", "api-v1.2"),
            ("登录", "登录"),
            ("-rf a/b", "%2Drf%20a%2Fb"),
            ("..", "%2E%2E"),
            ("x.lock", "x%2Elock"),
            ("a%2Fb", "a%252Fb"),
        ] {
            assert_eq!(TaskId::new(id).escaped(), escaped);
        }
    }

    #[test]
    fn long_task_ids_stay_short_and_distinct() {
        let escape = |end| TaskId::new(&format!("{}{end}", "长".repeat(200))).escaped();
        assert!(escape("a").len() < 200);
        assert_ne!(escape("a"), escape("b"));
    }

    #[test]
    fn a_numbered_run_id_is_valid_for_any_plan_name() {
        for (name, id) in [("Add Login!", "add-login-2"), ("../", "run-2"), ("登录", "登录-2")]
        {
            assert_eq!(Ok(RunId::numbered(name, 2)), id.parse());
        }
    }
}
