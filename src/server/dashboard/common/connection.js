// JSON-RPC over a WebSocket that reconnects by itself and renews its subscriptions.

import { every } from "./dom.js";
import { Observable } from "./observable.js";

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 5000;
/** A server that is silent this long is pinged, and has as long again to answer. */
const SILENCE_SECONDS = 15;
const OFFLINE = 0;

export class ApiError extends Error {
  /** @param {number} code @param {string} text */
  constructor(code, text) {
    const [message, hint] = text.split("\nhint: ");
    super(message);
    this.code = code;
    this.hint = hint ?? "";
  }

  get isOffline() {
    return this.code === OFFLINE;
  }
}

const offline = () => new ApiError(OFFLINE, "there is no connection to the server");

/** @param {unknown} error */
export function toApiError(error) {
  return error instanceof ApiError ? error : new ApiError(500, String(error));
}

/**
 * Asks over HTTP, because a browser does not say why a WebSocket was refused.
 * @param {string} token
 * @returns {Promise<Api.CallerIdentity | "refused" | "unreachable">}
 */
export async function identify(token) {
  // Anything else cannot be put in a header, or in the name of a subprotocol.
  if (!/^[\w.~-]+$/.test(token)) return "refused";
  try {
    const response = await fetch("/rpc", {
      method: "POST",
      headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 0, method: "whoami", params: {} }),
      signal: AbortSignal.timeout(10_000),
    });
    if (response.status === 401 || response.status === 403) return "refused";
    return (await response.json()).result ?? "unreachable";
  } catch {
    return "unreachable";
  }
}

/**
 * What the page may find in the answer to a method that changes something.
 * @typedef {Partial<Api.ControlOutcome & Api.DeliveryStatus & Api.RunAccepted & Api.BroadcastResult>} Outcome
 */

/**
 * @typedef {object} Subscription
 * @property {string} name
 * @property {object} params
 * @property {(result: never) => void} deliver
 * @property {(apiError: ApiError) => void} fail
 * @property {boolean} isAsked
 * @property {unknown} [id]
 */

export class Connection {
  state = new Observable(/** @type {"connecting" | "live" | "lost" | "refused"} */ ("connecting"));
  /** Counts the times that anything on the server may have changed. */
  changes = new Observable(0);

  #token;
  #signal;
  /** @type {WebSocket | undefined} */
  #socket;
  #lastId = 0;
  #silences = 0;
  #retryMs = FIRST_RETRY_MS;
  /** @type {Map<number, {resolve: (result: never) => void, reject: (why: ApiError) => void}>} */
  #calls = new Map();
  /** @type {Set<Subscription>} */
  #subscriptions = new Set();

