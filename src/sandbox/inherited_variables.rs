//! Chooses the variables that a sandboxed process inherits: an allow list, and what `pass_env` names.
//! `workspace` calls it for each launch, and `report` to print a policy.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use super::url_credentials::has_token_in_url;
use super::user_environment::is_vendor_variable;
use super::{EnvVariables, ProcessRole, SandboxPolicy, is_proxy_variable, user_variables};
use crate::secrets::Secrets;
use crate::text;

/// The variables that locate and configure tools, in upper case. A name that looks like a secret's never passes.
#[rustfmt::skip]
const TOOL_VARIABLES: &[&str] = &[
    // The user and the terminal.
    "PATH", "HOME", "USER", "LOGNAME", "SHELL", "HOSTNAME", "TERM", "COLORTERM", "NO_COLOR", "FORCE_COLOR",
    "LANG", "LANGUAGE", "LC_*", "TZ", "CI", "SOURCE_DATE_EPOCH", "DO_NOT_TRACK", "XDG_*_HOME", "XDG_*_DIRS",
    // Search paths, proxies and certificates.
    "*PATH", "*_PROXY", "SSL_CERT_*", "*_CA_BUNDLE", "*_CAINFO", "*_CA_CERTS", "*_CA_CERTS_FILE", "*_CERT_FILE",
    "*_ROOTS_FILE_PATH", "OPENSSL_*",
    // git.
    "GIT_AUTHOR_*", "GIT_COMMITTER_*", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_LFS_*",
    // C and C++.
    "CC", "CXX", "AR", "LD", "FC", "CC_*", "CXX_*", "*FLAGS", "LD_*", "DYLD_*", "PKG_CONFIG*", "CMAKE_*", "CCACHE_*",
    "VCPKG_*", "CONAN_*", "SDKROOT", "MACOSX_DEPLOYMENT_TARGET", "CUDA_*", "NVIDIA_*", "OMP_*", "LLVM_*",
    // Rust. The other variables of sccache lead to the user's own server or cache.
    "CARGO*", "RUST*", "NEXTEST_*", "SCCACHE_CACHE_SIZE", "SCCACHE_IDLE_TIMEOUT", "SCCACHE_IGNORE_SERVER_IO_ERROR",
    // JavaScript.
    "NODE_*", "NPM_CONFIG_*", "PNPM_*", "YARN_*", "BUN_*", "DENO_*", "COREPACK_*", "PLAYWRIGHT_*", "PUPPETEER_*",
    "CHROME_*", "CHROMIUM_*", "CYPRESS_*_BINARY", "*_MIRROR",
    // Python.
    "PYTHON*", "PIP_*", "UV_*", "POETRY_*", "PDM_*", "HATCH_*", "PIPENV_*", "PYTEST_*", "TOX_*", "VIRTUAL_ENV*",
    "SETUPTOOLS_*", "CONDA*", "MAMBA_*", "PIXI_*", "HF_HUB_*",
    // Go. `GO*` would also take Google's.
    "GO111MODULE", "GOARCH", "GOBIN", "GOCACHE", "GODEBUG", "GOENV", "GOEXPERIMENT", "GOINSECURE", "GOMAXPROCS",
    "GOMODCACHE", "GONOPROXY", "GONOSUMDB", "GOOS", "GOPRIVATE", "GOPROXY", "GOROOT", "GOSUMDB", "GOTOOLCHAIN",
    "GOVCS", "GOWORK", "CGO_*",
    // The JVM, .NET and others.
    "JAVA_*", "JDK_*", "_JAVA_OPTIONS", "MAVEN_*", "M2_*", "MVNW_*", "GRADLE_*", "SBT_*", "KOTLIN_*", "ANDROID_*",
    "DOTNET_*", "NUGET_*", "RUBY*", "GEM_*", "BUNDLE_PATH", "BUNDLE_GEMFILE", "COMPOSER_*", "MIX_*", "HEX_*", "ERL_*",
    "PERL*",
    // Version managers.
    "ASDF_*", "MISE_*", "NVM_*", "FNM_*", "VOLTA_*", "NODENV_*", "PYENV_*", "RBENV_*", "GOENV_*", "SDKMAN_*",
    "NIX_*", "HOMEBREW_*",
    // Ours.
    "ORCHESTRATE_LOG",
];

/// Those of [`TOOL_VARIABLES`] that differ from one terminal or CI job to the next, and configure no build.
const SESSION_VARIABLES: &[&str] =
    &["*TERM", "*_COLOR", "HOSTNAME", "GIT_*_DATE", "GITHUB_*", "CI_*", "ORCHESTRATE_*"];

/// Words of a name that mark a credential, beside those that [`Secrets`] knows.
const CREDENTIAL_WORDS: [&str; 7] =
    ["KEYSTORE", "AUTH", "PASS", "PASSPHRASE", "PAT", "JWT", "IDENT"];
/// A list of options, such as `MAVEN_OPTS`, can hold a credential under a harmless name.
const CREDENTIAL_OPTIONS: [&str; 7] =
    ["password=", "passwd=", "token=", "tokens=", "tokens =", "secret=", "key="];

