//! A task's attempts: the brief, the audit, the checks, feedback, and what must not pass for success.

use serde_json::json;

use crate::support::*;

/// Runs tasks that are each an id, its keys and its agent's steps, with no retries.
fn run_tasks<'a>(
    project: &Project,
    tasks: impl IntoIterator<Item = (&'a str, &'a str, &'a str)>,
) -> Output {
    let mut plan = "[defaults]\nprompt = 'p'\nretries = 0\n".to_owned();
    let mut script = String::new();
    for (id, keys, steps) in tasks {
        plan += &format!("[tasks.{id}]\n{keys}\n");
        script += &format!("[[turn]]\ntask = '{id}'\nsteps = [{steps}]\n");
    }
    project.plan(&plan).script(&script).run(&["-j", "2"])
}

/// Each task, given as for `run_tasks`, must fail with its reason and land nothing.
#[track_caller]
fn assert_all_fail(project: &Project, tasks: &[(&str, &str, &str, &str)]) {
    run_tasks(project, tasks.iter().map(|&(id, keys, steps, _)| (id, keys, steps))).expect(1);
    let status = project.status();
    for (task, (id, _, _, reason)) in status["tasks"].as_array().unwrap().iter().zip(tasks) {
        assert_eq!((&task["id"], &task["status"]), (&json!(id), &json!("failed")));
        assert_contains(&task["error"], reason);
    }
    assert_eq!(project.landed_tasks(), [""; 0]);
}

#[test]
fn the_audit_catches_what_an_agent_does_straight_on_disk() {
    let project = Project::new();
    project.commit("ci/run", "check\n").commit(".gitignore", "*.log\n");
    let (ci, protected) = ("protect = 'ci/**'", "protected files: ci/");
    assert_all_fail(
        &project,
        &[
            ("idle", "verify = 'true'", "{ say = 'Done.' }", "no changes"),
            ("only_ignored", "", "{ shell = 'touch a.log' }", "no changes"),
            ("edits", ci, "{ shell = 'echo more >> ci/run; touch fine' }", protected),
            ("adds", ci, "{ shell = 'touch ci/.hidden' }", protected),
            ("deletes", ci, "{ shell = 'rm -r ci' }", protected),
            ("renames", ci, "{ shell = 'mv ci/run moved' }", protected),
            ("chmods", ci, "{ shell = 'chmod +x ci/run' }", protected),
            ("hides", ci, "{ shell = 'echo ci >> .gitignore; echo > ci/run' }", protected),
            ("strays", "writes = '*.md'", "{ shell = 'touch a.md ci/b.md' }", "`writes`: ci/b.md"),
            ("both", "writes = 'ci'\nprotect = 'ci/run'", "{ shell = 'rm ci/run' }", protected),
            ("reader", "changes = 'none'", "{ shell = 'touch note' }", "note"),
            ("forgets", "outputs = ['a', 'b']", "{ shell = 'touch a' }", "missing: b"),
            ("no_glob", "outputs = '*.md'", "{ shell = 'touch a' }", "missing: *.md"),
            ("empty", "outputs = 'out'", "{ shell = 'touch a; mkdir out' }", "empty folders"),
            ("red", "verify = ['true', 'echo why; false']", "{ shell = 'touch a' }", "why"),
            ("command", "run = 'rm ci/run'\nprotect = 'ci'", "", protected),
            ("command_idle", "run = 'true'\nchanges = 'required'", "", "no changes"),
        ],
    );
}

#[test]
fn an_output_that_is_a_dangling_link_is_missing() {
    let task = ("a", "outputs = 'out'", "{ shell = 'ln -s nowhere out' }", "missing: out");
    assert_all_fail(&Project::new(), &[task]);
}

#[test]
fn a_check_sees_the_work_as_a_commit() {
    let project = Project::new();
    let tasks = [
        ("tidy", "verify = 'git diff --exit-code'", "{ shell = 'echo more >> README.md' }"),
        ("untidy", "verify = '! git grep TODO'", "{ shell = 'echo TODO > new' }"),
    ];
    run_tasks(&project, tasks).expect(1);
    assert_eq!(project.landed_tasks(), ["tidy"]);
}

#[test]
fn a_reply_starts_a_new_line_after_a_thought() {
    let steps = "{ shell = 'touch a' }, { say = 'Let me think.' },
        { update = { sessionUpdate = 'agent_thought_chunk', content = { type = 'text', text = 'Hm' } } },
        { say = 'BLOCKED: Which one?' }";
    run_tasks(&Project::new(), [("a", "", steps)]).expect(3).says("Which one?");
}

