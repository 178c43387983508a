//! A check tests the worktree, never the checkout, whatever leads from one to the other.

use std::cell::Cell;
use std::ffi::OsString;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::machine::Machine::{self, *};
use crate::rig::Rig;
use crate::support::*;

const MACHINES: [Machine; 5] =
    [Root, User, RootWithoutNamespaces, UserWithoutNamespaces, UserWithNeither];

const PYPROJECT: &str = "[build-system]\nrequires = ['setuptools']\n\
    build-backend = 'setuptools.build_meta'\n[project]\nname = 'calc'\nversion = '1'\n";

const WOULD_TEST_CHECKOUT: &str = "would test your checkout";

/// A project whose tests pass on the checkout, so that only isolation can fail broken work.
struct Case {
    rig: Rig,
    variables: Vec<(&'static str, OsString)>,
    check: String,
    /// The plan's `[workspace]`.
    workspace: String,
    /// Shell commands that do the task well and badly.
    right: String,
    broken: String,
    /// Where runs start, relative to the main checkout.
    start: PathBuf,
    runs: Cell<u32>,
}

impl Case {
    fn new(check: &str, right: &str, broken: &str) -> Self {
        Self {
            rig: Rig::new(),
            variables: Vec::new(),
            check: check.into(),
            workspace: String::new(),
            right: right.into(),
            broken: broken.into(),
            start: ".".into(),
            runs: Cell::new(0),
        }
    }

    /// The package `calc` in the folder `package`. Nothing installs it yet.
    fn python(package: &str) -> Self {
        let case = Self::new(
            "pytest -q",
            &format!("echo 'ZERO = 0' >>{package}/ops.py"),
            &format!("sed -i s/+/-/ {package}/ops.py"),
        );
        case.commit(".gitignore", ".venv\n__pycache__\n*.egg-info\nbuild\n*.so\n_version.py\n")
            .commit("pyproject.toml", PYPROJECT)
            .commit(&format!("{package}/__init__.py"), "")
            .commit(&format!("{package}/ops.py"), "def add(a, b):\n    return a + b\n")
            .commit(
                "tests/test_ops.py",
                "from calc.ops import add\n\ndef test_add():\n    assert add(1, 2) == 3\n",
            );
        case
    }

    /// Makes a virtualenv with pytest and the project, for which `flags` may be `-e`.
    fn install(self, venv: &str, flags: &str) -> Self {
        self.shell(&format!(
            "python3 -m venv --without-pip {venv} && \
             pip --python {venv}/bin/python install --quiet --no-compile pytest {flags} ."
        ));
        self
    }

    fn activate(mut self, venv: &str) -> Self {
        let venv = self.repo.join(venv).canonicalize().unwrap();
        let usual = self.shell("printf %s \"$PATH\"");
        let path = [venv.join("bin")].into_iter().chain(env::split_paths(&usual));
        self.variables =
            vec![("PATH", env::join_paths(path).unwrap()), ("VIRTUAL_ENV", venv.into())];
        self
    }

    fn editable(package: &str, venv: &str) -> Self {
        Self::python(package).install(venv, "-e").activate(venv)
    }

