//! What a run reuses to save time: git processes, files that are in place, and checks that have passed.

use crate::interruptions::*;
use crate::support::*;

fn chain(length: usize) -> String {
    let link = |n: usize| format!("[tasks.t{n}]\nprompt = 'Go.'\nneeds = 't{}'\n", n - 1);
    "[tasks.t0]\nprompt = 'Go.'\n".to_owned() + &(1..length).map(link).collect::<String>()
}

/// Five command tasks that must each change a file, one after the other.
fn command_chain(command: impl Fn(usize) -> String) -> String {
    let link = |n: usize| {
        let needs = if n == 0 { "[]".into() } else { format!("'t{}'", n - 1) };
        format!("[tasks.t{n}]\nrun = '{}'\nchanges = 'required'\nneeds = {needs}\n", command(n))
    };
    (0..5).map(link).collect()
}

/// How many git processes a run of `plan` starts.
fn git_processes(plan: &str) -> usize {
    let project = Project::new();
    project.plan(plan).script(WRITE_OWN_FILE).run_with_git_wrapper("echo >> $NOTES/gits").expect(0);
    project.note("gits").len()
}

#[test]
fn one_more_task_in_a_chain_takes_two_git_processes() {
    let more = git_processes(&chain(12)) - git_processes(&chain(2));
    // Git must look again at a file that was written in the same tick of the clock as the index.
    assert!((15..30).contains(&more), "{more} processes for ten tasks");
}

#[test]
fn an_edit_that_keeps_a_files_size_and_time_lands_with_its_own_task() {
    for setting in [
        "core.trustctime=true",
        "core.trustctime=false",
        "feature.manyFiles=true",
        "filter.unused.clean=cat",
    ] {
        let project = Project::new();
        let (key, value) = setting.split_once('=').unwrap();
        project.git(&["config", key, value]);
        let plan = command_chain(|n| format!("echo {n} > a; touch -t 202001010000 a"));
        project.plan(&plan).run(&["-j1"]).expect(0);
        assert_eq!(
            (project.landed_tasks().len(), project.landed("a")),
            (5, "4".into()),
            "{setting}"
        );
    }
}

#[test]
fn what_setup_does_to_the_metadata_of_a_tracked_file_stays() {
    for more in ["true", "echo edited >> other"] {
        let project = Project::new();
        project.commit("other", "").plan(&format!(
            "[workspace]\nreuse = false
            setup = 'chmod 600 README.md; touch -t 202001010000 README.md; {more}'
            [tasks.t]\nrun = 'touch new'
            verify = 'find README.md -perm 600 -mtime +1 | grep README'"
        ));
        project.run(&[]).expect(0);
    }
}

#[test]
fn a_file_from_1970_hides_no_edit() {
    let project = Project::new();
    let plan = command_chain(|n| format!("echo {n} | tee a >b; touch -d 1970-01-01T00:00:00Z b"));
    project.plan(&plan).run(&["-j1"]).expect(0);
    let changed = project.git(&["log", "--format=", "--name-only", "main..orchestrate/r"]);
    assert_eq!(changed, ["a\nb"; 5].join("\n"));
}

#[test]
fn what_a_killed_check_did_to_tracked_files_is_not_the_next_tasks_work() {
    for mess in ["echo y > d/a; touch -t 202001010000 d/a", "mv d $TMPDIR; ln -s $TMPDIR/d d"] {
        let project = Project::new();
        project.commit("d/a", "x\n").plan(&format!(
            "[tasks.a]\nrun = 'touch -t 202001010000 d/a; touch n'\nretries = 0
            verify = 'test -e n || exit 0; {mess}; kill -9 $$'
            [tasks.b]\nrun = 'cp d/a seen'"
        ));
        project.run(&["-j1"]).expect(1);
        assert_eq!(
            project.git(&["diff", "--name-only", "main", "orchestrate/r"]),
            "seen",
            "{mess}"
        );
        assert_eq!(project.landed("seen"), "x", "{mess}");
    }
}

#[test]
fn a_tracked_folder_that_setup_or_a_check_replaces_loses_no_file() {
    let link = "mkdir -p out; rm -rf out/d; mv d out; ln -s out/d d";
    for keys in [
        format!("workspace.setup = '{link}'"),
        format!("workspace.setup = '{link}; rm -r e; ln -s e e'"),
        "workspace.setup = 'rm -r d; touch d'".into(),
        format!("tasks.a.verify = 'test -L d || {{ {link}; }}'"),
        "tasks.a.verify = 'rm -r d; ln -s $TMPDIR d; echo formatted > README.md'".into(),
    ] {
        let project = Project::new();
        project.commit("d/a", "x\n").commit("e/a", "").commit(".gitignore", "out/\n");
        project.plan(&format!(
            "{keys}\ntasks.a.run = 'touch a'\ntasks.a.retries = 0\ntasks.b.run = 'echo y > d/b'"
        ));
        project.run(&["-j1"]).expect(0);
        assert_eq!([project.landed("d/a"), project.landed("d/b")], ["x", "y"], "{keys}");
    }
}