#[test]
fn work_within_its_bounds_lands() {
    let project = Project::new();
    let page = "writes = 'app/[id]/a b.tsx'\noutputs = ['app/[id]/a b.tsx', './app/', 'README.md']";
    let tasks = [
        ("page", page, "{ write = 'app/[id]/a b.tsx', text = '' }"),
        ("optional", "changes = 'optional'", "{ say = 'Nothing needed.' }"),
        ("reader", "changes = 'none'", "{ say = 'It looks right.' }"),
        ("littering", "verify = 'touch litter'\nwrites = 'a'", "{ shell = 'touch a' }"),
        ("quoting", "", "{ shell = 'touch b' }, { say = '401 Unauthorized is now the answer.' }"),
        ("explaining", "changes = 'none'", "{ say = 'It gives 429 Too Many Requests.' }"),
        ("fenced", "", "{ shell = 'touch c' }, { say = \"```\\nBLOCKED: a log line\\n```\" }"),
    ];
    run_tasks(&project, tasks).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a", "app/[id]/a b.tsx", "b", "c"]);
    assert_eq!(project.landed_tasks().len(), 4);
    assert!(project.task("reader")["commit"].is_null());
}

#[test]
fn only_end_turn_with_evidence_is_success() {
    let reasons = ["max_tokens", "max_turn_requests", "refusal", "cancelled", "novel"];
    let steps = reasons.map(|reason| format!("{{ shell = 'touch a' }}, {{ stop = '{reason}' }}"));
    let mut tasks: Vec<_> =
        reasons.iter().zip(&steps).map(|(&reason, steps)| (reason, "", &**steps, reason)).collect();
    let error = "{ shell = 'touch a' },
        { error = { code = -32603, message = 'Internal error', data = { why = 'bad wiring' } } }";
    tasks.extend([
        ("silent", "changes = 'none'", "", "no reply"),
        ("errs", "", error, "bad wiring"),
    ]);
    assert_all_fail(&Project::new(), &tasks);
}

