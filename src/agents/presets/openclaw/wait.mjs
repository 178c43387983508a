// Waits that end.

import { setTimeout as sleep } from "node:timers/promises";

const POLL_MS = 250;

/**
 * @template T
 * @param {Promise<T>} promise
 * @param {number} timeoutMs
 * @param {string} what what is waited for, for the error
 * @returns {Promise<T>}
 */
export function withDeadline(promise, timeoutMs, what) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(timedOut(timeoutMs, what)), timeoutMs);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/**
 * @param {() => Promise<boolean>} isDone
 * @param {number} timeoutMs
 * @param {string} what what is waited for, for the error
 */
export async function pollUntil(isDone, timeoutMs, what) {
  const deadline = performance.now() + timeoutMs;
  while (!(await isDone())) {
    if (performance.now() > deadline) throw timedOut(timeoutMs, what);
    await sleep(POLL_MS);
  }
}

/**
 * @param {number} timeoutMs
 * @param {string} what
 */
function timedOut(timeoutMs, what) {
  return new Error(`waited ${timeoutMs / 1000} s for ${what}`);
}
