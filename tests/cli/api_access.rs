//! Whom and what the daemon refuses.

use std::io::Write;

use serde_json::json;

use crate::api::served;
use crate::daemon::tasks;
use crate::support::daemon::Client;
use crate::support::*;

const READING: [&str; 4] =
    ["GET /api/v1/runs", "GET /api/v1/runs/r", "GET /api/v1/runs/r/events", "GET /api/v1/sessions"];
const WRITING: [&str; 2] = ["POST /api/v1/runs", "POST /api/v1/webhooks/x"];

fn token(project: &Project, daemon: &Client, role: &str) -> Client {
    daemon.with_token(
        &project.orchestrate(&["token", "create", role, "--role", role]).expect(0).stdout,
    )
}

#[test]
fn only_health_and_the_page_need_no_token() {
    let (project, daemon) = served("");
    let revoked = token(&project, &daemon, "admin");
    project.orchestrate(&["token", "revoke", "admin"]).expect(0);
    for client in [
        daemon.with_token(""),
        daemon.with_token("wrong"),
        daemon.with_token(&daemon.token[..68]),
        revoked,
    ] {
        for line in READING.iter().chain(&WRITING).chain(&[
            "POST /rpc",
            "GET /rpc",
            "GET /elsewhere",
            "POST /api/v1/health",
        ]) {
            let reply = client.request(line, &[], "");
            assert_eq!((reply.status, reply.json["error"].is_string()), (401, true), "{line}");
        }
        assert_eq!(client.websocket(&[]).err(), Some(401));
        assert_eq!(
            (client.get("health").status, client.request("GET /", &[], "").status),
            (200, 200)
        );
    }
    assert_contains(daemon.request("GET /", &[], "").head, "script-src 'self';");
    let as_a_browser = format!("orchestrate, token.{}", daemon.token);
    assert!(daemon.with_token("").websocket(&[("Sec-WebSocket-Protocol", &as_a_browser)]).is_ok());
}

#[test]
fn each_role_reaches_its_own_methods_and_no_others() {
    let (project, daemon) = served(&tasks("a", 1));
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    let viewer = token(&project, &daemon, "viewer");
    let operator = token(&project, &daemon, "operator");
    READING.iter().for_each(|line| assert_eq!(viewer.request(line, &[], "").status, 200, "{line}"));
    WRITING
        .iter()
        .for_each(|line| assert_eq!(viewer.request(line, &[], "{}").status, 403, "{line}"));

    let mut socket = viewer.websocket(&[]).unwrap();
    for method in daemon.call("methods", json!({}))["methods"].as_array().unwrap() {
        // An unknown key is refused only after the role has passed.
        let name = method["name"].as_str().unwrap();
        let params = json!({"unknown": 1});
        let expected = |is_allowed: bool| if is_allowed { 400 } else { 403 };
        assert_eq!(
            socket.ask(name, params.clone())["error"]["code"],
            expected(method["role"] == "viewer"),
            "{name}"
        );
        assert_eq!(
            operator.rpc(name, params).json["error"]["code"],
            expected(method["role"] != "admin"),
            "{name}"
        );
    }
    for (method, params) in [
        ("cancel", json!({})),
        ("chat_post", json!({"text": "x"})),
        ("ask", json!({"question": "why", "wake": "a1"})),
        ("mail_check", json!({"all": true, "mark_read": true})),
    ] {
        assert_eq!(viewer.rpc(method, params).status, 403, "{method}");
    }
    assert_eq!(operator.rpc("token_create", json!({"name": "more", "role": "admin"})).status, 403);
}

#[test]
fn a_token_is_stored_hashed_and_its_revocation_closes_its_socket() {
    let (project, daemon) = served("");
    let viewer = token(&project, &daemon, "viewer");
    project
        .orchestrate(&["token", "create", "viewer", "--role", "admin"])
        .expect(2)
        .says("is taken");
    assert!(
        !project
            .orchestrate(&["token", "list", "--json"])
            .expect(0)
            .says("viewer")
            .stdout
            .contains(&viewer.token)
    );
    for file in project.repo.join(".git/orchestrate/daemon").read_dir().unwrap() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap())
                .contains(&viewer.token)
        );
    }
    let mut socket = viewer.subscribe("changes", json!({}));
    project.orchestrate(&["token", "revoke", "other"]).expect(2).says("the tokens are viewer");
    project.orchestrate(&["token", "revoke", "viewer"]).expect(0);
    assert_eq!(socket.receive(), None);
}

#[test]
fn a_foreign_origin_or_host_is_refused() {
    let project = Project::new();
    let daemon = project.serve(&["--public-url", "https://Agents.example:443/"]);
    let own = format!("http://{}", daemon.address);
    for (header, status) in [
        (("Origin", "https://other.example"), 403),
        (("Origin", "null"), 403),
        (("Host", "other.example"), 403),
        (("Origin", &own), 200),
        (("Origin", "https://agents.example"), 200),
        (("Host", "agents.example"), 200),
    ] {
        for line in ["GET /", "GET /api/v1/health", "GET /api/v1/runs"] {
            assert_eq!(daemon.request(line, &[header], "").status, status, "{line} {header:?}");
        }
        assert_eq!(daemon.websocket(&[header]).err().unwrap_or(200), status, "{header:?}");
    }
}

