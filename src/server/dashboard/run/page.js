// The page of one run: its header, one of its tabs, and the task that is open beside it.

import { h, Slot, show } from "../common/dom.js";
import { link, route } from "../common/router.js";
import { errorMessage, loading, tabs } from "../common/widgets.js";
import { costsView } from "./costs.js";
import { diffView } from "./diff/patch-view.js";
import { failuresView } from "./failures.js";
import { graphView } from "./graph/graph.js";
import { runHeader } from "./header.js";
import { logView } from "./log.js";
import { resultsView } from "./results.js";
import { RunState } from "./state.js";
import { taskPanel } from "./task/panel.js";
import { listView } from "./task-list.js";
import { timelineView } from "./timeline.js";

/** @import { App } from "../shell/shell.js" */
/** @typedef {(app: App, state: RunState, signal: AbortSignal) => HTMLElement} View */

/** @type {Record<string, View>} */
const VIEWS = {
  graph: graphView,
  list: listView,
  failures: failuresView,
  timeline: timelineView,
  costs: costsView,
  changes: (app, state, signal) => diffView(app, state, undefined, signal),
  log: logView,
  results: resultsView,
};

/** @param {App} app @param {string} id @param {AbortSignal} signal */
export function runPage(app, id, signal) {
  const state = new RunState(app.connection, id, signal);
  const slot = new Slot(h("div", "run"), signal);
  state.updates.watch(signal, () => {
    const { run, apiError } = state;
    if (apiError)
      slot.hold(apiError.message, () =>
        h("div", "page narrow", h("h1", "words", id), errorMessage(apiError)),
      );
    else if (run) slot.hold("run", (life) => pageContents(app, state, life));
    else slot.hold("loading", loading);
  });
  return slot.element;
}

/** @param {App} app @param {RunState} state @param {AbortSignal} signal */
function pageContents(app, state, signal) {
  const bar = h("div", "run-tabs");
  const view = new Slot(h("div", "run-view"), signal);
  const panel = new Slot(h("div", "run-panel"), signal);
  /** @type {Element | null} */
  let opener = null;
  route.watch(signal, ({ path, query }) => {
    const names = Object.keys(VIEWS);
    const tab = names.includes(path[2]) ? path[2] : names[0];
    const task = query.get("task");
    const linkTo = (/** @type {string} */ name) =>
      link(["runs", state.id, name], Object.fromEntries(query));
    show(bar, tabs("Views of the run", names, tab, linkTo));
    view.hold(tab, (life) => VIEWS[tab](app, state, life));

    const hadFocus = panel.element.contains(document.activeElement);
    if (task && view.element.contains(document.activeElement)) opener = document.activeElement;
    panel.element.hidden = !task;
    panel.hold(task ?? "", (life) => task && taskPanel(app, state, task, life));
    if (!task && hadFocus && opener instanceof HTMLElement) opener.focus();
  });
  return [h("div", "run-main", runHeader(app, state, signal), bar, view.element), panel.element];
}
