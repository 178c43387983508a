//! Lists where tools keep their caches and settings, and the variables that move them. The rest of `home` reads it.
//! Every path in these tables is relative to a home folder.

use std::path::{Path, PathBuf};

use super::scrub_credentials::SettingsFormat;
use crate::sandbox::EnvVariables;

/// What a private home has at one of the [`TOOL_PATHS`].
#[derive(Clone, Copy, PartialEq)]
pub enum ToolPathKind {
    /// A link to the user's folder, which stays read-only.
    Link,
    /// A real folder of links to the user's entries, in which tools can make their own.
    Folder,
    /// Like `Folder`, but all the homes of a worktree share it. Cargo rebuilds every dependency when the path of its
    /// home changes, and a check runs the programs that `setup` installed in Go's.
    SharedFolder,
    /// A real folder with nothing of the user's.
    Empty,
    /// Nothing. The tool creates the folder itself, and would fail on a link to the user's.
    Absent,
    /// A link to a folder among the project's caches. It must hold no settings, or one task could
    /// set them for the checks of all later runs.
    Cache,
    /// A link to a file among the project's caches, which the tool creates.
    CacheFile,
}

/// The paths that are not simply linked to the user's. A folder must come before the paths in it.
pub const TOOL_PATHS: &[(&str, ToolPathKind)] = &[
    (".cache", ToolPathKind::Cache),
    (".config", ToolPathKind::Folder),
    (".config/chromium-headless", ToolPathKind::Absent),
    (".config/google-chrome-headless", ToolPathKind::Absent),
    (".config/google-chrome-for-testing", ToolPathKind::Absent),
    (".config/google-chrome-for-testing-headless", ToolPathKind::Absent),
    (".local/share", ToolPathKind::Folder),
    (".local/share/pki", ToolPathKind::Absent),
    (".local/state", ToolPathKind::Folder),
    (".run", ToolPathKind::Empty),
    (".rustup", ToolPathKind::Link),
    (".cargo", ToolPathKind::SharedFolder),
    (".cargo/bin", ToolPathKind::Folder),
    (".cargo/registry", ToolPathKind::Cache),
    (".cargo/git", ToolPathKind::Cache),
    (".cargo/.package-cache", ToolPathKind::CacheFile),
    (".cargo/.package-cache-mutate", ToolPathKind::CacheFile),
    (".cargo/.global-cache", ToolPathKind::CacheFile),
    ("go", ToolPathKind::SharedFolder),
    ("go/bin", ToolPathKind::Folder),
    ("go/pkg", ToolPathKind::Cache),
    (".npm", ToolPathKind::Cache),
    (".yarn/berry", ToolPathKind::Cache),
    (".bun/install/cache", ToolPathKind::Cache),
    (".local/share/uv/python", ToolPathKind::Cache),
    (".local/share/uv/tools", ToolPathKind::Folder),
    (".m2/repository", ToolPathKind::Cache),
    (".m2/wrapper", ToolPathKind::Cache),
    (".gradle", ToolPathKind::Empty),
    (".gradle/caches", ToolPathKind::Cache),
    (".gradle/wrapper", ToolPathKind::Cache),
    (".gradle/jdks", ToolPathKind::Cache),
];

