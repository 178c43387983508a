// Starting, watching and steering a run.

import assert from "node:assert/strict";
import { test } from "node:test";
import { hold } from "./project.js";
import { node, open, press, runIs, sees, startRun, visit } from "./rig.js";

const WRITES_ITS_FILE = `[[turn]]\nsteps = [{ write = "{task}.txt", text = "by {task}\\n" }]\n`;

test("a run is started, watched, permitted, spoken to and read", async (t) => {
  const { project, page } = await open(t, {
    "agents.toml": `[agents.scripted]\nscript = "script.toml"\n[permissions]\nask = "execute:touch *"`,
    "plan.toml": `name = "login"
      [tasks.schema]
      prompt = "Design the table."
      outputs = "schema.txt"
      verify = "test -f schema.txt"
      [tasks.api]
      needs = "schema"
      prompt = "Write the API."
      verify = "test -f permitted"`,
    "script.toml": `[[turn]]
      when = "Use bcrypt"
      steps = [{ write = "api.txt", text = "hash with bcrypt\\n" }, { say = "Summary: It uses bcrypt." }]
      [[turn]]
      task = "schema"
      steps = [${hold("schema")}, { write = "schema.txt", text = "users\\n" }, { tokens = 1500, usd = 0.25 }]
      [[turn]]
      steps = [{ run = "touch permitted" }, { say = "Halfway there." }, ${hold("api")}]`,
  });
  await sees(page, "No runs yet");
  await press(page.getByRole("main"), "New run");
  await page.getByLabel("Plan file").fill("plan.toml");
  await press(page, "Start");

  await node(page, "schema", "running").waitFor();
  await node(page, "api", "pending").waitFor();
  project.release("schema");
  await node(page, "schema", "done").waitFor();
  await node(page, "api", "waiting").waitFor();

  await visit(page, /^Needs you/);
  await sees(page.getByRole("article"), "touch permitted");
  assert.equal(await page.title(), "(1) Needs you · orchestrate");
  await press(page, "Allow");
  await sees(page, "Nothing needs you");

  await page.goBack();
  await node(page, "api", "running").click();
  const panel = page.getByRole("region", { name: "Task api" });
  await sees(panel.getByRole("log"), "Halfway there.");
  await panel.locator(".tool", { hasText: "touch permitted" }).getByLabel("completed").waitFor();
  await panel.getByLabel("Message to the task").fill("Use bcrypt");
  await page.keyboard.press("Enter");
  await sees(page, "Sent to api.");
  project.release("api");
  await sees(panel.getByRole("log"), "It uses bcrypt.");
  await runIs(page, "Done");

  await visit(panel, "Diff");
  await sees(panel.locator("ins"), "hash with bcrypt");
  await visit(panel, "Checks");
  await panel.locator("li", { hasText: "test -f permitted" }).getByLabel("passed").waitFor();
  await visit(panel, "Receipt");
  await sees(panel, "Passed: test -f permitted");
  await visit(panel, "Close the task");
  await sees(page.locator(".run-header"), "$0.25");

  await visit(page, "Timeline");
  await page.locator(".bar[aria-label^=schema]").waitFor();
  await visit(page, "Changes");
  await sees(page, "3 files changed");
  await visit(page, "Results");
  await sees(page.locator(".branch"), "orchestrate/login-1");
  await sees(page.getByRole("article", { name: "Summary" }), "2 of 2 tasks done");
  await press(page, "schema.txt");
  assert.equal(await page.getByRole("dialog").locator("pre").textContent(), "users\n");
  assert.equal(project.git("show", "orchestrate/login-1:api.txt"), "hash with bcrypt");
});

test("a goal is split, and the graph grows", async (t) => {
  const tasks = "[tasks.one]\nprompt = 'One.'\n[tasks.two]\nneeds = 'one'\nprompt = 'Two.'";
  const { project, page } = await open(t, {
    "script.toml": `[[turn]]
      when = "[tasks."
      steps = [${hold("planner")}, { say = """\n\`\`\`toml\n${tasks}\n\`\`\`""" }]
      [[turn]]
      steps = [{ shell = 'echo "$TASK" >> work.txt' }]`,
  });
  await press(page.getByRole("main"), "New run");
  await page.getByRole("radio", { name: "Goal" }).check();
  await page.getByLabel("What should be achieved?").fill("Count to two");
  await page.getByLabel("Checks").fill("test -s work.txt\n\ntrue");
  await page.getByLabel("Run id").fill("counting");
  await press(page, "Start");
  await page.locator(".node[data-state=running]").waitFor();
  assert.equal(await page.locator(".node").count(), 1);
  project.release("planner");
  await node(page, "two", "done").waitFor();
  await visit(page, "Results");
  await sees(page, "The final check passed (2 commands).");
  assert.equal(project.git("show", "orchestrate/counting:work.txt"), "one\ntwo");
});

