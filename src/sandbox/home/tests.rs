use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::*;

const TOKEN: &str = "marker-of-a-users-token";

/// A user's home, a worktree with its temp folder, and the project's caches, all under `top`.
struct Machine {
    _folder: tempfile::TempDir,
    top: PathBuf,
    user: Variables,
    worktree: PathBuf,
    readable: Vec<PathBuf>,
    unreadable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    uses_users_caches: bool,
}

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        ["user", "temp", "worktree"].iter().for_each(|it| fs::create_dir(top.join(it)).unwrap());
        Self {
            _folder: folder,
            user: [("HOME".into(), top.join("user").into())].into(),
            worktree: top.join("worktree"),
            top,
            readable: Vec::new(),
            unreadable: Vec::new(),
            writable: Vec::new(),
            uses_users_caches: true,
        }
    }

    fn at(&self, path: &str) -> PathBuf {
        self.top.join(path)
    }

    fn write(&self, path: &str, text: &str) -> &Self {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        fs::write(self.at(path), text).unwrap();
        self
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.at(path)).unwrap()
    }

    fn has(&self, path: &str) -> bool {
        self.at(path).symlink_metadata().is_ok()
    }

    fn leads(&self, path: &str, target: &str) -> bool {
        self.at(path).canonicalize().unwrap() == self.at(target)
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.user.insert(name.into(), value.into());
    }

    fn prepare(&self, role: &str) -> Variables {
        self.home(role).variables.into_iter().collect()
    }

    /// Makes the home `temp/ROLE`.
    fn home(&self, role: &str) -> PrivateHome {
        let has_credentials = role == "setup";
        let CredentialFiles { package_managers, gits } = files_with_credentials(&self.user);
        let mut unreadable = [self.unreadable.clone(), gits].concat();
        unreadable.extend(package_managers.into_iter().filter(|_| !has_credentials));
        let request = HomeRequest {
            folder: &self.at("temp").join(role),
            caches: &self.at("caches"),
            worktree: &self.worktree,
            checkout: None,
            uses_users_caches: self.uses_users_caches,
            has_credentials,
            readable: &self.readable,
            unreadable: &unreadable,
            writable: &self.writable,
            pass_env: &["PASSED".into()],
            user: &self.user,
        };
        prepare(&request).unwrap()
    }

    #[track_caller]
    fn assert_wrote_no_token(&self) {
        let mut grep = Command::new("grep");
        let found = grep.args(["-r", TOKEN, "temp", "caches"]).current_dir(&self.top).output();
        assert_eq!(String::from_utf8_lossy(&found.unwrap().stdout), "");
    }
}

#[test]
fn the_users_entries_are_links_and_closed_ones_are_absent() {
    let mut machine = Machine::new();
    for path in [".pyenv/a", ".ssh/id", ".config/gh/a", ".config/app/a", ".gem/key", ".gem/a", "rc"]
    {
        machine.write(&format!("user/{path}"), "");
    }
    symlink("rc", machine.at("user/.bashrc")).unwrap();
    machine.unreadable =
        [".ssh", ".config/gh", ".gem/key", "rc"].map(|it| machine.at("user").join(it)).into();
    let variables = machine.prepare("check");

    assert_eq!(variables["HOME"], machine.at("temp/check"));
    for path in [".pyenv", ".config/app", ".gem/a"] {
        assert!(machine.leads(&format!("temp/check/{path}"), &format!("user/{path}")), "{path}");
    }
    for path in [".ssh", ".config/gh", ".gem/key", ".bashrc"] {
        assert!(!machine.has(&format!("temp/check/{path}")), "{path}");
    }
    machine.write("temp/check/.config/new/a", "").write("temp/check/.local/state/new", "");
    assert!(!machine.has("user/.config/new") && !machine.has("user/.local"));
}

#[test]
fn caches_are_the_projects_and_recorded_paths_are_the_same_for_every_role() {
    let mut machine = Machine::new();
    machine.write("user/.cache/pre-commit/a", "").write("user/.cargo/registry/a", "");
    machine.set("GOCACHE", machine.at("elsewhere"));
    let [setup, check] = ["setup", "check"].map(|role| machine.prepare(role));

    assert!(machine.leads("temp/check/.cache", "caches/cache"));
    assert!(machine.leads("temp/check/.cargo/registry", "caches/cargo/registry"));
    assert_eq!(check["GOCACHE"], machine.at("caches/cache/go-build"));
    for name in ["CARGO_HOME", "RUSTUP_HOME", "GOPATH", "GOMODCACHE", "PNPM_HOME", "UV_CACHE_DIR"] {
        assert_eq!(setup[name], check[name]);
    }
    for settings_home in ["CARGO_HOME", "GRADLE_USER_HOME"] {
        assert!(Path::new(&check[settings_home]).starts_with(machine.at("temp")));
    }
}

