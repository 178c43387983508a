// How the plugin asks the launcher: a loopback connection for each question, with one line of JSON
// each way. Both ends are here, as OpenClaw lets a plugin import only from its own folder.

import { connect } from "node:net";

export const PORT_VARIABLE = "ORCHESTRATE_LAUNCHER_PORT";
export const SECRET_VARIABLE = "ORCHESTRATE_LAUNCHER_SECRET";

/** A person may have to answer. The client's `ask_timeout` is the limit that users set. */
export const MAX_QUESTION_WAIT_MS = 24 * 60 * 60 * 1000;

const SEND_TIMEOUT_MS = 60_000;
const MAX_LINE_LENGTH = 32 * 1024 * 1024;

/**
 * @typedef {object} ToolCall
 * @property {string} toolName
 * @property {string} toolCallId
 * @property {Record<string, unknown>} params
 * @property {string[]} [derivedPaths] The files that a patch changes.
 *
 * @typedef {{ type: "started" } | { type: "run" } | { type: "tool", call: ToolCall }} Question
 */

/**
 * The plugin's end. Throws if the launcher refuses the question, or does not answer.
 * @param {Question} question
 * @returns {Promise<object>}
 */
export async function ask(question) {
  const socket = connect(Number(process.env[PORT_VARIABLE]), "127.0.0.1");
  socket.write(`${JSON.stringify({ secret: process.env[SECRET_VARIABLE], question })}\n`);
  try {
    const { answer, error } = await readMessage(socket, MAX_QUESTION_WAIT_MS);
    if (error !== undefined) throw new Error(error);
    return answer;
  } finally {
    socket.destroy();
  }
}

/**
 * The launcher's end.
 * @param {import("node:net").Server} server
 * @param {string} secret keeps out the other processes of this machine
 * @param {(question: Question) => Promise<object>} answer
 */
export function serveQuestions(server, secret, answer) {
  server.on("connection", async (socket) => {
    // The plugin may have gone by the time of the answer, as after a cancel.
    socket.on("error", () => {});
    try {
      const message = await readMessage(socket, SEND_TIMEOUT_MS);
      if (message.secret !== secret) throw new Error("wrong secret");
      socket.end(`${JSON.stringify({ answer: await answer(message.question) })}\n`);
    } catch (error) {
      socket.end(`${JSON.stringify({ error: /** @type {Error} */ (error).message })}\n`);
    }
  });
}

/**
 * @param {import("node:net").Socket} socket
 * @param {number} timeoutMs
 */
async function readMessage(socket, timeoutMs) {
  const timer = setTimeout(() => socket.destroy(new Error("no message came in time")), timeoutMs);
  try {
    const { value: line } = await readLines(socket).next();
    if (line === undefined) throw new Error("the connection closed before a message came");
    return JSON.parse(line);
  } finally {
    clearTimeout(timer);
  }
}

/**
 * Unlike `node:readline`, this limits the length of a line, and ends one only at `\n`.
 * @param {import("node:stream").Readable} stream
 * @returns {AsyncGenerator<string, undefined>}
 */
export async function* readLines(stream) {
  let unfinished = "";
  for await (const chunk of stream.setEncoding("utf8")) {
    const lines = chunk.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    if (unfinished.length > MAX_LINE_LENGTH) throw new Error("a message is longer than 32 MiB");
    yield* lines;
  }
}
