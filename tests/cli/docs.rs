//! Holds the README, `docs/`, the example `agents.toml` and the schemas to the binary.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::support::page::Page;
use crate::support::*;

const ONE_TASK: &str = "\n[tasks.only]\nprompt = 'Work.'\n";

fn check(project: &Project, plan: &str, agents: &str) -> Output {
    project.plan(plan).beside("agents.toml", agents).orchestrate(&["check", "../plan.toml"])
}

#[test]
fn every_toml_example_is_accepted() {
    let project = Project::new();
    for example in Page::all().iter().flat_map(|page| page.blocks_of("toml")) {
        let table: toml::Table = example.parse().unwrap();
        let allows = table.get("permissions").is_some_and(|rules| rules.get("allow").is_some());
        let output = if table.contains_key("turn") {
            project.script(example).orchestrate(&["scripted", "../script.toml"])
        } else if table.contains_key("agents") || allows {
            check(&project, ONE_TASK, example)
        } else if table.contains_key("tasks") {
            check(&project, example, "")
        } else {
            check(&project, &format!("{example}{ONE_TASK}"), "")
        };
        output.expect(0);
    }
}

#[test]
fn the_readmes_plan_runs() {
    let project = Project::new();
    project.plan(Page::read("README.md").blocks_of("toml").next().unwrap());
    // A stand-in, since `make` may be missing.
    project.beside("bin/make", "#!/bin/sh\ntest -f src/login.txt\n");
    let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    fs::set_permissions(project.top.join("bin/make"), executable).unwrap();
    let path = format!("{}/bin:{}", project.top.display(), std::env::var("PATH").unwrap());
    let agent = |name| format!("[agents.{name}]\npreset = 'scripted'\nscript = 'script.toml'\n");
    project.agents(&(agent("claude") + &agent("codex"))).script(
        r#"turn = [
            { task = "schema", steps = [{ write = "schema.sql", text = "CREATE TABLE users ();" }] },
            { task = "api", steps = [{ write = "src/login.txt", text = "login" }] },
            { task = "guide", steps = [{ write = "docs/users.md", text = "password" }] },
        ]"#,
    );
    let mut run = project.command(BINARY);
    project.spawn(run.args(["run", "../plan.toml"]).env("PATH", path)).finish().expect(0);
    assert_eq!(project.git(&["rev-list", "--count", "main..orchestrate/login-1"]), "3");
}

#[test]
fn every_command_line_parses() {
    let project = Project::new();
    let is_refused = |line: &str| {
        // With no `PATH` there is no git, npm or agent, so a line that parses starts nothing.
        let script = format!("orchestrate() {{ PATH=/nowhere \"$0\" \"$@\"; }}\n{line}");
        let output = project.spawn(project.command("sh").args(["-c", &script, BINARY])).finish();
        output.stderr.contains("try '--help'")
    };
    assert!(is_refused("orchestrate run plan.toml --no-such-flag"));
    for page in Page::all() {
        let lines = page.blocks_of("sh").flat_map(str::lines).chain(page.inline_code());
        for line in lines.filter(|line| line.starts_with("orchestrate ")) {
            assert!(!is_refused(line), "{}: {line}", page.path.display());
        }
    }
}

#[test]
fn every_command_and_option_is_documented() {
    let project = Project::new();
    let page = Page::read("docs/commands.md");
    let terms = page.terms();
    let overview = project.orchestrate(&["help", "--all"]).expect(0).stdout;
    let rows = overview.lines().filter_map(|line| line.strip_prefix("  ")?.split_once("  "));
    let commands: Vec<_> = rows.map(|(name, _)| name).filter(|name| !name.contains(' ')).collect();
    assert!(commands.contains(&"run"), "{overview}");
    for command in commands {
        let help = project.orchestrate(&[command, "--help"]).expect(0).stdout;
        let words = help.split(|letter: char| !letter.is_alphanumeric() && letter != '-');
        for term in words.filter(|word| word.starts_with("--") && word.len() > 2).chain([command]) {
            assert!(terms.contains(term), "`{term}` of `{command}` is not in the docs");
        }
    }
}

#[test]
fn every_relative_link_resolves() {
    for page in Page::all() {
        let links = page.prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let resolves =
                target.exists() && (anchor.is_empty() || Page::read(target).has_anchor(anchor));
            assert!(resolves, "{}: {link}", page.path.display());
        }
    }
}

#[test]
fn the_example_agents_file_works_as_it_is_and_uncommented() {
    let project = Project::new();
    let example = include_str!("../../agents.toml");
    project.plan("[tasks.only]\nrun = 'touch made'").beside("agents.toml", example);
    project.run(&[]).expect(0);

    let is_toml = |line: &&str| line.parse::<toml::Table>().is_ok();
    let lines = example.lines().map(|line| line.strip_prefix("# ").filter(is_toml).unwrap_or(line));
    let plan = format!("{ONE_TASK}agent = 'builders'\nreview = 'critic'");
    check(&project, &plan, &lines.collect::<Vec<_>>().join("\n")).expect(0).says("claude, codex");
}

/// Each table of fixed keys at or under `node`: its path in a file, and its keys.
fn tables(schema: &Value, node: &Value, path: &str) -> Vec<(String, BTreeSet<String>)> {
    if let Some(reference) = node["$ref"].as_str() {
        return tables(schema, schema.pointer(&reference[1..]).unwrap(), path);
    }
    let Some(keys) = node["properties"].as_object() else {
        let named = node.get("additionalProperties");
        return named.map_or(Vec::new(), |named| tables(schema, named, &format!("{path}any.")));
    };
    assert_eq!(node["additionalProperties"], false, "{path}");
    let mut found = vec![(path.to_owned(), keys.keys().cloned().collect())];
    for (key, value) in keys {
        assert!(value["description"].is_string(), "{path}{key} has no description");
        found.extend(tables(schema, value, &format!("{path}{key}.")));
    }
    found
}

#[test]
fn the_schemas_and_the_docs_have_the_keys_that_are_read() {
    let project = Project::new();
    for file in ["plan", "agents"] {
        let schema: Value =
            serde_json::from_str(&project.orchestrate(&["schema", file]).expect(0).stdout).unwrap();
        let page = Page::read(format!("docs/{file}.md"));
        for (path, keys) in tables(&schema, &schema, "") {
            let unknown = format!("{path}zzzz = 1\n");
            let output = match file {
                "plan" => check(&project, &unknown, ""),
                _ => check(&project, ONE_TASK, &unknown),
            };
            let text = output.expect(2).says("the keys here are ").text();
            let listed = text.lines().find_map(|line| line.split_once("the keys here are "));
            let mut read: BTreeSet<_> = listed.unwrap().1.split(", ").map(str::to_owned).collect();
            if (file, &*path) == ("plan", "permissions.") {
                // The reader knows these only in order to refuse them.
                read.retain(|key| key != "allow" && key != "otherwise");
            }
            assert_eq!(keys, read, "{file}: {path}");
            for key in keys {
                assert!(page.terms().contains(&*key), "{path}{key} is not in docs/{file}.md");
            }
        }
    }
}
