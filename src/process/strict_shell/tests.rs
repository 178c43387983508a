use std::process::Command;

use super::*;

/// Whether the command passes, what it prints on stdout, and its notices.
fn run(command: &str, purpose: CommandPurpose) -> (bool, String, ScriptNotices) {
    let argv = StrictScript::new(command, purpose).argv;
    let output = Command::new(&argv[0]).args(&argv[1..]).output().unwrap();
    let mut notices = ScriptNotices::default();
    let stderr = notices.extract(&String::from_utf8_lossy(&output.stderr));
    assert!(!stderr.contains("syntax error"), "{stderr}\n{argv:?}");
    (output.status.success(), String::from_utf8_lossy(&output.stdout).into(), notices)
}

#[test]
fn a_check_fails_when_any_part_does_and_names_it() {
    for (command, part) in [
        ("false\ntrue", "false"),
        ("true; test a = b; true", "test a = b"),
        ("false && true\ntrue", "false && true"),
        ("true && test é = b", "test é = b"),
        ("! true\ntrue", "! true"),
        ("false | cat", "false"),
        ("echo é | sh -c 'exit 3' 2>&1 | cat\ntrue", "sh -c 'exit 3' 2>&1"),
        ("false |& cat", "false"),
        ("A=1 false |\n  cat", "A=1 false"),
        ("echo a | grep -q b", "grep -q b"),
        ("{ false; true; } | cat", "{ false; true; }"),
        ("false | cat && true", "false"),
        ("x=$(false | cat)", "false"),
        ("false | cat || true\ntest a = b", "test a = b"),
        ("for x in a b; do test $x = b && true; done", "test $x = b && true"),
        ("if true; then false && true; fi; true", "if true; then false && true; fi"),
        ("(false; true) || exit 1", "exit 1"),
        ("false && true\n>&2 echo done", "false && true"),
        ("false && true\n2>/dev/null true", "false && true"),
        ("false && true\nfunction f { true; }", "false && true"),
        ("false && true\nf() { true; }", "false && true"),
        ("(false; true) && true", "false"),
        ("false | cat <<E\ntext | more\nE\ntrue", "false"),
        ("cat <<E\ntext\nE\n! true\ntrue", "! true"),
        ("true\n\n# why\n  false && \\\n true\ntrue", "false &&"),
        ("cat <<E\ntext\nE\nfalse && true\ntrue", "false && true"),
    ] {
        let (passed, _, notices) = run(command, CommandPurpose::Check);
        assert_eq!((passed, notices.failed_part.as_deref()), (false, Some(part)), "{command}");
    }
}

#[test]
fn a_search_that_finds_something_is_not_turned_round_by_its_writer() {
    for command in [
        "! yes bad | grep -q bad",
        "! yes bad | grep -q bad\ntrue",
        "! sh -c 'echo bad; exit 1' | grep -q bad",
        "if sh -c 'echo bad; exit 1' | grep -q bad; then exit 1; fi",
        "yes bad | grep -q bad && exit 1\ntrue",
        "set +o pipefail\nfalse | cat\nexit ${PIPESTATUS[0]}",
        "if false | cat; then true; else exit 1; fi",
        "for try in 1 2; do false && break; done\ntrue",
    ] {
        assert!(!run(command, CommandPurpose::Check).0, "{command}");
    }
}

#[test]
fn what_is_no_failure_lets_later_lines_run() {
    for command in [
        "yes | head -1 >/dev/null",
        "yes | cat | grep -q y && true",
        "while :; do echo y; done | grep -q y",
        "x=\"$(yes | head -1)\"; test $x = y",
        "x=$( (yes) | head -1); test $x = y",
        "f() { yes | grep -q y; }; f",
        "! grep -q x /dev/null | grep -v y",
        "false | cat || true",
        "grep -q x /dev/null && exit 1",
        "for x in a b; do test $x = a && continue; true; done",
        "set +e; false && true; test $? = 1",
        "false &\nwait",
        "true # a comment | with a bar",
        "case a in a|b) true; true;; esac",
        "[[ a == a || b == c ]]; (( 1 | 2 ))",
        "function f { true; }\n</dev/null cat | cat",
        "true\ntime true; ! false",
        "x=(a b)\ncat <(echo a) | grep -q a",
        "source /dev/null",
        "true /; cd $_; test $PWD = /",
        "sleep 60 >/dev/null 2>&1 &\njobs -p | xargs kill",
        "x=`yes | head -1`; test $x = y",
        "</dev/zero tr -c a a | head -c 8 >/dev/null",
        "cat <<E | cat | grep -q b; true && true; true\na | b; c\nE",
        "true &&\\\n  yes |\\\n  grep -q y",
    ] {
        let (passed, output, _) = run(&format!("{command}\necho after"), CommandPurpose::Check);
        assert_eq!((passed, output.as_str()), (true, "after\n"), "{command}");
    }
}

#[test]
fn outside_a_check_a_line_may_be_a_condition() {
    assert!(run("false && echo no\ntrue", CommandPurpose::Action).0);
    assert!(!run("false\ntrue", CommandPurpose::Action).0);
    assert!(!run("false | cat", CommandPurpose::Action).0);
}

#[test]
fn a_missing_program_is_named_though_its_output_is_hidden() {
    let (passed, _, notices) = run("no-such-program >/dev/null 2>&1", CommandPurpose::Check);
    assert_eq!((passed, notices.missing_programs), (false, vec!["no-such-program".into()]));
}
