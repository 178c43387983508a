//! Applies the permission rules to one request, for the broker. It does no I/O: the caller resolves each path.
//!
//! The first of these that applies wins: built-in denials, `deny`, `ask`, `allow`, built-in allowances, `otherwise`.

use std::path::{Path, PathBuf};

use super::resolve_path::{Place, Zone};
use super::shell_parser::Script;
use super::shell_word::{Word, join};
use crate::acp::{TOOL_SERVER, ToolUse};
use crate::config::{Otherwise, Permissions, Rule, WriteScope};

/// The rules that apply to one task's requests.
pub struct Policy<'a> {
    pub permissions: &'a Permissions,
    pub scope: &'a WriteScope,
    /// Files out of scope that the agent has changed already, and must be able to put back.
    pub restorable: Vec<String>,
    pub verify: Vec<String>,
}

/// What the rules say about a request, with the reason.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Allow(String),
    Ask(String),
    Deny(String),
}

impl Policy<'_> {
    /// `confined` says whether a command would run confined by us.
    pub fn judge(
        &self,
        tool_use: &ToolUse,
        confined: bool,
        locate: impl Fn(&Path) -> Place,
    ) -> Verdict {
        let verdict = match tool_use.kind.as_str() {
            "execute" => self.judge_command(tool_use, confined, &locate),
            kind @ ("read" | "search" | "edit" | "delete" | "move") => self.judge_files(
                kind,
                &tool_use.paths.iter().map(|path| locate(path)).collect::<Vec<_>>(),
            ),
            kind => self.judge_other(kind, tool_use.target.as_ref().unwrap_or(&tool_use.title)),
        };
        verdict.unwrap_or_else(|| self.otherwise())
    }

    /// Judges a network connection, of which only the host is known.
    pub fn judge_host(&self, host: &str) -> Verdict {
        let covers = |rule: &Rule| rule.kind == "fetch" && rule.matches_host(host);
        let by_rules =
            self.restriction(covers).or_else(|| self.allowing(covers).map(Verdict::Allow));
        by_rules.unwrap_or_else(|| self.otherwise())
    }

    fn otherwise(&self) -> Verdict {
        match self.permissions.otherwise {
            Otherwise::Allow => Verdict::Allow("`otherwise` is \"allow\"".into()),
            Otherwise::Ask => Verdict::Ask("no rule allows it".into()),
            Otherwise::Deny => Verdict::Deny("no rule allows it".into()),
        }
    }

    fn judge_files(&self, kind: &str, places: &[Place]) -> Option<Verdict> {
        let family = if matches!(kind, "read" | "search") { "read" } else { "edit" };
        if let Some(reason) =
            places.iter().filter(|_| family == "edit").find_map(|place| self.write_refusal(place))
        {
            return Some(Verdict::Deny(reason));
        }
        let is_kin = |rule: &Rule| rule.kind == kind || rule.kind == family;
        let restricts =
            |rule: &Rule| is_kin(rule) && (!rule.has_pattern() || touches(rule, places));
        let reason = |place: &Place| {
            let by_rule = self.allowing(|rule| is_kin(rule) && rule.matches_path(real_name(place)));
            let built_in = matches!(place.zone, Zone::Worktree(_) | Zone::Scratch);
            by_rule.or(built_in.then(|| "it is in the worktree".into()))
        };
        self.restriction(restricts).or_else(|| all_allowed(places.iter().map(reason)))
    }

    fn judge_command(
        &self,
        tool_use: &ToolUse,
        confined: bool,
        locate: &impl Fn(&Path) -> Place,
    ) -> Option<Verdict> {
        let line = tool_use.command.as_deref();
        let script = line.map_or_else(Script::opaque, Script::parse);
        let cwd = tool_use.cwd.clone().unwrap_or_default();
        let is_inside = |path: &Path| matches!(locate(&cwd.join(path)).zone, Zone::Worktree(_));
        let is_verify =
            line.is_some_and(|line| self.verify.iter().any(|verify| verify.trim() == line.trim()));

        // After a `cd` we cannot be sure where a relative path leads.
        let changes_folder =
            script.readings.iter().any(|words| ["cd", "pushd", "popd"].contains(&&*words[0].text));
        let place = |target: &Word| {
            let path = PathBuf::from(&target.text);
            (target.is_literal && (path.is_absolute() || !changes_folder))
                .then(|| locate(&cwd.join(path)))
        };
        let writes: Vec<_> = script.writes.iter().filter_map(place).collect();
        let reads: Vec<_> = script.reads.iter().filter_map(place).collect();
        let refusable = writes.iter().filter(|place| place.zone != Zone::Granted && !is_verify);
        if let Some(reason) = refusable.into_iter().find_map(|place| self.write_refusal(place)) {
            return Some(Verdict::Deny(reason));
        }

        let printed: Vec<_> = script.files_printed().filter_map(place).collect();
        let raw = line.unwrap_or(&tool_use.title).trim();
        let restricts = |rule: &Rule| match rule.kind {
            "execute" => {
                rule.matches_text(raw)
                    || script.readings.iter().any(|words| rule.matches_text(&join(words)))
                    || (script.is_opaque && matches_anywhere(rule, raw))
            }
            "edit" => touches(rule, &writes),
            "read" => touches(rule, &reads) || touches(rule, &printed),
            _ => false,
        };
        if let Some(verdict) = self.restriction(restricts) {
            return Some(verdict);
        }
        if is_verify && is_inside(Path::new("")) {
            return Some(Verdict::Allow("it is the task's `verify`".into()));
        }
        if self.may_dodge_a_rule(&script) {
            return None;
        }

        let redirects_stay_inside = writes.len() + reads.len()
            == script.writes.len() + script.reads.len()
            && writes
                .iter()
                .chain(&reads)
                .all(|place| matches!(place.zone, Zone::Worktree(_) | Zone::Scratch));
        let is_plain =
            !script.has_hidden_effects && redirects_stay_inside && is_inside(Path::new(""));
        let verify: Vec<_> =
            self.verify.iter().flat_map(|verify| Script::parse(verify).commands).collect();
        let reason = |words: &Vec<Word>| {
            let text = join(words);
            let allows = |rule: &Rule| {
                rule.kind == "execute"
                    && (!rule.has_pattern() || is_plain)
                    && rule.matches_text(&text)
            };
            let is_below = |to: &Word| {
                to.is_literal
                    && !to.text.starts_with('-')
                    && !to.text.contains("..")
                    && is_inside(Path::new(&to.text))
            };
            let stays_inside = matches!(&words[..], [cd, to] if cd.text == "cd" && is_below(to));
            self.allowing(allows)
                .or((is_plain && verify.contains(words))
                    .then(|| "it is the task's `verify`".into()))
                .or((is_plain && stays_inside).then(|| "it stays in the worktree".into()))
        };
        let by_rules =
            if script.is_opaque { None } else { all_allowed(script.commands.iter().map(reason)) };
        by_rules.or(confined.then(|| Verdict::Allow("its writes are confined".into())))
    }

    fn judge_other(&self, kind: &str, target: &str) -> Option<Verdict> {
        let covers = |rule: &Rule, kind| rule.kind == kind && rule.matches_text(target);
        let is_ours = kind == "mcp"
            && target.split_once('/').is_some_and(|(server, _)| server == TOOL_SERVER);
        let restricts = |rule: &Rule| covers(rule, if kind.is_empty() { "other" } else { kind });
        self.restriction(restricts)
            .or_else(|| self.allowing(|rule| covers(rule, kind)).map(Verdict::Allow))
            .or(is_ours.then(|| Verdict::Allow("it is one of our own tools".into())))
    }

    fn write_refusal(&self, place: &Place) -> Option<String> {
        let objection = match &place.zone {
            Zone::Scratch => None,
            Zone::Granted | Zone::Outside => Some("outside the worktree"),
            Zone::Worktree(path) if path.iter().any(|name| name.eq_ignore_ascii_case(".git")) => {
                Some("part of .git")
            }
            Zone::Worktree(path) if path.starts_with(".orchestrate") => {
                Some("part of the run's own files")
            }
            Zone::Worktree(path)
                if self.restorable.iter().any(|changed| path == Path::new(changed)) =>
            {
                None
            }
            Zone::Worktree(path) => self.scope.objection(path),
        };
        objection.map(|objection| format!("{} is {objection}", place.asked.display()))
    }

    fn restriction(&self, applies: impl Fn(&Rule) -> bool) -> Option<Verdict> {
        let Permissions { deny, ask, .. } = self.permissions;
        let denial = deny
            .iter()
            .find(|rule| applies(rule))
            .map(|rule| Verdict::Deny(format!("deny rule `{rule}`")));
        denial.or_else(|| {
            ask.iter()
                .find(|rule| applies(rule))
                .map(|rule| Verdict::Ask(format!("ask rule `{rule}`")))
        })
    }

    fn allowing(&self, applies: impl Fn(&Rule) -> bool) -> Option<String> {
        self.permissions
            .allow
            .iter()
            .find(|rule| applies(rule))
            .map(|rule| format!("allow rule `{rule}`"))
    }

    /// Whether a word that the shell has yet to expand could make the command match a `deny` or `ask` rule, as in
    /// `git $VERB`.
    fn may_dodge_a_rule(&self, script: &Script) -> bool {
        let known_start = |words: &Vec<Word>| {
            let known = &words[..words.iter().position(|word| !word.is_literal)?];
            Some(known.iter().map(|word| format!("{} ", word.text)).collect::<String>())
        };
        let starts = script
            .readings
            .iter()
            .filter_map(known_start)
            .chain(script.is_opaque.then(String::new));
        let rules = || {
            self.permissions
                .deny
                .iter()
                .chain(&self.permissions.ask)
                .filter(|rule| rule.kind == "execute")
        };
        starts.into_iter().any(|start| rules().any(|rule| rule.could_match_after(&start)))
    }
}

