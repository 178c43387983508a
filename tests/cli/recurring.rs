//! `recurring = true`: each `run` is a round of one standing run.

use serde_json::{Value, json};

use crate::interruptions::*;
use crate::support::*;

const PLAN: &str = "
recurring = true
deliver.branches = 'per-task'
deliver.branch = 'fix/{{item.id}}'
deliver.on_task = 'echo {{item.id}} $ORCHESTRATE_TARGET >> $NOTES/delivered'
[tasks.fix]
for_each = { command = 'cat $NOTES/items', key = 'id' }
prompt = '{{item.text}}'
verify = '! grep -rq broken --include=*.txt .'
retries = 0
";

const WORK: &str = r#"
[[turn]]
when = 'Break it.'
steps = [{ shell = 'echo "$TASK" >> $NOTES/turns; echo broken > "$TASK.txt"' }]
[[turn]]
when = 'Crash.'
steps = [{ shell = 'echo "$TASK" >> $NOTES/turns' }, { error = { code = -32603, message = 'It fell over' } }]
[[turn]]
when = 'Ask.'
steps = [{ shell = 'echo "$TASK" >> $NOTES/turns' }, { say = 'BLOCKED: which one?' }]
[[turn]]
steps = [{ shell = 'echo "$TASK" >> $NOTES/turns; date +%N >> "$TASK.txt"' }, { tokens = 100 }]
"#;

fn project(more: &str) -> Project {
    let project = Project::new();
    project.plan(&format!("{more}\n{PLAN}")).script(WORK);
    project
}

fn list(project: &Project, items: &[(&str, &str)]) {
    let items = items.iter().map(|(id, text)| json!({ "id": id, "text": text }));
    project.beside("notes/items", &Value::from_iter(items).to_string());
}

/// The items that have had a turn since this was last called.
fn turns(project: &Project) -> Vec<String> {
    project.take_turns().iter().map(|task| task[4..task.len() - 1].to_owned()).collect()
}

fn ids(tasks: &Value) -> Vec<&str> {
    tasks.as_array().unwrap().iter().map(|task| task["id"].as_str().unwrap()).collect()
}

