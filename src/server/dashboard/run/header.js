// The header of a run's page: its status, and the actions on the whole run.

import { every, h, oncePerFrame, show } from "../common/dom.js";
import { capitalized, count, number } from "../common/format.js";
import { loadLive } from "../common/live-updates.js";
import { confirmAndPerform, openFormDialog, toastResult } from "../common/overlays.js";
import { link, taskLink } from "../common/router.js";
import { badge, button, checkbox, facts, field, mark, meter } from "../common/widgets.js";
import { estimateText, spendOf } from "./costs.js";
import { goOn } from "./going-on.js";
import { openRebaseDialog, rebaseNotice } from "./rebase.js";

/** @import { RunState } from "./state.js" */
/** @import { App } from "../shell/shell.js" */

/** @type {Api.TaskState[]} */
const METERED = [
  "done",
  "running",
  "waiting",
  "blocked",
  "failed",
  "cancelled",
  "dropped",
  "skipped",
];

/** @param {App} app @param {RunState} state @param {AbortSignal} signal */
export function runHeader(app, state, signal) {
  const element = h("header", "run-header");
  /** @type {string | null} */
  let movedBase = null;
  const draw = () => {
    const { run, tasks } = state;
    if (!run) return;
    const counts = state.counts();
    const progress = `${number(counts.get("done") ?? 0)} of ${number(tasks.size)}`;
    const title = h("div", "row title", h("h1", "words", run.id), badge(run.status));
    const tone = { class: "notice words reason", "data-state": run.status, tabindex: 0 };
    const setbacks = failureNotices(run, counts.get("failed") ?? 0);
    const isExplained = run.status === "failed" && setbacks.some(Boolean);
    const spend = spendOf(run, state.secondsOf(run));
    show(
      element,
      h(
        "div",
        "row wrap",
        title,
        app.canSteer && h("div", "row wrap push", actions(app, run, counts)),
      ),
      facts([
        ["Round", run.round],
        ["Tasks done", progress],
        ["Time", spend.time.text],
        ["Cost", spend.cost.text],
        ["Left", run.estimate && estimateText(run.estimate)],
        ["Tokens", spend.tokens.text],
        ["Branch", run.branch],
        ["Started by", run.started_by],
      ]),
      meter(
        `${progress} done`,
        METERED.map((name) => [name, counts.get(name) ?? 0]),
        tasks.size,
      ),
      run.reason && !isExplained && h("p", tone, capitalized(run.reason)),
      run.is_in_final_check &&
        noticeLink(
          "running",
          link(["runs", run.id, "log"]),
          "The final check is running",
          "Output",
        ),
      setbacks,
      rebaseNotice(app, run, movedBase),
      waiting(run.id, app.needs.value?.filter((need) => need.run === run.id) ?? []),
    );
  };
  const redraw = oncePerFrame(signal, draw);
  // Only git can tell that the base has moved, so the run's own updates do not say it.
  const check = async () =>
    app.canSteer && state.run?.status !== "running"
      ? app.connection.get("resume_check", { run: state.id })
      : null;
  const noteBase = (/** @type {Api.ResumeCheck | null} */ answer) => {
    movedBase = answer?.moved_base ?? null;
    redraw();
  };
  loadLive(app.connection, signal, check, noteBase, () => noteBase(null));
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
  return noticeLink("waiting", href, words, "Answer");
}

/** @param {Api.LiveStatus} run @param {number} failed */
function failureNotices({ id, final_check }, failed) {
  const [causes, log] = ["failures", "log"].map((tab) => link(["runs", id, tab]));
  return [
    failed > 0 && noticeLink("failed", causes, `${count(failed, "task")} failed`, "See why"),
    final_check?.failure && noticeLink("failed", log, "The final check failed", "Output"),
  ];
}

/** @param {Api.TaskState} state @param {string} href @param {string} words @param {string} action */
function noticeLink(state, href, words, action) {
  const attributes = { class: "notice row strong", "data-state": state, "data-key": action, href };
  return h(
    "a",
    attributes,
    mark(state),
    h("span", "grow words", words),
    h("span", "fixed", action),
  );
}

/** @param {App} app @param {Api.LiveStatus} run @param {Map<Api.TaskState, number>} counts */
function actions({ connection }, { id: run, status, base, rebase }, counts) {
  const resume = (/** @type {boolean} */ retry) => goOn(connection, run, "run_resume", { retry });
  const cancel = () => {
    const effect = "Its agents stop. The work so far is kept, and you can retry later.";
    const words = { title: `Cancel ${run}?`, effect, verb: "Cancel the run" };
    confirmAndPerform(connection, words, "cancel", { run });
  };
  const broadcast = () => {
    const box = h("textarea", { name: "text", rows: 4, required: true });
    const hint = "Every unfinished task takes a turn for it.";
    const body = [field("Message", box, hint), checkbox("now", "Interrupt their turns")];
    const send = async (/** @type {Record<string, string>} */ { text, now }) => {
      const sent = await connection.mutate("broadcast", { run, text, now: Boolean(now) });
      toastResult(sent, `Sent to ${count(sent.recipients?.length ?? 0, "task")}.`);
    };
    openFormDialog("Tell every task", "Send", body, send, ["broadcast", run]);
  };
  const hasSetback = counts.has("failed") || counts.has("blocked") || counts.has("cancelled");
  const canRetry = hasSetback || status === "failed" || status === "cancelled";
  const retry = () => (status === "running" ? goOn(connection, run, "retry", {}) : resume(true));
  const title = "Give failed, blocked and cancelled tasks fresh attempts";
  return [
    status === "running" && button("Tell all", broadcast, { "data-key": "tell" }),
    status === "paused" &&
      !rebase &&
      button("Resume", () => resume(false), { "data-key": "resume" }),
    canRetry && !rebase && button("Retry", retry, { "data-key": "retry", title }),
    status !== "running" &&
      base &&
      !rebase &&
      button("Rebase", () => openRebaseDialog(connection, run), { "data-key": "rebase" }),
    (status === "running" || status === "paused") &&
      button("Cancel run", cancel, { "data-key": "cancel" }),
  ];
}
