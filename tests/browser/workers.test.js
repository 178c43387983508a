// What the page shows of workers, with a real NATS server.

import assert from "node:assert/strict";
import { test } from "node:test";
import { faultsOf } from "./faults.js";
import { hold } from "./project.js";
import { open, press, runIs, sees, startRun, visit } from "./rig.js";

const FAR = {
  "plan.toml": `[tasks.first]\nagent = "far"\nprompt = "Work."`,
  "far.toml": `[agents.far]\npreset = "scripted"\nscript = "script.toml"`,
  "script.toml": `[[turn]]\nsteps = [${hold("all")}, { write = "first.txt", text = "1" }, { tokens = 5, usd = 0.5 }]`,
};

test("a task says which worker has it, and an admin drains that worker", async (t) => {
  const { project, page } = await open(t, FAR);
  const nats = `--nats=${await project.startNats()}`;
  await project.startWorker(nats, "--name=lab", "--agents=far.toml");
  await page.goto("about:blank");
  await project.stopServer();
  await project.serve(nats);

  await startRun(project, page, "?task=first");
  await sees(page.locator(".task"), /^lab$/);
  await visit(page, "Agents");
  const row = page.locator(".workers tr", { hasText: "lab" });
  await sees(row, "1 of 4");
  await sees(page.locator(".sessions"), "on lab");
  await sees(page.getByRole("article", { name: "far" }), "on workers");
  assert.deepEqual(await faultsOf(page, "ordinary-workers"), []);
  await press(row, "Drain");
  await press(page.getByRole("dialog"), "Drain");
  await sees(row, "Draining");

  project.release("all");
  await page.goto("/#/runs/r1");
  await runIs(page, "Done");
  await visit(page, "Agents");
  await sees(page.getByRole("article", { name: "far" }), "$0.50");
});
