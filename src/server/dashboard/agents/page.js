// The Agents page: each agent's seats, health and spend, the workers, and the sessions that are open.

import { h, show } from "../common/dom.js";
import { cost, count, moment, tokens } from "../common/format.js";
import { expiryTimer, loadLive, loadLiveInto } from "../common/live-updates.js";
import { confirmAndPerform, perform } from "../common/overlays.js";
import { taskLink } from "../common/router.js";
import {
  badge,
  button,
  diagnostic,
  empty,
  errorMessage,
  facts,
  meter,
  pageHeader,
  table,
} from "../common/widgets.js";

/** @import { Child } from "../common/dom.js" */
/** @import { App } from "../shell/shell.js" */

/** @type {Record<Api.AgentState["health"], [Api.TaskState | Api.RunStatus, string]>} */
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
  const workers = workersSection(app, signal);
  const reloadAt = expiryTimer(connection, signal);
  const load = () => Promise.all([connection.get("agents"), liveSessions(app)]);
  return loadLiveInto(element, connection, signal, load, ([pool, live]) => {
    const { jobs, busy, agents } = pool;
    reloadAt(agents.map((agent) => agent.rests_until));
    const inRuns = new Map(Object.entries(pool.in_runs));
    const installed = agents.filter((agent) => agent.health !== "missing");
    const others = [...inRuns].filter(([name]) => !installed.some((agent) => agent.name === name));
    // The pool learns of a worker's agent only when that has spent something.
    const isOnWorkers = (/** @type {string} */ name) =>
      Object.hasOwn(pool.elsewhere, name) || live.some((it) => it.agent === name && it.worker);
    const cards = [
      ...installed.map((agent) => card(app, agent, jobs, inRuns.get(agent.name))),
      ...others.map(([name, use]) => otherCard(name, use, isOnWorkers(name))),
    ];
    const missing = agents.filter((agent) => agent.health === "missing").map((it) => it.name);
    const advice = ["Install one with ", h("code", {}, "orchestrate agents install claude"), "."];
    show(
      element,
      pageHeader(
        "Agents",
        `${busy} of ${count(jobs, "seat")} in use. Spend is that of all the runs on record.`,
      ),
      pool.problem &&
        h("div", { class: "notice", "data-state": "failed" }, diagnostic(pool.problem)),
      cards.length > 0 && h("div", "cards", cards),
      !cards.length &&
        !pool.problem &&
        empty("agents", "No agent is installed on this machine", advice),
      missing.length > 0 && h("p", "muted", `Not installed: ${missing.join(", ")}.`),
      workers,
      h("h2", {}, "At work now"),
      live.length
        ? table("sessions", ["Task", "Agent", "Folder"], live.map(sessionRow))
        : h("p", "muted", "No agent has a task."),
    );
  });
}

/** Asks only about running runs, since the server has to read each run that it is asked about.
 * @param {App} app */
async function liveSessions({ connection }) {
  const going = (await connection.get("runs")).runs.filter((run) => run.status === "running");
  const answers = await Promise.all(going.map(({ id }) => connection.get("sessions", { run: id })));
  return answers.flatMap(({ sessions }) => sessions).filter((session) => session.is_live);
}

/** @param {App} app @param {Api.AgentState} agent @param {number} jobs
 * @param {Api.AgentInRuns | undefined} inRuns */
function card(app, agent, jobs, inRuns) {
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
    facts([...useOf(inRuns), ["Rests until", rests_until && moment(rests_until)]]),
    trouble && h("p", { class: "notice words", "data-state": HEALTH[health][0] }, trouble),
    app.identity.role === "admin" && controls(app, agent),
  );
}

/** An agent that the daemon itself cannot start.
 * @param {string} name @param {Api.AgentInRuns} inRuns @param {boolean} isOnWorkers */
function otherCard(name, inRuns, isOnWorkers) {
  return h(
    "article",
    { class: "card stack", "data-key": name, "aria-label": name },
    h(
      "header",
      "row",
      h("h2", "grow clip", name),
      h("span", "tag", isOnWorkers ? "on workers" : "in other runs"),
    ),
    facts(useOf(inRuns)),
  );
}

/** @param {Api.AgentInRuns | undefined} inRuns @returns {[string, Child][]} */
function useOf(inRuns) {
  return [
    ["Tokens", tokens(inRuns?.tokens ?? null)],
    ["Cost", cost(inRuns ?? { cost_usd: null, cost_is_estimate: false })],
    ["Busy in a terminal's run", inRuns?.busy_outside || null],
  ];
}

/** @param {App} app @param {Api.AgentState} agent */
function controls({ connection }, { name, health }) {
  const drain = () => perform(connection, "agent_drain", { name }, `${name} takes no new task.`);
  const restart = () => {
    const effect = "It takes tasks again, in new processes. A drain or a rest ends.";
    const words = {
      title: `Restart ${name}?`,
      effect,
      verb: "Restart",
      success: `${name} is restarted.`,
    };
    confirmAndPerform(connection, words, "agent_restart", { name });
  };
  const title = "Let it finish its tasks, and give it no more";
  return h(
    "div",
    "row",
    health !== "draining" && button("Drain", drain, { title, "data-key": "drain" }),
    button("Restart", restart),
  );
}

/** Loads separately, so that an unreachable NATS server does not delay the rest of the page.
 * @param {App} app @param {AbortSignal} signal */
function workersSection(app, signal) {
  const element = h("section", "stack");
  /** @param {Api.Answers["workers"]} workforce */
  const deliver = ({ workers, warnings }) => {
    element.hidden = workers.length + warnings.length === 0;
    const rows = workers.map((worker) => workerRow(app, worker));
    show(
      element,
      h("h2", {}, "Workers"),
      rows.length > 0 && table("workers", ["Worker", "State", "Busy", "Agents", "Action"], rows),
      warnings.map((warning) => h("p", { class: "notice words", "data-state": "failed" }, warning)),
    );
  };
  element.hidden = true;
  loadLive(
    app.connection,
    signal,
    () => app.connection.get("workers"),
    deliver,
    (apiError) => {
      element.hidden = false;
      show(element, h("h2", {}, "Workers"), errorMessage(apiError));
    },
  );
  return element;
}

/** @param {App} app @param {Api.WorkerState} worker */
function workerRow({ connection, identity }, { name, state, jobs, busy, agents }) {
  const drain = () => {
    const effect = "It finishes its tasks and exits. Only its own machine can start it.";
    const words = {
      title: `Drain ${name}?`,
      effect,
      verb: "Drain",
      success: `${name} takes no new task.`,
    };
    confirmAndPerform(connection, words, "worker_drain", { name });
  };
  const offered = agents.map(({ name, health }) =>
    health === "ready" ? name : `${name} (${HEALTH[health][1].toLowerCase()})`,
  );
  const mayDrain = identity.role === "admin" && state === "ready";
  return h(
    "tr",
    { "data-key": name },
    h("td", "strong words", name),
    h("td", {}, badge(...HEALTH[state])),
    h("td", {}, `${busy} of ${jobs}`),
    h("td", "words", offered.join(", ")),
    h("td", {}, mayDrain && button("Drain", drain)),
  );
}

/** @param {Api.SessionInfo} session */
function sessionRow({ run, task, agent, worker, folder }) {
  return h(
    "tr",
    { "data-key": `${run}/${task}` },
    h(
      "td",
      {},
      h("a", { class: "strong words", href: taskLink(run, task) }, task),
      h("small", "words", run),
    ),
    h("td", {}, agent ?? "–", worker && h("small", {}, `on ${worker}`)),
    h("td", "mono muted words", folder),
  );
}
