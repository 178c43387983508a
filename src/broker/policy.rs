//! Applies the permission rules to one request, for the broker. It does no I/O: the caller resolves each path.
//!
//! The first of these that applies wins: built-in denials, `deny`, `ask`, `allow`, built-in allowances, `otherwise`.

use std::path::{Path, PathBuf};

use super::resolve_path::{PathZone, ResolvedPath};
use super::shell_parser::ParsedShellLine;
use super::shell_word::{ShellWord, join};
use crate::acp::ToolUse;
use crate::agents::{DefaultPermission, MCP_SERVER_NAME, PermissionRule, Permissions};
use crate::plan::WriteScope;

/// The rules that apply to one task's requests.
pub struct PermissionPolicy<'a> {
    pub permissions: &'a Permissions,
    pub scope: &'a WriteScope,
    /// Files out of scope that the agent has changed already, and must be able to put back.
    pub restorable: Vec<String>,
    pub verify: Vec<String>,
}

/// What the rules say about a request, with the reason.
#[derive(Debug, PartialEq, Eq)]
pub enum RuleVerdict {
    Allow(String),
    Ask(String),
    Deny(String),
}

impl PermissionPolicy<'_> {
    /// `confined` says whether a command would run confined by us.
    pub fn judge(
        &self,
        tool_use: &ToolUse,
        confined: bool,
        resolve: impl Fn(&Path) -> ResolvedPath,
    ) -> RuleVerdict {
        let verdict = match tool_use.kind.as_str() {
            "execute" => self.judge_command(tool_use, confined, &resolve),
            kind @ ("read" | "search" | "edit" | "delete" | "move") => self.judge_files(
                kind,
                &tool_use.paths.iter().map(|path| resolve(path)).collect::<Vec<_>>(),
            ),
            kind => self.judge_other(kind, tool_use.target.as_ref().unwrap_or(&tool_use.title)),
        };
        verdict.unwrap_or_else(|| self.otherwise())
    }

    /// Judges a network connection, of which only the host is known.
    pub fn judge_host(&self, host: &str) -> RuleVerdict {
        let covers = |rule: &PermissionRule| rule.kind == "fetch" && rule.matches_host(host);
        let by_rules =
            self.deny_or_ask(covers).or_else(|| self.allow_reason(covers).map(RuleVerdict::Allow));
        by_rules.unwrap_or_else(|| self.otherwise())
    }

    fn otherwise(&self) -> RuleVerdict {
        match self.permissions.otherwise {
            DefaultPermission::Allow => RuleVerdict::Allow("`otherwise` is \"allow\"".into()),
            DefaultPermission::Ask => RuleVerdict::Ask("no rule allows it".into()),
            DefaultPermission::Deny => RuleVerdict::Deny("no rule allows it".into()),
        }
    }

    fn judge_files(&self, kind: &str, paths: &[ResolvedPath]) -> Option<RuleVerdict> {
        let family = if matches!(kind, "read" | "search") { "read" } else { "edit" };
        if let Some(reason) = paths
            .iter()
            .filter(|_| family == "edit")
            .find_map(|resolved| self.write_denial(resolved))
        {
            return Some(RuleVerdict::Deny(reason));
        }
        let applies_to_kind = |rule: &PermissionRule| rule.kind == kind || rule.kind == family;
        let restricts = |rule: &PermissionRule| {
            applies_to_kind(rule) && (!rule.has_pattern() || matches_any_path(rule, paths))
        };
        let reason = |resolved: &ResolvedPath| {
            let by_rule = self.allow_reason(|rule| {
                applies_to_kind(rule) && rule.matches_path(path_for_rules(resolved))
            });
            let built_in = matches!(resolved.zone, PathZone::Worktree(_) | PathZone::Scratch);
            by_rule.or(built_in.then(|| "it is in the worktree".into()))
        };
        self.deny_or_ask(restricts).or_else(|| all_allowed(paths.iter().map(reason)))
    }

    fn judge_command(
        &self,
        tool_use: &ToolUse,
        confined: bool,
        resolve: &impl Fn(&Path) -> ResolvedPath,
    ) -> Option<RuleVerdict> {
        let line = tool_use.command.as_deref();
        let script = line.map_or_else(ParsedShellLine::opaque, ParsedShellLine::parse);
        let cwd = tool_use.cwd.clone().unwrap_or_default();
        let is_inside =
            |path: &Path| matches!(resolve(&cwd.join(path)).zone, PathZone::Worktree(_));
        let is_verify =
            line.is_some_and(|line| self.verify.iter().any(|verify| verify.trim() == line.trim()));

        // After a `cd` we cannot be sure where a relative path leads.
        let changes_folder =
            script.readings.iter().any(|words| ["cd", "pushd", "popd"].contains(&&*words[0].text));
        let resolve_target = |target: &ShellWord| {
            let path = PathBuf::from(&target.text);
            (target.is_literal && (path.is_absolute() || !changes_folder))
                .then(|| resolve(&cwd.join(path)))
        };
        let writes: Vec<_> = script.writes.iter().filter_map(resolve_target).collect();
        let reads: Vec<_> = script.reads.iter().filter_map(resolve_target).collect();
        let deniable =
            writes.iter().filter(|resolved| resolved.zone != PathZone::Granted && !is_verify);
        if let Some(reason) = deniable.into_iter().find_map(|resolved| self.write_denial(resolved))
        {
            return Some(RuleVerdict::Deny(reason));
        }

        let printed: Vec<_> = script.files_printed().filter_map(resolve_target).collect();
        let raw = line.unwrap_or(&tool_use.title).trim();
        let restricts = |rule: &PermissionRule| match rule.kind {
            "execute" => {
                rule.matches_text(raw)
                    || script.readings.iter().any(|words| rule.matches_text(&join(words)))
                    || (script.is_opaque && matches_anywhere(rule, raw))
            }
            "edit" => matches_any_path(rule, &writes),
            "read" => matches_any_path(rule, &reads) || matches_any_path(rule, &printed),
            _ => false,
        };
        if let Some(verdict) = self.deny_or_ask(restricts) {
            return Some(verdict);
        }
        if is_verify && is_inside(Path::new("")) {
            return Some(RuleVerdict::Allow("it is the task's `verify`".into()));
        }
        if self.may_evade_a_rule(&script) {
            return None;
        }

        let redirects_stay_inside =
            writes.len() + reads.len() == script.writes.len() + script.reads.len()
                && writes.iter().chain(&reads).all(|resolved| {
                    matches!(resolved.zone, PathZone::Worktree(_) | PathZone::Scratch)
                });
        let is_plain =
            !script.has_hidden_effects && redirects_stay_inside && is_inside(Path::new(""));
        let verify: Vec<_> =
            self.verify.iter().flat_map(|verify| ParsedShellLine::parse(verify).commands).collect();
        let reason = |words: &Vec<ShellWord>| {
            let text = join(words);
            let allows = |rule: &PermissionRule| {
                rule.kind == "execute"
                    && (!rule.has_pattern() || is_plain)
                    && rule.matches_text(&text)
            };
            let is_below = |to: &ShellWord| {
                to.is_literal
                    && !to.text.starts_with('-')
                    && !to.text.contains("..")
                    && is_inside(Path::new(&to.text))
            };
            let stays_inside = matches!(&words[..], [cd, to] if cd.text == "cd" && is_below(to));
            self.allow_reason(allows)
                .or((is_plain && verify.contains(words))
                    .then(|| "it is the task's `verify`".into()))
                .or((is_plain && stays_inside).then(|| "it stays in the worktree".into()))
        };
        let by_rules =
            if script.is_opaque { None } else { all_allowed(script.commands.iter().map(reason)) };
        by_rules.or(confined.then(|| RuleVerdict::Allow("its writes are confined".into())))
    }

    fn judge_other(&self, kind: &str, target: &str) -> Option<RuleVerdict> {
        let covers = |rule: &PermissionRule, kind| rule.kind == kind && rule.matches_text(target);
        let is_ours = kind == "mcp"
            && target.split_once('/').is_some_and(|(server, _)| server == MCP_SERVER_NAME);
        let restricts =
            |rule: &PermissionRule| covers(rule, if kind.is_empty() { "other" } else { kind });
        self.deny_or_ask(restricts)
            .or_else(|| self.allow_reason(|rule| covers(rule, kind)).map(RuleVerdict::Allow))
            .or(is_ours.then(|| RuleVerdict::Allow("it is one of our own tools".into())))
    }

    fn write_denial(&self, resolved: &ResolvedPath) -> Option<String> {
        let objection = match &resolved.zone {
            PathZone::Scratch => None,
            PathZone::Granted | PathZone::Outside => Some("outside the worktree"),
            PathZone::Worktree(path)
                if path.iter().any(|name| name.eq_ignore_ascii_case(".git")) =>
            {
                Some("part of .git")
            }
            PathZone::Worktree(path) if path.starts_with(".orchestrate") => {
                Some("part of the run's own files")
            }
            PathZone::Worktree(path)
                if self.restorable.iter().any(|changed| path == Path::new(changed)) =>
            {
                None
            }
            PathZone::Worktree(path) => self.scope.violation(path),
        };
        objection.map(|objection| format!("{} is {objection}", resolved.requested.display()))
    }

    fn deny_or_ask(&self, applies: impl Fn(&PermissionRule) -> bool) -> Option<RuleVerdict> {
        let Permissions { deny, ask, .. } = self.permissions;
        let denial = deny
            .iter()
            .find(|rule| applies(rule))
            .map(|rule| RuleVerdict::Deny(format!("deny rule `{rule}`")));
        denial.or_else(|| {
            ask.iter()
                .find(|rule| applies(rule))
                .map(|rule| RuleVerdict::Ask(format!("ask rule `{rule}`")))
        })
    }

    fn allow_reason(&self, applies: impl Fn(&PermissionRule) -> bool) -> Option<String> {
        self.permissions
            .allow
            .iter()
            .find(|rule| applies(rule))
            .map(|rule| format!("allow rule `{rule}`"))
    }

    /// Whether a word that the shell has yet to expand could make the command match a `deny` or `ask` rule, as in
    /// `git $VERB`.
    fn may_evade_a_rule(&self, script: &ParsedShellLine) -> bool {
        let known_start = |words: &Vec<ShellWord>| {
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
        starts.into_iter().any(|start| rules().any(|rule| rule.could_match_prefix(&start)))
    }
}

