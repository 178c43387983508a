// The list that each tab of the Team page is: the latest entries, and a button for earlier ones.

import { h, showLog } from "../common/dom.js";
import { loadLiveInto } from "../common/live-updates.js";
import { moreButton, time } from "../common/widgets.js";

/** @import { Connection } from "../common/connection.js" */
/** @import { Child } from "../common/dom.js" */

const ENTRIES_AT_ONCE = 200;

/**
 * @param {string} label
 * @param {Connection} connection
 * @param {AbortSignal} signal
 * @param {(limit: number) => Promise<{cards: HTMLElement[], total: number}>} loadLatest
 * @param {() => HTMLElement} whenEmpty
 */
export function teamLog(label, connection, signal, loadLatest, whenEmpty) {
  const log = h("div", { class: "team-log", role: "log", "aria-label": label, tabindex: 0 });
  let limit = ENTRIES_AT_ONCE;
  const showEarlier = () => {
    limit += ENTRIES_AT_ONCE;
    connection.refresh();
  };
  return loadLiveInto(
    log,
    connection,
    signal,
    () => loadLatest(limit),
    ({ cards, total }) =>
      showLog(
        log,
        moreButton(total - cards.length, "earlier ones", showEarlier),
        total ? cards : whenEmpty(),
      ),
  );
}

/** @param {string} key @param {Child} heading @param {string} at @param {Child[]} body */
export function messageCard(key, heading, at, ...body) {
  const header = h("header", "row wrap", heading, h("small", "push", time(at)));
  return h("article", { class: "post card", "data-key": key }, header, ...body);
}
