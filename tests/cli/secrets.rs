//! Secrets do not land, are pushed only masked, and stay out of logs and transcripts.

use std::fs;

use serde_json::json;

use crate::interruptions::*;
use crate::support::*;

const VALUE: &str = "made-up-4f9c1a77";
const MASK: &str = concat!("ORCHESTRATE_", "MASKED_SECRET");
const ONCE: &str = "[tasks.a]\nprompt = 'Go.'\nretries = 0\n";
const SENT_BACK: &str = "secrets are never committed";

/// Put together here, so that this file holds nothing that a scanner would report.
fn github_token() -> String {
    ["ghp", "Zr2Lm8Tn4Vw6YcXk3b7Qp9Hd5Js1Fg0AeUiO"].join("_")
}

fn private_key() -> String {
    let line = "MC4CAQAwBQYDK2VwBCIEIZr2Lm8Tn4Vw6YcXk3b7Qp9Hd5Js1Fg0AeUiOq8Wn3Rt";
    format!("-----BEGIN {0} KEY-----\n{line}\n-----END {0} KEY-----\n", "PRIVATE")
}

/// Its agent has [`VALUE`] as `API_TOKEN`.
fn project(plan: &str, script: &str) -> Project {
    let project = Project::new();
    project.agents(&format!("env.API_TOKEN = '{VALUE}'")).plan(plan).script(script);
    project
}

fn run_with(project: &Project, variables: &[(&str, &str)], flags: &[&str]) -> Output {
    let mut command = project.command(BINARY);
    command.args(["run", "../plan.toml", "--id", "r"]).args(flags).envs(variables.iter().copied());
    project.spawn(&mut command).finish()
}

/// In the run's record, logs and transcripts, and in the folder that it keeps in the checkout.
#[track_caller]
fn assert_not_stored(project: &Project, secret: &str) {
    let search = format!(
        "grep -rlaF --exclude agents.toml -e '{secret}' .orchestrate .git/orchestrate || true"
    );
    assert_eq!(project.sh(&search), "");
}

/// Every object of a repository, reachable or not.
fn objects_in(project: &Project, repository: &str) -> String {
    project.git(&["-C", repository, "cat-file", "--batch-all-objects", "--batch"])
}

fn add_origin(project: &Project) {
    project.sh("git clone -q --bare . ../origin; git remote add origin ../origin");
}

/// A turn that runs `command`, and then waits for an answer with its work unfinished.
fn blocking_turn(command: &str) -> String {
    turn("a", "", command).replace("'Done.'", "'BLOCKED: May I go on?'")
}

/// Another machine, which has never had the secret.
fn clone_of(first: &Project, plan: &str, script: &str) -> Project {
    let second = Project::new();
    let url = format!("file://{}/origin", first.top.display());
    second.sh(&format!("rm -rf .git README.md; git clone -q --depth 1 '{url}' ."));
    second.plan(plan).script(script);
    second
}

