// The panel of one task: its status, its open requests, its panes, and a box to write to it.

import { attentionCard } from "../../attention/card.js";
import { every, h, Slot, show } from "../../common/dom.js";
import { cost, duration, tokens } from "../../common/format.js";
import { icon } from "../../common/icons.js";
import { loadLiveInto } from "../../common/live-updates.js";
import { confirmAndPerform } from "../../common/overlays.js";
import { closeTaskLink, route, taskLink } from "../../common/router.js";
import { badge, button, empty, facts, tabs } from "../../common/widgets.js";
import { diffView } from "../diff/patch-view.js";
import { goOn } from "../going-on.js";
import { checks, failureNotice, promptPane, receipt } from "./details.js";
import { composer, FINAL_STATES, sentMessages } from "./messages.js";
import { transcriptView } from "./transcript.js";

/** @import { Child } from "../../common/dom.js" */
/** @import { RunState } from "../state.js" */
/** @import { App } from "../../shell/shell.js" */
/** @typedef {(app: App, state: RunState, id: string, signal: AbortSignal) => HTMLElement} Pane */

const SETBACK_STATES = ["failed", "blocked", "cancelled"];

/** @type {Record<string, Pane>} */
const PANES = {
  transcript: transcriptView,
  checks: recordPane(checks, { showsLog: true }),
  diff: diffView,
  receipt: recordPane(receipt),
  prompt: recordPane(promptPane),
};

/** @param {(task: Api.TaskDetail, run: string) => Child} render @returns {Pane} */
function recordPane(render, { showsLog = false } = {}) {
  return ({ connection }, state, task, signal) => {
    const element = h("div", { class: "pane stack", tabindex: 0 });
    const load = () => connection.get("task", { run: state.id, task });
    const draw = (/** @type {Api.TaskDetail} */ detail) => show(element, render(detail, state.id));
    const mayGrow = () => showsLog && state.find(task)?.status === "running";
    return loadLiveInto(element, connection, signal, load, draw, mayGrow);
  };
}

/** @param {App} app @param {RunState} state @param {string} id @param {AbortSignal} signal */
export function taskPanel(app, state, id, signal) {
  const head = h("div", "task-head");
  const pane = new Slot(h("div", "task-pane"), signal);
  const foot = h("div", "task-foot");
  const draw = () => {
    const task = state.find(id);
    const close = h(
      "a",
      {
        class: "button quiet square",
        href: closeTaskLink(),
        "aria-label": "Close the task",
      },
      icon("close"),
    );
    show(foot, task && app.canSteer && composer(app, state.id, task));
    if (!task) {
      show(head, h("header", "row top", h("h2", "grow words", id), close));
      return pane.hold("", () => empty("cancelled", "No such task", "The plan may have changed."));
    }
    const names = Object.keys(PANES);
    const chosen = names.find((name) => name === route.value.query.get("pane")) ?? names[0];
    const needs =
      app.needs.value?.filter((need) => need.run === state.id && need.task === id) ?? [];
    const title = h(
      "div",
      "row wrap grow",
      h("h2", "words", id),
      badge(task.status),
      app.canSteer && h("div", "row wrap push", actions(app, state.id, task)),
    );
    show(
      head,
      h("h1", "task-run caption clip", state.id),
      h("header", "row top", title, close),
      factsOf(task, state.secondsOf(task)),
      needs.map((need) => attentionCard(app, need, false)),
      !needs.length && errorOf(task),
      tabs("Panes of the task", names, chosen, (name) => taskLink(state.id, id, name)),
    );
    pane.hold(chosen, (life) => PANES[chosen](app, state, id, life));
  };
  for (const source of [state.updates, app.needs, route]) source.watch(signal, draw);
  every(
    signal,
    1,
    () =>
      state.tasks.get(id)?.status === "running" && app.connection.state.value === "live" && draw(),
  );

  const attributes = { class: "task", "aria-label": `Task ${id}`, tabindex: -1 };
  const sent = sentMessages(app, state.id, id, signal);
  const element = h("section", attributes, head, pane.element, sent, foot);
  queueMicrotask(() => element.focus({ preventScroll: true }));
  return element;
}

/** @param {Api.TaskStatus} task @param {number} seconds */
function factsOf(task, seconds) {
  return facts([
    ["Agent", task.agent],
    ["Escalated from", task.escalations.flatMap(({ from }) => from).join(", ") || null],
    ["Worker", task.worker],
    ["Attempts", task.attempts],
    ["Time", seconds > 0 && duration(seconds)],
    ["Tokens", tokens(task.tokens)],
    ["Cost", cost(task)],
    [
      "Commit",
      task.commit && h("span", { class: "mono", title: task.commit }, task.commit.slice(0, 8)),
    ],
    ["Checks", task.unchecked && "none"],
  ]);
}

/** @param {Api.TaskStatus} task */
function errorOf({ status, error, error_excerpt }) {
  if (!error) return null;
  if (status === "failed") return failureNotice(error.split("\n")[0], error_excerpt);
  return h("p", { class: "notice words reason", "data-state": status, tabindex: 0 }, error);
}

/** @param {App} app @param {string} run @param {Api.TaskStatus} task */
function actions({ connection }, run, { id: task, status }) {
  const effect = "The tasks that need it will not run. Its work so far is kept.";
  const words = { title: `Cancel ${task}?`, effect, verb: "Cancel the task" };
  const cancel = () => confirmAndPerform(connection, words, "cancel", { run, task });
  const retry = () => goOn(connection, run, "retry", { task });
  const drop = () => {
    const effect =
      "The run can then succeed without it and the tasks that need it. Its work is kept.";
    const words = { title: `Drop ${task}?`, effect, verb: "Drop the task" };
    confirmAndPerform(connection, words, "cancel", { run, task, drop: true });
  };
  const hasSetback = SETBACK_STATES.includes(status);
  return [
    (hasSetback || status === "dropped") && button("Retry task", retry, { "data-key": "retry" }),
    hasSetback && button("Drop task", drop, { class: "button quiet", "data-key": "drop" }),
    !FINAL_STATES.includes(status) &&
      button("Cancel task", cancel, { class: "button quiet", "data-key": "cancel" }),
  ];
}
