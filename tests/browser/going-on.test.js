// Retrying and resuming, when the plan, the base or the budget is not what it was.

import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "./browser.js";
import { node, open, press, runIs, sees, startRun, visit } from "./rig.js";

/** @import { Page } from "playwright-core" */

const planWith = (/** @type {string} */ command) =>
  `[tasks.good]\nrun = "true"\n[tasks.bad]\nrun = "${command}"\nretries = 0`;

/** @param {Page} page */
function focusIsInThePage(page) {
  return page.waitForFunction(() => document.activeElement?.closest("main"));
}

test("Retry says that the plan has changed, and continues the run with it", async (t) => {
  const { project, page } = await open(t, { "plan.toml": planWith("false") });
  await startRun(project, page);
  await runIs(page, "Failed");

  project.write("plan.toml", "[tasks.bad]\nrnu = 'true'");
  await press(page, "Retry");
  await sees(page.getByRole("dialog"), "has a mistake, so the run keeps its old plan");
  await page.keyboard.press("Escape");

  project.commit("plan.toml", planWith("touch mended"));
  await press(page, "Retry");
  const dialog = page.getByRole("dialog", { name: "The plan has changed" });
  await sees(dialog, "every failed, blocked or cancelled task");
  await press(page, "Continue");
  await runIs(page, "Done");
  await focusIsInThePage(page);
  assert.equal(project.git("diff", "--name-only", "main...orchestrate/r1"), "mended");
  assert.equal((await project.call("task", { task: "good" })).attempts, 1);
});

test("New run lets the person choose between continuing and starting over", async (t) => {
  const { project, page } = await open(t, { "plan.toml": planWith("false") });
  await startRun(project, page);
  await runIs(page, "Failed");
  /** @param {string} id @param {RegExp} choice */
  const start = async (id, choice) => {
    await press(page, "New run");
    await page.getByLabel("Plan file").fill("plan.toml");
    await page.getByLabel("Run id").fill(id);
    await page.getByRole("radio", { name: choice }).check();
    await press(page, "Start");
  };

  project.commit("plan.toml", planWith("exit 2"));
  await start("r1", /^Start over/);
  await sees(page.getByRole("dialog"), "A run has that id already");
  await page.keyboard.press("Escape");
  await start("", /^Start over/);
  await page.getByRole("heading", { name: "plan-1" }).waitFor();
  await focusIsInThePage(page);
  await runIs(page, "Failed");

  project.commit("plan.toml", planWith("true"));
  await start("r1", /^Continue r1/);
  await page.getByRole("heading", { name: "r1" }).waitFor();
  await runIs(page, "Done");
  assert.equal((await project.call("runs")).runs.length, 2);
});

test("New run offers to continue a cancelled run, and asks about its base", async (t) => {
  const { project, page } = await open(t, {
    "check.sh": "false",
    "plan.toml": `tasks.a = { run = "sh check.sh", approve = true, retries = 0 }`,
  });
  await project.call("run_start", { plan: "plan.toml", id: "r1" });
  await project.call("cancel");
  project.commit("check.sh", "true");
  project.commit("plan.toml", `tasks.a = { run = "sh check.sh", retries = 0 }`);
  await page.keyboard.press("n");
  await sees(page.getByRole("dialog"), "This plan has the run r1: cancelled");
  await press(page, "Start");
  await press(page.getByRole("dialog", { name: "The base has changed" }), "Continue");
  await runIs(page, "Done");
  assert.equal((await project.call("runs")).runs.length, 1);
});

test("a run whose budget is spent says what to change, and goes on once that is done", async (t) => {
  const plan = (/** @type {number} */ usd) =>
    `budget.usd = ${usd}\n[tasks]\na.prompt = "Work."\nb = { prompt = "Work.", needs = "a" }`;
  const { project, page } = await open(t, {
    "plan.toml": plan(2),
    "script.toml": `[[turn]]\nsteps = [{ write = "{task}", text = "." }, { tokens = 9, usd = 2.0 }]`,
  });
  await startRun(project, page);
  await runIs(page, "Paused");
  await press(page, "Resume");
  await sees(page.locator(".toasts"), "raise `usd` under [budget]");
  assert.equal(await page.getByText("goes on").count(), 0);

  await page.waitForFunction(() => document.title === "(1) r1 · orchestrate");
  await visit(page, "Needs you 1");
  await page.getByRole("article", { name: "r1 is paused" }).getByRole("link").click();
  project.write("plan.toml", plan(9));
  await press(page, "Resume");
  await node(page, "b", "done").waitFor();
});

for (const [screen, viewport] of Object.entries({
  desktop: { width: 1100, height: 700 },
  phone: { width: 390, height: 700 },
})) {
  test(`on a ${screen}, a toast covers nothing of the page`, async (t) => {
    const { project, page } = await open(t, { "plan.toml": planWith("false") }, { viewport });
    await startRun(project, page);
    await runIs(page, "Failed");
    await press(page, "Retry");
    const toast = await page.locator(".toast").boundingBox();
    const main = await page.getByRole("main").boundingBox();
    assert(toast && main);
    assert(toast.x + toast.width <= main.x || toast.y >= main.y + main.height);
    await focusIsInThePage(page);
  });
}

test("a check that is mended on the base reaches the run through a rebase", async (t) => {
  const { project, page } = await open(t, {
    "check.sh": "false",
    "plan.toml": `[tasks]\ngood.run = "touch good"\nbad = { run = "sh check.sh && touch bad", retries = 0 }`,
  });
  await startRun(project, page);
  await runIs(page, "Failed");
  project.commit("check.sh", "true");
  await press(page, "Retry");
  const dialog = page.getByRole("dialog", { name: "The base has changed" });
  assert(await dialog.getByLabel("Rebase the run onto main first").isChecked());
  await press(dialog, "Continue");
  await runIs(page, "Done");
  assert.equal(project.git("diff", "--name-only", "main", "orchestrate/r1"), "bad\ngood");
});

test("a rebase is started, seen to be stuck, given up, and done onto another base", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.a]\nrun = "touch made"\nverify = "test ! -f poison"\nretries = 0`,
  });
  await startRun(project, page);
  await runIs(page, "Done");
  project.commit("harmless", ".");
  project.git("branch", "stable");
  project.commit("poison", ".");
  await page.reload();
  await sees(page, "main has new commits");
  const rebase = async (/** @type {string} */ onto) => {
    await press(page, "Rebase");
    await page.getByLabel("New base").fill(onto);
    await page.keyboard.press("Enter");
  };

  await rebase("");
  await sees(page, "has not finished, so no branch has moved");
  await press(page, "Give up");
  await press(page, "Give it up");
  await runIs(page, "Done");
  await rebase("stable");
  await until(
    "the branch has moved",
    () => project.git("rev-parse", "orchestrate/r1~") === project.git("rev-parse", "stable"),
  );
});

test("a failed task is dropped, the run succeeds without it, and Retry brings it back", async (t) => {
  const { project, page } = await open(t, { "plan.toml": planWith("false") });
  await startRun(project, page, "?task=bad");
  await runIs(page, "Failed");
  await press(page, "Drop task");
  await press(page, "Drop the task");
  await node(page, "bad", "dropped").waitFor();
  await runIs(page, "Done");

  project.commit("plan.toml", `${planWith("false")}\n[tasks.added]\nrun = "true"`);
  await press(page, "Retry task");
  await press(page, "Continue");
  await node(page, "added", "done").waitFor();
  await node(page, "bad", "failed").waitFor();
});
