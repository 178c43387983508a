//! Builds a `CommandAnalysis` by following a command through the scripts, package scripts and Makefiles that it calls.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::Value;

use super::known_tools::{self, PACKAGE_MANAGERS, SHELLS, base_name};
use super::makefile::{self, Makefile};
use super::{CallKind, CommandAnalysis, ProgramCall, ProjectFiles, is_check_like_name};
use crate::broker::ParsedShellLine;

/// Whatever lies beyond this many scripts counts as an unknown program.
const MAX_TEXTS: usize = 100;

const FOLDER_OPTIONS: [&str; 5] = ["--prefix", "-C", "--dir", "--cwd", "--directory"];
const WORKSPACE_OPTIONS: [&str; 4] = ["-w", "--workspace", "--filter", "-F"];
const ALL_WORKSPACES: [&str; 6] =
    ["-ws", "--workspaces", "-r", "--recursive", "workspaces", "workspace"];

struct CommandAnalyzer<'a> {
    files: ProjectFiles<'a>,
    analysis: CommandAnalysis,
    /// Keeps a script that calls itself from being followed for ever.
    followed: BTreeSet<(String, String)>,
}

/// The folder and the script in which a command appears.
#[derive(Clone, Copy)]
struct CallSite<'a> {
    dir: &'a str,
    /// The whole text that it is a part of.
    text: &'a str,
    /// The folder of the script that holds it, from which `$(dirname "$0")/other.sh` starts.
    script_dir: &'a str,
}

pub async fn read(command: &str, dir: &str, files: ProjectFiles<'_>) -> Result<CommandAnalysis> {
    let mut analyzer =
        CommandAnalyzer { files, analysis: CommandAnalysis::default(), followed: BTreeSet::new() };
    analyzer.follow(CallSite { dir, text: command, script_dir: dir }).await?;
    Ok(analyzer.analysis)
}

