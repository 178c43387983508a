//! Agents that hang, die or hit a limit.

use serde_json::Value;

use crate::interruptions::*;
use crate::support::*;

const TASK: &str = "[tasks.a]\nprompt = 'Go.'\nretries = 0\n";

const RATE_LIMIT: &str = "{ error = { code = -32603, message = 'Internal error', \
                          data = { message = 'API Error: 429 rate_limit_error' } } }";

/// How Codex reports a failed request: a flag, the error as text, and a normal end of the turn.
const CODEX_ERROR: &str = "{ update = { sessionUpdate = 'session_info_update', \
     _meta = { codex = { threadStatus = { type = 'systemError' } } } } }, \
     { say = 'exceeded retry limit, last status: 429 Too Many Requests' }";

/// `first` plays `script`, or is `sh -c` of it. The usual scripted agent comes second.
fn with_first_agent(keys: &str, first_script: &str) -> Project {
    let project = Project::new();
    project.agents(&format!("[agents.first]\nwritable = 'notes'\n{keys}"));
    project.beside("first.toml", first_script).script(WRITE_OWN_FILE);
    project
}

fn scripted_first(script: &str) -> Project {
    with_first_agent("preset = 'scripted'\nscript = 'first.toml'", script)
}

/// In `command`, `answer JSON` answers the next request.
fn shell_first(command: &str, keys: &str) -> Project {
    let answer = r#"answer() {
        read -r line; id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},$1}"
    }"#;
    let script = format!("echo start >> $NOTES/starts; {answer}\n{command}");
    with_first_agent(&format!("command = 'sh'\nargs = ['-c', '''{script} ''']\n{keys}"), "")
}

const GREET: &str = r#"answer '"result":{"protocolVersion":1}'"#;

fn error_of(project: &Project, task: &str) -> String {
    project.task(task)["error"].as_str().unwrap_or_default().to_owned()
}

fn kinds(events: Vec<Value>) -> Vec<Value> {
    events.into_iter().map(|event| event["failure"]["kind"].clone()).collect()
}

#[test]
fn each_step_of_a_start_has_a_deadline_that_the_error_names() {
    std::thread::scope(|scope| {
        for (before, step) in [(":", "initialize"), (GREET, "session/new")] {
            scope.spawn(move || {
                let hangs = format!("{before}; echo stuck here >&2; cat > /dev/null");
                let project = shell_first(&hangs, "start_timeout = '2s'");
                project.plan(&format!("{TASK}agent = 'first'")).run(&[]).expect(1);
                assert_contains(error_of(&project, "a"), step);
                assert_contains(error_of(&project, "a"), "stuck here");
                project.assert_nothing_is_left();
            });
        }
    });
}

#[test]
fn an_agent_that_never_starts_is_given_up_and_the_others_go_on() {
    let project = shell_first("echo no such module >&2; exit 7", "");
    let alone = (0..8).map(|n| format!("[tasks.t{n}]\nprompt = 'Go.'\nagent = 'first'\n"));
    let plan = format!("{}{TASK}agent = ['first', 'scripted']", alone.collect::<String>());
    project.plan(&plan).run(&["-j", "1"]).expect(1);
    assert_eq!(project.landed_tasks(), ["a"]);
    assert_eq!(project.task("a")["attempts"], 1);
    assert!(project.note("starts").len() < 8, "it was started for every task");
    assert_contains(error_of(&project, "t7"), "no such module");
    assert_contains(error_of(&project, "t7"), " 7");
}

#[test]
fn a_failed_start_is_tried_again_and_costs_no_retry() {
    let then = format!("[ -e $NOTES/once ] && exec '{BINARY}' scripted $TEST_PROJECT/script.toml");
    let project = shell_first(&format!("{then}; touch $NOTES/once; exit 1"), "");
    project.plan(&format!("{TASK}agent = 'first'")).run(&[]).expect(0);
    assert_eq!(project.note("starts").len(), 2);
}

