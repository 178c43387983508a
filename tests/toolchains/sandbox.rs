//! Ordinary work needs no configuration under the default sandbox.

use std::cell::Cell;
use std::fs;
use std::io::Write;
use std::ops::Deref;
use std::process::Command;
use std::time::Duration;

use crate::manual::follow_recipe;
use crate::rig;
use crate::sandbox_projects::*;
use crate::sandbox_registry::{Access, HOST, Registry, TOKEN};
use crate::support::*;

/// A run starts Gradle several times, which is slow on a busy machine.
const MAX_RUN_TIME: Duration = Duration::from_secs(600);

/// The user's machine, with a project and a mirror.
struct Case {
    project: Project,
    registry: Registry,
    runs: Cell<u32>,
}

impl Case {
    fn empty(access: Access) -> Self {
        let project = Project::new();
        Self { registry: Registry::new(&project, access), project, runs: Cell::new(0) }
    }

    /// The user has downloaded nothing yet.
    fn new(toolchain: &Toolchain, access: Access) -> Self {
        let case = Self::empty(access);
        let is_private = access == Access::Private;
        let publish =
            case.fill_in(toolchain.publish).replace("$IS_PRIVATE", &is_private.to_string());
        case.shell(&format!("cd ../served\n{publish}"));
        let login = if is_private { toolchain.login } else { &[] };
        for (path, text) in toolchain.settings.iter().chain(login) {
            case.add_setting(path, text);
        }
        for (path, text) in toolchain.project {
            case.write(path, &case.fill_in(text));
        }
        let lock = case.fill_in(toolchain.lock);
        case.shell(&format!("cp -a ../home ../other-home && (HOME=$PWD/../other-home; {lock})"));
        case.shell("git add . && git commit -qm 'Add the project'");
        case.registry.take_requests();
        case
    }

    /// Adds `text` at the end of the file, or of its XML.
    fn add_setting(&self, path: &str, text: &str) {
        let path = self.home.join(path);
        let old = fs::read_to_string(&path).unwrap_or_default();
        let (start, end) = old.split_at(old.find("</settings>").unwrap_or(old.len()));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write!(fs::File::create(path).unwrap(), "{start}{}{end}", self.fill_in(text)).unwrap();
    }

    fn fill_in(&self, text: &str) -> String {
        let mut text = text.replace("$URL", &format!("http://{HOST}")).replace("$TOKEN", TOKEN);
        for plugin in ["resources", "compiler", "surefire"] {
            let folder = format!("maven/org/apache/maven/plugins/maven-{plugin}-plugin");
            let mut versions = fs::read_dir(self.registry.folder.join(folder)).unwrap();
            let version = versions.next().unwrap().unwrap().file_name();
            let name = format!("$VERSION_OF_{}", plugin.to_uppercase());
            text = text.replace(&name, version.to_str().unwrap());
        }
        text.replace("$HOME", self.home.to_str().unwrap())
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.registry.command(self, program);
        command.env("PATH", rig::search_path());
        command
    }

    fn shell(&self, script: &str) -> String {
        self.spawn(self.command("sh").args(["-ec", script])).finish().expect(0).stdout
    }

    /// A new run of one task, whose agent runs `work` and must succeed in it.
    #[track_caller]
    fn run(&self, setup: Option<&str>, work: &str, check: &str) -> Output {
        let id = format!("r{}", self.runs.replace(self.runs.get() + 1));
        let work =
            format!("({work}) >$NOTES/{id} 2>&1; echo $? >$NOTES/{id}.status; touch {id}.txt");
        self.script(&format!("[[turn]]\nsteps = [{{ shell = '''{work}''' }}]"));
        let setup = setup.map(|setup| format!("[workspace]\nsetup = '''{setup} '''\n"));
        let task = format!("[tasks.t]\nprompt = '{id}'\nretries = 0\nverify = '''{check} '''");
        self.plan(&(setup.unwrap_or_default() + &task));
        let mut command = self.command(BINARY);
        let mut run = self.spawn(command.args(["run", "../plan.toml", "--id", &id]));
        wait_for(MAX_RUN_TIME, "the run", || run.has_ended());
        let output = run.finish().expect(0);
        let status = self.note(&format!("{id}.status"));
        assert_eq!(status, ["0"], "{}", self.note(&id).join("\n"));
        output
    }

