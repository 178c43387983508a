// A run's Costs tab: what it has spent of its budget, on which agents and tasks, and what is left.

import { every, h, oncePerFrame, show } from "../common/dom.js";
import { cost, count, dollars, duration, number, tokens } from "../common/format.js";
import { taskLink } from "../common/router.js";
import { facts, meter, moreButton, table } from "../common/widgets.js";

/** @import { Child } from "../common/dom.js" */
/** @import { App } from "../shell/shell.js" */
/** @import { RunState } from "./state.js" */
/** @typedef {{text: string, used: number, limit: number | null}} Spend */

const TASKS_AT_ONCE = 25;

/** @param {Api.LiveStatus} run @param {number} seconds */
export function spendOf(run, seconds) {
  /** @param {string} text @param {number | null} used @param {number | null} limit
   * @param {(limit: number) => string} format @returns {Spend} */
  const against = (text, used, limit, format) => ({
    text: limit === null ? text : `${text} of ${format(limit)}`,
    used: used ?? 0,
    limit,
  });
  return {
    cost: against(cost(run), run.cost_usd, run.budget.usd, dollars),
    tokens: against(tokens(run.tokens), run.tokens, run.budget.tokens, tokens),
    time: against(duration(seconds), seconds, run.budget.seconds, duration),
  };
}

/** @param {Api.Estimate} estimate */
export function estimateText({ seconds, cost_usd }) {
  return `about ${duration(Math.ceil(seconds))}${cost_usd ? `, ${dollars(cost_usd)}` : ""}`;
}

/** @param {App} _app @param {RunState} state @param {AbortSignal} signal */
export function costsView(_app, state, signal) {
  const element = h("div", { class: "pane stack results", tabindex: 0 });
  let limit = TASKS_AT_ONCE;
  const showMore = () => {
    limit += 4 * TASKS_AT_ONCE;
    redraw();
  };
  const redraw = oncePerFrame(signal, () => {
    const { run } = state;
    if (!run) return;
    const spend = spendOf(run, state.secondsOf(run));
    const { estimate, agents, time } = run;
    const started = [...state.tasks.values()].filter((task) => task.seconds > 0).sort(dearestFirst);
    const taskRows = started.slice(0, limit).map((task) => taskRow(state, task));
    show(
      element,
      h("h2", {}, "Spent"),
      h(
        "div",
        "cards gauges",
        gauge("Cost", spend.cost, estimate?.cost_usd, dollars),
        gauge("Tokens", spend.tokens, estimate?.tokens, tokens),
        gauge("Time", spend.time, estimate?.seconds, duration),
      ),
      estimate &&
        h(
          "p",
          "muted",
          `The estimate for the ${count(estimate.tasks_left, "task")} left comes from the ${number(estimate.tasks_done)} done. `,
          "It leaves out waits for a person, and the final check.",
        ),
      h("h2", {}, "Where the time went"),
      facts([
        ["Agents", duration(time.agents)],
        ["Checks", duration(time.checks)],
        ["Setup", duration(time.setup)],
        ["Waiting", duration(time.waiting)],
        ["orchestrate", duration(time.orchestrate)],
      ]),
      run.status === "running" && h("small", {}, "These count up to the run's latest event."),
      h("h2", {}, "By agent"),
      agents.length
        ? table(
            "amounts by-agent",
            ["Agent", "Cost", "Tokens", "Landed", "For each"],
            agents.map(agentRow),
          )
        : h("p", "muted", "No agent has taken a turn."),
      h("h2", {}, "By task"),
      taskRows.length
        ? table("amounts by-task", ["Task", "Cost", "Tokens", "Time"], taskRows)
        : h("p", "muted", "No task has started."),
      moreButton(started.length - limit, "cheaper tasks", showMore),
    );
  });
  state.updates.watch(signal, redraw);
  every(signal, 1, () => state.run?.status === "running" && redraw());
  return element;
}

/** @param {Api.TaskStatus} one @param {Api.TaskStatus} other */
function dearestFirst(one, other) {
  const by = (/** @type {"cost_usd" | "tokens" | "seconds"} */ amount) =>
    (other[amount] ?? 0) - (one[amount] ?? 0);
  return by("cost_usd") || by("tokens") || by("seconds");
}

/** @param {string} name @param {Spend} spend @param {number | null | undefined} left
 * @param {(amount: number) => string} format */
function gauge(name, { text, used, limit }, left, format) {
  const willPass = limit !== null && used + (left ?? 0) > limit;
  const state = limit !== null && used >= limit ? "failed" : willPass ? "waiting" : "done";
  const notes = [
    limit === null && "No budget",
    state === "failed" && "Used up",
    left && `About ${format(left)} more`,
    state === "waiting" && "That would pass the budget",
  ];
  return h(
    "article",
    { class: "card stack tight", "data-key": name, "aria-label": name },
    h("h3", "caption", name),
    h("p", "figure", text),
    limit !== null &&
      meter(
        text,
        [
          [state, Math.min(used, limit)],
          ["pending", Math.min(left ?? 0, Math.max(limit - used, 0))],
        ],
        limit,
      ),
    h(
      "small",
      {},
      notes.filter(Boolean).map((note) => `${note}. `),
    ),
  );
}

/** @param {string} key @param {Child[]} cells */
function row(key, ...cells) {
  return h(
    "tr",
    { "data-key": key },
    cells.map((cell) => h("td", {}, cell)),
  );
}

/** @param {Api.AgentRow} agent */
function agentRow(agent) {
  const each = cost({ ...agent, cost_usd: agent.cost_per_landed_usd });
  const landed = `${number(agent.landed)} of ${number(agent.tasks)}`;
  return row(agent.agent, agent.agent, cost(agent), tokens(agent.tokens), landed, each);
}

/** @param {RunState} state @param {Api.TaskStatus} task */
function taskRow(state, task) {
  const name = h(
    "a",
    { class: "link", href: taskLink(state.id, task.id), title: task.id },
    task.label ?? task.id,
  );
  return row(task.id, name, cost(task), tokens(task.tokens), duration(state.secondsOf(task)));
}
