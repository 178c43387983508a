//! The `[permissions]` table of `agents.toml`: it parses rules, written as `KIND` or `KIND:PATTERN`, and matches one
//! rule against a path, command or host. `broker` decides requests with them.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use strum::{IntoStaticStr, VariantArray};

use crate::config::{Globs, TomlTable, compile_glob, expand_home, list_schema};
use crate::text;

const PATH_KINDS: [&str; 5] = ["read", "edit", "delete", "move", "search"];
const TEXT_KINDS: [&str; 6] = ["execute", "fetch", "think", "switch_mode", "other", "mcp"];

/// The `[permissions]` table of `agents.toml`.
#[derive(Clone, Debug)]
pub struct Permissions {
    pub allow: Vec<PermissionRule>,
    pub ask: Vec<PermissionRule>,
    pub deny: Vec<PermissionRule>,
    pub otherwise: DefaultPermission,
    pub ask_timeout: Duration,
}

/// The `otherwise` key: what to do with a request that no rule matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum DefaultPermission {
    Ask,
    Allow,
    Deny,
}

/// A key of `[permissions]` that holds a list of rules.
#[derive(Clone, Copy)]
pub enum RuleList {
    Allow,
    Ask,
    Deny,
}

/// One permission rule, written as `KIND` or `KIND:PATTERN`.
#[derive(Clone, Debug)]
pub struct PermissionRule {
    pub kind: &'static str,
    pattern: Option<String>,
    globs: Option<Globs>,
}

impl Default for Permissions {
    fn default() -> Self {
        let ask_timeout = Duration::from_secs(5 * 60);
        Self {
            allow: vec![],
            ask: vec![],
            deny: vec![],
            otherwise: DefaultPermission::Ask,
            ask_timeout,
        }
    }
}

impl Permissions {
    pub(super) fn read(table: &mut TomlTable) -> Self {
        let default = Self::default();
        Self {
            allow: RuleList::Allow.read(table),
            ask: RuleList::Ask.read(table),
            deny: RuleList::Deny.read(table),
            otherwise: table
                .key("otherwise", "What to do when no rule or built-in allowance applies.")
                .choice_or(default.otherwise),
            ask_timeout: table
                .key("ask_timeout", "How long to wait for a person before denying.")
                .duration_or(default.ask_timeout),
        }
    }

    /// The words that start each command which a `deny` or `ask` rule names. A rule with a `*` before its end has none.
    pub fn restricted_prefixes(&self) -> Vec<Vec<String>> {
        let rules = self.deny.iter().chain(&self.ask).filter(|rule| rule.kind == "execute");
        let starts = rules.filter_map(|rule| Some(rule.pattern.as_deref()?.trim_end_matches('*')));
        let plain = starts.filter(|start| !start.contains('*') && !start.trim().is_empty());
        plain.map(|start| start.split_whitespace().map(str::to_owned).collect()).collect()
    }

    /// Adds `deny` and `ask` rules, which must have been validated already.
    pub fn with_rules(mut self, deny: &[String], ask: &[String]) -> Self {
        self.deny.extend(deny.iter().flat_map(|rule| PermissionRule::parse(rule)));
        self.ask.extend(ask.iter().flat_map(|rule| PermissionRule::parse(rule)));
        self
    }
}

impl RuleList {
    pub fn read(self, table: &mut TomlTable) -> Vec<PermissionRule> {
        let (name, description) = match self {
            Self::Allow => ("allow", "Requests to allow: KIND or KIND:PATTERN."),
            Self::Ask => ("ask", "Requests to put to a person: KIND or KIND:PATTERN."),
            Self::Deny => ("deny", "Requests to deny: KIND or KIND:PATTERN."),
        };
        let field = table.key(name, description).field(|| {
            let kinds = [&PATH_KINDS[..], &TEXT_KINDS].concat().join("|");
            let pattern = json!(format!(r"^\s*({kinds})\s*(:[\s\S]+)?$"));
            let mut schema = list_schema();
            schema["pattern"] = pattern.clone();
            schema["items"]["pattern"] = pattern;
            schema
        });
        field.and_then(|field| field.list(PermissionRule::parse)).unwrap_or_default()
    }
}

