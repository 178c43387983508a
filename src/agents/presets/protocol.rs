//! The ways in which an agent departs from ACP, or fills a gap in it. `acp` reads them.

#[derive(Debug)]
pub struct ProtocolQuirks {
    /// Whether we offer to read and write files for it.
    pub uses_our_files: bool,
    /// Whether a command is found only in the title of its tool call.
    pub has_command_in_title: bool,
    /// What comes before the URL in the title of a fetch, if the URL is found only there.
    pub url_title_prefix: Option<&'static str>,
    pub mcp_mark: Option<McpMark>,
    /// A JSON pointer to the object in the `_meta` of `session/new` that takes the session's `title`.
    pub title_pointer: Option<&'static str>,
    /// Whether its `inputTokens` include the cached ones.
    pub counts_cached_as_input: bool,
    /// Whether its `outputTokens` and `totalTokens` leave out the reasoning.
    pub counts_thoughts_apart: bool,
    /// Whether it sends a `usage_update` after each reply of the model, whose `used` is that request's tokens.
    pub reports_each_request: bool,
    /// Whether it may send that update again, so that one with the same size as the last does not count.
    pub repeats_request_reports: bool,
    /// Whether it reports a cost of 0 for a model whose price it does not know.
    pub reports_unknown_cost_as_zero: bool,
    /// Whether it outlasts SIGTERM by seconds, even with every session closed and nothing left to save.
    pub is_slow_to_exit: bool,
}

/// Where a tool call says that it is for an MCP tool, as JSON pointers. ACP has no field for this.
#[derive(Debug)]
pub struct McpMark {
    /// A value that only such a call has. The agent's program sets it, so the model cannot forge it.
    pub proof: &'static str,
    pub server: &'static str,
    /// The tool's name, which may start with `mcp__SERVER__`.
    pub tool: &'static str,
}

impl ProtocolQuirks {
    pub const STANDARD: Self = Self {
        uses_our_files: true,
        has_command_in_title: false,
        url_title_prefix: None,
        mcp_mark: None,
        title_pointer: None,
        counts_cached_as_input: false,
        counts_thoughts_apart: false,
        reports_each_request: false,
        repeats_request_reports: false,
        reports_unknown_cost_as_zero: false,
        is_slow_to_exit: false,
    };
}