#[test]
fn only_setup_gets_the_credentials_in_settings() {
    let mut machine = Machine::new();
    let npmrc = format!("registry=${{MIRROR}}\n//m.test/:_authToken={TOKEN}\n_auth=${{MINE}}\n");
    machine.write("user/.npmrc", &npmrc).write("user/.config/uv/uv.toml", "offline = true");
    machine.write("user/.cargo/credentials.toml", &format!("registries.a-b.token = '{TOKEN}'"));
    for name in ["MINE", "NODE_AUTH_TOKEN", "OTHER_TOKEN"] {
        machine.set(name, TOKEN);
    }
    machine.set("MIRROR", "https://m.test");
    machine.set("PIP_INDEX_URL", format!("https://a:{TOKEN}@m.test"));
    machine.set("JAVA_TOOL_OPTIONS", format!("-Xmx1g -Da.password='a {TOKEN}'"));
    let closed = ["user/.cargo/credentials.toml", "user/.npmrc"].map(|it| machine.at(it));
    assert_eq!(files_with_credentials(&machine.user).package_managers, closed);
    let [setup, check] = ["setup", "check"].map(|role| machine.prepare(role));

    assert!(machine.leads("temp/setup/.npmrc", "user/.npmrc"));
    for name in ["MINE", "NODE_AUTH_TOKEN", "CARGO_REGISTRIES_A_B_TOKEN"] {
        assert_eq!(setup[name], TOKEN);
    }
    assert_eq!(setup["PIP_INDEX_URL"], machine.user["PIP_INDEX_URL"]);
    assert!(!setup.contains_key("OTHER_TOKEN"));

    assert_eq!(machine.read("temp/check/.npmrc"), "registry=${MIRROR}\n");
    assert_eq!(check["MIRROR"], "https://m.test");
    assert!(check["JAVA_TOOL_OPTIONS"].to_str().unwrap().starts_with("-Xmx1g -Duser.home="));
    assert!(!format!("{check:?}").contains(TOKEN));
    assert!(!machine.has("temp/check/.cargo/credentials.toml"));
    machine.assert_wrote_no_token();
}

#[test]
fn variables_that_move_settings_are_honoured_and_overridden() {
    let mut machine = Machine::new();
    let pip = format!("[global]\nindex-url = https://{TOKEN}@m.test\n");
    for path in ["named.conf", "xdg/pip/pip.conf", "user/.config/pip/pip.conf"] {
        machine.write(path, &pip);
    }
    machine.write("cargo/config.toml", "net.retry = 9");
    for (name, path) in
        [("PIP_CONFIG_FILE", "named.conf"), ("XDG_CONFIG_HOME", "xdg"), ("CARGO_HOME", "cargo")]
    {
        machine.set(name, machine.at(path));
    }
    assert_eq!(files_with_credentials(&machine.user).package_managers.len(), 3);
    let variables = machine.prepare("check");

    let read =
        |name: &str, file| fs::read_to_string(format!("{}{file}", variables[name].display()));
    for text in [read("PIP_CONFIG_FILE", ""), read("XDG_CONFIG_HOME", "/pip/pip.conf")] {
        assert_eq!(text.unwrap(), "[global]\nindex-url = https://m.test\n");
    }
    assert!(read("CARGO_HOME", "/config.toml").unwrap().contains("retry = 9"));
}

#[test]
fn git_reads_the_copies_of_what_its_settings_include() {
    let machine = Machine::new();
    let include = "[include]\npath = missing\npath = \"more/a\" # b\n";
    machine.write("user/.gitconfig", include).write("user/more/a", "[include] path = ~/b\n");
    machine.write("user/b", &format!("[user]\nname = B\n[github]\ntoken = {TOKEN}\n"));
    assert_eq!(files_with_credentials(&machine.user).gits, [machine.at("user/b")]);

    let mut git = Command::new("git");
    git.args(["config", "--global", "--includes", "--list"]).envs(machine.prepare("check"));
    let listing = String::from_utf8(git.output().unwrap().stdout).unwrap();
    assert!(listing.contains("user.name=B") && !listing.contains(TOKEN), "{listing}");

    machine.write("user/b", "[include]\npath = b\npath = b\n").prepare("agent");
}

