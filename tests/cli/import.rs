//! `import`: the plan that each format's list becomes, and what is said about the lines that cannot be read.

use std::fs;

use crate::interruptions::WRITE_OWN_FILE;
use crate::support::*;

const SPEC_KIT: &str = include_str!("../fixtures/import/spec-kit/tasks.md");
const KIRO: &str = include_str!("../fixtures/import/kiro/tasks.md");
const TASK_MASTER: &str = include_str!("../fixtures/import/task-master/tasks.json");
const BEADS: &str = include_str!("../fixtures/import/beads/issues.jsonl");

/// A plan that was imported and has passed `check`.
struct Imported {
    plan: toml::Table,
    warnings: String,
}

fn import(project: &Project, file: &str, flags: &[&str]) -> Imported {
    let output = project.orchestrate(&[&["import", file, "-o", "-"], flags].concat()).expect(0);
    project.plan(&output.stdout).orchestrate(&["check", "../plan.toml"]).expect(0);
    Imported { plan: output.stdout.parse().unwrap(), warnings: output.stderr }
}

fn import_text(name: &str, list: &str, flags: &[&str]) -> Imported {
    import(Project::new().write(name, list), name, flags)
}

fn words(value: Option<&toml::Value>) -> String {
    match value {
        Some(toml::Value::Array(all)) => {
            all.iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>().join(" ")
        }
        one => one.map_or("", |it| it.as_str().unwrap()).into(),
    }
}

impl Imported {
    /// Each task as `ID<NEEDS`, in the plan's order.
    fn graph(&self) -> String {
        let tasks = self.plan["tasks"].as_table().unwrap().iter();
        let tasks = tasks.map(|(id, task)| format!("{id}<{}", words(task.get("needs"))));
        tasks.collect::<Vec<_>>().join(", ")
    }

    fn tasks_with(&self, key: &str) -> Vec<&str> {
        let tasks = self.plan["tasks"].as_table().unwrap().iter();
        tasks.filter(|(_, task)| task.get(key).is_some()).map(|(id, _)| id.as_str()).collect()
    }

    fn prompt(&self, task: &str) -> &str {
        self.plan["tasks"][task]["prompt"].as_str().unwrap()
    }

    fn read_first(&self) -> String {
        words(self.plan["defaults"].get("read_first"))
    }
}

#[test]
fn a_spec_kit_list_keeps_its_order_and_its_parallel_marks() {
    let project = Project::new();
    project.commit("specs/001-seeds/tasks.md", SPEC_KIT).commit("specs/001-seeds/plan.md", "");
    project.commit("specs/001-seeds/spec.md", "").commit("specs/001-seeds/contracts/api.yml", "");
    let imported = import(&project, "specs/001-seeds/tasks.md", &["--verify", "true"]);
    assert_eq!(imported.warnings, "");
    assert_eq!(
        imported.graph(),
        "T002<, T003<T002, T004<T002, T005<T003 T004, T006<T005, T007<T005 T006, \
         T009<T002 T003 T006 T007, T010<T009"
    );
    assert_eq!(
        imported.read_first(),
        "specs/001-seeds/spec.md specs/001-seeds/plan.md specs/001-seeds/contracts"
    );
    assert_eq!(imported.tasks_with("changes"), ["T010"]);

    let by_phase = import(&project, "specs/001-seeds/tasks.md", &["--by", "phase"]);
    assert_eq!(by_phase.graph(), "phase-1<, phase-2<phase-1, phase-3<phase-2");
    assert_eq!(
        by_phase.prompt("phase-1"),
        "Phase 1: Setup\n\n**Checkpoint**: The project builds\n\nDo all of these, in this order:\n\n\
         - T002: Add the build script\n- T003: Configure the linter\n- T004: Configure the formatter\n"
    );
}

#[test]
fn an_imported_plan_runs_with_its_text_as_written_and_its_uncommitted_specs() {
    let project = Project::new();
    project
        .write("specs/tasks.md", SPEC_KIT)
        .write("specs/spec.md", "Seeds")
        .script(WRITE_OWN_FILE);
    let verify = "grep -q Seeds specs/spec.md";
    let arguments = ["import", "specs/tasks.md", "-o", "../plan.toml", "--verify", verify];
    let output = project.orchestrate(&arguments).expect(0).says("not committed");
    output.says("with 8 tasks, leaving out 2 items as done");
    project.run(&[]).expect(0);
    let prompt = &project.prompts("T009")[0];
    for part in ["{{vars.name}} and {{item}}", "- [ ] Wrap at 80", "A member can borrow a packet"] {
        assert_contains(prompt, part);
    }
    let subject = project.git(&["log", "-1", "--format=%s", "orchestrate/r"]);
    assert_eq!(subject, "T010: Run the steps of quickstart.md");
    assert!(!project.landed_files().contains(&"specs/spec.md".into()));

    let written = fs::read(project.top.join("plan.toml")).unwrap();
    project.orchestrate(&arguments[..4]).expect(2).says("exists already");
    assert_eq!(fs::read(project.top.join("plan.toml")).unwrap(), written);
}

