//! A project in which pytest, npm, cargo and go all work, although its home folder is new.

use std::env;
use std::ffi::OsString;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::*;

const INSTALL_HINT: &str = "run `.ci/run toolchains`, which installs it";

/// What every command gets beyond a project's usual environment.
static VARIABLES: LazyLock<Vec<(&str, OsString)>> = LazyLock::new(|| {
    for (program, flag) in [("node", "--version"), ("npm", "--version"), ("go", "version")] {
        output_of(program, &[flag]);
    }
    output_of(python("venv/bin/pytest").to_str().unwrap(), &["--version"]);
    vec![
        ("PATH", search_path()),
        // Shared, so that go compiles its standard library only once.
        ("GOCACHE", Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-cache").into()),
        ("GOPROXY", "off".into()),
        ("CARGO_NET_OFFLINE", "true".into()),
        ("PIP_NO_INDEX", "1".into()),
        ("PIP_FIND_LINKS", python("wheels").into()),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1".into()),
        ("npm_config_offline", "true".into()),
        ("npm_config_audit", "false".into()),
        ("npm_config_update_notifier", "false".into()),
    ]
});

pub struct Rig {
    project: Project,
}

impl Rig {
    /// Panics if a tool is missing.
    pub fn new() -> Self {
        LazyLock::force(&VARIABLES);
        Self { project: Project::new() }
    }

    /// A program in the checkout, which finds the tools.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.project.command(program);
        command.envs(VARIABLES.iter().cloned());
        command
    }

    pub fn orchestrate(&self, args: &[&str]) -> Output {
        self.spawn(self.command(BINARY).args(args)).finish()
    }

    /// Runs the plan as the run `r`.
    pub fn run(&self, flags: &[&str]) -> Output {
        let plan = self.top.join("plan.toml");
        self.orchestrate(&[&["run", plan.to_str().unwrap(), "--id", "r"], flags].concat())
    }
}

impl Deref for Rig {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// `PATH`, with the tools that `.ci/run` installs.
pub fn search_path() -> OsString {
    // rustup's `cargo` looks for its toolchain in the home folder, so the toolchain's own comes first.
    let rust = Path::new(&output_of("rustc", &["--print", "sysroot"])).join("bin");
    let installed = ["node_modules/.bin", "java/bin"]
        .map(|it| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/toolchains").join(it));
    let usual = env::var_os("PATH").unwrap();
    let ours = [python("venv/bin"), rust].into_iter().chain(installed);
    env::join_paths(ours.chain(env::split_paths(&usual))).unwrap()
}

/// A path in the folder that `.ci/run` fills from `requirements.txt`.
fn python(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/toolchains/python").join(name);
    path.canonicalize().unwrap_or_else(|_| panic!("{} is missing: {INSTALL_HINT}", path.display()))
}

fn output_of(program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).output().ok().filter(|it| it.status.success());
    let output = output.unwrap_or_else(|| panic!("`{program}` does not work: {INSTALL_HINT}"));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}
