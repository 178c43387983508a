//! Detects npm, pnpm, Yarn and Bun, and their workspaces.

use serde_json::Value;
use yaml_rust2::YamlLoader;

use super::toolchain::Toolchain;
use super::tree::Folder;
use crate::text;

#[derive(Clone, Copy, PartialEq)]
enum Manager {
    Npm,
    Pnpm,
    YarnClassic,
    /// Yarn 2 and later, which have other options.
    YarnBerry,
    Bun,
}

/// In the order in which they count, if a project has several.
const LOCKFILES: [(&str, Manager); 6] = [
    ("pnpm-lock.yaml", Manager::Pnpm),
    ("bun.lock", Manager::Bun),
    ("bun.lockb", Manager::Bun),
    ("yarn.lock", Manager::YarnClassic),
    ("package-lock.json", Manager::Npm),
    ("npm-shrinkwrap.json", Manager::Npm),
];

pub(super) fn detect(folder: &Folder) -> Option<Toolchain> {
    if !folder.has("package.json") && !folder.has("pnpm-workspace.yaml") {
        return None;
    }
    let has_member = |root: &Folder| members(root).iter().any(|it| it.path == folder.path);
    let root = folder.and_above().skip(1).find(has_member).unwrap_or(folder.clone());
    let manager = Manager::of(&root);
    let is_locked = LOCKFILES
        .iter()
        .any(|(name, owner)| owner.name() == manager.name() && root.has_committed(name));
    Some(Toolchain {
        name: manager.name(),
        program: Some(manager.name()),
        setup_dir: root.path.clone(),
        setup: vec![manager.install(is_locked).into()],
        dir: folder.path.clone(),
        verify: checks(folder, manager),
        is_locked,
        inputs: &["package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "bun.lock"],
        test_report: None,
        agent_commands: match manager {
            Manager::Npm => &["npm test *", "npm run *"],
            Manager::Pnpm => &["pnpm test *", "pnpm run *"],
            Manager::YarnClassic | Manager::YarnBerry => &["yarn test *", "yarn run *"],
            Manager::Bun => &["bun test *", "bun run *"],
        },
    })
}

impl Manager {
    fn of(root: &Folder) -> Self {
        let package = manifest(root);
        let declared = package["packageManager"].as_str().and_then(|it| it.split_once('@'));
        match declared {
            Some(("npm", _)) => return Self::Npm,
            Some(("pnpm", _)) => return Self::Pnpm,
            Some(("bun", _)) => return Self::Bun,
            Some(("yarn", version)) if version.starts_with("1.") => return Self::YarnClassic,
            Some(("yarn", _)) => return Self::YarnBerry,
            _ => {}
        }
        let committed = LOCKFILES.iter().find(|(name, _)| root.has_committed(name));
        let lockfile =
            committed.or_else(|| LOCKFILES.iter().find(|(name, _)| root.has_on_disk(name)));
        let is_berry = root.has(".yarnrc.yml") || root.text("yarn.lock").contains("\n__metadata:");
        match lockfile {
            Some((_, Self::YarnClassic)) | None if is_berry => Self::YarnBerry,
            Some((_, manager)) => *manager,
            None if root.has("pnpm-workspace.yaml") => Self::Pnpm,
            None => Self::Npm,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pnpm => "pnpm",
            Self::YarnClassic | Self::YarnBerry => "yarn",
            Self::Bun => "bun",
        }
    }

    /// `setup` has `CI=true`, with which pnpm and Yarn 2 refuse to write a lockfile unless they are told otherwise.
    fn install(self, is_locked: bool) -> &'static str {
        match (self, is_locked) {
            (Self::Npm, true) => "npm ci",
            (Self::Npm, false) => "npm install --no-package-lock",
            (Self::Pnpm, true) => "pnpm install --frozen-lockfile",
            (Self::Pnpm, false) => "pnpm install --no-frozen-lockfile",
            (Self::YarnClassic, true) => "yarn install --frozen-lockfile",
            (Self::YarnClassic, false) => "yarn install",
            (Self::YarnBerry, true) => "yarn install --immutable",
            (Self::YarnBerry, false) => "yarn install --no-immutable",
            (Self::Bun, true) => "bun install --frozen-lockfile",
            (Self::Bun, false) => "bun install",
        }
    }

    /// The commands that run `script` in the package in `folder`, or else in each of its members that has it.
    fn run(self, script: &str, folder: &Folder) -> Vec<String> {
        // `bun test` is Bun's own runner, and not the script.
        let is_shorthand = script == "test" && self != Self::Bun;
        let run = if is_shorthand { script.into() } else { format!("run {script}") };
        if has_script(folder, script) {
            return vec![format!("{} {run}", self.name())];
        }
        let members = members(folder);
        let with_script: Vec<_> = members.iter().filter(|it| has_script(it, script)).collect();
        let is_placeholder =
            |it: &Folder| script_of(it, script).is_some() && !has_script(it, script);
        match self {
            _ if with_script.is_empty() => Vec::new(),
            Self::Npm if !members.iter().any(is_placeholder) => {
                vec![format!("npm {run} --workspaces --if-present")]
            }
            Self::Pnpm if !members.iter().any(is_placeholder) => {
                vec![format!("pnpm --recursive {run}")]
            }
            // Yarn 1 stops at a member that lacks the script, and the placeholder of `npm init` always fails.
            _ => (with_script.iter())
                .map(|member| member.path_below(folder))
                .map(|path| text::shell_quote(&format!("./{path}")))
                .map(|path| format!("cd {path} && {} {run}", self.name()))
                .collect(),
        }
    }
}

