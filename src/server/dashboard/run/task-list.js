// The run's tasks as rows that can be filtered. Only the rows in view are elements.

import { every, h, oncePerFrame, onResize, show } from "../common/dom.js";
import { capitalized, cost, duration, number, tokens } from "../common/format.js";
import { replaceQuery, route, taskLink } from "../common/router.js";
import { empty, mark, option, taskName } from "../common/widgets.js";

/** @import { RunState } from "./state.js" */
/** @import { App } from "../shell/shell.js" */

const ROW_HEIGHT = 40;
/** Rows beyond the edges, so that Tab and a quick scroll find something there. */
const SPARE_ROWS = 8;
/** @type {Api.TaskState[]} */
const STATES = [
  "running",
  "waiting",
  "blocked",
  "failed",
  "pending",
  "done",
  "skipped",
  "cancelled",
  "dropped",
];
const COLUMNS = ["Task", "Activity", "Agent", "Attempts", "Time", "Tokens", "Cost"];

/** @param {App} _app @param {RunState} state @param {AbortSignal} signal */
export function listView(_app, state, signal) {
  const search = h("input", {
    type: "search",
    placeholder: "Filter tasks",
    "aria-label": "Filter tasks",
  });
  const filter = h("select", { "aria-label": "Status" });
  const rows = h("div", { role: "list", "aria-label": "Tasks" });
  const scroller = h("div", "task-rows", rows);

  /** @type {Api.TaskStatus[]} */
  let matches = [];
  let drawnFrom = 0;
  /** The open task, once its row has been scrolled into view. */
  let revealed = "";
  /** It moves in steps, so most frames of a scroll have nothing to build. */
  const firstRow = () =>
    Math.max(0, (Math.floor(scroller.scrollTop / ROW_HEIGHT / SPARE_ROWS) - 1) * SPARE_ROWS);

  const drawRows = () => {
    drawnFrom = firstRow();
    const room = scroller.clientHeight / ROW_HEIGHT + 3 * SPARE_ROWS;
    show(
      rows,
      matches
        .slice(drawnFrom, drawnFrom + room)
        .map((task, index) => row(state, task, drawnFrom + index, matches.length)),
      !matches.length && empty("runs", "No task matches", "Try other words, or another status."),
    );
  };
  const revealChosen = () => {
    const chosen = route.value.query.get("task") ?? "";
    if (!chosen) revealed = "";
    if (chosen === revealed || !scroller.clientHeight) return;
    const top = matches.findIndex((task) => task.id === chosen) * ROW_HEIGHT;
    if (top < 0) return;
    revealed = chosen;
    const { scrollTop, clientHeight } = scroller;
    const isInView = top + ROW_HEIGHT > scrollTop && top < scrollTop + clientHeight;
    if (!isInView) scroller.scrollTop = top - (clientHeight - ROW_HEIGHT) / 2;
  };
  const redraw = oncePerFrame(signal, () => {
    const { query } = route.value;
    const [text, status] = [query.get("filter") ?? "", query.get("status") ?? ""];
    const counts = state.counts();
    const offered = STATES.filter((name) => counts.has(name) || name === status);
    show(
      filter,
      option("", `All (${number(state.tasks.size)})`),
      offered.map((name) =>
        option(name, `${capitalized(name)} (${number(counts.get(name) ?? 0)})`),
      ),
    );
    if (search.value !== text) search.value = text;
    if (filter.value !== status) filter.value = status;
    const words = text.trim().toLowerCase();
    matches = [...state.tasks.values()].filter(
      (task) => (!status || task.status === status) && task.id.toLowerCase().includes(words),
    );
    if (counts.has("failed")) {
      matches.sort(
        (one, other) => Number(other.status === "failed") - Number(one.status === "failed"),
      );
    }
    rows.style.height = matches.length ? `${matches.length * ROW_HEIGHT}px` : "";
    rows.role = matches.length ? "list" : "status";
    revealChosen();
    drawRows();
  });
  search.oninput = () => replaceQuery({ filter: search.value });
  filter.onchange = () => replaceQuery({ status: filter.value });
  scroller.onscroll = () => {
    if (firstRow() !== drawnFrom) drawRows();
  };
  state.updates.watch(signal, redraw);
  route.watch(signal, redraw);
  onResize(signal, scroller, redraw);
  every(signal, 1, () => state.run?.status === "running" && drawRows());

  const headings = COLUMNS.map((name) => h("span", {}, name));
  const head = h("div", { class: "task-row caption", "aria-hidden": "true" }, headings);
  return h("div", "task-list", h("div", "toolbar row", search, filter), head, scroller);
}

/** @param {RunState} state @param {Api.TaskStatus} task @param {number} index @param {number} total */
function row(state, task, index, total) {
  const { id, status, agent, attempts } = task;
  const seconds = state.secondsOf(task);
  const isChosen = id === route.value.query.get("task");
  const caveats = [
    task.unchecked && "unchecked",
    task.changed_checks && "changed its checks",
    task.escalations.length > 0 && "escalated",
  ];
  const activity = state.activityOf(task) || [status, ...caveats].filter(Boolean).join(", ");
  return h(
    "div",
    {
      role: "listitem",
      "data-key": id,
      "aria-posinset": index + 1,
      "aria-setsize": total,
      style: `top:${index * ROW_HEIGHT}px;height:${ROW_HEIGHT}px`,
    },
    h(
      "a",
      { class: "task-row", href: taskLink(state.id, id), "aria-current": String(isChosen) },
      h("span", "row", mark(status), taskName(task)),
      h("span", "clip muted", activity),
      h("span", "clip", agent ?? "–"),
      h("span", {}, attempts || "–"),
      h("span", {}, seconds ? duration(seconds) : "–"),
      h("span", {}, tokens(task.tokens)),
      h("span", {}, cost(task)),
    ),
  );
}
