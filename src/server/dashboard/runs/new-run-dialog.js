// The dialog that starts a run, or continues the unfinished run of its plan.

import { ApiError } from "../common/connection.js";
import { h, show } from "../common/dom.js";
import { icon } from "../common/icons.js";
import { openFormDialog, toastResult } from "../common/overlays.js";
import { link } from "../common/router.js";
import { button, choice, field, valuesOf } from "../common/widgets.js";
import { goOnWithPlanFile } from "../run/going-on.js";
import { sourceFields } from "./new-run-sources.js";

/** @import { App } from "../shell/shell.js" */
/** @typedef {Record<string, string | undefined>} Values */

/** @param {App} app @param {string} kind Its class. */
export function newRunButton(app, kind) {
  return app.canSteer && button([icon("plus"), "New run"], () => startRun(app), { class: kind });
}

/** @param {App} app */
export function startRun({ connection }) {
  const id = h("input", { name: "id", placeholder: "Optional", autocomplete: "off" });
  const offer = h("div", "trouble");
  /** @type {Api.RunListing[]} */
  let runs = [];
  const offerToContinue = () => {
    const run = id.form && runToContinue(runs, valuesOf(id.form));
    show(offer, run && continueOrStartOver(run));
  };
  // The sidebar's list can be seconds old, and a run that it lacks would be started over unasked.
  const loadRuns = async () => {
    runs = (await connection.get("runs")).runs.reverse();
    offerToContinue();
  };
  const submit = async (/** @type {Values} */ values) => {
    await loadRuns();
    const earlier = runToContinue(runs, values);
    if (earlier && !values.earlier) {
      throw new ApiError(409, "this plan has an unfinished run\nhint: choose what to do with it");
    }
    if (earlier && values.earlier === "continue") {
      await goOnWithPlanFile(connection, earlier.id);
      return location.assign(link(["runs", earlier.id]));
    }
    // The server would continue the run that has this id, whatever its plan was.
    if (runs.some((run) => run.id === values.id?.trim())) {
      throw new ApiError(409, "a run has that id already\nhint: choose another, or give none");
    }
    const started = await connection.mutate("run_start", paramsOf(values));
    toastResult(started);
    location.assign(link(["runs", String(started.id)]));
  };
  const body = [...sourceFields(connection), field("Run id", id), offer];
  const dialog = openFormDialog("New run", "Start", body, submit, ["new run"]);
  for (const event of ["input", "change"]) dialog.addEventListener(event, offerToContinue);
  // If this fails, `submit` asks again and says why.
  loadRuns().catch(() => {});
}

/** The run of the form's plan that has its id, or with no id the plan's latest, unless that is done.
 * @param {Api.RunListing[]} runs Newest first. @param {Values} values */
function runToContinue(runs, { plan, id }) {
  const file = plan?.trim().replace(/^(\.\/)+/, "");
  const ofPlan = runs.filter((run) => run.plan_file === file);
  if (id?.trim()) return ofPlan.find((run) => run.id === id.trim());
  return ofPlan[0]?.status === "done" ? undefined : ofPlan.at(0);
}

/** @param {Api.RunListing} run */
function continueOrStartOver({ id, status, done, tasks }) {
  return choice(
    "earlier",
    `This plan has the run ${id}: ${status}, with ${done} of ${tasks} done.`,
    [
      ["continue", `Continue ${id} with the plan as it now reads`],
      ["leave", "Start over, and do every task again"],
    ],
  );
}

/** @param {Values} values */
function paramsOf({ plan, goal, prompt, id, agent, verify, earlier }) {
  const commands = verify?.split("\n").filter((line) => line.trim());
  return {
    plan: plan?.trim(),
    goal,
    prompt,
    id: id?.trim() || undefined,
    agent: agent ? [agent] : undefined,
    verify: commands?.length ? commands : undefined,
    // Without this, the id of a run that was cleaned would be mistaken for a repeated request.
    again: true,
    new: earlier === "leave" ? true : undefined,
  };
}
