// The connection to a gateway, in version 4 of OpenClaw's WebSocket protocol.

import { Requests } from "./requests.mjs";
import { withDeadline } from "./wait.mjs";

const PROTOCOL = 4;

/** A gateway that has just started can be busy for many seconds. */
const TIMEOUT_MS = 120_000;

export class GatewaySocket {
  #socket;
  #requests = new Requests((request) => {
    this.#socket.send(JSON.stringify({ type: "req", ...request }));
  });

  /** The gateway speaks first. Resolves to whether it did so before it closed the socket. */
  #greeted = /** @type {PromiseWithResolvers<boolean>} */ (Promise.withResolvers());

  /**
   * Resolves once the socket has closed.
   * @type {Promise<void>}
   */
  closed;

  /**
   * @param {number} port
   * @param {(event: string, payload: any) => void} handleEvent
   */
  constructor(port, handleEvent) {
    this.#socket = new WebSocket(`ws://127.0.0.1:${port}`);
    this.#socket.onmessage = ({ data }) => {
      const { type, id, event, payload, error } = JSON.parse(data);
      if (type === "res") this.#requests.settle(id, payload, error);
      else if (event === "connect.challenge") this.#greeted.resolve(true);
      else handleEvent(event, payload);
    };
    this.closed = new Promise((resolve) => {
      this.#socket.onclose = this.#socket.onerror = () => {
        this.#greeted.resolve(false);
        this.#requests.failAll(new Error("OpenClaw's gateway closed the connection"));
        resolve();
      };
    });
  }

  /**
   * @param {string} token
   * @returns {Promise<boolean>} false if the gateway is still starting
   */
  async logIn(token) {
    if (!(await withDeadline(this.#greeted.promise, TIMEOUT_MS, "OpenClaw's gateway")))
      return false;
    try {
      await this.call("connect", {
        minProtocol: PROTOCOL,
        maxProtocol: PROTOCOL,
        client: { id: "gateway-client", mode: "backend", version: "1", platform: process.platform },
        role: "operator",
        scopes: ["operator.admin"],
        caps: ["tool-events"],
        auth: { token },
      });
      return true;
    } catch (error) {
      if (/gateway starting/i.test(String(error))) return false;
      throw error;
    }
  }

  /**
   * @param {string} method
   * @param {object} params
   */
  call(method, params) {
    return this.#requests.call(method, params, TIMEOUT_MS);
  }
}
