// Keeps what is on screen up to date with the server, without polling.

import { refusalOf } from "./connection.js";
import { show } from "./dom.js";
import { loading, problem } from "./widgets.js";

/** @import { Connection, Refusal } from "./connection.js" */

const LONGEST_REST_MS = 3000;

/**
 * Loads now, and again whenever the server says that something has changed. There is never more
 * than one request under way, so a slow answer cannot pile up others or overtake a newer one.
 * @template T
 * @param {Connection} connection
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(answer: T) => void} deliver
 * @param {(refusal: Refusal) => void} fail
 */
export function follow(connection, signal, load, deliver, fail) {
  let isLoading = false;
  let isStale = false;
  connection.changes.watch(signal, async () => {
    isStale = true;
    if (isLoading) return;
    isLoading = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      const began = performance.now();
      await load()
        .then(
          (answer) => signal.aborted || deliver(answer),
          // Without a connection the last answer stays, under the banner that says so.
          (error) => signal.aborted || refusalOf(error).isOffline || fail(refusalOf(error)),
        )
        .catch(reportError);
      // An answer that is costly to give is asked for less often, so that watching slows no run.
      const rest = Math.min(2 * (performance.now() - began), LONGEST_REST_MS);
      await new Promise((resolve) => setTimeout(resolve, rest));
    }
    isLoading = false;
  });
}

/**
 * Like `follow`, and `element` says when the answer is on its way or was refused.
 * @template {HTMLElement} Target
 * @template T
 * @param {Target} element
 * @param {Connection} connection
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(answer: T) => void} deliver
 */
export function followIn(element, connection, signal, load, deliver) {
  show(element, loading());
  follow(connection, signal, load, deliver, (refusal) => show(element, problem(refusal)));
  return element;
}