#[test]
fn cargo_does_not_get_twice_the_lists_of_settings_above_a_worktree() {
    let mut machine = Machine::new();
    machine
        .write("user/.cargo/config.toml", "alias = { b = 'build', t = ['test'] }")
        .write("user/worktree/a", "");
    machine.worktree = machine.at("user/worktree");
    machine.prepare("check");
    assert_eq!(machine.read("temp/check/.cargo/config.toml"), "[alias]\nb = \"build\"\n");
}

#[test]
fn opened_paths_stay_reachable() {
    let mut machine = Machine::new();
    let paths = [".cache/app", ".agent/sessions", ".m2/repository", ".gradle/a", ".config/app"];
    for path in paths {
        machine.write(&format!("user/{path}/a"), "");
    }
    machine.write("user/.agent/login", "").write("user/.agent/theme", "");
    machine.readable = vec![machine.at("user/.agent/theme")];
    machine.unreadable = vec![machine.at("user/.agent")];
    machine.writable = paths.map(|it| machine.at("user").join(it)).into();
    let variables = machine.prepare("agent");

    for path in paths {
        assert!(machine.leads(&format!("temp/agent/{path}"), &format!("user/{path}")), "{path}");
    }
    assert!(machine.has("temp/agent/.agent/theme") && !machine.has("temp/agent/.agent/login"));
    assert_eq!(variables["UV_CACHE_DIR"], machine.at("caches/cache/uv"));
}

#[test]
fn the_users_downloads_are_linked_unless_hosts_are_being_learned() {
    let linked = [
        ".cache/ms-playwright/chromium-1",
        ".cargo/registry/cache/r/Abcd-1.0.0.crate",
        ".cargo/registry/index/r/.cache/ab/cd/abcd",
        "go/pkg/mod/cache/download/m.test/!a/@v/v1.0.0.zip",
    ];
    let left = [".cache/ms-playwright/.links", ".cargo/registry/cache/r/other-1.0.0.crate"];
    for uses_users_caches in [true, false] {
        let machine = Machine { uses_users_caches, ..Machine::new() };
        for place in linked.iter().chain(&left) {
            machine.write(&format!("user/{place}"), "");
        }
        machine.write("worktree/Cargo.lock", "name = \"Abcd\"\nversion = \"1.0.0\"\n");
        machine.write("worktree/api/go.sum", "m.test/A v1.0.0 h1:x\n../../x v1 h1:x\n");
        machine.prepare("check");

        let has = |place| machine.at("caches").join(in_caches(place)).exists();
        assert_eq!(linked.map(has), [uses_users_caches; 4]);
        assert_eq!(left.map(has), [false; 2]);
    }
}

#[test]
fn a_link_to_a_download_that_the_user_deleted_goes() {
    let machine = Machine::new();
    machine.write("user/.cache/Cypress/1", "").prepare("check");
    fs::remove_file(machine.at("user/.cache/Cypress/1")).unwrap();
    fs::remove_dir_all(machine.at("temp/tools")).unwrap();
    machine.prepare("agent");
    assert!(!machine.has("caches/cache/Cypress/1"));
}

#[test]
fn a_link_left_in_a_writable_folder_leads_no_write_outside() {
    let machine = Machine::new();
    machine.write("user/.cargo/config.toml", "a = 1").write("user/.cache/Cypress/1", "");
    machine.write("outside/kept", "").write("caches/a", "");
    for path in ["temp/tools", "temp/check", "caches/cargo", "caches/cache"] {
        symlink(machine.at("outside"), machine.at(path)).unwrap();
    }
    machine.prepare("check");
    assert_eq!(fs::read_dir(machine.at("outside")).unwrap().count(), 1);
}

#[test]
fn setup_gets_no_credential_of_gits_and_no_vendors_key() {
    let mut machine = Machine::new();
    let git = format!("[alias]\nai = !ai $AI_TOKEN $AI_URL\n[github]\ntoken = {TOKEN}\n");
    machine.write("user/.gitconfig", &git);
    machine.write(
        "user/.npmrc",
        "_auth=${OPENAI_API_KEY}\nkey=${OPENROUTER_API_KEY}\n# was $OLD_TOKEN\n",
    );
    for name in ["AI_TOKEN", "AI_URL", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "OLD_TOKEN"] {
        machine.set(name, format!("https://{TOKEN}.test"));
    }
    assert!(!format!("{:?}", machine.prepare("setup")).contains(TOKEN));
    assert_eq!(
        machine.read("temp/setup/.gitconfig"),
        "[alias]\nai = !ai $AI_TOKEN $AI_URL\n[github]\n"
    );
}

