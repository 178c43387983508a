//! The list of all operations, and calling one by its name with JSON parameters. `server`, `mcp` and the sockets
//! dispatch through it. A new operation is added to the list here.

use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use super::admin::{
    DrainAgent, DrainWorker, ListAgents, ListWorkers, RestartAgent, TokenCreate, TokenList,
    TokenRevoke,
};
use super::context::OpContext;
use super::inspect::{
    Ask, Capture, GetArtifact, GetAttention, GetDiff, GetEvents, GetGraph, GetLog, GetResults,
    GetStatus, GetTask, GetTimeline, GetView, ListRuns, ListSessions, ReadTranscript, WhoAmI,
};
use super::operation::{McpListing, Operation};
use super::runs::{
    AnswerQuestion, Approve, Cancel, CheckResume, CleanRuns, DeliverMessage, Deny, ListPlans,
    ReceiveWebhook, ReloadRun, RequestChanges, Retry, SendSignal,
};
use super::team::{
    Broadcast, ChatHistory, ChatPost, FileReceipt, MailAck, MailCheck, MailInit, MailOutbox,
    MailSend, MailSummary, QueueAdd, QueueClaim, QueueDecline, QueueDone, QueueHandoff, QueueList,
    SendToTask, StreamAdd, StreamList, StreamPromote,
};
use crate::daemon::{RebaseRun, ResumeRun, StartRun, run_on_own_thread};
use crate::ipc::{
    InputContext, OpAccess, OpCaller, OpErrorKind, OpHandler, OpResult, OperateParams, TokenRole,
    bail_invalid,
};
use crate::text;

macro_rules! catalog {
    ($($operation:ty),* $(,)?) => {
        pub static CATALOG: [CatalogEntry; [$(stringify!($operation)),*].len()] = [$(CatalogEntry::of::<$operation>()),*];
    };
}

catalog![
    WhoAmI,
    MailSend,
    MailCheck,
    MailAck,
    MailOutbox,
    MailSummary,
    MailInit,
    SendToTask,
    Broadcast,
    QueueAdd,
    QueueList,
    QueueClaim,
    QueueDecline,
    QueueHandoff,
    QueueDone,
    ChatPost,
    ChatHistory,
    StreamAdd,
    StreamList,
    StreamPromote,
    Capture,
    ReadTranscript,
    Ask,
    GetView,
    GetStatus,
    ListRuns,
    GetGraph,
    GetDiff,
    GetEvents,
    FileReceipt,
    Approve,
    Deny,
    RequestChanges,
    AnswerQuestion,
    SendSignal,
    Cancel,
    Retry,
    StartRun,
    ResumeRun,
    ReloadRun,
    CheckResume,
    RebaseRun,
    CleanRuns,
    GetAttention,
    GetTask,
    GetLog,
    GetResults,
    GetArtifact,
    GetTimeline,
    ListSessions,
    ListPlans,
    ReceiveWebhook,
    DeliverMessage,
    ListAgents,
    DrainAgent,
    RestartAgent,
    ListWorkers,
    DrainWorker,
    TokenCreate,
    TokenList,
    TokenRevoke,
    ListMethods,
];

/// One operation in the catalog, with its type erased.
pub struct CatalogEntry {
    pub name: &'static str,
    pub access: OpAccess,
    pub mcp_listing: McpListing,
    /// The JSON schema of its parameters, with its description.
    pub schema: LazyLock<Map<String, Value>>,
    perform: fn(Rc<OpContext>, Value) -> LocalBoxFuture<'static, OpResult<Value>>,
}

impl CatalogEntry {
    const fn of<O: Operation>() -> Self {
        Self {
            name: O::NAME,
            access: O::ACCESS,
            mcp_listing: O::MCP_LISTING,
            schema: LazyLock::new(schema_of::<O>),
            perform: |context, params| {
                async move {
                    let operation: O = serde_json::from_value(params)
                        .with_context(|| format!("the parameters of `{}` are wrong", O::NAME))
                        .invalid_input()?;
                    Ok(serde_json::to_value(operation.perform(&context).await?)?)
                }
                .boxed_local()
            },
        }
    }

