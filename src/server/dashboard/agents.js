// The pool: each agent's seats, health and spend, and the sessions that are open.

import { h, show } from "./dom.js";
import { cost, count, moment, tokens } from "./format.js";
import { followIn } from "./live.js";
import { announce, ask, perform } from "./overlays.js";
import { taskLink } from "./router.js";
import { badge, button, empty, facts, meter, pageHeader, table } from "./widgets.js";

/** @import { App } from "./shell.js" */

/** @type {Record<Api.Agent["health"], [Api.TaskState | Api.RunState, string]>} */
const HEALTH = {
  ready: ["done", "Ready"],
  resting: ["waiting", "Resting"],
  draining: ["paused", "Draining"],
  logged_out: ["blocked", "Logged out"],
  broken: ["failed", "Broken"],
  missing: ["skipped", "Not installed"],
};

/** @param {App} app @param {AbortSignal} signal */
export function agentsPage(app, signal) {
  const { connection } = app;
  const element = h("div", "page");
  const load = () => Promise.all([connection.get("agents"), liveSessions(app)]);
  return followIn(element, connection, signal, load, ([{ jobs, busy, agents }, live]) => {
    const installed = agents.filter((agent) => agent.health !== "missing");
    const missing = agents.filter((agent) => agent.health === "missing").map((it) => it.name);
    const advice = ["Install one with ", h("code", {}, "orchestrate agents install claude"), "."];
    show(
      element,
      pageHeader(
        "Agents",
        `${busy} of ${count(jobs, "seat")} in use. Spend counts from the server's start.`,
      ),
      installed.length
        ? h(
            "div",
            "cards",
            installed.map((agent) => card(app, agent, jobs)),
          )
        : empty("agents", "No agent is installed", advice),
      missing.length > 0 && h("p", "muted", `Not installed: ${missing.join(", ")}.`),
      h("h2", {}, "At work now"),
      live.length
        ? table("sessions", ["Task", "Agent", "Folder"], live.map(sessionRow))
        : h("p", "muted", "No agent has a task."),
    );
  });
}

/** Asks only of the runs that are going, since the server reads each run that it is asked of.
 * @param {App} app */
async function liveSessions({ connection }) {
  const going = (await connection.get("runs")).runs.filter((run) => run.status === "running");
  const answers = await Promise.all(going.map(({ id }) => connection.get("sessions", { run: id })));
  return answers.flatMap(({ sessions }) => sessions).filter((session) => session.is_live);
}

/** @param {App} app @param {Api.Agent} agent @param {number} jobs */
function card(app, agent, jobs) {
  const { name, busy, idle, health, trouble, rests_until } = agent;
  const seats = agent.seats ?? jobs;
  const use = `${busy} busy and ${idle} idle, of ${count(seats, "seat")}`;
  return h(
    "article",
    { class: "card stack", "data-key": name, "aria-label": name },
    h("header", "row", h("h2", "grow clip", name), badge(...HEALTH[health])),
    h(
      "div",
      "stack tight",
      meter(
        use,
        [
          ["running", busy],
          ["pending", idle],
        ],
        seats,
      ),
      h("small", {}, use),
    ),
    facts([
      ["Tokens", tokens(agent.tokens)],
      ["Cost", cost(agent.cost_usd)],
      ["Rests until", rests_until && moment(rests_until)],
    ]),
    trouble && h("p", { class: "notice words", "data-state": HEALTH[health][0] }, trouble),
    app.identity.role === "admin" && controls(app, agent),
  );
}

/** @param {App} app @param {Api.Agent} agent */
function controls({ connection }, { name, health }) {
  const drain = () => perform(connection, "agent_drain", { name }, `${name} takes no new task.`);
  const restart = () => {
    const effect = h("p", {}, "It takes tasks again, in new processes. A drain or a rest ends.");
    ask(`Restart ${name}?`, "Restart", effect, async () =>
      announce(await connection.order("agent_restart", { name }), `${name} is restarted.`),
    );
  };
  const title = "Let it finish its tasks, and give it no more";
  return h(
    "div",
    "row",
    button("Drain", drain, { title, disabled: health === "draining" }),
    button("Restart", restart),
  );
}

/** @param {Api.Session} session */
function sessionRow({ run, task, agent, folder }) {
  return h(
    "tr",
    { "data-key": `${run}/${task}` },
    h("td", {}, h("a", { class: "strong", href: taskLink(run, task) }, task), h("small", {}, run)),
    h("td", {}, agent ?? "–"),
    h("td", "mono muted words", folder),
  );
}
