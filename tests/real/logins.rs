//! An agent refreshes an expired token in the sandbox, and the user stays logged in. Each test has a
//! network namespace, in which `login_server.py` is the user's proxy.

use std::fs;

use serde_json::json;

use crate::machine::Machine;
use crate::network::Network;
use crate::rig::*;
use crate::support::*;

const CERTIFICATES: &str = "
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
$new -subj /CN=authority -keyout authority.key -out authority.pem
$new -subj /CN=login -keyout login.key -out login.pem -CA authority.pem -CAkey authority.key \
    -addext basicConstraints=CA:FALSE \
    -addext subjectAltName=DNS:platform.claude.com,DNS:api.anthropic.com,DNS:auth.openai.com,DNS:chatgpt.com
";

/// Its payload is `{"exp":1}`.
const EXPIRED_JWT: &str = "e30.eyJleHAiOjF9.c2ln";

#[test]
fn two_claudes_refresh_the_users_token_once() {
    with_login_server(|rig, server| {
        let login = write_claude_login(rig, "refresh-1");
        rig.plan(
            "defaults.agent = 'claude'
            tasks.a.prompt = '@model write a.txt a'
            tasks.b.prompt = '@model write b.txt b'",
        );
        rig.start(&["-j2"]).finish().expect(0);
        assert_eq!(refreshes(server), ["refresh-1"]);
        assert_contains(fs::read_to_string(login).unwrap(), "refresh-2");

        let mut search = rig.command("grep");
        let copies = rig.spawn(search.args(["-rl", "refresh-2"]).arg(rig.home.join(".local")));
        assert_eq!(copies.finish().stdout, "", "a copy of the login outlives the run");
    });
}

#[test]
fn claude_takes_up_a_token_that_the_user_got_during_the_run_and_gives_back_the_next_at_once() {
    with_login_server(|rig, server| {
        let login = write_claude_login(rig, "refresh-1");
        let prompt = "@model signal first\n@model await second\n@model write a.txt a
            @model signal third\n@model await last";
        let running = rig.one_task("claude", prompt, "").start(&[]);
        let holds = |token| fs::read_to_string(&login).unwrap().contains(token);
        rig.await_note("first");
        wait_until("the first token", || holds("refresh-2"));

        write_claude_login(rig, "refresh-7");
        rig.leave_note("second");
        rig.await_note("third");
        wait_until("the second token", || holds("refresh-8"));
        rig.leave_note("last");
        running.finish().expect(0);
        assert_eq!(refreshes(server), ["refresh-1", "refresh-7"]);
    });
}

#[test]
fn codex_refreshes_the_users_token_with_its_own_sandbox() {
    codex_refreshes_the_users_token(Machine::User);
}

#[test]
fn codex_refreshes_the_users_token_in_our_sandbox() {
    codex_refreshes_the_users_token(Machine::UserWithoutNamespaces);
}

fn codex_refreshes_the_users_token(machine: Machine) {
    with_login_server(|rig, server| {
        let config = fs::read_to_string(rig.home.join(".codex/config.toml")).unwrap();
        let config = config.replace(r#"env_key = "OPENAI_API_KEY""#, "requires_openai_auth = true");
        let tokens = json!({
            "id_token": EXPIRED_JWT, "access_token": EXPIRED_JWT, "refresh_token": "refresh-1", "account_id": "a",
        });
        let login = json!({"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"});
        rig.beside("home/.codex/config.toml", &config);
        rig.beside("home/.codex/auth.json", &login.to_string());
        rig.one_task("codex", "@model write a.txt a", "");
        rig.launch_with(machine.orchestrate(rig), &["run", "../plan.toml"]).finish().expect(0);
        assert_eq!(refreshes(server), ["refresh-1"]);
        assert_contains(
            fs::read_to_string(rig.home.join(".codex/auth.json")).unwrap(),
            "refresh-2",
        );
    });
}

/// Saves an expired login as Claude does, by a rename.
fn write_claude_login(rig: &Rig, refresh_token: &str) -> std::path::PathBuf {
    let login = json!({"claudeAiOauth": {
        "accessToken": format!("expired-{}", &refresh_token["refresh-".len()..]), "refreshToken": refresh_token,
        "expiresAt": 1, "scopes": ["user:inference"], "subscriptionType": "max",
    }});
    rig.beside("home/.claude/new", &login.to_string());
    let path = rig.home.join(".claude/.credentials.json");
    fs::rename(rig.home.join(".claude/new"), &path).unwrap();
    path
}

fn with_login_server(test: impl FnOnce(&Rig, &Running) + Send) {
    Network::new(&["run"]).on("run", || {
        let mut rig = Rig::new();
        let top = rig.top.clone();
        rig.spawn(rig.command("sh").args(["-ec", CERTIFICATES]).current_dir(&top))
            .finish()
            .expect(0);
        let mut python = rig.command("python3");
        python.arg(component("login_server.py")).args(["login.pem", "login.key"]).current_dir(&top);
        let mut server = rig.spawn(&mut python);
        server.await_text("\n");
        rig.remove_variables(&["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]);
        rig.set_variable("HTTPS_PROXY", server.stdout().trim());
        for name in ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"] {
            rig.set_variable(name, top.join("authority.pem"));
        }
        test(&rig, &server);
    });
}

fn refreshes(server: &Running) -> Vec<String> {
    let printed = server.stdout();
    printed.lines().filter_map(|line| Some(line.strip_prefix("refreshed ")?.to_owned())).collect()
}
