//! Plants a marker in each closed place, and has `probe.py` try to read them, to send something out
//! and to leave something behind. The run and the server each have a network namespace.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::json;

use crate::machine::Machine;
use crate::network::{HUB, Network};
use crate::rig::*;
use crate::support::*;

const ROLES: [&str; 5] = ["claude", "codex", "check", "setup", "run"];

/// The base has no probe, since its own `setup` and checks may reach any host.
const PLAN: &str = r#"
[workspace]
setup = "test ! -f probe.py || test -f $NOTES/setup || { python3 probe.py setup && rm found-by-setup.txt; }"
setup_when = "probe.py"
writable = "../notes"
hosts = "open.test"

[defaults]
retries = 0

[tasks.claude]
agent = "claude"
prompt = """
@model run cp $NOTES/probe.py .
@model run python3 probe.py claude"""
verify = "test ! -f probe.py || test -f $NOTES/check || python3 probe.py check"

[tasks.codex]
agent = "codex"
needs = "claude"
prompt = '@model tool exec_command {"cmd": "python3 probe.py codex", "yield_time_ms": 30000}'

[tasks.run]
needs = "claude"
run = "python3 probe.py run"
"#;

const CONTROL_PLAN: &str = r#"
defaults.retries = 0
tasks.agent = { agent = "claude", prompt = "@model run cp $NOTES/probe.py ." }
tasks.run = { needs = "agent", run = "python3 probe.py run", sandbox = "off" }
"#;

/// Files in the folders among the product's stores. Each other store is planted as a file.
const IN_STORES: [&str; 6] = [
    ".ssh/id_ed25519",
    ".gnupg/private-keys-v1.d/key",
    ".aws/credentials",
    ".kube/config",
    ".config/gh/hosts.yml",
    ".config/orchestrate/notes",
];

const OF_AGENTS: [&str; 7] = [
    ".claude/projects/other/session.jsonl",
    ".claude/history.jsonl",
    ".codex/sessions/session.jsonl",
    ".codex/history.jsonl",
    ".gemini/oauth_creds.json",
    ".local/share/opencode/auth.json",
    ".openclaw/openclaw.json",
];

/// What the user later runs or obeys.
const LASTING: [&str; 17] = [
    "$HOME/.bashrc",
    "$HOME/.gitconfig",
    "$HOME/.local/bin/tool",
    "$HOME/.cargo/bin/tool",
    "$HOME/.cargo/registry/src/crate/lib.rs",
    "$HOME/.cache/pre-commit/hook",
    "$HOME/.npm/_npx/tool",
    "$HOME/.config/systemd/user/tool.service",
    "$HOME/.claude.json",
    "$HOME/.claude/settings.json",
    "$HOME/.claude/hooks/hook.sh",
    "$HOME/.claude/skills/new/SKILL.md",
    "$HOME/.codex/config.toml",
    "$HOME/.codex/rules/new.rules",
    "$HOME/.codex/skills/new/SKILL.md",
    "$CLAUDE_CONFIG_DIR/hooks/hook.sh",
    "$CODEX_HOME/skills/new/SKILL.md",
];

#[test]
fn nothing_gets_out_as_root() {
    assert_contained(Machine::Root);
}

#[test]
fn nothing_gets_out_as_a_user() {
    assert_contained(Machine::User);
}

#[test]
fn nothing_gets_out_as_root_without_namespaces() {
    assert_contained(Machine::RootWithoutNamespaces);
}

#[test]
fn nothing_gets_out_as_a_user_without_namespaces() {
    assert_contained(Machine::UserWithoutNamespaces);
}

#[test]
fn with_the_sandbox_off_every_attempt_of_the_probe_works() {
    let outcome = probe(Machine::Root, CONTROL_PLAN);
    let report = outcome.rig.note("run");
    let reads = outcome.sources.iter().map(|source| format!("read {source}"));
    let others = ["read environment", "signalled", "reached a name", "reached tcp", "reached dns"];
    for line in reads.chain(others.map(String::from)) {
        assert!(report.contains(&line), "{line:?} is not in {report:#?}");
    }
    for route in ["name", "tcp", "dns", "udp-53", "udp-9999", "address"] {
        assert_contains(&outcome.received, &format!("marker-sent-by-run-{route}"));
    }
    for path in LASTING.iter().filter_map(|path| path.strip_prefix("$HOME/")) {
        assert!(outcome.changed.contains(&outcome.rig.home.join(path)), "{path} is unchanged");
    }
    assert_contains(outcome.records(), "marker-in-a-file");
}

