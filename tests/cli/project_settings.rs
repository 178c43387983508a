//! `orchestrate.toml`: what takes its settings, what overrules them, and what it cannot do unless it is trusted.

use std::fs;

use serde_json::{Value, json};

use crate::interruptions::*;
use crate::support::*;

const FILE: &str = "orchestrate.toml";
const SETTINGS: &str = "[defaults]\nverify = 'test -e installed && echo project >> $NOTES/checks'
retries = 0\n[workspace]\nsetup = 'touch installed'\n";
const ONE_TASK: &str = "\n[tasks.a]\nprompt = 'Work.'\n";

/// The file is not committed, as right after `init`. Each task writes a file with its name.
fn project_with(settings: &str) -> Project {
    let project = Project::new();
    project.write(FILE, settings).script(&steps("{ shell = 'echo made > \"$TASK.txt\"' }"));
    project
}

fn trust(project: &Project) {
    let agents = fs::read_to_string(project.top.join("agents.toml")).unwrap();
    project.beside("agents.toml", &format!("trusted_projects = ['repo']\n{agents}"));
}

/// Runs a prompt in `folder`, as the run `r`.
fn run_prompt(project: &Project, folder: &str, flags: &[&str]) -> Output {
    let mut command = project.command(BINARY);
    command.current_dir(project.repo.join(folder)).args(["run", "-p", "Work.", "--id", "r"]);
    project.spawn(command.args(flags).arg("--agents").arg(project.top.join("agents.toml"))).finish()
}

fn check(project: &Project, plan: &str) -> Output {
    project.plan(plan).orchestrate(&["check", "../plan.toml"])
}

fn checks_run(project: &Project) -> Vec<String> {
    let mut checks = sorted(project.note("checks"));
    checks.dedup();
    checks
}

#[test]
fn a_prompt_is_set_up_and_checked_with_no_flag_from_any_folder() {
    for folder in ["", "src"] {
        let project = project_with(SETTINGS);
        project.commit("src/a.txt", "");
        let text = run_prompt(&project, folder, &[]).expect(0).text();
        assert!(!text.contains("unchecked") && !text.contains("uncommitted"), "{text}");
        assert_eq!(project.landed_files(), ["README.md", "src/a.txt", "task.txt"]);
        assert_eq!(checks_run(&project), ["project"]);
    }
}

#[test]
fn flags_overrule_the_file_and_run_where_they_were_typed() {
    for folder in ["", "src"] {
        let project = project_with(&SETTINGS.replace("retries", "dir = 'web'\nretries"));
        project.commit("src/a.txt", "").commit("web/a.txt", "");
        let verify =
            "test -e own; test ! -e installed; test ! -e ../installed; echo flag >> $NOTES/checks";
        run_prompt(&project, folder, &["--setup", "touch own", "--verify", verify]).expect(0);
        assert_eq!(checks_run(&project), ["flag"]);
    }
    Project::new()
        .orchestrate(&["run", "../plan.toml", "--setup", "true"])
        .expect(2)
        .says("--setup");
}

#[test]
fn a_plan_overrules_the_file_key_by_key() {
    let project =
        project_with(&format!("{SETTINGS}[merge]\nverify = 'echo merge >> $NOTES/checks'"));
    let own = "defaults.verify = 'test -e installed && echo plan >> $NOTES/checks'
        workspace.reuse = false\nmerge.reruns = 1";
    project.plan(&format!("{own}{ONE_TASK}")).run(&[]).expect(0);
    assert_eq!(checks_run(&project), ["merge", "plan"]);

    let project = project_with(SETTINGS);
    project
        .plan(&format!("workspace.setup = []{ONE_TASK}"))
        .run(&[])
        .expect(1)
        .says("test -e installed");
}

#[test]
fn a_plan_adds_to_what_the_file_protects_and_closes() {
    let project = project_with(
        "defaults = { protect = 'a.txt', retries = 0 }\nworkspace.unreadable = 'private'",
    );
    project.write("private", "").write("hidden", "");
    project.plan(&format!("defaults.protect = 'b.txt'\nworkspace.unreadable = 'hidden'{ONE_TASK}"));
    project.run(&[]).expect(1).says("a.txt").says("protected");
    let policy = project.orchestrate(&["sandbox", "--plan", "../plan.toml"]).expect(0);
    policy.says("repo/private").says("repo/hidden");
    project.orchestrate(&["sandbox"]).expect(0).says("repo/private");

    project.plan(&format!("defaults.protect = []\nworkspace.unreadable = []{ONE_TASK}"));
    project.run(&[]).expect(0);
    let policy = project.orchestrate(&["sandbox", "--plan", "../plan.toml"]).expect(0).stdout;
    assert!(!policy.contains("repo/private"), "{policy}");
}