impl PermissionRule {
    pub fn parse(rule: &str) -> Result<Self, String> {
        let (kind, pattern) = match rule.split_once(':') {
            Some((kind, pattern)) => (kind.trim(), Some(pattern.trim())),
            None => (rule.trim(), None),
        };
        let kinds = PATH_KINDS.into_iter().chain(TEXT_KINDS);
        let Some(kind) = kinds.clone().find(|known| *known == kind) else {
            let kinds = text::format_list(kinds, 20);
            return Err(format!(
                "unknown kind `{kind}`: a rule is KIND or KIND:PATTERN, for {kinds}"
            ));
        };
        if pattern == Some("") {
            return Err(format!("the pattern is empty; `{kind}` alone covers every such request"));
        }
        let mut globs = None;
        if let Some(pattern) = pattern.filter(|_| PATH_KINDS.contains(&kind)) {
            let glob = expand_home(pattern.trim_start_matches("./").trim_end_matches('/'));
            let glob = glob.to_string_lossy();
            compile_glob(&glob)?;
            globs = Some(Globs::new(&[glob]));
        }
        Ok(Self { kind, pattern: pattern.map(str::to_owned), globs })
    }

    pub fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn matches_path(&self, path: &Path) -> bool {
        !self.has_pattern() || self.globs.as_ref().is_some_and(|globs| globs.matches(path))
    }

    /// Whether a command, URL or tool name matches. Only `*` is special, and a trailing ` *` may also match nothing.
    pub fn matches_text(&self, text: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| {
            text::matches_wildcard(pattern, text)
                || pattern.strip_suffix(" *").is_some_and(|bare| text::matches_wildcard(bare, text))
        })
    }

    /// Whether `host` matches the host part of the pattern, such as `docs.rs` in `https://docs.rs/*`.
    pub fn matches_host(&self, host: &str) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| {
            let address = pattern.split_once("://").map_or(&**pattern, |(_, rest)| rest);
            let own = address.split(['/', ':']).next().unwrap_or_default();
            // `*/docs/*` is about a path, and says nothing of hosts.
            let is_about_paths = own == "*" && !["*", "*/", "*/*"].contains(&address);
            !is_about_paths && text::matches_wildcard(&own.to_ascii_lowercase(), host)
        })
    }

    /// Whether some command that starts with `known` would match.
    pub fn could_match_prefix(&self, known: &str) -> bool {
        let fixed_start = self.pattern.as_ref().and_then(|pattern| pattern.split('*').next());
        fixed_start.is_none_or(|start| start.starts_with(known) || known.starts_with(start))
    }
}

impl fmt::Display for PermissionRule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.pattern {
            Some(pattern) => write!(out, "{}:{pattern}", self.kind),
            None => out.write_str(self.kind),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_matched_by_the_host_part() {
        for (rule, expected) in [
            ("fetch", true),
            ("fetch:https://*", true),
            ("fetch:https://Docs.test/guide/*", true),
            ("fetch:*.test", true),
            ("fetch:https://other.test/*", false),
            ("fetch:*/docs/*", false),
        ] {
            assert_eq!(
                PermissionRule::parse(rule).unwrap().matches_host("docs.test"),
                expected,
                "{rule}"
            );
        }
    }

    #[test]
    fn only_the_star_is_special_in_a_command_pattern() {
        for (pattern, command, expected) in [
            ("cargo *", "cargo test --all", true),
            ("cargo *", "cargo", true),
            ("cargo *", "cargo-evil x", false),
            ("git * --force*", "git push origin --force-with-lease", true),
            ("a*a", "a", false),
            ("[ -f ? ]", "[ -f ? ]", true),
        ] {
            let rule = PermissionRule::parse(&format!("execute:{pattern}")).unwrap();
            assert_eq!(rule.matches_text(command), expected, "{pattern} on {command}");
        }
    }
}
