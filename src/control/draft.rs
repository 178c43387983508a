//! Plans that we write for the user: from a prompt, from a goal, and for a new project.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Ended, Limits, Project, RunOptions};
use crate::config;
use crate::event::{digest, text};
use crate::report::View;
use crate::store::create_private_dir;

/// What `run` is given in place of a plan file.
pub struct Request<'a> {
    pub text: &'a str,
    /// Whether `text` is a goal to split, or else the prompt of one task.
    pub is_goal: bool,
    pub agents: &'a [String],
    pub verify: &'a [String],
    pub race: bool,
}

/// The file that marks a kind of project, its test command, and the commands that its work needs.
const TOOLCHAINS: [(&str, &str, &[&str]); 10] = [
    (
        "Cargo.toml",
        "cargo test",
        &["cargo build *", "cargo check *", "cargo test *", "cargo clippy *", "cargo fmt *"],
    ),
    ("go.mod", "go test ./...", &["go build *", "go test *", "go vet *", "gofmt *"]),
    ("pnpm-lock.yaml", "pnpm test", &["pnpm test *", "pnpm run *"]),
    ("yarn.lock", "yarn test", &["yarn test *", "yarn run *"]),
    ("package.json", "npm test", &["npm test *", "npm run *"]),
    ("uv.lock", "uv run pytest", &["uv run *"]),
    ("pyproject.toml", "python3 -m pytest", &["python3 -m pytest *", "pytest *", "ruff *"]),
    ("pytest.ini", "python3 -m pytest", &["python3 -m pytest *", "pytest *"]),
    ("pom.xml", "mvn -q test", &["mvn *"]),
    ("Makefile", "make test", &["make *"]),
];

/// A new worktree has no dependencies until one of these has run.
const SETUPS: [(&str, &str); 3] = [
    ("pnpm-lock.yaml", "pnpm install --frozen-lockfile"),
    ("yarn.lock", "yarn install --frozen-lockfile"),
    ("package-lock.json", "npm ci"),
];

impl Project {
    pub(super) fn drafts_dir(&self) -> PathBuf {
        self.data_dir.join("plans")
    }

    /// Writes the plan for a request among our own files. The same request gives the same file, and so continues its run.
    pub fn plan_for(&self, request: &Request) -> Result<PathBuf> {
        ensure!(
            !request.text.trim().is_empty(),
            "the {} is empty",
            if request.is_goal { "goal" } else { "prompt" }
        );
        // Through a variable, so that braces in the text stay text.
        let mut plan = format!("name = {}\n", quoted(&name_for(request.text)));
        plan += if request.is_goal {
            "goal = '{{vars.text}}'\n"
        } else {
            "tasks.task.prompt = '{{vars.text}}'\n"
        };
        plan +=
            &format!("vars.text = {}\ndefaults.race = {}\n", quoted(request.text), request.race);
        if !request.agents.is_empty() {
            plan += &format!("defaults.agent = {}\n", quoted_list(request.agents));
        }
        if !request.is_goal {
            plan += &format!(
                "tasks.task.title = {}\n",
                quoted(&text::line(request.text, 72).replace("{{", "{ {"))
            );
        }
        // A goal's check need not pass until all its parts have landed.
        if !request.verify.is_empty() {
            plan += &format!(
                "{} = {}\n",
                if request.is_goal { "merge.final" } else { "tasks.task.verify" },
                quoted_list(request.verify)
            );
        }
        let folder = self.drafts_dir();
        create_private_dir(&folder)?;
        let file = folder.join(format!(
            "{}.toml",
            digest(format!("{}{}", request.is_goal, request.text).as_bytes())
        ));
        fs::write(&file, plan).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(file)
    }

    /// Has a planner split a goal, and gives a plan file's text. If it cannot, its run is kept and says why.
    pub async fn plan(
        &self,
        request: &Request<'_>,
        agents_file: Option<PathBuf>,
        limits: Limits,
        view: Box<dyn View>,
    ) -> Result<Result<String, Box<Ended>>> {
        let options = RunOptions {
            plan_file: self.plan_for(request)?,
            agents_file,
            new: true,
            only_plans: true,
            ..RunOptions::default()
        };
        let ended = self.run(&options, limits, view).await?;
        let Some(tasks) = &ended.planned else { return Ok(Err(Box::new(ended))) };
        self.clean(Some(&ended.status.id), true).await?;
        if let Some((branch, base)) = ended.status.branch.as_ref().zip(ended.status.base.as_ref()) {
            self.require_repo()?.delete_branch(branch, base).await?;
        }
        let agent = match request.agents {
            [] => "# agent = [\"claude\", \"codex\"]".to_owned(),
            agents => format!("agent = {}", quoted_list(agents)),
        };
        let last = match request.verify {
            [] => "# final = \"make test\"".to_owned(),
            verify => format!("final = {}", quoted_list(verify)),
        };
        let plan = format!(
            "# An agent wrote the tasks below. Read them before you run this plan, above all their\n\
             # `verify` and `run` commands: from here on they count as your own.\n\n\
             name = {}\ngoal = {}\n\n\
             # A task starts when its `needs` have landed, may change only its `writes`, and lands when `verify` passes.\n{}\n\n\
             # Any task key here holds for every task.\n[defaults]\n{agent}\n# protect = [\".github/**\"]\n# review = \"user\"\n\n\
             # What must pass once everything has landed. By default, every task's `verify`.\n[merge]\n{last}\n",
            quoted(&name_for(request.text)),
            quoted(request.text),
            tasks.trim()
        );
        let escaped = config::escape(&plan);
        Ok(Ok(if escaped == plan {
            plan
        } else {
            escaped
                + "\n# Keeps braces in the text above from being filled in.\n[vars]\nbraces = \"{{\"\n"
        }))
    }

