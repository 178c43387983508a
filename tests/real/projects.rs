//! Installed projects, with the plan and the agents file that `init` writes: right work passes
//! and broken work does not, although the tests pass on the checkout.

use std::path::Path;
use std::{env, fs};

use crate::rig::{Rig, component};
use crate::support::*;

const PYPROJECT: &str = "[build-system]\nrequires = ['setuptools']\n\
    build-backend = 'setuptools.build_meta'\n[project]\nname = 'calc'\nversion = '1'\n";

#[test]
fn a_python_project_with_an_editable_install() {
    let wheels = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/toolchains/python/wheels");
    assert!(wheels.exists(), "{} is missing: run `.ci/run real_wrappers`", wheels.display());
    let mut rig = Rig::new();
    rig.commit(".gitignore", ".venv\n__pycache__\n*.egg-info\n")
        .commit("pyproject.toml", PYPROJECT)
        .commit("src/calc/__init__.py", "from .ops import *\n")
        .commit("src/calc/ops.py", "def add(a, b):\n    return a + b\n")
        .commit(
            "tests/test_ops.py",
            "import calc\n\ndef test():\n    assert calc.add(1, 2) == 3\n",
        );
    let install = "python3 -m venv .venv && .venv/bin/pip install --no-index -e . pytest";
    let mut shell = rig.command("sh");
    rig.spawn(shell.args(["-c", install]).env("PIP_FIND_LINKS", &wheels)).finish().expect(0);

    let venv = rig.repo.join(".venv");
    let usual = env::var_os("PATH").unwrap();
    let path = [venv.join("bin"), component("node_modules/.bin")];
    let path = env::join_paths(path.into_iter().chain(env::split_paths(&usual))).unwrap();
    rig.set_variable("PATH", path);
    rig.set_variable("VIRTUAL_ENV", venv);
    rig.set_variable("PIP_FIND_LINKS", wheels);
    rig.set_variable("PIP_NO_INDEX", "1");
    assert_judges_the_work(
        &rig,
        ".venv/bin/python -m pytest",
        "src/calc/ops.py",
        "def add(a, b): return",
    );
}

#[test]
fn a_node_workspace() {
    let mut rig = Rig::new();
    rig.commit(".gitignore", "node_modules\n")
        .commit(
            "package.json",
            r#"{"workspaces": ["packages/*"], "scripts": {"test": "npm test -w app"}}"#,
        )
        .commit("packages/calc/package.json", r#"{"name": "calc", "version": "1.0.0"}"#)
        .commit("packages/calc/index.js", "exports.add = (a, b) => a + b;\n")
        .commit(
            "packages/app/package.json",
            r#"{"name": "app", "dependencies": {"calc": "1"}, "scripts": {"test": "node --test"}}"#,
        )
        .commit(
            "packages/app/add.test.js",
            "const { add } = require('calc');\n\
             require('node:test')('add', () => require('node:assert').equal(add(1, 2), 3));\n",
        );
    let install = "npm install --offline && git add package-lock.json && git commit -qm Lock";
    rig.spawn(rig.command("sh").args(["-c", install])).finish().expect(0);
    rig.set_variable("npm_config_offline", "true");
    rig.set_variable("npm_config_update_notifier", "false");
    assert_judges_the_work(&rig, "npm test", "packages/calc/index.js", "exports.add = (a, b) =>");
}

/// Has Claude rewrite `file` as `start` and a sum, and then as `start` and a difference.
fn assert_judges_the_work(rig: &Rig, check: &str, file: &str, start: &str) {
    rig.launch(&["init"]).finish().expect(0).says(check);
    let plan = fs::read_to_string(rig.repo.join("plan.toml")).unwrap();
    let prompt = plan.lines().find(|line| line.starts_with("prompt = ")).unwrap();
    let run = |id: &str, result: &str| -> Output {
        let work = format!("@model read {file}\n@model write {file} {start} {result}");
        rig.write("plan.toml", &plan.replace(prompt, &format!("prompt = '''\n{work}'''")));
        rig.launch(&["run", "plan.toml", "--id", id]).finish()
    };
    run("r", "b + a").expect(0);
    assert_contains(rig.landed(file), "b + a");
    assert!(!rig.model_requests().is_empty());
    run("broken", "a - b").expect(1).says(&format!("`{check}` failed"));
    assert_contains(rig.orchestrate(&["logs", "broken", "first"]).stdout, "-1 == 3");
    assert_contains(rig.git(&["show", &format!("orchestrate/broken:{file}")]), "a + b");
}
