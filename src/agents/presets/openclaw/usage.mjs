// Reports a session's tokens and cost. A gateway tells them only in the session's transcript.

import fs from "node:fs";
import path from "node:path";
import { notify, sendUpdate } from "./client.mjs";

/** There is a report at each tool call, so only the last few messages can be new. */
const RECENT_MESSAGES = 50;

/**
 * What one reply of the model has spent. `input` is without the cached tokens.
 * @typedef {Record<"input" | "output" | "cacheRead" | "cacheWrite", number>} Tokens
 * @typedef {Tokens & { cost?: { total: number } }} Usage
 * @typedef {{ usage?: Usage, __openclaw: { id: string } }} Message
 */

export class UsageReporter {
  #session;
  #file;

  /**
   * What has been reported. It is also in a file, so that a resumed session goes on from there.
   * @type {{ messageIds: string[], usd: number }}
   */
  #reported = { messageIds: [], usd: 0 };

  /**
   * @param {import("./session.mjs").Session} session
   * @param {string} folder the session's state folder
   */
  constructor(session, folder) {
    this.#session = session;
    this.#file = path.join(folder, "reported-usage.json");
    if (fs.existsSync(this.#file)) this.#reported = JSON.parse(fs.readFileSync(this.#file, "utf8"));
  }

  /** Tells the client of each reply that it has not been told of. */
  async report() {
    const { gateway, key } = this.#session;
    /** @type {{ messages: Message[] }} */
    const { messages } = await gateway.call("sessions.get", { key, limit: RECENT_MESSAGES });
    for (const { usage, __openclaw: record } of messages) {
      if (!usage || this.#reported.messageIds.includes(record.id)) continue;
      this.#reported.messageIds.push(record.id);
      this.#reported.usd += usage.cost?.total ?? 0;
      this.#send(usage);
      this.#save();
    }
  }

  /** @param {Usage} usage */
  #send({ input, output, cacheRead, cacheWrite }) {
    const sessionId = this.#session.id;
    const totalTokens = input + output + cacheRead + cacheWrite;
    notify("_orchestrate/usage", {
      sessionId,
      usage: {
        inputTokens: input,
        outputTokens: output,
        cachedReadTokens: cacheRead,
        cachedWriteTokens: cacheWrite,
        totalTokens,
      },
    });
    // OpenClaw's cost is zero for a model whose price it does not know.
    if (this.#reported.usd === 0) return;
    const cost = { amount: this.#reported.usd, currency: "USD" };
    sendUpdate(sessionId, { sessionUpdate: "usage_update", used: totalTokens, size: 0, cost });
  }

  #save() {
    // By a rename, so that a kill cannot leave half a file.
    const draft = `${this.#file}.new`;
    fs.writeFileSync(draft, JSON.stringify(this.#reported));
    fs.renameSync(draft, this.#file);
  }
}