#[test]
fn a_known_value_goes_back_to_its_author_by_file_and_line() {
    let script = turn("a", SENT_BACK, "echo 'token = env()' > config.py")
        + &turn("a", "", r#"printf 'one\ntwo\ntoken = "%s"\n' $API_TOKEN > config.py"#);
    let project = project("tasks.a.prompt = 'Go.'", &script);
    let output = project.run(&[]).expect(0);
    assert_contains(&project.prompts("a")[1], "config.py:3 (the value of API_TOKEN)");
    assert_eq!(project.landed("config.py"), "token = env()");
    assert!(!project.git(&["log", "-p", "orchestrate/r"]).contains(VALUE));
    assert!(!output.text().contains(VALUE));
    assert_not_stored(&project, VALUE);
}

#[test]
fn a_secret_is_found_in_every_kind_of_file_and_in_a_name() {
    let (token, key) = (github_token(), private_key());
    for (command, place) in [
        (format!("echo 'auth: {token}' > ci.yml"), "ci.yml:1 (a GitHub token)"),
        (format!("printf '\\n{key}' > id"), "id:3 (a private key)"),
        (r"printf '\0\1%s\0' $API_TOKEN > data.bin".into(), "data.bin:1 (the value of API_TOKEN)"),
        ("touch key-$API_TOKEN.txt".into(), "the name of key-[redacted].txt (the value of"),
        ("ln -s $API_TOKEN link".into(), "link:1 (the value of API_TOKEN)"),
        ("echo $API_TOKEN >> README.md".into(), "README.md:2 (the value of API_TOKEN)"),
        // It lies across the end of the first megabyte.
        (
            "{ yes | head -n 524284; echo $API_TOKEN; yes | head -n 600000; } > big".into(),
            "big:524285 (",
        ),
    ] {
        let project = project(ONCE, &turn("a", "", &command));
        let text = project.run(&[]).expect(1).says(SENT_BACK).says(place).text();
        assert!(![VALUE, &token].iter().any(|secret| text.contains(secret)), "{text}");
        assert_eq!(project.landed_tasks(), [""; 0]);
    }
}

#[test]
fn the_password_of_a_url_and_the_values_of_a_copied_file_are_known() {
    let plan = "workspace.copy = ['.env', 'keys']
        defaults.retries = 0
        tasks.url.prompt = 'Go.'
        tasks.dotenv.run = 'cat .env; grep SESSION .env > settings'
        tasks.json.run = 'cut -c 1-40 keys/service.json > service'
        tasks.plain.run = 'grep -v SESSION .env > example'";
    let project = project(plan, &turn("url", "", "echo 'password: p@ss-0b3d5e21' > db.yml"));
    project.write(".env", "PORT=3000\nDB_PASSWORD=postgres\nSESSION_SECRET=98c6f4aa-72e1\n");
    project.write("keys/service.json", r#"{"clientSecret": "5e21-d0c3-copied", "id": "app"}"#);
    run_with(&project, &[("DATABASE_URL", "postgres://app:p%40ss-0b3d5e21@db/app")], &[])
        .expect(1)
        .says("db.yml:1 (the value of DATABASE_URL)")
        .says("settings:1 (the value of SESSION_SECRET in .env)")
        .says("service:1 (the value of clientSecret in keys/service.json)");
    assert_eq!(project.landed_tasks(), ["plain"]);
    project.orchestrate(&["logs", "r", "dotenv"]).says("=postgres\nSESSION_SECRET=[redacted]");
    for secret in ["ss-0b3d5e21", "98c6f4aa-72e1", "5e21-d0c3-copied"] {
        assert_not_stored(&project, secret);
    }
}

#[test]
fn the_values_of_a_copied_file_are_known_however_it_is_saved() {
    let settings = "SESSION_SECRET=98c6f4aa-72e1\r\n";
    let marked = format!("\u{feff}{settings}");
    let latin_1 = [b"# caf\xe9\n", settings.as_bytes()].concat();
    let utf_16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for contents in [marked.into_bytes(), latin_1, utf_16] {
        let task = "run = 'echo 98c6f4aa-72e1 > leak'\nretries = 0";
        let project = project(&format!("workspace.copy = '.env'\n[tasks.a]\n{task}"), "");
        std::fs::write(project.repo.join(".env"), contents).unwrap();
        project.run(&[]).expect(1).says("leak:1 (the value of SESSION_SECRET in .env)");
    }
}

#[test]
fn a_plain_word_an_example_and_what_the_base_holds_are_no_secrets() {
    let command = "echo postgres AKIAIOSFODNN7EXAMPLE $API_TOKEN > new; mv fixture moved";
    let project = project(ONCE, &turn("a", "", command));
    project.commit("defaults", &format!("token: {VALUE}\n"));
    project.commit("fixture", &format!("{}\n{}", github_token(), private_key()));
    run_with(&project, &[("POSTGRES_PASSWORD", "postgres")], &[]).expect(0);
    assert_eq!(project.landed_files(), ["README.md", "defaults", "moved", "new"]);
}

#[test]
fn a_secret_that_a_check_writes_into_the_work_does_not_land() {
    let check = format!("verify = 'grep -q ghp a.txt || echo {} >> a.txt'", github_token());
    let project = project(&format!("{ONCE}{check}"), WRITE_OWN_FILE);
    project.run(&[]).expect(1).says(SENT_BACK).says("a.txt:2 (a GitHub token)");
    assert_eq!(project.landed_tasks(), [""; 0]);
}

#[test]
fn the_repair_of_a_conflict_cannot_add_a_secret() {
    let wait = "until git cat-file -e orchestrate/r:same 2> /dev/null; do sleep 0.02; done";
    let script = [
        turn("b", SENT_BACK, "echo both > same"),
        turn("b", "conflict", "echo $API_TOKEN > same"),
        turn("b", "", &format!("touch $NOTES/begun; {wait}; echo b > same")),
        turn("a", "", &format!("{}; echo a > same", until("begun"))),
    ];
    let project = project("tasks.a.prompt = 'Go.'\ntasks.b.prompt = 'Go.'", &script.concat());
    project.run(&[]).expect(0);
    assert_contains(&project.prompts("b")[2], "same:1 (the value of API_TOKEN)");
    assert_eq!(project.landed("same"), "both");
}

#[test]
fn a_commit_message_has_no_secret_of_the_reply_or_the_prompt() {
    let token = github_token();
    let plan = format!("tasks.a.prompt = '{} {VALUE} now.'", "Rotate".repeat(10));
    let script = format!(
        "[[turn]]\nsteps = [{{ shell = 'touch a' }}, {{ say = 'Was {VALUE}, is {token}.' }}]"
    );
    let project = project(&plan, &script);
    project.run(&[]).expect(0);
    let message = project.git(&["log", "-1", "orchestrate/r"]);
    assert_contains(&message, "Was [redacted], is [redacted].");
    assert!(!message.contains(&VALUE[..6]), "{message}");
}

#[test]
fn allow_secrets_lets_a_fixture_land_and_costs_no_second_turn() {
    let command = format!(
        "echo turn >> $NOTES/turns; mkdir -p fixtures; printf -- '{}' > fixtures/id",
        private_key()
    );
    let project = project(ONCE, &turn("a", "", &command));
    project.run(&[]).expect(1).says("fixtures/id:2 (a private key)");
    project.plan(&format!("defaults.allow_secrets = 'fixtures/**'\n{ONCE}")).run(&[]).expect(0);
    assert_eq!(project.landed("fixtures/id"), private_key().trim_end());
    assert_eq!(project.note("turns").len(), 1);

    let plan = format!("{ONCE}allow_secrets = 'fixtures/**'");
    let project = self::project(&plan, &turn("a", "", "echo $API_TOKEN > elsewhere"));
    project.run(&[]).expect(1).says("elsewhere:1");
}

#[test]
fn a_planned_task_has_the_allow_secrets_of_its_goal_and_no_other() {
    let plan =
        |keys: &str| json!(format!("```toml\n[tasks.part]\nprompt = 'A part.'\n{keys}\n```"));
    let script = format!(
        "[[turn]]\nwhen = 'cannot set `allow_secrets`'\nsteps = [{{ say = {} }}]
        [[turn]]\nwhen = 'Split this goal'\nsteps = [{{ say = {} }}]
        [[turn]]\nsteps = [{{ shell = 'echo $API_TOKEN | tee fixture > other' }}]",
        plan(""),
        plan("allow_secrets = '**'"),
    );
    let goal = "tasks.g = { goal = 'Build it.', allow_secrets = 'fixture', retries = 0 }";
    let project = project(goal, &script);
    project.run(&[]).expect(1).says("`allow_secrets`: other:1 (the value of API_TOKEN)");
    assert_eq!(project.prompts("g").len(), 2);
}

#[test]
fn a_remote_gets_work_only_masked_and_the_mask_never_lands() {
    let (token, key) = (github_token(), private_key());
    let command = format!(
        "echo kept > notes; echo \"token = $API_TOKEN\" > config; touch $API_TOKEN.txt
        echo {token} > ci; printf -- '{key}' > id; echo ignored > .gitignore; echo $API_TOKEN > ignored"
    );
    let plan = "tasks.a.prompt = 'Go.'";
    let first = project(plan, &blocking_turn(&command));
    add_origin(&first);
    first.run(&["--remote", "origin"]).expect(3);
    let pushed = objects_in(&first, "../origin");
    for secret in [VALUE, &token, key.lines().nth(1).unwrap()] {
        assert!(!pushed.contains(secret), "{pushed}");
    }
    let config = "refs/orchestrate/_work/r/a/1:config";
    assert_eq!(first.git(&["-C", "../origin", "show", config]), format!("token = {MASK}"));
    assert_eq!(first.git(&["show", config]), format!("token = {VALUE}"));

    let script =
        turn("a", "stands where a secret was", "echo 'token = env()' > config; rm ci id *.txt")
            + &turn("a", "", "touch more");
    let second = clone_of(&first, plan, &script);
    second.run(&["--remote", "origin"]).expect(0);
    assert_contains(&second.prompts("a")[1], &format!("config:1 ({MASK}, which"));
    assert_eq!(second.landed("notes"), "kept");
    assert!(!second.git(&["log", "-p", "orchestrate/r"]).contains(MASK));
}

#[test]
fn a_secret_that_only_an_earlier_snapshot_holds_is_masked_too() {
    // The turn is cut short and taken up again, so one attempt has two snapshots.
    let command = format!(
        "if [ -e config ]; then echo clean > config; else echo $API_TOKEN > config; {}; fi",
        hold()
    );
    let plan = format!("{ONCE}review = 'user'");
    let first = project(&plan, &turn("a", "", &command));
    add_origin(&first);
    first.crash(first.start_and_hold(&["--remote", "origin"]));
    first.run(&["--remote", "origin"]).expect(3);
    assert_eq!(first.git(&["show", "refs/orchestrate/_work/r/a/1^2:config"]), VALUE);
    assert!(!objects_in(&first, "../origin").contains(VALUE));

    let second = clone_of(&first, &plan, "");
    second.run(&["--remote", "origin"]).expect(3);
    second.orchestrate(&["approve", "r", "a"]).expect(0);
    second.run(&["--remote", "origin"]).expect(0);
    assert_eq!(second.landed("config"), "clean");
}

#[test]
fn a_value_stays_secret_after_its_variable_has_gone() {
    let project = Project::new();
    project.plan(ONCE).script(&blocking_turn(&format!("echo {VALUE} > config")));
    add_origin(&project);
    run_with(&project, &[("DEPLOY_TOKEN", VALUE)], &[]).expect(3);
    project.script(WRITE_OWN_FILE).orchestrate(&["answer", "r", "a", "Yes."]).expect(0);
    project.run(&["--remote", "origin"]).expect(1).says("config:1 (the value of DEPLOY_TOKEN)");
    assert!(!objects_in(&project, "../origin").contains(VALUE));
}

#[test]
fn an_allowed_fixture_is_pushed_as_it_is() {
    let plan = format!("{ONCE}allow_secrets = 'fixture'\nverify = 'test -f missing'");
    let project = project(&plan, &turn("a", "", &format!("echo {} > fixture", github_token())));
    add_origin(&project);
    project.run(&["--remote", "origin"]).expect(1);
    let fixture = "refs/orchestrate/_work/r/a/1:fixture";
    assert_eq!(project.git(&["-C", "../origin", "show", fixture]), github_token());
}

#[test]
fn a_secret_that_is_streamed_in_chunks_is_redacted_in_every_view() {
    let token = github_token();
    let text = format!("one {VALUE} two {token} three {}end", private_key());
    let chunk = |kind: &str, part: &str| {
        let part = json!(part);
        let update = match kind {
            "output" => format!(
                "sessionUpdate = 'tool_call_update', toolCallId = 'c', _meta.terminal_output_delta.data = {part}"
            ),
            kind => {
                format!("sessionUpdate = '{kind}', content = {{ type = 'text', text = {part} }}")
            }
        };
        // Something else may come between two chunks.
        format!("{{ update = {{ {update} }} }}, {{ update.sessionUpdate = 'usage_update' }},\n")
    };
    for size in [1, 7, 12] {
        let mut steps = String::new();
        for kind in ["output", "agent_thought_chunk", "agent_message_chunk"] {
            let parts = text.as_bytes().chunks(size).map(|part| str::from_utf8(part).unwrap());
            steps.extend(parts.map(|part| chunk(kind, part)));
        }
        let project =
            project(ONCE, &format!("[[turn]]\nsteps = [{{ shell = 'touch a' }}, {steps}]"));
        project.run(&[]).expect(0);

        let redacted = "one [redacted] two [redacted] three -----BEGIN PRIVATE KEY-----\n\
                        [redacted]\n-----END PRIVATE KEY-----\nend";
        let frames = project.frames("a", "in");
        let joined = |pointer: &str| -> String {
            frames.iter().filter_map(|frame| frame.pointer(pointer)?.as_str()).collect()
        };
        assert_eq!(joined("/params/update/content/text"), redacted.repeat(2));
        assert_eq!(joined("/params/update/_meta/terminal_output_delta/data"), redacted);
        for view in [["capture", "a"], ["transcript", "a"]] {
            let shown = project.orchestrate(&view).expect(0).says("one [redacted] two [redacted]");
            assert!(!shown.text().contains(VALUE) && !shown.text().contains(&token));
        }
    }
}

#[test]
fn a_secret_is_redacted_where_a_very_long_line_is_cut() {
    let project = project("tasks.a.run = 'cat $NOTES/long'", "");
    fs::write(project.notes.join("long"), format!("{VALUE} ").repeat(30_000)).unwrap();
    project.run(&[]).expect(0);
    let log = project.orchestrate(&["logs", "r", "a"]).expect(0).stdout;
    assert_eq!(log.matches("[redacted]").count(), 30_000);
}
