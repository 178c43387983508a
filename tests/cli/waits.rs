//! What a task waits for: a lock, a person or a signal.

use crate::interruptions::*;
use crate::pty::Pty;
use crate::rerun::take_turns;
use crate::support::*;

/// `asks` is blocked until it hears "SQLite", and the others write their own files.
fn project_with(tasks: &str) -> Project {
    let asks = "[[turn]]\ntask = 'asks'\n\
                steps = [{ shell = 'touch begun' }, { say = 'BLOCKED: Which database?' }]\n";
    let project = Project::new();
    project.script(&(turn("asks", "SQLite", "touch answered") + asks + WRITE_OWN_FILE));
    project.plan(&format!("defaults.prompt = 'Make it.'\n[tasks]\n{tasks}"));
    project
}

fn order(project: &Project, line: &str) -> Output {
    project.orchestrate(&line.split(' ').collect::<Vec<_>>())
}

fn await_status(project: &Project, task: &str, status: &str) {
    wait_until(status, || project.task(task)["status"] == status);
}

#[test]
fn a_lock_is_held_by_one_task_at_a_time_and_freed_however_that_ends() {
    let inside = |lock| format!("mkdir $NOTES/{lock} && git status && rmdir $NOTES/{lock}");
    let (db, cache) = (inside("db"), inside("cache"));
    let project = project_with(&format!(
        "asks.locks = 'db'
         fails = {{ locks = 'db', run = 'false' }}
         both = {{ locks = ['cache', 'db'], run = '{db} && {cache}', retries = 0 }}
         reversed = {{ locks = ['db', 'cache'], run = '{cache} && {db}', retries = 0 }}
         each = {{ locks = 'db', for_each = [1, 2, 3], run = '{db}', retries = 0 }}"
    ));
    let output = project.run(&["-j8", "--json"]).expect(3);
    assert_eq!(output.events("task_landed").len(), 5);
    let mut holders = 0;
    for event in json_lines(&output.stdout) {
        match event["type"].as_str().unwrap() {
            "task_started" if event["duty"] == "work" => holders += 1,
            "task_landed" | "task_failed" | "task_blocked" => holders -= 1,
            _ => {}
        }
        assert!(holders <= 1, "{}", output.stdout);
    }
}

#[test]
fn different_locks_run_together_and_each_running_task_has_its_own_port() {
    let meet =
        "echo $PORT >> $NOTES/ports; until [ $(wc -l < $NOTES/ports) -ge 4 ]; do sleep 0.02; done";
    let project = project_with(&format!(
        "a.locks = 'a'\nb = {{}}\neach = {{ for_each = [1, 2], locks = 'n{{{{item}}}}', run = '{meet}' }}"
    ));
    project.script(&format!("[[turn]]\nsteps = [{{ shell = '{meet}; touch $TASK' }}]"));
    project.run(&[]).expect(0);
    let ports = project.note("ports").into_iter().map(|port| port.parse::<u16>().unwrap());
    assert_eq!(ports.collect::<std::collections::HashSet<_>>().len(), 4);
}

#[test]
fn a_lock_is_held_through_a_review_whether_or_not_the_run_was_resumed() {
    let project = project_with("a = { locks = 'db', review = 'user' }\nb.locks = 'db'");
    project.run(&[]).expect(3);
    assert_eq!(take_turns(&project), "a");
    order(&project, "resume r").expect(3);
    assert_eq!(take_turns(&project), "");
    order(&project, "approve r a").expect(0);
    order(&project, "resume r").expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
}