#[test]
fn a_task_lands_a_file_in_a_folder_that_setup_had_made_in_place_of_a_tracked_file() {
    let project = Project::new();
    project.commit("a", "").plan(
        "workspace.setup = 'test -d a || { rm a; mkdir a; echo setup > a/x; }'
        tasks.t.run = 'rm a; mkdir a; echo task > a/x'",
    );
    project.run(&[]).expect(0);
    assert_eq!(project.landed("a/x"), "task");
}

#[cfg(target_os = "linux")]
#[test]
fn long_lived_git_processes_are_replaced_when_killed_and_end_with_the_run() {
    let project = Project::new();
    project
        .plan(&chain(3))
        .script(&(turn("t1", "", &format!("{}; touch t1", hold())) + WRITE_OWN_FILE));
    let running = project.start_and_hold(&[]);
    let gits = || {
        let mut processes = project.processes();
        processes.retain(|(_, command)| command.starts_with("git "));
        processes
    };
    assert!(!gits().is_empty());
    gits().iter().for_each(|(pid, _)| signal(*pid, rustix::process::Signal::KILL));
    wait_until("git to die", || gits().is_empty());
    project.leave_note("go");
    running.finish().expect(0);
    assert_eq!(project.landed_tasks(), ["t0", "t1", "t2"]);
    project.assert_nothing_is_left();
}

#[test]
fn a_seat_that_is_at_the_right_tree_still_loses_what_a_check_left_in_it() {
    for mess in ["touch stray", "mkdir empty"] {
        println!("{mess}");
        let project = Project::new();
        let look = "found=$(ls -F; cat README.md); echo $found > seen";
        project.plan(&format!(
            "[merge]\nfinal = []\n[tasks.t0]\nprompt = 'Go.'\nverify = '{mess}'
            [tasks.t1]\nprompt = 'Go.'\nneeds = 't0'"
        ));
        project.script(&(turn("t1", "", look) + WRITE_OWN_FILE)).run(&["-j1"]).expect(0);
        assert_eq!(project.landed("seen"), "README.md t0.txt A project");
    }
}

#[test]
fn a_check_is_not_repeated_on_the_tree_that_passed_it_except_at_the_end() {
    let project = Project::new();
    let check = "verify = 'echo $(ls) >> $NOTES/checks'";
    project.plan(&format!("[defaults]\n{check}\n[merge]\n{check}\n{}", chain(2)));
    project.script(WRITE_OWN_FILE).run(&[]).expect(0);
    let first = "README.md t0.txt";
    let both = "README.md t0.txt t1.txt";
    assert_eq!(project.note("checks"), [first, both, both]);
}

#[test]
fn commits_have_the_names_and_dates_that_git_would_give() {
    let project = Project::new();
    project.plan(&chain(1)).script(WRITE_OWN_FILE);
    let mut run = project.command(BINARY);
    run.args(["run", "../plan.toml", "--id", "r"]).env("TZ", "XYZ-5:30");
    run.env("GIT_AUTHOR_NAME", "Zoë").env("GIT_AUTHOR_DATE", "2001-02-03T04:05:06-0700");
    project.spawn(&mut run).finish().expect(0);
    let show = |format| project.git(&["log", "-1", &format!("--format={format}"), "orchestrate/r"]);
    assert_eq!(
        show("%an %ai, %cn <%ce>"),
        "Zoë 2001-02-03 04:05:06 -0700, Test <test@example.com>"
    );
    assert!(show("%ci").ends_with("+0530"));
    project.git(&["fsck", "--strict"]);
}

#[test]
fn a_tree_that_git_only_warns_of_is_still_merged() {
    let project = Project::new();
    project.sh("ln -s elsewhere .gitignore; git add .gitignore; git commit -qm Link");
    project.plan("[tasks.a]\nprompt = 'Go.'\n[tasks.b]\nprompt = 'Go.'");
    let meet = |own, other| turn(own, "", &format!("touch {own} $NOTES/{own}; {}", until(other)));
    project.script(&(meet("a", "b") + &meet("b", "a"))).run(&[]).expect(0);
    assert_eq!(project.landed_files(), [".gitignore", "README.md", "a", "b"]);
}
