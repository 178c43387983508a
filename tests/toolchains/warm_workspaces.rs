//! Warm workspaces with real tools: what cargo need not build again, and a virtualenv that is copied.

use crate::rig::Rig;
use crate::support::*;

const MANIFEST: &str = "[package]\nname = 'calc'\nversion = '1.0.0'\nedition = '2021'\n";

/// Runs `plan` as a new run, in which each task's turn runs `work`.
#[track_caller]
fn run(rig: &Rig, id: &str, plan: &str, work: &str) -> Output {
    rig.plan(&format!("defaults = {{ prompt = 'Go.', retries = 0 }}\n{plan}"));
    rig.script(&format!("[[turn]]\nsteps = [{{ shell = '''{work}''' }}, {{ say = 'Done.' }}]"));
    rig.orchestrate(&["run", "../plan.toml", "--id", id])
}

fn logs(rig: &Rig, id: &str, task: &str) -> String {
    let logs = [vec!["logs", id, task], vec!["logs", id]];
    logs.map(|args| rig.orchestrate(&args).expect(0).stdout).concat()
}

fn cargo_project() -> Rig {
    let rig = Rig::new();
    rig.commit(".gitignore", "target\nCargo.lock\n").commit("Cargo.toml", MANIFEST);
    rig.commit("src/main.rs", "fn main() {}\n#[test]\nfn adds() { assert_eq!(1 + 1, 2); }\n");
    rig
}

#[test]
fn a_second_run_compiles_nothing_and_does_not_check_its_base_again() {
    let (rig, plan) = (cargo_project(), "tasks.a.verify = 'cargo test'");
    run(&rig, "first", plan, "touch first.txt").expect(0);
    assert_contains(logs(&rig, "first", "a"), "Compiling calc");
    run(&rig, "second", plan, "touch second.txt").expect(0);
    let second = logs(&rig, "second", "a");
    assert_eq!(second.matches("test adds ... ok").count(), 2, "{second}");
    assert!(!second.contains("Compiling"), "{second}");

    run(&rig, "broken", plan, "sed -i 's/1 + 1/1 - 1/' src/main.rs").expect(1).says("adds");
    run(&rig, "removed", plan, "sed -i '2,$d' src/main.rs").expect(3).says("adds");
}

#[test]
fn the_final_check_gets_nothing_that_a_task_or_an_old_build_left_in_target() {
    let rig = cargo_project();
    let plant = "cargo build && touch target/debug/deps/planted target/planted";
    let plan = "tasks.a = {}\nmerge.final = 'cargo build && touch target/planted'";
    run(&rig, "first", plan, &format!("{plant} a.txt")).expect(0);
    let plan =
        "tasks.a = {}\nmerge.final = '''find target -name planted -o -name calc | tee $NOTES/found
        test -d target/debug/deps'''";
    run(&rig, "second", plan, "test -f target/debug/deps/planted && touch a.txt").expect(0);
    assert_eq!(rig.note("found"), [""; 0]);
}

#[test]
fn a_build_script_runs_again_whatever_it_has_declared() {
    let (rig, plan) = (cargo_project(), "tasks.a = {}\nmerge.final = 'cargo run'");
    rig.commit(".gitignore", "target\nCargo.lock\nmade.rs\n").commit("data.txt", "1");
    rig.commit("src/main.rs", "fn main() { assert_eq!(include!(\"made.rs\"), 1); }\n");
    rig.commit(
        "build.rs",
        "fn main() { println!(\"cargo:rerun-if-changed=build.rs\");
            std::fs::copy(\"data.txt\", \"src/made.rs\").unwrap(); }",
    );
    run(&rig, "first", plan, "touch a.txt").expect(0);
    let second = run(&rig, "second", plan, "touch a.txt").expect(0).text();
    assert!(!second.contains("flaky"), "{second}");
    run(&rig, "broken", plan, "echo 2 > data.txt").expect(1);
}

#[test]
fn a_copied_virtualenv_runs_the_code_of_its_own_worktree() {
    let rig = Rig::new();
    let pyproject = "[build-system]\nrequires = ['setuptools']\n\
        build-backend = 'setuptools.build_meta'\n[project]\nname = 'calc'\nversion = '1'\n\
        [project.scripts]\ncalc = 'calc:main'\n";
    rig.commit(".gitignore", ".venv\n__pycache__\n*.egg-info\n")
        .commit("pyproject.toml", pyproject);
    rig.commit(
        "src/calc/__init__.py",
        "import sys\ndef main():\n    print(__file__, sys.prefix)\n",
    );
    let check = r#"verify = 'test "$(.venv/bin/calc)" = "$PWD/src/calc/__init__.py $PWD/.venv"'"#;
    let plan = format!(
        "tasks = {{ a = {{ {check} }}, b = {{ {check} }}, c = {{ {check} }} }}
        [workspace]\nhosts = '*'
        setup = 'echo >> $NOTES/setups; python3 -m venv .venv; .venv/bin/pip install -e .'"
    );
    run(&rig, "first", &plan, "mkdir -p notes; touch notes/$TASK").expect(0);
    // One for the three seats. Setuptools lists the project's folder, so the final check has its own.
    assert_eq!(rig.note("setups").len(), 2);
}
