// The page itself: keyboard, phone, themes, links, a lost connection, and the team's room.

import assert from "node:assert/strict";
import { test } from "node:test";
import { hold } from "./project.js";
import { node, open, press, runIs, sees, startRun, visit } from "./rig.js";

const CHAIN = {
  "plan.toml": `[tasks.first]\nprompt = "Work."\n[tasks."zweite-größe"]\nneeds = "first"\nprompt = "Work."`,
  "script.toml": `[[turn]]
    steps = [{ say = "This is {task}." }, ${hold("all")}, { write = "{task}.txt", text = "${"wide ".repeat(60)}" }]`,
};

test("the page says when the server has gone, and catches up when it is back", async (t) => {
  const { project, page, errors } = await open(t, CHAIN);
  await startRun(project, page, "?task=first");
  await sees(page.getByRole("log"), "This is first.");
  await page.getByLabel("Message to the task").fill("Not sent yet");
  assert.deepEqual(errors, []);

  await project.stopServer("SIGKILL");
  await sees(page.getByRole("alert"), "Connection lost");
  await press(page, "Send");
  await sees(page, "There is no connection to the server");
  project.release("all");
  await project.serve();
  await runIs(page, "Done");
  await sees(page.getByRole("log", { name: "Transcript" }), "edit first.txt");
  assert.equal(await page.getByText("Connection lost").count(), 0);
  assert.equal(await page.getByLabel("Message to the task").inputValue(), "Not sent yet");
  // The browser itself logs each attempt to reconnect.
  assert.deepEqual(
    errors.splice(0).filter((error) => !/net::ERR_CONNECTION|WebSocket/.test(error)),
    [],
  );
});

test("a server that falls silent counts as lost", async (t) => {
  const { project, page } = await open(t, {});
  await page.clock.install();
  await page.reload();
  await sees(page, "No runs yet");
  project.signalServer("SIGSTOP");
  try {
    await page.clock.runFor("01:00");
    await sees(page.getByRole("alert"), "Connection lost");
  } finally {
    project.signalServer("SIGCONT");
  }
  await page.locator("[data-connection=live]").waitFor();
});

test("the keyboard alone reaches a task, and the address brings it back", async (t) => {
  const { project, page } = await open(t, CHAIN);
  project.release("all");
  await startRun(project, page);
  await runIs(page, "Done");
  await page.getByRole("link", { name: "Results" }).focus();
  for (const key of ["Tab", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await sees(page.getByRole("log"), "This is zweite-größe.");
  await page.keyboard.press("Escape");
  await node(page, "zweite-größe", "done").and(page.locator(":focus")).waitFor();

  await page.keyboard.press("Enter");
  await visit(page, "Diff");
  await page.reload();
  await sees(page.locator(".task summary"), "zweite-größe.txt");
  for (const key of ["g", "a"]) await page.keyboard.press(key);
  await page.getByRole("heading", { name: "Agents" }).waitFor();
  await page.keyboard.press("?");
  await sees(page.getByRole("dialog"), "Start a run");
});

test("a link to nothing says so", async (t) => {
  const { project, page } = await open(t, CHAIN);
  await page.goto("/#/%zz");
  await sees(page, "There is no such page");
  await page.goto("/#/runs/r1?task=constructor");
  await sees(page.getByRole("main").getByRole("alert"), /run/);
  await project.call("run_start", { plan: "plan.toml", id: "r1" });
  await sees(page, "No such task");
});

test("on a phone, no page is wider than the screen", async (t) => {
  const phone = { viewport: { width: 360, height: 700 }, isMobile: true, hasTouch: true };
  const { project, page } = await open(t, CHAIN, phone);
  project.release("all");
  await startRun(project, page);
  await runIs(page, "Done");
  await node(page, "first", "done").tap();
  await sees(page.getByRole("log"), "This is first.");
  await press(page, "Menu");
  await visit(page, "Agents");
  await sees(page, "seats in use");
  for (const [address, text] of [
    ["runs", "2 of 2"],
    ["runs/r1/list", "zweite-größe"],
    ["runs/r1/timeline", "Seat 1"],
    ["runs/r1/results", "Artifacts"],
    ["runs/r1?task=first&pane=diff", "wide wide"],
    ["agents", "Drain"],
    ["team", "handoff"],
  ]) {
    await page.goto(`/#/${address}`);
    await sees(page.getByRole("main"), text);
    const tooWide = await page
      .locator("html, main, .pane, .task, .team-log")
      .evaluateAll((all) =>
        all.filter((it) => it.scrollWidth > 360).map((it) => it.className || it.tagName),
      );
    assert.deepEqual(tooWide, [], address);
  }
});

test("the theme follows the system until it is switched", async (t) => {
  const { page } = await open(t, {}, { colorScheme: "dark" });
  const isDark = () =>
    page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128);
  assert.equal(await isDark(), true);
  await press(page, "Switch between light and dark");
  await page.reload();
  await sees(page, "No runs yet");
  assert.equal(await isDark(), false);
});

test("mail, chat, the queue and ideas are read and written", async (t) => {
  const { project, page } = await open(t, CHAIN);
  await startRun(project, page);
  await sees(page.locator(".sidebar"), "r1");
  await visit(page, "Team");
  const log = page.locator(".team-log");
  await page.getByLabel("To", { exact: true }).fill("first");
  await page.getByRole("textbox", { name: "Mail" }).fill("Which port?");
  await press(page, "Send");
  await sees(log, "Which port?");

  await visit(page, "Chat");
  await sees(log, "The chat is quiet");
  await project.orchestrate("chat", "post", "From a terminal");
  await sees(log, "From a terminal");
  await page.getByLabel("Chat message").fill("We use SQLite");
  await page.getByLabel("It is a decision").check();
  await press(page, "Post");
  await sees(log.getByRole("article").filter({ hasText: "decision" }), "We use SQLite");

  await visit(page, "Ideas");
  await page.getByRole("textbox", { name: "Idea" }).fill("Cache the lookups");
  await press(page, "Add");
  await press(page, "Put in the queue");
  await sees(log, "queued as q1");

  await visit(page, "Queue");
  await press(page, "Claim");
  await press(page, "Decline");
  await page.getByLabel("Why?").fill("No time");
  await press(page.getByRole("dialog"), "Decline");
  await sees(log, /Declined by .*: No time/);
  await press(page, "Claim");
  await press(page, "Mark done");
  await sees(log, "Done by");
  await page.getByLabel("Work to be done").fill("Write the changelog");
  await page.getByLabel("Member or agent").fill("scripted");
  await press(page, "Add");
  await sees(log, "A task for scripted");
  const { tasks } = await project.call("status", { run: "r1" });
  assert(tasks.some((/** @type {Api.TaskStatus} */ task) => task.id === "q2"));

  await page.getByLabel("Room", { exact: true }).selectOption("The whole project");
  await sees(log, "The queue is empty");
});
