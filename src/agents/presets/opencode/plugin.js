// Our plugin in OpenCode. It makes OpenCode ask before it acts, and tells the client what
// OpenCode's own ACP messages leave out. OpenCode calls each export, so there is only one.

import fs from "node:fs";
import path from "node:path";
import { askAboutEverything } from "./permissions.js";
import { disableProjectPlugins } from "./project-plugins.js";
import { describeCall, withProgram } from "./tool-calls.js";

/**
 * What `orchestrate` tells the plugin.
 * @typedef {object} Options
 * @property {string[]} hiddenVariables The variables that commands must not inherit.
 * @property {string[]} mcpServers The names of the servers that the client gives a session.
 * @property {import("./permissions.js").Permission | null} projectPermission
 */

/**
 * The user's settings, with ours merged in.
 * @typedef {import("./permissions.js").Rules & { mcp?: object, instructions?: string[] }} Config
 */

/**
 * What one reply of the model has spent. No token is in two of the numbers.
 * @typedef {object} Tokens
 * @property {number} input
 * @property {number} output
 * @property {number} reasoning
 * @property {{ read: number, write: number }} cache
 */

/**
 * @typedef {{ post: (request: { url: string, body: object, throwOnError: true }) => Promise<unknown> }} Api
 */

/**
 * @param {{ directory: string, client: { _client: Api } }} project
 * @param {Options} options
 */
export async function orchestrate({ directory, client }, options) {
  disableProjectPlugins(directory);
  await moveRestoredSession(client._client, directory);
  const mcpServers = [...options.mcpServers];

  return {
    /** @param {Config} config */
    async config(config) {
      mcpServers.push(...Object.keys(config.mcp ?? {}));
      config.instructions = [...(config.instructions ?? []), ...projectGuide(directory)];
      askAboutEverything(config, options.projectPermission);
    },

    /**
     * @param {unknown} _command
     * @param {{ env: Record<string, string | undefined> }} overrides
     */
    async "shell.env"(_command, { env }) {
      for (const name of options.hiddenVariables) env[name] = undefined;
    },

    /**
     * This runs before OpenCode asks the client.
     * @param {{ tool: string, sessionID: string, callID: string }} call
     * @param {{ args: import("./tool-calls.js").Arguments }} input
     */
    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      if (tool === "bash" && args.command) args.command = withProgram(args.command);
      const details = describeCall(tool, args, directory, mcpServers);
      if (!details) return;
      const update = { sessionUpdate: "tool_call_update", toolCallId: callID, ...details };
      notify("session/update", { sessionId: sessionID, update });
    },

    /**
     * OpenCode's answer to a prompt has only the tokens of the model's last reply.
     * @param {{ event: { type: string, properties: any } }} input
     */
    async event({ event }) {
      if (event.type !== "message.part.updated") return;
      const { type, sessionID, tokens } = event.properties.part;
      if (type !== "step-finish") return;
      notify("_orchestrate/usage", { sessionId: sessionID, usage: toUsage(tokens) });
    },
  };
}

/**
 * A session works in the folder in which it began, whatever folder it is resumed with.
 * @param {Api} api
 * @param {string} directory
 */
async function moveRestoredSession(api, directory) {
  const sessionID = process.env.ORCHESTRATE_RESTORED_SESSION;
  if (!sessionID) return;
  const body = { sessionID, destination: { directory }, moveChanges: false };
  const url = "/experimental/control-plane/move-session";
  // If the session is unknown, OpenCode also refuses to resume it, and the client opens a new one.
  await api.post({ url, body, throwOnError: true }).catch(console.error);
}

/**
 * OpenCode is told to ignore the project's settings, which also drops its guide.
 * @param {string} directory
 * @returns {string[]} the guide's path, if there is one
 */
function projectGuide(directory) {
  const guides = ["AGENTS.md", "CLAUDE.md"].map((name) => path.join(directory, name));
  return guides.filter((guide) => fs.existsSync(guide)).slice(0, 1);
}

/** @param {Tokens} tokens */
function toUsage({ input, output, reasoning, cache }) {
  return {
    inputTokens: input,
    outputTokens: output + reasoning,
    cachedReadTokens: cache.read,
    cachedWriteTokens: cache.write,
    totalTokens: input + output + reasoning + cache.read + cache.write,
  };
}

/**
 * Sends the client a notification, on the stream that OpenCode uses for ACP.
 * @param {string} method
 * @param {object} params
 */
function notify(method, params) {
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", method, params })}\n`);
}