#[test]
fn an_outage_given_as_the_reply_is_no_success_and_costs_no_retry() {
    for reply in ["Invalid API key. Please run /login", "429 Too Many Requests"] {
        let project = Project::new();
        project.plan("tasks.a = { prompt = 'p', retries = 0 }");
        project.script(&format!("[[turn]]\nsteps = [{{ say = '{reply}' }}]"));
        project.run(&["--wait-quota", "0s"]).expect(3).says(reply);
        project.script("[[turn]]\nsteps = [{ shell = 'touch a' }]");
        project.orchestrate(&["resume"]).expect(0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_turn_left_running_is_ended_before_its_work_is_checked() {
    let project = Project::new();
    let steps = r#"{ shell = 'touch a; sleep 600 & echo $! > "$NOTES/pid"' }"#;
    let keys = r#"verify = '! kill -0 $(cat "$NOTES/pid")'"#;
    run_tasks(&project, [("a", keys, steps)]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a"]);
}

#[test]
fn a_finding_goes_back_to_the_same_session_with_the_check_s_output() {
    let project = Project::new();
    project.plan(
        "[tasks.a]
        prompt = 'The brief.'
        protect = 'README.md'
        verify = 'touch litter; grep good a || { echo saw $(cat a) >&2; exit 1; }'",
    );
    project.script(
        r#"turn = [
          { when = 'saw bad', steps = [{ shell = 'test ! -e litter && echo good > a' }] },
          { when = 'protected files', steps = [{ write = 'README.md', text = "A project\n" }] },
          { steps = [{ shell = 'echo bad > a; rm README.md' }] },
        ]"#,
    );
    project.run(&[]).expect(0);
    let prompts = project.calls("a", "session/prompt");
    assert_eq!((prompts.len(), project.calls("a", "session/new").len()), (3, 1));
    assert!(prompts.iter().all(|prompt| prompt["sessionId"] == prompts[0]["sessionId"]));
    assert!(!prompts[2].to_string().contains("The brief."));
    let task = project.task("a");
    assert_eq!(json!([task["attempts"], task["error"]]), json!([3, null]));
    assert_eq!(task["ref"], "refs/orchestrate/_work/r/a/3");
    assert_eq!(project.git(&["show", "refs/orchestrate/_work/r/a/1:a"]), "bad");
    assert_eq!(project.landed_files(), ["README.md", "a"]);
    assert_eq!(project.landed_tasks(), ["a"]);
}

#[test]
fn retries_are_bounded_and_a_failure_skips_only_what_needs_it() {
    let project = Project::new();
    project.script("[[turn]]\nsteps = [{ shell = 'touch {task}' }]").plan(
        "[tasks]
        usual = { prompt = 'p', verify = 'false' }
        brief = { prompt = 'p', verify = 'exit 2', retries = 1 }
        child = { prompt = 'p', needs = ['usual', 'free'] }
        grandchild = { prompt = 'p', needs = 'child' }
        free = { prompt = 'p' }",
    );
    project.run(&[]).expect(1);
    for (id, status, attempts) in [
        ("usual", "failed", 3),
        ("brief", "failed", 2),
        ("child", "skipped", 0),
        ("grandchild", "skipped", 0),
        ("free", "done", 1),
    ] {
        let task = project.task(id);
        assert_eq!(json!([task["status"], task["attempts"]]), json!([status, attempts]), "{id}");
        assert_eq!(project.prompts(id).len(), attempts);
    }
    assert_eq!(project.landed_tasks(), ["free"]);
}

#[test]
fn a_blocked_task_pauses_the_run_until_its_prompt_has_the_answer() {
    let project = Project::new();
    let plan = |prompt: &str, other: &str| {
        format!(
            "[tasks]
            a = {{ prompt = '{prompt}' }}
            after = {{ run = 'test -e begun', needs = 'a' }}
            free = {{ run = 'touch free' }}
            other = {{ run = '{other}', retries = 0 }}"
        )
    };
    project.plan(&plan("Pick one.", "false")).script(
        r#"turn = [
          { when = 'Use SQLite', steps = [{ shell = 'touch chosen' }] },
          { steps = [{ shell = 'touch begun' }, { say = "I looked.\nBLOC" }, { say = 'KED: Which database?' }] },
        ]"#,
    );
    project.run(&[]).expect(3).says("Which database?");
    let states = ["a", "after", "free", "other"].map(|id| project.task(id)["status"].take());
    assert_eq!(states, ["blocked", "pending", "done", "failed"]);
    assert_contains(&project.task("a")["error"], "Which database?");
    project.orchestrate(&["resume"]).expect(3);
    assert_eq!((project.prompts("a").len(), &project.status()["status"]), (1, &json!("paused")));

    project.plan(&plan("Use SQLite.", "true")).run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "begun", "chosen", "free"]);
}

#[test]
fn a_command_needs_no_agent_and_starts_clean_each_time() {
    let project = Project::new();
    project.beside("agents.toml", "agents.gone.command = 'no-such-agent'").plan(
        r#"[tasks.a]
        run = '''test ! -e made && touch made && cat && echo BLOCKED: not an agent
            echo >> "$NOTES/tries"; test -e made && [ $(wc -l < "$NOTES/tries") -eq 2 ]'''"#,
    );
    project.run(&[]).expect(0);
    let task = project.task("a");
    assert_eq!(json!([task["agent"], task["attempts"], task["tokens"]]), json!([null, 2, null]));
    assert_eq!(project.landed_files(), ["README.md", "made"]);
}

#[test]
fn a_command_that_fails_or_never_ends_fails_its_task() {
    assert_all_fail(
        &Project::new(),
        &[
            ("exits", "run = 'touch a; echo because; exit 4'", "", "because"),
            ("killed", "run = 'kill -9 $$'", "", "KILL"),
            ("hangs", "run = 'sleep 600'\ntimeout = '200ms'", "", "timed out"),
            ("check", "run = 'true'\nverify = 'sleep 600'\ntimeout = '1s'", "", "timed out"),
        ],
    );
}

#[test]
fn commands_are_told_their_run_task_branch_and_base() {
    let project = Project::new();
    let record = "echo $ORCHESTRATE_RUN $ORCHESTRATE_TASK $ORCHESTRATE_BRANCH $ORCHESTRATE_BASE";
    project.plan(&format!(
        r#"tasks.a.run = 'touch a'
        [tasks."b c"]
        needs = 'a'
        run = '{record} > b'
        verify = '{record} >> "$NOTES/seen"; git diff --name-only $ORCHESTRATE_BASE >> "$NOTES/seen"'"#
    ));
    project.run(&[]).expect(0);
    let expected = format!("r b c orchestrate/r {}", project.task("a")["commit"].as_str().unwrap());
    assert_eq!(project.landed("b"), expected);
    let seen = project.note("seen");
    assert_eq!(seen[..2], [expected.as_str(), "b"]);
    // In the final check, the base is that of the whole run.
    let base = project.git(&["rev-parse", "HEAD"]);
    assert_eq!(seen[2..], [format!("r b c orchestrate/r {base}").as_str(), "a", "b"]);
}

