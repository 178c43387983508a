//! Makes private homes on disk, and checks what they hold.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::settings_files::CredentialFiles;
use super::tool_paths::path_in_caches;
use super::*;
use crate::sandbox::EnvVariables;

const TOKEN: &str = "marker-of-a-users-token";

/// A user's home, a worktree with its temp folder, and the project's caches, all under `top`.
struct HomeFixture {
    _folder: tempfile::TempDir,
    top: PathBuf,
    user: EnvVariables,
    worktree: PathBuf,
    readable: Vec<PathBuf>,
    unreadable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    pass_env: Vec<String>,
    uses_users_caches: bool,
}

impl HomeFixture {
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
            pass_env: vec!["PASSED".into()],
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

    fn resolves_to(&self, path: &str, target: &str) -> bool {
        self.at(path).canonicalize().unwrap() == self.at(target)
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.user.insert(name.into(), value.into());
    }

    fn prepare(&self, role: &str) -> EnvVariables {
        self.home(role).variables.into_iter().collect()
    }

    /// Makes the home `temp/ROLE`.
    fn home(&self, role: &str) -> PrivateHome {
        let has_credentials = role == "setup";
        let CredentialFiles { package_managers, git_settings } = files_with_credentials(&self.user);
        let mut unreadable = [self.unreadable.clone(), git_settings].concat();
        unreadable.extend(package_managers.into_iter().filter(|_| !has_credentials));
        let spec = HomeSpec {
            folder: &self.at("temp").join(role),
            tools: &self.at("temp/tools"),
            caches: &self.at("caches"),
            worktree: &self.worktree,
            checkout: Some(&self.at("checkout")),
            uses_users_caches: self.uses_users_caches,
            has_credentials,
            readable: &self.readable,
            unreadable: &unreadable,
            writable: &self.writable,
            pass_env: &self.pass_env,
            sccache_port: 20_001,
            user: &self.user,
        };
        prepare(&spec).unwrap()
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
    let mut fixture = HomeFixture::new();
    for path in [".pyenv/a", ".ssh/id", ".config/gh/a", ".config/app/a", ".gem/key", ".gem/a", "rc"]
    {
        fixture.write(&format!("user/{path}"), "");
    }
    symlink("rc", fixture.at("user/.bashrc")).unwrap();
    fixture.unreadable =
        [".ssh", ".config/gh", ".gem/key", "rc"].map(|it| fixture.at("user").join(it)).into();
    let variables = fixture.prepare("check");

    assert_eq!(variables["HOME"], fixture.at("temp/check"));
    for path in [".pyenv", ".config/app", ".gem/a"] {
        assert!(
            fixture.resolves_to(&format!("temp/check/{path}"), &format!("user/{path}")),
            "{path}"
        );
    }
    for path in [".ssh", ".config/gh", ".gem/key", ".bashrc"] {
        assert!(!fixture.has(&format!("temp/check/{path}")), "{path}");
    }
    fixture.write("temp/check/.config/new/a", "").write("temp/check/.local/state/new", "");
    assert!(!fixture.has("user/.config/new") && !fixture.has("user/.local"));
}

#[test]
fn caches_are_the_projects_and_recorded_paths_are_the_same_for_every_role() {
    let mut fixture = HomeFixture::new();
    fixture.write("user/.cache/pre-commit/a", "").write("user/.cargo/registry/a", "");
    fixture.set("GOCACHE", fixture.at("elsewhere"));
    let [setup, check] = ["setup", "check"].map(|role| fixture.prepare(role));

    assert!(fixture.resolves_to("temp/check/.cache", "caches/cache"));
    assert!(fixture.resolves_to("temp/check/.cargo/registry", "caches/cargo/registry"));
    assert_eq!(check["GOCACHE"], fixture.at("caches/cache/go-build"));
    for name in ["CARGO_HOME", "RUSTUP_HOME", "GOPATH", "GOMODCACHE", "PNPM_HOME", "UV_CACHE_DIR"] {
        assert_eq!(setup[name], check[name]);
    }
    for settings_home in ["CARGO_HOME", "GRADLE_USER_HOME"] {
        assert!(Path::new(&check[settings_home]).starts_with(fixture.at("temp")));
    }
}

#[test]
fn only_setup_gets_the_credentials_in_settings() {
    let mut fixture = HomeFixture::new();
    let npmrc = format!("registry=${{MIRROR}}\n//m.test/:_authToken={TOKEN}\n_auth=${{MINE}}\n");
    fixture.write("user/.npmrc", &npmrc).write("user/.config/uv/uv.toml", "offline = true");
    fixture.write("user/.cargo/credentials.toml", &format!("registries.a-b.token = '{TOKEN}'"));
    for name in ["MINE", "NODE_AUTH_TOKEN", "OTHER_TOKEN"] {
        fixture.set(name, TOKEN);
    }
    fixture.set("MIRROR", "https://m.test");
    fixture.set("PIP_INDEX_URL", format!("https://a:{TOKEN}@m.test"));
    fixture.set("JAVA_TOOL_OPTIONS", format!("-Xmx1g -Da.password='a {TOKEN}'"));
    let closed = ["user/.cargo/credentials.toml", "user/.npmrc"].map(|it| fixture.at(it));
    assert_eq!(files_with_credentials(&fixture.user).package_managers, closed);
    let [setup, check] = ["setup", "check"].map(|role| fixture.prepare(role));

    assert!(fixture.resolves_to("temp/setup/.npmrc", "user/.npmrc"));
    for name in ["MINE", "NODE_AUTH_TOKEN", "CARGO_REGISTRIES_A_B_TOKEN"] {
        assert_eq!(setup[name], TOKEN);
    }
    assert_eq!(setup["PIP_INDEX_URL"], fixture.user["PIP_INDEX_URL"]);
    assert!(!setup.contains_key("OTHER_TOKEN"));

    assert_eq!(fixture.read("temp/check/.npmrc"), "registry=${MIRROR}\n");
    assert_eq!(check["MIRROR"], "https://m.test");
    assert!(check["JAVA_TOOL_OPTIONS"].to_str().unwrap().starts_with("-Xmx1g -Duser.home="));
    assert!(!format!("{check:?}").contains(TOKEN));
    assert!(!fixture.has("temp/check/.cargo/credentials.toml"));
    fixture.assert_wrote_no_token();
}

#[test]
fn variables_that_move_settings_are_honoured_and_overridden() {
    let mut fixture = HomeFixture::new();
    let pip = format!("[global]\nindex-url = https://{TOKEN}@m.test\n");
    for path in ["named.conf", "xdg/pip/pip.conf", "user/.config/pip/pip.conf"] {
        fixture.write(path, &pip);
    }
    fixture.write("cargo/config.toml", "net.retry = 9");
    for (name, path) in
        [("PIP_CONFIG_FILE", "named.conf"), ("XDG_CONFIG_HOME", "xdg"), ("CARGO_HOME", "cargo")]
    {
        fixture.set(name, fixture.at(path));
    }
    assert_eq!(files_with_credentials(&fixture.user).package_managers.len(), 3);
    let variables = fixture.prepare("check");

    let read =
        |name: &str, file| fs::read_to_string(format!("{}{file}", variables[name].display()));
    for text in [read("PIP_CONFIG_FILE", ""), read("XDG_CONFIG_HOME", "/pip/pip.conf")] {
        assert_eq!(text.unwrap(), "[global]\nindex-url = https://m.test\n");
    }
    assert!(read("CARGO_HOME", "/config.toml").unwrap().contains("retry = 9"));
}

#[test]
fn git_reads_the_copies_of_what_its_settings_include() {
    let fixture = HomeFixture::new();
    let include = "[include]\npath = missing\npath = \"more/a\" # b\n";
    fixture.write("user/.gitconfig", include).write("user/more/a", "[include] path = ~/b\n");
    fixture.write("user/b", &format!("[user]\nname = B\n[github]\ntoken = {TOKEN}\n"));
    assert_eq!(files_with_credentials(&fixture.user).git_settings, [fixture.at("user/b")]);

    let mut git = Command::new("git");
    git.args(["config", "--global", "--includes", "--list"]).envs(fixture.prepare("check"));
    let listing = String::from_utf8(git.output().unwrap().stdout).unwrap();
    assert!(listing.contains("user.name=B") && !listing.contains(TOKEN), "{listing}");

    fixture.write("user/b", "[include]\npath = b\npath = b\n").prepare("agent");
}

#[test]
fn cargo_does_not_get_twice_the_lists_of_settings_above_a_worktree() {
    let mut fixture = HomeFixture::new();
    fixture
        .write("user/.cargo/config.toml", "alias = { b = 'build', t = ['test'] }")
        .write("user/worktree/a", "");
    fixture.worktree = fixture.at("user/worktree");
    fixture.prepare("check");
    assert_eq!(fixture.read("temp/check/.cargo/config.toml"), "[alias]\nb = \"build\"\n");
}

#[test]
fn opened_paths_stay_reachable() {
    let mut fixture = HomeFixture::new();
    let paths = [".cache/app", ".agent/sessions", ".m2/repository", ".gradle/a", ".config/app"];
    for path in paths {
        fixture.write(&format!("user/{path}/a"), "");
    }
    fixture.write("user/.agent/login", "").write("user/.agent/theme", "");
    fixture.readable = vec![fixture.at("user/.agent/theme")];
    fixture.unreadable = vec![fixture.at("user/.agent")];
    fixture.writable = paths.map(|it| fixture.at("user").join(it)).into();
    let variables = fixture.prepare("agent");

    for path in paths {
        assert!(
            fixture.resolves_to(&format!("temp/agent/{path}"), &format!("user/{path}")),
            "{path}"
        );
    }
    assert!(fixture.has("temp/agent/.agent/theme") && !fixture.has("temp/agent/.agent/login"));
    assert_eq!(variables["UV_CACHE_DIR"], fixture.at("caches/cache/uv"));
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
        let fixture = HomeFixture { uses_users_caches, ..HomeFixture::new() };
        for path_in_home in linked.iter().chain(&left) {
            fixture.write(&format!("user/{path_in_home}"), "");
        }
        fixture.write("worktree/Cargo.lock", "name = \"Abcd\"\nversion = \"1.0.0\"\n");
        fixture.write("worktree/api/go.sum", "m.test/A v1.0.0 h1:x\n../../x v1 h1:x\n");
        fixture.prepare("check");

        let has = |path_in_home| fixture.at("caches").join(path_in_caches(path_in_home)).exists();
        assert_eq!(linked.map(has), [uses_users_caches; 4]);
        assert_eq!(left.map(has), [false; 2]);
    }
}

