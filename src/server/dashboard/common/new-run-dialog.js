// The dialog that starts a run.

import { ApiError } from "./connection.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { openFormDialog } from "./overlays.js";
import { link } from "./router.js";
import { button, checkbox, field, option } from "./widgets.js";

/** @import { App } from "../shell/shell.js" */

/** @param {App} app @param {string} kind Its class. */
export function newRunButton(app, kind) {
  return app.canSteer && button([icon("plus"), "New run"], () => startRun(app), { class: kind });
}

/** @param {App} app */
export function startRun({ connection, runs }) {
  const plans = h("datalist", { id: "plans" });
  const plan = h("input", { name: "plan", required: true, list: "plans", autocomplete: "off" });
  const agent = h("select", { name: "agent" }, option("", "The default"));
  const words = (/** @type {string} */ name) => h("textarea", { name, rows: 4, required: true });
  const planFields = h(
    "fieldset",
    "stack",
    field("Plan file", plan, "Its path in the project."),
    plans,
    checkbox("new", "Start over, even if this plan has an unfinished run"),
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
    const attributes = { type: "radio", name: "source", checked: chosen[0] === planFields };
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

  const id = field(
    "Run id",
    h("input", { name: "id", placeholder: "Optional", autocomplete: "off" }),
  );
  openFormDialog("New run", "Start", [sources, ...fieldsets, id], async (values) => {
    // Reject an id that is in use, since the server would continue that run.
    if (runs.value?.some((run) => run.id === values.id.trim())) {
      throw new ApiError(409, "a run has that id already\nhint: choose another, or give none");
    }
    const started = await connection.mutate("run_start", paramsOf(values));
    location.hash = link(["runs", String(started.id)]);
  });

  // These only suggest, so the form works without them.
  connection.get("plans").then(
    (answer) => {
      plans.append(...answer.plans.map((path) => option(path)));
      // A browser suggests only what matches the text, which would hide the other plans.
      if (answer.plans.length === 1) plan.value ||= answer.plans[0];
      plan.placeholder = answer.plans[0] ?? "plan.toml";
    },
    () => {},
  );
  connection.get("agents").then(
    ({ agents }) =>
      agent.append(...agents.filter((it) => it.health !== "missing").map((it) => option(it.name))),
    () => {},
  );
}

/** @param {Record<string, string | undefined>} values */
function paramsOf({ plan, goal, prompt, id, agent, verify, new: startsOver }) {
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
    new: startsOver ? true : undefined,
  };
}
