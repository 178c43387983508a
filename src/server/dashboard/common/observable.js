/** A value that views can follow.
 * @template T */
export class Observable {
  /** @type {Set<(value: T) => void>} */
  #watchers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    // A watcher may add others, which have seen this value, or end them.
    for (const watcher of [...this.#watchers]) if (this.#watchers.has(watcher)) watcher(value);
  }

  /** Calls `watcher` now and after each change, until `signal` is aborted.
   * @param {AbortSignal} signal @param {(value: T) => void} watcher */
  watch(signal, watcher) {
    if (signal.aborted) return;
    this.#watchers.add(watcher);
    signal.addEventListener("abort", () => this.#watchers.delete(watcher));
    watcher(this.value);
  }
}
