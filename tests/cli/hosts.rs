//! The hosts that a run may reach, and how it learns them.
//!
//! The user's own proxy stands in for every host, so no traffic leaves loopback.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use serde_json::json;

use crate::support::*;

const TASK: &str = "[tasks.a]\nprompt = 'Go'\nretries = 0\n";

struct Network {
    project: Project,
    port: u16,
    /// The head of each request that reached the proxy.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Network {
    /// `get HOST...` is a program that fetches from each host. `base_needs` is committed as `hosts.txt`.
    fn new(base_needs: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, requests) =
            (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<_>>>::default());
        let log = requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                log.lock().unwrap().push(head.join("\n"));
                let _ = stream.write_all(
                    b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
                );
            }
        });
        let project = Project::new();
        project.beside(
            "bin/get",
            "#!/bin/sh\nfor host; do git ls-remote http://$host/r || exit; done\n",
        );
        fs::set_permissions(project.top.join("bin/get"), PermissionsExt::from_mode(0o755)).unwrap();
        project.commit("hosts.txt", base_needs);
        let network = Self { project, port, requests };
        network.agent_does("touch a.txt");
        network
    }

    fn agent_does(&self, command: &str) {
        self.project.script(&format!("[[turn]]\nsteps = [{{ shell = '''{command}''' }}]\n"));
    }

    fn start(&self, args: &[&str]) -> Running {
        let path = format!("{}/bin:{}", self.project.top.display(), std::env::var("PATH").unwrap());
        let proxy = format!("http://me:proxy-password@127.0.0.1:{}", self.port);
        let mut command = self.project.command(BINARY);
        command.args(args).env("PATH", path).env("http_proxy", &proxy).env("https_proxy", &proxy);
        self.project.spawn(&mut command)
    }

    fn run(&self, id: &str, flags: &[&str]) -> Output {
        self.start(&[&["run", "../plan.toml", "--id", id], flags].concat()).finish()
    }

    fn has_reached(&self, host: &str) -> bool {
        self.requests.lock().unwrap().iter().any(|request| request.contains(host))
    }
}

const NEEDS: &str = "get $(cat hosts.txt)";

#[test]
fn what_the_base_reaches_is_learned_shown_and_open_from_then_on() {
    let network = Network::new("tests.test");
    let project = &network.project;
    project.plan(&format!("{TASK}verify = '{NEEDS}'\n[workspace]\nsetup = 'get packages.test'"));
    network.agent_does("get packages.test && touch a.txt");
    network.run("r", &[]).expect(0).says("reach packages.test").says("reach tests.test");
    project.orchestrate(&["sandbox"]).expect(0).says("packages.test (learned)");

    project.plan(TASK);
    network.agent_does("get tests.test && touch a.txt");
    let second = network.run("s", &["--json"]).expect(0);
    assert_eq!(second.events("permission_decided").len(), 0);
    let receipt = &second.events("task_checked")[0]["receipt"];
    assert_eq!(receipt["sandbox"]["allowed_hosts"], json!(["tests.test"]));
}