#[test]
fn a_file_that_takes_its_token_from_a_variable_stays_open() {
    let mut machine = Machine::new();
    let npmrc = "fund=false\n//m.test/:_authToken=${MINE}\n_auth=${PASSED}\n";
    machine.write("user/.npmrc", npmrc).write("user/worktree/a", "");
    machine.worktree = machine.at("user/worktree");
    machine.set("MINE", TOKEN);
    machine.set("PASSED", TOKEN);
    assert!(files_with_credentials(&machine.user).package_managers.is_empty());
    let [setup, check] = ["setup", "check"].map(|role| machine.prepare(role));

    assert_eq!(setup["MINE"], TOKEN);
    assert_eq!(machine.read("temp/setup/.npmrc"), npmrc);
    assert!(!machine.at("temp/setup/.npmrc").is_symlink());
    assert_eq!(machine.read("temp/check/.npmrc"), "fund=false\n");
    assert_eq!((check.get("MINE"), check.get("PASSED")), (Some(&OsString::new()), None));
}

#[test]
fn only_setup_gets_a_token_in_the_path_of_a_mirror() {
    let mut machine = Machine::new();
    let url = "https://m.test/4f9c1a770b3d5e21/";
    machine.write("user/.npmrc", "registry=${MIRROR}\n");
    machine.write("user/.cargo/config.toml", &format!("source.m.registry = '{url}'"));
    machine.set("MIRROR", url);
    machine.set("MAVEN_OPTS", format!("-Dmirror={url}"));
    assert_eq!(machine.prepare("setup")["MIRROR"], url);
    assert!(machine.read("temp/setup/.cargo/config.toml").contains(url));

    let check = machine.prepare("check");
    assert_eq!(check["MIRROR"], "https://m.test/token-withheld/");
    let seen = format!("{check:?} {}", machine.read("temp/check/.cargo/config.toml"));
    assert!(!seen.contains("4f9c1a770b3d5e21"), "{seen}");
}

#[test]
fn a_changed_home_is_noticed_and_restored() {
    let machine = Machine::new();
    machine
        .write("user/.npmrc", "fund=false\n")
        .write("user/.tool/a", "")
        .write("outside/kept", "");
    let home = machine.home("check");
    for change in [
        "echo fund=true. > .npmrc",
        "rm .npmrc",
        "rm .npmrc; mkdir -p .npmrc/a",
        "touch .yarnrc",
        "mkdir .config/pip; touch .config/pip/pip.conf",
        "ln -sfn ../../outside .tool",
        "rm -r .config; ln -s ../../outside .config",
        "cd ..; rm -r check; ln -s ../outside check",
    ] {
        assert!(home.is_unchanged(), "before {change}");
        let status = Command::new("sh").args(["-ec", change]).current_dir(&home.folder).status();
        assert!(status.unwrap().success() && !home.is_unchanged(), "{change}");
        home.restore().unwrap();
    }
    assert!(home.is_unchanged() && machine.leads("temp/check/.tool", "user/.tool"));
    assert_eq!(machine.read("temp/check/.npmrc"), "fund=false\n");
    assert_eq!(fs::read_dir(machine.at("outside")).unwrap().count(), 1);
}

#[test]
fn shared_settings_are_restored_and_installed_programs_stay() {
    let machine = Machine::new();
    let home = machine.write("user/.cargo/config.toml", "a = 1\n").home("check");
    for path in [".cargo/config.toml", ".cargo/config", ".cargo/bin/tool", "go/bin/tool"] {
        machine.write(&format!("temp/tools/{path}"), "changed");
    }
    home.restore_shared_settings().unwrap();
    assert_eq!(machine.read("temp/check/.cargo/config.toml"), "a = 1\n");
    assert!(!machine.has("temp/check/.cargo/config"));
    assert!(machine.has("temp/check/.cargo/bin/tool") && machine.has("temp/check/go/bin/tool"));
}

#[test]
fn a_readable_part_of_a_cache_is_reached_through_the_home() {
    for uses_users_caches in [true, false] {
        let mut machine = Machine { uses_users_caches, ..Machine::new() };
        machine.write("user/.cache/tool/a", "").write("user/.gradle/caches/a", "");
        machine.readable =
            ["user/.cache/tool", "user/.gradle/caches"].map(|it| machine.at(it)).into();
        let variables = machine.prepare("check");
        assert!(machine.leads("temp/check/.cache/tool", "user/.cache/tool"));
        assert!(machine.leads("temp/check/.gradle/caches", "caches/gradle/caches"));
        assert_eq!(variables["UV_CACHE_DIR"], machine.at("caches/cache/uv"));
    }
}
