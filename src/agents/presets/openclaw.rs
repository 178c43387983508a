//! OpenClaw.
//!
//! `openclaw acp` only talks to a gateway, which runs the tools. Our launcher, in `openclaw/`, starts a private gateway
//! for each session, with a plugin that asks us before each tool call. All of them run in the seat's sandbox.

use std::path::Path;
use std::time::Duration;

use include_dir::{Dir, include_dir};
use rusqlite::{Connection, OpenFlags};
use serde_json::{Map, Value, json};

use super::preset::{EMPTY, NpmPackage, Preset};
use super::services::{EMPTY_SERVICE, ModelService, PROVIDERS};
use super::state_folders::{EMPTY_FOLDER, NO_KEYS, SettingsKeys, StateFolder};
use crate::agents::settings_file::read_small_file;
use crate::agents::start_settings::{FileContent, StartInputs, StartSettings};

static LAUNCHER: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/agents/presets/openclaw");

const ARGS: &[&str] = &["acp"];

pub(super) const PRESET: Preset = Preset {
    name: "openclaw",
    command: "openclaw",
    args: ARGS,
    npm_package: Some(NpmPackage {
        name: "openclaw",
        version: "2026.9.6",
        after_install: Some("node_modules/.bin/openclaw --version"),
    }),
    oldest_node: Some((24, 16)),
    login_hint: Some("set it up with an API key, by `openclaw onboard`"),
    service_lists: &[&[ModelService { variables: &["OPENCLAW_*"], ..EMPTY_SERVICE }], PROVIDERS],
    // A gateway asks its maker's catalogs for news a while after it starts.
    telemetry_hosts: &["clawhub.ai", "openclaw.ai", "*.openclaw.ai"],
    state: STATE,
    needs_own_state: true,
    lock_folder: Some("/tmp/openclaw-state-locks-"),
    settings_keys: SettingsKeys {
        file: Some("openclaw.json"),
        env: Some("/env/vars"),
        provider: &["/agents/defaults/model/primary", "/agents/defaults/model"],
        urls: &["/models/providers/{}/baseUrl"],
        credential_variables: &["/models/providers/{}/apiKey/id"],
        key: Some("/models/providers/{}/apiKey"),
        ..NO_KEYS
    },
    configure: Some(configure),
    serves_one_task: true,
    helper_programs: &[
        "service-child-relay.js",
        "service-child-group-anchor.js",
        "sqlite-readonly-location.worker.js",
    ],
    // Its gateway can take over a minute to start on a busy machine.
    start_timeout: Duration::from_secs(5 * 60),
    ..EMPTY
};

#[rustfmt::skip]
const STATE: &[StateFolder] = &[StateFolder {
    default_path: ".openclaw",
    variable: "OPENCLAW_STATE_DIR",
    sessions: &["orchestrate-sessions/"],
    history: &[
        "state", "agents", "credentials", "identity", "devices", "cron", "workspace*", "memory", "media", "logs",
        "browser", "tmp",
    ],
    ..EMPTY_FOLDER
}];

/// The user's files that each gateway gets a copy of.
const COPIED_FILES: [&str; 3] =
    [".env", "agents/main/agent/settings.json", "agents/main/agent/models.json"];

/// The databases that may hold the user's saved logins, each with the query that finds them.
const LOGIN_STORES: [(&str, &str); 2] = [
    (
        "state/openclaw.sqlite",
        "SELECT value_json FROM config_machine_state WHERE state_key = 'authProfiles.store'",
    ),
    (
        "agents/main/agent/openclaw-agent.sqlite",
        "SELECT store_json FROM auth_profile_store WHERE store_key = 'primary'",
    ),
];

fn configure(inputs: &StartInputs, start: &mut StartSettings) {
    start.require_chosen_model(inputs, "`openclaw models set`");
    if inputs.args != ARGS {
        start.refuse("OpenClaw runs with a gateway of our own, so it takes no `args`");
    }
    let users = inputs.users_folder;
    let config = Some(users.join("openclaw.json")).filter(|file| file.exists());
    let copied = COPIED_FILES
        .into_iter()
        .filter_map(|name| Some((name.into(), read_small_file(&users.join(name))?.into())));
    let settings = json!({
        "program": inputs.program.map(Path::to_string_lossy),
        "usersConfig": config.as_deref().map(Path::to_string_lossy),
        "savedKey": inputs.provider.and_then(|provider| saved_key(users, provider)),
        "hiddenVariables": inputs.hidden_variables,
        "files": Map::from_iter(copied),
    });
    start.add_files(&LAUNCHER);
    start.files.push(("settings.json".into(), FileContent::Text(settings.to_string())));
    start.launcher = Some(vec!["node".into(), inputs.files.join("launcher.mjs").into()]);
}

/// The key that the user saved for `provider`. The agent does not get the database, which also holds their chats. It
/// gets no OAuth login either, since a refresh in a copy would log the user out.
fn saved_key(users_folder: &Path, provider: &str) -> Option<Value> {
    LOGIN_STORES.into_iter().find_map(|(file, query)| {
        let database =
            Connection::open_with_flags(users_folder.join(file), OpenFlags::SQLITE_OPEN_READ_ONLY)
                .ok()?;
        let store: String = database.query_row(query, [], |row| row.get(0)).ok()?;
        let store: Value = serde_json::from_str(&store).ok()?;
        let mut profiles = store["profiles"]
            .as_object()?
            .values()
            .filter(|it| it["provider"] == provider && it["type"] != "oauth");
        let key =
            profiles.find_map(|profile| profile["key"].as_str().or(profile["token"].as_str()))?;
        Some(json!({"provider": provider, "value": key}))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chosen_providers_key_is_taken_from_the_database() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("state")).unwrap();
        let database = Connection::open(folder.path().join("state/openclaw.sqlite")).unwrap();
        let store = json!({"profiles": {
            "a:login": {"type": "oauth", "provider": "a", "token": "refreshed"},
            "b:manual": {"type": "api_key", "provider": "b", "key": "of-b"},
        }});
        let create = "CREATE TABLE config_machine_state AS SELECT 'authProfiles.store' AS state_key, ? AS value_json";
        database.execute(create, [store.to_string()]).unwrap();
        assert_eq!(saved_key(folder.path(), "a"), None);
        assert_eq!(saved_key(folder.path(), "b"), Some(json!({"provider": "b", "value": "of-b"})));
    }
}
