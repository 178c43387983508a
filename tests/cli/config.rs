//! Reading plans and agents files: what `check` shows, and what is refused before anything starts.
//! The edge cases of parsing are unit tests of `plan` and `agents`.

use std::fs;

use serde_json::json;

use crate::support::*;

const WRITES_A_FILE: &str = "[[turn]]\nsteps = [{ shell = 'echo $$ > \"file-$$\"' }]";

fn check(project: &Project) -> Output {
    project.orchestrate(&["check", "../plan.toml"])
}

/// The words of the line of `text` that has the word `task`.
fn row<'a>(text: &'a str, task: &str) -> Vec<&'a str> {
    let mut rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|words| words.contains(&task)).unwrap_or_else(|| panic!("no {task} in:\n{text}"))
}

#[track_caller]
fn assert_nothing_started(project: &Project) {
    assert_eq!(project.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
    assert!(!project.repo.join(".orchestrate").exists());
}

/// Runs the plan with a folder of programs as the start of `PATH`, or as all of it.
fn run_with_programs(project: &Project, rest_of_path: &str) -> Output {
    let path = format!("{}{rest_of_path}", project.top.join("bin").display());
    project.spawn(project.command(BINARY).args(["run", "../plan.toml"]).env("PATH", path)).finish()
}

#[test]
fn check_shows_the_order_and_warns_of_unchecked_tasks() {
    let project = Project::new();
    project.plan(
        "name = 'diamond'
        tasks.last = { needs = ['left', 'right'], prompt = 'p', verify = 'true' }
        tasks.left = { needs = 'first', prompt = 'p', verify = 'true' }
        tasks.right = { needs = 'first', prompt = 'p' }
        tasks.first = { prompt = 'p', verify = 'true' }",
    );
    let output = check(&project).expect(0).says("diamond: 4 tasks in 3 steps");
    assert_eq!(row(&output.stdout, "first")[..3], ["1", "first", "scripted"]);
    assert_eq!(row(&output.stdout, "left")[..2], ["2", "left"]);
    assert_eq!(row(&output.stdout, "right")[0], "right");
    assert_eq!(row(&output.stdout, "last")[..2], ["3", "last"]);
    assert_contains(&output.stderr, "unchecked");
    assert!(output.stderr.contains("the work of `right` is unchecked"), "{}", output.stderr);
    assert_nothing_started(&project);
}

#[test]
fn every_problem_of_both_files_is_reported_at_once_with_its_line() {
    let project = Project::new();
    project.agents("seets = 2\n").plan(
        "[tasks.a]
        prompt = 'p'
        verfy = 'true'
        needs = 'b'
        [tasks.b]
        prompt = 'p'
        needs = ['c', 'schemas']
        agent = 'cluade'
        [tasks.c]
        prompt = 'p'
        needs = 'a'
        outputs = '../escape'
        [tasks.schema]
        run = 'true'",
    );
    for output in [check(&project), project.run(&[])] {
        let text = output.expect(2).stderr;
        for (place, message) in [
            ("agents.toml:4:", "did you mean `seats`"),
            ("plan.toml:3:", "did you mean `verify`"),
            ("plan.toml:4:", "a -> b -> c -> a"),
            ("plan.toml:7:", "did you mean `schema`"),
            ("plan.toml:8:", "did you mean `claude`"),
            ("plan.toml:12:", "leaves the project"),
        ] {
            let is_it = |problem: &str| problem.contains(place) && problem.contains(message);
            assert!(text.split("error:").any(is_it), "no {message:?} at {place} in:\n{text}");
        }
    }
    assert_nothing_started(&project);
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let project = Project::new();
    check(&project).expect(2).says("plan.toml");
    project.orchestrate(&["check", "/dev/zero"]).expect(2).says("32 MiB");
    project.plan("tasks.a.prompt = 'p'");
    project.run(&["--agents", "gone.toml"]).expect(2).says("gone.toml");
    assert_nothing_started(&project);
}

#[test]
fn a_run_needs_a_repository_with_a_commit_but_check_does_not() {
    let mut project = Project::new();
    project.plan("tasks.a.run = 'true'").beside("bare/file", "");
    project.repo = project.top.join("bare");
    let mut outside = project.command(BINARY);
    outside.args(["run", "../plan.toml"]).env("GIT_CEILING_DIRECTORIES", &project.top);
    project.spawn(&mut outside).finish().expect(2).says("git init");
    check(&project).expect(0);
    project.git(&["init", "--quiet"]);
    project.run(&[]).expect(2).says("no commit");
    assert!(!project.repo.join(".orchestrate").exists());
}

#[test]
fn a_git_that_is_missing_or_too_old_is_refused() {
    let project = Project::new();
    project.plan("tasks.a.run = 'true'");
    run_with_programs(&project, "").expect(2).says("install git");
    project.beside("old-git", "#!/bin/sh\necho 'git version 2.37.1 (Apple Git-137.1)'\n");
    // Copied by another process: a program that this one had open for writing could be "busy".
    let install = "mkdir ../bin && cp ../old-git ../bin/git && chmod +x ../bin/git";
    project.spawn(project.command("sh").args(["-c", install])).finish().expect(0);
    run_with_programs(&project, ":/usr/bin:/bin").expect(2).says("2.37").says("2.38");
    assert_nothing_started(&project);
}

#[test]
fn a_missing_wrapper_gives_the_command_that_installs_it() {
    let project = Project::new();
    for (agent, package) in [("claude", "claude-agent-acp"), ("codex", "codex-acp")] {
        project.agents(&format!("[agents.{agent}]\nenv.PATH = '/nowhere'"));
        project.plan(&format!("tasks.a = {{ prompt = 'p', agent = '{agent}' }}"));
        let command = format!("npm install -g @agentclientprotocol/{package}");
        project.run(&[]).expect(2).says(&command);
        check(&project).says(&command);
    }
    assert_nothing_started(&project);

    project.plan("tasks.a = { prompt = 'p', agent = ['codex', 'scripted'] }").script(WRITES_A_FILE);
    project.run(&[]).expect(0).says("npm install");
    assert_eq!(project.task("a")["agent"], "scripted");
}

#[test]
fn agents_come_from_the_flag_then_beside_the_plan_then_the_project_then_the_user() {
    let mut project = Project::new();
    project.plan("tasks.a.prompt = 'p'").write("sub/file", "");
    project.repo.push("sub");
    let places = [
        ("given.toml", "given"),
        ("agents.toml", "beside"),
        ("repo/agents.toml", "root"),
        ("home/.config/orchestrate/agents.toml", "own"),
    ];
    for (file, name) in places {
        project.beside(file, &format!("agents.{name}.preset = 'scripted'\nagents.scripted = {{}}"));
    }
    for (file, name) in places {
        let flags = if name == "given" { &["--agents", "../../given.toml"][..] } else { &[] };
        let output = project.orchestrate(&[&["check", "../../plan.toml"], flags].concat());
        assert_eq!(row(&output.expect(0).stdout, name)[..3], ["1", "a", name]);
        fs::remove_file(project.top.join(file)).unwrap();
    }
}

#[test]
fn protect_and_read_first_add_to_the_defaults_and_other_keys_replace_them() {
    let project = Project::new();
    project.commit("default-read", "").commit("own-read", "");
    project.script(WRITES_A_FILE).beside("prompts/a.md", "\u{feff}From a file.\r\n").plan(
        "[defaults]
        verify = 'echo default-check'
        writes = 'default-writes'
        protect = 'default-protect'
        read_first = 'default-read'
        [tasks.a]
        prompt_file = 'prompts/a.md'
        verify = 'echo own-check'
        writes = 'file-*'
        protect = 'own-protect'
        read_first = 'own-read'",
    );
    project.run(&[]).expect(0);
    let brief = &project.prompts("a")[0];
    for part in ["default-protect", "own-protect", "default-read", "own-read", "own-check"] {
        assert_contains(brief, part);
    }
    assert_contains(brief, "\nFrom a file.\n");
    assert!(!brief.contains("default-check") && !brief.contains("default-writes"), "{brief}");
}

#[test]
fn env_takes_variables_from_ours_and_an_unset_one_is_refused() {
    let project = Project::new();
    project.agents("env.GREETING = 'a ${FROM_OUTSIDE} $b'").plan("tasks.a.prompt = 'p'");
    project.script("[[turn]]\nsteps = [{ shell = 'echo \"$GREETING\" > seen' }]");
    project.run(&[]).expect(2).says("FROM_OUTSIDE");
    assert_nothing_started(&project);

    let mut run = project.command(BINARY);
    run.args(["run", "../plan.toml", "--id", "r"]).env("FROM_OUTSIDE", "hello");
    project.spawn(&mut run).finish().expect(0);
    assert_eq!(project.landed("seen"), "a hello $b");
}

#[test]
fn a_run_id_that_cannot_name_a_branch_is_refused() {
    let project = Project::new();
    project.plan("tasks.a.run = 'true'");
    for id in ["", "-a", "_work", "a/b", "a b", "a..b", "a.lock", "../a"] {
        project.orchestrate(&["run", "../plan.toml", &format!("--id={id}")]).expect(2);
    }
    assert_nothing_started(&project);
}

#[test]
fn any_task_id_is_safe_as_a_file_name_and_a_ref() {
    let project = Project::new();
    let long = "长".repeat(200);
    let ids = ["登录", "-rf", "../../up", "a b/c", "x.lock", "@{u}: *?", "$(id)'\"", "---", &long];
    let task = |id| format!("tasks.{} = {{ prompt = 'p' }}\n", json!(id));
    let last = format!("tasks.last = {{ run = 'true', needs = {} }}", json!(ids));
    project.plan(&(ids.map(task).concat() + &last)).script(WRITES_A_FILE);
    project.run(&[]).expect(0);

    let landed = project.landed_tasks();
    let inbox = project.inbox("last");
    for id in ids {
        assert!(landed.iter().any(|task| task == id), "{id} is not in {landed:?}");
        assert!(inbox.iter().any(|message| message["from"] == id), "no handoff from {id}");
        project.git(&["show-ref", "--verify", project.task(id)["ref"].as_str().unwrap()]);
        assert_contains(&project.prompts(id)[0], id);
    }
    let inboxes = fs::read_dir(project.repo.join(".orchestrate/runs/r/inbox")).unwrap().flatten();
    let inboxes = inboxes.filter(|file| file.path().extension().is_some_and(|end| end == "jsonl"));
    assert_eq!(inboxes.count(), ids.len() + 2);

    // The branch alone must tell that each of them has landed.
    project.orchestrate(&["clean", "r"]).expect(0).says("removed");
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), landed);
}
