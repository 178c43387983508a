// The Agents page: each agent's seats, health and spend, the workers, and the sessions that are open.

import { h, show } from "../common/dom.js";
import { cost, count, moment, tokens } from "../common/format.js";
import { loadLive, loadLiveInto } from "../common/live-updates.js";
import { openFormDialog, perform, toastResult } from "../common/overlays.js";
import { taskLink } from "../common/router.js";
import {
  badge,
  button,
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
  const load = () => Promise.all([connection.get("agents"), liveSessions(app)]);
  return loadLiveInto(element, connection, signal, load, ([pool, live]) => {
    const { jobs, busy, agents, elsewhere } = pool;
    const cards = [
      ...agents.filter((agent) => agent.health !== "missing").map((it) => card(app, it, jobs)),
      ...Object.entries(elsewhere).map(([name, usage]) => remoteCard(name, usage)),
    ];
    const missing = agents.filter((agent) => agent.health === "missing").map((it) => it.name);
    const advice = ["Install one with ", h("code", {}, "orchestrate agents install claude"), "."];
    show(
      element,
      pageHeader(
        "Agents",
        `${busy} of ${count(jobs, "seat")} in use. Spend counts from the server's start.`,
      ),
      pool.problem && h("pre", { class: "notice block", "data-state": "failed" }, pool.problem),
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

/** @param {App} app @param {Api.AgentState} agent @param {number} jobs */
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
    facts([...spendOf(agent), ["Rests until", rests_until && moment(rests_until)]]),
    trouble && h("p", { class: "notice words", "data-state": HEALTH[health][0] }, trouble),
    app.identity.role === "admin" && controls(app, agent),
  );
}

/** @param {string} name @param {Api.Usage} usage */
function remoteCard(name, usage) {
  return h(
    "article",
    { class: "card stack", "data-key": name, "aria-label": name },
    h("header", "row", h("h2", "grow clip", name), h("span", "tag", "on workers")),
    facts(spendOf(usage)),
  );
}

/** @param {Api.Usage} usage @returns {[string, Child][]} */
function spendOf(usage) {
  return [
    ["Tokens", tokens(usage.tokens)],
    ["Cost", cost(usage)],
  ];
}

/** @param {App} app @param {Api.AgentState} agent */
function controls({ connection }, { name, health }) {
  const drain = () => perform(connection, "agent_drain", { name }, `${name} takes no new task.`);
  const restart = () => {
    const effect = h("p", {}, "It takes tasks again, in new processes. A drain or a rest ends.");
    openFormDialog(`Restart ${name}?`, "Restart", effect, async () =>
      toastResult(await connection.mutate("agent_restart", { name }), `${name} is restarted.`),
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
    const effect = h(
      "p",
      {},
      "It finishes its tasks and exits. Only its own machine can start it.",
    );
    openFormDialog(`Drain ${name}?`, "Drain", effect, async () =>
      toastResult(await connection.mutate("worker_drain", { name }), `${name} takes no new task.`),
    );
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
    h("td", {}, h("a", { class: "strong", href: taskLink(run, task) }, task), h("small", {}, run)),
    h("td", {}, agent ?? "–", worker && h("small", {}, `on ${worker}`)),
    h("td", "mono muted words", folder),
  );
}
