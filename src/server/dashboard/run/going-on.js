// Resuming and retrying. If the plan or the base has changed, the person chooses what the run goes on with.

import { toApiError } from "../common/connection.js";
import { h } from "../common/dom.js";
import { capitalized } from "../common/format.js";
import { openFormDialog, perform, toast, toastResult } from "../common/overlays.js";
import { choice, diagnostic } from "../common/widgets.js";

/** @import { Connection } from "../common/connection.js" */

/**
 * @param {Connection} connection
 * @param {string} run
 * @param {"run_resume" | "retry"} method What to do if the run keeps its plan.
 * @param {object} more The method's other parameters.
 */
export async function goOn(connection, run, method, more) {
  const [params, success] = [{ run, ...more }, `Run ${run} goes on.`];
  const check = await connection.get("resume_check", { run }).catch((error) => {
    toast("failed", toApiError(error).message);
  });
  if (!check) return;
  const isPlanChanged = check.plan === "edited" || check.plan === "invalid";
  if (!isPlanChanged && !check.moved_base) return perform(connection, method, params, success);

  const title = isPlanChanged ? "The plan has changed" : "The base has changed";
  openFormDialog(title, "Continue", explain(run, check), async ({ plan }) => {
    const outcome = await (plan === "edited"
      ? connection.mutate("run_reload", { run })
      : connection.mutate(method, params));
    // The dialog has told of the changes already, and only a budget is still worth a warning.
    const isHeldUp = check.used_up_budget || check.tasks_over_budget.length;
    toastResult(isHeldUp ? outcome : { ...outcome, warnings: undefined }, success);
  });
}

/** @param {string} run @param {Api.ResumeCheck} check */
function explain(run, { plan, plan_file, plan_problem, moved_base, used_up_budget }) {
  const effect = `Changed tasks are done again, and all that failed get fresh attempts.
    If the run is going, it stops for a moment, and its tasks keep their work.`;
  return [
    plan === "edited" &&
      choice("plan", `${plan_file} has been edited since ${run} read it.`, [
        ["edited", "Continue this run with the edited plan"],
        ["old", "Keep the old plan"],
      ]),
    plan === "edited" && h("small", {}, effect),
    plan_problem && h("p", "words", `${plan_file} has a mistake, so the run keeps its old plan.`),
    plan_problem && h("div", { class: "notice", "data-state": "failed" }, diagnostic(plan_problem)),
    moved_base &&
      h(
        "p",
        "words",
        `${moved_base} has new commits, which this run's tasks and checks do not see.`,
      ),
    used_up_budget &&
      h("p", { class: "notice words", "data-state": "waiting" }, capitalized(used_up_budget)),
  ];
}
