//! Lists where tools keep their caches and settings, and the variables that move them. The rest of `home` reads it.
//! Every path in these tables is relative to a home folder.

use std::path::{Path, PathBuf};

use super::scrub::Format;
use crate::sandbox::Variables;

/// What a private home has at one of the [`TOOL_PATHS`].
#[derive(Clone, Copy, PartialEq)]
pub enum PlaceKind {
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
pub const PLACES: &[(&str, PlaceKind)] = &[
    (".cache", PlaceKind::Cache),
    (".config", PlaceKind::Folder),
    (".config/chromium-headless", PlaceKind::Absent),
    (".config/google-chrome-headless", PlaceKind::Absent),
    (".config/google-chrome-for-testing", PlaceKind::Absent),
    (".config/google-chrome-for-testing-headless", PlaceKind::Absent),
    (".local/share", PlaceKind::Folder),
    (".local/share/pki", PlaceKind::Absent),
    (".local/state", PlaceKind::Folder),
    (".run", PlaceKind::Empty),
    (".rustup", PlaceKind::Link),
    (".cargo", PlaceKind::SharedFolder),
    (".cargo/registry", PlaceKind::Cache),
    (".cargo/git", PlaceKind::Cache),
    (".cargo/.package-cache", PlaceKind::CacheFile),
    (".cargo/.package-cache-mutate", PlaceKind::CacheFile),
    (".cargo/.global-cache", PlaceKind::CacheFile),
    ("go", PlaceKind::SharedFolder),
    ("go/bin", PlaceKind::Folder),
    ("go/pkg", PlaceKind::Cache),
    (".npm", PlaceKind::Cache),
    (".yarn/berry", PlaceKind::Cache),
    (".bun/install/cache", PlaceKind::Cache),
    (".local/share/uv/python", PlaceKind::Cache),
    (".local/share/uv/tools", PlaceKind::Folder),
    (".m2/repository", PlaceKind::Cache),
    (".m2/wrapper", PlaceKind::Cache),
    (".gradle", PlaceKind::Empty),
    (".gradle/caches", PlaceKind::Cache),
    (".gradle/wrapper", PlaceKind::Cache),
    (".gradle/jdks", PlaceKind::Cache),
];

/// The settings files that are copied without their credentials. A path that ends in `/` means each file in it.
pub const SETTINGS: &[(&str, Format)] = &[
    (".gitconfig", Format::Git),
    (".config/git/config", Format::Git),
    (".moved/gitconfig", Format::Git),
    (".cargo/config.toml", Format::Toml),
    (".cargo/config", Format::Toml),
    (".cargo/credentials.toml", Format::Credentials),
    (".cargo/credentials", Format::Credentials),
    (".npmrc", Format::Ini),
    (".moved/npmrc", Format::Ini),
    (".config/pnpm/rc", Format::Ini),
    (".config/pnpm/auth.ini", Format::Ini),
    (".config/pnpm/config.yaml", Format::Yaml),
    (".yarnrc", Format::Ini),
    (".yarnrc.yml", Format::Yaml),
    (".bunfig.toml", Format::Toml),
    (".config/.bunfig.toml", Format::Toml),
    (".pip/pip.conf", Format::Ini),
    (".config/pip/pip.conf", Format::Ini),
    (".moved/pip.conf", Format::Ini),
    (".config/uv/uv.toml", Format::Toml),
    (".moved/uv.toml", Format::Toml),
    (".local/share/uv/credentials/credentials.toml", Format::Credentials),
    (".config/pypoetry/config.toml", Format::Toml),
    (".config/pypoetry/auth.toml", Format::Credentials),
    (".config/pdm/config.toml", Format::Toml),
    (".condarc", Format::Yaml),
    (".config/go/env", Format::Ini),
    (".moved/goenv", Format::Ini),
    (".m2/settings.xml", Format::Xml),
    (".m2/settings-security.xml", Format::Credentials),
    (".gradle/gradle.properties", Format::Properties),
    (".gradle/init.gradle", Format::Script),
    (".gradle/init.gradle.kts", Format::Script),
    (".gradle/init.d/", Format::Script),
    (".config/composer/auth.json", Format::Credentials),
    (".composer/auth.json", Format::Credentials),
    (".bundle/config", Format::Bundler),
    (".moved/bundle-config", Format::Bundler),
    (".nuget/NuGet/NuGet.Config", Format::Xml),
    (".nuget/NuGet/nuget.config", Format::Xml),
    (".config/NuGet/NuGet.Config", Format::Xml),
];

/// The settings that package managers also read from a project's folder.
pub const PROJECT_SETTINGS: &[(&str, Format)] =
    &[(".npmrc", Format::Ini), (".yarnrc.yml", Format::Yaml), (".bundle/config", Format::Bundler)];

/// When a process gets one of the [`PATH_VARIABLES`].
#[derive(Clone, Copy, PartialEq)]
pub enum SetWhen {
    /// For a path that a settings file can move too, for a tool that ignores `HOME`, and for a tool that records the
    /// path, which must then be the same for every role.
    Always,
    IfUserDoes,
}

/// Each variable that moves a path, and that path. `.moved` holds the files that exist only where a variable says.
pub const VARIABLES: &[(&str, &str, SetWhen)] = &[
    ("XDG_CACHE_HOME", ".cache", SetWhen::Always),
    ("XDG_CONFIG_HOME", ".config", SetWhen::IfUserDoes),
    ("XDG_DATA_HOME", ".local/share", SetWhen::IfUserDoes),
    ("XDG_STATE_HOME", ".local/state", SetWhen::IfUserDoes),
    ("XDG_RUNTIME_DIR", ".run", SetWhen::IfUserDoes),
    ("GIT_CONFIG_GLOBAL", ".moved/gitconfig", SetWhen::IfUserDoes),
    ("RUSTUP_HOME", ".rustup", SetWhen::Always),
    ("CARGO_HOME", ".cargo", SetWhen::Always),
    ("npm_config_cache", ".npm", SetWhen::Always),
    ("NPM_CONFIG_CACHE", ".npm", SetWhen::IfUserDoes),
    ("npm_config_userconfig", ".moved/npmrc", SetWhen::IfUserDoes),
    ("NPM_CONFIG_USERCONFIG", ".moved/npmrc", SetWhen::IfUserDoes),
    ("PNPM_HOME", ".cache/pnpm-home", SetWhen::Always),
    ("pnpm_config_store_dir", PNPM_STORE, SetWhen::Always),
    ("npm_config_store_dir", PNPM_STORE, SetWhen::IfUserDoes),
    ("COREPACK_HOME", ".cache/node/corepack", SetWhen::IfUserDoes),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry", SetWhen::Always),
    ("YARN_CACHE_FOLDER", ".cache/yarn", SetWhen::IfUserDoes),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", SetWhen::Always),
    ("PLAYWRIGHT_BROWSERS_PATH", ".cache/ms-playwright", SetWhen::IfUserDoes),
    ("PUPPETEER_CACHE_DIR", ".cache/puppeteer", SetWhen::IfUserDoes),
    ("CYPRESS_CACHE_FOLDER", ".cache/Cypress", SetWhen::IfUserDoes),
    ("PIP_CACHE_DIR", ".cache/pip", SetWhen::Always),
    ("PIP_CONFIG_FILE", ".moved/pip.conf", SetWhen::IfUserDoes),
    ("UV_CACHE_DIR", ".cache/uv", SetWhen::Always),
    ("UV_CONFIG_FILE", ".moved/uv.toml", SetWhen::IfUserDoes),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", SetWhen::Always),
    ("UV_TOOL_DIR", ".local/share/uv/tools", SetWhen::IfUserDoes),
    ("POETRY_CACHE_DIR", ".cache/pypoetry", SetWhen::IfUserDoes),
    ("PRE_COMMIT_HOME", ".cache/pre-commit", SetWhen::IfUserDoes),
    ("CCACHE_DIR", ".cache/ccache", SetWhen::IfUserDoes),
    ("GOPATH", "go", SetWhen::Always),
    ("GOBIN", "go/bin", SetWhen::IfUserDoes),
    ("GOMODCACHE", "go/pkg/mod", SetWhen::Always),
    ("GOCACHE", ".cache/go-build", SetWhen::Always),
    ("GOENV", ".moved/goenv", SetWhen::IfUserDoes),
    ("BUNDLE_USER_HOME", ".bundle", SetWhen::IfUserDoes),
    ("BUNDLE_USER_CONFIG", ".moved/bundle-config", SetWhen::IfUserDoes),
    ("MAVEN_USER_HOME", ".m2", SetWhen::IfUserDoes),
    ("GRADLE_USER_HOME", ".gradle", SetWhen::Always),
];

pub const PNPM_STORE: &str = ".cache/pnpm-home/store";

/// The path of a cache relative to the project's cache folder, given its path in a home.
pub fn in_caches(place: &str) -> PathBuf {
    place.trim_start_matches('.').into()
}

/// The user's environment, which says where their own caches and settings are.
#[derive(Clone, Copy)]
pub struct UserEnvironment<'a>(pub &'a Variables);

impl UserEnvironment<'_> {
    pub fn home(self) -> Option<PathBuf> {
        self.path_in("HOME").or_else(crate::config::home_dir)
    }

    /// The user's own path for `path_in_home`, which a variable may have moved.
    pub fn locate(self, place: &Path) -> Option<PathBuf> {
        let mut moved_by = VARIABLES.iter().filter(|(_, path, _)| place.as_os_str() == *path);
        moved_by.find_map(|(name, ..)| self.path_in(name)).or_else(|| match place.parent() {
            Some(parent) => Some(self.locate(parent)?.join(place.file_name()?)),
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