#[test]
fn a_turn_that_hangs_is_cancelled_and_its_files_are_kept() {
    let open_call = "{ update = { sessionUpdate = 'tool_call', toolCallId = '1', title = 'x' } }";
    let chatter = "{ say = '.' }, { sleep = 0.1 }, ".repeat(3000);
    let cases = [
        ("timeout = '2s'", chatter, "timed out after 2s"),
        ("timeout = '2s'", "{ run = 'sleep 600' }".into(), "timed out after 2s"),
        ("idle_timeout = '2s'", "{ sleep = 600 }".into(), "idle"),
        ("idle_timeout = '1s'", format!("{open_call}, {{ sleep = 600 }}"), "idle"),
        // It reads no cancel while it waits for its own command.
        ("idle_timeout = '2s'", "{ shell = 'trap \"\" TERM; sleep 600' }".into(), "idle"),
    ];
    std::thread::scope(|scope| {
        for (limit, hang, reason) in cases {
            scope.spawn(move || {
                let project = Project::new();
                project.agents("[permissions]\notherwise = 'allow'");
                project.script(&steps(&format!("{{ shell = 'echo half > part.txt' }}, {hang}")));
                let output = project.plan(&format!("{TASK}{limit}")).run(&["--json"]).expect(1);
                assert_eq!(kinds(output.events("task_failed")), ["timeout"]);
                assert_contains(error_of(&project, "a"), reason);
                assert_eq!(project.saved("a", "part.txt"), "half");
                project.assert_nothing_is_left();
            });
        }
    });
}