fn checks(folder: &Folder, manager: Manager) -> Vec<String> {
    let mut tests = manager.run("test", folder);
    let is_test = |path: &str| path.contains(".test.") || path.contains(".spec.");
    if tests.is_empty() && manager == Manager::Bun && folder.files().any(is_test) {
        tests.push("bun test".into());
    }
    let builds_itself = has_script(folder, "pretest")
        || script_of(folder, "test").is_some_and(|script| script.contains("build"));
    let needs_build = members(folder).iter().chain([folder]).any(lacks_its_main_file);
    if tests.is_empty() || builds_itself || !needs_build {
        return tests;
    }
    [manager.run("build", folder), tests].concat()
}

/// Whether an import of the package would fail in a new worktree, until it is built.
fn lacks_its_main_file(package: &Folder) -> bool {
    let manifest = manifest(package);
    let Some(main) = manifest["main"].as_str() else { return false };
    let main = main.trim_start_matches("./").trim_end_matches('/');
    !["", ".js", "/index.js"].iter().any(|end| package.has_committed(&format!("{main}{end}")))
}

fn manifest(folder: &Folder) -> Value {
    serde_json::from_str(&folder.text("package.json")).unwrap_or_default()
}

fn script_of(folder: &Folder, name: &str) -> Option<String> {
    manifest(folder)["scripts"][name].as_str().map(str::to_owned)
}

/// The `test` script that `npm init` writes does not count.
fn has_script(folder: &Folder, name: &str) -> bool {
    script_of(folder, name)
        .is_some_and(|it| !it.trim().is_empty() && !it.contains("no test specified"))
}

/// The packages of the workspace whose root is `root`.
fn members<'a>(root: &Folder<'a>) -> Vec<Folder<'a>> {
    let package = manifest(root);
    let listed = package["workspaces"].as_array().or(package["workspaces"]["packages"].as_array());
    let pnpm = YamlLoader::load_from_str(&root.text("pnpm-workspace.yaml")).unwrap_or_default();
    let of_pnpm = pnpm.iter().filter_map(|top| top["packages"].as_vec()).flatten();
    let patterns: Vec<_> = (listed.into_iter().flatten().filter_map(Value::as_str))
        .chain(of_pnpm.filter_map(|pattern| pattern.as_str()))
        .collect();
    let excluded = patterns.iter().filter_map(|pattern| pattern.strip_prefix('!'));
    root.packages("package.json", &patterns, &Vec::from_iter(excluded))
}
