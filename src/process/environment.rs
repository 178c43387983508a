//! Decides which environment variables our children never inherit, and marks each child with a variable of our own.
//! `launch` and `git` build their commands here, and `workspace` filters `pass_env` with it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::LazyLock;

use tokio::process::Command;

/// Every process that we start carries this variable, so that it can be found if its supervisor dies.
pub(super) const MARKER_VARIABLE: &str = "ORCHESTRATE_TREE";

/// No child inherits these variables. They would point it at the user's repository, another run or NATS, or at a build
/// folder that worktrees must not share, or make an agent believe that it is nested in itself.
const WITHHELD_VARIABLES: [&str; 16] = [
    "NATS_PASSWORD",
    "NATS_TOKEN",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_CONFIG",
    "CARGO_TARGET_DIR",
    "CARGO_BUILD_TARGET_DIR",
    "ORCHESTRATE_SOCKET",
    "CLAUDECODE",
    "CLAUDE_CODE_ENTRYPOINT",
];

/// A random token for this process. The markers of all its children start with it.
pub fn owner_token() -> &'static str {
    static TOKEN: LazyLock<String> = LazyLock::new(|| format!("{:016x}", fastrand::u64(..)));
    &TOKEN
}

/// Builds a command with a cleaned environment and no supervisor, for short steps that start nothing else.
pub fn unsupervised_command(program: &Path) -> Command {
    let mut command = Command::new(program);
    static WITHHELD: LazyLock<Vec<OsString>> = LazyLock::new(|| {
        let withheld = env::vars_os().filter(|(name, value)| is_never_inherited(name, value));
        withheld.map(|(name, _)| name).collect()
    });
    for variable in WITHHELD.iter() {
        command.env_remove(variable);
    }
    command.env(MARKER_VARIABLE, owner_token());
    command
}

/// Whether this variable is withheld from every child, even if `pass_env` names it.
pub fn is_never_inherited(name: impl AsRef<OsStr>, value: &OsStr) -> bool {
    let value = value.to_string_lossy();
    WITHHELD_VARIABLES.iter().any(|withheld| name.as_ref() == *withheld)
        || value.split(|it: char| !it.is_alphanumeric() && it != '_').any(is_daemon_token)
}

/// The prefix of the daemon's tokens. It makes one recognisable, so that no child inherits it under any name.
pub const TOKEN_PREFIX: &str = "orch_";

pub fn is_daemon_token(word: &str) -> bool {
    word.strip_prefix(TOKEN_PREFIX).is_some_and(|digits| digits.len() == 64)
}
