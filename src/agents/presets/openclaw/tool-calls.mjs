// Translates OpenClaw's tool calls into ACP's, such that what the client sees is what runs.

import { homedir } from "node:os";
import path from "node:path";
import { withCommandVariables } from "./environment.mjs";

/** The tools that the model gets, apart from those of MCP servers, and the ACP kind of each. */
export const TOOL_KINDS = new Map([
  ["exec", "execute"],
  ["read", "read"],
  ["write", "edit"],
  ["edit", "edit"],
  ["apply_patch", "edit"],
]);

/**
 * @typedef {object} Translation
 * @property {object} shown The ACP tool call.
 * @property {object} params What the tool is to run with, if the client allows it.
 */

/**
 * Throws, with advice for the model, if the call cannot be shown whole.
 * @param {import("./plugin/wire.mjs").ToolCall} call
 * @param {string} cwd
 * @returns {Translation}
 */
export function translateCall(call, cwd) {
  const { shown, params } = translateInput(call, cwd);
  const kind = TOOL_KINDS.get(call.toolName) ?? "other";
  return { shown: { toolCallId: call.toolCallId, name: call.toolName, kind, ...shown }, params };
}

/**
 * @param {import("./plugin/wire.mjs").ToolCall} call
 * @param {string} cwd
 * @returns {Translation}
 */
function translateInput({ toolName, params, derivedPaths = [] }, cwd) {
  switch (toolName) {
    case "exec":
      return translateCommand(params, cwd);
    case "read":
    case "write":
    case "edit": {
      const file = absolutePath(params.path, cwd);
      return { shown: showFiles(toolName, [file]), params: { ...params, path: file } };
    }
    case "apply_patch": {
      if (derivedPaths.length === 0) throw new Error("The patch names no file, or is malformed.");
      const files = derivedPaths.map((file) => path.resolve(cwd, file));
      return { shown: showFiles(toolName, files), params };
    }
    default: {
      // OpenClaw names an MCP tool `SERVER__TOOL`.
      if (!toolName.includes("__")) throw new Error(`The tool ${toolName} is not available.`);
      const name = `mcp__${toolName}`;
      return { shown: { name, title: name, rawInput: params }, params };
    }
  }
}

/**
 * @param {Record<string, unknown>} params
 * @param {string} cwd
 * @returns {Translation}
 */
function translateCommand(params, cwd) {
  const { command, env } = params;
  if (typeof command !== "string") throw new Error("`command` must be a string.");
  // A variable can change what a command does, and the client judges only the command.
  if (Object.keys(env ?? {}).length > 0) {
    throw new Error("`env` is not available. Set variables in the command: `NAME=value program`.");
  }
  const workdir = absolutePath(params.workdir || ".", cwd);
  return {
    shown: { title: command, rawInput: { command, cwd: workdir } },
    params: { ...params, command: withCommandVariables(command), workdir },
  };
}

/**
 * @param {string} toolName
 * @param {string[]} files
 */
function showFiles(toolName, files) {
  return {
    title: `${toolName} ${files.join(", ")}`,
    locations: files.map((file) => ({ path: file })),
  };
}

/**
 * Resolves a path as OpenClaw does: it drops a leading `@`, and expands `~`.
 * @param {unknown} given
 * @param {string} cwd
 */
function absolutePath(given, cwd) {
  if (typeof given !== "string") throw new Error("The path must be a string.");
  return path.resolve(cwd, given.replace(/^@/, "").replace(/^~(?=\/|$)/, homedir));
}
