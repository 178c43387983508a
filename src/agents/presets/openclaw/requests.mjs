// Requests and their answers, for both the client and the gateway.

import { withDeadline } from "./wait.mjs";

/** The error codes of JSON-RPC and ACP. */
export const ErrorCode = {
  unknownMethod: -32601,
  invalidParams: -32602,
  internal: -32603,
  loginNeeded: -32000,
  notFound: -32002,
};

/** An error that the client gets with a code of its own. Any other is an internal error. */
export class RpcError extends Error {
  /**
   * @param {number} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Matches answers to the requests that wait for them. */
export class Requests {
  /** @type {Map<string, PromiseWithResolvers<any>>} */
  #waiting = new Map();
  #lastId = 0;
  #send;

  /** @param {(request: { id: string, method: string, params: object }) => void} send */
  constructor(send) {
    this.#send = send;
  }

  /**
   * @param {string} method
   * @param {object} params
   * @param {number} timeoutMs
   * @returns {Promise<any>}
   */
  async call(method, params, timeoutMs) {
    const id = String(++this.#lastId);
    const answer = Promise.withResolvers();
    this.#waiting.set(id, answer);
    try {
      this.#send({ id, method, params });
      return await withDeadline(answer.promise, timeoutMs, `the answer to ${method}`);
    } finally {
      this.#waiting.delete(id);
    }
  }

  /**
   * @param {string} id
   * @param {unknown} result
   * @param {{ message: string } | undefined} error
   */
  settle(id, result, error) {
    const answer = this.#waiting.get(id);
    if (error) answer?.reject(new Error(error.message));
    else answer?.resolve(result);
  }

  /** @param {Error} error */
  failAll(error) {
    for (const answer of this.#waiting.values()) answer.reject(error);
  }
}
