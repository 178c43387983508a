// What a person writes: its draft, its delivery, and long or many messages.

import assert from "node:assert/strict";
import { test } from "node:test";
import { hold } from "./project.js";
import { node, open, press, runIs, sees, startRun, visit } from "./rig.js";

const TWO_TASKS = {
  "plan.toml": `[tasks]\none.prompt = "Work."\ntwo.prompt = "Work."`,
  "script.toml": `[[turn]]
    when = "Which port?"
    steps = [{ say = "Port 8080." }]
    [[turn]]
    steps = [{ write = "{task}.txt", text = "." }, { say = "Started." }, ${hold("all")}]`,
};

test("a message shows how far it has got, and its reply", async (t) => {
  const { project, page } = await open(t, TWO_TASKS);
  await startRun(project, page, "?task=one");
  await sees(page.getByRole("log"), "Started.");
  await page.getByLabel("Message to the task").fill("Which port?");
  await press(page, "Send");
  const sent = page.getByRole("region", { name: "What you have sent" });
  await sees(sent, "Which port?");
  await sees(sent, "Queued");
  project.release("all");
  await sees(sent, "Reply: Port 8080.");
  await runIs(page, "Done");

  await visit(page, "Team");
  const mail = page.getByRole("log", { name: "Mail" }).getByRole("article");
  await sees(mail.filter({ hasText: "Which port?" }), "Acknowledged");
  await page.getByLabel("To", { exact: true }).fill("two");
  await page.getByRole("textbox", { name: "Mail" }).fill("Too late");
  await press(page, "Send");
  await sees(page.locator(".toasts"), "Nobody will read this.");
  await sees(mail.filter({ hasText: "Too late" }), "Undeliverable");
});

test("a draft outlasts another task, another tab, Escape and a reload, until it is sent", async (t) => {
  const { project, page } = await open(t, TWO_TASKS);
  await startRun(project, page, "?task=one");
  const box = (/** @type {string} */ task) =>
    page.getByRole("region", { name: `Task ${task}` }).getByLabel("Message to the task");
  await box("one").fill("Half a thought");
  await node(page, "two", "running").click();
  assert.equal(await box("two").inputValue(), "");
  await page.keyboard.press("Escape");

  await press(page, "Tell all");
  await page.getByRole("dialog").getByRole("textbox").fill("To everyone");
  await page.keyboard.press("Escape");
  await page.goto("/#/team/r1/chat");
  await page.getByLabel("Chat message").fill("For the team");
  await visit(page, "Ideas");
  await page.reload();
  await visit(page, "Chat");
  assert.equal(await page.getByLabel("Chat message").inputValue(), "For the team");

  await page.goto("/#/runs/r1?task=one");
  await press(page, "Tell all");
  assert.equal(await page.getByRole("dialog").getByRole("textbox").inputValue(), "To everyone");
  await page.keyboard.press("Escape");
  assert.equal(await box("one").inputValue(), "Half a thought");
  await press(page, "Send");
  await sees(page, "Sent to one.");
  await page.reload();
  assert.equal(await box("one").inputValue(), "");
});

test("an admin releases or hands on an item that someone else holds", async (t) => {
  const { project, page } = await open(t, {});
  for (const id of ["first", "second"]) {
    await project.call("queue_add", { global: true, id, text: `The ${id} job` });
    await project.call("queue_claim", { global: true, id, as: "holder" });
  }
  await page.goto("/#/team/_project/queue");
  const item = (/** @type {string} */ id) =>
    page.getByRole("article").filter({ hasText: `The ${id} job` });
  await press(item("first"), "Release");
  await page.getByLabel("Why?").fill("They are away");
  await page.keyboard.press("Enter");
  await sees(item("first"), "Open");
  await press(item("second"), "Hand off");
  await page.getByLabel("To which member or agent?").fill("user");
  await page.keyboard.press("Enter");
  await sees(item("second"), "Offered to user");

  await project.call("queue_claim", { global: true, id: "first", as: "holder" });
  await page.goto(`/#token=${await project.createToken("desk", "operator")}`);
  await sees(page.locator(".sidebar"), "operator");
  await page.goto("/#/team/_project/queue");
  await sees(item("first"), "Claimed by holder");
  assert.equal(await item("first").getByRole("button").count(), 0);
});

test("long mail can be read to its end, and a long chat or queue to its start", async (t) => {
  const { project, page } = await open(t, {});
  const room = { global: true };
  const body = `${"Many words. ".repeat(2000)}The very end.`;
  await project.call("mail_send", { ...room, from: "writer", to: "user", subject: "Long", body });
  for (let n = 1; n <= 305; n++) {
    await Promise.all([
      project.call("chat_post", { ...room, text: `Post ${n}.` }),
      project.call("queue_add", { ...room, text: `Job ${n}.` }),
    ]);
  }
  await page.goto("/#/team/_project");
  await page.locator("summary", { hasText: "Long" }).click();
  await press(page, "Show the whole message");
  await sees(page.getByRole("dialog"), "The very end.");
  await page.keyboard.press("Escape");
  for (const [tab, noun] of [
    ["Chat", "Post"],
    ["Queue", "Job"],
  ]) {
    await visit(page, tab);
    await sees(page.getByRole("log"), `${noun} 305.`);
    await press(page, "Show earlier ones (105 more)");
    await sees(page.getByRole("log"), `${noun} 1.`);
  }
});