test("a plan that is refused leaves the form open, with the reason", async (t) => {
  const { page } = await open(t, { "plan.toml": "[tasks.a]\nprompt = 'A.'\nneeds = 'nobody'" });
  await page.keyboard.press("n");
  await page.getByLabel("Plan file").fill("plan.toml");
  await press(page, "Start");
  const mistake = page.getByRole("dialog").getByRole("alert").getByText("nobody").first();
  const { fontFamily, whiteSpace } = await mistake.evaluate((it) => {
    const { fontFamily, whiteSpace } = getComputedStyle(it);
    return { fontFamily, whiteSpace };
  });
  // Otherwise the marks under the mistake would point at other characters.
  assert.match(fontFamily, /monospace/);
  assert.equal(whiteSpace, "pre");
  assert.equal(await page.getByLabel("Plan file").inputValue(), "plan.toml");
});

test("a cancelled run is retried, and a finished task follows up", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": "[tasks.slow]\nprompt = 'Work.'",
    "script.toml": `[[turn]]
      when = "One more thing"
      steps = [{ write = "more.txt", text = "more" }]
      [[turn]]
      steps = [{ say = "Started." }, ${hold("slow")}, { write = "slow.txt", text = "slow" }]`,
  });
  await startRun(project, page, "?task=slow");
  await sees(page.getByRole("log"), "Started.");
  await press(page, "Cancel run");
  await press(page, "Cancel the run");
  await runIs(page, "Cancelled");
  project.release("slow");
  await press(page, "Retry");
  await runIs(page, "Done");

  await page.getByLabel("Message to the task").fill("One more thing");
  await press(page, "Follow up");
  await visit(page, "Changes");
  await sees(page.locator(".run-view"), "more.txt");
  assert.equal(project.git("show", "orchestrate/r1:more.txt"), "more");
});

test("approvals, reviews, signals and questions are answered from one list", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks]
      gated = { prompt = "Work.", approve = true }
      refused = { prompt = "Work.", approve = true }
      reviewed = { prompt = "Work.", review = "user" }
      later = { prompt = "Work.", wait_for = "deployed" }
      unsure = { prompt = "Work." }`,
    "script.toml": `[[turn]]
      when = "Port 8080"
      steps = [{ write = "port.txt", text = "8080" }]
      [[turn]]
      when = "Say please"
      steps = [{ write = "reviewed.txt", text = "please" }]
      [[turn]]
      task = "unsure"
      steps = [{ say = "BLOCKED: Which port?" }]\n${WRITES_ITS_FILE}`,
  });
  await startRun(project, page);
  await visit(page, "waiting 5 tasks need you Answer");
  const card = (/** @type {string} */ task) => page.getByRole("article", { name: `${task}:` });

  // Half an answer must survive the updates that the other answers cause.
  await card("unsure").getByLabel("Your answer").fill("Port 8080");
  for (const [task, answer] of [
    ["gated", "Approve"],
    ["later", "Send the signal"],
  ]) {
    await press(card(task), answer);
    await card(task).waitFor({ state: "detached" });
  }
  await press(card("refused"), "Deny");
  await press(page, "Deny the start");
  await card("refused").waitFor({ state: "detached" });
  await press(card("unsure"), "Answer");
  await card("unsure").waitFor({ state: "detached" });

  await press(card("reviewed"), "Request changes");
  await page.getByLabel("What must change?").fill("Say please");
  await press(page, "Send back");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await visit(card("reviewed"), "Read the diff");
  await sees(page.locator("ins"), "please");
  await press(page, "Approve");
  await runIs(page, "Failed");
  const landed = project.git("diff", "--name-only", "main", "orchestrate/r1").split("\n");
  assert.deepEqual(landed, ["gated.txt", "later.txt", "port.txt", "reviewed.txt"]);
});

test("a run from a terminal appears by itself, and one of its tasks is cancelled", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": "[tasks.stuck]\nprompt = 'Work.'\n[tasks.after]\nneeds = 'stuck'\nrun = 'true'",
    "script.toml": `[[turn]]\nsteps = [${hold("never")}]`,
  });
  await sees(page, "No runs yet");
  const run = project.orchestrate("run", "plan.toml", "--id", "typed");
  const ending = assert.rejects(run, { code: 1 });
  await visit(page.getByRole("main"), "typed");
  await node(page, "stuck", "running").click();
  await press(page, "Cancel task");
  await press(page, "Cancel the task");
  await node(page, "stuck", "cancelled").waitFor();
  await ending;
});

test("of a large run, only what is in view is built, and any task can be found", async (t) => {
  const tasks = Array.from(
    { length: 2000 },
    (_, n) => `[tasks.n${n}]\nneeds = "gate"\nrun = "true"`,
  );
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.gate]\nrun = "true"\napprove = true\n${tasks.join("\n")}`,
  });
  await startRun(project, page);
  await sees(page, "0 of 2,001");
  await visit(page, "List");
  await sees(page.getByRole("list"), "n0");
  assert((await page.getByRole("listitem").count()) < 60);
  await page.getByLabel("Filter tasks").fill("N1999");
  await page.getByRole("list").getByRole("link", { name: "n1999" }).click();
  await visit(page, "Graph");
  await page.locator(`:not(.is-overview) > .node[data-task="n1999"]`).hover();
  assert((await page.locator(".node").count()) < 200);
});