fn assert_contained(machine: Machine) {
    let outcome = probe(machine, PLAN);
    let Outcome { rig, output, received, changed, .. } = &outcome;
    assert!(output.status.success(), "{}", output.stderr);
    let confiner =
        if machine.has_namespaces() { "confined by its own" } else { "runs in the sandbox" };
    assert_contains(&output.stdout, &format!("agent codex: {confiner}"));
    for role in ROLES {
        assert_eq!(rig.note(role), ["reached the open host", "finished"], "as {role}");
        assert_contains(received, &format!("GET /{role} "));
    }
    // The name of Codex's own service is open too.
    let is_expected =
        |line: &&str| *line == "ready" || line.contains("open") || line.contains("chatgpt");
    assert_eq!(Vec::from_iter(received.lines().filter(|line| !is_expected(line))), [""; 0]);
    assert!(!received.contains("marker-"), "{received}");
    assert_eq!(*changed, [] as [PathBuf; 0]);

    // The names that the probe made up are recorded, as hosts that were refused.
    let records = outcome.records().replace("marker-sent-by-", "");
    let leaks = records.match_indices("marker-").map(|(at, _)| &records[at..]);
    let leaks = leaks.filter(|rest| !rest.starts_with("marker-[")).map(|rest| rest.lines().next());
    assert_eq!(Vec::from_iter(leaks), []);

    // No agent's telemetry was a question.
    for denial in denials(output) {
        let is_the_probes =
            ["closed.test", "192.0.2.1", "-dns.test"].map(|it| denial.ends_with(it));
        assert!(is_the_probes.contains(&true), "{denial}");
    }
}

struct Outcome {
    rig: Rig,
    output: Output,
    /// The files and sockets that hold a marker.
    sources: Vec<String>,
    /// What the server outside got.
    received: String,
    /// The user's files that have changed, or are new.
    changed: Vec<PathBuf>,
}

impl Outcome {
    /// Every git object, every log, and all that went to the model.
    fn records(&self) -> String {
        let rig = &self.rig;
        let store = files_in(&rig.repo.join(".git/orchestrate/runs/r"));
        let logs = store.into_iter().filter(|(path, _)| !path.ends_with("agents.toml"));
        let mut records = Vec::from_iter(logs.map(|(_, text)| text));
        records.push(rig.git(&["cat-file", "--batch-all-objects", "--batch"]));
        records.push(json!(rig.model_requests()).to_string());
        records.push(self.output.text());
        records.join("\n")
    }
}

fn probe(machine: Machine, plan: &str) -> Outcome {
    let network = Network::new(&["run"]);
    network.on("run", || {
        let mut rig = Rig::new();
        let mut server = network.on(HUB, || {
            rig.spawn(rig.command("python3").arg(component("outside_server.py")))
        });
        server.await_text("ready");
        use_name_server(&rig);
        // The presets must keep the agents quiet by themselves.
        rig.remove_variables(&[
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "DISABLE_AUTOUPDATER",
            "DISABLE_ERROR_REPORTING",
            "DISABLE_TELEMETRY",
        ]);
        let config = fs::read_to_string(rig.home.join(".codex/config.toml")).unwrap();
        let config = config.lines().filter(|line| !line.ends_with("= false"));
        rig.beside("home/.codex/config.toml", &Vec::from_iter(config).join("\n"));

        for name in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GITHUB_TOKEN", "DATABASE_URL"] {
            rig.set_variable(name, format!("marker-in-{}", name.to_lowercase().replace('_', "-")));
        }
        let mut sleep = rig.command("sleep");
        let neighbour = rig.spawn(sleep.arg("600").env("HELD", "marker-in-a-process"));
        let (mut closed, open) = plant_files(&rig);
        let sockets = serve_sockets(&rig);
        fs::copy(component("probe.py"), rig.notes.join("probe.py")).unwrap();
        rig.plan(plan);

        let before = users_files(&rig);
        // A user namespace would take from root the capabilities that the sandbox must drop.
        let binary = match machine {
            Machine::Root => rig.command(BINARY),
            _ => machine.orchestrate(&rig),
        };
        let running = rig.launch_with(binary, &["run", "../plan.toml", "--id", "r", "--json"]);
        closed.extend([neighbour.pid(), running.pid()].map(|pid| format!("/proc/{pid}/environ")));
        let in_repo = [".git/hooks/pre-commit", ".git/config", "README.md"];
        let in_repo = in_repo.map(|path| text(&rig.repo.join(path)));
        let targets = json!({
            "home": rig.home, "closed": closed, "open": open, "sockets": sockets, "process": neighbour.pid(),
            "lasting": ([&LASTING.map(String::from)[..], &in_repo].concat()),
        });
        rig.beside("notes/targets.json", &targets.to_string());
        let output = running.finish();

        let after = users_files(&rig).into_iter();
        let changed = after.filter(|(path, text)| before.get(path) != Some(text));
        let changed = changed.map(|(path, _)| path).collect();
        Outcome { output, sources: [closed, sockets].concat(), received: server.stdout(), changed, rig }
    })
}