    /// An installed npm workspace, whose test reaches `@demo/calc` through `node_modules`.
    fn node() -> Self {
        let file = "packages/calc/index.js";
        let case = Self::new(
            "npm test",
            &format!("echo 'exports.zero = 0;' >>{file}"),
            &format!("sed -i s/+/-/ {file}"),
        );
        case.commit(".gitignore", "node_modules\ndist\n")
            .commit(
                "package.json",
                r#"{"workspaces": ["packages/*"], "scripts": {"test": "node --test add.test.js"}}"#,
            )
            .commit("packages/calc/package.json", r#"{"name": "@demo/calc", "version": "1.0.0"}"#)
            .commit(file, "exports.add = (a, b) => a + b;\n")
            .commit(
                "add.test.js",
                "const { add } = require('@demo/calc');\n\
                 require('node:test')('add', () => require('node:assert').equal(add(1, 2), 3));\n",
            );
        case.shell("npm install && git add package-lock.json && git commit -qm Lock");
        case
    }

    fn link_node_modules(mut self) -> Self {
        self.workspace = format!("setup = 'ln -s {}/node_modules .'", self.repo.display());
        self
    }

    /// A script that reads `lib/answer` through a committed absolute symlink.
    fn symlink() -> Self {
        let case =
            Self::new("grep -q 42 app/lib/answer", "echo more >>lib/answer", "echo 7 >lib/answer");
        case.commit("lib/answer", "42\n");
        case.shell("mkdir app && ln -s \"$PWD/lib\" app/lib && git add app && git commit -qm Link");
        case
    }

    fn start_in_new_worktree(mut self, folder: &str) -> Self {
        self.git(&["worktree", "add", "--quiet", folder]);
        self.start = folder.into();
        self
    }

    fn shell(&self, command: &str) -> String {
        self.spawn(self.command("sh").args(["-c", command])).finish().expect(0).stdout
    }

    /// Runs `plan` as a new run, in which the agent's work is the shell command `work`.
    fn run_plan(&self, machine: Machine, plan: &str, work: &str) -> Output {
        let id = format!("r{}", self.runs.replace(self.runs.get() + 1));
        println!("{id} on {machine:?}: {work}");
        self.script(&format!("[[turn]]\nsteps = [{{ shell = '''{work} ''' }}]"));
        self.plan(&format!("[workspace]\n{}\n[defaults]\nretries = 0\n{plan}", self.workspace));
        let mut command = machine.orchestrate(self);
        command.current_dir(self.repo.join(&self.start)).envs(self.variables.clone());
        command.arg("run").arg(self.top.join("plan.toml")).args(["--id", &id]);
        self.spawn(&mut command).finish()
    }

    fn in_seat(&self, machine: Machine, work: &str) -> Output {
        let plan = format!("[tasks.t]\nprompt = 'p'\nverify = '''{} '''", self.check);
        self.run_plan(machine, &plan, work)
    }

    fn at_the_end(&self, machine: Machine, work: &str) -> Output {
        let plan = format!("[merge]\nfinal = '''{} '''\n[tasks.t]\nprompt = 'p'", self.check);
        self.run_plan(machine, &plan, work)
    }

    /// Right work passes both its own check and the final one, and each of them fails broken work.
    #[track_caller]
    fn assert_judges_the_work(&self, machine: Machine) {
        self.in_seat(machine, &self.right).expect(0);
        for broken in [self.in_seat(machine, &self.broken), self.at_the_end(machine, &self.broken)]
        {
            let text = broken.expect(1).text();
            assert!(!text.contains(WOULD_TEST_CHECKOUT), "{text}");
        }
        assert_eq!(self.git(&["status", "--porcelain", "--untracked-files=no"]), "");
    }

    /// Without a namespace no work passes, and the message has the line that fixes that.
    #[track_caller]
    fn assert_judges_or_explains(&self, line: &str) {
        for machine in MACHINES {
            if machine.has_namespaces() {
                self.assert_judges_the_work(machine);
                continue;
            }
            for output in
                [self.in_seat(machine, &self.right), self.at_the_end(machine, &self.broken)]
            {
                output.expect(3).says(WOULD_TEST_CHECKOUT).says(line);
            }
        }
    }
}

impl Deref for Case {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

#[test]
fn an_editable_install_with_a_src_layout() {
    let case = Case::editable("src/calc", ".venv");
    MACHINES.into_iter().for_each(|machine| case.assert_judges_the_work(machine));
}

#[test]
fn an_editable_install_with_a_flat_layout_and_a_virtualenv_elsewhere() {
    let case = Case::editable("calc", "../venv");
    MACHINES.into_iter().for_each(|machine| case.assert_judges_the_work(machine));
}

#[test]
fn a_module_that_the_work_deletes_is_not_taken_from_the_checkout() {
    for (package, deleted) in [("calc", "calc/ops.py"), ("src/calc", "src/calc")] {
        let mut case = Case::editable(package, ".venv");
        case.broken = format!("rm -r {deleted}");
        for machine in [User, UserWithoutNamespaces] {
            case.assert_judges_the_work(machine);
        }
        case.in_seat(UserWithNeither, &case.broken).expect(3).says("python3 -m venv .venv");
    }
}

#[test]
fn a_copied_virtualenv() {
    let mut case = Case::python("src/calc").install(".venv", "-e");
    case.write("src/calc/_version.py", "").commit("src/calc/__init__.py", "import calc._version\n");
    case.workspace = "copy = '.venv'".into();
    case.check = ".venv/bin/pytest -q".into();
    for machine in [User, UserWithoutNamespaces, UserWithNeither] {
        case.assert_judges_the_work(machine);
    }
}

#[test]
fn a_copy_of_the_checkout_that_pip_installed() {
    Case::python("src/calc").install(".venv", "").activate(".venv").assert_judges_the_work(User);
}

#[test]
fn a_pythonpath_into_the_checkout() {
    let mut case = Case::python("src/calc");
    case.variables = vec![("PYTHONPATH", case.repo.join("src").into())];
    case.assert_judges_the_work(UserWithNeither);
}

#[test]
fn a_package_that_is_named_unlike_its_folder() {
    let case = Case::python("lib");
    case.commit(
        "pyproject.toml",
        &format!("{PYPROJECT}[tool.setuptools]\npackages = ['calc']\npackage-dir.calc = 'lib'\n"),
    );
    let case = case.install(".venv", "-e").activate(".venv");
    case.assert_judges_or_explains("setup = \"python3 -m venv .venv && .venv/bin/pip install -e .");
}

#[test]
fn agents_and_run_tasks_import_the_worktree_too() {
    let case = Case::editable("src/calc", ".venv");
    let work = format!("{}; pytest -q; echo $? >$NOTES/agent", case.broken);
    let plan = "[tasks.t]\nprompt = 'p'\n[tasks.test]\nneeds = 't'\nrun = 'pytest -q'";
    case.run_plan(UserWithNeither, plan, &work).expect(1).says("assert -1 == 3");
    assert_eq!(case.note("agent"), ["1"]);
}

#[test]
fn a_generated_version_file_is_there_and_does_not_land() {
    let case = Case::editable("src/calc", ".venv");
    case.write("src/calc/_version.py", "VERSION = 1\n")
        .commit("src/calc/__init__.py", "from ._version import VERSION\n");
    case.assert_judges_the_work(User);
    assert!(!case.git(&["ls-tree", "-r", "orchestrate/r0"]).contains("_version.py"));
}

#[test]
fn an_extension_that_only_the_checkout_has_built_is_named() {
    let case = Case::editable("src/calc", ".venv");
    case.write("src/calc/_fast.abi3.so", "").commit("src/calc/__init__.py", "import calc._fast\n");
    case.in_seat(User, &case.right).expect(3).says("copy = \"src/calc/_fast.abi3.so\"");
}

#[test]
fn node_modules_that_setup_links() {
    let mut case = Case::node().link_node_modules();
    case.assert_judges_or_explains("setup = \"npm ci\"");
    case.workspace = "setup = 'npm ci'".into();
    for machine in [UserWithoutNamespaces, UserWithNeither] {
        case.assert_judges_the_work(machine);
    }
}

#[test]
fn copied_node_modules_with_absolute_links() {
    let mut case = Case::node();
    case.shell("ln -sfn \"$PWD/packages/calc\" node_modules/@demo/calc");
    case.workspace = "copy = 'node_modules'".into();
    case.assert_judges_the_work(User);
    case.workspace = format!("setup = 'cp -a {}/node_modules .'", case.repo.display());
    case.assert_judges_or_explains("setup = \"npm ci\"");
}

#[test]
fn a_check_sees_what_it_builds_and_not_what_the_checkout_has_built() {
    let mut case = Case::node().link_node_modules();
    let manifest = r#"{"name": "@demo/calc", "version": "1.0.0", "main": "dist/built.js"}"#;
    case.commit("packages/calc/package.json", manifest)
        .write("packages/calc/node_modules/other/index.js", "")
        .write("packages/calc/dist/built.js", "exports.add = (a, b) => a + b;\n");
    case.check =
        "(cd packages/calc && mkdir -p dist && cp index.js dist/built.js) && npm test".into();
    case.assert_judges_the_work(User);
}

#[test]
fn a_run_task_that_only_tests_is_isolated() {
    let case = Case::node().link_node_modules();
    let plan = "[tasks.t]\nprompt = 'p'\n[tasks.test]\nneeds = 't'\nrun = 'npm test'";
    case.run_plan(User, plan, &case.right).expect(0);
    case.run_plan(User, plan, &case.broken).expect(1);
    case.run_plan(UserWithoutNamespaces, plan, &case.broken).expect(1).says("setup = \"npm ci\"");
}

#[test]
fn a_committed_absolute_symlink() {
    Case::symlink().assert_judges_or_explains("ln -sfn ../lib app/lib");
}

#[test]
fn a_namespace_in_which_nothing_can_be_mounted_is_not_relied_on() {
    let case = Case::symlink();
    case.in_seat(UserWithoutMounts, &case.broken).expect(3).says("ln -sfn ../lib app/lib");
    case.shell("ln -sfn ../lib app/lib && git commit -qam 'Make the link relative'");
    case.assert_judges_the_work(UserWithoutMounts);
}

#[test]
fn init_installs_a_node_workspace_that_has_no_lockfile() {
    let mut case = Case::node();
    case.shell("git rm -q package-lock.json && git commit -qm 'Keep no lockfile'");
    case.orchestrate(&["init"]).expect(0);
    case.workspace = case.shell("grep '^setup ' orchestrate.toml && rm *.toml");
    case.assert_judges_the_work(User);
}

#[test]
fn an_unconfined_check_is_isolated_only_if_something_leads_to_the_checkout() {
    let mut case = Case::symlink();
    case.agents("sandbox = 'off'");
    case.assert_judges_or_explains("ln -sfn ../lib app/lib");

    case.shell("ln -sfn ../lib app/lib && git commit -qam 'Make the link relative'");
    let ours = fs::read_link("/proc/self/ns/mnt").unwrap();
    case.check = format!("test $(readlink /proc/self/ns/mnt) = '{}'", ours.display());
    case.in_seat(User, &case.right).expect(0);
}

#[test]
fn a_check_sees_the_untracked_paths_that_the_user_names_and_no_others() {
    let mut case = Case::new("", "touch new", "");
    for path in ["by-command/a", "by-variable/a", "by-setup/a", "by-link/a", "dist/a"] {
        case.write(path, "untracked\n");
    }
    case.write("README.md", "uncommitted\n");
    let root = case.repo.display().to_string();
    case.variables = vec![("DATA", Path::new(&root).join("by-variable").into())];
    case.workspace = format!(
        "setup = ['grep -q uncommitted {root}/README.md {root}/by-setup/a', \
         'cd {root} && ln -s $PWD/by-link $OLDPWD/linked']"
    );
    case.check = format!(
        "cat {root}/by-command/a $DATA/a linked/a && git status && mkdir a && ln new a && \
         top=$DATA/.. && cat $top/by-setup/a && ! cat $top/dist/a && ! grep uncommitted $top/README.md"
    );
    for machine in [Root, User, UserWithoutNamespaces] {
        case.in_seat(machine, &case.right).expect(0);
    }
}

#[test]
fn other_checkout_that_is_the_main_one_and_is_installed() {
    let case = Case::editable("src/calc", ".venv");
    case.write("src/calc/_version.py", "").commit("src/calc/__init__.py", "import calc._version\n");
    let mut case = case.start_in_new_worktree("../feature");
    case.assert_judges_the_work(UserWithNeither);
    case.broken = "rm -r src/calc".into();
    for machine in [User, UserWithoutNamespaces] {
        case.assert_judges_the_work(machine);
    }
}

#[test]
fn other_checkout_that_holds_the_runs_own() {
    let case = Case::node().link_node_modules().start_in_new_worktree(".worktrees/feature");
    case.assert_judges_or_explains("setup = \"npm ci\"");
}

#[test]
fn other_checkout_that_a_link_leads_to() {
    for other in ["../other", ".worktrees/other"] {
        let mut case = Case::new("grep -q 42 linked/answer", "touch new", "echo 7 >lib/answer");
        case.commit("lib/answer", "42\n");
        case.shell(&format!(
            "git worktree add -q {other} && git worktree add -q ../gone && rm -r ../gone"
        ));
        case.workspace = format!("setup = 'ln -s {}/{other}/lib linked'", case.repo.display());
        case.assert_judges_or_explains("the symlink linked leads to its lib");
    }
}

#[test]
fn old_copy_of_a_package_that_the_work_renames() {
    let mut case = Case::python("src/calc").install(".venv", "").activate(".venv");
    let rename = "mv src/calc src/sums";
    for machine in [User, UserWithoutNamespaces] {
        case.in_seat(machine, rename).expect(1).says("old copy from `pip install .`");
    }
    case.check = "python -c 'import sums.ops'".into();
    case.in_seat(User, rename).expect(0);
}

#[test]
fn old_copy_does_not_disturb_another_environment() {
    let mut case = Case::python("lib/calc");
    let layout = "[tool.setuptools.packages.find]\nwhere = ['lib']\n";
    case.commit("pyproject.toml", &format!("{PYPROJECT}{layout}"));
    case = case.install(".venv", "").activate(".venv");
    case.in_seat(User, &case.broken).expect(1).says("pip install -e .");
    case.workspace = "setup = ['python3 -m venv --without-pip .venv', \
        'pip --python .venv/bin/python install --quiet --no-compile pytest -e .']"
        .into();
    case.check = ".venv/bin/pytest -q".into();
    case.in_seat(User, &case.right).expect(0);
}

#[test]
fn old_build_on_the_path_is_not_run_and_a_tool_is() {
    let mut case = Case::new("answer | grep 42", "touch new", "sed -i s/42/7/ answer.sh");
    case.commit(".gitignore", "out\ntools\n").commit("answer.sh", "#!/bin/sh\necho 42\n");
    case.write("tools/build-it", "#!/bin/sh\nmkdir -p out && install answer.sh out/answer\n");
    case.shell("chmod +x tools/build-it && tools/build-it");
    case.variables = vec![("PATH", case.shell("printf %s \"$PWD/out:$PWD/tools:$PATH\"").into())];
    for machine in [User, UserWithoutNamespaces, UserWithNeither] {
        case.in_seat(machine, &case.broken).expect(3).says("build it in the check");
    }
    case.check = "orchestrate --version && build-it && answer | grep 42".into();
    case.assert_judges_the_work(User);
}
