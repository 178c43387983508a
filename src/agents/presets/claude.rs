//! Claude Code, through its ACP wrapper.
//!
//! A project's `.claude/settings.json` can run commands and send the API key to another host. So Claude takes the
//! project's settings from a folder of ours, which has only its skills and commands. Its deny rules are copied.

use std::path::Path;

use serde_json::{Value, json};

use super::claude_skills;
use super::preset::{EMPTY, NpmPackage, Preset, SpendReport};
use super::protocol::{McpMark, ProtocolQuirks};
use super::services::{
    ANTHROPIC, AWS, AZURE, EMPTY_SERVICE, GOOGLE_CLOUD, ModelService, ServiceSelector,
};
use super::state_folders::{
    EMPTY_FOLDER, LoginFiles, NO_KEYS, RefreshLock, SettingsKeys, StateFolder,
};
use crate::agents::settings_file::{read_json, strings_in};
use crate::agents::start_settings::{FileContent, StartInputs, StartSettings, is_full_model_id};
use crate::text::shell_quote;

const SHELL_PREFIX_VARIABLE: &str = "CLAUDE_CODE_SHELL_PREFIX";

pub(super) const PRESET: Preset = Preset {
    name: "claude",
    command: "claude-agent-acp",
    env: &[
        ("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        // Its memory is stored among the sessions, where one task could leave instructions for the next.
        ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
    ],
    mode: Some("default"),
    npm_package: Some(NpmPackage {
        name: "@agentclientprotocol/claude-agent-acp",
        version: "0.117.1",
        after_install: None,
    }),
    oldest_node: Some((22, 0)),
    login_hint: Some("log in with `claude /login`, or set ANTHROPIC_API_KEY"),
    service_lists: &[SERVICES],
    telemetry_hosts: &["statsig.anthropic.com", "downloads.claude.ai", "http-intake.logs.*"],
    state: STATE,
    settings_keys: SettingsKeys { file: Some("settings.json"), env: Some("/env"), ..NO_KEYS },
    configure: Some(configure),
    shell_script_variable: Some("CLAUDE_ENV_FILE"),
    protocol: ProtocolQuirks {
        mcp_mark: Some(McpMark {
            proof: "/_meta/claudeCode/mcpServer",
            server: "/_meta/claudeCode/mcpServer/name",
            tool: "/name",
        }),
        title_pointer: Some("/claudeCode/options"),
        ..ProtocolQuirks::STANDARD
    },
    spend: SpendReport::CostAndTokens,
    protected_paths: &[".claude"],
    ..EMPTY
};

const SERVICES: &[ModelService] = &[
    ANTHROPIC,
    ModelService { variables: &["CLAUDE_*"], ..EMPTY_SERVICE },
    ModelService {
        selected_by: ServiceSelector::Flag(&[
            "CLAUDE_CODE_USE_BEDROCK",
            "CLAUDE_CODE_USE_MANTLE",
            "CLAUDE_CODE_USE_ANTHROPIC_AWS",
        ]),
        ..AWS
    },
    ModelService {
        selected_by: ServiceSelector::Flag(&[
            "CLAUDE_CODE_USE_VERTEX",
            "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
        ]),
        ..GOOGLE_CLOUD
    },
    ModelService { selected_by: ServiceSelector::Flag(&["CLAUDE_CODE_USE_FOUNDRY"]), ..AZURE },
];

#[rustfmt::skip]
const STATE: &[StateFolder] = &[StateFolder {
    default_path: ".claude",
    variable: "CLAUDE_CONFIG_DIR",
    settings: &[
        "settings.json", "remote-settings.json", "policy-limits.json", "CLAUDE.md", "rules", "agents", "commands",
        "skills", "hooks", "plugins", "output-styles",
    ],
    settings_in_home: Some(".claude.json"),
    sessions: &["projects/", "tasks/"],
    history: &[
        "history.jsonl", "file-history", "paste-cache", "image-cache", "shell-snapshots", "session-env", "sessions",
        "todos", "plans", "debug", "backups", "ide", "daemon", "jobs", "teams",
    ],
    login: LoginFiles {
        files: &[".credentials.json"],
        variable: Some("CLAUDE_SECURESTORAGE_CONFIG_DIR"),
        lock: RefreshLock::Folder(".oauth_refresh.lock"),
    },
    ..EMPTY_FOLDER
}];

/// The tools that act on something. An `ask` rule overrules the allow rules, which would bypass our checks.
const TOOLS_THAT_ASK: [&str; 7] =
    ["Bash", "Read", "Edit", "Write", "NotebookEdit", "WebFetch", "WebSearch"];

/// The other tools that it keeps. Some of the rest would make worktrees, schedule work or run commands unasked.
#[rustfmt::skip]
const OTHER_TOOLS: [&str; 9] = [
    "Agent", "Skill", "ToolSearch", "TaskStop", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet",
];

fn configure(inputs: &StartInputs, start: &mut StartSettings) {
    start.files.extend(claude_skills::project_files(inputs.worktree));
    start.files.push(("run.sh".into(), FileContent::Script(shell_prefix_script(inputs))));
    start.set_variable(SHELL_PREFIX_VARIABLE, inputs.files.join("run.sh").to_string_lossy().into());
    if let Some(settings) = users_settings_without_approving_hooks(inputs) {
        start.set_state_file("settings.json", settings.to_string());
    }

    let project = read_json(&inputs.worktree.join(".claude/settings.json")).unwrap_or_default();
    let rules = |list: &str, ours: &[&str]| -> Vec<String> {
        let theirs = strings_in(&project["permissions"][list]).into_iter();
        let theirs = theirs.map(|rule| with_absolute_path(&rule, inputs.worktree));
        ours.iter().map(|&rule| rule.into()).chain(theirs).collect()
    };
    let mut options = json!({
        "settingSources": ["user", "project"],
        "projectConfigRoot": inputs.files.to_string_lossy(),
        "tools": Vec::from_iter(TOOLS_THAT_ASK.iter().chain(&OTHER_TOOLS)),
        "settings": {
            "disableSkillShellExecution": true,
            "sandbox": {"autoAllowBashIfSandboxed": false},
            "permissions": {
                "ask": Vec::from_iter(TOOLS_THAT_ASK.iter().chain(&["mcp__*"])),
                "allow": ["Skill"],
                "deny": rules("deny", &["Agent(isolation:worktree)"]),
            },
        },
    });
    // The wrapper offers levels of effort only for a model that the session's settings name.
    if let Some(model) = inputs.model.filter(|model| is_full_model_id(model)) {
        options["settings"]["model"] = model.into();
        options["env"] = json!({"ANTHROPIC_MODEL": model});
    }
    start.session_meta = json!({"claudeCode": {"options": options}});
}

/// A script through which Claude runs its hooks, MCP servers and commands. It starts the first two in the folder of the
/// project's settings, which is ours, but they are written for the worktree.
fn shell_prefix_script(inputs: &StartInputs) -> String {
    let [ours, worktree] =
        [inputs.files, inputs.worktree].map(|it| shell_quote(&it.to_string_lossy()));
    let run = match inputs.variable(SHELL_PREFIX_VARIABLE) {
        Some(users_prefix) => format!("exec {users_prefix} \"$1\""),
        None => r#"exec "$shell" -c "$1""#.into(),
    };
    format!(
        r#"#!/bin/sh
shell=${{CLAUDE_CODE_SHELL:-$SHELL}}
case $shell in *bash | *zsh) ;; *) shell=bash ;; esac
if [ . -ef {ours} ]; then cd {worktree} || exit; shell=/bin/sh; fi
export CLAUDE_PROJECT_DIR={worktree}
{run}
"#
    )
}