/// Allows a request that has at least one part, if every part has a reason to be allowed.
fn all_allowed(reasons: impl Iterator<Item = Option<String>>) -> Option<RuleVerdict> {
    reasons.collect::<Option<Vec<_>>>()?.pop().map(RuleVerdict::Allow)
}

/// What a rule's glob is matched against: the path from the top of the worktree, else the whole path.
fn path_for_rules(resolved: &ResolvedPath) -> &Path {
    match &resolved.zone {
        PathZone::Worktree(inside) => inside,
        _ => &resolved.real,
    }
}

/// Whether a rule matches any of the paths, as written or as resolved. So it covers both a link and its target.
fn matches_any_path(rule: &PermissionRule, paths: &[ResolvedPath]) -> bool {
    paths.iter().any(|resolved| {
        rule.matches_path(path_for_rules(resolved)) || rule.matches_path(&resolved.requested)
    })
}

/// For a line that does not parse: whether the rule matches from the start of any word.
fn matches_anywhere(rule: &PermissionRule, line: &str) -> bool {
    let pieces = line.split([';', '&', '|', '(', ')', '`', '\n']).take(1000);
    pieces.map(|piece| piece.replace(['"', '\'', '\\'], "")).any(|piece| {
        let words: Vec<_> = piece.split_whitespace().take(100).collect();
        (0..words.len()).any(|start| rule.matches_text(&words[start..].join(" ")))
    })
}

#[cfg(test)]
mod tests;
