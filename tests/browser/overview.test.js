// What a supervisor sees at a glance: the agents, the costs, and what needs a person.

import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "./browser.js";
import { hold } from "./project.js";
import {
  node,
  open,
  press,
  reads,
  runIs,
  sees,
  startRun,
  visit,
  withoutChangeNotices,
} from "./rig.js";

test("an agent stops resting on its card, though no run says so", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.a]\nprompt = "Work."`,
    "script.toml": `[[turn]]\nsteps = [{ error = { code = -32603, message = "API Error: 429 rate limit" } }]`,
  });
  await visit(page, "Agents");
  await project.call("run_start", { plan: "plan.toml" });
  const card = page.getByRole("article", { name: "scripted" });
  await sees(card, "Resting");
  await project.call("cancel");
  await sees(card, "Ready");
});

test("an agent's card counts a run that a terminal owns", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.a]\nprompt = "Work."`,
    "script.toml": `[[turn]]\nsteps = [${hold("a")}, { write = "a", text = "." }, { tokens = 5, usd = 1.25 }]`,
  });
  await visit(page, "Agents");
  const run = project.orchestrate("run", "plan.toml");
  const card = page.getByRole("article", { name: "scripted" });
  // The run would otherwise outlive a test that fails.
  await sees(card, "Busy in a terminal's run").finally(() => {
    project.release("a");
    return run;
  });
  await sees(card, "$1.25");
});

test("a task that waits for a drained agent needs a person", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.a]\nprompt = "Work."`,
    "script.toml": `[[turn]]\nsteps = [{ write = "a", text = "." }]`,
  });
  await project.call("agent_drain", { name: "scripted" });
  await startRun(project, page);
  await visit(page, /^Needs you/);
  await press(page.getByRole("article", { name: "a: Its agent is drained" }), "Restart scripted");
  await sees(page, "Nothing needs you");
  await page.goBack();
  await runIs(page, "Done");
});

test("spend is shown against the budget, by agent and by task, with an estimate of the rest", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `budget.usd = 5
      [tasks]
      cheap.prompt = "Work."
      dear.prompt = "Work."
      gated = { prompt = "Work.", approve = true }`,
    "script.toml": `[[turn]]
      task = "dear"
      steps = [{ write = "{task}", text = "." }, { tokens = 300, usd = 3.0 }]
      [[turn]]
      steps = [{ write = "{task}", text = "." }, { tokens = 100, usd = 1.0 }]`,
  });
  await startRun(project, page, "/costs");
  await sees(page.locator(".run-header"), "2 of 3");
  await sees(page.locator(".run-header"), "$4.00 of $5.00");
  await sees(
    page.getByRole("article", { name: "Cost" }),
    "About $2.00 more. That would pass the budget.",
  );
  await reads(page.locator(".by-agent td:nth-child(-n+3)"), ["scripted", "$4.00", "400"]);
  await reads(page.locator(".by-task td:nth-child(-n+2)"), ["dear", "$3.00", "cheap", "$1.00"]);

  await project.call("cancel");
  await visit(page, "Runs");
  await page.setViewportSize({ width: 390, height: 800 });
  await withoutChangeNotices(page);
  const row = page.getByRole("row", { name: "r1" });
  await sees(row, "$4.00");
  await sees(row, "Not merged");
  project.git("merge", "--quiet", "orchestrate/r1");
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await sees(row, /^Merged/);
});

test("the title counts what waits, and a notification comes only to one who has asked", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks]
      first = { run = "true", approve = true }
      second = { run = "true", approve = true, needs = "first" }`,
  });
  // Headless Chromium shows no notification, and its page always has the focus.
  /** @type {string[]} */
  const shown = [];
  await page.exposeFunction("noteShown", (/** @type {string} */ title) => shown.push(title));
  await page.addInitScript(`
    document.hasFocus = () => false;
    window.Notification = class {
      static permission = "granted";
      static requestPermission = async () => "granted";
      constructor(title) { noteShown(title); }
    };`);
  await page.reload();
  await sees(page, "No runs yet");
  await startRun(project, page);
  await page.waitForFunction(() => document.title === "(1) r1 · orchestrate");

  await press(page, "Notify me");
  await page.getByRole("button", { name: "Notify me", pressed: true }).waitFor();
  await project.call("approve", { task: "first" });
  await node(page, "second", "waiting").waitFor();
  await sees(page, "second needs you");
  await project.call("approve", { task: "second" });
  await page.locator(".sidebar").getByLabel("done").waitFor();
  await page.waitForFunction(() => document.title === "r1 · orchestrate");
  assert.deepEqual(shown, ["second needs you", "Run r1: done"]);

  await withoutChangeNotices(page);
  await page.locator(".sidebar").getByLabel("done").waitFor();
  project.write("short.toml", "tasks.a.run = 'true'");
  await project.orchestrate("run", "short.toml", "--id", "unseen");
  await page.evaluate(() => dispatchEvent(new Event("focus")));
  await until("the run that was never seen going is told of", () => shown.length > 2);
  assert.deepEqual(shown.slice(2), ["Run unseen: done"]);
});
