// Resuming and retrying. If the plan or the base has changed, the person chooses what the run goes on with.

import { h } from "../common/dom.js";
import { capitalized } from "../common/format.js";
import { openFormDialog, perform, toast, toastError, toastResult } from "../common/overlays.js";
import { choice, diagnostic } from "../common/widgets.js";
import { awaitRebase } from "./rebase.js";

/** @import { Connection } from "../common/connection.js" */

/**
 * @param {Connection} connection
 * @param {string} run
 * @param {"run_resume" | "retry"} method What to do if the run keeps its plan.
 * @param {{retry?: boolean, task?: string, like?: string}} more The method's other parameters.
 */
export async function goOn(connection, run, method, more) {
  const [params, success] = [{ run, ...more }, `Run ${run} goes on.`];
  const check = await connection.get("resume_check", { run }).catch(toastError);
  if (!check) return;
  const isPlanChanged = check.plan === "edited" || check.plan === "invalid";
  if (!isPlanChanged && !check.moved_base) return perform(connection, method, params, success);

  const proceed = async (/** @type {string | undefined} */ plan) => {
    const outcome = await (plan === "edited"
      ? reloadPlan(connection, run, more.task)
      : connection.mutate(method, params));
    // The dialog has told of the changes already, and only a budget is still worth a warning.
    const isHeldUp = check.used_up_budget || check.tasks_over_budget.length;
    toastResult(isHeldUp ? outcome : { ...outcome, warnings: undefined }, success);
  };
  const title = isPlanChanged ? "The plan has changed" : "The base has changed";
  openFormDialog(title, "Continue", explain(run, check), ({ plan, base }) =>
    base === "rebase" ? rebaseFirst(connection, run, () => proceed(plan)) : proceed(plan),
  );
}

/** For a person who has chosen the plan's file already, so that only the base is left to ask about.
 * @param {Connection} connection @param {string} run */
export async function goOnWithPlanFile(connection, run) {
  const { moved_base, plan_problem, is_live } = await connection.get("resume_check", { run });
  const proceed = async () => toastResult(await reloadPlan(connection, run), `Run ${run} goes on.`);
  // A plan with a mistake is refused at once, and not after a rebase.
  if (!moved_base || plan_problem) return proceed();
  openFormDialog("The base has changed", "Continue", baseChoice(moved_base, is_live), ({ base }) =>
    base === "rebase" ? rebaseFirst(connection, run, proceed) : proceed(),
  );
}

/** @param {Connection} connection @param {string} run
 * @param {string} [task] The one task that the person has asked to retry. */
async function reloadPlan(connection, run, task) {
  const outcome = await connection.mutate("run_reload", { run });
  if (!task) return outcome;
  // A dropped task comes back only when it is named. The edit may also have removed it.
  const detail = await connection.get("task", { run, task }).catch(() => null);
  return detail?.status === "dropped" ? connection.mutate("retry", { run, task }) : outcome;
}

/** A rebase can take long, so this returns as soon as it has started.
 * @param {Connection} connection @param {string} run @param {() => Promise<void>} proceed */
async function rebaseFirst(connection, run, proceed) {
  await connection.mutate("run_rebase", { run });
  toast("done", `Run ${run} is being rebased.`, "Keep this tab open, and it goes on after that.");
  awaitRebase(connection, run)
    .then(async (hasMoved) => hasMoved && proceed())
    .catch(toastError);
}

/** @param {string} run @param {Api.ResumeCheck} check */
function explain(run, { plan, plan_file, plan_problem, moved_base, used_up_budget, is_live }) {
  const effect = `Changed tasks are done again, and every failed, blocked or cancelled task of the
    run gets fresh attempts. If the run is going, it stops for a moment, and its tasks keep their work.`;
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