#[test]
fn a_cancelled_turn_is_no_success_whatever_the_agent_answers() {
    let session = r#"answer '"result":{"sessionId":"s"}'"#;
    let late = r#"read -r prompt; touch a.txt $NOTES/held; read -r cancel
        echo "$prompt" | answer '"result":{"stopReason":"end_turn"}'; cat > /dev/null"#;
    let project = shell_first(&format!("{GREET}; {session}; {late}"), "");
    let running = project.plan(&format!("{TASK}agent = 'first'")).start_and_hold(&["--json"]);
    running.signal(rustix::process::Signal::INT);
    assert_eq!(running.finish().expect(130).events("turn_ended").len(), 0);
    assert_eq!(project.landed_tasks(), [""; 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_agent_exits_and_is_started_again_when_needed() {
    let project = Project::new();
    let plan = format!(
        "{TASK}[tasks.gap]\nneeds = 'a'\nrun = '{}'\n[tasks.b]\nneeds = 'gap'\nprompt = 'Go.'",
        hold()
    );
    project.plan(&plan).agents("idle_exit = '1s'").script(WRITE_OWN_FILE);
    let running = project.start_and_hold(&[]);
    let has_agent = || project.processes().iter().any(|(_, command)| command.contains("scripted"));
    wait_until("the agent to exit", || !has_agent());
    project.leave_note("go");
    running.finish().expect(0);
    assert_eq!(project.landed_tasks(), ["a", "b"]);
}

#[test]
fn a_crash_shows_the_exit_status_and_the_end_of_stderr_and_spares_other_tasks() {
    for (death, status) in [("{ exit = 42 }", "42"), ("{ shell = 'kill -9 $PPID' }", "KILL")] {
        let project = Project::new();
        // The child keeps the agent's pipes open.
        let noise = "{ shell = 'seq 50000; echo out of memory; sleep 600 &' }";
        let crash = format!("[[turn]]\ntask = 'a'\nsteps = [{noise}, {death}]\n");
        project.plan(&format!("{TASK}[tasks.b]\nprompt = 'Go.'")).script(&(crash + WRITE_OWN_FILE));
        let output = project.run(&["-j", "1", "--json"]).expect(1).says("out of memory");
        assert_eq!(kinds(output.events("task_failed")), ["crash"]);
        let error = error_of(&project, "a");
        assert_contains(error.lines().next().unwrap(), status);
        assert!(error.len() < 10_000);
        assert_eq!(project.landed_tasks(), ["b"]);
        project.assert_nothing_is_left();
    }
}

#[test]
fn after_a_crash_a_new_process_goes_on_from_the_files() {
    let project = Project::new();
    let crash = steps("{ write = 'part.txt', text = 'half' }, { exit = 1 }");
    project.script(&(turn("a", "Finding:", "touch a.txt") + &crash));
    project.plan("[tasks.a]\nprompt = 'Go.'").run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a.txt", "part.txt"]);
    // It may have died before it stored the brief.
    assert_contains(&project.prompts("a")[1], "Go.");
}

#[test]
fn an_agent_that_dies_in_every_turn_is_given_up() {
    let project = Project::new();
    let plan: String = (0..30).map(|n| format!("[tasks.t{n}]\nprompt = 'Go.'\n")).collect();
    project.plan(&plan).script(&steps("{ shell = 'echo $TASK >> $NOTES/turns' }, { exit = 1 }"));
    project.run(&["-j", "8"]).expect(1);
    assert!(project.note("turns").len() < 30, "{:?}", project.note("turns"));
}

#[test]
fn noise_on_stdout_does_no_harm() {
    let project = Project::new();
    let noise = r#"{ print = 'npm warn' }, { print = '{"broken":' }, { print = '[1]' }"#;
    project.plan(TASK).script(&steps(&format!("{noise}, {{ write = 'a.txt', text = '' }}")));
    project.run(&[]).expect(0);
}

#[test]
fn a_turn_that_does_not_end_normally_never_lands() {
    for (ending, kind, attempts) in [
        ("{ stop = 'refusal' }", "refusal", 1),
        ("{ stop = 'max_tokens' }", "agent", 2),
        ("{ stop = 'something_new' }", "agent", 2),
        ("{ error = { code = -32603, message = 'Oops', data = 'the cause' } }", "agent", 2),
    ] {
        let project = Project::new();
        project.script(&steps(&format!("{{ write = 'a.txt', text = '' }}, {ending}")));
        let output = project.plan("[tasks.a]\nprompt = 'Go.'\nretries = 1").run(&["--json"]);
        assert_eq!(kinds(output.expect(1).events("task_failed")), [kind], "{ending}");
        assert_eq!(project.task("a")["attempts"], attempts, "{ending}");
        assert_eq!(project.landed_tasks(), [""; 0]);
    }
}

#[test]
fn an_outage_moves_the_task_and_its_files_to_the_next_agent_at_no_retry() {
    for (outage, kind) in [
        (RATE_LIMIT, "quota"),
        (CODEX_ERROR, "quota"),
        ("{ error = { code = -32603, message = 'API Error: 529 Overloaded' } }", "overload"),
        ("{ error = { code = -32000, message = 'Authentication required' } }", "login"),
    ] {
        let project =
            scripted_first(&steps(&format!("{{ write = 'part.txt', text = '' }}, {outage}")));
        project.plan(&format!("{TASK}agent = ['first', 'scripted']"));
        let output = project.run(&["--json"]).expect(0);
        assert_eq!(kinds(output.events("task_interrupted")), [kind], "{outage}");
        assert_eq!(project.landed_files(), ["README.md", "a.txt", "part.txt"]);
        assert_eq!(project.task("a")["agent"], "scripted");
        assert_eq!(project.task("a")["attempts"], 1);
        assert_contains(&project.prompts("a")[1], "part.txt");
    }
}

#[test]
fn a_limit_that_comes_as_the_only_reply_is_an_outage_too() {
    for changes in ["required", "optional"] {
        let project = scripted_first(&steps("{ say = 'API Error: 429 rate_limit_error' }"));
        project.plan(&format!("{TASK}agent = ['first', 'scripted']\nchanges = '{changes}'"));
        project.run(&[]).expect(0);
        assert_eq!(project.task("a")["agent"], "scripted", "{changes}");
        assert_eq!(project.task("a")["attempts"], 1);
    }
}

#[test]
fn a_turn_that_edits_a_file_and_replies_only_an_error_is_unfinished() {
    let project =
        scripted_first(&steps("{ write = 'part.txt', text = '' }, { say = 'API Error: 529' }"));
    project.plan(&format!("{TASK}agent = 'first'")).run(&["--wait-quota", "0s"]).expect(3);
    assert_eq!(project.landed_tasks(), [""; 0]);

    project.plan(&format!("{TASK}agent = ['first', 'scripted']")).run(&[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "a.txt", "part.txt"]);
    assert_eq!(project.task("a")["attempts"], 1);
}

#[test]
fn an_error_that_follows_other_words_as_a_message_of_its_own_is_no_reply() {
    let message = |id: &str, text: &str| {
        let content = format!("content = {{ type = 'text', text = '{text}' }}");
        format!(
            "{{ update = {{ sessionUpdate = 'agent_message_chunk', messageId = '{id}', {content} }} }}"
        )
    };
    let (words, error) = (message("1", "Next, the second file."), message("2", "API Error: 529"));
    let project = Project::new();
    project.plan(TASK).script(&steps(&format!("{{ shell = 'touch a.txt' }}, {words}, {error}")));
    project.run(&["--wait-quota", "0s"]).expect(3);
    assert_eq!(project.landed_tasks(), [""; 0]);
}

#[test]
fn an_mcp_server_that_cannot_work_is_found_before_the_run() {
    for (keys, fault) in [
        ("command = 'no-such'", "`no-such` was not found"),
        ("url = '${HOME}'", "not a web address"),
    ] {
        let project = Project::new();
        project.agents(&format!("mcp = 'docs'\n[mcp.docs]\n{keys}"));
        project.plan(TASK).run(&[]).expect(2).says(fault).says("[mcp.docs]");
    }
}

#[test]
fn a_good_reply_may_quote_an_error() {
    let project = Project::new();
    let reply = "{ say = 'It now answers 401 Unauthorized, or 429 rate limit.' }";
    project.plan(TASK).script(&steps(&format!("{{ shell = 'touch a.txt' }}, {reply}")));
    project.run(&["--wait-quota", "0s"]).expect(0);
}

#[test]
fn with_no_agent_left_the_run_pauses_and_says_what_to_do() {
    let login = "{ error = { code = -32603, message = 'API Error: 401 Invalid API key' } }";
    for (outage, wait, advice) in [
        (RATE_LIMIT, "1s", "--wait-quota"),
        (CODEX_ERROR, "0s", "--wait-quota"),
        (login, "10h", "log in"),
    ] {
        let project = Project::new();
        project.plan(&format!("{TASK}changes = 'optional'\n[tasks.b]\nrun = 'touch b.txt'"));
        project.script(&steps(outage)).run(&["--wait-quota", wait]).expect(3).says(advice);
        assert_eq!(project.status()["status"], "paused");
        assert_eq!(project.landed_tasks(), ["b"]);
        project.assert_nothing_is_left();

        project.script(WRITE_OWN_FILE).orchestrate(&["resume"]).expect(0);
        assert_eq!(project.task("a")["attempts"], 1);
    }
}

#[test]
fn a_login_error_at_the_start_pauses_at_once() {
    let refuse = r#"answer '"error":{"code":-32000,"message":"Authentication required"}'"#;
    let project = shell_first(&format!("{GREET}; {refuse}; cat > /dev/null"), "");
    project.plan(&format!("{TASK}agent = 'first'")).run(&[]).expect(3).says("log in");
    assert_eq!(project.note("starts").len(), 1);
}

#[test]
fn a_run_outwaits_a_limit() {
    let project = Project::new();
    let limited = steps(&format!("{{ write = 'part.txt', text = '' }}, {RATE_LIMIT}"));
    project.plan(TASK).script(&(turn("a", "part.txt", "touch a.txt") + &limited));
    project.run(&["--wait-quota", "10h"]).expect(0).says("trying again");
    assert_eq!(project.landed_files(), ["README.md", "a.txt", "part.txt"]);
}

#[test]
fn the_wait_for_a_limit_starts_anew_after_real_progress() {
    let project = Project::new();
    // The first rest and the second turn together take longer than the wait.
    let second = format!("{{ write = 'two.txt', text = '' }}, {{ sleep = 3 }}, {RATE_LIMIT}");
    let first = steps(&format!("{{ write = 'one.txt', text = '' }}, {RATE_LIMIT}"));
    project.script(&format!("[[turn]]\nwhen = 'one.txt'\nsteps = [{second}]\n{first}"));
    let mut running = project.plan(TASK).start(&["--wait-quota", "7s"]);
    let waits = |it: &Running| (it.stdout() + &it.stderr()).matches("trying again").count();
    wait_until("a second wait", || running.has_ended() || waits(&running) == 2);
    assert_eq!(waits(&running), 2, "{}", running.stderr());
    running.signal(rustix::process::Signal::INT);
    running.finish();
}

#[test]
fn a_start_that_no_restart_can_mend_fails_fast_with_its_remedy() {
    for (start, code, remedy) in [
        (
            "echo 'Please visit the following URL to authorize:'; cat > /dev/null",
            3,
            "needs a login",
        ),
        ("echo 'Not logged in' >&2; exit 1", 3, "needs a login"),
        ("echo 'Not running in a trusted directory' >&2; exit 55", 1, "tell it to trust"),
    ] {
        let project = shell_first(start, "");
        project.plan(&format!("{TASK}agent = 'first'")).run(&[]).expect(code).says(remedy);
        assert_eq!(project.note("starts").len(), 1);
    }
}

#[test]
fn repairs_that_keep_breaking_each_other_all_land_in_the_end() {
    let project = Project::new();
    // Each task takes the next free number, and the numbers must be distinct.
    let take = "rm -f $TASK.n; n=$(cat *.n | sort -n | tail -n 1); echo $((n + 1)) > $TASK.n";
    project
        .commit("zero.n", "0\n")
        .script(&steps(&format!("{{ shell = '{take}' }}, {{ say = 'Done.' }}")));
    let tasks: String = (0..10).map(|n| format!("tasks.t{n}.prompt = 'Go.'\n")).collect();
    project.plan(&format!("merge.verify = 'test -z \"$(cat *.n | sort | uniq -d)\"'\n{tasks}"));
    project.run(&[]).expect(0);
    assert_eq!(project.landed_tasks().len(), 10);
}

#[test]
fn an_error_as_the_reply_is_an_outage_even_if_the_work_so_far_passes() {
    let error = "exceeded retry limit, last status: 429 Too Many Requests";
    for (work, reply, keys, code) in [
        ("touch half", error, "verify = 'false'", 3),
        ("touch half", error, "verify = 'test -e half'", 3),
        ("true", "Rate limit reached for this model", "changes = 'none'", 3),
        ("true", "Done. I added the rate limit.", "", 1),
    ] {
        let project =
            scripted_first(&steps(&format!("{{ shell = '{work}' }}, {{ say = '{reply}' }}")));
        project
            .plan(&format!("{TASK}agent = 'first'\n{keys}"))
            .run(&["--wait-quota", "0s"])
            .expect(code);
    }
}

#[test]
fn a_stand_in_for_a_built_in_agent_needs_no_modes() {
    let project = Project::new();
    let args = format!("['scripted', '{}']", project.top.join("script.toml").display());
    project.agents(&format!(
        "[agents.claude]\ncommand = '{BINARY}'\nargs = {args}\nwritable = 'notes'"
    ));
    project.script(WRITE_OWN_FILE).plan(&format!("{TASK}agent = 'claude'")).run(&[]).expect(0);
}
