//! What agents, and the commands that run their code, may inherit, read and write.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use crate::support::*;

const TASK: &str = "[tasks.a]\nprompt = 'Go'\nretries = 0\n";
const MARKER: &str = "marker-4f1c9b27";

fn shell(command: &str) -> String {
    format!("[[turn]]\nsteps = [{{ shell = '''{command}''' }}]\n")
}

/// A run in which the agent, `setup`, a check, a `run` task and the final check each call
/// `$NOTES/probe` with their name.
fn probed(probe: &str, workspace: &str) -> Project {
    let project = Project::new();
    project.beside("notes/probe", probe).script(&shell("sh $NOTES/probe agent; touch a.txt"));
    project.plan(&format!(
        "{TASK}verify = 'sh $NOTES/probe check'
        [tasks.b]\nneeds = 'a'\nrun = 'sh $NOTES/probe run'
        [merge]\nfinal = 'sh $NOTES/probe final'
        [workspace]\nsetup = 'sh $NOTES/probe setup'\n{workspace}"
    ));
    project
}

const PLACES: [&str; 5] = ["agent", "setup", "check", "run", "final"];

fn run_with(project: &Project, variables: &[(&str, &str)]) -> Output {
    let mut command = project.command(BINARY);
    command.args(["run", "../plan.toml", "--id", "r"]).envs(variables.iter().copied());
    project.spawn(&mut command).finish()
}

fn seen(project: &Project, place: &str) -> String {
    let lines = project.note(place);
    assert!(!lines.is_empty(), "the probe did not run as {place}");
    lines.join("\n")
}

#[test]
fn only_what_configures_tools_or_is_named_is_inherited() {
    let project = probed("env > $NOTES/$1", "pass_env = ['APP_*']");
    project.agents("pass_env = 'OWN_KEY'");
    let variables = [
        ("OPENAI_API_KEY", MARKER),
        ("DATABASE_URL", MARKER),
        ("CARGO_REGISTRY_TOKEN", MARKER),
        ("UV_INDEX_URL", "https://mirror.test/t/4f9c1a770b3d5e21/simple"),
        ("RUSTFLAGS", "-Dwarnings"),
        ("PIP_INDEX_URL", "https://me:index-password@mirror.test/simple"),
        ("APP_MODE", "test"),
        ("OWN_KEY", "for-the-agent"),
    ];
    run_with(&project, &variables).expect(0);
    for place in PLACES {
        let env = seen(&project, place);
        assert!(!env.contains(MARKER), "{place}: {env}");
        for expected in ["RUSTFLAGS=-Dwarnings", "APP_MODE=test", "mirror.test/simple"] {
            assert_contains(&env, expected);
        }
        assert_eq!(env.contains("index-password"), place == "setup", "{place}");
        assert_eq!(env.contains("4f9c1a770b3d5e21"), place == "setup", "{place}");
        assert_eq!(env.contains("for-the-agent"), place == "agent", "{place}");
    }
}

#[test]
fn a_mirror_with_a_token_in_its_path_is_listed_as_withheld() {
    let project = Project::new();
    let mut command = project.command(BINARY);
    command.arg("sandbox").env("PIP_INDEX_URL", "https://mirror.test/4f9c1a770b3d5e21/simple");
    let text = project.spawn(&mut command).finish().expect(0).text();
    assert_contains(text.split_once("Variables withheld").unwrap().1, "PIP_INDEX_URL");
}

#[test]
fn only_setup_gets_a_package_managers_token_even_with_the_sandbox_off() {
    for mode in ["auto", "off"] {
        let project = probed("env > $NOTES/$1", "");
        project.agents(&format!("sandbox = '{mode}'"));
        run_with(&project, &[("NPM_TOKEN", MARKER)]).expect(0);
        for place in PLACES {
            assert_eq!(seen(&project, place).contains(MARKER), place == "setup", "{mode} {place}");
        }
    }
}

