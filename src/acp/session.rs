//! Opens, restores, configures and closes an agent's ACP session, including login and the choice of model and mode.
//! An agent process has one session at a time. `pool` calls it for a seat.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_client_protocol_schema::v1 as acp;
use serde_json::{Map, Value, json};

use super::session_updates::SessionUpdates;
use super::{AcpClient, classify_errors};
use crate::agents::Agent;
use crate::event::{Failure, FailureKind};
use crate::ids::{RunId, TaskId};
use crate::text;

/// The name of our own MCP server.
pub const MCP_SERVER_NAME: &str = "orchestrate";

/// The program and environment with which an agent starts our MCP server.
pub struct McpServerCommand {
    pub program: PathBuf,
    pub env: Vec<(&'static str, String)>,
}

/// Everything that is needed to open or restore a session.
pub struct SessionSetup<'a> {
    pub agent: &'a Agent,
    pub mode: Option<&'a str>,
    /// If set, `mode` is ignored for an agent that offers no modes. Otherwise that is an error.
    pub is_mode_optional: bool,
    pub cwd: &'a Path,
    /// Further folders that the agent's own sandbox should let it write to.
    pub extra_writable_dirs: Vec<PathBuf>,
    pub mcp_server: McpServerCommand,
    pub run: &'a RunId,
    pub task: &'a TaskId,
    /// The time limit for each call to the agent.
    pub call_timeout: Duration,
}

impl AcpClient {
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    pub async fn open_session(&mut self, setup: &SessionSetup<'_>) -> Result<(), Failure> {
        let request = acp::NewSessionRequest::new(setup.cwd)
            .meta(setup.meta())
            .mcp_servers(setup.mcp_servers());
        let request = json!(request.additional_directories(self.extra_folders(setup)));
        let answer = self.call_with_login("session/new", &request, setup).await?;
        let session = answer
            .map_err(|error| classify_errors::failure_from_rpc_error("session/new", &error))?;
        let id = session["sessionId"].as_str();
        let id =
            id.ok_or_else(|| Failure::new(FailureKind::Agent, "`session/new` gave no session id"))?;
        self.activate_session(id.to_owned(), &session, setup).await?;
        if self.has_session_capability("title") {
            self.set_session_title(id, setup.title()).await?;
        }
        Ok(())
    }

    /// Sets the session's title. The method is not yet stable in ACP, so a refusal or a timeout is not an error.
    async fn set_session_title(&mut self, id: &str, title: String) -> Result<(), Failure> {
        let request = acp::SetSessionTitleRequest::new(id.to_owned(), title);
        match self.try_call("session/set_title", request, Duration::from_secs(2)).await {
            Err(failure) if failure.kind != FailureKind::Timeout => Err(failure),
            _ => Ok(()),
        }
    }

    /// Resumes or loads the earlier session `id`. Returns false if the agent cannot restore it.
    pub async fn restore_session(
        &mut self,
        id: &str,
        setup: &SessionSetup<'_>,
    ) -> Result<bool, Failure> {
        let session = id.to_owned();
        let cwd = setup.cwd;
        let meta = setup.meta();
        let folders = self.extra_folders(setup);
        let (method, request) = if self.has_session_capability("resume") {
            let request = acp::ResumeSessionRequest::new(session, cwd)
                .meta(meta)
                .mcp_servers(setup.mcp_servers());
            ("session/resume", json!(request.additional_directories(folders)))
        } else if self.can_restore() {
            // The agent replays the history. Those updates are ignored, because `self.session` is not set yet.
            let request = acp::LoadSessionRequest::new(session, cwd)
                .meta(meta)
                .mcp_servers(setup.mcp_servers());
            ("session/load", json!(request.additional_directories(folders)))
        } else {
            return Ok(false);
        };
        match self.call_with_login(method, &request, setup).await? {
            Ok(session) => {
                self.activate_session(id.to_owned(), &session, setup).await.map(|()| true)
            }
            Err(_) => Ok(false),
        }
    }

    /// Closes the session. It fails only if the process dies or times out: we leave the session whatever it answers.
    pub async fn close_session(&mut self) -> Result<(), Failure> {
        if let Some(id) = self.session.take().filter(|_| self.has_session_capability("close")) {
            let request = acp::CloseSessionRequest::new(id);
            let _ = self.try_call("session/close", request, Duration::from_secs(5)).await?;
        }
        Ok(())
    }

    pub fn can_restore(&self) -> bool {
        self.has_session_capability("resume")
            || self.initialize_response["agentCapabilities"]["loadSession"] == true
    }

    pub fn can_close(&self) -> bool {
        self.has_session_capability("close")
    }

    fn extra_folders(&self, setup: &SessionSetup) -> Vec<PathBuf> {
        if self.has_session_capability("additionalDirectories") {
            setup.extra_writable_dirs.clone()
        } else {
            Vec::new()
        }
    }

    fn has_session_capability(&self, capability: &str) -> bool {
        self.initialize_response["agentCapabilities"]["sessionCapabilities"][capability].is_object()
    }

