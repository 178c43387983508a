// An ACP agent that runs OpenClaw. Start reading here.
//
// OpenClaw works in a server, its gateway. Its own `openclaw acp` leads to the user's gateway,
// which is outside our sandbox, and it hides errors, tokens and most tool calls. So this program
// starts a private gateway for a session, and translates:
//
//   client <- ACP -> launcher <- WebSocket -> gateway
//                       ^------ questions ---- our plugin, in the gateway

import { randomUUID } from "node:crypto";
import { serveClient } from "./client.mjs";
import { ErrorCode, RpcError } from "./requests.mjs";
import { Session } from "./session.mjs";
import { openClawVersion, sessionExists } from "./settings.mjs";

/** A gateway has one working folder and one set of MCP servers, so one session is open at a time. */
let session = /** @type {Session | undefined} */ (undefined);

/**
 * @param {string} method
 * @param {any} params
 */
async function handleRequest(method, params) {
  switch (method) {
    case "initialize":
      return initialize();
    case "session/new":
      return openSession(randomUUID(), params);
    case "session/resume":
      if (!sessionExists(params.sessionId)) throw unknownSession(params.sessionId);
      return openSession(params.sessionId, params);
    case "session/set_config_option":
      return { configOptions: await sessionOf(params).setOption(params.configId, params.value) };
    case "session/prompt":
      return { stopReason: await sessionOf(params).prompt(params.prompt) };
    case "session/close":
      sessionOf(params);
      await closeSession();
      return {};
    default:
      throw new RpcError(ErrorCode.unknownMethod, `there is no method ${method}`);
  }
}

/**
 * @param {string} method
 * @param {any} params
 */
function handleNotification(method, params) {
  if (method === "session/cancel" && session?.id === params?.sessionId) session?.cancel();
}

function initialize() {
  if (typeof WebSocket === "undefined") {
    throw new Error(`OpenClaw needs Node 24.16 or later, but \`node\` is ${process.version}`);
  }
  return {
    protocolVersion: 1,
    agentInfo: { name: "openclaw", version: openClawVersion() },
    authMethods: [],
    agentCapabilities: {
      mcpCapabilities: { http: true, sse: true },
      sessionCapabilities: { resume: {}, close: {} },
    },
  };
}

/**
 * @param {string} id
 * @param {{ cwd: string, mcpServers?: import("./config.mjs").McpServer[] }} params
 */
async function openSession(id, { cwd, mcpServers = [] }) {
  await closeSession();
  const opened = new Session(id, cwd, (reason) => {
    console.error(reason);
    exit(1);
  });
  session = opened;
  try {
    await opened.start(mcpServers);
    return { sessionId: id, configOptions: await opened.options() };
  } catch (error) {
    await closeSession();
    throw error;
  }
}

async function closeSession() {
  const closing = session;
  session = undefined;
  await closing?.close();
}

/** @param {{ sessionId: string }} params */
function sessionOf({ sessionId }) {
  if (!session || session.id !== sessionId) throw unknownSession(sessionId);
  return session;
}

/** @param {string} id */
function unknownSession(id) {
  return new RpcError(ErrorCode.notFound, `there is no session ${id}`);
}

/** @param {number} status */
async function exit(status) {
  await closeSession();
  process.exit(status);
}

process.on("SIGTERM", () => exit(0));
try {
  await serveClient(handleRequest, handleNotification);
  await exit(0);
} catch (error) {
  console.error(error);
  await exit(1);
}
