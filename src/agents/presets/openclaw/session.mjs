// One ACP session, which is one conversation in a gateway of its own.

import { writeConfig } from "./config.mjs";
import { Gateway, START_TIMEOUT_MS } from "./gateway.mjs";
import { ErrorCode, RpcError } from "./requests.mjs";
import { prepareSessionFolder } from "./settings.mjs";
import { Turn } from "./turn.mjs";
import { UsageReporter } from "./usage.mjs";
import { pollUntil } from "./wait.mjs";

/** The field of a gateway's session that each ACP option sets. */
const OPTION_FIELDS = new Map([
  ["model", "model"],
  ["thought_level", "thinkingLevel"],
]);

/**
 * What a gateway tells of a session.
 * @typedef {object} Description
 * @property {string} [status]
 * @property {string} modelProvider
 * @property {string} model
 * @property {string} [thinkingLevel]
 * @property {string} thinkingDefault
 * @property {{ id: string }[]} thinkingLevels
 */

export class Session {
  #folder;
  #usage;
  /** @type {Turn | undefined} */
  #turn;

  /**
   * @param {string} id
   * @param {string} cwd
   * @param {(reason: string) => void} handleLoss called if the gateway ends by itself
   */
  constructor(id, cwd, handleLoss) {
    this.id = id;
    this.cwd = cwd;
    /** The gateway's name for the session. */
    this.key = `agent:main:orchestrate:${id}`;
    this.gateway = new Gateway({
      answer: (question) => this.#answer(question),
      handleEvent: (event, payload) => this.#turn?.handleEvent(event, payload),
      handleLoss,
    });
    this.#folder = prepareSessionFolder(id);
    this.#usage = new UsageReporter(this, this.#folder);
  }

  /** @param {import("./config.mjs").McpServer[]} mcpServers */
  async start(mcpServers) {
    await this.gateway.start(this.#folder, writeConfig(this.#folder, this.cwd, mcpServers));
    // This makes the session if it is new.
    await this.gateway.call("sessions.patch", { key: this.key });

    // A gateway takes up a turn that was killed. `#answer` stops that, but until then a prompt
    // would become a part of that turn.
    const isIdle = async () => (await this.#describe()).status !== "running";
    await pollUntil(isIdle, START_TIMEOUT_MS, "OpenClaw to give up an interrupted turn");
  }

  /** The session's ACP config options. Any model can be set, though only the current is listed. */
  async options() {
    const session = await this.#describe();
    const model = `${session.modelProvider}/${session.model}`;
    const level = session.thinkingLevel ?? session.thinkingDefault;
    const levels = session.thinkingLevels.map(({ id }) => id);
    return [
      selectOption("model", "Model", model, [model]),
      selectOption("thought_level", "Effort", level, levels),
    ];
  }

  /**
   * @param {string} option
   * @param {string} value
   */
  async setOption(option, value) {
    const field = OPTION_FIELDS.get(option);
    if (!field) throw new RpcError(ErrorCode.invalidParams, `there is no option ${option}`);
    await this.gateway.call("sessions.patch", { key: this.key, [field]: value });
    return this.options();
  }

  /**
   * @param {{ text?: string }[]} blocks
   * @returns {Promise<string>} the stop reason
   */
  async prompt(blocks) {
    if (this.#turn) throw new RpcError(ErrorCode.invalidParams, "a turn is already running");
    this.#turn = new Turn(this);
    try {
      return await this.#turn.run(blocks.map((block) => block.text ?? "").join("\n"));
    } finally {
      this.#turn = undefined;
      await this.#usage.report();
    }
  }

  cancel() {
    this.#turn?.cancel();
  }

  close() {
    return this.gateway.stop();
  }

  /**
   * Answers our plugin. Outside a turn nothing may run, as nobody would watch or count it.
   * @param {import("./plugin/wire.mjs").Question} question
   */
  async #answer(question) {
    const turn = this.#turn;
    if (!turn) throw new Error("no prompt is open");
    if (question.type !== "tool") return { outcome: "pass" };
    // The model has just replied. Reporting that now lets a budget stop a long turn.
    await this.#usage.report();
    return turn.decide(question.call);
  }

  /** @returns {Promise<Description>} */
  async #describe() {
    const { session } = await this.gateway.call("sessions.describe", { key: this.key });
    return session;
  }
}

/**
 * @param {string} id which is also its ACP category
 * @param {string} name
 * @param {string} currentValue
 * @param {string[]} values
 */
function selectOption(id, name, currentValue, values) {
  const options = values.map((value) => ({ value, name: value }));
  return { type: "select", id, category: id, name, currentValue, options };
}
