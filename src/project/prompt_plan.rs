//! Writes the plan file for a run that was given a prompt or a goal in place of a plan. `runner` runs that file, and
//! `setup` uses it for `plan`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Project;
use crate::ids::short_hash;
use crate::store::create_private_dir;
use crate::text;

/// What `run` is given in place of a plan file.
pub struct PromptRequest<'a> {
    pub text: &'a str,
    /// Whether `text` is a goal to split, or else the prompt of one task.
    pub is_goal: bool,
    pub agents: &'a [String],
    pub verify: &'a [String],
    pub race: bool,
    /// The folder that its commands run in, if that is not the project's root.
    pub dir: Option<&'a str>,
}

impl PromptRequest<'_> {
    /// The `verify` commands as `[merge]` needs them. Those run at the project's root, so each first changes to `dir`.
    pub fn final_commands(&self) -> Vec<String> {
        let enter = self.dir.map(|dir| format!("cd {}; ", text::shell_quote(&format!("./{dir}"))));
        self.verify.iter().map(|command| enter.clone().unwrap_or_default() + command).collect()
    }
}

impl Project {
    /// Writes the plan for a request in the project's data folder, and returns its path. The same request gives the
    /// same file, and so continues its run.
    pub fn write_prompt_plan(&self, request: &PromptRequest) -> Result<PathBuf> {
        ensure!(
            !request.text.trim().is_empty(),
            "the {} is empty",
            if request.is_goal { "goal" } else { "prompt" }
        );
        // The text goes in through a variable, so that braces in it are not read as a template.
        let mut plan = format!("name = {}\n", toml_string(&plan_name_for(request.text)));
        plan += if request.is_goal {
            "goal = '{{vars.text}}'\n"
        } else {
            "tasks.task.prompt = '{{vars.text}}'\n"
        };
        plan += &format!(
            "vars.text = {}\ndefaults.race = {}\n",
            toml_string(request.text),
            request.race
        );
        if !request.agents.is_empty() {
            plan += &format!("defaults.agent = {}\n", toml_string_list(request.agents));
        }
        if let Some(dir) = request.dir {
            plan +=
                &format!("defaults.dir = '{{{{vars.dir}}}}'\nvars.dir = {}\n", toml_string(dir));
        }
        if !request.is_goal {
            plan += &format!(
                "tasks.task.title = {}\n",
                toml_string(&text::one_line(request.text, 72).replace("{{", "{ {"))
            );
        }
        // A goal's check need not pass until all its parts have landed.
        if !request.verify.is_empty() {
            plan += &match request.is_goal {
                true => format!("merge.final = {}\n", toml_string_list(&request.final_commands())),
                false => format!("tasks.task.verify = {}\n", toml_string_list(request.verify)),
            };
        }
        let folder = self.drafts_dir();
        create_private_dir(&folder)?;
        let file = folder.join(format!(
            "{}.toml",
            short_hash(
                format!("{}{}{}", request.is_goal, request.text, request.dir.unwrap_or_default())
                    .as_bytes()
            )
        ));
        fs::write(&file, plan).with_context(|| format!("cannot write {}", file.display()))?;
        Ok(file)
    }
}

/// Names a plan after the first three words of its prompt or goal.
pub fn plan_name_for(text: &str) -> String {
    let words =
        text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.take(3).collect::<Vec<_>>().join("-").to_lowercase();
    if name.is_empty() { "task".into() } else { text::head(&name, 60).into() }
}

pub fn toml_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}

pub fn toml_string_list(items: &[String]) -> String {
    toml::Value::from(items.to_vec()).to_string()
}
