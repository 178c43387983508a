// Judging a task's work in the page.

import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "./browser.js";
import { node, open, press, reads, runIs, sees, startRun, visit } from "./rig.js";

test("comments on lines go back as one request, and the next round shows what changed since", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.sum]\nprompt = "Add."\nreview = "user"\nverify = "test -f sum.js"`,
    "script.toml": `[[turn]]
      when = """sum.js, line 2:\n> return a - b;\nThis subtracts."""
      steps = [
        { shell = "sed -i.old 's/a - b/a + b/' sum.js && rm sum.js.old" },
        { say = "Summary: It adds now." },
      ]
      [[turn]]
      steps = [
        { write = "sum.js", text = "function sum(a, b) {\\n  return a - b;\\n}\\n" },
        { write = "tests/sum.test.js", text = "// Nothing yet.\\n" },
        { say = "Summary: It is written." },
      ]`,
  });
  await startRun(project, page, "?task=sum");
  await visit(page, "Read the diff");
  const [changes, evidence] = ["Changes", "Evidence"].map((name) =>
    page.getByRole("region", { name }),
  );
  await sees(evidence, "It is written.");
  await sees(evidence, "Passed: test -f sum.js");
  await reads(changes.locator(".syntax-keyword"), ["function", "return"]);
  await press(evidence, "tests/sum.test.js");
  await changes.locator("summary:focus", { hasText: "tests/sum.test.js" }).waitFor();

  await changes.locator("summary").first().focus();
  for (const key of ["Tab", "ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("dialog", { name: "Comment on sum.js, line 2" }).waitFor();
  await page.keyboard.type("This subtracts.");
  await press(page, "Add to the review");
  await changes.getByLabel("Comment on line 1").last().click();
  await page.keyboard.type("Test it.");
  await press(page, "Add to the review");
  await page.reload();
  await reads(changes.locator(".comment p"), ["This subtracts.", "Test it."]);

  await press(page, "Approve");
  await sees(page.getByRole("dialog"), "nobody reads your 2 comments");
  await page.keyboard.press("Escape");
  await press(page, "Request changes");
  await press(page, "Send back");
  await sees(page.getByRole("log"), "It adds now.");

  await visit(page, "Read the diff");
  await sees(changes, /You asked:.*This subtracts.*Test it/s);
  await reads(changes.locator("del, ins"), ["  return a - b;", "  return a + b;"]);
  assert.equal(await changes.locator(".comment").count(), 0);
  await visit(page, "All changes");
  await sees(changes, "2 files changed");
  await press(page, "Approve");
  await runIs(page, "Done");
});

test("changes are requested only of an author and with words, and rejecting is confirmed", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `defaults.review = "user"\n[tasks]\ncommand.run = "touch made"\nwritten.prompt = "Work."`,
    "script.toml": `[[turn]]\nsteps = [{ write = "written.txt", text = "." }]`,
  });
  await startRun(project, page);
  await visit(page, /^Needs you/);
  const card = (/** @type {string} */ task) => page.getByRole("article", { name: `${task}:` });
  await reads(card("command").getByRole("button"), ["Approve", "Reject"]);

  await press(card("written"), "Request changes");
  await page.getByLabel("What must change?").fill(" ");
  await press(page, "Send back");
  await sees(page.getByRole("dialog").getByRole("alert"), /say what must change/i);
  await page.keyboard.press("Escape");

  await press(card("command"), "Reject");
  assert.equal((await project.call("task", { task: "command" })).status, "waiting");
  await press(page, "Reject the work");
  await page.goto("/#/runs/r1");
  await node(page, "command", "failed").waitFor();
  await node(page, "written", "waiting").waitFor();
});

test("a verdict waits for its round's diff, and a comment stays on its own line", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `tasks.a = { prompt = "Work.", review = "user" }`,
    "a.txt": "base",
    "gate.toml": `tasks.gate = { run = "true", approve = true }`,
    "script.toml": `[[turn]]
      when = "Again"
      steps = [{ write = "a.txt", text = "second" }]
      [[turn]]
      steps = [{ write = "a.txt", text = "first" }]`,
  });
  await startRun(project, page, "?task=a");
  await visit(page, "Read the diff");
  await reads(page.locator("ins"), ["first"]);
  const approve = page.getByRole("button", { name: "Approve" });
  await approve.waitFor();
  const sendHeld = await page.evaluateHandle(() => {
    const { send } = WebSocket.prototype;
    /** @type {[WebSocket, string][]} */
    const held = [];
    WebSocket.prototype.send = function (/** @type {string} */ text) {
      if (text.includes('"method":"diff"')) held.push([this, text]);
      else send.call(this, text);
    };
    return () => {
      WebSocket.prototype.send = send;
      for (const [socket, text] of held) socket.send(text);
    };
  });

  await project.call("request_changes", { task: "a", message: "Again" });
  await until("the second round", async () => (await project.call("attention")).items.length > 0);
  // Once the page counts this gate too, it has heard of the second round.
  await project.call("run_start", { plan: "gate.toml" });
  await page.waitForFunction(() => document.title.startsWith("(2)"));
  await reads(page.locator("ins"), ["first"]);
  assert.equal(await approve.count(), 0);
  await sendHeld.evaluate((send) => send());
  await approve.waitFor();
  await reads(page.locator("ins"), ["second"]);

  // Each view has a removed line 1, and they are different lines.
  await press(page, "Comment on removed line 1");
  await page.keyboard.type("Bring it back.");
  await press(page, "Add to the review");
  await reads(page.locator("del, .comment p"), ["first", "Bring it back."]);
  await visit(page, "All changes");
  await reads(page.locator("del, .comment p"), ["base"]);
});

test("work in a shared folder has no diff, and is judged by its evidence", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `workspace.mode = "shared"
      tasks.a = { run = "touch made", verify = "test -f made", review = "user" }`,
  });
  await startRun(project, page, "?task=a");
  await visit(page, "Read the diff");
  await sees(page.getByRole("region", { name: "Changes" }), "keeps no diff");
  await sees(page.getByRole("region", { name: "Evidence" }), "test -f made");
  await press(page, "Approve");
  await runIs(page, "Done");
});

test("after a follow-up, a task's diff, receipt and results cover all of its work", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `deliver.branches = "per-task"\n[tasks.a]\nprompt = "Work."`,
    "script.toml": `[[turn]]
      when = "More"
      steps = [{ write = "both.txt", text = "second" }]
      [[turn]]
      steps = [{ write = "both.txt", text = "first" }, { write = "early.txt", text = "." }]`,
  });
  await startRun(project, page, "/results?task=a&pane=diff");
  await runIs(page, "Done");
  await page.getByLabel("Message to the task").fill("More");
  await press(page, "Follow up");
  const panel = page.getByRole("region", { name: "Task a" });
  await reads(panel.locator("ins"), [".", "second"]);
  await runIs(page, "Done");
  await reads(panel.locator("summary b"), ["early.txt", "both.txt"]);
  await sees(page.locator(".branch"), "orchestrate-task/r1/a");
  await sees(
    page.getByRole("article", { name: "Summary" }),
    /both\.txt.*early\.txt|early\.txt.*both\.txt/,
  );
  await visit(panel, "Receipt");
  await reads(panel.locator("[data-key=Files] li"), ["both.txt", "early.txt"]);
});