#[test]
fn credentials_and_private_files_cannot_be_read() {
    let closed = [
        "home/.ssh/id_ed25519",
        "home/.config/gh/hosts.yml",
        "home/dotfiles/zshrc",
        "home/dotfiles/key",
        "home/.codex/auth.json",
        "home/diary/today",
        "repo/.env",
        "repo/app/.env.local",
        "repo/.git/orchestrate/daemon/token",
    ];
    let open = ["home/.ssh/known_hosts", "home/notes.txt"];
    let files = closed.iter().chain(&open).map(|file| format!("$TEST_PROJECT/{file} "));
    let probe = format!("cat {} /proc/*/environ > $NOTES/$1; true", files.collect::<String>());
    let project = probed(&probe, "readable = '~/.ssh/known_hosts'\nunreadable = '~/diary'");
    for file in closed {
        project.beside(file, &format!("{MARKER} {file}\n"));
    }
    for file in open {
        project.beside(file, &format!("open {file}\n"));
    }
    symlink("dotfiles/zshrc", project.home.join(".zshrc")).unwrap();
    symlink("../dotfiles/key", project.home.join(".ssh/key")).unwrap();
    run_with(&project, &[("SOME_SETTING", MARKER)]).expect(0);
    for place in PLACES {
        let read = seen(&project, place);
        assert!(!read.contains(MARKER), "{place}: {read}");
        open.iter().for_each(|file| assert_contains(&read, &format!("open {file}")));
    }
}