impl SandboxPolicy {
    /// The user's variables that a process under this policy gets, with the values that it gets.
    pub fn inherited_variables(&self) -> impl Iterator<Item = (String, OsString)> {
        user_variables().iter().filter_map(|(name, value)| {
            Some((name.clone(), self.inherited_value(name, value)?.clone()))
        })
    }

    /// The names of the user's variables that a process under this policy does not get.
    pub fn withheld_variables(&self) -> impl Iterator<Item = &'static str> {
        let variables = user_variables().iter();
        let withheld =
            variables.filter(|(name, value)| self.inherited_value(name, value).is_none());
        withheld.map(|(name, _)| name.as_str())
    }

    fn inherited_value<'a>(&self, name: &str, value: &'a OsString) -> Option<&'a OsString> {
        if self.is_in_pass_env(name) {
            return Some(value);
        }
        let without_login = default_variables().get(name)?;
        if self.role == ProcessRole::Setup && !is_proxy_variable(name) {
            return Some(value);
        }
        (!has_token_in_url(&value.to_string_lossy())).then_some(without_login)
    }

    fn is_in_pass_env(&self, name: &str) -> bool {
        self.access.pass_env.iter().any(|pattern| text::matches_wildcard(pattern, name))
    }
}

/// Whether the variable `name` may change what a tool builds or installs.
pub fn configures_tools(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_in = |patterns: &[&str]| patterns.iter().any(|it| text::matches_wildcard(it, &name));
    is_in(TOOL_VARIABLES) && !is_in(SESSION_VARIABLES)
}

/// The user's variables that pass without `pass_env`, with the logins removed from their URLs.
fn default_variables() -> &'static EnvVariables {
    static PASSED: LazyLock<EnvVariables> = LazyLock::new(|| {
        let is_folder = |value: &OsString| {
            let path = Path::new(value);
            path.is_absolute() && path.is_dir()
        };
        let variables = user_variables().iter();
        let passed =
            variables.filter(|(name, value)| passes_by_default(name, value, is_folder(value)));
        passed.map(|(name, value)| (name.clone(), without_url_login(name, value))).collect()
    });
    &PASSED
}

/// A variable that names a folder passes too: the path is no secret, and the policy still decides who reads it.
fn passes_by_default(name: &str, value: &OsString, is_folder: bool) -> bool {
    let (name, value) = (name.to_ascii_uppercase(), value.to_string_lossy().to_ascii_lowercase());
    let is_listed = TOOL_VARIABLES.iter().any(|pattern| text::matches_wildcard(pattern, &name));
    let is_credential = Secrets::is_secret_name(&name)
        || name.split('_').any(|word| CREDENTIAL_WORDS.contains(&word))
        || CREDENTIAL_OPTIONS.iter().any(|option| value.contains(option));
    // The runtime folder holds the sockets of the user's session, and is not writable.
    let is_session = name == "XDG_RUNTIME_DIR";
    (is_listed || is_folder) && !is_credential && !is_session && !is_vendor_variable(&name)
}

/// Removes the login from each URL in `value`. A proxy's login stays, since no host can be reached without it.
/// Wherever hosts are limited, the gateway replaces the proxy variables.
fn without_url_login(name: &str, value: &OsString) -> OsString {
    match value.to_str().filter(|_| !is_proxy_variable(name)) {
        Some(value) => text::strip_url_credentials(value).into(),
        None => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_configures_a_tool_passes_and_a_credential_does_not() {
        for (name, value, expected) in [
            ("PATH", "/bin", true),
            ("npm_config_registry", "https://mirror.test", true),
            ("RUSTFLAGS", "-D warnings", true),
            ("SCCACHE_CACHE_SIZE", "1G", true),
            ("SCCACHE_SERVER_UDS", "/tmp/sccache.sock", false),
            ("SCCACHE_REDIS_ENDPOINT", "redis://localhost", false),
            ("MAVEN_OPTS", "-Xmx1g", true),
            ("MAVEN_OPTS", "-Dhttps.proxyPassword=x", false),
            ("GRADLE_OPTS", "-Dsigning.key=x", false),
            ("NIX_CONFIG", "access-tokens = forge.test=x", false),
            ("ANDROID_KEYSTORE_BASE64", "x", false),
            ("CARGO_REGISTRY_TOKEN", "x", false),
            ("npm_config__auth", "x", false),
            ("NODE_AUTH_TOKEN", "x", false),
            ("UV_PUBLISH_PASSWORD", "x", false),
            ("GOOGLE_CLOUD_PROJECT", "x", false),
            ("DATABASE_URL", "postgres://db", false),
            ("SSH_AUTH_SOCK", "/tmp/agent", false),
            ("OPENAI_API_KEY", "x", false),
        ] {
            assert_eq!(passes_by_default(name, &value.into(), false), expected, "{name}={value}");
        }
        assert!(passes_by_default("SDK_FOLDER", &"/opt/sdk".into(), true));
        assert!(!passes_by_default("CODEX_HOME", &"/opt/codex".into(), true));
    }
}
