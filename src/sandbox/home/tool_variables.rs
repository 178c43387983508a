//! Builds the variables that carry package managers' mirrors and credentials, and the options of the JVM and Maven.
//! `private_home` calls it for each home, and `workspace` for a process that gets none.

use std::ffi::OsString;
use std::path::Path;

use super::scrub_credentials::{
    SettingsFormat, comment_text, is_bundler_login, is_default_trust_store_password, is_secret_key,
};
use super::settings_files::{self, SettingsFile};
use super::tool_paths::UserEnvironment;
use crate::sandbox::symlinks::real_path;
use crate::sandbox::url_credentials::without_url_credentials;
use crate::sandbox::user_environment::is_vendor_variable;
use crate::sandbox::{EnvVariables, is_proxy_variable};
use crate::text;

/// How the names of package managers' own variables start, in upper case.
const PACKAGE_MANAGER_PREFIXES: &[&str] = &[
    "BUNDLE_",
    "BUN_",
    "CARGO_REGISTRIES_",
    "COREPACK_",
    "GOPROXY",
    "NODE_AUTH_TOKEN",
    "NPM_",
    "ORG_GRADLE_PROJECT_",
    "PIP_",
    "PNPM_",
    "POETRY_HTTP_BASIC_",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX",
    "UV_INDEX",
    "YARN_",
];

/// A Gradle script may name these variables, but the run sets them, so the user's values must not be passed.
const SET_BY_THE_RUN: &[&str] = &["HOME", "PATH", "PWD", "TMPDIR"];

/// The process for which [`for_package_managers`] chooses variables.
pub struct Recipient<'a> {
    pub worktree: &'a Path,
    /// True for `setup` alone.
    pub has_credentials: bool,
    pub pass_env: &'a [String],
}

impl Recipient<'_> {
    fn is_in_pass_env(&self, name: &str) -> bool {
        self.pass_env.iter().any(|pattern| text::matches_wildcard(pattern, name))
    }
}

/// The mirrors that `settings` take from variables, and the credentials or empty values in their place.
pub fn for_package_managers(
    user: UserEnvironment,
    settings: &[SettingsFile],
    recipient: &Recipient,
) -> EnvVariables {
    let mut variables = mirrors(user, settings);
    variables.extend(match recipient.has_credentials {
        true => credentials(user, settings),
        false => blank_tokens(user, settings, &real_path(recipient.worktree)),
    });
    // Leave out what `pass_env` names, so that the process inherits the user's value.
    variables.retain(|name, _| !(user.0.contains_key(name) && recipient.is_in_pass_env(name)));
    variables
}

/// Like [`for_package_managers`], for a process that gets no private home.
pub fn variables_without_home(
    user: &EnvVariables,
    checkout: Option<&Path>,
    recipient: &Recipient,
) -> EnvVariables {
    let mut settings = settings_files::read_all(UserEnvironment(user));
    settings.extend(checkout.into_iter().flat_map(settings_files::read_in_checkout));
    for_package_managers(UserEnvironment(user), &settings, recipient)
}

/// The variables from which settings files take a URL, with the credentials removed from it.
fn mirrors(user: UserEnvironment, settings: &[SettingsFile]) -> EnvVariables {
    let is_named = |name| {
        package_manager_files(settings).any(|file| mentions_variable(&file.scrubbed.text, name))
    };
    let urls = passable_variables(user).filter_map(|(name, value)| {
        let url = value.to_str().filter(|value| value.contains("://"))?;
        (!is_secret_key(name) && is_named(name))
            .then(|| (name.clone(), without_url_credentials(url).into()))
    });
    urls.collect()
}

/// An empty value for each token that an open settings file in or above `worktree` takes from a variable.
/// Yarn reads such a file itself, and fails on a variable that is not set.
fn blank_tokens(user: UserEnvironment, settings: &[SettingsFile], worktree: &Path) -> EnvVariables {
    let is_above = |file: &&SettingsFile| {
        let folder = file.source.parent().and_then(|it| it.canonicalize().ok());
        !file.scrubbed.had_credentials && folder.is_some_and(|it| worktree.starts_with(it))
    };
    let files = Vec::from_iter(
        package_manager_files(settings).filter(|file| file.is_in_checkout || is_above(file)),
    );
    let is_token = |name: &&String| {
        files.iter().any(|file| {
            mentions_variable(&file.original, name) && !mentions_variable(&file.scrubbed.text, name)
        })
    };
    passable_variables(user)
        .map(|(name, _)| name)
        .filter(is_token)
        .map(|name| (name.clone(), OsString::new()))
        .collect()
}

