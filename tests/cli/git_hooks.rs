//! Git runs no hook for us, not even one that its configuration defines, and adds no extension.

use std::fs;

use crate::interruptions::*;
use crate::support::*;

/// Does what git 2.54 does with `hook.*` and `worktree.useRelativePaths`, and then runs the real git,
/// which may be older. That git reads the settings, under the options that the caller gave.
const GIT_2_54: &str = r#"#!/bin/bash
all=("$@") options=()
while [[ $1 == -c || $1 == --config-env=* ]]; do
    [[ $1 == -c ]] && { options+=("$1"); shift; }
    options+=("$1"); shift
done
config() { "$REAL" "${options[@]}" config "$@"; }
case $1 in
    --version) echo git version 2.54.0; exit ;;
    update-ref | fetch) event=reference-transaction ;;
    read-tree | update-index) event=post-index-change ;;
    push) event=pre-push ;;
    worktree)
        event=reference-transaction
        if [[ $2 == add && $(config --bool worktree.useRelativePaths) == true ]]; then
            "$REAL" config extensions.relativeWorktrees true
        fi ;;
esac
[[ $event ]] && config --name-only --get-regexp '^hook\..*\.event$' "^$event$" | while read -r key; do
    [[ $(config --bool "${key%.event}.enabled") == false ]] || sh -c "$(config "${key%.event}.command")"
done
exec "$REAL" "${all[@]}"
"#;

const CONFIGURE: &str = r#"
    git clone -q --bare . ../origin; git remote add origin ../origin
    git config worktree.useRelativePaths true
    for event in reference-transaction post-index-change post-checkout pre-push; do
        git config --add hook.mine.event $event
        git config -f ../included --add 'hook.odd = name.event' $event
    done
    git config hook.mine.command 'echo mine >> $NOTES/hooks; true'
    git config -f ../included 'hook.odd = name.command' 'echo odd >> $NOTES/hooks; true'
    git config --global "includeIf.gitdir:$PWD/.path" "${PWD%/*}/included""#;

#[test]
fn no_configured_hook_runs_and_no_extension_is_added() {
    for imitates in [true, false] {
        let project = Project::new();
        project.plan("tasks.a = { prompt = 'Go.', verify = 'test -f a.txt' }");
        project.script(WRITE_OWN_FILE).sh(CONFIGURE);
        let mut path = std::env::var("PATH").unwrap();
        if imitates {
            let real = format!("'{}'", project.sh("command -v git").trim_end());
            project.beside("bin/git", &GIT_2_54.replace("\"$REAL\"", &real));
            project.sh("chmod +x ../bin/git; ../bin/git update-ref refs/tried HEAD");
            assert!(
                ["mine", "odd"].iter().all(|it| project.note("hooks").contains(&it.to_string()))
            );
            fs::remove_file(project.notes.join("hooks")).unwrap();
            path = format!("{}/bin:{path}", project.top.display());
        }
        let config = || fs::read_to_string(project.repo.join(".git/config")).unwrap();
        let before = config();
        for args in
            [&["run", "../plan.toml", "--id", "r", "--remote", "origin"][..], &["clean", "r"]]
        {
            project.spawn(project.command(BINARY).env("PATH", &path).args(args)).finish().expect(0);
        }
        assert_eq!(project.note("hooks"), [""; 0]);
        assert_eq!(config(), before);
        assert_eq!(project.landed("a.txt"), "a");
    }
}
