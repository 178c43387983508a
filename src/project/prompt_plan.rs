//! Writes the plan file for a run that was given a prompt or a goal in place of a plan. `runner` runs that file, and
//! `setup` uses it for `plan`.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::Project;
use crate::config::read_text;
use crate::ids::short_hash;
use crate::plan::SETTINGS_FILE;
use crate::store::create_private_dir;
use crate::text;

/// What `run` is given in place of a plan file.
pub struct PromptRequest<'a> {
    pub text: &'a str,
    /// Whether `text` is a goal to split, or else the prompt of one task.
    pub is_goal: bool,
    pub agents: &'a [String],
    pub verify: &'a [String],
    pub setup: &'a [String],
    pub race: bool,
    /// The folder that its commands run in, if that is not the project's root.
    pub dir: Option<&'a str>,
}

impl PromptRequest<'_> {
    /// The `verify` commands as `[merge]` needs them.
    pub fn final_commands(&self) -> Vec<String> {
        self.run_from_root(self.verify)
    }

    /// `commands` for a table whose commands run at the project's root: each first changes to `dir`.
    fn run_from_root(&self, commands: &[String]) -> Vec<String> {
        let enter = self.dir.map(|dir| format!("cd {}; ", text::shell_quote(&format!("./{dir}"))));
        commands.iter().map(|command| enter.clone().unwrap_or_default() + command).collect()
    }
}

/// Where the checks of a plan that we write come from.
#[derive(Clone, Copy, PartialEq)]
pub enum CheckSource {
    /// `orchestrate.toml` has checks, and none were given. They run in the folder that it names, wherever the command
    /// was typed.
    Project,
    /// The given checks replace those of `orchestrate.toml`, and their folder replaces its folder.
    OverProject,
    /// `orchestrate.toml` has no say.
    PlanAlone,
}

impl CheckSource {
    /// The plan's `dir`, for a command that was typed in the subfolder `typed_in`.
    pub fn dir(self, typed_in: Option<&str>) -> Option<&str> {
        match self {
            Self::Project => None,
            Self::OverProject => typed_in.or(Some(".")),
            Self::PlanAlone => typed_in,
        }
    }
}

impl Project {
    /// A key of `[defaults]` in `orchestrate.toml`. The file's mistakes are reported when a plan is loaded.
    fn project_default(&self, key: &str) -> Option<toml::Value> {
        let file = Some(self.root.join(SETTINGS_FILE)).filter(|file| file.is_file())?;
        read_text(&file).ok()?.parse::<toml::Table>().ok()?.get("defaults")?.get(key).cloned()
    }

    /// The folder that the checks of `orchestrate.toml` run in, unless it holds `folder`.
    pub fn checked_folder_apart_from(&self, folder: &str) -> Option<String> {
        let dir = self.project_default("dir")?;
        let parts = Path::new(dir.as_str()?).components().filter(|it| *it != Component::CurDir);
        let dir = PathBuf::from_iter(parts);
        (!Path::new(folder).starts_with(&dir)).then(|| text::one_line(&dir.to_string_lossy(), 200))
    }

    /// Fails if work that was asked for in the subfolder `typed_in` would be judged by the checks of another folder.
    pub fn ensure_checks_cover(&self, typed_in: Option<&str>, verify: &[String]) -> Result<()> {
        if let Some(folder) = typed_in.filter(|_| verify.is_empty())
            && let Some(dir) = self.checked_folder_apart_from(folder)
        {
            bail!(
                "the checks of {SETTINGS_FILE} cover only `{dir}`, and you are in `{folder}`\n\
                 hint: give this folder's check with --verify COMMAND, or change `dir` and `verify` in {SETTINGS_FILE}"
            );
        }
        Ok(())
    }

    /// `verify` are the checks that were given as flags.
    pub fn check_source(&self, verify: &[String]) -> CheckSource {
        let sets = |key| self.project_default(key).is_some();
        match (sets("verify") || sets("dir"), verify) {
            (false, _) => CheckSource::PlanAlone,
            (true, []) => CheckSource::Project,
            (true, _) => CheckSource::OverProject,
        }
    }

    /// Writes the plan for a request in the project's data folder, and returns its path. The same request gives the
    /// same file, and so continues its run.
    pub fn write_prompt_plan(&self, request: &PromptRequest) -> Result<PathBuf> {
        ensure!(
            !request.text.trim().is_empty(),
            "the {} is empty\nhint: say in quotes what the agent should do",
            if request.is_goal { "goal" } else { "prompt" }
        );
        self.ensure_checks_cover(request.dir, request.verify)?;
        // The text goes in through a variable, so that braces in it are not read as a template.
        let mut plan = format!("name = {}\n", toml_string(&plan_name_for(request.text)));
        plan += if request.is_goal {
            "goal = '{{vars.text}}'\n"
        } else {
            "tasks.task.prompt = '{{vars.text}}'\n"
        };
        plan += &format!("vars.text = {}\n", toml_string(request.text));
        if request.race {
            plan += "defaults.race = true\n";
        }
        if !request.agents.is_empty() {
            plan += &format!("defaults.agent = {}\n", toml_string_list(request.agents));
        }
        let check_source = self.check_source(request.verify);
        plan += &match check_source.dir(request.dir) {
            None => String::new(),
            Some(".") => "defaults.dir = '.'\n".into(),
            Some(dir) => {
                format!("defaults.dir = '{{{{vars.dir}}}}'\nvars.dir = {}\n", toml_string(dir))
            }
        };
        if check_source == CheckSource::OverProject {
            plan += "defaults.verify = []\n";
        }
        if !request.setup.is_empty() {
            let setup = toml_string_list(&request.run_from_root(request.setup));
            plan += &format!("workspace.setup = {setup}\n");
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