#[test]
fn a_run_that_only_waits_pauses_and_prints_commands_that_continue_it() {
    let project = project_with(
        "\"it's gated\" = { approve = true, run = 'touch gated' }\nlate.wait_for = '-ci green'\n\
         asks = {}\nfree = {}\nafter.needs = ['late', 'asks']",
    );
    let output = project.run(&[]).expect(3).says("Which database?");
    assert_eq!(project.landed_tasks(), ["free"]);
    for (task, status) in
        [("it's gated", "waiting"), ("late", "waiting"), ("asks", "blocked"), ("after", "pending")]
    {
        assert_eq!(project.task(task)["status"], status);
    }
    let commands = output.stdout.lines().filter_map(|line| line.split_once(" orchestrate "));
    // A slow run also reports the time that orchestrate took.
    for (_, command) in commands.filter(|(_, rest)| rest.starts_with(char::is_alphabetic)) {
        project.sh(&format!("'{BINARY}' {}", command.replace("YOUR ANSWER", "SQLite")));
    }
    assert_eq!(project.status()["status"], "done");
    assert_eq!(project.landed_tasks().len(), 5);
    assert_eq!(project.landed("begun"), "");
}

#[test]
fn orders_reach_a_live_run() {
    let project = project_with(&format!(
        "holds.run = '{}'\nyes.approve = true\nno.approve = true\nseen.review = 'user'\n\
         late.wait_for = ['one', 'two']\nasks = {{}}",
        hold()
    ));
    let run = project.start_and_hold(&[]);
    for (task, before, line, after) in [
        ("yes", "waiting", "approve r yes", "done"),
        ("no", "waiting", "deny r no Never", "failed"),
        ("seen", "waiting", "approve r seen", "done"),
        ("late", "waiting", "signal r two", "waiting"),
        ("late", "waiting", "signal r one", "done"),
        ("asks", "blocked", "answer r asks SQLite", "done"),
    ] {
        await_status(&project, task, before);
        order(&project, line).expect(0);
        await_status(&project, task, after);
    }
    project.leave_note("go");
    run.finish().expect(1).says("Never");
    assert_eq!(take_turns(&project), "late seen yes");
}

#[test]
fn an_order_that_comes_early_is_kept_through_a_kill() {
    let project = project_with(&format!(
        "holds.run = '{}'\na = {{ needs = 'holds', approve = true, wait_for = 'ci' }}",
        hold()
    ));
    let run = project.start_and_hold(&[]);
    order(&project, "approve r a").expect(0);
    project.crash(run);
    order(&project, "signal r ci").expect(0);
    order(&project, "signal r ci").expect(0);
    assert_eq!(project.status()["status"], "paused");
    project.leave_note("go");
    order(&project, "resume r").expect(0);
}

#[test]
fn a_denied_start_fails_and_is_asked_about_again_on_a_rerun() {
    let project = project_with("a.approve = true\nafter.needs = 'a'");
    project.run(&[]).expect(3);
    order(&project, "deny r a").expect(0);
    order(&project, "resume r").expect(1);
    assert_eq!(project.task("after")["status"], "skipped");
    project.run(&[]).expect(3);
    assert_eq!(take_turns(&project), "");
}

#[test]
fn a_denial_takes_back_an_approval_that_has_not_been_acted_on() {
    let project = project_with("a.approve = true");
    project.run(&[]).expect(3);
    order(&project, "approve r a").expect(0);
    order(&project, "deny r a").expect(0);
    project.run(&[]).expect(3);
    assert_eq!(take_turns(&project), "");
}

#[test]
fn an_approval_does_not_cover_an_edited_task() {
    let project = project_with("a = { approve = true, run = 'true' }");
    project.run(&[]).expect(3);
    order(&project, "approve r a").expect(0);
    project.plan("tasks.a = { approve = true, run = 'touch edited' }").run(&[]).expect(3);
}

#[test]
fn an_approval_of_a_group_does_not_cover_its_edited_command() {
    let plan = |run| format!("tasks.a = {{ approve = true, for_each = [1], run = '{run}' }}");
    let project = Project::new();
    project.plan(&plan("false")).run(&[]).expect(3);
    order(&project, "approve r a").expect(0);
    order(&project, "resume r").expect(1);
    project.plan(&plan("touch edited")).run(&[]).expect(3);
}