  /** @param {string} token @param {AbortSignal} signal */
  constructor(token, signal) {
    this.#token = token;
    this.#signal = signal;
    signal.addEventListener("abort", () => this.#socket?.close());
    this.subscribe(signal, "changes", {}, () => this.refresh());
    every(signal, SILENCE_SECONDS, () => this.#checkPulse());
    this.#open();
  }

  /**
   * @template {keyof Api.Answers} Method
   * @param {Method} method
   * @param {object} params
   * @returns {Promise<Api.Answers[Method]>}
   */
  get(method, params = {}) {
    return this.#call(method, params);
  }

  /** @param {string} method @param {object} params @returns {Promise<Outcome>} */
  async mutate(method, params) {
    const outcome = await this.#call(method, params);
    // One's own action should show at once, and not with the next notification.
    this.refresh();
    return outcome;
  }

  /** Has every view load again. Refused subscriptions are tried again too, as their run may be there now. */
  refresh() {
    for (const subscription of this.#subscriptions) this.#ask(subscription);
    this.changes.set(this.changes.value + 1);
  }

  /**
   * @template {keyof Api.Notifications} Name
   * @param {AbortSignal} signal
   * @param {Name} name
   * @param {object} params
   * @param {(result: Api.Notifications[Name]) => void} deliver
   * @param {(apiError: ApiError) => void} fail
   */
  subscribe(signal, name, params, deliver, fail = () => {}) {
    /** @type {Subscription} */
    const subscription = { name, params, deliver, fail, isAsked: false };
    this.#subscriptions.add(subscription);
    signal.addEventListener("abort", () => {
      this.#subscriptions.delete(subscription);
      this.#end(subscription);
    });
    this.#ask(subscription);
  }

  /** @param {string} method @param {object} params @returns {Promise<never>} */
  #call(method, params) {
    return new Promise((resolve, reject) => {
      if (this.#socket?.readyState !== WebSocket.OPEN) return reject(offline());
      const id = ++this.#lastId;
      this.#calls.set(id, { resolve, reject });
      this.#socket.send(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
    });
  }

  /** @param {Subscription} subscription */
  async #ask(subscription) {
    if (subscription.isAsked || this.#socket?.readyState !== WebSocket.OPEN) return;
    subscription.isAsked = true;
    try {
      subscription.id = await this.#call(`${subscription.name}_subscribe`, subscription.params);
      if (!this.#subscriptions.has(subscription)) this.#end(subscription);
    } catch (error) {
      this.#fail(subscription, toApiError(error));
    }
  }

  /** @param {Subscription} subscription @param {ApiError} apiError */
  #fail(subscription, apiError) {
    Object.assign(subscription, { isAsked: false, id: undefined });
    if (!apiError.isOffline && this.#subscriptions.has(subscription)) subscription.fail(apiError);
  }

  /** @param {Subscription} subscription */
  #end({ name, id }) {
    // If this fails the socket has closed, and has taken the subscription with it.
    if (id !== undefined) this.#call(`${name}_unsubscribe`, [id]).catch(() => {});
  }

  #open() {
    const address = `${location.protocol.replace("http", "ws")}//${location.host}/rpc`;
    const socket = new WebSocket(address, ["orchestrate", `token.${this.#token}`]);
    this.#socket = socket;
    socket.onopen = async () => {
      this.#retryMs = FIRST_RETRY_MS;
      // Listen before loading, or a change between the two would be missed.
      await Promise.all([...this.#subscriptions].map((subscription) => this.#ask(subscription)));
      if (socket.readyState !== WebSocket.OPEN) return;
      this.state.set("live");
      this.refresh();
    };
    socket.onmessage = (event) => this.#receive(event.data);
    socket.onclose = () => this.#lose();
  }

  /** After a laptop's sleep or a change of network, a dead socket can look open for minutes. */
  #checkPulse() {
    if (!this.#socket) return;
    this.#silences++;
    if (this.#silences === 2) this.#call("whoami", {}).catch(() => {});
    if (this.#silences > 2) this.#lose();
  }

  #lose() {
    if (!this.#socket) return;
    Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = undefined;
    this.#silences = 0;
    for (const call of this.#calls.values()) call.reject(offline());
    this.#calls.clear();
    for (const subscription of this.#subscriptions) this.#fail(subscription, offline());
    this.state.set("lost");
    this.#reconnect();
  }

  async #reconnect() {
    while (!this.#signal.aborted) {
      await new Promise((resolve) => setTimeout(resolve, this.#retryMs));
      this.#retryMs = Math.min(this.#retryMs * 2, MAX_RETRY_MS);
      const identity = await identify(this.#token);
      if (identity === "refused") return this.state.set("refused");
      if (identity !== "unreachable" && !this.#signal.aborted) return this.#open();
    }
  }

  /** @param {string} text */
  #receive(text) {
    this.#silences = 0;
    const { id, result, error, method, params } = JSON.parse(text);
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    if (error) call?.reject(new ApiError(error.code, error.message));
    else call?.resolve(/** @type {never} */ (result));
    for (const subscription of method ? this.#subscriptions : []) {
      if (subscription.name !== method || subscription.id !== params.subscription) continue;
      if (params.error) this.#fail(subscription, new ApiError(500, String(params.error)));
      else subscription.deliver(/** @type {never} */ (params.result));
    }
  }
}
