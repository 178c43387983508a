//! The MCP front end: offers the operations of `ops` as tools. The `mcp` command of `cli` calls it.

mod stdio_server;
mod tool_list;

pub use stdio_server::serve;
