// Every page, with empty, ordinary and very long content: axe's rules in both themes, a phone's
// width, and the keyboard. With SCREENSHOTS set to a folder, it also leaves a picture of each there.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import axe from "axe-core";
import { open, press, sees } from "./rig.js";
import { filesOf, fill, LONG, ORDINARY } from "./sample.js";

/** @import { Page } from "playwright-core" */

const DESKTOP = { width: 1360, height: 850 };
const PHONE = { width: 390, height: 800 };
const SCREENS = /** @type {const} */ ([
  ["light", DESKTOP, "light"],
  ["dark", DESKTOP, "dark"],
  ["phone", PHONE, "light"],
]);

/** @param {Page} page @returns {Promise<string[]>} */
async function brokenRules(page) {
  // The page's policy refuses a script element, and does not apply to what the test evaluates.
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  /** @type {axe.AxeResults} */
  const { violations } = await page.evaluate("axe.run({ resultTypes: ['violations'] })");
  return violations.map(
    ({ id, nodes: [first] }) => `${id} at ${first.target}: ${first.failureSummary}`,
  );
}

/** The elements whose content sticks out of them sideways, or that make the page scroll that way.
 * @param {Page} page */
function overflowing(page) {
  const boxes =
    "html, main, dialog, .page, .pane, .task, .task-head, .run-header, .team-log, .card:not(.table), .notice";
  return page
    .locator(boxes)
    .evaluateAll((all) =>
      all
        .filter((it) => it.scrollWidth > it.clientWidth + 1)
        .map((it) => `too wide: ${it.localName}.${it.className}`),
    );
}

/** What reacts to a click, and cannot take the focus.
 * @param {Page} page */
function mouseOnly(page) {
  return page
    .locator("body *")
    .evaluateAll((all) =>
      all
        .filter((it) => it.onclick && !it.matches("button, a[href], dialog, [tabindex]"))
        .map((it) => `mouse only: ${it.localName}.${it.className}`),
    );
}

/** @param {Page} page @param {string} name */
async function faultsOf(page, name) {
  const faults = [];
  for (const [screen, viewport, colorScheme] of SCREENS) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await page.evaluate(
      () => new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn))),
    );
    const found = [await brokenRules(page), await overflowing(page), await mouseOnly(page)];
    faults.push(...found.flat().map((fault) => `${name}, ${screen}: ${fault}`));
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: join(folder, `${name}-${screen}.png`) });
  }
  await page.setViewportSize(DESKTOP);
  return faults;
}

/** @param {Page} page @param {string} content
 * @param {[name: string, address: string, ready: string, opener?: string][]} views */
async function checkViews(page, content, views) {
  const faults = [];
  for (const [name, address, ready, opener] of views) {
    await page.goto(`/#/${address}`);
    await page.locator(ready).first().waitFor();
    if (opener) await press(page.getByRole("main"), opener);
    if (opener) await page.getByRole("dialog").waitFor();
    faults.push(...(await faultsOf(page, `${content}-${name}`)));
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
      ["mail", `team/${run}/mail`, "[aria-label=Mail] .post"],
      ["chat", `team/${run}/chat`, "[aria-label=Chat] .post"],
      ["queue", `team/${run}/queue`, "[aria-label=Queue] .post"],
      ["ideas", `team/${run}/ideas`, "[aria-label=Ideas] .post"],
    ]);
  });
}

test("Tab reaches every control of a page, and shows where it is", async (t) => {
  const { project, page } = await open(t, filesOf(ORDINARY));
  const { run, reviewed } = await fill(project, ORDINARY);
  for (const [address, ready] of [
    ["runs", "table.runs"],
    ["attention", ".need"],
    ["agents", "table.sessions"],
    [`runs/${run}/failures?task=working`, ".sent article"],
    [`runs/${run}/costs`, ".by-task"],
    [`review/${run}/${reviewed}`, ".comment-button"],
    [`team/${run}/queue`, ".post"],
  ]) {
    await page.goto(`/#/${address}`);
    await page.locator(ready).first().waitFor();
    // The arrow keys go on from a file's first line to its others.
    const controls = page
      .locator(
        "a[href], button:not(.comment-button[tabindex='-1']), input, select, textarea, summary",
      )
      .filter({ visible: true });
    const reached = await page.evaluateHandle(() => new Set());
    const stops = (await controls.count()) + (await page.locator("[tabindex='0']").count());
    for (let presses = 0; presses <= stops + 1; presses++) {
      await page.keyboard.press("Tab");
      await reached.evaluate((all) => {
        const { activeElement } = document;
        // A box to write in shows its focus as a ring around its whole form.
        const isMarked =
          activeElement?.matches(".composer textarea") ||
          (activeElement && getComputedStyle(activeElement).outlineStyle !== "none");
        if (isMarked) all.add(activeElement);
      });
    }
    const missed = await controls.evaluateAll(
      (all, seen) => all.filter((it) => !seen.has(it)).map((it) => it.outerHTML),
      reached,
    );
    assert.deepEqual(missed, [], address);
  }
});