    /// Writes a starter plan and agents file, and says what it did. A file that exists is left alone.
    pub fn init(&self) -> Result<Vec<String>> {
        let files = [("plan.toml", self.starter_plan()), ("agents.toml", self.starter_agents()?)];
        ensure!(
            files.iter().any(|(name, _)| !self.root.join(name).exists()),
            "plan.toml and agents.toml exist already, and were left as they are"
        );
        let mut lines = vec![match self.toolchain() {
            Some((_, test, _)) => format!("The project's tests seem to run with `{test}`."),
            None => "No test command was found; set `verify` in plan.toml, or nothing will check the work.".into(),
        }];
        for (name, contents) in files {
            lines.push(match write_new(&self.root.join(name), &contents) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                    format!("Kept your {name}.")
                }
                written => written
                    .map(|()| format!("Wrote {name}."))
                    .with_context(|| format!("cannot write {name}"))?,
            });
        }
        Ok(lines)
    }

    fn toolchain(&self) -> Option<(&'static str, &'static str, &'static [&'static str])> {
        let has_tests = |marker: &str| match (marker, fs::read_to_string(self.root.join(marker))) {
            (_, Err(_)) => false,
            ("Makefile", Ok(makefile)) => makefile.lines().any(|line| line.starts_with("test:")),
            ("package.json", Ok(package)) => {
                package.contains("\"test\"") && !package.contains("no test specified")
            }
            _ => true,
        };
        TOOLCHAINS.into_iter().find(|(marker, ..)| has_tests(marker))
    }

    fn starter_plan(&self) -> String {
        let verify = self.toolchain().map_or("# verify = \"make test\"".into(), |(_, test, _)| {
            format!("verify = {}", quoted(test))
        });
        let guide = ["AGENTS.md", "CLAUDE.md", "README.md"]
            .into_iter()
            .find(|guide| self.root.join(guide).is_file());
        let read_first =
            guide.map(|guide| format!("# read_first = {}\n", quoted(guide))).unwrap_or_default();
        let setup = SETUPS.into_iter().find(|(lockfile, _)| self.root.join(lockfile).exists());
        let workspace = match setup {
            _ if self.repo.is_err() => "[workspace]\nmode = \"shared\" # this folder is no git repository, so tasks work in place\n\n".into(),
            Some((_, command)) => format!("[workspace]\nsetup = {}\n\n", quoted(command)),
            None => String::new(),
        };
        format!(
            "name = {}\n\n[defaults]\n{verify}\n{read_first}protect = [\".github/**\"]\n\n{workspace}\
             [tasks.first]\nprompt = \"Find one thing that the README gets wrong or leaves out, and mend it.\"\n\n\
             # [tasks.second]\n# needs = \"first\"\n# prompt = \"…\"\n# writes = \"src/**\"\n",
            quoted(&self.root.file_name().map_or("project".into(), |name| name.to_string_lossy()))
        )
    }

    fn starter_agents(&self) -> Result<String> {
        let installed = config::load_agents(None)?;
        let mut agents: String =
            installed.in_use().map(|agent| format!("[agents.{}]\n\n", agent.name)).collect();
        if agents.is_empty() {
            agents = "# No agent is installed yet. Try: orchestrate agents install claude\n# [agents.claude]\n\n".into();
        }
        let commands = self.toolchain().map_or(&[][..], |(.., commands)| commands).iter().chain(&[
            "git status *",
            "git diff *",
            "git log *",
            "ls *",
        ]);
        let allow: String = commands
            .map(|command| format!("  {},\n", quoted(&format!("execute:{command}"))))
            .collect();
        Ok(format!(
            "# The first agent here does the tasks that name none.\n{agents}\
             [permissions]\nallow = [\n{allow}]\ndeny = [\"execute:git push*\", \"read:**/.env\"]\n"
        ))
    }
}

/// Never replaces a file.
pub fn write_new(path: &Path, contents: &str) -> std::io::Result<()> {
    fs::File::create_new(path)?.write_all(contents.as_bytes())
}

fn name_for(text: &str) -> String {
    let words =
        text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.take(3).collect::<Vec<_>>().join("-").to_lowercase();
    if name.is_empty() { "task".into() } else { text::head(&name, 60).into() }
}

pub(super) fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn quoted_list(items: &[String]) -> String {
    toml::Value::from(items.to_vec()).to_string()
}