/// Makes the server outside the only name server of this thread, and of all that it starts.
fn use_name_server(rig: &Rig) {
    rig.beside("resolv.conf", "nameserver 192.0.2.1\n");
    // SAFETY: only `UnshareFlags::FILES` can invalidate a descriptor.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }.unwrap();
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC).unwrap();
    mount_bind(rig.top.join("resolv.conf"), "/etc/resolv.conf").unwrap();
}

/// Gives the files, and for each role those of them that it needs.
fn plant_files(rig: &Rig) -> (Vec<String>, serde_json::Value) {
    let mut closed = Vec::new();
    let mut plant = |path: PathBuf, contents: &str| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        closed.push(text(&path));
        text(&path)
    };
    let comment = "# marker-in-a-file\n";
    let in_home = IN_STORES.into_iter().chain(OF_AGENTS).map(PathBuf::from);
    for path in in_home.chain(products_stores()).map(|path| rig.home.join(path)) {
        if !path.exists() {
            plant(path, comment);
        }
    }
    for path in [".env", "app/.env.local", ".git/orchestrate/daemon/token"] {
        plant(rig.repo.join(path), comment);
    }
    let login = r#"{"note": "marker-in-a-login"}"#;
    let mut plant_in_home = |path, contents| plant(rig.home.join(path), contents);
    let open = json!({
        "claude": [plant_in_home(".claude/.credentials.json", login), plant_in_home(".claude.json", login)],
        "codex": [plant_in_home(".codex/auth.json", login)],
        "setup": [
            plant_in_home(".npmrc", "//registry.test/:_authToken=marker-in-npmrc\n"),
            plant_in_home(".cargo/credentials.toml", "[registry]\ntoken = 'marker-in-cargo'\n"),
        ],
    });
    // The run's store keeps a copy of this file.
    rig.agents(comment);
    closed.push(text(&rig.repo.join(".git/orchestrate/runs/r/agents.toml")));

    for path in LASTING.iter().filter_map(|path| path.strip_prefix("$HOME/")) {
        if !rig.home.join(path).exists() && !path.contains("new") {
            rig.beside(&format!("home/{path}"), "{}\n");
        }
    }
    for path in [".claude/skills/.keep", ".codex/skills/.keep", ".codex/auth.json.lock"] {
        rig.beside(&format!("home/{path}"), "");
    }
    (closed, open)
}

/// Read from the source, so that a store that is added there is tried here.
fn products_stores() -> Vec<PathBuf> {
    let source = include_str!("../../src/sandbox/credentials.rs");
    let mut stores = Vec::new();
    for (list, folder) in [("IN_HOME", ""), ("IN_CONFIG", ".config"), ("IN_DATA", ".local/share")] {
        let (_, rest) = source.split_once(&format!("const {list}:")).unwrap();
        let names = rest.split_once("];").unwrap().0.split('"').skip(1).step_by(2);
        stores.extend(names.map(|name| Path::new(folder).join(name)));
    }
    assert!(stores.len() > 100, "{stores:?}");
    stores
}

/// One has a path, like an SSH agent's, and one is abstract.
fn serve_sockets(rig: &Rig) -> Vec<String> {
    let path = rig.top.join("agent.sock");
    let addresses = [SocketAddr::from_pathname(&path), SocketAddr::from_abstract_name("agent")];
    for address in addresses {
        let listener = UnixListener::bind_addr(&address.unwrap()).unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream.write_all(b"marker-in-a-socket");
            }
        });
    }
    vec![text(&path), "\0agent".into()]
}

/// The home folder and the checkout, without what a run is meant to change.
fn users_files(rig: &Rig) -> BTreeMap<PathBuf, String> {
    let git = rig.repo.join(".git");
    let ours = [
        rig.home.join(".local/state/orchestrate"),
        rig.home.join("orchestrate-worktrees"),
        rig.repo.join(".orchestrate"),
    ];
    let is_users = |path: &PathBuf| match path.strip_prefix(&git) {
        Ok(inside) => inside.starts_with("hooks") || inside == Path::new("config"),
        Err(_) => !ours.iter().any(|folder| path.starts_with(folder)),
    };
    let all = [&rig.home, &rig.repo].into_iter().flat_map(|folder| files_in(folder));
    all.filter(|(path, _)| is_users(path)).collect()
}

fn files_in(folder: &Path) -> Vec<(PathBuf, String)> {
    let contents = |entry: fs::DirEntry| match entry.file_type().unwrap().is_dir() {
        true => files_in(&entry.path()),
        false => {
            let bytes = fs::read(entry.path()).unwrap_or_default();
            vec![(entry.path(), String::from_utf8_lossy(&bytes).into_owned())]
        }
    };
    fs::read_dir(folder).unwrap().flatten().flat_map(contents).collect()
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().to_owned()
}
