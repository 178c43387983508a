// The gateway's `openclaw.json`: the user's models, skills and denied tools, with our settings on
// top. The user's file is included and not parsed, as it is JSON5 and can include others.

import fs from "node:fs";
import path from "node:path";
import { SAVED_KEY_VARIABLE, TOKEN_VARIABLE } from "./environment.mjs";
import { processFolder, settings } from "./settings.mjs";
import { TOOL_KINDS } from "./tool-calls.mjs";

/**
 * @typedef {{ name: string, value: string }[]} Pairs
 * @typedef {{ name: string, command: string, args: string[], env?: Pairs }} LocalMcpServer
 * @typedef {{ name: string, type: "http" | "sse", url: string, headers?: Pairs }} RemoteMcpServer
 * @typedef {LocalMcpServer | RemoteMcpServer} McpServer
 */

/** Bundled plugins that a coding task has no use for. Each one slows the start. */
const UNUSED_PLUGINS = [
  "browser",
  "canvas",
  "cua-computer",
  "device-pair",
  "file-transfer",
  "geolocation",
  "github",
  "linux-node",
  "talk-voice",
];

/**
 * @param {string} folder the session's state folder
 * @param {string} cwd
 * @param {McpServer[]} mcpServers
 * @returns {string} the path of the file
 */
export function writeConfig(folder, cwd, mcpServers) {
  const sections = replacedSections(folder, cwd, mcpServers);
  const tools = toolSettings(mcpServers);

  // An include merges objects and joins arrays. To replace a value of the user's, a file between
  // theirs and ours sets it to null.
  const cleared = write("cleared.json", {
    ...nulls(sections),
    tools: nulls(tools),
    agents: { entries: null, defaults: { heartbeat: null, systemAgent: null } },
    plugins: { allow: null },
  });
  return write("gateway.json", {
    $include: settings.usersConfig ? [fs.realpathSync(settings.usersConfig), cleared] : [cleared],
    ...sections,
    tools,
    models: modelSettings(),
    agents: agentSettings(folder, cwd),
    plugins: pluginSettings(),
  });
}

/**
 * These keep the gateway to loopback, and stop all that it would do on its own or for a chat.
 * @param {string} folder
 * @param {string} cwd
 * @param {McpServer[]} mcpServers
 */
function replacedSections(folder, cwd, mcpServers) {
  return {
    gateway: {
      mode: "local",
      bind: "loopback",
      auth: { mode: "token", token: reference(TOKEN_VARIABLE) },
      tailscale: { mode: "off" },
      controlUi: { enabled: false },
      reload: { mode: "off" },
    },
    discovery: { mdns: { mode: "off" } },
    update: { checkOnStart: false, auto: { enabled: false } },
    telemetry: { enabled: false },
    diagnostics: {},
    cron: { enabled: false },
    browser: { enabled: false },
    hooks: { enabled: false, internal: { enabled: false } },
    channels: {},
    bindings: [],
    session: {},
    // The user's profiles name logins in a database that this gateway does not have.
    auth: {},
    logging: { file: path.join(folder, "gateway.log") },
    mcp: { servers: Object.fromEntries(mcpServers.map((it) => [it.name, mcpSettings(it, cwd)])) },
  };
}

/** @param {McpServer[]} mcpServers */
function toolSettings(mcpServers) {
  return {
    profile: "full",
    allow: [...TOOL_KINDS.keys(), ...(mcpServers.length > 0 ? ["bundle-mcp"] : [])],
    alsoAllow: [],
    // These two would put every tool behind another, whose calls the client cannot judge.
    toolSearch: false,
    codeMode: false,
    elevated: { enabled: false },
    // Our plugin asks about each command. OpenClaw's own approval refuses `cd src && ls` unasked.
    exec: { host: "gateway", mode: "full", notifyOnExit: false },
  };
}

function modelSettings() {
  const provider = settings.savedKey?.provider;
  return {
    catalogRefresh: { enabled: false },
    providers: provider ? { [provider]: { apiKey: reference(SAVED_KEY_VARIABLE) } } : {},
  };
}

/**
 * @param {string} folder
 * @param {string} cwd
 */
function agentSettings(folder, cwd) {
  return {
    entries: { main: {} },
    defaults: {
      cwd,
      // OpenClaw writes files of its own in its workspace, so that is not the worktree.
      workspace: path.join(folder, "workspace"),
      skipBootstrap: true,
      heartbeat: { every: "0m" },
      systemAgent: { agentId: "main" },
      // Its sandbox is a container, which cannot start in ours.
      sandbox: { mode: "off" },
      // Otherwise it pays a second model for titles and summaries.
      utilityModel: "",
      embeddedAgent: { projectSettingsPolicy: "ignore" },
    },
  };
}

function pluginSettings() {
  return {
    enabled: true,
    allow: [],
    deny: UNUSED_PLUGINS,
    slots: { memory: "none" },
    load: { paths: [path.join(import.meta.dirname, "plugin")] },
    entries: { orchestrate: { enabled: true, hooks: { allowConversationAccess: true } } },
  };
}

/**
 * @param {McpServer} server
 * @param {string} cwd
 */
function mcpSettings(server, cwd) {
  if ("url" in server) {
    const transport = server.type === "sse" ? "sse" : "streamable-http";
    return { url: server.url, transport, headers: toObject(server.headers) };
  }
  return { command: server.command, args: server.args, env: toObject(server.env), cwd };
}

/** @param {Pairs} pairs */
function toObject(pairs = []) {
  return Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
}

/** @param {object} object */
function nulls(object) {
  return Object.fromEntries(Object.keys(object).map((key) => [key, null]));
}

/**
 * The text that OpenClaw replaces with a variable's value.
 * @param {string} variable
 */
function reference(variable) {
  return `\${${variable}}`;
}

/**
 * @param {string} name
 * @param {object} config
 */
function write(name, config) {
  const file = path.join(processFolder, name);
  fs.writeFileSync(file, JSON.stringify(config, null, 2), { mode: 0o600 });
  return file;
}