#[test]
fn a_link_to_a_download_that_the_user_deleted_goes() {
    let fixture = HomeFixture::new();
    fixture.write("user/.cache/Cypress/1", "").prepare("check");
    fs::remove_file(fixture.at("user/.cache/Cypress/1")).unwrap();
    fs::remove_dir_all(fixture.at("temp/tools")).unwrap();
    fixture.prepare("agent");
    assert!(!fixture.has("caches/cache/Cypress/1"));
}

#[test]
fn a_link_left_in_a_writable_folder_leads_no_write_outside() {
    let fixture = HomeFixture::new();
    fixture.write("user/.cargo/config.toml", "a = 1").write("user/.cache/Cypress/1", "");
    fixture.write("outside/kept", "").write("caches/a", "");
    for path in ["temp/tools", "temp/check", "caches/cargo", "caches/cache"] {
        symlink(fixture.at("outside"), fixture.at(path)).unwrap();
    }
    fixture.prepare("check");
    assert_eq!(fs::read_dir(fixture.at("outside")).unwrap().count(), 1);
}

#[test]
fn setup_gets_no_credential_of_gits_and_no_vendors_key() {
    let mut fixture = HomeFixture::new();
    let git = format!("[alias]\nai = !ai $AI_TOKEN $AI_URL\n[github]\ntoken = {TOKEN}\n");
    fixture.write("user/.gitconfig", &git);
    fixture.write(
        "user/.npmrc",
        "_auth=${OPENAI_API_KEY}\nkey=${OPENROUTER_API_KEY}\n# was $OLD_TOKEN\n",
    );
    for name in ["AI_TOKEN", "AI_URL", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "OLD_TOKEN"] {
        fixture.set(name, format!("https://{TOKEN}.test"));
    }
    assert!(!format!("{:?}", fixture.prepare("setup")).contains(TOKEN));
    assert_eq!(
        fixture.read("temp/setup/.gitconfig"),
        "[alias]\nai = !ai $AI_TOKEN $AI_URL\n[github]\n"
    );
}