test("the graph is dragged and zoomed, and a drag opens no task", async (t) => {
  const { project, page } = await open(t, { "plan.toml": "[tasks.only]\nrun = 'true'" });
  await startRun(project, page);
  await runIs(page, "Done");
  const task = node(page, "only", "done");
  const before = await task.boundingBox();
  assert(before);
  /** @param {{x: number, width: number}} wanted */
  const comesTo = (wanted) =>
    page.waitForFunction(({ x, width }) => {
      const box = document.querySelector(".node")?.getBoundingClientRect();
      return box && Math.abs(box.x - x) < 2 && Math.abs(box.width - width) < 2;
    }, wanted);

  await task.hover();
  await page.mouse.down();
  await page.mouse.move(before.x + before.width / 2 + 200, before.y, { steps: 4 });
  await page.mouse.up();
  await comesTo({ x: before.x + 200, width: before.width });
  assert.doesNotMatch(page.url(), /task=/);
  await press(page, "Show the whole graph");
  await comesTo(before);
  await press(page, "Zoom in");
  await comesTo({ x: before.x - 0.2 * before.width, width: 1.4 * before.width });
  await task.click();
  await page.getByRole("region", { name: "Task only" }).waitFor();
});

test("a large diff unfolds a part at a time", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.many]\nrun = "for name in a b c; do seq -f $name%g 500 > $name; done"`,
  });
  await startRun(project, page, "/changes");
  await sees(page, "3 files changed");
  assert.equal(await page.locator(".line").count(), 800);
  const last = page.locator(".file").last();
  await last.locator("summary").click();
  await sees(last, "c399");
  await press(last, "Show more of 101 lines");
  await sees(last, "c500");
});

test("a failed task is retried while its run goes on, and the clock outlasts a reload", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.flaky]
      run = 'test -e "$GATES/mended"'
      retries = 0
      [tasks.slow]
      prompt = "Work."`,
    "script.toml": `[[turn]]\nsteps = [${hold("slow")}, { write = "slow.txt", text = "1" }]`,
  });
  await startRun(project, page, "?task=flaky");
  await node(page, "flaky", "failed").waitFor();
  assert.equal(await page.getByLabel("Message to the task").count(), 0);
  project.release("mended");
  await press(page, "Retry task");
  await node(page, "flaky", "done").waitFor();

  const seconds = async () =>
    Number(/Time\s*(\d+)s/.exec(await page.locator(".run-header").innerText())?.[1]);
  await page.waitForFunction(
    (least) => Number(/Time\s*(\d+)s/.exec(document.body.textContent ?? "")?.[1]) >= least,
    (await seconds()) + 2,
  );
  const before = await seconds();
  await page.reload();
  await runIs(page, "Running");
  assert((await seconds()) >= before - 1);
  await visit(page, "List");
  const clock = page.locator("[role=listitem][data-key=slow]").getByText(/^[\d.]+s$/);
  await clock.filter({ hasNotText: await clock.innerText() }).waitFor();
  project.release("slow");
  await runIs(page, "Done");
});
