//! What confines an agent, and where it may write beside its worktree.

use std::fs;
use std::path::PathBuf;

use crate::config::{Agent, SandboxMode, home_dir};
use crate::git::Repo;
use crate::process::can_confine;

/// A build tool, the variable that moves its home, that home's default, and its caches there.
/// Never the whole home: its programs and settings would let a change outlive the sandbox.
type Cache = (&'static str, &'static str, &'static str, &'static [&'static str]);

const OFFLINE_CACHES: &[Cache] = &[
    (
        "cargo",
        "CARGO_HOME",
        ".cargo",
        &["registry/", "git/", ".package-cache", ".package-cache-mutate"],
    ),
    ("npm", "npm_config_cache", ".npm", &["/"]),
    ("pnpm", "PNPM_HOME", ".local/share/pnpm", &["store/"]),
    ("yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", &["/"]),
    ("bun", "BUN_INSTALL", ".bun", &["install/cache/"]),
    ("go", "GOPATH", "go", &["pkg/"]),
    ("go", "GOMODCACHE", "go/pkg/mod", &["/"]),
    ("go", "GOCACHE", ".cache/go-build", &["/"]),
    ("pip", "PIP_CACHE_DIR", ".cache/pip", &["/"]),
    ("uv", "UV_CACHE_DIR", ".cache/uv", &["/"]),
    ("mvn", "MAVEN_USER_HOME", ".m2", &["repository/"]),
    ("sh", "XDG_CACHE_HOME", ".cache", &["/"]),
];

/// Of no use in Codex's sandbox, which has no network: Maven's wrapper only downloads, and Gradle
/// needs a socket to start.
const ONLINE_CACHES: &[Cache] = &[
    ("mvn", "MAVEN_USER_HOME", ".m2", &["wrapper/"]),
    (
        "java",
        "GRADLE_USER_HOME",
        ".gradle",
        &["caches/", "wrapper/", "daemon/", "native/", ".tmp/"],
    ),
];

#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// Where the commands that we run for the agent may write. `None` if we do not confine them.
    pub commands: Option<Vec<PathBuf>>,
    /// The same for the agent's own process.
    pub process: Option<Vec<PathBuf>>,
    /// The folders to open up in the agent's own sandbox, if it has one.
    pub own: Option<Vec<PathBuf>>,
}

impl Sandbox {
    pub fn of(agent: &Agent, repo: Option<&Repo>) -> Self {
        let is_confined = agent.sandbox != SandboxMode::Off && can_confine();
        if !is_confined && !agent.has_own_sandbox() {
            return Self::default();
        }
        // A checkout that lies in a cache folder must not become writable by that.
        let spares_checkout = |path: &PathBuf| {
            !repo.is_some_and(|repo| {
                repo.root().starts_with(path) || repo.common_dir().starts_with(path)
            })
        };
        let caches = |table| build_caches(agent, table).into_iter().filter(spares_checkout);
        let mut shared: Vec<_> = caches(OFFLINE_CACHES).collect();
        // Each folder that Codex's sandbox opens slows every turn, so none lies in another.
        shared.dedup_by(|inner, outer| inner.starts_with(outer));
        shared.extend(agent.writable.iter().filter_map(|path| provide(path.clone(), true)));
        let own = agent
            .has_own_sandbox()
            .then(|| shared.iter().filter(|path| path.is_dir()).cloned().collect());

        shared.extend(caches(ONLINE_CACHES));
        // Git's LFS filter needs this even for `git status`.
        shared.extend(repo.map(|repo| repo.common_dir().join("lfs/tmp")));
        shared.push("/dev".into());
        let with_home = || {
            shared
                .iter()
                .cloned()
                .chain(home_files(agent).into_iter().filter(spares_checkout))
                .collect()
        };
        let process = (is_confined && own.is_none()).then(with_home);
        Self { commands: is_confined.then_some(shared), process, own }
    }

    pub fn confines_agent(&self) -> bool {
        self.process.is_some() || self.own.is_some()
    }

    /// What confines the agent, in a few words.
    pub fn describe(&self) -> &'static str {
        match self {
            Self { process: Some(_), .. } => "writes confined by Landlock",
            Self { own: Some(_), commands: Some(_), .. } => {
                "confined by its own sandbox, and its checks by Landlock"
            }
            Self { own: Some(_), .. } => "confined by its own sandbox",
            Self { .. } => "not confined",
        }
    }
}

/// For the agent, and for our commands, which do not get the agent's `env`.
/// Sorted, so that a folder comes right before those inside it.
fn build_caches(agent: &Agent, table: &[Cache]) -> Vec<PathBuf> {
    let mut caches = Vec::new();
    for is_agents in [false, true] {
        let variable =
            |name: &str| if is_agents { agent.variable(name) } else { std::env::var(name).ok() };
        let home = variable("HOME").map(PathBuf::from).or_else(home_dir);
        for (tool, moved_by, default, parts) in table {
            let Some(base) = variable(moved_by)
                .map(PathBuf::from)
                .or(home.as_ref().map(|home| home.join(default)))
            else {
                continue;
            };
            let is_installed = which::which_in(tool, variable("PATH"), "/").is_ok();
            caches.extend(parts.iter().filter_map(|part| provide_part(&base, part, is_installed)));
        }
    }
    caches.sort();
    caches.dedup();
    caches
}

pub fn home_files(agent: &Agent) -> Vec<PathBuf> {
    if let Some(moved) = agent.preset.home_variable.and_then(|name| agent.variable(name)) {
        return provide(moved.into(), true).into_iter().collect();
    }
    let Some(home) = agent.variable("HOME").map(PathBuf::from).or_else(home_dir) else {
        return Vec::new();
    };
    let files = agent.preset.home_files.iter();
    files.filter_map(|name| provide_part(&home, name, name.ends_with('/'))).collect()
}

/// Landlock can only allow what exists, so a missing path is made if `create`. A folder ends in `/`.
fn provide_part(base: &std::path::Path, part: &str, create: bool) -> Option<PathBuf> {
    let path = base.join(part.trim_end_matches('/'));
    if create && !part.ends_with('/') && path.is_absolute() {
        let _ = fs::OpenOptions::new().create(true).append(true).open(&path);
    }
    provide(path, create && part.ends_with('/'))
}

fn provide(path: PathBuf, create_folder: bool) -> Option<PathBuf> {
    if create_folder && path.is_absolute() && !path.exists() {
        let _ = fs::create_dir_all(&path);
    }
    path.is_absolute().then(|| path.canonicalize().ok()).flatten()
}