    /// Rejects unknown keys and values of the wrong type. Serde would ignore a misspelt key, and would not name the key
    /// of a wrong value.
    fn check_params(&self, params: &Value) -> OpResult<()> {
        let Some(given) = params.as_object() else { bail_invalid!("parameters are given by name") };
        let known = &self.schema["properties"];
        for (key, value) in given {
            let Some(property) = known.get(key) else {
                let names =
                    text::format_list(known.as_object().into_iter().flat_map(Map::keys), 30);
                bail_invalid!(
                    "`{}` has no parameter `{}`\nhint: it has {names}",
                    self.name,
                    text::one_line(key, 100)
                );
            };
            let wanted = match property["type"].as_str() {
                _ if value.is_null() => continue,
                Some("array") if !value.is_array() => "a list",
                Some("object") if !value.is_object() => "an object",
                Some("string") if !value.is_string() => "a string",
                Some("boolean") if !value.is_boolean() => "true or false",
                Some("integer") if !value.is_u64() => "a whole number",
                _ => continue,
            };
            bail_invalid!("the parameter `{key}` of `{}` must be {wanted}", self.name);
        }
        Ok(())
    }
}

impl OpContext {
    /// Performs an operation on this thread, for a process that serves one caller.
    pub async fn perform<O: Operation>(&self, operation: O) -> OpResult<O::Output> {
        self.caller.require(O::ACCESS)?;
        operation.perform(self).await
    }

    /// Performs an operation by name, for a process that serves many callers. An operation reads files and takes locks,
    /// so it gets a thread of its own. Dropping this future ends it at its next wait.
    pub async fn perform_named(self, name: &str, params: Value) -> OpResult<Value> {
        let entry = CATALOG.iter().find(|entry| entry.name == name).ok_or_else(|| {
            OpErrorKind::NotFound
                .with_message(format!("there is no operation `{}`", text::one_line(name, 100)))
        })?;
        self.caller.require(entry.access)?;
        let params = if params.is_null() { json!({}) } else { params };
        entry.check_params(&params)?;
        run_on_own_thread(move || (entry.perform)(Rc::new(self), params)).await
    }

    /// Performs an operation that came from another process. An MCP server that has outlasted its task gets read access
    /// only.
    pub async fn perform_request(mut self, request: OperateParams) -> OpResult<Value> {
        let mut params = request.params;
        if let Some(task_identity) = self.caller.task_identity() {
            params = task_identity.secrets.redact_json(params);
            if request.task.is_some_and(|task| task != self.caller.name()) {
                self.caller = OpCaller::Onlooker { run: task_identity.run.clone() };
            }
        }
        self.perform_named(&request.name, params).await
    }

    /// Performs the operations that arrive on a socket in this context, each with its own caller.
    pub fn into_handler(self) -> OpHandler {
        OpHandler {
            data_dir: self.project.data_dir.clone(),
            perform: Box::new(move |caller, request| {
                Self { caller, ..self.clone() }.perform_request(request).boxed()
            }),
        }
    }
}

/// The JSON Schema of an operation's parameters, without the keys that would cost a model tokens and tell it nothing.
fn schema_of<O: JsonSchema>() -> Map<String, Value> {
    let settings =
        schemars::generate::SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let schema = settings.into_generator().into_root_schema_for::<O>();
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| key != "$schema" && key != "title");
    let properties = schema.entry("properties").or_insert(json!({}));
    for property in properties.as_object_mut().into_iter().flat_map(Map::values_mut) {
        let Some(property) = property.as_object_mut() else { continue };
        property.retain(|key, _| !["default", "format", "minimum"].contains(&key.as_str()));
        if let Some(first) = property.get("type").and_then(|types| types.get(0)).cloned() {
            property["type"] = first;
        }
        if let Some(Value::Array(choices)) = property.get_mut("enum") {
            choices.retain(|choice| !choice.is_null());
        }
    }
    schema
}

/// The methods that a token can call, each with the JSON Schema of its parameters
#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct ListMethods {}

impl Operation for ListMethods {
    const NAME: &str = "methods";
    const ACCESS: OpAccess = OpAccess::Read;
    const MCP_LISTING: McpListing = McpListing::Never;
    type Output = Value;

    async fn perform(self, _: &OpContext) -> OpResult<Value> {
        let method = |entry: &CatalogEntry| {
            let may = |role: &TokenRole| {
                OpCaller::Person { token: None, role: *role }.require(entry.access).is_ok()
            };
            let role =
                [TokenRole::Viewer, TokenRole::Operator, TokenRole::Admin].into_iter().find(may)?;
            Some(json!({"name": entry.name, "role": role, "params": *entry.schema}))
        };
        Ok(json!({"methods": CATALOG.iter().filter_map(method).collect::<Vec<_>>()}))
    }
}
