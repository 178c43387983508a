//! Decides which variables, credential files and hosts an agent gets for its model service. `requirements` calls it.

use std::path::{Path, PathBuf};

use super::service_settings::ServiceSettings;
use crate::agents::{ModelService, ServiceSelector};
use crate::config::Access;
use crate::text;

/// The access that the selected `services` need. The host of each URL among the values `declared` in
/// `agents.toml` is open too.
pub fn access<'a>(
    services: impl Iterator<Item = &'a ModelService>,
    settings: &ServiceSettings,
    declared: &[&str],
) -> Access {
    let variable = |name: &&str| settings.variables.get(*name).filter(|value| !value.is_empty());
    let mut access = Access { pass_env: settings.key_names.clone(), ..Access::default() };
    for service in services.filter(|service| is_selected(&service.selected_by, settings)) {
        access.pass_env.extend(service.variables.iter().map(|&name| name.into()));

        let in_home = |file| Some(Path::new(variable(&"HOME")?).join(file));
        let named = service.file_variables.iter().filter_map(variable).map(PathBuf::from);
        let files = service.files.iter().filter_map(in_home).chain(named);
        access.readable.extend(files.filter(|file| file.is_absolute()));

        let region = service.region_variables.iter().find_map(variable).map(String::as_str);
        let region = region.or(service.default_region).map(str::to_ascii_lowercase);
        access.hosts.extend(service.hosts.iter().filter_map(|&host| match host.contains("{}") {
            true => Some(host.replace("{}", region.as_ref()?)),
            false => Some(host.into()),
        }));
    }
    let own = own_variables(&access, settings).map(|name| &settings.variables[name]);
    let urls = own.chain(&settings.urls).map(String::as_str).chain(declared.iter().copied());
    let hosts: Vec<_> = urls.filter_map(host_of).collect();
    access.extend(&Access { hosts, ..Access::default() });
    access
}

/// The names of the variables that are set, and that `access` passes.
pub fn own_variables<'a>(
    access: &'a Access,
    settings: &'a ServiceSettings,
) -> impl Iterator<Item = &'a String> {
    let is_own = |name: &&String| access.pass_env.iter().any(|it| text::matches_wildcard(it, name));
    settings.variables.keys().filter(is_own)
}

fn is_selected(selector: &ServiceSelector, settings: &ServiceSettings) -> bool {
    match selector {
        ServiceSelector::Always => true,
        ServiceSelector::Flag(names) => {
            (names.iter().filter_map(|name| settings.variables.get(*name)))
                .any(|value| ["1", "true", "yes", "on"].contains(&&*value.to_ascii_lowercase()))
        }
        ServiceSelector::Provider(names) => {
            settings.provider.as_deref().is_some_and(|provider| names.contains(&provider))
        }
    }
}

fn host_of(url: &str) -> Option<String> {
    let url: hyper::Uri = url.parse().ok()?;
    let is_web = matches!(url.scheme_str()?, "http" | "https" | "ws" | "wss");
    let host = url.host()?.trim_matches(['[', ']']).to_ascii_lowercase();
    (is_web && !host.contains('*')).then_some(host)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::agents::PRESETS;

    fn access_of(name: &str, variables: &[(&str, &str)], document: Value) -> Access {
        let preset = PRESETS.iter().find(|preset| preset.name == name).unwrap();
        let variables = variables.iter().chain(&[("HOME", "/home")]);
        let variables = variables.map(|&(name, value)| (name.into(), value.into())).collect();
        let settings = ServiceSettings::new(&preset.settings_keys, vec![document], variables, None);
        access(preset.services(), &settings, &[])
    }

    fn has(list: &[String], item: &str) -> bool {
        list.iter().any(|it| it == item)
    }

    #[test]
    fn a_cloud_is_closed_until_it_is_selected() {
        let variables = [("CLAUDE_CODE_USE_BEDROCK", "0"), ("AWS_REGION", "eu-west-1")];
        let closed = access_of("claude", &variables, json!({}));
        assert_eq!(closed.pass_env, ["ANTHROPIC_*", "CLAUDE_*"]);
        assert_eq!(closed.readable, [] as [PathBuf; 0]);

        let open = access_of("claude", &variables, json!({"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}));
        assert_eq!(open.pass_env, ["ANTHROPIC_*", "CLAUDE_*", "AWS_*"]);
        assert_eq!(open.readable, [Path::new("/home/.aws")]);
        assert!(has(&open.hosts, "bedrock-runtime.eu-west-1.amazonaws.com"));
    }

    #[test]
    fn only_the_agents_own_variables_open_a_host() {
        let variables = [
            ("ANTHROPIC_BASE_URL", "https://me:secret@Gateway.test:8443/v1"),
            ("OPENAI_BASE_URL", "https://other.test"),
        ];
        let Access { hosts, .. } = access_of("claude", &variables, json!({}));
        assert!(has(&hosts, "gateway.test") && !has(&hosts, "other.test"), "{hosts:?}");
    }

    #[test]
    fn only_the_selected_provider_gets_its_key_and_host() {
        let config = json!({"model_provider": "a", "model_providers": {
            "a": {"base_url": "https://a.test/v1", "env_key": "A_KEY", "env_http_headers": {"X": "A_ORG"}},
            "b": {"base_url": "https://b.test/v1", "env_key": "B_KEY"},
        }});
        let Access { pass_env, hosts, .. } = access_of("codex", &[], config);
        assert_eq!(pass_env, ["A_KEY", "A_ORG", "OPENAI_*", "CODEX_*"]);
        assert!(has(&hosts, "a.test") && !has(&hosts, "b.test"), "{hosts:?}");

        let opencode = access_of("opencode", &[], json!({"model": "anthropic/claude"}));
        assert_eq!(opencode.pass_env, ["OPENCODE_*", "ANTHROPIC_*"]);

        let config = json!({"agents": {"defaults": {"model": "a/large"}}, "models": {"providers": {
            "a": {"baseUrl": "https://a.test", "apiKey": "${A_KEY}"},
            "b": {"baseUrl": "https://b.test", "apiKey": "${B_KEY}"},
        }}});
        let Access { pass_env, hosts, .. } = access_of("openclaw", &[], config);
        assert_eq!(pass_env, ["A_KEY", "OPENCLAW_*"]);
        assert_eq!(hosts, ["a.test"]);
    }

    #[test]
    fn a_custom_agent_reaches_the_hosts_of_the_urls_in_its_env() {
        let env = ["https://api.test/v1", "postgres://db.test", "b.test"];
        assert_eq!(access([].iter(), &ServiceSettings::default(), &env).hosts, ["api.test"]);
    }
}
