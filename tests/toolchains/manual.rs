//! Follows the tutorial and the recipes, with the real tools and the scripted agent.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::rig::Rig;
use crate::samples::*;
use crate::support::page::Page;
use crate::support::*;

#[test]
fn the_tutorial_ends_with_both_branches_merged() {
    let rig = Rig::new();
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    symlink(examples, rig.repo.join("examples")).unwrap();
    Page::read("docs/tutorial.md").follow(&rig, rig.command("bash"));
    let git = |args: &[&str]| rig.git(&[&["-C", "../home/slug"], args].concat());
    assert_eq!(git(&["branch", "--no-merged"]), "");
    assert_eq!(git(&["log", "--oneline", "--grep", "Orchestrate-Task"]).lines().count(), 4);
    assert_eq!(git(&["status", "--porcelain"]), "");
}

/// Follows a language's recipe with an agent that runs `work`, and returns the diff that lands.
pub fn follow_recipe(project: &Project, bash: Command, recipe: &str, work: &str) -> String {
    project.script(&format!("[[turn]]\nsteps = [{{ shell = '''{work} ''' }}]"));
    project.write("agents.toml", "[agents.scripted]\nscript = '../script.toml'");
    Page::read(format!("docs/recipes/{recipe}.md")).follow(project, bash).says("1 of 1 task done");
    project.orchestrate(&["diff"]).expect(0).stdout
}

fn diff_after(sample: &Sample, prepare: &str, recipe: &str, work: &str) -> String {
    let rig = sample.commit_after(prepare);
    follow_recipe(&rig, rig.command("bash"), recipe, work)
}

#[test]
fn the_python_recipe_lands_only_the_work() {
    // By default pip also wants `wheel`, which is not among the downloaded packages.
    let build = r#"printf '[build-system]\nrequires = ["setuptools"]\nbuild-backend = "setuptools.build_meta"' >> pyproject.toml"#;
    let diff = diff_after(&PYTHON, build, "python", "echo 'ZERO = 0' >> calc.py");
    assert_eq!(diff.matches("diff --git").count(), 1, "{diff}");
}

#[test]
fn the_node_recipe_lands_only_the_work() {
    let lock = "npm install --package-lock-only";
    let diff = diff_after(&NODE, lock, "node", "echo 'exports.zero = 0;' >> calc.js");
    assert_eq!(diff.matches("diff --git").count(), 1, "{diff}");
}

#[test]
fn the_rust_recipe_formats_the_work() {
    let diff =
        diff_after(&RUST, "cargo fmt", "rust", "sed -i '1i pub const  ZERO:u8=0;' src/lib.rs");
    assert_contains(diff, "+pub const ZERO: u8 = 0;");
}

#[test]
fn the_go_recipe_formats_the_work() {
    let diff = diff_after(&GO, "gofmt -w .", "go", "echo 'const  Zero=0' >> calc.go");
    assert_contains(diff, "+const Zero = 0");
}