#[test]
fn a_group_is_approved_as_a_whole_and_its_items_have_their_own_signals() {
    let project =
        project_with("each = { for_each = [1, 2], approve = true, wait_for = 'ci-{{item}}' }");
    project.run(&[]).expect(3);
    for (line, code, turns) in [
        ("approve r each", 3, ""),
        ("signal r ci-2", 3, "each[2]"),
        ("signal r ci-1", 0, "each[1]"),
    ] {
        order(&project, line).expect(0);
        order(&project, "resume r").expect(code);
        assert_eq!(take_turns(&project), turns);
    }
}

#[test]
fn an_order_that_makes_no_sense_is_refused_and_changes_nothing() {
    let project = project_with("gated.approve = true\nlate.wait_for = 'ci'\nasks = {}\nfree = {}");
    project.run(&[]).expect(3);
    let before = project.status();
    for (line, named) in [
        ("approve r absent", "absent"),
        ("approve absent gated", "absent"),
        ("approve r late", "late"),
        ("approve r asks", "asks"),
        ("deny r free", "free"),
        ("answer r gated yes", "gated"),
        ("answer r asks ", "empty"),
        ("signal r typo", "typo"),
    ] {
        order(&project, line).expect(2).says(named);
    }
    assert_eq!(project.status(), before);
}

#[test]
fn a_task_cannot_give_orders_to_its_own_run() {
    let project = project_with("");
    let orders = format!(
        "cd {}; for order in \"approve r gated\" \"signal r ci\"; do \"{BINARY}\" $order 2>> $NOTES/said; done; true",
        project.repo.display()
    );
    project.script(&turn("agent", "", &format!("touch a; {orders}"))).plan(&format!(
        "[tasks]\nagent.prompt = 'Go.'\ncommand.run = '{orders}'\n\
         gated = {{ approve = true, run = 'true' }}\nlate = {{ wait_for = 'ci', run = 'true' }}"
    ));
    project.run(&[]).expect(3);
    assert_eq!(project.task("gated")["status"], "waiting");
    assert_eq!(project.task("late")["status"], "waiting");
    assert_contains(project.note("said").join("\n"), "a task cannot");
}

#[test]
fn a_person_at_the_terminal_approves_a_start_and_reviews_the_diff() {
    let project = project_with("a = { approve = true, review = 'user' }");
    project.script(&(turn("a", "Say more", "echo more >> a") + &turn("a", "", "echo draft > a")));
    let mut pty = Pty::start(&project);
    pty.await_text("Start it?", 1);
    pty.press("y\n");
    pty.await_text("Land it?", 1);
    assert_contains(pty.screen(), "+draft");
    pty.press("Say more.\n");
    pty.await_text("Land it?", 2);
    pty.press("y\n");
    pty.finish(0);
    assert_eq!(project.landed("a"), "draft\nmore");
}

#[test]
fn an_attached_run_waits_for_orders_from_another_terminal() {
    let project = project_with("a = { approve = true, wait_for = 'ci' }");
    let mut pty = Pty::start(&project);
    pty.await_text("Start it?", 1);
    order(&project, "approve r a").expect(0);
    pty.await_text("no longer open", 1);
    assert_eq!(project.status()["status"], "running");
    order(&project, "signal r ci").expect(0);
    pty.finish(0);
}

#[test]
fn a_permission_question_can_be_answered_from_another_terminal() {
    let project = project_with("a = {}");
    project.agents("[permissions]\nask = 'execute:touch *'");
    project.script("[[turn]]\nsteps = [{ run = 'touch denied' }, { run = 'touch allowed' }]");
    let mut pty = Pty::start(&project);
    for (times, line) in [(1, "deny r a"), (2, "approve r a")] {
        pty.await_text("Allow it once?", times);
        assert_eq!(project.task("a")["status"], "waiting");
        order(&project, line).expect(0);
    }
    pty.finish(0);
    assert_eq!(project.landed_files(), ["README.md", "allowed"]);
}