#[test]
fn a_file_that_takes_its_token_from_a_variable_stays_open() {
    let mut fixture = HomeFixture::new();
    let npmrc = "fund=false\n//m.test/:_authToken=${MINE}\n_auth=${PASSED}\n";
    fixture.write("user/.npmrc", npmrc).write("user/worktree/a", "");
    fixture.worktree = fixture.at("user/worktree");
    fixture.set("MINE", TOKEN);
    fixture.set("PASSED", TOKEN);
    assert!(files_with_credentials(&fixture.user).package_managers.is_empty());
    let [setup, check] = ["setup", "check"].map(|role| fixture.prepare(role));

    assert_eq!(setup["MINE"], TOKEN);
    assert_eq!(fixture.read("temp/setup/.npmrc"), npmrc);
    assert!(!fixture.at("temp/setup/.npmrc").is_symlink());
    assert_eq!(fixture.read("temp/check/.npmrc"), "fund=false\n");
    assert_eq!((check.get("MINE"), check.get("PASSED")), (Some(&OsString::new()), None));
}

#[test]
fn only_setup_gets_a_token_in_the_path_of_a_mirror() {
    let mut fixture = HomeFixture::new();
    let url = "https://m.test/4f9c1a770b3d5e21/";
    fixture.write("user/.npmrc", "registry=${MIRROR}\n");
    fixture.write("user/.cargo/config.toml", &format!("source.m.registry = '{url}'"));
    fixture.set("MIRROR", url);
    fixture.set("MAVEN_OPTS", format!("-Dmirror={url}"));
    assert_eq!(fixture.prepare("setup")["MIRROR"], url);
    assert!(fixture.read("temp/setup/.cargo/config.toml").contains(url));

    let check = fixture.prepare("check");
    assert_eq!(check["MIRROR"], "https://m.test/token-withheld/");
    let seen = format!("{check:?} {}", fixture.read("temp/check/.cargo/config.toml"));
    assert!(!seen.contains("4f9c1a770b3d5e21"), "{seen}");
}