#[test]
fn the_brief_says_all_that_an_agent_needs_and_never_names_the_checkout() {
    let project = Project::new();
    project.commit("GUIDE.md", "The guide's own text").agents("instructions = 'Be terse.'").plan(
        r#"goal = 'Ship the login'
        tasks.schema = { prompt = 'p', outputs = 'schema.sql', verify = 'test -e schema.sql' }
        tasks.page = { run = 'true', needs = 'schema', title = 'Draw the page' }
        [tasks.api]
        needs = 'schema'
        prompt = 'Implement {{braces}} and ${this}.'
        read_first = 'GUIDE.md'
        writes = 'src/**'
        protect = 'src/frozen'
        outputs = 'src/api'
        verify = 'test -e src/api'"#,
    );
    project.script(
        r#"turn = [
          { task = 'api', steps = [{ write = 'src/api', text = '' }] },
          { steps = [{ shell = 'touch schema.sql' }, { say = """
Summary: One users table.
Files: invented.sql
Open questions: Soft deletes?
Verified: ran 99 tests""" }] },
        ]"#,
    );
    project.run(&[]).expect(0);
    let brief = &project.prompts("api")[0];
    for part in [
        "Implement {{braces}} and ${this}.",
        "Ship the login",
        "Be terse.",
        "GUIDE.md",
        "worktree",
        "we commit",
        "stash",
        "src/**",
        "src/frozen",
        "test -e src/api",
        "One users table.",
        "schema.sql",
        "Soft deletes?",
        "passed: test -e schema.sql",
        "not confirmed: ran 99 tests",
        "Draw the page",
        "BLOCKED:",
    ] {
        assert_contains(brief, part);
    }
    for part in ["The guide's own text", "invented.sql", project.repo.to_str().unwrap()] {
        assert!(!brief.contains(part), "{part:?} is in:\n{brief}");
    }
}

#[test]
fn the_brief_and_feedback_stay_bounded_and_name_every_need() {
    let project = Project::new();
    let needs: Vec<_> = (0..12).map(|number| format!("need{number}x")).collect();
    let tasks: String = needs.iter().map(|id| format!("tasks.{id}.changes = 'none'\n")).collect();
    project.plan(&format!(
        "defaults.prompt = 'p'\n{tasks}[tasks.last]\nneeds = {}\nretries = 1\nchanges = 'none'
        verify = 'echo first error; yes filler | head -n 200000; echo verdict; false'",
        json!(needs)
    ));
    project.script(&format!("[[turn]]\nsteps = [{{ say = '{}' }}]", "word ".repeat(20_000)));
    project.run(&["-j", "2"]).expect(1);
    let prompts = project.prompts("last");
    assert!(prompts.iter().all(|prompt| prompt.len() < 32 << 10));
    needs.iter().for_each(|id| assert_contains(&prompts[0], id));
    assert_contains(&prompts[1], "first error\n");
    assert_contains(&prompts[1], "\nverdict");
}

#[test]
fn a_check_that_passed_thanks_to_an_ignored_file_does_not_exit_0() {
    let project = Project::new();
    project.commit(".gitignore", "built\n");
    let task = ("a", "verify = 'test -e built'", "{ shell = 'touch a built' }");
    run_tasks(&project, [task]).expect(1).says("test -e built");
    assert_eq!(project.status()["status"], "failed");
    project.orchestrate(&["resume"]).expect(1);
}

#[test]
fn a_later_task_that_breaks_an_earlier_check_does_not_exit_0() {
    let project = Project::new();
    let tasks = [
        ("a", "verify = 'grep good a'", "{ shell = 'echo good > a' }"),
        ("b", "needs = 'a'\nverify = 'true'", "{ shell = 'echo bad > a' }"),
    ];
    run_tasks(&project, tasks).expect(1).says("grep good a");
    project.run(&[]).expect(1);
}
