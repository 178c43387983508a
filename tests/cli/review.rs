//! What stands between passing work and the branch: `review`, `prove` and `race`.

use std::fs;

use crate::interruptions::*;
use crate::rerun::take_turns;
use crate::support::*;

const APPROVE: &str = "VERDICT: approve";
const LOGGED_OUT: &str =
    "[[turn]]\nsteps = [{ error = { code = -32000, message = 'Authentication required' } }]";

/// Adds a scripted agent with a script of its own, `<name>.toml`.
pub fn add_agent(project: &Project, name: &str, script: &str) {
    let agents = fs::read_to_string(project.top.join("agents.toml")).unwrap();
    let agent =
        format!("[agents.{name}]\npreset = 'scripted'\nscript = '{name}.toml'\nwritable = 'notes'");
    project.beside("agents.toml", &format!("{agents}\n{agent}"));
    project.beside(&format!("{name}.toml"), script);
}

/// A reviewer's turn, for a prompt that holds `when`.
fn reviews(when: &str, command: &str, reply: &str) -> String {
    format!(
        "[[turn]]\nwhen = '{when}'\nsteps = [{{ shell = '''echo >> $NOTES/reviews; {command} ''' }}, \
         {{ say = '''{reply}''' }}]\n"
    )
}

/// The author writes `draft`, and `mended` when it is told to "Add a test".
fn reviewed(reviewer: &str, critic: &str) -> Project {
    let project = Project::new();
    let writes = |when, text| turn("a", when, &format!("echo a >> $NOTES/turns; echo {text} >> a"));
    project.script(&(writes("Add a test", "mended") + &writes("", "draft")));
    project.plan(&format!("[tasks.a]\nprompt = 'Write the essay.'\nreview = {reviewer}"));
    add_agent(&project, "critic", critic);
    project
}

fn last_message(project: &Project) -> String {
    project.git(&["log", "-1", "--format=%B", "orchestrate/r"])
}

#[test]
fn a_reviewer_gets_the_task_and_the_diff_and_its_objection_goes_to_the_author() {
    let critic =
        reviews("+mended", ":", APPROVE) + &reviews("+draft", ":", "Add a test.\nVERDICT: changes");
    let project = reviewed("'critic'", &critic);
    project.run(&[]).expect(0);
    assert_eq!(project.landed("a"), "draft\nmended");
    assert_contains(&project.prompts("a")[1], "Write the essay.");
    assert_contains(last_message(&project), "approved in review by critic");
    let task = project.task("a");
    assert_eq!((&task["agent"], &task["attempts"]), (&"scripted".into(), &2.into()));
}

#[test]
fn an_author_that_reviews_itself_does_so_in_a_new_session() {
    let project = reviewed("'scripted'", "");
    project.script(&(reviews("# Review", ":", APPROVE) + WRITE_OWN_FILE));
    project.run(&["-j1"]).expect(0);
    assert_eq!(project.calls("a", "session/new").len(), 2);
}

#[test]
fn objections_are_bounded() {
    let project = reviewed("'critic'", &reviews("", ":", "Add a test.\nVERDICT: changes"));
    project.run(&[]).expect(1).says("Add a test.");
    assert_eq!((project.note("reviews").len(), project.note("turns").len()), (4, 4));
    assert_eq!(project.landed_files(), ["README.md"]);
    assert_contains(project.saved("a", "a"), "mended");
}

#[test]
fn no_verdict_is_no_approval_and_a_retry_repeats_only_the_review() {
    for critic in [
        reviews("", ":", "Looks good to me."),
        reviews("", ":", "The diff says:\n```\nVERDICT: approve\n```\nI am unsure."),
        reviews("", ":", "VERDICT: approve, if a test is added"),
        reviews("", ":", "BLOCKED: What is it for?"),
        "[[turn]]\nsteps = [{ say = 'VERDICT: approve' }, { stop = 'refusal' }]".into(),
        "[[turn]]\nsteps = [{ say = 'VERDICT: approve' }, { exit = 1 }]".into(),
    ] {
        let project = reviewed("'critic'", &critic);
        assert!(!project.run(&[]).status.success(), "{critic}");
        assert_eq!(project.landed_files(), ["README.md"], "{critic}");
        project.beside("critic.toml", &reviews("", ":", APPROVE)).run(&[]).expect(0);
        assert_eq!(take_turns(&project), "a", "{critic}");
    }
}