#[test]
fn a_changed_home_is_noticed_and_restored() {
    let fixture = HomeFixture::new();
    fixture
        .write("user/.npmrc", "fund=false\n")
        .write("user/.tool/a", "")
        .write("outside/kept", "");
    let home = fixture.home("check");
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
    assert!(home.is_unchanged() && fixture.resolves_to("temp/check/.tool", "user/.tool"));
    assert_eq!(fixture.read("temp/check/.npmrc"), "fund=false\n");
    assert_eq!(fs::read_dir(fixture.at("outside")).unwrap().count(), 1);
}

#[test]
fn shared_settings_are_restored_and_installed_programs_stay() {
    let fixture = HomeFixture::new();
    let home = fixture.write("user/.cargo/config.toml", "a = 1\n").home("check");
    for path in [".cargo/config.toml", ".cargo/config", ".cargo/bin/tool", "go/bin/tool"] {
        fixture.write(&format!("temp/tools/{path}"), "changed");
    }
    home.restore_shared_settings().unwrap();
    assert_eq!(fixture.read("temp/check/.cargo/config.toml"), "a = 1\n");
    assert!(!fixture.has("temp/check/.cargo/config"));
    assert!(fixture.has("temp/check/.cargo/bin/tool") && fixture.has("temp/check/go/bin/tool"));
}

