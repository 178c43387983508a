//! Plans that we write for the user: from a prompt, and from a goal.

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
    /// The folder that its commands run in, if that is not the project's root.
    pub dir: Option<&'a str>,
}

impl Request<'_> {
    /// As commands of `[merge]`, which run at the project's root.
    fn final_commands(&self) -> Vec<String> {
        let enter = self.dir.map(|dir| format!("cd {}; ", text::shell_word(&format!("./{dir}"))));
        self.verify.iter().map(|command| enter.clone().unwrap_or_default() + command).collect()
    }
}

const BRACES: &str = r#"
# Keeps braces in the text above from being filled in.
[vars]
braces = "{{"
"#;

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
        if let Some(dir) = request.dir {
            plan += &format!("defaults.dir = '{{{{vars.dir}}}}'\nvars.dir = {}\n", quoted(dir));
        }
        if !request.is_goal {
            plan += &format!(
                "tasks.task.title = {}\n",
                quoted(&text::line(request.text, 72).replace("{{", "{ {"))
            );
        }
        // A goal's check need not pass until all its parts have landed.
        if !request.verify.is_empty() {
            plan += &match request.is_goal {
                true => format!("merge.final = {}\n", quoted_list(&request.final_commands())),
                false => format!("tasks.task.verify = {}\n", quoted_list(request.verify)),
            };
        }
        let folder = self.drafts_dir();
        create_private_dir(&folder)?;
        let file = folder.join(format!(
            "{}.toml",
            digest(
                format!("{}{}{}", request.is_goal, request.text, request.dir.unwrap_or_default())
                    .as_bytes()
            )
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
            _ => format!("final = {}", quoted_list(&request.final_commands())),
        };
        let dir = request.dir.map(|dir| format!("dir = {}\n", quoted(dir))).unwrap_or_default();
        let (name, goal) = (quoted(&name_for(request.text)), quoted(request.text));
        let plan = format!(
            r#"# An agent wrote the tasks below. Read them before you run this plan, above all their
# `verify` and `run` commands: from here on they count as your own.

name = {name}
goal = {goal}

# A task starts when its `needs` have landed, may change only its `writes`, and lands when `verify` passes.
{tasks}

# Any task key here holds for every task.
[defaults]
{dir}{agent}
# protect = [".github/**"]
# review = "user"

# What must pass once everything has landed. By default, every task's `verify`.
[merge]
{last}
"#,
            tasks = tasks.trim()
        );
        let escaped = config::escape(&plan);
        Ok(Ok(if escaped == plan { plan } else { escaped + BRACES }))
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
