// Keeps what is on screen up to date with the server.

import { toApiError } from "./connection.js";
import { every, show } from "./dom.js";
import { errorMessage, loading } from "./widgets.js";

/** @import { Connection, ApiError } from "./connection.js" */

const POLL_SECONDS = 2;
const MAX_RELOAD_DELAY_MS = 3000;
/** The bounds allow for a browser whose clock differs from the server's. */
const MIN_EXPIRY_WAIT_MS = 1000;
const MAX_EXPIRY_WAIT_MS = 60_000;

/**
 * Loads now, and again whenever the server says that something has changed. There is never more
 * than one request under way, so a slow answer cannot pile up others or overtake a newer one.
 * @template T
 * @param {Connection} connection
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(answer: T) => void} deliver
 * @param {(apiError: ApiError) => void} fail
 * @param {() => boolean} [mayGrow] For a command's output, which brings no notification: it is
 *   also loaded periodically while this holds.
 */
export function loadLive(connection, signal, load, deliver, fail, mayGrow) {
  let isLoading = false;
  let isStale = false;
  const reload = async () => {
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
          (error) => signal.aborted || toApiError(error).isOffline || fail(toApiError(error)),
        )
        .catch(reportError);
      // An answer that is costly to give is asked for less often, so that watching slows no run.
      const rest = Math.min(2 * (performance.now() - began), MAX_RELOAD_DELAY_MS);
      await new Promise((resolve) => setTimeout(resolve, rest));
    }
    isLoading = false;
  };
  connection.changes.watch(signal, reload);
  if (mayGrow) every(signal, POLL_SECONDS, () => mayGrow() && reload());
}

/**
 * Like `loadLive`, and `element` says when the answer is on its way or was refused.
 * @template {HTMLElement} Target
 * @template T
 * @param {Target} element
 * @param {Connection} connection
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(answer: T) => void} deliver
 * @param {() => boolean} [mayGrow]
 */
export function loadLiveInto(element, connection, signal, load, deliver, mayGrow) {
  show(element, loading());
  const fail = (/** @type {ApiError} */ apiError) => show(element, errorMessage(apiError));
  loadLive(connection, signal, load, deliver, fail, mayGrow);
  return element;
}

/**
 * For what ends by itself, such as a rest or a claim, and so brings no notification. The function
 * that this returns has the page load again at the earliest of the times that it was last given.
 * @param {Connection} connection
 * @param {AbortSignal} signal
 */
export function expiryTimer(connection, signal) {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  signal.addEventListener("abort", () => clearTimeout(timer));
  return (/** @type {(string | null)[]} */ times) => {
    clearTimeout(timer);
    const waits = times.flatMap((iso) => (iso ? [Date.parse(iso) - Date.now()] : []));
    if (!waits.length) return;
    const wait = waits.reduce((least, other) => Math.min(least, other), MAX_EXPIRY_WAIT_MS);
    timer = setTimeout(() => connection.refresh(), Math.max(wait, MIN_EXPIRY_WAIT_MS));
  };
}