/// The settings files that are copied without their credentials. A path that ends in `/` means each file in it.
pub const SETTINGS_FILES: &[(&str, SettingsFormat)] = &[
    (".gitconfig", SettingsFormat::Git),
    (".config/git/config", SettingsFormat::Git),
    (".moved/gitconfig", SettingsFormat::Git),
    (".cargo/config.toml", SettingsFormat::Toml),
    (".cargo/config", SettingsFormat::Toml),
    (".cargo/credentials.toml", SettingsFormat::Credentials),
    (".cargo/credentials", SettingsFormat::Credentials),
    (".npmrc", SettingsFormat::Ini),
    (".moved/npmrc", SettingsFormat::Ini),
    (".config/pnpm/rc", SettingsFormat::Ini),
    (".config/pnpm/auth.ini", SettingsFormat::Ini),
    (".config/pnpm/config.yaml", SettingsFormat::Yaml),
    (".yarnrc", SettingsFormat::Ini),
    (".yarnrc.yml", SettingsFormat::Yaml),
    (".bunfig.toml", SettingsFormat::Toml),
    (".config/.bunfig.toml", SettingsFormat::Toml),
    (".pip/pip.conf", SettingsFormat::Ini),
    (".config/pip/pip.conf", SettingsFormat::Ini),
    (".moved/pip.conf", SettingsFormat::Ini),
    (".config/uv/uv.toml", SettingsFormat::Toml),
    (".moved/uv.toml", SettingsFormat::Toml),
    (".local/share/uv/credentials/credentials.toml", SettingsFormat::Credentials),
    (".config/pypoetry/config.toml", SettingsFormat::Toml),
    (".config/pypoetry/auth.toml", SettingsFormat::Credentials),
    (".config/pdm/config.toml", SettingsFormat::Toml),
    (".condarc", SettingsFormat::Yaml),
    (".config/go/env", SettingsFormat::Ini),
    (".moved/goenv", SettingsFormat::Ini),
    (".mavenrc", SettingsFormat::Shell),
    (".m2/settings.xml", SettingsFormat::Xml),
    (".m2/settings-security.xml", SettingsFormat::Credentials),
    (".gradle/gradle.properties", SettingsFormat::Properties),
    (".gradle/init.gradle", SettingsFormat::Script),
    (".gradle/init.gradle.kts", SettingsFormat::Script),
    (".gradle/init.d/", SettingsFormat::Script),
    (".config/composer/auth.json", SettingsFormat::Credentials),
    (".composer/auth.json", SettingsFormat::Credentials),
    (".bundle/config", SettingsFormat::Bundler),
    (".moved/bundle-config", SettingsFormat::Bundler),
    (".nuget/NuGet/NuGet.Config", SettingsFormat::Xml),
    (".nuget/NuGet/nuget.config", SettingsFormat::Xml),
    (".config/NuGet/NuGet.Config", SettingsFormat::Xml),
];

/// The settings that package managers also read from a project's folder.
pub const PROJECT_SETTINGS_FILES: &[(&str, SettingsFormat)] = &[
    (".npmrc", SettingsFormat::Ini),
    (".yarnrc.yml", SettingsFormat::Yaml),
    (".bundle/config", SettingsFormat::Bundler),
];

/// When a process gets one of the [`PATH_VARIABLES`].
#[derive(Clone, Copy, PartialEq)]
pub enum SetWhen {
    /// For a path that a settings file can move too, for a tool that ignores `HOME`, and for a tool that records the
    /// path, which must then be the same for every role.
    Always,
    IfUserSetsIt,
}

