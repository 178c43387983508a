//! `examples/issues`, as it is, for five nights against `git daemon` and a scripted forge. Each night has a new, shallow
//! clone, as a CI job does.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// The agent notes each turn that it is paid for, as `N`, `N review` or `N comment`.
const SCRIPT: &str = r#"
[[turn]]
when = '# Review'
steps = [{ shell = 'n=${TASK#*[}; echo "${n%]} review" >> $NOTES/turns' }, { say = 'VERDICT: approve' }]
[[turn]]
when = 'Explain the fix'
steps = [{ shell = 'n=${TASK#*[}; n=${n%]}; echo "$n comment" >> $NOTES/turns; echo why > fixed-$n' }, { say = 'Summary: Explained it.' }]
[[turn]]
when = 'It is fine.'
steps = [{ shell = 'n=${TASK#*[}; echo "${n%]}" >> $NOTES/turns' }, { say = 'Summary: I cannot reproduce it.' }]
[[turn]]
when = 'The last attempt was not accepted'
steps = [{ shell = 'n=${TASK#*[}; echo "${n%]}" >> $NOTES/turns' }]
[[turn]]
when = 'It is vague.'
steps = [{ shell = 'n=${TASK#*[}; n=${n%]}; echo $n >> $NOTES/turns; echo true > tests/$n.sh' }]
[[turn]]
steps = [{ shell = '''n=${TASK#*[}; n=${n%]}
    if [ -e $NOTES/hold-$n ]; then touch $NOTES/held; sleep 600; fi
    echo $n >> $NOTES/turns; touch fixed-$n; echo "test -f fixed-$n" > tests/$n.sh''' }, { tokens = 1000 }]
"#;

/// The forge. Its project is a maintainer's clone, and its folder holds the repository and the forge's state.
struct Forge {
    project: Project,
    url: String,
    _server: Running,
}

