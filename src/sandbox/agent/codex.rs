//! Writes the Codex settings that make its own sandbox enforce a policy, or turn its sandbox off when ours is used.
//! `requirements` calls it before each Codex process starts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value, json};

use crate::agents::settings_file::merge_json;
use crate::sandbox::SandboxPolicy;

/// The mode in which the wrapper offers our permission profile.
pub const MODE: &str = "permission-profile:orchestrate";
const PROFILE: &str = "orchestrate";

/// A relative path in these starts at the folder of `config.toml`.
const PATH_KEYS: [&str; 3] =
    ["model_instructions_file", "model_catalog_json", "experimental_compact_prompt_file"];

/// Takes the place of `prefix_rule` in the user's rules. A command that a rule allows would leave the
/// sandbox unasked, so only the rules that forbid or ask are kept.
const RESTRICTING_RULE: &str = r#"def restricting_rule(pattern, decision = "allow", **rest):
    if decision != "allow":
        prefix_rule(pattern = pattern, decision = decision, **rest)
"#;

/// The policy and variables for the commands that Codex runs in its own sandbox.
pub struct CommandSandbox<'a> {
    pub policy: &'a SandboxPolicy,
    /// The variables that lead the commands to their private home and caches. Codex itself must not get these, since
    /// the commands can write there.
    pub variables: &'a [(String, OsString)],
    /// Whether Codex's proxy variables name our gateway.
    pub has_gateway: bool,
}

/// Writes `config.toml` in `own_folder`, based on the one in `users_folder`. If `commands` is `None`, our
/// sandbox confines Codex, and its own is turned off.
pub fn write_settings(
    users_folder: &Path,
    own_folder: &Path,
    sessions: &Path,
    hidden_variables: &[String],
    commands: Option<&CommandSandbox>,
) -> io::Result<()> {
    let mut config = read_config(&users_folder.join("config.toml"))?;
    for key in PATH_KEYS {
        if let Some(path) = config[key].as_str().filter(|path| !path.starts_with('~')) {
            config[key] = path_text(&users_folder.join(path)).into();
        }
    }
    apply_overrides(&mut config, sessions, hidden_variables, commands);
    let profile = commands.map_or_else(|| Ok(unrestricted_profile()), profile)?;
    config["permissions"] = json!({PROFILE: profile});
    fs_err::write(own_folder.join("config.toml"), to_toml(&config)?)
}

/// Writes `rules` in `own_folder`: those of the user that restrict, and one that makes Codex ask us about each command
/// that starts with one of `restricted_prefixes`. It would run them unasked in its sandbox.
pub fn write_rules(
    users_folder: &Path,
    own_folder: &Path,
    restricted_prefixes: &[Vec<String>],
) -> io::Result<()> {
    fs_err::create_dir(own_folder.join("rules"))?;
    for file in fs::read_dir(users_folder.join("rules")).into_iter().flatten().flatten() {
        if let Ok(rules) = fs::read_to_string(file.path()) {
            let rules = rules.replace("prefix_rule", "restricting_rule");
            fs_err::write(
                own_folder.join("rules").join(file.file_name()),
                format!("{RESTRICTING_RULE}\n{rules}"),
            )?;
        }
    }
    let rule = |words| format!("prefix_rule(pattern = {}, decision = \"prompt\")\n", json!(words));
    fs_err::write(
        own_folder.join("rules/asked-by-orchestrate.rules"),
        String::from_iter(restricted_prefixes.iter().map(rule)),
    )
}

fn read_config(path: &Path) -> io::Result<Value> {
    let text = match fs_err::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read?,
    };
    // The whole error would quote a line, which may hold a key.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        io::Error::other(format!("{} is not valid TOML: {}", path.display(), error.message()))
    })?;
    Ok(serde_json::to_value(table)?)
}

fn to_toml(config: &Value) -> io::Result<String> {
    toml::to_string(config).map_err(io::Error::other)
}