#[test]
fn a_readable_part_of_a_cache_is_reached_through_the_home() {
    for uses_users_caches in [true, false] {
        let mut fixture = HomeFixture { uses_users_caches, ..HomeFixture::new() };
        fixture.write("user/.cache/tool/a", "").write("user/.gradle/caches/a", "");
        fixture.readable =
            ["user/.cache/tool", "user/.gradle/caches"].map(|it| fixture.at(it)).into();
        let variables = fixture.prepare("check");
        assert!(fixture.resolves_to("temp/check/.cache/tool", "user/.cache/tool"));
        assert!(fixture.resolves_to("temp/check/.gradle/caches", "caches/gradle/caches"));
        assert_eq!(variables["UV_CACHE_DIR"], fixture.at("caches/cache/uv"));
    }
}

#[test]
fn cargo_installs_beside_the_users_programs() {
    let fixture = HomeFixture::new();
    let record = "[v1]\n\"old 0.1.0 (path+file:///old)\" = [\"old\"]\n";
    fixture.write("user/.cargo/.crates.toml", record);
    fixture.write("user/.cargo/bin/old", "the user's").write("user/.cargo/bin/rustc", "rustup");
    fixture.prepare("setup");
    assert_eq!(fixture.read("temp/setup/.cargo/.crates.toml"), record);
    assert_eq!(fixture.read("temp/setup/.cargo/bin/old"), "the user's");
    // Cargo writes its records in place, and renames a program into its place.
    fixture.write("temp/setup/.cargo/.crates.toml", "new record");
    for name in ["new", "old", "rustc"] {
        fixture.write("temp/built", "built");
        fs::rename(fixture.at("temp/built"), fixture.at("temp/setup/.cargo/bin").join(name))
            .unwrap();
    }
    fixture.prepare("check");

    let read = |name| fixture.read(&format!("temp/check/.cargo/{name}"));
    assert_eq!(["bin/new", "bin/old", "bin/rustc"].map(read), ["built", "built", "rustup"]);
    assert_eq!(read(".crates.toml"), "new record");
    assert_eq!(fixture.read("user/.cargo/.crates.toml"), record);
    assert!(!fixture.has("user/.cargo/bin/new"));
}

#[test]
fn the_checkouts_settings_name_variables_and_a_worktrees_do_not() {
    let mut fixture = HomeFixture::new();
    let npmrc =
        "registry=${MIRROR}\n//m.test/:_authToken=${FORGE_TOKEN}\n_auth=${OPENAI_API_KEY}\n";
    fixture.write("checkout/.npmrc", npmrc);
    fixture.write("checkout/web/.yarnrc.yml", "npmAuthToken: ${NPM_TOKEN}\n");
    fixture.write("worktree/.npmrc", "_auth=${CLOUD_TOKEN}\n");
    for name in ["FORGE_TOKEN", "NPM_TOKEN", "OPENAI_API_KEY", "CLOUD_TOKEN"] {
        fixture.set(name, TOKEN);
    }
    fixture.set("MIRROR", "https://m.test");
    for (role, expected) in [("setup", TOKEN), ("check", "")] {
        let recipient = Recipient {
            worktree: &fixture.worktree,
            has_credentials: role == "setup",
            pass_env: &[],
        };
        let unconfined =
            variables_without_home(&fixture.user, Some(&fixture.at("checkout")), &recipient);
        for variables in [fixture.prepare(role), unconfined] {
            assert_eq!([&variables["FORGE_TOKEN"], &variables["NPM_TOKEN"]], [expected; 2]);
            assert_eq!(variables["MIRROR"], "https://m.test");
            assert!(
                !variables.contains_key("OPENAI_API_KEY") && !variables.contains_key("CLOUD_TOKEN")
            );
        }
        assert!(!fixture.has(&format!("temp/{role}/.npmrc")));
    }
}

