//! Goals that a planner splits into tasks, and runs with no plan file.

use std::fs;

use crate::interruptions::*;
use crate::rerun::take_turns;
use crate::review::add_agent;
use crate::support::*;

const GOAL: &str = "goal = 'Build it.'\n";

const TWO_PARTS: &str = r#"[tasks.schema]
prompt = "Design it."
verify = "test -e schema.txt"

[tasks.api]
needs = "schema"
prompt = "Serve it."
verify = "test -e schema.txt -a -e api.txt""#;

/// The planners' harmless commands, for a machine that cannot confine them.
const ALLOWED: &str = "[permissions]
allow = ['execute:test *', 'execute:true', 'execute:false', 'execute:touch a.txt']";

/// A planner's turn, for a prompt that holds `when`. It also leaves a file, which must never land.
fn plans(when: &str, tasks: &str) -> String {
    format!(
        "[[turn]]\nwhen = '{when}'\nsteps = [{{ shell = 'echo $TASK >> $NOTES/plans; touch stray' }}, \
         {{ say = '''Here it is:\n```toml\n{tasks}\n```''' }}]\n"
    )
}

/// The agent `planner` plays `planner`, and the parts write their own files.
fn project_with(plan: &str, planner: &str) -> Project {
    let project = Project::new();
    project
        .agents(ALLOWED)
        .script(WRITE_OWN_FILE)
        .plan(&format!("planner.agent = 'planner'\n{plan}"));
    add_agent(&project, "planner", planner);
    project
}

/// The one agent both plans and works, as it does with no plan file.
fn project_without_plan(tasks: &str) -> Project {
    let project = Project::new();
    project.agents(ALLOWED).script(&(plans("Split this goal", tasks) + WRITE_OWN_FILE));
    project
}

fn with_agents(project: &Project, args: &[&str]) -> Output {
    project.orchestrate(&[args, &["--agents", "../agents.toml"]].concat())
}

#[test]
fn plan_writes_a_commented_plan_that_runs_and_does_nothing_else() {
    let project = project_without_plan(TWO_PARTS);
    with_agents(&project, &["plan", "Build it.", "-o", "../plan.toml"]).expect(0);
    let plan = fs::read_to_string(project.top.join("plan.toml")).unwrap();
    assert!(plan.starts_with('#') && plan.contains("Build it."), "{plan}");
    assert!(project.note("turns").is_empty());
    assert_eq!(project.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    project.assert_nothing_is_left();

    with_agents(&project, &["plan", "Another.", "-o", "../plan.toml"]).expect(2).says("exists");
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), ["schema", "api"]);
    assert_eq!(project.note("plans").len(), 1);
}

#[test]
fn a_written_plan_is_valid_however_the_planner_spelled_its_tasks() {
    let project = project_without_plan(r#"tasks.a.prompt = "Do it.""#);
    let plan = with_agents(&project, &["plan", "Build it.", "-o", "-"]).expect(0).stdout;
    project.plan(&plan).run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), ["a"]);
}

#[test]
fn braces_in_a_goal_or_a_planned_prompt_stay_text_in_the_written_plan() {
    let project = project_without_plan("[tasks.a]\nprompt = \"Render {{item.name}} in the list.\"");
    let plan = with_agents(&project, &["plan", "Show {{item}}.", "-o", "-"]).expect(0).stdout;
    project.plan(&plan).run(&[]).expect(0);
    assert_contains(&project.prompts("a")[0], "Render {{item.name}} in the list.");
    assert_contains(&project.prompts("a")[0], "Show {{item}}.");
}

#[test]
fn plan_writes_no_file_when_the_planner_fails() {
    let project = project_without_plan("");
    with_agents(&project, &["plan", "Build it."]).expect(1).says("empty");
    assert!(!project.repo.join("plan.toml").exists());
}

#[test]
fn run_goal_plans_and_runs_and_its_verify_judges_the_whole() {
    for (verify, code) in [("test -e schema.txt -a -e api.txt", 0), ("test -e absent", 1)] {
        let project = project_without_plan(TWO_PARTS);
        with_agents(&project, &["run", "--goal", "Build {{it}}.", "--id", "r", "--verify", verify])
            .expect(code);
        assert_eq!(project.landed_files(), ["README.md", "api.txt", "schema.txt"]);
        assert_contains(&project.prompts("api")[0], "Build {{it}}.");
    }
}

#[test]
fn run_with_a_prompt_is_one_checked_task() {
    let prompt = "-Keep \"{{item}}\" and {{vars.x}},\n'''as they are''' \\n";
    for (verify, code, landed) in [("test -e task.txt", 0, 1), ("false", 1, 0)] {
        let project = project_without_plan("");
        with_agents(&project, &["run", "-p", prompt, "--id", "r", "--verify", verify]).expect(code);
        assert_contains(&project.prompts("task")[0], prompt);
        assert_eq!(project.landed_tasks().len(), landed);
        assert_eq!(project.git(&["status", "--porcelain"]), "");
    }
    with_agents(&Project::new(), &["run", "-p", " "]).expect(2).says("empty");
}