    /// Every entry of the user's home but our own, with its size and time.
    fn users_files(&self) -> String {
        self.shell(
            "mkdir -p ../home/.local/state ../home/orchestrate-worktrees && find ../home \
             -path '*/.local/state' -prune -o -name orchestrate-worktrees -prune -o -printf '%p %s %T@\\n' | sort",
        )
    }
}

impl Deref for Case {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

fn assert_installs_and_tests_and_downloads_once(toolchain: &Toolchain) {
    let case = Case::new(toolchain, Access::Public);
    let (before, setup) = (case.users_files(), toolchain.needs_setup.then_some(toolchain.install));

    case.run(setup, toolchain.test, toolchain.test).says(HOST);
    assert_ne!(case.registry.take_requests(), [""; 0]);

    case.run(setup, "true", toolchain.test);
    let mut requests = case.registry.take_requests();
    // pip always asks whether there are new versions.
    requests.retain(|path| !(toolchain.install.contains("pip ") && path.starts_with("/simple/")));
    assert_eq!(requests, [""; 0]);
    assert_eq!(case.users_files(), before);
}

fn assert_only_setup_has_the_token(toolchain: &Toolchain) {
    let case = Case::new(toolchain, Access::Private);
    let files = toolchain.settings.iter().chain(toolchain.login);
    let files = files.map(|(path, _)| format!("~/{path} {}", case.home.join(path).display()));
    let look = format!("(env; cat {} || true)", Vec::from_iter(files).join(" "));
    let check = format!("{} && {look} >>$NOTES/check", toolchain.test);
    case.run(Some(toolchain.install), &look, &check);

    for seen in [case.note("r0"), case.note("check")].map(|lines| lines.join("\n")) {
        assert!(seen.contains(HOST) && !seen.contains(TOKEN), "{seen}");
    }
    let ours = "../home/.local .git .orchestrate";
    assert_eq!(case.shell(&format!("grep -rl {TOKEN} {ours} || true")), "");
}

/// From `init` to a landed commit with no edit. With no lockfile and no `.gitignore`, the commit has only the work.
fn assert_init_is_enough(toolchain: &Toolchain, has_lockfile: bool) {
    let case = Case::new(
        &Toolchain {
            lock: if has_lockfile { toolchain.lock } else { "rm .gitignore" },
            ..*toolchain
        },
        Access::Public,
    );
    case.shell(&format!("{BINARY} init"));
    let settings: toml::Table =
        fs::read_to_string(case.repo.join("orchestrate.toml")).unwrap().parse().unwrap();
    // As a real agent would, it runs the tests itself.
    let verify = settings["defaults"]["verify"].as_str().unwrap();
    case.script(&format!("[[turn]]\nsteps = [{{ shell = '{verify} && touch work.txt' }}]"));
    let mut command = case.command(BINARY);
    let mut run =
        case.spawn(command.args(["run", "-p", "Work.", "--id", "r", "--agents", "../agents.toml"]));
    wait_for(MAX_RUN_TIME, "the run", || run.has_ended());
    run.finish().expect(0).says("the final check passed");
    assert_eq!(case.git(&["diff", "--name-only", "main", "orchestrate/r"]), "work.txt");
}

#[test]
fn init_is_enough_for_cargo() {
    assert_init_is_enough(&CARGO, false);
}

#[test]
fn init_is_enough_for_npm() {
    assert_init_is_enough(&NPM, true);
}

#[test]
fn init_is_enough_for_pnpm() {
    assert_init_is_enough(&PNPM, true);
}

#[test]
fn init_is_enough_for_go() {
    assert_init_is_enough(&GO, true);
}

#[test]
fn cargo_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&CARGO);
}

#[test]
fn npm_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&NPM);
}

#[test]
fn pnpm_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&PNPM);
}

#[test]
fn pip_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&PIP);
}

#[test]
fn uv_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&UV);
}

#[test]
fn go_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&GO);
}

#[test]
fn maven_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&MAVEN);
}

