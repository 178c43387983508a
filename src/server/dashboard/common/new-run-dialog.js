// The dialog that starts a run.

import { ApiError } from "./connection.js";
import { h, show } from "./dom.js";
import { icon } from "./icons.js";
import { openFormDialog, toastResult } from "./overlays.js";
import { link } from "./router.js";
import { button, choice, field, option } from "./widgets.js";

/** @import { App } from "../shell/shell.js" */

/** @param {App} app @param {string} kind Its class. */
export function newRunButton(app, kind) {
  return app.canSteer && button([icon("plus"), "New run"], () => startRun(app), { class: kind });
}

/** @param {App} app */
export function startRun({ connection }) {
  const plans = h("datalist", { id: "plans" });
  const plan = h("input", { name: "plan", required: true, list: "plans", autocomplete: "off" });
  const agent = h("select", { name: "agent" }, option("", "The default"));
  const words = (/** @type {string} */ name) => h("textarea", { name, rows: 4, required: true });
  const planFields = h(
    "fieldset",
    "stack",
    field("Plan file", plan, "Its path in the project."),
    plans,
  );
  const [goalFields, promptFields] = [
    field("What should be achieved?", words("goal"), "A planner splits it into tasks."),
    field("What should the agent do?", words("prompt"), "It becomes a run of one task."),
  ].map((child) => h("fieldset", {}, child));
  const agentFields = h(
    "fieldset",
    "stack",
    field(
      "Checks",
      h("textarea", { name: "verify", class: "mono", rows: 2, placeholder: "cargo test" }),
      "One command a line. Without any, the work lands unchecked.",
    ),
    field("Agent", agent),
  );
  const fieldsets = [planFields, goalFields, promptFields, agentFields];
  const use = (/** @type {HTMLElement[]} */ chosen) => {
    for (const fields of fieldsets) fields.hidden = fields.disabled = !chosen.includes(fields);
  };
  /** @param {string} label @param {HTMLElement[]} chosen */
  const source = (label, ...chosen) => {
    const checked = chosen[0] === planFields;
    const attributes = { type: "radio", name: "source", value: label, checked };
    return h("label", {}, h("input", { ...attributes, onchange: () => use(chosen) }), label);
  };
  const sources = h(
    "div",
    { class: "segments", role: "radiogroup", "aria-label": "Start from" },
    source("Plan", planFields),
    source("Goal", goalFields, agentFields),
    source("Prompt", promptFields, agentFields),
  );
  use([planFields]);

  const id = h("input", { name: "id", placeholder: "Optional", autocomplete: "off" });
  const offer = h("div", "trouble");
  /** @type {Api.RunListing[]} */
  let runs = [];
  // The sidebar's list can be seconds old, and a run that it lacks would be started over unasked.
  const loadRuns = async () => {
    runs = (await connection.get("runs")).runs;
  };
  const earlierRun = () =>
    planFields.disabled ? undefined : runToContinue(runs, plan.value, id.value.trim());
  const offerToContinue = () => {
    const run = earlierRun();
    show(offer, run && continueOrStartOver(run));
  };
  const start = async (/** @type {Record<string, string>} */ values) => {
    await loadRuns();
    const earlier = earlierRun();
    if (earlier && !values.earlier) {
      offerToContinue();
      throw new ApiError(409, "this plan has an unfinished run\nhint: choose what to do with it");
    }
    const continues = earlier && values.earlier === "continue";
    // The server would continue the run that has this id, whatever its plan was.
    if (!continues && runs.some((run) => run.id === values.id.trim())) {
      throw new ApiError(409, "a run has that id already\nhint: choose another, or give none");
    }
    const started = await (continues
      ? connection.mutate("run_reload", { run: earlier.id })
      : connection.mutate("run_start", paramsOf(values)));
    toastResult(started);
    location.hash = link(["runs", String(started.id)]);
  };
  const body = [sources, ...fieldsets, field("Run id", id), offer];
  const dialog = openFormDialog("New run", "Start", body, start, ["new run"]);
  for (const event of ["input", "change"]) dialog.addEventListener(event, offerToContinue);

  // These only suggest, so the form works without them.
  loadRuns().then(offerToContinue, () => {});
  connection.get("plans").then(
    (answer) => {
      plans.append(...answer.plans.map((path) => option(path)));
      // A browser suggests only what matches the text, which would hide the other plans.
      if (answer.plans.length === 1) plan.value ||= answer.plans[0];
      plan.placeholder = answer.plans[0] ?? "plan.toml";
      offerToContinue();
    },
    () => {},
  );
  connection.get("agents").then(
    ({ agents }) =>
      agent.append(...agents.filter((it) => it.health !== "missing").map((it) => option(it.name))),
    () => {},
  );
}

/** The run of this plan that has the id, or with no id its latest, if that is unfinished.
 * @param {Api.RunListing[]} runs @param {string} plan @param {string} id */
function runToContinue(runs, plan, id) {
  const ofPlan = runs.filter((run) => run.plan_file === plan.trim().replace(/^(\.\/)+/, ""));
  if (id) return ofPlan.find((run) => run.id === id);
  return ofPlan.slice(0, 1).find((run) => run.status !== "done" && run.status !== "cancelled");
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

/** @param {Record<string, string | undefined>} values */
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
