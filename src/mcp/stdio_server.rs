//! The MCP server on stdin and stdout. It lists the tools, and performs each call as an operation.

use anyhow::{Result, anyhow};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

use super::tool_list;
use crate::ipc::OpErrorKind;
use crate::ops::OpClient;

struct McpServer(OpClient);

/// Serves until the client closes stdin.
pub async fn serve(client: OpClient) -> Result<()> {
    let started = McpServer(client).serve(rmcp::transport::stdio()).await;
    let hint = "hint: add `orchestrate mcp` to your assistant's MCP servers";
    let service =
        started.map_err(|error| anyhow!("no MCP client spoke on stdin: {error}\n{hint}"))?;
    service.waiting().await?;
    Ok(())
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build()).with_server_info(
            Implementation::new(crate::agents::MCP_SERVER_NAME, env!("CARGO_PKG_VERSION")),
        )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tool_list::listed_tools(self.0.is_inside_run())))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let params = Value::Object(call.arguments.unwrap_or_default());
        let result =
            match context.ct.run_until_cancelled(self.0.perform_named(&call.name, params)).await {
                Some(Ok(output)) => CallToolResult::structured(output),
                Some(Err(error)) if error.kind == OpErrorKind::Internal => {
                    return Err(ErrorData::internal_error(error.plain_text(), None));
                }
                // A refusal is a tool result rather than a protocol error, so that the model gets to read it.
                Some(Err(error)) => {
                    CallToolResult::error(vec![ContentBlock::text(error.plain_text())])
                }
                None => CallToolResult::error(vec![ContentBlock::text("the call was cancelled")]),
            };
        Ok(CallToolResponse::Complete(result))
    }
}