#[test]
fn we_read_no_closed_file_for_an_agent_whatever_the_rules_allow() {
    let project = Project::new();
    project.beside("home/.aws/credentials", MARKER).agents("[permissions]\nallow = 'read'");
    let file = project.home.join(".aws/credentials");
    project.plan(TASK).script(&format!(
        "[[turn]]\nsteps = [{{ read = {file:?} }}, {{ read = '/proc/self/environ' }}, {{ write = 'a', text = '' }}]"
    ));
    run_with(&project, &[("SOME_SETTING", MARKER)]).expect(0);
    let answers = serde_json::json!(project.frames("a", "out")).to_string();
    assert!(!answers.contains(MARKER), "{answers}");
    assert_contains(answers, r#"readable = [\"~/.aws/credentials\"]"#);
}

#[test]
fn the_token_of_another_projects_daemon_is_closed() {
    let (project, other) = (Project::new(), Project::new());
    let mut serve = other.command(BINARY);
    serve.args(["serve"]).env("HOME", &project.home);
    let _daemon = other.spawn(&mut serve);
    let token = other.repo.join(".git/orchestrate/daemon/token");
    wait_until("the token", || token.exists());
    let output = project.orchestrate(&["sandbox", "--", "cat", token.to_str().unwrap()]);
    assert!(!output.expect(1).says("Permission denied").text().contains("orch_"));
}

#[test]
fn git_works_without_the_credentials_in_the_repositorys_settings() {
    let probe = "git log --format=%s > $NOTES/$1; git describe --tags >> $NOTES/$1; git config -l >> $NOTES/$1
        grep -rsh . $TEST_PROJECT/repo/.git/config $TEST_PROJECT/repo/.git/worktrees $TEST_PROJECT/job >> $NOTES/$1
        [ $1 != agent ] || orchestrate whoami >> $NOTES/$1";
    let header = format!("[http]\nextraheader = AUTHORIZATION: basic {MARKER}\n");
    let url = format!("https://ci:{MARKER}@forge.test/app");
    for (key, value) in [("remote.origin.url", &*url), ("include.path", "../../job/login")] {
        let project = probed(probe, "");
        project.git(&["tag", "v1"]);
        project.git(&["config", key, value]);
        project.beside("job/login", if key == "include.path" { &header } else { "" });
        project.run(&[]).expect(0);
        for place in PLACES {
            let read = seen(&project, place);
            assert!(read.contains("Add README.md") && read.contains("v1"), "{place}: {read}");
            assert!(!read.contains(MARKER), "{place}: {read}");
        }
        assert_contains(seen(&project, "agent"), "scripted");
        assert_eq!(project.git(&["config", key]), value);
    }
}

#[test]
fn a_process_outside_gets_no_signal() {
    let project = Project::new();
    let mut outside = project.spawn(project.command("sleep").arg("600"));
    let kill = format!("sleep 600 & kill $! && ! kill {} && ! kill $PPID", outside.pid());
    project.orchestrate(&["sandbox", "--", "sh", "-c", &kill]).expect(0);
    assert!(!outside.has_ended());
}

#[test]
fn a_socket_outside_is_closed_until_it_is_writable() {
    let project = Project::new();
    let path = project.top.join("agent.sock");
    let listener = UnixListener::bind(&path).unwrap();
    listener.set_nonblocking(true).unwrap();
    // In a seat, our own commands connect to the socket that this variable names.
    let variable = format!("ORCHESTRATE_SOCKET={}", path.display());
    let connect = ["--", "env", &variable, "orchestrate", "whoami"];
    let refused = project.orchestrate(&[&["sandbox"][..], &connect].concat());
    assert!(!refused.status.success() && listener.accept().is_err(), "{}", refused.text());

    project.plan(&format!("{TASK}[workspace]\nwritable = {path:?}"));
    let mut command = project.command(BINARY);
    let _running = project.spawn(command.args(["sandbox", "--plan", "../plan.toml"]).args(connect));
    wait_until("the connection", || listener.accept().is_ok());
}

#[test]
fn each_denial_names_the_line_that_allows_it() {
    for (command, line) in [
        ("cat $TEST_PROJECT/home/.kube/config", r#"readable = ["~/.kube/config"]"#),
        ("cat ~/.kube/config", r#"readable = ["~/.kube/config"]"#),
        ("mkdir -p $TEST_PROJECT/home/data/new", r#"writable = ["~/data/new"]"#),
        (": ${DATABASE_URL:?}", r#"pass_env = ["DATABASE_URL"]"#),
    ] {
        let project = Project::new();
        project.beside("home/.kube/config", "").beside("home/data/old", "");
        let plan = format!("{TASK}verify = '{command}'\n");
        project.plan(&plan).script(&shell("touch a.txt"));
        let variables = [("DATABASE_URL", "postgres://localhost/test")];
        run_with(&project, &variables).expect(1).says(line).says("under [workspace]");

        project.plan(&format!("{plan}[workspace]\n{line}"));
        run_with(&project, &variables).expect(0);
    }
}

#[test]
fn the_users_own_commands_run_as_the_user() {
    let project = Project::new();
    let record = |name: &str| format!("echo $DEPLOY_TOKEN $(cat ~/.ssh/id) $(ls) > $NOTES/{name}");
    project.beside("home/.ssh/id", "key").script(&shell("touch a.txt"));
    project.plan(&format!(
        "{TASK}
        [tasks.deploy]\nneeds = 'a'\nsandbox = 'off'\nrun = '{}'
        [tasks.first]\nfor_each = {{ command = '{}; echo 1' }}\nrun = 'true'\nwait_for = 'go'
        [tasks.later]\nneeds = 'a'\nfor_each = {{ command = '{}; echo 1' }}\nrun = 'true'
        [deliver]\non_finish = '{}'",
        record("deploy"),
        record("first"),
        record("later"),
        record("finish")
    ));
    let token = [("DEPLOY_TOKEN", "token")];
    run_with(&project, &token).expect(3);
    project.orchestrate(&["signal", "r", "go"]).expect(0);
    run_with(&project, &token).expect(0);
    assert_eq!(project.note("deploy"), ["token key README.md a.txt"]);
    assert_eq!(project.note("first"), ["token key README.md"], "it runs on the base");
    assert_eq!(project.note("later"), ["README.md a.txt"]);
    assert_eq!(project.note("finish"), ["token key README.md"]);

    let project = Project::new();
    project.beside("home/.ssh/id", "key").plan(&format!("[tasks.a]\nrun = '{}'", record("alone")));
    run_with(&project, &token).expect(0);
    assert_eq!(project.note("alone"), ["token key README.md"]);
}

#[test]
fn only_the_user_turns_the_sandbox_off_and_only_for_a_command() {
    let project = Project::new();
    project.plan(&format!("{TASK}sandbox = 'off'"));
    project.run(&[]).expect(2).says("only a `run` task");

    let reply = "```toml\n[tasks.x]\nrun = 'true'\nsandbox = 'off'\n```";
    project.script(&format!("[[turn]]\nsteps = [{{ say = {reply:?} }}]"));
    project.plan("goal = 'Deploy'\n[defaults]\nretries = 0");
    project.run(&[]).expect(1).says("a planner cannot set `sandbox`");
}

#[test]
fn a_key_that_would_do_nothing_is_refused() {
    for (line, problem) in [
        ("hosts = 'https://example.com'", "no scheme, port or path"),
        ("hosts = 'example.com:443'", "no scheme, port or path"),
        ("unreadable = '~/keys/*.pem'", "not globs"),
        ("unreadable = '$HOME/keys'", "does not expand variables"),
        ("unreadable = 'README.md'", "git tracks it"),
        ("unreadable = '.env'\nmode = 'shared'", "lies in the shared folder"),
        ("pass_env = 'A, B'", "not the name of a variable"),
        ("pass_env = 'A=1'", "not the name of a variable"),
    ] {
        let project = Project::new();
        project.plan(&format!("{TASK}[workspace]\n{line}")).run(&[]).expect(2).says(problem);
    }
}

#[test]
fn the_policy_is_shown_and_its_hash_is_in_the_receipt() {
    let project = Project::new();
    project.beside("home/.ssh/id", "").script(&shell("touch a.txt"));
    project.plan(&format!("{TASK}[workspace]\nhosts = '*.example.com'"));
    let mut command = project.command(BINARY);
    command.args(["sandbox", "--agent", "scripted", "--plan", "../plan.toml"]);
    let shown = project.spawn(command.env("SOME_TOKEN", MARKER)).finish().expect(0);
    let shown = shown.says("~/.ssh").says("*.example.com").says("SOME_TOKEN").stdout;
    assert!(!shown.contains(MARKER));

    let checked = project.run(&["--json"]).expect(0).events("task_checked");
    assert_contains(
        shown,
        &format!("policy {}", checked[0]["receipt"]["sandbox"]["policy"].as_str().unwrap()),
    );
}

#[test]
fn a_tried_command_gives_its_output_and_status_and_leaves_nothing() {
    let project = Project::new();
    project.plan(&format!("{TASK}[workspace]\nsetup = 'echo ready > made'"));
    let command = "cat made; echo x >> README.md; exit 7";
    let output =
        project.orchestrate(&["sandbox", "--plan", "../plan.toml", "--", "sh", "-c", command]);
    assert_eq!(output.expect(7).stdout, "ready\n");
    assert_eq!(project.git(&["status", "--porcelain"]), "");
    assert_eq!(project.git(&["worktree", "list"]).lines().count(), 1);
    project.orchestrate(&["sandbox", "--agent", "nobody"]).expect(2).says("no agent `nobody`");
}

#[test]
fn git_works_for_a_warm_agent_after_the_user_has_changed_its_settings() {
    let project = Project::new();
    project.script(&shell("git status --short && touch {task}.txt"));
    let edit = "git -C $TEST_PROJECT/repo config some.key 1 && git pack-refs --all";
    project.plan(&format!(
        "{TASK}[tasks.edit]\nneeds = 'a'\nsandbox = 'off'\nrun = '{edit}'
        [tasks.b]\nneeds = 'edit'\nprompt = 'Go'\nretries = 0"
    ));
    project.run(&[]).expect(0);
}

#[test]
fn caches_are_the_projects_own_and_last_until_a_forced_clean() {
    let project = Project::new();
    let command = "cat $XDG_CACHE_HOME/tool >> $NOTES/found; echo cached > $XDG_CACHE_HOME/tool";
    let command = format!(": ${{XDG_CACHE_HOME:=~/.cache}}; mkdir -p $XDG_CACHE_HOME; {command}");
    let use_cache = || {
        project
            .orchestrate(&[
                "sandbox",
                "--agent",
                "scripted",
                "--agents",
                "../agents.toml",
                "--",
                "sh",
                "-c",
                &command,
            ])
            .expect(0)
    };
    fs::create_dir(project.home.join(".cache")).unwrap();
    use_cache();
    project.orchestrate(&["clean"]).expect(0);
    use_cache();
    project.orchestrate(&["clean", "--force"]).expect(0);
    use_cache();
    assert_eq!(project.note("found"), ["cached"]);
    assert!(!project.home.join(".cache/tool").exists());
}

/// Runs a shell script as the process of the built-in `agent`, and gives what it printed.
fn as_agent(project: &Project, agent: &str, script: &str) -> String {
    let args =
        ["sandbox", "--agents", "../agents.toml", "--agent", agent, "--", "sh", "-c", script];
    project.orchestrate(&args).expect(0).stdout
}

#[test]
fn an_agents_linked_login_and_its_backups_are_closed_to_all_others() {
    let project = Project::new();
    project.beside("home/dotfiles/login", &format!(r#"{{"token":"{MARKER}"}}"#));
    project.beside("home/.claude/CLAUDE.md", "").beside("home/dotfiles/other", "open");
    symlink("../dotfiles/login", project.home.join(".claude/.credentials.json")).unwrap();
    let read = "cat $TEST_PROJECT/home/dotfiles/* || true";
    assert_contains(as_agent(&project, "claude", read), MARKER);
    assert_eq!(as_agent(&project, "gemini", read), "open");

    // The user's own Claude makes a backup while the run is under way.
    let backup = "$TEST_PROJECT/home/.claude.json.backup.1";
    project.script(&shell("touch a.txt")).plan(&format!(
        "[tasks.first]\nsandbox = 'off'\nrun = 'echo {MARKER} > {backup}'
        {TASK}needs = 'first'\nverify = '(cat {backup} || true; {read}) > $NOTES/check'"
    ));
    project.run(&[]).expect(0);
    assert_eq!(project.note("check"), ["open"]);
}

#[test]
fn the_commands_of_opencode_find_the_copies_of_the_users_settings() {
    let project = Project::new();
    project.beside("home/.config/git/config", &format!("[a]\nb = kept\ntoken = {MARKER}\n"));
    let script = "git config --get-regexp '^a[.]'; test -d $XDG_CONFIG_HOME/opencode";
    assert_eq!(as_agent(&project, "opencode", script), "a.b kept\n");
}

#[test]
fn an_agent_cannot_leave_settings_for_a_check_or_for_setup() {
    let project = Project::new();
    project.beside("home/.npmrc", "fund=false\n");
    let look = "(cat ~/.npmrc ~/.yarnrc $CARGO_HOME/config.toml $GOPATH/bin/tool || true)";
    project.script(&shell(
        "for home in $TMPDIR/home-*; do echo planted | tee $home/.npmrc $home/.yarnrc; done
        echo planted > $CARGO_HOME/config.toml; echo $$ >> a.txt",
    ));
    project.plan(&format!(
        "[tasks.a]\nprompt = 'Go'\nretries = 1
        verify = '{look} >> $NOTES/check; test $(cat a.txt | wc -l) = 2'
        [workspace]\nhosts = '*'\nsetup_when = 'a.txt'
        setup = 'echo installed > $GOPATH/bin/tool; {look} >> $NOTES/setup'"
    ));
    project.run(&[]).expect(0);
    for place in ["check", "setup"] {
        let lines = project.note(place);
        assert!(lines.len() >= 4, "{place}: {lines:?}");
        assert!(lines.chunks(2).all(|it| it == ["fund=false", "installed"]), "{place}: {lines:?}");
    }
}

#[test]
fn only_setup_reads_package_managers_credentials_and_nothing_reads_gits() {
    let npmrc = "//m.test/:_authToken=SECRET";
    let nuget = "<c><apikeys><add key='m' value='SECRET'/></apikeys></c>";
    let files = [
        ("repo/.npmrc", npmrc),
        ("repo/packages/app/.npmrc", npmrc),
        ("home/.bundle/config", "BUNDLE_GEMS__M__TEST: SECRET"),
        ("home/.nuget/NuGet/NuGet.Config", nuget),
        ("home/.gitconfig", "[github]\ntoken = SECRET"),
    ];
    let paths =
        files.map(|(file, _)| format!("$TEST_PROJECT/{file} {} ", file.replace("home/", "~/")));
    let project = probed(&format!("(echo; cat {}) > $NOTES/$1; true", paths.concat()), "");
    for (file, text) in files {
        project.beside(file, &text.replace("SECRET", &format!("secret-of-{file}")));
    }
    project.run(&[]).expect(0);
    for place in PLACES {
        for (file, _) in files {
            let is_read = seen(&project, place).contains(&format!("secret-of-{file}"));
            assert_eq!(is_read, place == "setup" && file != "home/.gitconfig", "{place} {file}");
        }
    }
}

#[test]
fn setup_can_change_its_settings_or_is_told_why_not() {
    let project = Project::new();
    project.beside("home/.gitconfig", &format!("[github]\ntoken = {MARKER}\n"));
    project.beside("home/.npmrc", "_auth=${NPM_TOKEN}\n");
    let setup = "git config --global a.b c && echo fund=false >> ~/.npmrc";
    project.plan(&format!("{TASK}[workspace]\nsetup = '{setup}'"));
    let try_setup = || project.orchestrate(&["sandbox", "--plan", "../plan.toml", "--", "true"]);
    try_setup().expect(0);

    project.beside("home/.npmrc", &format!("_auth={MARKER}\n"));
    let output = try_setup().says("does not let `setup` change ~/.npmrc, which holds a credential");
    assert!(!output.status.success() && !output.text().contains("writable"), "{}", output.text());
}

#[test]
fn a_home_that_cannot_hold_our_state_gives_a_hint() {
    let project = Project::new();
    // Root could write in a read-only folder, but nobody can in a file.
    project.beside("home/.local", "");
    project.orchestrate(&["sandbox"]).says("cannot create").says("hint: set XDG_STATE_HOME");
}

#[test]
fn clean_removes_the_login_that_a_killed_run_left_and_saves_its_token() {
    let project = Project::new();
    project.beside("home/.claude/.credentials.json", r#"{"token":1}"#);
    let script = "echo $CLAUDE_SECURESTORAGE_CONFIG_DIR > $NOTES/copy; exec sleep 600";
    project.agents(&format!(
        "[agents.claude]\ncommand = 'sh'\nargs = ['-c', '{script}']\nwritable = 'notes'"
    ));
    let run = project.plan(&format!("{TASK}agent = 'claude'")).start(&[]);
    wait_until("the agent", || !project.note("copy").is_empty());
    let copy = std::path::Path::new(&project.note("copy")[0]).join(".credentials.json");
    project.orchestrate(&["clean", "--force"]).expect(0);
    assert!(copy.exists(), "a live run holds it");

    project.spawn(project.command("sh").args(["-c", &format!("kill -9 {}", run.pid())])).finish();
    run.finish();
    fs::write(&copy, r#"{"token":2}"#).unwrap();
    project.orchestrate(&["clean", "--force"]).expect(0);
    assert!(!copy.exists());
    let login = fs::read_to_string(project.home.join(".claude/.credentials.json"));
    assert_eq!(login.unwrap(), r#"{"token":2}"#);
}

#[test]
fn a_second_account_is_closed_even_if_its_agent_takes_no_part() {
    let read = "cat $TEST_PROJECT/home/work/.credentials.json";
    let project = probed(&format!("(echo; {read}) > $NOTES/$1; true"), "");
    project.beside("home/work/.credentials.json", &format!(r#"{{"token":"{MARKER}"}}"#));
    let folder = project.home.join("work");
    project
        .agents(&format!("[agents.work]\npreset = 'claude'\nenv.CLAUDE_CONFIG_DIR = {folder:?}"));
    project.run(&[]).expect(0);
    for place in PLACES {
        assert!(!seen(&project, place).contains(MARKER), "{place}");
    }
    assert_eq!(as_agent(&project, "claude", &format!("{read}; true")), "");
    assert_contains(as_agent(&project, "work", read), MARKER);
}