#[test]
fn the_jvm_recipe_lands_only_the_work() {
    let case = Case::new(&MAVEN, Access::Public);
    let work = "echo 'class App {}' > src/test/java/App.java";
    let diff = follow_recipe(&case, case.command("bash"), "jvm", work);
    assert_eq!(diff.matches("diff --git").count(), 1, "{diff}");
}

#[test]
fn gradle_downloads_once() {
    assert_installs_and_tests_and_downloads_once(&GRADLE);
}

#[test]
fn cargo_with_a_private_mirror() {
    assert_only_setup_has_the_token(&CARGO);
}

#[test]
fn npm_with_a_private_mirror() {
    assert_only_setup_has_the_token(&NPM);
}

#[test]
fn pnpm_with_a_private_mirror() {
    assert_only_setup_has_the_token(&PNPM);
}

#[test]
fn pip_with_a_private_mirror() {
    assert_only_setup_has_the_token(&PIP);
}

#[test]
fn uv_with_a_private_mirror() {
    assert_only_setup_has_the_token(&UV);
}

#[test]
fn maven_with_a_private_mirror() {
    assert_only_setup_has_the_token(&MAVEN);
}

#[test]
fn gradle_with_a_private_mirror() {
    assert_only_setup_has_the_token(&GRADLE);
}

#[test]
fn what_the_user_has_downloaded_works_offline() {
    for (toolchain, offline) in [(CARGO, "CARGO_NET_OFFLINE=true"), (GO, "GOPROXY=off")] {
        let case = Case::new(&toolchain, Access::Public);
        case.shell(toolchain.install);
        let before = case.users_files();
        case.run(None, &format!("{offline} {}", toolchain.test), "test -e r0.txt");
        assert_eq!(case.users_files(), before);
    }
}

#[test]
fn a_check_does_not_rebuild_what_the_agent_built() {
    let case = Case::new(&CARGO, Access::Public);
    let work = format!("{} && touch target/by-agent", CARGO.test);
    let check = "if test -e target/by-agent; then cargo t --verbose 2>>$NOTES/check; fi";
    case.run(Some(CARGO.install), &work, check);
    assert_contains(case.note("check").join("\n"), "Fresh answer");
}

#[test]
fn a_dev_server_a_database_and_a_browser_work_in_a_check() {
    let case = Case::empty(Access::Public);
    case.commit("index.html", PAGE).commit("check.sh", SERVERS_AND_BROWSER);
    // The user's own use of the browser leaves folders that a check cannot write.
    case.shell("chromium --headless --no-sandbox --dump-dom index.html");
    case.run(None, "true", "sh check.sh");
}

#[test]
fn a_browser_can_start_its_own_sandbox_for_an_ordinary_user() {
    let case = Case::empty(Access::Public);
    let check = "chromium --headless --dump-dom index.html | grep '42 rendered'";
    case.commit("index.html", PAGE).script("[[turn]]\nsteps = [{ shell = 'touch new' }]");
    case.plan(&format!("[tasks.t]\nprompt = 'p'\nretries = 0\nverify = \"{check}\""));
    fs::copy(BINARY, case.top.join("orchestrate")).unwrap();
    case.shell(
        "chown -R 65534 .. && PATH=/usr/bin:/bin setpriv --reuid 65534 --regid 65534 --clear-groups \
         ../orchestrate run ../plan.toml",
    );
}

const PAGE: &str = "<script>document.write(6 * 7 + ' rendered')</script>";

/// Chromium's own sandbox refuses to start as root.
const SERVERS_AND_BROWSER: &str = r#"set -ex
redis-server --port "$PORT" --unixsocket "$TMPDIR/redis" --save '' &
until redis-cli -p "$PORT" set answer 42; do kill -0 $!; sleep 0.05; done
test "$(redis-cli -s "$TMPDIR/redis" get answer)" = 42
redis-cli -p "$PORT" shutdown
wait

python3 -m http.server "$PORT" &
until curl --fail "http://localhost:$PORT"; do kill -0 $!; sleep 0.05; done
chromium --headless --no-sandbox --dump-dom "http://localhost:$PORT" | grep '42 rendered'
kill $!
"#;