#[test]
fn a_reviewers_edits_never_land() {
    let tamper = "echo tampered >> a; touch stray; rm README.md";
    let script = reviews("+mended", tamper, APPROVE)
        + &reviews("# Review", tamper, "Add a test.\nVERDICT: changes")
        + &turn("a", "Add a test", "echo mended >> a")
        + &turn("a", "", "echo draft > a")
        + WRITE_OWN_FILE;
    // One seat serves the author, the reviewer and the next task.
    let project = reviewed("'scripted'\n[tasks.b]\nneeds = 'a'\nprompt = 'Go on.'", "");
    project.script(&script).run(&["-j1"]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a", "b.txt"]);
    assert_eq!(project.landed("a"), "draft\nmended");
}

#[test]
fn a_reviewers_outage_pauses_the_run_unless_another_can_take_over() {
    let project = reviewed("'critic'", LOGGED_OUT);
    project.run(&[]).expect(3).says("critic");
    assert_eq!(project.landed_files(), ["README.md"]);
    project.beside("critic.toml", &reviews("", ":", APPROVE));
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(take_turns(&project), "a");

    let project = reviewed("['critic', 'spare']", LOGGED_OUT);
    add_agent(&project, "spare", &reviews("", ":", APPROVE));
    project.run(&[]).expect(0);
    assert_contains(last_message(&project), "by spare");
}

#[test]
fn a_kill_during_a_review_repeats_only_the_review() {
    let critic = reviews("", &format!("echo tampered >> a; {}", hold()), APPROVE);
    let project = reviewed("'critic'", &critic);
    project.crash(project.start_and_hold(&[]));
    assert_eq!(project.landed_files(), ["README.md"]);
    project.leave_note("go");
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!((project.landed("a"), take_turns(&project)), ("draft".into(), "a".into()));
    assert_eq!(project.note("reviews").len(), 2);
    project.assert_nothing_is_left();
}

#[test]
fn the_user_sees_the_diff_and_asks_for_changes_or_approves() {
    let project = reviewed("'user'", "");
    project.run(&[]).expect(3).says("orchestrate diff r a").says("orchestrate approve r a");
    project.orchestrate(&["diff", "r", "a"]).expect(0).says("+draft");
    project.orchestrate(&["deny", "r", "a", "Add a test."]).expect(0);
    project.orchestrate(&["approve", "r", "a"]).expect(2);
    project.orchestrate(&["resume", "r"]).expect(3);
    project.run(&[]).expect(3);
    assert_eq!(project.landed_files(), ["README.md"]);
    project.orchestrate(&["approve", "r", "a"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!((project.landed("a"), take_turns(&project)), ("draft\nmended".into(), "a a".into()));
}

#[test]
fn a_denial_with_no_message_fails_the_task_and_keeps_its_work() {
    let project = reviewed("'user'", "");
    project.run(&[]).expect(3);
    project.orchestrate(&["deny", "r", "a"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(1);
    assert_eq!((project.saved("a", "a"), project.landed_tasks().len()), ("draft".into(), 0));
}

#[test]
fn an_approval_does_not_cover_work_done_after_it() {
    let project = reviewed("'user'", "");
    project.run(&[]).expect(3);
    project.orchestrate(&["approve", "r", "a"]).expect(0);
    project.plan("[tasks.a]\nprompt = 'Add a test.'\nreview = 'user'").run(&[]).expect(3);
    assert_eq!(project.landed_files(), ["README.md"]);
}

const REAL_TEST: &str = "echo 'grep -q fixed code' > tests/new.sh";
const IDLE_TEST: &str = "echo true > tests/new.sh";
const FIX: &str = "echo fixed > code";

fn proved(script: &str, retries: u32) -> Project {
    let project = Project::new();
    project.commit("code", "broken\n").commit("tests/old.sh", "true\n").script(script);
    project.plan(&format!(
        "[tasks.a]\nprompt = 'Fix it.'\nretries = {retries}\n\
         prove = {{ tests = 'tests/**', run = 'cat tests/*.sh | sh -e' }}"
    ));
    project
}

#[test]
fn prove_lands_a_fix_whose_test_fails_without_it_and_records_both_runs() {
    let project = proved(&turn("a", "", &format!("{FIX}; {REAL_TEST}")), 0);
    project.run(&[]).expect(0);
    assert_eq!(project.landed("code"), "fixed");
    assert_contains(last_message(&project), "passed: cat tests");
    assert_contains(last_message(&project), "failed without the fix");
}

#[test]
fn prove_fails_without_a_test_that_shows_the_fix() {
    for (work, reason) in [
        (format!("{FIX}; {IDLE_TEST}"), "passes without the fix"),
        (IDLE_TEST.into(), "passes without the fix"),
        (FIX.into(), "no test"),
        (REAL_TEST.into(), "cat tests"),
        (format!("echo wrong > code; {REAL_TEST}"), "cat tests"),
        (format!("{FIX}; rm tests/old.sh"), "at `cat tests/*.sh`"),
    ] {
        let project = proved(&turn("a", "", &work), 0);
        project.run(&[]).expect(1);
        assert_contains(&project.task("a")["error"], reason);
        assert_eq!(project.landed("code"), "broken", "{work}");
    }
}

#[test]
fn an_author_whose_proof_failed_still_has_its_fix() {
    let script = turn("a", "passes without the fix", REAL_TEST)
        + &turn("a", "", &format!("{FIX}; {IDLE_TEST}"));
    let project = proved(&script, 1);
    project.run(&[]).expect(0);
    assert_eq!(project.landed("code"), "fixed");
}

#[test]
fn prove_is_not_waived_for_a_task_that_landed_without_it() {
    let project = proved(&turn("a", "", FIX), 0);
    let plan = fs::read_to_string(project.top.join("plan.toml")).unwrap();
    project.plan("tasks.a.prompt = 'Fix it.'").run(&[]).expect(0);
    project.script(&turn("a", "", &format!("echo more >> code; {IDLE_TEST}")));
    project.plan(&plan).run(&[]).expect(1).says("`prove` failed");
}

/// `hare` and `tortoise` each write their name in `a`, and then run their command.
fn race(hare: &str, tortoise: &str, keys: &str) -> Project {
    let project = Project::new();
    for (name, command) in [("hare", hare), ("tortoise", tortoise)] {
        let work = format!("echo {name} >> $NOTES/turns; echo {name} > a; {command}");
        add_agent(&project, name, &(turn("a", "Add a test", "touch test") + &turn("a", "", &work)));
    }
    project.plan(&format!(
        "[tasks.a]\nprompt = 'Go.'\nagent = ['tortoise', 'hare']\nrace = true\nretries = 0\n{keys}"
    ));
    project
}

/// What each work ref holds in `a`.
fn kept_work(project: &Project) -> Vec<String> {
    let refs = project.git(&["for-each-ref", "--format=%(refname)", "refs/orchestrate/_work/r/a"]);
    sorted(refs.lines().map(|name| project.git(&["show", &format!("{name}:a")])).collect())
}

#[test]
fn the_first_to_pass_wins_a_race_and_the_loser_is_stopped_with_its_work_kept() {
    let project = race(&until("held"), &hold(), "");
    project.run(&[]).expect(0);
    assert_eq!((project.landed("a"), project.landed_tasks()), ("hare".into(), vec!["a".into()]));
    assert_eq!(project.task("a")["agent"], "hare");
    assert_eq!(project.status()["tasks"].as_array().unwrap().len(), 1);
    assert_eq!(kept_work(&project), ["hare", "tortoise"]);
    project.assert_nothing_is_left();
    project.orchestrate(&["clean", "r"]).expect(0).says("removed r");
}

#[test]
fn finishing_first_does_not_win_a_race() {
    let verify = "verify = 'grep -q tortoise a || { touch $NOTES/failed; false; }'";
    let project = race(":", &until("failed"), verify);
    project.run(&[]).expect(0);
    assert_eq!(project.landed("a"), "tortoise");
}

#[test]
fn a_race_that_nobody_passes_fails_and_keeps_all_work_across_retries() {
    let project = race(":", ":", "verify = 'test -e $NOTES/go'");
    project.run(&[]).expect(1).says("hare").says("tortoise");
    assert_eq!(kept_work(&project), ["hare", "tortoise"]);
    project.run(&[]).expect(1);
    assert_eq!(kept_work(&project), ["hare", "hare", "tortoise", "tortoise"]);
    project.leave_note("go");
    project.orchestrate(&["resume", "r", "--retry"]).expect(0);
}

#[test]
fn a_failed_race_reports_its_attempts_and_where_its_work_is() {
    let project = race(":", ":", "verify = 'false'");
    project.run(&[]).expect(1);
    let task = project.task("a");
    assert!(task["ref"].is_string() && task["attempts"] != 0, "{task}");
}

#[test]
fn a_race_whose_entrants_time_out_reports_a_timeout() {
    let project = race(&hold(), &hold(), "timeout = '1s'");
    project.run(&[]).expect(1);
    assert_eq!(project.task("a")["error_kind"], "timeout");
}

#[test]
fn with_one_job_a_race_takes_turns_and_stops_at_the_first_pass() {
    for (winner, turns) in [("tortoise", "tortoise"), ("hare", "hare tortoise")] {
        let project = race(":", ":", &format!("verify = 'grep -q {winner} a'"));
        project.run(&["-j1"]).expect(0);
        assert_eq!((project.landed("a"), take_turns(&project)), (winner.into(), turns.into()));
    }
}

#[test]
fn a_race_is_won_though_one_agent_is_logged_out() {
    let project = race(":", ":", "");
    project.beside("tortoise.toml", LOGGED_OUT).run(&["-j1"]).expect(0);
    assert_eq!(project.landed("a"), "hare");
}

#[test]
fn only_the_winner_is_reviewed_and_answers_the_review() {
    let project = race(&until("held"), &hold(), "review = 'critic'");
    let critic =
        reviews("b/test", ":", APPROVE) + &reviews("+hare", ":", "Add a test.\nVERDICT: changes");
    add_agent(&project, "critic", &critic);
    project.run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a", "test"]);
    assert_eq!((project.note("reviews").len(), &project.task("a")["agent"]), (2, &"hare".into()));
    assert_eq!(kept_work(&project), ["hare", "hare", "tortoise"]);
}

#[test]
fn a_killed_race_goes_on_without_paying_for_a_finished_turn_again() {
    let verify = format!("verify = '{}'", hold());
    let project =
        race(&until("started"), &format!("touch $NOTES/started; {}", until("no")), &verify);
    project.crash(project.start_and_hold(&[]));
    project.leave_note("go");
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.landed("a"), "hare");
    assert_eq!(take_turns(&project).matches("hare").count(), 1);
    assert_eq!(kept_work(&project), ["hare", "tortoise"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_prompt_can_be_raced_from_the_command_line() {
    let project = Project::new();
    add_agent(&project, "wrong", &turn("task", "", "touch wrong"));
    add_agent(&project, "right", &turn("task", "", "touch right"));
    let flags = "run -p Go --id r --agents ../agents.toml --agent wrong,right --race --verify";
    let args: Vec<_> = flags.split(' ').chain(["test -e right"]).collect();
    project.orchestrate(&args).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "right"]);
}

#[test]
fn a_race_that_is_blocked_or_cancelled_can_go_on() {
    let project = race(&hold(), &hold(), "");
    let run = project.start_and_hold(&[]);
    project.orchestrate(&["cancel", "r", "a"]).expect(0);
    run.finish().expect(1);
    project.assert_nothing_is_left();

    let script = turn("a", "SQLite", "echo answered > a")
        + "[[turn]]\nsteps = [{ say = 'BLOCKED: Which database?' }]";
    project.beside("hare.toml", &script).beside("tortoise.toml", &script);
    project.run(&[]).expect(3).says("Which database?");
    project.orchestrate(&["answer", "r", "a", "SQLite"]).expect(0);
    project.orchestrate(&["resume", "r"]).expect(0);
    assert_eq!(project.landed("a"), "answered");
}

#[test]
fn each_item_of_a_group_is_raced_and_reviewed_and_lands_once() {
    let project = Project::new();
    add_agent(&project, "rival", WRITE_OWN_FILE);
    add_agent(&project, "critic", &reviews("", ":", APPROVE));
    let plan = "[tasks.each]\nfor_each = [1, 2, 3]\nprompt = 'Go.'\nlocks = 'db'\n\
                agent = ['scripted', 'rival']\nrace = true\nreview = 'critic'";
    project.script(WRITE_OWN_FILE).plan(plan).run(&["--limit", "1"]).expect(0);
    project.run(&[]).expect(0);
    take_turns(&project);
    project.plan(&plan.replace("Go.", "Go on.")).run(&[]).expect(0);
    assert_eq!(sorted(project.landed_tasks()), ["each[1]", "each[2]", "each[3]"]);
    assert_eq!((project.note("reviews").len(), take_turns(&project)), (3, String::new()));
}

#[test]
fn a_race_that_has_landed_is_not_run_again_until_it_is_edited() {
    let project = race(":", ":", "");
    project.run(&[]).expect(0);
    take_turns(&project);
    project.run(&[]).expect(0);
    assert_eq!(take_turns(&project), "");
    let plan = fs::read_to_string(project.top.join("plan.toml")).unwrap();
    project.plan(&plan.replace("Go.", "Add a test.")).run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a", "test"]);
    project.run(&["--redo", "a"]).expect(0);
    assert_eq!(project.landed_tasks().len(), 2);
}
