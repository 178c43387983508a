// A run's Log tab: how its final check ended, and what the checks of its branch printed.

import { h, show } from "../common/dom.js";
import { capitalized, count } from "../common/format.js";
import { loadLiveInto } from "../common/live-updates.js";
import { logTail } from "../common/widgets.js";
import { failureNotice } from "./task/details.js";

/** @import { App } from "../shell/shell.js" */
/** @import { RunState } from "./state.js" */

/** @param {App} app @param {RunState} state @param {AbortSignal} signal */
export function logView({ connection }, state, signal) {
  const [verdict, logs] = [h("div", "stack"), h("div", "stack")];
  state.updates.watch(signal, () => {
    if (state.run) show(verdict, h("h2", {}, "The final check"), finalCheck(state.run));
  });
  const load = () => connection.get("log", { run: state.id });
  const draw = (/** @type {Api.RunLogTails} */ { merge, deliver }) =>
    show(
      logs,
      h("h2", {}, "Output of the merge checks and the final check"),
      merge ? logTail(merge) : h("p", "muted", "None has run."),
      merge && h("small", {}, h("code", {}, "orchestrate logs"), " has what came before."),
      deliver && [h("h2", {}, "Output of the delivery commands"), logTail(deliver)],
      state.run?.warnings.length ? h("h2", {}, "Warnings") : null,
      state.run?.warnings.map((warning) =>
        h("p", { class: "notice words", "data-state": "waiting" }, capitalized(warning)),
      ),
    );
  loadLiveInto(logs, connection, signal, load, draw, () => state.isCheckingBranch());
  return h("div", { class: "pane stack results", tabindex: 0 }, verdict, logs);
}

/** @param {Api.LiveStatus} run */
function finalCheck({ final_check: check, is_in_final_check }) {
  if (is_in_final_check) return h("p", {}, "It is running.");
  if (!check) return h("p", "muted", "It runs when no more tasks can land.");
  if (check.failure) return failureNotice(check.failure.message, check.excerpt);
  return h(
    "p",
    {},
    check.checks ? `It passed ${count(check.checks, "command")}.` : "The plan has none.",
  );
}