#[test]
fn a_kiro_list_has_subtasks_and_optional_tasks_that_nothing_waits_for() {
    let project = Project::new();
    project.commit("tide/tasks.md", KIRO).commit("tide/design.md", "");
    project.commit("tide/requirements.md", "");
    let imported = import(&project, "tide/tasks.md", &["--verify", "true"]);
    assert_eq!(imported.warnings, "");
    assert_eq!(imported.graph(), "2.2<, 2.3<2.2, 3<2.2, 3.1<3, 4.1<3, 4.2<4.1, 4<4.2, 5<4");
    assert_eq!(imported.read_first(), "tide/requirements.md tide/design.md");
    assert_eq!(imported.tasks_with("changes"), ["4", "5"]);
    for part in ["_Requirements: 2.1, 2.2_", "in progress", "one part of: Read the stations"] {
        assert_contains(imported.prompt("2.2"), part);
    }
    let by_phase = import(&project, "tide/tasks.md", &["--by", "phase"]);
    assert_eq!(by_phase.graph(), "2<, 3<2, 4<3, 5<4");
    assert_contains(by_phase.prompt("2"), "- 2.3 (optional): Write property tests");
}

#[test]
fn kiros_waves_run_together_and_a_task_in_no_wave_keeps_its_place() {
    let list = "- [ ] 1. Start\n- [ ] 2. Read\n  - [ ] 2.1 A\n  - [ ] 2.2 B\n- [ ] 3. Write\n  - [ ] 3.1 C\n\
                - [ ] 4. Finish\n\n## Task Dependency Graph\n\n```json\n\
                {\"waves\": [{\"id\": 0, \"tasks\": [\"2.1\", \"3.1\"]}, {\"id\": 1, \"tasks\": [\"2.2\"]}]}\n```\n";
    let imported = import_text("tasks.md", list, &[]);
    assert_eq!(imported.graph(), "1<, 2.1<1, 2.2<2.1 3.1, 3.1<1, 4<2.2");
}