#[test]
fn a_plan_with_only_a_goal_is_split_and_the_planners_edits_never_land() {
    let project = project_with(GOAL, &plans("", TWO_PARTS));
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), ["schema", "api"]);
    assert_eq!(project.landed_files(), ["README.md", "api.txt", "schema.txt"]);
    assert_eq!(project.task("api")["agent"], "scripted");
    for advice in ["Build it.", "interfaces first", "related files", "`writes`", "one task"] {
        assert_contains(&project.prompts("plan")[0], advice);
    }
}

#[test]
fn a_goal_is_planned_once_until_it_is_reworded() {
    let project = project_with(GOAL, &plans("", TWO_PARTS));
    project.script(&(turn("api", "", &format!("{}; touch api.txt", hold())) + WRITE_OWN_FILE));
    project.crash(project.start_and_hold(&[]));
    project.leave_note("go");
    project.orchestrate(&["resume", "r"]).expect(0);
    project.run(&[]).expect(0);
    assert_eq!((project.note("plans").len(), take_turns(&project)), (1, "schema".into()));

    project.plan("planner.agent = 'planner'\ngoal = 'Build it well.'").run(&[]).expect(0);
    assert_eq!((project.note("plans").len(), take_turns(&project)), (2, String::new()));
}

#[test]
fn two_goals_may_name_their_parts_alike_and_a_dependant_waits_for_all() {
    let project = project_with(
        "[tasks]\nfront.goal = 'Front.'\nback.goal = 'Back.'\n\
         ship = { needs = ['front', 'back'], prompt = 'Ship.', verify = 'test $(ls *.part | wc -l) = 4' }",
        &plans("", "[tasks.one]\nprompt = \"1\"\n[tasks.two]\nprompt = \"2\"\nneeds = \"one\""),
    );
    let part = "[[turn]]\nsteps = [{ shell = 'echo $TASK >> $NOTES/turns; touch $(echo $TASK | tr / -).part' }, \
                { say = 'Made a part.' }]";
    project.script(&(turn("ship", "", "touch shipped") + part));
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks().len(), 5);
    assert_eq!(project.prompts("ship")[0].matches("Made a part.").count(), 4);

    project.run(&[]).expect(0);
    assert_eq!((project.note("plans").len(), project.note("turns").len()), (2, 4));
}

#[test]
fn a_goals_own_checks_run_once_its_parts_have_landed() {
    for (keys, code, turns) in [
        ("verify = 'test -e schema.txt -a -e api.txt'\noutputs = 'api.txt'", 0, "api schema"),
        // The last part has its three attempts in each of the two runs.
        ("verify = 'test -e absent'", 1, "api api api api api api schema"),
        ("outputs = 'absent'", 1, "api schema"),
    ] {
        let plan =
            format!("tasks.after = {{ needs = 'g', run = 'true' }}\n[tasks.g]\n{GOAL}{keys}");
        let project = project_with(&plan, &plans("", TWO_PARTS));
        project.run(&[]).expect(code);
        assert_eq!(project.task("after")["status"], if code == 0 { "done" } else { "skipped" });
        project.run(&[]).expect(code);
        assert_eq!((project.note("plans").len(), take_turns(&project)), (1, turns.into()));
    }
}

#[test]
fn a_planner_sees_what_its_goal_needs_and_a_failed_part_fails_the_run() {
    let project = project_with(
        "[tasks]\nfirst.prompt = 'First.'\ng = { goal = 'Go.', needs = 'first', retries = 0 }\n\
         after = { needs = 'g', run = 'true' }",
        &plans(
            "### first",
            "[tasks.good]\nprompt = \"1\"\nread_first = \"first.txt\"\n\
             [tasks.bad]\nprompt = \"2\"\nverify = \"false\"",
        ),
    );
    project.run(&[]).expect(1);
    assert_eq!(project.landed_tasks(), ["first", "good"]);
    assert_eq!(project.task("after")["status"], "skipped");
}

#[test]
fn the_errors_of_a_plan_go_back_to_the_planner() {
    let broken = plans("", "[tasks.a]\nprompt = \"1\"\nneeds = \"nowhere\"");
    let project = project_with(GOAL, &(plans("nowhere", TWO_PARTS) + &broken));
    project.run(&[]).expect(0);
    assert_eq!(project.note("plans").len(), 2);
    assert_eq!(project.landed_tasks(), ["schema", "api"]);
}