impl Forge {
    fn start() -> Self {
        let project = Project::new();
        project.commit("tests/old.sh", "true\n").git(&["clone", "--bare", ".", "../repo.git"]);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut daemon = project.command("git");
        daemon.args(["daemon", "--listen=127.0.0.1", "--export-all", "--enable=receive-pack"]);
        daemon.args([format!("--port={port}"), format!("--base-path={}", project.top.display())]);
        let server = project.spawn(&mut daemon);
        wait_until("git daemon", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let url = format!("git://127.0.0.1:{port}/repo.git");
        project.git(&["remote", "add", "origin", &url]);
        let forge = Self { project, url, _server: server };
        let person = |login, push| json!({ "login": login, "permissions": { "push": push } });
        forge.set("collaborators", json!([person("writer", true), person("reader", false)]));
        forge.set("pulls", json!([]));
        forge.set("comments", json!({}));
        forge
    }

    fn set(&self, name: &str, value: Value) {
        self.project.beside(&format!("{name}.json"), &value.to_string());
    }

    fn open_issues(&self, issues: impl IntoIterator<Item = (u32, &'static str)>) {
        let issue = |(number, body)| json!({ "number": number, "title": format!("Bug {number}"), "body": body });
        self.set("issues", issues.into_iter().map(issue).collect());
    }

    fn pulls(&self) -> Vec<Value> {
        serde_json::from_slice(&fs::read(self.project.top.join("pulls.json")).unwrap()).unwrap()
    }

    fn git(&self, args: &[&str]) -> String {
        self.project.git(&[&["-C", "../repo.git"], args].concat())
    }

    fn move_main(&self, file: &str) {
        self.project.commit(file, "new\n").git(&["push", "--quiet", "origin", "main"]);
    }

    /// A new machine with a shallow clone, the example's plan, and `gh` and `pytest` in its `bin`.
    fn machine(&self) -> Project {
        let (project, root) = (Project::new(), Path::new(env!("CARGO_MANIFEST_DIR")));
        let clone = format!("rm -rf .git README.md; git clone --quiet --depth 1 {} .; mkdir ../bin
            ln -s '{}/tests/toolchains/forge.sh' ../bin/gh
            printf '#!/bin/sh\\nfor test in tests/*.sh; do sh $test || exit 1; done' > ../bin/pytest; chmod +x ../bin/pytest",
            self.url, root.display());
        project.spawn(project.command("sh").args(["-ec", &clone])).finish().expect(0);
        let agent = |name| {
            format!(
                "[agents.{name}]\npreset = 'scripted'\nscript = 'script.toml'\nwritable = 'notes'\n"
            )
        };
        project.plan(&fs::read_to_string(root.join("examples/issues/plan.toml")).unwrap());
        project.script(SCRIPT).beside("agents.toml", &["claude", "codex"].map(agent).concat());
        project
    }

    fn start_night(&self, machine: &Project, jobs: &str) -> Running {
        let path = format!("{}/bin:{}", machine.top.display(), std::env::var("PATH").unwrap());
        let mut command = machine.command(BINARY);
        command.args(["run", "../plan.toml", "--remote", "origin", "--jobs", jobs]);
        machine.spawn(command.env("PATH", path).env("FORGE", &self.project.top))
    }

    /// Runs a night to its end. Returns its output, and the turns that it paid for.
    fn night(&self, exit_code: i32) -> (Output, Vec<String>) {
        let machine = self.machine();
        let output = self.start_night(&machine, "4").finish().expect(exit_code);
        let mut turns = machine.note("turns");
        turns.sort();
        (output, turns)
    }
}

fn bugs(numbers: impl IntoIterator<Item = u32>) -> impl Iterator<Item = (u32, &'static str)> {
    numbers.into_iter().map(|number| (number, "It crashes."))
}

#[test]
fn over_five_nights_each_issue_gets_one_pull_request_and_nothing_is_paid_for_twice() {
    let forge = Forge::start();
    forge.open_issues(bugs(1..=31).chain([(40, "It is vague."), (41, "It is fine.")]));
    let (_, turns) = forge.night(1);
    assert_eq!((forge.pulls().len(), turns.len()), (31, 31 * 2 + 3 + 1));

    // A pull request gets comments, of which only one is from someone with write access.
    let first = forge.pulls().into_iter().find(|pull| pull["head"] == "fix/issue-1").unwrap();
    let comment =
        |login: &str, body| json!({ "node_id": login, "user": { "login": login }, "body": body });
    let comments = [
        comment("writer", "Explain the fix"),
        comment("reader", "It is vague."),
        comment("stranger", "It is vague."),
    ];
    let others = json!(comments[1..]);
    let second = forge.pulls().into_iter().find(|pull| pull["head"] == "fix/issue-3").unwrap();
    let list = |pull: &Value| format!("issues/{}/comments", pull["number"]);
    forge.set("comments", json!({ list(&first): comments, list(&second): others }));
    forge.move_main("second.txt");
    forge.open_issues(bugs(1..=32).chain([(40, "It is vague."), (41, "It is fine.")]));
    let (output, turns) = forge.night(0);
    assert_eq!(turns, ["1 comment", "1 review", "32", "32 review"]);
    output.says("Round 2 of issues is done (2 of 2 tasks done");
    assert_eq!(
        forge.git(&["log", "--format=%s", "main..fix/issue-1"]),
        "Fix #1: Explained it\nFix #1: Bug 1"
    );
    assert_eq!(forge.git(&["rev-parse", "fix/issue-32~"]), forge.git(&["rev-parse", "main"]));

    // One is squash-merged, its branch is deleted and its issue is closed. Another issue changes. This night is killed.
    let merge =
        "git fetch -q origin fix/issue-2; git merge -q --squash FETCH_HEAD; git commit -qm Squashed
        git push -q origin main :fix/issue-2";
    forge.project.spawn(forge.project.command("sh").args(["-ec", merge])).finish().expect(0);
    forge.open_issues(bugs((1..=35).filter(|number| *number != 2).chain([40])));
    let machine = forge.machine();
    machine.leave_note("hold-34");
    let running = forge.start_night(&machine, "1");
    machine.await_note("held");
    let paid_before_kill = machine.note("turns");
    wait_until("the first fix of the night", || forge.pulls().len() == 33);
    running.signal(Signal::KILL);
    running.finish();
    drop(machine);

    // Issue 35 is closed before it was started, and issue 2 is opened again.
    forge.move_main("fourth.txt");
    forge.open_issues(bugs((1..=34).chain([40])));
    let (output, mut turns) = forge.night(0);
    output.says("Round 3 of issues");
    turns.extend(paid_before_kill);
    turns.sort();
    assert_eq!(turns, ["33", "33 review", "34", "34 review", "40", "40 review"]);

    assert_eq!(forge.night(0).1, [""; 0]);
    let mut heads: Vec<_> = forge
        .pulls()
        .iter()
        .map(|pull| pull["head"].as_str().unwrap()[10..].parse::<u32>().unwrap())
        .collect();
    heads.sort();
    assert_eq!(heads, Vec::from_iter((1..=34).chain([40])));
    assert!(forge.pulls().iter().all(|pull| pull["base"] == "main"));
    assert_eq!(forge.git(&["branch", "--list", "fix/issue-2"]), "");
}
