// Resuming and retrying. If the plan or the base has changed, the person chooses what the run goes on with.

import { toApiError } from "../common/connection.js";
import { h } from "../common/dom.js";
import { capitalized } from "../common/format.js";
import { openFormDialog, perform, toast, toastResult } from "../common/overlays.js";
import { choice, diagnostic } from "../common/widgets.js";
import { awaitRebase } from "./rebase.js";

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
  const proceed = async (/** @type {string | undefined} */ plan) => {
    const outcome = await (plan === "edited"
      ? connection.mutate("run_reload", { run })
      : connection.mutate(method, params));
    // The dialog has told of the changes already, and only a budget is still worth a warning.
    const isHeldUp = check.used_up_budget || check.tasks_over_budget.length;
    toastResult(isHeldUp ? outcome : { ...outcome, warnings: undefined }, success);
  };
  openFormDialog(title, "Continue", explain(run, check), async ({ plan, base }) => {
    if (base !== "rebase") return proceed(plan);
    await connection.mutate("run_rebase", { run });
    toast("done", `Run ${run} is being rebased.`, "Keep this tab open, and it goes on after that.");
    // A rebase can take long, so the dialog does not wait for it.
    awaitRebase(connection, run)
      .then(async (hasMoved) => hasMoved && proceed(plan))
      .catch((error) => toast("failed", toApiError(error).message));
  });
}

/** @param {string} run @param {Api.ResumeCheck} check */
function explain(run, { plan, plan_file, plan_problem, moved_base, used_up_budget, is_live }) {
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
    moved_base && baseChoice(moved_base, is_live),
    used_up_budget &&
      h("p", { class: "notice words", "data-state": "waiting" }, capitalized(used_up_budget)),
  ];
}

/** @param {string} base @param {boolean} isLive */
function baseChoice(base, isLive) {
  const news = `${base} has new commits, which this run's tasks and checks do not see.`;
  if (isLive) return h("p", "words", `${news} You can rebase the run once it has stopped.`);
  return choice("base", news, [
    ["rebase", `Rebase the run onto ${base} first`],
    ["old", "Keep the old base"],
  ]);
}
