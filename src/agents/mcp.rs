//! The `[mcp.NAME]` tables of `agents.toml`: MCP servers that give agents further tools. `acp` names them in each
//! session, and the agent starts them or connects to them from inside its sandbox.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::config::{TomlField, TomlTable, table_schema};
use crate::text::shell_quote;

/// The name of our own MCP server.
pub const MCP_SERVER_NAME: &str = "orchestrate";

#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    pub name: String,
    pub transport: McpTransport,
}

#[derive(Clone, Debug, PartialEq)]
pub enum McpTransport {
    Command { program: PathBuf, args: Vec<String>, env: Vec<(String, String)> },
    Url { url: String, headers: Vec<(String, String)> },
}

impl McpServer {
    pub fn is_command(&self) -> bool {
        matches!(self.transport, McpTransport::Command { .. })
    }

    /// The values that may be URLs which the server needs to reach.
    pub fn urls(&self) -> Vec<&str> {
        match &self.transport {
            McpTransport::Command { env, .. } => env.iter().map(|(_, value)| &**value).collect(),
            McpTransport::Url { url, .. } => vec![url],
        }
    }

    /// Why it cannot work for an agent with this `PATH`, and what to do. An agent would go on silently without it.
    pub(super) fn problem(&self, path: Option<String>) -> Option<String> {
        let fault = match &self.transport {
            McpTransport::Command { program, .. } => {
                which::which_in(program, path, "/").err()?;
                format!("`{}` was not found", program.display())
            }
            McpTransport::Url { url, .. } => {
                let is_web = |it: hyper::Uri| matches!(it.scheme_str(), Some("http" | "https"));
                (!url.parse().is_ok_and(is_web)).then_some("its `url` is not a web address")?.into()
            }
        };
        let name = &self.name;
        Some(format!("the MCP server `{name}`: {fault}\nhint: correct [mcp.{name}] in agents.toml"))
    }

    /// Passes each value that may name variables through `expand`, which also gets the value's name.
    pub(super) fn expanded(mut self, mut expand: impl FnMut(&str, &str) -> String) -> Self {
        let values = match &mut self.transport {
            McpTransport::Command { env, .. } => env,
            McpTransport::Url { url, headers } => {
                *url = expand("url", url);
                headers
            }
        };
        values.iter_mut().for_each(|(name, value)| *value = expand(name, value));
        self
    }

    /// A shell script that starts the server, if it is a command. A script keeps the agent's key from the server, and
    /// the server's variables off the agent's command line, which every process can read.
    pub(super) fn start_script(&self, hidden_variables: &[String]) -> Option<String> {
        let McpTransport::Command { program, args, env } = &self.transport else { return None };
        let exports =
            env.iter().map(|(name, value)| format!("export {name}={}\n", shell_quote(value)));
        let words =
            [program.to_string_lossy().into_owned()].into_iter().chain(args.iter().cloned());
        let command = Vec::from_iter(words.map(|word| shell_quote(&word))).join(" ");
        Some(format!(
            "{}{}exec {command}\n",
            unset_script(hidden_variables),
            String::from_iter(exports)
        ))
    }

    pub(super) fn started_by(&self, script: &Path) -> Self {
        let args = vec![script.to_string_lossy().into()];
        let transport = McpTransport::Command { program: "/bin/sh".into(), args, env: Vec::new() };
        Self { name: self.name.clone(), transport }
    }
}

/// Shell commands that unset `variables`.
pub fn unset_script(variables: &[String]) -> String {
    variables
        .iter()
        .filter(|name| is_shell_name(name))
        .map(|name| format!("unset {name}\n"))
        .collect()
}

fn is_shell_name(name: &str) -> bool {
    name.starts_with(|it: char| !it.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

/// Reads the `mcp` key of the file's top level. A server that has a problem is `None`, beside its name.
pub(super) fn read_mcp_servers<'a>(top: &mut TomlTable<'a>) -> Vec<(&'a str, Option<McpServer>)> {
    let servers = top
        .key("mcp", "MCP servers, by name. An agent's `mcp` says which of them it gets.")
        .field(|| {
            let mut server = table_schema(read_transport);
            server["description"] = "An MCP server. It needs a `command` or a `url`.".into();
            json!({ "type": "object", "additionalProperties": server })
        });
    let fields =
        servers.and_then(|field| field.table()).into_iter().flat_map(|table| table.fields());
    fields.map(|field| (field.key, read_server(&field))).collect()
}

fn read_server(field: &TomlField) -> Option<McpServer> {
    let name = field.key;
    // Agents join the names of a server and a tool with underscores, so one in the name could pose as another server.
    if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || it == '-') {
        field.name().reject("a server's name may have only letters, digits and `-`", None);
    } else if name == MCP_SERVER_NAME {
        field.name().reject("this is the name of our own server, which every agent gets", None);
    }
    let table = field.table()?;
    let has_one_of = |keys: &[&str]| keys.iter().any(|key| table.find(key).is_some());
    let is_mixed = has_one_of(&["command", "args", "env"]) && has_one_of(&["url", "headers"]);
    if is_mixed || !has_one_of(&["command", "url"]) {
        let hint = "`args` and `env` go with `command`, and `headers` with `url`";
        field.name().reject(
            format!("server `{name}` needs either a `command` or a `url`"),
            Some(hint.into()),
        );
    }
    Some(McpServer { name: name.into(), transport: table.read(read_transport)? })
}

fn read_transport(table: &mut TomlTable) -> Option<McpTransport> {
    let program =
        table.key("command", "One executable. A path starts at this file's folder.").program();
    let args =
        table.key("args", "Its arguments.").list(|arg| Ok(arg.to_owned())).unwrap_or_default();
    let env = table
        .key("env", "Its variables. ${NAME} comes from your environment.")
        .pairs("variable", is_shell_name);
    let url =
        table.key("url", "The address of a server that speaks HTTP.").text().and_then(|url| {
            url.parse(|text| {
                match ["http://", "https://", "${"].iter().any(|start| text.starts_with(start)) {
                    true => Ok(text.to_owned()),
                    false => Err("`url` must start with https:// or http://".into()),
                }
            })
        });
    let headers = table
        .key("headers", "HTTP headers for it. ${NAME} comes from your environment.")
        .pairs("header", |name| hyper::header::HeaderName::try_from(name).is_ok());
    let command = program.map(|program| McpTransport::Command { program, args, env });
    command.or(url.map(|url| McpTransport::Url { url, headers }))
}
