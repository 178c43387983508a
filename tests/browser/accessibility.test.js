// Every page, with empty, ordinary and very long content: axe's rules in both themes, a phone's
// width, and the keyboard.

import assert from "node:assert/strict";
import { test } from "node:test";
import { faultsOf, missedByTab } from "./faults.js";
import { open, press, sees } from "./rig.js";
import { filesOf, fill, LONG, ORDINARY } from "./sample.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page @param {string} content
 * @param {[name: string, address: string, ready: string, opener?: string][]} views */
async function checkViews(page, content, views) {
  const faults = [];
  for (const [name, address, ready, opener] of views) {
    await page.goto(`/#/${address}`);
    await page.locator(ready).first().waitFor();
    if (opener) {
      await page.getByRole("button", { name: opener, exact: true }).first().click();
      await page.getByRole("dialog").waitFor();
    }
    faults.push(...(await faultsOf(page, `${content}-${name}`)));
    // The other content has the same controls, or fewer, and every page has the same sidebar.
    const scope = page.locator(opener ? "dialog" : name === "runs" ? "body" : "main");
    if (content === "ordinary") faults.push(...(await missedByTab(scope, name)));
    if (opener) await page.keyboard.press("Escape");
  }
  assert.deepEqual(faults, []);
}

test("pages with nothing in them are accessible", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": "tasks.a = { run = 'true', approve = true }",
  });
  await checkViews(page, "empty", [
    ["runs", "runs", "text=No runs yet"],
    ["new-run", "runs", "text=No runs yet", "New run"],
    ["shortcuts", "runs", "text=No runs yet", "Keyboard shortcuts"],
    ["attention", "attention", "text=Nothing needs you"],
    ["agents", "agents", "text=No agent has a task"],
    ["mail", "team", "text=No mail"],
    ["chat", "team/_project/chat", "text=The chat is quiet"],
    ["queue", "team/_project/queue", "text=The queue is empty"],
    ["ideas", "team/_project/ideas", "text=No ideas yet"],
    ["not-found", "nowhere", "text=There is no such page"],
  ]);
  await project.call("run_start", { plan: "plan.toml", id: "r1" });
  await checkViews(page, "empty", [
    ["transcript", "runs/r1?task=a", ".task:has(.need) .empty"],
    ["list", "runs/r1/list?filter=nothing", "text=No task matches"],
    ["timeline", "runs/r1/timeline", "text=No task has started"],
    ["failures", "runs/r1/failures", "text=No task has failed"],
    ["costs", "runs/r1/costs", "text=No task has started"],
    ["changes", "runs/r1/changes", "text=No changes"],
    ["log", "runs/r1/log", "text=None has run"],
    ["results", "runs/r1/results", ".branch"],
    ["review", "review/r1/a", "text=No receipt yet"],
  ]);
  await project.call("cancel");
  project.commit("more.txt", "more");
  await checkViews(page, "empty", [["rebase", "runs/r1", "text=main has new commits", "Rebase"]]);
  await press(page, "Sign out");
  await sees(page, "Token");
  assert.deepEqual(await faultsOf(page, "empty-sign-in"), []);
});

for (const [content, words] of Object.entries({ ordinary: ORDINARY, long: LONG })) {
  test(`pages with ${content} content are accessible`, async (t) => {
    const { project, page } = await open(t, filesOf(words));
    const { run, reviewed, failed } = await fill(project, words);
    // The page hears of the run a moment later, and would gain controls while they are counted.
    await page.waitForFunction(() => document.title.startsWith("(2)"));
    const task = (/** @type {string} */ id, /** @type {string} */ pane) =>
      `runs/${run}?${new URLSearchParams({ task: id, pane })}`;
    project.write("plan.toml", `${filesOf(words)["plan.toml"]}\n[tasks.added]\nrun = "true"`);
    await checkViews(page, content, [
      ["runs", "runs", "table.runs"],
      ["attention", "attention", ".need"],
      ["agents", "agents", "table.sessions"],
      ["graph", `runs/${run}`, ".node"],
      ["list", `runs/${run}/list`, "[role=listitem]"],
      ["failures", `runs/${run}/failures`, ".cause"],
      ["going-on", `runs/${run}/failures`, ".cause", "Retry these 2"],
      ["timeline", `runs/${run}/timeline`, ".bar"],
      ["costs", `runs/${run}/costs`, ".by-task"],
      ["changes", `runs/${run}/changes`, ".line"],
      ["log", `runs/${run}/log`, ".log-tail"],
      ["results", `runs/${run}/results`, ".prose"],
      ["transcript", task("working", "transcript"), ".sent article"],
      ["checks", task(failed, "checks"), ".task .log-tail"],
      ["diff", task(reviewed, "diff"), ".task .line"],
      ["receipt", task(reviewed, "receipt"), "text=What orchestrate saw"],
      ["prompt", task(reviewed, "prompt"), "[data-key=Prompt]"],
      ["review", `review/${run}/${reviewed}`, ".comment-button"],
      ["request", `review/${run}/${reviewed}`, ".comment-button", "Request changes"],
      ["comment", `review/${run}/${reviewed}`, ".comment-button", "Comment on line 1"],
      ["mail", `team/${run}/mail`, "[aria-label=Mail] .post"],
      ["chat", `team/${run}/chat`, "[aria-label=Chat] .post"],
      ["queue", `team/${run}/queue`, "[aria-label=Queue] .post"],
      ["ideas", `team/${run}/ideas`, "[aria-label=Ideas] .post"],
    ]);
  });
}
