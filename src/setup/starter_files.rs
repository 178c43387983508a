//! The text of the `orchestrate.toml` and `agents.toml` that `init` writes.

use std::path::Path;

use super::detect::Toolchain;
use crate::ids::AgentName;
use crate::plan::escape_placeholders;
use crate::project::{toml_string, toml_string_list};
use crate::text;

const MAX_LIST_COLUMNS: usize = 100;

const NO_AGENT: &str = "# No agent is installed yet. Try: orchestrate agents install claude
# [agents.claude]

";

/// What `init` puts in `orchestrate.toml`.
#[derive(Default)]
pub struct StarterSettings {
    pub setup: Vec<String>,
    pub verify: Vec<String>,
    dir: Option<String>,
    setup_when: Vec<String>,
    test_report: Vec<String>,
    pub has_submodules: bool,
    is_shared: bool,
}

impl StarterSettings {
    pub fn for_worktrees(toolchains: &[Toolchain]) -> Self {
        let tested = toolchains.iter().filter(|it| !it.verify.is_empty());
        let dir = common_folder(tested.map(|it| it.dir.as_str()));
        let mut settings = Self { dir: (!dir.is_empty()).then(|| dir.into()), ..Self::default() };
        let are_locked = toolchains.iter().all(|toolchain| toolchain.is_locked);
        for toolchain in toolchains {
            let verify_dir =
                toolchain.dir.strip_prefix(dir).unwrap_or_default().trim_start_matches('/');
            let setup = toolchain.setup.iter().map(|it| in_folder(&toolchain.setup_dir, it));
            let inputs = toolchain.inputs.iter().filter(|_| !are_locked);
            add_new(&mut settings.setup, setup);
            add_new(
                &mut settings.verify,
                toolchain.verify.iter().map(|it| in_folder(verify_dir, it)),
            );
            add_new(&mut settings.setup_when, inputs.map(|name| format!("**/{name}")));
            add_new(&mut settings.test_report, toolchain.test_report.map(str::to_owned));
        }
        settings
    }

    /// Tasks work among the dependencies that the user has installed, so there is no `setup`.
    pub fn for_shared_folder(toolchains: &[Toolchain], has_venv: bool) -> Self {
        let mut settings = Self::for_worktrees(toolchains);
        for command in settings.verify.iter_mut().filter(|_| !has_venv) {
            *command = command.replace(".venv/bin/python", "python3");
        }
        Self { setup: Vec::new(), setup_when: Vec::new(), is_shared: true, ..settings }
    }

    pub fn to_toml(&self) -> String {
        let mut text = String::from(
            "# The settings for every run in this project. A plan overrules them.\n\
             # To try them: orchestrate check --run\n\n\
             [defaults]\n# These commands must pass before a task's work lands.\n",
        );
        text += &key("verify", &self.verify).unwrap_or("# verify = \"make test\"\n".into());
        text.extend(key("dir", self.dir.as_slice()));
        text.extend(key("test_report", &self.test_report));
        text += "# No task may change these files.\nprotect = \".github/**\"\n\n[workspace]\n";
        if self.is_shared {
            return text
                + "# This folder is no git repository, so tasks work in place.\nmode = \"shared\"\n";
        }
        text += "# A new worktree has only the committed files. These commands install the rest.\n";
        text += &key("setup", &self.setup).unwrap_or("# setup = \"make install\"\n".into());
        if let Some(setup_when) = key("setup_when", &self.setup_when) {
            text += &format!("# They are repeated when one of these files changes.\n{setup_when}");
        }
        text + if self.has_submodules { "submodules = true\n" } else { "" }
    }

    /// Whether a folder's name would be read as a template, which this file has no way to escape.
    pub fn has_placeholders(&self) -> bool {
        let text = self.to_toml();
        escape_placeholders(&text) != text
    }
}

pub fn starter_agents(installed: &[AgentName], toolchains: &[Toolchain]) -> String {
    let mut agents: String = installed.iter().map(|name| format!("[agents.{name}]\n\n")).collect();
    if agents.is_empty() {
        agents = NO_AGENT.into();
    }
    let mut rules = Vec::new();
    let commands = toolchains.iter().flat_map(|toolchain| toolchain.agent_commands);
    let commands = commands.chain(&["git status *", "git diff *", "git log *", "ls *"]);
    add_new(&mut rules, commands.map(|command| format!("execute:{command}")));
    format!(
        "# The first agent here does the tasks that name none.\n{agents}\
         [permissions]\n{}deny = [\"execute:git push*\", \"read:**/.env\"]\n",
        key("allow", &rules).unwrap_or_default()
    )
}

/// The deepest folder that holds all of `folders`. It is empty for the root.
fn common_folder<'a>(folders: impl Iterator<Item = &'a str>) -> &'a str {
    let common = folders.map(Path::new).reduce(|common, folder| {
        common.ancestors().find(|it| folder.starts_with(it)).unwrap_or(Path::new(""))
    });
    common.and_then(Path::to_str).unwrap_or_default()
}

fn in_folder(folder: &str, command: &str) -> String {
    match folder {
        "" => command.into(),
        _ => format!("cd {} && {command}", text::shell_quote(&format!("./{folder}"))),
    }
}

fn add_new(list: &mut Vec<String>, items: impl IntoIterator<Item = String>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

/// The line or lines of a key, unless it has no values.
fn key(name: &str, values: &[String]) -> Option<String> {
    let value = match (values, toml_string_list(values)) {
        ([], _) => return None,
        ([only], _) => toml_string(only),
        (_, line) if line.len() <= MAX_LIST_COLUMNS => line,
        _ => {
            let lines = values.iter().map(|value| format!("  {},\n", toml_string(value)));
            format!("[\n{}]", String::from_iter(lines))
        }
    };
    Some(format!("{name} = {value}\n"))
}