/// Each variable that moves a path, and that path. `.moved` holds the files that exist only where a variable says.
pub const PATH_VARIABLES: &[(&str, &str, SetWhen)] = &[
    ("XDG_CACHE_HOME", ".cache", SetWhen::Always),
    ("XDG_CONFIG_HOME", ".config", SetWhen::IfUserSetsIt),
    ("XDG_DATA_HOME", ".local/share", SetWhen::IfUserSetsIt),
    ("XDG_STATE_HOME", ".local/state", SetWhen::IfUserSetsIt),
    ("XDG_RUNTIME_DIR", ".run", SetWhen::IfUserSetsIt),
    ("GIT_CONFIG_GLOBAL", ".moved/gitconfig", SetWhen::IfUserSetsIt),
    ("RUSTUP_HOME", ".rustup", SetWhen::Always),
    ("CARGO_HOME", ".cargo", SetWhen::Always),
    ("npm_config_cache", ".npm", SetWhen::Always),
    ("NPM_CONFIG_CACHE", ".npm", SetWhen::IfUserSetsIt),
    ("npm_config_userconfig", ".moved/npmrc", SetWhen::IfUserSetsIt),
    ("NPM_CONFIG_USERCONFIG", ".moved/npmrc", SetWhen::IfUserSetsIt),
    ("PNPM_HOME", ".cache/pnpm-home", SetWhen::Always),
    ("pnpm_config_store_dir", PNPM_STORE, SetWhen::Always),
    ("npm_config_store_dir", PNPM_STORE, SetWhen::IfUserSetsIt),
    ("COREPACK_HOME", ".cache/node/corepack", SetWhen::IfUserSetsIt),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry", SetWhen::Always),
    ("YARN_CACHE_FOLDER", ".cache/yarn", SetWhen::IfUserSetsIt),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", SetWhen::Always),
    ("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright", SetWhen::IfUserSetsIt),
    ("PUPPETEER_CACHE_DIR", ".cache/puppeteer", SetWhen::IfUserSetsIt),
    ("CYPRESS_CACHE_FOLDER", ".cache/Cypress", SetWhen::IfUserSetsIt),
    ("PIP_CACHE_DIR", ".cache/pip", SetWhen::Always),
    ("PIP_CONFIG_FILE", ".moved/pip.conf", SetWhen::IfUserSetsIt),
    ("UV_CACHE_DIR", ".cache/uv", SetWhen::Always),
    ("UV_CONFIG_FILE", ".moved/uv.toml", SetWhen::IfUserSetsIt),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", SetWhen::Always),
    ("UV_TOOL_DIR", ".local/share/uv/tools", SetWhen::IfUserSetsIt),
    ("POETRY_CACHE_DIR", ".cache/pypoetry", SetWhen::IfUserSetsIt),
    ("PRE_COMMIT_HOME", ".cache/pre-commit", SetWhen::IfUserSetsIt),
    ("CCACHE_DIR", ".cache/ccache", SetWhen::IfUserSetsIt),
    ("GOPATH", "go", SetWhen::Always),
    ("GOBIN", "go/bin", SetWhen::IfUserSetsIt),
    ("GOMODCACHE", "go/pkg/mod", SetWhen::Always),
    ("GOCACHE", ".cache/go-build", SetWhen::Always),
    ("GOENV", ".moved/goenv", SetWhen::IfUserSetsIt),
    ("BUNDLE_USER_HOME", ".bundle", SetWhen::IfUserSetsIt),
    ("BUNDLE_USER_CONFIG", ".moved/bundle-config", SetWhen::IfUserSetsIt),
    ("MAVEN_USER_HOME", ".m2", SetWhen::IfUserSetsIt),
    ("GRADLE_USER_HOME", ".gradle", SetWhen::Always),
];

pub const PNPM_STORE: &str = ".cache/pnpm-home/store";

/// The path of a cache relative to the project's cache folder, given its path in a home.
pub fn path_in_caches(path_in_home: &str) -> PathBuf {
    path_in_home.trim_start_matches('.').into()
}

/// The user's environment, which says where their own caches and settings are.
#[derive(Clone, Copy)]
pub struct UserEnvironment<'a>(pub &'a EnvVariables);

impl UserEnvironment<'_> {
    pub fn home(self) -> Option<PathBuf> {
        self.path_in("HOME").or_else(crate::config::home_dir)
    }

    /// The user's own path for `path_in_home`, which a variable may have moved.
    pub fn locate(self, path_in_home: &Path) -> Option<PathBuf> {
        let mut moved_by =
            PATH_VARIABLES.iter().filter(|(_, path, _)| path_in_home.as_os_str() == *path);
        moved_by.find_map(|(name, ..)| self.path_in(name)).or_else(|| match path_in_home.parent() {
            Some(parent) => Some(self.locate(parent)?.join(path_in_home.file_name()?)),
            None => self.home(),
        })
    }

    /// The absolute path that `variable` holds. Other values, such as `GOENV=off`, give `None`.
    pub fn path_in(self, variable: &str) -> Option<PathBuf> {
        let value = self.0.get(variable)?;
        let path = match variable {
            "GOPATH" => std::env::split_paths(value).next()?,
            _ => value.into(),
        };
        match path.strip_prefix("~") {
            Ok(rest) if variable != "HOME" => Some(self.home()?.join(rest)),
            _ => path.is_absolute().then_some(path),
        }
    }

    pub fn text(&self, variable: &str) -> Option<&str> {
        self.0.get(variable)?.to_str()
    }
}
