// What the client must know to judge a tool call, and OpenCode's permission request lacks.

import path from "node:path";

/** @typedef {{ command?: string, workdir?: string, filePath?: string, path?: string }} Arguments */

/** Tools of OpenCode's own whose names could be taken for `SERVER_TOOL`. */
const BUILT_IN_TOOLS = [
  "apply_patch",
  "list_mcp_resources",
  "list_mcp_resource_templates",
  "read_mcp_resource",
];

/** The words that can start a shell line, and that OpenCode does not take for a program. */
const SHELL_WORDS = [
  ...["cd", "chdir", "pushd", "popd", "push-location", "set-location"],
  ...["declare", "export", "local", "readonly", "typeset", "unset", "unsetenv"],
  ...["case", "coproc", "for", "function", "if", "select", "time", "until", "while"],
];

/**
 * @param {string} tool
 * @param {Arguments} args
 * @param {string} directory
 * @param {string[]} mcpServers
 * @returns {object | undefined} fields of an ACP tool call
 */
export function describeCall(tool, args, directory, mcpServers) {
  switch (tool) {
    case "bash":
      return { rawInput: { cwd: path.resolve(directory, args.workdir ?? ".") } };
    case "read":
      return { locations: [{ path: path.resolve(directory, args.filePath ?? ".") }] };
    case "grep":
    case "glob":
      return { locations: [{ path: path.resolve(directory, args.path ?? ".") }] };
    default: {
      const name = mcpName(tool, mcpServers);
      return name === undefined ? undefined : { name };
    }
  }
}

/**
 * OpenCode names an MCP tool `SERVER_TOOL`, and both parts can hold a `_`.
 * @param {string} tool
 * @param {string[]} servers
 * @returns {string | undefined} `mcp__SERVER__TOOL`
 */
function mcpName(tool, servers) {
  if (BUILT_IN_TOOLS.includes(tool)) return undefined;
  const [server] = servers
    .filter((name) => tool.startsWith(`${name.replace(/[^\w-]/g, "_")}_`))
    .sort((a, b) => b.length - a.length);
  return server === undefined ? undefined : `mcp__${server}__${tool.slice(server.length + 1)}`;
}

/**
 * OpenCode does not ask about a line in which it finds no program, though `> file` empties a file.
 * This adds `true` to such a line. Others stay as they are, so that the client's rules match them.
 * @param {string} command
 */
export function withProgram(command) {
  const hasRedirect = /[<>]/.test(command);
  return hasRedirect && !startsWithProgram(command) ? `true\n${command}` : command;
}

/** @param {string} command */
function startsWithProgram(command) {
  const afterCd = command.replace(/^\s*(cd +[\w./-]+ *&& *)?/, "");
  // A word with `(` after it starts a function.
  const word = /^([A-Za-z./][\w./-]*) +[^ \t(\\]/.exec(afterCd)?.[1];
  return word !== undefined && !SHELL_WORDS.includes(word);
}
