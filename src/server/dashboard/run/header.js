// The header of a run's page: its status, and the actions on the whole run.

import { every, h, oncePerFrame, show } from "../common/dom.js";
import { capitalized, cost, count, duration, number, tokens } from "../common/format.js";
import { openFormDialog, perform, toastResult } from "../common/overlays.js";
import { link, taskLink } from "../common/router.js";
import { badge, button, checkbox, facts, field, mark, meter } from "../common/widgets.js";

/** @import { RunState } from "./state.js" */
/** @import { App } from "../shell/shell.js" */

/** @type {Api.TaskState[]} */
const METERED = ["done", "running", "waiting", "blocked", "failed", "cancelled", "skipped"];

/** @param {App} app @param {RunState} state @param {AbortSignal} signal */
export function runHeader(app, state, signal) {
  const element = h("header", "run-header");
  const draw = () => {
    const { run, tasks } = state;
    if (!run) return;
    const counts = state.counts();
    const progress = `${number(counts.get("done") ?? 0)} of ${number(tasks.size)}`;
    const title = h("div", "row title", h("h1", "clip", run.id), badge(run.status));
    const tone = { class: "notice words reason", "data-state": run.status };
    show(
      element,
      h("div", "row wrap", title, app.canSteer && h("div", "row push", actions(app, run, counts))),
      facts([
        ["Tasks done", progress],
        ["Time", duration(state.secondsOf(run))],
        ["Tokens", tokens(run.tokens)],
        ["Cost", cost(run)],
        ["Branch", run.branch],
        ["Started by", run.started_by],
      ]),
      meter(
        `${progress} done`,
        METERED.map((name) => [name, counts.get(name) ?? 0]),
        tasks.size,
      ),
      run.reason && h("p", tone, capitalized(run.reason)),
      waiting(run.id, app.needs.value?.filter((need) => need.run === run.id) ?? []),
    );
  };
  const redraw = oncePerFrame(signal, draw);
  state.updates.watch(signal, redraw);
  app.needs.watch(signal, redraw);
  every(signal, 1, () => app.connection.state.value === "live" && redraw());
  draw();
  return element;
}

/** @param {string} run @param {Api.AttentionItem[]} needs */
function waiting(run, needs) {
  if (!needs.length) return null;
  const tasks = new Set(needs.map((need) => need.task)).size;
  const [href, words] =
    tasks === 1
      ? [taskLink(run, needs[0].task), `${needs[0].task} needs you`]
      : [link(["attention"]), `${count(tasks, "task")} need you`];
  const attributes = { class: "notice row strong", "data-state": "waiting", href };
  return h("a", attributes, mark("waiting"), h("span", "grow clip", words), "Answer");
}

/** @param {App} app @param {Api.LiveStatus} run @param {Map<Api.TaskState, number>} counts */
function actions({ connection }, { id: run, status }, counts) {
  const resume = (/** @type {boolean} */ retry) =>
    perform(connection, "run_resume", { run, retry }, `Run ${run} goes on.`);
  const cancel = () => {
    const effect = h("p", {}, "Its agents stop. The work so far is kept, and you can retry later.");
    openFormDialog(`Cancel ${run}?`, "Cancel the run", effect, async () =>
      toastResult(await connection.mutate("cancel", { run })),
    );
  };
  const broadcast = () => {
    const box = h("textarea", { name: "text", rows: 4, required: true });
    const hint = "Every unfinished task takes a turn for it.";
    const body = [field("Message", box, hint), checkbox("now", "Interrupt their turns")];
    openFormDialog("Tell every task", "Send", body, async ({ text, now }) => {
      const sent = await connection.mutate("broadcast", { run, text, now: Boolean(now) });
      toastResult(sent, `Sent to ${count(sent.recipients?.length ?? 0, "task")}.`);
    });
  };
  const hasSetback = counts.has("failed") || counts.has("blocked") || counts.has("cancelled");
  const canRetry = hasSetback || status === "failed" || status === "cancelled";
  const retry = () => (status === "running" ? perform(connection, "retry", { run }) : resume(true));
  const title = "Give failed, blocked and cancelled tasks fresh attempts";
  return [
    status === "running" && button("Tell all", broadcast, { "data-key": "tell" }),
    status === "paused" && button("Resume", () => resume(false), { "data-key": "resume" }),
    canRetry && button("Retry", retry, { "data-key": "retry", title }),
    (status === "running" || status === "paused") &&
      button("Cancel run", cancel, { "data-key": "cancel" }),
  ];
}