/// The variables that only `setup` gets: the package managers' credentials, and those that their settings name.
fn credentials(user: UserEnvironment, settings: &[SettingsFile]) -> EnvVariables {
    let is_wanted = |name: &str, value: &str| {
        let is_credential = is_secret_key(name)
            || is_bundler_login(name, value)
            || without_url_credentials(value) != value;
        let is_named_as_one = |file: &SettingsFile| {
            mentions_variable(&file.original, name)
                && (is_credential || !mentions_variable(&file.scrubbed.text, name))
        };
        (is_credential && is_package_manager_variable(name))
            || package_manager_files(settings).any(is_named_as_one)
    };
    let users =
        passable_variables(user).filter(|(name, value)| is_wanted(name, &value.to_string_lossy()));
    let cargo_files = settings.iter().filter(|file| file.path_in_home.starts_with(".cargo"));
    let mut variables: EnvVariables =
        cargo_files.flat_map(|file| cargo_tokens(&file.original)).collect();
    variables.extend(users.map(|(name, value)| (name.clone(), value.clone())));
    variables
}

/// The user's variables that a settings file can pass on by naming them.
fn passable_variables<'a>(
    user: UserEnvironment<'a>,
) -> impl Iterator<Item = (&'a String, &'a OsString)> {
    user.0.iter().filter(|(name, _)| {
        !SET_BY_THE_RUN.contains(&name.as_str())
            && !is_proxy_variable(name)
            && !is_vendor_variable(name)
    })
}

/// Leaves out git's settings. They name variables only in commands, such as aliases, which should not get them.
fn package_manager_files(settings: &[SettingsFile]) -> impl Iterator<Item = &SettingsFile> {
    settings.iter().filter(|file| file.format != SettingsFormat::Git)
}

/// Cargo's home is the same for every role, so its tokens reach `setup` as variables.
fn cargo_tokens(settings: &str) -> EnvVariables {
    let table: toml::Table = settings.parse().unwrap_or_default();
    let registries = table.get("registries").and_then(toml::Value::as_table).into_iter().flatten();
    let tokens = registries.filter_map(|(name, registry)| {
        let name = name.to_ascii_uppercase().replace('-', "_");
        Some((format!("CARGO_REGISTRIES_{name}_TOKEN"), registry.get("token")?.as_str()?.into()))
    });
    tokens.collect()
}

fn is_package_manager_variable(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    PACKAGE_MANAGER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether `text` has `$NAME`, `${NAME}`, Maven's `${env.NAME}` or NuGet's `%NAME%` outside a line of comment.
fn mentions_variable(text: &str, variable: &str) -> bool {
    let is_in = |line: &str| {
        line.contains(&format!("%{variable}%"))
            || line.split('$').skip(1).any(|after| {
                let after = after.trim_start_matches('{').trim_start_matches("env.");
                after.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
                    == Some(variable)
            })
    };
    text.contains(variable) && text.lines().filter(|line| comment_text(line).is_none()).any(is_in)
}

/// The value of `JAVA_TOOL_OPTIONS`, since the JVM reads neither `HOME` nor `TMPDIR`. No other variable reaches the
/// JVMs that a build tool starts for tests, so the notice that it makes them print cannot be avoided.
pub fn jvm_options(
    user: UserEnvironment,
    recipient: &Recipient,
    home: &Path,
    temp: &Path,
) -> String {
    let option = |name: &str, path: &Path| {
        let path = path.to_string_lossy();
        let quote = if path.contains('"') { '\'' } else { '"' };
        format!("-D{name}={quote}{path}{quote}")
    };
    let ours = [option("user.home", home), option("java.io.tmpdir", temp)];
    append_to_users_options(user, recipient, "JAVA_TOOL_OPTIONS", ours)
}

/// Overrides the `localRepository` of Maven's settings. Since 3.9, Maven also looks in `read_only`.
pub fn maven_options(
    user: UserEnvironment,
    recipient: &Recipient,
    repository: &Path,
    read_only: Option<&Path>,
) -> String {
    // Maven's script splits at white space, and knows no quotes.
    let option = |name: &str, path: Option<&Path>| {
        let path = path?.to_str().filter(|path| !path.contains(char::is_whitespace))?;
        Some(format!("-D{name}={path}"))
    };
    let ours =
        [option("maven.repo.local", Some(repository)), option("maven.repo.local.tail", read_only)];
    append_to_users_options(user, recipient, "MAVEN_OPTS", ours.into_iter().flatten())
}

/// Appends `ours` to the user's options in `variable`. The last option of a name wins. The credentials among them
/// stay only for `setup`, or if `pass_env` names the variable.
fn append_to_users_options(
    user: UserEnvironment,
    recipient: &Recipient,
    variable: &str,
    ours: impl IntoIterator<Item = String>,
) -> String {
    if recipient.has_credentials || recipient.is_in_pass_env(variable) {
        let users = user.text(variable).map(str::to_owned);
        return Vec::from_iter(users.into_iter().chain(ours)).join(" ");
    }
    let mut quote = None;
    let is_separator = |c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        quote.is_none() && c.is_whitespace()
    };
    let users = user.text(variable).unwrap_or_default().split(is_separator);
    let is_secret = |(name, value): (&str, &str)| {
        is_secret_key(name) && !is_default_trust_store_password(name, value)
    };
    let is_kept =
        |option: &&str| !option.is_empty() && !option.split_once('=').is_some_and(is_secret);
    users.filter(is_kept).map(without_url_credentials).chain(ours).collect::<Vec<_>>().join(" ")
}