impl CommandAnalyzer<'_> {
    async fn follow(&mut self, site: CallSite<'_>) -> Result<()> {
        if !self.followed.insert((site.dir.into(), site.text.into())) {
            return Ok(());
        }
        self.analysis.texts.push(site.text.into());
        let script = match self.analysis.texts.len() > MAX_TEXTS {
            true => ParsedShellLine::opaque(),
            false => ParsedShellLine::parse(site.text),
        };
        let mut dir = site.dir.to_owned();
        for command in &script.commands {
            let words: Vec<_> = command.iter().map(|word| word.text.clone()).collect();
            let words = known_tools::without_launchers(&words);
            Box::pin(self.follow_call(words, CallSite { dir: &dir, ..site })).await?;
            if let [_, to] = &command[..]
                && words[0] == "cd"
                && to.is_literal
            {
                dir = self.files.locate(&dir, &to.text).unwrap_or(dir);
            }
        }
        if script.is_opaque {
            self.record_call(&[site.text.into()], site, CallKind::Unknown);
        }
        Ok(())
    }

    async fn follow_call(&mut self, words: &[String], site: CallSite<'_>) -> Result<()> {
        let program = words[0].as_str();
        let kind = match known_tools::find(words) {
            Some(tool) => CallKind::Tool(tool),
            None if known_tools::is_passive(program) => CallKind::Passive,
            None if PACKAGE_MANAGERS.contains(&program) => {
                return self.follow_package(words, site).await;
            }
            None if base_name(program) == "make" => return self.follow_make(words, site).await,
            None if known_tools::is_interpreter(program) => {
                let runs_inline = words.iter().any(|word| word == "-c" || word == "-e");
                let is_shell = SHELLS.contains(&base_name(program));
                let path = words[1..].iter().find(|word| !word.starts_with('-'));
                match path.filter(|_| is_shell || !runs_inline) {
                    Some(path) => return self.follow_script(words, path, site).await,
                    None => CallKind::Unknown,
                }
            }
            None if program.contains('/') => return self.follow_script(words, program, site).await,
            None if ["npm-run-all", "run-s", "run-p"].contains(&program) => {
                self.record_call(words, site, CallKind::Followed);
                for name in words[1..].iter().filter(|word| !word.starts_with('-')) {
                    self.follow_package(&["npm".into(), "run".into(), name.clone()], site).await?;
                }
                return Ok(());
            }
            None => {
                // The launcher has been removed, so `python -m check` arrives here as `check`.
                let module = format!("{}.py", program.replace('.', "/"));
                let path =
                    self.files.locate(site.dir, &module).filter(|_| site.text.contains("-m "));
                if let Some(path) = path
                    && self.files.text(&path).await?.is_some()
                {
                    return self
                        .follow_script(&["python".into(), module.clone()], &module, site)
                        .await;
                }
                // A script on `PATH` is not the project's to change, but its text still matters.
                let found = which::which(program).ok();
                if let Some(path) = found.as_ref().and_then(|path| path.to_str()) {
                    self.analysis.texts.extend(self.files.text(path).await?);
                }
                CallKind::Unknown
            }
        };
        self.record_call(words, site, kind);
        Ok(())
    }

    async fn follow_script(
        &mut self,
        words: &[String],
        written: &str,
        site: CallSite<'_>,
    ) -> Result<()> {
        let is_computed = written.contains('$');
        let tail = written.split_once('/').map_or(written, |(_, tail)| tail);
        let candidates = match is_computed {
            true => [(site.script_dir, tail), ("", tail)],
            // A `cd` in a subshell may have ended.
            false => [(site.dir, written), ("", written)],
        };
        let paths = candidates.map(|(dir, path)| self.files.locate(dir, path));
        for path in paths.iter().flatten() {
            let Some(text) = self.files.text(path).await? else { continue };
            let first_line = text.lines().next().unwrap_or_default();
            let is_shell = match known_tools::is_interpreter(&words[0]) {
                true => SHELLS.contains(&base_name(&words[0])),
                false => !first_line.starts_with("#!") || first_line.contains("sh"),
            };
            if is_check_script(path, &text, is_shell, output_is_judged(site.text, written)) {
                self.analysis.check_scripts.insert(path.clone());
            }
            if !is_shell {
                self.analysis.texts.push(text);
                self.record_call(words, site, CallKind::Unknown);
                return Ok(());
            }
            self.record_call(words, site, CallKind::Followed);
            let script_dir = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            return self.follow(CallSite { text: &text, script_dir, ..site }).await;
        }
        let kind = match &paths[0] {
            _ if base_name(written) == "activate" => CallKind::Passive,
            Some(path) if !is_computed => CallKind::Absent(path.clone()),
            _ => CallKind::Unknown,
        };
        self.record_call(words, site, kind);
        Ok(())
    }

    async fn follow_package(&mut self, words: &[String], site: CallSite<'_>) -> Result<()> {
        let ParsedArguments { dir, operands } = self.parse_arguments(words, site);
        let runs_in_workspaces = ["turbo", "lerna"].contains(&&*words[0])
            || words.iter().any(|word| {
                let option = word.split('=').next().unwrap_or_default();
                ALL_WORKSPACES.contains(&option) || WORKSPACE_OPTIONS.contains(&option)
            });
        let after_run = operands.iter().position(|word| word == "run" || word == "run-script");
        let name = match after_run {
            Some(run) => operands.get(run + 1),
            None if runs_in_workspaces => operands.last(),
            None => operands.first(),
        };
        let name = name.map_or("", |name| if name == "t" { "test" } else { name });
        let folders = match runs_in_workspaces {
            true => self.files.folders_with("package.json").await?,
            false => vec![dir],
        };
        let names = ["pre", "", "post"].map(|stage| format!("{stage}{name}"));
        let mut scripts = Vec::new();
        for folder in folders.iter().filter(|folder| !runs_in_workspaces || !folder.is_empty()) {
            let path = self.files.locate(folder, "package.json").unwrap_or_default();
            let text = self.files.text(&path).await?.unwrap_or_default();
            let manifest: Value = serde_json::from_str(&text).unwrap_or_default();
            let found = names.iter().filter_map(|name| manifest["scripts"][name].as_str());
            scripts.extend(found.map(|script| (folder, script.to_owned())));
        }
        self.analysis.package_scripts.extend(names);
        let kind = match name {
            _ if !scripts.is_empty() => CallKind::Followed,
            "ci" | "install" => CallKind::Passive,
            // `yarn jest` runs a dependency's program.
            _ => known_tools::find(&operands).map_or(CallKind::Unknown, CallKind::Tool),
        };
        self.record_call(words, site, kind);
        for (dir, text) in scripts {
            self.follow(CallSite { dir, text: &text, script_dir: dir }).await?;
        }
        Ok(())
    }

    async fn follow_make(&mut self, words: &[String], site: CallSite<'_>) -> Result<()> {
        let ParsedArguments { dir, operands } = self.parse_arguments(words, site);
        let given = words.iter().skip_while(|word| *word != "-f").nth(1);
        let is_target = |word: &String| {
            !word.contains('=') && Some(word) != given && word.parse::<u32>().is_err()
        };
        let targets: Vec<_> = operands.into_iter().filter(is_target).collect();
        for name in given.map_or(makefile::FILE_NAMES.to_vec(), |name| vec![name]) {
            let path = self.files.locate(&dir, name).unwrap_or_default();
            let Some(mut text) = self.files.text(&path).await? else { continue };
            for included in
                Makefile::parse(&text).includes().filter_map(|it| self.files.locate(&dir, it))
            {
                text += &format!("\n{}", self.files.text(&included).await?.unwrap_or_default());
                self.analysis.check_scripts.insert(included);
            }
            let makefile = Makefile::parse(&text);
            if !makefile.has_rule_for(&targets) {
                break;
            }
            self.analysis.makefiles.entry(path).or_default().insert(targets.clone());
            let commands = makefile.commands(&targets);
            self.record_call(
                words,
                site,
                if commands.is_empty() { CallKind::Unknown } else { CallKind::Followed },
            );
            for text in &commands {
                self.follow(CallSite { dir: &dir, text, script_dir: &dir }).await?;
            }
            return Ok(());
        }
        self.record_call(words, site, CallKind::Unknown);
        Ok(())
    }

    fn parse_arguments(&self, words: &[String], site: CallSite) -> ParsedArguments {
        let mut arguments = ParsedArguments { dir: site.dir.into(), operands: Vec::new() };
        let mut words = words[1..].iter().take_while(|word| *word != "--");
        while let Some(word) = words.next() {
            let (option, value) =
                word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
            if FOLDER_OPTIONS.contains(&option) {
                let folder = value.or_else(|| words.next().map(String::as_str));
                let folder = folder.and_then(|folder| self.files.locate(site.dir, folder));
                arguments.dir = folder.unwrap_or(arguments.dir);
            } else if WORKSPACE_OPTIONS.contains(&word.as_str()) {
                words.next();
            } else if !word.starts_with('-') {
                arguments.operands.push(word.clone());
            }
        }
        arguments
    }

    fn record_call(&mut self, words: &[String], site: CallSite, kind: CallKind) {
        self.analysis.calls.push(ProgramCall { words: words.into(), dir: site.dir.into(), kind });
    }
}

/// The parsed arguments of `make` or a package manager.
struct ParsedArguments {
    dir: String,
    operands: Vec<String>,
}

/// Whether a script is part of the check. A check may also run the very program that a task is to change, as in
/// `./greet.sh | grep Hello`.
fn is_check_script(path: &str, text: &str, is_shell: bool, output_is_judged: bool) -> bool {
    let is_for_developers =
        ["scripts", "tools", "hack"].iter().any(|it| path.split('/').any(|part| part == *it));
    let may_judge = is_shell || is_for_developers || text.contains("assert");
    is_check_like_name(path) || (may_judge && !output_is_judged)
}

/// Whether a command searches or compares what `script` prints.
fn output_is_judged(command: &str, script: &str) -> bool {
    command.lines().filter_map(|line| line.split_once(script)).any(|(before, after)| {
        let is_substituted = before.matches("$(").count() > before.matches(')').count();
        let is_read = after.contains(['|', '>'])
            && ["grep", "diff", "cmp"].iter().any(|reader| after.contains(reader));
        is_substituted || is_read
    })
}
