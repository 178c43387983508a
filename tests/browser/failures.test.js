// Finding out why something failed.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { hold } from "./project.js";
import {
  isInView,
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

const FOLDER = "src/components/widgets/forms/inputs/generated";

test("a failed check shows its failure, its row opens its output, and the log opens at its end", async (t) => {
  const { project, page } = await open(t, {
    "check.sh": `seq -f 'ok %g' 10; echo 'not ok 11 - adds'; seq -f 'ok %g' 12 90; echo 'The end'; ! test -f made`,
    "plan.toml": `[tasks.a]\nrun = "touch made"\nverify = "sh check.sh"\nretries = 0`,
  });
  await startRun(project, page, "?task=a&pane=checks");
  await sees(page.locator(".task-head"), "not ok 11 - adds");
  assert.doesNotMatch(await page.locator(".task-head").innerText(), /^ok 1$/m);
  const row = page.locator(".task details", { has: page.getByLabel("failed") }).first();
  await row.locator("summary").click();
  await sees(row, "not ok 11 - adds");

  const below = await page.locator(".log-tail").evaluate((log) => {
    const [frame, text] = [log, log.firstElementChild].map((it) => it?.getBoundingClientRect());
    return frame && text && text.height > frame.height ? text.bottom - frame.bottom : Number.NaN;
  });
  assert(below <= 0, `${below} pixels of the log are below its frame`);
});

test("a check's output shows while it runs, and a failed final check is in the graph", async (t) => {
  const { project, page } = await open(t, {
    "own.sh": `test -f made || exit 0
      for gate in opened seen; do echo "Before $gate"; until [ -e "$GATES/$gate" ]; do sleep 0.05; done; done`,
    "final.sh": `test -f made || exit 0
      echo Starting; until [ -e "$GATES/final" ]; do sleep 0.05; done; echo 'error: no link'; false`,
    "plan.toml": `merge.final = "sh final.sh"\ntasks.a = { run = "touch made", verify = "sh own.sh" }`,
  });
  await startRun(project, page, "?task=a&pane=checks");
  await withoutChangeNotices(page);
  await sees(page.locator(".log-tail"), "Before opened");
  project.release("opened");
  await sees(page.locator(".log-tail"), "Before seen");
  project.release("seen");
  await page.getByRole("link", { name: /The final check is running/ }).click();
  await sees(page.locator(".log-tail"), "Starting");
  project.release("final");
  await visit(page, "Graph");
  await node(page, "Final check", "failed").click();
  await sees(page.locator(".run-view .failure"), "error: no link");
});

test("a group's failures come first, gathered by cause, and one cause is retried", async (t) => {
  const { project, page } = await open(t, {
    ".gitignore": "junit.xml",
    "test.sh": `test -f done || exit 0
      case $1 in
        *7.js) test -e "$GATES/mended" && exit
          echo '<testsuite><testcase name="parses"><failure/></testcase></testsuite>' > junit.xml; exit 1 ;;
        *30.js) echo "error: no such import"; exit 2 ;;
      esac`,
    "plan.toml": `[tasks.migrate]
      for_each = { command = "seq -f ${FOLDER}/file%g.js 30" }
      run = "case {{item}} in *7.js | *30.js) touch done; esac"
      verify = "sh test.sh {{item}}"
      test_report = "junit.xml"
      retries = 0`,
  });
  const labels = (/** @type {number[]} */ numbers) => numbers.map((n) => `migrate[…/file${n}.js]`);
  await startRun(project, page, "/list");
  await runIs(page, "Failed");
  await reads(page.locator("[role=listitem]:nth-child(-n+5) b"), labels([7, 17, 27, 30, 1]));

  await page.getByRole("link", { name: /4 tasks failed/ }).click();
  const cause = page.getByRole("article", { name: "3 tasks failed" });
  await reads(cause.getByRole("listitem"), ["parses", ...labels([7, 17, 27])]);
  await sees(page.getByRole("article", { name: "1 task failed" }), "no such import");
  project.release("mended");
  await press(cause, "Retry these 3");
  await sees(page.locator(".run-header"), "29 of 30");
  await runIs(page, "Failed");
  assert.equal((await project.call("task", { task: `migrate[${FOLDER}/file30.js]` })).attempts, 1);
});

test("items keep the part of their name that differs, and the list keeps its filter and its row", async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.migrate]
      for_each = { command = "seq -f ${FOLDER}/file%g.js 200" }
      prompt = "Work."`,
    "script.toml": `[[turn]]\nsteps = [${hold("never")}]`,
  });
  await startRun(project, page, "/list");
  await page.getByLabel("Filter tasks").fill("file1");
  const row = (/** @type {number} */ n) =>
    page.getByRole("list").getByText(`migrate[…/file${n}.js]`);
  await row(10).waitFor();
  await visit(page, "Agents");
  await page.goBack();
  await row(10).waitFor();
  assert.equal(await page.getByLabel("Filter tasks").inputValue(), "file1");
  assert.equal(await row(2).count(), 0);

  const id = `migrate[${FOLDER}/file180.js]`;
  await page.goto(`${page.url()}&task=${encodeURIComponent(id)}`);
  await isInView(row(180));
  const title = page.getByRole("heading", { name: id });
  assert(await title.evaluate((it) => it.scrollWidth <= it.clientWidth));
  await visit(page, "Graph");
  await sees(page.locator(".node"), "migrate[…/file180.js]");
});

test("an escalation is seen in the list and in the task", async (t) => {
  const { project, page } = await open(t, {
    "agents.toml": `[agents]
      cheap = { preset = "scripted", script = "cheap.toml" }
      strong = { preset = "scripted", script = "strong.toml" }`,
    "cheap.toml": `[[turn]]\nsteps = [{ write = "bad", text = "." }]`,
    "strong.toml": `[[turn]]\nsteps = [{ write = "good", text = "." }]`,
    "plan.toml": `[tasks.a]
      prompt = "Work."
      agent = "cheap"
      escalate = "strong"
      retries = 0
      verify = "test -f good"`,
  });
  await startRun(project, page, "/list?task=a&pane=checks");
  await sees(page.locator(".run-view"), "done, escalated");
  await sees(page.locator("[data-key=Escalations]"), "From cheap to strong");
});

test("a receipt names the hosts that were refused, with the line that allows them", {
  skip: process.platform !== "linux",
}, async (t) => {
  const { project, page } = await open(t, {
    "plan.toml": `[tasks.a]\nprompt = "Work."`,
    "script.toml": `[[turn]]\nsteps = [{ shell = "git ls-remote http://paste.test/r; touch a.txt" }]`,
  });
  // This proxy stands in for every host, so nothing leaves loopback even if the sandbox lets it by.
  const proxy = createServer((_, response) => response.end()).listen(0, "127.0.0.1");
  t.after(() => proxy.close());
  await once(proxy, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (proxy.address());
  project.environment.http_proxy = `http://127.0.0.1:${port}`;
  await project.orchestrate("run", "plan.toml", "--id", "r1");
  await page.goto("/#/runs/r1?task=a&pane=receipt");
  await sees(page.locator(".task"), 'hosts = ["paste.test"]');
});