    /// Calls `method`, and once more after `authenticate` if the agent asks for that.
    async fn call_with_login(
        &mut self,
        method: &str,
        request: &Value,
        setup: &SessionSetup<'_>,
    ) -> Result<Result<Value, Value>, Failure> {
        let answer = self.try_call(method, request, setup.call_timeout).await?;
        let needs_login =
            answer.as_ref().is_err_and(|error| error["code"] == classify_errors::AUTH_REQUIRED);
        let login = self.login_method(setup.agent);
        if let Some(wanted) = setup.agent.auth.as_ref().filter(|_| needs_login && login.is_none()) {
            let message = format!(
                "the agent offers no login method `{wanted}` that we can \
                 use; set `auth` in agents.toml"
            );
            return Err(Failure::new(FailureKind::Login, message));
        }
        let Some(login) = login.filter(|_| needs_login) else {
            return Ok(answer);
        };
        let logged_in = self
            .call("authenticate", acp::AuthenticateRequest::new(login), setup.call_timeout)
            .await;
        logged_in.map_err(|failure| Failure { kind: FailureKind::Login, ..failure })?;
        self.try_call(method, request, setup.call_timeout).await
    }

    /// Chooses a login method. For a built-in agent, it picks only one that is known to need no person or browser.
    fn login_method(&self, agent: &Agent) -> Option<String> {
        let methods = self.initialize_response["authMethods"].as_array()?.iter();
        let mut ids = methods
            .filter(|method| method["type"] != "terminal")
            .filter_map(|method| method["id"].as_str());
        let has_key = |(_, variables): &(_, &[&str])| {
            variables.iter().any(|name| agent.env_var(name).is_some())
        };
        let wanted =
            agent.auth.as_deref().or(agent.preset.key_login.filter(has_key).map(|(id, _)| id));
        ids.find(|id| wanted.map_or(agent.preset.is_custom(), |wanted| wanted == *id))
            .map(str::to_owned)
    }

    /// Makes `id` the current session. It sets the mode and model every time, as a restored session may have lost them.
    async fn activate_session(
        &mut self,
        id: String,
        session: &Value,
        setup: &SessionSetup<'_>,
    ) -> Result<(), Failure> {
        self.session = Some(id.clone());
        self.updates = SessionUpdates::default();
        let mut options = session["configOptions"].clone();
        for (category, wanted) in [("model", setup.agent.model.as_deref()), ("mode", setup.mode)] {
            let Some(wanted) = wanted.map(str::to_owned) else { continue };
            let (method, request) = match select_option(&options, category) {
                Some(option) if option["currentValue"] == wanted => continue,
                Some(option) => {
                    ensure_offered(category, &wanted, &offered_values(option))?;
                    let option = option["id"].as_str().unwrap_or(category).to_owned();
                    let value = acp::SessionConfigValueId::new(wanted);
                    let request =
                        acp::SetSessionConfigOptionRequest::new(id.clone(), option, value);
                    ("session/set_config_option", json!(request))
                }
                None => {
                    let modes = session["modes"]["availableModes"]
                        .as_array()
                        .filter(|_| category == "mode");
                    let modes: Vec<_> = modes
                        .into_iter()
                        .flatten()
                        .filter_map(|mode| mode["id"].as_str())
                        .collect();
                    if modes.is_empty() && category == "mode" && setup.is_mode_optional {
                        continue;
                    }
                    ensure_offered(category, &wanted, &modes)?;
                    ("session/set_mode", json!(acp::SetSessionModeRequest::new(id.clone(), wanted)))
                }
            };
            let mut answer = self.call(method, request, setup.call_timeout).await?;
            if let Some(current) = answer.get_mut("configOptions") {
                options = current.take();
            }
        }
        Ok(())
    }
}

impl SessionSetup<'_> {
    fn mcp_servers(&self) -> Vec<acp::McpServer> {
        let env =
            self.mcp_server.env.iter().map(|(name, value)| acp::EnvVariable::new(*name, value));
        let server = acp::McpServerStdio::new(MCP_SERVER_NAME, &self.mcp_server.program);
        vec![acp::McpServer::Stdio(server.args(vec!["mcp".into()]).env(env.collect()))]
    }

    /// The session's title. An agent that is given none spends a model call on making one up.
    fn title(&self) -> String {
        format!("orchestrate {}: {}", self.run, self.task)
    }

    fn meta(&self) -> Option<Map<String, Value>> {
        let preset = &self.agent.preset;
        let mut meta: Value =
            serde_json::from_str(preset.session_meta.unwrap_or("{}")).expect("a preset holds JSON");
        if let Some(parent) = preset.title_pointer.and_then(|pointer| meta.pointer_mut(pointer)) {
            parent["title"] = self.title().into();
        }
        meta["orchestrate"] = json!({"run": self.run, "task": self.task});
        meta.as_object().cloned()
    }
}

/// Finds the config option for `category`. Some agents give the category only as the option's id.
fn select_option<'a>(options: &'a Value, category: &str) -> Option<&'a Value> {
    let selects =
        || options.as_array().into_iter().flatten().filter(|option| option["type"] == "select");
    let by = |key: &str| selects().find(|option| option[key] == category);
    by("category").or_else(|| by("id"))
}

fn offered_values(option: &Value) -> Vec<&str> {
    let entries = option["options"].as_array().into_iter().flatten();
    // An entry is a value, or a group of them.
    entries
        .flat_map(|entry| {
            entry["value"].as_str().map_or_else(|| offered_values(entry), |value| vec![value])
        })
        .collect()
}

fn ensure_offered(category: &str, wanted: &str, offered: &[&str]) -> Result<(), Failure> {
    if offered.contains(&wanted) {
        return Ok(());
    }
    let offer =
        if offered.is_empty() { "no choice".into() } else { text::format_list(offered, 20) };
    let message = format!(
        "the agent has no {category} `{wanted}`: it offers {offer}; set `{category}` in agents.toml"
    );
    Err(Failure::new(FailureKind::Config, message))
}
