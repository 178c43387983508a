// The panel of one task: its status, its open requests, its panes, and a box to write to it.

import { attentionCard } from "../../attention/page.js";
import { every, h, Slot, show } from "../../common/dom.js";
import { cost, duration, tokens } from "../../common/format.js";
import { icon } from "../../common/icons.js";
import { loadLiveInto } from "../../common/live-updates.js";
import { openFormDialog, perform, toastResult } from "../../common/overlays.js";
import { link, route, taskLink } from "../../common/router.js";
import {
  badge,
  button,
  checkbox,
  empty,
  facts,
  form,
  messageBox,
  submitButton,
  tabs,
} from "../../common/widgets.js";
import { diffView } from "../diff.js";
import { checks, promptPane, receipt } from "./details.js";
import { transcriptView } from "./transcript.js";

/** @import { Child } from "../../common/dom.js" */
/** @import { RunState } from "../state.js" */
/** @import { App } from "../../shell/shell.js" */
/** @typedef {(app: App, state: RunState, id: string, signal: AbortSignal) => HTMLElement} Pane */

const FINAL_STATES = ["done", "failed", "skipped", "cancelled"];
const RETRYABLE_STATES = ["failed", "blocked", "cancelled"];

/** @type {Record<string, Pane>} */
const PANES = {
  transcript: transcriptView,
  checks: recordPane(checks),
  diff: diffView,
  receipt: recordPane(receipt),
  prompt: recordPane(promptPane),
};

/** @param {(task: Api.TaskDetail, run: string) => Child} render @returns {Pane} */
function recordPane(render) {
  return ({ connection }, { id: run }, task, signal) => {
    const element = h("div", { class: "pane stack", tabindex: 0 });
    const load = () => connection.get("task", { run, task });
    return loadLiveInto(element, connection, signal, load, (detail) =>
      show(element, render(detail, run)),
    );
  };
}

/** @param {App} app @param {RunState} state @param {string} id @param {AbortSignal} signal */
export function taskPanel(app, state, id, signal) {
  const head = h("div", "task-head");
  const pane = new Slot(h("div", "task-pane"), signal);
  const foot = h("div", "task-foot");
  const draw = () => {
    const task = state.tasks.get(id);
    const close = h(
      "a",
      {
        class: "button quiet square",
        href: link(route.value.path),
        "aria-label": "Close the task",
      },
      icon("close"),
    );
    show(foot, task && app.canSteer && composer(app, state.id, task));
    if (!task) {
      show(head, h("header", "row", h("h2", "grow clip", id), close));
      return pane.hold("", () => empty("cancelled", "No such task", "The plan may have changed."));
    }
    const names = Object.keys(PANES);
    const chosen = names.find((name) => name === route.value.query.get("pane")) ?? names[0];
    const needs =
      app.needs.value?.filter((need) => need.run === state.id && need.task === id) ?? [];
    const canCancel = app.canSteer && !FINAL_STATES.includes(task.status);
    show(
      head,
      h(
        "header",
        "row",
        h("h2", { class: "clip", title: id }, id),
        badge(task.status),
        h("span", "grow"),
        app.canSteer &&
          RETRYABLE_STATES.includes(task.status) &&
          button(
            "Retry task",
            () => perform(app.connection, "retry", { run: state.id, task: id }),
            { "data-key": "retry" },
          ),
        canCancel &&
          button("Cancel task", () => cancel(app, state.id, id), { class: "button quiet" }),
        close,
      ),
      factsOf(task, state.secondsOf(task)),
      needs.map((need) => attentionCard(app, need, false)),
      task.error &&
        !needs.length &&
        h("p", { class: "notice words reason", "data-state": task.status }, task.error),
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
  const element = h("section", attributes, head, pane.element, foot);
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

/** @param {App} app @param {string} run @param {string} task */
function cancel({ connection }, run, task) {
  const effect = h("p", {}, "The tasks that need it will not run. Its work so far is kept.");
  openFormDialog(`Cancel ${task}?`, "Cancel the task", effect, async () =>
    toastResult(await connection.mutate("cancel", { run, task })),
  );
}

/** @param {App} app @param {string} run @param {Api.TaskStatus} task */
function composer({ connection }, run, { id: task, status, agent, can_hear }) {
  const hasEnded = FINAL_STATES.includes(status);
  // A task that never started has no session to go on with.
  if (!can_hear || (hasEnded && !agent)) return null;
  const send = (/** @type {Record<string, string>} */ { text, now }) => {
    const params = { run, task, text, now: Boolean(now), follow_up: hasEnded };
    return perform(connection, "send", params, `Sent to ${task}.`);
  };
  const hint = hasEnded
    ? "The task goes on. New work is checked and landed."
    : "It is read when the turn ends.";
  return form(
    "composer",
    send,
    messageBox("Message to the task", hasEnded ? "Ask for more work…" : `Write to ${task}…`),
    h(
      "div",
      "row",
      h("small", "grow", hint),
      status === "running" && checkbox("now", "Interrupt"),
      submitButton(hasEnded ? "Follow up" : "Send"),
    ),
  );
}