#[test]
fn a_round_does_only_what_is_new_and_from_todays_base() {
    let project = project("name = 'Every night'");
    let run = || project.orchestrate(&["run", "../plan.toml"]);
    list(&project, &[("a", "Work."), ("b", "Work.")]);
    run().expect(0).says("Round 1 of every-night is done");
    let first = project.tip("fix/a");

    project.commit("today.txt", "");
    list(&project, &[("a", "Other words."), ("c", "Work.")]);
    run().expect(0).says("Round 2 of every-night is done (1 of 1 task done");
    assert_eq!(turns(&project), ["a", "b", "c"]);
    assert_eq!((project.tip("fix/a"), project.tip("fix/c~")), (first, project.tip("main")));
    let status: Value =
        serde_json::from_str(&project.orchestrate(&["status", "--json"]).stdout).unwrap();
    assert_eq!((ids(&status["tasks"]), &status["tokens"]), (vec!["fix[c]"], &json!(100)));
    assert_eq!(ids(&status["earlier_tasks"]), ["fix[a]", "fix[b]"]);

    for items in [&[][..], &[("b", "Back again."), ("a", "Work.")]] {
        list(&project, items);
        run().expect(0);
    }
    assert_eq!(turns(&project), [""; 0]);
    assert_eq!(sorted(project.note("delivered")), ["a main", "b main", "c main"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_failure_is_tried_again_only_where_that_could_help() {
    let project = project("");
    let items = [("bad", "Break it."), ("crash", "Crash."), ("stuck", "Ask.")];
    list(&project, &items);
    project.run(&[]).expect(3);
    assert_eq!(turns(&project), ["bad", "crash", "stuck"]);
    for _ in 0..3 {
        project.run(&[]).expect(1);
        assert_eq!(turns(&project), ["crash"]);
    }
    project
        .run(&["--junit", "../junit.xml"])
        .expect(0)
        .says("fix[bad], fix[crash]")
        .says("orchestrate answer r 'fix[stuck]'");
    assert_eq!(turns(&project), [""; 0]);
    assert!(!project.sh("cat ../junit.xml").contains("<failure"));

    project.run(&["--redo", "fix[bad]"]).expect(1);
    assert_eq!(turns(&project), ["bad"]);
    list(&project, &items.map(|(id, _)| (id, "Work.")));
    project.run(&[]).expect(0);
    assert_eq!(turns(&project), ["bad", "crash", "stuck"]);
}

#[test]
fn each_round_has_the_whole_budget_and_an_unstarted_item_can_leave() {
    let project = project("budget.tokens = 150");
    list(&project, &[("a", "Work."), ("b", "Work."), ("c", "Work."), ("d", "Work.")]);
    project.run(&["-j", "1"]).expect(3).says("the budget is used up");
    assert_eq!(turns(&project), ["a", "b"]);
    list(&project, &[("a", "Work."), ("b", "Work."), ("d", "Work.")]);
    project.run(&["-j", "1"]).expect(0);
    assert_eq!(turns(&project), ["d"]);
    assert_eq!(sorted(project.note("delivered")), ["a main", "b main", "d main"]);
}

#[test]
fn a_killed_round_goes_on_with_what_it_had_spent_but_not_with_the_time_since() {
    let project = project("budget.time = '1h'");
    project.script(&(turn("fix[b]", "", &format!("touch b.txt; {}", hold())) + WORK));
    list(&project, &[("a", "Work."), ("b", "Work.")]);
    let mut running = project.start_and_hold(&["--json"]);
    running.await_events("delivery_finished", 1);
    project.crash(running);
    let database = project.repo.join(".git/orchestrate/runs/r/events.db");
    let a_day_ago = "UPDATE events SET at = at - 24 * 3600 * 1000";
    rusqlite::Connection::open(database).unwrap().execute(a_day_ago, []).unwrap();

    project.leave_note("go");
    list(&project, &[("c", "Work.")]);
    project.run(&[]).expect(0).says("Round 1 of r");
    assert_eq!(project.status()["tokens"], 200);
    assert!(project.status()["seconds"].as_f64().unwrap() < 3600.0);
    assert_eq!(sorted(project.note("delivered")), ["a main", "b main", "c main"]);
}

#[test]
fn a_limit_counts_only_new_items() {
    let project = project("");
    list(&project, &[("a", "Work."), ("b", "Work."), ("c", "Work.")]);
    for item in ["a", "b", "c"] {
        project.run(&["--limit", "1"]).expect(0);
        assert_eq!(turns(&project), [item]);
    }
}

#[test]
fn an_item_builds_on_its_need_until_that_is_merged() {
    let project = project("");
    let item = |id, needs: &[&str]| json!({ "id": id, "text": "Work.", "needs": needs });
    let run = |items: Value| project.beside("notes/items", &items.to_string()).run(&[]).expect(0);
    run(json!([item("a", &[])]));
    project.commit("today.txt", "");
    run(json!([item("a", &[]), item("b", &["a"])]));
    assert_eq!(project.tip("fix/b~"), project.tip("fix/a"));
    project.sh("git merge -q --squash fix/a; git commit -qm Squashed");
    run(json!([item("c", &["a"])]));
    assert_eq!(project.tip("fix/c~"), project.tip("main"));
    assert_eq!(project.note("delivered"), ["a main", "b fix/a", "c main"]);

    // The old branch is still there, and only moves forward.
    let old = project.tip("fix/a");
    list(&project, &[("a", "Work.")]);
    project.run(&["--redo", "fix[a]"]).expect(0);
    assert_eq!(project.git(&["merge-base", &old, "fix/a"]), old);
    assert_eq!(project.git(&["diff", "--name-only", "main...fix/a"]), "fix[a].txt");
}

#[test]
fn the_record_keeps_only_the_name_of_an_item_that_is_merged() {
    let project = project("");
    project.add_origin();
    let mut sizes = Vec::new();
    for round in 0..7 {
        let id = format!("item{round}");
        list(&project, &[(&*id, "Work."), ("item0", "Work.")][..1 + usize::from(round > 0)]);
        project.run(&["--remote", "origin"]).expect(0);
        project.sh(&format!("git merge -q --squash fix/{id}; git commit -qm Squashed; git -C ../origin branch -qD fix/{id}"));
        let added: usize = project.sh("git -C ../origin rev-list refs/orchestrate/_state/r | sed s/$/:events.jsonl/ | git -C ../origin cat-file --batch").len();
        let refs = project.git(&["-C", "../origin", "for-each-ref"]).lines().count();
        sizes.push((added, refs, project.sh("ls .git/orchestrate/runs/r/tasks").lines().count()));
    }
    assert_eq!(turns(&project).len(), 7);
    let (early, late) = (sizes[3], sizes[6]);
    assert!(late.0 < early.0 * 11 / 10 && (late.1, late.2) == (early.1, early.2), "{sizes:?}");
    assert_eq!(project.git(&["-C", "../origin", "branch", "--list", "fix/*"]), "");
}

#[test]
fn a_review_that_is_open_and_an_item_of_the_queue_outlast_their_round() {
    let project = project("defaults.review = 'user'\ndeliver.on_wait = 'echo told >> $NOTES/told'");
    list(&project, &[("a", "Work.")]);
    project.run(&[]).expect(3);
    project.orchestrate(&["queue", "add", "Look at this", "--run", "r"]).expect(0);
    project.run(&[]).expect(3).says("Look at this");
    project.orchestrate(&["approve", "r", "fix[a]"]).expect(0);
    project.commit("today.txt", "").run(&[]).expect(0).says("Round 3 of r");
    assert_eq!((turns(&project), project.note("told").len()), (vec!["a".into()], 1));
    assert_eq!(project.tip("fix/a~"), project.tip("main"));
    assert_eq!(project.status()["queue"].as_array().unwrap().len(), 1);
}

#[test]
fn the_open_branches_of_earlier_rounds_can_be_rebased() {
    let project = project("");
    for id in ["a", "b"] {
        list(&project, &[(id, "Work.")]);
        project.run(&[]).expect(0);
        project.commit(&format!("after-{id}"), "");
    }
    project.orchestrate(&["rebase", "r"]).expect(0);
    assert_eq!(
        [project.tip("fix/a~"), project.tip("fix/b~")],
        [project.tip("main"), project.tip("main")]
    );
    project.run(&[]).expect(0);
    assert_eq!((turns(&project).len(), project.note("delivered").len()), (2, 4));
}

#[test]
fn a_rebase_does_not_bring_back_what_was_taken_out_of_an_earlier_base() {
    let project = project("");
    list(&project, &[("a", "Work.")]);
    project.commit("regretted", "").run(&[]).expect(0);
    project.sh("git reset -q --hard HEAD~");
    project.commit("today", "").run(&[]).expect(0);
    project.orchestrate(&["rebase", "r"]).expect(0);
    assert_eq!(project.tip("fix/a~"), project.tip("main"));
}

#[test]
fn a_round_does_not_start_from_the_branch_of_one_of_its_tasks() {
    let project = project("");
    list(&project, &[("a", "Work.")]);
    project.run(&[]).expect(0);
    project.sh("git switch -q fix/a");
    project.run(&[]).expect(2).says("would start from fix/a");
    project.run(&["--base", "main"]).expect(0);
    assert_eq!(project.status()["earlier_tasks"][0]["branch"], "fix/a");
}

#[test]
fn a_clone_that_has_none_of_the_branches_can_rebase_them() {
    let project = project("deliver.feedback = 'cat $NOTES/comments'");
    list(&project, &[("a", "Work.")]);
    project.add_origin().beside("notes/comments", r#"[{"id": 1, "text": "More"}]"#);
    let in_new_clone = |command: &str| {
        project.commit(&project.tip("main"), "").sh(&format!(
            "git push -q origin main; rm -rf ../new; git clone -q --depth 1 file://$PWD/../origin ../new
             cd ../new; '{BINARY}' {command} --remote origin --agents ../agents.toml"
        ))
    };
    for command in ["run ../plan.toml --id r", "run ../plan.toml --id r", "rebase r"] {
        in_new_clone(command);
    }
    assert_eq!(project.git(&["-C", "../origin", "rev-parse", "fix/a~2"]), project.tip("main"));
}

#[test]
fn it_needs_a_branch_for_each_task() {
    let project = Project::new();
    project.plan("recurring = true\ntasks.a.run = 'true'").run(&[]).expect(2).says("per-task");
}