#[test]
fn a_task_master_file_gives_one_tag_with_its_subtasks() {
    let (project, file) = (Project::new(), ".taskmaster/tasks/tasks.json");
    project.commit(file, TASK_MASTER).commit(".taskmaster/docs/prd.txt", "");
    let imported = import(&project, file, &[]);
    assert_eq!(imported.graph(), "2<, 3<2 3.2 3.10, 3.1<2, 3.2<3.1, 3.10<3.1, 4<3.10, 7<3");
    assert_eq!(imported.read_first(), ".taskmaster/docs/prd.txt");
    assert_eq!(imported.tasks_with("approve"), ["7"]);
    assert_eq!(imported.tasks_with("changes"), ["3", "3.10"]);
    assert_contains(imported.prompt("2"), "Keep them in SQLite.\n\nTest strategy:\nSave");
    assert_contains(&imported.warnings, "line 16: left out as deferred");
    assert_contains(
        &imported.warnings,
        "line 21: left out as another tag; import it with --tag pantry",
    );
    assert_eq!(import(&project, file, &["--by", "phase"]).graph(), "2<, 3<2, 4<3, 7<3");

    let pantry = "1<1.2, 1.1<, 1.2<1.1";
    assert_eq!(import(&project, file, &["--tag", "pantry"]).graph(), pantry);
    project.write(".taskmaster/state.json", r#"{"currentTag": "pantry"}"#);
    assert_eq!(import(&project, file, &[]).graph(), pantry);
    project.orchestrate(&["import", file, "--tag", "x"]).expect(2).says("are master, pantry");

    let untagged =
        r#"{"tasks": [{"id": 1, "title": "A"}, {"id": 2, "title": "B", "dependencies": [1]}]}"#;
    assert_eq!(import_text("tasks.json", untagged, &[]).graph(), "1<, 2<1");
}

#[test]
fn beads_issues_wait_only_for_what_blocks_them_or_their_epic() {
    let imported = import_text("issues.jsonl", BEADS, &[]);
    assert_eq!(
        imported.graph(),
        "kiln-a1<, kiln-b2.1<kiln-a1, kiln-b2.2<kiln-b2.1, \
         kiln-e5<kiln-a1 kiln-b2.1 kiln-b2.2, kiln-f6<"
    );
    assert_eq!(imported.tasks_with("read_first"), ["kiln-a1"]);
    assert_eq!(imported.tasks_with("approve"), [""; 0]);
    assert_contains(imported.prompt("kiln-f6"), "> It shows °F.");
    assert_contains(&imported.warnings, "line 9: left out as a record of the type `message`");
    let by_phase = import_text("issues.jsonl", BEADS, &["--by", "phase"]);
    assert_eq!(by_phase.graph(), "kiln-a1<, kiln-b2<kiln-a1, kiln-e5<kiln-a1 kiln-b2, kiln-f6<");
}

#[test]
fn a_list_gives_the_same_plan_however_it_is_saved() {
    let project = Project::new();
    let lists = [("a.md", SPEC_KIT), ("b.md", KIRO), ("c.json", TASK_MASTER), ("d.jsonl", BEADS)];
    for (name, list) in lists {
        let plan = || project.orchestrate(&["import", name, "-o", "-"]).expect(0).stdout;
        project.write(name, list);
        let plain = plan();
        let from_windows = format!("\u{feff}{}", list.replace('\n', "\r\n"));
        let utf16: Vec<_> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(project.repo.join(name), utf16).unwrap();
        assert_eq!(plan(), plain, "{name}");
    }
}

#[test]
fn looser_lists_are_read_too() {
    for (list, graph) in [
        (
            "### T001: A\n- [x] step\n\n### T002 [P] B\n- [ ] step\n\n### T003 [P] C\n",
            "T002<, T003<",
        ),
        ("### T001 A\n### T002 B\n\n## Progress\n- [x] T001 A\n- [ ] T002 B\n", "T002<"),
        ("1. **T001** A\n2. **T002** B\n\nThen:\n\n- T001 comes first\n", "T001<, T002<T001"),
        ("- [ ] Buy wood\n- [x] Cut it\n  - [ ] twice\n- [ ] Glue it\n", "line-1<, line-4<line-1"),
    ] {
        assert_eq!(import_text("tasks.md", list, &[]).graph(), graph, "{list}");
    }
}

#[test]
fn each_doubtful_line_of_markdown_is_named() {
    let list = "- [ ] T001 A (depends on T099)\n- [ ] T001 B (after T002)\n- [ ] No id\n- [?] T002 C\n\
                - [ ] ~~T003 D~~\n\n## Notes\n\n-[ ] T004 No space\n\n- [ ] Tell the club\n\n\
                ```\n- [ ] T005 In a fence that is never closed\n";
    let imported = import_text("tasks.md", list, &[]);
    assert_eq!(imported.graph(), "T001<, T001-2<T001, line-3<T001-2, T002<line-3");
    for warning in [
        "line 1: it cannot wait for `T099`",
        "line 2: the id `T001` is not free",
        "line 2: it cannot wait for `T002`, which the list puts later",
        "line 3: a task with no id",
        "line 4: the mark in the box is unknown",
        "line 5: left out as struck through",
        "lines 9, 14: not read as a task",
        "line 11: a box that is not in a list of tasks",
    ] {
        assert_contains(&imported.warnings, format!("tasks.md, {warning}").as_str());
    }
}

#[test]
fn a_list_that_cannot_be_used_is_refused_and_no_plan_is_written() {
    let project = Project::new();
    let cycle = "{\"tasks\": [\n{\"id\": 1, \"title\": \"A\", \"dependencies\": [2]},\n\
                 {\"id\": 2, \"title\": \"B\", \"dependencies\": [1]}]}";
    let parallel = |from: usize| (from..from + 1100).map(|it| format!("- [ ] T{it} [P] A\n"));
    let wide: String = parallel(0).chain(["## Next\n".into()]).chain(parallel(2000)).collect();
    for (name, list, error) in [
        (
            "a.jsonl",
            "{\"id\":\"a\",\"title\":\"A\"}\n<<<<<<< HEAD\n",
            "line 2: this cannot be read",
        ),
        ("a.jsonl", "\n{\"title\":\"A\"}\n", "line 2: an issue needs an `id`"),
        ("a.json", "{\"tasks\": [\n{\"id\": 1,\n\"subtasks\": 5}]}", "line 3: this cannot be read"),
        ("a.json", "{\"name\": \"a package\"}", "no list `tasks`"),
        ("a.json", cycle, "line 2: tasks need each other in a cycle: 1 -> 2 -> 1"),
        ("a.md", "- [x] T001 A\n", "no open task, and 1 done"),
        ("a.md", "", "has no open task"),
        ("a.md", &wide, "more than a million needs"),
        ("a.csv", "id,title\n", "does not tell its format"),
    ] {
        project.write(name, list).orchestrate(&["import", name]).expect(2).says(error);
        assert!(!project.repo.join("plan.toml").exists());
    }
}