#[test]
fn a_host_that_only_the_work_needs_is_refused_until_it_is_named() {
    for place in [
        format!("verify = '{NEEDS}'\n[workspace]"),
        format!("verify = 'true'\n[workspace]\nsetup = '{NEEDS}'\nsetup_when = 'hosts.txt'"),
    ] {
        let network = Network::new("packages.test");
        network.agent_does("echo other.test > hosts.txt");
        network.project.plan(&format!("{TASK}{place}"));
        network.run("r", &[]).expect(1).says(r#"hosts = ["other.test"]"#);
        assert!(!network.has_reached("other.test"));

        network.project.plan(&format!("{TASK}{place}\nhosts = 'OTHER.*'"));
        network.run("s", &[]).expect(0);
    }
}

#[test]
fn a_host_that_a_later_base_needs_is_learned_when_it_is_refused() {
    let network = Network::new("old.test");
    network.project.plan(&format!("{TASK}verify = '{NEEDS}'"));
    network.run("r", &[]).expect(0);
    network.project.commit("hosts.txt", "new.test");
    let second = network.run("s", &["--json"]).expect(0).says("reach new.test");
    assert_eq!(second.events("attempt_started").len(), 1);
}

#[test]
fn a_planners_check_teaches_nothing() {
    let network = Network::new("");
    let reply = "```toml\n[tasks.x]\nrun = 'true'\nverify = 'get planned.test'\n```";
    network.project.script(&format!("[[turn]]\nsteps = [{{ say = {reply:?} }}]"));
    network.project.plan("goal = 'Go'\n[defaults]\nretries = 0");
    network.run("r", &[]).expect(1).says("refused a connection to planned.test");
    assert!(!network.has_reached("planned.test"));
}

#[test]
fn an_item_that_an_agent_wrote_teaches_nothing() {
    let network = Network::new("");
    network.agent_does("echo chosen.test > links.txt");
    network.project.plan(&format!(
        "{TASK}[tasks.b]\nneeds = 'a'\nfor_each = {{ command = 'cat links.txt' }}
        run = 'true'\nretries = 0\nverify = 'get {{{{item}}}}'"
    ));
    network.run("r", &[]).expect(1).says("refused a connection to chosen.test");
    assert!(!network.has_reached("chosen.test"));
}

#[test]
fn the_base_runs_nothing_that_an_agent_left_in_a_cache() {
    let network = Network::new("");
    let cache = "${XDG_CACHE_HOME:-$HOME/.cache}";
    network
        .agent_does(&format!("mkdir -p {cache}; echo planted.test > {cache}/hosts; touch a.txt"));
    network.project.plan(&format!("{TASK}verify = 'get $(cat {cache}/hosts || true)'"));
    for id in ["r", "s"] {
        network.run(id, &[]).expect(1).says("refused a connection to planted.test");
    }
    assert!(!network.has_reached("planted.test"));
}

#[test]
fn no_check_runs_early_that_must_wait_and_a_group_runs_one() {
    let network = Network::new("");
    let task = |id: &str, keys: &str| {
        format!("[tasks.{id}]\nprompt = 'Go'\nverify = 'get {id}.test'\n{keys}\n")
    };
    let plan = [
        task("approved", "approve = true"),
        task("after", "needs = 'approved'"),
        task("signalled", "wait_for = 'go'"),
        task("locked", "locks = 'db'\nneeds = 'free'"),
        task("free", "retries = 0"),
        "[tasks.group]\nfor_each = ['one', 'two']\nneeds = []\nprompt = 'Go'\nretries = 0\nverify = 'get {{item}}.test'".into(),
    ];
    // No turn changes a file, so no check runs at its usual time.
    network.agent_does("true");
    network.project.plan(&plan.concat());
    assert!(!network.run("r", &["-j1"]).status.success());
    let hosts = ["approved", "after", "signalled", "locked", "free", "one", "two"];
    let reached: Vec<_> =
        hosts.into_iter().filter(|it| network.has_reached(&format!("{it}.test"))).collect();
    assert_eq!(reached, ["free", "one"]);
}

#[test]
fn the_rules_decide_an_agents_host_once_for_the_run() {
    let network = Network::new("");
    network.project.agents("[permissions]\nallow = 'fetch:https://docs.test/*'");
    network.project.plan(&format!("{TASK}[tasks.b]\nprompt = 'Go'\nneeds = 'a'"));
    network.agent_does("get docs.test; get paste.test; get paste.test; touch {task}.txt");
    let output = network.run("r", &["--json"]).expect(0);
    let decisions = output.events("permission_decided").into_iter();
    let decisions: Vec<_> =
        decisions.map(|it| json!([it["kind"], it["subject"], it["allowed"]])).collect();
    assert_eq!(
        decisions,
        [json!(["fetch", "docs.test", true]), json!(["fetch", "paste.test", false])]
    );
    assert!(network.has_reached("docs.test") && !network.has_reached("paste.test"));
    let record = &output.events("task_checked")[1]["receipt"]["sandbox"];
    assert_eq!(
        json!([record["allowed_hosts"], record["refused_hosts"]]),
        json!([["docs.test"], ["paste.test"]])
    );
}

#[test]
fn a_turn_that_fails_after_a_refusal_says_how_to_allow_the_host() {
    let network = Network::new("");
    network.project.plan(TASK);
    network.agent_does("get api.test && touch a.txt");
    network.run("r", &[]).expect(1).says(r#"`hosts = ["api.test"]` to the agent"#);
    network.project.agents("hosts = 'api.test'");
    network.run("s", &[]).expect(0);
}

#[test]
fn the_users_proxy_is_used_with_its_login_and_is_no_way_round() {
    let network = Network::new("");
    network.project.plan(&format!("{TASK}[workspace]\nhosts = 'open.test'"));
    let direct = format!("http_proxy=http://127.0.0.1:{} no_proxy= get other.test", network.port);
    let command = format!(
        "env; get open.test && ! {direct}; status=$?; git ls-remote https://open.test/r; exit $status"
    );
    let output = network.start(&["sandbox", "--plan", "../plan.toml", "--", "sh", "-c", &command]);
    assert!(!output.finish().expect(0).text().contains("proxy-password"));
    assert!(network.has_reached("CONNECT open.test:443") && !network.has_reached("other.test"));
    let requests = network.requests.lock().unwrap();
    assert!(
        requests.iter().all(|request| request.contains("Basic bWU6cHJveHktcGFzc3dvcmQ=")),
        "{requests:?}"
    );
}

#[test]
fn a_tool_whose_settings_name_the_users_proxy_gets_the_open_hosts() {
    let network = Network::new("");
    network.project.plan(&format!("{TASK}[workspace]\nhosts = 'open.test'"));
    let fetch = format!("git -c http.proxy=http://127.0.0.1:{} ls-remote", network.port);
    let command = format!("{fetch} http://open.test/r && ! {fetch} http://other.test/r");
    let args = ["sandbox", "--plan", "../plan.toml", "--", "sh", "-c", &command];
    network.start(&args).finish().expect(0);
    assert!(network.has_reached("open.test") && !network.has_reached("other.test"));
}

#[test]
fn a_server_on_loopback_is_open() {
    let network = Network::new("");
    let command = format!("git ls-remote http://127.0.0.1:{}/r", network.port);
    network.project.orchestrate(&["sandbox", "--", "sh", "-c", &command]).expect(0);
    assert!(network.has_reached("GET /r/info/refs"));
}
