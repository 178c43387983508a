// A private gateway: starts it with our plugin, connects to it, and stops it.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { gatewayVariables } from "./environment.mjs";
import { GatewayProcess } from "./gateway-process.mjs";
import { GatewaySocket } from "./gateway-socket.mjs";
import { serveQuestions } from "./plugin/wire.mjs";
import { pollUntil, withDeadline } from "./wait.mjs";

/** The client's `start_timeout` is the limit that users set. This one is for a client with none. */
export const START_TIMEOUT_MS = 900_000;

/**
 * @typedef {object} Handlers
 * @property {(question: import("./plugin/wire.mjs").Question) => Promise<object>} answer
 * @property {(event: string, payload: any) => void} handleEvent
 * @property {(reason: string) => void} handleLoss Called if the gateway ends before `stop`.
 */

export class Gateway {
  #handlers;
  #questions = createServer();
  #isStopped = false;
  /** @type {GatewayProcess | undefined} */
  #process;
  /** @type {GatewaySocket | undefined} */
  #socket;

  /** @param {Handlers} handlers */
  constructor(handlers) {
    this.#handlers = handlers;
  }

  /**
   * @param {string} folder its state folder
   * @param {string} configFile
   */
  async start(folder, configFile) {
    const launcher = { port: await listen(this.#questions), secret: randomUUID() };
    const gateway = { port: await freePort(), secret: randomUUID() };

    // Without our plugin, a gateway would run every tool unasked.
    const pluginLoaded = Promise.withResolvers();
    serveQuestions(this.#questions, launcher.secret, async (question) => {
      if (question.type !== "started") return this.#handlers.answer(question);
      pluginLoaded.resolve(undefined);
      return {};
    });

    const variables = gatewayVariables({ folder, configFile, gateway, launcher });
    this.#process = new GatewayProcess(folder, variables);
    this.#process.ended.then((reason) => this.#reportLoss(reason));
    await withDeadline(pluginLoaded.promise, START_TIMEOUT_MS, "OpenClaw to load our plugin");
    await pollUntil(() => this.#connect(gateway), START_TIMEOUT_MS, "OpenClaw's gateway to start");
  }

  /**
   * @param {string} method
   * @param {object} params
   */
  async call(method, params) {
    if (!this.#socket || this.#isStopped) throw new Error("OpenClaw's gateway is not running");
    return this.#socket.call(method, params);
  }

  async stop() {
    this.#isStopped = true;
    this.#questions.close();
    await this.#process?.stop();
  }

  /** @param {import("./environment.mjs").Address} address */
  async #connect({ port, secret }) {
    const socket = new GatewaySocket(port, this.#handlers.handleEvent);
    if (!(await socket.logIn(secret))) return false;
    socket.closed.then(() => this.#reportLoss("OpenClaw's gateway closed the connection"));
    this.#socket = socket;
    return true;
  }

  /** @param {string} reason */
  #reportLoss(reason) {
    if (!this.#isStopped) this.#handlers.handleLoss(reason);
  }
}

/** @param {import("node:net").Server} server */
async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {import("node:net").AddressInfo} */ (server.address()).port;
}

/** A gateway cannot choose a port itself. */
async function freePort() {
  const server = createServer();
  const port = await listen(server);
  server.close();
  return port;
}