/// Allows a request that has at least one part, if every part has a reason to be allowed.
fn all_allowed(reasons: impl Iterator<Item = Option<String>>) -> Option<Verdict> {
    reasons.collect::<Option<Vec<_>>>()?.pop().map(Verdict::Allow)
}

/// What a rule's glob is matched against: the path from the top of the worktree, else the whole path.
fn real_name(place: &Place) -> &Path {
    match &place.zone {
        Zone::Worktree(inside) => inside,
        _ => &place.real,
    }
}

/// Whether a rule matches any of the paths, as written or as resolved. So it covers both a link and its target.
fn touches(rule: &Rule, places: &[Place]) -> bool {
    places
        .iter()
        .any(|place| rule.matches_path(real_name(place)) || rule.matches_path(&place.asked))
}

/// For a line that does not parse: whether the rule matches from the start of any word.
fn matches_anywhere(rule: &Rule, line: &str) -> bool {
    let pieces = line.split([';', '&', '|', '(', ')', '`', '\n']).take(1000);
    pieces.map(|piece| piece.replace(['"', '\'', '\\'], "")).any(|piece| {
        let words: Vec<_> = piece.split_whitespace().take(100).collect();
        (0..words.len()).any(|start| rule.matches_text(&words[start..].join(" ")))
    })
}

#[cfg(test)]
mod tests;