#[test]
fn a_plan_that_stays_bad_or_loosens_a_limit_fails_and_starts_nothing() {
    let with = |more: &str| format!("[tasks.a]\nprompt = \"1\"\n{more}");
    for (tasks, reason) in [
        (String::new(), "empty"),
        ("[tasks]".into(), "empty"),
        ("[tasks.a".into(), "not valid"),
        (with("needs = \"a\""), "cycle"),
        (with("agent = \"nobody\""), "nobody"),
        (with("read_first = \"absent.md\""), "absent.md"),
        (with("writes = \"../*\""), "../*"),
        (with("retries = 99"), "retries"),
        (with("timeout = \"99h\""), "timeout"),
        (with("[budget]\nusd = 1000"), "budget"),
        (with("[permissions]\nallow = \"execute\""), "permissions"),
        (with("[defaults]\nprotect = []"), "defaults"),
        (with("[deliver]\non_finish = \"true\""), "deliver"),
        ("[tasks.a]\nprompt_file = \"agents.toml\"".into(), "prompt_file"),
        ("[tasks.a]\nrun = \"touch $NOTES/ran\"".into(), "denied"),
        (with("verify = \"true && touch $NOTES/ran\""), "denied"),
        (with("prove = { tests = \"t\", run = \"touch $NOTES/ran\" }"), "denied"),
    ] {
        let plan = format!("{GOAL}permissions.deny = 'execute:touch *'");
        let project = project_with(&plan, &plans("", &tasks));
        project.run(&[]).expect(1).says(reason);
        assert_eq!(project.note("plans").len(), 3, "{tasks}");
        assert!(project.note("turns").is_empty() && !project.notes.join("ran").exists(), "{tasks}");
    }
}

#[test]
fn a_part_is_held_to_the_limits_of_its_goal() {
    let loose = "writes = \"**\"\nprotect = []\nverify = \"true\"\nreview = false";
    for action in ["prompt = \"1\"", "run = \"touch a.txt\""] {
        for (limit, code) in [
            ("defaults.protect = 'a.txt'", 1),
            ("defaults.verify = 'test ! -e a.txt'", 1),
            ("tasks.g.writes = 'src/**'", 1),
            ("tasks.g.changes = 'none'", 1),
            ("tasks.g.review = 'user'", 3),
        ] {
            let project = project_with(
                &format!("tasks.g.goal = 'Go.'\ntasks.g.retries = 0\n{limit}"),
                &plans("", &format!("[tasks.a]\n{action}\n{loose}")),
            );
            project.run(&[]).expect(code);
            assert_eq!(project.task("a")["attempts"], 1, "{limit}");
            assert_eq!(project.landed_files(), ["README.md"], "{limit}");
        }
    }
}

#[test]
fn a_planners_command_is_confined_or_else_denied() {
    let tasks = "[tasks.a]\nrun = \"touch a $HOME/by-run; true\"\nverify = \"touch $HOME/by-check; true\"\n\
                 [tasks.b]\nprompt = \"1\"\nverify = \"touch $HOME/by-verify; true\"";
    let project = project_with(GOAL, &plans("", tasks));
    let output = project.run(&[]);
    assert!(output.status.success() || output.text().contains("denied"), "{}", output.text());
    for file in ["by-run", "by-check", "by-verify"] {
        assert!(!project.home.join(file).exists(), "{file}");
    }
}

#[test]
fn a_planner_may_ask_and_its_spend_counts() {
    let asks = "[[turn]]\nsteps = [{ tokens = 100 }, { say = 'BLOCKED: Which database?' }]";
    let project = project_with(GOAL, &(plans("SQLite", TWO_PARTS) + asks));
    project.run(&[]).expect(3).says("Which database?");
    project.orchestrate(&["answer", "r", "plan", "SQLite"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.status()["tokens"], 100);
}

#[test]
fn a_later_task_that_breaks_a_goals_check_fails_the_run() {
    let project = project_with(
        "[tasks]\ng = { goal = 'Go.', verify = 'test ! -e later.txt' }\n\
         later = { needs = 'g', prompt = 'Break it.', retries = 0 }",
        &plans("", TWO_PARTS),
    );
    project.run(&[]).expect(1).says("later.txt");
}

#[test]
fn redo_of_a_goal_repeats_its_parts_but_not_its_planning() {
    let project = project_with(GOAL, &plans("", TWO_PARTS));
    project.run(&[]).expect(0);
    take_turns(&project);
    for (task, expected) in [("api", "api"), ("plan", "api schema")] {
        project.run(&["--redo", task]).expect(0);
        assert_eq!((project.note("plans").len(), take_turns(&project)), (1, expected.into()));
    }
}

#[test]
fn a_task_added_to_the_plan_does_not_take_the_place_of_a_planned_one() {
    let project = project_with("tasks.g.goal = 'Go.'", &plans("", TWO_PARTS));
    project.run(&[]).expect(0);
    take_turns(&project);
    project.plan("planner.agent = 'planner'\ntasks.g.goal = 'Go.'\ntasks.api.prompt = 'Another.'");
    project.script(&(turn("api", "Another.", "touch another") + WRITE_OWN_FILE));
    let output = project.run(&[]);
    assert!(output.status.code() == Some(2) || project.landed_files().contains(&"another".into()));
    assert_eq!((project.note("plans").len(), take_turns(&project)), (1, String::new()));
}

#[test]
fn a_goals_red_check_goes_back_to_its_last_part() {
    let project = project_with(
        "tasks.g = { goal = 'Go.', verify = 'test -e mended' }",
        &plans("", "[tasks.only]\nprompt = 'Go.'"),
    );
    project.script(&(turn("only", "test -e mended", "touch mended") + WRITE_OWN_FILE));
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks(), ["only", "only"]);
}
