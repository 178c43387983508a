// The fields of the New run dialog that say what a run starts from: a plan, a goal or a prompt.

import { h } from "../common/dom.js";
import { field, option } from "../common/widgets.js";

/** @import { Connection } from "../common/connection.js" */

/** Only the fields of the chosen source are shown, and only those are among the form's values.
 * @param {Connection} connection */
export function sourceFields(connection) {
  const plan = planFields(connection);
  const goal = wordsField("goal", "What should be achieved?", "A planner splits it into tasks.");
  const prompt = wordsField("prompt", "What should the agent do?", "It becomes a run of one task.");
  const agent = agentFields(connection);
  const fieldsets = [plan, goal, prompt, agent];
  const use = (/** @type {HTMLElement[]} */ chosen) => {
    for (const fields of fieldsets) fields.hidden = fields.disabled = !chosen.includes(fields);
  };
  /** @param {string} label @param {HTMLElement[]} chosen */
  const source = (label, ...chosen) => {
    const attributes = { type: "radio", name: "source", value: label, checked: chosen[0] === plan };
    return h("label", {}, h("input", { ...attributes, onchange: () => use(chosen) }), label);
  };
  const sources = h(
    "div",
    { class: "segments", role: "radiogroup", "aria-label": "Start from" },
    source("Plan", plan),
    source("Goal", goal, agent),
    source("Prompt", prompt, agent),
  );
  use([plan]);
  return [sources, ...fieldsets];
}

/** @param {Connection} connection */
function planFields(connection) {
  const suggestions = h("datalist", { id: "plans" });
  const input = h("input", { name: "plan", required: true, list: "plans", autocomplete: "off" });
  const suggest = (/** @type {Api.Answers["plans"]} */ { plans }) => {
    suggestions.append(...plans.map((path) => option(path)));
    // A browser suggests only what matches the text, which would hide the other plans.
    if (plans.length === 1) input.value ||= plans[0];
    input.placeholder = plans[0] ?? "plan.toml";
    input.dispatchEvent(new Event("change", { bubbles: true }));
  };
  // A path can be typed without suggestions.
  connection.get("plans").then(suggest, () => {});
  const hint = "Its path in the project.";
  return h("fieldset", "stack", field("Plan file", input, hint), suggestions);
}

/** @param {string} name @param {string} label @param {string} hint */
function wordsField(name, label, hint) {
  return h("fieldset", {}, field(label, h("textarea", { name, rows: 4, required: true }), hint));
}

/** @param {Connection} connection */
function agentFields(connection) {
  const checks = h("textarea", {
    name: "verify",
    class: "mono",
    rows: 2,
    placeholder: "cargo test",
  });
  const select = h("select", { name: "agent" }, option("", "The default"));
  const offer = (/** @type {Api.Answers["agents"]} */ { agents }) =>
    select.append(...agents.filter((it) => it.health !== "missing").map((it) => option(it.name)));
  // The default agent needs no list.
  connection.get("agents").then(offer, () => {});
  return h(
    "fieldset",
    "stack",
    field("Checks", checks, "One command a line. Without any, the work lands unchecked."),
    field("Agent", select),
  );
}