#[test]
fn git_rewrites_urls_to_ssh_only_where_ssh_is_open() {
    let to_ssh = "[url \"git@a.test:\"]\ninsteadOf = https://a.test/\n\
                  [url \"ssh://git@b.test/\"] insteadOf = https://b.test/\n";
    let rest = "[url \"https://m.test/\"]\ninsteadOf = git@c.test:\n[user]\nname = A\n";
    for (opened, is_open) in
        [("user/.ssh/known_hosts", false), ("user/.ssh/id_ed25519", true), ("agent.sock", true)]
    {
        let mut fixture = HomeFixture::new();
        fixture.write("user/.gitconfig", &format!("{to_ssh}{rest}")).write(opened, "");
        fixture.set("SSH_AUTH_SOCK", fixture.at("agent.sock"));
        fixture.unreadable = vec![fixture.at("user/.ssh")];
        match opened {
            "agent.sock" => fixture.writable = vec![fixture.at(opened)],
            _ => fixture.readable = vec![fixture.at(opened)],
        }
        fixture.prepare("setup");
        let expected = [if is_open { to_ssh } else { "" }, rest].concat();
        assert_eq!(fixture.read("temp/setup/.gitconfig"), expected, "{opened}");
    }
}

#[test]
fn a_password_among_the_jvms_options_closes_its_file() {
    let fixture = HomeFixture::new();
    let files = [("user/.mavenrc", "MAVEN_OPTS"), ("user/.gradle/gradle.properties", "jvmargs")];
    for (path, key) in files {
        fixture.write(path, &format!("{key}=-Dhttps.proxyPassword={TOKEN}\n"));
    }
    let closed = files.map(|(path, _)| fixture.at(path));
    assert_eq!(files_with_credentials(&fixture.user).package_managers, closed);
    fixture.prepare("check");
    assert_eq!(fixture.read("temp/check/.mavenrc"), "MAVEN_OPTS=-Dhttps.proxyPassword=\n");
    fixture.assert_wrote_no_token();
}

#[test]
fn the_jvms_passwords_reach_setup_and_what_pass_env_names() {
    let mut fixture = HomeFixture::new();
    let public = "-Djavax.net.ssl.trustStorePassword=changeit";
    let options = format!("{public} -Dhttps.proxyPassword={TOKEN}");
    fixture.set("MAVEN_OPTS", &options);
    fixture.set("JAVA_TOOL_OPTIONS", &options);
    fixture.pass_env = vec!["MAVEN_*".into()];
    let [setup, check] = ["setup", "check"].map(|role| fixture.prepare(role));

    for (value, start) in [
        (&setup["JAVA_TOOL_OPTIONS"], format!("{options} -Duser.home=")),
        (&check["JAVA_TOOL_OPTIONS"], format!("{public} -Duser.home=")),
        (&check["MAVEN_OPTS"], format!("{options} -Dmaven.repo.local=")),
    ] {
        assert!(value.to_str().unwrap().starts_with(&start), "{value:?}");
    }
}

#[test]
fn sccache_gets_a_server_and_a_cache_of_the_worktrees_own() {
    let mut fixture = HomeFixture::new();
    fixture.set("SCCACHE_SERVER_PORT", "4226");
    fixture.set("SCCACHE_DIR", fixture.at("user/sccache"));
    let variables = fixture.prepare("check");
    assert_eq!(variables["SCCACHE_SERVER_PORT"], "20001");
    assert_eq!(variables["SCCACHE_DIR"], fixture.at("temp/sccache"));
}
