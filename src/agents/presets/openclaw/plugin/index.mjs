// Our plugin in OpenClaw's gateway. It asks the launcher before each run and each tool call.

import { flushCompileCache } from "node:module";
import { ask, MAX_QUESTION_WAIT_MS } from "./wire.mjs";

/**
 * @typedef {object} PluginApi
 * @property {(hook: string, handle: (event: any) => unknown, options?: object) => void} on
 */

export default {
  id: "orchestrate",
  name: "orchestrate",

  /** @param {PluginApi} api */
  register(api) {
    api.on("gateway_start", () => ask({ type: "started" }));

    // OpenClaw blocks the run or the call if one of these two hooks throws.
    api.on("before_agent_run", () => ask({ type: "run" }));
    api.on("before_tool_call", askAboutCall, { timeoutMs: MAX_QUESTION_WAIT_MS });

    // Node saves its compiled code when it exits, which a gateway that is killed never does.
    api.on("agent_end", () => flushCompileCache());
  },
};

/** @param {import("./wire.mjs").ToolCall} call */
function askAboutCall(call) {
  // The model is told the reason for a block, but not the message of an exception.
  return ask({ type: "tool", call }).catch(({ message }) => ({
    block: true,
    blockReason: message,
  }));
}