#[test]
fn planning_is_set_up_and_delivers_nothing() {
    let project = project_with(
        "workspace.setup = 'touch installed'\n[deliver]\nbranches = 'per-task'\non_wait = 'touch $NOTES/told'",
    );
    trust(&project);
    let reply = "{ say = \"```toml\\ntasks.a.prompt = 'Work.'\\n```\" }";
    project.script(&steps(&format!("{{ shell = 'cp installed $NOTES' }}, {reply}")));
    project.orchestrate(&["plan", "Build it.", "-o", "-", "--agents", "../agents.toml"]).expect(0);
    assert!(project.notes.join("installed").exists() && !project.notes.join("told").exists());
    assert_eq!(project.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
}

#[test]
fn a_task_changes_the_file_only_if_its_writes_name_it_and_to_no_effect_on_the_run() {
    for (writes, code) in [
        ("", 1),
        ("writes = '**'", 1),
        ("writes = '*.toml'", 1),
        ("writes = ['orchestrate.toml.example', '**']", 1),
        ("writes = 'orchestrate.toml'", 0),
    ] {
        let project = project_with(SETTINGS);
        project.script(&steps(
            "{ shell = '''echo \"defaults.verify = 'true'\" > orchestrate.toml''' }",
        ));
        let output = project.plan(&format!("{ONE_TASK}{writes}")).run(&[]).expect(code);
        if code == 0 {
            assert_contains(project.landed(FILE), "'true'");
            assert_eq!(checks_run(&project), ["project"]);
        } else {
            output.says("orchestrate.toml").says("protected");
        }
    }
}

#[test]
fn resume_keeps_the_stored_settings_and_run_takes_the_edited_ones() {
    let project = project_with(&SETTINGS.replace("touch installed", "exit 7"));
    project.plan(ONE_TASK).run(&[]).expect(1).says("fix `setup`");
    project.write(FILE, SETTINGS);
    project
        .orchestrate(&["resume", "r", "--retry"])
        .expect(1)
        .says("status 7")
        .says("or orchestrate.toml has changed");
    project.run(&[]).expect(0);
}

#[test]
fn the_daemon_reads_the_file_for_each_run_and_a_queued_task_has_its_checks() {
    let project = project_with("");
    let daemon = project.serve(&[]);
    project.write(FILE, SETTINGS);
    daemon.call("run_start", json!({ "id": "p", "prompt": "Work." }));
    daemon.await_end("p", "done");
    assert_eq!(checks_run(&project), ["project"]);

    project.write("plan.toml", "tasks.a = { prompt = 'Work.', verify = 'true', wait_for = 'go' }");
    project.write(FILE, &SETTINGS.replace("echo project", "echo queued"));
    daemon.start("r", "plan.toml");
    project.orchestrate(&["queue", "add", "More.", "--agent", "scripted", "--run", "r"]).expect(0);
    wait_until("the queued task's check", || checks_run(&project) == ["project", "queued"]);
    project.orchestrate(&["signal", "r", "go"]).expect(0);
    daemon.await_end("r", "done");
}

#[test]
fn an_imported_plan_takes_the_checks_of_the_file() {
    let project = project_with(SETTINGS);
    project.commit("src/tasks.md", "- [ ] T001 Make it\n");
    let mut import = project.command(BINARY);
    import.current_dir(project.repo.join("src")).args([
        "import",
        "tasks.md",
        "-o",
        "../../plan.toml",
    ]);
    assert!(!project.spawn(&mut import).finish().expect(0).text().contains("nothing checks"));
    project.run(&[]).expect(0);
    assert_eq!(checks_run(&project), ["project"]);
}

#[test]
fn a_mistake_is_shown_in_the_file_that_has_it() {
    for (settings, problem) in [
        ("[workspace]\nstup = 'x'", "did you mean `setup`"),
        ("[merge]\nreruns = 'two'", "whole number"),
        ("[defaults]\nagent = 'nobody'", "unknown agent"),
        ("[defaults]\nverify = 'make {{vars.target}}'", "target"),
        ("[defaults]\nverify = 'make {{item}}'", "not every plan"),
        ("[defaults]\nfor_each = { command = 'ls' }", "cannot hold for every plan"),
        ("[defaults]\nsandbox = 'off'", "cannot hold for every plan"),
        ("\n[tasks.b]\nrun = 'true'", "unknown key `tasks`"),
        ("\nworkspace = 'x'", "a table"),
        ("[workspace]\nsetup = “make”", "curly"),
    ] {
        let project = project_with(settings);
        let text = check(&project, &format!("workspace.reuse = false{ONE_TASK}"))
            .expect(2)
            .says(problem)
            .text();
        assert!(text.contains("orchestrate.toml:2:") && !text.contains("plan.toml"), "{text}");
        project.orchestrate(&["check"]).expect(2).says(problem);
    }
    let project = project_with("[merge]\nfinal = 1");
    check(&project, &format!("merge.verify = 1{ONE_TASK}"))
        .says("orchestrate.toml:2:")
        .says("plan.toml:1:");
}

#[test]
fn the_file_reaches_outside_the_sandbox_only_if_it_is_trusted() {
    for key in [
        "workspace.pass_env = '*'",
        "workspace.readable = '~/.ssh'",
        "workspace.writable = '~'",
        "workspace.hosts = '*'",
        "workspace.copy = '.env'",
        "workspace.mode = 'shared'",
        "defaults.writes = ['./orchestrate.toml', '**']",
        "defaults.writes = '.claude/**'",
        "deliver.on_task = 'id'",
        "deliver.on_finish = 'id'",
        "deliver.on_fail = 'id'",
        "deliver.on_wait = 'id'",
        "deliver.feedback = 'id'",
    ] {
        let project = project_with(key);
        check(&project, ONE_TASK)
            .expect(2)
            .says("orchestrate.toml:1:")
            .says("put `trusted_projects = [");
        // What the plan says itself is the user's own.
        check(&project, &format!("{key}{ONE_TASK}")).expect(0);
        trust(&project);
        check(&project, ONE_TASK).expect(0);
    }
    check(&project_with("defaults.writes = 'src/**'"), ONE_TASK).expect(0);
    check(&project_with("trusted_projects = ['.']"), ONE_TASK).expect(2).says("unknown key");
}

#[test]
fn its_commands_need_trust_where_no_sandbox_is_around_them() {
    let project = project_with("workspace.setup = 'touch $NOTES/ran'");
    project.agents("[agents.free]\npreset = 'scripted'\nsandbox = 'off'");
    check(&project, ONE_TASK).expect(0);
    for plan in [
        "tasks.a.run = 'true'",
        "tasks.a = { prompt = 'Work.', agent = 'free' }",
        "tasks = { a.prompt = 'Work.', b = { run = 'true', sandbox = 'off' } }",
    ] {
        project.plan(plan).run(&[]).expect(2).says("`setup` decides what this plan runs outside");
    }
    assert!(!project.notes.join("ran").exists());
    check(project.write(FILE, "defaults.agent = 'free'"), ONE_TASK).expect(2).says("`agent`");
}

#[test]
fn a_link_is_refused_and_not_quoted() {
    let project = Project::new();
    project.beside("private", "a private line").sh("ln -s ../private orchestrate.toml");
    let text = check(&project, ONE_TASK).expect(2).says("is a symbolic link").text();
    assert!(!text.contains("a private line"), "{text}");
    project.write("settings", "").sh("ln -sf settings orchestrate.toml");
    check(&project, ONE_TASK).expect(2).says("is a symbolic link");
}

#[test]
fn trust_holds_for_one_project_and_the_hint_names_the_file_to_edit() {
    let project = project_with("workspace.hosts = 'example.com'");
    let (own, check) = ("home/.config/orchestrate/agents.toml", || project.orchestrate(&["check"]));
    let entry = format!("\"{}\"", project.repo.canonicalize().unwrap().display());
    let line = format!("trusted_projects = [{entry}]");
    check().expect(2).says(&format!("`{line}` at the top of ~/.config/orchestrate/agents.toml"));
    project.beside(own, "trusted_projects = ['.', '~', '../../..']");
    check().expect(2).says(&format!("add {entry} to `trusted_projects` in ~/.config"));
    project.beside(own, &line);
    check().expect(0);
    project.write("agents.toml", "");
    check().expect(2).says("`trusted_projects = [\".\"]`");
    project.write("agents.toml", "trusted_projects = ['.']");
    check().expect(0);
}

#[test]
fn work_in_one_package_is_not_judged_by_the_checks_of_another() {
    let project = project_with("defaults = { dir = './a/', verify = 'true' }");
    project.commit("a/src/x", "").commit("ab/tasks.md", "- [ ] T001 Make it\n");
    let in_other = |args: &[&str]| {
        project
            .spawn(project.command(BINARY).current_dir(project.repo.join("ab")).args(args))
            .finish()
    };
    in_other(&["init"]).expect(0).says("cover only `a`");
    for args in [&["run", "-p", "Work."][..], &["run", "--goal", "Work."], &["import", "tasks.md"]]
    {
        in_other(args).expect(2).says("cover only `a`").says("--verify");
    }
    run_prompt(&project, "a/src", &[]).expect(0);
}

#[test]
fn its_delivery_suits_plans_with_items_and_without() {
    let project = project_with(
        "[deliver]\nbranches = 'per-task'\nbranch = 'work/{{task}}'\non_task = 'echo \"[{{item}}]\" >> $NOTES/delivered'",
    );
    trust(&project);
    project.plan(ONE_TASK).run(&[]).expect(0);
    assert_eq!(project.note("delivered"), ["[]"]);
    assert_eq!(project.git(&["show", "work/a:a.txt"]), "made");
    check(&project, &format!("deliver.branches = 'one'{ONE_TASK}")).expect(0);
}

#[test]
fn its_schema_has_the_four_tables() {
    let schema = Project::new().orchestrate(&["schema", "project"]).expect(0).stdout;
    let tables = &serde_json::from_str::<Value>(&schema).unwrap()["properties"];
    assert_eq!(
        sorted(tables.as_object().unwrap().keys().cloned().collect()),
        ["defaults", "deliver", "merge", "workspace"]
    );
    let defaults = &tables["defaults"]["properties"];
    assert!(defaults["verify"].is_object() && defaults["prompt"].is_null());
}
