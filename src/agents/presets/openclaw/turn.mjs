// One prompt and its answer. A gateway calls that a run, and tells of it in events.

import { randomUUID } from "node:crypto";
import { requestPermission, sendUpdate } from "./client.mjs";
import { ErrorCode, RpcError } from "./requests.mjs";
import { translateCall } from "./tool-calls.mjs";

/**
 * @typedef {{ content?: { type: string, text?: string }[] }} Message
 *
 * @typedef {object} ChatEvent
 * @property {"status" | "delta" | "final" | "aborted" | "error"} state
 * @property {Message} [message] All of the reply so far.
 * @property {string} [stopReason]
 * @property {string} [errorMessage]
 * @property {string} [errorKind]
 * @property {{ httpStatus?: number, failoverReason?: string }} [errorDetail]
 *
 * @typedef {{ phase: string, toolCallId: string, isError?: boolean, result?: Message }} ToolEvent
 */

export class Turn {
  #session;
  #runId = randomUUID();
  #sentText = "";
  #isCancelled = false;
  /** The gateway's acceptance of the prompt. Until then it has no run to abort. */
  #accepted = /** @type {Promise<unknown>} */ (Promise.resolve());
  #lastEvent = /** @type {PromiseWithResolvers<ChatEvent>} */ (Promise.withResolvers());

  /** @param {import("./session.mjs").Session} session */
  constructor(session) {
    this.#session = session;
  }

  /**
   * The time limit of a turn is the client's, which cancels it.
   * @param {string} message
   * @returns {Promise<string>} the stop reason
   */
  async run(message) {
    const accepted = this.#session.gateway.call("chat.send", {
      sessionKey: this.#session.key,
      idempotencyKey: this.#runId,
      message,
      // Otherwise text such as `/model` in a prompt is a command to OpenClaw.
      suppressCommandInterpretation: true,
    });
    this.#accepted = accepted;
    const { status } = await accepted;
    if (status !== "started") throw new Error(`OpenClaw did not start the turn: ${status}`);
    const event = await this.#lastEvent.promise;
    return this.#isCancelled ? "cancelled" : stopReason(event);
  }

  async cancel() {
    this.#isCancelled = true;
    const { gateway, key } = this.#session;
    try {
      await this.#accepted;
      await gateway.call("sessions.abort", { key, runId: this.#runId });
    } catch (error) {
      console.error(`cannot cancel OpenClaw's turn: ${error}`);
    }
    this.#lastEvent.resolve({ state: "aborted" });
  }

  /**
   * Asks the client about a tool call.
   * @param {import("./plugin/wire.mjs").ToolCall} call
   * @returns {Promise<object>} the result of OpenClaw's `before_tool_call` hook
   */
  async decide(call) {
    const { id, cwd } = this.#session;
    const { shown, params } = translateCall(call, cwd);
    sendUpdate(id, { sessionUpdate: "tool_call", status: "pending", ...shown });
    const isAllowed = (await requestPermission(id, shown)) && !this.#isCancelled;
    return isAllowed ? { params } : { block: true, blockReason: "The user denied this." };
  }

  /**
   * @param {string} event
   * @param {any} payload
   */
  handleEvent(event, payload) {
    if (payload?.runId !== this.#runId) return;
    if (event === "chat") this.#handleChat(payload);
    if (event === "agent" && payload.stream === "tool") this.#handleTool(payload.data);
  }

  /** @param {ChatEvent} event */
  #handleChat(event) {
    if (event.state === "delta" || event.state === "final") this.#sendText(textOf(event.message));
    if (["final", "aborted", "error"].includes(event.state)) this.#lastEvent.resolve(event);
  }

  /** @param {ToolEvent} event */
  #handleTool({ phase, toolCallId, isError, result }) {
    if (phase !== "result") return;
    sendUpdate(this.#session.id, {
      sessionUpdate: "tool_call_update",
      toolCallId,
      status: isError ? "failed" : "completed",
      content: [{ type: "content", content: { type: "text", text: textOf(result) } }],
    });
  }

  /** @param {string} reply all of the reply so far */
  #sendText(reply) {
    if (this.#sentText.endsWith(reply)) return;
    // OpenClaw can replace its reply, but ACP can only add to one.
    const isLonger = reply.startsWith(this.#sentText);
    const text = isLonger ? reply.slice(this.#sentText.length) : `\n\n${reply}`;
    this.#sentText = reply;
    sendUpdate(this.#session.id, {
      sessionUpdate: "agent_message_chunk",
      content: { type: "text", text },
    });
  }
}

/**
 * Gives the ACP stop reason for a run's last event, or throws the run's error.
 * @param {ChatEvent} event
 */
function stopReason({ state, stopReason, errorKind, errorMessage, errorDetail }) {
  if (state === "final") {
    return stopReason === "length" || stopReason === "max_tokens" ? "max_tokens" : "end_turn";
  }
  if (errorKind === "refusal") return "refusal";
  const needsLogin = errorDetail?.failoverReason?.startsWith("auth");
  const status = errorDetail?.httpStatus ? `API Error: ${errorDetail.httpStatus} ` : "";
  throw new RpcError(
    needsLogin ? ErrorCode.loginNeeded : ErrorCode.internal,
    status + (errorMessage ?? "OpenClaw stopped the turn, and gave no reason"),
  );
}

/** @param {Message | undefined} message */
function textOf(message) {
  const blocks = Array.isArray(message?.content) ? message.content : [];
  const texts = blocks.filter((block) => block.type === "text").map((block) => block.text);
  return texts.join("\n").trimEnd();
}
