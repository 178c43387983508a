//! What `init` has found out about one of a project's build tools.

#[derive(Debug, Default)]
pub struct Toolchain {
    /// The tool's usual name.
    pub name: &'static str,
    /// What must be on `PATH`, unless the project brings its own launcher.
    pub program: Option<&'static str>,
    /// The folder that `setup` runs in. For a package of a workspace, that is the workspace's root.
    pub setup_dir: String,
    pub setup: Vec<String>,
    /// The folder that `verify` runs in.
    pub dir: String,
    /// Empty if no tests were found.
    pub verify: Vec<String>,
    /// Whether a committed lockfile decides what `setup` installs. The default of `setup_when` then covers it.
    pub is_locked: bool,
    /// The names of the files that decide what `setup` installs, as globs.
    pub inputs: &'static [&'static str],
    pub test_report: Option<&'static str>,
    /// The commands that an agent needs for its work, as patterns of permission rules.
    pub agent_commands: &'static [&'static str],
}

impl Toolchain {
    /// What the tools of one language have in common.
    pub(super) fn language(&self) -> &'static str {
        match self.name {
            "npm" | "pnpm" | "yarn" | "bun" => "node",
            "uv" | "poetry" | "pip" => "python",
            "Maven" | "Gradle" => "jvm",
            name => name,
        }
    }
}
