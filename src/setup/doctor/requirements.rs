//! Checks what a built-in agent needs of this machine: Node.js, and the programs that its tools run.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use crate::agents::Agent;
use crate::process::awake_clock::timeout;
use crate::process::unsupervised_command;

/// Names a program that the agent needs and would not find, with the remedy.
pub fn missing_program(agent: &Agent) -> Option<String> {
    let missing = agent.preset.needed_programs.iter().find(|it| find(agent, it.name).is_none())?;
    Some(format!("it needs `{}`, which is not on its PATH\nhint: {}", missing.name, missing.hint))
}

/// Says that Node.js is missing or too old for the agent, if it is. An agent may work even so, and so this only
/// explains a failure.
pub async fn unfit_node(agent: &Agent) -> Option<String> {
    let oldest @ (major, minor) = agent.preset.oldest_node?;
    let found = match find(agent, "node") {
        None => "there is no `node` on its PATH".into(),
        Some(node) => match node_version(&node).await? {
            version if version >= oldest => return None,
            (major, minor) => format!("{} is version {major}.{minor}", node.display()),
        },
    };
    Some(format!("hint: install Node.js {major}.{minor} or later, which it needs; {found}"))
}

fn find(agent: &Agent, program: &str) -> Option<PathBuf> {
    which::which_in(program, agent.env_var("PATH"), "/").ok()
}

async fn node_version(node: &Path) -> Option<(u32, u32)> {
    let mut command = unsupervised_command(node);
    command.arg("--version").stdin(Stdio::null()).kill_on_drop(true);
    let printed = timeout(Duration::from_secs(10), command.output()).await.ok()?.ok()?.stdout;
    let mut numbers = str::from_utf8(&printed).ok()?.strip_prefix('v')?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
