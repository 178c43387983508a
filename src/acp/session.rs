//! Opens, restores, configures and closes an agent's ACP session, including login and the choice of model and mode.
//! An agent process has one session at a time. `pool` calls it for a seat.

use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol_schema::v1 as acp;
use serde_json::{Value, json};

use super::session_options::{SessionOption, selection};
use super::session_setup::SessionSetup;
use super::session_updates::SessionUpdates;
use super::{AcpClient, classify_errors};
use crate::agents::Agent;
use crate::event::{Failure, FailureKind};

impl AcpClient {
    pub fn session(&self) -> Option<&str> {
        self.session.as_deref()
    }

    pub async fn open_session(&mut self, setup: &SessionSetup<'_>) -> Result<(), Failure> {
        let request = acp::NewSessionRequest::new(setup.cwd).meta(setup.meta());
        let request = json!(request.additional_directories(self.extra_folders(setup)));
        let answer = self.call_with_mcp_servers("session/new", request, setup).await?;
        let session = answer
            .map_err(|error| classify_errors::failure_from_rpc_error("session/new", &error))?;
        let id = session["sessionId"].as_str().map(str::to_owned);
        let id =
            id.ok_or_else(|| Failure::new(FailureKind::Agent, "`session/new` gave no session id"))?;
        self.activate_session(id.clone(), session, setup).await?;
        if self.has_session_capability("title") {
            self.set_session_title(&id, setup.title()).await?;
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
            let request = acp::ResumeSessionRequest::new(session, cwd).meta(meta);
            ("session/resume", json!(request.additional_directories(folders)))
        } else if self.can_restore() {
            // The agent replays the history. Those updates are ignored, because `self.session` is not set yet.
            let request = acp::LoadSessionRequest::new(session, cwd).meta(meta);
            ("session/load", json!(request.additional_directories(folders)))
        } else {
            return Ok(false);
        };
        match self.call_with_mcp_servers(method, request, setup).await? {
            Ok(session) => {
                self.activate_session(id.to_owned(), session, setup).await.map(|()| true)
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
        let has_key = agent.preset.key_variables.iter().any(|name| agent.env_var(name).is_some());
        let wanted = agent.auth.as_deref().or(agent.preset.key_login.filter(|_| has_key));
        ids.find(|id| wanted.map_or(agent.preset.is_custom(), |wanted| wanted == *id))
            .map(str::to_owned)
    }

    /// Opens or restores a session with `request`, which gets the session's MCP servers. If the agent refuses those, it
    /// is asked again with none.
    async fn call_with_mcp_servers(
        &mut self,
        method: &str,
        mut request: Value,
        setup: &SessionSetup<'_>,
    ) -> Result<Result<Value, Value>, Failure> {
        self.refuses_mcp |= setup.start.has_no_mcp;
        if !self.refuses_mcp {
            let speaks_http =
                self.initialize_response["agentCapabilities"]["mcpCapabilities"]["http"] == true;
            request["mcpServers"] = json!(setup.mcp_servers(speaks_http)?);
            let answer = self.call_with_login(method, &request, setup).await?;
            let folder = request["cwd"].as_str().unwrap_or_default();
            // The servers that the user has named are not dropped silently.
            self.refuses_mcp = setup.agent.mcp.is_empty()
                && answer.as_ref().is_err_and(|error| classify_errors::is_about_mcp(error, folder));
            if !self.refuses_mcp {
                return Ok(answer);
            }
        }
        request["mcpServers"] = json!([]);
        self.call_with_login(method, &request, setup).await
    }

    pub fn has_mcp_tools(&self) -> bool {
        !self.refuses_mcp
    }

    /// Makes `id` the current session. It selects every option each time, as a restored session may have lost them.
    async fn activate_session(
        &mut self,
        id: String,
        mut session: Value,
        setup: &SessionSetup<'_>,
    ) -> Result<(), Failure> {
        self.session = Some(id.clone());
        self.updates = SessionUpdates::new(self.quirks);
        // The model comes first, since it decides which levels of effort there are.
        let wanted = [
            (SessionOption::Model, setup.agent.model.as_deref(), false),
            (SessionOption::Effort, setup.agent.effort.as_deref(), setup.start.has_effort),
            (SessionOption::Mode, setup.mode, setup.is_mode_optional),
        ];
        for (option, value, is_optional) in wanted {
            let Some(value) = value else { continue };
            let Some(call) = selection(&id, &session, option, value, is_optional)? else {
                continue;
            };
            match self.try_call(call.method, &call.params, setup.call_timeout).await? {
                Ok(mut answer) => {
                    if let Some(current) = answer.get_mut("configOptions") {
                        session["configOptions"] = current.take();
                    }
                }
                Err(error) => return Err(call.failure(&error)),
            }
        }
        Ok(())
    }
}