fn apply_overrides(
    config: &mut Value,
    sessions: &Path,
    hidden_variables: &[String],
    commands: Option<&CommandSandbox>,
) {
    let users_hidden = config["shell_environment_policy"]["exclude"].as_array().cloned();
    let hidden_variables =
        users_hidden.into_iter().flatten().chain(hidden_variables.iter().map(|name| json!(name)));
    let variables = commands.iter().flat_map(|commands| commands.variables);
    let variables = variables.map(|(name, value)| (name.clone(), json!(value.to_string_lossy())));
    let ours = json!({
        "default_permissions": PROFILE,
        "approval_policy": "on-request",
        "approvals_reviewer": "user",
        "sqlite_home": path_text(sessions),
        "log_dir": path_text(&sessions.join("log")),
        "check_for_update_on_startup": false,
        // The bundled skills would lie in Codex's own folder, which is closed to its commands.
        "skills": {"bundled": {"enabled": false}},
        "analytics": {"enabled": false},
        "feedback": {"enabled": false},
        // A login shell resets `PATH`, and a snapshot holds what the user's start-up files export.
        "allow_login_shell": false,
        "features": {
            "shell_snapshot": false,
            // Each new folder would download the plugins again. Apps act with the user's accounts.
            "plugins": false,
            "apps": false,
            "memories": false,
            "network_proxy": commands.is_some_and(|commands| commands.has_gateway),
        },
        "shell_environment_policy": {
            "inherit": "all",
            "exclude": Vec::from_iter(hidden_variables),
            "set": Map::from_iter(variables),
        },
    });
    merge_json(config, ours);
}

/// A profile with which Codex starts no sandbox. Unlike in its mode for full access, it still asks about MCP tools.
fn unrestricted_profile() -> Value {
    json!({"filesystem": {":root": "write"}, "network": {"enabled": true}})
}

fn profile(commands: &CommandSandbox) -> io::Result<Value> {
    let policy = commands.policy;
    let mut filesystem = Map::from_iter([(":root".into(), "read".into())]);
    filesystem.extend(denied_paths(policy).iter().map(|path| (path_text(path), "deny".into())));
    // Its sandbox has devices of its own, and no Unix sockets.
    let can_open = |path: &&PathBuf| !path.starts_with("/dev") && (path.is_dir() || path.is_file());
    let writable = policy.access.writable.iter().filter(can_open);
    let writable = writable.filter(|path| !path.is_symlink() && policy.can_read(path));
    filesystem.extend(writable.map(|path| (path_text(path), "write".into())));
    // Codex would take it for a pattern, which does not match the path itself.
    if let Some(path) = filesystem.keys().find(|path| path.contains(['*', '?', '[', '\u{fffd}'])) {
        return Err(io::Error::other(format!(
            "Codex's sandbox cannot name {path}\n\
             hint: with mode = \"agent-full-access\" in agents.toml, ours confines Codex"
        )));
    }

    // Codex's proxy hands each name on to our gateway, but connects to a private address by itself.
    // So every address is denied.
    let addresses = (0..10).map(|digit| format!("*.*.*.*{digit}")).chain(["*:*:*".into()]);
    let mut domains = Map::from_iter(addresses.map(|pattern| (pattern, "deny".into())));
    domains.insert("*".into(), "allow".into());
    let network = json!({
        "enabled": commands.has_gateway,
        "domains": domains,
        "allow_upstream_proxy": true,
        "enable_socks5": false,
        // Without this it looks up each name, before the gateway can refuse that.
        "allow_local_binding": true,
    });
    Ok(json!({"filesystem": filesystem, "network": network}))
}

/// The paths for Codex to deny. It cannot open a path inside a denied folder, even for a command that has been
/// allowed more. So a folder that holds an open path is replaced by its other entries, level by level.
fn denied_paths(policy: &SandboxPolicy) -> Vec<PathBuf> {
    fn collect(path: PathBuf, policy: &SandboxPolicy, denied: &mut Vec<PathBuf>) {
        if policy.can_read(&path) || path.is_symlink() || !path.exists() {
            return;
        }
        let mut opened = policy.access.readable.iter().chain(&policy.access.writable);
        if !opened.any(|open| *open != path && open.starts_with(&path)) {
            return denied.push(path);
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            collect(entry.path(), policy, denied);
        }
    }
    let mut denied = Vec::new();
    for path in policy.access.unreadable.iter().filter(|path| !path.starts_with("/dev")) {
        collect(path.clone(), policy, &mut denied);
    }
    denied
}

fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