#[test]
fn no_path_leads_out_of_the_project() {
    let (project, daemon) = served("[tasks.a]\nrun = 'ln -s $NOTES/secret link'\noutputs = 'link'");
    project.plan(&tasks("a", 1)).beside("notes/secret", "hidden");
    std::os::unix::fs::symlink(&project.top, project.repo.join("out")).unwrap();
    let outside = project.top.join("plan.toml");
    for plan in [
        "../plan.toml",
        "../missing.toml",
        "out/plan.toml",
        "out/missing.toml",
        "missing/../../plan.toml",
        outside.to_str().unwrap(),
    ] {
        assert_eq!(daemon.post("runs", &json!({"plan": plan})).status, 403, "{plan}");
    }
    assert_eq!(
        daemon.post("runs", &json!({"plan": "plan.toml", "agents_file": "../agents.toml"})).status,
        403
    );
    assert_eq!(
        daemon.rpc("mail_init", json!({"dir": project.notes, "members": ["a"]})).status,
        403
    );
    for line in
        ["GET /api/v1/runs/..%2F..", "GET /assets/../../Cargo.toml", "GET /assets/%2e%2e/mod.rs"]
    {
        assert!([400, 404].contains(&daemon.request(line, &[], "").status), "{line}");
    }
    daemon.start("r", "plan.toml");
    daemon.await_end("r", "done");
    for path in ["../notes/secret", "README.md", "/etc/passwd"] {
        assert_eq!(
            daemon.rpc("artifact", json!({"path": path})).json["error"]["code"],
            404,
            "{path}"
        );
    }
    assert_contains(&daemon.call("artifact", json!({"path": "link"}))["text"], "notes/secret");
}

#[test]
fn a_bad_request_gets_a_reason() {
    let (_project, daemon) = served("");
    let json = [("Content-Type", "application/json")];
    for (line, body, status) in [
        ("POST /api/v1/runs", "{", 400),
        ("POST /api/v1/runs", "[]", 400),
        ("POST /api/v1/runs", "{}", 400),
        ("POST /api/v1/runs", r#"{"plan":7}"#, 400),
        ("POST /api/v1/runs", r#"{"plann":"plan.toml"}"#, 400),
        ("POST /api/v1/runs", r#"{"plan":"missing.toml"}"#, 400),
        ("POST /api/v1/runs", r#"{"id":"a/b","plan":"plan.toml"}"#, 400),
        ("POST /api/v1/runs", r#"{"type":"message"}"#, 400),
        ("POST /api/v1/runs", r#"{"type":"other"}"#, 400),
        ("POST /api/v1/runs", &"[".repeat(100_000), 400),
        ("POST /api/v1/webhooks/x", "{", 400),
        ("GET /api/v1/runs/r/events?since=-1", "", 400),
        ("GET /api/v1/runs/%ff", "", 400),
        ("GET /rpc", "", 400),
        ("DELETE /api/v1/runs", "", 405),
        ("GET /api/v2/runs", "", 404),
    ] {
        let reply = daemon.request(line, &json, body);
        assert_eq!(
            (reply.status, reply.json["error"].is_string()),
            (status, true),
            "{line} {body:.40} {reply:?}"
        );
    }
    for (body, code) in [("{", -32700), ("[]", -32600), ("7", -32600), (r#"{"id":1}"#, -32600)] {
        let reply = daemon.request("POST /rpc", &[], body);
        assert_eq!((reply.status, &reply.json["error"]["code"]), (400, &json!(code)), "{body}");
    }
    assert_eq!(daemon.rpc("nothing", json!({})).json["error"]["code"], -32601);
    assert_contains(&daemon.rpc("events_subscribe", json!({})).json["error"], "WebSocket");
    assert_eq!(daemon.rpc("chat_post", json!({"text": "x".repeat(2 << 20)})).status, 413);
    assert_eq!(
        daemon.request("POST /api/v1/runs", &[("Content-Length", "8388609")], "").status,
        413
    );

    let batch = json!([{"jsonrpc": "2.0", "id": 1, "method": "runs"}, {"jsonrpc": "2.0", "method": "chat_post", "params": {"text": "Noted."}}]);
    assert_eq!(
        daemon.request("POST /rpc", &[], &batch.to_string()).json,
        json!([{"jsonrpc": "2.0", "id": 1, "result": {"runs": []}}])
    );
    assert_eq!(daemon.call("chat_history", json!([]))["messages"][0]["body"], "Noted.");
}

#[test]
fn one_clients_excess_is_refused_and_spares_the_others() {
    let (project, daemon) = served("");
    let mut silent: Vec<_> = (0..20).map(|_| daemon.connect()).collect();
    silent.iter_mut().for_each(|stream| stream.write_all(b"GET /api/v1/hea").unwrap());
    let viewer = token(&project, &daemon, "viewer");
    let batch =
        json!(vec![json!({"jsonrpc": "2.0", "id": 1, "method": "nothing"}); 100]).to_string();
    wait_until("a refusal", || viewer.request("POST /rpc", &[], &batch).status == 429);
    assert_eq!(daemon.get("runs").status, 200);
}

#[test]
fn bodies_that_come_without_a_token_take_no_room_from_those_with_one() {
    let (_project, daemon) = served("");
    let head = format!(
        "POST /api/v1/webhooks/x HTTP/1.1\r\nHost: {}\r\nX-Hub-Signature-256: sha256=00\r\nContent-Length: {}\r\n\r\n",
        daemon.address,
        32 << 20
    );
    let unfinished = [head.into_bytes(), vec![b' '; (32 << 20) - 1]].concat();
    let _held = [(); 4].map(|()| {
        let mut stream = daemon.connect();
        // Some are refused on the way.
        let _ = stream.write_all(&unfinished);
        stream
    });
    let padded = format!("{{}}{}", " ".repeat(31 << 20));
    assert_eq!(daemon.request("POST /api/v1/webhooks/x", &[], &padded).status, 202);
}
