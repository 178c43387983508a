// What agents write is only ever text, and a token decides what the page offers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { hold } from "./project.js";
import { node, open, press, runIs, sees, startRun, visit } from "./rig.js";

const MARKUP = "<img src=x onerror=alert(1)>";

test("an agent's markup appears as text, wherever it is shown", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.page]\nprompt = "Write."\noutputs = "page.html"\nverify = "cat page.html"`,
    "script.toml": `[[turn]]
      when = "Go on"
      steps = [
        { write = "page.html", text = "${MARKUP}" },
        { say = "Summary: ${MARKUP} and [a link](javascript:alert(1))" },
      ]
      [[turn]]
      steps = [
        { update = { sessionUpdate = "tool_call", toolCallId = "1", title = "${MARKUP}" } },
        { say = "BLOCKED: ${MARKUP}" },
      ]`,
  });
  /** @param {string} selector */
  const showsAsText = async (selector) => {
    await sees(page.locator(selector), MARKUP);
    assert.equal(await page.locator("img[src=x], [onerror], [href^=javascript]").count(), 0);
  };
  await startRun(project, page, "?task=page");
  for (const selector of [".node", ".tool", ".reply", ".need"]) await showsAsText(selector);
  await page.getByLabel("Your answer").fill("Go on");
  await press(page, "Answer");
  await runIs(page, "Done");
  for (const [tab, selector] of [
    ["Diff", "ins"],
    ["Checks", ".task pre"],
    ["Receipt", ".task .pane"],
    ["Results", ".prose"],
  ]) {
    await visit(page, tab);
    await showsAsText(selector);
  }
  await press(page, "page.html");
  await showsAsText("dialog");
  await press(page, "Close");
  await page.goto("/#/team/r1");
  await page.locator(".post details", { hasText: MARKUP }).first().locator("summary").click();
  await showsAsText(".team-log");
});

test("the token leaves the address, is remembered, and is asked for when it is wrong", async (t) => {
  const { project, page, errors } = await open(t, {});
  assert.equal(page.url(), `${project.url}/#/`);
  await page.reload();
  await sees(page, "No runs yet");
  await press(page, "Sign out");

  await page.goto("/#/agents");
  await page.reload();
  await page.getByLabel("Token").fill("wrong");
  await press(page, "Sign in");
  await sees(page, "The server refused that token.");
  assert.match(errors.splice(0).join("\n"), /^Failed to load resource.* 401 [^\n]*$/);
  await page.getByLabel("Token").fill(project.token);
  await press(page, "Sign in");
  await page.getByRole("heading", { name: "Agents" }).waitFor();
});

test("signing out reaches every tab, and a revoked link leaves the good token", async (t) => {
  const { project, page, errors } = await open(t, {});
  const revoked = await project.createToken("old", "viewer");
  await project.orchestrate("token", "revoke", "old");
  await page.goto(`/#token=${revoked}`);
  await sees(page, "The one that you signed in with is kept.");
  assert.match(errors.splice(0).join("\n"), /401/);

  const second = await page.context().newPage();
  await second.goto(`/#token=${revoked}`);
  await sees(second, "The one that you signed in with is kept.");
  await second.reload();
  await sees(second, "No runs yet");
  await second.keyboard.press("n");
  await second.getByRole("dialog").waitFor();
  await press(page, "Sign out");
  await second.getByLabel("Token").waitFor();
  assert.equal(await second.getByRole("dialog").count(), 0);
});

test("a viewer is offered nothing to change, and is signed out by a revocation", async (t) => {
  const { project, page, errors } = await open(t, {
    "plan.toml": "[tasks.gated]\nprompt = 'Work.'\napprove = true",
  });
  await page.goto(`/#token=${await project.createToken("wall", "viewer")}`);
  await sees(page.locator(".sidebar"), "viewer");
  await startRun(project, page, "/list?task=gated");
  await sees(page, "A viewer cannot answer.");
  assert.equal(await page.locator("main :is(button, textarea)").count(), 0);
  assert.equal(await page.getByRole("button", { name: "New run" }).count(), 0);

  assert.deepEqual(errors, []);
  await project.orchestrate("token", "revoke", "wall");
  await sees(page, "The server refused that token.");
  assert.match(errors.splice(0).join("\n"), /401/);
});

test("only an admin can drain and restart an agent", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": "[tasks.busy]\nprompt = 'Work.'",
    "script.toml": `[[turn]]\nsteps = [${hold("never")}]`,
  });
  await startRun(project, page);
  await node(page, "busy", "running").waitFor();
  await visit(page, "Agents");
  const card = page.getByRole("article", { name: "scripted" });
  await sees(card, "1 busy");
  await sees(page.getByRole("table"), "busy");
  await press(card, "Drain");
  await sees(card, "Draining");
  await press(card, "Restart");
  await press(page.getByRole("dialog"), "Restart");
  await sees(card, "Ready");

  await page.goto(`/#token=${await project.createToken("desk", "operator")}`);
  await sees(page.locator(".sidebar"), "operator");
  await visit(page, "Agents");
  await sees(card, "Ready");
  assert.equal(await card.getByRole("button").count(), 0);
});

test("a change to the checks is shown with its reason to whoever must decide", async (t) => {
  const { project, page } = await open(t, {
    "check.sh": "false",
    "plan.toml": `[tasks.weak]\nprompt = "Write."\nverify = "sh check.sh"`,
    "script.toml": `[[turn]]
      steps = [{ write = "check.sh", text = "true" }, { say = "CHECKS CHANGED: ${MARKUP}" }]`,
  });
  await startRun(project, page, "?task=weak");
  await sees(page.locator(".need"), `the author's reason: ${MARKUP}`);
  for (const tab of ["Checks", "Receipt"]) {
    await visit(page, tab);
    await sees(page.locator('[data-key="Changed checks"]'), "Changed file: check.sh");
  }
  assert.equal(await page.locator("img[src=x], [onerror]").count(), 0);
  await press(page, "Approve");
  await runIs(page, "Done");
});