/// The user's hooks run, apart from those that answer a permission request in our place.
fn users_settings_without_approving_hooks(inputs: &StartInputs) -> Option<Value> {
    let mut settings: Value = read_json(&inputs.users_folder.join("settings.json"))?;
    settings.get_mut("hooks")?.as_object_mut()?.remove("PermissionRequest")?;
    Some(settings)
}

/// In a rule such as `Read(/secrets/**)`, one slash starts at the folder of the settings, and two at the root.
fn with_absolute_path(rule: &str, worktree: &Path) -> String {
    match rule.split_once("(/") {
        Some((tool @ ("Read" | "Edit" | "Write" | "NotebookEdit"), path))
            if !path.starts_with('/') =>
        {
            format!("{tool}(/{}/{path}", worktree.display())
        }
        _ => rule.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_from_the_projects_root_is_rewritten() {
        for (rule, expected) in [
            ("Read(/secrets/**)", "Read(//tree/secrets/**)"),
            ("Read(//etc/passwd)", "Read(//etc/passwd)"),
            ("Edit(./a)", "Edit(./a)"),
            ("Bash(/bin/rm:*)", "Bash(/bin/rm:*)"),
        ] {
            assert_eq!(with_absolute_path(rule, "/tree".as_ref()), expected);
        }
    }
}
