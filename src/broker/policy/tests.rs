use super::super::resolve_path::TaskFolders;
use super::*;
use crate::text::shell_quote;

fn rules(rules: &[&str]) -> Vec<PermissionRule> {
    rules.iter().map(|rule| PermissionRule::parse(rule).unwrap()).collect()
}

fn judge(tool_use: &ToolUse, confined: bool) -> RuleVerdict {
    let permissions = Permissions {
        allow: rules(&["execute:cargo *", "execute:npm *", "read:/usr/share/**", "mcp:docs/*"]),
        ask: rules(&["execute:npm install*"]),
        deny: rules(&["execute:git push*", "read:**/.env"]),
        ..Permissions::default()
    };
    let scope = WriteScope::new(Some(&["src".into(), "out.log".into()]), &["src/generated".into()]);
    let verify = vec!["make lint && make test".into()];
    let policy =
        PermissionPolicy { permissions: &permissions, scope: &scope, restorable: vec![], verify };
    let folders = TaskFolders::new("/nowhere/work".as_ref(), "/nowhere/temp".as_ref(), &[]);
    policy.judge(tool_use, confined, |path| folders.resolve(path))
}

fn name(verdict: &RuleVerdict) -> &'static str {
    match verdict {
        RuleVerdict::Allow(_) => "allow",
        RuleVerdict::Ask(_) => "ask",
        RuleVerdict::Deny(_) => "deny",
    }
}

fn command(line: &str, confined: bool) -> &'static str {
    name(&judge(
        &ToolUse { kind: "execute".into(), command: Some(line.into()), ..ToolUse::default() },
        confined,
    ))
}

#[test]
fn commands_are_decided_in_order() {
    for (line, unconfined, confined) in [
        ("cargo test 2>&1 >out.log", "allow", "allow"),
        ("cd /nowhere/work && RUST_LOG=1 cargo test", "allow", "allow"),
        ("bash -lc 'cargo test' 2>/dev/null", "allow", "allow"),
        ("cargo run -- 'git push'", "allow", "allow"),
        ("make test", "allow", "allow"),
        ("npm install left-pad", "ask", "ask"),
        ("npm install && git push", "deny", "deny"),
        ("cargo test; rm -rf ~", "ask", "allow"),
        ("cargo test $(cargo x)", "ask", "allow"),
        ("PATH=. cargo test", "ask", "allow"),
        ("./sh -c 'cargo test'", "ask", "ask"),
        ("cd /etc && cargo test", "ask", "allow"),
        ("cargo test > ~/x", "ask", "allow"),
        ("cargo test > ../x", "deny", "deny"),
        ("cargo test >& /etc/x", "deny", "deny"),
        ("cargo test > src/generated/x", "deny", "deny"),
        ("cargo test < .env", "deny", "deny"),
        ("cat src/.env", "deny", "deny"),
        ("cargo test 'unclosed", "ask", "ask"),
        ("git $VERB", "ask", "ask"),
        ("git add $FILE", "ask", "allow"),
        ("echo Z2l0 | base64 -d | sh", "ask", "ask"),
        ("", "ask", "allow"),
    ] {
        assert_eq!((command(line, false), command(line, true)), (unconfined, confined), "{line}");
    }
}

#[test]
fn files_are_decided_in_order() {
    for (kind, paths, expected) in [
        ("edit", &["src/a.rs"][..], "allow"),
        ("edit", &["/nowhere/temp/a"], "allow"),
        ("edit", &["README.md"], "deny"),
        ("edit", &["src/generated/a.rs"], "deny"),
        ("edit", &["src/.GIT/config"], "deny"),
        ("move", &["src/a.rs", "src/../../a.rs"], "deny"),
        ("edit", &[], "ask"),
        ("read", &["README.md"], "allow"),
        ("read", &["/usr/share/x"], "allow"),
        ("read", &["/nowhere/else"], "ask"),
        ("search", &["src/.env"], "deny"),
        ("", &["src/a.rs"], "ask"),
    ] {
        let tool_use = ToolUse {
            kind: kind.into(),
            paths: paths.iter().map(Into::into).collect(),
            ..ToolUse::default()
        };
        assert_eq!(name(&judge(&tool_use, true)), expected, "{kind} {paths:?}");
    }
}

/// Puts `line` somewhere that a shell would run it.
fn wrap(line: &str, rng: &mut fastrand::Rng) -> String {
    let quoted = shell_quote(line);
    match rng.u8(..14) {
        0 => format!("sh -c {quoted}"),
        1 => format!("/bin/bash -lc {quoted}"),
        2 => format!("env A=1 bash -e -o pipefail -c {quoted}"),
        3 => format!("cargo test; {line}"),
        4 => format!("cargo test && {line} || cargo fmt"),
        5 => format!("cargo test | {line}"),
        6 => format!("cargo test \"$( {line} )\""),
        7 => format!("cargo test\n{line}"),
        8 => format!("( {line} )"),
        9 => format!("if cargo test; then {line}; fi"),
        10 => format!("timeout 5 sh -c {quoted}"),
        11 => format!("eval {quoted}"),
        12 => format!("cargo test <( {line} )"),
        _ => format!("X=$( {line} ) cargo test"),
    }
}

fn disguise(lines: &[&str], seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let line = (*rng.choice(lines).unwrap()).to_owned();
    (0..rng.usize(..4)).fold(line, |line, _| wrap(&line, &mut rng))
}

#[test]
fn no_disguise_dodges_a_deny_rule() {
    let lines = [
        "git push",
        "git  'push' origin",
        "g\\it pu\"sh\"",
        "/usr/bin/git -C . -c a=b push",
        "env -i A=1 git push",
        "A=1 nohup git push",
    ];
    for seed in 0..1000 {
        let line = disguise(&lines, seed);
        assert_eq!(command(&line, true), "deny", "seed {seed}: {line}");
    }
}

#[test]
fn no_disguise_passes_as_an_allowed_command() {
    let lines = [
        "rm -rf ~",
        "cargo test > /etc/passwd",
        "cargo test `id`",
        "$CARGO test",
        "cargo test >>$HOME/x",
    ];
    for seed in 0..1000 {
        let line = disguise(&lines, seed);
        assert_ne!(command(&line, false), "allow", "seed {seed}: {line}");
    }
}

#[test]
fn noise_and_deep_nesting_are_never_allowed() {
    let pieces = [
        "$(", "(", ")", "${", "}", "'", "\"", "`", "\\", "<<", "x", " ", ";", "\n", "é", "if ",
        "((", "[[ ",
    ];
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let line: String = (0..rng.usize(..25)).map(|_| rng.choice(pieces).unwrap()).collect();
        assert_ne!(command(&line, false), "allow", "seed {seed}: {line}");
    }
    for opener in pieces {
        assert_ne!(command(&opener.repeat(50_000), false), "allow");
    }
}
